"""Finds the panes of a span of time and of a reference period, and measures the drift between them."""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from streameval.core.accumulator import Accumulator
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.core.wrapping import group_accumulator
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Pane, any_provisional, by_window, period_of
from streameval.monitoring.store.schema import END_OF_TIME, pins
from streameval.monitoring.store.states import Contents
from streameval.monitoring.store.store import History
from streameval.registry.metrics import main_key
from streameval.report import Report, as_report
from streameval.slicing.timeline import REFERENCE_FORMS, pane_after_reference
from streameval.slicing.windowed import Duration
from streameval.statistics.comparison.jackknife import testable_keys
from streameval.statistics.comparison.resampled import first_model
from streameval.statistics.findings.variance import MIN_SAMPLE_SIZE
from streameval.statistics.unlabelled.drift_report import drift_report

# The numbers of the first pane and of the one after the last. It must stay a plain tuple, since `str(span)`
# is stored as the name of a pinned reference.
Span = tuple[int, int]
_ALL_TIME: Span = -END_OF_TIME, END_OF_TIME
_DAY_SECONDS = 86_400
_MIN_REFERENCE_ROWS = 2 * MIN_SAMPLE_SIZE  # A period with fewer may hold only rows with wrong times.


def pane_span(layout: Layout, start: Any, end: Any, names: tuple[str, str] = ("start", "end")) -> Span:
    """Convert a user's two times to pane numbers. None is unbounded. Errors call the times by `names`."""
    start_name, end_name = names
    first = -END_OF_TIME if start is None else layout.pane_starting_at(start_name, start)
    stop = END_OF_TIME if end is None else layout.pane_starting_at(end_name, end)
    if stop < first:
        raise InputError(f"{end_name} is before the start.\nPass the earlier time first.")
    return first, stop


def retained_panes(history: History, span: Span) -> list[Pane]:
    """Return the panes in a span that hold rows. Raise if any was evicted, unless the span has no start."""
    first, stop = span
    panes = history.panes_between(first, stop)
    evicted = [pane.number for pane in panes if pane.stage == "evicted"]
    if evicted and first > -END_OF_TIME:
        raise InputError(f"The rows {period_of(history.layout, evicted)} were evicted.\nPass later times.")
    return [pane for pane in panes if pane.stage != "evicted"]


def resolve_reference(history: History, reference: Any, size: Duration) -> tuple[str, Span]:
    """Return a user's reference as the arguments of `pin_reference`, for windows of `size`.

    The reference is a pair of times, the text "start..end", or a length from the monitor's first rows on.
    """
    if isinstance(reference, str) and ".." in reference:
        reference = [*map(str.strip, reference.split(".."))]
    if isinstance(reference, tuple | list) and len(reference) == 2 and None not in reference:
        start, end = reference
        span = pane_span(history.layout, start, end, names=("The reference's start", "The reference's end"))
        return str(span), span
    try:
        length = times.parse_length("reference", reference)
    except InputError:
        raise settings.setting_error("reference", reference, REFERENCE_FORMS) from None
    name = times.length_text(length)
    if (pinned := _pinned_span(history.session, history.model, name)) is not None:
        return name, pinned
    # The reference begins with a day if it can, so that it suits windows of any length up to a day.
    can_begin_with_day = (
        (isinstance(length, str) or length % _DAY_SECONDS == 0)
        and times.max_seconds(times.parse_length("window", size)) < _DAY_SECONDS
        and _DAY_SECONDS % times.max_seconds(history.layout.step) == 0
    )
    return name, earliest_span(history, reference, alignment="1d" if can_begin_with_day else size)


def earliest_span(history: History, length: Duration, alignment: Duration) -> Span:
    """Return the first span of this length that has enough rows, or else the first that has any."""
    layout = history.layout
    panes, windows = retained_panes(history, _ALL_TIME), layout.windows(alignment)
    spans = []
    for index in by_window(layout, alignment, panes):
        edges = index, pane_after_reference(windows, index, length)
        first, stop = (layout.grid.index(windows.grid.start(edge)) for edge in edges)
        if (
            sum(pane.size for pane in history.panes_between(first, stop) if pane.stage != "evicted")
            >= _MIN_REFERENCE_ROWS
        ):
            return first, stop
        spans.append((first, stop))
    if not spans:
        raise InputError("The reference has no rows, since the monitor has none.\nAdd some first.")
    return spans[0]


def _pinned_span(session: Session, model: int, name: str) -> Span | None:
    spans = session.rows(
        sa.select(*pins.c["start", "stop"]).where(pins.c.model == model, pins.c.name == name)
    )
    return (spans[0].start, spans[0].stop) if spans else None


def pin_reference(history: History, name: str, span: Span) -> None:
    """Store a reference's span under its name, so that it never moves and its panes are never evicted."""
    if _pinned_span(history.session, history.model, name) is None:
        # A query must work on a full disk too, and for a user who may only read.
        with suppress(OSError), history.store.database.writing() as session:
            if _pinned_span(session, history.model, name) is None:
                session.execute(
                    pins.insert().values(model=history.model, name=name, start=span[0], stop=span[1])
                )


def default_key(layout: Layout) -> str | None:
    """Return the key of the metric that is tested for changes if the user names none."""
    keys = testable_keys(as_report(layout.spec.evaluator.compute()))
    return main_key(keys) if keys else None


def slice_evaluator(layout: Layout, state: object) -> Accumulator:
    """Return an evaluator without intervals that holds one slice's state. Of many models, it is the first."""
    evaluator: Accumulator = first_model(group_accumulator(layout.sliced, state))
    return evaluator


def cached_drift_report(
    history: History, reference: list[Pane], current: list[Pane], *, has_intervals: bool
) -> Report:
    """Return the drift of the scores from the reference to the current panes, and the `estimated_` keys.

    The report is cached, so a caller must copy it before changing it.
    """
    layout = history.layout
    if not layout.has_two_class_scores:
        raise InputError("Drift needs two-class scores, and this monitor has none.\nUse changes.")

    def compute() -> Report:
        labelled_reference, all_reference = _labelled_and_all_rows(
            layout, history.contents(reference, with_slices=False)
        )
        _, all_current = _labelled_and_all_rows(layout, history.contents(current, with_slices=False))
        report = drift_report(labelled_reference, all_reference, all_current, 0.95 if has_intervals else None)
        if layout.default_label is not None and any_provisional(reference):
            report.notes.append(
                "The reference is provisional, so the estimate may lack labels that are yet to come."
            )
        return report

    key = (
        history.model,
        "drift",
        has_intervals,
        len(reference),
        *(pane.number for pane in reference[:1] + current[:1]),
    )
    return history.store.results.get(key, history.stamp(reference + current), compute, lambda report: 0)


def _labelled_and_all_rows(layout: Layout, contents: Contents) -> tuple[Accumulator, Accumulator]:
    """Return an evaluator of the labelled rows, and one of all rows, in which only the scores are real."""
    labelled = slice_evaluator(layout, contents.labelled.overall)
    unlabelled = task_of(layout.evaluator).empty if contents.unlabelled is None else contents.unlabelled
    return labelled, labelled + accumulator_of(layout.evaluator, unlabelled)
