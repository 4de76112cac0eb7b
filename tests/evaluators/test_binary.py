"""BinaryEvaluator against scikit-learn, and its settings."""

import math
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import streameval as se
from tests.checks import (
    FLOAT_SUMS,
    assert_close,
    filled,
    in_batches,
    in_shards,
    model_scores,
    report_of,
    sigmoid,
)


def scikit_learn_report(labels, scores, weights):
    predicted = scores >= 0.5
    fpr, tpr, _ = metrics.roc_curve(labels, scores, sample_weight=weights)
    return {
        "accuracy": metrics.accuracy_score(labels, predicted, sample_weight=weights),
        "error_rate": metrics.zero_one_loss(labels, predicted, sample_weight=weights),
        "precision": metrics.precision_score(labels, predicted, sample_weight=weights),
        "recall": metrics.recall_score(labels, predicted, sample_weight=weights),
        "specificity": metrics.recall_score(labels, predicted, sample_weight=weights, pos_label=0),
        "npv": metrics.precision_score(labels, predicted, sample_weight=weights, pos_label=0),
        "f1": metrics.f1_score(labels, predicted, sample_weight=weights),
        "mcc": metrics.matthews_corrcoef(labels, predicted, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted, sample_weight=weights),
        "log_loss": metrics.log_loss(labels, scores, sample_weight=weights),
        "brier_score": metrics.brier_score_loss(labels, scores, sample_weight=weights),
        "roc_auc": metrics.roc_auc_score(labels, scores, sample_weight=weights),
        "average_precision": metrics.average_precision_score(labels, scores, sample_weight=weights),
        "ks": np.abs(tpr - fpr).max(),
        "prevalence": np.average(labels, weights=weights),
    }


@pytest.mark.parametrize(("exact", "rows"), [(False, 20_000), (True, 40_000)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [2, 12])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reports_and_curves_match_scikit_learn(exact, rows, weighted, decimals, dtype):
    labels, logits = model_scores(rows)
    scores = sigmoid(logits).round(decimals).astype(dtype)
    weights = np.random.default_rng(1).exponential(size=rows) if weighted else None
    evaluator = in_batches(se.BinaryEvaluator(exact=exact), labels, scores, *[weights] * weighted, size=7001)
    scores = scores.astype(np.float64)
    assert_close(evaluator.compute(), scikit_learn_report(labels, scores, weights), 1e-10)
    expected = [
        *metrics.roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False),
        *metrics.precision_recall_curve(labels, scores, sample_weight=weights),
        metrics.confusion_matrix(labels, scores >= 0.5, sample_weight=weights),
    ]
    found = [*evaluator.roc_curve(), *evaluator.pr_curve(), evaluator.confusion_matrix()]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10)


def test_logits_give_the_report_of_their_probabilities():
    labels, logits = model_scores(5000)
    assert_close(report_of(labels, logits, score_type="logit"), report_of(labels, sigmoid(logits)))


@pytest.mark.parametrize("max_points", [None, 2, 25])
@pytest.mark.parametrize("settings", [{"max_bins": 100}, {"exact": True}])
def test_every_point_of_a_curve_is_the_true_one_at_its_threshold(settings, max_points):
    labels, logits = model_scores(3000)
    evaluator = filled(se.BinaryEvaluator(score_type="logit", **settings), labels, logits)
    roc, pr = evaluator.roc_curve(max_points=max_points), evaluator.pr_curve(max_points=max_points)
    assert (max_points or 50) * 0.8 <= len(roc.fpr) == len(pr.recall) <= (max_points or 3001)
    assert (roc.fpr[[0, -1]].tolist(), roc.tpr[[0, -1]].tolist()) == ([0, 1], [0, 1])
    for fpr, tpr, threshold in zip(*roc, strict=True):
        assert [fpr, tpr] == [(logits[labels == label] >= threshold).mean() for label in (0, 1)]
    for precision, threshold in zip(pr.precision[:-1], pr.thresholds, strict=True):
        assert precision == labels[logits >= threshold].mean()


@pytest.mark.parametrize("exact", [False, True])
def test_millions_of_rows_give_the_same_bits_in_any_sharding(exact):
    labels, logits = model_scores(2_000_000)
    columns = labels, sigmoid(logits).astype(np.float32)
    one, sharded = (
        filled(se.BinaryEvaluator(exact=exact), *columns),
        in_shards(se.BinaryEvaluator(exact=exact), *columns),
    )
    ours, theirs = one.compute(), sharded.compute()
    assert ours.bounds == theirs.bounds
    assert [key for key in ours if ours[key] != theirs[key] and key not in FLOAT_SUMS] == []
    assert_close(ours, theirs, 1e-12)
    assert all(map(np.array_equal, one.roc_curve(), sharded.roc_curve()))


def test_the_threshold_is_compared_in_float64():
    # As a float32, 0.7 is a little less than 0.7, and 0.3 a little more than 0.3.
    assert report_of([1], np.float32([0.7]), threshold=0.7)["tp"] == 0
    assert report_of([1], np.float32([0.3]), threshold=0.3)["tp"] == 1
    assert report_of([1, 1], [0.7, math.nextafter(0.7, 0)], threshold=0.7)["tp"] == 1
    assert report_of([1, 1], np.float32([3e38, math.inf]), score_type="raw", threshold=1e300)["tp"] == 1


