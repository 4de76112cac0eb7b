"""Keeps the table `metric_history` up to date, by rewriting only the windows whose panes have changed."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from streameval.core.evaluator import evaluator_with_state
from streameval.inputs import times
from streameval.monitoring.alerts.records import null_if_nan, slices_text
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.panes import Pane, any_provisional, by_window
from streameval.monitoring.store.schema import END_OF_TIME, metric_history, metric_windows
from streameval.monitoring.store.store import History, Store
from streameval.monitoring.store.versions import version_numbers
from streameval.registry.metrics import main_key
from streameval.report import ModelReports, Result, as_report
from streameval.slicing.selection import overall_result, slice_results
from streameval.slicing.timeline import ALL_ROWS
from streameval.slicing.windowed import Duration
from streameval.statistics.findings.finding import slice_titles

_WINDOWS_PER_COMMIT = 16


class _Window(NamedTuple):
    """The key of a window in `metric_windows`."""

    model_version: str
    window_length: str
    start: int


def refresh(store: Store, size: Duration) -> int:
    """Bring the windows of this size up to date for every version, and return how many were rewritten.

    Windows of another size, from earlier checks, stay until they are out of date, and are then deleted.
    """
    length = times.length_text(times.parse_length("window", size))
    with store.database.reading() as session:
        stored = {_Window(*key): digest for *key, digest in session.rows(sa.select(metric_windows))}
        current = {
            window: _digest(panes)
            for some_length in {length, *(window.window_length for window in stored)}
            for window, panes in _all_windows(store, session, some_length)
        }
    outdated = [window for window in current if current[window] != stored.get(window)]
    to_write = [window for window in outdated if window.window_length == length]
    if to_delete := {window for window in stored if stored[window] != current.get(window)} - {*to_write}:
        with store.database.writing() as session:
            for window in to_delete:
                _delete(session, window)
    for first in range(0, len(to_write), _WINDOWS_PER_COMMIT):
        _rewrite(store, to_write[first : first + _WINDOWS_PER_COMMIT])
    return len(to_write)


def _all_windows(store: Store, session: Session, length: str) -> Iterator[tuple[_Window, list[Pane]]]:
    grid = store.layout_in(session).windows(length).grid
    for name, model in version_numbers(session).items():
        history = store.history(session, model)
        for index, panes in by_window(
            history.layout, length, history.panes_between(-END_OF_TIME, END_OF_TIME)
        ).items():
            yield _Window(name, length, grid.start(index)), panes


def _digest(panes: Sequence[Pane]) -> bytes:
    """Return a value that changes whenever a window's rows in the table may have, as with the settings."""
    revisions = [(pane.number, pane.revision, pane.is_provisional) for pane in panes]
    return hashlib.blake2b(repr(revisions).encode(), digest_size=16).digest()


def _rewrite(store: Store, windows: Sequence[_Window]) -> None:
    """Compute some windows outside the write lock, and store them.

    A window that changes meanwhile is stored with its older digest, so the next refresh writes it again.
    """
    with store.database.reading() as session:
        models = version_numbers(session)
        computed = {
            window: _compute(store.history(session, models[window.model_version]), window)
            for window in windows
            if window.model_version in models
        }
    with store.database.writing() as session:
        remaining = version_numbers(session)
        for window, (digest, rows) in computed.items():
            if window.model_version in remaining:
                _delete(session, window)
                session.execute(metric_windows.insert(), window._asdict() | {"digest": digest})
                if rows:
                    columns = (np.array(values, object) for values in zip(*rows, strict=True))
                    session.insert_columns(
                        metric_history, dict(zip(metric_history.c.keys(), columns, strict=True))
                    )


def _delete(session: Session, window: _Window) -> None:
    for table, is_at_start in (
        (metric_windows, metric_windows.c.start == window.start),
        (metric_history, metric_history.c.time == window.start / times.SECOND),
    ):
        of_series = (
            table.c.model_version == window.model_version,
            table.c.window_length == window.window_length,
        )
        session.execute(table.delete().where(*of_series, is_at_start))


def _compute(history: History, window: _Window) -> tuple[bytes, list[tuple[Any, ...]]]:
    """Return a window's digest, and its rows with the columns of `metric_history` in order."""
    layout, grid = history.layout, history.layout.windows(window.window_length).grid
    stop = grid.start(grid.index(window.start) + 1)
    panes = history.panes_between(layout.grid.index(window.start), layout.grid.index(stop))
    if not panes or not (contents := history.contents(panes)).rows:
        return _digest(panes), []
    sliced = evaluator_with_state(layout.sliced, contents.labelled, ())
    results = {ALL_ROWS: overall_result(sliced), **(slice_results(sliced) or {})}
    place = window.model_version, window.window_length, window.start / times.SECOND, stop / times.SECOND
    is_provisional, rows = any_provisional(panes), []
    for (key, result), title in zip(results.items(), slice_titles(results), strict=True):
        for prefix, report in _reports_by_prefix(result).items():
            count = report.get("count", report.get("queries"))
            for metric in report if key == ALL_ROWS or not report else [main_key(report)]:
                if isinstance(value := report[metric], Real):
                    figures = (
                        prefix + metric,
                        null_if_nan(float(value)),
                        None if count is None else int(count),
                    )
                    rows.append((*place, title, slices_text(key), *figures, is_provisional))
    return _digest(panes), rows


def _reports_by_prefix(result: Result) -> Mapping[str, Mapping[str, Any]]:
    """Return a result's one report under "", or that of each compared model under its name and a slash."""
    if isinstance(result, ModelReports):
        return {f"{name}/": report for name, report in result.items()}
    return {"": as_report(result)}
