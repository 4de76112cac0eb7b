"""Which accumulators hold the same rows, and which only look alike."""

import numpy as np
import pytest
from scipy.special import softmax

import streameval as se
from streameval.core.duplicates import duplicate_groups, fingerprint
from tests.checks import filled, model_scores, sigmoid
from tests.laws.subjects import Total


def binary(rows, seed):
    labels, logits = model_scores(rows, seed)
    return {"y_true": labels, "y_score": sigmoid(logits)}


def classes(rows, seed):
    random = np.random.default_rng(seed)
    return {"y_true": random.integers(3, size=rows), "y_score": random.dirichlet([1] * 3, rows)}


def tags(rows, seed):
    return classes(rows, seed) | {"y_true": np.random.default_rng(seed).integers(2, size=(rows, 3))}


def grouped(*names):
    def batch(rows, seed):
        group = np.arange(rows) % 3
        return binary(rows, seed) | {name: {"g": group} if name == "by" else group for name in names}

    return batch


def two_models(rows, seed):
    batch = binary(rows, seed)
    return batch | {"y_score": {"a": batch["y_score"], "b": batch["y_score"] ** 2}}


WITH_SCORES = {
    "binned": (se.BinaryEvaluator(max_bins=100), binary),
    "exact": (se.BinaryEvaluator(exact=True), binary),
    "spilled": (se.BinaryEvaluator(exact=True, max_memory="10kB"), binary),
    "weighted": (se.BinaryEvaluator(), grouped("sample_weight")),
    "loss": (se.LogLoss(), binary),
    "class loss": (se.LogLoss(3), classes),
    "multiclass": (se.MulticlassEvaluator(3), classes),
    "no curves": (se.MulticlassEvaluator(3, curves=False), classes),
    "multilabel": (se.MultilabelEvaluator(3), tags),
    "ranking": (se.RankingEvaluator(), grouped("query_id")),
    "sliced": (se.Sliced(se.BinaryEvaluator()), grouped("by")),
    "windowed": (se.Windowed(se.BinaryEvaluator(), 1, None), grouped("time")),
    "windowed loss": (se.Windowed(se.LogLoss(), 1, None), grouped("time")),
    "compared": (se.Compared(se.BinaryEvaluator(), ["a", "b"]), two_models),
}


@pytest.mark.parametrize("rows", [20, 20_000])
@pytest.mark.parametrize(("template", "batch"), WITH_SCORES.values(), ids=WITH_SCORES)
def test_a_saved_copy_is_found_among_other_shards(template, batch, rows):
    first, second = (filled(template.fresh(), **batch(rows, seed)) for seed in (0, 1))
    parts = [first, template.fresh(), second, se.from_bytes(first.to_bytes()), template.fresh()]
    assert duplicate_groups(iter(parts)) == duplicate_groups(map(fingerprint, parts)) == [[0, 3]]


def test_the_order_and_the_batches_of_the_rows_do_not_hide_a_copy():
    labels, scores = binary(500, 0).values()
    backwards = filled(se.BinaryEvaluator(), labels[:99:-1], scores[:99:-1])
    backwards.compute()
    backwards.update(labels[:100], scores[:100])
    assert duplicate_groups([filled(se.BinaryEvaluator(), labels, scores), backwards]) == [[0, 1]]


def test_a_few_rows_with_a_tie_are_enough():
    small = filled(se.BinaryEvaluator(), [0, 1, 0, 1, 1, 0], [0.1, 0.8, 0.3, 0.6, 0.8, 0.2])
    assert duplicate_groups([small, small.copy()]) == [[0, 1]]


@pytest.mark.parametrize("template", [se.ConfusionMatrix(), se.BinaryEvaluator(), se.LogLoss()], ids=repr)
def test_shards_of_hard_predictions_that_match_by_chance_are_spared(template):
    random, labels = np.random.default_rng(0), np.arange(40) % 2
    shards = [filled(template.fresh(), labels, labels ^ (random.random(40) < 0.1)) for _ in range(60)]
    assert len({shard.to_bytes() for shard in shards}) < 50
    assert duplicate_groups(shards) == []


def test_counts_are_a_copy_once_they_are_too_many_to_match_by_chance():
    random = np.random.default_rng(0)
    large = filled(se.ConfusionMatrix(), *random.integers(10, size=(2, 1000)))
    small = filled(se.ConfusionMatrix(), *random.integers(2, size=(2, 200)))
    assert duplicate_groups([large, small, large, small]) == [[0, 2]]
    assert duplicate_groups([small] * 8) == [[*range(8)]]


LABELS = np.arange(600) % 2


@pytest.mark.parametrize(
    ("template", "scores"),
    [
        (se.BinaryEvaluator(), np.full(600, 0.4871)),
        (se.BinaryEvaluator(exact=True), 0.1 + 0.8 * LABELS),
        (se.LogLoss(), np.full(600, 0.4871)),
        (se.LogLoss(), 0.1 + 0.8 * LABELS),
        (se.LogLoss(3), np.full((600, 3), 1 / 3)),
        (se.LogLoss(3), softmax(2 * np.eye(3), axis=1)[LABELS]),
        (se.MulticlassEvaluator(3, curves=False), np.tile([0.5, 0.3, 0.2], (600, 1))),
        (se.MulticlassEvaluator(3), np.tile([0.5, 0.3, 0.2], (600, 1))),
        (se.ConfusionMatrix(), LABELS),
        (Total(), LABELS),
    ],
)
def test_stratified_shards_of_a_constant_or_a_perfect_model_are_spared(template, scores):
    shards = [filled(template.fresh(), LABELS[rows], scores[rows]) for rows in np.arange(600).reshape(6, 100)]
    assert len({shard.to_bytes() for shard in shards}) == 1
    assert duplicate_groups(shards) == []
