"""A monitor's `Results` over a span of time, with its findings, its drift and the health of its join."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import sqlalchemy as sa

from streameval.core.wrapping import group_accumulator
from streameval.errors import InputError, message_of
from streameval.inputs import times
from streameval.inputs.slices import SliceKey
from streameval.monitoring.alerts.assessment import checked_key, find_changes
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.monitor import provisional_notes
from streameval.monitoring.sections import drift_section, health_section
from streameval.monitoring.store import queries, schema
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Pane, any_provisional, by_window
from streameval.monitoring.store.queries import Span
from streameval.monitoring.store.schema import END_OF_TIME
from streameval.monitoring.store.states import Contents, contents_nbytes, merge_contents
from streameval.monitoring.store.status import count_pending, read_status
from streameval.monitoring.store.store import History, Store
from streameval.output.results import MonitorSpan, ReferencePeriod, Results
from streameval.report import Report, Result
from streameval.slicing.selection import Precomputed, overall_result, remember
from streameval.slicing.sliced import narrowed_state
from streameval.slicing.timeline import timeline_of
from streameval.slicing.windowed import Duration, Windowed, with_panes
from streameval.statistics.findings.finding import Findings, combined, findings_in_slice
from streameval.statistics.findings.weak_slices import WEAK_SLICE_ALPHA, weak_slices

_MAX_WINDOWS, _MAX_WINDOWS_TIMES_SLICES = 1000, 200_000
_MAX_DRIFT_WINDOWS = 7
_BYTES_PER_METRIC = 300  # Roughly, with its key, its bounds and its interval.
_MIN_WINDOWS_TO_KEEP = 4  # The merge of fewer is not worth its memory.

_Windows: TypeAlias = Mapping[int, list[Pane]]  # The panes of each window, by the window's number.


@dataclass(frozen=True)
class Query:
    """What to report from a monitor. The times are as the user gave them."""

    window: Duration
    start: Any = None
    end: Any = None
    reference: Any = None
    key: str | None = None
    alpha: float | None = None
    min_effect: float | None = None
    by_clock: bool = False  # Whether a query without an end judges the feeds by the clock.
    model_version: str | None = None  # None stands for the first.
    slice: SliceKey | None = None  # If set, this slice stands in the place of all rows.
    recent_only: bool = False  # Whether a query without a start takes only the last few windows.
    fallback_window: Duration | None = None  # Findings use it if the reference would cut through a `window`.
    checked: AlertOptions | None = None  # What a service checks. Its key then counts as the main metric.
    # A page that shows less is quicker without these.
    with_slices: bool = True
    with_findings: bool = True
    with_sections: bool = True  # Those of the drift and of the join.

    @property
    def needs_slices(self) -> bool:
        """Whether the results must have slices. Findings are sought in every slice."""
        return self.with_slices or self.with_findings


class _Reference(NamedTuple):
    """A query's reference period, as the monitor holds it."""

    pin_name: str
    span: Span
    panes: list[Pane]
    report: Report  # Of its labelled rows, in the query's slice.


def monitor_results(store: Store, query: Query) -> Results:
    """Return the results of the windows in a query's span, all from one snapshot of the monitor."""
    with store.reading(query.model_version) as history:
        layout = history.layout
        checked_key(layout, query.key)
        span = queries.pane_span(layout, query.start, query.end, names=("from", "to"))
        if query.recent_only and query.start is None:
            span = recent_span(history, query.window, span[1])
        results, windows = _read_windows(history, query, span)
        if layout.spec.models:
            return results
        status = read_status(history) if query.with_sections else None
        pending = count_pending(history, *span) if query.slice is None else 0
        results.monitor = _monitor_span(layout, query.window, windows, pending)
        reference, drift = None, {}
        try:
            if query.reference is not None:
                reference = _read_reference(history, query)
                if query.with_sections:
                    drift = _drift_by_window(history, query, reference, windows)
            if query.with_findings:
                results.findings_requested = query.reference is not None or query.key is not None
                results.findings = _findings(history, query, results, reference, span)
            if reference is not None and reference.panes:
                results.reference = _reference_period(results, layout, reference)
        except InputError as error:
            results.findings_error = message_of(error) if query.with_findings else None
        # A reference that proved usable stays where it is, even if older rows come later.
        if reference is not None and results.findings is not None:
            queries.pin_reference(history, reference.pin_name, reference.span)
    if status is not None:
        of_drift = drift_section(results, drift, reference and reference.report)
        results.sections = [of_drift, health_section(results, status)]
    return results


