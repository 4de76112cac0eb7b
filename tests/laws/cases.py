"""The accumulators under test. One line in CASES makes one obey every law."""

import math
from functools import cache, partial

import numpy as np
from hypothesis import strategies as st

import streameval as se
from streameval.integrations.on_device import OnDevice
from tests import brute_force
from tests.laws.entity_cases import ENTITY_CASES, collection_of, share
from tests.laws.measurement_cases import MEASUREMENT_CASES
from tests.laws.ranking_cases import RANKING_CASES
from tests.laws.task import Task
from tests.laws.wrapper_cases import ByScore, OverTime, Twice, Unlabelled


def crowded(values):
    """Close neighbours of a few values, so that bins are mixed and their edges are hit."""
    return st.builds(
        lambda value, steps: value + steps * math.ulp(value), st.sampled_from(values), st.integers(-4, 4)
    )


probabilities = st.one_of(
    st.sampled_from([0.0, -0.0, 5e-324, 1e-310, 1e-45, 0.2, 0.5, 1.0, 1.00001, -1e-4, 1 - 2**-53]),
    crowded([0.0, 0.25, 0.3, 0.5, 0.75, 1.0]),
    st.floats(0, 1, width=32),
    st.floats(0, 1),
)
reals = st.one_of(
    st.sampled_from([-math.inf, math.inf, 0.0, -0.0, 5e-324, -5e-324, 1.7e308, -1.7e308, 2.0, -2.0]),
    crowded([-1.0, 0.0, 3.0]),
    st.floats(-50, 50, width=32),
    st.floats(allow_nan=False),
)


BUDGETS = {"at_fpr": 0.25, "at_top": 0.377}


def binary(scores, threshold=None, logits=None, labels=(0, 1)):
    def truth(rows):
        rows = [(labels.index(y), s, w) for y, s, w in rows if y in labels[:2]]
        return (
            brute_force.curve_metrics(rows)
            | brute_force.budget_metrics(rows, *BUDGETS.values())
            | ({} if threshold is None else brute_force.threshold_metrics(rows, threshold))
            | ({} if logits is None else brute_force.loss_metrics(rows, logits))
        )

    bad = [(labels[1], math.nan), (0.5, 0.5), (None, 0.5), (labels[0], "text")]
    return Task(st.tuples(st.sampled_from(labels), scores), bad, truth)


def hard(labels, truth):
    return Task(st.tuples(*[st.sampled_from(labels)] * 2), [(labels[0], 0.5), (None, labels[0])], truth)


def triples(values):
    return st.lists(values, min_size=3, max_size=3)


def multiclass(scores, logits, ignored=None):
    bad = [(0, [math.nan, 0.5, 0.5]), (3, [0, 0, 1]), (None, [0, 0, 1]), (0, [math.inf, math.inf, 0])]
    truth = partial(brute_force.multiclass_metrics, width=3, logits=logits, ignored=ignored)
    return Task(st.tuples(st.integers(0, 2), scores), bad, truth)


def multilabel(cells, scores, threshold, logits, ignored=None):
    bad = [([0, 1, 2], [0.5] * 3), ([0, 1, 1], [0.5, math.nan, 0.5])]
    truth = partial(
        brute_force.multilabel_metrics, width=3, threshold=threshold, logits=logits, ignored=ignored
    )
    return Task(st.tuples(triples(st.sampled_from(cells)), triples(scores)), bad, truth)


distributions = st.builds(
    lambda p, part: [p, (1 - p) * part, (1 - p) * (1 - part)],
    probabilities,
    st.sampled_from([0, 0.25, 0.5, 0.9]),
).flatmap(st.permutations)
# Whole logits: rows then tie exactly or differ clearly, so rounding cannot reorder them.
logit_rows = triples(st.sampled_from([-2.0, -1.0, -0.0, 0.0, 1.0, 3.0, 800.0, -math.inf, math.inf])).filter(
    lambda row: row.count(math.inf) < 2 and max(row) > -math.inf
)

