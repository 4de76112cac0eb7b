"""Costs, F-beta and a threshold for each label."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import streameval as se
from tests.checks import assert_close, filled, in_shards, model_scores, more_examples, sigmoid

RANDOM = np.random.default_rng(0)
MARKS = (RANDOM.random((3000, 3)) < [0.5, 0.1, 0.02]).astype(int)
SCORES = sigmoid(RANDOM.normal(size=MARKS.shape) + 2 * MARKS - [0, 2, 4]).astype(np.float32)
WEIGHTS = RANDOM.random(3000)
ROWS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 9), st.integers(1, 3)), min_size=1, max_size=20)
COSTS = st.dictionaries(st.sampled_from(["fp", "fn", "tp", "tn"]), st.integers(-3, 10), min_size=1)


@more_examples(20)
@given(rows=ROWS, cost=COSTS, max_bins=st.sampled_from([3, 99]))
def test_the_cheapest_threshold_is_that_of_brute_force(rows, cost, max_bins):
    def cost_at(cut):
        return sum(w * cost.get([["tn", "fp"], ["fn", "tp"]][y][s >= cut], 0) for y, s, w in rows)

    evaluator = filled(se.BinaryEvaluator(score_type="raw", max_bins=max_bins), *zip(*rows, strict=True))
    best, least = evaluator.best_threshold(cost=cost), min(map(cost_at, range(11)))
    assert (
        best["cost"]
        == cost_at(best["threshold"])
        == min(map(cost_at, evaluator.roc_curve().thresholds.tolist()))
    )
    assert best["cost"] - least <= 0.005 * abs(best["cost"]) or "crowded bin" in best.notes[-1]


def test_a_cost_obeys_limits_and_another_class_balance():
    labels, logits = model_scores(2000)
    plain, cost = filled(se.BinaryEvaluator(), labels, sigmoid(logits)), {"fp": 1, "fn": 10}
    assert plain.best_threshold(cost=cost, max_fpr=0.1)["fpr"] <= 0.1 < plain.best_threshold(cost=cost)["fpr"]
    weights = np.where(labels, 0.01 / labels.mean(), 0.99 / (1 - labels.mean()))
    expected = filled(plain.fresh(), labels, sigmoid(logits), weights).best_threshold(cost=cost)
    assert_close(plain.best_threshold(cost=cost, prevalence=0.01), expected, 1e-9)


def test_f_beta_is_scikit_learns_and_can_be_maximized():
    labels, scores = MARKS[:300, 0], SCORES[:300, 0]
    evaluator = filled(se.BinaryEvaluator(beta=[2, 0.5]), labels, scores, weights := WEIGHTS[:300])
    report, how = evaluator.compute(), {"sample_weight": weights}
    assert report["iou"] == pytest.approx(sk.jaccard_score(labels, scores >= 0.5, **how))
    for key, beta in {"f2": 2, "f0_5": 0.5}.items():
        assert report[key] == pytest.approx(sk.fbeta_score(labels, scores >= 0.5, beta=beta, **how))
        precision, recall, _ = sk.precision_recall_curve(labels, scores, **how)
        best = np.max((1 + beta**2) * precision * recall / (beta**2 * precision + recall))
        assert evaluator.best_threshold(key)[key] == pytest.approx(best)
    assert "f3" in evaluator.best_threshold("f3")
    assert se.higher_is_better("val_f0_5_macro")


@pytest.mark.parametrize("settings", [{"exact": True}, {"max_bins": 64}, {"max_bins": 64, "adaptive": True}])
def test_the_best_thresholds_give_the_f1_that_was_promised(settings):
    evaluator = in_shards(se.MultilabelEvaluator([*"abc"], **settings), MARKS, SCORES, WEIGHTS)
    cuts = json.loads(json.dumps(evaluator.best_thresholds()))
    tuned = filled(se.MultilabelEvaluator([*"abc"], threshold=cuts, **settings), MARKS, SCORES, WEIGHTS)
    found = [report["f1"] for report in tuned.per_class().values()]
    assert found == pytest.approx([evaluator.best_threshold(label)["f1"] for label in "abc"], abs=1e-12)
    assert found == pytest.approx(
        sk.f1_score(MARKS, np.array([*cuts.values()]) <= SCORES, average=None, sample_weight=WEIGHTS)
    )
    assert tuned.compute()["f1_macro"] > evaluator.compute()["f1_macro"] + 0.1
    low, high = tuned.compute().bounds["roc_auc_micro"]
    assert (
        low - 1e-12 <= sk.roc_auc_score(MARKS, SCORES, average="micro", sample_weight=WEIGHTS) <= high + 1e-12
    )


def test_each_class_of_a_multiclass_model_is_tuned_against_the_rest():
    labels, scores = np.arange(3000) % 3, RANDOM.dirichlet([1] * 3, 3000)
    evaluator = filled(se.MulticlassEvaluator(3, class_names=[*"abc"]), labels, scores)
    alone = (filled(se.BinaryEvaluator(), labels == at, scores[:, at]) for at in range(3))
    expected = [binary.best_threshold("precision", min_recall=0.5)["threshold"] for binary in alone]
    assert evaluator.best_thresholds("precision", min_recall=0.5) == dict(zip("abc", expected, strict=True))


def test_a_label_that_cannot_be_tuned_flags_nothing_with_a_warning():
    evaluator = filled(se.MultilabelEvaluator([*"abc"]), [[1, 0, 0], [0, 0, 1]], [[0.9] * 3, [0.1] * 3])
    with pytest.warns(RuntimeWarning, match="'b' and 'c'"):
        assert evaluator.best_thresholds(min_precision=0.9) == {"a": 0.9, "b": math.inf, "c": math.inf}


def test_thresholds_may_come_in_any_container():
    expected = se.MultilabelEvaluator(2, threshold=[0.25, 0.5])
    for threshold in (
        np.float32([0.25, 0.5]),
        {1: 0.5, 0: 0.25},
        {"0": 0.25, "1": 0.5},
        pd.Series({1: 0.5, 0: 0.25}),
    ):
        assert repr(se.MultilabelEvaluator(2, threshold=threshold).merge(expected)) == repr(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: se.MultilabelEvaluator(3, threshold=[0.1, 0.2]), "one for each of the 3 labels"),
        (lambda: se.MultilabelEvaluator([*"ab"], threshold={"a": 0.1, "c": 0.2}), "each of 'a' and 'b'"),
        (lambda: se.MultilabelEvaluator(2, threshold=[0.1, math.nan]), "threshold is nan"),
        (lambda: se.BinaryEvaluator(beta=0), "beta is 0"),
        (lambda: se.BinaryEvaluator().best_threshold(cost={"miss": 1}), "cost is"),
        (lambda: se.BinaryEvaluator().best_threshold("mcc", cost={"fp": 1}), "either maximize or cost"),
        (lambda: se.MultilabelEvaluator(2, curves=False).best_thresholds(), "curves=True"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(se.InputError, match=message):
        call()
