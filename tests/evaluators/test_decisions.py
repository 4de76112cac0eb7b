"""Rates at a threshold, the best threshold, and confidence intervals."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics

import streameval as se
from tests import brute_force
from tests.checks import assert_close, filled, model_scores, more_examples, report_of, sigmoid
from tests.laws.cases import BUDGETS, RAW, WEIGHTS, reals, rows_of

MAXIMIZABLE = "f1", "iou", "mcc", "accuracy", "balanced_accuracy", "precision", "recall", "specificity", "npv"

modes = pytest.mark.parametrize("mode", [{"max_bins": 3}, {"max_bins": 8}, {"exact": True}], ids=str)
any_rows = st.sampled_from(list(WEIGHTS.values())).flatmap(lambda weights: rows_of(RAW, weights, max_size=20))
prevalences = st.sampled_from([None, 0.001, 0.5, 0.9])


def evaluator_of(rows, **mode):
    return filled(
        se.BinaryEvaluator(score_type="raw", beta=2, **mode), *([row[at] for row in rows] for at in range(3))
    )


def at_prevalence(rows, prevalence):
    if prevalence is None:
        return rows
    totals = brute_force.counts_at(rows, -math.inf)[::-1]
    assume(all(totals))
    shares = 1 - Fraction(prevalence), Fraction(prevalence)
    return [(y, s, Fraction(w) / totals[y] * shares[y] * sum(totals)) for y, s, w in rows]


def assert_within_bounds(report, truth):
    for key, (low, high) in report.bounds.items():
        if math.isnan(truth[key]):
            assert math.isnan(report[key])
        else:
            slack = 1e-12 * max(1, abs(truth[key]))
            assert low - slack <= truth[key] <= high + slack
            assert low <= report[key] <= high


@pytest.mark.usefixtures("tiny")
@modes
@more_examples(4)
@given(rows=any_rows, data=st.data(), prevalence=prevalences)
def test_the_bounds_at_any_threshold_are_true(mode, rows, data, prevalence):
    threshold = data.draw(st.one_of(reals, st.sampled_from([0, *(row[1] for row in rows)])))
    report = evaluator_of(rows, **mode).at_threshold(threshold, prevalence=prevalence)
    truth = brute_force.threshold_metrics(at_prevalence(rows, prevalence), threshold)
    assert set(report.bounds) == set(truth) == set(report) - {"threshold"}
    assert_within_bounds(report, truth)
    if "exact" in mode:
        assert_close(report, truth)


@pytest.mark.usefixtures("tiny")
@modes
@more_examples(4)
@given(rows=any_rows, prevalence=prevalences.filter(bool))
def test_the_bounds_at_another_prevalence_are_true(mode, rows, prevalence):
    reweighted = at_prevalence(rows, prevalence)
    truth = brute_force.curve_metrics(reweighted) | brute_force.budget_metrics(reweighted, *BUDGETS.values())
    assert_within_bounds(evaluator_of(rows, **mode, **BUDGETS).compute(prevalence=prevalence), truth)


@pytest.mark.usefixtures("tiny")
@modes
@more_examples(4)
@given(
    rows=st.sampled_from(["absent", "whole", "fractional"]).flatmap(
        lambda kind: rows_of(RAW, WEIGHTS[kind], 15)
    ),
    maximize=st.sampled_from(MAXIMIZABLE),
    limits=st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["min_precision", "min_recall", "max_fpr"], st.sampled_from([0, 0.47]))
    ),
    prevalence=prevalences,
)
def test_the_best_threshold_is_the_best_on_the_curve(mode, rows, maximize, limits, prevalence):
    def allowed_values(thresholds):
        found = [brute_force.threshold_metrics(reweighted, threshold) for threshold in thresholds]
        for name, limit in limits.items():
            found = [
                report
                for report in found
                if (report["fpr"] <= limit if name == "max_fpr" else report[name[4:]] >= limit)
            ]
        return [report[maximize] for report in found if not math.isnan(report[maximize])]

    evaluator, reweighted = evaluator_of(rows, **mode), at_prevalence(rows, prevalence)
    report = evaluator.best_threshold(maximize, **limits, prevalence=prevalence)
    on_curve = allowed_values(evaluator.pr_curve().thresholds)
    assert report[maximize] == pytest.approx(max(on_curve, default=math.nan), abs=1e-9, nan_ok=True)
    if on_curve:
        assert_close(report, brute_force.threshold_metrics(reweighted, report["threshold"]), 1e-9)
    else:
        assert all(map(math.isnan, report.values()))
        assert "No threshold meets" in report.notes[0]
    anywhere = allowed_values({score for _, score, weight in rows if weight})
    if max(anywhere, default=-9) > max(on_curve, default=-9) + 0.01:
        assert "exact=True" in report.notes[-1]


def test_equally_good_thresholds_are_told_apart_by_the_other_class():
    evaluator = filled(se.BinaryEvaluator(), [0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9])
    assert [evaluator.best_threshold(key)["threshold"] for key in ("precision", "recall", "specificity")] == [
        0.8
    ] * 3


def test_a_limit_that_is_met_exactly_is_met_under_any_weight():
    labels, scores = [0, 0, 0, 1, *[0] * 7], np.linspace(1, 0, 11)
    for weight in (1, 0.1, 0.7):
        evaluator = filled(se.BinaryEvaluator(at_fpr=[0.3]), labels, scores, weight)
        assert evaluator.compute()["recall_at_fpr_0_3"] == 1
        assert evaluator.best_threshold("recall", max_fpr=0.3, min_precision=0.25)["recall"] == 1


def test_the_evaluators_own_threshold_is_exact_however_few_the_bins():
    labels, logits = model_scores(1000)
    evaluator = filled(se.BinaryEvaluator(threshold=0.3, max_bins=3), labels, sigmoid(logits))
    exact, other = evaluator.at_threshold(0.3), evaluator.at_threshold(0.31)
    assert exact.bounds == {key: (evaluator.compute()[key],) * 2 for key in exact.bounds}
    assert (exact.notes, "exact=True" in other.notes[0]) == ([], True)


def test_every_threshold_of_a_curve_can_be_passed_back():
    evaluator = filled(se.BinaryEvaluator(), [0, 1, 1], [-1e-5, 0.5, 1.00001])
    assert [evaluator.at_threshold(cut)["tp"] for cut in evaluator.roc_curve().thresholds] == [0, 1, 2, 2]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("limit", [1e-5, 0.01, 0.5, 1])
def test_budgets_match_scikit_learn(exact, limit):
    labels, logits = model_scores(100_000)
    report = report_of(labels, logits, score_type="logit", exact=exact, at_fpr=[limit], at_top=limit)
    fpr, tpr, _ = metrics.roc_curve(labels, logits, drop_intermediate=False)
    suffix = {1e-5: "0_00001", 0.01: "0_01", 0.5: "0_5", 1: "1"}[limit]
    truth = {
        f"recall_at_fpr_{suffix}": tpr[fpr <= limit].max(),
        f"partial_auc_at_fpr_{suffix}": metrics.roc_auc_score(labels, logits, max_fpr=limit),
        f"lift_at_top_{suffix}": labels[np.argsort(-logits)[: round(limit * len(labels))]].mean()
        / labels.mean(),
    }
    assert_close(report, truth, 1e-10 if exact else 1e-3)


@pytest.mark.parametrize("exact", [False, True])
def test_another_prevalence_is_a_reweighting_of_the_classes(exact):
    labels, logits = model_scores(3000)
    template = se.BinaryEvaluator(exact=exact, at_fpr=[0.1], at_top=[0.05])
    weights = np.where(labels, 0.02 / labels.mean(), 0.98 / (1 - labels.mean()))
    plain, weighted = (
        filled(template.fresh(), labels, sigmoid(logits), row_weights) for row_weights in (None, weights)
    )
    report = plain.compute(prevalence=0.02)
    assert_close(report, weighted.compute(), 1e-10)
    assert_close(
        report, {"average_precision": metrics.average_precision_score(labels, logits, sample_weight=weights)}
    )
    assert_close(plain.best_threshold(prevalence=0.02), weighted.best_threshold(), 1e-10)
    np.testing.assert_allclose(plain.pr_curve(prevalence=0.02).precision, weighted.pr_curve().precision)
    assert all(
        report[key] == plain.compute()[key] for key in ("roc_auc", "ks", "recall", "fpr", "recall_at_fpr_0_1")
    )


def test_one_class_cannot_be_reweighted():
    report = filled(se.BinaryEvaluator(), [1, 1], [0.4, 0.9]).compute(prevalence=0.1)
    assert_close(
        report,
        {"recall": 0.5} | dict.fromkeys(["precision", "average_precision", "log_loss", "ece"], math.nan),
    )
    assert "no row is negative" in report.notes[0]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("compute", {"prevalence": 0}),
        ("pr_curve", {"prevalence": 5}),
        ("at_threshold", {"threshold": None}),
        ("at_threshold", {"threshold": 50}),
        ("best_threshold", {"maximize": "fpr"}),
        ("best_threshold", {"min_recall": 90}),
    ],
)
def test_bad_arguments_are_refused(method, arguments):
    with pytest.raises(se.InputError, match=next(iter(arguments))):
        getattr(se.BinaryEvaluator(), method)(**arguments)


def test_a_bin_whose_corner_has_no_mcc_can_still_hide_a_better_threshold():
    evaluator = filled(se.BinaryEvaluator(score_type="raw", max_bins=3), [0, 0, 0, 1], [9, 0, 1, -1])
    assert "might reach mcc 0.000" in evaluator.best_threshold("mcc").notes[-1]


def test_no_allowed_threshold_gives_nan_under_small_weights_too():
    evaluator = se.BinaryEvaluator(exact=True)
    evaluator.update([0, 1], [0.5, 0.5], [0.1, 0.1])
    assert all(map(math.isnan, evaluator.best_threshold("f1", max_fpr=0).values()))
