"""`AdaptiveBins` adds a tree to the score bins, to keep the order of the scores in the few crowded bins.

A cell is a slice, a pane or a class. A bin that overlaps a node of its cell's tree has all its rows in that
tree. Any other bin has none there. docs/methods/error-bounds.md has the method.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas import overlaps, thresholds
from streameval.formulas.areas import AVERAGE_PRECISION, ROC_AUC
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import Blocks, Estimate, Metric, Ranking
from streameval.formulas.distributions import Distribution
from streameval.formulas.ragged import is_first, per_member, ranges
from streameval.summaries.base import array_bytes, expect_weights
from streameval.summaries.bins import Bins
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.tree_nodes import Regions, nodes_of_rows, tree_of


@dataclass(frozen=True, eq=False)
class AdaptiveBins(Bins):
    """Score bins that also keep a tree for each cell with a crowded bin, unless `adaptive` is off."""

    adaptive: bool = True
    trees: Mapping[int, Blocks] = field(default_factory=dict)

    @cached
    def _crowded(self) -> dict[int, Array]:
        """Return the positions of the crowded bins, by cell, for the cells that have any.

        A crowded bin has several distinct scores and far more than its share of a class. Rows that it took in
        before it had a tree can never be ordered against later rows, so a tree must start while they are few.
        """
        if not self.shift.any():
            return {}
        most = TUNING.crowded_bin_share * np.maximum(self.class_weights.T / self.max_bins, self.lightest)
        is_heavy = self.negative > per_member(most[0], self.edges)
        is_heavy |= self.positive > per_member(most[1], self.edges)
        at = is_heavy.nonzero()[0]
        at = at[self.lowest[at] != self.highest[at]]
        ends = at.searchsorted(self.edges)
        cells = np.flatnonzero(np.diff(ends)).tolist()
        return {cell: at[ends[cell] : ends[cell + 1]] - self.edges[cell] for cell in cells}

    def _stored_blocks(self, cell: int) -> Blocks:
        """Return a view of one cell's bins, in the compact dtypes in which they are stored."""
        rows = slice(self.edges[cell], self.edges[cell + 1])
        return Blocks(self.lowest[rows], self.highest[rows], self.positive[rows], self.negative[rows])

    def _joined(self, pieces: Sequence[tuple[Self, Array]], cells: int, rows: GroupedRows | None) -> Self:
        table = super()._joined(pieces, cells, rows)
        sources: dict[int, list[tuple[Self, int]]] = {cell: [] for cell in table._crowded if self.adaptive}
        if not sources and not self.trees:
            return table
        has_tree = np.zeros(cells, bool)
        has_tree[list(sources)] = True
        for piece, targets in pieces:
            for cell in (has_tree[targets] & (piece.sizes > 0)).nonzero()[0].tolist():
                sources[targets[cell]].append((piece, cell))
        return replace(table, trees={cell: table._tree(cell, found, rows) for cell, found in sources.items()})

    def _tree(self, cell: int, sources: Sequence[tuple[Self, int]], rows: GroupedRows | None) -> Blocks:
        """Build a cell's tree from the earlier cells (`sources`) and the new rows that made its bins."""
        earlier = [piece.trees[at] for piece, at in sources if at in piece.trees]
        regions = _regions(self._stored_blocks(cell), self._crowded[cell], earlier)
        nodes = [tree.take(regions.number_of(tree.lowest) >= 0) for tree in earlier]
        for piece, at in sources:
            bins = piece._stored_blocks(at)
            bins = bins.take(regions.positions_in(bins.lowest)).widened()
            nodes.append(bins.take(~_is_covered(bins, piece.trees[at])) if at in piece.trees else bins)
        for label, run in enumerate(rows or ()):
            sorted_rows = run.part(cell, cell + 1).run
            nodes.append(nodes_of_rows(sorted_rows, label, regions, self.probability, self.max_bins))
        return tree_of(nodes, regions, self.probability, self.max_bins)

    def part(self, start: int, stop: int) -> Self:
        if stop - start == self.cells:
            return self
        trees = {cell - start: tree for cell, tree in self.trees.items() if start <= cell < stop}
        return replace(super().part(start, stop), trees=trees)

    @cached
    def _plain(self) -> Bins:
        """Return the same bins without their trees."""
        plain = Bins(**{each.name: getattr(self, each.name) for each in fields(Bins)})
        vars(plain).update(edges=self.edges, class_weights=self.class_weights)  # They are slow to work out.
        return plain

    @cached
    def _finer(self) -> dict[int, Blocks]:
        """For each cell whose tree is needed, return the tree's nodes and the bins that they do not cover.

        A tree depends on the order of the rows, so it is left out wherever the bins give narrow bounds.
        """
        finer = {}
        for cell in sorted(self.trees.keys() & self._crowded.keys()) if self.trees else ():
            bins, tree = self.blocks(cell, cell + 1), self.trees[cell]
            auc_width, ap_width = _widths(bins, self._crowded[cell]) * self.max_bins
            if auc_width > TUNING.wide_auc_bounds or ap_width > TUNING.wide_ap_bounds:
                finer[cell] = Blocks.end_to_end([bins.take(~_is_covered(bins, tree)), tree])
        return finer

    def _refined(self, in_order: Callable[[Blocks], Blocks]) -> Bins:
        """Return bins for reading, in which each needed tree replaces the bins that it covers.

        A tree's nodes may overlap, so `in_order` must turn a cell's nodes and bins into one ordered sequence.
        """
        if not self._finer:
            return self._plain
        cells = [
            in_order(self._finer[cell]) if cell in self._finer else self._stored_blocks(cell)
            for cell in range(self.cells)
        ]
        sizes = np.array([len(blocks.lowest) for blocks in cells], np.int64)
        return replace(self._plain, sizes=sizes, **Blocks.end_to_end(cells)._asdict())

    def ranking(self, *, every_threshold: bool) -> Ranking:
        return self._refined(overlaps.disjoint).ranking(every_threshold=every_threshold)

    def likely_ranking(self, *, every_threshold: bool) -> Ranking:
        return self._refined(overlaps.by_middle).ranking(every_threshold=every_threshold)

    def for_auc(self) -> Bins:
        return self if self._finer else self._plain.for_auc()

    def estimates(
        self, metrics: Mapping[str, Metric], prevalence: float | None = None
    ) -> dict[str, Estimate]:
        found = self._plain.estimates(metrics, prevalence)
        for cell, blocks in self._finer.items():
            if self.class_weights[cell].all():
                for key, estimate in overlaps.measure_overlapping(blocks, metrics, prevalence).items():
                    value, low, high = found[key]
                    before = Estimate(value[cell], low[cell], high[cell])
                    margins = {ROC_AUC: TUNING.tree_auc_margin, AVERAGE_PRECISION: TUNING.tree_ap_margin}
                    margin = margins.get(metrics[key], 0.0)
                    value[cell], low[cell], high[cell] = overlaps.tightened(before, estimate, margin=margin)
        return found

    def split_at(self, threshold: float) -> thresholds.Split:
        split = self._plain.split_at(threshold)
        for blocks in self._finer.values():
            split = split.within(thresholds.split_at(Ranking(lambda: [blocks], 0, 0), threshold))  # noqa: B023
        return split

    def distributions(self) -> list[Distribution]:
        return [*self._plain.distributions(), *map(Distribution.of_overlapping, self._finer.values())]

    @property
    def nbytes(self) -> int:
        return super().nbytes + array_bytes(list(self.trees.values()))

    def dump(self) -> State:
        return super().dump() | self._dumped_trees()

    def dump_cells(self) -> State:
        return super().dump_cells() | self._dumped_trees()

    def _dumped_trees(self) -> State:
        trees = [{"cell": cell, **tree._asdict()} for cell, tree in self.trees.items()]
        return {"trees": trees} if trees else {}

    def restored(self, state: State) -> Self:
        return super().restored(_without_trees(state))._with_stored_trees(state)

    def restored_cells(self, state: State, cells: int) -> Self:
        return super().restored_cells(_without_trees(state), cells)._with_stored_trees(state)

    def _with_stored_trees(self, state: State) -> Self:
        stored = state.get("trees", []) if self.adaptive else []
        trees = {tree["cell"]: Blocks(*(tree[name] for name in Blocks._fields)) for tree in stored}
        return replace(self, trees=trees) if trees else self

    def check(self, weight: Any) -> None:
        super().check(weight)
        for cell, tree in self.trees.items():
            expect(type(cell) is int and 0 <= cell < self.cells, "a tree has no cell")
            fits = all(column.dtype == np.float64 and column.shape == (len(tree.lowest),) for column in tree)
            expect(fits and len(tree.lowest) and (tree.lowest <= tree.highest).all(), "a tree is malformed")
            bins = self.blocks(cell, cell + 1)
            covered = bins.take(_is_covered(bins, tree))
            totals = np.array([covered.negative.sum(), covered.positive.sum()])
            expect_weights("tree's nodes", totals, np.array([tree.negative, tree.positive]))


