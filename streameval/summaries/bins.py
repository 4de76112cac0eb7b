"""Scores in at most `max_bins` bins. The bins depend on the set of scores alone, never on their order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas.blocks import Blocks, Estimate, Metric, Ranking
from streameval.formulas.ragged import combined, lengths_of, reduced, sort_keys, sums_between, totals_before
from streameval.summaries.base import expect_weights
from streameval.summaries.binning import LARGEST_SHIFT, bin_starts
from streameval.summaries.grouped_rows import GroupedRows, GroupedRun, expect_sizes
from streameval.summaries.grouped_summary import GroupedSummary, expect_cells, no_bins, one_group
from streameval.summaries.ranked import Ranked

DEFAULT_MAX_BINS, COARSE_BINS = 65536, 1024
_BY_CELL = ("shift", "lightest", "whole", "sizes")


class _Piece(NamedTuple):
    """Bins that ascend within each cell, with weights for one label or both."""

    targets: Array
    sizes: Array
    lowest: Array
    highest: Array
    weights: dict[int, Array]


@dataclass(frozen=True, eq=False)
class Bins(GroupedSummary, Ranked):
    """Each cell's occupied bins in ascending order, end to end.

    Scores are float32 and counts uint16 where that loses nothing, so a bin takes from 12 to 32 bytes.
    """

    name = "bins"
    stored = ("shift", "lowest", "highest", "positive", "negative", "lightest", "whole")

    probability: bool
    max_bins: int
    shift: Array = one_group(dtype=np.int64)
    lightest: Floats = one_group(fill=1)
    whole: Mask = one_group(dtype=bool, fill=True)
    sizes: Array = one_group(dtype=np.int64)
    lowest: Array = no_bins(np.float32)
    highest: Array = no_bins(np.float32)
    positive: Array = no_bins(np.uint16)
    negative: Array = no_bins(np.uint16)

    @cached
    def edges(self) -> Array:
        return totals_before(self.sizes)

    @property
    def entries(self) -> Array:
        return self.sizes

    @property
    def size(self) -> int:
        return len(self.lowest)

    def blocks(self, start: int, stop: int) -> Blocks:
        """Of these cells, in new float64 arrays."""
        rows = slice(self.edges[start], self.edges[stop])
        return Blocks(*(getattr(self, name)[rows].astype(np.float64) for name in Blocks._fields))

    def part(self, start: int, stop: int) -> Self:
        if stop - start == self.cells:
            return self
        rows = slice(self.edges[start], self.edges[stop])
        # Copies, so that a part does not keep the whole in memory.
        columns = {name: getattr(self, name)[rows].copy() for name in Blocks._fields}
        return replace(self, **columns, **{name: getattr(self, name)[start:stop] for name in _BY_CELL})

    def pooled(self, others: Sequence[Self]) -> Self:
        pieces = [(own, np.zeros(own.cells, np.intp)) for own in (self, *others)]
        return replace(self, max_bins=max(self.max_bins, DEFAULT_MAX_BINS))._joined(pieces, 1, None)

    def for_auc(self) -> "Bins":
        return self._with_negatives_joined(np.ones(self.cells, bool))

    def _with_negatives_joined(self, cells: Mask) -> Self:
        """In these cells, each run of bins that hold only negatives becomes one. It is only for reading."""
        if not self.size or not cells.any():
            return self
        is_start = (
            np.zeros(self.size + 1, bool) if cells.all() else np.append(~cells.repeat(self.sizes), True)
        )
        is_start[at := (self.positive > 0).nonzero()[0]] = is_start[at + 1] = is_start[self.edges] = True
        starts = (edges := is_start.nonzero()[0])[:-1]
        return replace(
            self,
            sizes=lengths_of(edges.searchsorted(self.edges)),
            lowest=self.lowest[starts],
            highest=self.highest[edges[1:] - 1],
            positive=self.positive[starts],
            negative=np.add.reduceat(self.negative, starts, dtype=np.float64),
        )

    def _joined(self, pieces: Sequence[tuple[Self, Array]], cells: int, rows: GroupedRows | None) -> Self:
        targets = np.concatenate([own for _, own in pieces])

        def over_pieces(operation: np.ufunc, name: str, start: int) -> Array:
            values = np.concatenate([getattr(own, name) for own, _ in pieces])
            return combined(operation, values, targets, cells, start)

        shift, lightest = over_pieces(np.maximum, "shift", 0), over_pieces(np.minimum, "lightest", 1)
        whole = over_pieces(np.logical_and, "whole", 1)
        binned = [
            _Piece(at, own.sizes, own.lowest, own.highest, {0: own.negative, 1: own.positive})
            for own, at in pieces
        ]
        for label, run in enumerate(rows or ()):
            piece, shift = self._binned(run, label, shift)
            binned.append(piece)
            if (weights := run.run.weights) is not None:
                at = run.sizes.nonzero()[0]
                lightest[at] = np.minimum(lightest[at], np.minimum.reduceat(weights, run.edges[at]))
                whole &= sums_between(weights != np.floor(weights), run.edges) == 0
        return replace(self, lightest=lightest, whole=whole, **self._table(binned, shift))

    def _binned(self, run: GroupedRun, label: int, shift: Array) -> tuple[_Piece, Array]:
        scores, weights = run.run
        starts, shift = bin_starts(scores, run.edges, self.probability, shift, self.max_bins)
        sizes, edges = lengths_of(starts.searchsorted(run.edges)), np.append(starts, len(scores))
        is_count = weights is None and len(scores) < 2**32
        totals = lengths_of(edges).astype(np.uint32) if is_count else run.run.weights_between(edges)
        lowest, highest = (
            (scores, scores) if len(starts) == len(scores) else (scores[starts], scores[edges[1:] - 1])
        )
        return _Piece(np.arange(len(sizes)), sizes, lowest, highest, {label: totals}), shift

    def _table(self, pieces: list[_Piece], shift: Array) -> dict[str, Any]:
        """One table from several pieces, none of which was binned above its cell's shift."""
        pieces = [piece for piece in pieces if len(piece.lowest)] or pieces[:1]
        lowest, bin_of, sizes, shift = self._assign(pieces, shift)
        columns = [own for piece in pieces for own in piece.weights.values()]
        are_counts = (
            all(own.dtype.kind == "u" for own in columns) and sum(int(own.sum()) for own in columns) < 2**32
        )
        highest = lowest.copy()
        weights: list[Array] = [
            np.zeros(len(lowest), np.uint32 if are_counts else np.float64) for _ in range(2)
        ]
        for piece in pieces:
            bins, bin_of = bin_of[: len(piece.lowest)], bin_of[len(piece.lowest) :]
            np.maximum.at(highest, bins, piece.highest.astype(highest.dtype, copy=False))
            for label, own in piece.weights.items():
                np.add.at(weights[label], bins, own.astype(weights[label].dtype, copy=False))
        return _narrowed(Blocks(lowest, highest, weights[1], weights[0])) | {"shift": shift, "sizes": sizes}

    def _assign(self, pieces: list[_Piece], shift: Array) -> tuple[Array, Array, Array, Array]:
        """Each bin's lowest score, each of the pieces' bins' new one, and each cell's size and shift."""
        targets, sizes, scores = (
            np.concatenate(own) for own in zip(*(piece[:3] for piece in pieces), strict=True)
        )
        keys = scores if len(shift) == 1 else sort_keys(targets.astype(np.int64).repeat(sizes), scores)
        order = keys.argsort(kind="stable")  # Timsort: it only has to merge the sorted pieces.
        scores, edges = scores[order], totals_before(combined(np.add, sizes, targets, len(shift)))
        starts, shift = bin_starts(scores, edges, self.probability, shift, self.max_bins)
        numbers = np.zeros(len(order), np.intp)
        numbers[starts[1:]] = 1
        bin_of = np.empty(len(order), np.intp)
        bin_of[order] = numbers.cumsum(out=numbers)
        return scores[starts], bin_of, lengths_of(starts.searchsorted(edges)), shift

    def ranking(self, *, every_threshold: bool) -> Ranking:
        """Of many cells, the last comes first."""
        ends = (
            own[::-1].astype(np.float64) if every_threshold else own[::-1]
            for own in (self.lowest, self.highest)
        )
        descending = Blocks(*ends, *(own[::-1].astype(np.float64) for own in (self.positive, self.negative)))
        negatives, positives = self.class_weights.T
        # Past 2**53 the sums are rounded, and every float is whole: such weights are not counts.
        by_cell = positives, negatives, self.lightest, self.whole & (negatives + positives < 2**53)
        if self.cells == 1:
            return Ranking(lambda: [descending], *(own[0] for own in by_cell))
        edges = self.edges[-1] - self.edges[::-1]
        return Ranking(lambda: [descending], *(own[::-1] for own in by_cell), edges=edges)  # type: ignore[misc]

    def estimates(
        self, metrics: Mapping[str, Metric], prevalence: float | None = None
    ) -> dict[str, Estimate]:
        # Where bins are mixed, the estimate of AP looks at a bin's neighbours.
        found = Ranked.estimates(self._with_negatives_joined(self.shift == 0), metrics, prevalence)
        return {key: Estimate(*(own[::-1] for own in estimate)) for key, estimate in found.items()}

    @cached
    def class_weights(self) -> Floats:
        return np.column_stack([reduced(np.add, own, self.edges) for own in (self.negative, self.positive)])

    @property
    def nbytes(self) -> int:
        return 2 * (self.lowest.nbytes + self.positive.nbytes) + 25 * self.cells

    @property
    def most_bytes(self) -> int:
        return 32 * self.max_bins

    def dump(self) -> State:
        state = {name: getattr(self, name).item() for name in _BY_CELL} | self.blocks(0, 1)._asdict()
        return {name: state[name] for name in Bins.stored}

    def _filled(self, state: State) -> Self:
        fields = {
            name: np.array([state[name]], getattr(self, name).dtype) for name in _BY_CELL if name in state
        }
        fields |= _narrowed(Blocks(*(state[name] for name in Blocks._fields)))
        return replace(self, sizes=np.array([len(state["lowest"])], np.int64), **fields)  # type: ignore[arg-type]

    def dump_cells(self) -> State:
        return {name: getattr(self, name) for name in (*Bins.stored, "sizes")}

    def restored_cells(self, state: State, cells: int) -> Self:
        expect(set(state) == {*Bins.stored, "sizes"}, "its bins have the wrong fields")
        for name in _BY_CELL:
            expect_cells(state[name], getattr(self, name), cells, f"its bins have a malformed {name}")
        for one, other, *narrow in (("lowest", "highest", "f4"), ("positive", "negative", "u2", "u4")):
            fits = state[one].dtype == state[other].dtype in (*narrow, "f8")
            expect(fits and state[one].ndim == state[other].ndim == 1, f"its bins have a malformed {one}")
        return replace(self, **state)

    def check(self, weight: Any) -> None:
        for name in Blocks._fields:
            expect_sizes(self.sizes, self.cells, len(getattr(self, name)), "bins")
        expect(self.sizes.max() <= self.max_bins, "its bins are miscounted")
        in_range = (
            (self.shift >= 0) & (self.shift <= LARGEST_SHIFT) & (self.lightest > 0) & (self.lightest <= 1)
        )
        expect(in_range.all(), "its bins are out of range")
        lightest = np.minimum(self.positive, self.negative)
        expect((lightest >= 0).all(), "its bins have a negative or missing weight")
        expect_weights(self.name, weight, self.class_weights)
        expect(np.maximum(self.positive, self.negative).all(), "it has an empty bin")
        ends = np.empty(2 * len(self.lowest), self.lowest.dtype)
        ends[::2], ends[1::2] = self.lowest, self.highest
        ascends = np.ones(len(ends) + 1, bool)
        ascends[1:-1] = ends[:-1] <= ends[1:]
        ascends[2 * self.edges] = True
        expect(ascends.all(), "its bins are out of order")
        starts, _ = bin_starts(ends, 2 * self.edges, self.probability, self.shift, len(ends) + 3)
        expect(np.array_equal(starts, np.arange(0, len(ends), 2)), "its bins disagree with its shift")


def _narrowed(blocks: Blocks) -> dict[str, Any]:
    """In the narrowest types that lose nothing, so that equal bins have one size, however they came."""
    ends, weights = _narrowest(blocks[:2], np.float32), _narrowest(blocks[2:], np.uint16, np.uint32)
    return dict(zip(Blocks._fields, (*ends, *weights), strict=True))


def _narrowest(columns: Sequence[Array], *dtypes: Any) -> Sequence[Array]:
    for dtype in dtypes:
        if all(own.dtype == dtype for own in columns):
            break
        with np.errstate(all="ignore"):
            narrow = [own.astype(dtype) for own in columns]
        if all(map(np.array_equal, narrow, columns)):
            return narrow
    return columns
