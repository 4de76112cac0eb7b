"""Settles the panes for which no more labels can count, and evicts those that are older than `keep`."""

import math
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from streameval.inputs import times
from streameval.monitoring.store import panes
from streameval.monitoring.store.batches import UNDATED
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.ingested_files import unfinished_ingests
from streameval.monitoring.store.layout import END_OF_TIME, Layout, latest_plausible_tick
from streameval.monitoring.store.panes import Pane, StatePiece
from streameval.monitoring.store.store import Store

# Ids are scattered over the index, so one commit of many rows writes far fewer pages than many small ones.
_ROWS_PER_COMMIT = 50_000


class StreamProgress(NamedTuple):
    """The ticks that the predictions and the labels have reached, and the ingests that may bring more."""

    newest_prediction: int | None
    newest_label: int | None
    unfinished_ingests: list[str]

    @property
    def watermark(self) -> int:
        """The tick that both the predictions and the labels have reached."""
        if self.newest_prediction is None or self.newest_label is None:
            return -END_OF_TIME
        return min(self.newest_prediction, self.newest_label)


def read_progress(session: Session, layout: Layout) -> StreamProgress:
    """Return how far the predictions and the labels have come, ignoring implausible times."""
    prediction, label = session.get_fact("newest_prediction"), session.get_fact("newest_label")
    if prediction is not None:
        # A date that could count for no prediction is implausible too, and must not hide that labels lag.
        deadline = min(layout.label_deadline(layout.grid.index(prediction)), latest_plausible_tick())
        dated = session.scalar("SELECT max(time) FROM labels WHERE time > ? AND time <= ?", UNDATED, deadline)
        # An undated label takes the time of its prediction.
        undated = session.scalar(
            "SELECT max(predictions.time) FROM labels CROSS JOIN predictions USING (id) "
            "WHERE labels.time = ? AND predictions.time <= ?",
            UNDATED,
            prediction,
        )
        label = max((tick for tick in (label, dated, undated) if tick is not None), default=None)
    return StreamProgress(prediction, label, unfinished_ingests(session))


class SettlePolicy(NamedTuple):
    """Conditions under which a pane that is old enough to settle stays open.

    Attributes:
        waits_for_ingests: Nothing settles while an ingest is unfinished.
        busy_since: A pane stays open if it has taken a row since this system time.
        unlabelled_since: The same, but only for a pane that has no label yet.

    A label without a prediction is kept if it has arrived since either of the two times.
    """

    waits_for_ingests: bool = True
    busy_since: float = math.inf
    unlabelled_since: float = math.inf

    def is_blocked_by_ingest(self, session: Session) -> bool:
        return self.waits_for_ingests and bool(unfinished_ingests(session))

    def may_settle(self, session: Session, store: Store, pane: Pane) -> bool:
        if not pane.is_provisional or pane.touched >= self.busy_since or self.is_blocked_by_ingest(session):
            return False
        return pane.touched < self.unlabelled_since or store.open_rows(session, pane).matched_labels > 0


def settle(store: Store, until: int | None, policy: SettlePolicy) -> dict[str, int]:
    """Settle the panes that end by the tick `until`, which by default is `ttl` before the watermark.

    This also compacts panes, drops unmatched labels and evicts. It returns the counts of `Monitor.settle`.
    """
    layout = store.layout
    with store.database.reading() as session:
        progress = read_progress(session, layout)
        open_counts = session.execute("SELECT pane, count(*) FROM predictions GROUP BY pane").fetchall()
        fragmented = session.execute(
            "SELECT pane FROM states WHERE labelled GROUP BY pane HAVING count(*) > 1"
        ).fetchall()
    cutoff = progress.watermark - layout.ttl_ticks if until is None else until
    counts = {"panes": 0, "rows": 0, "unmatched": 0}
    if progress.unfinished_ingests and policy.waits_for_ingests:
        return counts
    with store.database.writing() as session:
        # Store this time, since the labels from which it was read are about to be deleted.
        session.advance_time("newest_label", progress.newest_label)
    due = {pane: count for pane, count in open_counts if layout.grid.start(pane + 1) <= cutoff}
    for pane_numbers in _split_into_commits(due):
        settled_rows = _rewrite_panes(store, pane_numbers, policy)
        counts["panes"] += len(settled_rows)
        counts["rows"] += sum(settled_rows)
    for (number,) in fragmented:
        compact_pane(store, number)
    with store.database.writing() as session:
        if not policy.is_blocked_by_ingest(session):
            arrived_before = min(policy.busy_since, policy.unlabelled_since)
            counts["unmatched"] = _drop_unmatched_labels(session, cutoff, arrived_before)
        if layout.keep is not None:
            _evict_old_panes(session, layout, progress.watermark, times.ticks_or_months(layout.keep))
    store.database.vacuum()
    return counts


def compact_pane(store: Store, number: int) -> None:
    """Merge the stored pieces of a pane into one, and leave its open rows alone."""
    _rewrite_panes(store, [number], policy=None)


