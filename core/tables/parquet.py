"""Reading untrusted Parquet files, whose encodings can expand a few kilobytes to gigabytes."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fpdiag.core.errors import FpdiagError

_BYTES_PER_VALUE = 16  # charged for every value, in addition to the length of a string
_BATCH_ROWS = 65_536


def read_bounded_parquet(
    path: Path, *, max_rows: int, max_bytes: int, columns: Collection[str] | None = None
) -> pa.Table:
    """Read those of `columns` that exist (default: all), after checking the decoded size.

    Raises FpdiagError above `max_rows` or `max_bytes`, and pyarrow's errors for a corrupt file.
    """
    with path.open("rb") as stream:  # pyarrow cannot open a path that is not UTF-8
        file = pq.ParquetFile(stream)
        metadata = file.metadata
        row_count = sum(metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
        if row_count > max_rows:
            raise FpdiagError(f"{path} has {row_count:,} rows, over the limit of {max_rows:,} rows.")
        leaf_indices = [
            index for index, names in enumerate(file.reader.column_paths) if columns is None or names[0] in columns
        ]
        decoded_bytes = 0
        for byte_count in _iter_decoded_sizes(stream, metadata, leaf_indices, max_bytes):
            decoded_bytes += byte_count
            if decoded_bytes > max_bytes:
                raise FpdiagError(
                    f"{path} is over the limit of {max_bytes / 10**6:,.0f} MB when decoded. "
                    "Remove unused columns and oversized values."
                )
        return file.reader.read_all(column_indices=leaf_indices)


def _iter_decoded_sizes(
    stream: BinaryIO, metadata: pq.FileMetaData, leaf_indices: list[int], max_bytes: int
) -> Iterator[int]:
    """Yield byte counts whose sum bounds the decoded size: from the footer, then from string columns' pages."""
    row_groups = range(metadata.num_row_groups)
    chunks = {index: [metadata.row_group(group).column(index) for group in row_groups] for index in leaf_indices}
    for index in leaf_indices:
        value_bytes = max(_BYTES_PER_VALUE, metadata.schema.column(index).length)
        yield sum(max(chunk.num_values * value_bytes, chunk.total_uncompressed_size) for chunk in chunks[index])

    for index in leaf_indices:
        column = metadata.schema.column(index)
        if column.physical_type != "BYTE_ARRAY":
            continue
        # A dictionary array stores a repeated string once, but pyarrow cannot read delta encodings into one.
        is_delta = any("DELTA" in encoding for chunk in chunks[index] for encoding in chunk.encodings)
        batch_rows = _BATCH_ROWS
        if is_delta:
            max_row_bytes = max(  # no value is longer than its column chunk
                chunk.total_uncompressed_size * (chunk.num_values if column.max_repetition_level else 1)
                for chunk in chunks[index]
            )
            if max_row_bytes > max_bytes:
                yield max_row_bytes
            batch_rows = min(batch_rows, max_bytes // max(max_row_bytes, 1))
        with pq.ParquetFile(stream, metadata=metadata, read_dictionary=[] if is_delta else [index]) as file:
            for group in row_groups:
                for batch in file.reader.iter_batches(batch_rows, [group], column_indices=[index], use_threads=False):
                    yield _count_string_bytes(batch.column(0))


def _count_string_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return int(pc.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_string_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _count_string_bytes(array.values)
    return int(array.nbytes)
