"""Student's t distribution, which is the normal one at infinite degrees of freedom, and Fisher's F.

SciPy is imported on first use, since that takes longer than importing all the rest of the package.
"""

from functools import lru_cache


def two_sided_p(t: float, degrees: float) -> float:
    """Return the chance of a value at least this far from 0.

    >>> round(two_sided_p(2.228139, 10), 6), round(two_sided_p(1.959964, float("inf")), 6)
    (0.05, 0.05)
    """
    from scipy import special

    return 2 * float(special.stdtr(degrees, -abs(t)))


@lru_cache(1024)
def critical_value(alpha: float, degrees: float) -> float:
    """Return the t whose two-sided p is `alpha`."""
    from scipy import special

    return -float(
        special.ndtri(alpha / 2) if degrees == float("inf") else special.stdtrit(degrees, alpha / 2)
    )


def variance_ratio_p(ratio: float, degrees: float, other_degrees: float) -> float:
    """Return the smaller tail, by Fisher's F, of this ratio between two estimates of one standard error."""
    from scipy import special

    below = float(special.fdtr(degrees, other_degrees, ratio * ratio))
    return min(below, 1 - below)
