"""Printing text, tables, JSON and errors."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import typer


def print_json(document: Any) -> None:
    """Print `document`, which may contain records, dataclasses and paths at any depth."""
    from pydantic_core import to_jsonable_python

    typer.echo(json.dumps(to_jsonable_python(document), indent=1, allow_nan=False))


def escape_control_characters(text: object) -> str:
    """Escape the control characters in `text`, which a terminal would interpret."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in str(text))


def print_line(text: object) -> None:
    typer.echo(escape_control_characters(text))


def print_locations(locations: Mapping[str, object]) -> None:
    """Print the location of each input, such as "model" or "dataset", unless it is None."""
    for role, location in locations.items():
        if location:
            print_line(f"{role.capitalize()}: {location}")


def print_error(error: object) -> None:
    typer.echo(f"Error: {escape_control_characters(error)}", err=True)


def exit_with_errors(errors: Sequence[str]) -> NoReturn:
    """Print `errors`, collected from individual files, and exit with status 2 if there are any."""
    for error in errors:
        print_error(error)
    raise typer.Exit(2 if errors else 0)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(name), overflow="fold") for name in header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text("-" if cell is None else escape_control_characters(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 400  # avoids wrapping piped output
    console.print(table)
