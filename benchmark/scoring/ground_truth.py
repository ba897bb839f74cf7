"""The labels that predictions are scored against, read once and shared by all submissions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from fpdiag.benchmark.scoring.labels import GeneratorNames
from fpdiag.benchmark.scoring.statistics import Integers
from fpdiag.core.dataset import Dataset
from fpdiag.core.errors import FpdiagError, format_sample, make_unknown_name_error
from fpdiag.core.resampling_groups import get_resampling_groups
from fpdiag.core.schemas.manifest import Manifest, SplitId
from fpdiag.core.schemas.submission import DatasetRecord

CLEAN_SPLIT = SplitId(config="default", split="test")
MAX_GROUPS = 4095  # of an imported dataset: the bootstrap's weights then take 65 MB
_COLUMNS = ("id", "generator", "utterance", "speaker", "source_id", "transparent", "emotion", "repeat")


def list_scored_splits(manifest: Manifest, only: Collection[str] | None = None) -> list[SplitId]:
    """Return the built test splits that the tracks and probes read.

    `only` restricts them to the named configs or tracks; the `default` config is always included.
    """
    required_splits = {split_id for split_ids in manifest.tracks.values() for split_id in split_ids}
    required_splits |= {SplitId(config=config, split="test") for config in ("reseed", *manifest.conditions)}
    split_ids = [split_id for split_id in required_splits & set(manifest.split_ids) if split_id.split != "train"]
    if only:
        configs = {"default"}
        for name in only:
            if name not in manifest.configs and name not in manifest.tracks:
                choices = dict.fromkeys([*manifest.configs, *manifest.tracks])
                raise make_unknown_name_error(f"built config or track of {manifest.name} called", name, choices)
            configs |= {name, *(split_id.config for split_id in manifest.tracks.get(name, []))}
        split_ids = [split_id for split_id in split_ids if split_id.config in configs]
    return sorted(split_ids, key=lambda split_id: (split_id.config != "default", split_id.config, split_id.split))


@dataclass(frozen=True)
class SplitLabels:
    """The rows of one split, without audio."""

    rows: pd.DataFrame
    labels: list[str]

    @cached_property
    def ids(self) -> pd.Index:
        return pd.Index(self.rows["id"], dtype=object)

    @cached_property
    def truth(self) -> Integers:
        """The label index of each row; -1 for a row that no known generator produced."""
        return pd.Index(self.labels).get_indexer(self.rows["generator"])

    @cached_property
    def group(self) -> np.ndarray:
        return self.rows["group"].to_numpy()

    @cached_property
    def speaker(self) -> np.ndarray:
        return self.rows["speaker"].fillna("").to_numpy(str)

    @cached_property
    def passes_gate(self) -> np.ndarray:
        return self.rows["transparent"].eq(True).to_numpy(bool)


class GroundTruth:
    """The labels of a dataset by split, loaded on first access."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.manifest = dataset.manifest
        self.labels = GeneratorNames(dataset.manifest)
        self._split_labels: dict[SplitId, SplitLabels] = {}

    def __getitem__(self, split_id: SplitId) -> SplitLabels:
        if split_id not in self._split_labels:
            table = self.dataset.table(split_id.config, split_id.split)
            rows = table.select([name for name in _COLUMNS if name in table.column_names]).to_pandas()
            self._split_labels[split_id] = SplitLabels(rows.assign(group=self._hash_groups(table)), self.labels)
        return self._split_labels[split_id]

    def _hash_groups(self, table: pa.Table) -> np.ndarray:
        """Return a stable hash of each row's resampling group: equal across splits, and faster to sort than text."""
        hashes = pd.util.hash_array(get_resampling_groups(table).to_numpy(zero_copy_only=False))
        # Unions of independent groups are independent too, so merging groups at random keeps an interval valid.
        return hashes % MAX_GROUPS if self._merges_groups else hashes

    @cached_property
    def _merges_groups(self) -> bool:
        return self.manifest.imported is not None and any(
            len(get_resampling_groups(self.dataset.table(config, "test")).unique()) > MAX_GROUPS
            for config, splits in self.manifest.configs.items()
            if config not in self.manifest.conditions and "test" in splits and splits["test"].rows > MAX_GROUPS
        )

    def make_dataset_record(self, split_ids: Iterable[SplitId]) -> DatasetRecord:
        """Return the dataset's identity and the content hashes of `split_ids`, as a submission stores them."""
        location = self.dataset.location
        splits = {str(split_id): self.dataset.get_split(split_id.config, split_id.split) for split_id in split_ids}
        return DatasetRecord(
            name=self.manifest.name,
            hub_id=location.name if location.on_hub else None,
            revision=location.revision,
            content_hashes={name: split.content_hash for name, split in splits.items()},
            tracks=self.manifest.tracks,
            families=self.manifest.shared_families,
            group_kind=self.manifest.group_kind,
        )

    def find_covered_splits(
        self, ids: pd.Index, split_ids: Iterable[SplitId], source: object
    ) -> tuple[list[SplitId], pd.Index]:
        """Return the splits that `ids` cover and the remaining ids. A partially covered split raises `FpdiagError`."""
        covered_splits, ids = [], ids.astype(object)
        is_unmatched = np.ones(len(ids), bool)
        for split_id in split_ids:
            if not is_unmatched.any():
                break  # avoids downloading further shards
            indices = ids.get_indexer(self[split_id].ids)
            missing_ids = self[split_id].ids[indices < 0]
            if missing_ids.empty:
                covered_splits.append(split_id)
                is_unmatched[indices] = False
            elif len(missing_ids) < len(indices):
                raise FpdiagError(
                    f"{source} lacks {len(missing_ids):,} of the {len(indices):,} ids of {split_id}: "
                    f"{format_sample(missing_ids)}. Predict all of them, or none."
                )
        return covered_splits, ids[is_unmatched]
