"""`changes` finds the slices in which a metric has got worse since a reference period."""

import sys
from typing import Any

from streameval._text import printable, show
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.slicing.timeline import ALL_ROWS, timeline_of
from streameval.statistics.findings.finding import Findings
from streameval.statistics.findings.search import Search, Significance, leading_findings, search, with_notes
from streameval.statistics.findings.series import Series, StateSeries
from streameval.statistics.findings.significance import check_min_effect
from streameval.statistics.findings.variance import estimator_for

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
    row_counts = {index: timeline.state.row_counts[index] for index in timeline.panes}
    series = StateSeries(timeline.task, row_counts, estimator, timeline.panes.__getitem__)
    reference_panes, min_effect = (
        series.between(reference_start, reference_stop),
        check_min_effect(estimator.key, min_effect),
    )
    searched = search(series, reference_panes, reference_stop, stop, min_effect)
    require_testable_reference(series, searched, reference_text)

    significance = Significance([searched], alpha)
    scored = [(entry, series, searched) for tests in searched.tests for entry in significance.findings(tests)]
    findings = with_notes(leading_findings(scored), series, searched, significance, reference_text)
    if at is None and (newer_rows := timeline.row_count(stop, sys.maxsize)):
        findings.notes.append(
            f"{newer_rows:,} newer rows were not tested, since their window has not closed."
        )
    return findings


def empty_reference_error(reference_text: str) -> InputError:
    return InputError(f"The reference, {reference_text}, has no rows.\nPass a span that has some.")


def nothing_later_error(reference_text: str, condition: str) -> InputError:
    """Return the error for a reference after which no window meets a condition, such as "has closed"."""
    return InputError(
        f"The reference is {reference_text}, and no later window {condition}.\n"
        "Choose later dates, wait for more rows, or use an earlier or shorter reference."
    )


def require_testable_reference(series: Series, searched: Search, reference_text: str) -> None:
    if ALL_ROWS not in searched.in_reference.testable_slices():
        raise InputError(
            f"The reference, {reference_text}, has too few rows to test {printable(series.metric.key)}.\n"
            f"Pass a longer one, with {series.requirement}."
        )
