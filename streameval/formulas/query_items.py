"""The scored and graded items of many queries, in one table, and the ways to sort and trim it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.formulas.ragged import (
    argsort_descending_by_group,
    is_run_start,
    prefix_sums,
    stable_argsort,
    sum_before_in_group,
)


class Items(NamedTuple):
    """A table of the items of many queries, such as search results or recommendations."""

    query: Array  # Queries are numbered from 0.
    score: Array  # -inf means that the item was not retrieved.
    grade: Array  # The item's relevance, where 0 means none.
    copies: Array  # The number of identical items that this row stands for.

    @property
    def size(self) -> int:
        return len(self.query)

    def take(self, rows: Array) -> "Items":
        return Items(*(column.take(rows) for column in self))

    def ranked(self) -> "Items":
        """Return the items sorted by query, and then from the highest score down."""
        return self.take(argsort_descending_by_group(self.query, self.score))


def single_items(query: Array, score: Array, grade: Array) -> Items:
    """Return a table in which each row is one item."""
    return Items(query, score, grade, np.ones(len(query), np.uint8))


def concatenate_items(parts: Sequence[Items]) -> Items:
    return parts[0] if len(parts) == 1 else Items(*map(np.concatenate, zip(*parts, strict=True)))


def ranked_chunks(items: Items, query_count: int) -> Iterator[tuple[slice, Items]]:
    """Yield chunks of whole queries: their range of numbers, and their ranked items, renumbered from 0."""
    order = stable_argsort(items.query)
    edges = prefix_sums(np.bincount(items.query, minlength=query_count))
    first_queries = np.flatnonzero(is_run_start(edges[:-1] // TUNING.ranking_chunk)).tolist()
    for first, stop in pairwise([*first_queries, query_count]):
        chunk = items.take(order[edges[first] : edges[stop]])
        yield slice(first, stop), chunk._replace(query=chunk.query - first).ranked()


def top_items(items: Items, depth: int) -> Items:
    """Rank the items, and keep only what the metrics down to rank `depth` need, even if more items come.

    An item below the tie at that rank can never rise, so it counts as not retrieved. If it has no grade
    either, it is dropped. Identical items become one row.
    """
    items = items.ranked()
    starts_tie = is_run_start(items.query, items.score)
    above_tie = sum_before_in_group(items.query, items.copies)[starts_tie][starts_tie.cumsum() - 1]
    score = np.where(above_tie < depth, items.score, -np.inf).astype(items.score.dtype)
    items = items._replace(score=score).take(np.flatnonzero((score > -np.inf) | (items.grade > 0)))
    tie = is_run_start(items.query, items.score).cumsum()
    items = items.take(argsort_descending_by_group(tie, items.grade))
    starts = np.flatnonzero(is_run_start(items.query, items.score, items.grade))
    return items.take(starts)._replace(copies=np.add.reduceat(items.copies, starts, dtype=np.int64))


def ranked_matrix_chunks(
    scores: Array, graded: Array, grades: Array, excluded: Array, depth: int | None
) -> Iterator[tuple[slice, Items]]:
    """Yield chunks of a (query, item) matrix of scores: their range of queries, and their ranked items.

    `graded` holds the positions of the items that have `grades`, and `excluded` those of the items to leave
    out. Both are ascending positions in the flattened matrix. Ranks below `depth` may be left out.
    """
    query_count, width = scores.shape
    top_k = depth if depth is not None and 4 * depth < width else None  # Otherwise a full sort is as fast.
    chunk_items = TUNING.ranking_chunk if top_k is None else TUNING.top_k_ranking_chunk
    step = max(1, chunk_items // max(width, 1))
    for start in range(0, query_count, step):
        queries = slice(start, start + step)
        first, stop = queries.start * width, queries.stop * width
        in_chunk = slice(*graded.searchsorted([first, stop]))
        chunk, chunk_graded, chunk_grades = scores[queries], graded[in_chunk] - first, grades[in_chunk]
        chunk_excluded = excluded[slice(*excluded.searchsorted([first, stop]))] - first
        if len(chunk_excluded):
            kept = ~np.isin(chunk_graded, chunk_excluded)
            chunk, chunk_graded, chunk_grades = chunk.copy(), chunk_graded[kept], chunk_grades[kept]
            chunk.put(chunk_excluded, -np.inf)
        if top_k is None:
            yield queries, _rank_all_items(chunk, chunk_graded, chunk_grades)
        else:
            yield queries, _rank_top_items(chunk, chunk_graded, chunk_grades, top_k)


def _rank_all_items(scores: Array, graded: Array, grades: Array) -> Items:
    """Sort each row of scores from the top down. `graded` has the flat positions of the `grades`."""
    query_count, width = scores.shape
    all_grades = np.zeros(scores.size, grades.dtype)
    all_grades[graded] = grades
    order = (scores.argsort(axis=1)[:, ::-1] + width * np.arange(query_count)[:, None]).ravel()
    query = np.arange(query_count, dtype=np.int32).repeat(width)
    return single_items(query, scores.take(order), all_grades[order])


def _rank_top_items(scores: Array, graded: Array, grades: Array, depth: int) -> Items:
    """Rank at least each query's top `depth` items, with their ties. Other graded items are not retrieved."""
    query_count, width = scores.shape
    # Partitioning whole rows is slow. So split the columns into groups, and take each group's best score.
    # At least `depth` items reach the `depth`-th best of those.
    groups = min(width, max(4 * depth, 512))
    best = scores[:, : width - width % groups].reshape(query_count, -1, groups).max(axis=1)
    min_score = np.partition(best, -depth, axis=1)[:, -depth].clip(min=np.finfo(scores.dtype).min)
    is_top = (scores >= min_score[:, None]).ravel()
    graded_scores = np.where(is_top[graded], scores.take(graded), -np.inf)
    graded_items = single_items(graded // width, graded_scores, grades)
    is_top[graded] = False
    others = np.flatnonzero(is_top)
    other_items = single_items(others // width, scores.take(others), np.zeros(len(others), grades.dtype))
    return concatenate_items([graded_items, other_items]).ranked()
