"""A model's verdicts and rejection AUROCs on a dataset's test splits: `python -m perf.rejection MODEL DATASET`."""

import sys
from collections import Counter

from sklearn.metrics import roc_auc_score

from fpdiag.attribution.inference.attributor import Attributor
from fpdiag.attribution.inference.verdicts import decide_verdict
from fpdiag.core.dataset import open_dataset
from fpdiag.core.inference.model_files import fetch_model
from fpdiag.core.progress import show_progress


def print_rejection_results(model: str, dataset: str) -> None:
    attributor, data = Attributor(fetch_model(model), gradients=False), open_dataset(dataset)
    for split in ("test", "test_ood"):
        known_scores: list[float | None] = []
        for config in ("default", "reference", "unknown"):
            if not data.manifest.has_split(config, split):
                continue
            rows = show_progress(data.waveforms(config, split), f"{config}/{split}", data.get_split(config, split).rows)
            clips = attributor.score_clips((waveform for _, waveform in rows), apply_conditioning=False)
            decisions = Counter(
                decide_verdict([clip], attributor.labels, attributor.training).decision for clip in clips
            )
            scores = [clip.unknown_score for clip in clips]
            print(f"{config}/{split}: {len(clips)} clips, {dict(decisions)}")
            if config == "default":
                known_scores = scores
            elif None not in scores:
                print(
                    f"  AUROC {roc_auc_score([0] * len(known_scores) + [1] * len(scores), known_scores + scores):.3f}"
                )


if __name__ == "__main__":
    print_rejection_results(*sys.argv[1:])
