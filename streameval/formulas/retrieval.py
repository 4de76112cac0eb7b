"""The ranking metrics of each query, such as MAP, nDCG and MRR. docs/reference/metrics.md defines them.

Every result is an array with an entry for each query of a `RankTable`.
"""

from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.ragged import accumulate_by_group, groups_and_offsets, sum_by_group
from streameval.formulas.rank_table import IdealSlots, RankTable, Slots, Ties


class CutoffCurve(NamedTuple):
    """The mean precision and recall over queries, at each cut-off `k`."""

    precision: Floats
    recall: Floats
    k: Array


def metrics_at_cutoff(table: RankTable, k: int, ap_denominator: str) -> dict[str, Floats]:
    """Return the metrics of the top `k` ranks.

    Average precision is divided by the hits in those ranks if `ap_denominator` is "retrieved", by min(k, R)
    if it is "min", and otherwise by R, the number of relevant items.
    """
    slots, relevant = table.slots, table.relevant
    hits = _sum_to_rank(table, slots, slots.hit, k)
    precision_sums = _sum_to_rank(table, slots, slots.precision, k)
    if ap_denominator == "retrieved":
        ap = _ap_over_retrieved(table, k, precision_sums, hits)
    else:
        ap = _share(precision_sums, np.minimum(relevant, k) if ap_denominator == "min" else relevant)
    return {
        "map": ap,
        "precision": hits / k,
        "recall": _share(hits, relevant),
        "ndcg": _ndcg(table, k),
        "mrr": _sum_to_rank(table, slots, slots.first_hit / slots.rank, k),
        "hit_rate": np.minimum(_sum_to_rank(table, slots, slots.first_hit, k), 1),
    }


def whole_list_metrics(table: RankTable) -> dict[str, Floats]:
    """Return the metrics that have no cut-off."""
    slots, relevant = table.slots, table.relevant
    return {
        "map": _share(_sum_to_rank(table, slots, slots.precision, None), relevant),
        "mrr": _sum_to_rank(table, slots, slots.first_hit / slots.rank, None),
        "ndcg": _ndcg(table, None),
        "r_precision": _share(_sum_to_rank(table, slots, slots.hit, relevant[slots.query]), relevant),
    }


def group_auc(table: RankTable, weigh_by: str) -> tuple[Floats, Floats]:
    """Return each query's ROC AUC and its weight in GAUC, their mean. A query that lacks a class weighs 0."""
    ties, positives, negatives = table.ties, table.relevant, table.negatives
    negatives_ahead = ties.above - ties.relevant_above + ties.retrieved * (ties.size - ties.relevant) / 2
    pairs = positives * negatives
    auc = 1 - _share(sum_by_group(ties.query, ties.relevant * negatives_ahead, len(pairs)), pairs)
    weights = {"rows": positives + negatives, "positives": positives, "uniform": np.ones(len(pairs))}
    return auc, np.where(pairs > 0, weights[weigh_by], 0.0)


def _sum_to_rank(
    table: RankTable, slots: Slots | IdealSlots, values: Floats, k: int | Array | None
) -> Floats:
    """Sum each query's `values`, which has an entry for each slot, down to rank `k` or over all ranks."""
    return sum_by_group(slots.query, values if k is None else values * (slots.rank <= k), len(table.relevant))


def _share(part: Floats, whole: Floats) -> Floats:
    """Return `part / whole`, but 0 where both are 0, and never above 1 through rounding."""
    return np.minimum(part / np.where(whole > 0, whole, 1), 1)


def _ndcg(table: RankTable, k: int | None) -> Floats:
    dcg = _sum_to_rank(table, table.slots, table.slots.discounted_gain, k)
    ideal_dcg = _sum_to_rank(table, table.ideal, table.ideal.discounted_gain, k)
    return _share(dcg, ideal_dcg)


def _ap_over_retrieved(table: RankTable, k: int, precision_sums: Floats, hits: Floats) -> Floats:
    """Return average precision with the hits in the top `k` as its denominator.

    Where `k` cuts a tie, that denominator depends on the tie's order too. So the result is the mean over each
    number of hits that the tie can place above the cut.
    """
    ties, slots = table.ties, table.slots
    is_cut = ties.retrieved & (ties.above < k) & (k < ties.above + ties.size)
    cut = Ties._make(column[is_cut] for column in ties)
    sums_above_tie = _sum_to_rank(table, slots, slots.precision * ~is_cut[slots.tie], k)[cut.query]
    kept = k - cut.above  # The number of each tie's ranks that lie above the cut.
    tie, offset = groups_and_offsets(kept)
    rank = cut.above[tie] + offset + 1
    # A hit's precision is (relevant_above + 1 + the earlier hits in its tie) / rank. These two sums over the
    # kept ranks are the factors of `relevant_above + 1`, and of the chance that an earlier rank is a hit.
    reciprocal_ranks = sum_by_group(tie, 1.0 / rank, len(kept))
    offsets_over_ranks = sum_by_group(tie, offset / rank, len(kept))

    tie, tie_hits, probability = _hypergeometric(cut.size, cut.relevant, kept)
    earlier_hit = (tie_hits - 1) / np.maximum(kept[tie] - 1, 1)
    if_hit = (cut.relevant_above[tie] + 1) * reciprocal_ranks[tie] + earlier_hit * offsets_over_ranks[tie]
    sum_given_hits = sums_above_tie[tie] + tie_hits / kept[tie] * if_hit
    ap_given_hits = _share(sum_given_hits, cut.relevant_above[tie] + tie_hits)
    ap = _share(precision_sums, hits)
    ap[cut.query] = sum_by_group(tie, probability * ap_given_hits, len(kept))
    return ap


def _hypergeometric(size: Array, marked: Array, drawn: Array) -> tuple[Array, Floats, Floats]:
    """List the hypergeometric distributions of many urns, as (urn, marked items drawn, probability).

    Urn i has `size[i]` items, of which `marked[i]` are marked, and `drawn[i]` are drawn.
    """
    min_count = (drawn - (size - marked)).clip(min=0)
    urn, offset = groups_and_offsets(np.minimum(drawn, marked) - min_count + 1)
    count = (min_count[urn] + offset).astype(np.float64)
    # Each probability is the one before it times numerator / denominator. Logarithms avoid overflow.
    numerator = (marked[urn] - count + 1) * (drawn[urn] - count + 1)
    denominator = count * ((size - marked - drawn)[urn] + count)
    log_ratios = np.log(numerator / np.where(offset > 0, denominator, numerator))
    logs = accumulate_by_group(np.add, log_ratios, offset)
    odds = np.exp(logs - np.maximum.reduceat(logs, np.flatnonzero(offset == 0))[urn])
    return urn, count, odds / sum_by_group(urn, odds, len(size))[urn]
