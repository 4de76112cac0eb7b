"""Standard errors and confidence intervals, by a delete-a-group jackknife or by DeLong's method."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from streameval._cached import cached
from streameval._text import join_with_and
from streameval._types import Floats
from streameval.formulas.significance import critical_value, variance_ratio_p
from streameval.registry.metrics import Variance, describe
from streameval.report import Report, with_intervals

MIN_ROWS = 10  # With fewer rows, a jackknife gives no interval.
MIN_RELIABLE_ROWS = 100  # With fewer rows, an interval may be too narrow.
_ROUNDING_ERROR = 1e-13  # Results with a smaller relative difference differ only by the order of their sums.
_F_TEST_ALPHA = 1e-5  # Two standard errors disagree if an F-test gives a smaller p-value.
# A note warns if one group causes over this share of the variance, among at least this many groups.
_DOMINANT_SHARE, _MIN_GROUPS_TO_DOMINATE = 0.6, 20

Interval: TypeAlias = tuple[float, float]
_Transform: TypeAlias = Callable[[Floats | np.float64], Floats | np.float64]


class StandardError(NamedTuple):
    """A standard error with its degrees of freedom. Both are NaN if it is unknown."""

    value: float = math.nan
    degrees_of_freedom: float = math.nan

    def agrees_with(self, other: "StandardError") -> bool:
        """Return whether both are positive, and an F-test cannot tell them apart."""
        if not (self.value > 0 and other.value > 0):
            return False
        ratio = self.value / other.value
        return variance_ratio_p(ratio, self.degrees_of_freedom, other.degrees_of_freedom) > _F_TEST_ALPHA

    def margin(self, alpha: float) -> float:
        """Return half the width of Student's interval at the level 1 - `alpha`."""
        return self.value * critical_value(alpha, self.degrees_of_freedom) if self.value > 0 else self.value


def jackknife_standard_error(values: Floats, magnitude: float = 0.0) -> StandardError:
    """Return the standard error of a metric, given its values with each group left out in turn.

    If the values are differences, `magnitude` is the size of their terms, which sets the rounding error.
    """
    if len(values) < 2 or not np.isfinite(values).all():
        return StandardError()
    scale = max(np.abs(values).max(), magnitude) or 1.0
    relative_deviation, degrees = float((values / scale).std()), len(values) - 1
    if relative_deviation <= _ROUNDING_ERROR:
        return StandardError(0.0, degrees)
    return StandardError(math.sqrt(degrees) * relative_deviation * scale, degrees)


