"""Bounds on curve metrics from blocks that may overlap, such as the nodes of the adaptive tree.

The blocks may come in any order. All that is known of a row is that it lies within its block's range.
"""

import math
from collections.abc import Mapping

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.arithmetic import ratio, unit_scale
from streameval.formulas.blocks import Blocks, CurveFormula, Estimate, RankedBlocks, evaluate_formulas
from streameval.formulas.ragged import is_run_start, sum_by_group


def tighten_bounds(first: Estimate, other: Estimate | None = None, *, margin: float = 0.0) -> Estimate:
    """Narrow the bounds of `first` by another estimate of the same value.

    The value of `first` stays unless `other` is sharper and clearly disagrees. Nothing changes within
    `margin` of the value, so that small changes in `other` move nothing.
    """
    if other is None or math.isnan(first.value):
        return first
    high = min(max(other.high, first.low), first.high)
    low = min(max(other.low, first.low), high)
    with np.errstate(invalid="ignore", over="ignore"):  # A quantile may be infinite.
        width, gap = other.high - other.low, abs(other.value - first.value)
        is_better = width < first.high - first.low and gap > width / 8
        best = other.value if is_better else first.value
        value = first.value if gap < margin else min(max(best, low), high)
    low, high = min(low, value - margin), max(high, value + margin)
    return Estimate(value, max(low, first.low), min(high, first.high))


def join_overlapping(blocks: Blocks) -> Blocks:
    """Sort the blocks and join those that overlap, so that the counts between any two blocks are exact."""
    blocks = blocks.take(blocks.lowest.argsort())
    is_apart = blocks.lowest[1:] > np.maximum.accumulate(blocks.highest)[:-1]
    return blocks.join_runs(np.append(True, is_apart).nonzero()[0])


def sort_by_midpoint(blocks: Blocks) -> Blocks:
    """Sort the blocks as if each lay at its midpoint. That gives no bound, but is enough for a variance."""
    with np.errstate(invalid="ignore"):  # Both ends may be infinite.
        midpoints = blocks.lowest / 2 + blocks.highest / 2
    order = midpoints.argsort()
    return blocks.take(order).join_runs(is_run_start(midpoints[order]).nonzero()[0])


def evaluate_overlapping(
    blocks: Blocks, formulas: Mapping[str, CurveFormula], prevalence: float | None
) -> dict[str, Estimate]:
    """Return each formula's estimate from overlapping blocks, which must hold both classes."""
    if prevalence is not None:
        affected = {key: formula for key, formula in formulas.items() if formula.depends_on_prevalence}
        reweighted = blocks._replace(
            positive=ratio(blocks.positive, blocks.positive.sum()) * prevalence,
            negative=ratio(blocks.negative, blocks.negative.sum()) * (1 - prevalence),
        )
        return evaluate_overlapping(blocks, formulas, None) | evaluate_overlapping(reweighted, affected, None)
    monotone = {key: formula for key, formula in formulas.items() if formula.overlapping_bounds is None}
    worst, best = (evaluate_formulas(ranking, monotone) for ranking in _worst_and_best_orders(blocks))
    estimates = {}
    for key, formula in formulas.items():
        if formula.overlapping_bounds is None:
            low, high = worst[key].value, best[key].value
        else:
            low, high = formula.overlapping_bounds(blocks)
        estimates[key] = Estimate(low if formula.value_is_low_bound else (low + high) / 2, low, high)
    return estimates


def _worst_and_best_orders(blocks: Blocks) -> tuple[RankedBlocks, RankedBlocks]:
    """Rank the rows with positives at their lowest scores and negatives at their highest, and the reverse."""
    scores, positions = np.unique(np.concatenate([blocks.lowest, blocks.highest]), return_inverse=True)
    at_lowest, at_highest = (len(scores) - 1 - positions).reshape(2, -1)

    def ranking(positives_at: Array, negatives_at: Array) -> RankedBlocks:
        positive = sum_by_group(positives_at, blocks.positive, len(scores))
        negative = sum_by_group(negatives_at, blocks.negative, len(scores))
        ties = Blocks(scores[::-1], scores[::-1], positive, negative)
        return RankedBlocks(lambda: [ties], positive.sum(), negative.sum())

    return ranking(at_lowest, at_highest), ranking(at_highest, at_lowest)


def ks_bounds(blocks: Blocks) -> tuple[float, float]:
    """Bound the KS statistic. At every threshold, TPR - FPR lies between those of the two extreme orders."""
    low, high = (
        ratio(page.tp, ranking.positives) - ratio(page.fp, ranking.negatives)
        for ranking in _worst_and_best_orders(blocks)
        for page in ranking.pages()
    )
    return max(low.max(), -high.min()), max(high.max(), -low.min())


def average_precision_bounds(blocks: Blocks) -> tuple[float, float]:
    """Bound average precision, from the least and most weight of each class at or above each positive.

    The worst and best orders would not do, because it can fall when a positive rises into a tie.
    """
    lowest, highest, positive, negative = blocks
    has_positive = positive > 0
    min_tp, min_fp = (_weight_above(lowest, side, highest[has_positive]) for side in (positive, negative))
    max_tp, max_fp = (_weight_above(highest, side, lowest[has_positive]) for side in (positive, negative))
    weights = positive[has_positive] * unit_scale(positive.sum())

    def mean_precision(tp: Floats, fp: Floats) -> float:
        return float((weights * ratio(tp, np.maximum(tp + fp, math.ulp(0)))).sum() / weights.sum())

    return mean_precision(min_tp, max_fp), mean_precision(max_tp, min_fp)


def _weight_above(scores: Floats, weights: Floats, thresholds: Floats) -> Floats:
    """Return the weight at or above each threshold."""
    order = scores.argsort()
    from_top: Floats = np.append(weights[order][::-1].cumsum()[::-1], 0)
    return from_top[scores[order].searchsorted(thresholds)]
