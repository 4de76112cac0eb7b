"""What got worse since a reference period, and where."""

import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from streameval._text import printable, show
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey
from streameval.inputs.times import period_text
from streameval.registry.metrics import describe
from streameval.slicing.timeline import ALL_ROWS, Cells, Timeline, timeline_of
from streameval.statistics.findings.course import with_course
from streameval.statistics.findings.evidence import Tests, about, counted, grouped, wrong_way
from streameval.statistics.findings.finding import Findings
from streameval.statistics.findings.variance import Reading, VarianceEstimator, estimator_for, least_effect

_MOST_TRACED = 10
_SURELY_MISSED = 20  # A slice that was due so many rows has not lacked them by chance.


def changes(
    windowed: Accumulator,
    reference: Any,
    key: str | None = None,
    at: Any = None,
    alpha: float = 0.01,
    min_effect: float | None = None,
) -> Findings:
    """Where a metric is worse in the latest windows than in the reference, by more than chance explains.

    >>> from streameval import BinaryEvaluator, Windowed
    >>> daily = Windowed(BinaryEvaluator(), size="1d", keep=None)
    >>> daily.update([0, 1] * 100, [0.1, 0.9] * 100, time="2026-03-01T12:00Z")
    >>> daily.update([0, 1] * 100, [0.1, 0.9, 0.9, 0.1] * 50, time="2026-03-02T12:00Z")
    >>> (finding,) = changes(daily, reference=("2026-03-01", "2026-03-02"))
    >>> finding.start.day, finding.observed, finding.expected
    (2, 0.5, 1.0)

    Args:
        windowed: A `Windowed`. If it has slices, each is tested against itself in the reference.
        reference: `(start, end)`, as `between` takes them, or a length such as "7d" for the first days.
        key: The metric. The default is the main one, such as `roc_auc`.
        at: The windows that closed by this time are tested. By default, up to the newest that has rows.
        alpha: The chance of any false alarm in this call.
        min_effect: A smaller drop is no finding. The default is 0.01 for ROC AUC, and otherwise 0.
    """
    if (timeline := timeline_of(windowed)) is None:
        raise InputError(f"windowed is {show(windowed)}, which has no windows.\nPass a Windowed.")
    return changes_in(timeline, timeline.reference(reference), key, at, alpha, min_effect)


def changes_in(
    timeline: Timeline,
    reference: tuple[int, int],
    key: str | None,
    at: Any,
    alpha: float,
    min_effect: float | None,
    excused: Callable[[SliceKey], float] = lambda key: 0.0,
) -> Findings:
    """`excused` gives what a slice may fall by, beyond `min_effect`."""
    alpha, (first, since) = settings.alpha(alpha), reference
    when = timeline.text(first, since) if since > first else "which is empty"
    if not timeline.rows(first, since):
        raise InputError(f"The reference, {when}, has no rows.\nPass a span that has some.")
    if (stop := timeline.closed_by(at)) is None or stop <= since:
        what = "with rows has closed" if at is None else "had closed by at"
        raise InputError(
            f"The reference is {when}, and no later window {what}.\n"
            "Pass an earlier or shorter reference, or wait for more rows."
        )
    starts = list(_starts(timeline, since, stop))
    estimator = estimator_for(timeline.template, key, timeline.between(first, stop))
    effect = least_effect(estimator.key, min_effect)
    before = estimator.read(estimator.merged(timeline.between(first, since)))
    if ALL_ROWS not in (usable := set(before.testable())):
        raise InputError(
            f"The reference, {when}, has too few rows to test {printable(estimator.key)}.\n"
            f"Pass a longer one, with {estimator.enough}."
        )
    spans, readings, newer = [], [], list[Cells]()
    for end, start in pairwise([stop, *starts]):
        newer = [estimator.merged(timeline.between(start, end) + newer)]
        readings.append(reading := estimator.read(*newer))
        if slices := [own for own in reading.testable() if own in usable]:
            contrast = estimator.contrast(reading.of(slices), before.of(slices))
            effects, ends = (
                effect + np.array([*map(excused, slices)]),
                map(timeline.task.grid.local, (start, stop)),
            )
            spans.append(Tests(estimator.key, effects, slices, contrast, *ends))
    count = sum(len(own.slices) for own in spans)
    found = [each for own in spans for each in own.findings(own.p_values * count, alpha, alpha / count)]
    tested = {own for span in spans for own in span.slices}
    notes = [
        *_reach(spans, alpha / max(count, 1), estimator),
        *_gaps(before, readings, tested, estimator),
    ]
    if at is None and (waiting := timeline.rows(stop, sys.maxsize)):
        notes.append(f"{waiting:,} newer rows were not tested, since their window has not closed.")
    title, where = (
        printable(describe(estimator.key).title),
        f", in all rows or in any of {len(tested) - 1:,} slices",
    )
    otherwise = (
        f"No findings: {title} is not clearly {wrong_way(estimator.key)} than in the reference ({when})"
    )
    leaders = grouped(found)
    leaders[:_MOST_TRACED] = [with_course(own, timeline, since, estimator) for own in leaders[:_MOST_TRACED]]
    return Findings(leaders, notes, (otherwise + where * (len(tested) > 1) + ".") * bool(spans))


def _starts(timeline: Timeline, since: int, stop: int) -> Iterator[int]:
    """Those of the last 1, 2, 4, ... windows, and of all since the reference. No two hold the same rows."""
    length, rows = timeline.task.span, None
    since = next(index for index in (*timeline.panes, stop - 1) if index >= since)
    while True:
        start = max(stop - length, min(since, stop - 1))
        if rows != (rows := timeline.rows(start, stop)):
            yield start
        if start <= since:
            return
        length *= 2


def _reach(spans: list[Tests], cutoff: float, estimator: VarianceEstimator) -> list[str]:
    if not spans:
        return [f"A test takes {estimator.enough} after the reference."]
    notes = []
    for span in {own.start: own for own in (spans[0], spans[-1])}.values():
        reach = span.reach(cutoff)
        whole = [f"{about([reach.pop(ALL_ROWS)])} in all rows"] if ALL_ROWS in reach else []
        typical = [f"{about(list(reach.values()))} in a typical slice"] if reach else []
        assert span.start
        assert span.end
        subject = f"A {wrong_way(estimator.key, noun=True)} {period_text(span.start, span.end)}"
        notes.append(f"{subject} would have shown if it was {', or '.join(whole + typical)}.")
    return notes


def _gaps(
    before: Reading, readings: list[Reading], tested: set[SliceKey], estimator: VarianceEstimator
) -> list[str]:
    latest, since = readings[0], readings[-1]
    if ALL_ROWS not in since.places:
        return ["No rows have come since the reference."]
    rows = latest.of([ALL_ROWS]).rows[0] if ALL_ROWS in latest.places else 0
    due = before.measures.rows / before.of([ALL_ROWS]).rows[0] * rows
    gone = [
        key
        for key, place in before.places.items()
        if key not in (latest if due[place] >= _SURELY_MISSED else since).places
    ]
    thin = [key for key in since.places if key in before.places and key not in tested and key != ALL_ROWS]
    is_stale = ALL_ROWS in tested and ALL_ROWS not in latest.testable()
    return [
        *[f"The last window alone could not be tested, which takes {estimator.enough}."] * is_stale,
        *counted(thin, f"could not be tested (it takes {estimator.enough}, then and now)"),
        *counted([key for key in since.places if key not in before.places], "appeared after the reference"),
        *counted(gone, "had rows in the reference, and none in the last window"),
    ]
