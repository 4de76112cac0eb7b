"""`RowBuffer` holds copies of validated rows until there are enough to be worth adding to the state."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, filterfalse
from typing import NamedTuple

import numpy as np

from streameval._types import Array
from streameval.inputs.rows import ABSENT, Categorical, Rows, default_of


class _Codebook(NamedTuple):
    """The codes that a buffer stores for the values of one categorical column. Both dicts only grow."""

    code_by_value: dict[Hashable, int]
    translation_cache: dict[range, Array]  # For `Categorical.recode`.


@dataclass(slots=True, eq=False)
class RowBuffer:
    """The rows from `start` up to `stop` of preallocated arrays, one array for each column.

    A buffer is immutable in effect. Adding rows returns a new buffer that shares the arrays and has written
    past `stop`, where the old one never looks. So the rows count only once the engine keeps the new buffer.
    """

    arrays: dict[Hashable, Array]  # By the column's name, as in `Rows.columns`.
    codebooks: dict[Hashable, _Codebook]  # For the categorical columns, whose arrays hold codes.
    capacity: int
    start: int
    stop: int

    def appended(self, rows: Rows) -> "RowBuffer | None":
        """Return the buffer with rows added, or None if they need larger arrays, new ones or wider dtypes."""
        start, stop, arrays = self.stop, self.stop + rows.size, self.arrays
        if stop > self.capacity:
            return None
        for name, values in rows.columns.items():
            if (array := arrays.get(name)) is None:
                return None
            if type(values) is Categorical:
                values = self._encode(name, values)
            if values.dtype is not array.dtype and not np.can_cast(values.dtype, array.dtype):
                return None
            array[start:stop] = values
        if len(arrays) > len(rows.columns):  # These rows lack an optional column, such as the weights.
            for name in arrays.keys() - rows.columns.keys():
                arrays[name][start:stop] = default_of(name)
        return RowBuffer(arrays, self.codebooks, self.capacity, self.start, stop)

    def reallocated(self, rows: Rows, max_rows: int) -> "RowBuffer":
        """Return the buffer with rows added, in new arrays that grow fourfold until they near `max_rows`."""
        old_stop, stop = self.stop, self.stop + rows.size
        capacity = 4 * stop if 8 * stop < max_rows else max(stop, max_rows)
        codebooks = self.codebooks if self.capacity else {}  # All engines share the empty buffer.
        grown = RowBuffer({}, codebooks, capacity, self.start, stop)
        for name in self.arrays | rows.columns:
            old, new = self.arrays.get(name), rows.columns.get(name)
            if type(new) is Categorical:
                new = grown._encode(name, new)
            present = [column for column in (old, new) if column is not None]
            dtype = np.result_type(*(column.dtype for column in present))
            array = np.empty((capacity, *present[0].shape[1:]), dtype)
            array[:old_stop] = default_of(name) if old is None else old[:old_stop]
            array[old_stop:stop] = default_of(name) if new is None else new
            grown.arrays[name] = array
        return grown

    def _encode(self, name: Hashable, column: Categorical) -> Array:
        """Return each row's code in this buffer's codebook, which gains any new values."""
        codebook = self.codebooks.get(name) or self.codebooks.setdefault(name, _Codebook({ABSENT: 0}, {}))
        code_by_value, translation_cache = codebook

        def look_up(values: Sequence[Hashable]) -> Iterable[int]:
            new_values = filterfalse(code_by_value.__contains__, values)
            code_by_value.update(zip(new_values, count(len(code_by_value))))
            return map(code_by_value.__getitem__, values)

        codes = column.recode(look_up, translation_cache)
        return codes.astype(np.uint16) if len(code_by_value) <= 1 << 16 else codes

    def extends(self, earlier: "RowBuffer") -> bool:
        """Return whether this buffer grew from `earlier`, and still holds the last rows of that one."""
        # A buffer that was emptied in between has started new codebooks.
        return self.codebooks is earlier.codebooks and self.start < earlier.stop

    def added_since(self, earlier: "RowBuffer") -> "RowBuffer":
        """Return a buffer of only the rows that came after those of `earlier`, which this one extends."""
        return RowBuffer(self.arrays, self.codebooks, self.capacity, earlier.stop, self.stop)

    def rows(self) -> Rows:
        """Return the buffered rows, as views of the arrays."""
        views = {name: array[self.start : self.stop] for name, array in self.arrays.items()}
        categoricals = {
            name: Categorical(views[name], list(self.codebooks[name].code_by_value))
            for name in views.keys() & self.codebooks.keys()
        }
        return Rows(views | categoricals, self.size)

    def max_rows(self, buffer_limit: int, rows: Rows) -> int:
        """Return how many rows fit in `buffer_limit`, if they are as wide as these or the buffered ones."""
        return buffer_limit // max(rows.row_bytes, self.nbytes // max(self.capacity, 1), 1)

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


EMPTY_BUFFER = RowBuffer({}, {}, capacity=0, start=0, stop=0)


def concatenate_rows(batches: Sequence[Rows]) -> Rows:
    """Return the rows of all the batches, copied into new arrays."""
    buffer, size = EMPTY_BUFFER, sum(rows.size for rows in batches)
    for rows in batches:
        if rows.size:
            buffer = buffer.appended(rows) or buffer.reallocated(rows, size)
    return buffer.rows()
