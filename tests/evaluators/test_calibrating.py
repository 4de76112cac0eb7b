"""Calibration curves of any bins, and the calibrator."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss

import streameval as se
from tests.checks import filled, in_batches, model_scores, more_examples, sigmoid

ROWS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 32), st.integers(1, 3)), min_size=1, max_size=30)
STRATEGIES = ("uniform", "quantile")


def assert_holds(curve, expected, tolerance):
    for name, truth in zip(curve._fields, expected, strict=False):
        low, high = curve.bounds[name]
        assert ((low - 1e-9 <= truth) & (truth <= high + 1e-9)).all()
        assert getattr(curve, name) == pytest.approx(truth, abs=tolerance)


@pytest.mark.usefixtures("tiny")
@more_examples(20)
@given(rows=ROWS, bins=st.sampled_from([1, 2, 3, 8]), strategy=st.sampled_from(STRATEGIES))
def test_the_curve_is_scikit_learns_with_a_weight_as_copies(rows, bins, strategy):
    labels, scores, weights = np.array(rows).T
    expected = calibration_curve(
        labels.repeat(weights), scores.repeat(weights) / 32, n_bins=bins, strategy=strategy, pos_label=1
    )
    for settings in ({}, {"exact": True, "max_memory": 40}, {"max_bins": 9}):
        evaluator = in_batches(se.BinaryEvaluator(**settings), labels, scores / 32, weights, size=7)
        curve = evaluator.calibration_curve(bins=bins, strategy=strategy)
        assert curve.weight.sum() == pytest.approx(weights.sum())
        if "max_bins" not in settings or len(curve.weight) == len(expected[0]) == bins:
            assert_holds(curve, expected, 1 if "max_bins" in settings else 1e-12)


def test_fractional_weights_give_bins_of_equal_weight():
    labels, logits = model_scores(5000)
    evaluator = filled(se.BinaryEvaluator(score_type="logit"), labels, logits, np.abs(logits) / 1e6)
    weight = evaluator.calibration_curve(bins=10, strategy="quantile").weight
    assert weight == pytest.approx(np.abs(logits).sum() / 1e7, rel=0.01)


def test_a_rare_event_with_badly_scaled_scores():
    labels, logits = model_scores(1_000_000, positive_share=0.005)
    scores = sigmoid(logits / 4 - 5.05)
    evaluator = in_batches(se.BinaryEvaluator(), labels, scores, size=100_000)
    assert "share one of the 15 bins" in evaluator.compute().notes[-1]
    expected = calibration_curve(labels, scores, n_bins=15, strategy="quantile")
    assert_holds(evaluator.calibration_curve(strategy="quantile"), expected, 2e-5)
    theirs = IsotonicRegression().fit_transform(scores, labels)
    assert log_loss(labels, evaluator.calibrator()(scores)) == pytest.approx(
        log_loss(labels, theirs), abs=1e-5
    )


def test_spread_scores_get_no_note():
    labels, logits = model_scores(1000)
    assert filled(se.BinaryEvaluator(), labels, sigmoid(logits)).compute().notes == []


@pytest.mark.usefixtures("tiny")
@more_examples(10)
@given(rows=ROWS, settings=st.sampled_from([{}, {"exact": True, "max_memory": 40}]))
def test_the_calibrator_is_scikit_learns_and_its_knots_travel(rows, settings):
    labels, scores, weights = np.array(rows, float).T
    calibrate = in_batches(
        se.BinaryEvaluator(score_type="raw", **settings), labels, scores, weights, size=7
    ).calibrator()
    grid, knots = np.arange(-2, 35, 0.5), json.loads(calibrate.to_json())
    expected = IsotonicRegression(out_of_bounds="clip").fit(scores, labels, weights).predict(grid)
    assert pickle.loads(pickle.dumps(calibrate))(grid) == pytest.approx(expected)
    assert np.interp(grid, knots["scores"], knots["probabilities"]) == pytest.approx(expected)
    assert calibrate(3) == pytest.approx(expected[10])
    assert calibrate.to_frame().score.tolist() == knots["scores"]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("settings", [{"exact": True}, {"max_bins": 512}])
@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_many_classes_have_curves_for_each_and_for_all(kind, settings, strategy):
    random, how = np.random.default_rng(0), {"n_bins": 8, "strategy": strategy}
    labels = random.integers(3, size=4000)
    logits = random.normal(size=(4000, 3)) + (marks := np.eye(3)[labels])
    for make, truth, chances in [
        (se.MulticlassEvaluator, labels, softmax(logits, axis=1)),
        (se.MultilabelEvaluator, marks, sigmoid(logits)),
    ]:
        evaluator = filled(
            make(3, score_type=kind, **settings), truth, given := logits if kind == "logit" else chances
        )
        whole = (
            (marks.ravel(), chances.ravel())
            if truth is marks
            else (logits.argmax(1) == labels, chances.max(1))
        )
        for label, pair in {None: whole, 1: (marks[:, 1], chances[:, 1])}.items():
            curve = evaluator.calibration_curve(label, bins=8, strategy=strategy)
            assert_holds(curve, calibration_curve(*pair, **how), 1e-9 if "exact" in settings else 0.03)
        calibrated = evaluator.calibrator(1)((given if truth is marks else chances)[:, 1])
        assert (
            np.abs(calibrated - IsotonicRegression().fit_transform(chances[:, 1], marks[:, 1])).mean() < 0.005
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda evaluator: evaluator.calibration_curve(bins=0), "bins is 0"),
        (lambda evaluator: evaluator.calibration_curve(bins=10**9), "at most 100,000"),
        (lambda evaluator: evaluator.calibration_curve(strategy="equal"), "strategy is"),
        (lambda evaluator: evaluator.fresh().calibrator(), "No rows"),
        (lambda evaluator: evaluator.calibrator()([2.5]), "not a probability"),
        (lambda evaluator: evaluator.calibrator()([[0.2, 0.8], [0.9, 0.1]]), "2 columns"),
    ],
)
def test_bad_calls_are_refused(call, message):
    with pytest.raises(se.InputError, match=message):
        call(filled(se.BinaryEvaluator(), [0, 1], [0.2, 0.7]))
