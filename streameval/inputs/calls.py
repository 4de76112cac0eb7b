"""The arguments of a user's own `update`, whose meaning is unknown, as one column of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streameval._text import so_many
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs.arrays import PLAIN, is_sparse, to_array


@dataclass(frozen=True)
class Call:
    """Rows run along each argument's first axis. A scalar belongs to every row."""

    batch: tuple[Any, ...]
    named: dict[str, Any]
    names: tuple[str, ...]  # Those of the positional arguments.

    def argument(self, name: str) -> Any:
        return self.by_name().get(name)

    def by_name(self) -> dict[str, Any]:
        """Return every argument by its name, or by its number if the signature does not name it."""
        return dict(zip(self._positional_names(), self.batch, strict=False)) | self.named

    def _positional_names(self) -> list[str]:
        return [*self.names, *(f"Argument {at + 1}" for at in range(len(self.names), len(self.batch)))]

    def __len__(self) -> int:
        name = self.names[0] if self.names else next(iter(self.named), "the batch")
        count = _length(_splittable(self.batch[0] if self.batch else self.named.get(name), name))
        return 1 if count is None else count

    def __getitem__(self, rows: Array | slice) -> "Call":
        size = len(self)
        rows = np.arange(*rows.indices(size)) if isinstance(rows, slice) else rows
        names = self._positional_names()
        batch = tuple(_taken(value, name, rows, size) for name, value in zip(names, self.batch, strict=False))
        named = {name: _taken(value, name, rows, size) for name, value in self.named.items()}
        return replace(self, batch=batch, named=named)


def _taken(value: Any, name: str, rows: Array, size: int) -> Any:
    if isinstance(value, Mapping) and not is_sparse(value):
        return {key: _taken(own, f"{name}[{key!r}]", rows, size) for key, own in value.items()}
    column = _splittable(value, name)
    if (count := _length(column)) is None:
        return value
    if count != size:
        raise InputError(
            f"{name} has {so_many(count, 'row')}, but the batch has {size:,}.\n"
            "Give every argument one length."
        )
    if hasattr(column, "iloc"):
        return column.iloc[rows]
    return column.take(rows) if hasattr(column, "take") and type(column) is not np.ndarray else column[rows]


def _splittable(value: Any, name: str) -> Any:
    """A table stays one, so that the names of its columns are still checked."""
    if type(value) in PLAIN or hasattr(type(value), "columns"):
        return value
    return value.tocsr() if is_sparse(value) else to_array(value, name)


def _length(rows: Any) -> int | None:
    shape = getattr(rows, "shape", ())
    return int(shape[0]) if shape else None
