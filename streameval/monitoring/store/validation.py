"""Checks new rows against the slices, labels and units that a monitor already holds, and records theirs.

The checks run when the rows arrive, so that a read never has to refuse one.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from streameval._sentences import POS_LABEL, Sentence, Setting
from streameval._text import show, show_all
from streameval._types import Label
from streameval.core.task import AnyTask, TaskState
from streameval.core.user_adapter import schema_of
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.slices import SliceKey, component_slices
from streameval.inputs.units import all_or_no_units
from streameval.monitoring.store import schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout

Position = tuple[int, ...]  # A row's index in the caller's batch, for errors. It is () for a single row.
_SLICES_PER_QUERY = 500


class Constraints(NamedTuple):
    """What some rows hold that could make the monitor refuse them, or refuse later rows."""

    slices: Mapping[SliceKey, Position] = {}  # Each slice, with its first row.
    negatives: Mapping[
        Label, Position
    ] = {}  # The labels that the settings do not name, with their first rows.
    has_units: bool | None = None  # None means unknown.


def constraints_of(task: AnyTask, state: TaskState) -> Constraints:
    """Return the constraints of a state, apart from its slices."""
    of_task = task.constraints(state)
    negatives = task.negative_labels(of_task) if task.schema.learns_negative else ()
    return Constraints(negatives=dict.fromkeys(negatives, ()), has_units=task.has_units(of_task))


def record(session: Session, layout: Layout, constraints: Constraints) -> None:
    """Record the constraints of new rows, or raise if they do not fit with those recorded before."""
    _record_negative_label(session, layout, constraints.negatives)
    stored = session.facts.get("has_units")
    has_units = all_or_no_units([None if stored is None else bool(stored), constraints.has_units], InputError)
    session.facts["has_units"] = has_units
    _record_slices(session, layout, constraints.slices)


def labels_by_text(session: Session, layout: Layout) -> dict[str, Label]:
    """Return every class that a stored row may have, by the text that is stored. A regression has none."""
    labels = [*layout.reader.schema.labels, session.facts.get("negative")]
    return {str(label): label for label in labels if label is not None}


def slice_digest(key: SliceKey) -> bytes:
    return hashlib.blake2b(json.dumps(key).encode(), digest_size=16).digest()


def slice_value_text(value: object) -> str | None:
    """Return a slice value as text that is the same whether it came from a CSV, JSON or Python.

    >>> [slice_value_text(value) for value in (7, "7", True, "TRUE", "", None)]
    ['7', '7', 'true', 'true', None, None]
    """
    text = "" if value is None else str(value)
    return text.lower() if text.lower() in ("true", "false") else text or None


def slice_key_as_text(key: SliceKey) -> SliceKey:
    """Return a slice's key with its value, or its pair of values, as text."""
    column, value = key
    return column, tuple(map(slice_value_text, value)) if type(column) is tuple else slice_value_text(value)


def _record_slices(session: Session, layout: Layout, first_rows: Mapping[SliceKey, Position]) -> None:
    """Record a batch's slices, or raise if the monitor would have more than `max_slices`."""
    new = {slice_digest(key): key for key in first_rows}
    digests, column = list(new), schema.slices.c.digest
    for start in range(0, len(digests), _SLICES_PER_QUERY):
        is_wanted = column.in_(digests[start : start + _SLICES_PER_QUERY])
        for digest in session.column(sa.select(column).where(is_wanted)):
            del new[digest]
    if not new:
        return
    available = max(layout.max_slices - session.count(schema.slices), 0)
    if len(new) > available:
        key = sorted(new.values(), key=first_rows.__getitem__)[available]
        raise too_many_slices_error(layout, key, first_rows[key])
    session.insert_columns(schema.slices, {"digest": np.array([*new], object)})


def too_many_slices_error(layout: Layout, key: SliceKey, position: Position) -> InputError:
    problem = f"one slice more than this monitor may hold ({layout.max_slices:,})"
    remedy = Sentence("Group rare values into one, or configure a higher ", Setting("max_slices"), ".")
    if layout.cross:
        remedy += " Each pair of values counts as a slice."
    return bad_value(Fault("by", position, problem, remedy, *component_slices(key)[-1]))


def require_slice_columns(layout: Layout, found: Iterable[object], expected: Iterable[object]) -> None:
    """Raise unless a batch is sliced by exactly the expected columns."""
    if set(found) == set(expected):
        return
    given, wanted = (show_all(sorted(set(names), key=str)) or "no column" for names in (found, expected))
    remedy = "Give every row just those."
    if layout.by:
        remedy += " None stands for a missing value."
    raise bad_value(Fault("by", (), f"slices these rows by {given}, and the monitor has {wanted}", remedy))


def _record_negative_label(session: Session, layout: Layout, first_rows: Mapping[Label, Position]) -> None:
    """Record the first label other than `pos_label` as the negative one, and raise for any third label."""
    for label, position in first_rows.items():
        negative = session.facts.get("negative")
        if negative not in (None, label):
            problem: str = Sentence("a third label after ", POS_LABEL, f" and {show(negative)}")
        elif str(label) in map(str, schema_of(layout.inner).labels):  # Labels are stored as text.
            problem = "which differs from a label of the template only in its type"
        else:
            session.facts["negative"] = label
            continue
        raise bad_value(Fault("y_true", position, problem, "Check its spelling and type.", value=label))
