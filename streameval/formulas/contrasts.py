"""Two-sample tests of the difference in a metric, vectorised over many pairs of samples, such as slices."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats
from streameval.formulas.arithmetic import ROUNDING_TOLERANCE, sum_of_others
from streameval.formulas.intervals import wilson_bounds

_BISECTION_STEPS = 50  # Each halves the range, so this reaches nearly the precision of a float.
_MANY_DEGREES = 1e9  # With this many degrees of freedom, Student's t is the normal distribution.
_LARGEST_Z = 38.0  # Beyond this, a tail probability rounds to 0.
_erfc = np.vectorize(math.erfc, otypes=[float])


@dataclass(frozen=True)
class SampleMetrics:
    """One metric's value and variance in each of many samples. The first axis of each array is the sample.

    A sample's variance is the sum of `variance / trials` over the second axis, which has one term for most
    metrics, and for the AUC one for each class.
    """

    value: Floats  # nan where the rows are too few to test.
    rows: Floats
    binning_error: Floats  # How far the exact value may lie (below, above) this one, because of binning.
    trials: Floats
    variance: Floats  # The variance of one trial.
    degrees: Floats  # The degrees of freedom of that variance.
    # What each jackknife group adds to the error. Two samples that share units get their covariance from
    # these. There are no columns if the rows have no units.
    group_errors: Floats
    # The (value, variance, degrees) that remain if a sample's outliers are capped or left out. The second
    # axis has the ways to do that, with nan for one that does not apply. A bounded metric needs none.
    without_outliers: Floats = field(default_factory=lambda: np.zeros((0, 0, 3)))

    def __post_init__(self) -> None:
        if not self.without_outliers.shape[1]:
            object.__setattr__(self, "without_outliers", np.zeros((len(self.value), 0, 3)))

    def _columns(self) -> list[Floats]:
        return [getattr(self, column.name) for column in fields(self)]

    def __getitem__(self, positions: Array) -> "SampleMetrics":
        return SampleMetrics(*(column[positions] for column in self._columns()))

    @classmethod
    def concatenate(cls, parts: Sequence["SampleMetrics"]) -> "SampleMetrics":
        return cls(*map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))

    def mean_of_others(self) -> "SampleMetrics":
        """Return for each sample the mean of all the other samples, weighted by their rows."""
        weight, total = self.rows[:, None], sum_of_others(self.rows)[:, None]
        terms = weight**2 * self.variance / self.trials
        trials = total**2 / sum_of_others(weight**2 / self.trials)
        group_errors = sum_of_others(weight * self.group_errors) / total
        if group_errors.size:
            variance_of_mean = (group_errors**2).sum(1, keepdims=True)
        else:
            variance_of_mean = sum_of_others(terms) / total**2
        with np.errstate(invalid="ignore", over="ignore"):  # This is the Welch-Satterthwaite equation.
            degrees = np.fmax(sum_of_others(terms) ** 2 / sum_of_others(terms**2 / self.degrees), 1)
        return SampleMetrics(
            value=sum_of_others(self.rows * self.value) / total[:, 0],
            rows=total[:, 0],
            binning_error=sum_of_others(weight * self.binning_error) / total,
            trials=trials,
            variance=variance_of_mean * trials,
            degrees=degrees,
            group_errors=group_errors,
        )


@dataclass(frozen=True)
class Contrast(ABC):
    """The difference `observed - expected` in each pair of samples, with a test of it.

    Confidence is given as z, the standard normal deviate that has the same tail probability.

    Attributes:
        extra_variance: What varies in the difference beyond sampling, such as from one day to the next.
        extra_degrees: The degrees of freedom of `extra_variance`.
    """

    observed: SampleMetrics
    expected: SampleMetrics
    extra_variance: float | Floats = 0.0
    extra_degrees: float | Floats = _MANY_DEGREES

    @cached
    def _variance_terms(self) -> Floats:
        """The terms whose sum is the sampling variance of the difference, if the samples share no unit."""
        one, other = self.observed, self.expected
        # A small sample that missed the rare bad rows would also miss the variance that they cause. So
        # neither side's variance counts as less than the pooled one.
        pooled = (one.trials * one.variance + other.trials * other.variance) / (one.trials + other.trials)
        return np.hstack([np.maximum(side.variance, pooled) / side.trials for side in (one, other)])

    @cached
    def _variance_of_all_rows(self) -> Floats:
        """The variance that the difference has from sampling alone, with any outliers."""
        covariance = (self.observed.group_errors * self.expected.group_errors).sum(1)
        return np.asarray((self._variance_terms.sum(1) - 2 * covariance).clip(1e-300))

    @property
    def sampling_variance(self) -> Floats:
        """The variance from sampling alone, of which an extra variance may be a multiple."""
        return self._variance_of_all_rows

    def _total_degrees(self, sampling_degrees: float | Floats) -> Floats:
        """Return the Welch-Satterthwaite degrees of freedom of the sampling and the extra variance."""
        share = self.extra_variance / (self._variance_of_all_rows + self.extra_variance)
        return np.asarray(1 / ((1 - share) ** 2 / sampling_degrees + share**2 / self.extra_degrees))

    @cached
    def difference(self) -> Floats:
        """The observed value less the expected one."""
        return self.observed.value - self.expected.value

    @cached
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and the highest that the difference could be without binning."""
        below, above = (self.observed.binning_error + self.expected.binning_error[:, ::-1]).T
        return self.difference - below, self.difference + above

    @abstractmethod
    def margins(self, z: float | Floats) -> tuple[Floats, Floats]:
        """Return how far the confidence interval at `z` reaches below the difference, and above it."""

    @abstractmethod
    def z_for_margin(self, margin: Floats) -> Floats:
        """Return the z at which the interval reaches `margin` from the difference toward 0."""

    def _search_z(self, margin: Floats, low: Floats, high: Floats) -> Floats:
        """Find `z_for_margin` between `low` and `high`, by bisection."""
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            is_too_low = np.where(self.difference > 0, *self.margins(middle)) < margin
            low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
        return low


