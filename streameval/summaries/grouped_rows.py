"""The binary rows of one cell or many, split by class, with each cell's together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas.arithmetic import shares_of_means
from streameval.formulas.ragged import combined, lengths_of, ranges, sort_keys, stable_order, totals_before
from streameval.summaries.sorted_rows import Run, SortedRows, end_to_end, narrowed


@dataclass(frozen=True, eq=False)
class GroupedRun:
    """One class's rows. Those of cell i lie from `edges[i]` to `edges[i + 1]`."""

    run: Run
    edges: Array

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "GroupedRun":
        edges = np.array([0, *accumulate(run.size for run in runs)], np.int64)
        return cls(runs[0] if len(runs) == 1 else end_to_end(runs), edges)

    @property
    def sizes(self) -> Array:
        return lengths_of(self.edges)

    @cached
    def weights(self) -> Floats:
        return self.run.weights_between(self.edges)

    def part(self, start: int, stop: int) -> "GroupedRun":
        edges = self.edges[start : stop + 1]
        return GroupedRun(self.run.part(edges[0], edges[-1]), edges - edges[0])

    def only(self, cells: Mask) -> Run:
        return self.run if cells.all() else self.run.take(cells.repeat(self.sizes))

    def sort(self) -> None:
        """In place, so for new arrays only."""
        scores, weights = self.run
        for start, stop in pairwise(self.edges.tolist()):
            if weights is None:
                scores[start:stop].sort()
            elif stop - start > 1:
                order = scores[start:stop].argsort()
                scores[start:stop], weights[start:stop] = (
                    scores[start:stop][order],
                    weights[start:stop][order],
                )

    # The rest is for sorted cells.

    def rows_below(self, cuts: tuple[float, ...], *, inclusive: bool = False) -> Array:
        """For each cell, the position of its first score at or above each cut (or above, if `inclusive`)."""
        narrow = _narrowed(cuts, self.run.scores.dtype, inclusive)
        side: Any = "right" if inclusive else "left"
        if (cells := len(self.edges) - 1) <= 1 + self.run.size // TUNING.large_group_rows:
            scores, ends = self.run.scores, pairwise(self.edges.tolist())
            return np.array([scores[start:stop].searchsorted(narrow, side) + start for start, stop in ends])
        keys = sort_keys(np.arange(cells, dtype=np.int64).repeat(len(narrow)), np.tile(narrow, cells))
        return self._keys.searchsorted(keys, side).reshape(cells, -1)

    @cached
    def _keys(self) -> Array:
        return sort_keys(np.arange(len(self.edges) - 1, dtype=np.int64).repeat(self.sizes), self.run.scores)

    def cut(self, positions: Array) -> "GroupedRun":
        """With each cell split at its row of positions, into cells of their own."""
        edges = np.empty(positions.size + len(self.edges), np.int64)
        edges[:-1].reshape(len(positions), -1)[:, 1:] = positions
        edges[:: positions.shape[1] + 1] = self.edges
        return GroupedRun(self.run, edges)

    def means(
        self,
        count: int,
        values_of: Callable[[Floats], Sequence[Floats]],
        sums_of: Callable[[Floats], Any] | None,
    ) -> Floats:
        """For each of `count` values of a score, none negative, each cell's weighted mean.

        `sums_of` is a quicker way for a long run without weights. It may decline, with None.
        """
        totals = self.weights
        means = np.zeros((count, len(totals)))
        for cells, edges, is_long in self._chunks():
            scores, weights = self.run.part(edges[0], edges[-1])
            scores = scores.astype(np.float64, copy=False)
            if is_long and weights is None and sums_of and (sums := sums_of(scores)):
                means[:, cells.start] += np.divide(sums, totals[cells.start])
            else:
                edges = np.subtract(edges, edges[0])
                means[:, cells] += [
                    shares_of_means(own, weights, edges, totals[cells]) for own in values_of(scores)
                ]
        return means

    def _chunks(self) -> Iterator[tuple[slice, Any, bool]]:
        """Short cells together, and long ones in parts that fit the cache. No cell affects another's sums."""
        done, cells = 0, len(self.edges) - 1
        for cell in [*(self.sizes >= TUNING.large_group_rows).nonzero()[0].tolist(), cells]:
            if self.edges[cell] > self.edges[done]:
                yield slice(done, cell), self.edges[done : cell + 1], False
            if cell < cells:
                start, stop = self.edges[cell : cell + 2].tolist()
                for edges in pairwise([*range(start, stop, TUNING.chunk_rows), stop]):
                    yield slice(cell, cell + 1), edges, True
            done = cell + 1


