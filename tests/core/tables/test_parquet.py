import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fpdiag.core.errors import FpdiagError
from fpdiag.core.tables.files import read_table
from fpdiag.core.tables.parquet import read_bounded_parquet


def repeat_value(value, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), pa.array([value]))


def make_layouts(values):
    """Return each layout's column and its options for `write_table`."""
    in_list = pa.ListArray.from_arrays([0, len(values)], values)
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    return {
        "dictionary": (values, {}),
        "plain": (values, {"use_dictionary": False}),
        "delta": (values, delta),
        "delta length": (values, delta | {"column_encoding": "DELTA_LENGTH_BYTE_ARRAY"}),
        "row groups": (values, {"row_group_size": 100}),
        "struct": (pa.StructArray.from_arrays([values], ["name"]), {}),
        "list": (in_list, {}),
        "delta list": (in_list, delta),
        "map": (pa.MapArray.from_arrays([0, len(values)], values, values), {}),
        "json": (pa.ExtensionArray.from_storage(pa.json_(), values), {}),
        "fixed size": (values.cast(pa.binary(len(values[0].as_py()))), {}),
    }


@pytest.mark.parametrize("layout", make_layouts(pa.array(["a"])))
def test_decoded_size_is_bounded_in_every_layout(tmp_path, layout):
    path = tmp_path / "table.parquet"
    for value_length in (2, 2_000):
        column, options = make_layouts(pa.array(["x" * value_length] * 2_000))[layout]
        pq.write_table(pa.table({"id": column}), path, compression="zstd", **options)
        if value_length == 2:
            assert read_bounded_parquet(path, max_rows=2_000, max_bytes=10**6).equals(pq.ParquetFile(path).read())
        else:
            with pytest.raises(FpdiagError, match="limit of 1 MB when decoded"):
                read_bounded_parquet(path, max_rows=2_000, max_bytes=10**6)


def test_unselected_columns_are_not_counted(tmp_path):
    pq.write_table(pa.table({"notes": repeat_value("x" * 10**5, 100), "id": range(100)}), tmp_path / "table")
    table = read_bounded_parquet(tmp_path / "table", max_rows=100, max_bytes=10**4, columns=["id", "absent"])
    assert table.to_pydict() == {"id": list(range(100))}


def test_table_of_gigabytes_is_rejected_without_allocating_it(tmp_path):
    table = pa.table({"id": repeat_value("x" * 2_000, 1_900_000)})
    pq.write_table(table, tmp_path / "table", compression="zstd", store_schema=False, write_statistics=False)
    pool = pa.default_memory_pool()
    allocated_before = pool.total_bytes_allocated()
    with pytest.raises(FpdiagError, match="limit of 500 MB when decoded"):
        read_table(tmp_path / "table", ["id"])
    assert pool.total_bytes_allocated() - allocated_before < 50 * 10**6