def z_of_t(t: Floats, degrees: Floats) -> Floats:
    """Convert Student's t to the z with the same tail, by Wallace's bound, which never overstates z."""
    return np.asarray(np.sqrt((degrees - 0.5) * np.log1p(t**2 / degrees)))


def t_of_z(z: float | Floats, degrees: Floats) -> Floats:
    """Invert `z_of_t`."""
    return np.asarray(np.sqrt(degrees * np.expm1(z**2 / (degrees - 0.5))))


class Welch(Contrast):
    """Welch's t-test, with an interval that an outlier in `observed` cannot widen on its far side.

    One huge loss raises the standard error as much as the mean, so the plain test would miss any rise that
    came with it. But the mean is at least that of the capped losses, and so a lower limit of that holds too.
    To it is added the tail probability's share of what was cut off, which Markov's inequality allows. Each
    end of the interval is the nearest of these limits.
    """

    @cached
    def _without_outliers(self) -> list["Welch"]:
        """The same tests for each way to do without outliers that applies to some sample."""
        tests = []
        for value, variance, degrees in self.observed.without_outliers.transpose(1, 2, 0):
            if not np.isnan(value).all():
                observed = replace(
                    self.observed,
                    value=value,
                    variance=variance[:, None],
                    degrees=degrees[:, None],
                    group_errors=np.zeros_like(self.observed.group_errors),
                    without_outliers=np.zeros((0, 0, 3)),
                )
                tests.append(replace(self, observed=observed))
        return tests

    @cached
    def sampling_variance(self) -> Floats:
        """The variance from sampling alone. Outliers may double it, so that they hide little by that way."""
        limits = [2 * test.sampling_variance for test in self._without_outliers]
        return np.asarray(np.fmin.reduce([self._variance_of_all_rows, *limits]))

    @cached
    def _error_and_degrees(self) -> tuple[Floats, Floats]:
        """The standard error of the difference, and its Welch-Satterthwaite degrees of freedom."""
        one, other, terms = self.observed, self.expected, self._variance_terms
        with np.errstate(invalid="ignore"):
            shares = terms / terms.sum(1, keepdims=True)
            degrees = 1 / (shares**2 / np.hstack([one.degrees, other.degrees])).sum(1)
        if group_count := one.group_errors.shape[1]:
            degrees = np.minimum(degrees, group_count - 1)
        # With no variance at all, a difference that is only rounding must not be significant.
        min_error = ROUNDING_TOLERANCE * np.maximum(np.abs(one.value), np.abs(other.value))
        error = np.maximum(np.sqrt(self._variance_of_all_rows + self.extra_variance), min_error)
        return error, self._total_degrees(np.nan_to_num(degrees, nan=_MANY_DEGREES))

    def margins(self, z: float | Floats) -> tuple[Floats, Floats]:
        error, degrees = self._error_and_degrees
        below = above = error * t_of_z(z, degrees)
        if self._without_outliers:
            share_left_out = 1 - _erfc(np.asarray(z) / math.sqrt(2)) / 2
            for test in self._without_outliers:
                excess = self.observed.value - test.observed.value
                margin = np.abs(excess) * share_left_out + test.margins(z)[0]
                below = np.where(excess > 0, np.fmin(below, margin), below)
                above = np.where(excess < 0, np.fmin(above, margin), above)
        return below, above

    def z_for_margin(self, margin: Floats) -> Floats:
        error, degrees = self._error_and_degrees
        z = z_of_t(margin / error, degrees)
        if not self._without_outliers:
            return z
        with np.errstate(over="ignore", invalid="ignore"):
            z = np.nan_to_num(z)
            return self._search_z(margin, z, np.maximum(z, _LARGEST_Z))


