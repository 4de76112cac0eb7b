"""Judges a count in each window, such as that of predictions, by its range in earlier ordinary windows."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_NEAR = 1.25  # A window within this factor of the range joins it at once, so that the range follows growth.
_PROBATION = 7  # Any other that is no finding joins after this many more, so that a quick decline shows.
_NOISE_Z = 4
_MIN_GAP = 10  # Counts that differ by less are never far apart.


class Count(NamedTuple):
    """The count of something in one window."""

    window: int
    times_of_day: tuple[int, ...]  # Its own, and then any others whose windows it may resemble.
    is_reference: bool
    observed: float
    total: float = 1.0  # It is judged as a share of this.


class Range(NamedTuple):
    """The lowest and the highest share in some ordinary windows."""

    lowest: float
    highest: float
    days: int  # How many days those windows are from.


class Verdict(NamedTuple):
    """Whether a window's count is far below (-1) or far above (1) the usual range, or neither (0)."""

    window: int
    side: int
    observed: float
    usual: tuple[float, float]


def judge(
    counts: Iterable[Count], limits: Callable[[Range], tuple[float, float]], memory: int = 28
) -> list[Verdict]:
    """Return a verdict on each window after the reference, in order.

    `limits` takes the range of the last `memory` ordinary windows at a time of day, and returns the lowest
    and the highest share that is not far from it. A count must pass a limit by more than chance explains.
    """
    ordinary: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=memory))
    on_probation: dict[int, deque[float | None]] = defaultdict(lambda: deque([None] * _PROBATION))
    verdicts = []
    for window, times_of_day, is_reference, observed, total in counts:
        shares, share = ordinary[times_of_day[0]], observed / total
        if is_reference or not shares:
            shares.append(share)
            continue
        alike = [ordinary[time] for time in times_of_day if ordinary[time]]
        usual = Range(min(map(min, alike)), max(map(max, alike)), len(shares))
        low, high = (limit * total for limit in limits(usual))
        side = -1 if observed < low - _noise(low) else 1 if observed > high + _noise(high) else 0
        verdicts.append(Verdict(window, side, observed, (usual.lowest * total, usual.highest * total)))
        if side:
            continue
        is_near, waiting = (
            usual.lowest / _NEAR <= share <= usual.highest * _NEAR,
            on_probation[times_of_day[0]],
        )
        waiting.append(None if is_near else share)
        shares.extend(new for new in (waiting.popleft(), share if is_near else None) if new is not None)
    return verdicts


def _noise(count: float) -> float:
    return max(_NOISE_Z * math.sqrt(count), _MIN_GAP)


def last_run(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Return the latest verdicts that are all on one side."""
    start = len(verdicts)
    while start and verdicts[start - 1].side == verdicts[-1].side:
        start -= 1
    return list(verdicts[start:])


def far_limits(usual: Range) -> tuple[float, float]:
    """Return half the lowest share and twice the highest, or wider limits if the range rests on few days."""
    factor = 2 if usual.days >= 6 else 5  # Fewer days may have missed the weekend.
    return usual.lowest / factor, usual.highest * factor
