"""Bins, and beside them a tree of equal mass for the cells whose bins leave the bounds wide.

A tree's nodes are blocks that may nest. Each holds about the same share of the two classes, so a heavy tie
gets a node to itself and a tight cluster gets many. docs/methods/error-bounds.md has the method.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas import overlaps, thresholds
from streameval.formulas.areas import AVERAGE_PRECISION
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import Blocks, Estimate, Metric, Ranking
from streameval.formulas.distributions import Distribution
from streameval.formulas.ragged import is_first, per_member, reduced, totals_before
from streameval.summaries.base import array_bytes, expect_weights
from streameval.summaries.binning import order_keys
from streameval.summaries.bins import Bins
from streameval.summaries.cell_rows import CellRows
from streameval.summaries.sorted_rows import Run

# Ordinary scores leave an AUC bound of about 3 / max_bins at most.
_WIDE_BINS, _CROWDED = 16, 24
_FEW_SCORES = 1 << 14
_TOP = 2.0**16  # Down to 1 / _TOP of a class, nodes shrink toward the top.
_BINS_PER_SHARE, _MOST_NODES_PER_SHARE = 8, 4


@dataclass(frozen=True, eq=False)
class AdaptiveBins(Bins):
    """A cell's tree, once it has one, holds every row that its bins do."""

    trees: Mapping[int, Blocks] = field(default_factory=dict)

    @cached
    def is_wide(self) -> Mask:
        """By the AUC's bound, or with one class so far, by what it would be with the other alike."""
        negative, positive = (
            ratio(own, per_member(total, self.edges))
            for own, total in zip((self.negative, self.positive), self.class_weights.T, strict=True)
        )
        pairs = np.where(np.isnan(positive), negative, positive) * np.where(
            np.isnan(negative), positive, negative
        )
        return reduced(np.add, pairs * (self.lowest != self.highest), self.edges) > _WIDE_BINS / self.max_bins

    def _is_crowded(self) -> Mask:
        """Whether a mixed bin holds far more than its share of a class.

        Rows that only a bin has seen stay unordered against every later row there, so a tree must start
        while they are still few.
        """
        mixed = self.lowest != self.highest
        heaviest = [reduced(np.maximum, own * mixed, self.edges) for own in (self.negative, self.positive)]
        usual = np.maximum(self.class_weights.T / self.max_bins, self.lightest)
        return np.asarray((heaviest > _CROWDED * usual).any(axis=0))

    def _joined(self, pieces: Sequence[tuple[Self, Array]], cells: int, rows: CellRows | None) -> Self:
        table = super()._joined(pieces, cells, rows)
        grown = table.is_wide | table._is_crowded()
        for own, targets in pieces:
            grown[targets[list(own.trees)]] = True
        sources: dict[int, list[Blocks]] = {cell: [] for cell in grown.nonzero()[0].tolist()}
        for own, targets in pieces:
            for cell in (grown[targets] & (own.sizes > 0)).nonzero()[0].tolist():
                sources[targets[cell]].append(own.trees.get(cell) or own.blocks(cell, cell + 1))
        shares = max(self.max_bins // _BINS_PER_SHARE, 2)
        for cell, found in sources.items():
            for label, run in enumerate(rows or ()):
                found += _of_rows(run.part(cell, cell + 1).run, label, self.probability, shares)
        trees = {
            cell: found[0]
            if len(found) == 1 and not (rows and rows.sizes[cell])
            else _compressed(found, self.probability, shares)
            for cell, found in sources.items()
        }
        return replace(table, trees=trees)

    def part(self, start: int, stop: int) -> Self:
        trees = {cell - start: own for cell, own in self.trees.items() if start <= cell < stop}
        return replace(super().part(start, stop), trees=trees)

    @cached
    def _trees_to_read(self) -> dict[int, Blocks]:
        """A tree depends on the order of the rows, so it is left out wherever the bins are enough."""
        if not self.trees:
            return {}
        (precision,) = super().estimates({"": AVERAGE_PRECISION}).values()
        is_needed = self.is_wide | (precision.high - precision.low > super().adaptive_helps_from)
        return {cell: tree for cell, tree in self.trees.items() if is_needed[cell]}

    @property
    def adaptive_helps_from(self) -> float:
        return math.inf

    def estimates(
        self, metrics: Mapping[str, Metric], prevalence: float | None = None
    ) -> dict[str, Estimate]:
        found = super().estimates(metrics, prevalence)
        for cell, tree in self._trees_to_read.items():
            if self.class_weights[cell].all():
                for key, estimate in overlaps.measure_overlapping(tree, metrics, prevalence).items():
                    value, low, high = found[key]
                    before = Estimate(value[cell], low[cell], high[cell])
                    value[cell], low[cell], high[cell] = overlaps.tightened(before, estimate)
        return found

    def split_at(self, threshold: float) -> thresholds.Split:
        split = super().split_at(threshold)
        for tree in self._trees_to_read.values():
            split = split.within(thresholds.split_at(Ranking(lambda: [tree], 0, 0), threshold))  # noqa: B023
        return split

    def distributions(self) -> list[Distribution]:
        return [*super().distributions(), *map(Distribution.of_overlapping, self._trees_to_read.values())]

    @property
    def nbytes(self) -> int:
        return super().nbytes + array_bytes(list(self.trees.values()))

    def dump(self) -> State:
        return super().dump() | {"trees": self._dumped_trees()}

    def dump_cells(self) -> State:
        return super().dump_cells() | {"trees": self._dumped_trees()}

    def _dumped_trees(self) -> list[State]:
        return [{"cell": cell, **tree._asdict()} for cell, tree in self.trees.items()]

    def _filled(self, state: State) -> Self:
        return replace(super()._filled(state), trees=_restored(state["trees"]))

    def restored_cells(self, state: State, cells: int) -> Self:
        bins = super().restored_cells({name: state[name] for name in state if name != "trees"}, cells)
        return replace(bins, trees=_restored(state["trees"]))

    def check(self, weight: Any) -> None:
        super().check(weight)
        for cell, tree in self.trees.items():
            expect(type(cell) is int and 0 <= cell < self.cells, "a tree has no cell")
            fits = all(own.dtype == np.float64 and own.shape == (len(tree.lowest),) for own in tree)
            expect(fits and len(tree.lowest) and (tree.lowest <= tree.highest).all(), "a tree is malformed")
            expect_weights("tree's nodes", self.class_weights[cell], np.array([tree.negative, tree.positive]))


def bins_for(score_type: str, max_bins: int, adaptive: bool) -> Bins:
    return (AdaptiveBins if adaptive else Bins)(score_type == "probability", max_bins)


def _restored(stored: list[State]) -> dict[int, Blocks]:
    return {own["cell"]: Blocks(*(own[name] for name in Blocks._fields)) for own in stored}


def _keys(scores: Array, probability: bool) -> Array:
    """Unsigned, so that the highest bit in which two differ lies between them."""
    return order_keys(scores, probability).view(np.uint64) ^ np.uint64(1 << 63)


def _split_keys(lowest: Array, highest: Array) -> Array:
    """The roundest key above the lowest, up to the highest. If they are equal, that one."""
    differing: Array = lowest ^ highest
    for step in (1, 2, 4, 8, 16, 32):
        differing |= differing >> np.uint64(step)
    return np.asarray(highest & ~(differing >> np.uint64(1)))


def _of_rows(run: Run, label: int, probability: bool, shares: int) -> Iterator[Blocks]:
    if run.size:
        starts = is_first(run.scores).nonzero()[0]
        if len(starts) > _FEW_SCORES:  # Compressing these by themselves saves a sort.
            keys = _keys(run.scores[starts], probability)
            mass = _mass_before(run.weights_between(np.append(starts, run.size)))
            starts = starts[_node_starts(keys, keys, keys, None, mass, 1 / shares)]
        edges = np.append(starts, run.size)
        weights = run.weights_between(edges)
        ends = (run.scores[at].astype(np.float64) for at in (starts, edges[1:] - 1))
        yield Blocks(*ends, weights * label, weights * (1 - label))  # type: ignore[call-arg]


def _compressed(sources: list[Blocks], probability: bool, shares: int) -> Blocks:
    """One tree, of at most `4 * shares` nodes."""
    nodes = Blocks(*(np.concatenate(own) for own in zip(*sources, strict=True)))
    lowest, highest = _keys(nodes.lowest, probability), _keys(nodes.highest, probability)
    splits, is_tie = _split_keys(lowest, highest), lowest == highest
    # Along the line, with a node that straddles a key before a tie at that key.
    order = is_tie.argsort(kind="stable")
    order = order[splits[order].argsort(kind="stable")]
    nodes = Blocks(*(column[order] for column in nodes))
    mass = np.sum([_mass_before(own) for own in nodes[2:] if own.any()], axis=0)
    line = lowest[order], highest[order], splits[order], totals_before(~is_tie[order]), mass
    heaviest = 2 / shares
    while len(starts := _node_starts(*line, heaviest)) > _MOST_NODES_PER_SHARE * shares:
        heaviest *= 1.5
    operations = np.minimum, np.maximum, np.add, np.add
    return Blocks(*(own.reduceat(column, starts) for own, column in zip(operations, nodes, strict=True)))


def _mass_before(weights: Floats) -> Floats:
    """It rises by a class's share, and by the log of the share above, since precision turns on the top."""
    before = np.append(0, weights.cumsum())
    above = 1 - ratio(before, before[-1])
    return np.asarray(-above - np.log1p(above * _TOP) / (2 * np.log1p(_TOP)))


def _node_starts(
    lowest: Array,
    highest: Array,
    splits: Array,
    straddlers_before: Array | None,
    mass: Floats,
    heaviest: float,
) -> Array:
    """From the top, halve every range that is too heavy. Nodes across the cut stay between the halves."""
    start, stop = np.array([0]), np.array([len(lowest)])
    cuts = [start]
    while True:
        heavy = (stop - start > 1) & (mass[stop] - mass[start] > heaviest)
        start, stop = start[heavy], stop[heavy]
        spread = lowest[start] != highest[stop - 1]
        if not len(start := start[spread]):
            found = np.unique(np.concatenate(cuts))
            return found[found < len(lowest)]
        stop = stop[spread]
        key = _split_keys(lowest[start], highest[stop - 1])
        before = after = splits.searchsorted(key)
        if straddlers_before is not None:
            after = before + straddlers_before[splits.searchsorted(key, "right")] - straddlers_before[before]
        cuts += before, after
        start, stop = np.column_stack([start, after]).ravel(), np.column_stack([before, stop]).ravel()
