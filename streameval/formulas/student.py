"""Student's t distribution. With infinite degrees of freedom it is the normal one."""

import math
from functools import lru_cache


def two_sided_p(t: float, degrees: float) -> float:
    """The chance of a value at least this far from 0.

    >>> round(two_sided_p(2.228139, 10), 6), round(two_sided_p(1.959964, math.inf), 6)
    (0.05, 0.05)
    """
    if math.isinf(degrees) or not 0 < t * t < math.inf:
        return math.erfc(abs(t) / math.sqrt(2))
    near, far = degrees / (degrees + t * t), t * t / (degrees + t * t)
    # Each series converges quickly on its own side of the mean, and the first keeps a tiny p's digits.
    if near < (degrees + 2) / (degrees + 5):
        return _incomplete_beta(near, far, degrees / 2, 0.5)
    return 1 - _incomplete_beta(far, near, 0.5, degrees / 2)


def _incomplete_beta(x: float, rest: float, a: float, b: float) -> float:
    """The regularized one, by its hypergeometric series. `rest` is 1 - x."""
    if not x:
        return 0.0
    total = term = 1.0
    step = 0
    while term > total * 1e-17:
        term *= (a + b + step) / (a + 1 + step) * x
        total, step = total + term, step + 1
    front = a * math.log(x) + b * math.log(rest) + math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b)
    return math.exp(front) * total


@lru_cache(1024)
def critical_value(alpha: float, degrees: float) -> float:
    """The t whose two-sided p is `alpha`."""
    low, high = 0.0, 1.0
    while two_sided_p(high, degrees) > alpha:
        low, high = high, 2 * high
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if two_sided_p(middle, degrees) > alpha else (low, middle)
    return high
