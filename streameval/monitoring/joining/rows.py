"""Splits the arguments of a `LabelJoiner` call into rows of Python values, which can wait and be saved."""

from itertools import count, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval._text import pluralize, show
from streameval._types import Array, Label
from streameval.errors import InputError
from streameval.inputs.arrays import SCALAR_TYPES, is_missing, to_array
from streameval.inputs.labels import as_label, differ_only_in_type
from streameval.inputs.slices import SliceKey, read_by

# One row's label or score. It is a list if the row has one for each class.
Value: TypeAlias = "str | float | list[Value] | None"
RowSlices: TypeAlias = tuple[SliceKey, ...]  # The column and value of each slice that a row is in.

# The stages of an id, whose numbers are stored. In the first two, a prediction or a label waits. In the last
# two, the id is remembered only so that a repeat can be recognized.
PREDICTED, LABELLED, JOINED, DEFAULTED = range(4)
SERIALS = count()  # Only the order of these numbers matters, so all joiners share them.


class Entry(NamedTuple):
    """A prediction, a label, or an id that is remembered. Entries sort from the oldest to the newest."""

    time: int  # The entry times out `ttl` after this, in microseconds since 1970.
    serial: int  # It breaks ties by the order of arrival.
    id: str
    stage: int
    value: Value = None  # A score or a label. Once joined, it is the label, or None if that was not saved.
    by: RowSlices = ()


Pair: TypeAlias = tuple[Entry, Value]  # A prediction and its label.


def position_in(batch: list[Entry], row: Entry) -> tuple[int, ...]:
    """Return a row's index in its batch, for an error. The only row of a call needs none."""
    return (batch.index(row),) if len(batch) > 1 else ()


def contradicts(label: Value, first: Value) -> bool:
    """Return whether a second label says something other than the first. A missing one says nothing.

    >>> [contradicts(label, 1) for label in (1.0, True, "1", [1], None, 0)]
    [False, False, False, False, False, True]
    """
    if label == first or is_missing(label):
        return False
    if isinstance(label, list) or isinstance(first, list):
        labels, firsts = (value if isinstance(value, list) else [value] for value in (label, first))
        return len(labels) != len(firsts) or any(map(contradicts, labels, firsts))
    return not differ_only_in_type(as_label(label), as_label(first))


def entries_of(stage: int, ids: list[Label], values: list[Value], ticks: Array, by: Any) -> list[Entry]:
    """Return the rows of one call. Their ids are text, so that 7 meets "7" as it does in a monitor."""
    times = ticks.tolist() if ticks.ndim else [int(ticks)] * len(ids)
    _require_one_per_id("time", len(times), "value", len(ids))
    return [*map(Entry, times, SERIALS, map(str, ids), repeat(stage), values, _slices_by_row(by, len(ids)))]


def _require_one_per_id(argument: str, count: int, noun: str, id_count: int) -> None:
    if count != id_count:
        raise InputError(
            f"{argument} has {pluralize(count, noun)}, for {pluralize(id_count, 'id')}.\nPass one per id."
        )


def values_by_row(data: Any, argument: str, row_count: int | None) -> list[Value]:
    """Return the label or score of each row. `row_count` is None if the caller passed a single row."""
    if row_count is None and type(data) in SCALAR_TYPES:
        return [data]
    array = to_array(data, argument)
    if row_count is not None:
        array = np.atleast_1d(array)
        _require_one_per_id(argument, len(array), "row", row_count)
    elif array.shape != (1,):  # A list of one value is a batch of one row already.
        array = array[None]
    values: list[Value] = array.tolist()
    return values if array.dtype.kind in "biuf" else [_to_python(value, argument) for value in values]


def _slices_by_row(by: Any, row_count: int) -> list[RowSlices]:
    """Return the slices of each row. Equal rows share one tuple, which saves memory while they wait."""
    columns = []
    for name, column in read_by(by).items():
        if column.codes.ndim:
            column = column.without_unused()
            _require_one_per_id(f"by[{name!r}]", len(column), "value", row_count)
        keys = [(name, value) for value in column.values]
        codes = column.codes.tolist() if column.codes.ndim else repeat(0, row_count)
        columns.append(map(keys.__getitem__, codes))
    if not columns:
        return [()] * row_count
    shared: dict[RowSlices, RowSlices] = {}
    return [shared.setdefault(slices, slices) for slices in zip(*columns, strict=True)]


def _to_python(value: Any, argument: str) -> Value:
    """Convert an element of an object array to text, a number, a list of those, or None if it is missing."""
    if type(value) in SCALAR_TYPES:
        return value  # type: ignore[no-any-return]
    if type(value) is list:
        return [_to_python(item, argument) for item in value]
    if is_missing(value):
        return None
    try:
        return float(value) if (label := as_label(value)) is None else label
    except (TypeError, ValueError):
        raise InputError(f"{argument} holds {show(value)}.\nPass numbers or text.") from None
