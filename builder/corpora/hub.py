"""Reading a corpus from a Hub dataset with audio, speaker and text columns."""

import hashlib
import io
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from scipy.io import wavfile

from fpdiag.builder.corpora.base import Corpus, Utterance, clean_transcript, normalize_speaker
from fpdiag.builder.corpora.table import create_user_corpus
from fpdiag.builder.recipes.schema import Recipe
from fpdiag.core.dataset import ROW_GROUP_ROWS
from fpdiag.core.errors import FpdiagError, make_unknown_name_error
from fpdiag.core.filesystem import write_atomic
from fpdiag.core.hub import Location, resolve_location, resolve_revision, translate_hub_errors
from fpdiag.core.progress import show_progress

_TEXT_COLUMNS = ("id", "speaker", "text")
_MAX_SAMPLING_RATE = 768_000


def read_hub_corpus(recipe: Recipe, cache_directory: Path) -> Corpus:
    """Read the dataset and copy its audio under `cache_directory`, because generators take file paths."""
    from datasets import load_dataset

    spec = recipe.corpus
    location = resolve_location(spec.dataset or "", "corpus")
    with translate_hub_errors(location):
        revision = resolve_revision(location, "dataset")[0] if location.on_hub else None
        try:
            rows = load_dataset(location.name, spec.config, split=spec.split, revision=revision, streaming=True)
        except (ValueError, RuntimeError) as error:
            raise FpdiagError(f"The corpus {location.name} did not load: {error}") from None
        corpus = create_user_corpus(spec, Path(location.name).name if not location.on_hub else location.name)
        columns = {"audio": "audio", "speaker": "speaker", "text": "text", **spec.columns}
        batches = (rows.decode(False) if rows.features else rows).iter(ROW_GROUP_ROWS)
        for batch in show_progress(batches, "Reading the corpus", unit="batch"):
            for name in set(columns.values()) - batch.keys():
                raise make_unknown_name_error("column in the corpus called", name, batch)
            for values in zip(*(batch[name] for name in columns.values()), strict=True):
                _add_row(corpus, dict(zip(columns, values, strict=True)), cache_directory, location)
    corpus.normalize_identifiers(lambda utterance: f"{utterance.id}_{utterance.path.name[:16]}")
    return corpus


def _add_row(corpus: Corpus, row: dict[str, Any], cache_directory: Path, location: Location) -> None:
    audio = _validate_audio(row["audio"])
    utterance_id, speaker, text = ("" if row.get(role) is None else str(row[role]).strip() for role in _TEXT_COLUMNS)
    utterance_id = utterance_id or PurePosixPath(audio.get("path") or "").stem
    speaker = normalize_speaker(speaker)
    row_name = utterance_id or text[:40]
    try:
        path = cache_audio(audio, cache_directory, location) if speaker else None
    except FileNotFoundError:
        corpus.left_out["a missing audio file"].append(row_name)
        return
    if not path:
        corpus.left_out["no speaker or no audio"].append(row_name)
        return
    corpus.add_utterance(Utterance(utterance_id or path.name[:16], clean_transcript(text), path, speaker))


def _validate_audio(cell: Any) -> dict[str, Any]:
    audio = cell or {}
    if not isinstance(audio, dict) or (audio and audio.keys().isdisjoint({"bytes", "path", "array"})):
        raise FpdiagError(
            "The corpus's audio column contains no audio. Set the correct column in `corpus.columns`, "
            "or for an import with --column audio=NAME."
        )
    return audio


def cache_audio(cell: Any, cache_directory: Path, location: Location) -> Path | None:
    """Copy the audio of a dataset's `cell` under `cache_directory`. Return its path, or None if the cell is empty."""
    if not (data := _read_audio_bytes(_validate_audio(cell), location)):
        return None
    path = cache_directory / "corpus" / hashlib.sha256(data).hexdigest()
    if not path.exists():
        write_atomic(path, data)
    return path


def _read_audio_bytes(audio: dict[str, Any], location: Location) -> bytes | None:
    from datasets.utils.file_utils import is_relative_path, xopen

    if audio.get("bytes"):
        return audio["bytes"]
    if audio.get("array") is not None:  # its `path`, if any, is usually on the uploader's machine
        return _encode_wav(audio["array"], audio.get("sampling_rate"))
    if not (path := audio.get("path")):
        return None
    if not location.on_hub and is_relative_path(path) and Path(location.name, path).is_file():
        return Path(location.name, path).read_bytes()
    with xopen(path, "rb") as file:
        return file.read()


def _encode_wav(array: Any, sampling_rate: object) -> bytes | None:
    """Return `array` as WAV bytes, or None if invalid. Uses SciPy: libsndfile timestamps a float WAV's header."""
    if not isinstance(sampling_rate, int | float) or not 1 <= sampling_rate <= _MAX_SAMPLING_RATE:
        raise FpdiagError(f"The corpus's audio has an `array` with `sampling_rate` {sampling_rate!r}. Set it in Hz.")
    try:
        samples = np.asarray(array)
        if samples.dtype.kind == "i" and samples.size:  # Python integers do not record their PCM width
            samples = samples / (2**15 if np.abs(samples).max() <= 2**15 else 2**31)
        samples = samples.astype(np.float32)
    except ValueError, TypeError:
        return None
    if not samples.size or samples.ndim not in (1, 2):
        return None
    buffer = io.BytesIO()
    wavfile.write(buffer, int(sampling_rate), samples.T if len(samples) < samples.shape[-1] else samples)
    return buffer.getvalue()
