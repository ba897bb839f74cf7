import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, permutation_test
from sklearn import metrics as sklearn_metrics

from fpdiag.benchmark.scoring.metrics import (
    Outcomes,
    compute_calibration_error,
    compute_scores,
)
from fpdiag.benchmark.scoring.open_set import compute_open_set_metrics
from fpdiag.benchmark.scoring.statistics import compare_models, compute_mean_interval, compute_paired_p_value


@pytest.mark.parametrize("correct_count", [0, 17, 33, 34])
def test_one_clip_per_utterance_gives_the_clopper_pearson_interval(correct_count):
    interval = compute_mean_interval(np.arange(34) < correct_count, np.arange(34))
    assert interval == pytest.approx(tuple(binomtest(correct_count, 34).proportion_ci()), abs=0.012)


def test_copies_of_an_utterance_do_not_narrow_the_interval():
    correct = np.arange(30) < 24
    assert compute_mean_interval(correct.repeat(10), np.arange(30).repeat(10)) == pytest.approx(
        compute_mean_interval(correct, range(30))
    )


@pytest.mark.parametrize("concentration", [0.3, 30])
@pytest.mark.parametrize("truth", [0.6, 0.97])
def test_intervals_cover_the_truth_when_errors_cluster(truth, concentration):
    rng, utterances = np.random.default_rng(1), np.arange(34).repeat(8)
    accuracies = rng.beta(concentration * truth, concentration * (1 - truth), (300, 34))
    low, high = np.transpose(
        [compute_mean_interval(rng.random(272) < row[utterances], utterances) for row in accuracies]
    )
    assert ((low <= truth) & (truth <= high)).mean() >= 0.95


@given(st.lists(st.integers(-4, 4), min_size=2, max_size=9))
def test_the_paired_test_equals_scipys_over_every_flip(differences):
    exact = permutation_test((differences,), np.sum, permutation_type="samples", n_resamples=np.inf)
    assert compute_paired_p_value(np.array(differences)) == pytest.approx(exact.pvalue)


def test_compare_models_applies_holm_correction():
    best, six_worse = np.ones(40, int), (np.arange(40) >= 6).astype(int)  # p = 2 / 64
    assert compare_models(np.array([best, six_worse])).tolist() == [[False, True], [False, False]]
    assert not compare_models(np.array([best, six_worse, best])).any()


@given(st.integers(0, 1000))
def test_scores_equal_scikit_learns_in_any_row_order(seed):
    rng, labels = np.random.default_rng(seed), list("abcd")
    truth, probabilities = np.tile(np.arange(4), 12), rng.dirichlet(np.ones(4), 48)
    predicted = probabilities.argmax(axis=1)
    outcomes = Outcomes.from_predictions(truth, predicted, probabilities, np.arange(12).repeat(4), ["s"] * 48)
    actual = compute_scores(outcomes, labels)
    assert actual.accuracy == pytest.approx(sklearn_metrics.accuracy_score(truth, predicted))
    assert actual.macro_f1 == pytest.approx(sklearn_metrics.f1_score(truth, predicted, average="macro"))
    assert compute_scores(outcomes[truth == 2], labels, outcomes).macro_f1 == pytest.approx(
        sklearn_metrics.f1_score(truth, predicted, average=None)[2]
    )
    confusion = [[actual.confusion[true].get(name, 0) for name in labels] for true in labels]
    assert confusion == sklearn_metrics.confusion_matrix(truth, predicted).tolist()
    assert actual.macro_f1_interval[0] < actual.macro_f1 < actual.macro_f1_interval[1]
    assert compute_scores(outcomes[rng.permutation(48)], labels).accuracy_interval == actual.accuracy_interval


def test_calibration_error_matches_manual_computation():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.55, 0.45], [1.0, 0.0]])
    outcomes = Outcomes.from_predictions(np.array([0, 1, 0, 0]), np.zeros(4, int), probabilities, range(4), ["s"] * 4)
    assert compute_calibration_error(outcomes) == pytest.approx((2 * 0.4 + 0.45 + 0) / 4)


@given(st.integers(0, 1000))
def test_rejection_equals_scikit_learns_curve_with_ties(seed):
    rng = np.random.default_rng(seed)
    known, unknown = rng.normal(0, 2, 60).round(), rng.normal(3, 2, 20).round()
    correct = rng.random(60) < 0.7
    actual = compute_open_set_metrics(known, np.arange(20).repeat(3), unknown, np.arange(20), correct)
    false_positive_rate, true_positive_rate, _ = sklearn_metrics.roc_curve(
        np.arange(80) < 60, -np.r_[known, unknown], drop_intermediate=False
    )
    assert actual.fpr95 == pytest.approx(false_positive_rate[np.argmax(true_positive_rate >= 0.95)])
    rejected_known, caught, _ = sklearn_metrics.roc_curve(
        np.arange(80) >= 60, np.r_[known, unknown], drop_intermediate=False
    )
    assert actual.fpr95_known == pytest.approx(rejected_known[np.argmax(caught >= 0.95)])
    thresholds = np.r_[-np.inf, np.unique(np.r_[known, unknown])][:, None]
    oscr_curve = ((known <= thresholds) & correct).mean(axis=1), (unknown <= thresholds).mean(axis=1)
    assert actual.oscr == pytest.approx(np.trapezoid(*oscr_curve))
    assert actual.oscr_interval[0] < actual.oscr < actual.oscr_interval[1]
    assert actual.fpr95_known_interval[0] <= actual.fpr95_known <= actual.fpr95_known_interval[1]
    assert actual.auroc_interval[0] < actual.auroc < actual.auroc_interval[1]
    assert actual.fpr95_interval[0] <= actual.fpr95 <= actual.fpr95_interval[1]


def test_open_set_metrics_of_constant_and_separable_scores():
    zeros, utterances = np.zeros(30), np.arange(30)
    constant, perfect = (
        compute_open_set_metrics(zeros, utterances, zeros + gap, utterances, zeros == 0) for gap in (0, 1)
    )
    assert (constant.auroc, constant.fpr95, perfect.auroc, perfect.fpr95) == (0.5, 1, 1, 0)
    assert perfect.auroc_interval[0] < 0.9
    assert perfect.fpr95_interval[1] > 0.1
    assert perfect.fpr95_known_interval == (0, 1)  # 30 clips cannot bound a 95 % quantile


def test_attribution_metric_accumulates_batches(tmp_path):
    from fpdiag.benchmark.metric import AttributionMetric

    metric = AttributionMetric(cache_dir=str(tmp_path))
    metric.add_batch(predictions=["a", "b"], references=["a", "b"], utterances=["u1", "u1"])
    result = metric.compute(predictions=["a", "a"], references=["a", "b"], utterances=["u2", "u2"])
    assert (result["accuracy"], result["utterances"]) == (0.75, 2)
    assert result["confusion"] == {"a": {"a": 2}, "b": {"a": 1, "b": 1}}
    assert result["accuracy_interval"] == compute_mean_interval([1, 1, 1, 0], [0, 0, 1, 1])


@given(st.permutations(range(12)))
def test_interval_is_invariant_to_utterance_indexing(indices):
    correct = np.random.default_rng(0).random(48) < 0.7
    assert compute_mean_interval(correct, np.repeat(indices, 4)) == compute_mean_interval(
        correct, np.arange(12).repeat(4)
    )