@dataclass(frozen=True)
class Replicates:
    """One model's report, with the jackknife replicates and all else that its standard errors need.

    Attributes:
        report: The metrics of all the rows.
        left_out: For each key that is not a count, its values with each jackknife group left out in turn.
        keys_with_too_few_rows: The keys that get no jackknife interval.
        notes: Why intervals are missing or doubtful.
        unweighted_keys: The AUC, the binomial rates and the means, if every row counts once toward them.
        closed_forms: The interval at a given level of each of those keys, if the rows are independent too,
            and of each quantile that has one from order statistics.
        auc_influences: What each kept or distinct row adds to the error of the AUC, for DeLong's variance.
        hidden_auc_variance: The variance that the AUC may have lost when the distinct rows were rounded.
        order_free_left_out: Like `left_out`, but for groups that were drawn from the distinct rows.
    """

    report: Report
    left_out: dict[str, Floats]
    keys_with_too_few_rows: frozenset[str]
    notes: list[str]
    unweighted_keys: frozenset[str]
    closed_forms: Mapping[str, Callable[[float], Interval]]
    auc_influences: Floats | None = None
    hidden_auc_variance: float = 0.0
    order_free_left_out: Mapping[str, Floats] = field(default_factory=dict)

    def standard_error(self, key: str, baseline: "Replicates | None" = None) -> StandardError:
        """Return the standard error of a key, or of its difference from a baseline that has the same rows."""
        if key in self.keys_with_too_few_rows or (baseline and key in baseline.keys_with_too_few_rows):
            return StandardError()
        if self.auc_influences is not None and uses_delong(key):
            influences, hidden_variance = self.auc_influences, self.hidden_auc_variance
            if baseline is not None and baseline.auc_influences is not None:
                influences = influences - baseline.auc_influences
                hidden_variance += baseline.hidden_auc_variance
            return StandardError(math.sqrt(np.square(influences).sum() + hidden_variance), math.inf)
        values = self.jackknife_values(key) if baseline is None else self._choose_values(key, baseline)
        return jackknife_standard_error(values, self._magnitude(key))

    def jackknife_values(self, key: str) -> Floats:
        """Return the leave-one-group-out values from which the key's standard error is computed."""
        if key not in self._chosen_values:
            self._chosen_values[key] = self._choose_values(key, baseline=None)
        return self._chosen_values[key]

    @cached
    def _chosen_values(self) -> dict[str, Floats]:
        """A cache of `jackknife_values`, by key."""
        return {}

    def _choose_values(self, key: str, baseline: "Replicates | None") -> Floats:
        """Return the key's leave-one-group-out values, minus those of any baseline.

        `order_free_left_out` is preferred, since the order of the rows does not change it. `left_out` is
        always valid, so it is used if the two standard errors disagree.
        """
        with np.errstate(invalid="ignore"):
            running = self.left_out[key] - (baseline.left_out[key] if baseline else 0)
            if key not in self.order_free_left_out:
                return running
            order_free = self.order_free_left_out[key]
            if baseline:
                order_free = order_free - baseline.order_free_left_out[key]
        magnitude = self._magnitude(key)
        order_free_error = jackknife_standard_error(order_free, magnitude)
        if order_free_error.agrees_with(jackknife_standard_error(running, magnitude)):
            return order_free
        return running

    def _magnitude(self, key: str) -> float:
        """Return the largest absolute value that a key takes with one group left out."""
        return float(np.abs(self.left_out[key]).max(initial=0))

    def binning_error(self, key: str) -> Floats:
        """Return how far below the key's value, and how far above it, the exact value may lie."""
        if key not in self.report.bounds:
            return np.zeros(2)
        value, (low, high) = self.report[key], self.report.bounds[key]
        return np.array([value - low if low < value else 0.0, high - value if high > value else 0.0])

    def has_same_values_as(self, other: "Replicates") -> bool:
        """Return whether every key has the same leave-one-group-out values in both models."""
        return all(
            np.array_equal(values, other.left_out.get(key, ()), equal_nan=True)
            for key, values in self.left_out.items()
        )

    def interval(self, key: str, level: float) -> Interval:
        """Return the key's confidence interval, widened by its binning error, or NaNs if it has none."""
        if key in self.closed_forms:
            return self.closed_forms[key](level)
        value, error = self.report[key], self.standard_error(key)
        if not (error.value > 0 and math.isfinite(value)):
            return math.nan, math.nan
        minimum, maximum = describe(key).range
        transform, inverse = _unbounded_scale(minimum, maximum)
        signs = np.array([-1, 1])
        with np.errstate(all="ignore"):
            centre = transform(np.float64(value))
            transformed_error = jackknife_standard_error(np.asarray(transform(self.jackknife_values(key))))
            if math.isfinite(centre) and transformed_error.value > 0:
                ends = inverse(centre + signs * transformed_error.margin(1 - level))
            else:
                ends = value + signs * error.margin(1 - level)
        low, high = ends + self.binning_error(key) * signs
        low = minimum if is_biased(key) else max(float(low), minimum)
        return low, min(float(high), maximum)

    def report_with_intervals(self, level: float) -> Report:
        """Return the report with every key's interval, and a note on each way in which those may fail."""
        intervals = {key: self.interval(key, level) for key in self.left_out}
        jackknife_keys = [key for key in intervals if key not in self.closed_forms]
        with_interval = [key for key in jackknife_keys if not math.isnan(intervals[key][0])]
        without_variance = [
            key
            for key in jackknife_keys
            if key not in (*with_interval, *self.keys_with_too_few_rows) and not math.isnan(self.report[key])
        ]
        unbounded = [
            key
            for key in self.closed_forms
            if math.isnan(intervals[key][0]) and not math.isnan(self.report[key])
        ]
        without_variance += [key for key in unbounded if uses_student(key)]
        keys_by_remark = {
            "no interval, since too few rows lie beyond such a quantile.": [
                key for key in unbounded if describe(key).quantile is not None
            ],
            "no interval, since leaving out a few rows either changes nothing or leaves no value.": (
                without_variance
            ),
            "an interval that may be too narrow, since a few rows or units cause most of the variation.": [
                key for key in with_interval if self._has_dominant_group(key)
            ],
            "an interval that may be too narrow, since a confusion count is under 10 rows.": [
                key for key in with_interval if describe(key).needs_full_cells and self._has_small_cell
            ],
            "an approximate interval.": [key for key in with_interval if _is_approximate(key)],
            "only an upper limit, since noise inflates it.": [key for key in with_interval if is_biased(key)],
        }
        notes = [
            f"{join_with_and(keys, 6)} {'has' if len(keys) == 1 else 'have'} {remark}"
            for remark, keys in keys_by_remark.items()
            if keys
        ]
        return with_intervals(self.report, intervals, level, [*self.notes, *notes])

    def _has_dominant_group(self, key: str) -> bool:
        """Return whether one jackknife group causes most of the key's variance."""
        values = self.jackknife_values(key)
        if len(values) < _MIN_GROUPS_TO_DOMINATE or _is_approximate(key) or is_biased(key):
            return False
        deviations = np.abs(values - values.mean())
        total_over_largest = np.square(deviations / deviations.max()).sum()
        return bool(total_over_largest < 1 / _DOMINANT_SHARE)

    @cached
    def _has_small_cell(self) -> bool:
        """Whether a cell of the two-class confusion matrix weighs less than `MIN_ROWS` average rows."""
        cells = [self.report.get(key, math.inf) for key in ("tp", "fp", "fn", "tn")]
        return bool(min(cells) < MIN_ROWS * sum(cells) / max(self.report.get("count", 1), 1) < math.inf)