CLASSES = multiclass(distributions, logits=False)
CLASS_LOGITS = multiclass(logit_rows, logits=True)
PADDED = multiclass(logit_rows, logits=True, ignored=2)
TAGS = multilabel([0, 1], probabilities, threshold=0.5, logits=False)
PARTLY_TAGGED = multilabel([0, 1, -1], reals, threshold=0, logits=True, ignored=-1)
PROBABILITY = binary(probabilities, threshold=0.5, logits=False)
LOGIT = binary(reals, threshold=0, logits=True)
RAW = binary(reals)
NAMED = binary(probabilities, threshold=0.3, logits=False, labels=("ham", "spam", "pad"))
SCORES, WIDE_SCORES = (
    Task(st.tuples(st.just(0), scores), [(0, math.nan), (0, "text")], brute_force.score_metrics)
    for scores in (probabilities, st.floats(-50, 50) | st.sampled_from([math.inf, -math.inf, 2.0]))
)
ANIMALS = hard(["cat", "dog", "emu", "fox"], brute_force.class_metrics)
DIGITS = hard([0, 1, 2, 3], lambda rows: brute_force.class_metrics(rows, ignored=3))
YES_NO = hard(
    ["no", "yes"],
    lambda rows: brute_force.threshold_metrics([(y == "yes", p == "yes", w) for y, p, w in rows], 1),
)
ABSTAINING = Task(
    st.tuples(st.sampled_from([0, 1, 2]), st.sampled_from([0, 1, 2, None])),
    [(0, 0.5), (None, 0)],
    lambda rows: {
        "accuracy": share(sum(w for y, p, w in rows if y == p), sum(w for _, _, w in rows)),
        "coverage": share(sum(w for _, p, w in rows if p is not None), sum(w for _, _, w in rows)),
    },
)

