"""Learns how much a metric varies from day to day while the model is healthy, and widens tests by that.

docs/methods/statistics.md explains the method.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Mask
from streameval.formulas.contrasts import Contrast
from streameval.formulas.overdispersion import (
    Overdispersion,
    broken_windows,
    estimate_overdispersion,
    ordinary_windows,
)
from streameval.inputs.slices import SliceKey
from streameval.slicing.grid import panes_in
from streameval.slicing.panes import WindowedTask
from streameval.statistics.findings.mix import Mix
from streameval.statistics.findings.series import Series

RECENT_DAYS = 42  # Besides the reference, this many days before the newest show how the metric varies.
MIN_DEGREES = 6  # An estimate from less than a week counts as a week's, or a dead slice could go unseen.
_MAX_SAMPLES = 100  # Of the reference's windows or days, and of the later ones.
_SAME_WEEKDAYS = 0.1  # Two periods have the same mix of weekdays if at most this share of their rows differs.


def panes_per_day(task: WindowedTask) -> int | None:
    """Return how many panes make up a day, or None if no whole number of them does."""
    return panes_in(86_400.0, task.step)


class _Samples(NamedTuple):
    """The metric of each testable slice in some windows or days. See `formulas.overdispersion`."""

    stops: Array  # The pane after each one's last.
    days: Array
    is_reference: Mask
    is_broken: Mask
    values: Floats
    weights: Floats


@dataclass(frozen=True)
class Variation:
    """The variation of a series in its reference, and in the ordinary windows that come before a period.

    What varies beyond sampling is taken to be shared within a day, and independent between days. If panes do
    not make up days, or the reference is under two days, each pane counts as a day.
    """

    series: Series
    reference: list[int]  # Its panes.
    mix: Mix  # Of the reference.
    stop: int  # The pane after the last that is tested.

    def widened(self, contrast: Contrast, slices: Sequence[SliceKey], start: int) -> Contrast:
        """Return the contrast of these slices in the period from `start` on, with the variation added."""
        period = self.series.between(start, self.stop)
        is_within_day, has_same_weekdays = (
            self.stop - start < self._panes_per_day,
            self._has_same_weekdays(period),
        )
        estimate = self._estimate(
            self._of_panes if is_within_day else self._of_days, start, has_same_weekdays
        )
        days = 1 if is_within_day else self._effective_days(period)
        if self._has_days and not has_same_weekdays:  # The two days of a weekend do not average out.
            days = max(days / 2, 1)
        columns, factor = [self._columns[key] for key in slices], estimate.factor
        of_factor = (factor - 1) * contrast.sampling_variance
        of_days = estimate.between[columns] * (1 / days + 1 / self._effective_days(self.reference))
        extra = of_factor + of_days
        # This is the Welch-Satterthwaite equation. In its last term, rows in bursts count as fewer rows.
        factor_share = np.divide(of_factor, extra, out=np.zeros(len(extra)), where=extra > 0)
        uncertainty = factor_share**2 / max(estimate.factor_degrees, MIN_DEGREES)
        uncertainty += (1 - factor_share) ** 2 / estimate.between_degrees[columns].clip(MIN_DEGREES)
        uncertainty += factor_share**2 * factor**2 / max(factor - 1, 1) / contrast.observed.trials.min(1)
        return replace(contrast, extra_variance=extra, extra_degrees=1 / uncertainty)

    @property
    def day_count(self) -> int:
        """The number of days from which the variation of all rows is known."""
        return int(np.count_nonzero(self._of_days.weights[:, 0]))

    def broken_day(self) -> list[int]:
        """Return the panes of any day of the reference in which all rows are far from the other days."""
        days = self._of_days.days[self._of_days.is_broken[:, 0]].tolist()
        return [pane for pane in self.reference if self._day_of(pane) in days]

    @cached
    def _columns(self) -> dict[SliceKey, int]:
        """The column of each testable slice in the samples. All rows come first."""
        return {key: column for column, key in enumerate(self.mix.measured.testable_slices())}

    @cached
    def _has_days(self) -> bool:
        per_day = panes_per_day(self.series.task)
        return per_day is not None and self.reference[-1] - self.reference[0] >= per_day

    @cached
    def _panes_per_day(self) -> int:
        return (self._has_days and panes_per_day(self.series.task)) or 1

    @cached
    def _day_of(self) -> Callable[[int], int]:
        """The function that gives the number of a pane's day."""
        start_of = self.series.task.grid.start_datetime
        return cache(lambda pane: start_of(pane).toordinal()) if self._has_days else int

    def _by_day(self, panes: Sequence[int]) -> list[list[int]]:
        days = defaultdict(list)
        for pane in panes:
            days[self._day_of(pane)].append(pane)
        return list(days.values())

    def _effective_days(self, panes: Sequence[int]) -> float:
        """Return the number of equally large days that would average out as well as these panes' days."""
        rows = np.array([sum(map(self.series.row_counts.__getitem__, day)) for day in self._by_day(panes)])
        return float(rows.sum() ** 2 / (rows.astype(float) ** 2).sum())

    @cached
    def _later_panes(self) -> list[int]:
        """The recent panes after the reference, but for the newest, which is in every tested period."""
        first = max(self.reference[-1] + 1, self.stop - RECENT_DAYS * self._panes_per_day)
        return self.series.between(first, self.stop - 1)

    @cached
    def _of_panes(self) -> _Samples:
        return self._sample([[pane] for pane in self.reference], [[pane] for pane in self._later_panes])

    @cached
    def _of_days(self) -> _Samples:
        later = self._by_day(self._later_panes)
        # The first and the last may be parts of days, which differ from whole ones if nights do.
        return self._sample(self._by_day(self.reference), later[1:-1] if self._panes_per_day > 1 else later)

    def _sample(self, of_reference: list[list[int]], later: list[list[int]]) -> _Samples:
        """Measure these runs of panes, and give no weight to those that look like a failure."""
        of_reference, later = _spread_evenly(of_reference), _spread_evenly(later)
        runs, expected = of_reference + later, self.mix.measured.select(list(self._columns))
        values, weights = np.zeros((2, len(runs), len(self._columns)))
        for row, panes in enumerate(runs):
            measured = self.series.measure_values(panes)
            keys = [key for key in measured.testable_slices() if key in self._columns]
            columns, observed = [self._columns[key] for key in keys], measured.select(keys)
            # A small window's own variance would move with its value, so the reference's stands in.
            variance = (expected.variance[columns] / observed.trials).sum(1)
            is_usable = (variance > 1e-200) & np.isfinite(observed.value)
            in_same_mix = observed.value - self.mix.effects(measured, keys).sum(1)
            values[row, columns] = np.where(is_usable, in_same_mix, 0)
            weights[row, columns] = is_usable / variance.clip(1e-200)
        days, is_reference = (
            np.array([self._day_of(panes[0]) for panes in runs]),
            np.arange(len(runs)) < len(of_reference),
        )
        is_broken = broken_windows(values, weights * is_reference[:, None], days) & is_reference[:, None]
        weights *= ~is_broken
        weights *= ordinary_windows(values, weights, is_reference)
        return _Samples(
            np.array([panes[-1] + 1 for panes in runs]), days, is_reference, is_broken, values, weights
        )

    def _estimate(self, samples: _Samples, start: int, has_same_weekdays: bool) -> Overdispersion:
        """Estimate the variation from the samples before `start`, so that a failure cannot hide itself."""
        weights = samples.weights * (samples.stops <= start)[:, None]
        if has_same_weekdays:  # Then a weekly pattern cancels, so only like days are compared.
            groups = 2 * (samples.days % 7) + samples.is_reference
            estimate = estimate_overdispersion(samples.values, weights, groups)
            if estimate.between_degrees.max() >= MIN_DEGREES:
                return estimate
        return estimate_overdispersion(samples.values, weights, samples.is_reference)

    def _has_same_weekdays(self, period: Sequence[int]) -> bool:
        """Return whether a period's rows are spread over the days of the week as the reference's are."""
        if not self._has_days:
            return False
        gaps = np.zeros(7)
        for sign, panes in ((1, period), (-1, self.reference)):
            total = sum(map(self.series.row_counts.__getitem__, panes))
            for pane in panes:
                gaps[self._day_of(pane) % 7] += sign * self.series.row_counts[pane] / total
        return bool(np.abs(gaps).sum() / 2 <= _SAME_WEEKDAYS)


def _spread_evenly(runs: list[list[int]]) -> list[list[int]]:
    """Return at most `_MAX_SAMPLES` of the runs, from the first to the last."""
    return [runs[round(at)] for at in np.linspace(0, len(runs) - 1, min(len(runs), _MAX_SAMPLES)).tolist()]
