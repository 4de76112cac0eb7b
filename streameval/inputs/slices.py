"""Reads `by`: for each column, its distinct values and a code per row."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from streameval._text import show
from streameval._types import Label
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import PLAIN, is_missing, to_array
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.labels import Labels, as_label
from streameval.inputs.rows import Categorical
from streameval.inputs.times import without_zone

# A column and its value. A crossed slice has two of each, in the order of the columns' names.
SliceKey: TypeAlias = tuple[Any, Any]
_NOT_A_VALUE = (
    "which is not a slice value",
    "Use text, whole numbers, booleans or dates. Group other numbers into ranges first.",
)


def members(key: SliceKey) -> tuple[SliceKey, ...]:
    """The one or two plain slices that its rows are in."""
    return tuple(zip(*key, strict=True)) if type(key[0]) is tuple else (key,)


def crossed(keys: Iterable[SliceKey]) -> list[SliceKey]:
    """The slices of a row that is in these: they, and each pair."""
    keys = sorted(keys, key=lambda key: key[0])
    return [*keys, *(((a, b), (one, other)) for (a, one), (b, other) in combinations(keys, 2))]


def slice_key(column: Any, value: Any) -> SliceKey:
    """As a `Sliced` holds it, whichever way round a pair is given."""
    if isinstance(column, str):
        return column, as_text(value) or value
    if not all(isinstance(own, tuple | list) and len(own) == 2 for own in (column, value)):
        raise InputError(
            f"There is no slice {show(column)}, {show(value)}.\nPass a column and a value, or two of each."
        )
    return crossed(map(slice_key, column, value))[-1]


def as_text(value: Any, *, in_utc: bool = False) -> str | None:
    """A date, a time, a period, a range or a UUID, in one spelling whatever held it. Anything else is None.

    >>> as_text(np.datetime64("2024-03-05T00:00")), as_text(datetime(2024, 3, 5, 14, tzinfo=UTC))
    ('2024-03-05', '2024-03-05 14:00:00+00:00')
    """
    if isinstance(value, np.datetime64) and not np.isnat(value):
        if np.datetime_data(value)[0] in "YM":
            return str(value)
        value = value.astype("M8[us]").item()
        value = value.replace(tzinfo=UTC) if in_utc else value
    if isinstance(value, datetime) and not is_missing(value):
        if value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat(" ")
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value).__name__ == "Interval":
        return range_text(value.left, value.right, value.closed_left, value.closed_right)
    is_text = isinstance(value, date) or type(value).__name__ in ("Period", "UUID")
    return str(value) if is_text and not is_missing(value) else None


def range_text(low: Any, high: Any, holds_low: bool, holds_high: bool) -> str:
    ends = (as_text(own) or str(own).removesuffix(".0") for own in (low, high))
    return f"{'(['[holds_low]}{', '.join(ends)}{')]'[holds_high]}"


def read_by(by: Any) -> dict[str, Categorical]:
    """Where one value stands for the whole batch, its code has the shape ()."""
    if not hasattr(by, "items") or (not isinstance(by, Mapping) and not hasattr(by, "columns")):
        raise InputError(f'by is {show(by)}.\nPass a dict of columns, such as by={{"country": countries}}.')
    if others := [name for name in by.keys() if not isinstance(name, str)]:  # noqa: SIM118
        raise InputError(f"by has the key {show(others[0])}.\nName each column with text.")
    return {str.__str__(name): _slicing(str.__str__(name), data) for name, data in by.items()}


def _slicing(name: str, data: Any) -> Categorical:
    if type(data) in PLAIN and type(data) is not float:
        return Categorical(np.zeros((), np.intp), [data])
    data, in_utc = without_zone(data)
    column = Column("by", to_array(data, f"by[{name!r}]"))
    if column.shape[1:] not in ((), (1,)):
        raise InputError(f"by[{name!r}] has shape {column.shape}.\nPass one value, or one per row.")
    if column.values.dtype.kind in "iu" and len(column.shape) and len(column.values):
        bits = np.bitwise_or.reduce(column.values).item()
        if 0 <= bits < 1 << 16:
            # A range that the next batch will likely share, so that each value is looked up once in all.
            return Categorical(column.values.astype(np.uint16), range(1 << bits.bit_length()))
    labels = Labels(column, Sieve("skip"))
    if None in labels.distinct:
        first_rows = np.unique(labels.codes, return_index=True)[1].tolist()
        for code in [code for code, label in enumerate(labels.distinct) if label is None]:
            value = column.values[row := first_rows[code]]
            labels.distinct[code] = as_text(value, in_utc=in_utc)
            if labels.distinct[code] is None and not is_missing(value):
                raise bad_value(Fault("by", (row,)[: len(column.shape)], *_NOT_A_VALUE, name, value))
    distinct = labels.unique()
    values, codes = list(distinct.values), distinct.codes
    for code in [
        values.index(flag) for flag in (0, 1) if flag in values and column.values.dtype.kind in "bO"
    ]:
        if isinstance(column.values[np.argmax(codes == code)], bool | np.bool_):
            values[code] = bool(values[code])
    return Categorical(codes.reshape(column.shape[:1]), values)


def read_ids(ids: Any, name: str = "ids") -> tuple[list[Label], bool]:
    """The ids, and whether one came alone."""
    if type(ids) in (int, str):
        return [ids], True
    column = Column(name, ids)
    if column.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} has shape {column.shape}.\nPass one id, or one per row.")
    found = column.values.tolist()
    if column.values.dtype.kind not in "iu" and {*map(type, found)} != {str}:
        rounded = column.values.dtype.kind in "mM" or column.values.dtype == np.float32
        found = [None if rounded else as_label(value) for value in found]
    if None in found:
        raise column.bad(found.index(None), "which is not an id", "Use text or integers.")
    return found, not column.shape
