"""What every reader checks a batch with: `Column` holds an argument, and `RowFilter` drops rows."""

from typing import Any, NamedTuple

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._types import Array, Floats, Mask, MissingOrWrong
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import to_array
from streameval.inputs.rows import DROPPED, MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Categorical, Rows

_SKIP_MISSING = Sentence("Fix or drop such rows, or skip them with ", Setting("missing", "skip"), ".")
_COUNT_OR_SKIP = Sentence(
    "Count such rows as errors with ",
    Setting("missing", "wrong"),
    ", or skip them with ",
    Setting("missing", "skip"),
    ".",
)
_ONLY_PREDICTIONS = Sentence(
    "Fix or drop such rows. ", Setting("missing", "wrong"), " applies only to missing predictions."
)


class Explanation(NamedTuple):
    """The two parts of an error message that follow the name and the value of a bad input."""

    problem: str  # Such as "which is not 0 or 1".
    remedy: str


class Column:
    """One argument of `update`, flattened to an entry per row, which can name a bad value's position.

    Attributes:
        name: The name of the argument.
        values: The entry of each row: one value, or after `split_classes`, a vector with one per class.
        given_shape: The shape of the caller's array.
        shape: The shape in which the caller arranged the rows. After `split_classes` it has no class axis.
    """

    def __init__(self, name: str, data: Any) -> None:
        array = to_array(data, name)
        self.name = name
        self.given_shape = self.shape = array.shape
        self.values: Array = array.reshape(-1)
        self._class_axis: int | None = None

    def as_class_matrix(self, flat: Array, class_axis: int) -> Array:
        """Reshape a flat array, which is in this column's order, to a matrix of shape (rows, classes)."""
        array = flat.reshape(self.shape)
        if class_axis not in (-1, array.ndim - 1):
            array = np.moveaxis(array, class_axis, -1)
        return array.reshape(-1, self.shape[class_axis])

    def split_classes(self, axis: int) -> None:
        """Treat `axis` as the class axis, so that `values` becomes a matrix of shape (rows, classes)."""
        self._class_axis = axis = axis % len(self.shape)
        self.values = self.as_class_matrix(self.values, axis)
        self.shape = self.shape[:axis] + self.shape[axis + 1 :]

    def lines_up_with(self, other: "Column") -> bool:
        """Return whether two columns have the same shape, taking (n, 1) for (n,) and () for (1,)."""
        return _normalized_shape(self.shape) == _normalized_shape(other.shape)

    def require_shape_of(self, other: "Column", remedy: str) -> None:
        """Raise unless the two columns line up or are both empty."""
        if not self.lines_up_with(other) and (len(self.values) or len(other.values)):
            problem = f"{other.name} has shape {other.given_shape}, but {self.name} has shape"
            raise InputError(f"{problem} {self.given_shape}.\n" + remedy)

    def require_one_per_example(self, remedy: str, name: str | None = None) -> None:
        """Raise unless the column is a scalar, a vector, or a matrix with one column."""
        if self.shape[1:] not in ((), (1,)):
            raise InputError(f"{name or self.name} has shape {self.shape}.\n{remedy}")

    def error(self, index: tuple[int, ...], problem: str, remedy: str, value: Any = ...) -> InputError:
        """Return an error about `values[index]` that names its position in the caller's array."""
        position: list[int | str] = [*map(int, np.unravel_index(index[0], self.shape))] if self.shape else []
        if self._class_axis is not None:
            position.insert(self._class_axis, index[1] if len(index) > 1 else ":")
        return bad_value(Fault(self.name, tuple(position), problem, remedy, value=value))

    def error_in_row(self, row: int, problem: str, remedy: str) -> InputError:
        """Return an error that quotes the value in this row."""
        return self.error((row,), problem, remedy, self.values[row])


class RowFilter:
    """The record of which rows of a batch are still kept, as the checks drop others.

    A row is *dropped* if it has the ignored label, or if it is *skipped* for a missing value.
    The report says how many rows were skipped. A dropped row is exempt from every later check.
    """

    def __init__(self, missing: MissingOrWrong, remedy_for_missing: str = _SKIP_MISSING) -> None:
        self._remedy_for_missing = _ONLY_PREDICTIONS if missing == "wrong" else remedy_for_missing
        self._missing = missing
        self.kept: Mask | None = None  # None while every row is kept.
        self.skipped: Mask | None = None

    def for_predictions(self) -> "RowFilter":
        """Return the filter with which to check predicted labels, after the true ones have been checked.

        Under `missing="wrong"` a row with no prediction has nothing to check, but it still counts. So the
        new filter skips it, and this one keeps it.
        """
        if self._missing == "skip":
            return self
        answered = RowFilter("skip" if self._missing == "wrong" else "raise", _COUNT_OR_SKIP)
        answered.kept = self.kept
        return answered

    def drop(self, rows: Mask) -> None:
        """Drop the rows where this mask is true."""
        if rows.any():
            self.kept = ~rows if self.kept is None else self.kept & ~rows

    def skip(self, rows: Mask) -> None:
        """Drop the rows where this mask is true, and record as skipped those that were kept until now."""
        rows = self.among_kept(rows)
        self.skipped = rows if self.skipped is None else self.skipped | rows
        self.drop(rows)

    def handle_missing(self, column: Column, missing: Mask) -> None:
        """Skip the rows with a missing value, or raise for the first, as the setting `missing` asks."""
        if self._missing == "skip":
            self.skip(missing if missing.ndim == 1 else np.asarray(missing.any(axis=1)))
        else:
            self.refuse(column, missing, "which is a missing value", self._remedy_for_missing)

    def refuse(self, column: Column, bad: Mask, problem: str, remedy: str) -> None:
        """Raise for the first bad value in a kept row, if there is one."""
        if (index := self.first_kept(bad)) is not None:
            raise column.error(index, problem, remedy, column.values[index])

    def first_kept(self, mask: Mask) -> tuple[int, ...] | None:
        """Return the index of the first true entry of `mask` in a kept row, or None."""
        mask = self.among_kept(mask)
        return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else None

    def among_kept(self, mask: Mask) -> Mask:
        """Return `mask`, whose first axis is the rows, with False in every dropped row."""
        return mask if self.kept is None else (mask.T & self.kept).T

    def to_rows(
        self,
        shape: tuple[int, ...],
        truth: Array | Categorical,
        prediction: Array | Categorical,
        weights: Floats | None,
    ) -> Rows:
        """Return the checked columns as `Rows`, in which the dropped rows remain but are marked."""
        columns = {TRUTH: truth, PREDICTION: prediction}
        if weights is not None:
            columns[WEIGHTS] = weights
        if self.kept is not None:
            marks = ~self.kept * np.uint8(DROPPED)
            if self.skipped is not None:
                marks |= self.skipped * np.uint8(SKIPPED)
            columns[MARKS] = marks
        return Rows(columns, len(truth), shape)


def _normalized_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `(n,)` for a column of shape `(n, 1)`, `(1,)` for a scalar, and any other shape as it is."""
    return shape[:1] if shape[1:] == (1,) else shape or (1,)
