"""Confidence intervals: the uncertainty that comes from having only a sample."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.formulas.blocks import Estimate, Page, Ranking

_PRIOR_ROWS = 1.0  # What the model's variance counts for, beside the rows that are out of order.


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


def placement_variances(ranking: Ranking, *, at_most: bool = False) -> Floats:
    """Return each cell's variance of the negatives' placements and of the positives'.

    With `at_most`, they are as large as any order within the mixed blocks could make them.
    """
    sums, room = np.zeros((3, np.size(ranking.positives))), np.zeros((2, np.size(ranking.positives)))
    with np.errstate(all="ignore"):  # A cell may lack a class.
        for page in ranking.pages():
            p, q, beaten, beaten_by = _placed(page)
            sums += np.reshape([*map(page.sum, (p * beaten, q * beaten_by**2, p * beaten**2))], (3, -1))
            if at_most:
                p, q = p[at := page.unsure], q[at]
                room += np.reshape([page.sum(q * p**2 / 4, at), page.sum(p * q**2 / 4, at)], (2, -1))
        sizes = np.reshape([ranking.negatives, ranking.positives], (2, -1))
        spread = np.sqrt((sums[1:] - sums[0] ** 2).clip(0)) + np.sqrt(room)
        return np.asarray((spread**2 * sizes / (sizes - 1)).T)


def auc_interval(auc: Estimate, variances: Floats, sizes: Floats, level: float) -> tuple[float, float]:
    """Return a score interval around the AUC's bounds, given each class's size and placement variance.

    It is Wilson's interval for as many trials as give DeLong's variance. That variance is 0 when no pair is
    out of order, so where few are, Newcombe's form of Hanley and McNeil's variance takes over.
    """
    if sizes.min() <= 1:
        return math.nan, math.nan
    # Every term takes its worst value within the bounds, so that this holds the exact scores' interval.
    values = np.array([auc.low, auc.high, min(max(auc.low, 0.5), auc.high)])
    shapes = (1 - values) / (2 - values) + values / (1 + values)
    model_trials = sizes[0] / (1 + (sizes.mean() - 1) * shapes) * sizes[1]
    fewest, most = model_trials.min(), model_trials.max()
    out_of_order = (values * (1 - values)).min() * fewest  # About so many rows are.
    trials = (out_of_order + _PRIOR_ROWS) / ((variances / sizes).sum() * most + _PRIOR_ROWS / fewest)
    (low, _), (_, high) = wilson_ends(np.array([auc.low, auc.high]), trials, _critical_value(level)).tolist()
    return min(low, auc.low), max(high, auc.high)


def mcnemar_p(wins: int, losses: int) -> float:
    """Return the two-sided p of McNemar's exact test, from the rows that only one of two models got right.

    >>> round(mcnemar_p(5, 0), 6)
    0.0625
    """
    from scipy import special

    fewer, more = sorted((wins, losses))
    return min(2 * float(special.betainc(more, fewer + 1, 0.5)), 1.0) if more > fewer else 1.0


def mcnemar_interval(wins: int, losses: int, rows: float, alpha: float) -> tuple[float, float]:
    """Return an interval for `(wins - losses) / rows` that holds 0 exactly when that test's p is over alpha.

    The difference is a product: the share of rows that differ, times the net share of those that were won.
    Each factor has Clopper and Pearson's interval, and their margins are added in squares.
    """
    differing = wins + losses
    share, lead = differing / rows, (wins - losses) / differing
    shares, leads = _clopper_pearson(differing, rows, alpha), 2 * _clopper_pearson(wins, differing, alpha) - 1
    far_shares = np.where(leads > 0, shares, shares[::-1])
    below, above = np.hypot(share * (leads - lead), leads * (far_shares - share)).tolist()
    return max(share * lead - below, -1.0), min(share * lead + above, 1.0)


def _clopper_pearson(hits: float, trials: float, alpha: float) -> Floats:
    from scipy import special

    low = special.betaincinv(hits, trials - hits + 1, alpha / 2) if hits else 0
    high = special.betaincinv(hits + 1, trials - hits, 1 - alpha / 2) if hits < trials else 1
    return np.array([low, high], float)


def _critical_value(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


def auc_influences(positive: Mask, scores: Array, weights: Floats, squares: Floats) -> Floats:
    """Return what each entry adds to the error of the AUC. DeLong's variance is the sum of their squares.

    An entry stands for rows of one class and score, with the sum of their weights and of their squares.
    """
    distinct, place = np.unique(scores, return_inverse=True)
    influences = np.empty(len(scores))
    for side, sign in ((positive, 1), (~positive, -1)):
        others = np.bincount(place[~side], weights[~side], len(distinct))
        placed = sign * ((others.cumsum() - others / 2) / others.sum())[place[side]]
        placed -= np.average(placed, weights=weights[side])
        influences[side] = placed * np.sqrt(squares[side] / (weights[side].sum() ** 2 - squares[side].sum()))
    return influences


def tied_variance(negative: Floats, positive: Floats, sizes: Floats) -> float:
    """Return the variance that the AUC would gain if ties with these shares of each class were shuffled."""
    return float((negative * positive * (positive / sizes[0] + negative / sizes[1])).sum() / 12)


def benjamini_hochberg(p_values: Floats) -> Floats:
    """Each test's least false discovery rate at which it counts. A nan is no test.

    >>> benjamini_hochberg(np.array([0.01, 0.04, np.nan, 0.03])).tolist()
    [0.03, 0.04, nan, 0.04]
    """
    adjusted = np.full(len(p_values), np.nan)
    order = p_values.argsort()[: np.count_nonzero(~np.isnan(p_values))][::-1]
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted
