"""The resampling group of a row. Rows of one group are not independent."""

import pyarrow as pa
import pyarrow.compute as pc


def get_resampling_groups(rows: pa.Table) -> pa.ChunkedArray:
    """Return each row's utterance, or else its speaker, or else its clip. A perturbed row has its source's group."""
    clips = rows["source_id" if "source_id" in rows.column_names else "id"]
    return pc.coalesce(
        rows["utterance"],
        pc.binary_join_element_wise("speaker", rows["speaker"], ":"),
        pc.binary_join_element_wise("clip", clips, ":"),
    )
