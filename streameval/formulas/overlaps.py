"""Bounds from blocks that may overlap, in any order. Each row lies somewhere in its block's range."""

import math
from collections.abc import Mapping

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.arithmetic import ratio, unit_scale
from streameval.formulas.blocks import Blocks, Estimate, Metric, Ranking, measure
from streameval.formulas.ragged import is_first, sums


def tightened(first: Estimate, other: Estimate | None = None, *, margin: float = 0.0) -> Estimate:
    """Narrow the first's bounds by the other's. Its value stays, unless the other plainly disagrees.

    The other has no say within `margin` of the value, so that its small changes move nothing.
    """
    if other is None or math.isnan(first.value):
        return first
    high = min(max(other.high, first.low), first.high)
    low = min(max(other.low, first.low), high)
    with np.errstate(invalid="ignore", over="ignore"):  # A quantile may be infinite.
        width, gap = other.high - other.low, abs(other.value - first.value)
        is_better = width < first.high - first.low and gap > width / 8
        value = (
            first.value if gap < margin else min(max(other.value if is_better else first.value, low), high)
        )
    return Estimate(
        value, max(min(low, value - margin), first.low), min(max(high, value + margin), first.high)
    )


def disjoint(blocks: Blocks) -> Blocks:
    """Sort the blocks, and join those that overlap, so that every threshold between two is exact."""
    blocks = blocks.take(blocks.lowest.argsort())
    is_clear = blocks.lowest[1:] > np.maximum.accumulate(blocks.highest)[:-1]
    return blocks.joined_from(np.append(True, is_clear).nonzero()[0])


def by_middle(blocks: Blocks) -> Blocks:
    """Sort the blocks as if each lay at its middle. That gives no bound, but it is enough for a variance."""
    with np.errstate(invalid="ignore"):  # Both ends may be infinite.
        middles = blocks.lowest / 2 + blocks.highest / 2
    order = middles.argsort()
    return blocks.take(order).joined_from(is_first(middles[order]).nonzero()[0])


def measure_overlapping(
    blocks: Blocks, metrics: Mapping[str, Metric], prevalence: float | None
) -> dict[str, Estimate]:
    """No metric may be undefined."""
    if prevalence is not None:
        affected = {key: metric for key, metric in metrics.items() if metric.feels_prevalence}
        positive, negative = (ratio(weights, weights.sum()) for weights in blocks[2:])
        reweighted = Blocks(*blocks[:2], positive * prevalence, negative * (1 - prevalence))
        return measure_overlapping(blocks, metrics, None) | measure_overlapping(reweighted, affected, None)
    rising = {key: metric for key, metric in metrics.items() if metric.of_overlapping is None}
    worst, best = (measure(ranking, rising) for ranking in _extremes(blocks))
    bounds = {
        key: own.of_overlapping(blocks) if own.of_overlapping else (worst[key].value, best[key].value)
        for key, own in metrics.items()
    }
    return {
        key: Estimate(low if metrics[key].is_reached else (low + high) / 2, low, high)
        for key, (low, high) in bounds.items()
    }


def _extremes(blocks: Blocks) -> tuple[Ranking, Ranking]:
    """With the positives as low as they can be and the negatives as high, and the other way round."""
    scores, places = np.unique(np.concatenate(blocks[:2]), return_inverse=True)
    at_lowest, at_highest = (len(scores) - 1 - places).reshape(2, -1)

    def ranking(positives_at: Array, negatives_at: Array) -> Ranking:
        positive = sums(positives_at, blocks.positive, len(scores))
        negative = sums(negatives_at, blocks.negative, len(scores))
        ties = Blocks(scores[::-1], scores[::-1], positive, negative)
        return Ranking(lambda: [ties], positive.sum(), negative.sum())

    return ranking(at_lowest, at_highest), ranking(at_highest, at_lowest)


def widest_gap(blocks: Blocks) -> tuple[float, float]:
    """At every threshold, TPR - FPR lies between that of the two extremes."""
    least, most = (
        ratio(page.tp, ranking.positives) - ratio(page.fp, ranking.negatives)
        for ranking in _extremes(blocks)
        for page in ranking.pages()
    )
    return max(least.max(), -most.min()), max(most.max(), -least.min())


def precision(blocks: Blocks) -> tuple[float, float]:
    """Average precision can fall as a positive rises into a tie, so each class is bounded by itself."""
    lowest, highest, positive, negative = blocks
    at = positive > 0
    surely_tp, surely_fp = (weight_from(lowest, weights, highest[at]) for weights in (positive, negative))
    maybe_tp, maybe_fp = (weight_from(highest, weights, lowest[at]) for weights in (positive, negative))
    weights = positive[at] * unit_scale(positive.sum())
    low, high = (
        float((weights * ratio(tp, np.maximum(tp + fp, math.ulp(0)))).sum() / weights.sum())
        for tp, fp in ((surely_tp, maybe_fp), (maybe_tp, surely_fp))
    )
    return low, high


def weight_from(scores: Floats, weights: Floats, cuts: Floats) -> Floats:
    """For each cut, the weight at or above it."""
    order = scores.argsort()
    from_top: Floats = np.append(weights[order][::-1].cumsum()[::-1], 0)
    return from_top[scores[order].searchsorted(cuts)]
