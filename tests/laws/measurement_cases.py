"""`RegressionEvaluator` and `Mean` under the laws, with their right values in exact arithmetic."""

import math
from fractions import Fraction
from itertools import accumulate

from hypothesis import strategies as st

import streameval as se
from tests.laws.task import Task

NAN, QUANTILE = math.nan, Fraction(1, 4)


def _divide(numerator, denominator):
    return numerator / denominator if denominator else NAN


def _mean(values, weights):
    return _divide(sum(value * weight for value, weight in zip(values, weights, strict=True)), sum(weights))


def _covariance(one, other, weights):
    products = [first * second for first, second in zip(one, other, strict=True)]
    return _mean(products, weights) - _mean(one, weights) * _mean(other, weights)


def _quantile(values, weights, share, reverse=False):
    rows = sorted(zip(values, weights, strict=True), reverse=reverse)
    reached = zip(rows, accumulate(weight for _, weight in rows), strict=True)
    return next((value for (value, _), below in reached if below >= share * sum(weights)), NAN)


def _quantiles(values, weights):
    middles = [_quantile(values, weights, Fraction(1, 2), reverse) for reverse in (False, True)]
    return [sum(middles) / 2, *(_quantile(values, weights, Fraction(share, 100)) for share in (90, 99))]


def _exact_columns(rows):
    return ([Fraction(row[column]) for row in rows if row[2]] for column in range(3))


def regression_metrics(rows):
    targets, predictions, weights = _exact_columns(rows)
    errors = [prediction - target for target, prediction in zip(targets, predictions, strict=True)]
    sizes, variance = [*map(abs, errors)], _covariance(targets, targets, weights)
    mae, mse = _mean(sizes, weights), _mean([error**2 for error in errors], weights)
    covariance = _covariance(targets, predictions, weights)
    squared_correlation = _divide(covariance**2, variance * _covariance(predictions, predictions, weights))
    quantile_keys = "median_absolute_error", "absolute_error_p90", "absolute_error_p99"
    metrics = {
        "mae": mae,
        "mse": mse,
        "rmse": math.sqrt(mse),
        "r2": 1 - _divide(mse, variance),
        "explained_variance": 1 - _divide(_covariance(errors, errors, weights), variance),
        "bias": _mean(errors, weights),
        "max_error": max(sizes, default=NAN),
        "mape": _mean([*map(_divide, sizes, map(abs, targets))], weights) if all(targets) else NAN,
        "wape": _divide(mae, _mean([*map(abs, targets)], weights)),
        "pearson": math.copysign(math.sqrt(squared_correlation), covariance),
        "pinball_at_0_25": _mean(
            [max(-QUANTILE * error, (1 - QUANTILE) * error) for error in errors], weights
        ),
        **dict(zip(quantile_keys, _quantiles(sizes, weights), strict=True)),
    }
    return {key: float(value) for key, value in metrics.items()}


def value_metrics(rows):
    _, values, weights = _exact_columns(rows)
    metrics = {
        "mean": _mean(values, weights),
        "std": math.sqrt(_covariance(values, values, weights)),
        "min": min(values, default=NAN),
        "max": max(values, default=NAN),
        **dict(zip(("median", "p90", "p99"), _quantiles(values, weights), strict=True)),
    }
    return {key: float(value) for key, value in metrics.items()}


class Values(se.Mean):
    def update(self, y_true, y_score, sample_weight=None):
        super().update(y_score, sample_weight)


small = st.sampled_from([0.0, -0.0, 0.1, 1, 2, -3]) | st.integers(-5000, 5000).map(lambda cents: cents / 100)
# These differ only in their last digits, which a mean in one float would lose.
near_a_billion = st.integers(-4, 4).map(lambda steps: 1e9 + steps * math.ulp(1e9))
_BAD = [(1, NAN), (1, math.inf), (1, "text"), (1, 1e101), (1, 2**53 + 1)]

ERRORS, LARGE_TARGETS = (
    Task(st.tuples(numbers, numbers), [*_BAD, (None, 1), (-math.inf, 1)], regression_metrics)
    for numbers in (small, near_a_billion)
)
VALUES = Task(st.tuples(st.just(0), small), _BAD, value_metrics)

MEASUREMENT_CASES = {
    "regression": (se.RegressionEvaluator(0.25, max_bins=5), ERRORS),
    "regression-large": (se.RegressionEvaluator(), LARGE_TARGETS),
    "mean": (Values(max_bins=5), VALUES),
}
