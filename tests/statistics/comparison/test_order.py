"""A verdict depends on the rows, and not on their order, their shards or the order of the models."""

import numpy as np
import pytest
from scipy import stats

import streameval as se
from streameval._tuning import TUNING
from streameval.statistics.comparison import distinct_rows
from tests.checks import filled, model_scores, sigmoid

ROWS = 6000
LABELS, LOGITS = model_scores(ROWS)
NOISY = LOGITS + np.random.default_rng(1).normal(size=(5, ROWS))
SMOOTH, IS_CROWDED = sigmoid(NOISY), np.arange(ROWS) % 5 < 3
THREE = np.where(np.arange(ROWS) % 4, LABELS, 2)
CASES = {
    "smooth": (se.BinaryEvaluator(), LABELS, SMOOTH, None),
    "rounded": (se.BinaryEvaluator(), LABELS, SMOOTH.round(1).clip(0.01, 0.99), None),
    "tied": (se.BinaryEvaluator(), LABELS, np.where(IS_CROWDED, 0.3, SMOOTH), None),
    "weighted": (se.BinaryEvaluator(), LABELS, SMOOTH, 0.5 + np.arange(ROWS) % 4),
    "named": (
        se.BinaryEvaluator(score_type="logit", pos_label="a"),
        np.array(["b", "a"])[LABELS],
        NOISY,
        None,
    ),
    "labels": (
        se.ConfusionMatrix(),
        np.array([*"abc"])[THREE],
        np.array([*"abc"])[(3 * SMOOTH).astype(int)],
        None,
    ),
}


@pytest.fixture
def few_kept(monkeypatch):
    """Make 6,000 rows take the path of millions."""
    monkeypatch.setattr(TUNING, "max_kept_scores", 1000)
    monkeypatch.setattr(distinct_rows, "MAX_DISTINCT_ROWS", 4000)


def compared(case, parts, models=(0, 1)):
    template, labels, outputs, weights = CASES[case]
    shards = [se.Compared(template, [f"m{model}" for model in models], groups=8) for _ in parts]
    for shard, rows in zip(shards, parts, strict=True):
        batch = {f"m{model}": outputs[model][rows] for model in models}
        shard.update(labels[rows], batch, None if weights is None else weights[rows])
    return se.merge(se.from_bytes(shard.to_bytes()) for shard in shards).compute()


def p_values(result, model):
    return {key: result.difference(key, model).p_value for key in result[model].intervals}


def delong_error(labels, first, second):
    """Work out the standard error of a paired difference by midranks, with none of streameval's code."""
    variance = 0
    for side in (labels == 1, labels == 0):
        placed = [stats.rankdata(scores)[side] - stats.rankdata(scores[side]) for scores in (first, second)]
        variance += np.var((placed[0] - placed[1]) / (~side).sum(), ddof=1) / side.sum()
    return np.sqrt(variance)


@pytest.mark.usefixtures("few_kept")
@pytest.mark.parametrize("case", CASES)
def test_every_p_value_is_the_same_in_any_order_and_sharding(case):
    expected = p_values(compared(case, [np.arange(ROWS)]), "m1")
    assert sum(0.001 < p < 0.999 for p in expected.values()) > 2
    shuffled = np.random.default_rng(0).permutation(ROWS)
    for parts in ([np.lexsort((SMOOTH[0], LABELS))], np.split(shuffled, [3, 500, 2500])):
        assert p_values(compared(case, parts), "m1") == pytest.approx(expected, rel=1e-6, nan_ok=True)


@pytest.mark.usefixtures("few_kept")
def test_the_order_of_the_models_and_their_number_move_no_standard_error():
    whole = [np.arange(ROWS)]
    two, swapped = compared("smooth", whole), compared("smooth", whole, (1, 0))
    assert p_values(swapped, "m0") == pytest.approx(p_values(two, "m1"), nan_ok=True)
    four_times = {key: min(4 * p, 1) for key, p in p_values(two, "m1").items()}
    for models in [(0, 1, 2, 3, 4), (0, 4, 2, 1, 3)]:
        assert p_values(compared("smooth", whole, models), "m1") == pytest.approx(four_times, nan_ok=True)


@pytest.mark.usefixtures("few_kept")
def test_vectors_of_scores_give_one_p_value_in_either_order_of_the_models():
    outputs = {name: np.transpose([1 - SMOOTH[at], SMOOTH[at]]) for at, name in enumerate("ab")}
    forth, back = (
        se.Compared(se.MulticlassEvaluator(2), list(names), 8).step(LABELS, outputs) for names in ("ab", "ba")
    )
    assert p_values(forth, "b") == pytest.approx(p_values(back, "a"), nan_ok=True)


@pytest.mark.parametrize(("shape", "tolerance"), [("smooth", 0.02), ("tied", 0.02), ("clustered", 0.4)])
def test_past_the_kept_rows_the_aucs_standard_error_is_delongs(shape, tolerance):
    labels, logits = model_scores(120_000)
    noisy, is_crowded = (
        logits + np.random.default_rng(1).normal(size=(2, 120_000)),
        np.arange(120_000) % 5 < 3,
    )
    crowd = {"smooth": sigmoid(noisy), "tied": 0.3, "clustered": 0.3 + 1e-7 * noisy}[shape]
    old, new = np.where(is_crowded, crowd, sigmoid(noisy))
    found = (
        se.Compared(se.ScoreHistogram(), ["old", "new"]).step(labels, {"old": old, "new": new}).difference()
    )
    slack = 3e-4 * (shape != "smooth")  # The bounds widen the interval.
    half_width = 1.96 * delong_error(labels, old, new)
    assert (
        (1 - tolerance) * half_width
        < (found.high - found.low) / 2
        < (1 + tolerance) * half_width + slack + 1e-4
    )


@pytest.mark.parametrize("adaptive", [True, False])
def test_a_model_with_the_same_ranking_is_never_called_better(adaptive):
    labels, logits = model_scores(200_000)
    squeezed = np.interp(logits, [-20, -1.5, 1.5, 20], [0, 0.3, 0.3 + 1e-7, 1])
    pair = se.Compared(se.ScoreHistogram(adaptive=adaptive), ["squeezed", "spread"])
    result = filled(pair, labels, {"squeezed": squeezed, "spread": sigmoid(logits)}).compute()
    assert result.difference().verdict == "unclear"
    assert (abs(result.difference().value) < 1e-4) == adaptive


@pytest.mark.usefixtures("few_kept")
def test_one_row_that_outweighs_its_class_gives_no_verdict():
    weights = np.where(np.arange(ROWS) == 0, 1e100, 1)
    pair = se.Compared(se.ScoreHistogram(), ["a", "b"])
    assert pair.step(LABELS, {"a": SMOOTH[0], "b": SMOOTH[1]}, weights).difference().verdict == "unclear"
