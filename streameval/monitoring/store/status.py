"""The health of the join: its tallies, how far it has settled, and what holds that up."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from streameval._text import printable
from streameval.inputs import times
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import FAR, Layout, horizon
from streameval.monitoring.store.panes import Pane, panes_between
from streameval.monitoring.store.settling import Progress, progress_of
from streameval.monitoring.store.store import Store
from streameval.report import Report, aligned, html_paragraphs, html_table, strict_json

_KEPT = (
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


class Status(dict[str, Any]):
    """Tallies, times and `waiting_for`. `notes` say what holds settling up, and what was not counted."""

    notes: list[str]

    def to_json(self) -> str:
        """Strict JSON, with times in ISO 8601, and `notes`."""
        return strict_json(plain_status(self))

    def _cells(self) -> list[list[str]]:
        return [[key, cell_text(value)] for key, value in self.items()]

    def __str__(self) -> str:
        return "\n".join([aligned(self._cells()), *(f"Note: {own}" for own in self.notes)])

    def _repr_html_(self) -> str:
        return html_table([["", ""], *self._cells()]) + html_paragraphs(self.notes)


def cell_text(value: Any) -> str:
    if isinstance(value, datetime):
        return times.moment_text(value.replace(microsecond=0))
    return f"{value:,}" if isinstance(value, int) else value or "none"


def plain_status(status: Status) -> dict[str, Any]:
    plain = {key: own.isoformat() if isinstance(own, datetime) else own for key, own in status.items()}
    return plain | {"notes": status.notes}


def tallies_of(status: Status) -> Report:
    return Report({key: own for key, own in status.items() if isinstance(own, int)})


def status_of(session: Session, store: Store) -> Status:
    status = _outline(session, store.layout)
    status["early"] = session.one("SELECT count(*) FROM labels")
    for pane in _unsettled(session):
        rows = store.open_rows(session, pane)
        labelled = int(rows.is_labelled.sum())
        changes = {"pending": len(rows.scores) - labelled, "early": -rows.matched}
        for name, change in (changes | {"joined": labelled, "overdue": rows.overdue}).items():
            status[name] += change
    status.notes += _losses(status)
    if status["early"] and status["settled_until"]:
        status.notes.append(
            f"{status['early']:,} labels wait for a prediction. If theirs has settled, ttl is too short "
            "for them."
        )
    return status


def in_brief(session: Session, layout: Layout) -> tuple[int, list[str]]:
    """The number of open rows, and the notes that need no reading of them."""
    status = _outline(session, layout)
    return status["open"], [*status.notes, *_losses(status)]


def _unsettled(session: Session) -> list[Pane]:
    oldest = session.one("SELECT coalesce(min(pane), ?) FROM predictions", FAR)
    return [own for own in panes_between(session, oldest, FAR) if own.is_provisional]


def _outline(session: Session, layout: Layout) -> Status:
    progress, status = (
        progress_of(session, layout),
        Status(open=session.one("SELECT count(*) FROM predictions")),
    )
    status |= {"pending": 0, "early": 0} | {name: session.fact(name) or 0 for name in _KEPT}
    last = session.one("SELECT pane FROM panes WHERE stage != 'open' ORDER BY pane DESC LIMIT 1")
    ticks = {"settled_until": None if last is None else layout.grid.start(last + 1)}
    ticks |= {"newest_prediction": progress.prediction, "newest_label": progress.label}
    status |= {name: None if own is None else layout.grid.moment(own) for name, own in ticks.items()}
    status["waiting_for"], status.notes = _holdup(layout, progress, _unsettled(session))
    ahead = session.one(
        "SELECT count(*) FROM predictions WHERE pane >= ? AND time > ?",
        layout.grid.index(horizon()),
        horizon(),
    )
    status.notes += [
        f"{ahead:,} of the predictions are dated in the future. Check their sender's clock."
    ] * bool(ahead)
    return status


def _holdup(layout: Layout, progress: Progress, unsettled: list[Pane]) -> tuple[str | None, list[str]]:
    if not unsettled:
        return None, []
    if progress.ingests:
        return "ingest", [
            f"Nothing settles while the ingest of {printable(progress.ingests[0])} is unfinished. "
            "If it has stopped, run it again. After a day it no longer counts."
        ]
    needed = layout.grid.start(unsettled[0].number + 1) + layout.ttl_ticks
    if progress.both >= needed:
        return "settle", [
            "The oldest open rows are due. The next ingest settles them, as a server does after a quiet hour."
        ]
    when = times.moment_text(layout.grid.moment(needed))
    if progress.prediction is not None and progress.prediction >= needed:
        got = (
            "No label has come"
            if progress.label is None
            else f"The newest is of {cell_text(layout.grid.moment(progress.label))}"
        )
        return "labels", [f"Settling waits for a label dated {when} or later. {got}."]
    return "predictions", [
        f"The oldest open rows settle once predictions and labels have both reached {when}."
    ]


def _losses(status: Status) -> Iterator[str]:
    for name, text in {
        "late": "rows came after their panes had settled, and were not counted. They may be replays.",
        "overdue": "labels were dated more than ttl after their pane, and were not counted.",
        "unmatched": "labels met no open prediction. They are replays, came after their pane had "
        "settled, or spell their ids another way.",
    }.items():
        if status[name]:
            yield f"{status[name]:,} {text}"
