"""The *call*: the arguments of one `update`, packed into one value by `Reader.bind`.

One is made for every event, so most are bare tuples, for speed. A call has one of four forms:

- A built-in evaluator's is a tuple of three or more: `(y_true, y_score or y_pred, sample_weight, ...)`.
- A wrapper's is a pair: `(inner call, the argument that the wrapper adds)`, such as `by`, `time` or `unit`.
  That argument is the last in the wrapper's schema.
- Within the pair of `Resampled` or `Compared`, the inner call is a list, with a call for each model.
- A user-defined accumulator's is a `UserCall`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from streameval._text import pluralize
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs.arrays import SCALAR_TYPES, is_sparse, to_array
from streameval.inputs.schema import Schema

PackedCall: TypeAlias = Any  # One of the four forms above. Each reader knows which it gets.


@dataclass(frozen=True)
class UserCall:
    """The arguments of a user-defined `update`. Their meaning is unknown, but they can be split by rows.

    Rows run along the first axis of each argument, and a scalar belongs to every row. So the whole call can
    serve as one column of `Rows`.
    """

    batch: tuple[Any, ...]  # The positional arguments.
    named: dict[str, Any]  # The keyword arguments.
    names: tuple[str, ...]  # The names of the parameters of `update`, in order.

    def argument(self, name: str) -> Any:
        """Return the value that was passed for an argument, by position or by keyword, or else None."""
        return self.by_name().get(name)

    def by_name(self) -> dict[str, Any]:
        """Return every argument by its name, or by its number if the signature does not name it."""
        return dict(zip(self._positional_names(), self.batch, strict=False)) | self.named

    def _positional_names(self) -> list[str]:
        return [*self.names, *(f"Argument {index + 1}" for index in range(len(self.names), len(self.batch)))]

    def __len__(self) -> int:
        """Return the number of rows in the first argument. A scalar is one row."""
        name = self.names[0] if self.names else next(iter(self.named), "the batch")
        count = _row_count(_indexable(self.batch[0] if self.batch else self.named.get(name), name))
        return 1 if count is None else count

    def __getitem__(self, rows: Array | slice) -> "UserCall":
        size = len(self)
        rows = np.arange(*rows.indices(size)) if isinstance(rows, slice) else rows
        positional = zip(self._positional_names(), self.batch, strict=False)
        batch = tuple(_take_rows(value, name, rows, size) for name, value in positional)
        named = {name: _take_rows(value, name, rows, size) for name, value in self.named.items()}
        return replace(self, batch=batch, named=named)


def arguments_by_name(call: PackedCall, schema: Schema) -> dict[str, Any]:
    """Unpack a call into the arguments of `update`, by name, given the schema of the reader that made it."""

    def unpack(call: PackedCall, names: Sequence[str]) -> dict[str, Any]:
        match call:
            case UserCall():
                return call.by_name()
            case list(model_calls):
                by_model = [unpack(model_call, names) for model_call in model_calls]
                if not schema.models:
                    return by_model[0]
                outputs = [arguments.get(schema.model_argument) for arguments in by_model]
                return by_model[0] | {schema.model_argument: dict(zip(schema.models, outputs, strict=True))}
            case (inner_call, wrapper_argument):
                return unpack(inner_call, names[:-1]) | {names[-1]: wrapper_argument}
            case _:
                # A built-in evaluator fills the first three places even if its `update` lacks one of them.
                prediction = next((name for name in ("y_pred", "values") if name in names), "y_score")
                return dict(zip(["y_true", prediction, "sample_weight", *names[3:]], call, strict=True))

    return unpack(call, list(schema.arguments))


def _take_rows(value: Any, name: str, rows: Array, batch_size: int) -> Any:
    """Select some rows of one argument, which may be a dict of columns. A scalar is returned whole."""
    if isinstance(value, Mapping) and not is_sparse(value):
        return {key: _take_rows(entry, f"{name}[{key!r}]", rows, batch_size) for key, entry in value.items()}
    column = _indexable(value, name)
    if (count := _row_count(column)) is None:
        return value
    if count != batch_size:
        raise InputError(
            f"{name} has {pluralize(count, 'row')}, but the batch has {batch_size:,}.\n"
            "Give every argument one length."
        )
    if hasattr(column, "iloc"):
        return column.iloc[rows]
    return column.take(rows) if hasattr(column, "take") and type(column) is not np.ndarray else column[rows]


def _indexable(value: Any, name: str) -> Any:
    """Return an argument in a form whose rows can be selected. A table keeps its column names, for checks."""
    if type(value) in SCALAR_TYPES or hasattr(type(value), "columns"):
        return value
    try:
        return value.tocsr() if is_sparse(value) else to_array(value, name)
    except InputError:
        if not (isinstance(value, list | tuple) or str(getattr(value, "dtype", "")) == "object"):
            raise
        return np.fromiter(value, object, len(value))  # Its rows differ in length, as sentences do.


def _row_count(value: object) -> int | None:
    """Return the length of the first axis, or None for a scalar."""
    shape = getattr(value, "shape", ())
    return int(shape[0]) if shape else None
