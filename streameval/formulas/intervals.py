"""Confidence intervals for a rate (Wilson) and for the ROC AUC (DeLong).

An interval covers the uncertainty that comes from having only a sample. A bound covers that from binning.
In DeLong's method, a row's *placement* is the share of the other class that it is correctly ordered against.
The AUC is the mean placement of either class. `level` is a confidence level, such as 0.95.
"""

import math
from statistics import NormalDist

import numpy as np

from streameval._types import Array, Floats, Mask, Numbers
from streameval.formulas.blocks import Estimate, RankedBlocks

_PRIOR_ROWS = 1.0  # Hanley and McNeil's variance counts for as much as this many misordered rows.


def wilson_interval(hits: float, misses: float, level: float) -> tuple[float, float]:
    """Return Wilson's score interval for the rate `hits / (hits + misses)`.

    >>> [round(end, 4) for end in wilson_interval(8, 2, level=0.95)]
    [0.4902, 0.9433]
    """
    trials = hits + misses
    if not trials:
        return math.nan, math.nan
    low, high = wilson_bounds(hits / trials, trials, _z_for_level(level)).tolist()
    return low if hits else 0.0, high if misses else 1.0


def wilson_bounds(rate: Numbers, trials: Numbers, z: Numbers) -> Floats:
    """Return Wilson's interval as `[low, high]`, for arrays too. `z` is the standard normal deviate."""
    middle = (rate * trials + z * z / 2) / (trials + z * z)
    half_width = z * np.sqrt(rate * (1 - rate) * trials + z * z / 4) / (trials + z * z)
    return np.array([middle - half_width, middle + half_width]).clip(0, 1)


def _z_for_level(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


def placement_variances(ranking: RankedBlocks, *, at_most: bool = False) -> Floats:
    """Return the sample variances of DeLong's placements, by group and then by (negatives, positives).

    With `at_most`, they are as large as any order within the mixed blocks could make them.
    """
    group_count = np.size(ranking.positives)
    moments = np.zeros((3, group_count))  # The AUC, and each class's mean squared placement.
    hidden_variances = np.zeros((2, group_count))  # The most that the order within blocks could add.
    with np.errstate(all="ignore"):  # A group may lack a class.
        for page in ranking.pages():
            positives, negatives = page.per_block(ranking.positives), page.per_block(ranking.negatives)
            p, q = page.positive / positives, page.negative / negatives  # Each block's share of each class.
            positive_placement = 1 - page.fp_above / negatives - q / 2
            negative_placement = page.tp_above / positives + p / 2
            terms = p * positive_placement, q * negative_placement**2, p * positive_placement**2
            moments += np.reshape([page.sum(term) for term in terms], (3, -1))
            if at_most:
                p, q = p[page.uncertain], q[page.uncertain]
                hidden = [page.sum(term, page.uncertain) for term in (q * p**2 / 4, p * q**2 / 4)]
                hidden_variances += np.reshape(hidden, (2, -1))
        auc, mean_squares = moments[0], moments[1:]
        sizes = np.reshape([ranking.negatives, ranking.positives], (2, -1))
        deviations = np.sqrt((mean_squares - auc**2).clip(0)) + np.sqrt(hidden_variances)
        return np.asarray((deviations**2 * sizes / (sizes - 1)).T)


def auc_interval(auc: Estimate, variances: Floats, sizes: Floats, level: float) -> tuple[float, float]:
    """Return a score interval around the AUC's bounds, given each class's size and placement variance.

    It is Wilson's interval for as many trials as give DeLong's variance. That variance is 0 when no pair is
    out of order, so where few are, Newcombe's form of Hanley and McNeil's variance takes over.
    """
    if sizes.min() <= 1:
        return math.nan, math.nan
    # Every term takes its worst value within the bounds, so that this holds the exact scores' interval.
    aucs = np.array([auc.low, auc.high, min(max(auc.low, 0.5), auc.high)])
    # Hanley and McNeil's variance is auc * (1 - auc) / model_trials.
    shapes = (1 - aucs) / (2 - aucs) + aucs / (1 + aucs)
    model_trials = sizes[0] / (1 + (sizes.mean() - 1) * shapes) * sizes[1]
    min_trials, max_trials = model_trials.min(), model_trials.max()
    misordered_rows = (aucs * (1 - aucs)).min() * min_trials
    delong_variance = (variances / sizes).sum()
    trials = (misordered_rows + _PRIOR_ROWS) / (delong_variance * max_trials + _PRIOR_ROWS / min_trials)
    (low, _), (_, high) = wilson_bounds(np.array([auc.low, auc.high]), trials, _z_for_level(level)).tolist()
    return min(low, auc.low), max(high, auc.high)


def auc_influences(positive: Mask, scores: Array, weights: Floats, squares: Floats) -> Floats:
    """Return what each entry adds to the error of the AUC. DeLong's variance is the sum of their squares.

    An entry stands for rows of one class and score. `weights` has the sum of those rows' weights, and
    `squares` the sum of their squared weights.
    """
    distinct, rank = np.unique(scores, return_inverse=True)
    influences = np.empty(len(scores))
    for side, sign in ((positive, 1), (~positive, -1)):
        others = np.bincount(rank[~side], weights[~side], len(distinct))
        placements = sign * ((others.cumsum() - others / 2) / others.sum())[rank[side]]
        placements -= np.average(placements, weights=weights[side])
        pair_weight = weights[side].sum() ** 2 - squares[side].sum()  # Without weights, this is n (n - 1).
        influences[side] = placements * np.sqrt(squares[side] / pair_weight)
    return influences


def tied_variance(negative: Floats, positive: Floats, sizes: Floats) -> float:
    """Return the variance that the AUC would gain if the rows of some ties were put in random order.

    `negative` and `positive` are each tie's share of that class. `sizes` counts (negatives, positives).
    """
    return float((negative * positive * (positive / sizes[0] + negative / sizes[1])).sum() / 12)
