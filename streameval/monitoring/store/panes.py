"""Reads and writes the accumulator states of panes.

A pane's state is stored in *pieces*. New rows append a piece, so that adding them costs the same however
much the pane holds. Settling later merges the pieces.
"""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from streameval.core.accumulator import Accumulator, from_bytes
from streameval.core.evaluator import read_state
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.inputs import times
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.slicing.slices import SliceStates


class Pane(NamedTuple):
    """What the database records about one pane, apart from its state."""

    number: int
    version: int  # It grows with every change of what the pane holds, which invalidates cached reads.
    touched: float  # The system time at which the pane last took a row.
    stage: Literal["open", "settled", "evicted"]
    rows: int  # The number of labelled rows in its state, which excludes the open rows.
    piece_count: int
    is_provisional: bool  # Whether it has open rows.


class Contents(NamedTuple):
    """The states of the labelled and the unlabelled rows in one or more panes."""

    labelled: SliceStates
    rows: int  # The number of labelled rows.
    unlabelled: Any = None  # A state of `Layout.evaluator`, for drift. Its labels are placeholders.


class StatePiece(NamedTuple):
    """One compressed part of a pane's state, as the table `states` holds it."""

    is_labelled: bool
    data: bytes


def panes_between(session: Session, start: int, stop: int) -> list[Pane]:
    """Return the panes from number `start` up to `stop` that hold rows or were evicted."""
    rows = session.execute(
        """SELECT *, (SELECT count(*) FROM states WHERE pane = panes.pane),
            EXISTS (SELECT 1 FROM predictions WHERE pane = panes.pane)
        FROM panes WHERE pane >= ? AND pane < ? ORDER BY pane""",
        (start, stop),
    )
    panes = map(Pane._make, rows)
    return [pane for pane in panes if pane.piece_count or pane.is_provisional or pane.stage == "evicted"]


def panes_numbered(session: Session, numbers: Iterable[int]) -> list[Pane]:
    """Return the panes with these numbers that hold rows or were evicted."""
    return [pane for number in numbers for pane in panes_between(session, number, number + 1)]


def any_provisional(panes: Iterable[Pane]) -> bool:
    return any(pane.is_provisional for pane in panes)


def touch_panes(session: Session, numbers: Iterable[int]) -> None:
    """Record that these panes have just taken rows, and create any that are new."""
    session.executemany(
        "INSERT INTO panes (pane, touched) VALUES (?, ?) "
        "ON CONFLICT (pane) DO UPDATE SET version = version + 1, touched = excluded.touched",
        ((number, times.now()) for number in numbers),
    )


def merge_contents(layout: Layout, parts: Sequence[Contents]) -> Contents:
    if len(parts) < 2:
        return parts[0] if parts else Contents(layout.slices_task.empty, 0)
    unlabelled = [part.unlabelled for part in parts if part.unlabelled is not None]
    return Contents(
        labelled=layout.slices_task.merge([part.labelled for part in parts], within_limits=False),
        rows=sum(part.rows for part in parts),
        unlabelled=task_of(layout.evaluator).merge(unlabelled, within_limits=False) if unlabelled else None,
    )


def load_pieces(session: Session, layout: Layout, pane: Pane) -> list[Contents]:
    """Return the contents of each piece of a pane. The first carries the row count of them all."""
    pieces: list[Contents] = []
    stored = session.execute("SELECT labelled, state FROM states WHERE pane = ?", (pane.number,))
    for is_labelled, data in stored:
        state, rows = read_state(from_bytes(zlib.decompress(data))), 0 if pieces else pane.rows
        if is_labelled:
            pieces.append(Contents(state, rows))
        else:
            pieces.append(Contents(layout.slices_task.empty, rows, unlabelled=state))
    return pieces


def serialize_contents(layout: Layout, contents: Contents) -> list[StatePiece]:
    """Return the pieces to store. This is slow, so call it before taking the write lock."""

    def compress(template: Accumulator, state: object) -> bytes:
        return zlib.compress(accumulator_of(template, state).to_bytes(), level=1)

    pieces = []
    if contents.rows:
        pieces.append(StatePiece(is_labelled=True, data=compress(layout.sliced, contents.labelled)))
    if contents.unlabelled is not None:
        pieces.append(StatePiece(is_labelled=False, data=compress(layout.evaluator, contents.unlabelled)))
    return pieces


def append_pieces(session: Session, pane: int, pieces: list[StatePiece], new_rows: int) -> None:
    session.executemany("INSERT INTO states VALUES (?, ?, ?)", ((pane, *piece) for piece in pieces))
    session.execute(
        "UPDATE panes SET rows = rows + ?, version = version + 1 WHERE pane = ?", (new_rows, pane)
    )
