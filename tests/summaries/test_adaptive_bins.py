"""The default bins give true and tight bounds on scores that crowd the bins."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import streameval as se
from streameval.core.evaluator import read_state
from streameval.summaries.bins import Bins
from tests.checks import assert_close, filled, in_batches, model_scores, more_examples, sigmoid
from tests.laws import cases
from tests.laws import test_laws as laws
from tests.laws.wrapper_cases import ByScore, OverTime, Unlabelled

ROWS = 600_000
LABELS, LOGITS = model_scores(ROWS)
DRAW, PLAIN = np.random.default_rng(1).random(ROWS), sigmoid(LOGITS)
SHAPES = {
    "tie": np.where(DRAW < 0.3, 0.3, PLAIN),
    "ties": np.where(DRAW < 0.6, np.array([0.05, 0.3, 0.31, 0.7, 0.97])[np.arange(ROWS) % 5], PLAIN),
    "cluster": np.where(DRAW < 0.5, 0.3 + 1e-6 * LOGITS, PLAIN),
    "drifting": np.where(DRAW < 0.8, 0.3 + 1e-6 * LOGITS + 3e-5 * np.arange(ROWS) / ROWS, PLAIN),
}
BUDGETS = {"at_fpr": [0.5], "at_top": [0.6]}


def assert_holds(report, truth):
    for key, (low, high) in report.bounds.items():
        slack = 1e-9 * max(abs(truth[key]), 1)
        if not math.isnan(truth[key]):
            assert low - slack <= truth[key] <= high + slack, key
            assert low <= report[key] <= high, key


def width(report, key):
    return report.bounds[key][1] - report.bounds[key][0]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_bounds_are_true_and_tight_in_any_order_and_over_shards(shape):
    scores, template = SHAPES[shape], se.BinaryEvaluator()
    truth = {
        "roc_auc": metrics.roc_auc_score(LABELS, scores),
        "average_precision": metrics.average_precision_score(LABELS, scores),
        "ks": np.abs(np.subtract(*metrics.roc_curve(LABELS, scores)[:2])).max(),
    }
    assert width(se.BinaryEvaluator(adaptive=False).step(LABELS, scores), "roc_auc") > 5e-3
    slowly = np.argsort(DRAW[::-1] ** np.where(DRAW < 0.3, 0.2, 1))  # The crowd sets in by degrees.
    for order in (
        np.arange(ROWS),
        scores.argsort(),
        LABELS.argsort(),
        DRAW.argsort(),
        DRAW.argsort()[::-1],
        slowly,
    ):
        shards = [
            filled(template.fresh(), LABELS[shard], scores[shard]) for shard in np.array_split(order, 40)
        ]
        for evaluator in (in_batches(template, LABELS[order], scores[order], size=50_000), se.merge(shards)):
            assert_holds(report := evaluator.compute(), truth)
            assert abs(report["roc_auc"] - truth["roc_auc"]) < 1e-4
            assert width(report, "roc_auc") < 5e-4
            assert width(report, "average_precision") < 5e-3
            assert [note for note in report.notes if "bins of ece" not in note] == []
            assert evaluator.nbytes < 2.7e6


@pytest.mark.parametrize(
    "weights", [None, 1 + np.arange(ROWS) % 3, 1e-200 * DRAW[::-1]], ids=["no", "whole", "tiny"]
)
def test_every_bounded_key_is_tightened(weights):
    def reports(**settings):
        evaluator = filled(se.BinaryEvaluator(**BUDGETS, **settings), LABELS, SHAPES["cluster"], weights)
        moved = filled(evaluator.fresh(), LABELS, SHAPES["cluster"] * (1 + 2e-6), weights)
        read_out = evaluator.compute(), evaluator.compute(prevalence=0.01), evaluator.at_threshold(0.3)
        return *read_out, se.drift(evaluator, moved)

    for report, plain, truth in zip(reports(), reports(adaptive=False), reports(exact=True), strict=True):
        assert_holds(report, truth)
        crowded = [key for key in report.bounds if width(plain, key) > 1e-3 * abs(plain[key])]
        assert len(crowded) >= 3
        assert [key for key in crowded if width(report, key) > width(plain, key) / 10] == []


def test_quantiles_classes_and_slices_are_tightened():
    scores, halves = SHAPES["cluster"], np.arange(ROWS) % 2
    plain, tight = (se.ScoreDistribution(adaptive=is_on).step(scores) for is_on in (False, True))
    assert_holds(
        tight,
        {f"p{percent:02}": np.percentile(scores, percent, method="inverted_cdf") for percent in (1, 50, 99)},
    )
    assert width(tight, "p50") < width(plain, "p50") / 100

    truth = metrics.roc_auc_score(LABELS, scores)
    classes = se.MulticlassEvaluator(2).step(LABELS, np.transpose([1 - scores, scores]))
    tags = se.MultilabelEvaluator(2).step(*(np.transpose([column, column]) for column in (LABELS, scores)))
    for report, key in ((classes, "roc_auc_macro"), (tags, "roc_auc_weighted"), (tags, "roc_auc_micro")):
        assert report.bounds[key][0] <= truth <= report.bounds[key][1] < report.bounds[key][0] + 5e-4

    windows = se.Windowed(se.Sliced(se.ScoreHistogram()), size=2, step=1, keep=None)
    windows.update(LABELS, np.where(halves, scores, PLAIN), time=DRAW[::-1] * 2, by={"half": halves})
    result = se.from_bytes(windows.to_bytes()).compute(at=2)
    assert result["half", 1]["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(LABELS[1::2], scores[1::2]), abs=1e-4
    )
    assert width(result["half", 1], "roc_auc") < 5e-4
    assert str(result["half", 0]) == str(se.ScoreHistogram().step(LABELS[::2], PLAIN[::2]))


@pytest.mark.parametrize(
    "scores", [PLAIN, sigmoid(LOGITS - 12), 0.5 + LOGITS / 1e6, PLAIN.round(2)], ids=range(4)
)
def test_ordinary_scores_keep_their_bits_and_grow_no_tree(scores):
    plain, adaptive = (
        in_batches(se.BinaryEvaluator(adaptive=is_on), LABELS, scores, size=10**5) for is_on in (False, True)
    )
    assert repr([adaptive.compute(), adaptive.compute().bounds]) == repr(
        [plain.compute(), plain.compute().bounds]
    )
    assert not read_state(adaptive)[Bins].trees


def test_a_tree_goes_once_the_bins_are_enough():
    plain, adaptive = (se.ScoreHistogram(max_bins=1024, adaptive=is_on) for is_on in (False, True))
    for histogram in (plain, adaptive):
        histogram.update(LABELS[:5000], SHAPES["tie"][:5000])
    assert read_state(adaptive)[Bins].trees
    for histogram in (plain, adaptive):
        histogram.update(LABELS, PLAIN)
    assert not read_state(adaptive)[Bins].trees
    assert adaptive.compute().bounds == plain.compute().bounds


def test_a_rare_fallback_score_has_a_small_tree_that_moves_no_result():
    scores = np.where(DRAW < 0.001, 0.3, PLAIN)
    plain, adaptive = (
        in_batches(se.ScoreHistogram(adaptive=is_on), LABELS, scores, size=10**5) for is_on in (False, True)
    )
    assert 0 < len(read_state(adaptive)[Bins].trees[0].lowest) < 100
    assert (adaptive.compute(), adaptive.compute().bounds) == (plain.compute(), plain.compute().bounds)


def test_curves_and_the_best_threshold_see_inside_a_cluster():
    found = []
    for settings in ({}, {"exact": True}, {"adaptive": False}):
        evaluator = in_batches(se.BinaryEvaluator(**settings), LABELS, SHAPES["cluster"], size=10**5)
        (fpr, tpr, _), best = evaluator.roc_curve(), evaluator.best_threshold("mcc")
        assert best["mcc"] == pytest.approx(
            metrics.matthews_corrcoef(LABELS, SHAPES["cluster"] >= best["threshold"]), abs=1e-12
        )
        found.append([metrics.auc(fpr, tpr), best["mcc"]])
    ours, exact, plain = np.array(found)
    assert np.abs(ours - exact).max() < 1e-3 < np.abs(plain - exact).min()


def test_a_crowded_top_with_rare_positives_is_tightened_though_the_auc_needs_no_help():
    labels, logits = model_scores(ROWS, positive_share=0.01)
    scores, top = sigmoid(logits), np.quantile(sigmoid(logits), 0.997)
    scores = np.where(scores > top, top + 1e-8 * scores, scores)
    plain, tight = (se.ScoreHistogram(adaptive=is_on).step(labels, scores) for is_on in (False, True))
    assert width(plain, "roc_auc") < 2e-4 < 5e-3 < width(plain, "average_precision")
    assert tight["average_precision"] == pytest.approx(
        metrics.average_precision_score(labels, scores), abs=1e-4
    )
    assert width(tight, "average_precision") < 5e-4


@pytest.mark.parametrize(
    "wrap", [lambda plain: plain, se.Resampled, se.Sliced], ids=["plain", "resampled", "sliced"]
)
@pytest.mark.parametrize("ours", [False, True])
def test_the_setting_blocks_no_merge_or_load_and_ours_holds(wrap, ours):
    def holding(adaptive, rows):
        accumulator = wrap(se.ScoreHistogram(max_bins=1024, adaptive=adaptive))
        by = {"by": {"all": 1}} if wrap is se.Sliced else {}
        accumulator.update(LABELS[rows], SHAPES["cluster"][rows], **by)
        return accumulator

    theirs, loaded = holding(not ours, slice(500)), holding(ours, slice(0))
    loaded.load_state_dict(theirs.state_dict())
    for accumulator in (loaded, holding(ours, slice(0)) + theirs):
        assert repr(accumulator) == repr(holding(ours, slice(0)))
        result = (accumulator + holding(True, slice(500, 20_000))).compute()
        report = result["all", 1] if wrap is se.Sliced else result
        assert report["count"] == 20_000
        assert (width(report, "roc_auc") < 0.01) == ours


def test_a_subclass_may_give_the_setting_another_default():
    class Plain(se.ScoreHistogram):
        def __init__(self, adaptive=False, **settings):
            super().__init__(adaptive=adaptive, **settings)

    for adaptive in (False, True):
        report = Plain(adaptive).copy().step(LABELS, SHAPES["tie"])
        assert (width(report, "roc_auc") < 0.01) == adaptive


SMALL = {
    "probability": (se.BinaryEvaluator(max_bins=5, **cases.BUDGETS), cases.PROBABILITY),
    "logit": (
        se.BinaryEvaluator(score_type="logit", max_bins=3, **cases.BUDGETS),
        cases.LOGIT,
    ),
    "classes": (se.MulticlassEvaluator(3, max_bins=4), cases.CLASSES),
    "tags": (se.MultilabelEvaluator(3, max_bins=4), cases.TAGS),
    "distribution": (Unlabelled(max_bins=3), cases.SCORES),
    "sliced": (ByScore(se.ScoreHistogram(max_bins=3)), cases.PROBABILITY),
    "windowed": (
        OverTime(se.ScoreHistogram(max_bins=3), size=3, step=1, keep=9),
        cases.PROBABILITY,
    ),
}


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(("template", "task"), SMALL.values(), ids=SMALL)
@more_examples(3)
@given(data=st.data())
def test_small_trees_have_true_bounds_and_survive_saving(template, task, data):
    laws.test_values_are_right_and_bounds_are_true.hypothesis.inner_test(template, task, data)
    laws.test_a_restored_accumulator_goes_on_as_the_original_would.hypothesis.inner_test(template, task, data)


@pytest.mark.usefixtures("tiny")
@more_examples(10)
@given(data=st.data(), max_bins=st.integers(3, 24), cut=cases.probabilities.filter(lambda cut: 0 <= cut <= 1))
def test_small_trees_bound_thresholds_drift_and_another_prevalence(data, max_bins, cut):
    rows = st.sampled_from(["absent", "whole", "fractional"]).flatmap(
        lambda kind: cases.rows_of(cases.PROBABILITY, cases.WEIGHTS[kind], 50)
    )
    sides = data.draw(rows), data.draw(rows)
    found = []
    for settings in ({"max_bins": max_bins}, {"exact": True}):
        one, other = (
            laws.add_somehow(data, se.BinaryEvaluator(**cases.BUDGETS, **settings), side) for side in sides
        )
        found.append([one.at_threshold(cut), one.compute(prevalence=0.2), se.drift(one, other, bins=4)])
    for report, truth in zip(*found, strict=True):
        if "too few to tell drift from chance" in " ".join(report.notes):
            continue
        assert_holds(report, truth)
        assert_close(report, {key: value for key, value in truth.items() if key not in report.bounds}, 1e-9)
