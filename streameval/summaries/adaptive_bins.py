"""`AdaptiveBins`: score bins plus a tree, which keeps the order of the scores in the few crowded bins.

A tree is a flat list of *nodes*: blocks of rows whose score ranges may nest, each with about the same share
of the rows. A heavy tie gets a node to itself, and a tight cluster gets many. A bin that overlaps a node has
all its rows in the tree, and any other bin has none there. docs/methods/error-bounds.md has the method.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask, ScoreType, State
from streameval.errors import expect
from streameval.formulas import overlapping_blocks, thresholds
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import Blocks, CurveFormula, Estimate, RankedBlocks
from streameval.formulas.curve_metrics import AVERAGE_PRECISION, ROC_AUC
from streameval.formulas.distributions import Distribution
from streameval.formulas.ragged import is_run_start, prefix_sums, repeat_over_segments
from streameval.inputs.arrays import concatenated_ranges
from streameval.summaries.base import array_bytes, expect_weights
from streameval.summaries.binary_rows import GroupedRows, Run
from streameval.summaries.binning import order_keys
from streameval.summaries.bins import Bins

# New rows with more distinct scores than this are compressed before they join a tree.
_MAX_UNCOMPRESSED_SCORES = 1 << 14
_TOP_RESOLUTION = 2.0**16  # Nodes get smaller toward the top score, down to the top 2**-16 of a class.
_BINS_PER_SHARE = 8  # A tree aims to split the rows into `max_bins / _BINS_PER_SHARE` equal shares.
_MAX_NODES_PER_SHARE = 4


@dataclass(frozen=True, eq=False)
class AdaptiveBins(Bins):
    """Score bins that also keep a tree for each group with a crowded bin, unless `adaptive` is off."""

    adaptive: bool = True
    trees: Mapping[int, Blocks] = field(default_factory=dict)  # By group.

    @cached
    def _crowded_bins(self) -> dict[int, Array]:
        """The positions of the crowded bins within each group that has any.

        A crowded bin has several distinct scores and far more than its share of a class. Rows that it took in
        before it had a tree can never be ordered against later rows, so a tree must start while they are few.
        """
        if not self.shift.any():
            return {}
        limits = TUNING.crowded_bin_share * np.maximum(self.class_weights.T / self.max_bins, self.lightest)
        is_heavy = self.negative > repeat_over_segments(limits[0], self.edges)
        is_heavy |= self.positive > repeat_over_segments(limits[1], self.edges)
        heavy = is_heavy.nonzero()[0]
        crowded = heavy[self.lowest[heavy] != self.highest[heavy]]
        ends = crowded.searchsorted(self.edges)
        groups = np.flatnonzero(np.diff(ends)).tolist()
        return {group: crowded[ends[group] : ends[group + 1]] - self.edges[group] for group in groups}

    def _merge_groups(
        self, sources: Sequence[tuple[Self, Array]], group_count: int, rows: GroupedRows | None
    ) -> Self:
        merged = super()._merge_groups(sources, group_count, rows)
        crowded_groups = list(merged._crowded_bins) if self.adaptive else []
        if not crowded_groups and not self.trees:
            return merged
        needs_tree = np.zeros(group_count, bool)
        needs_tree[crowded_groups] = True
        origins: dict[int, list[tuple[Self, int]]] = {group: [] for group in crowded_groups}
        for source, targets in sources:
            for group in (needs_tree[targets] & (source.sizes > 0)).nonzero()[0].tolist():
                origins[targets[group]].append((source, group))
        trees = {group: merged._build_tree(group, origins[group], rows) for group in origins}
        return replace(merged, trees=trees)

    def _build_tree(
        self, group: int, origins: Sequence[tuple[Self, int]], rows: GroupedRows | None
    ) -> Blocks:
        """Build a group's tree from new rows and from the (summary, group) pairs that were merged into it."""
        earlier_trees = [source.trees[origin] for source, origin in origins if origin in source.trees]
        regions = _regions_to_cover(self._stored_blocks(group), self._crowded_bins[group], earlier_trees)
        nodes = [tree.take(regions.index_of(tree.lowest) >= 0) for tree in earlier_trees]
        for source, origin in origins:
            bins = source._stored_blocks(origin)
            bins = bins.take(regions.positions_inside(bins.lowest)).as_float64()
            if origin in source.trees:
                bins = bins.take(~_is_covered(bins, source.trees[origin]))
            nodes.append(bins)
        for label, grouped in enumerate(rows or ()):
            run = grouped.group_range(group, group + 1).run
            nodes.append(_nodes_from_rows(run, label, regions, self.probability, self.max_bins))
        return _compress_nodes(Blocks.concatenate(nodes), regions, self.probability, self.max_bins)

    def group_range(self, start: int, stop: int) -> Self:
        if stop - start == self.group_count:
            return self
        trees = {group - start: tree for group, tree in self.trees.items() if start <= group < stop}
        return replace(super().group_range(start, stop), trees=trees)

    # Reading

    @cached
    def _bins_only(self) -> Bins:
        bins = Bins(**{declared.name: getattr(self, declared.name) for declared in fields(Bins)})
        vars(bins).update(edges=self.edges, class_weights=self.class_weights)  # These are slow to recompute.
        return bins

    @cached
    def _finer_blocks(self) -> dict[int, Blocks]:
        """For each group whose tree is needed, the tree's nodes and the bins that they do not cover.

        A tree depends on the order of the rows, so it is left out wherever the bins give narrow bounds.
        """
        if not self.trees:
            return {}
        finer = {}
        for group in sorted(self.trees.keys() & self._crowded_bins.keys()):
            bins, tree = self.group_blocks(group), self.trees[group]
            auc_width, ap_width = _bound_widths(bins, self._crowded_bins[group]) * self.max_bins
            if auc_width > TUNING.wide_auc_bounds or ap_width > TUNING.wide_ap_bounds:
                finer[group] = Blocks.concatenate([bins.take(~_is_covered(bins, tree)), tree])
        return finer

    def _refined(self, put_in_order: Callable[[Blocks], Blocks]) -> Bins:
        """Return bins for reading, in which each needed tree replaces the bins that it covers.

        Nodes may overlap, so `put_in_order` must turn a group's nodes and bins into one ordered sequence.
        """
        finer = self._finer_blocks
        if not finer:
            return self._bins_only
        by_group = [
            put_in_order(finer[group]) if group in finer else self._stored_blocks(group)
            for group in range(self.group_count)
        ]
        sizes = np.array([len(blocks.lowest) for blocks in by_group], np.int64)
        return replace(self._bins_only, sizes=sizes, **Blocks.concatenate(by_group)._asdict())

    def ranked_blocks(self, *, every_threshold: bool) -> RankedBlocks:
        return self._refined(overlapping_blocks.join_overlapping).ranked_blocks(
            every_threshold=every_threshold
        )

    def likely_ranking(self, *, every_threshold: bool) -> RankedBlocks:
        return self._refined(overlapping_blocks.sort_by_midpoint).ranked_blocks(
            every_threshold=every_threshold
        )

    def for_auc(self) -> Bins:
        return self if self._finer_blocks else self._bins_only.for_auc()

    def estimates(
        self, metrics: Mapping[str, CurveFormula], prevalence: float | None = None
    ) -> dict[str, Estimate]:
        estimates = self._bins_only.estimates(metrics, prevalence)
        for group, blocks in self._finer_blocks.items():
            if not self.class_weights[group].all():
                continue
            margins = {ROC_AUC: TUNING.tree_auc_margin, AVERAGE_PRECISION: TUNING.tree_ap_margin}
            from_tree = overlapping_blocks.evaluate_overlapping(blocks, metrics, prevalence)
            for key in from_tree:
                value, low, high = estimates[key]
                from_bins = Estimate(value[group], low[group], high[group])
                margin = margins.get(metrics[key], 0.0)
                tightened = overlapping_blocks.tighten_bounds(from_bins, from_tree[key], margin=margin)
                value[group], low[group], high[group] = tightened
        return estimates

    def split_at(self, threshold: float) -> thresholds.ThresholdSplit:
        split = self._bins_only.split_at(threshold)
        for blocks in self._finer_blocks.values():
            split = split.refined_by(thresholds.split_at(RankedBlocks(lambda: [blocks], 0, 0), threshold))  # noqa: B023
        return split

    def distributions(self) -> list[Distribution]:
        from_trees = map(Distribution.of_overlapping, self._finer_blocks.values())
        return [*self._bins_only.distributions(), *from_trees]

    # Storing

    @property
    def nbytes(self) -> int:
        return super().nbytes + array_bytes(list(self.trees.values()))

    def dump(self) -> State:
        return super().dump() | self._dump_trees()

    def dump_groups(self) -> State:
        return super().dump_groups() | self._dump_trees()

    def _dump_trees(self) -> State:
        # The stored format calls a group "cell".
        trees = [{"cell": group, **tree._asdict()} for group, tree in self.trees.items()]
        return {"trees": trees} if trees else {}

    def restored(self, state: State) -> Self:
        return super().restored(_without_trees(state))._with_stored_trees(state)

    def restored_groups(self, state: State, group_count: int) -> Self:
        return super().restored_groups(_without_trees(state), group_count)._with_stored_trees(state)

    def _with_stored_trees(self, state: State) -> Self:
        stored = state.get("trees", []) if self.adaptive else []
        trees = {tree["cell"]: Blocks(*(tree[name] for name in Blocks._fields)) for tree in stored}
        return replace(self, trees=trees) if trees else self

    def check(self, weight: float | Floats) -> None:
        super().check(weight)
        for group, tree in self.trees.items():
            expect(type(group) is int and 0 <= group < self.group_count, "a tree has no group")
            fits = all(column.dtype == np.float64 and column.shape == (len(tree.lowest),) for column in tree)
            expect(fits and len(tree.lowest) and (tree.lowest <= tree.highest).all(), "a tree is malformed")
            bins = self.group_blocks(group)
            covered = bins.take(_is_covered(bins, tree))
            totals = np.array([covered.negative.sum(), covered.positive.sum()])
            expect_weights("tree's nodes", totals, np.array([tree.negative, tree.positive]))


