"""Estimates how much more a metric varies between windows of time than sampling explains.

Every array has a row for each window and a column for each slice. `values` holds the metric, and `weights`
holds one over its sampling variance, or 0 where a window is left out.
"""

from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask

_BROKEN_Z = 5  # A day is broken if it lies this many standard deviations from the reference's other days,
_BROKEN_SHARE = 0.1  # and also differs from them by this share of their value.
_ORDINARY_Z = 4
_FITTING_STEPS = 4


class Overdispersion(NamedTuple):
    """A window's variance is `factor` times its sampling variance, plus its slice's `between`."""

    factor: float
    factor_degrees: float
    between: Floats
    between_degrees: Floats


class _Spread(NamedTuple):
    """Cochran's Q for each slice, whose mean is `factor * degrees + between * weight`."""

    q: Floats
    degrees: Floats
    weight: Floats


def estimate_overdispersion(values: Floats, weights: Floats, groups: Array) -> Overdispersion:
    """Estimate the variance between windows that are in the same group, such as the same day of the week.

    The factor is shared by all slices. So is the least that `between` can be, and a slice that varies more
    than that gets DerSimonian and Laird's estimate from its own windows.

    >>> values = np.array([[0.7], [0.8], [0.9]])
    >>> estimate_overdispersion(values, np.full((3, 1), 1000.0), np.zeros(3)).between.round(6)
    array([0.009])
    """
    spreads = [_spread(values[groups == group], weights[groups == group]) for group in np.unique(groups)]
    q, degrees, weight = np.sum(spreads, axis=0) if spreads else np.zeros((3, values.shape[1]))
    if not (is_used := degrees > 0).any():
        return Overdispersion(1.0, 0.0, np.zeros(len(q)), degrees)
    factor, shared = _fit(_Spread(q[is_used], degrees[is_used], weight[is_used]))
    of_slice = np.divide(q - factor * degrees, weight, out=np.zeros(len(q)), where=is_used)
    between_degrees = np.where(of_slice > shared, degrees, degrees.max())
    # Slices share their rows, so they hold less evidence than their number suggests.
    factor_degrees = max(degrees.max(), degrees.sum() / 4)
    return Overdispersion(factor, factor_degrees, np.maximum(of_slice, shared), between_degrees)


def broken_windows(values: Floats, weights: Floats, days: Array) -> Mask:
    """Mark for each slice the windows of the one day, if any, that is far from all the other days."""
    labels, is_broken = np.unique(days), np.zeros(values.shape, bool)
    if len(labels) < 4:
        return is_broken
    _, mean = _totals(values, weights)
    deviations = values - mean
    terms = np.array([weights > 0, weights, weights * deviations, weights * deviations**2], float)
    of_day = np.stack([terms[:, days == label].sum(1) for label in labels], axis=1)
    count, weight, first, second = of_day
    other_count, other_weight, other_first, other_second = of_day.sum(1, keepdims=True) - of_day
    with np.errstate(all="ignore"):
        other_mean = other_first / other_weight
        other_ratio = np.maximum((other_second - other_first * other_mean) / (other_count - 1), 1)
        squared_z = (second - 2 * other_mean * first + other_mean**2 * weight) / count / other_ratio
        is_far = np.abs(first / weight - other_mean) > _BROKEN_SHARE * np.abs(mean + other_mean)
    squared_z = np.where(is_far & (other_count >= 3) & (count > 0), squared_z, 0)
    return np.asarray((days[:, None] == labels[squared_z.argmax(0)]) & (squared_z.max(0) > _BROKEN_Z**2))


def ordinary_windows(values: Floats, weights: Floats, is_reference: Mask) -> Mask:
    """Mark the windows of the reference, and the others that are not far outside its range."""
    of_reference = values[is_reference], weights[is_reference]
    (total, mean), (q, degrees, _) = _totals(*of_reference), _spread(*of_reference)
    is_near = weights * (values - mean) ** 2 < _ORDINARY_Z**2 * np.maximum(q / degrees.clip(1), 1)
    return np.asarray(is_reference[:, None] | (is_near & (total > 0)))


def _totals(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each slice's total weight, and its weighted mean."""
    total = weights.sum(0)
    return total, (weights * values).sum(0) / total.clip(1e-300)


def _spread(values: Floats, weights: Floats) -> _Spread:
    total, mean = _totals(values, weights)
    return _Spread(
        q=(weights * (values - mean) ** 2).sum(0),
        degrees=((weights > 0).sum(0) - 1.0).clip(0),
        weight=total - (weights * (weights / total.clip(1e-300))).sum(0),
    )


def _fit(spread: _Spread) -> tuple[float, float]:
    """Fit a factor of 1 or more and a variance of 0 or more to all slices, by reweighted least squares."""
    ratio, precision = spread.q / spread.degrees, spread.weight / spread.degrees
    factor, between = 1.0, 0.0
    if len(ratio) < 3:  # Two numbers cannot be fitted to so few slices, so each keeps its own estimate.
        return factor, between
    fitted = np.maximum(ratio, 1)
    for _ in range(_FITTING_STEPS):
        weights = spread.degrees / fitted**2
        centred = precision - np.average(precision, weights=weights)
        slope = (weights * centred) @ ratio / max((weights * centred) @ centred, 1e-300)
        factor = max(float(np.average(ratio - max(slope, 0) * precision, weights=weights)), 1.0)
        between = max(
            float((weights * precision) @ (ratio - factor) / ((weights * precision) @ precision)), 0.0
        )
        fitted = factor + between * precision
    return factor, between
