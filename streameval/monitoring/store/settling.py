"""Folds open rows into their panes once no more labels can count, and evicts what is past `keep`."""

import math
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from streameval.inputs import times
from streameval.monitoring.store import panes
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.halves import UNDATED
from streameval.monitoring.store.layout import FAR, Layout, horizon
from streameval.monitoring.store.panes import Pane, panes_between
from streameval.monitoring.store.store import Store

MOST_PIECES, _ROWS_PER_COMMIT = 8, 50_000
_GIVEN_UP = 86_400  # An ingest that has been silent for so many seconds no longer holds settling up.


class Progress(NamedTuple):
    """How far the two streams have got."""

    prediction: int | None
    label: int | None
    ingests: list[str]  # The paths of those that are unfinished.

    @property
    def both(self) -> int:
        return -FAR if self.prediction is None or self.label is None else min(self.prediction, self.label)


def unfinished_ingests(session: Session) -> list[str]:
    found = session.execute("SELECT paths FROM ingests WHERE touched > ?", (times.now() - _GIVEN_UP,))
    return [paths for (paths,) in found]


def progress_of(session: Session, layout: Layout) -> Progress:
    newest, label = session.fact("newest_prediction"), session.fact("newest_label")
    if newest is not None:
        # A date that could count for no prediction is a stray too, and must not hide that the labels lag.
        deadline = min(layout.grid.start(layout.grid.index(newest) + 1) + layout.ttl_ticks, horizon())
        dated = session.one("SELECT max(time) FROM labels WHERE time > ? AND time <= ?", UNDATED, deadline)
        undated = session.one(
            "SELECT max(predictions.time) FROM labels CROSS JOIN predictions USING (id) "
            "WHERE labels.time = ? AND predictions.time <= ?",
            *(UNDATED, newest),
        )
        label = max((own for own in (label, dated, undated) if own is not None), default=None)
    return Progress(newest, label, unfinished_ingests(session))


class Caution(NamedTuple):
    """What is spared, though it is due. The times are by the clock."""

    waits_for_ingests: bool = True
    busy_since: float = math.inf  # Whatever came since then.
    half_since: float = math.inf  # The same, if none of its other halves has come.

    def holds_all(self, session: Session) -> bool:
        return self.waits_for_ingests and bool(unfinished_ingests(session))

    def lets_settle(self, session: Session, store: Store, pane: Pane) -> bool:
        if not pane.is_provisional or pane.touched >= self.busy_since or self.holds_all(session):
            return False
        return pane.touched < self.half_since or store.open_rows(session, pane).matched > 0


def settle(store: Store, until: int | None, caution: Caution) -> dict[str, int]:
    layout = store.layout
    with store.database.reading() as session:
        progress = progress_of(session, layout)
        sizes = session.execute("SELECT pane, count(*) FROM predictions GROUP BY pane").fetchall()
        crumbled = session.execute(
            "SELECT pane FROM states WHERE labelled GROUP BY pane HAVING count(*) > 1"
        ).fetchall()
    cutoff = progress.both - layout.ttl_ticks if until is None else until
    done = {"panes": 0, "rows": 0, "unmatched": 0}
    if progress.ingests and caution.waits_for_ingests:
        return done
    with store.database.writing() as session:
        session.advance("newest_label", progress.label)  # Before the labels that show it are deleted.
    due = [(pane, size) for pane, size in sizes if layout.grid.start(pane + 1) <= cutoff]
    for numbers in _in_groups(due):
        counts = rewrite(store, numbers, caution)
        done |= {"panes": done["panes"] + len(counts), "rows": done["rows"] + sum(counts)}
    for (number,) in crumbled:
        rewrite(store, [number])
    with store.database.writing() as session:
        if not caution.holds_all(session):
            done["unmatched"] = _drop_orphans(session, cutoff, min(caution.busy_since, caution.half_since))
        if layout.keep is not None:
            _evict(session, layout, progress, times.units(layout.keep))
    store.database.shrink()
    return done