def settled_results(results: Results) -> Results:
    """Return what `monitor_results` gave, with only the windows that are no longer provisional."""
    if not (results.monitor and results.monitor.provisional):
        return results
    starts = {start for start, _ in results.monitor.provisional}
    timeline = timeline_of(results.accumulator)
    assert timeline is not None
    states = {
        index: state
        for index, state in timeline.state.panes.items()
        if timeline.task.grid.start_datetime(index) not in starts
    }
    row_counts = {index: timeline.state.row_counts[index] for index in states}
    return Results.of(with_panes(cast(Windowed, results.accumulator.fresh()), states, row_counts))


def recent_span(history: History, window: Duration, stop: int = END_OF_TIME) -> Span:
    """Return the span of the last 14 windows that hold rows before `stop`, or 48 if they are under a day.

    Windows in the future count only if there are no others.
    """
    layout = history.layout
    count = 14 if times.max_seconds(times.parse_length("window", window)) >= 86_400 else 48
    table = schema.panes
    retained = sa.select(table.c.pane).where(table.c.model == history.model, table.c.stage != "evicted")

    def last_pane_before(number: int) -> int | None:
        last: int | None = history.session.scalar(
            retained.where(table.c.pane < number).order_by(table.c.pane.desc()).limit(1)
        )
        return last

    grid = layout.windows(window).grid
    next_window = layout.grid.index(grid.start(grid.index(layout.tick("now", None)) + 1))
    if stop == END_OF_TIME and last_pane_before(next_window) is not None:
        stop = next_window
    first = stop
    for _ in range(count):
        if (pane := last_pane_before(first)) is not None:
            first = _first_pane_of_window(layout, window, pane)
    return first, stop


def _findings(
    history: History, query: Query, results: Results, reference: _Reference | None, span: Span
) -> Findings | None:
    """Return the changes since the reference, or without one the weak slices, if there is any to seek.

    Those of the main metric come first, whichever metric the query is about.
    """
    layout = history.layout
    if reference is None and not (layout.by and results.monitor and results.monitor.period):
        return None

    def search(key: str | None, min_effect: float | None) -> Findings:
        if reference is None:
            alpha = WEAK_SLICE_ALPHA if query.alpha is None else query.alpha
            return weak_slices(results.accumulator, key, alpha, min_effect)
        found = _find_changes(history, replace(query, key=key, min_effect=min_effect), reference.span, span)
        return found if query.slice is None else findings_in_slice(found, query.slice)

    checked, default_key = query.checked or AlertOptions(), queries.default_key(layout)
    if (query.key or default_key) == (checked.key or default_key):
        return search(query.key, query.min_effect)
    searches, errors = [], []
    for key, min_effect in ((checked.key, checked.min_effect), (query.key, query.min_effect)):
        try:
            searches.append(search(key, min_effect))
        except InputError as error:
            errors.append(error)
            if key == query.key and not any(searches):
                raise
    findings = combined(searches)
    findings.notes[:0] = map(message_of, errors)
    return findings


def _find_changes(history: History, query: Query, reference: Span, span: Span) -> Findings:
    """Return the findings of every kind in the whole windows of a span."""
    layout, window = history.layout, query.window
    if any(_first_pane_of_window(layout, window, edge) != edge for edge in reference):
        window = query.fallback_window or window
    options = AlertOptions.of(layout, window, query.reference, query.key, query.alpha, query.min_effect)
    start = layout.grid.start(span[0]) if abs(span[0]) < END_OF_TIME else -END_OF_TIME
    end = times.ticks_ago(0) if query.by_clock else None
    return find_changes(
        history, options, reference, start, end if query.end is None else layout.tick("to", query.end)
    )


def _first_pane_of_window(layout: Layout, window: Duration, pane: int) -> int:
    """Return the first pane of the window that holds `pane`."""
    grid = layout.windows(window).grid
    return layout.grid.index(grid.start(grid.index(layout.grid.start(pane))))


