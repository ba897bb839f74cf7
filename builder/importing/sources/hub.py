"""A dataset with audio and label columns, on the Hub or in a directory with the Hub's layout."""

from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from fpdiag.builder.importing.licenses import parse_license
from fpdiag.builder.importing.source import MISSING_FILE, Source, find_split_in_name
from fpdiag.builder.importing.sources.columns import create_clip, resolve_columns
from fpdiag.builder.recipes.import_schema import SourceSpec
from fpdiag.core.errors import FpdiagError
from fpdiag.core.hub import Location, download_file, resolve_revision, translate_hub_errors
from fpdiag.core.progress import show_progress
from fpdiag.core.schemas.license import Licence, combine_licenses


def matches_layout(directory: Path) -> bool:
    return any(directory.glob("data/*.parquet")) or any(directory.glob("*.parquet"))


def read_source(location: Location, spec: SourceSpec, cache_directory: Path) -> Source:
    """Read every split, and copy its encoded audio under `cache_directory`."""
    from datasets import load_dataset

    with translate_hub_errors(location):
        if location.on_hub:
            location = location.model_copy(update={"revision": resolve_revision(location, "dataset")[0]})
        try:
            splits = load_dataset(location.name, spec.config, revision=location.revision, streaming=True)
        except (ValueError, RuntimeError) as error:
            raise FpdiagError(f"The source {location.name} did not load: {error}") from None
        name = location.name if location.on_hub else Path(location.name).name
        source = Source(name, _read_card_license(location), release=location.revision, pairs_by_name=True)
        for split_name, rows in splits.items():
            if not find_split_in_name(split_name) and len(splits) > 1:
                raise FpdiagError(f"The split {split_name!r} of {name} is not recognizable as train, dev or test.")
            _add_rows(source, split_name, rows, spec, location, cache_directory)
    return source


def _add_rows(source: Source, split_name: str, rows: Any, spec: SourceSpec, location: Location, cache: Path) -> None:
    from datasets import Audio, ClassLabel

    from fpdiag.builder.corpora.hub import cache_audio
    from fpdiag.core.dataset import ROW_GROUP_ROWS

    features, split, row_index = rows.features or {}, find_split_in_name(split_name), 0
    audio_columns = [name for name, feature in features.items() if isinstance(feature, Audio)]
    if len(audio_columns) == 1:  # preferred to a column of file names
        spec = spec.model_copy(update={"columns": {"audio": audio_columns[0], **spec.columns}})

    def format_cell(column: str, value: Any) -> str:
        if value is not None and isinstance(feature := features.get(column), ClassLabel):
            return feature.int2str(value) if value >= 0 else ""
        return "" if value is None else str(value).strip()

    batches = (rows.decode(False) if features else rows).iter(ROW_GROUP_ROWS)
    for batch in show_progress(batches, f"Reading {split_name}", unit="batch"):
        columns = resolve_columns(batch, spec, source.name)
        for index, audio in enumerate(batch[columns.pop("audio")]):
            path = None
            with suppress(FileNotFoundError):
                path = cache_audio(audio, cache, location)
            file_name = PurePosixPath((audio or {}).get("path") or "").name or f"{split_name}-{row_index}"
            name, row_index = f"{split_name}/{row_index}/{file_name}", row_index + 1
            if path:
                cells = {role: format_cell(column, batch[column][index]) for role, column in columns.items()}
                source.clips.append(create_clip(name, str(path), cells, split, spec))
            else:
                source.left_out[MISSING_FILE].append(name)


def _read_card_license(location: Location) -> Licence | None:
    """Return the strictest license in the dataset card's header, or None if it states none."""
    from huggingface_hub import metadata_load

    stated = None
    with suppress(FpdiagError, FileNotFoundError):  # a dataset need not have a card
        card = (
            download_file(location, "dataset", "README.md")[0] if location.on_hub else Path(location.name, "README.md")
        )
        stated = (metadata_load(card) or {}).get("license")
    identifiers = [
        str(item) for item in (stated if isinstance(stated, list) else [stated]) if item and item != "unknown"
    ]
    return combine_licenses(*map(parse_license, identifiers)) if identifiers else None
