"""Read the argument `by`, whose columns assign rows to slices, and build the keys that name slices."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from streameval._text import show
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import SCALAR_TYPES, is_missing, to_array
from streameval.inputs.batch import Column, Explanation, RowFilter
from streameval.inputs.labels import LabelColumn
from streameval.inputs.rows import Categorical
from streameval.inputs.times import without_zone

# A column and its value, as in ("country", "NZ"). A *crossed* slice has two of each, sorted by the names of
# the columns, as in (("country", "device"), ("NZ", "phone")).
SliceKey: TypeAlias = tuple[Any, Any]
_NOT_A_SLICE_VALUE = Explanation(
    "which is not a slice value",
    "Use text, whole numbers, booleans or dates. Group other numbers into ranges first.",
)


def component_slices(key: SliceKey) -> tuple[SliceKey, ...]:
    """Return the two slices that a crossed slice intersects, or else just the slice itself.

    >>> component_slices((("country", "device"), ("NZ", "phone")))
    (('country', 'NZ'), ('device', 'phone'))
    """
    columns, values = key
    return tuple(zip(columns, values, strict=True)) if type(columns) is tuple else (key,)


def with_crossed_slices(keys: Iterable[SliceKey]) -> list[SliceKey]:
    """Return one-column slices sorted by column, followed by the crossed slice of each pair of them."""
    keys = sorted(keys, key=lambda key: key[0])
    crossed_keys = (
        ((column, other_column), (value, other_value))
        for (column, value), (other_column, other_value) in combinations(keys, 2)
    )
    return [*keys, *crossed_keys]


def slice_key(column: Any, value: Any) -> SliceKey:
    """Return the key of the slice that a user names by a column and a value, or by two of each."""
    if isinstance(column, str):
        return column, slice_value_text(value) or value
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in (column, value)):
        raise InputError(
            f"There is no slice {show(column)}, {show(value)}.\nPass a column and a value, or two of each."
        )
    return with_crossed_slices(map(slice_key, column, value))[-1]


def slice_value_text(value: Any, *, in_utc: bool = False) -> str | None:
    """Spell a date, time, period, range or UUID the same way from any container. Anything else gives None.

    `in_utc` says that a `datetime64`, which has no zone, is a time in UTC.

    >>> slice_value_text(np.datetime64("2024-03-05T00:00"))
    '2024-03-05'
    >>> slice_value_text(datetime(2024, 3, 5, 14, tzinfo=UTC))
    '2024-03-05 14:00:00+00:00'
    """
    if isinstance(value, np.datetime64) and not np.isnat(value):
        if np.datetime_data(value)[0] in "YM":  # A year or a month.
            return str(value)
        value = value.astype("M8[us]").item()
        if in_utc:
            value = value.replace(tzinfo=UTC)
    if isinstance(value, datetime) and not is_missing(value):
        if value.utcoffset() is not None:
            return value.astimezone(UTC).isoformat(" ")
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value).__name__ == "Interval":
        return range_text(value.left, value.right, value.closed_left, value.closed_right)
    prints_well = isinstance(value, date) or type(value).__name__ in ("Period", "UUID")
    return str(value) if prints_well and not is_missing(value) else None


def range_text(low: Any, high: Any, includes_low: bool, includes_high: bool) -> str:
    """Return the slice value for a range.

    >>> range_text(18.0, 30.0, includes_low=True, includes_high=False)
    '[18, 30)'
    """
    ends = ", ".join(slice_value_text(end) or str(end).removesuffix(".0") for end in (low, high))
    return ("[" if includes_low else "(") + ends + ("]" if includes_high else ")")


def read_by(by: Any) -> dict[str, Categorical]:
    """Return the columns of `by` by name. One value for the whole batch gives codes of the shape ()."""
    if not hasattr(by, "items") or not (isinstance(by, Mapping) or hasattr(by, "columns")):
        raise InputError(f'by is {show(by)}.\nPass a dict of columns, such as by={{"country": countries}}.')
    for name in by.keys():  # noqa: SIM118  It may be a data frame.
        if not isinstance(name, str):
            raise InputError(f"by has the key {show(name)}.\nName each column with text.")
    # Unlike str(), str.__str__ gives the text of an enum member.
    return {str.__str__(name): _read_slice_column(str.__str__(name), data) for name, data in by.items()}


def _read_slice_column(name: str, data: Any) -> Categorical:
    """Return one column of `by`. Its values are text, integers, booleans, or None for a missing value."""
    if type(data) in SCALAR_TYPES and type(data) is not float:
        return Categorical(np.zeros((), np.intp), [data])
    data, in_utc = without_zone(data)
    argument = f"by[{name!r}]"
    column = Column("by", to_array(data, argument))
    column.require_one_per_example("Pass one value, or one per row.", argument)
    if column.values.dtype.kind in "iu" and column.shape and len(column.values):
        bits = np.bitwise_or.reduce(column.values).item()  # This is negative if any value is.
        if 0 <= bits < 1 << 16:
            # The next batch will likely get the same range, so that `recode` looks each value up only once.
            return Categorical(column.values.astype(np.uint16), range(1 << bits.bit_length()))
    labels = LabelColumn(column, RowFilter("skip"))
    if None in labels.distinct:
        _spell_other_values(labels, name, in_utc)
    categorical = labels.categorical()
    values, codes = list(categorical.values), categorical.codes
    if column.values.dtype.kind in "bO":  # Booleans became the labels 0 and 1, but slices show them as given.
        for number in (0, 1):
            if number in values:
                code = values.index(number)
                if isinstance(column.values[np.argmax(codes == code)], bool | np.bool_):
                    values[code] = bool(number)
    return Categorical(codes.reshape(column.shape[:1]), values)


def _spell_other_values(labels: LabelColumn, name: str, in_utc: bool) -> None:
    """Put the text of each date or range into `labels.distinct`, and raise for what cannot name a slice."""
    column = labels.column
    first_rows = np.unique(labels.codes, return_index=True)[1].tolist()
    for code, row in enumerate(first_rows):
        if labels.distinct[code] is None:
            value = column.values[row]
            labels.distinct[code] = slice_value_text(value, in_utc=in_utc)
            if labels.distinct[code] is None and not is_missing(value):
                position = (row,) if column.shape else ()
                raise bad_value(Fault("by", position, *_NOT_A_SLICE_VALUE, key=name, value=value))
