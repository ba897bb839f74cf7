"""Time one call through the public API of 0.1.0, so that `perf.attributors` can run it under any release.

Usage: python attributor_calls.py CALL MODEL DATASET OUT. It prints the seconds, which exclude importing this script.
"""

import sys
import time
from pathlib import Path

import datasets  # noqa: F401  # imported before the timer starts, for every call
import numpy as np

from fpdiag import attribution
from fpdiag.benchmark import evaluate
from fpdiag.core import open_dataset


def time_public_call(call: str, model: str, dataset_path: str, out: str) -> float:
    dataset = open_dataset(dataset_path)
    labels = dataset.manifest.labels
    rows = (row for config in dataset.manifest.configs for row in dataset.waveforms(config, "test"))
    if call == "predict":
        clips, attributor = [clip for _, clip in rows], attribution.load_attributor(model, device="cpu")
        attributor.predict(clips[:1])
    probabilities = dict.fromkeys(labels, 1 / len(labels))
    start = time.perf_counter()
    if call == "predict":
        np.save(Path(out).with_suffix(".npy"), attributor.predict(clips))
    elif call == "read":
        sum(1 for _ in rows)
    elif call == "function":
        evaluate(lambda _: probabilities, dataset, out)
    else:
        evaluate(model, dataset, out, device="cpu")
    return time.perf_counter() - start


if __name__ == "__main__":
    print(time_public_call(*sys.argv[1:]))
