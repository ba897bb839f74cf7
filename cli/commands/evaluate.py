from pathlib import Path
from typing import Annotated

import typer

from fpdiag.cli import options
from fpdiag.cli.output.submission import print_submission


def evaluate(
    model: options.Model,
    dataset: options.Dataset,
    out: options.Output,
    label_map: options.LabelMap = None,
    name: options.ModelName = None,
    only: Annotated[list[str] | None, typer.Option(help="Predict only default and this config or track.")] = None,
    training_data: options.TrainingData = None,
    augmentation: options.Augmentation = None,
    checkpoint: options.Checkpoint = None,
    labels: options.Labels = None,
    sampling_rate: options.SamplingRate = None,
    input_samples: options.InputSamples = None,
    logits_output: options.LogitsOutput = None,
    device: options.Device = "auto",
    workers: options.Workers = None,
    machine: Annotated[Path | None, typer.Option(help="A machine file. With [slurm], predict in a job array.")] = None,
    trust_remote_code: options.TrustRemoteCode = False,
    allow_pickle: options.AllowPickle = False,
    as_json: options.Json = False,
) -> None:
    """Score a model on every track, and write a submission. Run it again to resume."""
    from fpdiag.attribution.sources.resolution import locate_model
    from fpdiag.benchmark.evaluation.evaluate import evaluate
    from fpdiag.core.dataset import open_dataset

    loaded_dataset = open_dataset(dataset)
    submission = evaluate(
        model,
        loaded_dataset,
        out,
        label_map=label_map,
        name=name,
        only=only,
        training_data=training_data,
        augmentation=augmentation,
        checkpoint=checkpoint,
        labels=labels,
        sampling_rate=sampling_rate,
        input_samples=input_samples,
        logits_output=logits_output,
        device=device,
        workers=workers,
        machine=machine,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
    )
    location = locate_model(model).model_copy(update={"revision": submission.model.revision})
    print_submission(submission, out, {"model": location, "dataset": loaded_dataset.location}, as_json)
