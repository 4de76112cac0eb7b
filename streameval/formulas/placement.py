"""Where each query's graded items stand, and what each rank holds on average over the orders of its tie."""

import math
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.formulas.items import Items
from streameval.formulas.ragged import (
    before_within,
    descending_within,
    is_first,
    scan,
    spread,
    sums,
    totals_before,
)


class Ties(NamedTuple):
    """The groups of equal scores that hold a grade above 0, by query and from the top. Most have one item."""

    query: Array
    above: Array  # Items with a higher score.
    size: Array
    relevant: Array
    relevant_above: Array
    gain: Floats  # The sum over its items.
    retrieved: Mask


class Slots(NamedTuple):
    """The ranks that those ties cover, with the expected value of what stands there."""

    tie: Array
    query: Array
    rank: Array  # From 1.
    hit: Floats  # The chance of a relevant item.
    first_hit: Floats  # The chance of the query's first relevant item.
    precision: Floats  # The precision down to here if it is a hit, and else 0.
    discounted_gain: Floats


class Ideal(NamedTuple):
    """The ranks of the best possible order."""

    query: Array
    rank: Array
    discounted_gain: Floats


class Placement(NamedTuple):
    negatives: Floats  # Per query: the retrieved items that are not relevant. Padding is not retrieved.
    relevant: Floats  # Per query: R.
    ties: Ties
    slots: Slots
    ideal: Ideal


def place(ranked: Items, queries: int, depth: int | None, min_grade: float | None, gain: str) -> Placement:
    """Ranks are worked out down to `depth`."""
    position = totals_before(ranked.copies)
    query_starts = position[ranked.query.searchsorted(np.arange(queries + 1, dtype=ranked.query.dtype))]
    deepest = depth or int(position[-1])
    rows = np.flatnonzero(ranked.grade > 0)
    graded = ranked.take(rows)
    grade, copies = graded.grade.astype(np.float64), graded.copies.astype(np.int64)
    gains = grade if gain == "linear" else np.expm1(grade * math.log(2))
    best = np.zeros(queries)
    np.maximum.at(best, graded.query, gains)
    gains = gains / best[graded.query]  # nDCG is a ratio, and at this scale no sum overflows.

    first = is_first(ranked.query, ranked.score)
    edges = np.append(np.flatnonzero(first), ranked.size)
    number = first.cumsum()[rows] - 1
    starts = np.flatnonzero(is_first(number))
    number, query = number[starts], graded.query[starts]
    top, bottom = position[edges[number]], position[edges[number + 1]]
    relevant = np.add.reduceat(copies if min_grade is None else copies * (grade >= min_grade), starts)
    ties = Ties(
        query=query,
        above=top - query_starts[query],
        size=bottom - top,
        relevant=relevant,
        relevant_above=before_within(query, relevant),
        gain=np.add.reduceat(gains * copies, starts),
        retrieved=graded.score[starts] > -np.inf,
    )
    ideal = _ideal(graded.query, gains, copies, deepest)
    absent = np.flatnonzero(ranked.score == -np.inf)
    retrieved = np.diff(query_starts) - sums(ranked.query[absent], ranked.copies[absent], queries)
    negatives = retrieved - sums(query, relevant * ties.retrieved, queries)
    return Placement(negatives, sums(query, relevant, queries), ties, _slots(ties, deepest), ideal)


def _slots(ties: Ties, depth: int) -> Slots:
    """McSherry and Najork (2008) derive these means."""
    tie, offset = spread(np.minimum(ties.size, depth - ties.above).clip(min=0) * ties.retrieved)
    size, relevant, relevant_above = ties.size[tie], ties.relevant[tie], ties.relevant_above[tie]
    rank, hit = ties.above[tie] + offset + 1, relevant / size
    hits_so_far = relevant_above + 1 + offset * ((relevant - 1) / np.maximum(size - 1, 1))

    first_hit = np.zeros(len(tie))
    at = np.flatnonzero((relevant_above == 0) & (offset <= size - relevant))
    left = size[at] - offset[at]
    missed_last = np.where(offset[at] > 0, (left + 1 - relevant[at]) / (left + 1), 1.0)
    first_hit[at] = scan(np.multiply, missed_last, offset[at]) * relevant[at] / left

    discounted_gain = ties.gain[tie] / size / np.log2(rank + 1)
    return Slots(tie, ties.query[tie], rank, hit, first_hit, hit * hits_so_far / rank, discounted_gain)


def _ideal(query: Array, gains: Floats, copies: Array, depth: int) -> Ideal:
    if (gains < 1).any():
        order = descending_within(query, gains)
        gains, copies = gains[order], copies[order]
    above = before_within(query, copies)
    row, offset = spread(np.minimum(copies, depth - above).clip(min=0))
    rank = above[row] + offset + 1
    return Ideal(query[row], rank, gains[row] / np.log2(rank + 1))
