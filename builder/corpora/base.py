"""The `Corpus` that every reader returns, and normalization of speakers and transcripts."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fpdiag.builder.generators.base import Recording
from fpdiag.core.errors import FpdiagError, format_sample
from fpdiag.core.schemas.manifest import CorpusRecord
from fpdiag.core.text import normalize_name, normalize_text


@dataclass(frozen=True)
class Utterance(Recording):
    speaker: str


@dataclass
class Corpus:
    record: CorpusRecord
    utterances: list[Utterance] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # excluded names by reason
    # Writes the audio files of a synthetic corpus, given the utterances and a worker count. Not called by planning.
    generate_audio: Callable[[Sequence[Utterance], int | None], None] | None = None

    def add_utterance(self, utterance: Utterance) -> None:
        if normalize_text(utterance.text):
            self.utterances.append(utterance)
        else:
            self.left_out["no transcript"].append(utterance.id)

    def normalize_identifiers(self, get_fallback_id: Callable[[Utterance], str]) -> None:
        """Unify the spellings of each speaker, remove repeated rows, and make the ids unique.

        If any id repeats, every id becomes `<speaker>_<id>` or, if those repeat too, `get_fallback_id(utterance)`.
        """
        # "Ann" and "ann" as two speakers would put one speaker in both train and test_ood.
        spellings: dict[str, str] = {}
        rows: dict[tuple[str, Path], Utterance] = {}
        for utterance in self.utterances:
            if (key := (normalize_name(utterance.id), utterance.path)) in rows:
                self.left_out["listed more than once"].append(utterance.id)
            else:
                speaker = spellings.setdefault(normalize_name(utterance.speaker), utterance.speaker)
                rows[key] = replace(utterance, speaker=speaker)
        self.utterances = list(rows.values())
        if not _find_repeated_ids(self.utterances):
            return
        for get_id in (lambda utterance: f"{utterance.speaker}_{utterance.id}", get_fallback_id):
            renamed = [replace(item, id=re.sub(r'[\\/:*?"<>|]', "_", get_id(item))) for item in self.utterances]
            if not _find_repeated_ids(renamed):
                self.utterances = renamed
                return

    def validate_unique_ids(self) -> None:
        if repeated := _find_repeated_ids(self.utterances):
            first, *others = (item for item in repeated if normalize_name(item.id) == normalize_name(repeated[0].id))
            raise FpdiagError(
                f"The corpus has the utterance id {first.id} more than once: {first.path} and "
                f"{format_sample(item.path for item in others)}. If these are copies of a corpus, pass only one "
                "with --corpus; otherwise make the file names unique."
            )


def group_by[T, K](items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return dict(groups)


def iter_sorted_utterances(splits: Mapping[str, Sequence[Utterance]]) -> Iterator[tuple[str, Utterance]]:
    """Yield (split, utterance) pairs in row order: by split, then by utterance id."""
    return ((split, item) for split, items in splits.items() for item in sorted(items, key=lambda item: item.id))


def _find_repeated_ids(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return the utterances with a repeated id, ignoring case, as the lookup of imported audio does."""
    counts = Counter(normalize_name(utterance.id) for utterance in utterances)
    return [utterance for utterance in utterances if counts[normalize_name(utterance.id)] > 1]


def normalize_speaker(label: str) -> str:
    """Reverse the type coercion of spreadsheets and pandas: "7.0" is speaker 7, and a missing-value marker is ""."""
    label = " ".join(unicodedata.normalize("NFKC", label).split())
    if re.fullmatch(r"NaN|nan|NULL|null|[nN]/[aA]|#N/A|#[A-Z/0]+[!?]", label):
        return ""
    if re.fullmatch(r"\d{1,15}\.0+|\d(\.\d+)?E\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return label


def clean_transcript(text: str) -> str:
    """Return `text` as one line with normalized whitespace and punctuation spacing."""
    text = " ".join(re.sub(r"[\x00-\x1f]", " ", unicodedata.normalize("NFKC", text)).split())
    return re.sub(r",(?=[^\W\d])", ", ", re.sub(r" ([,.!?;:])(?!\d)", r"\1", text))
