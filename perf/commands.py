"""The time and peak memory of every command, and the time of its Python function, on a study of any size.

    python -m perf.commands --corpus SPEECH_DIRECTORY --out DIRECTORY --clips 25000 [--only STEP...]

The generators are echo filters and the models cost almost nothing, so the times are fpdiag's own. Each step deletes
its previous output, and reads those of the earlier steps. `publish` and `download` use the tests' loopback servers.
"""

import argparse
import json
import os
import shlex
import shutil
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import soundfile

from fpdiag.core.filesystem import hash_file
from perf.command_profile import profile_command
from perf.stand_ins import NAMES, make_study

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.file_server import serve_files
from support.hub import serve_loopback_hub

_DATASET = "--dataset fpdiag/stand-ins"
_MODULE = "module.py:Bands"
_MODULE_SOURCE = f"""
import torch

class Bands(torch.nn.Module):
    labels = {NAMES!r}

    def forward(self, waveforms):
        autocorrelation = torch.stack([(waveforms[:, lag:] * waveforms[:, :-lag]).mean(1) for lag in range(1, 11)], 1)
        embedding = (autocorrelation / waveforms.square().mean(1, keepdim=True)).diff()
        return {{"logits": torch.nn.functional.pad(embedding, (0, 1)), "embedding": embedding}}
"""
_BUILD = "recipe.toml --corpus corpus --machine machine.toml"
_SUBMISSIONS = "results/shortcut results/Bands"
# By step: the Python function, the command, and the paths that it writes.
STEPS = {
    "generators": ("list_generators", "generators", []),
    "generators check": ("check_generator", "generators check griffin-lim", []),
    "download": ("download_inputs", "download download.toml", ["user-data"]),
    "build --plan": ("plan_build", f"build {_BUILD} --plan", []),
    "build": ("build", f"build {_BUILD}", ["fpdiag", ".fpdiag-cache"]),
    "import --plan": ("import_dataset", "import classes --name imported --plan", []),
    "import": (
        "import_dataset",
        "import classes --name imported --out imports --license cc-by-4.0 --condition bd-10 --condition-sample 10",
        ["imports"],
    ),
    "verify (dataset)": ("verify_dataset", "verify fpdiag/stand-ins", []),
    "publish": ("publish", "publish fpdiag/stand-ins --repo tester/stand-ins", []),
    "train": ("train", f"train shortcut {_DATASET} --out shortcut", ["shortcut"]),
    "evaluate (shortcut)": ("evaluate", f"evaluate shortcut {_DATASET} --out results/shortcut", ["results/shortcut"]),
    "evaluate (module)": ("evaluate", f"evaluate {_MODULE} {_DATASET} --out results/Bands", ["results/Bands"]),
    "attack": ("run_attack", f"attack {_MODULE} {_DATASET} --out results/Bands --clips 10", ["results/Bands/.attack"]),
    "verify (submission)": ("verify_submission", f"verify results/shortcut {_DATASET}", []),
    "verify --rerun": ("verify_submission", f"verify results/shortcut {_DATASET} --rerun --model shortcut", []),
    "score": ("score", f"score results/shortcut/predictions.parquet {_DATASET} --out scored --name a", ["scored"]),
    "submit": ("submit", f"submit scored --to results {_DATASET}", []),
    "trials": ("export_trials", f"trials {_DATASET} --out trials.csv", ["trials.csv"]),
    "compare": ("compare_submissions", f"compare {_SUBMISSIONS} {_DATASET} --out comparison", ["comparison"]),
    "leaderboard": ("leaderboard", f"leaderboard results {_DATASET} --out site", ["site"]),
    "diagnose": (
        "diagnose",
        f"diagnose {_MODULE} {_DATASET} --submission results/Bands --baseline shortcut --out report",
        ["report"],
    ),
    "convert": ("convert_model", f"convert {_MODULE} --out converted", ["converted"]),
    "calibrate": ("calibrate_model", f"calibrate {_MODULE} {_DATASET} --split test --out curve.json", ["curve.json"]),
    "attribute": ("attribute", f"attribute shortcut {NAMES[0]}", []),
    "match": ("match_sources", f"match {_MODULE} {NAMES[0]} --reference references", []),
    "perturb": ("perturb_files", f"perturb {NAMES[0]} --condition bd-10 --out perturbed", ["perturbed"]),
    "quality": ("measure_quality", "quality sample perturbed-sample", []),
    "listen make": ("make_listening_test", "listen make --dataset imports/fpdiag/imported --out test", ["test"]),
    "listen score": ("score_listening_test", "listen score test ratings.csv", []),
}
_SAMPLE_FILE_COUNT = 10  # for `quality`, and the references of `match`


