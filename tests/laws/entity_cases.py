"""The cases of the laws for `EntityEvaluator` and `Collection`, with entities found by a plain loop."""

import math
from collections import Counter

from hypothesis import strategies as st

import streameval as se
from streameval.evaluators.collection import Collection
from streameval.evaluators.entities import EntityEvaluator
from tests.laws.task import Task

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def entities_in(tags, *, strict):
    """Return each entity's type, start and stop. If `strict`, only B- begins one."""
    found = []
    for position, tag in enumerate(tags):
        if tag[0] == "I" and found and (found[-1][0], found[-1][2]) == (tag[2:], position):
            found[-1] = (tag[2:], found[-1][1], position + 1)
        elif tag[0] == "B" or (tag[0] == "I" and not strict):
            found.append((tag[2:], position, position + 1))
    return set(found)


def share(part, whole):
    return part / whole if whole else math.nan


def entity_metrics(rows, *, strict=False):
    true, predicted, right, totals = Counter(), Counter(), Counter(), Counter()
    for true_tags, predicted_tags, weight in rows:
        pairs = [pair for pair in zip(true_tags, predicted_tags, strict=True) if pair[0] != -100]
        sides = [[TAGS[pair[side]] if strict else pair[side] for pair in pairs] for side in (0, 1)]
        ours, theirs = (entities_in(tags, strict=strict) for tags in sides)
        for counter, entities in ((true, ours), (predicted, theirs), (right, ours & theirs)):
            for kind, _, _ in entities:
                counter[kind] += weight
        totals.update(tokens=weight * len(pairs), right=weight * sum(one == other for one, other in pairs))
        totals.update(weight=weight, perfect=weight * (sides[0] == sides[1]))
    scores = [2 * right[kind] / size for kind, size in (true + predicted).items()]
    return {
        "precision_micro": share(right.total(), predicted.total()),
        "recall_micro": share(right.total(), true.total()),
        "f1_micro": share(2 * right.total(), true.total() + predicted.total()),
        "f1_macro": share(sum(scores), len(scores)),
        "accuracy": share(totals["right"], totals["tokens"]),
        "sentence_accuracy": share(totals["perfect"], totals["weight"]),
    }


def sentences(tags):
    return st.lists(st.sampled_from(tags), min_size=4, max_size=4)


WORDS = Task(
    st.tuples(sentences(TAGS), sentences(TAGS)),
    [(["O"] * 4, ["O"] * 3), (["O", "O", "PER", "O"], ["O"] * 4), (None, ["O"] * 4)],
    entity_metrics,
)
NUMBERS = Task(
    st.tuples(sentences([0, 1, 2, 3, 4, -100]), sentences(range(5))),
    [([0] * 4, [0, 0, 0, 5]), ([0] * 4, [0, 0, 0, -100]), ([0, 0, 0.5, 0], [0] * 4)],
    lambda rows: entity_metrics(rows, strict=True),
)
ENTITY_CASES = {
    "entities": (EntityEvaluator(), WORDS),
    "entities-numbered": (EntityEvaluator("IOB2", classes=TAGS), NUMBERS),
}


class SameRows(Collection):
    """Every member gets the same rows. Its result is its first member's, and `parts` has them all."""

    def update(self, y_true, y_score, sample_weight=None):
        super().update(dict.fromkeys(("first", "second"), (y_true, y_score, sample_weight)))

    def parts(self):
        return {name: self.member(name) for name in ("first", "second")}

    def compute(self):
        return self.member("first").compute()


def collection_of(first: se.Accumulator, second: se.Accumulator):
    return SameRows({"first": first, "second": second})
