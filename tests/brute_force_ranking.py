"""Ranking metrics from their definitions, by trying every order of the tied items."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction
from statistics import fmean


def orders(items):
    """Each distinct order of the retrieved items' grades. All are equally likely."""
    ties = defaultdict(list)
    for grade, score in items:
        if score > -math.inf:
            ties[score].append(grade)
    choices = [arrangements(ties[score]) for score in sorted(ties, reverse=True)]
    return [sum(choice, ()) for choice in itertools.product(*choices)]


def arrangements(grades):
    found = {()}
    for grade in grades:
        found = {(*order[:at], grade, *order[at:]) for order in found for at in range(len(order) + 1)}
    return found


def of_order(order, grades, k, is_relevant, ap_denominator, gain):
    def dcg(ranked):
        gains = [max(g, 0) if gain == "linear" else 2 ** max(g, 0) - 1 for g in ranked[:k]]
        return sum(value / math.log2(rank + 1) for rank, value in enumerate(gains, 1))

    total = sum(map(is_relevant, grades))
    ranks = [rank for rank, grade in enumerate(order[:k], 1) if is_relevant(grade)]
    precisions = sum(hits / rank for hits, rank in enumerate(ranks, 1))
    both = {"mrr": 1 / ranks[0] if ranks else 0, "ndcg": dcg(order) / (dcg(sorted(grades)[::-1]) or 1)}
    if k is None:
        r_precision = sum(rank <= total for rank in ranks) / (total or 1)
        return both | {"map": precisions / (total or 1), "r_precision": r_precision}
    denominator = {"min": min(k, total), "relevant": total, "retrieved": len(ranks)}[ap_denominator]
    cut = {
        "map": precisions / (denominator or 1),
        "precision": len(ranks) / k,
        "recall": len(ranks) / (total or 1),
        "hit_rate": bool(ranks),
    }
    return {f"{name}_at_{k}": value for name, value in (both | cut).items()}


def mean(pairs):
    total = sum(weight for _, weight in pairs)
    return float(sum(Fraction(value) * weight for value, weight in pairs) / total) if total else math.nan


def ranking_metrics(
    queries, k, ap_denominator="min", gain="linear", min_grade=None, empty_queries="skip", gauc_weight="rows"
):
    """From a list of (items, weight), where an item is (grade, score)."""

    def is_relevant(grade):
        return grade > 0 if min_grade is None else grade >= min_grade

    rules = is_relevant, ap_denominator, gain
    values = {key: [] for cut in k for key in of_order((), [], cut, *rules)}
    aucs, counted = [], 0
    for items, weight in queries:
        positives, negatives = ([s for g, s in items if is_relevant(g) == side] for side in (True, False))
        negatives = [score for score in negatives if score > -math.inf]
        if not positives and empty_queries == "skip":
            continue
        counted += 1
        for cut in k:
            found = [of_order(order, [g for g, _ in items], cut, *rules) for order in orders(items)]
            for key in found[0]:
                values[key].append((fmean(own[key] for own in found), Fraction(weight)))
        if positives and negatives:
            auc = fmean((p > n) + (p == n) / 2 for p in positives for n in negatives)
            size = {"rows": len(positives) + len(negatives), "positives": len(positives), "uniform": 1}[
                gauc_weight
            ]
            aucs.append((auc, Fraction(weight) * size))
    means = {key: mean(pairs) for key, pairs in values.items()}
    return {"queries": counted} | means | ({"gauc": mean(aucs)} if None in k else {})
