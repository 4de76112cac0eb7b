"""`Rows`: a batch that has passed its checks, as named columns of one length."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval._text import pluralize
from streameval._types import Array, Mask
from streameval.errors import Fault, InputError, bad_value

# A name is text or a wrapper's key. A column is an array, a `Categorical`, or anything that takes `[rows]`.
Columns: TypeAlias = dict[Any, Any]

# The names of the common columns. Resampling hashes column names, so changing one would change intervals.
TRUTH, PREDICTION, WEIGHTS = "truth", "prediction", "weights"
POSITIONS = "places"  # Each row's flat position in the caller's batch, which survives a split.
MARKS = "marks"  # The bit flags below, as uint8. Without this column, no row has a flag.

# No metric counts the row. It stays, with any values, since it still opens its slice and moves the clock.
DROPPED = 1
SKIPPED = 2  # The row was dropped for a missing value.
SAME_EXAMPLE = 4  # The row shares the caller's first axis with the row before, as an image's pixels do.

ABSENT = object()  # The value of a `Categorical` column in rows that came without that column.


class MemberColumn(NamedTuple):
    """The name of a column that belongs to one member of a `Collection`."""

    member: str
    name: str


def plain_name(name: Hashable) -> Hashable:
    """Return what a column is called, such as `WEIGHTS`, whether or not it is a member's."""
    return name.name if type(name) is MemberColumn else name


def default_of(name: Hashable) -> int:
    """Return the value of a numeric column in rows that came without that column."""
    return 1 if plain_name(name) == WEIGHTS else 0


@dataclass(frozen=True)
class Categorical:
    """A column stored as distinct values and a code per row, as in pandas. A value may have no rows."""

    codes: Array  # Each row's index into `values`.
    values: Sequence[Any]

    @classmethod
    def of(cls, items: Sequence[Hashable]) -> "Categorical":
        """Encode any hashable items. The values are in the order of their first rows."""
        code_of: dict[Hashable, int] = defaultdict(count().__next__)  # A new item gets the next code.
        return cls(np.fromiter(map(code_of.__getitem__, items), np.intp, len(items)), list(code_of))

    @classmethod
    def of_integers(cls, integers: Array) -> "Categorical":
        """Encode an array of integers. The values ascend, and may be a whole `range` if that is short."""
        if not len(integers):
            return cls(np.zeros(0, np.intp), [])
        low, high = int(integers.min()), int(integers.max())
        if high - low < len(integers):
            return cls(integers - low, range(low, high + 1))
        distinct, codes = np.unique(integers, return_inverse=True)
        return cls(codes, distinct.tolist())

    def __getitem__(self, rows: Array | slice) -> "Categorical":
        return Categorical(self.codes[rows], self.values)

    def __len__(self) -> int:
        return len(self.codes)

    def used_codes(self) -> list[int]:
        """Return the codes that at least one row has, ascending."""
        if len(self.values) > 8 * len(self.codes):  # Sorting a few rows beats counting many values.
            return np.unique(self.codes).tolist()  # type: ignore[no-any-return]
        return np.bincount(self.codes).nonzero()[0].tolist()

    def used_values(self) -> list[Any]:
        """Return the distinct values that at least one row has."""
        return [*map(self.values.__getitem__, self.used_codes())]

    def without_unused(self) -> "Categorical":
        """Return the same column without the values that no row has."""
        used_codes = self.used_codes()
        if len(used_codes) == len(self.values):
            return self
        new_codes = np.empty(len(self.values), np.int32)
        new_codes[used_codes] = np.arange(len(used_codes))
        return Categorical(new_codes[self.codes], [*map(self.values.__getitem__, used_codes)])

    def recode(self, look_up: Callable[[Sequence[Any]], Iterable[int]], cache: dict[range, Array]) -> Array:
        """Return each row's code in another encoding, given a function that looks up values' codes there.

        If `values` is a range, only the used values are looked up, and `cache` keeps their codes for later
        batches. A value whose code was -1 is looked up again.
        """
        if type(self.values) is not range:
            return np.fromiter(look_up(self.values), np.int32, len(self.values)).take(self.codes)
        if (table := cache.get(self.values)) is None:
            table = cache[self.values] = np.full(len(self.values), -1, np.int32)
        recoded = table.take(self.codes)
        if recoded.min(initial=0) < 0:
            uncached = self[recoded < 0].used_codes()
            table[uncached] = list(look_up([*map(self.values.__getitem__, uncached)]))
            recoded = table.take(self.codes)
        return recoded

    def first_row(self, value: object) -> int:
        """Return the index of the first row that has this value."""
        return int(np.argmax(self.codes == self.values.index(value)))


