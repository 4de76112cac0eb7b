"""A score for every class, read a few rows at a time, so that no view or number type costs a copy of all."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs.arrays import is_missing, is_tensor, require_local, to_array
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.numbers import as_floats

_MOST_ROWS = 1 << 14


class Reduced(NamedTuple):
    """What a device sends in place of scores of this shape: `RowSums`, as the rows of one array."""

    shape: tuple[int, ...]
    sums: Any


class WideScores(Column):
    """Its `values` are set later, to a few that stand for each row in the checks."""

    def __init__(self, name: str, data: Any) -> None:
        require_local(data, name)
        is_kept = type(data) is Reduced or (
            is_tensor(data) and data.is_floating_point() and not data.is_sparse
        )
        self.source: Any = data if is_kept else to_array(data, name)
        self.name = name
        self.given_shape = self.shape = tuple(self.source.shape)
        self._class_axis = None

    def split_classes(self, axis: int) -> None:
        self._class_axis = axis = axis % len(self.shape)
        if type(self.source) is not Reduced:
            source = self.source.detach() if is_tensor(self.source) else self.source
            source = source.reshape(self.shape) if self.shape != self.given_shape else source
            self.source = source.movedim(axis, -1) if is_tensor(source) else np.moveaxis(source, axis, -1)
        self.shape = self.shape[:axis] + self.shape[axis + 1 :]
        self.values = np.empty((math.prod(self.shape), 0))

    def pieces(self, sieve: Sieve) -> Iterator[tuple[Any, Array]]:
        """Some of the rows that still count, and their scores as a matrix of floats."""
        source = self.source
        if not is_tensor(source) and (source.dtype.kind != "f" or source.dtype.itemsize > 8):
            source = self._as_floats(source.reshape(-1, source.shape[-1]), sieve)
        counted = sieve.among_kept(np.ones(len(self.values), bool))
        for rows, piece in in_pieces(source, min(TUNING.wide_score_chunk // source.shape[-1], _MOST_ROWS)):
            if (kept := counted[rows]).any():
                matrix = to_array(piece, self.name).reshape(-1, piece.shape[-1])
                matrix = matrix.astype(np.float32) if matrix.itemsize < 4 else matrix
                # Among few classes, leaving rows out costs more than it saves.
                if matrix.shape[1] < TUNING.many_classes or kept.all():
                    yield rows, matrix
                else:
                    yield kept.nonzero()[0] + rows.start, matrix[kept]

    def _as_floats(self, matrix: Array, sieve: Sieve) -> Array:
        whole = Column(self.name, np.empty(0))
        whole.shape, whole.values, whole._class_axis = self.shape, matrix, self._class_axis
        return as_floats(whole, sieve, exactly=True)

    def error(self, index: tuple[int, ...], problem: str, remedy: str, value: Any = ...) -> InputError:
        """At the first class of that row whose score is `value`, if the scores are here."""
        if len(index) > 1 and type(self.source) is not Reduced:
            row = to_array(self.source[np.unravel_index(index[0], self.shape)], self.name)
            at = int(np.argmax([*map(is_missing, row)] if is_missing(value) else row == value))
            return super().error((index[0], at), problem, remedy, row[at])
        if value is not ...:
            problem = f"holds {value:.7g}, {problem}"
        return super().error(index[:1], problem, remedy)


def in_pieces(scores: Any, most_rows: int) -> Iterator[tuple[slice, Any]]:
    """Views of an array or tensor whose last axis is the classes, each with its place among all rows."""

    def views(part: Any) -> Iterator[Any]:
        if step := max(most_rows, 1) // math.prod(part.shape[1:-1]):
            yield from (part[at : at + step] for at in range(0, len(part), step))
        else:
            for at in range(len(part)):
                yield from views(part[at])

    start = 0
    if math.prod(scores.shape):
        for view in views(scores if scores.ndim > 1 else scores[None]):
            yield slice(start, start := start + math.prod(view.shape[:-1])), view