def write_inputs(directory: Path, corpus: Path, clip_count: int) -> None:
    make_study(directory, corpus, clip_count // len(NAMES))
    (directory / "module.py").write_text(_MODULE_SOURCE)
    (directory / "download.toml").write_text('name = "downloaded"\ngenerators = ["lpc", "psola"]\ncorpus.kind = "vctk"')
    (directory / "classes").mkdir()
    for name in NAMES:
        (directory / "classes" / name).symlink_to(directory / name)
    for target, source in (("sample", "corpus"), ("perturbed-sample", NAMES[0])):
        (directory / target).mkdir()
        for index in range(_SAMPLE_FILE_COUNT):
            shutil.copy(directory / source / f"u{index}.wav", directory / target)
    (directory / "references").mkdir()
    for path in (directory / "sample").iterdir():  # reversed, because `match` refuses a copy of a reference
        samples, rate = soundfile.read(path)
        soundfile.write(directory / "references" / path.name, samples[::-1], rate)


@contextmanager
def serve_archive() -> Iterator[dict[str, str]]:
    """Serve a ZIP file of every stand-in's clips in place of VCTK, and yield the command's environment."""
    with zipfile.ZipFile(path := Path("archive.zip"), "w") as archive:
        for clip_path in Path().glob("stand-in-*/*.wav"):
            archive.write(clip_path)
    with serve_files({"/archive.zip": path.read_bytes()}) as server:
        record = [f"{server.url}/archive.zip", hash_file(path), path.stat().st_size]
        path.unlink()
        yield os.environ | {"VCTK_STAND_IN": json.dumps(record), "XDG_DATA_HOME": str(Path("user-data").resolve())}
    shutil.rmtree("user-data")


@contextmanager
def serve_hub() -> Iterator[dict[str, str]]:
    with serve_loopback_hub() as hub:
        yield hub.get_environment(Path("hf-home").resolve())


def write_ratings() -> None:
    """Write the same answer to every trial, for 20 listeners."""
    from fpdiag.benchmark.listening.schema import ANSWERS, KEY_FILE, ListeningKey

    trials = ListeningKey.read(Path("test", KEY_FILE)).trials
    rows = [f"listener-{index},{trial.id},{ANSWERS[trial.study][0]}" for index in range(20) for trial in trials]
    Path("ratings.csv").write_text("\n".join(["listener,trial,answer", *rows]))


def measure_step(name: str) -> str:
    function_name, command, output_paths = STEPS[name]
    for path in map(Path, output_paths):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    if name == "listen score":
        write_ratings()
    with {"download": serve_archive, "publish": serve_hub}.get(name, nullcontext)() as environment:
        arguments = ["-P", Path(__file__).with_name("timed_command.py"), function_name, "seconds.txt"]
        seconds, gigabytes = profile_command(*arguments, *shlex.split(command), environment=environment)
    return f"| `{name}` | {seconds:.1f} | {float(Path('seconds.txt').read_text()):.1f} | {gigabytes:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m perf.commands", description=__doc__.partition("\n")[0])
    parser.add_argument("--corpus", type=Path, required=True, help="a directory of speech recordings")
    parser.add_argument("--out", type=Path, required=True, help="the directory for the study; reused if it exists")
    parser.add_argument("--clips", type=int, default=25_000, help="the number of generated clips, at least 400")
    parser.add_argument("--only", choices=STEPS, nargs="*", help="run these steps")
    arguments = parser.parse_args()
    if not arguments.out.exists():
        write_inputs(arguments.out.resolve(), arguments.corpus, arguments.clips)
    os.chdir(arguments.out)
    print("| Command | Command, s | Function, s | GB |\n|---|---|---|---|")
    for name in STEPS if arguments.only is None else arguments.only:
        print(measure_step(name), flush=True)


if __name__ == "__main__":
    main()
