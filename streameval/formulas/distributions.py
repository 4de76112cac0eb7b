"""Quantiles of binned scores, and the distance between two sets of them, each with bounds."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import Blocks, Estimate, Ranking
from streameval.formulas.ragged import is_first

LEAST_SHARE = 1e-4  # PSI would be infinite for a bin that one side leaves empty.
_SLACK = 1e-12  # Sums of fractional weights round differently in each order.


class Range(NamedTuple):
    """Estimates, and where the exact values lie."""

    value: Floats
    low: Floats
    high: Floats


class Distribution(NamedTuple):
    """Blocks whose ends both ascend, though they may overlap. `below[i]` is the weight before block i."""

    lowest: Floats
    highest: Floats
    below: Floats
    whole: bool

    @classmethod
    def of(cls, ranking: Ranking) -> "Distribution":
        pages = [(page.lowest, page.highest, page.positive + page.negative) for page in ranking.blocks()]
        lowest, highest, weight = (
            np.concatenate([np.zeros(0), *(page[at] for page in pages)])[::-1] for at in range(3)
        )
        below = np.append(0, weight.cumsum())
        return cls(lowest, highest, below, bool(below[-1] < 2**53 and (weight == np.floor(weight)).all()))

    @classmethod
    def of_overlapping(cls, blocks: Blocks) -> "Distribution":
        """The score of any rank lies between those with every row at its lowest, and at its highest."""
        weight = blocks.positive + blocks.negative
        orders = [own.argsort() for own in blocks[:2]]
        reached = [weight[order].cumsum() for order in orders]
        ranks = np.unique(np.minimum(np.concatenate(reached), min(own[-1] for own in reached)))
        lowest, highest = (blocks[end][orders[end]][reached[end].searchsorted(ranks)] for end in (0, 1))
        starts = is_first(lowest, highest).nonzero()[0]
        below = np.append(0, ranks[np.append(starts[1:], len(ranks)) - 1])
        whole = bool(below[-1] < 2**53 and (weight == np.floor(weight)).all())
        return cls(np.minimum(lowest, highest)[starts], highest[starts], below, whole)

    @property
    def weight(self) -> float:
        return float(self.below[-1])

    def blocks_at(self, share: Fraction) -> tuple[int, int]:
        """The first and last block that may hold the lowest score with this share at or below it."""
        target = Fraction(self.weight) * share
        if self.whole:
            return (int(self.below[1:].searchsorted(math.ceil(target))),) * 2
        shares = ratio(self.below[1:], self.weight)
        first, last = shares.searchsorted(float(share) * np.array([1 - _SLACK, 1 + _SLACK])).tolist()
        return first, last

    def quantile(self, share: Fraction) -> Estimate:
        first, last = self.blocks_at(share)
        low, high = float(self.lowest[first]), float(self.highest[first])
        before, after = ratio(self.below[first : first + 2], self.weight).tolist()
        part = min(max((float(share) - before) / (after - before), 0), 1)
        value = low * (1 - part) + high * part
        return Estimate(min(max(value, low), high) if value == value else low, low, float(self.highest[last]))

    def share_up_to(self, scores: Floats, *, strictly: bool = False) -> Range:
        """The share of the weight at or below each score. A block that the score cuts is spread evenly."""
        shares = ratio(self.below, self.weight)
        whole_blocks = self.highest.searchsorted(scores, "left" if strictly else "right")
        low, high = (
            shares[whole_blocks],
            shares[self.lowest.searchsorted(scores, "left" if strictly else "right")],
        )
        cut = np.minimum(whole_blocks, len(self.lowest) - 1)
        with np.errstate(all="ignore"):
            part = (scores - self.lowest[cut]) / (self.highest[cut] - self.lowest[cut])
        return Range(low + (high - low) * np.nan_to_num(part, nan=0.5).clip(0, 1), low, high)


def ks_distance(one: Distribution, other: Distribution) -> Estimate:
    """The largest gap between the two cumulative shares."""
    scores = np.concatenate([one.lowest, one.highest, other.lowest, other.highest])
    ours, theirs = one.share_up_to(scores), other.share_up_to(scores)
    low = max((ours.low - theirs.high).max(), (theirs.low - ours.high).max(), 0)
    high = max((ours.high - theirs.low).max(), (theirs.high - ours.low).max())
    return _clipped(np.abs(ours.value - theirs.value).max(), low, high)


def quantile_shares(reference: Distribution, current: Distribution, bins: int) -> tuple[Range, Range]:
    """Each side's share of the reference's quantile bins, which include their upper edge.

    A score at which several edges fall gets a bin of its own, or a move away from it could go unseen.
    """
    first, last = np.array([reference.blocks_at(Fraction(at, bins)) for at in range(1, bins)]).T
    edges = reference.highest[first]
    is_repeated = np.append(first[:-1] == first[1:], False) & np.append(True, first[:-1] != first[1:])
    is_sure = (first == last) & (reference.lowest[first] == edges)
    is_sure &= np.append(first[1:] == last[1:], True) & np.append(True, first[:-1] == last[:-1])
    is_plain = (first[:-1] == first[1:]) | (edges[:-1] < reference.lowest[first[1:]])  # Blocks may overlap.
    is_sure &= np.append(is_plain, True) & np.append(True, is_plain)
    lower = np.where(is_repeated, reference.lowest[first], edges)

    def shares(side: Distribution) -> Range:
        at_edge = Range(
            *np.where(is_repeated, side.share_up_to(lower, strictly=True), side.share_up_to(edges))
        )
        low = np.where(is_sure, at_edge.low, side.share_up_to(reference.lowest[first], strictly=True).low)
        high = np.where(is_sure, at_edge.high, side.share_up_to(reference.highest[last]).high)
        value, low, high = (np.concatenate([[0], inner, [1]]) for inner in (at_edge.value, low, high))
        return Range(np.diff(value), (low[1:] - high[:-1]).clip(0), high[1:] - low[:-1])

    return shares(reference), shares(current)


def population_stability(reference: Range, current: Range) -> Estimate:
    def term(ours: Floats, theirs: Floats) -> Array:
        ours, theirs = np.maximum(ours, LEAST_SHARE), np.maximum(theirs, LEAST_SHARE)
        return np.asarray((ours - theirs) * np.log(ours / theirs))

    return _summed(term, reference, current)


def js_distance(reference: Range, current: Range) -> Estimate:
    """In bits, so from 0 to 1."""

    def term(ours: Floats, theirs: Floats) -> Array:
        with np.errstate(all="ignore"):
            gap = np.nan_to_num(np.abs(ours - theirs) / (ours + theirs))
            # This form keeps its precision when the two shares are close.
            nats = np.where(gap < 1, np.log1p(gap) + np.log1p(-gap) + 2 * gap * np.arctanh(gap), math.log(4))
        return np.asarray((ours + theirs) * nats / math.log(16))

    return Estimate(*(math.sqrt(min(max(part, 0), 1)) for part in _summed(term, reference, current)))


def _summed(term: Callable[[Floats, Floats], Array], one: Range, other: Range) -> Estimate:
    """A term grows as its two shares part, so the nearest and the furthest ends bound it."""
    nearest = np.clip(other.low, one.low, one.high)
    low = term(nearest, np.clip(nearest, other.low, other.high))
    high = np.maximum(term(one.low, other.high), term(one.high, other.low))
    return _clipped(term(one.value, other.value).sum(), low.sum(), high.sum())


def _clipped(value: float, low: float, high: float) -> Estimate:
    return Estimate(float(min(max(value, low), high)), float(low), float(high))
