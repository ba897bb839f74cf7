"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Output = Annotated[Path, Option("--out", help="The output directory.")]
Dataset = Annotated[str, Option("--dataset", help="The dataset: a directory, a Hub ID or ID@REVISION.")]
SubmissionDataset = Annotated[str | None, Option(help="The submission's dataset. Default: its Hub commit.")]
AudioFiles = Annotated[list[Path], Argument(help="Audio files, or directories of them.")]

Model = Annotated[str, Argument(help="The model: a directory, a Hub ID[@REVISION], FILE.py:FACTORY or FILE.onnx.")]
Checkpoint = Annotated[Path | None, Option(help="The weights of the module that FILE.py:FACTORY returns.")]
Labels = Annotated[str | None, Option(help="The names of a module's or an ONNX model's logits, in order: a,b,c.")]
SamplingRate = Annotated[int | None, Option(help="A module's or an ONNX model's input rate in hertz. Default: 16000.")]
InputSamples = Annotated[int | None, Option(help="Its fixed input length. Clips are repeated or truncated to it.")]
LogitsOutput = Annotated[str | None, Option(help="The index or name of its logits, where several outputs could be.")]
Device = Annotated[str, Option(help="The device: auto, cpu, cuda or cuda:N.")]
Workers = Annotated[int | None, Option(min=1, help="Number of worker processes. Default: one per core or GPU.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Allow running the model's custom code.")]
AllowPickle = Annotated[bool, Option("--allow-pickle", help="Allow loading pickled files, which can run code.")]

Recipe = Annotated[str, Argument(help="The recipe: demo, lite, vctk10, esd10 or a TOML file.")]
Corpus = Annotated[Path | None, Option(help="The corpus directory.")]
OutputRoot = Annotated[Path, Option("--out", help="The output root. The dataset is written to OUT/fpdiag/<name>.")]
OnlyConfigs = Annotated[list[str] | None, Option(help="Build only this config and `default`. Repeatable.")]
Machine = Annotated[Path | None, Option(help="A TOML file of paths, endpoints and devices.")]

LabelMap = Annotated[
    str | None, Option(help="'LABEL=GENERATOR,...', a JSON file, or a table with the columns label and generator.")
]
ModelName = Annotated[str | None, Option(help="The model's name on a leaderboard.")]
TrainingData = Annotated[list[str] | None, Option(help="Declare a dataset that the model was trained on.")]
Augmentation = Annotated[list[str] | None, Option(help="Declare an operator or condition used in training, or none.")]
