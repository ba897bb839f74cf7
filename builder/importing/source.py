"""The `Source` that every reader returns, and the names of splits."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from fpdiag.core.schemas.license import Licence
from fpdiag.core.text import normalize_name

MISSING_FILE = "a missing file"
REAL_LABEL = "real"
_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


@dataclass(slots=True)
class LabeledClip:
    """One file. Paths are strings, because a protocol can have 700,000 rows."""

    name: str  # the path within the source, with forward slashes
    path: str
    label: str  # as the source spells it
    split: str | None = None
    speaker: str | None = None
    text: str | None = None
    utterance: str | None = None
    generator: str | None = None  # set by planning; None for real speech
    id: str = ""  # set by planning

    @property
    def stem(self) -> str:
        file_name = self.name.rpartition("/")[2]
        return file_name.rpartition(".")[0] or file_name


@dataclass
class Source:
    name: str
    license: Licence | None = None
    credit: str | None = None
    release: str | None = None
    notes: list[str] = field(default_factory=list)  # for the card
    # Whether equal file names in different classes may denote one utterance, in a source that names no utterances.
    pairs_by_name: bool = False
    clips: list[LabeledClip] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # clip names by reason

    def remove_clips(self, get_reason: Callable[[LabeledClip], str | None]) -> None:
        """Move each clip for which `get_reason` returns a reason from `clips` to `left_out`."""
        retained = []
        for clip in self.clips:
            if reason := get_reason(clip):
                self.left_out[reason].append(clip.name)
            else:
                retained.append(clip)
        self.clips = retained


@lru_cache
def parse_split(name: str) -> str | None:
    """Return "train", "dev" or "test" for any usual name of that split, and otherwise None."""
    return _SPLIT_ALIASES.get(normalize_name(name))


def find_split_in_name(name: str) -> str | None:
    """Return the split that the words of `name`, such as `lists.dev.csv`, denote, if they denote exactly one."""
    splits = set(filter(None, map(parse_split, re.findall("[a-zA-Z]+", name))))
    return splits.pop() if len(splits) == 1 else None


def list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith(".") and path.is_dir())
