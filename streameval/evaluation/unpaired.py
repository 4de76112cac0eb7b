"""Confidence intervals for a gate: of a metric in some slices, or of its difference from other rows."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple, cast

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator
from streameval.formulas.contrasts import Contrast, SampleMetrics, Welch
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import Metric
from streameval.slicing.timeline import template_and_tables
from streameval.statistics.comparison.resampled import Compared
from streameval.statistics.findings.outliers import paired_difference
from streameval.statistics.findings.significance import SliceTests
from streameval.statistics.findings.variance import SliceMetrics, VarianceEstimator, estimator_for

LEVEL = 0.95  # The chance that all the intervals of one call hold their true values.
_CERTAIN = 1e12  # A limit is known without error, as a metric of this many rows nearly is.


class ValueWithInterval(NamedTuple):
    """A value with its confidence interval, whose ends are nan if there are too few rows."""

    value: float
    low: float = math.nan
    high: float = math.nan
    detectable: float = math.nan  # A true value this far beyond a limit would show four times in five.

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)


class Sample:
    """An accumulator's rows from all windows. Each metric is measured in them once, on first use."""

    def __init__(self, accumulator: Accumulator) -> None:
        self.accumulator = accumulator
        self._measured: dict[str, tuple[VarianceEstimator, SliceMetrics]] = {}

    def measure(self, key: str) -> tuple[VarianceEstimator, SliceMetrics]:
        """Return a key's estimator, with the key's value and variance in all rows and in each slice."""
        if key not in self._measured:
            template, panes = template_and_tables(cast(Evaluator, self.accumulator))
            estimator = estimator_for(template, key, panes)
            self._measured[key] = estimator, estimator.measure(estimator.merge(panes))
        return self._measured[key]

    def values(self, key: str, slices: Sequence[SliceKey], limit: float) -> dict[SliceKey, ValueWithInterval]:
        """Return the key's value in those of the slices that are large enough to test against `limit`."""
        estimator, measured = self.measure(key)
        testable = set(measured.testable_slices())
        if not (slices := [slice_key for slice_key in slices if slice_key in testable]):
            return {}
        observed, (lowest, highest) = measured.select(slices), estimator.metric.range
        limit = min(max(limit, lowest), highest)
        contrast = estimator.contrast(observed, _constant_like(observed, limit))
        estimates = zip(
            slices,
            observed.value.tolist(),
            _estimates(estimator.metric, slices, contrast, limit),
            strict=True,
        )
        return {
            slice_key: ValueWithInterval(value, max(low, lowest), min(high, highest), detectable)
            for slice_key, value, (_, low, high, detectable) in estimates
        }

    def differences(
        self, key: str, other: "Sample", counterparts: Mapping[SliceKey, SliceKey]
    ) -> dict[SliceKey, ValueWithInterval]:
        """Return the key's value less that in `other`, for the slices that are large enough in both.

        `counterparts` has the key in `other` of each slice to test.
        """
        (estimator, ours), (_, theirs) = self.measure(key), other.measure(key)
        in_ours, in_theirs = set(ours.testable_slices()), set(theirs.testable_slices())
        pairs = {one: two for one, two in counterparts.items() if one in in_ours and two in in_theirs}
        if not pairs:
            return {}
        contrast = estimator.contrast(ours.select([*pairs]), theirs.select([*pairs.values()]))
        return dict(zip(pairs, _estimates(estimator.metric, [*pairs], contrast, 0.0), strict=True))


def narrowed_without_outliers(
    estimate: ValueWithInterval, compared: Compared, key: str, model: str, level: float
) -> ValueWithInterval:
    """Return a paired difference, with any nearer ends that its interval has without its outliers."""
    difference = paired_difference(compared, key, model)
    if np.isnan(difference.without_outliers).all():
        return estimate
    below, above = Welch(difference, _constant_like(difference, 0)).margins(
        NormalDist().inv_cdf(0.5 + level / 2)
    )
    value, low, high, _ = estimate
    return ValueWithInterval(value, max(low, value - float(below[0])), min(high, value + float(above[0])))


def _estimates(
    metric: Metric, slices: list[SliceKey], contrast: Contrast, origin: float
) -> list[ValueWithInterval]:
    """Return each difference plus `origin`, with an interval that allows for binning and for their number."""
    alpha_per_tail = (1 - LEVEL) / 2 / len(slices)  # This is Bonferroni's correction.
    z = -NormalDist().inv_cdf(alpha_per_tail)
    (lowest, highest), (below, above) = contrast.bounds, contrast.margins(z)
    low, high = origin + lowest - below, origin + highest + above
    # Far in the tail, the interval of a rare event is narrower than the contrast's own test allows.
    could_be_chance = contrast.z_for_margin(np.abs(contrast.difference)) < z
    low = np.where(could_be_chance, np.minimum(low, np.nextafter(origin, -1e308)), low)
    high = np.where(could_be_chance, np.maximum(high, np.nextafter(origin, 1e308)), high)
    detectable = SliceTests(metric, 0.0, slices, contrast).minimum_detectable_effects(alpha_per_tail)
    columns = (origin + contrast.difference).tolist(), low.tolist(), high.tolist(), detectable.values()
    return [*map(ValueWithInterval, *columns)]


def _constant_like(samples: SampleMetrics, value: float) -> SampleMetrics:
    """Return as many samples in which the metric is surely `value`, so that a contrast tests one sample."""
    trials = np.full_like(samples.trials, _CERTAIN)
    return SampleMetrics(
        value=np.full_like(samples.value, value),
        rows=trials[:, 0],
        binning_error=np.zeros_like(samples.binning_error),
        trials=trials,
        variance=np.zeros_like(samples.variance),
        degrees=trials,
        group_errors=np.zeros_like(samples.group_errors),
    )
