"""The dataset reader, for Hub repos and local directories."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from glob import escape
from itertools import batched, chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fpdiag.core.audio.waveform import Waveform, decode_flac
from fpdiag.core.errors import FpdiagError, make_unknown_name_error
from fpdiag.core.filesystem import hash_file
from fpdiag.core.hashing import hash_values
from fpdiag.core.hub import Location, download_file, resolve_location
from fpdiag.core.hub_requests import MissingHubFileError
from fpdiag.core.runtime.threads import map_in_threads
from fpdiag.core.schemas.manifest import MANIFEST_FILE, Manifest, Shard, Split

CARD_FILE = "README.md"
ROW_GROUP_ROWS = 100
_DECODE_BATCH_SIZE = 16


@dataclass(frozen=True)
class Clip:
    """A row's id and FLAC bytes, which are cheaper to send to a worker than samples."""

    id: str
    flac: bytes

    def decode(self) -> Waveform:
        return decode_flac(self.flac)


def decode_clips(clips: Iterable[Clip]) -> Iterator[tuple[str, Waveform]]:
    """Yield each clip's id and waveform in order, decoding in threads."""
    batches = batched(clips, _DECODE_BATCH_SIZE, strict=False)
    return chain.from_iterable(map_in_threads(lambda batch: [(clip.id, clip.decode()) for clip in batch], batches))


def compute_content_hash(rows: Iterable[tuple[str, str | None, str, bool | None]]) -> str:
    """Return a split's hash, from each row's id, generator name, `samples_sha256` and gate verdict."""
    return hash_values(sorted(rows, key=lambda row: row[0]))


