"""What new rows must fit, given those before. It is checked as they come, so settling refuses nothing."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from streameval._sentences import POS_LABEL, Sentence
from streameval._text import show, show_all
from streameval._types import Label
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.slices import SliceKey, members
from streameval.inputs.units import all_or_no_units
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout

LONGEST_TEXT = 1000  # Of an id, a unit, a label or a slice value.
Position = tuple[int, ...]


def value_text(value: Any) -> str | None:
    """A slice value, in the one spelling that a CSV's, JSON's and Python's share.

    >>> [value_text(own) for own in (7, "7", True, "TRUE", "", None)]
    ['7', '7', 'true', 'true', None, None]
    """
    text = "" if value is None else str(value)
    return text.lower() if text.lower() in ("true", "false") else text or None


def key_text(key: SliceKey) -> SliceKey:
    return key[0], tuple(map(value_text, key[1])) if type(key[0]) is tuple else value_text(key[1])


def admit_slices(session: Session, layout: Layout, keys: Mapping[SliceKey, Position], pane: int) -> None:
    """`keys` has the first row of each. `pane` is the newest that may hold them."""
    named = {json.dumps(key): key for key in keys}
    session.executemany(
        "UPDATE slices SET pane = ? WHERE slice = ? AND pane < ?", ((pane, own, pane) for own in named)
    )
    if new := [
        key for own, key in named.items() if session.one("SELECT 1 FROM slices WHERE slice = ?", own) is None
    ]:
        if len(new) > (room := max(layout.max_slices - session.one("SELECT count(*) FROM slices"), 0)):
            raise one_slice_too_many(layout, key := sorted(new, key=keys.__getitem__)[room], keys[key])
        session.executemany("INSERT INTO slices VALUES (?, ?)", ((json.dumps(own), pane) for own in new))


def one_slice_too_many(layout: Layout, key: SliceKey, position: Position) -> InputError:
    problem = f"one slice more than this monitor may hold ({layout.max_slices:,})"
    remedy = "Group rare values into one." + " Each pair of values counts as a slice." * layout.cross
    return bad_value(Fault("by", position, problem, remedy, *members(key)[-1]))


def require_columns(layout: Layout, given: Iterable[Any], wanted: Iterable[Any]) -> None:
    if set(given) != set(wanted):
        found, own = (show_all(sorted(own, key=str)) or "no column" for own in (set(given), set(wanted)))
        remedy = "Give every row just those." + " None stands for a missing value." * bool(layout.by)
        raise bad_value(Fault("by", (), f"slices these rows by {found}, and the monitor has {own}", remedy))


def admit_negatives(session: Session, labels: Mapping[Label, Position]) -> None:
    """Beside pos_label, a monitor takes one label: the first that comes."""
    for label, position in labels.items():
        if (known := session.fact("negative")) is None:
            session.record("negative", label)
        elif known != label:
            problem = Sentence("a third label after ", POS_LABEL, f" and {show(known)}")
            raise bad_value(Fault("y_true", position, problem, "Check its spelling and type.", value=label))


def admit_units(session: Session, has_units: bool | None) -> None:
    known = session.fact("has_units")
    all_or_no_units([None if known is None else bool(known), has_units], InputError)
    if known is None and has_units is not None:
        session.record("has_units", has_units)
