"""Tests the latest periods of a `Series` against its reference, in all rows and in each slice."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.inputs.slices import SliceKey
from streameval.inputs.times import period_text
from streameval.slicing.panes import WindowedTask
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.findings.finding import (
    Finding,
    Findings,
    approximate_median,
    not_clearly_worse,
    noun_for_worse,
    slice_count_notes,
)
from streameval.statistics.findings.mix import mix_notes
from streameval.statistics.findings.series import Series
from streameval.statistics.findings.significance import ScoredFinding, SliceTests, group_by_failure
from streameval.statistics.findings.timing import with_timing, without_timing
from streameval.statistics.findings.variance import SliceMetrics
from streameval.statistics.findings.variation import MIN_DEGREES, Variation, panes_per_day

MAX_TIMED_FINDINGS = 10  # Only the strongest findings say when they happened, since that is slow.
_MIN_EXPECTED_ROWS = 20  # A slice that should have had this many rows, and has none, is not empty by chance.


class Period(NamedTuple):
    """The panes from `start` up to the search's `stop`, with their metrics and any tests of them."""

    start: int
    measured: SliceMetrics
    tests: SliceTests | None


@dataclass(frozen=True)
class Search:
    """The tests of one series. It holds no rows or states, so it is cheap to keep."""

    reference: list[int]  # Its panes.
    first: int  # The first pane that may be tested.
    stop: int  # The pane after the last that is tested.
    in_reference: SliceMetrics
    periods: list[Period]  # The shortest comes first.
    notes: list[str]  # On what is known of the variation between days.

    @property
    def tests(self) -> list[SliceTests]:
        return [period.tests for period in self.periods if period.tests]

    @property
    def tested(self) -> set[SliceKey]:
        return {key for tests in self.tests for key in tests.slices}


def search(series: Series, reference: list[int], first: int, stop: int, min_effect: float) -> Search:
    """Test the periods that end at `stop`, and begin no earlier than `first`, against these panes."""
    mix = series.measure_reference(reference)
    in_reference, testable = mix.measured, set(mix.measured.testable_slices())
    if ALL_ROWS not in testable:
        return Search(reference, first, stop, in_reference, [], [])
    variation, periods = Variation(series, reference, mix, stop), []
    starts = list(_period_starts(series, first, stop))
    for start, measured in zip(starts, series.measure_periods(starts, stop), strict=True):
        tests = None
        if slices := [key for key in measured.testable_slices() if key in testable]:
            contrast = series.contrast(measured.select(slices), in_reference.select(slices))
            min_effects = min_effect + _mix_allowances(
                series, mix.effects(measured, slices), contrast.difference
            )
            span = map(series.task.grid.start_datetime, (start, stop))
            tests = SliceTests(
                series.metric, min_effects, slices, variation.widened(contrast, slices, start), *span
            )
        periods.append(Period(start, measured, tests))
    return Search(reference, first, stop, in_reference, periods, _variation_notes(variation))


def _mix_allowances(series: Series, effects: Floats, differences: Floats) -> Floats:
    """Return how much of each slice's worsening its mix explains, given the effect of each column's mix."""
    is_better = series.metric.higher_is_better
    signs = np.sign(differences) if is_better is None else np.full(len(differences), -1 if is_better else 1)
    return np.asarray((signs[:, None] * effects).clip(0).sum(1))


def _period_lengths(task: WindowedTask) -> Iterator[int]:
    """Yield 1, 2, 4, ... windows in panes. Where they can, they go on as 1, 2, 4, 7, 14, 28, ... days."""
    length, per_day = task.panes_per_window, panes_per_day(task)
    while per_day is None or length < per_day:
        yield length
        length *= 2
    yield from (days * per_day for days in (1, 2, 4) if days * per_day >= task.panes_per_window)
    yield from (
        7 * 2**power * per_day for power in count() if 7 * 2**power * per_day >= task.panes_per_window
    )


def _period_starts(series: Series, first: int, stop: int) -> Iterator[int]:
    """Yield the first pane of ever longer periods, up to that of all since `first`. Each adds some rows."""
    if not (panes := series.between(first, stop)):
        return
    previous = stop
    for length in _period_lengths(series.task):
        start = max(stop - length, panes[0])
        if series.between(start, previous):
            yield start
        if (previous := start) == panes[0]:
            return


class Significance:
    """Bonferroni's rule for the tests of some searches, which together have the false alarm rate `alpha`.

    All rows get half of `alpha`, so that their tests lose little however many slices there are.
    """

    def __init__(self, searches: Sequence[Search], alpha: float) -> None:
        self.alpha, self.tests = alpha, [tests for one in searches for tests in one.tests]
        self._of_all_rows = sum(ALL_ROWS in tests.slices for tests in self.tests)
        self._of_slices = sum(len(tests.slices) for tests in self.tests) - self._of_all_rows

    def _multipliers(self, tests: SliceTests) -> Floats:
        counts = [self._of_all_rows if key == ALL_ROWS else self._of_slices for key in tests.slices]
        return np.asarray(np.multiply(counts, 2.0 if self._of_all_rows and self._of_slices else 1.0))

    def findings(self, tests: SliceTests) -> Iterator[ScoredFinding]:
        multipliers = self._multipliers(tests)
        return tests.findings(tests.p_values * multipliers, self.alpha, self.alpha / multipliers)

    def minimum_detectable_effects(self, tests: SliceTests) -> dict[SliceKey, float]:
        return tests.minimum_detectable_effects(self.alpha / self._multipliers(tests))


