"""`EntityEvaluator` agrees with seqeval on any tags, in any batches and shards."""

from itertools import pairwise, product

import numpy as np
import pytest

import streameval as se
from tests.checks import assert_close, filled

metrics = pytest.importorskip("seqeval.metrics")
schemes = pytest.importorskip("seqeval.scheme")

PREFIXES = {None: "BIES", "IOB1": "BI", "IOB2": "BI", "IOE2": "IE", "IOBES": "BIES", "BILOU": "BILU"}


def tags_of(scheme, types):
    return ["O", *(f"{prefix}-{kind}" for prefix in PREFIXES[scheme] for kind in types)]


def assert_agrees(evaluator, true, predicted, scheme):
    strict = {} if scheme is None else {"mode": "strict", "scheme": getattr(schemes, scheme)}
    expected = metrics.classification_report(true, predicted, output_dict=True, zero_division=0, **strict)
    ours = {f"{average} avg": (evaluator.compute(), f"_{average}") for average in ("micro", "macro")}
    ours |= {kind: (report, "") for kind, report in evaluator.per_class().items()}
    assert ours.keys() == expected.keys() - {"weighted avg"}
    for name, (report, suffix) in ours.items():
        rates = [report[key + suffix] for key in ("precision", "recall", "f1")]
        found = [*np.nan_to_num(rates), report["entities" if suffix else "support"]]  # Its 0 is our nan.
        assert found == pytest.approx([*expected[name].values()], abs=1e-12)
    assert_close(evaluator.compute(), {"accuracy": metrics.accuracy_score(true, predicted)})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scheme", PREFIXES)
def test_random_tags_agree_in_any_batches_and_shards(scheme, seed):
    random, tags = np.random.default_rng(seed), tags_of(scheme, ["PER", "from-city", "to-city"][: seed + 1])
    true = [random.choice(tags, length).tolist() for length in random.integers(9, size=150)]
    predicted = [[tag if random.random() < 0.7 else str(random.choice(tags)) for tag in row] for row in true]
    shards, order = [se.EntityEvaluator(scheme) for _ in range(4)], random.permutation(len(true))
    for start, stop in pairwise([0, *sorted(random.integers(len(true), size=20)), len(true)]):
        rows = order[start:stop]
        shards[random.integers(4)].update([true[row] for row in rows], [predicted[row] for row in rows])
    assert_agrees(se.merge(se.from_bytes(shard.to_bytes()) for shard in shards), true, predicted, scheme)


@pytest.mark.parametrize("scheme", PREFIXES)
def test_every_sentence_of_three_tags_agrees(scheme):
    true = [*map(list, product(tags_of(scheme, ["A", "B"]), repeat=3))]
    predicted = true[1:] + true[:1]
    assert_agrees(filled(se.EntityEvaluator(scheme), true, predicted), true, predicted, scheme)
