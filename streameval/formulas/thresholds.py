"""The confusion counts at any threshold, and the search for the best one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.arithmetic import ROUNDING, ratio
from streameval.formulas.blocks import Estimate, Ranking
from streameval.formulas.rates import outcomes


class Split(NamedTuple):
    """The weights of (negatives, positives) below a threshold, above it, and in the bin that straddles it."""

    below: Floats
    above: Floats
    unsure: Floats
    whole: bool = True

    def within(self, other: "Split") -> "Split":
        """What two views of the same rows know together."""
        down, up = (
            (theirs - ours).clip(0, self.unsure) for ours, theirs in zip(self[:2], other[:2], strict=True)
        )
        unsure = np.minimum((self.unsure - down - up).clip(0), other.unsure)
        return Split(self.below + down, self.above + up, unsure, self.whole)


def split_at(ranking: Ranking, threshold: float) -> Split:
    sums = np.zeros((3, 2))
    for blocks in ranking.blocks():
        below, above = blocks.highest < np.array([threshold]), blocks.lowest >= np.array([threshold])
        for total, chosen in zip(sums, (below, above, ~(below | above)), strict=True):
            total += blocks.negative[chosen].sum(), blocks.positive[chosen].sum()
    return Split(sums[0], sums[1], sums[2], ranking.whole)


def outcomes_of(split: Split, prevalence: float | None, betas: Sequence[float]) -> dict[str, Estimate]:
    """Each count and rate is monotone in both classes' weight above, so the four extremes bound it."""
    middle = split.unsure / 2
    if split.whole:
        middle = np.minimum([np.floor(middle[0]), np.ceil(middle[1])], split.unsure)
    moved = np.array([middle, *(split.unsure * corner for corner in ([0, 0], [0, 1], [1, 0], [1, 1]))])
    (fp, tp), (tn, fn) = (split.above + moved).T, (split.below + (split.unsure - moved)).T
    found = outcomes(tp, fp, fn, tn, prevalence, betas)
    # Rows lie on both sides of a straddled threshold. Toward a corner with none on one side, MCC tends to 0.
    found["mcc"][1:] = np.nan_to_num(found["mcc"][1:])
    return {
        key: Estimate(
            *[values[0]] * 3 if np.isnan(values[0]) else (values[0], np.nanmin(values), np.nanmax(values))
        )
        for key, values in found.items()
    }


class Goal(NamedTuple):
    maximize: str
    min_precision: float | None
    min_recall: float | None
    max_fpr: float | None
    prevalence: float | None
    betas: Sequence[float] = ()
    cost: Mapping[str, float] | None = None  # Of each outcome. With it, minus their total is maximized.

    def cost_of(self, counts: Mapping[str, Any]) -> Any:
        return sum(price * counts[outcome] for outcome, price in (self.cost or {}).items())

    def judge(
        self, tp: Floats, fp: Floats, totals: tuple[float, float], *, are_corners: bool = False
    ) -> tuple[Floats, Floats]:
        """Each point's value, -inf where it is not allowed, and its balanced accuracy, which breaks ties."""
        rates = outcomes(tp, fp, totals[0] - tp, totals[1] - fp, self.prevalence, self.betas)
        if self.cost is not None:  # For each unit of weight, so that it cannot overflow.
            rates[self.maximize] = -self.cost_of({own: ratio(rates[own], sum(totals)) for own in self.cost})
        if are_corners and all(totals):  # Toward a corner where it is undefined, a rate tends to 0.
            rates[self.maximize] = np.nan_to_num(rates[self.maximize])
        allowed: Any = ~np.isnan(rates[self.maximize])
        for key, floor in (("precision", self.min_precision), ("recall", self.min_recall)):
            if floor is not None:
                allowed &= rates[key] >= floor * (1 - ROUNDING)
        if self.max_fpr is not None:
            allowed &= rates["fpr"] <= self.max_fpr * (1 + ROUNDING)
        return np.where(allowed, rates[self.maximize], -np.inf), np.nan_to_num(rates["balanced_accuracy"])


class Choice(NamedTuple):
    threshold: float  # nan if none is allowed.
    value: float
    ceiling: float  # No threshold inside a mixed bin does better.


def best_threshold(ranking: Ranking, goal: Goal) -> Choice:
    """The best of the blocks' lowest scores, and among equals the highest."""
    # The running totals' own ends, so that nothing is left below the last threshold.
    totals = max(((page.tp[-1], page.fp[-1]) for page in ranking.pages()), default=(0.0, 0.0))
    best, ceiling = (-math.inf, 0.0, math.nan), -math.inf
    for number, page in enumerate(ranking.pages()):
        if (
            not number and goal.cost is not None and page.highest[0] < np.inf
        ):  # Flagging nothing may be cheapest.
            best = next(_leader(*goal.judge(np.zeros(1), np.zeros(1), totals), np.array([np.inf])), best)
        values, tiebreak = goal.judge(page.tp[1:], page.fp[1:], totals)
        best = max([best, *_leader(values, tiebreak, page.lowest)], key=lambda point: point[:2])
        at = np.flatnonzero(page.mixed)
        # A rate is best with the positives first, but costs may be of any sign.
        for up, out in [(1, 0)] + [(0, 1)] * (goal.cost is not None):
            reach = goal.judge(page.tp[at + up], page.fp[at + out], totals, are_corners=True)[0]
            ceiling = reach.max(initial=ceiling)
    return Choice(best[2], best[0], max(ceiling, best[0]))


def _leader(values: Floats, tiebreak: Floats, thresholds: Array) -> Iterator[tuple[float, float, float]]:
    if values.max() > -np.inf:
        at = np.where(values == values.max(), tiebreak, -1).argmax()
        yield values[at], tiebreak[at], float(thresholds[at])