def bins_for(score_type: str, max_bins: int, adaptive: bool) -> Bins:
    return AdaptiveBins(score_type == "probability", max_bins, adaptive=adaptive)


def _without_trees(state: State) -> State:
    return {name: value for name, value in state.items() if name != "trees"}


def _spans(bins: Blocks, nodes: Blocks) -> tuple[Array, Array]:
    """For each node, return the position of the first bin that it overlaps, and the one after the last."""
    return bins.highest.searchsorted(nodes.lowest), bins.lowest.searchsorted(nodes.highest, "right")


def _is_covered(bins: Blocks, tree: Blocks) -> Mask:
    opened, closed = (np.bincount(ends, minlength=len(bins.lowest) + 1) for ends in _spans(bins, tree))
    return np.asarray((opened - closed).cumsum()[:-1] > 0)


def _regions(bins: Blocks, crowded: Array, earlier: Sequence[Blocks]) -> Regions:
    """Return the ranges of scores that the tree must cover, one for each run of adjacent bins in it.

    These are the crowded bins, and any bins that share a node of an earlier tree, since it cannot be split.
    """
    at = crowded
    for tree in earlier:
        first, stop = _spans(bins, tree.take(tree.lowest != tree.highest))
        if (crosses := stop - first > 1).any():
            at = np.union1d(at, ranges(first[crosses], (stop - first)[crosses]))
    starts = is_first(at - np.arange(len(at))).nonzero()[0]
    lasts = np.append(starts[1:], len(at)) - 1
    return Regions(bins.lowest[at[starts]].astype(np.float64), bins.highest[at[lasts]].astype(np.float64))


def _widths(bins: Blocks, at: Array) -> Floats:
    """Estimate the widths of the bounds on AUC and on AP that the bins at positions `at` cause.

    If only one class has rows so far, the AUC's width assumes that the other has the same distribution.
    """
    shares = [
        ratio(weights[at], weights.sum()) for weights in (bins.positive, bins.negative) if weights.any()
    ]
    tp, fp = (weights[::-1].cumsum()[::-1][at] for weights in (bins.positive, bins.negative))
    precision_range = ratio(tp, tp + (fp - bins.negative[at])) * ratio(bins.negative[at], tp + fp)
    return np.array([(shares[0] * shares[-1]).sum(), np.nansum(shares[0] * precision_range)])
