"""Checks the arguments of `Monitor.delete`, and deletes what they name in one transaction."""

import os
from typing import Any

import sqlalchemy as sa

from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.monitoring.store import batches, incidents, queries, removal, schema, sources, versions
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import labels, predictions, set_apart
from streameval.monitoring.store.status import MIGRATED_COUNTS
from streameval.monitoring.store.store import Store

_IDS_PER_STEP = 100_000


def delete(
    store: Store, ids: Any, source: Any, start: Any, end: Any, model_version: object
) -> dict[str, int]:
    """Do the work of `Monitor.delete`."""
    ways = [ids is not None, source is not None, start is not None or end is not None]
    if sum(ways) > 1 or not (any(ways) or model_version is not None):
        raise InputError(
            "It is not clear what to delete.\nName either ids, a source, a span of time or a model version."
        )
    with store.database.writing() as session:
        layout = store.layout_in(session)
        model = None if model_version is None else versions.number_to_read(session, model_version)
        if ids is not None:
            counts = _delete_ids(
                session, layout, batches.read_ids_as_text("ids", ids).reshape(-1).tolist(), model
            )
        elif source is not None:
            name = os.fspath(source) if isinstance(source, os.PathLike) else source
            if not isinstance(name, str) or not batches.is_storable(name):
                raise settings.setting_error("source", source, "the path of a file, or the name of a state")
            counts = sources.delete_source(session, layout, name, model)
        else:
            first, stop = queries.pane_span(layout, start, end)
            counts = {"predictions": removal.delete_span(session, layout, first, stop, model), "labels": 0}
            if model is not None and not any(ways):
                _forget_version(session, model, versions.version_name(model_version))
        session.take_ticks()  # Pages are cached until the clock moves.
    store.database.vacuum()
    return counts


def _forget_version(session: Session, model: int, name: str) -> None:
    """Delete what is left of a version whose rows are gone. Its incidents stay, as resolved ones."""
    for table in (schema.models, schema.pins, schema.row_hashes):
        session.execute(table.delete().where(table.c.model == model))
    for table in (schema.metric_history, schema.metric_windows):
        session.execute(table.delete().where(table.c.model_version == name))
    sources.mark_deleted(session, schema.sources.c.model == model)
    reason = "its version of the model was deleted"
    incidents.withdraw(session, schema.incidents.c.model_version == name, reason, times.ticks_ago(0))
    if model == 0:  # The next version to come may get this number.
        session.facts |= dict.fromkeys(MIGRATED_COUNTS, 0)


def _delete_ids(session: Session, layout: Layout, ids: list[str], model: int | None) -> dict[str, int]:
    def are_named(table: sa.Table, some_ids: list[str]) -> sa.ColumnElement[bool]:
        return session.is_in(table.c.id, some_ids) & (sa.true() if model is None else table.c.model == model)

    counts = {"predictions": 0, "labels": 0}
    for start in range(0, len(ids), _IDS_PER_STEP):
        some_ids = ids[start : start + _IDS_PER_STEP]
        if model is None:
            counts["labels"] += removal.delete_labels(session, are_named(labels, some_ids))
        counts["predictions"] += removal.delete_predictions(session, layout, are_named(predictions, some_ids))
        session.execute(set_apart.delete().where(are_named(set_apart, some_ids)))
    return counts
