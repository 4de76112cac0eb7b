"""The nodes of a tree: blocks of rows that may nest, each with about the same share of the two classes.

A heavy tie gets a node to itself, and a tight cluster gets many. docs/methods/error-bounds.md has the method.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import Blocks
from streameval.formulas.ragged import is_first, ranges, totals_before
from streameval.summaries.binning import order_keys
from streameval.summaries.sorted_rows import Run

_FEW_SCORES = 1 << 14
_TOP = 2.0**16  # Down to 1 / _TOP of a class, nodes shrink toward the top.
_BINS_PER_SHARE, _MOST_NODES_PER_SHARE = 8, 4


class Regions(NamedTuple):
    """The ranges of scores that a tree covers, in ascending order. No node crosses the end of one."""

    lowest: Floats
    highest: Floats

    def positions_in(self, scores: Array) -> Array:
        """Return the positions of those of the ascending scores that lie in a region."""
        run = Run(scores)
        starts = run.rows_below(self.lowest)
        return ranges(starts, run.rows_below(self.highest, inclusive=True) - starts)

    def number_of(self, scores: Array) -> Array:
        """Return the number of the region that holds each score, or -1 if none does."""
        number = self.lowest.searchsorted(scores, "right") - 1
        return np.where(scores <= self.highest[number], number, -1)


def nodes_of_rows(run: Run, label: int, regions: Regions, probability: bool, max_bins: int) -> Blocks:
    """Return nodes for those of one class's sorted rows that lie in the regions."""
    run = run.take(regions.positions_in(run.scores))
    starts = is_first(run.scores).nonzero()[0]
    if len(starts) > _FEW_SCORES:  # Compressing these by themselves saves a sort.
        scores = run.scores[starts]
        keys = _keys(scores, probability)
        mass = _mass_before(run.weights_between(np.append(starts, run.size)))
        firsts = np.unique(Run(scores).rows_below(regions.lowest))
        starts = starts[_node_starts(keys, keys, keys, None, mass, firsts, 1 / _shares(max_bins))]
    edges = np.append(starts, run.size)
    weights = run.weights_between(edges)
    lowest, highest = (run.scores[at].astype(np.float64) for at in (starts, edges[1:] - 1))
    return Blocks(lowest, highest, weights * label, weights * (1 - label))


def tree_of(sources: Sequence[Blocks], regions: Regions, probability: bool, max_bins: int) -> Blocks:
    """Return one tree for all these nodes, compressed if they are more than half of `max_bins`."""
    nodes, shares = Blocks.end_to_end(sources), _shares(max_bins)
    most = max(_MOST_NODES_PER_SHARE * shares, len(regions.lowest))
    if len(nodes.lowest) <= most:
        return nodes
    lowest, highest = _keys(nodes.lowest, probability), _keys(nodes.highest, probability)
    splits, is_tie = _split_keys(lowest, highest), lowest == highest
    # Along the line, with a node that straddles a key before a tie at that key.
    order = is_tie.argsort(kind="stable")
    order = order[splits[order].argsort(kind="stable")]
    nodes, splits = nodes.take(order), splits[order]
    mass = np.sum([_mass_before(weights) for weights in nodes[2:] if weights.any()], axis=0)
    firsts = np.unique(splits.searchsorted(_keys(regions.lowest, probability)))
    line = lowest[order], highest[order], splits, totals_before(~is_tie[order]), mass, firsts
    heaviest = 2 / shares
    while len(starts := _node_starts(*line, heaviest)) > most:
        heaviest *= 1.5
    return nodes.joined_from(starts)


def _shares(max_bins: int) -> int:
    return max(max_bins // _BINS_PER_SHARE, 2)


def _keys(scores: Array, probability: bool) -> Array:
    """Unsigned, so that the highest bit in which two differ lies between them."""
    return order_keys(scores, probability).view(np.uint64) ^ np.uint64(1 << 63)


def _split_keys(lowest: Array, highest: Array) -> Array:
    """The roundest key above the lowest, up to the highest. If they are equal, that one."""
    differing: Array = lowest ^ highest
    for step in (1, 2, 4, 8, 16, 32):
        differing |= differing >> np.uint64(step)
    return np.asarray(highest & ~(differing >> np.uint64(1)))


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
    firsts: Array,
    heaviest: float,
) -> Array:
    """Halve each region from `firsts` on until no part is too heavy. Nodes across a cut stay as they are."""
    start, stop = firsts, np.append(firsts[1:], len(lowest))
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
