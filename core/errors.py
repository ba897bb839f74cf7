"""The exception for invalid input, and helpers for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class FpdiagError(Exception):
    """Invalid input. The message names the cause and the fix; the CLI prints it and exits with status 2."""


class AudioError(FpdiagError):
    """`reason` is a short category without a path, such as "truncated", that a manifest can publish."""

    def __init__(self, message: str, reason: str = "unreadable") -> None:
        super().__init__(message)
        self.reason = reason


def format_sample(values: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` of `values`, followed by the number omitted."""
    texts = [str(value) for value in values]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> FpdiagError:
    """Return an error for `name` that suggests the closest of `valid_names` and lists them."""
    names = list(valid_names)
    matches = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return FpdiagError(f"There is no {kind} {name!r}.{hint} Choose from: {format_sample(names, 30)}.")
