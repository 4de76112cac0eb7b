"""A monitor's results over a span of time, with its findings and the health of its join."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from streameval._text import in_words
from streameval.core.user_adapter import schema_of
from streameval.errors import InputError, message_of
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey
from streameval.monitoring.store import review
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import FAR, Layout
from streameval.monitoring.store.monitor import provisional_notes
from streameval.monitoring.store.panes import Contents, Pane, any_provisional, panes_between
from streameval.monitoring.store.review import Span
from streameval.monitoring.store.status import Status, cell_text, plain_status, status_of
from streameval.monitoring.store.store import Store, versions_of, windowed_of
from streameval.registry.metrics import ESTIMATED
from streameval.report import Report, aligned, interval_text, interval_title, number, plain_report, rounded
from streameval.slicing.sliced import narrowed_state
from streameval.slicing.timeline import timeline_of
from streameval.slicing.windowed import tick_of
from streameval.statistics.findings.finding import Findings, only_about
from streameval.statistics.findings.variance import keys_to_test
from streameval.statistics.findings.weak_slices import weak_slices
from streameval.views.breakdown import Breakdown
from streameval.views.comparison import ComparisonView
from streameval.views.drift import has_both_sides, how_far
from streameval.views.evaluation import EvaluationView

MOST_WINDOWS, MOST_CELLS = 1000, 200_000
_MOST_OUTLOOKS = 7


@dataclass(frozen=True)
class Query:
    window: Any
    start: Any = None
    end: Any = None
    reference: Any = None
    key: str | None = None
    slice: SliceKey | None = None
    is_recent: bool = False  # Without a start, it takes only the last few windows.
    tested_window: Any = None  # For findings, if the reference would cut `window`.


@dataclass(frozen=True)
class MonitorView(EvaluationView):
    status: Status | None = None
    span: tuple[datetime, datetime] | None = None  # Of the panes that hold anything.
    outlooks: Sequence[tuple[datetime, Report]] = ()  # For the newest provisional windows.
    before: Report | None = None  # The reference's.

    def periods(self) -> list[Report]:
        """The reference may lie outside the span."""
        if (
            self.reference is None
            or self.before is None
            or not (timeline := timeline_of(self.results.accumulator))
        ):
            return []
        since = timeline.task.grid.index(tick_of(timeline.task, "reference", self.reference[1]) - 1) + 1
        return [self.before, timeline.whole(since, None).compute()]

    def outlook_lines(self) -> Iterator[str]:
        for start, report in self.outlooks[-1:]:
            if has_both_sides(report):
                when = f"The window from {times.moment_text(start)} does not have all its labels yet."
                moved = "There are too few rows to say whether its scores have moved."
                if not math.isnan(psi := report["psi"]):
                    moved = f"Its scores have {how_far(report)} from the reference (PSI {psi:.3f})."
                yield f"{when} {moved}{self._estimate(report)}"

    def _estimate(self, report: Report) -> str:
        if math.isnan(value := report.get(key := ESTIMATED + "roc_auc", math.nan)) or self.before is None:
            return ""
        ends = (
            f" ({interval_title(0.95)} {interval_text(report.intervals[key])})"
            if key in report.intervals
            else ""
        )
        before = rounded(self.before.get("roc_auc", math.nan), 1)
        blind = " That is from the scores alone, which need not show a finding." * bool(self.findings)
        return (
            f" ROC AUC is estimated at {rounded(value, 1)}{ends}, against {before} in the reference.{blind}"
        )

    def outlook_cells(self) -> list[list[str]]:
        keys = "count", "psi", ESTIMATED + "roc_auc"
        rows = (
            [times.moment_text(start), *(number(own.get(key, math.nan)) for key in keys)]
            for start, own in self.outlooks
        )
        return [[self.title_of("window"), *keys], *rows] * bool(self.outlooks)

    def opening(self) -> list[str]:
        empty = ["No row with a label is in this span."] * (not self.results.windows)
        return [*empty, *super().opening(), *self.outlook_lines()]

    def tables(self) -> list[str]:
        status = [[key, cell_text(own)] for key, own in (self.status or {}).items()]
        return [
            *super().tables() * bool(self.results.windows),
            aligned(self.outlook_cells()),
            aligned([["the join", ""], *status]),
        ]

    def notes(self) -> list[str]:
        outlook = [note for _, own in self.outlooks[-1:] for note in own.notes]
        return [*super().notes(), *outlook, *(self.status.notes if self.status else ())]

    def plain(self) -> dict[str, Any]:
        whole, starts = super().plain(), {start.isoformat() for start, _ in self.provisional}
        for window in whole["windows"]:
            window["provisional"] = window["start"] in starts
        outlooks = [{"start": start.isoformat()} | plain_report(own) for start, own in self.outlooks]
        unsought = {"findings": None, "findings_notes": [self.unsought]} if self.unsought else {}
        status = self.status and plain_status(self.status)
        return whole | {"provisional": bool(starts), "drift": outlooks, "status": status, **unsought}


def recent_span(session: Session, store: Store, window: Any, stop: int = FAR) -> Span:
    """The last 14 windows that hold rows, or 48 short ones. Future ones come only if there are no others."""
    layout, count = store.layout, 14 if times.at_most(times.length("window", window)) >= 86_400 else 48
    grid, last = (
        layout.windows(window).grid,
        "SELECT max(pane) FROM panes WHERE pane < ? AND stage != 'evicted'",
    )
    tomorrow = layout.grid.index(grid.start(grid.index(layout.tick("now", None)) + 1))
    first = stop = tomorrow if stop == FAR and session.one(last, tomorrow) is not None else stop
    for _ in range(count):
        if (pane := session.one(last, first)) is not None:
            first = layout.grid.index(grid.start(grid.index(layout.grid.start(pane))))
    return first, stop


def checked_key(layout: Layout, key: str | None) -> str | None:
    if key is not None and key not in (keys := keys_to_test(layout.spec)):
        raise settings.refusal("key", key, f"one of {in_words(keys, 60)}")
    return key


def monitor_view(
    store: Store, query: Query, *, slices_by_window: bool = False
) -> MonitorView | ComparisonView:
    layout, key = store.layout, checked_key(store.layout, query.key)
    with store.database.reading() as session:
        span = review.span_of(layout, query.start, query.end, names=("from", "to"))
        span = (
            recent_span(session, store, query.window, span[1])
            if query.is_recent and query.start is None
            else span
        )
        groups = store.by_window(query.window, panes := panes_between(session, *span))
        _require_few(session, len(groups))
        windows = {
            index: _within(layout, store.contents(session, own), query.slice) for index, own in groups.items()
        }
        results = Breakdown(
            windowed_of(layout.windowed(query.window), windows), slices_by_window=slices_by_window
        )
        held = [pane for own in groups.values() for pane in own]
        notes = provisional_notes(layout, held)
        notes += ["Some windows of this span were evicted, and are in none of these figures."] * (
            len(held) < len(panes)
        )
        if schema_of(layout.inner).models:
            return ComparisonView(results, notes, key)
        grid, unsettled = layout.windows(query.window).grid, _unsettled(groups)
        view = MonitorView(
            results,
            notes,
            key,
            provisional=[(grid.local(own), grid.local(own + 1)) for own in unsettled],
            status=status_of(session, store),
            span=(layout.grid.local(held[0].number), layout.grid.local(held[-1].number + 1))
            if held
            else None,
        )
        view, pin = _searched(
            session, store, query, span, view, {grid.local(own): groups[own] for own in unsettled}
        )
    if pin:
        review.pin(store, *pin)
    results.mark_windows({start for start, _ in view.provisional}, "provisional")
    return view


def _unsettled(groups: dict[int, list[Pane]]) -> list[int]:
    return [index for index, own in groups.items() if any_provisional(own)]


def _require_few(session: Session, windows: int) -> None:
    most = min(MOST_WINDOWS, MOST_CELLS // (1 + session.one("SELECT count(*) FROM slices")))
    if windows > most:
        raise InputError(
            f"This span has {windows:,} windows, and one report on this monitor takes {most:,}.\n"
            "Pass a longer window, or a shorter span."
        )


def _within(layout: Layout, contents: Contents, key: SliceKey | None) -> Contents:
    """One slice in the place of all rows, with the pairs that lie inside it."""
    if key is None:
        return contents
    state = narrowed_state(layout.sliced, contents.labelled, key)
    return Contents(state, contents.rows if state.slices.numbers else 0)


def _searched(
    session: Session,
    store: Store,
    query: Query,
    span: Span,
    view: MonitorView,
    unsettled: dict[datetime, list[Pane]],
) -> tuple[MonitorView, tuple[str, Span] | None]:
    """With findings and drift. Also the reference, if it proved usable."""
    layout, pin = store.layout, None
    try:
        if query.reference is None:
            findings = weak_slices(view.results.accumulator, view.key) if layout.by and view.span else None
            return replace(view, findings=findings, is_asked=view.key is not None), None
        name, reference = review.reference_of(
            session, store, query.reference, query.tested_window or query.window
        )
        earlier = review.held_between(session, layout, reference)
        with suppress(InputError):  # Only two-class scores have drift.
            newest = [
                own for own in unsettled.items() if own[1][0].number >= reference[1] and query.slice is None
            ]
            outlooks = [
                (start, review.outlook_of(session, store, earlier, own, has_intervals=start == newest[-1][0]))
                for start, own in newest[-_MOST_OUTLOOKS:]
            ]
            view = replace(view, outlooks=outlooks)
        before = _within(layout, store.contents(session, earlier), query.slice)
        view = replace(view, before=review.plain_of(layout, before.labelled.overall).compute())
        findings, pin = findings_of(session, store, query, reference, span), (name, reference)
        findings = findings if query.slice is None else only_about(findings, query.slice)
        return replace(
            view, findings=findings, is_asked=True, reference=[*map(layout.grid.local, reference)]
        ), pin
    except InputError as error:
        return replace(view, unsought=message_of(error)), None


def findings_of(session: Session, store: Store, query: Query, reference: Span, span: Span) -> Findings:
    layout, size = store.layout, query.window
    grid, ticks = layout.windows(size).grid, [*map(layout.grid.start, reference)]
    if query.tested_window is not None and any(grid.start(grid.index(own)) != own for own in ticks):
        grid = layout.windows(size := query.tested_window).grid
    # A window that the span cuts is not tested.
    stop = (
        span[1] if span[1] == FAR else layout.grid.index(grid.start(grid.index(layout.grid.start(span[1]))))
    )
    return store.cached(
        ("findings", str(size), query.key, reference, span[0], stop, grid.index(layout.tick("now", None))),
        versions_of(
            panes_between(session, *reference) + panes_between(session, max(span[0], reference[1]), stop)
        ),
        lambda: review.changes_of(session, store, size, reference, (span[0], stop), query.key),
        lambda own: 0,
    )
