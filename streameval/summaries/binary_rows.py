"""The rows of a two-class model, split by class and sorted by score. After that sort, every summary is cheap.

A `Run` holds the scores of one class, and `SortedRows` a run for each class. `GroupedRun` and `GroupedRows`
hold the same for many groups, such as slices, end to end in one array.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas.arithmetic import mean_contributions
from streameval.formulas.ragged import (
    group_sort_keys,
    prefix_sums,
    scatter_reduce,
    segment_lengths,
    segment_sums,
    stable_argsort,
)
from streameval.inputs.arrays import concatenated_ranges
from streameval.summaries.base import array_bytes

_Thresholds: TypeAlias = Array | Sequence[float]
_FloatDType: TypeAlias = np.dtype[np.floating]


class Run(NamedTuple):
    """One class's scores, normally in ascending order and with no -0.0. Without weights, each weighs 1."""

    scores: Array
    weights: Floats | None = None

    @property
    def size(self) -> int:
        return len(self.scores)

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(self.size if self.weights is None else self.weights.sum())

    def row_range(self, start: int, stop: int) -> "Run":
        """Return a view of the rows from `start` up to `stop`."""
        return Run(self.scores[start:stop], None if self.weights is None else self.weights[start:stop])

    def take(self, rows: Array) -> "Run":
        """Return a copy of the rows that these positions, or this mask, select."""
        return Run(self.scores[rows], None if self.weights is None else self.weights[rows])

    def dump(self) -> State:
        return self._asdict()

    def check(self, *, is_sorted: bool = True) -> None:
        """Raise `FormatError` if this restored run is malformed."""
        scores, weights = self
        expect(scores.ndim == 1 and scores.dtype in (np.float32, np.float64), "its scores are malformed")
        in_order = not is_sorted or (scores[:-1] <= scores[1:]).all()
        expect(in_order and not np.isnan(scores.max(initial=0)), "its scores are unsorted")
        if weights is not None:
            fits = weights.shape == scores.shape and weights.dtype == np.float64
            expect(fits and (weights > 0).all(), "its weights are malformed")

    def rows_below(self, thresholds: _Thresholds, *, inclusive: bool = False) -> Array:
        """Count the scores below each threshold (or at it, if `inclusive`), as if compared in float64."""
        thresholds = _in_precision(thresholds, self.scores.dtype, inclusive)
        return self.scores.searchsorted(thresholds, "right" if inclusive else "left")

    def weights_between(self, edges: Array) -> Floats:
        """Return the total weight of the rows from each of the ascending positions to the next."""
        if self.weights is None:
            return np.subtract(edges[1:], edges[:-1], dtype=np.float64)
        return segment_sums(self.weights, edges)


class SortedRows(NamedTuple):
    """A sorted run for each of the two classes. Indexing by a label, 0 or 1, gives that class's run."""

    negative: Run
    positive: Run


def sort_rows(is_positive: Mask, scores: Array, weights: Floats | None) -> SortedRows:
    """Split rows by class and sort them by score, into new arrays."""
    if weights is None and scores.min(initial=0) >= 0:
        return _sort_with_label_as_sign(is_positive, scores)
    rows = Run(scores, weights)
    return SortedRows(*(_sort_run(*rows.take(np.flatnonzero(mask))) for mask in (~is_positive, is_positive)))


def merge_runs(runs: Sequence[Run]) -> Run:
    """Return one sorted run with the rows of all these sorted runs."""
    runs = [run for run in runs if run.size]
    if len(runs) < 2:
        return runs[0] if runs else Run(np.zeros(0, np.float32))
    return _sort_run(*_concatenate_runs(runs))


def _sort_run(scores: Array, weights: Floats | None) -> Run:
    """Sort rows by score. This may change `scores` in place."""
    scores += 0  # This turns -0.0 into 0.0.
    if weights is None:
        scores.sort()
        return Run(scores)
    order = scores.argsort()
    return Run(scores[order], weights[order])


def _concatenate_runs(runs: Sequence[Run]) -> Run:
    """Put runs end to end in new arrays, without sorting them."""
    runs = [run for run in runs if run.size]
    scores = np.concatenate([np.zeros(0, np.float32), *(run.scores for run in runs)])
    if all(run.weights is None for run in runs):
        return Run(scores)
    weights = [np.ones(run.size) if run.weights is None else run.weights for run in runs]
    return Run(scores, np.concatenate(weights))


