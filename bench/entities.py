"""Speed of EntityEvaluator."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from seqeval.metrics import classification_report, f1_score
from seqeval.scheme import IOB2

import streameval as se
from bench.measure import Row, batches, evaluate, race

TAGS = np.array(
    ["O", *(f"{prefix}-{kind}" for kind in ("PER", "ORG", "LOC", "MISC") for prefix in "BI")], object
)


def tagged(sentences: int) -> tuple[list[list[str]], list[list[str]]]:
    """True and predicted tags like those of CoNLL-2003: 15 tokens to a sentence, of which 5 in 6 are O."""
    random = np.random.default_rng(0)
    edges = random.integers(1, 30, sentences).cumsum()
    true = np.where(random.random(edges[-1]) < 0.12, 1 + 2 * random.integers(4, size=edges[-1]), 0)
    continues = (true[:-1] > 0) & (random.random(len(true) - 1) < 0.45)
    true[1:][continues] = true[:-1][continues] + 1
    predicted = np.where(random.random(len(true)) < 0.02, random.integers(len(TAGS), size=len(true)), true)
    y_true, y_pred = ([*map(list, np.split(TAGS[numbers], edges[:-1]))] for numbers in (true, predicted))
    return y_true, y_pred


def all_rows() -> Iterator[Row]:
    y_true, y_pred = tagged(20_000)
    whole, stream = [(y_true, y_pred)], batches(256, y_true, y_pred)

    def ours(batches: list, scheme: str | None = None) -> float:
        return evaluate(se.EntityEvaluator(scheme), batches)["f1_micro"]

    def f1(**strict: object) -> float:
        return f1_score(y_true, y_pred, **strict)

    strict_f1 = partial(f1, mode="strict", scheme=IOB2)
    np.testing.assert_allclose([ours(stream), ours(stream, "IOB2")], [f1(), strict_f1()], rtol=1e-12)
    yield race("Entities of 20,000 sentences", partial(ours, whole), "seqeval, F1 alone", f1, 10)
    report = partial(classification_report, y_true, y_pred)
    yield race("The same in batches of 256", partial(ours, stream), "seqeval, its report", report, 10, 3)
    work = 'The same with `scheme="IOB2"`'
    yield race(work, partial(ours, stream, "IOB2"), "seqeval, strict F1 alone", strict_f1, 10, 3)