class Newcombe(Contrast):
    """Newcombe's interval for a difference of two proportions, which combines their Wilson intervals.

    Any extra variance counts as a smaller number of trials.
    """

    @cached
    def _design_effect_and_degrees(self) -> tuple[Floats, Floats]:
        """The whole variance over the sampling variance, and the degrees of freedom of the former."""
        with np.errstate(over="ignore"):
            design_effect = 1 + self.extra_variance / self.sampling_variance
        return design_effect.clip(max=self.observed.trials[:, 0]), self._total_degrees(_MANY_DEGREES)

    def margins(self, z: float | Floats) -> tuple[Floats, Floats]:
        design_effect, degrees = self._design_effect_and_degrees
        t = t_of_z(z, degrees)
        (below, above), (other_below, other_above) = (
            np.abs(wilson_bounds(side.value, side.trials[:, 0] / design_effect, t) - side.value)
            for side in (self.observed, self.expected)
        )
        return np.hypot(below, other_above), np.hypot(above, other_below)

    def z_for_margin(self, margin: Floats) -> Floats:
        # Far in the tail, Wilson's interval takes two hits of a rare event for a sure change. So the search
        # stops at the z of the likelihood-ratio test.
        design_effect, degrees = self._design_effect_and_degrees
        highest = z_of_t(self._likelihood_ratio_z() / np.sqrt(design_effect), degrees)
        return self._search_z(margin, np.zeros(len(margin)), highest)

    def _likelihood_ratio_z(self) -> Floats:
        """Return the square root of the G statistic of each pair's 2 x 2 table of hits and misses."""
        counts = np.array(
            [side.trials[:, 0] * [side.value, 1 - side.value] for side in (self.observed, self.expected)]
        )
        if_equal = counts.sum(0) * counts.sum(1, keepdims=True) / counts.sum((0, 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            deviance = 2 * np.where(counts > 0, counts * np.log(counts / if_equal), 0).sum((0, 1))
        return np.asarray(np.sqrt(deviance.clip(0)))
