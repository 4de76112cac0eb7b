"""Read class scores a few rows at a time, so that a batch with many classes is never copied whole."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs.arrays import is_missing, is_tensor, require_local, to_array
from streameval.inputs.batch import Column, RowFilter
from streameval.inputs.numbers import as_floats

ArrayOrTensor: TypeAlias = Any
_MAX_CHUNK_ROWS = 1 << 14


class ReducedScores(NamedTuple):
    """What a device, such as a GPU, passes as y_score after it has reduced each row to a few numbers."""

    shape: tuple[int, ...]  # The shape of the scores that were reduced.
    sums: ArrayOrTensor  # A row for each field of `RowSums`.


class WideScores(Column):
    """A column of class scores that stays in the caller's array or tensor, and is converted in chunks.

    Attributes:
        source: The scores, or their `ReducedScores`. After `split_classes`, the classes are on the last axis.
        values: A matrix with no columns, until the reader puts each row's extreme scores here to be checked.
    """

    def __init__(self, name: str, data: Any) -> None:
        require_local(data, name)
        is_float_tensor = is_tensor(data) and data.is_floating_point() and not data.is_sparse
        self.source: Any = data if is_float_tensor or type(data) is ReducedScores else to_array(data, name)
        self.name = name
        self.given_shape = self.shape = tuple(self.source.shape)
        self._class_axis = None

    def split_classes(self, axis: int) -> None:
        self._class_axis = axis = axis % len(self.shape)
        if type(self.source) is not ReducedScores:
            source = self.source.detach() if is_tensor(self.source) else self.source
            if self.shape != self.given_shape:  # An empty vector has been given a class axis.
                source = source.reshape(self.shape)
            self.source = source.movedim(axis, -1) if is_tensor(source) else np.moveaxis(source, axis, -1)
        self.shape = self.shape[:axis] + self.shape[axis + 1 :]
        self.values = np.empty((math.prod(self.shape), 0))

    def float_chunks(self, row_filter: RowFilter) -> Iterator[tuple[slice | Array, Array]]:
        """Yield the indexes of some rows and their scores as a float matrix, until all kept rows are read."""
        source = self.source
        if not is_tensor(source) and (source.dtype.kind != "f" or source.dtype.itemsize > 8):
            source = self._as_floats(source.reshape(-1, source.shape[-1]), row_filter)
        is_kept = row_filter.among_kept(np.ones(len(self.values), bool))
        max_rows = min(TUNING.wide_score_chunk // source.shape[-1], _MAX_CHUNK_ROWS)
        for rows, chunk in row_chunks(source, max_rows):
            kept = is_kept[rows]
            if not kept.any():
                continue
            matrix = to_array(chunk, self.name).reshape(-1, chunk.shape[-1])
            if matrix.itemsize < 4:
                matrix = matrix.astype(np.float32)
            # Among few classes, leaving the dropped rows out costs more than it saves.
            if matrix.shape[1] < TUNING.many_classes or kept.all():
                yield rows, matrix
            else:
                yield kept.nonzero()[0] + rows.start, matrix[kept]

    def _as_floats(self, matrix: Array, row_filter: RowFilter) -> Array:
        """Convert all the scores at once, through an ordinary `Column` that can name a bad one's position."""
        column = Column(self.name, np.empty(0))
        column.shape, column.values, column._class_axis = self.shape, matrix, self._class_axis
        return as_floats(column, row_filter, allow_rounding=False)

    def error(self, index: tuple[int, ...], problem: str, remedy: str, value: Any = ...) -> InputError:
        """Return an error that names the first class with the score `value`, or only the row if reduced."""
        if len(index) > 1 and type(self.source) is not ReducedScores:
            scores = to_array(self.source[np.unravel_index(index[0], self.shape)], self.name)
            bad_class = int(np.argmax([*map(is_missing, scores)] if is_missing(value) else scores == value))
            return super().error((index[0], bad_class), problem, remedy, scores[bad_class])
        if value is not ...:
            problem = f"holds {value:.7g}, {problem}"
        return super().error(index[:1], problem, remedy)


def row_chunks(scores: ArrayOrTensor, max_rows: int) -> Iterator[tuple[slice, ArrayOrTensor]]:
    """Yield (slice of the flattened rows, view of their scores) for scores with the classes last."""

    def views(part: ArrayOrTensor) -> Iterator[ArrayOrTensor]:
        step = max(max_rows, 1) // math.prod(part.shape[1:-1])
        if step:
            yield from (part[start : start + step] for start in range(0, len(part), step))
        else:  # Even one entry of the first axis has too many rows.
            for index in range(len(part)):
                yield from views(part[index])

    if not math.prod(scores.shape):
        return
    first_row = 0
    for view in views(scores if scores.ndim > 1 else scores[None]):
        rows = slice(first_row, first_row + math.prod(view.shape[:-1]))
        yield rows, view
        first_row = rows.stop
