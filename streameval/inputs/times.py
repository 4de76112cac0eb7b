"""Read, check and print times, durations and time zones.

A time is held in *ticks*, which are whole microseconds since 1970 UTC, so that no rounding moves an event
across a window's edge. A *length*, such as a window's size, is either seconds or text such as "3mo".
"""

import re
import time as system_time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from numbers import Integral, Real
from typing import Any

import numpy as np

from streameval._sentences import Advice, Sentence
from streameval._types import Array
from streameval.inputs.arrays import is_missing
from streameval.inputs.batch import Column, RowFilter
from streameval.inputs.settings import setting_error

SECOND = 10**6  # In ticks, as are HOUR and DAY.
HOUR, DAY = 3600 * SECOND, 86400 * SECOND
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
# These limits are in seconds. Within them, any window around any time still fits a datetime.
EARLIEST, _LATEST, _MAX_DURATION = -5e10, 2.4e11, 1e10
_MIN_YYYYMMDD, _MAX_YYYYMMDD = 1950_01_01, 2100_12_31  # Integers between these may be dates in disguise.
_MAX_MONTH_SECONDS = 31 * 86400.0
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = rf"(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS_PER_UNIT)}) ?"
_PASS_A_TIME = 'Pass epoch seconds or datetimes, such as "2026-03-01T12:00Z".'
_GIVE_A_ZONE = "Give it one, such as Z."
GIVE_OR_SET_A_ZONE = Sentence(
    _GIVE_A_ZONE,
    Advice("naive_timezone", ' A Windowed can also read such times, with naive_timezone="UTC".'),
)


def now() -> float:
    """Return the current time in epoch seconds."""
    return system_time.time()


def ticks_ago(seconds: float) -> int:
    return round((now() - seconds) * SECOND)


def as_datetime(ticks: int) -> datetime:
    """Return the time as a datetime in UTC."""
    return _EPOCH + ticks * _TICK


def moment_text(moment: datetime) -> str:
    """Return a datetime as text, with its time of day and its zone unless it is midnight."""
    precision = "auto" if moment.second or moment.microsecond else "minutes"
    text = moment.replace(tzinfo=None).isoformat(" ", precision)
    return text.removesuffix(" 00:00") if text.endswith(" 00:00") else f"{text} {moment.tzname()}"


def period_text(start: datetime, end: datetime) -> str:
    """Describe the period from `start` up to `end`, in words that fit into a sentence.

    >>> period_text(as_datetime(0), as_datetime(2 * DAY)), period_text(as_datetime(0), as_datetime(HOUR))
    ('from 1970-01-01 through 1970-01-02', 'from 1970-01-01 to 1970-01-01 01:00 UTC')
    """
    if " " in moment_text(start) + moment_text(end):  # Either has a time of day.
        return f"from {moment_text(start)} to {moment_text(end)}"
    last = end.date() - timedelta(1)
    return f"on {last}" if last == start.date() else f"from {start.date()} through {last}"


def parse_duration(name: str, value: object, *, may_be_zero: bool = False) -> float:
    """Return the setting `name` in seconds, from a number, a timedelta, or text such as "15m".

    >>> parse_duration("size", "1h30m"), parse_duration("size", timedelta(days=1))
    (5400.0, 86400.0)
    """
    seconds = value
    if isinstance(value, str) and re.fullmatch(f"({_AMOUNT})+", value):
        seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in re.findall(_AMOUNT, value))
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, np.timedelta64):
        seconds = None if np.datetime_data(value)[0] in "YM" else value / np.timedelta64(1, "s")
    if isinstance(seconds, Real) and not isinstance(seconds, bool) and 0 <= float(seconds) <= _MAX_DURATION:
        rounded = round(float(seconds), 6)
        if rounded or may_be_zero:
            return rounded
    expected = 'seconds, a timedelta, or text in ms, s, m, h, d or w, such as "15m" or "7d"'
    raise setting_error(name, value, expected)


def parse_length(name: str, value: object, *, may_be_zero: bool = False) -> float | str:
    """Return the setting `name` as seconds, or as text if it counts calendar months or years.

    >>> parse_length("size", "1h"), parse_length("size", "3 mo"), parse_length("size", "1y")
    (3600.0, '3mo', '12mo')
    """
    if isinstance(value, str) and (months := re.fullmatch(r"([1-9]\d{0,2}) ?mo", value)):
        return f"{months[1]}mo"
    if isinstance(value, str) and (years := re.fullmatch(r"([1-7]?[1-9]|[1-8]0) ?y", value)):  # Up to 80.
        return f"{12 * int(years[1])}mo"
    return parse_duration(name, value, may_be_zero=may_be_zero)


