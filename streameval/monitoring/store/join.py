"""The SQL that says which prediction of an id counts, and with which label.

Every result and the view `scored_rows` are built from these expressions, so they cannot disagree.
"""

from typing import Any

import sqlalchemy as sa

from streameval.inputs.times import DAY, SECOND
from streameval.monitoring.store.schema import UNDATED, labels, models, monitor, panes, predictions, sources

Expression = sa.ColumnElement[Any]
BACKFILL_AGE = 2 * DAY  # A prediction that was older than this when it arrived was backfilled.
OWN_LABEL_AGE = UNDATED  # This is less than any other.


def _setting(name: str) -> Expression:
    return sa.select(monitor.c[name]).correlate(None).scalar_subquery()


_DEADLINE = panes.c.stop + _setting("ttl")
_same_id = predictions.alias("same_id")
_EARLIEST_TIME = sa.select(sa.func.min(_same_id.c.time)).where(
    _same_id.c.id == predictions.c.id, _same_id.c.model == predictions.c.model
)

ROWS = panes.join(predictions, (predictions.c.pane == panes.c.pane) & (predictions.c.model == panes.c.model))
# Of one id's predictions from one version of the model, only the earliest counts.
COUNTS = predictions.c.id.is_(None) | (
    predictions.c.time == _EARLIEST_TIME.correlate(predictions).scalar_subquery()
)
IS_PROVISIONAL = (panes.c.stage == "open") & (panes.c.id_rows > 0)


# How long after its prediction a label became known. It is NULL if that cannot be told.
_LABEL_AGE = sa.case(
    (labels.c.time != UNDATED, labels.c.time - predictions.c.time),
    (predictions.c.arrived - predictions.c.time <= BACKFILL_AGE, labels.c.arrived - predictions.c.time),
)


_IS_COUNTING_LABEL = (labels.c.id == predictions.c.id) & (labels.c.time <= _DEADLINE)
_WINNER_FIRST = (
    labels.c.time.desc(),
    labels.c.label.is_distinct_from(_setting("default_label")).desc(),
    sa.case((labels.c.time == UNDATED, labels.c.arrived), else_=0).desc(),
    labels.c.number.desc().nulls_first(),
    labels.c.label.desc(),
)


def _of_winning_label(column: Expression) -> Expression:
    """Return a column of the label that counts for a prediction, or NULL if none does."""
    query = sa.select(column).where(_IS_COUNTING_LABEL).order_by(*_WINNER_FIRST).limit(1)
    return query.correlate(predictions, panes).scalar_subquery()


def with_every_label(*columns: Expression) -> sa.Select[Any]:
    """Return a query with a row for each label of each prediction, with the winning label first.

    Its columns are `arrived`, which tells the predictions apart, the label, its age, and then `columns`. A
    prediction without a label has one row, and a row that came with its label has `OWN_LABEL_AGE`.
    """
    label = sa.func.coalesce(predictions.c.label, labels.c.label)
    age = sa.case((predictions.c.label.is_not(None), OWN_LABEL_AGE), else_=_LABEL_AGE)
    return (
        sa.select(predictions.c.arrived, label, age, *columns)
        .select_from(ROWS.outerjoin(labels, _IS_COUNTING_LABEL))
        .order_by(panes.c.pane, predictions.c.arrived, *_WINNER_FIRST)
    )


LABEL = sa.func.coalesce(predictions.c.label, _of_winning_label(labels.c.label), _setting("default_label"))
LABEL_TIME = _of_winning_label(labels.c.time)
OVERDUE_LABELS = (
    sa.select(sa.func.count())
    .where(labels.c.id == predictions.c.id, labels.c.time > _DEADLINE)
    .correlate(predictions, panes)
    .scalar_subquery()
)


def scored_rows() -> sa.Select[Any]:
    """Return the query of the view `scored_rows`, which docs/reference/monitor-rules.md describes."""
    source_name = sa.select(sources.c.name).where(sources.c.source == predictions.c.source)
    is_skipped = sa.and_(*(column.is_(None) for column in predictions.c["score", "scores", "arguments"]))
    is_ignored = sa.func.coalesce(_setting("ignored_label") == LABEL, sa.false())
    return (
        sa.select(
            predictions.c.id,
            models.c.name.label("model_version"),
            _seconds(predictions.c.time).label("time"),
            *predictions.c["score", "scores"],
            LABEL.label("label"),
            _seconds(sa.func.nullif(LABEL_TIME, UNDATED)).label("label_time"),
            *predictions.c["weight", "unit", "slices", "arguments"],
            IS_PROVISIONAL.label("provisional"),
            source_name.scalar_subquery().label("source"),
            _seconds(predictions.c.arrived).label("arrived"),
        )
        .select_from(ROWS.join(models, models.c.model == panes.c.model))
        .where(COUNTS, ~is_skipped, ~is_ignored)
    )


def _seconds(ticks: Expression) -> Expression:
    return sa.cast(ticks, sa.Double).op("/")(SECOND)
