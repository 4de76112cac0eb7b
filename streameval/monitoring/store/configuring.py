"""Creates a monitor with its settings, and changes those later."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sqlalchemy as sa

from streameval._text import join_with_and, show
from streameval.errors import Error, InputError, message_of
from streameval.inputs import settings
from streameval.monitoring.store import batches, constraints, join, reading, schema, validation
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.joined_rows import decode_scores, score_column
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.locations import Location, database_at
from streameval.monitoring.store.panes import HAS_ITS_ROWS, in_runs, period_of, select_panes
from streameval.monitoring.store.refreshing import refresh_cache
from streameval.monitoring.store.schema import panes
from streameval.monitoring.store.settling import reopen_young_panes, wait_ticks
from streameval.monitoring.store.store import Store

_ROWS_PER_CHECK = 200_000
_HAS_STATE = panes.c.state_count > 0
_JOIN_IS_FINAL = ~HAS_ITS_ROWS & _HAS_STATE & (panes.c.id_rows > 0)
# The panes to which a change of each setting cannot apply, since they lack the rows for it.
_OBSTACLES = {
    "template": _HAS_STATE,
    "by": _HAS_STATE,
    "cross": _HAS_STATE,
    "ttl": _JOIN_IS_FINAL,
    "default_label": _JOIN_IS_FINAL,
}


def create(location: Location, layout: Layout) -> None:
    """Make an empty monitor."""
    of_default_label = _check_default_label(layout)

    def initialize(session: Session) -> None:
        layout.write(session)
        validation.record(session, layout, of_default_label)

    database = database_at(location)
    try:
        database.create(initialize)
    finally:
        database.close()


def configure(store: Store, changes: Mapping[str, Any]) -> None:
    """Change some arguments of `Layout.from_settings`, and rebuild the cache. An error changes nothing."""
    with store.database.writing() as session:
        old = store.layout_in(session)
        new = Layout.from_settings(**{"template": old.inner, **old.settings, **changes})
        _check_default_label(new)
        changed = [name for name, value in new.settings.items() if value != old.settings[name]]
        if new.stored["template"] != old.stored["template"]:
            changed.append("template")
        for name in changed:
            _require_rows_for(session, old, name)
        new.write(session)
        if wait_ticks(session, new) > wait_ticks(session, old):
            reopen_young_panes(session, new)
        if "template" in changed:
            _require_that_rows_fit(session, old, new)
        elif {"by", "cross", "max_slices", "default_label"} & {*changed}:
            constraints.rebuild(session, new, old)
        if not changed or _OBSTACLES.keys() & changed:
            session.execute(schema.states.delete().where(schema.states.c.role == "cache"))
            session.execute(schema.joined_rows.delete())
            session.execute(panes.update().values(revision=session.take_ticks()))
    refresh_cache(store, is_urgent=True)


def _check_default_label(layout: Layout) -> validation.Constraints:
    """Return the constraints that the default label brings, or raise if it is not a valid label."""
    if (label := layout.default_label) is None:
        return validation.Constraints()
    layout.require_ids()
    try:
        return batches.read_labels(layout, ids="id", y_true=label, time=None).constraints
    except InputError:
        expected = "a whole number" if layout.is_regression else "one of the template's labels"
        raise settings.setting_error("default_label", label, expected) from None


def _require_rows_for(session: Session, layout: Layout, setting: str) -> None:
    """Raise if some panes have a state and no rows, so that a change of this setting cannot apply to them."""
    if setting in _OBSTACLES and (
        numbers := session.column(sa.select(panes.c.pane).where(_OBSTACLES[setting]))
    ):
        raise InputError(
            f"A change of {setting} cannot apply to the panes {period_of(layout, numbers)}, since only their "
            "states are left. They were compacted, or were added as states.\n"
            "Delete those dates first, or make a new monitor."
        )


def _require_that_rows_fit(session: Session, old: Layout, new: Layout) -> None:
    """Raise unless a new template takes every stored row, and record their constraints under it."""
    with_rows = select_panes(session, HAS_ITS_ROWS)
    texts = constraints.stored_classes(session, old)
    has_rows = with_rows or session.rows(sa.select(schema.labels.c.id).limit(1))
    if has_rows and _form_of_rows(old) != _form_of_rows(new):
        kinds = join_with_and([show(type(layout.evaluator).__name__) for layout in (old, new)])
        raise InputError(
            f"The old and the new template ({kinds}) take different scores or classes.\n"
            "Make a new monitor for another kind of model."
        )
    try:
        if texts:
            label_of = validation.labels_by_text(session, old)
            batches.read_labels(new, ids=texts, y_true=[*map(label_of.get, texts)], time=None)
        constraints.rebuild(session, new, old)
        if new.takes_ids:
            _check_uncounted_predictions(session, new)
        for run in in_runs(with_rows, _ROWS_PER_CHECK):
            for _ in reading.read_panes(session, new, run):
                pass
    except (Error, TypeError) as error:
        if isinstance(error, OSError):
            raise
        problem = message_of(error).partition("\n")[0]
        raise InputError(
            f"The new template refuses a stored row: {problem}\nChoose another template, or delete such rows."
        ) from error


def _form_of_rows(layout: Layout) -> object:
    """Return a value that two templates share if their rows are stored alike."""
    return layout.takes_ids and (layout.is_regression, [*layout.reader.schema.columns])


def _check_uncounted_predictions(session: Session, layout: Layout) -> None:
    """Raise if a later read would refuse a prediction that has no label yet, or that repeats an id."""
    if session.facts.get("has_units") and not layout.spec.has_intervals:
        raise InputError("the predictions have units, which need intervals.")
    repeats = sa.select(score_column(layout, schema.predictions)).where(~join.COUNTS)
    for (stored,) in reading.column_chunks(session, layout, repeats):
        scores = decode_scores(layout, stored)
        layout.reader.read((np.full(len(scores), layout.reader.schema.example[0]), scores, None))