def ticks_or_months(length: float | str) -> int:
    """Return a length as an integer: ticks for a duration, or the count for calendar months."""
    return int(length.removesuffix("mo")) if isinstance(length, str) else round(length * SECOND)


def length_text(length: float | str) -> str:
    """Return a length as text that `parse_length` accepts, in the largest unit that divides it.

    >>> length_text(5400.0), length_text(604_800.0), length_text(0.5)
    ('90m', '7d', '500ms')
    """
    if isinstance(length, str):
        return length
    unit = next((unit for unit in ("d", "h", "m", "s") if not length % _SECONDS_PER_UNIT[unit]), "ms")
    return f"{length / _SECONDS_PER_UNIT[unit]:.12g}{unit}"


def max_seconds(length: float | str) -> float:
    """Return the most seconds that a length can last, by taking 31 days for every month."""
    return ticks_or_months(length) * _MAX_MONTH_SECONDS if isinstance(length, str) else length


def zone_name(value: Any, setting: str = "naive_timezone") -> str | None:
    """Check a setting that is a time zone or None, and return a name that `parse_zone` accepts."""
    if value is None:
        return None
    if isinstance(value, timezone):
        name = "UTC" if value == UTC else datetime(2000, 1, 1, tzinfo=value).strftime("%z")
    else:
        name = getattr(value, "key", getattr(value, "zone", value))  # From zoneinfo, from pytz, or text.
    try:
        parse_zone(name)
    except (KeyError, OSError, TypeError, ValueError):
        raise setting_error(setting, value, 'a zone such as "UTC", "Europe/Berlin" or "+0530"') from None
    return str(name)


def parse_zone(name: str) -> tzinfo:
    """Return the time zone with a name such as "UTC", "Europe/Berlin" or "+0530"."""
    if name == "UTC":  # This needs no database of zones, which Windows lacks.
        return UTC
    if re.fullmatch(r"[+-][\d:]+", name):
        return datetime.strptime(name, "%z").tzinfo or UTC
    from zoneinfo import ZoneInfo  # It is slow to import.

    return ZoneInfo(name)


