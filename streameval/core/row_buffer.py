"""Copies of admitted rows, until there are enough to be worth folding."""

from collections.abc import Iterable, Sequence
from itertools import count, filterfalse
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.inputs.rows import ABSENT, Categorical, Rows, default_of


class RowBuffer:
    """The rows from `start` to `stop` of some arrays with room to spare.

    It is immutable in effect. The next one shares the arrays and writes past `stop`, where this one never
    looks, so rows count only once the engine keeps that next one.
    """

    __slots__ = ("arrays", "capacity", "codes", "start", "stop")

    def __init__(
        self, arrays: dict[Any, Array], codes: dict[Any, Any], capacity: int, start: int, stop: int
    ) -> None:
        self.arrays, self.capacity, self.start, self.stop = arrays, capacity, start, stop
        self.codes = codes  # For each coded column: the codes by value, and a memo of them. They only grow.

    def updated(self, rows: Rows) -> "RowBuffer | None":
        """With these rows too, if they fit the arrays as they are."""
        start, stop, arrays = self.stop, self.stop + rows.size, self.arrays
        if stop > self.capacity:
            return None
        for name, values in rows.columns.items():
            if (array := arrays.get(name)) is None:
                return None
            if type(values) is Categorical:
                values = self._recoded(name, values)
            if values.dtype is not array.dtype and not np.can_cast(values.dtype, array.dtype):
                return None
            array[start:stop] = values
        if len(arrays) > len(rows.columns):
            for name in arrays.keys() - rows.columns.keys():
                arrays[name][start:stop] = default_of(name)
        return RowBuffer(arrays, self.codes, self.capacity, self.start, stop)

    def regrown(self, rows: Rows, limit: int) -> "RowBuffer":
        """With these rows too, in new arrays. They grow fourfold, and when near `limit` rows, to it."""
        size, stop = self.stop, self.stop + rows.size
        capacity = 4 * stop if 8 * stop < limit else max(stop, limit)
        grown = RowBuffer({}, self.codes if self.capacity else {}, capacity, self.start, stop)
        for name in self.arrays | rows.columns:
            old, new = self.arrays.get(name), rows.columns.get(name)
            new = grown._recoded(name, new) if type(new) is Categorical else new
            known = [own for own in (old, new) if own is not None]
            array = np.empty((capacity, *known[0].shape[1:]), np.result_type(*(own.dtype for own in known)))
            array[:size] = default_of(name) if old is None else old[:size]
            array[size:stop] = default_of(name) if new is None else new
            grown.arrays[name] = array
        return grown

    def _recoded(self, name: Any, column: Categorical) -> Array:
        codes, memo = self.codes.get(name) or self.codes.setdefault(name, ({ABSENT: 0}, {}))

        def look_up(values: Sequence[Any]) -> Iterable[int]:
            codes.update(zip(filterfalse(codes.__contains__, values), count(len(codes))))
            return map(codes.__getitem__, values)

        numbers = column.translated(look_up, memo)
        return numbers.astype(np.uint16) if len(codes) <= 1 << 16 else numbers

    def follows(self, earlier: "RowBuffer") -> bool:
        """Whether it holds the last rows of `earlier`, and perhaps more. A fold starts new `codes`."""
        return self.codes is earlier.codes and self.start < earlier.stop

    def after(self, earlier: "RowBuffer") -> "RowBuffer":
        return RowBuffer(self.arrays, self.codes, self.capacity, earlier.stop, self.stop)

    def rows(self) -> Rows:
        columns: dict[Any, Any] = {name: array[self.start : self.stop] for name, array in self.arrays.items()}
        for name in columns.keys() & self.codes.keys():
            columns[name] = Categorical(columns[name], list(self.codes[name][0]))
        return Rows(columns, self.size)

    def rows_in(self, room: int, rows: Rows) -> int:
        """How many rows like these, and those it has, fit in `room` bytes."""
        return room // max(rows.row_bytes, self.nbytes // max(self.capacity, 1), 1)

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


NOTHING = RowBuffer({}, {}, 0, 0, 0)


def concatenated(batches: Sequence[Rows]) -> Rows:
    """In new arrays."""
    waiting, size = NOTHING, sum(rows.size for rows in batches)
    for rows in batches:
        waiting = (waiting.updated(rows) or waiting.regrown(rows, size)) if rows.size else waiting
    return waiting.rows()
