"""Where panes begin: at even steps since 1970, or by the clock and the calendar of a time zone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.inputs import times
from streameval.inputs.rows import Categorical
from streameval.inputs.times import DAY, HOUR, SECOND

_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY
_A_MODERN_TIME = 1_767_225_600 * SECOND


@dataclass(frozen=True)
class Grid(ABC):
    """Numbers the panes. Times are in microseconds."""

    zone: str | None

    @abstractmethod
    def indexes(self, ticks: Array) -> Array: ...

    def index(self, tick: int) -> int:
        return int(self.indexes(np.array([tick]))[0])

    @abstractmethod
    def start(self, index: int) -> int: ...

    def local(self, index: int) -> datetime:
        return self.moment(self.start(index))

    def moment(self, tick: int) -> datetime:
        """At a fixed offset: Python subtracts two times of one changing zone by their clocks."""
        moment = times.as_datetime(tick)
        if self.zone in (None, "UTC"):
            return moment
        moment = moment.astimezone(times.zone_of(str(self.zone)))
        return moment.astimezone(timezone(moment.utcoffset() or timedelta(), moment.tzname() or ""))


@dataclass(frozen=True)
class EvenGrid(Grid):
    step: int
    phase: int = 0

    def indexes(self, ticks: Array) -> Array:
        return np.asarray((ticks + self.phase if self.phase else ticks) // self.step)

    def index(self, tick: int) -> int:
        return (tick + self.phase) // self.step

    def start(self, index: int) -> int:
        return index * self.step - self.phase


@dataclass(frozen=True)
class LocalGrid(Grid):
    """A pane begins when the zone's clock first reaches its edge, so a day may have 23 or 25 hours."""

    zone: str
    step: int
    in_months: bool

    @property
    def _origin(self) -> int:
        return 0 if self.step % _WEEK else _FIRST_MONDAY

    def indexes(self, ticks: Array) -> Array:
        days = Categorical.of_integers(ticks // DAY).dense()
        shifts = np.array([_shift_near(self.zone, day) for day in days.values], np.int64).reshape(-1, 3)
        moment, before, after = (own[days.codes] for own in shifts.T)
        # The furthest that the clock has got. It waits while an hour is repeated.
        clock = np.where(ticks < moment, ticks + before, np.maximum(ticks + after, moment - 1 + before))
        if self.in_months:
            return np.asarray(clock.view("M8[us]").astype("M8[M]").view(np.int64) // self.step)
        return np.asarray((clock - self._origin) // self.step)

    def start(self, index: int) -> int:
        clock: Any = index * self.step
        clock = (
            np.datetime64(clock, "M").astype("M8[us]").astype(int) if self.in_months else clock + self._origin
        )
        moment, before, after = _shift_near(self.zone, int(clock) // DAY)
        return int(clock - before if clock - before < moment else max(clock - after, moment))


def grid_of(size: float | str, step: float | str, zone: str | None) -> Grid:
    if zone is not None and isinstance(step, str):
        return LocalGrid(zone, times.units(step), in_months=True)
    if zone is None:
        return EvenGrid(zone, times.units(step))
    # Short windows keep their true length, and a repeated hour is a pane of its own.
    if times.units(size) < DAY and HOUR % times.units(step) == 0:
        return EvenGrid(zone, times.units(step), _offset(zone, _A_MODERN_TIME) % times.units(step))
    return LocalGrid(zone, times.units(step), in_months=False)


def _offset(zone: str, tick: int) -> int:
    offset = times.as_datetime(tick).astimezone(times.zone_of(zone)).utcoffset() or timedelta()
    return offset // timedelta(microseconds=1)


@lru_cache(4096)
def _shift_near(zone: str, day: int) -> tuple[int, int, int]:
    """When the offset changes within a day of this one, if it does, and the offsets before and after."""
    early, late = (day - 1) * DAY, (day + 2) * DAY
    before, after = _offset(zone, early), _offset(zone, late)
    while before != after and late - early > 1:
        middle = (early + late) // 2
        early, late = (middle, late) if _offset(zone, middle) == before else (early, middle)
    return late, before, after
