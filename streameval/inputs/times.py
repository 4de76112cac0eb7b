"""Times and durations, as whole microseconds, so that no rounding moves an event across a window's edge."""

import re
import time as system_time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from numbers import Integral, Real
from typing import Any

import numpy as np

from streameval._sentences import Advice, Sentence
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs.arrays import is_missing
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.settings import refusal

SECOND = 10**6
HOUR, DAY = 3600 * SECOND, 86400 * SECOND
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
# In seconds. Any window around such a time still fits a datetime.
EARLIEST, _LATEST, _LONGEST = -5e10, 2.4e11, 1e10
_FIRST_DATE, _LAST_DATE = 1950_01_01, 2100_12_31
_LONGEST_MONTH = 31 * 86400.0
_UNITS = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = rf"(\d+(?:\.\d+)?) ?({'|'.join(_UNITS)}) ?"
_WANTED = 'Pass epoch seconds or datetimes, such as "2026-03-01T12:00Z".'
GIVE_A_ZONE = Sentence(
    "Give it one, such as Z.",
    Advice("naive_timezone", ' A Windowed can also read such times, with naive_timezone="UTC".'),
)


def now() -> float:
    return system_time.time()


def ago(seconds: float) -> int:
    return round((now() - seconds) * SECOND)


def as_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _TICK


def moment_text(moment: datetime) -> str:
    """With a clock and a zone, unless it is midnight."""
    plain = moment.replace(tzinfo=None).isoformat(
        " ", "auto" if moment.second or moment.microsecond else "minutes"
    )
    return plain[:10] if plain.endswith(" 00:00") else f"{plain} {moment.tzname()}"


def period_text(start: datetime, end: datetime) -> str:
    """For a sentence.

    >>> period_text(as_datetime(0), as_datetime(2 * DAY)), period_text(as_datetime(0), as_datetime(HOUR))
    ('from 1970-01-01 through 1970-01-02', 'from 1970-01-01 to 1970-01-01 01:00 UTC')
    """
    if " " in moment_text(start) + moment_text(end):
        return f"from {moment_text(start)} to {moment_text(end)}"
    last = end.date() - timedelta(1)
    return f"on {last}" if last == start.date() else f"from {start.date()} through {last}"


def duration(name: str, value: object, *, may_be_zero: bool = False) -> float:
    """In seconds.

    >>> duration("size", "1h30m"), duration("size", timedelta(days=1))
    (5400.0, 86400.0)
    """
    seconds = value
    if isinstance(value, str) and re.fullmatch(f"({_AMOUNT})+", value):
        seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, value))
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, np.timedelta64):
        seconds = None if np.datetime_data(value)[0] in "YM" else value / np.timedelta64(1, "s")
    if isinstance(seconds, Real) and not isinstance(seconds, bool) and 0 <= float(seconds) <= _LONGEST:
        rounded = round(float(seconds), 6)
        if rounded or may_be_zero:
            return rounded
    raise refusal(name, value, 'seconds, a timedelta, or text in ms, s, m, h, d or w, such as "15m" or "7d"')


def length(name: str, value: object, *, may_be_zero: bool = False) -> float | str:
    """A duration in seconds, or calendar months as text. A year is twelve of them.

    >>> length("size", "1h"), length("size", "3 mo"), length("size", "1y")
    (3600.0, '3mo', '12mo')
    """
    if isinstance(value, str) and (months := re.fullmatch(r"([1-9]\d{0,2}) ?mo", value)):
        return f"{months[1]}mo"
    if isinstance(value, str) and (years := re.fullmatch(r"([1-7]?[1-9]|[1-8]0) ?y", value)):
        return f"{12 * int(years[1])}mo"
    return duration(name, value, may_be_zero=may_be_zero)


def units(length: float | str) -> int:
    """The microseconds of a duration, or the number of months."""
    return int(length.removesuffix("mo")) if isinstance(length, str) else round(length * SECOND)


def length_text(length: float | str) -> str:
    """As `length` takes it.

    >>> length_text(5400.0), length_text(604_800.0), length_text(0.5)
    ('90m', '7d', '500ms')
    """
    if isinstance(length, str):
        return length
    unit = next((own for own in ("d", "h", "m", "s") if not length % _UNITS[own]), "ms")
    return f"{length / _UNITS[unit]:.12g}{unit}"


def at_most(length: float | str) -> float:
    """In seconds."""
    return units(length) * _LONGEST_MONTH if isinstance(length, str) else length


def zone_name(value: Any, setting: str = "naive_timezone") -> str | None:
    """Text that `zone_of` turns back into the zone."""
    if value is None:
        return None
    if isinstance(value, timezone):
        name = "UTC" if value == UTC else datetime(2000, 1, 1, tzinfo=value).strftime("%z")
    else:
        name = getattr(value, "key", getattr(value, "zone", value))
    try:
        zone_of(name)
    except (KeyError, OSError, TypeError, ValueError):
        raise refusal(setting, value, 'a zone such as "UTC", "Europe/Berlin" or "+0530"') from None
    return str(name)


def zone_of(name: str) -> tzinfo:
    if name == "UTC":  # Needs no database of zones, which Windows lacks.
        return UTC
    if re.fullmatch(r"[+-][\d:]+", name):
        return datetime.strptime(name, "%z").tzinfo or UTC
    from zoneinfo import ZoneInfo  # Slow to import.

    return ZoneInfo(name)