def _sort_with_label_as_sign(is_positive: Mask, scores: Array) -> SortedRows:
    """Sort scores of 0 or more by their bits. With the label in the sign bit, that also splits by class."""
    values = np.abs(scores)  # This is a copy, with no -0.0.
    bits = values.view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << (8 * values.itemsize - 1))
    for start in range(0, len(bits), TUNING.chunk_rows):
        chunk = slice(start, start + TUNING.chunk_rows)
        bits[chunk] |= is_positive[chunk] * sign
    bits.sort()
    first_positive = bits.searchsorted(sign)
    bits[first_positive:] ^= sign
    return SortedRows(Run(values[:first_positive]), Run(values[first_positive:]))


def _in_precision(thresholds: _Thresholds, dtype: _FloatDType, inclusive: bool) -> Array:
    """Return equivalent thresholds in the scores' dtype, so that `searchsorted` need not widen the scores."""
    thresholds = np.asarray(thresholds)
    if thresholds.itemsize <= dtype.itemsize:
        return thresholds
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
        overshot = rounded > thresholds if inclusive else rounded < thresholds
        stepped_back = np.nextafter(rounded, dtype.type(-np.inf if inclusive else np.inf))
        return np.where(overshot, stepped_back, rounded)


@lru_cache(256)
def _cached_in_precision(thresholds: tuple[float, ...], dtype: _FloatDType, inclusive: bool) -> Array:
    return _in_precision(np.array(thresholds, float), dtype, inclusive) + 0  # Adding 0 removes any -0.0.


