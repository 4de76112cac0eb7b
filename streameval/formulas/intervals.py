"""Confidence intervals: the uncertainty that comes from having only a sample."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.formulas.areas import ROC_AUC
from streameval.formulas.blocks import Page, Ranking, measure


def wilson(hits: float, misses: float, level: float) -> tuple[float, float]:
    """Wilson's score interval for the rate `hits / (hits + misses)`.

    >>> [round(end, 4) for end in wilson(8, 2, level=0.95)]
    [0.4902, 0.9433]
    """
    if not (trials := hits + misses):
        return math.nan, math.nan
    low, high = wilson_ends(hits / trials, trials, _critical_value(level)).tolist()
    return low if hits else 0.0, high if misses else 1.0


def wilson_ends(rate: Any, trials: Any, z: Any) -> Floats:
    middle = (rate * trials + z * z / 2) / (trials + z * z)
    half_width = z * np.sqrt(rate * (1 - rate) * trials + z * z / 4) / (trials + z * z)
    return np.array([middle - half_width, middle + half_width]).clip(0, 1)


def _placed(page: Page) -> tuple[Floats, Floats, Floats, Floats]:
    """Each block's share of the positives and of the negatives, and the placement of each there.

    A row's placement is the share of the other class that it is in order with.
    """
    positives, negatives = page.each(page.ranking.positives), page.each(page.ranking.negatives)
    p, q = page.positive / positives, page.negative / negatives
    return p, q, 1 - page.fp_above / negatives - q / 2, page.tp_above / positives + p / 2


def placement_variances(ranking: Ranking) -> Floats:
    """For each cell, that of the negatives' placements and of the positives'."""
    sums = np.zeros((3, np.size(ranking.positives)))
    with np.errstate(all="ignore"):  # A cell may lack a class.
        for page in ranking.pages():
            p, q, beaten, beaten_by = _placed(page)
            sums += np.reshape([*map(page.sum, (p * beaten, q * beaten_by**2, p * beaten**2))], (3, -1))
        sizes = np.reshape([ranking.negatives, ranking.positives], (2, -1))
        return np.asarray(((sums[1:] - sums[0] ** 2).clip(0) * sizes / (sizes - 1)).T)


def delong(ranking: Ranking, level: float) -> tuple[float, float]:
    """DeLong's interval for the AUC, wide enough to hold the one that the exact scores would give."""
    if min(ranking.positives, ranking.negatives) <= 1:
        return math.nan, math.nan
    auc = measure(ranking, {"auc": ROC_AUC})["auc"]
    # By class: the variance of the placements, and how far mixed bins could move them.
    spread, room = np.zeros((2, 2))
    for page in ranking.pages():
        (p, q, beaten, beaten_by), at = _placed(page), page.unsure
        spread += _mean_square(beaten - auc.value, p), _mean_square(beaten_by - auc.value, q)
        room += _mean_square(q[at] / 2, p[at]), _mean_square(p[at] / 2, q[at])
    variance = ((np.sqrt(spread) + np.sqrt(room)) ** 2 / [ranking.positives - 1, ranking.negatives - 1]).sum()
    margin = _critical_value(level) * math.sqrt(variance)
    return max(auc.low - margin, 0.0), min(auc.high + margin, 1.0)


def _mean_square(values: Floats, shares: Floats) -> float:
    return float((shares * values**2).sum())


def _critical_value(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


def placements(positive: Mask, scores: Array) -> tuple[Floats, Floats]:
    """For each negative and then each positive, the share of the other class that it is in order with."""
    sides = scores[~positive], scores[positive]
    below = []
    for own, other in zip(sides, map(np.sort, sides[::-1]), strict=True):
        shares, order = np.empty(len(own)), own.argsort()  # Sorted scores are found several times faster.
        shares[order] = (other.searchsorted(own[order]) + other.searchsorted(own[order], "right")) / (
            2 * len(other)
        )
        below.append(shares)
    return 1 - below[0], below[1]


def benjamini_hochberg(p_values: Floats) -> Floats:
    """Each test's least false discovery rate at which it counts. A nan is no test.

    >>> benjamini_hochberg(np.array([0.01, 0.04, np.nan, 0.03])).tolist()
    [0.03, 0.04, nan, 0.04]
    """
    adjusted = np.full(len(p_values), np.nan)
    order = p_values.argsort()[: np.count_nonzero(~np.isnan(p_values))][::-1]
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted
