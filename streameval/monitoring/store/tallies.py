"""Counts each pane's predictions and labels, and keeps those counts so that a status need not read rows."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from streameval.inputs.times import DAY
from streameval.monitoring.store import join, schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import (
    HAS_ITS_ROWS,
    Pane,
    in_panes,
    in_runs,
    select_panes,
    update_panes,
)
from streameval.monitoring.store.schema import UNDATED, predictions

IS_OUTDATED = (
    HAS_ITS_ROWS & (schema.panes.c.id_rows > 0) & (schema.panes.c.tallied_revision != schema.panes.c.revision)
)
_ROWS_PER_QUERY = 1 << 20


@dataclass
class Tally:
    """The counts of one pane's predictions that have ids. Its newest times leave out those in the future."""

    predictions: int = 0  # Each id counts once.
    labelled: int = 0
    overdue: int = 0  # The labels that are dated after `ttl`.
    newest_prediction: int | None = None
    newest_label: int | None = None  # An undated label takes its prediction's time.
    delays: Counter[int] = field(default_factory=Counter)  # The dated labels, by the days that they took.


def outdated_tallies(session: Session, layout: Layout, *conditions: join.Expression) -> dict[Pane, Tally]:
    """Return the tallies of the panes that meet these conditions, and whose stored ones are outdated."""
    tallies: dict[Pane, Tally] = {}
    for panes in in_runs(select_panes(session, IS_OUTDATED, *conditions), _ROWS_PER_QUERY):
        tallies |= _count(session, layout, panes)
    return tallies


def store_tallies(session: Session, tallies: dict[Pane, Tally]) -> None:
    """Store tallies under the revisions at which they were taken, so that a later write outdates them.

    No rows may have been removed since, as that gives some panes a final tally.
    """
    changes = {
        (pane.model, pane.number): vars(tally)
        | {"delays": json.dumps([*tally.delays.items()]), "tallied_revision": pane.revision}
        for pane, tally in tallies.items()
    }
    update_panes(session, changes)


def latest(*ticks: int | None) -> int | None:
    return max((tick for tick in ticks if tick is not None), default=None)


def _count(session: Session, layout: Layout, panes: Sequence[Pane]) -> dict[Pane, Tally]:
    overdue = sa.literal_column("0") if layout.ttl is None else join.OVERDUE_LABELS
    rows = (
        sa.select(
            *predictions.c["pane", "time"], join.LABEL_TIME.label("label_time"), overdue.label("overdue")
        )
        .select_from(join.ROWS)
        .where(in_panes(session, schema.panes, panes), predictions.c.id.is_not(None), join.COUNTS)
        .offset(0)  # This keeps the database from looking the label up again for each use of it below.
        .subquery()
    )
    time, label_time, limit = rows.c.time, rows.c.label_time, latest_plausible_tick()
    known_at = sa.case((label_time == UNDATED, time), else_=label_time)
    is_dated = (label_time != UNDATED) & (label_time <= limit)
    delays = sa.select(
        rows.c.pane,
        sa.case(
            (~is_dated, None), (label_time > time, (label_time - time + (DAY - 1)) // DAY), (is_dated, 0)
        ).label("days"),
        label_time,
        rows.c.overdue,
        sa.case((time <= limit, time)).label("time"),
        sa.case((known_at <= limit, known_at)).label("known_at"),
    ).subquery()
    totals = sa.func.count(), sa.func.count(delays.c.label_time), sa.func.sum(delays.c.overdue)
    newest = sa.func.max(delays.c.time), sa.func.max(delays.c.known_at)
    query = sa.select(*delays.c["pane", "days"], *totals, *newest).group_by(*delays.c["pane", "days"])

    tallies = {pane.number: Tally() for pane in panes}
    for number, days, count, labelled, overdue_count, newest_prediction, newest_label in session.rows(query):
        tally = tallies[number]
        tally.predictions += count
        tally.labelled += labelled
        tally.overdue += int(overdue_count)
        tally.newest_prediction = latest(tally.newest_prediction, newest_prediction)
        tally.newest_label = latest(tally.newest_label, newest_label)
        if days is not None:
            tally.delays[days] += count
    return {pane: tallies[pane.number] for pane in panes}
