from typing import Annotated

import typer

from fpdiag.cli import options
from fpdiag.cli.output.console import exit_with_errors, print_json, print_line


def perturb(
    files: options.AudioFiles,
    out: options.Output,
    conditions: Annotated[
        list[str] | None,
        typer.Option(
            "--condition",
            "-c",
            help="Such as bd-10, mp3-32 or your own, FILE.py:CLASS-STRENGTH. Repeatable. Default: the paper's ten.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the stochastic perturbations.")] = 0,
    trim_and_level: Annotated[
        bool, typer.Option("--trim-and-level", help="First trim each clip and set it to -26 dBFS, as a dataset does.")
    ] = False,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Write perturbed copies of audio files. Exits 2 if any file could not be perturbed."""
    from fpdiag.builder.tools.perturb_files import CLEAN, perturb_files
    from fpdiag.core.audio.conditioning import Conditioning
    from fpdiag.core.perturbations.registry import PAPER_CONDITIONS

    conditioning = Conditioning() if trim_and_level else None
    result = perturb_files(
        files, out, conditions or PAPER_CONDITIONS, seed=seed, conditioning=conditioning, workers=workers
    )
    errors = [file.error for file in result.files if file.error]
    if as_json:
        print_json(result)
    else:
        file_count, subdirectories = len(result.files), ", ".join([CLEAN, *result.conditions])
        print_line(f"{file_count - len(errors):,} of {file_count:,} files are in {result.folder}: {subdirectories}")
    exit_with_errors(errors)
