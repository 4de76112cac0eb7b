"""Quantiles of binned scores, and the distances between two distributions of them, all with bounds."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.formulas.arithmetic import ROUNDING_TOLERANCE, ratio
from streameval.formulas.blocks import Blocks, Estimate, RankedBlocks
from streameval.formulas.ragged import is_run_start

MIN_PSI_SHARE = 1e-4  # PSI counts no share as smaller than this, or an empty bin would make it infinite.


class BoundedShares(NamedTuple):
    """Estimated shares of a distribution's weight, with bounds that hold the exact shares."""

    value: Floats
    low: Floats
    high: Floats


class Distribution(NamedTuple):
    """The distribution of some scores, whatever their class, as blocks whose two ends both ascend.

    Neighbouring blocks may overlap.
    """

    lowest: Floats
    highest: Floats
    below: Floats  # The weight before each block, and then the total weight.
    weights_are_counts: bool  # Whether `below` holds exact integers.

    @classmethod
    def of(cls, ranking: RankedBlocks) -> "Distribution":
        """Read all the blocks of one group into memory."""
        pages = [(page.lowest, page.highest, page.positive + page.negative) for page in ranking.blocks()]
        lowest, highest, weight = (
            np.concatenate([np.zeros(0), *(page[column] for page in pages)])[::-1] for column in range(3)
        )
        below = np.append(0, weight.cumsum())
        return cls(lowest, highest, below, _are_counts(weight, total=below[-1]))

    @classmethod
    def of_overlapping(cls, blocks: Blocks) -> "Distribution":
        """Build a distribution from blocks that may overlap, in any order.

        The score at any rank lies between its score with every row at the lowest end of its block, and its
        score with every row at the highest end.
        """
        weight = blocks.positive + blocks.negative
        by_lowest, by_highest = blocks.lowest.argsort(), blocks.highest.argsort()
        lowest_ranks, highest_ranks = weight[by_lowest].cumsum(), weight[by_highest].cumsum()
        total = min(lowest_ranks[-1], highest_ranks[-1])  # The two sums may round differently.
        ranks = np.unique(np.minimum(np.concatenate([lowest_ranks, highest_ranks]), total))
        lowest = blocks.lowest[by_lowest][lowest_ranks.searchsorted(ranks)]
        highest = blocks.highest[by_highest][highest_ranks.searchsorted(ranks)]
        starts = is_run_start(lowest, highest).nonzero()[0]
        below = np.append(0, ranks[np.append(starts[1:], len(ranks)) - 1])
        lowest = np.minimum(lowest, highest)
        return cls(lowest[starts], highest[starts], below, _are_counts(weight, total=below[-1]))

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(self.below[-1])

    def quantile_blocks(self, share: Fraction) -> tuple[int, int]:
        """Return the first and last block that may hold a quantile. They differ only because of rounding."""
        if self.weights_are_counts:
            block = int(self.below[1:].searchsorted(math.ceil(Fraction(self.weight) * share)))
            return block, block
        targets = float(share) * np.array([1 - ROUNDING_TOLERANCE, 1 + ROUNDING_TOLERANCE])
        first, last = ratio(self.below[1:], self.weight).searchsorted(targets).tolist()
        return first, min(last, len(self.lowest) - 1)

    def quantile(self, share: Fraction) -> Estimate:
        """Return the lowest score with `share` of the weight at or below it, interpolated in its block."""
        first, last = self.quantile_blocks(share)
        low, high = float(self.lowest[first]), float(self.highest[first])
        before, after = ratio(self.below[first : first + 2], self.weight).tolist()
        fraction = min(max((float(share) - before) / (after - before), 0), 1)
        value = low * (1 - fraction) + high * fraction
        value = low if math.isnan(value) else min(max(value, low), high)  # An infinite end can give nan.
        return Estimate(value, low, float(self.highest[last]))

    def median(self) -> Estimate:
        """Return the median. Of an even number of rows, it is the mean of the two in the middle."""
        below = self.weight - self.below[::-1]
        negated = Distribution(-self.highest[::-1], -self.lowest[::-1], below, self.weights_are_counts)
        lower, upper = self.quantile(Fraction(1, 2)), negated.quantile(Fraction(1, 2))
        value, low, high = lower.value - upper.value, lower.low - upper.high, lower.high - upper.low
        return Estimate(value / 2, low / 2, high / 2)

    def cdf(self, scores: Floats, *, strictly_below: bool = False) -> BoundedShares:
        """Return the share of the weight at or below each score. The value spreads a block's rows evenly."""
        side: Literal["left", "right"] = "left" if strictly_below else "right"
        shares = ratio(self.below, self.weight)
        blocks_below = self.highest.searchsorted(scores, side)
        low, high = shares[blocks_below], shares[self.lowest.searchsorted(scores, side)]
        divided = np.minimum(blocks_below, len(self.lowest) - 1)
        with np.errstate(all="ignore"):
            fraction = (scores - self.lowest[divided]) / (self.highest[divided] - self.lowest[divided])
        return BoundedShares(low + (high - low) * np.nan_to_num(fraction, nan=0.5).clip(0, 1), low, high)


