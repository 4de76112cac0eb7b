"""`RowsByGroup`: the rows of many groups, such as slices, in one set of arrays."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas.ragged import (
    prefix_sums,
    scatter_reduce,
    segment_lengths,
    segment_weights,
    stable_argsort,
)
from streameval.inputs.arrays import concatenated_ranges
from streameval.summaries.base import array_bytes
from streameval.summaries.binary_rows import expect_sizes


def is_column_of(
    column: Array, kinds: str, low: float = -math.inf, high: float = math.inf, row_shape: tuple[int, ...] = ()
) -> bool:
    """Return whether a column has one of these kinds of dtype, this shape, and values in this range."""
    if column.dtype.kind not in kinds or column.shape[1:] != row_shape:
        return False
    return low <= float(column.min()) and float(column.max()) <= high  # A NaN makes this false.


class RowsByGroup(NamedTuple):
    """Rows of any kind, in the order of their groups. Group i lies from `edges[i]` up to `edges[i + 1]`.

    Labels are class numbers, and no row has weight 0. Two-class rows use `GroupedRows`, which is smaller.
    """

    truth: Array
    prediction: Array
    weights: Floats | None
    edges: Array

    @classmethod
    def of_one_group(cls, truth: Array, prediction: Array, weights: Floats | None) -> "RowsByGroup":
        return cls(truth, prediction, weights, np.array([0, len(truth)]))

    @classmethod
    def empty(cls, group_count: int) -> "RowsByGroup":
        return cls(np.zeros(0), np.zeros(0), None, np.zeros(group_count + 1, np.int64))

    @classmethod
    def merge_groups(cls, sources: Sequence[tuple["RowsByGroup", Array]], group_count: int) -> "RowsByGroup":
        """Copy rows into `group_count` groups. Each source has a target for each of its groups."""
        if not (sources := [(rows, targets) for rows, targets in sources if rows.size]):
            return cls.empty(group_count)
        parts, weights = [rows for rows, _ in sources], None
        if any(rows.weights is not None for rows in parts):
            weights = np.concatenate([np.ones(p.size) if p.weights is None else p.weights for p in parts])
        sizes = np.concatenate([rows.sizes for rows in parts])
        targets = np.concatenate([targets for _, targets in sources])
        merged = cls(
            truth=np.concatenate([rows.truth for rows in parts]),
            prediction=np.concatenate([rows.prediction for rows in parts]),
            weights=weights,
            edges=prefix_sums(scatter_reduce(np.add, sizes, targets, group_count)),
        )
        if (targets[:-1] <= targets[1:]).all():
            return merged
        order = targets.argsort(kind="stable")
        return merged._take(concatenated_ranges(prefix_sums(sizes)[order], sizes[order]), merged.edges)

    @property
    def size(self) -> int:
        """The number of rows in all groups."""
        return len(self.truth)

    @property
    def sizes(self) -> Array:
        """The number of rows in each group."""
        return segment_lengths(self.edges)

    @property
    def group_weights(self) -> Floats:
        """The total weight of each group."""
        return segment_weights(self.weights, self.edges)

    @property
    def nbytes(self) -> int:
        return array_bytes([self.truth, self.prediction, self.weights])

    def grouped_by(self, group_of_row: Array, group_count: int) -> "RowsByGroup":
        """Return the rows in these new groups. Within a group they keep their order."""
        edges = prefix_sums(np.bincount(group_of_row, minlength=group_count))
        return self._take(stable_argsort(group_of_row), edges)

    def group_range(self, start: int, stop: int) -> "RowsByGroup":
        """Return a view of the groups from `start` up to `stop`."""
        edges = self.edges[start : stop + 1]
        return self._row_range(edges[0], edges[-1], edges)

    def extract(self, is_chosen: Mask) -> tuple["RowsByGroup", "RowsByGroup"]:
        """Return the chosen groups alone, and then all the groups with the chosen ones emptied."""
        sizes = self.sizes
        if is_chosen.all():
            return self, self.empty(len(sizes))
        is_taken = is_chosen.repeat(sizes)
        chosen = self._take(is_taken.nonzero()[0], prefix_sums(sizes[is_chosen]))
        return chosen, self._take((~is_taken).nonzero()[0], prefix_sums(sizes * ~is_chosen))

    def batches(self, max_rows: int) -> Iterator["RowsByGroup"]:
        """Yield views of at most `max_rows` rows. Each has all the groups, of which most may be empty.

        A group is cut up in the same way wherever it lies, so other groups cannot affect its rounding.
        """
        start = 0
        while start < self.size:
            stop = self.edges[self.edges.searchsorted(start + max_rows, "right") - 1]
            stop = stop if stop > start else start + max_rows
            yield self._row_range(start, stop, self.edges.clip(start, stop))
            start = stop

    def dump(self) -> State:
        columns = {"truth": self.truth, "prediction": self.prediction, "weights": self.weights}
        return {"rows": columns | {"sizes": self.sizes}}

    @classmethod
    def restored(cls, stored: State, group_count: int) -> "RowsByGroup":
        """Return the rows that `dump` stored, or raise `FormatError`. The task checks their values."""
        truth, prediction, weights, sizes = (stored["rows"][name] for name in (*cls._fields[:3], "sizes"))
        for column in (truth, prediction):
            expect_sizes(sizes, group_count, column.shape[0], "rows")
        if weights is not None:
            fits = weights.shape == (len(truth),) and weights.dtype == np.float64
            expect(fits and (weights > 0).all(), "its weights are malformed")
        return cls(truth, prediction, weights, prefix_sums(sizes))

    def _row_range(self, start: int, stop: int, edges: Array) -> "RowsByGroup":
        weights = None if self.weights is None else self.weights[start:stop]
        return RowsByGroup(self.truth[start:stop], self.prediction[start:stop], weights, edges - start)

    def _take(self, rows: Array, edges: Array) -> "RowsByGroup":
        weights = None if self.weights is None else self.weights.take(rows)
        return RowsByGroup(self.truth.take(rows, 0), self.prediction.take(rows, 0), weights, edges)
