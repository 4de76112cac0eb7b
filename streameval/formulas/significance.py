"""Significance tests: Student's t, Fisher's F, McNemar's test and the Benjamini-Hochberg adjustment.

`degrees` are degrees of freedom, and `alpha` is a two-sided significance level. SciPy is imported on first
use, since that takes longer than importing all the rest of the package.
"""

import math
from functools import lru_cache

import numpy as np

from streameval._types import Floats


def two_sided_p(t: float, degrees: float) -> float:
    """Return the two-sided p-value of Student's t. Infinite `degrees` give the normal distribution.

    >>> round(two_sided_p(2.228139, 10), 6), round(two_sided_p(1.959964, float("inf")), 6)
    (0.05, 0.05)
    """
    from scipy import special

    return 2 * float(special.stdtr(degrees, -abs(t)))


@lru_cache(1024)
def critical_value(alpha: float, degrees: float) -> float:
    """Return the value of Student's t whose two-sided p-value is `alpha`."""
    from scipy import special

    return -float(special.ndtri(alpha / 2) if degrees == math.inf else special.stdtrit(degrees, alpha / 2))


def variance_ratio_p(ratio: float, degrees: float, other_degrees: float) -> float:
    """Return the smaller tail of Fisher's F-test, given the ratio of two estimates of one standard error."""
    from scipy import special

    below = float(special.fdtr(degrees, other_degrees, ratio * ratio))
    return min(below, 1 - below)


def mcnemar_p(wins: int, losses: int) -> float:
    """Return the two-sided p-value of McNemar's exact test.

    `wins` counts the rows that only one model got right, and `losses` those that only the other did.

    >>> round(mcnemar_p(5, 0), 6)
    0.0625
    """
    from scipy import special

    fewer, more = sorted((wins, losses))
    return min(2 * float(special.betainc(more, fewer + 1, 0.5)), 1.0) if more > fewer else 1.0


def mcnemar_interval(wins: int, losses: int, rows: float, alpha: float) -> tuple[float, float]:
    """Return an interval for `(wins - losses) / rows` that holds 0 exactly when `mcnemar_p` is over `alpha`.

    The difference is a product: the share of rows that differ, times the *lead*, the net share of those won.
    Each factor has Clopper and Pearson's interval, and their margins are added in squares.
    """
    differing = wins + losses
    share, lead = differing / rows, (wins - losses) / differing
    share_ends = _clopper_pearson(differing, rows, alpha)
    lead_ends = 2 * _clopper_pearson(wins, differing, alpha) - 1
    # Each end of the lead is paired with the end of the share that moves the product further out.
    far_shares = np.where(lead_ends > 0, share_ends, share_ends[::-1])
    below, above = np.hypot(share * (lead_ends - lead), lead_ends * (far_shares - share)).tolist()
    return max(share * lead - below, -1.0), min(share * lead + above, 1.0)


def _clopper_pearson(hits: float, trials: float, alpha: float) -> Floats:
    """Return the `[low, high]` of Clopper and Pearson's exact interval for a binomial proportion."""
    from scipy import special

    low = special.betaincinv(hits, trials - hits + 1, alpha / 2) if hits else 0
    high = special.betaincinv(hits + 1, trials - hits, 1 - alpha / 2) if hits < trials else 1
    return np.array([low, high], float)


def benjamini_hochberg(p_values: Floats) -> Floats:
    """Return each test's q-value: the lowest false discovery rate at which it is significant.

    A p-value of nan is not counted as a test.

    >>> benjamini_hochberg(np.array([0.01, 0.04, np.nan, 0.03])).tolist()
    [0.03, 0.04, nan, 0.04]
    """
    q_values = np.full(len(p_values), np.nan)
    descending = p_values.argsort()[: np.count_nonzero(~np.isnan(p_values))][::-1]
    count = len(descending)
    q_values[descending] = np.minimum.accumulate(p_values[descending] * count / np.arange(count, 0, -1))
    return q_values