@dataclass(frozen=True)
class TimeReader:
    """The reader of the argument `time`, which turns epoch seconds, datetimes or ISO text into ticks.

    Attributes:
        max_future: How many seconds ahead of the clock a time may be, or None for no limit.
        naive_timezone: The zone of a datetime that has none. If this is None, such a datetime is refused.
        zone_remedy: What the error for such a datetime tells the user to do.
    """

    max_future: float | None = 3600.0
    naive_timezone: str | None = None
    zone_remedy: str = _GIVE_A_ZONE

    def latest_allowed(self) -> float:
        """Return the latest time, in epoch seconds, that is accepted at this moment."""
        return _LATEST if self.max_future is None else min(now() + self.max_future, _LATEST)

    def read_scalar(self, time: Any) -> int | None:
        """Convert a surely valid number of seconds to ticks, without NumPy. None leaves it to `read`."""
        is_valid = (type(time) is float or type(time) is int) and EARLIEST < time <= self.latest_allowed()
        if not is_valid or _MIN_YYYYMMDD <= time <= _MAX_YYYYMMDD:
            return None
        ticks: int = round(time * SECOND)
        return ticks - 1 if ticks / SECOND > time else ticks  # Rounding up could cross a window's edge.

    def read(self, time: Any, name: str = "time") -> Array:
        """Return the ticks of one time, with the shape (), or of one time per row. None means now."""
        time = now() if time is None else time
        if (ticks := self.read_scalar(time)) is not None:
            return np.array(ticks)
        time, has_zone = without_zone(time)
        column = Column(name, time)
        column.require_one_per_example("Pass one time, or one per row.")
        return self._read_column(column, has_zone).reshape(column.shape[:1])

    def _read_column(self, column: Column, has_zone: bool) -> Array:
        """Return the ticks of every row. `has_zone` says that `datetime64` values are in UTC."""
        values, row_filter = column.values, RowFilter("raise", "Give every row its time.")
        if values.dtype.kind == "M":
            row_filter.handle_missing(column, np.isnat(values))
            self._require_range(column, values.astype("M8[s]").astype(float), _LATEST)
            ticks = values.astype("M8[us]").view(np.int64)
            if not has_zone and len(ticks):
                ticks = self._local_to_utc(column, ticks)
            seconds = ticks / SECOND
        elif values.dtype.kind in "iu" or values.dtype == np.float64:
            seconds = values.astype(np.float64, copy=False)
            row_filter.handle_missing(column, np.isnan(seconds))
            _refuse_yyyymmdd(column, seconds)
        elif values.dtype.kind == "f":  # At today's dates, float32 has only every 128th second.
            seconds = values.astype(np.float64)
            row_filter.refuse(column, ~(np.abs(seconds) < 2**24), "which float32 cannot time", "Use float64.")
        else:
            seconds = np.array([self._object_to_seconds(column, row) for row in range(len(values))], float)
            if len(values) and isinstance(values[0], Real):
                _refuse_yyyymmdd(column, seconds)
        self._require_range(column, seconds, self.latest_allowed())
        rounded: Array = np.rint(seconds * SECOND).astype(np.int64)
        rounded -= rounded / SECOND > seconds  # Undo any rounding up, which could cross a window's edge.
        return rounded

    def _require_range(self, column: Column, seconds: Array, latest: float) -> None:
        """Raise for the first time that is after `latest` or before `EARLIEST`."""
        row_filter = RowFilter("raise")
        remedy = "Pass epoch seconds, not milliseconds, and check the clock of whatever sent it."
        if len(seconds) and not isinstance(column.values[0], Real):
            remedy = "Check the clock of whatever sent it, or drop the row if that date stands for no time."
        problem = "which is far ahead"
        if self.max_future is not None:
            problem = f"which is further ahead than max_future allows ({self.max_future:g} s)"
        row_filter.refuse(column, seconds > latest, problem, remedy)
        row_filter.refuse(column, seconds < EARLIEST, "which is too long ago", _PASS_A_TIME)

    def _object_to_seconds(self, column: Column, row: int) -> float:
        """Return the epoch seconds of one row, which may hold a number, a date, a datetime or ISO text."""
        value = column.values[row]
        if isinstance(value, np.datetime64):
            value = value.astype("M8[us]").item()
        elif isinstance(value, str) and re.match(r"\d{4}-", value):
            try:
                value = datetime.fromisoformat(value)
            except ValueError:
                raise column.error_in_row(row, "which is no ISO 8601 time", _PASS_A_TIME) from None
        if is_missing(value):
            raise column.error_in_row(row, "which is a missing value", "Give every row its time.")
        if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64):
            return np.inf if isinstance(value, int) and abs(value) >= 1e300 else float(value)
        if not isinstance(value, date):
            raise column.error_in_row(row, "which is not a time", _PASS_A_TIME)
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        if moment.utcoffset() is None:
            moment = moment.replace(tzinfo=self._naive_zone(column, row))
        return (moment - _EPOCH) // _TICK / SECOND

    def _local_to_utc(self, column: Column, ticks: Array) -> Array:
        """Convert ticks that count wall-clock time in `naive_timezone`, with one look-up per minute."""
        zone = self._naive_zone(column, 0)
        if zone is UTC:
            return ticks
        minutes, codes = np.unique(ticks // (60 * SECOND), return_inverse=True)
        local_times = [as_datetime(minute * 60 * SECOND).replace(tzinfo=zone) for minute in minutes.tolist()]
        offsets = np.array([(local_time.utcoffset() or timedelta()) // _TICK for local_time in local_times])
        return np.asarray(ticks - offsets[codes])

    def _naive_zone(self, column: Column, row: int) -> tzinfo:
        """Return the zone to assume for a row whose datetime has none, or raise if no zone is set."""
        if self.naive_timezone is None:
            raise column.error((row,), "which has no time zone", self.zone_remedy, str(column.values[row]))
        return parse_zone(self.naive_timezone)


def _refuse_yyyymmdd(column: Column, seconds: Array) -> None:
    """Refuse dates written as YYYYMMDD. As epoch seconds, they would all fall in one window of 1970."""
    if not len(seconds) or not _MIN_YYYYMMDD <= seconds[0] <= _MAX_YYYYMMDD or (seconds % 1).any():
        return
    if not isinstance(column.values[0], Integral):  # Floats pass, so that real seconds can still be given.
        return
    years, months, days = seconds // 10_000, seconds // 100 % 100, seconds % 100
    is_date = (years >= 1950) & (years <= 2100) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)
    if is_date.all():
        remedy = 'Pass datetimes, or text such as "2025-03-03". If it does count seconds, pass it as a float.'
        problem = "which looks like a date written as YYYYMMDD, and not like epoch seconds"
        raise column.error_in_row(0, problem, remedy)


def without_zone(data: Any) -> tuple[Any, bool]:
    """Return a column that NumPy will read in UTC, and whether its type had a zone, which NumPy loses."""
    dtype = getattr(data, "dtype", None)
    if getattr(dtype, "tz", None):  # pandas
        return data.to_numpy("M8[us]"), True
    if hasattr(dtype, "pyarrow_dtype"):
        data = data.array.__arrow_array__()
    zone = getattr(getattr(data, "type", None), "tz", None) or getattr(dtype, "time_zone", None)
    return data, zone is not None
