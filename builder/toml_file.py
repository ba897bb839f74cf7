"""Reading and validating user-written TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from fpdiag.core.errors import FpdiagError
from fpdiag.core.schemas.base import MAX_NESTING_DEPTH, Record, create_nesting_error, validate_nesting_depth
from fpdiag.core.text import read_text

_MAX_DEPTH = MAX_NESTING_DEPTH // 2  # the manifest embeds the recipe, and must stay within its own limit


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = tomllib.loads(read_text(path))
    except ValueError as error:  # TOMLDecodeError, or an integer past Python's digit limit
        raise FpdiagError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise create_nesting_error(path, _MAX_DEPTH) from None
    validate_nesting_depth(data, path, _MAX_DEPTH)
    return data


def parse_toml_record[R: Record](record_class: type[R], data: dict[str, Any], source: object) -> R:
    """Parse `data` like `Record.parse`, but reject a boolean for a number, which pydantic converts to 0 or 1."""
    record = record_class.parse(data, source)
    pending: list[tuple[str, Any, Any]] = [("", data, record.model_dump())]
    while pending:
        location, raw, parsed = pending.pop()
        if isinstance(raw, dict) and isinstance(parsed, dict):
            pending += [(f"{location}.{key}", value, parsed.get(key)) for key, value in raw.items()]
        elif isinstance(raw, bool) and type(parsed) in (int, float):
            raise FpdiagError(f"{source} is not valid. {location[1:]}: expected a number, not {str(raw).lower()}.")
    return record
