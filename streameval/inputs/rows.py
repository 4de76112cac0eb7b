"""A batch that has passed its checks, as columns of one length. Wrappers add columns, and split by them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from streameval._text import so_many
from streameval._types import Array, Mask
from streameval.errors import Fault, InputError, bad_value

TRUTH, PREDICTION, WEIGHTS = "truth", "prediction", "weights"
PLACES = "places"  # Where each row was in the caller's batch, once the rows are split.
# A row that does not count stays, with any values, since it still opens its slice and moves the clock.
MARKS = "marks"
DROPPED, SKIPPED = 1, 2
FOLLOWS = 4  # It shares the caller's first axis with the row before, as an image's pixels do.

ABSENT = object()  # The value of a coded column in rows that came without that column.
_DEFAULTS: dict[Hashable, int] = {WEIGHTS: 1}


def default_of(name: Hashable) -> int:
    """What a column holds in rows that came without it."""
    return _DEFAULTS.get(name, 0)


@dataclass(frozen=True)
class Categorical:
    """A column as its distinct values, and each row's place among them. A value may have no row."""

    codes: Array
    values: Sequence[Any]

    @classmethod
    def of(cls, items: Sequence[Hashable]) -> "Categorical":
        code_of = {item: code for code, item in enumerate(dict.fromkeys(items))}
        return cls(np.fromiter(map(code_of.__getitem__, items), np.intp, len(items)), list(code_of))

    @classmethod
    def of_integers(cls, numbers: Array) -> "Categorical":
        if not len(numbers):
            return cls(np.zeros(0, np.intp), [])
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < len(numbers):
            return cls(numbers - low, range(low, high + 1))
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(codes, distinct.tolist())

    def __getitem__(self, rows: Any) -> "Categorical":
        return Categorical(self.codes[rows], self.values)

    def __len__(self) -> int:
        return len(self.codes)

    def used_codes(self) -> list[int]:
        if len(self.values) > 8 * len(self.codes):
            return np.unique(self.codes).tolist()  # type: ignore[no-any-return]
        return np.bincount(self.codes).nonzero()[0].tolist()

    def used(self) -> list[Any]:
        """The values that have a row."""
        return [*map(self.values.__getitem__, self.used_codes())]

    def dense(self) -> "Categorical":
        """Without the values that have no row."""
        if len(used := self.used_codes()) == len(self.values):
            return self
        numbers = np.empty(len(self.values), np.int32)
        numbers[used] = np.arange(len(used))
        return Categorical(numbers[self.codes], [*map(self.values.__getitem__, used)])

    def translated(self, look_up: Callable[[Sequence[Any]], Iterable[int]], memo: dict[Any, Any]) -> Array:
        """Each row's number, from those of the values that it lists. For a range, `memo` keeps all but -1."""
        if type(self.values) is not range:
            return np.fromiter(look_up(self.values), np.int32, len(self.values)).take(self.codes)
        if (table := memo.get(self.values)) is None:
            table = memo[self.values] = np.full(len(self.values), -1, np.int32)
        if (numbers := table.take(self.codes)).min(initial=0) < 0:
            codes = self[numbers < 0].used_codes()
            table[codes] = list(look_up([*map(self.values.__getitem__, codes)]))
            numbers = table.take(self.codes)
        return numbers

    def first_row(self, value: Any) -> int:
        return int(np.argmax(self.codes == self.values.index(value)))


class Rows:
    """The arrays may still be the caller's. `shape` is that of the caller's labels.

    Rows can wait to be folded if every column is an array or a `Categorical`. Any other needs only `[rows]`.
    """

    __slots__ = ("can_wait", "columns", "shape", "size")

    def __init__(
        self, columns: dict[Any, Any], size: int, shape: tuple[int, ...] = (), can_wait: bool = True
    ) -> None:
        self.columns, self.size, self.shape, self.can_wait = columns, size, shape, can_wait

    def __getitem__(self, rows: Array | slice) -> "Rows":
        size = len(range(self.size)[rows]) if isinstance(rows, slice) else len(rows)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Rows(columns, size, self.shape, self.can_wait)

    def having(self, columns: dict[Any, Any]) -> "Rows":
        return Rows(self.columns | columns, self.size, self.shape, self.can_wait)

    def without(self, names: Collection[Any]) -> "Rows":
        columns = {name: column for name, column in self.columns.items() if name not in names}
        return Rows(columns, self.size, self.shape, self.can_wait)

    def spread(self, name: str, values: Array) -> Array:
        """A value for each row, from one for the batch, or one for each entry of its first axis."""
        entries = self.shape[0] if self.shape else 1
        if not values.ndim:
            return np.full(self.size, values)
        if len(values) != entries:
            raise InputError(
                f"{name} has {so_many(len(values), 'value')}, but the batch has {so_many(entries, 'row')}.\n"
                "Pass one per row, or one for the whole batch."
            )
        return values if entries == self.size else values.repeat(self.size // entries)

    def counted(self) -> Mask | None:
        """The rows that count, or None if all do."""
        marks = self.columns.get(MARKS)
        return None if marks is None else marks & DROPPED == 0

    def marked(self, mark: int) -> int:
        return int(np.count_nonzero(self.columns[MARKS] & mark)) if MARKS in self.columns else 0

    def split(self, by: Categorical) -> Iterator[tuple[Any, "Rows"]]:
        """Each value that has rows, and those in their order."""
        if not self.size:
            return
        # NumPy sorts 16-bit codes by radix.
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

    def placed(self) -> "Rows":
        """Ready to be split, and still name the caller's position in a refusal."""
        return self if PLACES in self.columns else self.having({PLACES: np.arange(self.size)})

    def position(self, row: int) -> tuple[int, ...]:
        flat = self.columns[PLACES][row] if PLACES in self.columns else row
        return tuple(map(int, np.unravel_index(flat, self.shape))) if self.shape else ()

    def error(self, argument: str, row: int, value: Any, problem: str, remedy: str) -> InputError:
        return bad_value(Fault(argument, self.position(row), problem, remedy, value=value))

    @property
    def row_bytes(self) -> int:
        return sum(2 if type(own) is Categorical else own[:1].nbytes for own in self.columns.values())