class Rows:
    """A checked batch, as named columns of one length. Wrappers add columns to it, and split it by them.

    Attributes:
        columns: The columns by name, such as `TRUTH`. The arrays may still be the caller's, so never write
            to them, and copy what must outlast the call.
        size: The number of rows, dropped ones included.
        shape: The shape of the caller's labels, which is kept when rows are selected. Its first axis counts
            *examples*, each of which may be many rows, as an image is many pixels.
        can_buffer: Whether the engine may buffer the rows. Then each column is an array or a `Categorical`.
    """

    __slots__ = ("can_buffer", "columns", "shape", "size")

    def __init__(
        self, columns: Columns, size: int, shape: tuple[int, ...] = (), can_buffer: bool = True
    ) -> None:
        self.columns, self.size, self.shape, self.can_buffer = columns, size, shape, can_buffer

    def __getitem__(self, rows: Array | slice) -> "Rows":
        """Select rows by a slice or by an array of indexes. A boolean mask will not do."""
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Rows(columns, size, self.shape, self.can_buffer)

    def with_columns(self, columns: Columns) -> "Rows":
        """Return the rows with these columns added or replaced."""
        return Rows(self.columns | columns, self.size, self.shape, self.can_buffer)

    def without(self, names: Collection[Hashable]) -> "Rows":
        """Return the same rows without the named columns."""
        columns = {name: column for name, column in self.columns.items() if name not in names}
        return Rows(columns, self.size, self.shape, self.can_buffer)

    def broadcast(self, name: str, values: Array) -> Array:
        """Return a value for each row, from an argument that has one for the batch or one per example."""
        examples = self.shape[0] if self.shape else 1
        if not values.ndim:
            return np.full(self.size, values)
        if len(values) != examples:
            raise InputError(
                f"{name} has {pluralize(len(values), 'value')}, "
                f"but the batch has {pluralize(examples, 'row')}.\n"
                "Pass one per row, or one for the whole batch."
            )
        return values if examples == self.size else values.repeat(self.size // examples)

    def kept_mask(self) -> Mask | None:
        """Return a mask of the rows that are not dropped, or None if no row has a mark."""
        marks = self.columns.get(MARKS)
        return None if marks is None else marks & DROPPED == 0

    def with_weight(self) -> "Rows":
        """Return the rows that count and have a positive weight, without their marks and positions."""
        if not self.can_buffer:  # Only the task can judge whole queries, or the rows of a user's accumulator.
            return self
        is_used, weights = self.kept_mask(), self.columns.get(WEIGHTS)
        if weights is not None:
            is_used = weights > 0 if is_used is None else is_used & (weights > 0)
        rows = self.without([MARKS, POSITIONS])
        return rows if is_used is None or is_used.all() else rows[is_used.nonzero()[0]]

    def count_marked(self, mark: int) -> int:
        """Return how many rows have this mark, such as `SKIPPED`."""
        return int(np.count_nonzero(self.columns[MARKS] & mark)) if MARKS in self.columns else 0

    def split(self, by: Categorical) -> Iterator[tuple[Any, "Rows"]]:
        """Yield each used value of `by`, except `ABSENT`, with its rows in their original order."""
        if not self.size:
            return
        # NumPy sorts 16-bit codes by radix, which is much faster.
        codes = by.codes.astype(np.uint16, copy=False) if len(by.values) <= 1 << 16 else by.codes
        if codes.min() == codes.max():
            ordered, edges = self, [0, self.size]
        else:
            order = codes.argsort(kind="stable")
            ordered, codes = self[order], np.sort(codes, kind="stable")
            edges = [0, *(np.flatnonzero(codes[1:] != codes[:-1]) + 1).tolist(), self.size]
        for start, stop in pairwise(edges):
            if (value := by.values[codes[start]]) is not ABSENT:
                yield value, ordered if stop - start == self.size else ordered[start:stop]

    def with_positions(self) -> "Rows":
        """Return the rows with a `POSITIONS` column, so that an error after a split names the right row."""
        return self if POSITIONS in self.columns else self.with_columns({POSITIONS: np.arange(self.size)})

    def position(self, row: int) -> tuple[int, ...]:
        """Return the index of a row in the caller's array of labels."""
        flat = self.columns[POSITIONS][row] if POSITIONS in self.columns else row
        return tuple(map(int, np.unravel_index(flat, self.shape))) if self.shape else ()

    def error(self, argument: str, row: int, value: object, problem: str, remedy: str) -> InputError:
        """Return an error about a value in this row, which names its position in the caller's argument."""
        return bad_value(Fault(argument, self.position(row), problem, remedy, value=value))

    @property
    def row_bytes(self) -> int:
        """The bytes that one row takes in the buffer, where a `Categorical` usually has 16-bit codes."""
        columns = self.columns.values()
        return sum(2 if type(column) is Categorical else column[:1].nbytes for column in columns)