def _in_groups(sizes: list[tuple[int, int]]) -> Iterator[list[int]]:
    """Ids are scattered, so one commit for many rows writes far fewer pages than many for a few."""
    pairs = zip(sizes, accumulate(size for _, size in sizes), strict=True)
    for _, group in groupby(pairs, lambda own: own[1] // _ROWS_PER_COMMIT):
        yield [pane for (pane, _), _ in group]


def rewrite(store: Store, numbers: list[int], settles: Caution | None = None) -> list[int]:
    """Joins each pane's pieces into one, and perhaps its open rows. Returns how many of those each had."""
    prepared: dict[tuple[int, int], tuple[int, list[tuple[bool, bytes]]]] = {}

    def prepare(session: Session) -> list[Pane]:
        found = filter(None, (panes.pane_at(session, own) for own in numbers))
        chosen = [own for own in found if settles is None or settles.lets_settle(session, store, own)]
        for pane in chosen:
            if pane[:2] not in prepared:
                contents = store.read(session, [pane], provisional=settles is not None)
                prepared[pane[:2]] = contents.rows, panes.packed(store.layout, contents)
        return chosen

    # The slow part is done before the lock, and again under it only where a writer came between.
    with store.database.reading() as session:
        if not prepare(session):
            return []
    with store.database.writing() as session:
        counts = []
        for pane in prepare(session):
            counts += [_close(session, store, pane)] if settles else []
            rows, pieces = prepared[pane[:2]]
            session.execute("DELETE FROM states WHERE pane = ?", (pane.number,))
            panes.append(session, pane.number, pieces, rows - pane.rows)
    return counts


def _close(session: Session, store: Store, pane: Pane) -> int:
    rows = store.open_rows(session, pane)
    labelled = int(rows.is_labelled.sum())
    rest = {"expired" if store.layout.default_label is None else "defaulted": len(rows.scores) - labelled}
    session.tally(joined=labelled + rest.get("defaulted", 0), overdue=rows.overdue, **rest)
    for statement in (
        "DELETE FROM labels WHERE id IN (SELECT id FROM predictions WHERE pane = ?)",
        "DELETE FROM predictions WHERE pane = ?",
        "UPDATE panes SET stage = 'settled' WHERE pane = ?",
    ):
        session.execute(statement, (pane.number,))
    return len(rows.scores)


def _drop_orphans(session: Session, cutoff: int, spared_since: float) -> int:
    """An undated one is as old as the newest prediction was when it came."""
    newest = session.fact("newest_prediction")
    session.execute("UPDATE labels SET beside = ? WHERE time = ? AND beside IS NULL", (newest, UNDATED))
    count = session.execute(
        """DELETE FROM labels WHERE iif(time = ?, beside, time) < ? AND arrived + 1 < ?
        AND NOT EXISTS (SELECT 1 FROM predictions WHERE id = labels.id)""",
        (UNDATED, cutoff, spared_since),
    ).rowcount
    session.tally(unmatched=count)
    return count


def _evict(session: Session, layout: Layout, progress: Progress, keep: int) -> None:
    # The very newest pane may hold nothing but a stray.
    second = session.one(
        "SELECT pane FROM panes WHERE rows AND pane <= ? ORDER BY pane DESC LIMIT 1 OFFSET 1",
        layout.grid.index(horizon()),
    )
    trusted = -FAR if second is None else layout.grid.start(second + 1)
    if (newest := max(progress.both, trusted)) == -FAR:
        return
    pins = session.execute("SELECT start, stop FROM pins").fetchall()
    oldest = session.one("SELECT coalesce(min(pane), ?) FROM states", FAR)
    for pane in panes_between(session, oldest, layout.grid.index(newest - keep)):
        if (
            pane.pieces
            and not pane.is_provisional
            and not any(start <= pane.number < stop for start, stop in pins)
        ):
            session.tally(dropped=pane.rows)
            for statement in (
                "DELETE FROM states WHERE pane = ?",
                "DELETE FROM slices WHERE pane = ?",
                "UPDATE panes SET stage = 'evicted', rows = 0, version = version + 1 WHERE pane = ?",
            ):
                session.execute(statement, (pane.number,))
