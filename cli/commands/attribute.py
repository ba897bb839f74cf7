from typing import TYPE_CHECKING, Annotated

import typer

from fpdiag.cli import options
from fpdiag.cli.output.console import exit_with_errors, print_json, print_line, print_table

if TYPE_CHECKING:
    from fpdiag.attribution.inference.attribute_files import Attribution
    from fpdiag.attribution.inference.verdicts import Prediction


def attribute(
    model: options.Model,
    files: options.AudioFiles,
    segments: Annotated[bool, typer.Option("--segments", help="List each segment of a long recording.")] = False,
    condition: Annotated[
        bool, typer.Option("--condition", help="Trim and level the audio for a model that fpdiag did not train.")
    ] = False,
    checkpoint: options.Checkpoint = None,
    labels: options.Labels = None,
    sampling_rate: options.SamplingRate = None,
    input_samples: options.InputSamples = None,
    logits_output: options.LogitsOutput = None,
    device: options.Device = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    allow_pickle: options.AllowPickle = False,
    as_json: options.Json = False,
) -> None:
    """Attribute each file to a generator, an unknown generator or real speech. Exits 2 if any file fails."""
    from fpdiag.attribution.inference.attribute_files import attribute
    from fpdiag.core.audio.conditioning import Conditioning

    result = attribute(
        model,
        files,
        conditioning=Conditioning() if condition else None,
        checkpoint=checkpoint,
        labels=labels,
        sampling_rate=sampling_rate,
        input_samples=input_samples,
        logits_output=logits_output,
        device=device,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
    )
    if as_json:
        print_json(result)
    else:
        _print_attribution(result, segments)
    exit_with_errors([f"{file.path}: {file.error}" for file in result.files if file.error])


def _print_attribution(result: Attribution, segments: bool) -> None:
    def format_cells(verdict: Prediction) -> list[str | None]:
        # A closed-set probability is not a confidence unless real speech and unknown generators were ruled out.
        probability = f"{verdict.probabilities[verdict.generator]:.3f}" if verdict.decision == "generator" else None
        return [verdict.summary, probability, None if verdict.unknown_score is None else f"{verdict.unknown_score:.1f}"]

    rows: list[list[object]] = []
    for file in result.files:
        if verdict := file.verdict:
            agreeing_count = sum(segment.summary == verdict.summary for segment in file.segments)
            rows.append([file.path, *format_cells(verdict), f"{agreeing_count} of {len(file.segments)}"])
        if segments:
            rows += [[f"  {item.start:.1f} to {item.end:.1f} s", *format_cells(item), ""] for item in file.segments]
    print_line(f"Model: {result.location}")
    if rows:
        print_table(["File", "Verdict", "Probability", "Unknown score", "Segments agreeing"], rows)
    print_line(_describe_rejection(result))


def _describe_rejection(result: Attribution) -> str:
    caveat = "An unverified file may be real speech or an unknown generator's."
    if result.unknown_threshold is None:
        return f"This model has no rejection: it only ranks its own generators. {caveat}"
    rule = f"A file with an unknown score above {result.unknown_threshold:.1f} is rejected."
    if result.rejection is None:
        return f"{rule} This model records no error rates and was not trained on real speech; train it again. {caveat}"
    if result.rejection.references != "real":
        return f"{rule} {result.rejection.describe_errors()} {caveat}"
    return (
        f"{rule} {result.rejection.describe_errors()} Expect more errors on other speakers and channels. "
        "A probability is among the known generators, and an unknown generator can pass for real speech."
    )
