"""Ratios and weighted means that stay accurate for any weights, from the subnormal to the huge."""

from collections.abc import Sequence

import numpy as np

from streameval._types import Array, Floats, Numbers
from streameval.formulas.ragged import repeat_over_segments, scatter_reduce, segment_sums, segment_weights

# Values within this relative distance count as equal. Otherwise the order of a sum could decide a comparison.
ROUNDING_TOLERANCE = 1e-12


def ratio(numerator: Numbers, denominator: Numbers) -> Numbers:
    """Divide without a warning. 0 / 0 is nan."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return np.divide(numerator, denominator)


def unit_scale(total: Numbers) -> Numbers:
    """Return a power of two that brings `total` near 1.

    Multiplying weights by it rounds nothing, and keeps their products from overflowing or underflowing.
    """
    return np.ldexp(1.0, np.minimum(-np.frexp(total)[1], 1000))  # The cap keeps the scale itself finite.


def sum_of_others(values: Floats) -> Floats:
    """Return for each entry the sum of all the others. `total - entry` would cancel if one dominates."""
    others = np.zeros(values.shape)
    others[1:] += values[:-1].cumsum(0)
    others[:-1] += values[:0:-1].cumsum(0)[::-1]
    return others


def pooled_mean(mean_a: Floats, weight_a: Floats, mean_b: Floats, weight_b: Floats) -> Floats:
    """Return the mean of two sets of rows together, elementwise. The mean of no rows is 0."""
    total = weight_a + weight_b
    total = np.where(total > 0, total, 1.0)
    with np.errstate(invalid="ignore", over="ignore"):
        pooled = mean_a * (weight_a / total) + mean_b * (weight_b / total)
    return _cap_mean(pooled, np.maximum(mean_a, mean_b))


def pooled_means(means: Floats, weights: Floats, targets: Array, count: int) -> Floats:
    """Pool weighted means along the first axis into `count` means. `means[i]` goes into `targets[i]`."""
    weights = weights.reshape(weights.shape + (1,) * (means.ndim - weights.ndim))
    total = scatter_reduce(np.add, weights, targets, count)[targets]
    with np.errstate(invalid="ignore", over="ignore"):
        pooled = scatter_reduce(np.add, means * (weights / np.where(total > 0, total, 1.0)), targets, count)
    return _cap_mean(pooled, scatter_reduce(np.maximum, means, targets, count))


def _cap_mean(pooled: Floats, highest: Floats) -> Floats:
    """Keep a pooled mean from rounding above its highest part. An infinite part makes it infinite."""
    return np.where(np.isinf(highest), highest, np.minimum(pooled, highest))


def mean_contributions(values: Floats, weights: Floats | None, edges: Array, totals: Floats) -> Floats:
    """Return `sum(weights * values) / total` for each segment, without overflow. No value is negative."""
    totals = np.where(totals > 0, totals, 1.0)
    with np.errstate(over="ignore", invalid="ignore"):
        if weights is None:
            divided_last = segment_sums(values, edges) / totals
            if np.isfinite(divided_last).all():
                return divided_last
        shares = (1 if weights is None else weights) / repeat_over_segments(totals, edges)
        divided_first = segment_sums(values * shares, edges)
    # A share of the weight that underflows to 0 must not cancel an infinite value.
    divided_first[np.isnan(divided_first)] = np.inf
    if weights is None:
        return np.where(np.isfinite(divided_last), divided_last, divided_first)
    return divided_first


def weighted_means(columns: Sequence[Floats], weights: Floats | None, edges: Array) -> tuple[Floats, Floats]:
    """Return each segment's weight, and its means in shape (segments, columns). No value is negative."""
    totals = segment_weights(weights, edges)
    return totals, np.column_stack([mean_contributions(column, weights, edges, totals) for column in columns])


def reweight_to_prevalence(weights: Floats, prevalence: float | None) -> Floats:
    """Scale weights of shape (group, 2, ...) so that the positives make up `prevalence` of each group.

    The second axis is (negatives, positives). A class with no rows cannot be scaled, and becomes nan.
    """
    if prevalence is None:
        return weights
    flat = weights.reshape(len(weights), 2, -1)
    shares: Floats = ratio(flat, flat.sum(axis=2, keepdims=True)) * [[1 - prevalence], [prevalence]]
    return shares.reshape(weights.shape)
