import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import accuracy_score, average_precision_score, log_loss, roc_auc_score

import streameval as se
from streameval.statistics.unlabelled.drift_report import drift_report
from tests.checks import assert_close, filled, sigmoid
from tests.statistics.findings.worlds import assert_rare, trials


def drawn(random, rows, centre=0.0, spread=2.0):
    """The scores are too timid, by the same rule wherever the inputs lie."""
    logits = random.normal(centre, spread, rows)
    return random.random(rows) < sigmoid(logits), sigmoid(logits / 2)


def estimate(reference, scores, level=0.95, **settings):
    return se.estimate(
        filled(se.BinaryEvaluator(**settings), *reference),
        filled(se.ScoreDistribution(), scores),
        level=level,
    )


def test_it_is_the_metric_of_rows_split_by_an_isotonic_fit():
    random = np.random.default_rng(0)
    (labels, scores), (_, current) = drawn(random, 3000), drawn(random, 2000, -1, 1)
    shares = IsotonicRegression(out_of_bounds="clip").fit(scores, labels).predict(current)
    truths, twice, weights = (
        np.repeat([1, 0], 2000),
        np.tile(current, 2),
        np.concatenate([shares, 1 - shares]),
    )
    expected = {
        "roc_auc": roc_auc_score(truths, twice, sample_weight=weights),
        "average_precision": average_precision_score(truths, twice, sample_weight=weights),
        "log_loss": log_loss(truths, twice, sample_weight=weights),
        "accuracy": accuracy_score(truths, twice >= 0.4, sample_weight=weights),
        "count": 2000,
    }
    assert_close(report := estimate((labels, scores), current, threshold=0.4), expected, 1e-9)
    assert "cannot see a change in what the labels mean" in report.notes[0]


def test_intervals_hold_what_the_labels_then_give_after_a_shift():
    misses = []
    for seed in range(trials(3)):
        random = np.random.default_rng(seed)
        reference, current = drawn(random, 4000), drawn(random, 2000, -1, 1)
        low, high = estimate(reference, current[1]).intervals["roc_auc"]
        assert high - low < 0.12
        assert high < roc_auc_score(*reference)
        misses.append(not low <= roc_auc_score(*current) <= high)
    assert_rare(misses, 0.05)


def with_fallback(random, rows, fallback, share):
    """A calibrated model that gives a fixed score in place of a share of its answers."""
    scores = random.beta(1, 3, rows)
    return random.random(rows) < scores, np.where(random.random(rows) < share, fallback, scores)


@pytest.mark.parametrize("fallback", [0, 0.25, 0.5, 1])
def test_it_follows_a_fallback_score_that_becomes_more_common(fallback):
    """Only at 0.25, the prevalence, does the share of positives still rise with the score."""
    random = np.random.default_rng(0)
    reference, (labels, scores) = (with_fallback(random, 20_000, fallback, share) for share in (0.05, 0.4))
    report = estimate(reference, scores, level=0.99)
    expected = {"roc_auc": roc_auc_score(labels, scores), "accuracy": accuracy_score(labels, scores >= 0.5)}
    for key, value in expected.items():
        low, high = report.intervals[key]
        assert high - 0.08 < low < value < high
    for weight in (1e-4, 1e4):
        assert estimate((*reference, weight), scores)["roc_auc"] == pytest.approx(report["roc_auc"], abs=1e-4)


def test_an_inverted_model_is_estimated_to_be_worse_than_chance():
    random = np.random.default_rng(0)
    (labels, before), (truth, after) = drawn(random, 4000), drawn(random, 4000)
    low, high = estimate((labels, 1 - before), 1 - after).intervals["roc_auc"]
    assert high - 0.06 < low < roc_auc_score(truth, 1 - after) < high < 0.2


def test_a_reference_of_repeated_rows_is_still_smoothed():
    """Each positive comes 25 times and each negative 100 times, so the share falls after most positives."""
    random = np.random.default_rng(0)
    (labels, before), (_, after) = drawn(random, 2000), drawn(random, 4000)
    copies = np.where(labels, 25, 100)
    report = estimate((labels.repeat(copies), before.repeat(copies)), after)
    expected = IsotonicRegression(out_of_bounds="clip").fit(before, labels, copies).predict(after).mean()
    assert report["prevalence"] == pytest.approx(expected)


@pytest.mark.parametrize(("chunk", "expected"), [(1, 0.90550922), (28, 0.83677955)])
def test_nannymls_values_on_the_census_data(real_data, chunk, expected):
    rows = pd.read_csv(real_data / "nannyml_employment_ma.csv.gz")
    reference, current = rows[rows.year == 2015], rows[rows.year > 2015][5000 * (chunk - 1) : 5000 * chunk]
    report = estimate((reference.employed, reference.predicted_probability), current.predicted_probability)
    assert report["roc_auc"] == pytest.approx(expected, abs=1e-6)


def test_its_limits_are_said():
    labels, scores = drawn(np.random.default_rng(0), 500, spread=0.5)
    assert "beyond the reference's" in estimate((labels, scores), [0.99] * 9).notes[-1]
    assert "weighted" in estimate((labels, scores, 2), scores).notes[-1]
    assert np.isnan(estimate((labels, scores), [])["roc_auc"])
    with pytest.raises(se.InputError, match="both classes"):
        estimate(([1, 1], [0.2, 0.3]), scores)
    with pytest.raises(se.InputError, match="has no labels"):
        se.estimate(se.ScoreDistribution(), se.ScoreDistribution())