@dataclass(frozen=True)
class TimeReader:
    max_future: float | None = 3600.0
    naive_timezone: str | None = None

    def horizon(self) -> float:
        return _LATEST if self.max_future is None else min(now() + self.max_future, _LATEST)

    def plain(self, time: Any) -> int | None:
        """A valid number of seconds, without NumPy. None leaves it to `read`."""
        if (type(time) is float or type(time) is int) and EARLIEST < time <= self.horizon():
            if _FIRST_DATE <= time <= _LAST_DATE:
                return None
            ticks = round(time * SECOND)
            return ticks - (ticks / SECOND > time)
        return None

    def read(self, time: Any, name: str = "time") -> Array:
        """One time, with shape (), or one per row. None is now."""
        time = now() if time is None else time
        if (ticks := self.plain(time)) is not None:
            return np.array(ticks)
        time, aware = without_zone(time)
        column = Column(name, time)
        if column.shape[1:] not in ((), (1,)):
            raise InputError(f"{name} has shape {column.shape}.\nPass one time, or one per row.")
        return self._ticks(column, aware).reshape(column.shape[:1])

    def _ticks(self, column: Column, aware: bool) -> Array:
        values, sieve = column.values, Sieve("raise", "Give every row its time.")
        if values.dtype.kind == "M":
            sieve.drop_missing(column, np.isnat(values))
            self._require_range(column, values.astype("M8[s]").astype(float), _LATEST)
            ticks = values.astype("M8[us]").view(np.int64)
            ticks = ticks if aware or not len(ticks) else self._localized(column, ticks)
            seconds = ticks / SECOND
        elif values.dtype.kind in "iu" or values.dtype == np.float64:
            seconds = values.astype(np.float64, copy=False)
            sieve.drop_missing(column, np.isnan(seconds))
            _refuse_dates(column, seconds)
        elif values.dtype.kind == "f":  # At today's dates, it has a value for every 128th second.
            seconds = values.astype(np.float64)
            sieve.refuse(column, ~(np.abs(seconds) < 2**24), "which float32 cannot time", "Use float64.")
        else:
            seconds = np.array([self._seconds(column, at) for at in range(len(values))], float)
            if len(values) and isinstance(values[0], Real):
                _refuse_dates(column, seconds)
        self._require_range(column, seconds, self.horizon())
        rounded: Array = np.rint(seconds * SECOND).astype(np.int64)
        rounded -= rounded / SECOND > seconds
        return rounded

    def _require_range(self, column: Column, seconds: Array, horizon: float) -> None:
        sieve = Sieve("raise")
        remedy = "Pass epoch seconds, not milliseconds, and check the clock of whatever sent it."
        if len(seconds) and not isinstance(column.values[0], Real):
            remedy = "Check the clock of whatever sent it, or drop the row if that date stands for no time."
        limit = "" if self.max_future is None else f" than max_future allows ({self.max_future:g} s)"
        sieve.refuse(
            column, seconds > horizon, f"which is {'further' if limit else 'far'} ahead{limit}", remedy
        )
        sieve.refuse(column, seconds < EARLIEST, "which is too long ago", _WANTED)

    def _seconds(self, column: Column, at: int) -> float:
        value = column.values[at]
        if isinstance(value, np.datetime64):
            value = value.astype("M8[us]").item()
        elif isinstance(value, str) and re.match(r"\d{4}-", value):
            try:
                value = datetime.fromisoformat(value)
            except ValueError:
                raise column.bad(at, "which is no ISO 8601 time", _WANTED) from None
        if is_missing(value):
            raise column.bad(at, "which is a missing value", "Give every row its time.")
        if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64):
            return float(value) if not isinstance(value, int) or abs(value) < 1e300 else np.inf
        if not isinstance(value, date):
            raise column.bad(at, "which is not a time", _WANTED)
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        if moment.utcoffset() is None:
            moment = moment.replace(tzinfo=self._naive_zone(column, at))
        return (moment - _EPOCH) // _TICK / SECOND

    def _localized(self, column: Column, ticks: Array) -> Array:
        zone = self._naive_zone(column, 0)
        if zone is UTC:
            return ticks
        minutes, codes = np.unique(ticks // (60 * SECOND), return_inverse=True)
        walls = [as_datetime(minute * 60 * SECOND).replace(tzinfo=zone) for minute in minutes.tolist()]
        offsets = np.array([(wall.utcoffset() or timedelta()) // _TICK for wall in walls])
        return np.asarray(ticks - offsets[codes])

    def _naive_zone(self, column: Column, at: int) -> tzinfo:
        if self.naive_timezone is None:
            raise column.error((at,), "which has no time zone", GIVE_A_ZONE, str(column.values[at]))
        return zone_of(self.naive_timezone)


def _refuse_dates(column: Column, seconds: Array) -> None:
    """Refuse dates written as YYYYMMDD. As epoch seconds, they would all fall in one window of 1970."""
    if not len(seconds) or not _FIRST_DATE <= seconds[0] <= _LAST_DATE or (seconds % 1).any():
        return
    if not isinstance(column.values[0], Integral):  # A counter passes these numbers too, and needs a way on.
        return
    years, months, days = seconds // 10_000, seconds // 100 % 100, seconds % 100
    if (
        (years >= 1950) & (years <= 2100) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)
    ).all():
        remedy = 'Pass datetimes, or text such as "2025-03-03". If it does count seconds, pass it as a float.'
        raise column.bad(0, "which looks like a date written as YYYYMMDD, and not like epoch seconds", remedy)


def without_zone(data: Any) -> tuple[Any, bool]:
    """A column's times in UTC, and whether its type had a zone, which NumPy would lose."""
    dtype = getattr(data, "dtype", None)
    if getattr(dtype, "tz", None):  # pandas
        return data.to_numpy("M8[us]"), True
    if hasattr(dtype, "pyarrow_dtype"):
        data = data.array.__arrow_array__()
    zone = getattr(getattr(data, "type", None), "tz", None) or getattr(dtype, "time_zone", None)
    return data, zone is not None
