"""Arithmetic that stays right for weights from the subnormal to the huge."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.ragged import combined, per_member, sums_between

# A rate this close to a limit, relatively, meets it. Otherwise the order of a sum could decide.
ROUNDING = 1e-12


def ratio(numerator: Any, denominator: Any) -> Any:
    """The quotient, with nan for 0/0 and no warning. Takes numbers or arrays."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        return np.divide(numerator, denominator)


def unit_scale(total: Any) -> Any:
    """A power of two that brings `total` near 1. Scaling by it rounds nothing, and products stay finite."""
    return np.ldexp(1.0, np.minimum(-np.frexp(total)[1], 1000))


def pooled_mean(mean_a: Floats, weight_a: Floats, mean_b: Floats, weight_b: Floats) -> Floats:
    """The mean of two groups together, cell by cell. An empty cell's mean is 0."""
    total = weight_a + weight_b
    total = np.where(total > 0, total, 1.0)
    with np.errstate(invalid="ignore", over="ignore"):
        pooled = mean_a * (weight_a / total) + mean_b * (weight_b / total)
    return _within(pooled, np.maximum(mean_a, mean_b))


def pooled_means(means: Floats, weights: Floats, targets: Array, count: int) -> Floats:
    """The same for any number of groups on the first axis, each of which goes into one of `count` targets."""
    weights = weights.reshape(weights.shape + (1,) * (means.ndim - weights.ndim))
    total = combined(np.add, weights, targets, count)[targets]
    with np.errstate(invalid="ignore", over="ignore"):
        pooled = combined(np.add, means * (weights / np.where(total > 0, total, 1.0)), targets, count)
    return _within(pooled, combined(np.maximum, means, targets, count))


def _within(pooled: Floats, highest: Floats) -> Floats:
    """Rounding must not leave the range, and an infinite mean outweighs any share."""
    return np.where(np.isinf(highest), highest, np.minimum(pooled, highest))


def shares_of_means(values: Floats, weights: Floats | None, edges: Array, totals: Floats) -> Floats:
    """For each group of rows, its part of a mean over its total weight. No value is negative."""
    totals = np.where(totals > 0, totals, 1.0)
    with np.errstate(over="ignore", invalid="ignore"):
        if weights is None and np.isfinite(shares := sums_between(values, edges) / totals).all():
            return shares
        scaled = sums_between(
            values * ((1 if weights is None else weights) / per_member(totals, edges)), edges
        )
    # A share of the weight that underflows to 0 does not cancel an infinite value.
    scaled[np.isnan(scaled)] = np.inf
    return scaled if weights is not None else np.where(np.isfinite(shares), shares, scaled)


def weighted_means(columns: Sequence[Floats], weights: Floats | None) -> tuple[float, Floats]:
    """The total weight of some rows, and the mean of each of their columns. No value is negative."""
    edges = np.array([0, len(columns[0])])
    total = np.array([edges[1] if weights is None else weights.sum()], float)
    return float(total[0]), np.ravel([shares_of_means(own, weights, edges, total) for own in columns])


def rebalanced(weights: Floats, prevalence: float | None) -> Floats:
    """Weights by cell, then by (negatives, positives), scaled so that the positives make up `prevalence`.

    A class with no rows cannot be scaled, and becomes nan.
    """
    if prevalence is None:
        return weights
    flat = weights.reshape(len(weights), 2, -1)
    shares: Floats = ratio(flat, flat.sum(axis=2, keepdims=True)) * [[1 - prevalence], [prevalence]]
    return shares.reshape(weights.shape)
