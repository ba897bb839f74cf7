"""The value that build stages return, and row identifiers."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fpdiag.builder.corpora.base import Utterance
from fpdiag.builder.execution.cache import CachedRow
from fpdiag.core.schemas.manifest import DroppedUtterance


@dataclass(frozen=True)
class StageResult:
    rows: dict[str, list[CachedRow]] = field(default_factory=dict)  # by config
    dropped: list[DroppedUtterance] = field(default_factory=list)
    rejections: Counter[tuple[str, str]] = field(default_factory=Counter)  # attempt counts by (generator, reason)

    def get_dropped_ids(self, config: str) -> set[str]:
        """Return the ids of the utterances excluded from `config`. A drop from `default` applies to every config."""
        return {item.utterance for item in self.dropped if item.config in ("default", config)}

    def merge(self, other: StageResult) -> StageResult:
        """Return both results combined, without the rows of dropped utterances. Configs of `other` replace ours."""
        merged = StageResult({}, self.dropped + other.dropped, self.rejections + other.rejections)
        for config, rows in (self.rows | other.rows).items():
            dropped_ids = merged.get_dropped_ids(config)
            merged.rows[config] = [row for row in rows if row.columns["utterance"] not in dropped_ids]
        return merged


def make_row_id(*components: str | None) -> str:
    return "__".join(filter(None, components))


def get_utterance_columns(utterance: Utterance) -> dict[str, Any]:
    return {"utterance": utterance.id, "speaker": utterance.speaker, "text": utterance.text}
