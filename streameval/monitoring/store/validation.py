"""Checks new rows against the slices, labels and units that a monitor already holds, and records theirs.

The checks run when the rows arrive, so that settling never has to refuse one.
"""

import json
from collections.abc import Iterable, Mapping

from streameval._sentences import POS_LABEL, Sentence
from streameval._text import show, show_all
from streameval._types import Label
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.slices import SliceKey, component_slices
from streameval.inputs.units import all_or_no_units
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout

Position = tuple[int, ...]  # A row's index in the caller's batch, for errors. It is () for a single row.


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


def register_slices(
    session: Session, layout: Layout, first_rows: Mapping[SliceKey, Position], newest_pane: int
) -> None:
    """Record a batch's slices, or raise if the monitor would have more than `max_slices`.

    A slice is stored with the newest pane that may hold it, and is forgotten when that pane is evicted.
    """
    keys = {json.dumps(key): key for key in first_rows}
    session.executemany(
        "UPDATE slices SET pane = ? WHERE slice = ? AND pane < ?",
        ((newest_pane, name, newest_pane) for name in keys),
    )
    new = [name for name in keys if session.scalar("SELECT 1 FROM slices WHERE slice = ?", name) is None]
    if not new:
        return
    available = max(layout.max_slices - session.scalar("SELECT count(*) FROM slices"), 0)
    if len(new) > available:
        key = sorted((keys[name] for name in new), key=first_rows.__getitem__)[available]
        raise too_many_slices_error(layout, key, first_rows[key])
    session.executemany("INSERT INTO slices VALUES (?, ?)", ((name, newest_pane) for name in new))


def too_many_slices_error(layout: Layout, key: SliceKey, position: Position) -> InputError:
    problem = f"one slice more than this monitor may hold ({layout.max_slices:,})"
    remedy = "Group rare values into one."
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


def register_negative_label(session: Session, first_rows: Mapping[Label, Position]) -> None:
    """Record the first label other than `pos_label` as the negative one, and raise for any third label."""
    for label, position in first_rows.items():
        if (negative := session.get_fact("negative")) is None:
            session.set_fact("negative", label)
        elif negative != label:
            problem = Sentence("a third label after ", POS_LABEL, f" and {show(negative)}")
            raise bad_value(Fault("y_true", position, problem, "Check its spelling and type.", value=label))


def register_has_units(session: Session, has_units: bool | None) -> None:
    """Record whether rows come with `unit`, or raise if earlier rows differed. None means unknown."""
    stored = session.get_fact("has_units")
    all_or_no_units([None if stored is None else bool(stored), has_units], InputError)
    if stored is None and has_units is not None:
        session.set_fact("has_units", has_units)
