"""A monitor against its reference: what changed, and how the scores have drifted."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from streameval._text import printable
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.core.wrapping import part_of
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import FAR, Layout
from streameval.monitoring.store.panes import Contents, Pane, any_provisional, panes_between
from streameval.monitoring.store.store import Store, versions_of, windowed_of
from streameval.registry.metrics import main_key
from streameval.report import Report, as_report
from streameval.slicing.timeline import A_REFERENCE, ALL_ROWS, after, timeline_of
from streameval.statistics.comparison.jackknife import testable_keys
from streameval.statistics.comparison.resampled import first_model
from streameval.statistics.findings.changes import changes_in
from streameval.statistics.findings.finding import Findings
from streameval.statistics.findings.variance import FEWEST
from streameval.statistics.unlabelled.outlook import outlook

Span = tuple[int, int]  # The first pane, and the one after the last.


def span_of(layout: Layout, start: Any, end: Any, names: tuple[str, str] = ("start", "end")) -> Span:
    first = -FAR if start is None else layout.edge(names[0], start)
    stop = FAR if end is None else layout.edge(names[1], end)
    if stop < first:
        raise InputError(f"{names[1]} is before the start.\nPass the earlier time first.")
    return first, stop


def span_text(layout: Layout, span: Span) -> str:
    return times.period_text(*map(layout.grid.local, span))


def held_between(session: Session, layout: Layout, span: Span) -> list[Pane]:
    """With an open start, they begin wherever rows are still held."""
    found = panes_between(session, *span)
    if span[0] > -FAR and (gone := [own.number for own in found if own.stage == "evicted"]):
        when = span_text(layout, (gone[0], gone[-1] + 1))
        raise InputError(f"The rows {when} were evicted.\nPass later times.")
    return [own for own in found if own.stage != "evicted"]


def reference_of(session: Session, store: Store, given: Any, size: Any) -> tuple[str, Span]:
    """The name to pin it under, and its panes."""
    layout = store.layout
    if isinstance(given, str) and ".." in given:
        given = [*map(str.strip, given.split(".."))]
    if isinstance(given, tuple | list) and len(given) == 2 and None not in given:
        span = span_of(layout, given[0], given[1], ("The reference's start", "The reference's end"))
        return str(span), span
    try:
        length = times.length("reference", given)
    except InputError:
        raise settings.refusal("reference", given, A_REFERENCE) from None
    name = times.length_text(length)
    for span in session.execute("SELECT start, stop FROM pins WHERE name = ?", (name,)).fetchall():
        return name, span
    # It begins with a day if it can, so that it suits windows of any length up to that.
    is_by_day = (isinstance(length, str) or not length % 86_400) and times.at_most(
        times.length("window", size)
    ) < 86_400
    held = [own for own in panes_between(session, -FAR, FAR) if own.stage != "evicted"]
    unit = "1d" if is_by_day and not 86_400 % times.at_most(layout.step) else size
    spans, task = [], layout.windows(unit)
    for index in store.by_window(unit, held):
        first, stop = (layout.grid.index(task.grid.start(own)) for own in (index, after(task, index, given)))
        spans.append((first, stop))
        rows = session.one("SELECT total(rows) FROM panes WHERE pane >= ? AND pane < ?", first, stop)
        some = "SELECT count(*) FROM (SELECT 1 FROM predictions WHERE pane >= ? AND pane < ? LIMIT ?)"
        if rows + session.one(some, first, stop, 2 * FEWEST) >= 2 * FEWEST:  # Fewer may be strays.
            return name, spans[-1]
    if not spans:
        raise InputError("The reference has no rows, since the monitor has none.\nAdd some first.")
    return name, spans[0]


def pin(store: Store, name: str, span: Span) -> None:
    with store.database.reading() as session:
        if session.one("SELECT 1 FROM pins WHERE name = ?", name):
            return
    with suppress(OSError), store.database.writing() as session:  # Reading works on a full disk.
        session.execute("INSERT OR IGNORE INTO pins VALUES (?, ?, ?)", (name, *span))


def default_key(layout: Layout) -> str | None:
    keys = testable_keys(as_report(layout.spec.evaluator.compute()))
    return main_key(keys) if keys else None


def changes_of(
    session: Session,
    store: Store,
    size: Any,
    reference: Span,
    tested: Span = (-FAR, FAR),
    key: str | None = None,
    at: Any = None,
    alpha: float = 0.01,
    min_effect: float | None = None,
) -> Findings:
    layout, empty = store.layout, store.layout.windowed(size)
    earlier = store.by_window(size, held_between(session, layout, reference))
    later = store.by_window(size, panes_between(session, max(reference[1], tested[0]), tested[1]))
    is_open = {index for index, own in (earlier | later).items() if any_provisional(own)}
    notes, name = [], key or default_key(layout)
    if is_open and name != "roc_auc":
        notes.append(
            f"Only ROC AUC is tested on provisional rows, so {len(is_open):,} windows were left out."
        )
        if is_open & earlier.keys() or is_open >= later.keys():
            what = (
                "The reference has not" if is_open & earlier.keys() else "No window after the reference has"
            )
            raise InputError(
                f"{what} settled, and {printable(str(name))} is tested only on settled rows.\n"
                "The health of the join says what settling waits for."
            )
        later, is_open = {index: own for index, own in later.items() if index not in is_open}, set()
    windows = {index: store.contents(session, own) for index, own in (earlier | later).items()}
    timeline = timeline_of(windowed_of(empty, windows))
    assert timeline
    span = timeline.reference([layout.grid.local(own) for own in reference])
    excuses: dict[SliceKey, float] = {}
    if is_open and layout.default_label is not None:
        excuses = _excuses(
            layout, store.contents(session, [pane for own in earlier.values() for pane in own])
        )
    findings = changes_in(timeline, span, key, at, alpha, min_effect, lambda own: excuses.get(own, 0.0))
    if is_open:
        since = timeline.task.grid.local(min(is_open))
        excuse = " A drop that labels yet to come could explain is no finding." * bool(excuses)
        notes.append(f"The rows from {times.moment_text(since)} on are provisional.{excuse}")
        findings[:] = [replace(own, _is_provisional=bool(own.end and own.end > since)) for own in findings]
    findings.notes += notes
    return findings


def _excuses(layout: Layout, reference: Contents) -> dict[SliceKey, float]:
    """While a share p of the rows has the default label by mistake, AUC is lower by p (AUC - 0.5) at most."""
    overall, slices = reference.labelled
    plain = (plain_of(layout, own).compute() for own in (overall, *slices.states()))
    is_positive = layout.default_label == layout.reader.known[-1]
    return {
        key: max(abs(is_positive - own["prevalence"]) * (own["roc_auc"] - 0.5), 0)
        for key, own in zip((ALL_ROWS, *slices.numbers), plain, strict=True)
        if own.get("prevalence", 0) > 0
    }


def plain_of(layout: Layout, state: Any) -> Any:
    return first_model(part_of(layout.sliced, state))


def outlook_of(
    session: Session, store: Store, reference: list[Pane], current: list[Pane], *, has_intervals: bool
) -> Report:
    if not store.layout.takes_ids or store.layout.reader.schema.columns:
        raise InputError("Drift needs two-class scores, and this monitor has none.\nUse changes.")

    def work_out() -> Report:
        before, now = (
            _labelled_and_all(store.layout, store.contents(session, own)) for own in (reference, current)
        )
        report = outlook(*before, now[1], 0.95 if has_intervals else None)
        if store.layout.default_label is not None and any_provisional(reference):
            report.notes.append(
                "The reference is provisional, so the estimate may lack labels that are yet to come."
            )
        return report

    kind = "outlook", has_intervals, len(reference), *(own.number for own in reference[:1] + current[:1])
    return store.cached(kind, versions_of(reference + current), work_out, lambda own: 0)


def _labelled_and_all(layout: Layout, contents: Contents) -> tuple[Any, Any]:
    """In the second, only the scores mean anything."""
    labelled = plain_of(layout, contents.labelled.overall)
    unlabelled = task_of(layout.plain).empty if contents.unlabelled is None else contents.unlabelled
    return labelled, labelled + accumulator_of(layout.plain, unlabelled)
