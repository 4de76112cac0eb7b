"""The confusion counts at any threshold, and the search for the best threshold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Numbers
from streameval.formulas.arithmetic import ROUNDING_TOLERANCE, ratio
from streameval.formulas.blocks import Estimate, RankedBlocks
from streameval.formulas.rates import outcomes


@dataclass(frozen=True)
class ThresholdSplit:
    """How a threshold divides the rows. Each array holds the weights of (negatives, positives)."""

    below: Floats
    above: Floats  # This includes the rows at the threshold.
    unsure: Floats  # These rows are in a mixed block that straddles the threshold.
    weights_are_counts: bool = True

    def refined_by(self, other: "ThresholdSplit") -> "ThresholdSplit":
        """Return a split with fewer unsure rows, using another split of the same rows."""
        to_below = (other.below - self.below).clip(0, self.unsure)
        to_above = (other.above - self.above).clip(0, self.unsure)
        unsure = np.minimum((self.unsure - to_below - to_above).clip(0), other.unsure)
        return ThresholdSplit(self.below + to_below, self.above + to_above, unsure, self.weights_are_counts)


def split_at(ranking: RankedBlocks, threshold: float) -> ThresholdSplit:
    """Return how `threshold` divides the rows. The blocks may overlap."""
    below, above, unsure = totals = np.zeros((3, 2))
    cut = np.array([threshold])  # An array makes NumPy compare float32 scores in float64.
    for blocks in ranking.blocks():
        is_below, is_above = blocks.highest < cut, blocks.lowest >= cut
        for total, mask in zip(totals, (is_below, is_above, ~(is_below | is_above)), strict=True):
            total += blocks.negative[mask].sum(), blocks.positive[mask].sum()
    return ThresholdSplit(below, above, unsure, ranking.weights_are_counts)


def outcome_estimates(
    split: ThresholdSplit, prevalence: float | None, betas: Sequence[float]
) -> dict[str, Estimate]:
    """Return each confusion count and rate at a threshold, with bounds.

    The value puts half of the unsure rows above the threshold. Each count and rate is monotone in how much of
    either class lies above it, so the four corners (all or none of each class) give the bounds.
    """
    half = split.unsure / 2
    if split.weights_are_counts:  # Counts stay whole.
        half = np.minimum([np.floor(half[0]), np.ceil(half[1])], split.unsure)
    moved_up = np.array([half, *(split.unsure * corner for corner in ([0, 0], [0, 1], [1, 0], [1, 1]))])
    (fp, tp), (tn, fn) = (split.above + moved_up).T, (split.below + (split.unsure - moved_up)).T
    results = outcomes(tp, fp, fn, tn, prevalence, betas)
    # Rows lie on both sides of a straddled threshold. Toward a corner with none on one side, MCC tends to 0.
    results["mcc"][1:] = np.nan_to_num(results["mcc"][1:])
    return {key: _first_with_range(values) for key, values in results.items()}


def _first_with_range(values: Floats) -> Estimate:
    """Return the first value, with the lowest and highest of all as its bounds."""
    if np.isnan(values[0]):
        return Estimate(values[0], values[0], values[0])
    return Estimate(values[0], np.nanmin(values), np.nanmax(values))


class ThresholdGoal(NamedTuple):
    """What the best threshold maximizes, and the limits that it must meet."""

    maximize: str  # A report key, or "cost".
    min_precision: float | None
    min_recall: float | None
    max_fpr: float | None
    prevalence: float | None
    betas: Sequence[float] = ()
    cost: Mapping[str, float] | None = None  # The prices of tp, fp, fn and tn, whose total is minimized.

    def cost_of(self, counts: Mapping[str, Numbers]) -> Numbers:
        """Return the total cost of these confusion counts."""
        return sum(price * counts[outcome] for outcome, price in (self.cost or {}).items())

    def evaluate(
        self, tp: Floats, fp: Floats, totals: tuple[float, float], *, are_corners: bool = False
    ) -> tuple[Floats, Floats]:
        """Return each operating point's objective, and its balanced accuracy, which breaks ties.

        The objective is -inf where a limit is broken. `totals` is the weight of (positives, negatives).
        `are_corners` says that the points are the extremes of mixed blocks, not real thresholds.
        """
        positives, negatives = totals
        rates = outcomes(tp, fp, positives - tp, negatives - fp, self.prevalence, self.betas)
        if self.cost is not None:  # The cost is taken per unit of weight, so that it cannot overflow.
            shares = {outcome: ratio(rates[outcome], sum(totals)) for outcome in self.cost}
            rates[self.maximize] = -self.cost_of(shares)
        # Toward a corner where it is undefined, a rate tends to 0.
        if are_corners and positives and negatives:
            rates[self.maximize] = np.nan_to_num(rates[self.maximize])
        is_allowed = ~np.isnan(rates[self.maximize])
        for key, minimum in (("precision", self.min_precision), ("recall", self.min_recall)):
            if minimum is not None:
                is_allowed &= rates[key] >= minimum * (1 - ROUNDING_TOLERANCE)
        if self.max_fpr is not None:
            is_allowed &= rates["fpr"] <= self.max_fpr * (1 + ROUNDING_TOLERANCE)
        return np.where(is_allowed, rates[self.maximize], -np.inf), np.nan_to_num(rates["balanced_accuracy"])


class ThresholdChoice(NamedTuple):
    """The best threshold that was found, and its objective."""

    threshold: float  # nan if no threshold meets the limits.
    value: float
    ceiling: float  # No threshold inside a mixed block has a higher objective than this.


class _Candidate(NamedTuple):
    """A threshold, with the value that it gives the goal and a second value that breaks ties."""

    value: float
    tiebreak: float
    threshold: float


def best_threshold(ranking: RankedBlocks, goal: ThresholdGoal) -> ThresholdChoice:
    """Return the best threshold among the blocks' lowest scores. Among equals, the highest wins."""
    # The totals are the ends of the running sums, so that rounding leaves nothing below the last threshold.
    totals = max(((page.tp[-1], page.fp[-1]) for page in ranking.pages()), default=(0.0, 0.0))
    best, ceiling = _Candidate(-math.inf, 0.0, math.nan), -math.inf
    for page_number, page in enumerate(ranking.pages()):
        if page_number == 0 and goal.cost is not None and page.highest[0] < np.inf:
            # It may be cheapest to predict no row positive.
            best = _better_of(best, *goal.evaluate(np.zeros(1), np.zeros(1), totals), np.array([np.inf]))
        best = _better_of(best, *goal.evaluate(page.tp[1:], page.fp[1:], totals), page.lowest)
        # Inside a mixed block, a rate is best with the positives first. Costs may have either sign.
        mixed = np.flatnonzero(page.is_mixed)
        corners = [(page.tp[mixed + 1], page.fp[mixed])]
        if goal.cost is not None:
            corners.append((page.tp[mixed], page.fp[mixed + 1]))
        for tp, fp in corners:
            values, _ = goal.evaluate(tp, fp, totals, are_corners=True)
            ceiling = values.max(initial=ceiling)
    return ThresholdChoice(best.threshold, best.value, max(ceiling, best.value))


def _better_of(best: _Candidate, values: Floats, tiebreaks: Floats, thresholds: Array) -> _Candidate:
    """Return the best of these thresholds if it beats `best`, and otherwise `best`."""
    if not values.max() > -np.inf:
        return best
    top = np.where(values == values.max(), tiebreaks, -1).argmax()
    if (values[top], tiebreaks[top]) > (best.value, best.tiebreak):
        return _Candidate(values[top], tiebreaks[top], float(thresholds[top]))
    return best
