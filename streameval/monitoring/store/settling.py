"""Marks the panes whose labels have had time to come as settled, and brings their caches up to date."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from streameval.inputs import times
from streameval.monitoring.store import join, removal
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.refreshing import refresh_cache
from streameval.monitoring.store.schema import END_OF_TIME, UNDATED, labels, panes, unmatched_ids
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.tallies import IS_OUTDATED, Tally, latest, outdated_tallies, store_tallies

_MIN_WAIT_DAYS = 3
_SHARE_OF_LABELS = 0.99
_DELAY_HISTORY = 365 * times.DAY  # Older panes say nothing about how long labels take now.


class StreamProgress(NamedTuple):
    """The ticks that the predictions and the labels have reached."""

    newest_prediction: int | None
    newest_label: int | None

    @property
    def watermark(self) -> int:
        """The tick that both the predictions and the labels have reached."""
        if self.newest_prediction is None or self.newest_label is None:
            return -END_OF_TIME
        return min(self.newest_prediction, self.newest_label)


def read_progress(session: Session, fresh: Iterable[Tally], *conditions: join.Expression) -> StreamProgress:
    """Return how far the rows have come in some panes, given `fresh` tallies of those that are outdated."""
    newest = sa.func.max(panes.c.newest_prediction), sa.func.max(panes.c.newest_label)
    ((prediction, label),) = session.rows(sa.select(*newest).where(~IS_OUTDATED, *conditions))
    for tally in fresh:
        prediction, label = latest(prediction, tally.newest_prediction), latest(label, tally.newest_label)
    return StreamProgress(prediction, label)


def wait_ticks(session: Session, layout: Layout) -> int:
    """Return how long after its end a pane stays provisional."""
    if layout.ttl is not None:
        return times.ticks_or_months(layout.ttl)
    return int(session.facts.get("wait_days", _MIN_WAIT_DAYS)) * times.DAY


def count_labels_without_prediction(session: Session, *conditions: join.Expression) -> int:
    of_id = sa.select(sa.func.count()).where(labels.c.id == unmatched_ids.c.id).scalar_subquery()
    return int(
        session.scalar(sa.select(sa.func.sum(of_id)).select_from(unmatched_ids).where(*conditions)) or 0
    )


def settle(store: Store, until: int | None) -> dict[str, int]:
    """Settle the panes that end by the tick `until`, or else those whose labels have had time to come.

    This also evicts, and refreshes the cache. It returns the counts of `Monitor.settle`.
    """
    with store.database.reading() as session:
        layout, last_deletion = store.layout_in(session), session.facts.get("last_deletion")
        tallies = outdated_tallies(session, layout)  # This is slow, so it is done before the lock is taken.
    with store.writing(layout) as session:
        if session.facts.get("last_deletion") != last_deletion:
            tallies = outdated_tallies(session, layout)
        store_tallies(session, tallies)
        progress = read_progress(session, tallies.values())
        if layout.ttl is None:
            old_wait = wait_ticks(session, layout)
            session.facts["wait_days"] = _days_that_labels_take(session, progress.watermark)
            if until is None and wait_ticks(session, layout) > old_wait:  # Slower labels have begun to come.
                reopen_young_panes(session, layout)
        cutoff = progress.watermark - wait_ticks(session, layout) if until is None else until
        is_due = join.IS_PROVISIONAL & (panes.c.stop <= cutoff)
        rows = session.column(sa.select(panes.c.predictions).where(is_due))
        session.execute(panes.update().where(is_due).values(stage="settled"))
        counts = {
            "panes": len(rows),
            "rows": sum(rows),
            "unmatched": _give_up_on_labels(session, cutoff, progress),
        }
        if rows:
            session.take_ticks()  # Pages are cached until the clock moves.
    if layout.keep is not None:
        _evict_all(store, layout)
    refresh_cache(store)
    return counts


def _evict_all(store: Store, layout: Layout) -> None:
    """Evict what is due in several transactions, so that other writers get their turns."""
    has_evicted = False
    while True:
        with store.writing(layout) as session:
            if not removal.evict(session, layout, read_progress(session, []).watermark):
                break
        has_evicted = True
    if has_evicted:
        store.database.vacuum()


def reopen_young_panes(session: Session, layout: Layout) -> None:
    """Make the panes provisional again whose labels, under these settings, may still come."""
    progress = read_progress(session, outdated_tallies(session, layout).values())
    is_young = panes.c.stop > progress.watermark - wait_ticks(session, layout)
    session.execute(panes.update().where(panes.c.stage == "settled", is_young).values(stage="open"))


def _days_that_labels_take(session: Session, watermark: int) -> int:
    """Return the 99th percentile of the labels' delay in whole days, and at least three.

    A young pane has only its fast labels yet, so the percentile is that of the panes older than it.
    """
    query = sa.select(*panes.c["stop", "delays"]).where(panes.c.stop > watermark - _DELAY_HISTORY)
    by_stop = [(stop, json.loads(delays)) for stop, delays in session.rows(query.where(panes.c.labelled > 0))]
    days = _MIN_WAIT_DAYS
    while True:
        histogram: Counter[int] = Counter()
        for stop, delays in by_stop:
            if stop <= watermark - days * times.DAY:
                histogram.update(dict(delays))
        slower = 0
        for delay in sorted(histogram, reverse=True):
            if (slower := slower + histogram[delay]) > (1 - _SHARE_OF_LABELS) * histogram.total():
                break
        if not histogram or delay <= days:
            return days
        days = delay


def _give_up_on_labels(session: Session, cutoff: int, progress: StreamProgress) -> int:
    """Count the labels before `cutoff` that have no prediction as unmatched, and return how many are new."""
    is_undated = unmatched_ids.c.time.is_(None)
    session.execute(unmatched_ids.update().where(is_undated).values(time=progress.newest_prediction))
    before = session.facts.get("unmatched_before", UNDATED)
    session.facts["unmatched_before"] = max(before, min(cutoff, latest_plausible_tick()))
    is_new = unmatched_ids.c.time >= before, unmatched_ids.c.time < session.facts["unmatched_before"]
    return count_labels_without_prediction(session, *is_new)
