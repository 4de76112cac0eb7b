"""What stands at each rank of each query, which is all that the ranking metrics read.

Items with equal scores have no order. So every value is the mean over all the orders of its tie, by the
formulas of McSherry and Najork (2008).
"""

import math
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.formulas.query_items import Items
from streameval.formulas.ragged import (
    accumulate_by_group,
    argsort_descending_by_group,
    groups_and_offsets,
    is_run_start,
    prefix_sums,
    sum_before_in_group,
    sum_by_group,
)


class Ties(NamedTuple):
    """The runs of equal scores that hold a grade above 0, by query and from the top. Most have one item."""

    query: Array
    above: Array  # The number of the query's items that have a higher score.
    size: Array
    relevant: Array  # The number of relevant items in the tie.
    relevant_above: Array
    gain: Floats  # The sum of its items' gains.
    retrieved: Mask


class Slots(NamedTuple):
    """The ranks that the `Ties` cover, with the expected value of what stands at each."""

    tie: Array
    query: Array
    rank: Array  # The top rank is 1.
    hit: Floats  # The probability that the item here is relevant.
    first_hit: Floats  # The probability that it is the query's first relevant item.
    precision: Floats  # The expected precision down to here, counted as 0 if the item here is not relevant.
    discounted_gain: Floats


class IdealSlots(NamedTuple):
    """The ranks of the graded items in the best possible order, whose DCG is nDCG's denominator."""

    query: Array
    rank: Array
    discounted_gain: Floats


class RankTable(NamedTuple):
    """The ranks of the graded items of many queries. The first two arrays have an entry for each query."""

    negatives: Floats  # The number of retrieved items that are not relevant.
    relevant: Floats  # The number of relevant items, retrieved or not. The literature calls it R.
    ties: Ties
    slots: Slots
    ideal: IdealSlots


def build_rank_table(
    ranked: Items, query_count: int, depth: int | None, min_grade: float | None, gain: str
) -> RankTable:
    """Build the table from ranked items, down to rank `depth`, or for all ranks if that is None.

    An item is relevant if its grade is above 0 and at least `min_grade`. Its gain is its grade if `gain` is
    "linear", and otherwise 2 ** grade - 1.
    """
    items_before = prefix_sums(ranked.copies)
    first_rows = ranked.query.searchsorted(np.arange(query_count + 1, dtype=ranked.query.dtype))
    query_edges = items_before[first_rows]
    graded_rows = np.flatnonzero(ranked.grade > 0)
    graded = ranked.take(graded_rows)
    grade, copies = graded.grade.astype(np.float64), graded.copies.astype(np.int64)
    gains = grade if gain == "linear" else np.expm1(grade * math.log(2))
    max_gains = np.zeros(query_count)
    np.maximum.at(max_gains, graded.query, gains)
    gains = gains / max_gains[graded.query]  # nDCG is a ratio, and at this scale no sum overflows.

    # Number all the ties, and keep those that hold a graded item.
    starts_tie = is_run_start(ranked.query, ranked.score)
    tie_edges = np.append(np.flatnonzero(starts_tie), ranked.size)
    tie = starts_tie.cumsum()[graded_rows] - 1
    starts = np.flatnonzero(is_run_start(tie))
    tie, query = tie[starts], graded.query[starts]
    top, bottom = items_before[tie_edges[tie]], items_before[tie_edges[tie + 1]]
    relevant = np.add.reduceat(copies if min_grade is None else copies * (grade >= min_grade), starts)
    ties = Ties(
        query=query,
        above=top - query_edges[query],
        size=bottom - top,
        relevant=relevant,
        relevant_above=sum_before_in_group(query, relevant),
        gain=np.add.reduceat(gains * copies, starts),
        retrieved=graded.score[starts] > -np.inf,
    )

    last_rank = depth or int(items_before[-1])
    missed = np.flatnonzero(ranked.score == -np.inf)
    retrieved = np.diff(query_edges) - sum_by_group(ranked.query[missed], ranked.copies[missed], query_count)
    return RankTable(
        negatives=retrieved - sum_by_group(query, relevant * ties.retrieved, query_count),
        relevant=sum_by_group(query, relevant, query_count),
        ties=ties,
        ideal=_ideal_slots(graded.query, gains, copies, last_rank),
        slots=_expected_slots(ties, last_rank),
    )


def _expected_slots(ties: Ties, depth: int) -> Slots:
    """Expand each retrieved tie into its ranks, down to `depth`."""
    tie, offset = groups_and_offsets(np.minimum(ties.size, depth - ties.above).clip(min=0) * ties.retrieved)
    size, relevant, relevant_above = ties.size[tie], ties.relevant[tie], ties.relevant_above[tie]
    rank, hit = ties.above[tie] + offset + 1, relevant / size
    # Given a hit at this rank, each earlier rank of the tie holds one of its other items at random.
    hits_so_far = relevant_above + 1 + offset * ((relevant - 1) / np.maximum(size - 1, 1))

    # The first hit is here if every earlier rank of the tie is a miss, and this rank is a hit.
    first_hit = np.zeros(len(tie))
    possible = np.flatnonzero((relevant_above == 0) & (offset <= size - relevant))
    earlier_ranks = offset[possible]
    remaining = size[possible] - earlier_ranks
    previous_miss = np.where(earlier_ranks > 0, (remaining + 1 - relevant[possible]) / (remaining + 1), 1.0)
    all_misses = accumulate_by_group(np.multiply, previous_miss, earlier_ranks)
    first_hit[possible] = all_misses * relevant[possible] / remaining

    return Slots(
        tie=tie,
        query=ties.query[tie],
        rank=rank,
        hit=hit,
        first_hit=first_hit,
        precision=hit * hits_so_far / rank,
        discounted_gain=ties.gain[tie] / size / np.log2(rank + 1),
    )


def _ideal_slots(query: Array, gains: Floats, copies: Array, depth: int) -> IdealSlots:
    """Rank each query's graded items by their gain, down to `depth`."""
    if (gains < 1).any():  # Otherwise all of a query's gains are equal, and any order is ideal.
        order = argsort_descending_by_group(query, gains)
        gains, copies = gains[order], copies[order]
    above = sum_before_in_group(query, copies)
    row, offset = groups_and_offsets(np.minimum(copies, depth - above).clip(min=0))
    rank = above[row] + offset + 1
    return IdealSlots(query[row], rank, gains[row] / np.log2(rank + 1))
