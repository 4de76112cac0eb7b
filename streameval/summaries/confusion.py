"""A confusion matrix held as its occupied cells, so that memory does not grow with the classes squared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, State
from streameval.errors import InputError, expect
from streameval.formulas.class_rates import ClassCounts, ClassPairs, ordinal_kappas
from streameval.formulas.ragged import is_run_start, prefix_sums, segment_lengths
from streameval.summaries.base import expect_weights
from streameval.summaries.grouped_summary import GroupedSummary, empty_bin_array, one_group
from streameval.summaries.multiclass import MulticlassRows
from streameval.summaries.report_columns import as_counts

_MAX_DENSE_CLASSES = 1 << 15


@dataclass(frozen=True, eq=False)
class SparseConfusion(GroupedSummary):
    """The occupied cells of each group's confusion matrix, at 16 bytes each.

    They are sorted by group, then by true class, and then by predicted class.
    """

    name = "cells"
    stored = ("truth", "prediction", "weights")

    truth: Array = empty_bin_array(np.int32)
    prediction: Array = empty_bin_array(np.int32)
    weights: Floats = empty_bin_array(np.float64)
    sizes: Array = one_group(dtype=np.int64)  # The number of cells in each group.

    @property
    def group_count(self) -> int:
        return len(self.sizes)

    @property
    def bins_per_group(self) -> Array:
        return self.sizes

    @property
    def bin_count(self) -> int:
        return len(self.truth)

    @cached
    def _cells(self) -> ClassPairs:
        return ClassPairs(self.truth, self.prediction, self.weights, prefix_sums(self.sizes))

    def group_range(self, start: int, stop: int) -> Self:
        if stop - start == self.group_count:
            return self
        cells = slice(self._cells.edges[start], self._cells.edges[stop])
        # These are copies, so that a few groups do not keep all the others in memory.
        columns = {name: getattr(self, name)[cells].copy() for name in self.stored}
        return replace(self, **columns, sizes=self.sizes[start:stop])

    def _merge_groups(
        self,
        sources: Sequence[tuple[Self, Array]],
        group_count: int,
        rows: ClassPairs | MulticlassRows | None,
    ) -> Self:
        parts = [(source, targets) for source, targets in sources if source.bin_count]
        if rows is not None:
            sizes = segment_lengths(rows.edges)
            groups = np.arange(group_count).repeat(sizes) if group_count > 1 else None
            new = self._from_pairs(rows.truth, rows.prediction, rows.weights, groups, group_count)
            if not parts:
                return new
            parts.append((new, np.arange(group_count)))
        if group_count == 1 and len(parts) == 2 and all(part.group_count == 1 for part, _ in parts):
            return parts[0][0]._with_cells_of(parts[1][0])
        parts = parts or [*sources]
        truth, prediction, weights = (
            np.concatenate([getattr(part, name) for part, _ in parts]) for name in self.stored
        )
        groups = np.concatenate([targets.repeat(part.sizes) for part, targets in parts])
        return self._from_pairs(truth, prediction, weights, groups, group_count)

    def _with_cells_of(self, other: Self) -> Self:
        """Merge two matrices that have one group each."""
        # Inserting the smaller's cells among the larger's takes far less memory than a sort of both.
        larger, smaller = (self, other) if len(self.truth) >= len(other.truth) else (other, self)
        if not smaller.bin_count:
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
        return replace(
            self, truth=truth, prediction=prediction, weights=weights, sizes=np.array([len(truth)])
        )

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
        truth, prediction = new_numbers[self.truth], new_numbers[self.prediction]
        groups = np.arange(self.group_count).repeat(self.sizes)
        return self._from_pairs(truth, prediction, self.weights, groups, self.group_count)

    def _from_pairs(
        self, truth: Array, prediction: Array, weights: Floats | None, groups: Array | None, group_count: int
    ) -> Self:
        """Return matrices of only these pairs of class numbers. Without `groups`, all are in the first."""
        height, width = (int(classes.max(initial=0)) + 1 for classes in (truth, prediction))
        cells = truth.astype(np.int64) * width + prediction
        if groups is not None:
            cells += groups.astype(np.int64) * (height * width)
        if cells.max(initial=0) <= 4 * len(cells):  # The dense matrix is small, so counting beats sorting.
            sums = np.bincount(cells, weights)
            cells = np.flatnonzero(sums > 0)
            sums = sums[cells]
        elif weights is None:
            cells, sums = np.unique(cells, return_counts=True)
        else:
            order = cells.argsort(kind="stable")
            cells = cells[order]
            starts = np.flatnonzero(is_run_start(cells))
            cells, sums = cells[starts], np.add.reduceat(weights[order], starts)
        sizes = np.diff(cells.searchsorted(np.arange(group_count + 1) * (height * width)))
        matrix_rows = cells // width  # This is many times faster than `divmod`.
        prediction = (cells - matrix_rows * width).astype(np.int32)
        truth = (matrix_rows - matrix_rows // height * height).astype(np.int32)
        return replace(self, truth=truth, prediction=prediction, weights=sums.astype(np.float64), sizes=sizes)

    def dump(self) -> State:
        return self.dump_groups()

    def _with_state(self, state: State) -> Self:
        return replace(self, **state, sizes=np.array([len(state["truth"])]))

    def check(self, weight: float | Floats) -> None:
        expect(len(self.truth) == len(self.prediction) == len(self.weights), "its cells are miscounted")
        expect((self.truth >= 0).all() and (self.prediction >= 0).all(), "its cells are out of range")
        expect((np.diff(self._cell_keys()) > 0).all(), "its cells are out of order")
        expect_weights(self.name, weight, self.weights)

    @property
    def min_class_count(self) -> int:
        """The smallest number of classes that covers every occupied cell."""
        return int(max(self.truth.max(initial=-1), self.prediction.max(initial=-1))) + 1

    def class_counts(self, class_count: int) -> ClassCounts:
        """Return each class's tp, fp and fn, in shape (groups, classes)."""
        return ClassCounts.of_groups(self._cells, class_count)

    def ordinal_kappas(self, class_count: int, gaps: Floats | None = None) -> dict[str, Floats]:
        """Return the weighted kappas. `gaps` are the distances between neighbouring classes, by default 1."""
        if gaps is None or class_count < 2:
            gaps = np.ones(max(class_count - 1, 1))
        return ordinal_kappas(self._cells, gaps)

    def matrix(self, class_count: int) -> Array:
        """Return the dense matrix of the only group, which has integers if every weight is whole."""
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
