"""A monitor's `Results` over a span of time, with its findings, its drift and the health of its join."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from streameval._formatting import format_number
from streameval._text import join_with_and
from streameval.errors import InputError, message_of
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey
from streameval.monitoring.store import queries
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import END_OF_TIME, Layout
from streameval.monitoring.store.monitor import provisional_notes
from streameval.monitoring.store.panes import Contents, Pane, any_provisional, panes_between
from streameval.monitoring.store.queries import Span
from streameval.monitoring.store.status import Status, read_status, status_as_json_dict, status_value_text
from streameval.monitoring.store.store import Store, versions_of, windowed_of
from streameval.output.document import Statement, Table
from streameval.output.results import MonitorSpan, ReferencePeriod, Results, Section
from streameval.output.statements import estimate_sentence, has_rows_on_both_sides, how_far_moved
from streameval.output.tables import group_heading
from streameval.registry.metrics import ESTIMATED, describe
from streameval.report import Heading, Report, report_as_json
from streameval.slicing.sliced import narrowed_state
from streameval.slicing.timeline import timeline_of
from streameval.statistics.findings.finding import Findings, findings_in_slice
from streameval.statistics.findings.variance import keys_to_test
from streameval.statistics.findings.weak_slices import weak_slices
from streameval.statistics.unlabelled.drift import LARGE_PSI

_MAX_WINDOWS, _MAX_WINDOWS_TIMES_SLICES = 1000, 200_000
_MAX_DRIFT_WINDOWS = 7
_STATUS_TIMES = {
    "settled_until": "Settled until",
    "newest_prediction": "Newest prediction",
    "newest_label": "Newest label",
}


@dataclass(frozen=True)
class Query:
    """What to report from a monitor. The times are as the user gave them."""

    window: Any
    start: Any = None
    end: Any = None
    reference: Any = None
    key: str | None = None
    slice: SliceKey | None = None  # If set, this slice stands in the place of all rows.
    is_recent: bool = False  # Without a start, only the last few windows are taken.
    tested_window: Any = None  # The window for findings, if the reference would cut through one `window`.


def monitor_results(store: Store, query: Query) -> Results:
    """Return the results of the windows in a query's span, all from one snapshot of the monitor."""
    layout, key = store.layout, checked_key(store.layout, query.key)
    with store.database.reading() as session:
        span = queries.pane_span(layout, query.start, query.end, names=("from", "to"))
        if query.is_recent and query.start is None:
            span = recent_span(session, store, query.window, span[1])
        panes = panes_between(session, *span)
        panes_by_window = store.by_window(query.window, panes)
        _require_few_windows(session, len(panes_by_window))
        contents = {
            index: _narrowed(layout, store.contents(session, its_panes), query.slice)
            for index, its_panes in panes_by_window.items()
        }
        held = [pane for its_panes in panes_by_window.values() for pane in its_panes]
        notes = provisional_notes(layout, held)
        if len(held) < len(panes):
            notes.append("Some windows of this span were evicted, and are in none of these figures.")
        accumulator = windowed_of(layout.windowed(query.window), contents)
        results = Results.of(accumulator, source=store.database.path.name, input_notes=notes, key=key)
        if layout.spec.models:
            return results

        grid, status = layout.windows(query.window).grid, read_status(session, store)
        unsettled = {
            index: its_panes for index, its_panes in panes_by_window.items() if any_provisional(its_panes)
        }
        results.monitor = MonitorSpan(
            period=(
                layout.grid.start_datetime(held[0].number),
                layout.grid.start_datetime(held[-1].number + 1),
            )
            if held
            else None,
            provisional=[(grid.start_datetime(index), grid.start_datetime(index + 1)) for index in unsettled],
            pending=status["pending"],
        )
        results.findings_requested = query.reference is not None or key is not None
        drift, before, pin = {}, None, None
        try:
            if query.reference is not None:
                name, reference = queries.resolve_reference(
                    session, store, query.reference, query.tested_window or query.window
                )
                earlier = queries.retained_panes(session, layout, reference)
                if query.slice is None:
                    later = {
                        grid.start_datetime(index): its_panes
                        for index, its_panes in unsettled.items()
                        if its_panes[0].number >= reference[1]
                    }
                    drift = _drift_by_window(session, store, earlier, later)
                state = _narrowed(layout, store.contents(session, earlier), query.slice).labelled.overall
                before = queries.evaluator_with_state(layout, state).compute()
                findings = findings_of(session, store, query, reference, span)
                results.findings = (
                    findings if query.slice is None else findings_in_slice(findings, query.slice)
                )
                results.reference, pin = (
                    _reference_period(results, layout, reference, before),
                    (name, reference),
                )
            elif layout.by and held:
                results.findings = weak_slices(accumulator, key)
        except InputError as error:
            results.findings_error = message_of(error)
    if pin:  # A reference that proved usable stays where it is, even if older rows come later.
        queries.pin_reference(store, *pin)
    results.sections = [_drift_section(results, drift, before), _health_section(results, status)]
    return results


