"""Check that fpdiag's commands work on a GPU and agree with the CPU, and time `evaluate` there.

    python -m perf.gpu --corpus SPEECH_DIRECTORY --out DIRECTORY

Each step prints one line, which is also appended to DIRECTORY/report.txt. Datasets and models in DIRECTORY are reused.
"""

import argparse
import sys
import time
import traceback
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from perf import gpu_checks, gpu_timings
from perf.gpu_workspace import Workspace

STEPS = {
    "models": Workspace.prepare_models,
    "auto": gpu_checks.check_auto_device,
    "build": gpu_checks.check_build,
    "gate": gpu_checks.check_gate,
    **{name: partial(gpu_checks.check_architecture, name=name) for name in gpu_checks.TRAINING_RUNS},
    "plain": gpu_checks.check_plain_module,
    "attack": gpu_checks.check_attack,
    "bf16": gpu_checks.check_bfloat16,
    "torchrun": gpu_checks.check_torchrun,
    "memory": gpu_checks.check_memory_limit,
    "diagnose": gpu_checks.check_diagnose,
    "time-gate": gpu_timings.time_gate,
    "build-large": gpu_timings.build_large_dataset,
    "time-evaluate": gpu_timings.time_evaluate,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m perf.gpu", description=__doc__.partition("\n")[0])
    parser.add_argument("--corpus", type=Path, required=True, help="a directory of 50 or more speech recordings")
    parser.add_argument("--out", type=Path, required=True, help="the directory for datasets, models and the report")
    parser.add_argument("--clips", type=int, default=25_000, help="the number of test clips for timing `evaluate`")
    parser.add_argument("--only", choices=STEPS, nargs="+", help="run these steps; they need `models` and `build`")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(arguments.out.resolve(), arguments.corpus.resolve(), arguments.clips)

    def report_line(line: str) -> None:
        print(line, flush=True)
        with (workspace.directory / "report.txt").open("a") as file:
            print(line, file=file)

    versions = ", ".join(f"{name} {version(name)}" for name in ("fpdiag", "torch", "transformers"))
    report_line(f"{torch.cuda.get_device_name()}; Python {sys.version.split()[0]}, {versions}")
    has_failed = False
    for name in arguments.only or STEPS:
        start_time = time.perf_counter()
        try:
            status, summary = "ok", STEPS[name](workspace)
        except Exception as error:  # report every step
            traceback.print_exc()
            status, summary, has_failed = "FAILED", repr(error), True
        report_line(f"{status} {name} ({time.perf_counter() - start_time:.0f} s): {summary}")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
