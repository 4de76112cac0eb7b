"""`Abstentions`: the rows for which a model gave no prediction, under `missing="wrong"`."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.errors import expect
from streameval.formulas.arithmetic import ratio
from streameval.formulas.class_rates import ClassPairs
from streameval.formulas.ragged import sum_by_group
from streameval.inputs.labels import NO_CLASS
from streameval.metrics import abstention  # noqa: F401  This registers `coverage`.
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.confusion import SparseConfusion


@dataclass(frozen=True, eq=False)
class Abstentions(Summary):
    """The weight of each true class's rows that had no prediction. Classes past the end had none."""

    name = "abstentions"
    stored = ("weights",)

    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def updated(self, rows: ClassPairs) -> Self:
        abstained = _take(rows, rows.prediction == NO_CLASS)
        weights = np.ones(len(abstained.truth)) if abstained.weights is None else abstained.weights
        return self.merged(self._summed(abstained.truth, weights))

    def merged(self, other: Self) -> Self:
        class_count = max(len(self.weights), len(other.weights))
        return replace(self, weights=self.by_class(class_count) + other.by_class(class_count))

    def renumbered(self, new_numbers: Array) -> Self:
        """Give class i the number `new_numbers[i]`. Classes that get the same number are merged."""
        return self._summed(new_numbers[: len(self.weights)], self.weights)

    def _summed(self, classes: Array, weights: Floats) -> Self:
        return replace(self, weights=sum_by_group(classes, weights, int(classes.max(initial=-1)) + 1))

    def by_class(self, class_count: int) -> Floats:
        """Return the weights of the first `class_count` classes, which must include all that have any."""
        return np.pad(self.weights, (0, class_count - len(self.weights)))

    def check(self, weight: float) -> None:
        expect((self.weights >= 0).all(), "its abstentions have a negative or missing weight")


class AnsweredConfusion(SparseConfusion):
    """The confusion matrix of the rows that had a prediction. The others are in `Abstentions`."""

    def updated(self, rows: ClassPairs) -> Self:
        return super().updated(_take(rows, rows.prediction != NO_CLASS))

    def check(self, weight: float | Floats) -> None:
        super().check(float(self.weights.sum()))  # The task checks the total of both summaries.


def _take(rows: ClassPairs, is_taken: Mask) -> ClassPairs:
    """Return some of the rows of one group."""
    truth, weights = rows.truth[is_taken], None if rows.weights is None else rows.weights[is_taken]
    return ClassPairs(truth, rows.prediction[is_taken], weights, np.array([0, len(truth)]))


def coverage_report(answered: float, abstained: float) -> Report:
    """Return `coverage` and a note on it, given the weights of the rows with and without a prediction."""
    notes = ["Some rows had no prediction, and count as wrong. coverage is the share that had one."]
    return Report({"coverage": ratio(answered, answered + abstained)}, notes=notes if abstained else [])
