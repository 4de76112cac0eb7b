"""`changes` finds the slices in which a metric has got worse since a reference period."""

import sys
from typing import Any

from streameval._text import printable, show
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey
from streameval.inputs.times import period_text
from streameval.registry.metrics import Metric
from streameval.slicing.timeline import ALL_ROWS, SliceTables, Timeline, timeline_of
from streameval.statistics.findings.finding import (
    Findings,
    approximate_median,
    not_clearly_worse,
    noun_for_worse,
    slice_count_notes,
)
from streameval.statistics.findings.significance import SliceTests, check_min_effect, group_by_failure
from streameval.statistics.findings.timing import with_timing
from streameval.statistics.findings.variance import SliceMetrics, VarianceEstimator, estimator_for

CHANGE_ALPHA = 0.01


def changes(
    windowed: Accumulator,
    reference: Any,
    key: str | None = None,
    at: Any = None,
    alpha: float = CHANGE_ALPHA,
    min_effect: float | None = None,
) -> Findings:
    """Find where a metric is worse in the latest windows than in the reference, beyond chance.

    It allows for how much the metric varies from day to day, and for traffic that has moved between slices.

    >>> from streameval import BinaryEvaluator, Windowed
    >>> daily = Windowed(BinaryEvaluator(), size="1d", keep=None)
    >>> daily.update([0, 1] * 100, [0.1, 0.9] * 100, time="2026-03-01T12:00Z")
    >>> daily.update([0, 1] * 100, [0.1, 0.9, 0.9, 0.1] * 50, time="2026-03-02T12:00Z")
    >>> (finding,) = changes(daily, reference=("2026-03-01", "2026-03-02"))
    >>> finding.start.day, finding.observed, finding.expected
    (2, 0.5, 1.0)

    Args:
        windowed: A `Windowed`. If it has slices, each is tested against itself in the reference.
        reference: The reference period: `(start, end)`, as `between` takes them, or a length such as "7d"
            for the first days.
        key: The metric. The default is the main one, such as `roc_auc`.
        at: The windows that closed by this time are tested. By default, up to the newest that has rows.
        alpha: The chance of any false alarm in this call.
        min_effect: A smaller drop is no finding. The default is 0.01 for ROC AUC, and otherwise 0.
    """
    if (timeline := timeline_of(windowed)) is None:
        raise InputError(f"windowed is {show(windowed)}, which has no windows.\nPass a Windowed.")
    reference_start, reference_stop = timeline.reference_range(reference)
    alpha, is_empty = settings.alpha(alpha), reference_stop <= reference_start
    reference_text = "which is empty" if is_empty else timeline.period_text(reference_start, reference_stop)
    if not timeline.row_count(reference_start, reference_stop):
        raise empty_reference_error(reference_text)
    if (stop := timeline.closed_stop(at)) is None or stop <= reference_stop:
        raise nothing_later_error(
            reference_text, "with rows has closed" if at is None else "had closed by at"
        )
    estimator = estimator_for(timeline.template, key, timeline.between(reference_start, stop))
    min_effect = check_min_effect(estimator.key, min_effect)
    in_reference = estimator.measure(estimator.merge(timeline.between(*reference)))
    if ALL_ROWS not in (testable := set(in_reference.testable_slices())):
        raise InputError(
            f"The reference, {reference_text}, has too few rows to test {printable(estimator.key)}.\n"
            f"Pass a longer one, with {estimator.requirement}."
        )

    by_start = dict(_measure_recent_periods(timeline, estimator, reference_stop, stop))
    periods = []
    for start, recent in by_start.items():
        if slices := [key for key in recent.testable_slices() if key in testable]:
            contrast = estimator.contrast(recent.select(slices), in_reference.select(slices))
            min_effects = min_effect + np.array([allowances.get(key, 0.0) for key in slices])
            start_time, end_time = map(timeline.task.grid.start_datetime, (start, stop))
            periods.append(SliceTests(estimator.metric, min_effects, slices, contrast, start_time, end_time))

    # Bonferroni's rule allows for the tests of all slices and periods.
    test_count = sum(len(tests.slices) for tests in periods)
    alpha_per_test = alpha / max(test_count, 1)
    findings = group_by_failure(
        scored
        for tests in periods
        for scored in tests.findings(tests.p_values * test_count, alpha, alpha_per_test)
    )
    searched = search(series, reference_panes, reference_stop, stop, min_effect)
    require_testable_reference(series, searched, reference_text)

    significance = Significance([searched], alpha)
    scored = [(entry, series, searched) for tests in searched.tests for entry in significance.findings(tests)]
    findings = described(leading_findings(scored), series, searched, significance, reference_text)
    if at is None and (newer_rows := timeline.row_count(stop, sys.maxsize)):
        notes.append(f"{newer_rows:,} newer rows were not tested, since their window has not closed.")
    return Findings(findings, notes, _all_clear_sentence(estimator.metric, reference_text, len(tested)))


def empty_reference_error(reference_text: str) -> InputError:
    return InputError(f"The reference, {reference_text}, has no rows.\nPass a span that has some.")


def nothing_later_error(reference_text: str, condition: str) -> InputError:
    """Return the error for a reference after which no window meets a condition, such as "has closed"."""
    return InputError(
        f"The reference is {reference_text}, and no later window {condition}.\n"
        "Pass an earlier or shorter reference, or wait for more rows."
    )


def _all_clear_sentence(metric: Metric, reference_text: str, tested_count: int) -> str:
    """Return what to say if there are no findings. `tested_count` counts all rows as one slice."""
    if not tested_count:
        return ""
    where = f", in all rows or in any of {tested_count - 1:,} slices" if tested_count > 1 else ""
    return f"No findings: {not_clearly_worse(metric)} than in the reference ({reference_text}){where}."


def _detectable_effect_notes(
    periods: list[SliceTests], alpha_per_test: float, estimator: VarianceEstimator
) -> list[str]:
    """Return notes on the minimum detectable effect in the shortest period and in the longest."""
    if not periods:
        return [f"A test takes {estimator.requirement} after the reference."]
    notes = []
    for tests in periods if len(periods) == 1 else (periods[0], periods[-1]):
        effects, sizes = tests.minimum_detectable_effects(alpha_per_test), []
        if ALL_ROWS in effects:
            sizes.append(f"{approximate_median([effects.pop(ALL_ROWS)])} in all rows")
        if effects:
            sizes.append(f"{approximate_median(effects.values())} in a typical slice")
        assert tests.start
        assert tests.end
        subject = f"A {noun_for_worse(estimator.metric)} {period_text(tests.start, tests.end)}"
        notes.append(f"{subject} would have shown if it was {', or '.join(sizes)}.")
    return notes


def _untested_notes(
    reference: SliceMetrics, periods: list[SliceMetrics], tested: set[SliceKey], estimator: VarianceEstimator
) -> list[str]:
    """Return notes on what could not be tested, and on slices that have appeared or vanished."""
    last_window, since_reference = periods[0], periods[-1]
    if ALL_ROWS not in since_reference.positions:
        return ["No rows have come since the reference."]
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
    notes = []
    if ALL_ROWS in tested and ALL_ROWS not in last_window.testable_slices():
        notes.append(f"The last window alone could not be tested, which takes {estimator.requirement}.")
    untested = f"could not be tested (it takes {estimator.requirement}, then and now)"
    notes += slice_count_notes(too_small, untested)
    notes += slice_count_notes(appeared, "appeared after the reference")
    notes += slice_count_notes(vanished, "had rows in the reference, and none in the last window")
    return notes
