"""Scoring and ranking at the size of `vctk10`, on synthetic rows and predictions, without audio or a model."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import bootstrap
from sklearn.metrics import accuracy_score, f1_score

from fpdiag.benchmark.evaluation.rerun import Rerun
from fpdiag.benchmark.evaluation.verify_submission import verify_submission
from fpdiag.benchmark.leaderboards.reproductions import (
    REPRODUCTIONS_FILE,
    ReproductionIndex,
    ReproductionRecord,
    SubmissionIdentity,
)
from fpdiag.benchmark.leaderboards.site import leaderboard
from fpdiag.benchmark.scoring import metrics, statistics
from fpdiag.benchmark.scoring.ground_truth import CLEAN_SPLIT, GroundTruth, list_scored_splits
from fpdiag.benchmark.scoring.predictions import make_predictions
from fpdiag.benchmark.scoring.tracks import Scorer
from fpdiag.benchmark.submissions.storage import write_submission
from fpdiag.builder.writer.shards import Row, write_split
from fpdiag.core.audio.conditioning import Conditioning
from fpdiag.core.dataset import open_dataset
from fpdiag.core.perturbations.registry import (
    CHANNEL_CONDITIONS,
    PAPER_CONDITIONS,
    TRANSPARENT_CONDITIONS,
    parse_condition,
)
from fpdiag.core.schemas.license import UNSTATED_LICENSE
from fpdiag.core.schemas.manifest import EMOTIONS, ConditionRecord, CorpusRecord, GeneratorRecord, Manifest, SplitId
from fpdiag.core.schemas.submission import ModelRecord, Submission
from perf.ratio import Ratio, time_call

LABELS = [f"stand-in-{number}" for number in range(10)]
ENTRIES = 100


def make_fake_dataset(directory: Path) -> GroundTruth:
    """75,000 scored rows, with empty audio."""
    rng = np.random.default_rng(0)

    def make_split(config, split, utterances, generators=LABELS, variants=({},)):
        rows = []
        for number in range(utterances):
            for position, generator in enumerate(generators):
                for variant_index, variant in enumerate(variants):
                    columns = {
                        "id": f"{config}-{split}-{number}-{position}-{variant_index}",
                        "source_id": f"default-{split}-{number}-{position}-0",
                        "generator": generator,
                        "utterance": f"{split}-{number}",
                        "speaker": f"s{number % 9}" if split == "test" else "s9",
                        "transparent": rng.random() < 0.95,
                    }
                    rows.append(Row(columns | variant, bytes, 0, ""))
        return {split: write_split(directory, config, split, LABELS, rows)}

    def list_test_splits(*configs):
        return [SplitId(config=config, split="test") for config in configs]

    conditions = PAPER_CONDITIONS + CHANNEL_CONDITIONS
    emotions = [{"emotion": emotion, "repeat": repeat} for emotion in EMOTIONS for repeat in range(5)]
    Manifest(
        name="invented",
        fpdiag_version="0",
        seed=0,
        corpus=CorpusRecord(name="Invented rows", licence=UNSTATED_LICENSE),
        conditioning=Conditioning(),
        generators=[
            GeneratorRecord(
                name=name,
                kind="none",
                keeps_speaker=name != LABELS[0],
                licence=UNSTATED_LICENSE,
                evidence="",
                stand_in=True,
            )
            for name in LABELS
        ],
        conditions={name: ConditionRecord(operator=parse_condition(name).model_dump()) for name in conditions},
        tracks={
            "clean": [CLEAN_SPLIT],
            "ood": [SplitId(config="default", split="test_ood")],
            "transparent": list_test_splits("default", *TRANSPARENT_CONDITIONS),
            "channel": list_test_splits(*CHANNEL_CONDITIONS),
            "open_set": list_test_splits("default", "unknown", "reference"),
            "emotion": [SplitId(config="emotion", split="test_ood")],
        },
        configs={
            "default": make_split("default", "test", 450) | make_split("default", "test_ood", 250),
            **{name: make_split(name, "test", 450) for name in conditions},
            "unknown": make_split("unknown", "test", 450, [None] * 3),
            "reference": make_split("reference", "test", 450, [None]),
            "emotion": make_split("emotion", "test_ood", 155, LABELS[:2], emotions),
            "reseed": make_split("reseed", "test", 15, LABELS, [{}] * 10),
        },
    ).write(directory / "manifest.json")
    return GroundTruth(open_dataset(directory))


def make_fake_predictions(ground_truth: GroundTruth, seed: int) -> pd.DataFrame:
    rng, splits = (
        np.random.default_rng(seed),
        [ground_truth[split] for split in list_scored_splits(ground_truth.manifest)],
    )
    truth = np.concatenate([split.truth for split in splits])
    odds = np.exp(rng.standard_normal((len(truth), 10)) + rng.uniform(3, 5) * (truth[:, None] == np.arange(10)))
    ids = np.concatenate([split.ids for split in splits])
    return make_predictions(ids, LABELS, odds / odds.sum(axis=1, keepdims=True), -np.log(odds.sum(axis=1)))


def make_fake_submission(directory: Path, ground_truth: GroundTruth, seed: int) -> Submission:
    model = ModelRecord(name=f"invented-{seed}", weights_hash=f"{seed:064x}", augmentation=[])
    return write_submission(
        directory,
        ground_truth,
        make_fake_predictions(ground_truth, seed),
        list_scored_splits(ground_truth.manifest),
        model,
        {},
    )


def measure_bootstrap(ground_truth: GroundTruth) -> Ratio:
    outcomes = Scorer(
        ground_truth, make_fake_predictions(ground_truth, 0), list_scored_splits(ground_truth.manifest)
    ).get_outcomes("transparent")
    order = np.argsort(outcomes.group, kind="stable")
    truth, predicted = (values[order].reshape(-1, len(LABELS)) for values in (outcomes.truth, outcomes.predicted))

    def compute_peer_metrics(utterances):
        pair = truth[utterances].ravel(), predicted[utterances].ravel()
        return accuracy_score(*pair), f1_score(*pair, average="macro")

    indices = np.arange(len(truth))
    statistics._draw_exponentials.cache_clear()
    ours_seconds, ours = time_call(lambda: metrics.compute_scores(outcomes, LABELS))
    options = {"n_resamples": statistics.RESAMPLES, "vectorized": False, "method": "percentile", "rng": 0}
    peer_seconds, peer = time_call(lambda: bootstrap((indices,), compute_peer_metrics, **options))
    np.testing.assert_allclose((ours.accuracy, ours.macro_f1), compute_peer_metrics(indices), atol=1e-12)
    gap = np.abs(np.transpose(peer.confidence_interval) - [ours.accuracy_interval, ours.macro_f1_interval]).max()
    assert gap < 0.005, gap
    note = f"4,500 clips, 2,000 resamples; equal estimates, bounds within {100 * gap:.2f} points"
    return Ratio(
        "Accuracy and macro-F1 with intervals",
        "scikit-learn in scipy.stats.bootstrap",
        ours_seconds,
        peer_seconds,
        note,
    )


def measure(dataset: Path, corpus: Path) -> list[Ratio]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        data, results, site = (Path(temporary_directory, name) for name in ("data", "results", "site"))
        ground_truth = make_fake_dataset(data)
        submissions = [make_fake_submission(results / str(seed), ground_truth, seed) for seed in range(ENTRIES)]
        # Also synthetic, so that every pair of entries is tested.
        rerun = Rerun(seed=0, clips=0, disagreements=0, fresh_clips=0, fresh_accuracy=None, claimed_accuracy=None)
        ReproductionIndex(
            marks=[
                ReproductionRecord(claim=SubmissionIdentity.from_submission(item), rerun=rerun) for item in submissions
            ]
        ).write(results / REPRODUCTIONS_FILE)

        statistics._draw_exponentials.cache_clear()
        rescoring_seconds, verification = time_call(lambda: verify_submission(results / "0", data))
        board_seconds, board = time_call(lambda: leaderboard(results, data, site))
        assert verification.ok
        assert sum(entry.rank is not None for entry in board.entries) == ENTRIES
        rows = sum(len(ground_truth[split_id].ids) for split_id in list_scored_splits(ground_truth.manifest))
        size = f"{rows:,} invented predictions, every track, 2,000 resamples; shards without audio"
        return [
            measure_bootstrap(ground_truth),
            Ratio("Re-scoring a submission (target: 3 s)", None, rescoring_seconds, note=size),
            Ratio(f"A board of {ENTRIES} such entries (target: 120 s)", None, board_seconds, note="all ranked"),
        ]
