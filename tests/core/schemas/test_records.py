import pytest
from pydantic import JsonValue, ValidationError

from fpdiag.core import FpdiagError, Record
from fpdiag.core.schemas.manifest import Shard, SplitId


class Document(Record):
    value: JsonValue


def write_nested_document(tmp_path, depth):
    path = tmp_path / "document.json"
    path.write_text('{"value": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}")
    return path


@pytest.mark.parametrize("depth", [65, 2000, 1_000_000])
def test_json_above_the_nesting_limit_is_rejected(tmp_path, depth):
    with pytest.raises(FpdiagError, match="nested more than 64 levels"):
        Document.read(write_nested_document(tmp_path, depth))


def test_json_at_the_nesting_limit_is_read(tmp_path):
    assert str(Document.read(write_nested_document(tmp_path, 64)).value) == "[" * 63 + "]" * 63


def test_validation_messages_contain_no_regular_expression():
    with pytest.raises(ValidationError, match="such as 'bd-10'"):
        SplitId(config="BD_10", split="test")
    with pytest.raises(FpdiagError, match=r"path: 'a.csv' is not in the expected format$"):
        Shard.parse({"path": "a.csv", "sha256": "", "size": 0, "rows": 0}, "The shard")