class Dataset:
    """A dataset opened by `open_dataset`. Each shard is downloaded and verified when it is first read.

    Attributes:
        location: The directory, or the Hub repo pinned to a commit.
        manifest: The contents of `manifest.json`.
    """

    def __init__(self, location: Location, manifest: Manifest) -> None:
        self.location = location  # on the Hub, pinned to a commit
        self.manifest = manifest
        self._verified_paths: dict[str, Path] = {}

    def get_split(self, config: str, split: str) -> Split:
        """Look up a split in the manifest.

        Args:
            config: The config name, such as "default" or "bd-10".
            split: "train", "test" or "test_ood".

        Returns:
            The split's row count, content hash and shards.

        Raises:
            FpdiagError: If the split does not exist.
        """
        if not self.manifest.has_split(config, split):
            raise make_unknown_name_error(
                f"{self.manifest.name} split", f"{config}/{split}", map(str, self.manifest.split_ids)
            )
        return self.manifest.configs[config][split]

    def get_file(self, name: str) -> Path:
        """Resolve one of the dataset's files, downloading it if necessary.

        Args:
            name: The path relative to the dataset's root.

        Returns:
            The local path.

        Raises:
            FpdiagError: If the download fails.
        """
        if not self.location.on_hub:
            return Path(self.location.name, name)
        try:
            return download_file(self.location, "dataset", name)[0]
        except MissingHubFileError:
            if not name.endswith(".parquet"):
                raise
            raise FpdiagError(
                f"{self.location} lacks {name}. A repo that was published with --ids-only has no audio or labels: "
                "build the dataset from your copy of the corpus, as its card says, and pass that directory."
            ) from None

    def get_shard_path(self, shard: Shard) -> Path:
        """Resolve a shard and verify its size and SHA-256.

        Args:
            shard: A shard listed in the manifest.

        Returns:
            The local path.

        Raises:
            FpdiagError: If the shard is unavailable or does not match the manifest.
        """
        if shard.path not in self._verified_paths:
            path = self.get_file(shard.path)
            remedy = f"Delete {path.resolve()} to download it again" if self.location.on_hub else "Build it again"
            if not path.is_file():
                raise FpdiagError(f"{shard.path} is missing from {self.location}. {remedy}.")
            if path.stat().st_size != shard.size or hash_file(path) != shard.sha256:
                raise FpdiagError(f"{shard.path} in {self.location} has changed or is truncated. {remedy}.")
            self._verified_paths[shard.path] = path
        return self._verified_paths[shard.path]

    def table(self, config: str, split: str) -> pa.Table:
        """Read a split without its audio. From a published dataset, this downloads only the split's label file.

        Args:
            config: The config name, such as "default" or "bd-10".
            split: "train", "test" or "test_ood".

        Returns:
            Every column except `audio`, in row order, with `generator` as names.

        Raises:
            FpdiagError: If the split does not exist, or a shard is unavailable or does not match the manifest.
        """
        record = self.get_split(config, split)
        table = self.read_columns([record.label_file] if record.label_file else record.shards)
        names = pa.array(self.manifest.labels).take(table["generator"])
        return table.set_column(table.schema.get_field_index("generator"), "generator", names)

    def read_columns(self, shards: Iterable[Shard]) -> pa.Table:
        """Read shards, or a label file, as they are stored.

        Args:
            shards: Files listed in the manifest.

        Returns:
            Every column except `audio`, with `generator` as indices.

        Raises:
            FpdiagError: If a file is unavailable or does not match the manifest.
        """
        tables = []
        for shard in shards:
            with pq.ParquetFile(self.get_shard_path(shard)) as file:
                tables.append(file.read([name for name in file.schema_arrow.names if name != "audio"]))
        return pa.concat_tables(tables).replace_schema_metadata()

    def read_clips(self, config: str, split: str, ids: Collection[str] | None = None) -> Iterator[Clip]:
        """Read a split's encoded audio through `load_dataset`.

        Args:
            config: The config name, such as "default" or "bd-10".
            split: "train", "test" or "test_ood".
            ids: The rows to read; None selects all.

        Yields:
            The clips in row order.

        Raises:
            FpdiagError: If the split does not exist, or a shard is unavailable or does not match the manifest,
                or if `load_dataset` cannot load `config` from the card.
        """
        requested_ids = None if ids is None else set(ids)
        if requested_ids == set():
            return
        # PyArrow reads ahead to the end of a `datasets` shard, so each of those is reduced to one row group.
        for batch in self._load_rows(config, split, streaming=True).reshard().iter(ROW_GROUP_ROWS):
            yield from _select_clips(batch, requested_ids)

    def load_indexed_rows(self, config: str, split: str) -> Any:
        """Load a split for random access, through a memory-mapped copy in the cache of `datasets`.

        Args:
            config: The config name, such as "default" or "bd-10".
            split: "train", "test" or "test_ood".

        Returns:
            A picklable `datasets.Dataset` in the Arrow format, with the audio encoded.

        Raises:
            FpdiagError: In the same cases as `read_clips`.
        """
        return self._load_rows(config, split, streaming=False)

    def _load_rows(self, config: str, split: str, streaming: bool) -> Any:
        from datasets import load_dataset
        from pyarrow.dataset import ParquetFragmentScanOptions
        from yaml import YAMLError

        paths = [escape(str(self.get_shard_path(shard))) for shard in self.get_split(config, split).shards]
        # Without `data_files`, every split of `config` is resolved. Streaming keeps no second copy on disk, and the
        # Arrow format leaves the audio encoded, which needs no FFmpeg.
        try:
            rows = load_dataset(
                str(self.get_file(CARD_FILE).parent),
                config,
                data_files={split: paths},
                split=split,
                streaming=streaming,
                fragment_scan_options=ParquetFragmentScanOptions(pre_buffer=False),
            )
        except (ValueError, YAMLError) as error:
            raise FpdiagError(
                f"`load_dataset` cannot load config {config!r} from the {CARD_FILE} of {self.location}: {error}. "
                "Restore the card's header, or build the dataset again."
            ) from None
        return rows.with_format("arrow")

    def waveforms(self, config: str, split: str) -> Iterator[tuple[str, Waveform]]:
        """Decode a split's audio.

        Args:
            config: The config name, such as "default" or "bd-10".
            split: "train", "test" or "test_ood".

        Returns:
            An iterator over each row's id and 16 kHz float32 samples, in row order.

        Raises:
            FpdiagError: If the split does not exist, or a shard is unavailable or does not match the manifest.
        """
        return decode_clips(self.read_clips(config, split))

    def read_clips_by_id(self, config: str, split: str, ids: Iterable[str]) -> Iterator[Clip]:
        """Read a few clips, skipping the Parquet row groups that contain none of them.

        Args:
            config: The config name, such as "default" or "bd-10".
            split: "train", "test" or "test_ood".
            ids: The rows to read. Ids that are not in the split are ignored.

        Yields:
            The clips in row order.

        Raises:
            FpdiagError: If the split does not exist, or a shard is unavailable or does not match the manifest.
        """
        requested_ids = set(ids)
        for shard in self.get_split(config, split).shards if requested_ids else []:
            with pq.ParquetFile(self.get_shard_path(shard)) as file:
                for index in range(file.num_row_groups):
                    if not requested_ids.isdisjoint(file.read_row_group(index, ["id"])["id"].to_pylist()):
                        yield from _select_clips(file.read_row_group(index, ["id", "audio"]), requested_ids)


def _select_clips(rows: pa.Table, requested_ids: set[str] | None) -> Iterator[Clip]:
    for row_id, audio in zip(rows["id"].to_pylist(), rows["audio"], strict=True):
        if requested_ids is None or row_id in requested_ids:
            yield Clip(row_id, audio["bytes"].as_py())


def open_dataset(reference: str | os.PathLike[str] | Dataset) -> Dataset:
    """Open a dataset and read its manifest. No shard is downloaded yet.

    Args:
        reference: A directory, a Hub `ID` or `ID@REVISION`, or an open dataset, which is returned unchanged.

    Returns:
        The dataset. A Hub dataset is pinned to one commit.

    Raises:
        FpdiagError: If `reference` cannot be resolved, or its manifest is missing or invalid.
    """
    if isinstance(reference, Dataset):
        return reference
    location = resolve_location(reference, "dataset")
    path = Path(location.name, MANIFEST_FILE)
    if location.on_hub:  # pinned, so that a push cannot mix the shards of two commits
        path, location = download_file(location, "dataset", MANIFEST_FILE)
    elif not path.exists():
        raise FpdiagError(f"{location.name} has no {MANIFEST_FILE}. Pass a directory that `fpdiag build` completed.")
    return Dataset(location, Manifest.read(path))
