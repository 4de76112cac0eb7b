import math
from itertools import product
from statistics import NormalDist

import numpy as np
import pytest
from scipy.stats import binomtest

import streameval as se
from tests.checks import filled, model_scores, sigmoid


def test_95_percent_intervals_cover_about_95_percent_of_the_time():
    # Logits are N(1, 1.5) for the positives, who are 30%, and N(-1, 1.5) for the negatives.
    recall = NormalDist().cdf(1 / 1.5)
    truth = {
        "roc_auc": NormalDist().cdf(2 / (1.5 * math.sqrt(2))),
        "recall": recall,
        "accuracy": recall,
        "fpr": 1 - recall,
        "precision": 0.3 * recall / (0.3 * recall + 0.7 * (1 - recall)),
        "prevalence": 0.3,
    }
    trials, covered = 2000, dict.fromkeys(truth, 0)
    for seed in range(trials):
        evaluator = filled(se.BinaryEvaluator(score_type="logit"), *model_scores(500, seed))
        for key, value in truth.items():
            low, high = evaluator.confidence_interval(key)
            covered[key] += (low <= value <= high) / trials
    assert covered == pytest.approx(dict.fromkeys(truth, 0.95), abs=0.015)  # Three standard errors.


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
@pytest.mark.parametrize(("tn", "fp", "fn", "tp"), [(11, 2, 3, 7), (4, 0, 5, 1)])
def test_rates_get_scipys_wilson_interval(level, tn, fp, fn, tp):
    columns = (np.repeat(values, [tn, fp, fn, tp]) for values in ([0, 0, 1, 1], [0, 1, 0, 1]))
    evaluator = filled(se.BinaryEvaluator(), *columns)
    proportions = {
        "accuracy": (tp + tn, fp + fn),
        "error_rate": (fp + fn, tp + tn),
        "prevalence": (tp + fn, tn + fp),
        **{"precision": (tp, fp), "fdr": (fp, tp), "recall": (tp, fn)},
        **{"fpr": (fp, tn), "specificity": (tn, fp), "npv": (tn, fn)},
    }
    for key, (hits, misses) in proportions.items():
        expected = binomtest(hits, hits + misses).proportion_ci(level, "wilson")
        assert evaluator.confidence_interval(key, level) == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.usefixtures("tiny")
def test_the_aucs_interval_is_wilsons_with_the_variance_of_the_table_of_all_pairs():
    labels, logits = model_scores(2000)
    logits = logits.round(1)
    pairs = (np.sign(logits[labels == 1, None] - logits[labels == 0]) + 1) / 2
    variance = sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))
    auc, z = pairs.mean(), NormalDist().inv_cdf(0.95)
    # The ends are the values v for which (v - auc)^2 = z^2 v (1 - v) / trials.
    ratio = z**2 * variance / (auc * (1 - auc))
    expected = np.sort(np.roots([1 + ratio, -2 * auc - ratio, auc**2]))
    for exact in (False, True):
        evaluator = filled(se.BinaryEvaluator(score_type="logit", exact=exact), labels, logits)
        assert evaluator.confidence_interval("roc_auc", level=0.9) == pytest.approx(expected, abs=2e-5)


def auc_coverage(rows, truth, trials):
    random, gap, covered = np.random.default_rng(rows), math.sqrt(2) * NormalDist().inv_cdf(truth), 0
    labels = np.arange(rows) < 0.4 * rows
    for _ in range(trials):
        evaluator = filled(
            se.BinaryEvaluator(score_type="raw"), labels, random.normal(size=rows) + gap * labels
        )
        low, high = evaluator.confidence_interval("roc_auc")
        covered += low <= truth <= high
    return covered / trials


@pytest.mark.parametrize("rows", [20, 50, 200])
def test_the_aucs_interval_keeps_its_coverage_on_few_rows_and_near_one(rows):
    assert 0.93 < np.mean([auc_coverage(rows, truth, 120) for truth in (0.5, 0.7, 0.9, 0.95, 0.99)]) < 0.98
    assert auc_coverage(rows, 0.999, 200) > 0.9


@pytest.mark.parametrize(("max_bins", "slack"), [(3, 1), (30, 0.1), (2000, 1e-3)])
def test_a_binned_interval_holds_the_exact_one(max_bins, slack):
    labels, logits = model_scores(5000)
    (low, high), (exact_low, exact_high) = (
        filled(se.BinaryEvaluator(**settings), labels, sigmoid(logits)).confidence_interval("roc_auc")
        for settings in ({"max_bins": max_bins}, {"exact": True})
    )
    assert exact_low - slack < low < exact_low < exact_high < high < exact_high + slack


@pytest.mark.parametrize("key", ["roc_auc", "recall"])
def test_weights_must_be_declared_as_frequencies(key):
    labels, logits = model_scores(100)
    copies, template = np.arange(100) % 2 * 2, se.BinaryEvaluator(score_type="logit")  # They average 1.
    weighted = template + se.from_bytes(filled(template.fresh(), labels, logits, copies).to_bytes())
    with pytest.raises(se.InputError, match='weights="frequency"'):
        weighted.confidence_interval(key)
    repeated = filled(template.fresh(), labels.repeat(copies), logits.repeat(copies), 1)
    assert weighted.confidence_interval(key, weights="frequency") == repeated.confidence_interval(key)


def test_too_few_rows_give_nan():
    evaluator = filled(se.BinaryEvaluator(), [0, 0, 1], [0.1, 0.2, 0.3])
    assert np.isnan(
        [*evaluator.confidence_interval("roc_auc"), *evaluator.confidence_interval("precision")]
    ).all()


@pytest.mark.parametrize("arguments", [{"key": "mcc"}, {"level": 95}, {"weights": "importance"}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(se.InputError, match=next(iter(arguments))):
        se.BinaryEvaluator().confidence_interval(**{"key": "recall"} | arguments)


@pytest.mark.parametrize("level", [0.01, 0.95])
def test_a_binned_interval_holds_the_exact_one_for_every_order_within_a_bin(level):
    scores = [-4, -3, -2, -1, *[0] * 8, 1, 2, 3, 4]  # Three bins: below 0, at it, and above.
    for below, above in product(product([0, 1], repeat=4), repeat=2):
        labels = [*below, *[0, 1] * 4, *above]
        (low, high), (exact_low, exact_high) = (
            filled(se.BinaryEvaluator(score_type="raw", **settings), labels, scores).confidence_interval(
                "roc_auc", level
            )
            for settings in ({"max_bins": 3}, {"exact": True})
        )
        assert low - 1e-12 <= exact_low <= exact_high <= high + 1e-12


def test_weights_in_any_merged_part_are_remembered():
    plain, weighted = (filled(se.BinaryEvaluator(), [0, 1], [0.2, 0.7], weight) for weight in (None, 2))
    for total in (plain + weighted, weighted + plain):
        with pytest.raises(se.InputError, match="weighted"):
            total.confidence_interval("roc_auc")