def _unbounded_scale(minimum: float, maximum: float) -> tuple[_Transform, _Transform]:
    """Return a function from this range onto all real numbers (logit, log or identity), and its inverse."""
    if math.isfinite(maximum) and not math.isfinite(minimum):
        return lambda x: -np.log(maximum - x), lambda z: maximum - np.exp(-z)
    if math.isfinite(maximum):
        return (
            lambda x: np.log((x - minimum) / (maximum - x)),
            lambda z: minimum + (maximum - minimum) / (1 + np.exp(-z)),
        )
    return (np.log, np.exp) if minimum == 0 else (np.asarray, np.asarray)


def uses_delong(key: str) -> bool:
    """Return whether DeLong's method gives the metric's variance, as it does for the ROC AUC."""
    return describe(key).variance is Variance.DELONG


def uses_student(key: str) -> bool:
    """Return whether the metric is a mean over rows, to which Student's t applies."""
    return describe(key).variance is Variance.STUDENT


def is_biased(key: str) -> bool:
    """Return whether noise inflates a metric, so that only the upper end of its interval holds."""
    return describe(key).variance is Variance.UPPER_LIMIT_ONLY


def _is_approximate(key: str) -> bool:
    return describe(key).variance is Variance.APPROXIMATE_JACKKNIFE


def interval_keys(report: Report) -> list[str]:
    """Return the keys that can have a confidence interval: the report's numbers but counts and extremes."""
    metrics = {key: describe(key) for key, value in report.items() if isinstance(value, Real)}
    return [
        key for key, metric in metrics.items() if not (metric.is_count or metric.variance is Variance.NONE)
    ]


def testable_keys(report: Report) -> list[str]:
    """Return the keys of a report in which a difference can be tested."""
    return [key for key in interval_keys(report) if not is_biased(key)]
