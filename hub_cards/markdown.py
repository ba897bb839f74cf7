"""Markdown rendering that escapes user-provided text."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_SYNTAX = re.compile(
    r"""[\\`*\[\]#~${}]
    | (?<![^\W_])_ | _(?![^\W_])       # an underscore inside a word is plain text
    | ^[-+=](?!\d) | :(?=//)           # a list or an underline; a bare link
    | (?<=www)\. | @
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"})


class Markdown(str):
    """Text that is Markdown already, and is not escaped again."""


def _collapse_whitespace(value: object) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in str(value)).split())


def escape_markdown(value: object) -> Markdown:
    """Return `value` as one line that renders literally."""
    if isinstance(value, Markdown):
        return value
    text = _SYNTAX.sub(r"\\\g<0>", _collapse_whitespace(value)).translate(_ENTITIES)
    return Markdown(re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text))


def format_code_span(value: object) -> Markdown:
    """Return `value` as a code span. Backslashes do not escape there, so the fence exceeds any backtick run in it."""
    text = _collapse_whitespace(value)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text else ""
    return Markdown(f"{fence}{padding}{text}{padding}{fence}")


def format_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Markdown:
    """Return a Markdown table with every cell escaped. None is rendered as a dash."""

    def format_row(cells: Sequence[object]) -> str:
        texts = ("\N{EN DASH}" if cell is None else escape_markdown(cell) for cell in cells)
        # A pipe ends a cell even inside a code span, where `escape_markdown` has not replaced it.
        return "| " + " | ".join(text.replace("|", r"\|") for text in texts) + " |"

    return Markdown("\n".join([format_row(header), "|" + "---|" * len(header), *map(format_row, rows)]))


def create_template_environment(directory: Path, **options: Any) -> Environment:
    """Return a Jinja environment for `directory` in which an undefined variable is an error."""
    whitespace: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    return Environment(loader=FileSystemLoader(directory), undefined=StrictUndefined, **whitespace, **options)


@cache
def _get_environment() -> Environment:
    environment = create_template_environment(Path(__file__).with_name("templates"), finalize=escape_markdown)
    environment.filters |= {"code": format_code_span, "markdown": Markdown}
    environment.globals["table"] = format_table
    return environment


def render_markdown(template_name: str, **values: object) -> str:
    """Render `templates/<template_name>`; the suffix ".md.jinja" is optional.

    Every `{{ value }}` is escaped, except `{{ table(header, rows) }}`, `{{ value | code }}` and, for trusted text
    such as a YAML header or the inside of a fenced block, `{{ value | markdown }}`.
    """
    return _get_environment().get_template(template_name.removesuffix(".md.jinja") + ".md.jinja").render(values)
