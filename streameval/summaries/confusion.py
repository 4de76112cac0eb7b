"""A confusion matrix held as its occupied cells, so that memory does not grow with the classes squared."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from streameval._types import Array, Floats
from streameval.errors import InputError, expect
from streameval.formulas.class_rates import ClassCounts, ordinal_kappas
from streameval.formulas.ragged import is_run_start
from streameval.summaries.base import Summary, expect_weights
from streameval.summaries.multiclass import MulticlassRows
from streameval.summaries.report_columns import as_counts

_MAX_DENSE_CLASSES = 1 << 15


class LabelRows(NamedTuple):
    """A batch of true and predicted class numbers."""

    truth: Array
    prediction: Array
    weights: Floats | None

    def take(self, rows: Array) -> "LabelRows":
        return LabelRows(
            self.truth[rows], self.prediction[rows], None if self.weights is None else self.weights[rows]
        )


@dataclass(frozen=True, eq=False)
class SparseConfusion(Summary):
    """The occupied cells of a confusion matrix, sorted by true and then predicted class, at 16 bytes each."""

    name = "cells"
    stored = ("truth", "prediction", "weights")

    truth: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    prediction: Array = field(default_factory=lambda: np.zeros(0, np.int32))
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def updated(self, rows: LabelRows | MulticlassRows) -> Self:
        return self.merged(self._from_rows(rows.truth, rows.prediction, rows.weights))

    def merged(self, other: Self) -> Self:
        # Inserting the smaller's cells among the larger's takes far less memory than a sort of both.
        larger, smaller = (self, other) if len(self.truth) >= len(other.truth) else (other, self)
        if not len(smaller.truth):
            return larger
        positions = larger._cell_keys().searchsorted(smaller._cell_keys())
        is_new = larger.truth.take(positions, mode="clip") != smaller.truth
        is_new |= larger.prediction.take(positions, mode="clip") != smaller.prediction
        positions += is_new.cumsum()  # Each cell moves past the new cells before it.
        positions -= is_new
        is_old = np.ones(len(larger.truth) + np.count_nonzero(is_new), bool)
        is_old[positions[is_new]] = False
        truth, prediction = np.zeros(len(is_old), np.int32), np.zeros(len(is_old), np.int32)
        weights = np.zeros(len(is_old))
        truth[is_old], prediction[is_old], weights[is_old] = larger.truth, larger.prediction, larger.weights
        truth[positions], prediction[positions] = smaller.truth, smaller.prediction
        weights[positions] += smaller.weights
        return replace(self, truth=truth, prediction=prediction, weights=weights)

    def _cell_keys(self) -> Array:
        """Return one integer for each cell, which sorts as the cells do."""
        keys = self.truth.astype(np.int64)
        keys <<= 32
        keys |= self.prediction
        return keys

    def renumbered(self, new_numbers: Array) -> Self:
        """Give class i the number `new_numbers[i]`. Classes that get the same number are merged."""
        if (new_numbers == np.arange(len(new_numbers))).all():
            return self
        return self._from_rows(new_numbers[self.truth], new_numbers[self.prediction], self.weights)

    def _from_rows(self, truth: Array, prediction: Array, weights: Floats | None) -> Self:
        """Return a matrix of only these pairs of class numbers, with the weights of equal pairs summed."""
        width = int(prediction.max(initial=0)) + 1
        cells = truth.astype(np.int64) * width + prediction
        if cells.max(initial=0) <= 4 * len(cells):  # The dense matrix is small, so counting beats sorting.
            sums = np.bincount(cells, weights)
            cells = np.flatnonzero(sums)
            sums = sums[cells]
        elif weights is None:
            cells, sums = np.unique(cells, return_counts=True)
        else:
            order = cells.argsort(kind="stable")
            cells = cells[order]
            starts = np.flatnonzero(is_run_start(cells))
            cells, sums = cells[starts], np.add.reduceat(weights[order], starts)
        truth, prediction = (classes.astype(np.int32) for classes in np.divmod(cells, width))
        return replace(self, truth=truth, prediction=prediction, weights=sums.astype(np.float64))

    def check(self, weight: float) -> None:
        expect(len(self.truth) == len(self.prediction) == len(self.weights), "its cells are miscounted")
        expect((self.truth >= 0).all() and (self.prediction >= 0).all(), "its cells are out of range")
        expect((np.diff(self._cell_keys()) > 0).all(), "its cells are out of order")
        expect_weights(self.name, weight, self.weights)

    @property
    def min_class_count(self) -> int:
        """The smallest number of classes that covers every occupied cell."""
        return int(max(self.truth.max(initial=-1), self.prediction.max(initial=-1))) + 1

    def class_counts(self, class_count: int) -> ClassCounts:
        """Return each class's tp, fp and fn."""
        return ClassCounts.of(self.truth, self.prediction, self.weights, class_count)

    def ordinal_kappas(self, class_count: int, gaps: Floats | None = None) -> dict[str, float]:
        """Return the weighted kappas. `gaps` are the distances between neighbouring classes, by default 1."""
        if gaps is None or class_count < 2:
            gaps = np.ones(max(class_count - 1, 1))
        return ordinal_kappas(self.truth, self.prediction, self.weights, gaps)

    def matrix(self, class_count: int) -> Array:
        """Return the dense matrix, which has integers if every weight is whole."""
        if class_count > _MAX_DENSE_CLASSES:
            raise InputError(
                f"A matrix of {class_count:,} classes would take {8e-9 * class_count**2:,.0f} GB, and the "
                f"limit is {_MAX_DENSE_CLASSES:,} classes.\nUse compute(), which needs no matrix. If the "
                "labels are ids or scores, pass the classes instead."
            )
        counts = as_counts(self.weights)
        matrix = np.zeros((class_count, class_count), counts.dtype)
        matrix[self.truth, self.prediction] = counts
        return matrix