def empty_bins(score_type: ScoreType, max_bins: int, adaptive: bool) -> Bins:
    return AdaptiveBins(score_type == "probability", max_bins, adaptive=adaptive)


def _without_trees(state: State) -> State:
    return {name: value for name, value in state.items() if name != "trees"}


# Which bins a tree covers


class _Regions(NamedTuple):
    """The ranges of scores that a tree covers, in ascending order. No node crosses the end of a region."""

    lowest: Floats
    highest: Floats

    def positions_inside(self, scores: Array) -> Array:
        """Return the positions of those of the ascending scores that lie in a region."""
        run = Run(scores)
        starts = run.rows_below(self.lowest)
        return concatenated_ranges(starts, run.rows_below(self.highest, inclusive=True) - starts)

    def index_of(self, scores: Array) -> Array:
        """Return the index of the region that holds each score, or -1 if none does."""
        index = self.lowest.searchsorted(scores, "right") - 1
        return np.where(scores <= self.highest[index], index, -1)


def _overlapped_bins(bins: Blocks, nodes: Blocks) -> tuple[Array, Array]:
    """For each node, return the position of the first bin that it overlaps, and the one after the last."""
    return bins.highest.searchsorted(nodes.lowest), bins.lowest.searchsorted(nodes.highest, "right")


