"""Reading and normalizing text."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import regex
from charset_normalizer import from_bytes

from fpdiag.core.errors import FpdiagError

# Combining marks belong to the preceding letter: the vowels of Indic scripts, Thai tones, Arabic and Hebrew points.
_WORD = regex.compile(r"(?:\p{L}\p{M}*|\p{N})+")


def read_text(path: Path, encodings: Sequence[str] = ("utf_8", "utf_16", "utf_16_le", "cp1252")) -> str:
    """Decode `path` with one of `encodings`, and convert its line endings to LF."""
    if not path.is_file():
        raise FpdiagError(f"There is no file {path}.")
    matches = from_bytes(path.read_bytes(), cp_isolation=list(encodings), threshold=1.0)
    # `best` ranks by how much the result resembles prose, which can prefer cp1252 for valid multi-byte UTF-8.
    match = next((match for match in matches if match.encoding == "utf_8" and match.multi_byte_usage), matches.best())
    if match is None:
        raise FpdiagError(f"{path} is not text. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", str(match))


def normalize_name(name: str) -> str:
    """Return `name` case-folded and in NFKC form; macOS stores accents in file names decomposed."""
    return unicodedata.normalize("NFKC", name).casefold()


def normalize_text(text: str) -> str:
    """Return case-folded words without punctuation. Splits group texts by this key, so changing it changes them."""
    return " ".join(_WORD.findall(re.sub("['\N{RIGHT SINGLE QUOTATION MARK}]", "", normalize_name(text))))


def parse_language(tag: str) -> str:
    """Return the language code of a tag such as `de`, `EN` or `pt-BR`."""
    if match := re.fullmatch(r"([a-z]{2,3})([-_][a-z0-9]+)*", tag.strip().lower()):
        return match[1]
    raise ValueError(f"{tag!r} is not an ISO 639 language code, such as en, de or hi")
