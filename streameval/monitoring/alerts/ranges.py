"""Judges a count in each window, such as that of predictions, by its range in earlier ordinary windows."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_DRIFT = 1.25  # A window within this factor of the range joins it, so that the range follows slow growth.
_NOISE_Z = 4
_MIN_GAP = 10  # Counts that differ by less are never far apart.


class Count(NamedTuple):
    """What a window has, and the number that it is judged as a share of."""

    window: int
    phase: int  # Only windows with the same phase are compared, such as those at one time of day.
    is_reference: bool
    observed: float
    exposure: float = 1.0


class Verdict(NamedTuple):
    """Whether a window's count is far below (-1) or far above (1) the usual range, or neither (0)."""

    window: int
    side: int
    observed: float
    usual: tuple[float, float]


def judge(
    counts: Iterable[Count], limits: Callable[[Sequence[float]], tuple[float, float]], memory: int = 28
) -> list[Verdict]:
    """Return a verdict on each window after the reference, in order.

    `limits` takes the shares of the last `memory` ordinary windows, and returns the lowest and the highest
    share that is not far from them. A count must pass a limit by more than chance explains.
    """
    ordinary: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=memory))
    verdicts = []
    for window, phase, is_reference, observed, exposure in counts:
        shares, share = ordinary[phase], observed / exposure
        if is_reference or not shares:
            shares.append(share)
            continue
        low, high = (limit * exposure for limit in limits(shares))
        side = -1 if observed < low - _noise(low) else 1 if observed > high + _noise(high) else 0
        verdicts.append(Verdict(window, side, observed, (min(shares) * exposure, max(shares) * exposure)))
        if min(shares) / _DRIFT <= share <= max(shares) * _DRIFT:
            shares.append(share)
    return verdicts


def _noise(count: float) -> float:
    return max(_NOISE_Z * math.sqrt(count), _MIN_GAP)


def last_run(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Return the latest verdicts that are all on one side."""
    start = len(verdicts)
    while start and verdicts[start - 1].side == verdicts[-1].side:
        start -= 1
    return list(verdicts[start:])


def far_limits(shares: Sequence[float]) -> tuple[float, float]:
    """Return half the lowest share and twice the highest, or wider limits if there are few shares."""
    factor = 2 if len(shares) >= 7 else 5  # Less than a week may have missed the weekend.
    return min(shares) / factor, max(shares) * factor
