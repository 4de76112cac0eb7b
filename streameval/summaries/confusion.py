"""A confusion matrix as its occupied cells, so that memory does not grow with the square of the classes."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from streameval._types import Array, Floats
from streameval.errors import InputError, expect
from streameval.formulas.class_rates import ClassCounts, ordinal_kappas
from streameval.summaries.base import Summary, expect_weights
from streameval.summaries.class_rows import ClassRows

_MOST_CLASSES_IN_A_MATRIX = 1 << 15


class LabelRows(NamedTuple):
    """True and predicted class numbers."""

    truth: Array
    prediction: Array
    weights: Floats | None


@dataclass(frozen=True, eq=False)
class Cells(Summary):
    """Sorted by true class, then by predicted class, at 16 bytes a cell."""

    name = "cells"
    stored = ("truth", "prediction", "weights")

    truth: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    prediction: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def updated(self, rows: LabelRows | ClassRows) -> Self:
        return self.merged(self._of(rows.truth, rows.prediction, rows.weights))

    def merged(self, other: Self) -> Self:
        """The fewer cells go in among the others, which takes far less memory than a sort of both."""
        more, fewer = (self, other) if len(self.truth) >= len(other.truth) else (other, self)
        if not len(fewer.truth):
            return more
        at = more._codes().searchsorted(fewer._codes())
        is_new = (more.truth.take(at, mode="clip") != fewer.truth) | (
            more.prediction.take(at, mode="clip") != fewer.prediction
        )
        at += is_new.cumsum()
        at -= is_new
        is_old = np.ones(len(more.truth) + np.count_nonzero(is_new), bool)
        is_old[at[is_new]] = False
        columns = {name: np.zeros(len(is_old), getattr(self, name).dtype) for name in self.stored}
        for name, column in columns.items():
            column[is_old] = getattr(more, name)
            column[at] = getattr(fewer, name) + column[at] if name == "weights" else getattr(fewer, name)
        return replace(self, **columns)

    def _codes(self) -> Array:
        codes = self.truth.astype(np.int64)
        codes <<= 32
        codes |= self.prediction
        return codes

    def renumbered(self, numbers: Array) -> Self:
        if (numbers == np.arange(len(numbers))).all():
            return self
        return self._of(numbers[self.truth], numbers[self.prediction], self.weights)

    def _of(self, truth: Array, prediction: Array, weights: Floats | None) -> Self:
        width = int(prediction.max(initial=0)) + 1
        codes = truth.astype(np.int64) * width + prediction
        if codes.max(initial=0) <= 4 * len(codes):
            sums = np.bincount(codes, weights)
            codes = np.flatnonzero(sums)
            sums = sums[codes]
        elif weights is None:
            codes, sums = np.unique(codes, return_counts=True)
        else:
            order = codes.argsort(kind="stable")
            codes = codes[order]
            starts = np.flatnonzero(np.diff(codes, prepend=-1))
            codes, sums = codes[starts], np.add.reduceat(weights[order], starts)
        truth, prediction = (part.astype(np.int32) for part in np.divmod(codes, width))
        return replace(self, truth=truth, prediction=prediction, weights=sums.astype(np.float64))

    def check(self, weight: float) -> None:
        expect(len(self.truth) == len(self.prediction) == len(self.weights), "its cells are miscounted")
        expect((self.truth >= 0).all() and (self.prediction >= 0).all(), "its cells are out of range")
        expect((np.diff(self._codes()) > 0).all(), "its cells are out of order")
        expect_weights(self.name, weight, self.weights)

    @property
    def classes_needed(self) -> int:
        return int(max(self.truth.max(initial=-1), self.prediction.max(initial=-1))) + 1

    def class_counts(self, classes: int) -> ClassCounts:
        return ClassCounts.of(self.truth, self.prediction, self.weights, classes)

    def ordinal_kappas(self, classes: int, gaps: Floats | None = None) -> dict[str, float]:
        """Return the weighted kappas. `gaps` are the distances between neighbouring classes, by default 1."""
        gaps = np.ones(max(classes - 1, 1)) if gaps is None or classes < 2 else gaps
        return ordinal_kappas(self.truth, self.prediction, self.weights, gaps)

    def matrix(self, classes: int) -> Array:
        """Of integers, where every weight is whole."""
        if classes > _MOST_CLASSES_IN_A_MATRIX:
            raise InputError(
                f"A matrix of {classes:,} classes would take {8e-9 * classes**2:,.0f} GB, and the limit is "
                f"{_MOST_CLASSES_IN_A_MATRIX:,} classes.\nUse compute(), which needs no matrix. If the "
                "labels are ids or scores, pass the classes instead."
            )
        matrix = np.zeros((classes, classes), (counts := as_counts(self.weights)).dtype)
        matrix[self.truth, self.prediction] = counts
        return matrix


def as_counts(matrix: Floats) -> Array:
    """A new array, of integers where every weight is whole."""
    whole = matrix.max(initial=0) <= 2**53 and (matrix == np.floor(matrix)).all()
    return matrix.astype(np.int64 if whole else np.float64)