def drawn_classes(random, rows, spread):
    """Return labels of three classes, and logits whose softmax is their true probability."""
    logits = random.normal(0, spread, (rows, 3))
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=1), logits


@pytest.mark.parametrize("score_type", ["probability", "logit"])
def test_a_multiclass_estimate_holds_what_the_labels_then_give(score_type):
    random, template = np.random.default_rng(0), se.MulticlassEvaluator(3, score_type=score_type)
    (labels, before), (truth, after) = drawn_classes(random, 8000, 2), drawn_classes(random, 4000, 1)
    expected = {
        "accuracy": accuracy_score(truth, after.argmax(axis=1)),
        "roc_auc_macro": roc_auc_score(truth, softmax(after, axis=1), multi_class="ovr"),
    }
    if score_type == "probability":
        before, after = softmax(before, axis=1), softmax(after, axis=1)
    reference = filled(template.fresh(), labels, before)
    report = se.estimate(reference, filled(template.fresh(), np.zeros(4000, int), after))
    for key, value in expected.items():
        low, high = report.intervals[key]
        assert high - 0.07 < low < value < high < reference.compute()[key]
    assert report == se.estimate(reference, filled(template.fresh(), truth, after))


def test_a_multilabel_estimate_is_the_mean_of_each_labels():
    random, thresholds = np.random.default_rng(0), [0.4, 0.6]
    before, after = ([drawn(random, 2000, centre) for _ in thresholds] for centre in (0, -1))
    sides = (
        filled(se.MultilabelEvaluator(2, threshold=thresholds), *map(np.transpose, zip(*side, strict=True)))
        for side in (before, after)
    )
    alone = [estimate(before[at], after[at][1], threshold=thresholds[at]) for at in (0, 1)]
    keys = "precision", "recall", "f1", "roc_auc", "average_precision"
    assert_close(
        se.estimate(*sides), {f"{key}_macro": (alone[0][key] + alone[1][key]) / 2 for key in keys}, 1e-9
    )


@pytest.mark.parametrize(
    "scores",
    [
        se.ScoreDistribution(),
        se.MulticlassEvaluator(4),
        se.MulticlassEvaluator(3, score_type="logit"),
        se.MultilabelEvaluator(3),
    ],
    ids=repr,
)
def test_a_multiclass_reference_needs_scores_of_its_own_kind(scores):
    with pytest.raises(se.InputError, match="same classes and score_type"):
        se.estimate(se.MulticlassEvaluator(3), scores)


def test_a_class_that_the_reference_lacks_is_left_out_and_a_perfect_one_has_no_interval():
    reference = filled(
        se.MulticlassEvaluator(["a", "b", "c"]), ["a", "b"] * 20, [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]] * 20
    )
    report = se.estimate(reference, reference)
    assert (report["accuracy"], report["roc_auc_macro"]) == (1, 1)
    assert np.isnan(report.intervals["accuracy"]).all()
    assert "no positives or no negatives: 'c'" in str(report)
    assert "the reference holds no rows" in str(se.estimate(reference.fresh(), reference))


@pytest.mark.parametrize(("rows", "has_interval"), [(150, False), (300, True)])
def test_a_small_reference_gives_no_interval_rather_than_a_narrow_one(rows, has_interval):
    labels, scores = drawn(np.random.default_rng(0), rows)
    report = estimate((labels, scores), scores)
    assert np.isfinite(report.intervals["roc_auc"]).all() == has_interval
    assert ("under 100 rows of one class" in str(report)) != has_interval


@pytest.mark.parametrize("weight", [1e-310, 5e-324])
def test_subnormal_weights_in_the_reference_give_the_estimate_of_equal_weights(weight):
    labels, scores = drawn(np.random.default_rng(0), 400)
    expected = estimate((labels, scores, 2.0), scores)
    assert_close(estimate((labels, scores, weight), scores), dict(expected), 1e-9)


@pytest.mark.filterwarnings("error")
def test_infinite_logits_give_an_estimate_without_a_warning():
    labels, scores = drawn(np.random.default_rng(0), 400)
    reference = filled(se.BinaryEvaluator(score_type="logit"), labels, np.where(scores > 0.7, np.inf, scores))
    assert np.isfinite(se.estimate(reference, reference).intervals["roc_auc"]).all()


def test_a_report_of_drift_says_why_it_has_no_estimate():
    scores = filled(se.ScoreDistribution(), [0.2, 0.8])
    one_class = filled(se.BinaryEvaluator(), [1, 1], [0.2, 0.8])
    assert "the reference lacks a class" in drift_report(one_class, scores, scores, None).notes[-1]
    no_curves = filled(se.MulticlassEvaluator(2, curves=False), [0, 1], [[0.8, 0.2], [0.2, 0.8]])
    report = drift_report(no_curves, scores, scores, None, all_classes=no_curves)
    assert report.notes[-1] == "There is no estimate: This evaluator keeps no scores."
    assert np.isnan(report["estimated_accuracy"])
