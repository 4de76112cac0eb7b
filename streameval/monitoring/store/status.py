"""A monitor's status: what became of its rows, how far it has settled, and what settling waits for."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from streameval._formatting import html_paragraphs, html_table, strict_json, text_table
from streameval._text import printable
from streameval.inputs import times
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import END_OF_TIME, Layout, latest_plausible_tick
from streameval.monitoring.store.panes import Pane, panes_between
from streameval.monitoring.store.settling import StreamProgress, read_progress
from streameval.monitoring.store.store import Store
from streameval.report import Report

# docs/reference/monitor-rules.md says what each one counts.
_STORED_COUNTERS = (
    "joined",
    "defaulted",
    "expired",
    "whole",
    "duplicates",
    "late",
    "overdue",
    "unmatched",
    "skipped",
    "dropped",
)
_UNCOUNTED_NOTES = {
    "late": "rows came after their panes had settled, and were not counted. They may be replays.",
    "overdue": "labels were dated more than ttl after their pane, and were not counted.",
    "unmatched": "labels met no open prediction. They are replays, came after their pane had settled, "
    "or spell their ids another way.",
}


class Status(dict[str, Any]):
    """A monitor's counts, times and `waiting_for`. `notes` explain any wait, and what was not counted."""

    notes: list[str]

    def to_json(self) -> str:
        """Return the status and its `notes` as strict JSON, with times in ISO 8601."""
        return strict_json(status_as_json_dict(self))

    def _table_rows(self) -> list[list[str]]:
        return [[key, status_value_text(value)] for key, value in self.items()]

    def __str__(self) -> str:
        return "\n".join([text_table(self._table_rows()), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_table([["", ""], *self._table_rows()]) + html_paragraphs(self.notes)


def status_value_text(value: int | datetime | str | None) -> str:
    """Format one value of a status for people to read."""
    if isinstance(value, datetime):
        return times.moment_text(value.replace(microsecond=0))
    return f"{value:,}" if isinstance(value, int) else value or "none"


def status_as_json_dict(status: Status) -> dict[str, Any]:
    """Return a status and its notes as values that JSON can hold."""
    moments = {key: value.isoformat() for key, value in status.items() if isinstance(value, datetime)}
    return {**status, **moments, "notes": status.notes}


def status_counts(status: Status) -> Report:
    return Report({key: value for key, value in status.items() if isinstance(value, int)})


def read_status(session: Session, store: Store) -> Status:
    """Return the full status, for which every open row is joined with its labels."""
    status = _status_without_join(session, store.layout)
    status["early"] = session.scalar("SELECT count(*) FROM labels")
    for pane in _provisional_panes(session):
        rows = store.open_rows(session, pane)
        labelled = int(rows.is_labelled.sum())
        status["pending"] += len(rows) - labelled
        status["early"] -= rows.matched_labels
        status["joined"] += labelled
        status["overdue"] += rows.overdue_labels
    status.notes += _uncounted_notes(status)
    if status["early"] and status["settled_until"]:
        status.notes.append(
            f"{status['early']:,} labels wait for a prediction. If theirs has settled, ttl is too short "
            "for them."
        )
    return status


def open_count_and_notes(session: Session, layout: Layout) -> tuple[int, list[str]]:
    """Return the number of open rows, and the notes of the status that do not need the slow join."""
    status = _status_without_join(session, layout)
    return status["open"], [*status.notes, *_uncounted_notes(status)]


def _provisional_panes(session: Session) -> list[Pane]:
    oldest = session.scalar("SELECT coalesce(min(pane), ?) FROM predictions", END_OF_TIME)
    return [pane for pane in panes_between(session, oldest, END_OF_TIME) if pane.is_provisional]


def _status_without_join(session: Session, layout: Layout) -> Status:
    """Return the status without joining the open rows, which are then counted only under `open`."""
    progress = read_progress(session, layout)
    status = Status(open=session.scalar("SELECT count(*) FROM predictions"), pending=0, early=0)
    status |= {name: session.get_fact(name) or 0 for name in _STORED_COUNTERS}
    last_settled = session.scalar("SELECT pane FROM panes WHERE stage != 'open' ORDER BY pane DESC LIMIT 1")
    ticks = {
        "settled_until": None if last_settled is None else layout.grid.start(last_settled + 1),
        "newest_prediction": progress.newest_prediction,
        "newest_label": progress.newest_label,
    }
    status |= {name: None if tick is None else layout.grid.to_datetime(tick) for name, tick in ticks.items()}
    status["waiting_for"], status.notes = None, []
    if provisional := _provisional_panes(session):
        status["waiting_for"], note = _waiting_for(layout, progress, oldest_pane=provisional[0].number)
        status.notes.append(note)
    limit = latest_plausible_tick()
    in_future = session.scalar(
        "SELECT count(*) FROM predictions WHERE pane >= ? AND time > ?", layout.grid.index(limit), limit
    )
    if in_future:
        status.notes.append(
            f"{in_future:,} of the predictions are dated in the future. Check their sender's clock."
        )
    return status


def _waiting_for(layout: Layout, progress: StreamProgress, oldest_pane: int) -> tuple[str, str]:
    """Return what keeps the oldest provisional pane from settling, as one word and as a note."""
    if progress.unfinished_ingests:
        return "ingest", (
            f"Nothing settles while the ingest of {printable(progress.unfinished_ingests[0])} is unfinished. "
            "If it has stopped, run it again. After a day it no longer counts."
        )
    deadline = layout.label_deadline(oldest_pane)
    if progress.watermark >= deadline:
        return "settle", (
            "The oldest open rows are due. The next ingest settles them, as a server does after a quiet hour."
        )
    when = times.moment_text(layout.grid.to_datetime(deadline))
    if progress.newest_prediction is None or progress.newest_prediction < deadline:
        return "predictions", (
            f"The oldest open rows settle once predictions and labels have both reached {when}."
        )
    so_far = "No label has come"
    if progress.newest_label is not None:
        so_far = f"The newest is of {status_value_text(layout.grid.to_datetime(progress.newest_label))}"
    return "labels", f"Settling waits for a label dated {when} or later. {so_far}."


def _uncounted_notes(status: Status) -> Iterator[str]:
    return (f"{status[name]:,} {text}" for name, text in _UNCOUNTED_NOTES.items() if status[name])
