"""`ExactScores`: every score, in sorted runs that move to disk when they exceed a memory budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, State
from streameval.errors import expect
from streameval.formulas.blocks import Blocks, RankedBlocks
from streameval.formulas.ragged import is_run_start
from streameval.saving.encoding import StreamedArray
from streameval.saving.spill import SpillFile
from streameval.summaries.base import array_bytes, expect_weights
from streameval.summaries.binary_rows import GroupedRows, Run, SortedRows, merge_runs
from streameval.summaries.bins import DEFAULT_MAX_BINS, MAX_BYTES_PER_BIN
from streameval.summaries.score_summary import ScoreSummary

_WEIGHT_DTYPE = np.dtype(np.float64)


@dataclass(frozen=True)
class SpilledRun:
    """A sorted run in a temporary file, which holds the ascending scores and then any weights."""

    file: SpillFile
    size: int
    weight: float
    dtype: np.dtype[np.floating]
    weighted: bool

    def row_range(self, start: int, stop: int) -> Run:
        """Read the rows from `start` up to `stop` into memory."""
        return Run(self._read_scores(start, stop), self._read_weights(start, stop) if self.weighted else None)

    def _read_scores(self, start: int, stop: int) -> Array:
        return self.file.read(start * self.dtype.itemsize, stop - start, self.dtype)

    def _read_weights(self, start: int, stop: int) -> Array:
        offset = self.size * self.dtype.itemsize + start * _WEIGHT_DTYPE.itemsize
        return self.file.read(offset, stop - start, _WEIGHT_DTYPE)

    def dump(self) -> State:
        """Return the stored form, whose arrays are read from the file a chunk at a time."""

        def chunks(read: Callable[[int, int], Array]) -> Iterator[Array]:
            for start in range(0, self.size, TUNING.spill_chunk_rows):
                yield read(start, min(start + TUNING.spill_chunk_rows, self.size))

        scores = StreamedArray(self.dtype, self.size, partial(chunks, self._read_scores))
        weights = StreamedArray(_WEIGHT_DTYPE, self.size, partial(chunks, self._read_weights))
        return {"scores": scores, "weights": weights if self.weighted else None}

    @classmethod
    def restored(cls, scores: StreamedArray, weights: StreamedArray | None, folder: str | None) -> Self:
        """Copy a stored run into a new temporary file, or raise `FormatError`."""
        fits = weights is None or (weights.dtype, weights.size) == (_WEIGHT_DTYPE, scores.size)
        expect(fits and scores.dtype in (np.float32, np.float64), "a spilled run is malformed")
        columns = [scores] if weights is None else [scores, weights]
        file = SpillFile(folder, sum(column.size * column.dtype.itemsize for column in columns))
        offset = 0
        for column in columns:
            for chunk in column.pieces():
                file.write(offset, chunk)
                offset += chunk.nbytes
        run = cls(file, scores.size, 0.0, scores.dtype, weights is not None)
        weight = 0.0
        for start in range(0, run.size, TUNING.spill_chunk_rows):
            overlap = min(start, 1)  # One row of the last chunk, so that the order across chunks is checked.
            rows = run.row_range(start - overlap, min(start + TUNING.spill_chunk_rows, run.size))
            rows.check()
            weight += rows.row_range(overlap, rows.size).weight
        return replace(run, weight=weight)


AnyRun = Run | SpilledRun


@dataclass(frozen=True, eq=False)
class ExactScores(ScoreSummary):
    """Every score in its original precision, as several sorted runs for each class.

    Half of `max_memory` is for the runs in memory. The rest is for buffered rows and for merging.
    """

    name = "runs"
    stored = SortedRows._fields

    max_memory: int | None = None
    spill_dir: str | None = None
    negative: tuple[AnyRun, ...] = ()
    positive: tuple[AnyRun, ...] = ()

    def updated(self, rows: GroupedRows) -> Self:
        return self.merged(replace(self, negative=(rows.negative.run,), positive=(rows.positive.run,)))

    def merged(self, other: Self) -> Self:
        negative = _append_runs(self.negative, other.negative)
        return replace(self, negative=negative, positive=_append_runs(self.positive, other.positive))

    def within_budget(self) -> Self:
        over_budget = self.max_memory is not None and self.nbytes > self.max_memory // 2
        if not over_budget and max(len(self.negative), len(self.positive)) <= TUNING.max_spill_files:
            return self
        negative, positive = (self._spilled(runs, over_budget) for runs in (self.negative, self.positive))
        return replace(self, negative=negative, positive=positive)

    def _spilled(self, runs: tuple[AnyRun, ...], over_budget: bool) -> tuple[AnyRun, ...]:
        """Move one class's runs to disk if `over_budget`, and merge its smallest files if it has many."""
        in_memory, on_disk = _split_by_location(runs)
        if over_budget and in_memory:
            in_memory, on_disk = [], [*on_disk, _spill(in_memory, self.spill_dir, self._merge_rows)]
        if len(on_disk) > TUNING.max_spill_files:
            on_disk.sort(key=lambda run: -run.size)
            kept = TUNING.max_spill_files // 2
            on_disk[kept:] = [_spill(on_disk[kept:], self.spill_dir, self._merge_rows)]
        return (*on_disk, *in_memory)

    @property
    def _merge_rows(self) -> int:
        """The number of rows that a streaming merge of the runs takes at a time."""
        if self.max_memory is None:
            return TUNING.max_merge_rows
        return min(max(self.max_memory // 256, TUNING.min_merge_rows), TUNING.max_merge_rows)

    def compacted(self) -> Self:
        if self.max_memory is not None and self.nbytes > self.max_memory // 8:
            return self  # Sorting it all at once would exceed the budget.
        negative, positive = (
            _append_runs(tuple(on_disk), (merge_runs(in_memory),))
            for in_memory, on_disk in map(_split_by_location, (self.negative, self.positive))
        )
        return replace(self, negative=negative, positive=positive)

    def ranked_blocks(self, *, every_threshold: bool) -> RankedBlocks:
        negatives, positives = self.class_weights[0].tolist()
        pages = partial(_exact_pages, self.negative, self.positive, self._merge_rows, every_threshold)
        return RankedBlocks(pages, positives, negatives)

    @property
    def class_weights(self) -> Floats:
        return np.array([[sum(run.weight for run in runs) for runs in (self.negative, self.positive)]], float)

    def dump(self) -> State:
        return {side: [run.dump() for run in getattr(self, side)] for side in self.stored}

    def restored(self, state: State) -> Self:
        def restored_run(scores: Any, weights: Any) -> AnyRun:
            if isinstance(scores, StreamedArray) and isinstance(weights, StreamedArray | None):
                return SpilledRun.restored(scores, weights, self.spill_dir)
            return Run(scores, weights)  # `check` validates this later.

        negative, positive = (tuple(restored_run(**fields) for fields in state[side]) for side in self.stored)
        return replace(self, negative=negative, positive=positive)

    @property
    def nbytes(self) -> int:
        return array_bytes([self.negative, self.positive])

    @property
    def max_bytes(self) -> int:
        """Exact scores have no limit, so the default bins' size stands in. It only sizes a row buffer."""
        return MAX_BYTES_PER_BIN * DEFAULT_MAX_BINS

    def check(self, weight: float) -> None:
        runs = self.negative + self.positive
        in_memory, _ = _split_by_location(runs)
        for run in in_memory:
            run.check()
        expect_weights(self.name, weight, np.array([run.weight for run in runs]))


def _split_by_location(runs: tuple[AnyRun, ...]) -> tuple[list[Run], list[SpilledRun]]:
    return [run for run in runs if isinstance(run, Run)], [run for run in runs if isinstance(run, SpilledRun)]


def _append_runs(runs: tuple[AnyRun, ...], new_runs: tuple[AnyRun, ...]) -> tuple[AnyRun, ...]:
    """Append runs, merging short neighbours so that many small updates leave few runs."""
    for run in new_runs:
        last = runs[-1] if runs else None
        if isinstance(last, Run) and isinstance(run, Run) and last.size + run.size <= TUNING.chunk_rows:
            runs = (*runs[:-1], merge_runs([last, run]))
        elif run.size:
            runs = (*runs, run)
    return runs


def _spill(runs: Sequence[AnyRun], folder: str | None, merge_rows: int) -> SpilledRun:
    """Merge the runs into one run in a new temporary file."""
    empty_runs = [run.row_range(0, 0) for run in runs]
    dtype = np.result_type(*(run.scores for run in empty_runs))
    weighted = any(run.weights is not None for run in empty_runs)
    size = start = sum(run.size for run in runs)
    score_bytes = size * dtype.itemsize
    file = SpillFile(folder, score_bytes + (size * _WEIGHT_DTYPE.itemsize if weighted else 0))
    for chunk in _descending_chunks(runs, merge_rows):
        merged = merge_runs(chunk)
        start -= merged.size
        file.write(start * dtype.itemsize, merged.scores.astype(dtype, copy=False))
        if weighted:
            weights = np.ones(merged.size) if merged.weights is None else merged.weights
            file.write(score_bytes + start * _WEIGHT_DTYPE.itemsize, weights)
    return SpilledRun(file, size, sum(run.weight for run in runs), dtype, weighted)


def _descending_chunks(runs: Sequence[AnyRun], merge_rows: int) -> Iterator[list[Run]]:
    """Yield the top unread rows of each run, about `merge_rows` in all at a time. A tie may be split."""
    unread = [run.size for run in runs]
    while total := sum(unread):
        tops = []
        floors = []  # The lowest score that was read from each run which has more rows below.
        for run, size in zip(runs, unread, strict=True):
            start = max(size - max(merge_rows * size // total, TUNING.min_rows_read_per_file), 0)
            tops.append(run.row_range(start, size))
            if start:
                floors.append(float(tops[-1].scores[0]))
        if floors:
            floor = [max(floors)]  # No unread row lies above this, so the rows from here up are complete.
            tops = [top.row_range(top.rows_below(floor)[0], top.size) if top.size else top for top in tops]
        unread = [size - top.size for size, top in zip(unread, tops, strict=True)]
        yield tops


# Reading the runs as blocks, in bounded memory. A *cut* is a score whose rows make one tied block, and the
# negatives between two cuts make one block too. Every positive's score is a cut.


def _exact_pages(
    negative: Sequence[AnyRun], positive: Sequence[AnyRun], merge_rows: int, every_threshold: bool
) -> Iterator[Blocks]:
    """Yield the blocks of all rows, from the top score down. With `every_threshold`, every score is a cut."""
    runs = [*negative, *positive]
    chunks: Iterable[SortedRows] = (
        SortedRows(merge_runs(chunk[: len(negative)]), merge_runs(chunk[len(negative) :]))
        for chunk in _descending_chunks(runs, merge_rows)
    )
    if sum(run.size for run in runs) > merge_rows:
        chunks = _with_unsplit_ties(chunks)
    batches = (blocks for rows in chunks for blocks in _blocks_of_chunk(rows, every_threshold))
    return _in_pages(batches, join_negatives=not every_threshold)


def _with_unsplit_ties(chunks: Iterable[SortedRows]) -> Iterator[SortedRows]:
    """Hold back each chunk's lowest score, as a weight for each class, until no more rows of it can come."""
    score, weights = np.inf, np.zeros(2)
    for rows in chunks:
        rows, tied = _split_rows(rows, score)
        weights += [run.weight for run in tied]
        if any(run.size for run in rows):
            yield _tied_rows(score, weights)
            score = min(float(run.scores[0]) for run in rows if run.size)
            tied, rows = _split_rows(rows, score, inclusive=True)
            weights = np.array([run.weight for run in tied])
            yield rows
    yield _tied_rows(score, weights)


def _tied_rows(score: float, class_weights: Floats) -> SortedRows:
    """Return one row at this score for each class that has any weight."""
    runs = (Run(np.array([score]), np.array([weight])) for weight in class_weights)
    return SortedRows(*(run if run.weight > 0 else run.row_range(0, 0) for run in runs))


def _split_rows(rows: SortedRows, score: float, *, inclusive: bool = False) -> tuple[SortedRows, SortedRows]:
    """Return the rows below the score (or at it, if `inclusive`), and the rest."""
    splits = [(run, int(run.rows_below([score], inclusive=inclusive)[0])) for run in rows]
    below = SortedRows(*(run.row_range(0, position) for run, position in splits))
    return below, SortedRows(*(run.row_range(position, run.size) for run, position in splits))


def _distinct(ascending: Array) -> Array:
    return ascending[is_run_start(ascending)]


def _blocks_of_chunk(rows: SortedRows, every_threshold: bool) -> Iterator[Blocks]:
    """Yield the blocks of one chunk of rows from the top score down, a limited number at a time."""
    cuts = _distinct(rows.positive.scores)
    if every_threshold:
        cuts = _distinct(np.sort(np.concatenate([cuts, _distinct(rows.negative.scores)])))
    for stop in range(len(cuts), 0, -TUNING.curve_page_blocks):
        top_cuts = cuts[max(stop - TUNING.curve_page_blocks, 0) : stop]
        rows, top_rows = _split_rows(rows, top_cuts[0])
        yield _blocks_at_cuts(top_rows, top_cuts)
    if rows.negative.size:
        ends = rows.negative.scores[[0, -1]].astype(np.float64)
        yield Blocks(ends[:1], ends[1:], positive=np.zeros(1), negative=np.array([rows.negative.weight]))


def _blocks_at_cuts(rows: SortedRows, cuts: Array) -> Blocks:
    """Return the descending blocks of rows that all score `cuts[0]` or more."""
    negatives, positives = rows
    # In these arrays, the tie at each cut alternates with the negatives between it and the next cut.
    edges = np.empty(2 * len(cuts) + 1, np.intp)
    edges[:-1:2] = edges[1::2] = first_at_cut = negatives.rows_below(cuts)
    edges[-1] = negatives.size
    lowest, highest = cuts.repeat(2).astype(np.float64), cuts.repeat(2).astype(np.float64)
    if negatives.size:
        tied = np.flatnonzero(negatives.scores.take(first_at_cut, mode="clip") == cuts)
        edges[2 * tied + 1] = negatives.rows_below(cuts[tied], inclusive=True)
        lowest[1::2] = negatives.scores.take(edges[1::2], mode="clip")
        highest[1::2] = negatives.scores.take(edges[2::2] - 1, mode="clip")
    negative = negatives.weights_between(edges)
    positive = np.zeros(len(negative))
    starts = np.flatnonzero(is_run_start(positives.scores))
    if len(starts) < len(cuts):  # Some cuts are the scores of negatives alone.
        starts = positives.rows_below(cuts)
    positive[::2] = positives.weights_between(np.append(starts, positives.size))
    descending = np.flatnonzero(positive + negative > 0)[::-1].copy()
    return Blocks(lowest, highest, positive, negative).take(descending)


def _in_pages(batches: Iterable[Blocks], *, join_negatives: bool) -> Iterator[Blocks]:
    """Recut blocks into pages of a fixed length, so that sums round alike however the rows are held.

    With `join_negatives`, two blocks of only negatives that meet between batches become one.
    """
    pending = None
    for blocks in batches:
        if pending is not None:
            if join_negatives and not pending.positive[-1] and not blocks.positive[0]:
                blocks.highest[0] = pending.highest[-1]
                blocks.negative[0] += pending.negative[-1]
                pending = pending.take(slice(-1))
            blocks = Blocks.concatenate([pending, blocks])
        pending = blocks
        while len(pending.lowest) > TUNING.curve_page_blocks:
            yield pending.take(slice(TUNING.curve_page_blocks))
            pending = pending.take(slice(TUNING.curve_page_blocks, None))
    if pending is not None:
        yield pending
