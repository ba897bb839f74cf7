from typing import Annotated

import typer

from fpdiag.cli import options
from fpdiag.cli.output.console import print_json, print_line


def convert(
    model: Annotated[str, typer.Argument(help="The model: FILE.py:FACTORY or FILE.onnx.")],
    out: options.Output,
    checkpoint: options.Checkpoint = None,
    labels: options.Labels = None,
    sampling_rate: options.SamplingRate = None,
    input_samples: options.InputSamples = None,
    logits_output: options.LogitsOutput = None,
    allow_pickle: options.AllowPickle = False,
    as_json: options.Json = False,
) -> None:
    """Write a torch module or an ONNX model as a Hugging Face model directory, which `publish` takes."""
    from fpdiag.attribution.convert import convert_model

    result = convert_model(
        model,
        out,
        checkpoint=checkpoint,
        labels=labels,
        sampling_rate=sampling_rate,
        input_samples=input_samples,
        logits_output=logits_output,
        allow_pickle=allow_pickle,
    )
    if as_json:
        print_json(result)
        return
    if result.source_files:
        print_line(f"Copied into config.json, and published with it: {', '.join(result.source_files)}")
    print_line(f"Wrote {result.directory}, with the weights hash {result.weights_hash}")