def leading_findings(scored: Sequence[tuple[ScoredFinding, Series, Search]]) -> list[Finding]:
    """Return one finding for each failure, strongest first, given each one's series and search."""
    origins = {id(entry.finding): (series, found_by) for entry, series, found_by in scored}
    findings = group_by_failure(entry for entry, _, _ in scored)
    for position, finding in enumerate(findings):
        series, found_by = origins[id(finding)]
        if position < MAX_TIMED_FINDINGS:
            findings[position] = with_timing(
                finding, series, found_by.reference, found_by.first, found_by.stop
            )
        elif len(series.between(found_by.reference[-1] + 1, found_by.stop)) > 1:
            findings[position] = without_timing(finding)
    return findings


def with_notes(
    findings: list[Finding],
    series: Series,
    newest: Search,
    significance: Significance,
    reference_text: str,
    untested: str = "",
) -> Findings:
    """Return the findings with notes on what a search could see, and what to say if there are none.

    `untested` is a sentence on any later rows that no search took.
    """
    notes = _detectable_effect_notes(series, significance) + _untested_notes(series, newest)
    if newest.periods:
        notes += mix_notes(newest.in_reference, newest.periods[0].measured)
    all_clear = ""
    if tested_count := len(newest.tested):
        where = f", in all rows or in any of {tested_count - 1:,} slices" if tested_count > 1 else ""
        claim = f"{not_clearly_worse(series.metric)} than in the reference ({reference_text})"
        all_clear = f"No findings: {claim}{where}. {untested}".strip()
    return Findings(findings, notes + newest.notes, all_clear)


def _variation_notes(variation: Variation) -> list[str]:
    notes, start_of = [], variation.series.task.grid.start_datetime
    if (count := variation.day_count) <= MIN_DEGREES:
        known = f"known from only {count} windows" if count > 1 else "not known"
        notes.append(
            f"How much the metric varies by itself is {known}. "
            "A reference of two to four weeks gives fewer false alarms."
        )
    if panes := variation.broken_day():
        period = period_text(start_of(panes[0]), start_of(panes[-1] + 1))
        notes.append(
            f"The reference is far from its usual value {period}. One without that shows smaller changes."
        )
    return notes


def _detectable_effect_notes(series: Series, significance: Significance) -> list[str]:
    """Return notes on the minimum detectable effect in the shortest period, and in the most sensitive."""
    if not significance.tests:
        return [f"A test takes {series.requirement} after the reference."]
    notes, by_period = (
        [],
        [(tests, significance.minimum_detectable_effects(tests)) for tests in significance.tests],
    )
    best = min(by_period, key=lambda entry: entry[1].get(ALL_ROWS, math.inf))
    for tests, effects in [by_period[0]] if best is by_period[0] else [by_period[0], best]:
        sizes = []
        if ALL_ROWS in effects:
            sizes.append(f"{approximate_median([effects.pop(ALL_ROWS)])} in all rows")
        if effects:
            sizes.append(f"{approximate_median(effects.values())} in a typical slice")
        assert tests.start
        assert tests.end
        subject = f"A {noun_for_worse(series.metric)} {period_text(tests.start, tests.end)}"
        notes.append(f"{subject} would have shown if it was {', or '.join(sizes)}.")
    return notes


def _untested_notes(series: Series, found_by: Search) -> list[str]:
    """Return notes on what could not be tested, and on slices that have appeared or vanished."""
    if not found_by.periods or ALL_ROWS not in found_by.periods[-1].measured.positions:
        return ["No rows have come since the reference."]
    reference, tested = found_by.in_reference, found_by.tested
    last_window, since_reference = found_by.periods[0].measured, found_by.periods[-1].measured
    expected_rows = reference.metrics.rows / reference.rows(ALL_ROWS) * last_window.rows(ALL_ROWS)
    vanished = []
    for key, position in reference.positions.items():
        # A rare slice may miss one window by chance, so it must be absent from them all.
        period = last_window if expected_rows[position] >= _MIN_EXPECTED_ROWS else since_reference
        if key not in period.positions:
            vanished.append(key)
    appeared = [key for key in since_reference.positions if key not in reference.positions]
    in_both = [key for key in since_reference.positions if key in reference.positions]
    too_small = [key for key in in_both if key not in tested and key != ALL_ROWS]
    notes, is_last_empty = [], found_by.periods[0].start < found_by.stop - series.task.panes_per_window
    if ALL_ROWS in tested and (is_last_empty or ALL_ROWS not in last_window.testable_slices()):
        notes.append(f"The last window alone could not be tested, which takes {series.requirement}.")
    untested = f"could not be tested (it takes {series.requirement}, then and now)"
    notes += slice_count_notes(too_small, untested)
    notes += slice_count_notes(appeared, "appeared after the reference")
    notes += slice_count_notes(vanished, "had rows in the reference, and none in the last window")
    return notes
