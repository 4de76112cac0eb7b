"""The ranking metrics of each query. docs/reference/metrics.md defines them."""

from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.placement import Ideal, Placement, Slots
from streameval.formulas.ragged import scan, spread, sums


class CutoffCurve(NamedTuple):
    """Mean precision and recall at each cut-off."""

    precision: Floats
    recall: Floats
    k: Array


def at_cutoff(placed: Placement, k: int, ap_denominator: str) -> dict[str, Floats]:
    slots, relevant = placed.slots, placed.relevant
    hits, precisions = (_down_to(placed, slots, values, k) for values in (slots.hit, slots.precision))
    if ap_denominator == "retrieved":
        ap = _ap_over_retrieved(placed, k, precisions, hits)
    else:
        ap = _share(precisions, np.minimum(relevant, k) if ap_denominator == "min" else relevant)
    return {
        "map": ap,
        "precision": hits / k,
        "recall": _share(hits, relevant),
        "ndcg": _ndcg(placed, k),
        "mrr": _down_to(placed, slots, slots.first_hit / slots.rank, k),
        "hit_rate": np.minimum(_down_to(placed, slots, slots.first_hit, k), 1),
    }


def of_whole_list(placed: Placement) -> dict[str, Floats]:
    slots, relevant = placed.slots, placed.relevant
    return {
        "map": _share(_down_to(placed, slots, slots.precision, None), relevant),
        "mrr": _down_to(placed, slots, slots.first_hit / slots.rank, None),
        "ndcg": _ndcg(placed, None),
        "r_precision": _share(_down_to(placed, slots, slots.hit, relevant[slots.query]), relevant),
    }


def group_auc(placed: Placement, weigh_by: str) -> tuple[Floats, Floats]:
    """Each query's AUC, and its weight in GAUC, which is 0 without both classes."""
    ties, positives, negatives = placed.ties, placed.relevant, placed.negatives
    beaten_by = ties.above - ties.relevant_above + ties.retrieved * (ties.size - ties.relevant) / 2
    pairs = positives * negatives
    auc = 1 - _share(sums(ties.query, ties.relevant * beaten_by, len(pairs)), pairs)
    weights = {"rows": positives + negatives, "positives": positives, "uniform": np.ones(len(pairs))}[
        weigh_by
    ]
    return auc, np.where(pairs > 0, weights, 0.0)


def _down_to(placed: Placement, ranks: Slots | Ideal, values: Floats, k: int | Array | None) -> Floats:
    return sums(ranks.query, values if k is None else values * (ranks.rank <= k), len(placed.relevant))


def _share(part: Floats, whole: Floats) -> Floats:
    """0 where there is nothing to find."""
    return np.minimum(part / np.where(whole > 0, whole, 1), 1)


def _ndcg(placed: Placement, k: int | None) -> Floats:
    found, best = (
        _down_to(placed, ranks, ranks.discounted_gain, k) for ranks in (placed.slots, placed.ideal)
    )
    return _share(found, best)


def _ap_over_retrieved(placed: Placement, k: int, precisions: Floats, hits: Floats) -> Floats:
    """Where k cuts a tie, the denominator varies with the order too: average over the hits above the cut."""
    ties, slots = placed.ties, placed.slots
    is_cut = ties.retrieved & (ties.above < k) & (k < ties.above + ties.size)
    query, above, size, relevant, relevant_above = (column[is_cut] for column in ties[:5])
    earlier = _down_to(placed, slots, slots.precision * ~is_cut[slots.tie], k)[query]
    room = k - above
    tie, offset = spread(room)
    rank = above[tie] + offset + 1
    alone, in_pairs = (sums(tie, values / rank, len(room)) for values in (1.0, offset))

    tie, found, chance = _hypergeometric(size, relevant, room)
    others = (found - 1) / np.maximum(room[tie] - 1, 1)
    total = earlier[tie] + found / room[tie] * (
        (relevant_above[tie] + 1) * alone[tie] + others * in_pairs[tie]
    )
    ap = _share(precisions, hits)
    ap[query] = sums(tie, chance * _share(total, relevant_above[tie] + found), len(room))
    return ap


def _hypergeometric(size: Array, marked: Array, drawn: Array) -> tuple[Array, Floats, Floats]:
    """For each urn, every number of marked items that a draw can hold, and its chance."""
    fewest = (drawn - (size - marked)).clip(min=0)
    urn, offset = spread(np.minimum(drawn, marked) - fewest + 1)
    found = (fewest[urn] + offset).astype(np.float64)
    rise = (marked[urn] - found + 1) * (drawn[urn] - found + 1)
    fall = found * ((size - marked - drawn)[urn] + found)
    logs = scan(np.add, np.log(rise / np.where(offset > 0, fall, rise)), offset)
    odds = np.exp(logs - np.maximum.reduceat(logs, np.flatnonzero(offset == 0))[urn])
    return urn, found, odds / sums(urn, odds, len(size))[urn]
