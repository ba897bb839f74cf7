"""What a user would write in place of `fpdiag build`: `python -m perf.usual_writing STUDY`. Prints the rows written."""

import sys
from pathlib import Path

import datasets
import librosa
import numpy as np


def iter_conditioned_rows(paths: list[Path]):
    for path in paths:
        samples, _ = librosa.effects.trim(librosa.load(path, sr=16000)[0], top_db=35)
        samples = samples[: len(samples) // 320 * 320]
        samples = samples * (10 ** (-26 / 20) / np.sqrt(np.mean(samples**2)))
        yield {"id": path.stem, "audio": {"array": samples, "sampling_rate": 16000}}


if __name__ == "__main__":
    study = Path(sys.argv[1])
    features = datasets.Features({"id": datasets.Value("string"), "audio": datasets.Audio(16000)})
    files = {"paths": sorted(study.glob("*/u*.wav"))}
    rows = datasets.Dataset.from_generator(iter_conditioned_rows, features, str(study / "usual"), gen_kwargs=files)
    rows.to_parquet(study / "usual" / "rows.parquet")
    print(len(rows))