def _is_covered(bins: Blocks, tree: Blocks) -> Mask:
    """Return whether each bin overlaps a node of the tree."""
    opened, closed = (np.bincount(at, minlength=len(bins.lowest) + 1) for at in _overlapped_bins(bins, tree))
    return np.asarray((opened - closed).cumsum()[:-1] > 0)


def _regions_to_cover(bins: Blocks, crowded: Array, earlier_trees: Sequence[Blocks]) -> _Regions:
    """Return the ranges of scores that a tree must cover, one for each run of adjacent bins in it.

    These are the crowded bins, and any bins that share a node of an earlier tree, since it cannot be split.
    """
    covered = crowded
    for tree in earlier_trees:
        first, stop = _overlapped_bins(bins, tree.take(tree.lowest != tree.highest))
        if (crosses := stop - first > 1).any():
            covered = np.union1d(covered, concatenated_ranges(first[crosses], (stop - first)[crosses]))
    starts = is_run_start(covered - np.arange(len(covered))).nonzero()[0]  # Where adjacent positions begin.
    lasts = np.append(starts[1:], len(covered)) - 1
    lowest, highest = bins.lowest[covered[starts]], bins.highest[covered[lasts]]
    return _Regions(lowest.astype(np.float64), highest.astype(np.float64))


def _bound_widths(bins: Blocks, crowded: Array) -> Floats:
    """Estimate the widths of the bounds on AUC and on AP that the bins at the positions `crowded` cause.

    If only one class has rows so far, the AUC's width assumes that the other has the same distribution.
    """
    by_class = bins.positive, bins.negative
    shares = [ratio(weights[crowded], weights.sum()) for weights in by_class if weights.any()]
    tp, fp = (weights[::-1].cumsum()[::-1][crowded] for weights in by_class)
    negative = bins.negative[crowded]
    precision_range = ratio(tp, tp + (fp - negative)) * ratio(negative, tp + fp)
    return np.array([(shares[0] * shares[-1]).sum(), np.nansum(shares[0] * precision_range)])


# Building a tree's nodes


def _nodes_from_rows(run: Run, label: int, regions: _Regions, probability: bool, max_bins: int) -> Blocks:
    """Return nodes for those of one class's sorted rows that lie in the regions."""
    run = run.take(regions.positions_inside(run.scores))
    starts = is_run_start(run.scores).nonzero()[0]
    if len(starts) > _MAX_UNCOMPRESSED_SCORES:  # Compressing these by themselves saves a sort.
        scores = run.scores[starts]
        keys = _unsigned_keys(scores, probability)
        kept = _node_starts(
            lowest=keys,
            highest=keys,
            split_keys=keys,
            ranges_before=None,
            mass_before=_mass_before(run.weights_between(np.append(starts, run.size))),
            region_starts=np.unique(Run(scores).rows_below(regions.lowest)),
            max_mass=1 / _share_count(max_bins),
        )
        starts = starts[kept]
    edges = np.append(starts, run.size)
    weights = run.weights_between(edges)
    lowest, highest = (run.scores[rows].astype(np.float64) for rows in (starts, edges[1:] - 1))
    zeros = np.zeros(len(weights))
    return Blocks(lowest, highest, positive=weights if label else zeros, negative=zeros if label else weights)