@dataclass(frozen=True, eq=False)
class GroupedRun:
    """One class's rows for many groups. The rows of group i lie from `edges[i]` up to `edges[i + 1]`."""

    run: Run
    edges: Array

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "GroupedRun":
        """Make each run a group."""
        edges = np.array([0, *accumulate(run.size for run in runs)], np.int64)
        return cls(runs[0] if len(runs) == 1 else _concatenate_runs(runs), edges)

    @classmethod
    def from_rows(cls, group_of_row: Array, group_count: int, rows: Run) -> "GroupedRun":
        """Arrange rows by group, in new arrays. Within a group they may be in any order."""
        if rows.weights is None and rows.scores.dtype == np.float32 and group_count > 2**8:
            # A group and a score's bits fit in one integer, and sorting those beats moving rows by position.
            keys = group_of_row.astype(np.int64)
            keys <<= 32
            keys |= rows.scores.view(np.uint32)
            keys.sort()
            edges = keys.searchsorted(np.arange(group_count + 1, dtype=np.int64) << 32)
            rows = Run(keys.astype(np.uint32).view(np.float32))
        else:
            edges = prefix_sums(np.bincount(group_of_row, minlength=group_count))
            rows = rows.take(stable_argsort(group_of_row))
        np.add(rows.scores, 0, out=rows.scores)  # This turns -0.0 into 0.0.
        return cls(rows, edges)

    @property
    def sizes(self) -> Array:
        """The number of rows in each group."""
        return segment_lengths(self.edges)

    @cached
    def weights(self) -> Floats:
        """The total weight of each group."""
        return self.run.weights_between(self.edges)

    def group_range(self, start: int, stop: int) -> "GroupedRun":
        """Return a view of the groups from `start` up to `stop`."""
        edges = self.edges[start : stop + 1]
        return GroupedRun(self.run.row_range(edges[0], edges[-1]), edges - edges[0])

    def take_groups(self, is_chosen: Mask, *, keep_empty: bool) -> "GroupedRun":
        """Return the rows of the chosen groups. With `keep_empty`, the other groups stay, with no rows."""
        sizes = self.sizes
        run = self.run if is_chosen.all() else self.run.take(is_chosen.repeat(sizes))
        return GroupedRun(run, prefix_sums(np.where(is_chosen, sizes, 0) if keep_empty else sizes[is_chosen]))

    def sort(self) -> None:
        """Sort each group by score in place. Call this only on arrays that no state shares yet."""
        scores, weights = self.run
        for start, stop in pairwise(self.edges.tolist()):
            if weights is None:
                scores[start:stop].sort()
            elif stop - start > 1:
                order = scores[start:stop].argsort()
                scores[start:stop] = scores[start:stop][order]
                weights[start:stop] = weights[start:stop][order]

    # The methods below need each group to be sorted.

    def search(self, thresholds: tuple[float, ...], *, inclusive: bool = False) -> Array:
        """Return where the scores below (or if `inclusive`, at) each threshold end, in a row per group."""
        scores, group_count = self.run.scores, len(self.edges) - 1
        wanted = _cached_in_precision(thresholds, scores.dtype, inclusive)
        side: Literal["left", "right"] = "right" if inclusive else "left"
        if group_count <= 1 + self.run.size // TUNING.large_group_rows:
            spans = pairwise(self.edges.tolist())
            return np.array([scores[start:stop].searchsorted(wanted, side) + start for start, stop in spans])
        # With many small groups, one search by (group, score) is faster than a search in each.
        groups = np.arange(group_count, dtype=np.int64).repeat(len(wanted))
        keys = group_sort_keys(groups, np.tile(wanted, group_count))
        return self._row_keys.searchsorted(keys, side).reshape(group_count, -1)

    @cached
    def _row_keys(self) -> Array:
        """A key for each row that sorts by group, and then by score."""
        groups = np.arange(len(self.edges) - 1, dtype=np.int64).repeat(self.sizes)
        return group_sort_keys(groups, self.run.scores)

    def split_at(self, thresholds: tuple[float, ...], *, inclusive: bool = False) -> "GroupedRun":
        """Split each group into n + 1 groups at n sorted thresholds. Ties go up, or down if `inclusive`."""
        positions = self.search(thresholds, inclusive=inclusive)
        edges = np.empty(positions.size + len(self.edges), np.int64)
        edges[:-1].reshape(len(positions), -1)[:, 1:] = positions
        edges[:: positions.shape[1] + 1] = self.edges
        return GroupedRun(self.run, edges)

    def means(
        self,
        value_count: int,
        values_of: Callable[[Floats], Sequence[Floats]],
        fast_sums_of: Callable[[Floats], Sequence[float] | None] | None = None,
    ) -> Floats:
        """Return each group's weighted mean of some functions of the score, in shape (value_count, groups).

        Args:
            value_count: The number of arrays that `values_of` returns.
            values_of: Maps scores to their values, such as two losses. No value may be negative.
            fast_sums_of: A faster way to sum those values over many unweighted rows. It may return None.
        """
        totals = self.weights
        means = np.zeros((value_count, len(totals)))
        for groups, edges, is_large in self._chunks():
            scores, weights = self.run.row_range(edges[0], edges[-1])
            scores = scores.astype(np.float64, copy=False)
            if is_large and weights is None and fast_sums_of and (sums := fast_sums_of(scores)):
                means[:, groups.start] += np.divide(sums, totals[groups.start])
            else:
                offsets = np.subtract(edges, edges[0])
                for mean, values in zip(means, values_of(scores), strict=True):
                    mean[groups] += mean_contributions(values, weights, offsets, totals[groups])
        return means

    def _chunks(self) -> Iterator[tuple[slice, Array | tuple[int, int], bool]]:
        """Yield (groups, their edges, is_large): small groups together, and large ones in cache-sized parts.

        A group is cut up in the same way wherever it lies, so other groups cannot affect its rounding.
        """
        first, group_count = 0, len(self.edges) - 1
        for group in [*(self.sizes >= TUNING.large_group_rows).nonzero()[0].tolist(), group_count]:
            if self.edges[group] > self.edges[first]:
                yield slice(first, group), self.edges[first : group + 1], False
            if group < group_count:
                start, stop = self.edges[group : group + 2].tolist()
                for edges in pairwise([*range(start, stop, TUNING.chunk_rows), stop]):
                    yield slice(group, group + 1), edges, True
            first = group + 1


