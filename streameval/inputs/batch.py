"""A batch on its way in: its columns, which of its rows still count, and how a bad value is refused."""

from typing import Any

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._types import Array, Floats, Mask, Missing
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import to_array
from streameval.inputs.rows import DROPPED, MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Rows

_SKIP_THEM = Sentence("Fix or drop such rows, or skip them with ", Setting("missing", "skip"), ".")


class Column:
    """One argument of `update`, with an entry per row, that remembers the caller's shape for messages."""

    def __init__(self, name: str, data: Any) -> None:
        array = to_array(data, name)
        self.name = name
        self.given_shape = self.shape = array.shape
        self.values: Array = array.reshape(-1)
        self._class_axis: int | None = None

    def by_class(self, flat: Array, axis: int) -> Array:
        """Entries in this column's order, as rows that run along `axis`."""
        array = flat.reshape(self.shape)
        last = array if axis in (-1, array.ndim - 1) else np.moveaxis(array, axis, -1)
        return last.reshape(-1, self.shape[axis])

    def split_classes(self, axis: int) -> None:
        """Make each row a vector, of the values along `axis`."""
        self._class_axis = axis = axis % len(self.shape)
        self.values = self.by_class(self.values, axis)
        self.shape = self.shape[:axis] + self.shape[axis + 1 :]

    def lines_up_with(self, other: "Column") -> bool:
        return _without_unit_column(self.shape) == _without_unit_column(other.shape)

    def require_shape_of(self, other: "Column", remedy: str) -> None:
        if not self.lines_up_with(other) and (len(self.values) or len(other.values)):
            shapes = (
                f"{other.name} has shape {other.given_shape}, but {self.name} has shape {self.given_shape}"
            )
            raise InputError(f"{shapes}.\n" + remedy)

    def error(self, index: tuple[int, ...], problem: str, remedy: str, value: Any = ...) -> InputError:
        """The error for `values[index]`, at its position in the caller's array."""
        position: list[Any] = [*map(int, np.unravel_index(index[0], self.shape))] if self.shape else []
        if self._class_axis is not None:
            position.insert(self._class_axis, index[1] if len(index) > 1 else ":")
        return bad_value(Fault(self.name, tuple(position), problem, remedy, value=value))

    def bad(self, at: int, problem: str, remedy: str) -> InputError:
        """The error that quotes `values[at]`."""
        return self.error((at,), problem, remedy, self.values[at])


class Sieve:
    """Tracks the rows that still count. A dropped row is exempt from every later check."""

    def __init__(self, missing: Missing, remedy_for_missing: str = _SKIP_THEM) -> None:
        self._remedy_for_missing = remedy_for_missing
        self._skips_missing = missing == "skip"
        self._kept: Mask | None = None
        self.skipped_rows: Mask | None = None

    @property
    def dropped_any(self) -> bool:
        return self._kept is not None

    def drop(self, rows: Any) -> None:
        if rows.any():
            self._kept = ~rows if self._kept is None else self._kept & ~rows

    def drop_missing(self, column: Column, missing: Mask) -> None:
        if not self._skips_missing:
            self.refuse(column, missing, "which is a missing value", self._remedy_for_missing)
            return
        self.skip(missing if missing.ndim == 1 else missing.any(axis=1))

    def skip(self, rows: Any) -> None:
        rows = self.among_kept(rows)
        self.skipped_rows = rows if self.skipped_rows is None else self.skipped_rows | rows
        self.drop(rows)

    def refuse(self, column: Column, bad: Mask, problem: str, remedy: str) -> None:
        """Raise for the first bad value in a row that counts."""
        if (index := self.first(bad)) is not None:
            raise column.error(index, problem, remedy, column.values[index])

    def first(self, bad: Mask) -> tuple[int, ...] | None:
        bad = self.among_kept(bad)
        return tuple(map(int, np.unravel_index(bad.argmax(), bad.shape))) if bad.any() else None

    def among_kept(self, mask: Mask) -> Mask:
        return mask if self._kept is None else (mask.T & self._kept).T

    def rows(self, shape: tuple[int, ...], truth: Any, prediction: Any, weights: Floats | None) -> Rows:
        """These columns, with the dropped rows marked."""
        columns = {TRUTH: truth, PREDICTION: prediction}
        if weights is not None:
            columns[WEIGHTS] = weights
        if self._kept is not None:
            columns[MARKS] = ~self._kept * np.uint8(DROPPED)
            if self.skipped_rows is not None:
                columns[MARKS] |= self.skipped_rows * np.uint8(SKIPPED)
        return Rows(columns, len(truth), shape)


def _without_unit_column(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:1] if shape[1:] == (1,) else shape or (1,)