def _compress_nodes(nodes: Blocks, regions: _Regions, probability: bool, max_bins: int) -> Blocks:
    """Join light neighbouring nodes until about half of `max_bins` remain, at most."""
    share_count = _share_count(max_bins)
    max_nodes = max(_MAX_NODES_PER_SHARE * share_count, len(regions.lowest))
    if len(nodes.lowest) <= max_nodes:
        return nodes
    lowest, highest = _unsigned_keys(nodes.lowest, probability), _unsigned_keys(nodes.highest, probability)
    split_keys, is_tie = _split_keys(lowest, highest), lowest == highest
    # Sort by split key, with a node that straddles a key before a tie at that key.
    order = is_tie.argsort(kind="stable")
    order = order[split_keys[order].argsort(kind="stable")]
    nodes, split_keys = nodes.take(order), split_keys[order]
    masses = [_mass_before(weights) for weights in (nodes.positive, nodes.negative) if weights.any()]
    find_starts = partial(
        _node_starts,
        lowest=lowest[order],
        highest=highest[order],
        split_keys=split_keys,
        ranges_before=prefix_sums(~is_tie[order]),
        mass_before=np.sum(masses, axis=0),
        region_starts=np.unique(split_keys.searchsorted(_unsigned_keys(regions.lowest, probability))),
    )
    max_mass = 2 / share_count
    while len(starts := find_starts(max_mass=max_mass)) > max_nodes:
        max_mass *= 1.5
    return nodes.join_runs(starts)


def _share_count(max_bins: int) -> int:
    return max(max_bins // _BINS_PER_SHARE, 2)


def _unsigned_keys(scores: Array, probability: bool) -> Array:
    """Return the scores' `order_keys` as unsigned numbers in the same order, as `_split_keys` needs."""
    return order_keys(scores, probability).view(np.uint64) ^ np.uint64(1 << 63)


def _split_keys(lowest: Array, highest: Array) -> Array:
    """Return the key with the most trailing zeros in each (lowest, highest], or the key itself of a tie."""
    differing: Array = lowest ^ highest
    for step in (1, 2, 4, 8, 16, 32):  # Set every bit below the highest one that differs.
        differing |= differing >> np.uint64(step)
    return np.asarray(highest & ~(differing >> np.uint64(1)))


def _mass_before(weights: Floats) -> Floats:
    """Return the cumulative *mass* of one class, which is the measure by which nodes are kept equal.

    Mass rises with the share of the class, and faster near the top scores, on which precision depends.
    """
    before = np.append(0, weights.cumsum())
    share_above = 1 - ratio(before, before[-1])
    top_emphasis = np.log1p(share_above * _TOP_RESOLUTION) / (2 * np.log1p(_TOP_RESOLUTION))
    return np.asarray(-share_above - top_emphasis)


def _node_starts(
    *,
    lowest: Array,
    highest: Array,
    split_keys: Array,
    ranges_before: Array | None,
    mass_before: Floats,
    region_starts: Array,
    max_mass: float,
) -> Array:
    """Halve each region until no part exceeds `max_mass`, and return the position at which each part starts.

    The first three arguments are keys of the existing nodes, in the order of `split_keys`. Nodes that
    straddle a cut form a part between the two halves. `ranges_before` counts the nodes before each position
    that are not ties, and is None if all are ties.
    """
    start, stop = region_starts, np.append(region_starts[1:], len(lowest))
    cuts = [start]
    while True:
        is_heavy = (stop - start > 1) & (mass_before[stop] - mass_before[start] > max_mass)
        start, stop = start[is_heavy], stop[is_heavy]
        can_split = lowest[start] != highest[stop - 1]
        start, stop = start[can_split], stop[can_split]
        if not len(start):
            starts = np.unique(np.concatenate(cuts))
            return starts[starts < len(lowest)]
        key = _split_keys(lowest[start], highest[stop - 1])
        before = after = split_keys.searchsorted(key)
        if ranges_before is not None:
            after = before + ranges_before[split_keys.searchsorted(key, "right")] - ranges_before[before]
        cuts += before, after
        start, stop = np.column_stack([start, after]).ravel(), np.column_stack([before, stop]).ravel()