def _read_windows(history: History, query: Query, span: Span) -> tuple[Results, _Windows]:
    """Return the metrics of a span, without findings, and the panes of its windows that were not evicted."""
    layout, panes = history.layout, history.panes_between(*span)
    windows = by_window(layout, query.window, panes)
    slice_count = history.session.count(schema.slices)
    if len(windows) > (limit := min(_MAX_WINDOWS, _MAX_WINDOWS_TIMES_SLICES // (1 + slice_count))):
        raise InputError(
            f"This span has {len(windows):,} windows, and one report on this monitor takes {limit:,}.\n"
            "Pass a longer window, or a shorter span."
        )
    with_slices = query.needs_slices
    contents = {index: _contents(history, windows[index], query.slice, with_slices) for index in windows}
    retained = [pane for window in windows.values() for pane in window]
    notes = provisional_notes(layout, retained)
    if len(retained) < len(panes):
        notes.append("Some windows of this span were evicted, and are in none of these figures.")
    states = {
        index: one.labelled if with_slices else one.labelled.overall
        for index, one in contents.items()
        if one.rows
    }
    empty = layout.windowed(query.window, None if with_slices else layout.inner)
    accumulator = with_panes(empty, states, {index: contents[index].rows for index in states})
    pooled = _pooled(history, query, windows, contents).labelled
    start_of = layout.windows(query.window).grid.start_datetime
    of_windows = {
        start_of(index): _overall_result(history, query, windows[index], contents[index]) for index in states
    }
    remember(accumulator, Precomputed(pooled if with_slices else pooled.overall, of_windows))
    return Results.of(
        accumulator, source=history.store.database.title, input_notes=notes, key=query.key
    ), windows


def _overall_result(history: History, query: Query, panes: list[Pane], contents: Contents) -> Result:
    """Return the result of all the rows in one window, or of the query's slice, which is cached."""
    return history.store.results.get(
        key=(history.model, "window", panes[0].number, len(panes).bit_length(), query.slice),
        stamp=history.stamp(panes),
        compute=lambda: overall_result(group_accumulator(history.layout.sliced, contents.labelled.overall)),
        nbytes_of=lambda result: _BYTES_PER_METRIC * len(result),
    )


def _pooled(history: History, query: Query, windows: _Windows, contents: Mapping[int, Contents]) -> Contents:
    """Merge the contents of all the windows. New rows are mostly in the last, so the rest is cached."""
    layout, older = history.layout, list(windows)[:-1]
    if len(older) < _MIN_WINDOWS_TO_KEEP:
        return merge_contents(layout, contents.values())
    of_older = history.store.states.get(
        key=(history.model, "older", str(query.window), query.slice, query.needs_slices),
        stamp=history.stamp(pane for index in older for pane in windows[index]),
        compute=partial(merge_contents, layout, map(contents.__getitem__, older)),
        nbytes_of=partial(contents_nbytes, layout),
    )
    return merge_contents(layout, [of_older, contents[max(windows)]])


def _monitor_span(layout: Layout, window: Duration, windows: _Windows, pending: int) -> MonitorSpan:
    """Return the time that some windows cover, and which of them are provisional."""
    if not windows:
        return MonitorSpan(None, [], pending)
    pane_start, window_start = layout.grid.start_datetime, layout.windows(window).grid.start_datetime
    first, last = windows[min(windows)][0], windows[max(windows)][-1]
    provisional = [index for index, panes in windows.items() if any_provisional(panes)]
    return MonitorSpan(
        period=(pane_start(first.number), pane_start(last.number + 1)),
        provisional=[(window_start(index), window_start(index + 1)) for index in provisional],
        pending=pending,
    )


def _contents(history: History, panes: list[Pane], key: SliceKey | None, with_slices: bool) -> Contents:
    """Return the contents of some panes, with one slice in the place of all rows if `key` names one."""
    layout, contents = history.layout, history.contents(panes, with_slices=with_slices or key is not None)
    if key is None:
        return contents
    state = narrowed_state(layout.sliced, contents.labelled, key)
    return Contents(state, contents.rows if state.slices.positions else 0)


def _read_reference(history: History, query: Query) -> _Reference:
    layout, window = history.layout, query.fallback_window or query.window
    name, span = queries.resolve_reference(history, query.reference, window)
    panes = queries.retained_panes(history, span)
    state = _contents(history, panes, query.slice, with_slices=False).labelled.overall
    return _Reference(name, span, panes, queries.slice_evaluator(layout, state).compute())


def _reference_period(results: Results, layout: Layout, reference: _Reference) -> ReferencePeriod:
    """Return the reference, which may lie outside the span, with the report of the windows after it."""
    timeline = timeline_of(results.accumulator)
    assert timeline is not None
    first_after = timeline.task.grid.index(layout.grid.start(reference.span[1]) - 1) + 1
    report_since = timeline.accumulator_between(first_after, None).compute()
    start, end = map(layout.grid.start_datetime, reference.span)
    return ReferencePeriod(start, end, reference.report, report_since)


def _drift_by_window(
    history: History, query: Query, reference: _Reference, windows: _Windows
) -> dict[datetime, Report]:
    """Return the drift of the newest few provisional windows, by their start. Only the last has intervals."""
    if query.slice is not None:  # The scores of unlabelled rows are not kept by slice.
        return {}
    grid, (_, reference_stop) = history.layout.windows(query.window).grid, reference.span
    later = [
        index
        for index, panes in windows.items()
        if any_provisional(panes) and panes[0].number >= reference_stop
    ]
    try:
        return {
            grid.start_datetime(index): queries.cached_drift_report(
                history, reference.panes, windows[index], has_intervals=index == later[-1]
            )
            for index in later[-_MAX_DRIFT_WINDOWS:]
        }
    except InputError:  # Only two-class scores have drift.
        return {}