class GroupedRows(NamedTuple):
    """Indexing by the label, 0 or 1, gives that class."""

    negative: GroupedRun
    positive: GroupedRun

    @classmethod
    def of(cls, cells: Sequence[SortedRows]) -> "GroupedRows":
        return cls(*map(GroupedRun.of, zip(*cells, strict=True)))

    @classmethod
    def none(cls, cells: int) -> "GroupedRows":
        nothing = GroupedRun(Run(np.zeros(0, np.float32)), np.zeros(cells + 1, np.int64))
        return cls(nothing, nothing)

    @classmethod
    def grouped(cls, cell: Array, cells: int, positive: Mask, rows: Run) -> "GroupedRows":
        """From rows in any order. No cell is sorted."""
        dtype: Any = np.uint16 if cells <= 1 << 15 else np.int64
        groups = positive * np.array([cells], dtype) + cell.astype(dtype, copy=False)
        edges, rows = totals_before(np.bincount(groups, minlength=2 * cells)), rows.take(stable_order(groups))
        np.add(rows.scores, 0, out=rows.scores)  # Turns -0.0 into 0.0.
        both = GroupedRun(rows, edges)
        return cls(both.part(0, cells), both.part(cells, 2 * cells))

    @classmethod
    def joined(cls, pieces: Sequence[tuple["GroupedRows", Array]], cells: int) -> "GroupedRows":
        """In new arrays. Each piece has a target among the cells for each of its own."""
        return cls(*(_joined([(rows[label], own) for rows, own in pieces], cells) for label in (0, 1)))

    @property
    def sizes(self) -> Array:
        return lengths_of(self.negative.edges + self.positive.edges)

    @property
    def size(self) -> int:
        return self.negative.run.size + self.positive.run.size

    def part(self, start: int, stop: int) -> "GroupedRows":
        return GroupedRows(self.negative.part(start, stop), self.positive.part(start, stop))

    def split(self, cells: Mask) -> tuple["GroupedRows", "GroupedRows"]:
        """These cells alone, and every cell with these emptied."""
        chosen = GroupedRows(*(GroupedRun(own.only(cells), totals_before(own.sizes[cells])) for own in self))
        if chosen.size == self.size:
            return chosen, GroupedRows.none(len(cells))
        return chosen, GroupedRows(
            *(GroupedRun(own.only(~cells), totals_before(own.sizes * ~cells)) for own in self)
        )

    def dump(self) -> State:
        return {
            name: {**own.run.dump(), "sizes": own.sizes} for name, own in zip(self._fields, self, strict=True)
        }

    @classmethod
    def restored(cls, stored: State, cells: int) -> "GroupedRows":
        def restored(scores: Array, weights: Floats | None, sizes: Array) -> GroupedRun:
            Run(scores, weights).check(is_sorted=False)
            expect_sizes(sizes, cells, len(scores), "rows")
            return GroupedRun(Run(scores + 0, weights), totals_before(sizes))

        return cls(*(restored(**stored[name]) for name in cls._fields))


@lru_cache(256)
def _narrowed(cuts: tuple[float, ...], dtype: np.dtype[Any], inclusive: bool) -> Array:
    return narrowed(np.array(cuts, float), dtype, inclusive) + 0  # No -0.0.


def expect_sizes(sizes: Array, cells: int, total: int, name: str) -> None:
    fits = sizes.shape == (cells,) and sizes.dtype == np.int64 and ((sizes >= 0) & (sizes <= total)).all()
    expect(fits and sizes.sum() == total, f"its {name} are miscounted")


def _joined(pieces: Sequence[tuple[GroupedRun, Array]], cells: int) -> GroupedRun:
    if not (pieces := [piece for piece in pieces if piece[0].run.size]):
        return GroupedRows.none(cells).negative
    run = end_to_end([own.run for own, _ in pieces])
    sizes, targets = (
        np.concatenate([own.sizes for own, _ in pieces]),
        np.concatenate([own for _, own in pieces]),
    )
    if (targets[:-1] > targets[1:]).any():
        order = targets.argsort(kind="stable")
        run = run.take(ranges(totals_before(sizes)[order], sizes[order]))
    return GroupedRun(run, totals_before(combined(np.add, sizes, targets, cells)))
