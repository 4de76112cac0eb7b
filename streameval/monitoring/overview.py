"""`Overview`: the state of a monitor's feeds and its open incidents, for the top of the dashboard."""

from datetime import datetime
from typing import Literal, NamedTuple

from streameval.inputs import times
from streameval.monitoring.alerts import records
from streameval.monitoring.alerts.assessment import checked_windows, feed_health, recent_histories
from streameval.monitoring.alerts.feeds import UNKNOWN, FeedHealth, Feeds
from streameval.monitoring.alerts.incident import Incident
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.incidents import IS_OPEN
from streameval.monitoring.store.store import Store
from streameval.statistics.findings.finding import Finding

_WINDOWS = 14
_FeedName = Literal["predictions", "labels", "join"]


class FeedState(NamedTuple):
    """How the predictions, the labels or their join are doing."""

    name: _FeedName
    state: Literal["ok", "failing", "unknown"]  # It is unknown if there are too few rows to tell.
    newest: datetime | None  # The time of its newest row. The join has none.
    finding: Finding | None  # What is wrong, if it is failing.
    counts: list[tuple[datetime, int]]  # The start and the rows of each of the last closed windows.


class Overview(NamedTuple):
    """What holds for a monitor as a whole, whichever dates, metric or slice are shown."""

    feeds: list[FeedState]  # Rows without ids bring their labels, so they have only the first feed.
    incidents: list[Incident]  # As `open_incidents` gives them.
    last_check: datetime | None


def read_overview(store: Store, options: AlertOptions, now: int | None = None) -> Overview:
    """Return the overview as of the tick `now`, or else of the clock. It judges the feeds as a check does."""
    now = times.ticks_ago(0) if now is None else now
    with store.database.reading() as session:
        layout, last_check = store.layout_in(session), records.last_check(session)
        feeds = []
        if oldest := next(iter(recent_histories(store, session, now).values()), None):
            feeds = _feed_states(Feeds(checked_windows(oldest, options, now, may_pin=False)[0], now))
        checked = None if last_check is None else layout.grid.to_datetime(last_check)
        return Overview(feeds, open_incidents(store, session), checked)


def open_incidents(store: Store, session: Session) -> list[Incident]:
    """Return the open incidents. Those that no one has acknowledged come first, and the newest lead.

    Those that one check opened keep its order, in which the strongest finding comes first.
    """
    incidents = records.select_incidents(session, store.layout_in(session), IS_OPEN)
    return sorted(
        incidents, key=lambda incident: (incident.acknowledged is not None, -incident.opened.timestamp())
    )


def _feed_states(feeds: Feeds) -> list[FeedState]:
    def state(name: _FeedName, health: FeedHealth, newest: int | None, by_pane: dict[int, int]) -> FeedState:
        start_of, stop = feeds.windows.task.grid.start_datetime, feeds.windows.stop
        counts, indexes = feeds.by_window(by_pane), () if name == "join" else range(stop - _WINDOWS, stop)
        return FeedState(
            name,
            "failing" if health.finding else "ok" if health.is_healthy else "unknown",
            None if newest is None else feeds.pane_grid.to_datetime(newest),
            health.finding,
            [(start_of(index), counts[index]) for index in indexes],
        )

    health = feed_health(feeds)
    of_predictions = health["volume"] if health["volume"].finding else health["predictions_stalled"]
    states = [state("predictions", of_predictions, feeds.newest_prediction, feeds.predictions_by_pane)]
    if feeds.newest_label is not None or any(pane.id_rows for pane in feeds.panes):
        states.append(state("labels", health["labels_stalled"], feeds.newest_label, feeds.labels_by_pane))
        of_join = UNKNOWN if feeds.newest_label is None else health["join"]
        states.append(state("join", of_join, None, {}))
    return states