def _split_into_commits(row_counts: dict[int, int]) -> Iterator[list[int]]:
    """Yield lists of pane numbers that hold about `_ROWS_PER_COMMIT` rows each."""
    running_totals = dict(zip(row_counts, accumulate(row_counts.values()), strict=True))
    for _, pane_numbers in groupby(row_counts, lambda pane: running_totals[pane] // _ROWS_PER_COMMIT):
        yield list(pane_numbers)


def _rewrite_panes(store: Store, pane_numbers: list[int], policy: SettlePolicy | None) -> list[int]:
    """Replace the pieces of each pane with their merge, in one transaction.

    With a policy, take only the panes that it lets settle, merge in their open rows too, and return the
    number of open rows that each had.
    """
    # The row count and the new pieces, by the pane's number and version.
    prepared: dict[tuple[int, int], tuple[int, list[StatePiece]]] = {}

    def prepare(session: Session) -> list[Pane]:
        """Choose the panes to rewrite, and serialize any whose current version is not prepared yet."""
        chosen = panes.panes_numbered(session, pane_numbers)
        if policy is not None:
            chosen = [pane for pane in chosen if policy.may_settle(session, store, pane)]
        for pane in chosen:
            if (key := (pane.number, pane.version)) not in prepared:
                contents = store.uncached_contents(session, [pane], provisional=policy is not None)
                prepared[key] = contents.rows, panes.serialize_contents(store.layout, contents)
        return chosen

    # The slow part is done before the lock, and again under it only where a writer came between.
    with store.database.reading() as session:
        if not prepare(session):
            return []
    settled_rows = []
    with store.database.writing() as session:
        for pane in prepare(session):
            if policy is not None:
                settled_rows.append(_mark_settled(session, store, pane))
            row_count, pieces = prepared[pane.number, pane.version]
            session.execute("DELETE FROM states WHERE pane = ?", (pane.number,))
            panes.append_pieces(session, pane.number, pieces, new_rows=row_count - pane.rows)
    return settled_rows


def _mark_settled(session: Session, store: Store, pane: Pane) -> int:
    """Mark a pane as settled, add its open rows to the counters, delete them, and return their number."""
    rows = store.open_rows(session, pane)
    labelled = int(rows.is_labelled.sum())
    if store.layout.default_label is None:
        session.increment(joined=labelled, overdue=rows.overdue_labels, expired=len(rows) - labelled)
    else:
        session.increment(joined=len(rows), overdue=rows.overdue_labels, defaulted=len(rows) - labelled)
    for statement in (
        "DELETE FROM labels WHERE id IN (SELECT id FROM predictions WHERE pane = ?)",
        "DELETE FROM predictions WHERE pane = ?",
        "UPDATE panes SET stage = 'settled' WHERE pane = ?",
    ):
        session.execute(statement, (pane.number,))
    return len(rows)


def _drop_unmatched_labels(session: Session, cutoff: int, arrived_before: float) -> int:
    """Delete the labels that are dated before `cutoff` and have no prediction, and return their number."""
    # An undated label is dated by the column `beside`: the newest prediction's time when the label arrived,
    # or at this call if there was no prediction then.
    newest = session.get_fact("newest_prediction")
    session.execute("UPDATE labels SET beside = ? WHERE time = ? AND beside IS NULL", (newest, UNDATED))
    # `arrived` is rounded to whole seconds, hence the margin of one.
    count = session.execute(
        """DELETE FROM labels WHERE iif(time = ?, beside, time) < ? AND arrived + 1 < ?
        AND NOT EXISTS (SELECT 1 FROM predictions WHERE id = labels.id)""",
        (UNDATED, cutoff, arrived_before),
    ).rowcount
    session.increment(unmatched=count)
    return count


def _evict_old_panes(session: Session, layout: Layout, watermark: int, keep_ticks: int) -> None:
    """Delete the states of the panes that are older than `keep`, unless they are provisional or pinned."""
    # The very newest pane may hold nothing but one row with a wrong time.
    second_newest = session.scalar(
        "SELECT pane FROM panes WHERE rows AND pane <= ? ORDER BY pane DESC LIMIT 1 OFFSET 1",
        layout.grid.index(latest_plausible_tick()),
    )
    newest = watermark if second_newest is None else max(watermark, layout.grid.start(second_newest + 1))
    if newest == -END_OF_TIME:
        return
    pins = session.execute("SELECT start, stop FROM pins").fetchall()
    oldest = session.scalar("SELECT coalesce(min(pane), ?) FROM states", END_OF_TIME)
    for pane in panes.panes_between(session, oldest, layout.grid.index(newest - keep_ticks)):
        is_pinned = any(start <= pane.number < stop for start, stop in pins)
        if pane.piece_count and not pane.is_provisional and not is_pinned:
            session.increment(dropped=pane.rows)
            for statement in (
                "DELETE FROM states WHERE pane = ?",
                "DELETE FROM slices WHERE pane = ?",
                "UPDATE panes SET stage = 'evicted', rows = 0, version = version + 1 WHERE pane = ?",
            ):
                session.execute(statement, (pane.number,))
