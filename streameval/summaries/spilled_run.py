"""A sorted run on disk, and the streaming merge of any runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, State
from streameval.errors import expect
from streameval.saving.encoding import Streamed
from streameval.saving.spill import SpillFile
from streameval.summaries.sorted_rows import Run, as_one

_WEIGHT = np.dtype(np.float64)


@dataclass(frozen=True)
class SpilledRun:
    """The file holds the ascending scores, and then any weights."""

    file: SpillFile
    size: int
    weight: float
    dtype: np.dtype[Any]
    weighted: bool

    def part(self, start: int, stop: int) -> Run:
        return Run(self._scores(start, stop), self._weights(start, stop) if self.weighted else None)

    def _scores(self, start: int, stop: int) -> Array:
        return self.file.read(start * self.dtype.itemsize, stop - start, self.dtype)

    def _weights(self, start: int, stop: int) -> Array:
        return self.file.read(self.size * self.dtype.itemsize + start * 8, stop - start, _WEIGHT)

    def dump(self) -> State:
        def pieces(read: Any) -> Iterator[Array]:
            return (
                read(at, min(at + TUNING.spill_chunk_rows, self.size))
                for at in range(0, self.size, TUNING.spill_chunk_rows)
            )

        weights = Streamed(_WEIGHT, self.size, partial(pieces, self._weights)) if self.weighted else None
        return {"scores": Streamed(self.dtype, self.size, partial(pieces, self._scores)), "weights": weights}

    @classmethod
    def restored(cls, scores: Streamed, weights: Streamed | None, folder: str | None) -> "SpilledRun":
        fits = weights is None or (weights.dtype, weights.size) == (_WEIGHT, scores.size)
        expect(fits and scores.dtype in (np.float32, np.float64), "a spilled run is malformed")
        file, offset = SpillFile(folder, scores.size * (scores.dtype.itemsize + 8 * bool(weights))), 0
        for column in filter(None, (scores, weights)):
            for piece in column.pieces():
                file.write(offset, piece)
                offset += piece.nbytes
        run, weight = cls(file, scores.size, 0.0, scores.dtype, weights is not None), 0.0
        for start in range(0, run.size, TUNING.spill_chunk_rows):
            part = run.part(max(start - 1, 0), min(start + TUNING.spill_chunk_rows, run.size))
            part.check()
            weight += part.part(min(start, 1), part.size).weight
        return cls(file, run.size, weight, run.dtype, run.weighted)


AnyRun = Run | SpilledRun


def spill(runs: Sequence[AnyRun], folder: str | None, window: int) -> SpilledRun:
    """All these runs as one."""
    heads = [run.part(0, 0) for run in runs]
    dtype = np.result_type(*(head.scores for head in heads))
    weighted = any(head.weights is not None for head in heads)
    size = start = sum(run.size for run in runs)
    file = SpillFile(folder, size * (dtype.itemsize + 8 * weighted))
    for parts in windows(runs, window):
        merged = as_one(parts)
        start -= merged.size
        file.write(start * dtype.itemsize, merged.scores.astype(dtype, copy=False))
        if weighted:
            weights = np.ones(merged.size) if merged.weights is None else merged.weights
            file.write(size * dtype.itemsize + start * 8, weights)
    return SpilledRun(file, size, sum(run.weight for run in runs), dtype, weighted)


def windows(runs: Sequence[AnyRun], rows: int) -> Iterator[list[Run]]:
    """About `rows` rows at a time from the top score down, as a part of each run. A tie may span windows."""
    left = [run.size for run in runs]
    while total := sum(left):
        shares = [min(size, max(rows * size // total, TUNING.min_rows_read_per_file)) for size in left]
        tops = [run.part(size - share, size) for run, size, share in zip(runs, left, shares, strict=True)]
        # No unread row lies above this.
        floors = [float(top.scores[0]) for top, size in zip(tops, left, strict=True) if top.size < size]
        if floors:
            floor = [max(floors)]
            tops = [top.part(int(top.rows_below(floor)[0]), top.size) if top.size else top for top in tops]
        left = [size - top.size for size, top in zip(left, tops, strict=True)]
        yield tops