def checked_key(layout: Layout, key: str | None) -> str | None:
    """Return `key`, after checking that the monitor can test it."""
    if key is not None and key not in (keys := keys_to_test(layout.spec)):
        raise settings.setting_error("key", key, f"one of {join_with_and(keys, 60)}")
    return key


def recent_span(session: Session, store: Store, window: Any, stop: int = END_OF_TIME) -> Span:
    """Return the panes of the last 14 windows that hold rows before `stop`, or 48 if they are under a day.

    Windows in the future count only if there are no others.
    """
    layout, count = (
        store.layout,
        14 if times.max_seconds(times.parse_length("window", window)) >= 86_400 else 48,
    )
    last_pane_before = "SELECT max(pane) FROM panes WHERE pane < ? AND stage != 'evicted'"
    grid = layout.windows(window).grid
    next_window = layout.grid.index(grid.start(grid.index(layout.tick("now", None)) + 1))
    if stop == END_OF_TIME and session.scalar(last_pane_before, next_window) is not None:
        stop = next_window
    first = stop
    for _ in range(count):
        if (pane := session.scalar(last_pane_before, first)) is not None:
            first = _first_pane_of_window(layout, window, pane)
    return first, stop


def findings_of(session: Session, store: Store, query: Query, reference: Span, span: Span) -> Findings:
    """Return the changes since the reference in the whole windows of a span. They are cached."""
    layout, window = store.layout, query.window
    if query.tested_window is not None and any(
        _first_pane_of_window(layout, window, edge) != edge for edge in reference
    ):
        window = query.tested_window
    stop = span[1] if span[1] == END_OF_TIME else _first_pane_of_window(layout, window, span[1])
    current_window = layout.windows(window).grid.index(layout.tick("now", None))
    panes = panes_between(session, *reference) + panes_between(session, max(span[0], reference[1]), stop)
    return store.cached(
        ("findings", str(window), query.key, reference, span[0], stop, current_window),
        versions_of(panes),
        lambda: queries.find_changes(session, store, window, reference, (span[0], stop), query.key),
        lambda findings: 0,
    )


def _first_pane_of_window(layout: Layout, window: Any, pane: int) -> int:
    """Return the first pane of the window that holds `pane`."""
    grid = layout.windows(window).grid
    return layout.grid.index(grid.start(grid.index(layout.grid.start(pane))))


def _require_few_windows(session: Session, windows: int) -> None:
    limit = min(
        _MAX_WINDOWS, _MAX_WINDOWS_TIMES_SLICES // (1 + session.scalar("SELECT count(*) FROM slices"))
    )
    if windows > limit:
        raise InputError(
            f"This span has {windows:,} windows, and one report on this monitor takes {limit:,}.\n"
            "Pass a longer window, or a shorter span."
        )


