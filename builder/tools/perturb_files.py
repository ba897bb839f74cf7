"""`fpdiag perturb`: the perturbation operators on users' files."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from fpdiag.builder.tools.input_files import index_clips, load_clip
from fpdiag.core.audio.conditioning import Conditioning, condition
from fpdiag.core.audio.waveform import SAMPLE_RATE, Waveform, decode_flac, encode_flac, hash_samples, quantize
from fpdiag.core.errors import FpdiagError
from fpdiag.core.filesystem import lock_output_directory, write_atomic
from fpdiag.core.hashing import derive_seed
from fpdiag.core.perturbations.conditions import Condition, load_conditions
from fpdiag.core.perturbations.registry import PAPER_CONDITIONS, perturb
from fpdiag.core.progress import show_progress
from fpdiag.core.runtime.device import select_devices
from fpdiag.core.runtime.pool import WorkerPool
from fpdiag.core.schemas.base import Record

CLEAN = "clean"
SETTINGS_FILE = "settings.json"


class PerturbSettings(Record):
    """The settings that all files in an output directory share."""

    format: Literal[1, 2] = 2
    seed: int
    conditioning: Conditioning | None


@dataclass(frozen=True)
class PerturbedFile:
    """The outputs for one input file.

    Attributes:
        source: The input file.
        outputs: Output paths by condition name, including `clean`; empty after an error.
        error: Why the file could not be perturbed; None on success.
    """

    source: Path
    outputs: dict[str, Path]
    error: str | None = None


@dataclass(frozen=True)
class PerturbedFiles:
    """The result of `perturb_files`.

    Attributes:
        folder: The output directory.
        conditions: Canonical names of the conditions.
        settings: The seed and conditioning.
        files: Outputs per input file.
    """

    folder: Path  # a key of the --json output
    conditions: list[str]
    settings: PerturbSettings
    files: list[PerturbedFile]


def perturb_files(
    paths: Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    conditions: Sequence[str] = PAPER_CONDITIONS,
    *,
    seed: int = 0,
    conditioning: Conditioning | None = None,
    workers: int | None = None,
) -> PerturbedFiles:
    """Write `out/clean/NAME.flac` and `out/CONDITION/NAME.flac` at 16 kHz.

    Existing outputs are not overwritten, except those of a plug-in operator, whose code may have changed.

    Args:
        paths: Audio files, or directories of audio files.
        out: Output directory.
        conditions: Condition names, such as `bd-10` or `ops.py:Tilt-3`. Defaults to the paper's conditions.
        seed: Base seed. Each clip's seed also depends on its samples and the condition.
        conditioning: Conditioning to apply before perturbing. By default clips are only resampled and quantized.
        workers: Number of worker processes. Defaults to one per CPU core.

    Returns:
        The output paths per input file. A file that could not be processed has an `error` instead.

    Raises:
        FpdiagError: If a condition is invalid, `paths` has no audio file or is inside `out`, or `out` contains
            unrelated files or was written with other settings.
    """
    loaded_conditions = load_conditions(conditions)
    paths, out = list(paths), Path(out)
    if nested_paths := [path for path in paths if Path(path).resolve().is_relative_to(out.resolve())]:
        raise FpdiagError(f"{nested_paths[0]} is in the output directory {out}. Use a different output directory.")
    clips = index_clips(paths, excluded_directory=out)
    if not clips:
        raise FpdiagError(f"There are no audio files to perturb, apart from any in the output directory {out}.")
    settings = PerturbSettings(seed=seed, conditioning=conditioning)
    devices = select_devices("cpu", workers)[: len(clips)]
    with lock_output_directory(out, "perturbed-audio"), WorkerPool(devices) as pool:
        _save_settings(out, settings)
        results = pool.map(partial(_perturb_file, out, loaded_conditions, settings), clips.items())
        files = list(show_progress(results, "Perturbing", len(clips), "file"))
    return PerturbedFiles(out, list(loaded_conditions), settings, files)


def _save_settings(output_directory: Path, settings: PerturbSettings) -> None:
    path = output_directory / SETTINGS_FILE
    if path.exists() and PerturbSettings.read(path).model_copy(update={"format": settings.format}) != settings:
        raise FpdiagError(f"{path} records another seed or conditioning. Use a new output directory.")
    settings.write(path)


def _perturb_file(
    out: Path, conditions: dict[str, Condition], settings: PerturbSettings, clip: tuple[str, Path]
) -> PerturbedFile:
    name, source = clip
    outputs = {directory: out / directory / f"{name}.flac" for directory in (CLEAN, *conditions)}
    try:
        clean = _load_clean_clip(source, settings.conditioning)
    except FpdiagError as error:
        return PerturbedFile(source, {}, str(error))
    bits = settings.conditioning.bits if settings.conditioning else 16
    samples_hash = hash_samples(clean)
    if not outputs[CLEAN].exists():
        write_atomic(outputs[CLEAN], encode_flac(clean, bits))
    elif hash_samples(decode_flac(outputs[CLEAN].read_bytes())) != samples_hash:
        return PerturbedFile(source, {}, f"{source}: {outputs[CLEAN]} contains different audio. Use a new directory.")
    for item in conditions.values():
        if item.record.plugin or not outputs[item.name].exists():
            seed = derive_seed(settings.seed, samples_hash, item.name)
            write_atomic(outputs[item.name], encode_flac(perturb(clean, item.load_perturbation(), seed, bits), bits))
    return PerturbedFile(source, outputs)


def _load_clean_clip(source: Path, conditioning: Conditioning | None) -> Waveform:
    waveform = load_clip(source)
    try:
        return condition(waveform, SAMPLE_RATE, conditioning) if conditioning else quantize(waveform)
    except FpdiagError as error:
        raise FpdiagError(f"{source}: {error}") from None