def _are_counts(weights: Floats, total: float) -> bool:
    """Return whether the weights are integers whose sums a float holds exactly."""
    return bool(total < 2**53 and (weights == np.floor(weights)).all())


def ks_distance(one: Distribution, other: Distribution) -> Estimate:
    """Return the two-sample Kolmogorov-Smirnov statistic: the largest gap between the two CDFs."""
    scores = np.concatenate([one.lowest, one.highest, other.lowest, other.highest])
    one_cdf, other_cdf = one.cdf(scores), other.cdf(scores)
    low = max((one_cdf.low - other_cdf.high).max(), (other_cdf.low - one_cdf.high).max(), 0)
    high = max((one_cdf.high - other_cdf.low).max(), (other_cdf.high - one_cdf.low).max())
    return _clipped_estimate(np.abs(one_cdf.value - other_cdf.value).max(), low, high)


def quantile_shares(
    reference: Distribution, current: Distribution, bins: int
) -> tuple[BoundedShares, BoundedShares]:
    """Return each distribution's share in the reference's quantile bins, which include their upper edge.

    A score at which several edges fall gets a bin to itself, or a move away from it could go unseen.
    """
    first, last = np.array([reference.quantile_blocks(Fraction(edge, bins)) for edge in range(1, bins)]).T
    lowest, edges = reference.lowest[first], reference.highest[first]
    same_as_next = first[:-1] == first[1:]
    # The first of several edges in one block moves to just below that block.
    starts_repeat = np.append(same_as_next, False) & np.append(True, ~same_as_next)
    lower_edges = np.where(starts_repeat, lowest, edges)

    # An edge is exact if it is a known score, and if it is also known whether its neighbours equal it.
    is_exact = (first == last) & (lowest == edges)
    is_exact &= np.append(first[1:] == last[1:], True) & np.append(True, first[:-1] == last[:-1])
    is_comparable = same_as_next | (edges[:-1] < lowest[1:])  # Blocks may overlap.
    is_exact &= np.append(is_comparable, True) & np.append(True, is_comparable)

    def bin_shares(distribution: Distribution) -> BoundedShares:
        below_edges = distribution.cdf(lower_edges, strictly_below=True)
        cdf = BoundedShares(*np.where(starts_repeat, below_edges, distribution.cdf(edges)))
        low = np.where(is_exact, cdf.low, distribution.cdf(lowest, strictly_below=True).low)
        high = np.where(is_exact, cdf.high, distribution.cdf(reference.highest[last]).high)
        value, low, high = (np.concatenate([[0], inner, [1]]) for inner in (cdf.value, low, high))
        return BoundedShares(np.diff(value), (low[1:] - high[:-1]).clip(0), high[1:] - low[:-1])

    return bin_shares(reference), bin_shares(current)


def population_stability(reference: BoundedShares, current: BoundedShares) -> Estimate:
    """Return the population stability index (PSI): the sum of (p - q) ln(p / q) over bins' shares."""

    def term(p: Floats, q: Floats) -> Floats:
        p, q = np.maximum(p, MIN_PSI_SHARE), np.maximum(q, MIN_PSI_SHARE)
        return np.asarray((p - q) * np.log(p / q))

    return _sum_over_bins(term, reference, current)


def js_distance(reference: BoundedShares, current: BoundedShares) -> Estimate:
    """Return the Jensen-Shannon distance: the square root of the divergence in bits, so from 0 to 1."""

    def term(p: Floats, q: Floats) -> Floats:
        with np.errstate(all="ignore"):
            gap = np.nan_to_num(np.abs(p - q) / (p + q))
            # Unlike the usual sum of p ln(2p / (p + q)), this form keeps its precision when p is close to q.
            nats = np.where(gap < 1, np.log1p(gap) + np.log1p(-gap) + 2 * gap * np.arctanh(gap), math.log(4))
        return np.asarray((p + q) * nats / math.log(16))

    divergence = _sum_over_bins(term, reference, current)
    return Estimate(*(math.sqrt(min(max(part, 0), 1)) for part in divergence))


def _sum_over_bins(
    term: Callable[[Floats, Floats], Floats], one: BoundedShares, other: BoundedShares
) -> Estimate:
    """Sum a term that grows as its two shares move apart. Their nearest and furthest values bound it."""
    nearest = np.clip(other.low, one.low, one.high)
    low = term(nearest, np.clip(nearest, other.low, other.high))
    high = np.maximum(term(one.low, other.high), term(one.high, other.low))
    return _clipped_estimate(term(one.value, other.value).sum(), low.sum(), high.sum())


def _clipped_estimate(value: float, low: float, high: float) -> Estimate:
    return Estimate(float(min(max(value, low), high)), float(low), float(high))