CASES = {
    "evaluator": (se.BinaryEvaluator(), PROBABILITY),
    "evaluator-3-bins": (se.BinaryEvaluator(max_bins=3, beta=2, **BUDGETS), PROBABILITY),
    "evaluator-logits": (se.BinaryEvaluator(score_type="logit", max_bins=6, **BUDGETS), LOGIT),
    "evaluator-named": (
        se.BinaryEvaluator(threshold=0.3, max_bins=9, pos_label="spam", ignore_label="pad"),
        NAMED,
    ),
    "evaluator-exact": (se.BinaryEvaluator(exact=True, **BUDGETS), PROBABILITY),
    "evaluator-exact-raw": (se.BinaryEvaluator(score_type="raw", exact=True, **BUDGETS), RAW),
    "multiclass": (se.MulticlassEvaluator(3, max_bins=5, top_k=[1, 2]), CLASSES),
    "multiclass-exact": (se.MulticlassEvaluator(3, exact=True), CLASSES),
    "multiclass-logits": (se.MulticlassEvaluator(3, score_type="logit", top_k=[2]), CLASS_LOGITS),
    "multiclass-no-curves": (
        se.MulticlassEvaluator(3, score_type="logit", curves=False, ignore_label=2),
        PADDED,
    ),
    "multilabel": (se.MultilabelEvaluator(3, max_bins=5), TAGS),
    "multilabel-exact": (
        se.MultilabelEvaluator(3, score_type="logit", exact=True, ignore_label=-1),
        PARTLY_TAGGED,
    ),
    "multiclass-options": (se.MulticlassEvaluator(3, max_bins=5, beta=2, ordinal=True, micro=True), CLASSES),
    "multilabel-thresholds": (
        se.MultilabelEvaluator(3, threshold=[0.25, 0.5, 0.75], beta=2),
        multilabel([0, 1], probabilities, threshold=[0.25, 0.5, 0.75], logits=False),
    ),
    "matrix-ordinal": (se.ConfusionMatrix(4, ignore_label=3, ordinal=True, beta=2), DIGITS),
    "log-loss-classes": (se.LogLoss(3), CLASSES),
    "histogram": (se.ScoreHistogram(max_bins=7), PROBABILITY),
    "histogram-raw": (se.ScoreHistogram(score_type="raw", max_bins=4), RAW),
    "buffer": (se.ScoreBuffer(), RAW),
    "buffer-spilling": (se.ScoreBuffer(max_memory=40), RAW),
    "evaluator-spilling": (se.BinaryEvaluator(exact=True, max_memory="100B", **BUDGETS), PROBABILITY),
    "log-loss": (se.LogLoss(), PROBABILITY),
    "log-loss-logits": (se.LogLoss(score_type="logit"), LOGIT),
    "matrix-learning": (se.ConfusionMatrix(), ANIMALS),
    "matrix-classes": (se.ConfusionMatrix(5, ignore_label=3), DIGITS),
    "matrix-binary": (se.ConfusionMatrix(pos_label="yes"), YES_NO),
    "distribution": (Unlabelled(max_bins=5), SCORES),
    "distribution-logits": (Unlabelled(score_type="logit"), WIDE_SCORES),
    "sliced": (ByScore(se.BinaryEvaluator(max_bins=3)), PROBABILITY),
    "sliced-logits": (ByScore(se.BinaryEvaluator(score_type="logit", max_bins=6, **BUDGETS)), LOGIT),
    "windowed-slices-binned": (
        OverTime(se.Sliced(se.ScoreHistogram(max_bins=4)), size=3, step=1, keep=9),
        PROBABILITY,
    ),
    "sliced-multiclass": (ByScore(se.MulticlassEvaluator(3, max_bins=5)), CLASSES),
    "windowed": (OverTime(se.BinaryEvaluator(exact=True), size=3, step=1, keep=None), PROBABILITY),
    "windowed-named": (
        OverTime(
            se.BinaryEvaluator(threshold=0.3, pos_label="spam", ignore_label="pad"), size=3, step=1, keep=9
        ),
        NAMED,
    ),
    "windowed-slices": (OverTime(se.Sliced(se.ConfusionMatrix()), size=3, step=1, keep=9), ANIMALS),
    "sliced-windows": (ByScore(se.Windowed(se.LogLoss(), size=3, step=1, keep=9)), PROBABILITY),
    "resampled": (se.Resampled(se.BinaryEvaluator(max_bins=5), groups=3), PROBABILITY),
    "resampled-matrix": (se.Resampled(se.ConfusionMatrix(), groups=3), ANIMALS),
    "compared": (Twice(se.LogLoss(), ["a", "b"], groups=2), PROBABILITY),
    "on-device": (OnDevice(se.BinaryEvaluator(max_bins=5)), PROBABILITY),
    "matrix-abstaining": (se.ConfusionMatrix(missing="wrong"), ABSTAINING),
    "collection": (collection_of(se.BinaryEvaluator(max_bins=5), se.LogLoss()), PROBABILITY),
    **ENTITY_CASES,
    **RANKING_CASES,
    **MEASUREMENT_CASES,
}

WEIGHTS = {
    "absent": st.just(1),
    "whole": st.one_of(st.integers(0, 4), st.sampled_from([1, 2**40])),
    "fractional": st.one_of(st.sampled_from([0, 0.1, 1]), st.floats(1e-3, 10)),
    "huge": st.sampled_from([0, 1e299, 3e300, 1e305]),
    "subnormal": st.sampled_from([0, 5e-324, 1.5e-323, 1e-320]),
    "far apart": st.sampled_from([1e-100, 1e-20, 0.5, 1, 1e17, 1e100]),
}


def rows_of(task, weights, max_size=30):
    return _rows_of(task.pairs, weights, max_size)


@cache  # Hypothesis inspects and validates each new strategy, which takes longer than a draw.
def _rows_of(pairs, weights, max_size):
    row = st.tuples(pairs, weights).map(lambda drawn: (*drawn[0], drawn[1]))
    return st.integers(0, max_size).flatmap(lambda size: st.lists(row, min_size=size, max_size=size))


def as_list(values):
    return list(values)


def as_strided(values):
    return np.array(values[::-1]).repeat(2, axis=0)[::-2]


def as_narrowest(values):
    array = np.array(values)
    if array.dtype.kind in "if":
        with np.errstate(all="ignore"):
            if (array.astype(np.float32) == array).all():
                return array.astype(np.float32)
    return array


CONTAINERS = [as_list, np.array, as_strided, as_narrowest]
