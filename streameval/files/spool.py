"""Keeps a table's parsed rows in temporary files, and gives them back in blocks, sorted by new positions."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Array, Mask
from streameval.files.duplicates import Batch

# An argument of `update`, and if that is a dict, the name of one of its slice columns or models.
ColumnKey = tuple[str, str | None]
Columns = dict[ColumnKey, Array]


class Piece(NamedTuple):
    """Some rows of a table that belong in one block."""

    offsets: Array  # Each row's position, counted from the start of the block.
    columns: Columns


class Spool:
    """The rows of one table, on disk. Memory holds one chunk or one block of them at a time.

    First `append` all the rows. Then `distribute` them into blocks, and read each as a `Block`.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder, self._rows_path = folder, folder / "rows"
        self.bytes_per_row = 0  # In the widest chunk.
        self.without_rows: Columns = {}  # The columns' types and shapes.

    def append(self, columns: Columns, row_count: int) -> None:
        """Add the next rows."""
        self.without_rows = {key: values[:0].copy() for key, values in columns.items()}
        size = _append_to(self._rows_path, (row_count, columns))
        self.bytes_per_row = max(self.bytes_per_row, size // max(row_count, 1000))

    def distribute(self, positions: Array | None, block_rows: int) -> set[int]:
        """Put each row in the block of its position, and return the numbers of the blocks that got any.

        Without `positions`, each row's position is its own number.
        """
        start, numbers = 0, set[int]()
        for row_count, columns in _drain(self._rows_path):
            stop = start + row_count
            places = np.arange(start, stop) if positions is None else np.asarray(positions[start:stop])
            blocks = places // block_rows
            offsets = (places - blocks * block_rows).astype(np.int32)
            if (blocks[1:] < blocks[:-1]).any():
                # NumPy sorts small integers in linear time.
                order = blocks.astype(np.min_scalar_type(blocks.max())).argsort(kind="stable")
                blocks, offsets = blocks.take(order), offsets.take(order)
                columns = {key: values.take(order, axis=0) for key, values in columns.items()}
            edges = (np.flatnonzero(blocks[1:] != blocks[:-1]) + 1).tolist()
            for first, last in zip([0, *edges], [*edges, row_count], strict=True):
                numbers.add(number := int(blocks[first]))
                piece = offsets[first:last], {key: values[first:last] for key, values in columns.items()}
                _append_to(self._folder / str(number), piece)
            start = stop
        return numbers

    def pieces(self, block: int) -> list[Piece]:
        """Return the rows of a block. Each block can be read once."""
        return [Piece(*piece) for piece in _drain(self._folder / str(block))]


class Block:
    """The rows of several tables whose positions are in one range, lined up by position.

    Attributes:
        positions: The position of each joined row, rising. Some table has a row at each.
    """

    def __init__(self, spools: Sequence[Spool], number: int, block_rows: int) -> None:
        self._spools, self._pieces = spools, [spool.pieces(number) for spool in spools]
        are_present = np.zeros((len(spools), block_rows), bool)
        for is_present, pieces in zip(are_present, self._pieces, strict=True):
            for piece in pieces:
                is_present[piece.offsets] = True
        offsets = np.flatnonzero(are_present.any(axis=0))
        self.positions, self._are_present = number * block_rows + offsets, are_present[:, : len(offsets)]
        if offsets[-1] >= len(offsets):  # Some positions are unused, so close the gaps.
            row_at = np.empty(block_rows, np.int32)
            row_at[offsets] = np.arange(len(offsets))
            self._pieces = [[Piece(row_at[at], values) for at, values in pieces] for pieces in self._pieces]
            self._are_present = are_present[:, offsets]

    def is_in(self, tables: list[int]) -> Mask:
        """Return which rows are in any of these tables."""
        return np.asarray(self._are_present[tables].any(axis=0))

    def column(self, key: ColumnKey, tables: list[int], absent: float | None = None) -> Array:
        """Return each row's value from the first of `tables` that has the row, or else `absent`.

        None stands for a missing value.
        """
        pieces = [piece for table in reversed(tables) for piece in self._pieces[table]]
        arrays = [piece.columns[key] for piece in pieces] or [self._spools[tables[0]].without_rows[key]]
        if len({values.shape[1:] for values in arrays}) > 1:  # `update` will refuse vectors of two lengths.
            arrays = [as_objects(values.tolist()) for values in arrays]
        dtype = np.result_type(*{values.dtype for values in arrays})
        shape = len(self.positions), *arrays[0].shape[1:]
        if self.is_in(tables).all():
            column = np.empty(shape, dtype)
        elif dtype.kind == "f":
            column = np.full(shape, np.nan if absent is None else absent, dtype)
        else:
            column = np.full(shape, absent, object if absent is None else np.result_type(dtype, type(absent)))
        for piece, values in zip(pieces, arrays, strict=False):
            column[piece.offsets] = values
        return column


def columns_of(batch: Batch) -> Columns:
    """Return the arguments of `update` as arrays, with a separate one for each entry of a dict."""
    return {
        (argument, name): _as_array(column)
        for argument, values in batch.items()
        for name, column in (values.items() if isinstance(values, dict) else [(None, values)])
    }


def batch_of(columns: Columns) -> Batch:
    """Return the arguments of `update`. This undoes `columns_of`."""
    batch: Batch = {}
    for (argument, name), values in columns.items():
        if name is None:
            batch[argument] = values
        else:
            batch.setdefault(argument, {})[name] = values
    return batch


def _as_array(column: Any) -> Array:
    """Return a parsed column as an array. If each row is a list, such as of tags, it is one of objects."""
    return column if isinstance(column, np.ndarray) else as_objects(column.to_pylist())


def as_objects(rows: Iterable[object]) -> Array:
    """Return an array with one axis, even if the rows are lists."""
    return np.fromiter(rows, object)


def _append_to(path: Path, value: object) -> int:
    """Add a value to a file, and return its size. The folder is private, so that pickle is safe to load."""
    with path.open("ab") as file:
        start = file.tell()
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return file.tell() - start


def _drain(path: Path) -> Iterator[Any]:
    """Yield the values in a file, if it exists, and then delete it."""
    if path.exists():
        with path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
        path.unlink()
