from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fpdiag.cli import options
from fpdiag.cli.output.build import print_import, summarize_import
from fpdiag.cli.output.console import print_json

_FORMATS = "directories, table, hub, mlaad, asvspoof2019, asvspoof5, wavefake, librisevoc or dfadd"
_ROLES = "audio, label, split, speaker, text or utterance"


def import_(
    source: Annotated[str, Argument(help="A directory, a table of files and labels, a Hub ID or a TOML recipe.")],
    name: Annotated[str | None, Option(help="The dataset's name. Required unless SOURCE is a recipe.")] = None,
    format: Annotated[str | None, Option(help=f"The layout: {_FORMATS}. Default: recognize it.")] = None,
    protocol: Annotated[list[Path] | None, Option(help="A protocol file or a table of labels. Repeatable.")] = None,
    condition: Annotated[
        list[str] | None, Option(help="Build this condition, or the group transparent or channel. Repeatable.")
    ] = None,
    condition_sample: Annotated[int | None, Option(help="Build the conditions on this many test clips.")] = None,
    column: Annotated[list[str] | None, Option(help=f"ROLE=NAME, where ROLE is {_ROLES}. Repeatable.")] = None,
    config: Annotated[str | None, Option(help="The config of a Hub dataset.")] = None,
    real: Annotated[list[str] | None, Option(help="A label of real speech, besides bonafide, real and gt.")] = None,
    license: Annotated[str | None, Option(help="The audio's license, such as cc-by-4.0.")] = None,
    test_share: Annotated[
        float | None, Option(help="The share to hold out without a test split. Default: 0.2.")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of the split, sample and conditions. Default: 0.")] = None,
    out: options.OutputRoot = Path(),
    plan: Annotated[bool, Option("--plan", help="Only report the rows by split and class.")] = False,
    machine: options.Machine = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Import labeled clips as a dataset. Run it again to resume."""
    from fpdiag.builder import import_dataset

    report = import_dataset(
        source,
        name,
        out,
        format=format,
        protocols=protocol or (),
        conditions=condition or (),
        condition_sample=condition_sample,
        columns=dict(item.partition("=")[::2] for item in column or ()),
        config=config,
        real=real or (),
        license=license,
        test_share=test_share,
        seed=seed,
        plan=plan,
        machine=machine,
        workers=workers,
    )
    print_json(summarize_import(report)) if as_json else print_import(report)
