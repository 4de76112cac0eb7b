"""The panes' stored states. Adding appends a piece, so that it costs the same however much a pane holds."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from streameval.core.accumulator import from_bytes
from streameval.core.evaluator import read
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.inputs import times
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.slicing.slices import SliceStates


class Pane(NamedTuple):
    number: int
    version: int  # It grows with every change of what the pane holds.
    touched: float  # When it last took a row, by the clock.
    stage: str  # "open", "settled" or "evicted".
    rows: int  # Those in its state.
    pieces: int
    is_provisional: bool  # It has open rows.


class Contents(NamedTuple):
    labelled: SliceStates
    rows: int
    unlabelled: Any = None  # The plain template's state, of scores under a stand-in label.


def panes_between(session: Session, start: int, stop: int) -> list[Pane]:
    """Those that hold anything, or did."""
    rows = session.execute(
        """SELECT *, (SELECT count(*) FROM states WHERE pane = panes.pane),
            EXISTS (SELECT 1 FROM predictions WHERE pane = panes.pane)
        FROM panes WHERE pane >= ? AND pane < ? ORDER BY pane""",
        (start, stop),
    )
    return [
        own for own in map(Pane._make, rows) if own.pieces or own.is_provisional or own.stage == "evicted"
    ]


def pane_at(session: Session, number: int) -> Pane | None:
    return next(iter(panes_between(session, number, number + 1)), None)


def any_provisional(panes: Iterable[Pane]) -> bool:
    return any(own.is_provisional for own in panes)


def touch(session: Session, panes: Iterable[int]) -> None:
    session.executemany(
        "INSERT INTO panes (pane, touched) VALUES (?, ?) "
        "ON CONFLICT (pane) DO UPDATE SET version = version + 1, touched = excluded.touched",
        ((pane, times.now()) for pane in panes),
    )


def merged(layout: Layout, parts: Sequence[Contents]) -> Contents:
    if len(parts) < 2:
        return parts[0] if parts else Contents(layout.slices.empty, 0)
    scores = [own.unlabelled for own in parts if own.unlabelled is not None]
    return Contents(
        layout.slices.merge([own.labelled for own in parts], within_limits=False),
        sum(own.rows for own in parts),
        task_of(layout.plain).merge(scores, within_limits=False) if scores else None,
    )


def stored(session: Session, layout: Layout, pane: Pane) -> list[Contents]:
    """Each piece. The first one counts the rows of all."""
    pieces: list[Contents] = []
    for is_labelled, data in session.execute(
        "SELECT labelled, state FROM states WHERE pane = ?", (pane.number,)
    ):
        state, rows = read(from_bytes(zlib.decompress(data))), 0 if pieces else pane.rows
        pieces.append(Contents(state, rows) if is_labelled else Contents(layout.slices.empty, rows, state))
    return pieces


def packed(layout: Layout, contents: Contents) -> list[tuple[bool, bytes]]:
    """It takes time, so it is done before the lock."""
    labelled = [(True, layout.sliced, contents.labelled)] * bool(contents.rows)
    unlabelled = [(False, layout.plain, contents.unlabelled)] * (contents.unlabelled is not None)
    return [
        (kind, zlib.compress(accumulator_of(template, state).to_bytes(), 1))
        for kind, template, state in labelled + unlabelled
    ]


def append(session: Session, pane: int, pieces: list[tuple[bool, bytes]], rows: int) -> None:
    session.executemany("INSERT INTO states VALUES (?, ?, ?)", ((pane, *own) for own in pieces))
    session.execute("UPDATE panes SET rows = rows + ?, version = version + 1 WHERE pane = ?", (rows, pane))
