import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unicode_rbnf import RbnfEngine

from fpdiag.builder.quality.wer import compute_wer, tokenize_text
from fpdiag.core.text import normalize_name, normalize_text

MINIMAL_PAIRS = [
    ("दिन", "दान", "hi"),
    ("কাল", "কুল", "bn"),
    ("கடல்", "கூடல்", "ta"),
    ("كَتَبَ", "كُتُب", "ar"),
    ("ป่า", "ป้า", "th"),
]


@pytest.mark.parametrize(("first", "second", "language"), MINIMAL_PAIRS)
def test_combining_marks_distinguish_words(first, second, language):
    expected = 0.5 if language == "th" else 1
    assert compute_wer(first, second) == compute_wer(first, second, language) == expected
    assert normalize_text(first) == first != normalize_text(second)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "language", "expected"),
    [
        ("Mr. Brown paid $25 for 7 books.", "MISTER BROWN PAID TWENTY FIVE DOLLARS FOR SEVEN BOOKS", "en", 0),
        ("Mr. Brown paid $25 for 7 books.", "MISTER BROWN PAID TWENTY SIX DOLLARS FOR SEVEN BOOKS", "en", 1 / 7),
        (
            "Dr. Lee came 2nd in 1984, up 3.5%.",
            "doctor lee came second in nineteen eighty four up three point five percent",
            "en",
            0,
        ),
        ("It cost £1,200.", "it cost one thousand two hundred pounds", "en", 0),
        ("Don\N{RIGHT SINGLE QUOTATION MARK}t go (not yet) to the café.", "DON'T GO NOT YET TO THE CAFE", "en", 0),
        ("He said 'stop' & left.", "he said stop and left", "en", 0),
        ("Er hat 25 Bücher.", "er hat fünfundzwanzig bücher", "de", 0),
        ("Er hat 25 Bücher.", "er hat fünfundzwanzig bucher", "de", 0.25),
        ("Tiene 7 años.", unicodedata.normalize("NFD", "tiene siete años"), "es", 0),
        ("७ दिन।", "सात दिन", "hi", 0),
        ("我有25本书。", "我有二十五本树", "zh", 1 / 7),
        ("今天天气好", "今天 天气 好", "en", 0),
        ("...", "anything", "en", None),
    ],
)
def test_wer_of_normalized_texts(reference, hypothesis, language, expected):
    assert compute_wer(reference, hypothesis, language) == expected


def test_integers_are_spelled_in_every_supported_language():
    for language in RbnfEngine.get_supported_languages():
        if language.isalpha():
            assert len(tokenize_text("0 7 2024 999999999999999", language)) >= 1


@given(
    st.text()
    | st.lists(st.sampled_from(["$", "1", ".", "point", "and a half", "double", "-", "٣", " ", "oh", "million"])).map(
        " ".join
    ),
    st.sampled_from(["en", "de", "xx"]),
)
def test_any_text_has_no_errors_against_itself(text, language):
    assert compute_wer(text, text, language) == (0 if tokenize_text(text, language) else None)


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(min_codepoint=0x2000, max_codepoint=0x206F)))
def test_split_keys_of_english_text_are_stable(text):
    without_apostrophes = re.sub("['\N{RIGHT SINGLE QUOTATION MARK}]", "", normalize_name(text))
    assert normalize_text(text) == " ".join(re.findall(r"[^\W_]+", without_apostrophes))
