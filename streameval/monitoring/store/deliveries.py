"""Records when predictions and labels come, so that a check can tell a stalled feed from a slow one."""

from typing import Literal

import numpy as np
import sqlalchemy as sa

from streameval._types import Array
from streameval.inputs.times import DAY, ticks_ago
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.join import BACKFILL_AGE
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import UNDATED, label_counts

Feed = Literal["predictions", "labels"]
_REMEMBERED_DAYS = 70  # This holds two deliveries of a monthly feed.
_MAX_LAG = 35 * DAY
_ADD_TO_COUNT = (
    label_counts.update()
    .where(label_counts.c.pane == sa.bindparam("number"))
    .values(labels=label_counts.c.labels + sa.bindparam("more"))
)


def record_delivery(session: Session, feed: Feed, newest: int) -> None:
    """Note that a feed has brought rows up to the tick `newest`, and how far behind the clock it was."""
    now, known = ticks_ago(0), session.facts.get(f"{feed}_feed")
    newest, lags = min(newest, now), {}
    if known is not None:
        if newest <= known["newest"]:
            return
        lags = {day: lag for day, lag in known["lags"].items() if int(day) > now // DAY - _REMEMBERED_DAYS}
        is_backfill = newest - known["newest"] > 2 * (now - known["at"])
        if not is_backfill and (lag := now - known["newest"]) <= _MAX_LAG:
            lags[str(now // DAY)] = max(lag, lags.get(str(now // DAY), 0))
    session.facts[f"{feed}_feed"] = {"newest": newest, "at": now, "lags": lags}


def usual_lag(session: Session, feed: Feed) -> int:
    """Return how far a feed falls behind the clock between deliveries. One outage does not count."""
    lags = sorted(session.facts.get(f"{feed}_feed", {}).get("lags", {}).values())
    return int(lags[-2]) if len(lags) > 1 else 0


def undated_label_time(session: Session) -> int | None:
    """Return the tick that stands for the time of an undated label that arrives now, if any prediction has.

    That is the present. But in a backfill the clock says nothing, so it is the newest prediction's time.
    """
    now, newest = ticks_ago(0), session.facts.get("newest_time")
    return now if newest is not None and now - newest <= BACKFILL_AGE else newest


def record_labels(session: Session, layout: Layout, label_times: Array) -> None:
    """Add new labels to the table `label_counts`, by the time at which each became known."""
    now, if_undated = ticks_ago(0), undated_label_time(session)
    known_at = np.sort(
        np.where(label_times == UNDATED, now if if_undated is None else if_undated, label_times.clip(max=now))
    )
    numbers, counts = np.unique(layout.grid.indexes(known_at), return_counts=True)
    newest, revision = known_at[counts.cumsum() - 1], session.take_ticks()
    query = sa.select(*label_counts.c["pane", "newest"]).where(
        session.is_in(label_counts.c.pane, numbers.tolist())
    )
    stored: dict[int, int] = dict(map(tuple, session.rows(query)))
    is_new = ~np.isin(numbers, list(stored))
    if stored:
        rows = zip(*(column[~is_new].tolist() for column in (numbers, counts, newest)), strict=True)
        changes = [
            {"number": number, "more": count, "newest": max(tick, stored[number]), "revision": revision}
            for number, count, tick in rows
        ]
        session.execute(_ADD_TO_COUNT, changes)
    columns = {"pane": numbers[is_new], "labels": counts[is_new], "newest": newest[is_new]}
    session.insert_columns(label_counts, {**columns, "revision": revision})
    record_delivery(session, "labels", int(known_at[-1]))
