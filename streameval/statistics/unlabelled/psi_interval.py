"""The confidence interval of the population stability index (PSI)."""

import math
from statistics import NormalDist

import numpy as np

from streameval._types import Floats

_NEARLY_NORMAL = 1000  # From here up, the root of a noncentral chi-squared variable is taken as normal.


def psi_interval(reference: Floats, current: Floats, observed: float, level: float) -> tuple[float, float]:
    """Return a confidence interval for the true PSI, given the `observed` one and each side's rows by bin.

    Chance alone adds to a sample's PSI, which is close to a multiple of a noncentral chi-squared variable.
    The interval is that of the noncentrality. The multiple comes from the delta method.

    >>> [round(end, 2) for end in psi_interval(np.array([500, 500]), np.array([250, 750]), 0.2747, 0.95)]
    [0.19, 0.37]
    """
    is_used = reference + current > 0
    if (degrees := int(is_used.sum()) - 1) < 1:  # Every row has one score, so only the unseen could differ.
        return 0.0, -math.log(1 - level) / float(min(reference.sum(), current.sum()))
    rows = float(reference.sum()), float(current.sum())
    # Half a row in each bin keeps an empty one from raising the low end.
    p, q = ((side[is_used] + 0.5) / (side[is_used] + 0.5).sum() for side in (reference, current))
    psi = float(((p - q) * np.log(p / q)).sum())
    variance = _variance_of_a_row(p, q) / rows[0] + _variance_of_a_row(q, p) / rows[1]
    scale = max(1 / rows[0] + 1 / rows[1], variance / (4 * psi) if psi else 0)
    low = _noncentrality(min(psi, observed) / scale, degrees, (1 + level) / 2)
    high = _noncentrality(max(psi, observed) / scale, degrees, (1 - level) / 2)
    # A sample that is closer to the reference than chance explains does not prove that they are equal.
    return scale * low, scale * max(high, NormalDist().inv_cdf((1 + level) / 2) ** 2)


def _variance_of_a_row(shares: Floats, other_shares: Floats) -> float:
    """Return the variance of one row's influence on the PSI, for a row of the side that has `shares`."""
    influences = np.log(shares / other_shares) - other_shares / shares
    return float(shares @ (influences - shares @ influences) ** 2)


def _noncentrality(observed: float, degrees: int, share_below: float) -> float:
    """Return the noncentrality at which this share of samples falls below `observed`, or 0 if none does."""
    from scipy import special

    if observed > _NEARLY_NORMAL + degrees:
        return (math.sqrt(observed - degrees + 1) - NormalDist().inv_cdf(share_below)) ** 2
    if special.chdtr(degrees, observed) <= share_below:
        return 0.0
    return float(special.chndtrinc(observed, degrees, share_below))
