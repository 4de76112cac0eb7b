"""Where panes begin: at even steps since 1970, or by the clock and the calendar of a time zone.

Times here are *ticks*, which are microseconds since 1970 in UTC.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streameval._types import Array
from streameval.inputs import times
from streameval.inputs.rows import Categorical
from streameval.inputs.times import DAY, HOUR, SECOND

_WEEK = 7 * DAY
WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_START_OF_2026 = 1_767_225_600 * SECOND  # A fixed time at which to look up a zone's modern offset.


@dataclass(frozen=True)
class PaneGrid(ABC):
    """A division of time into panes with consecutive indexes."""

    zone: str | None

    @abstractmethod
    def indexes(self, ticks: Array) -> Array:
        """Return the index of the pane that holds each time."""

    def index(self, tick: int) -> int:
        """Return the index of the pane that holds one time."""
        return int(self.indexes(np.array([tick]))[0])

    @abstractmethod
    def start(self, index: int) -> int:
        """Return the tick at which a pane begins."""

    def start_datetime(self, index: int) -> datetime:
        """Return the datetime at which a pane begins, in the grid's zone."""
        return self.to_datetime(self.start(index))

    def to_datetime(self, tick: int) -> datetime:
        """Return a tick as a datetime in the grid's zone."""
        moment = times.as_datetime(tick)
        if self.zone is None or self.zone == "UTC":
            return moment
        moment = moment.astimezone(times.parse_zone(self.zone))
        # Fix the offset, since Python ignores daylight saving when it subtracts two times of one zone.
        return moment.astimezone(timezone(moment.utcoffset() or timedelta(), moment.tzname() or ""))


@dataclass(frozen=True)
class EvenGrid(PaneGrid):
    """Panes that are all `step` ticks long. Pane 0 begins `phase` ticks before 1970."""

    step: int
    phase: int = 0

    def indexes(self, ticks: Array) -> Array:
        return np.asarray((ticks + self.phase if self.phase else ticks) // self.step)

    def index(self, tick: int) -> int:
        return (tick + self.phase) // self.step

    def start(self, index: int) -> int:
        return index * self.step - self.phase


@dataclass(frozen=True)
class LocalGrid(PaneGrid):
    """Panes that begin when a zone's clock first reaches their start, so a day may have 23 or 25 hours."""

    zone: str
    step: int  # In months if `in_months`, and otherwise in ticks.
    in_months: bool
    origin: int = 0  # The clock time at which pane 0 begins.

    def indexes(self, ticks: Array) -> Array:
        days = Categorical.of_integers(ticks // DAY).without_unused()
        changes = np.array([_offset_change_near(self.zone, day) for day in days.values], np.int64)
        change_tick, before, after = (field[days.codes] for field in changes.reshape(-1, 3).T)
        # This is the latest time that the clock has shown, so it stands still while an hour is repeated.
        clock_after_change = np.maximum(ticks + after, change_tick - 1 + before)
        clock = np.where(ticks < change_tick, ticks + before, clock_after_change)
        if self.in_months:
            return np.asarray(clock.view("M8[us]").astype("M8[M]").view(np.int64) // self.step)
        return np.asarray((clock - self.origin) // self.step)

    def start(self, index: int) -> int:
        if self.in_months:
            clock = int(np.datetime64(index * self.step, "M").astype("M8[us]").astype(int))
        else:
            clock = int(index * self.step + self.origin)
        change = _offset_change_near(self.zone, clock // DAY)
        if clock - change.before < change.tick:
            return clock - change.before
        return max(clock - change.after, change.tick)  # The clock may have jumped over the pane's start.


def panes_in(length: float | str, step: float | str) -> int | None:
    """Return how many panes of `step` make up a length, or None if no whole number of them does."""
    if type(length) is not type(step):  # One is in seconds, and the other is text for calendar months.
        return None
    count, remainder = divmod(times.ticks_or_months(length), times.ticks_or_months(step))
    return None if remainder else count


def is_whole_weeks(length: float | str) -> bool:
    """Return whether a length in seconds, or text for months, is a whole number of weeks."""
    return not isinstance(length, str) and times.ticks_or_months(length) % _WEEK == 0


def make_grid(size: float | str, step: float | str, zone: str | None, week_start: str) -> PaneGrid:
    """Return the grid for the settings of a `Windowed`. A length is in seconds, or is text for months."""
    step_length = times.ticks_or_months(step)
    # 1970 began on a Thursday.
    origin = (
        (WEEKDAYS.index(week_start) - WEEKDAYS.index("thursday")) % 7 * DAY if is_whole_weeks(step) else 0
    )
    if zone is None:
        return EvenGrid(zone, step_length, phase=-origin)
    if isinstance(step, str):
        return LocalGrid(zone, step_length, in_months=True)
    # Short windows keep their true length, and a repeated hour gets separate panes.
    if times.ticks_or_months(size) < DAY and HOUR % step_length == 0:
        return EvenGrid(zone, step_length, phase=_utc_offset(zone, _START_OF_2026) % step_length)
    return LocalGrid(zone, step_length, in_months=False, origin=origin)


class _OffsetChange(NamedTuple):
    """The tick at which a zone's offset from UTC changes, and the offsets before and after, in ticks."""

    tick: int
    before: int
    after: int


def _utc_offset(zone: str, tick: int) -> int:
    offset = times.as_datetime(tick).astimezone(times.parse_zone(zone)).utcoffset() or timedelta()
    return offset // timedelta(microseconds=1)


@lru_cache(4096)
def _offset_change_near(zone: str, day: int) -> _OffsetChange:
    """Find by bisection a change of offset within a day of this day. Without one, both offsets are equal."""
    early, late = (day - 1) * DAY, (day + 2) * DAY
    before, after = _utc_offset(zone, early), _utc_offset(zone, late)
    while before != after and late - early > 1:
        middle = (early + late) // 2
        early, late = (middle, late) if _utc_offset(zone, middle) == before else (early, middle)
    return _OffsetChange(late, before, after)
