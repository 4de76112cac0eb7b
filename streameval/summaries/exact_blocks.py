"""The blocks of exact scores, from sorted runs of any length, in bounded memory.

There is a tie at each *cut*, and one block for the negatives between two. Every positive's score is a cut.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.formulas.blocks import Blocks
from streameval.formulas.ragged import is_first
from streameval.summaries.sorted_rows import Run, SortedRows, as_one
from streameval.summaries.spilled_run import AnyRun, windows


def exact_blocks(
    negative: Sequence[AnyRun], positive: Sequence[AnyRun], window: int, *, every_threshold: bool
) -> Iterator[Blocks]:
    """Pages end after a fixed number of blocks, so sums over them round alike however the rows are held."""
    split, runs = len(negative), [*negative, *positive]
    merged = (SortedRows(as_one(parts[:split]), as_one(parts[split:])) for parts in windows(runs, window))
    whole_ties = _with_whole_ties(merged) if sum(run.size for run in runs) > window else merged
    pieces = (blocks for rows in whole_ties for blocks in _blocks_of_window(rows, every_threshold))
    return _in_pages(pieces, join_gaps=not every_threshold)


def _with_whole_ties(merged: Iterable[SortedRows]) -> Iterator[SortedRows]:
    """Holds back each window's lowest score, as a weight per class, until no more of it can come."""
    score, weights = np.inf, np.zeros(2)
    for rows in merged:
        rows, tied = _cut(rows, score)
        weights += [run.weight for run in tied]
        if any(run.size for run in rows):
            yield _tie(score, weights)
            score = min(float(run.scores[0]) for run in rows if run.size)
            tied, rows = _cut(rows, score, inclusive=True)
            weights = np.array([run.weight for run in tied])
            yield rows
    yield _tie(score, weights)


def _tie(score: float, weights: Array) -> SortedRows:
    return SortedRows(*(Run(np.array([score]), np.array([w])).part(0, int(w > 0)) for w in weights))


def _cut(rows: SortedRows, score: float, *, inclusive: bool = False) -> tuple[SortedRows, SortedRows]:
    """The rows below the score (or at it, if `inclusive`), and the rest."""
    pairs = [(run, int(run.rows_below([score], inclusive=inclusive)[0])) for run in rows]
    return SortedRows(*(run.part(0, at) for run, at in pairs)), SortedRows(
        *(run.part(at, run.size) for run, at in pairs)
    )


def _distinct(ascending: Array) -> Array:
    return ascending[is_first(ascending)]


def _blocks_of_window(rows: SortedRows, every_threshold: bool) -> Iterator[Blocks]:
    cuts = _distinct(rows.positive.scores)
    if every_threshold:
        cuts = _distinct(np.sort(np.concatenate([cuts, _distinct(rows.negative.scores)])))
    for stop in range(len(cuts), 0, -TUNING.curve_page_blocks):
        own = cuts[max(stop - TUNING.curve_page_blocks, 0) : stop]
        rows, top = _cut(rows, own[0])
        yield _blocks(*top, own)
    if rows.negative.size:
        ends = rows.negative.scores[[0, -1]].astype(np.float64)
        yield Blocks(ends[:1], ends[1:], np.zeros(1), np.array([rows.negative.weight]))


def _in_pages(pieces: Iterable[Blocks], *, join_gaps: bool) -> Iterator[Blocks]:
    held = None
    for piece in pieces:
        if held is not None:
            if join_gaps and not held.positive[-1] and not piece.positive[0]:
                piece.highest[0] = held.highest[-1]
                piece.negative[0] += held.negative[-1]
                held = Blocks(*(column[:-1] for column in held))
            piece = Blocks(*map(np.concatenate, zip(held, piece, strict=True)))
        held = piece
        while len(held.lowest) > TUNING.curve_page_blocks:
            yield Blocks(*(column[: TUNING.curve_page_blocks] for column in held))
            held = Blocks(*(column[TUNING.curve_page_blocks :] for column in held))
    if held is not None:
        yield held


def _blocks(negatives: Run, positives: Run, cuts: Array) -> Blocks:
    """The blocks of rows that score `cuts[0]` or more. In the arrays here, ties and gaps alternate."""
    edges = np.empty(2 * len(cuts) + 1, np.intp)
    edges[:-1:2] = edges[1::2] = first = negatives.rows_below(cuts)
    edges[-1] = negatives.size
    lowest, highest = cuts.repeat(2).astype(np.float64), cuts.repeat(2).astype(np.float64)
    if negatives.size:
        tied = np.flatnonzero(negatives.scores.take(first, mode="clip") == cuts)
        edges[2 * tied + 1] = negatives.rows_below(cuts[tied], inclusive=True)
        lowest[1::2] = negatives.scores.take(edges[1::2], mode="clip")
        highest[1::2] = negatives.scores.take(edges[2::2] - 1, mode="clip")
    negative = negatives.weights_between(edges)
    positive = np.zeros(len(negative))
    starts = np.flatnonzero(is_first(positives.scores))
    if len(starts) < len(cuts):  # Some cuts are the scores of negatives alone.
        starts = positives.rows_below(cuts)
    positive[::2] = positives.weights_between(np.append(starts, positives.size))
    descending = np.flatnonzero(positive + negative > 0)[::-1].copy()
    return Blocks(lowest[descending], highest[descending], positive[descending], negative[descending])