def test_keys_follow_the_settings():
    ranking = ["count", "weight", "prevalence", "roc_auc", "average_precision", "ks"]
    assert list(se.BinaryEvaluator(score_type="raw").compute()) == ranking
    thresholded = se.BinaryEvaluator(score_type="raw", threshold=3).compute()
    assert set(se.BinaryEvaluator().compute()) - set(thresholded) == {
        "log_loss",
        "brier_score",
        "normalized_entropy",
        "calibration_ratio",
        "ece",
    }
    assert set(se.BinaryEvaluator(missing="skip").compute()) - set(se.BinaryEvaluator().compute()) == {
        "skipped"
    }
    with pytest.raises(se.InputError, match="threshold="):
        se.BinaryEvaluator(score_type="raw").confusion_matrix()


def test_rows_of_weight_zero_are_tallied_and_nothing_else():
    report = report_of([0, 1], [0.9, 0.1], 0)
    assert_close(report, {"count": 2, "weight": 0, "accuracy": math.nan, "log_loss": math.nan})
    assert report.notes == ["Every row has weight 0, so the metrics are nan."]


@pytest.mark.parametrize(
    ("settings", "scores", "log_loss", "note"),
    [
        ({}, [1.0, 0.0], 52 * math.log(2), "2 rows gave the true class a probability below 2.22e-16"),
        ({"log_loss_eps": 1e-15}, [1.0, 0.0], -math.log(1e-15), "2 rows gave"),
        ({"log_loss_eps": 1e-30}, [1.0, 1e-40], -math.log(1e-30), "2 rows gave"),
        ({"log_loss_eps": 0}, [1.0, 0.5], math.inf, "log_loss is infinite"),
        ({"score_type": "logit"}, [math.inf, 0], math.inf, "log_loss is infinite"),
        ({}, [-1e-4, 1.0001], -math.log1p(-(2**-52)), "2 rows had a probability just outside"),
    ],
)
def test_extreme_scores_get_a_note(settings, scores, log_loss, note):
    report = report_of([0, 1], scores, **settings)
    assert report["log_loss"] == pytest.approx(log_loss, rel=1e-12, abs=0)
    assert any(note in text for text in report.notes)


def test_logits_are_never_clipped():
    assert report_of([0, 1], [1000, -3000], score_type="logit")["log_loss"] == 2000
    assert report_of([0, 1], [-100, 100], score_type="logit")["log_loss"] == pytest.approx(
        math.exp(-100), abs=0
    )


def test_a_sound_model_gets_no_notes():
    assert report_of([0, 0, 1, 1], [0.0, 0.4, 0.6, 1.0]).notes == []


def test_a_misspelt_pos_label_is_pointed_out():
    assert "Every label so far is 'a', and pos_label is 'A'." in report_of(["a"], [0.9], pos_label="A").notes


@pytest.mark.parametrize(
    "settings",
    [
        {"score_type": "logits"},
        {"threshold": 2},
        {"threshold": "0.5"},
        {"threshold": math.nan, "score_type": "raw"},
        {"exact": "no"},
        {"max_bins": 2},
        {"max_bins": 10.5},
        {"pos_label": 0.5},
        {"ignore_label": 1, "pos_label": True},
        {"missing": "drop"},
        {"log_loss_eps": 0.5},
        {"at_fpr": [0]},
        {"at_top": [5]},
        {"at_top": "0.1"},
    ],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(se.InputError, match=rf"^{next(iter(settings))} is .*\nPass "):
        se.BinaryEvaluator(**settings)


def test_equal_settings_merge_however_they_were_spelt():
    spelt_out = se.BinaryEvaluator(threshold=np.float32(0.5), max_bins=np.int64(65536), pos_label=True)
    assert filled(spelt_out, 1, 0.5).merge(se.BinaryEvaluator(pos_label=1)).compute()["tp"] == 1


def test_nbytes_is_what_is_really_held_and_stops_growing():
    labels, logits = model_scores(100_000)
    tracemalloc.start()
    try:
        evaluator = se.BinaryEvaluator(score_type="logit")
        for step in range(30):
            evaluator.update(labels, logits + step / 1000)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert evaluator.nbytes == pytest.approx(held, rel=0.05)
    evaluator.compute()
    assert evaluator.nbytes < 65536 * 32 + 1000


@pytest.mark.parametrize(
    "accumulator",
    [se.BinaryEvaluator(score_type="logit"), se.LogLoss(2, score_type="logit")],
    ids=["binary", "classes"],
)
def test_probabilities_passed_as_logits_get_a_note(accumulator):
    labels, logits = model_scores(50)
    for scores, expected in [(sigmoid(logits), True), (logits, False), (-sigmoid(logits), False)]:
        scores = np.c_[np.zeros(50), scores]
        assert (
            any("Every logit lies in [0, 1]" in note for note in accumulator.step(labels, scores).notes)
            == expected
        )
