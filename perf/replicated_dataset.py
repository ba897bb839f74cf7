"""A dataset of any size, for timings: the test clips of a built dataset and their variants, sampled or repeated."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fpdiag.core.dataset import CARD_FILE, ROW_GROUP_ROWS, Dataset, open_dataset
from fpdiag.core.filesystem import hash_file, write_atomic
from fpdiag.core.schemas.manifest import MANIFEST_FILE


def write_replicated_dataset(source: Dataset, directory: Path, clip_count: int, config_count: int | None) -> Dataset:
    """Write about `clip_count` rows in the first `config_count` of `default` and the conditions."""
    configs = ["default", *(name for name in source.manifest.conditions if source.manifest.has_split(name, "test"))]
    configs = configs[:config_count]
    clean_ids = np.random.default_rng(0).permutation(source.table("default", "test")["id"].to_pylist())
    row_count = max(clip_count // len(configs), 1)
    manifest = json.loads(source.get_file(MANIFEST_FILE).read_bytes()) | {"configs": {}}
    for config in configs:
        table = pa.concat_tables(
            pq.read_table(source.get_shard_path(item)) for item in source.get_split(config, "test").shards
        )
        keys = table["id" if config == "default" else "source_id"].to_pylist()
        indices = {key: index for index, key in enumerate(keys)}
        table = table.take([indices[key] for key in np.resize(clean_ids, row_count)])
        for name in {"id", "source_id", "utterance"}.intersection(table.column_names):
            values = [value and f"{value}-{row // len(clean_ids)}" for row, value in enumerate(table[name].to_pylist())]
            table = table.set_column(table.column_names.index(name), table.field(name), [values])
        name = f"data/{config}/test-00000-of-00001.parquet"
        (path := directory / name).parent.mkdir(parents=True)
        pq.write_table(table, path, ROW_GROUP_ROWS, compression="none", use_dictionary=False)
        shard = {"path": name, "sha256": hash_file(path), "size": path.stat().st_size, "rows": row_count}
        manifest["configs"][config] = {"test": {"rows": row_count, "content_hash": shard["sha256"], "shards": [shard]}}
    write_atomic(directory / MANIFEST_FILE, json.dumps(manifest))
    write_atomic(directory / CARD_FILE, source.get_file(CARD_FILE).read_bytes())
    return open_dataset(directory)
