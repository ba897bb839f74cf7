"""Word error rate between two texts, in any script."""

from collections.abc import Callable
from functools import cache

import jiwer
import regex
from unicode_rbnf import RbnfEngine

from fpdiag.core.text import normalize_name, normalize_text

WER_VERSION = "2"  # increment with any change to transcription or tokenization, to invalidate cached WERs

_APOSTROPHE = regex.compile("[`\N{ACUTE ACCENT}\N{RIGHT SINGLE QUOTATION MARK}\N{MODIFIER LETTER APOSTROPHE}]")
_INVISIBLE_CHARACTER = regex.compile(r"(?!\u200b)\p{Default_Ignorable_Code_Point}")  # U+200B separates words
_NON_LATIN_WORD = regex.compile(r"((?:(?!\p{Latin})\p{L}\p{M}*)+)")
_BRACKET_OR_QUOTE = regex.compile(r"[()<>\[\]]|(?<!\w)'|'(?!\w)")
_INTEGER = regex.compile(r"(?<!\d[.,]?)\d{1,15}(?![.,]?\d)")
# Line-break class SA is Thai, Lao, Khmer, Myanmar and their relatives.
_UNSPACED_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Line_Break=SA}]\p{M}*")


def compute_wer(reference: str, hypothesis: str, language: str = "en") -> float | None:
    """Return the edit distance per token of `reference`; None if it has no tokens."""
    reference, hypothesis = (" ".join(tokenize_text(text, language)) for text in (reference, hypothesis))
    return float(jiwer.wer(reference, hypothesis)) if reference else None


def tokenize_text(text: str, language: str = "en") -> list[str]:
    """Return normalized words. In scripts written without spaces, each character with its marks is one token."""
    text = normalize_name(_INVISIBLE_CHARACTER.sub("", _APOSTROPHE.sub("'", text)))
    text = _normalize_english(text) if language == "en" else normalize_text(_spell_integers(text, language))
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", text).split()


def _normalize_english(text: str) -> str:
    # Whisper's normalizer deletes bracketed words, reads an opening quote as a contraction, and strips combining
    # marks in every script. So it gets no brackets, quotes or non-Latin words; `split` puts those at odd indices.
    text = _BRACKET_OR_QUOTE.sub(" ", text).replace("&", " and ").replace("\u200b", " ")
    segments = _NON_LATIN_WORD.split(text)
    segments[::2] = map(_load_english_normalizer(), segments[::2])
    return " ".join(word for word in " ".join(segments).split() if normalize_text(word))


def _spell_integers(text: str, language: str) -> str:
    engine = _load_number_engine(language)
    if engine is None:
        return text
    return _INTEGER.sub(lambda match: f" {engine.format_number(int(match[0])).text} ", text)


@cache
def _load_english_normalizer() -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer(english_spelling_mapping={})


@cache
def _load_number_engine(language: str) -> RbnfEngine | None:
    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None
