"""Forgets the slices, labels and units of deleted rows, so that those cannot get new rows refused."""

import json

import sqlalchemy as sa

from streameval.errors import InputError
from streameval.monitoring.store import schema, validation
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import labels, predictions
from streameval.monitoring.store.states import IS_RECORD, load_states
from streameval.monitoring.store.validation import Constraints


def register(session: Session, layout: Layout, *constraints: Constraints) -> None:
    """Record the constraints of one batch of new rows, or raise if they do not fit with the stored rows."""

    def register_all() -> None:
        for each in constraints:
            validation.record(session, layout, each)

    try:
        register_all()
    except InputError:
        # Rebuilding reads every row, so it waits until it could make a difference.
        if not are_outdated(session):
            raise
        rebuild(session, layout, layout)
        register_all()


def are_outdated(session: Session) -> bool:
    """Return whether the recorded constraints may include those of rows that are gone."""
    return bool(session.facts.get("last_deletion", 0) > session.facts.get("last_rebuild", 0))


def stored_classes(session: Session, layout: Layout) -> list[str]:
    """Return the distinct labels as they are stored, or none if they are a regression's many numbers."""
    if layout.is_regression:
        return []
    texts = session.column(sa.union(sa.select(labels.c.label), sa.select(predictions.c.label)))
    return [text for text in texts if text is not None]


def rebuild(session: Session, layout: Layout, stored_layout: Layout) -> None:
    """Record the constraints of all the stored rows afresh under `layout`, or raise if they break them.

    The rows were stored under `stored_layout`.
    """
    negatives = {}
    if layout.takes_ids:
        label_of = validation.labels_by_text(session, stored_layout)
        texts = stored_classes(session, stored_layout)
        used = [] if layout.is_regression else [layout.default_label, *map(label_of.get, texts)]
        negatives = {
            label: () for label in used if label is not None and label not in layout.reader.schema.labels
        }
        units = session.rows(sa.select(predictions.c.unit).limit(1))
        session.facts |= {"negative": None, "has_units": units[0].unit is not None if units else None}
    elif not session.rows(sa.select(predictions.c.pane).limit(1)):
        session.facts |= {"negative": None, "has_units": None}
    session.facts["last_rebuild"] = session.take_ticks()
    session.execute(schema.slices.delete())
    validation.record(session, layout, Constraints(negatives=negatives))

    task = layout.slices_task
    for chunk in session.chunks(sa.select(predictions.c.slices).distinct()):
        rows = (json.loads(slices) for (slices,) in chunk)
        keys = {
            key: () for row in rows for key in task.slices_of((name, row.get(name)) for name in layout.by)
        }
        validation.record(session, layout, Constraints(slices=keys))
    for contents in load_states(session, layout, IS_RECORD):
        slices = dict.fromkeys(contents.labelled.slices.positions, ())
        validation.record(
            session, layout, validation.constraints_of(task, contents.labelled)._replace(slices=slices)
        )
