from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fpdiag.hub_cards.markdown import escape_markdown, format_code_span, format_table

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
FRAGMENTS = [*"\\`*_[]()<>&|#~!-+=.:$ \na1é", "---", "1.", "<b>", "&amp;", "[a](b)", "http://a.b"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join).filter(str.strip)


def parse_inline_tokens(markdown):
    tokens = [token for token in PARSER.parse(markdown) if token.type == "inline"]
    return [[(child.type, child.content) for child in token.children] for token in tokens]


@settings(max_examples=400)
@given(TEXTS)
def test_text_renders_literally(text):
    expected = [("text", " ".join(text.split()))]
    assert [token.type for token in PARSER.parse(escape_markdown(text))] == [
        "paragraph_open",
        "inline",
        "paragraph_close",
    ]
    assert parse_inline_tokens(escape_markdown(text)) == [expected]
    assert parse_inline_tokens(format_table([text, "b"], [[text, "d"]])) == [
        expected,
        [("text", "b")],
        expected,
        [("text", "d")],
    ]


@settings(max_examples=400)
@given(TEXTS)
def test_a_code_span_preserves_any_text(text):
    span = [("code_inline", " ".join(text.split()))]
    assert parse_inline_tokens(format_code_span(text)) == [span]
    assert parse_inline_tokens(format_table(["a"], [[format_code_span(text)]]))[1] == span