def _narrowed(layout: Layout, contents: Contents, key: SliceKey | None) -> Contents:
    """Return the contents with one slice in the place of all rows, if `key` names one."""
    if key is None:
        return contents
    state = narrowed_state(layout.sliced, contents.labelled, key)
    return Contents(state, contents.rows if state.slices.positions else 0)


def _reference_period(results: Results, layout: Layout, reference: Span, report: Report) -> ReferencePeriod:
    """Return the reference, which may lie outside the span, with the report of the windows after it."""
    timeline = timeline_of(results.accumulator)
    assert timeline is not None
    first_after = timeline.task.grid.index(layout.grid.start(reference[1]) - 1) + 1
    start, end = map(layout.grid.start_datetime, reference)
    return ReferencePeriod(start, end, report, timeline.accumulator_between(first_after, None).compute())


def _drift_by_window(
    session: Session, store: Store, reference: list[Pane], windows: Mapping[datetime, list[Pane]]
) -> dict[datetime, Report]:
    """Return the drift of the newest few windows, by their start. Only the last one gets intervals."""
    newest = list(windows)[-_MAX_DRIFT_WINDOWS:]
    with suppress(InputError):  # Only two-class scores have drift.
        return {
            start: queries.cached_drift_report(
                session, store, reference, windows[start], has_intervals=start == newest[-1]
            )
            for start in newest
        }
    return {}


def _drift_section(results: Results, drift: Mapping[datetime, Report], before: Report | None) -> Section:
    """Return what the scores alone say about the windows whose labels are not all in."""
    json = {
        "drift": [{"start": start.isoformat()} | report_as_json(report) for start, report in drift.items()]
    }
    if not drift:
        return Section(json)
    keys = "count", "psi", ESTIMATED + "roc_auc"
    rows = [
        [times.moment_text(start), *(format_number(report.get(key, math.nan)) for key in keys)]
        for start, report in drift.items()
    ]
    table = Table(
        "Before the labels are in", [group_heading(results, "window"), *map(Heading.of_metric, keys)], rows
    )
    start, newest = list(drift.items())[-1]
    statements: Sequence[Statement] = []
    if has_rows_on_both_sides(newest):
        sentences = [f"The window from {times.moment_text(start)} does not have all its labels yet."]
        if math.isnan(psi := newest["psi"]):
            sentences.append("There are too few rows to say whether its scores have moved.")
        else:
            sentences.append(f"Its scores have {how_far_moved(newest)} from the reference (PSI {psi:.3f}).")
        if before is not None and (estimate := estimate_sentence(newest, before, "roc_auc")):
            sentences.append(estimate)
            if results.findings:
                sentences.append("That is from the scores alone, which need not show a finding.")
        statements = [Statement(" ".join(sentences), "bad" if psi >= LARGE_PSI else "plain")]
    return Section(json, table._replace(notes=newest.notes), statements)


def _health_section(results: Results, status: Status) -> Section:
    """Return the counts of the join over all time. A page leaves out most of those that are 0."""
    json = {
        "provisional": bool(results.monitor and results.monitor.provisional),
        "status": status_as_json_dict(status),
    }
    if results.findings_error is not None:
        json |= {"findings": None, "findings_notes": [results.findings_error]}
    title, counts = "Health of the join", [[key, status_value_text(value)] for key, value in status.items()]
    explained = [[name, status_value_text(status[key]), ""] for key, name in _STATUS_TIMES.items()]
    explained += [
        [describe(key).title, status_value_text(value), describe(key).meaning]
        for key, value in status.items()
        if isinstance(value, int) and (value or key in ("joined", "pending"))
    ]
    return Section(
        json,
        Table(title, ["the join", ""], counts, notes=status.notes),
        page_table=Table(
            title, ["All time", "Value", "Meaning"], explained, notes=status.notes, prose_columns=[2]
        ),
    )