class GroupedRows(NamedTuple):
    """The rows of both classes for many groups. Indexing by a label, 0 or 1, gives that class's rows."""

    negative: GroupedRun
    positive: GroupedRun

    @classmethod
    def of(cls, groups: Sequence[SortedRows]) -> "GroupedRows":
        """Make each `SortedRows` a group."""
        return cls(*map(GroupedRun.of, zip(*groups, strict=True)))

    @classmethod
    def empty(cls, group_count: int) -> "GroupedRows":
        no_rows = GroupedRun(Run(np.zeros(0, np.float32)), np.zeros(group_count + 1, np.int64))
        return cls(no_rows, no_rows)

    @classmethod
    def from_rows(cls, group_of_row: Array, group_count: int, is_positive: Mask, rows: Run) -> "GroupedRows":
        """Arrange rows by class and by group. Within a group they may be in any order."""
        dtype = np.uint16 if group_count <= 1 << 15 else np.int64
        # The negatives go into groups 0 to n - 1, and the positives into groups n to 2n - 1.
        groups = is_positive * np.array([group_count], dtype) + group_of_row.astype(dtype, copy=False)
        both = GroupedRun.from_rows(groups, 2 * group_count, rows)
        return cls(both.group_range(0, group_count), both.group_range(group_count, 2 * group_count))

    @classmethod
    def merge_groups(cls, sources: Sequence[tuple["GroupedRows", Array]], group_count: int) -> "GroupedRows":
        """Gather rows into `group_count` unsorted groups. Each source has a target for each of its groups."""
        by_class = ([(rows[label], targets) for rows, targets in sources] for label in (0, 1))
        return cls(*(_merge_grouped_runs(runs, group_count) for runs in by_class))

    @property
    def sizes(self) -> Array:
        """The number of rows in each group."""
        return segment_lengths(self.negative.edges + self.positive.edges)

    @property
    def size(self) -> int:
        """The number of rows in all groups."""
        return self.negative.run.size + self.positive.run.size

    @property
    def group_weights(self) -> Floats:
        """The total weight of each group."""
        return self.negative.weights + self.positive.weights

    @property
    def nbytes(self) -> int:
        return array_bytes([side.run for side in self])

    def group_range(self, start: int, stop: int) -> "GroupedRows":
        """Return a view of the groups from `start` up to `stop`."""
        return GroupedRows(self.negative.group_range(start, stop), self.positive.group_range(start, stop))

    def extract(self, is_chosen: Mask) -> tuple["GroupedRows", "GroupedRows"]:
        """Return the chosen groups alone, and then all the groups with the chosen ones emptied."""
        chosen = GroupedRows(*(grouped.take_groups(is_chosen, keep_empty=False) for grouped in self))
        if chosen.size == self.size:
            return chosen, GroupedRows.empty(len(is_chosen))
        return chosen, GroupedRows(*(grouped.take_groups(~is_chosen, keep_empty=True) for grouped in self))

    def dump(self) -> State:
        return {name: {**side.run.dump(), "sizes": side.sizes} for name, side in self._asdict().items()}

    @classmethod
    def restored(cls, stored: State, group_count: int) -> "GroupedRows":
        """Return the rows that `dump` stored, or raise `FormatError`."""

        def restored_run(scores: Array, weights: Floats | None, sizes: Array) -> GroupedRun:
            Run(scores, weights).check(is_sorted=False)
            expect_sizes(sizes, group_count, len(scores), "rows")
            return GroupedRun(Run(scores + 0, weights), prefix_sums(sizes))

        return cls(*(restored_run(**stored[name]) for name in cls._fields))


def expect_sizes(sizes: Array, group_count: int, total: int, name: str) -> None:
    """Raise `FormatError` unless there is a stored size for each group, and the sizes add up to `total`."""
    fits = sizes.shape == (group_count,) and sizes.dtype == np.int64
    adds_up = fits and ((sizes >= 0) & (sizes <= total)).all() and sizes.sum() == total
    expect(adds_up, f"its {name} are miscounted")


def _merge_grouped_runs(sources: Sequence[tuple[GroupedRun, Array]], group_count: int) -> GroupedRun:
    """Gather each source's groups into the groups that its targets name, without sorting the scores."""
    sources = [(source, targets) for source, targets in sources if source.run.size]
    if not sources:
        return GroupedRows.empty(group_count).negative
    run = _concatenate_runs([source.run for source, _ in sources])
    sizes = np.concatenate([source.sizes for source, _ in sources])
    targets = np.concatenate([targets for _, targets in sources])
    if (targets[:-1] > targets[1:]).any():
        order = targets.argsort(kind="stable")
        run = run.take(concatenated_ranges(prefix_sums(sizes)[order], sizes[order]))
    return GroupedRun(run, prefix_sums(scatter_reduce(np.add, sizes, targets, group_count)))
