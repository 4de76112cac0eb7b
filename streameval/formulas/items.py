"""The one table that every ranking metric reads: the items of many queries."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.formulas.ragged import before_within, descending_within, is_first, stable_order, totals_before


class Items(NamedTuple):
    """Each row stands for `copies` like items. Queries are numbered from 0, and -inf is not retrieved."""

    query: Array
    score: Array
    grade: Array
    copies: Array

    @property
    def size(self) -> int:
        return len(self.query)

    def take(self, rows: Array) -> "Items":
        return Items(*(column.take(rows) for column in self))

    def ranked(self) -> "Items":
        """By query, and from the top score down."""
        return self.take(descending_within(self.query, self.score))


def single_items(query: Array, score: Array, grade: Array) -> Items:
    return Items(query, score, grade, np.ones(len(query), np.uint8))


def concatenated(parts: Sequence[Items]) -> Items:
    return parts[0] if len(parts) == 1 else Items(*map(np.concatenate, zip(*parts, strict=True)))


def by_query(items: Items, queries: int) -> Iterator[tuple[slice, Items]]:
    """Some whole queries at a time, numbered from 0 again, and their ranked items."""
    order = stable_order(items.query)
    edges = totals_before(np.bincount(items.query, minlength=queries))
    firsts = np.flatnonzero(is_first(edges[:-1] // TUNING.ranking_chunk)).tolist()
    for first, stop in pairwise([*firsts, queries]):
        own = items.take(order[edges[first] : edges[stop]])
        yield slice(first, stop), own._replace(query=own.query - first).ranked()


def top_items(items: Items, depth: int) -> Items:
    """All that matters down to `depth`, now and after more items come, ranked.

    An item below the tie at the cut can never rise, so it counts as not retrieved.
    """
    items = items.ranked()
    first = is_first(items.query, items.score)
    above = before_within(items.query, items.copies)[first][first.cumsum() - 1]
    score = np.where(above < depth, items.score, -np.inf).astype(items.score.dtype)
    items = items._replace(score=score).take(np.flatnonzero((score > -np.inf) | (items.grade > 0)))
    items = items.take(descending_within(is_first(items.query, items.score).cumsum(), items.grade))
    starts = np.flatnonzero(is_first(*items[:3]))
    return items.take(starts)._replace(copies=np.add.reduceat(items.copies, starts, dtype=np.int64))


def matrix_items(
    scores: Array, cells: Array, grades: Array, excluded: Array, depth: int | None
) -> Iterator[tuple[slice, Items]]:
    """Some rows at a time, and their ranked items. Cells are ascending flat positions, as of `grades`."""
    queries, width = scores.shape
    whole = depth is None or 4 * depth >= width
    step = max(1, (TUNING.ranking_chunk if whole else TUNING.top_k_ranking_chunk) // max(width, 1))
    for start in range(0, queries, step):
        ends = [start * width, (start + step) * width]
        own, gone = slice(*cells.searchsorted(ends)), excluded[slice(*excluded.searchsorted(ends))] - ends[0]
        part = scores[start : start + step], cells[own] - ends[0], grades[own]
        if len(gone):
            kept = ~np.isin(part[1], gone)
            part = part[0].copy(), part[1][kept], part[2][kept]
            part[0].put(gone, -np.inf)
        yield (
            slice(start, start + step),
            _whole_rows(*part) if whole else _top_of_rows(*part, depth or 0),
        )


def _whole_rows(scores: Array, cells: Array, grades: Array) -> Items:
    queries, width = scores.shape
    dense = np.zeros(scores.size, grades.dtype)
    dense[cells] = grades
    order = (scores.argsort(axis=1)[:, ::-1] + width * np.arange(queries)[:, None]).ravel()
    return single_items(np.arange(queries, dtype=np.int32).repeat(width), scores.take(order), dense[order])


def _top_of_rows(scores: Array, cells: Array, grades: Array, depth: int) -> Items:
    queries, width = scores.shape
    # The best of each of many groups of columns: at least `depth` items reach the `depth`-th of those.
    groups = min(width, max(4 * depth, 512))
    best = scores[:, : width - width % groups].reshape(queries, -1, groups).max(axis=1)
    floor = np.partition(best, -depth, axis=1)[:, -depth].clip(min=np.finfo(scores.dtype).min)
    chosen = (scores >= floor[:, None]).ravel()
    graded_scores = np.where(chosen[cells], scores.take(cells), -np.inf)
    chosen[cells] = False
    others = np.flatnonzero(chosen)
    graded = single_items(cells // width, graded_scores, grades)
    ungraded = single_items(others // width, scores.take(others), np.zeros(len(others), grades.dtype))
    return concatenated([graded, ungraded]).ranked()
