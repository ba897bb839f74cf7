"""The base of every stored record, and reading and writing one."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import write_atomic

# Names become file names, config names and parts of row ids.
NAME_PATTERN = r"^[a-z0-9]([a-z0-9.-]{0,62}[a-z0-9])?$"
MAX_NESTING_DEPTH = 64


def validate_name(name: str) -> str:
    """Return `name` if it matches `NAME_PATTERN`; otherwise raise `ValueError` with the rule in words."""
    if re.fullmatch(NAME_PATTERN, name):
        return name
    suggestion = re.sub(r"[^a-z0-9.]+", "-", name.lower())[:64].strip(".-")
    raise ValueError(
        f"{name[:80]!r} is not a valid name. Use up to 64 lower-case letters, digits, dots and hyphens, "
        f"with a letter or digit at each end, such as {suggestion or 'my-name'!r}"
    )


def validate_nesting_depth(data: object, source: object, max_depth: int = MAX_NESTING_DEPTH) -> None:
    """Raise `FpdiagError` if `data` has more than `max_depth` levels of dicts and lists."""
    level = [data]
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise create_nesting_error(source, max_depth)


def create_nesting_error(source: object, max_depth: int = MAX_NESTING_DEPTH) -> FpdiagError:
    return FpdiagError(f"{source} is nested more than {max_depth} levels deep. Remove the extra nesting.")


class Record(BaseModel):
    """Base class of stored records and settings: a frozen pydantic model that rejects unknown fields and NaN.

    A record that is stored as a whole file declares a `format` field, whose default is the latest format.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, data: Any, source: object) -> Self:
        """Validate data against this record's schema.

        Args:
            data: The decoded JSON or TOML value.
            source: The origin of `data`, for error messages.

        Returns:
            The record.

        Raises:
            FpdiagError: If `data` is invalid, or its `format` is newer than this release supports.
        """
        if "format" in cls.model_fields and isinstance(data, dict):
            latest, stored = cls.model_fields["format"].default, data.get("format")
            if isinstance(stored, int) and stored > latest:
                raise FpdiagError(f"{source} has format {stored}; this fpdiag reads up to {latest}. Upgrade fpdiag.")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            messages = map(cls._format_validation_error, error.errors()[:5])
            raise FpdiagError(f"{source} is not valid. " + "; ".join(messages)) from None

    @classmethod
    def _format_validation_error(cls, error: Mapping[str, Any]) -> str:
        location = ".".join(map(str, error["loc"]))
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "string_pattern_mismatch":  # pydantic's message quotes the regular expression
            field = cls.model_fields.get(location)
            example = f", such as {field.default!r}" if field and isinstance(field.default, str) else ""
            message = f"{error['input'][:80]!r} is not in the expected format{example}"
        return f"{location}: {message}" if location else message

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a record from a JSON file.

        Args:
            path: The file to read.

        Returns:
            The record.

        Raises:
            FpdiagError: If the file is missing, is not JSON, is nested too deeply or fails `parse`.
        """
        try:
            data = json.loads(path.read_bytes())
        except FileNotFoundError:
            raise FpdiagError(f"There is no {path.name} in {path.parent}.") from None
        except ValueError as error:
            raise FpdiagError(f"{path} is not JSON: {error}") from None
        except RecursionError:
            raise create_nesting_error(path) from None
        validate_nesting_depth(data, path)
        return cls.parse(data, path)

    def write(self, path: Path) -> None:
        """Write this record as JSON, atomically.

        Args:
            path: The destination. Missing parent directories are created.
        """
        write_atomic(path, self.model_dump_json(indent=1) + "\n")
