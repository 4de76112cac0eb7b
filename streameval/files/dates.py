"""Times in their usual spellings, as epoch seconds. A spelling with two meanings is refused."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Array
from streameval.files.cells import MISSING, CellError, as_strings, bare, each_distinct, is_text, spelled
from streameval.files.chunks import Notes
from streameval.files.parts import Part
from streameval.files.source import name_of
from streameval.inputs.times import GIVE_A_ZONE, SECOND, TimeReader, as_datetime, now

_USE_ISO = "Save times as 2024-03-05 14:30:00, with a zone such as Z or +01:00 unless they are in UTC."
_SHOW_ORDER = f"{_USE_ISO} Or pass a file beside it that has a date past the 12th."
_DAY_AND_CLOCK = re.compile(r"(.*?)(?:[T ,_]+(\d\d?:\d\d.*))?", re.ASCII)
_EITHER_ORDER = re.compile(r"(\d\d?)(?:/(\d\d?)/(\d{4}|\d\d)|-(\d\d?)-(\d{4}))(?!\d)", re.ASCII)
# What a date lacks comes from the default, so it is whole only if both give the same.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 15)
_FIRST_YEAR, _LAST_YEAR = 400, 9500
_PLACEHOLDER = Sentence(
    "If it stands for no time, name it with ", Setting("na", ...), ", and skip such rows."
)
# The ranges are the years 1990 to 2100, so that no number fits two.
_EPOCH_UNITS = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_SINCE, _UNTIL = 6.3e8, 4.1e9
_OTHER_MEANINGS = (
    ("a year", (1950, 2100)),
    ("a spreadsheet's day", (20_000, 80_000)),
    ("a year and month", (1950_01, 2100_12)),
)


class Times:
    """`reread` gives a part's whole column again, to look further on for the order of day and month."""

    def __init__(
        self, zone: str | None, notes: Notes, parts: list[Part], reread: Callable[[Part], Iterable[Any]]
    ) -> None:
        self._zone, self._notes, self._parts, self._reread = zone, notes, parts, reread
        self.part = parts[0]
        self._day_first: dict[Path, bool | None] = {}
        self._has_numbers = False

    def read(self, column: Any) -> Array:
        """NaN is a missing time."""
        if not pa.types.is_temporal(column.type):
            if (numbers := _cast(column, pa.float64())) is not None and not _are_compact_dates(numbers):
                return self._from_numbers(np.asarray(numbers))
            column = self._from_text(column)
        if isinstance(column, tuple):
            return self._in_utc(*column)
        if not pa.types.is_timestamp(column.type) and not pa.types.is_date(column.type):
            raise CellError(0, "which has no date", _USE_ISO)
        zone = getattr(column.type, "tz", None)
        moments = np.asarray(column.cast(pa.timestamp("us", zone), safe=False))
        return self._in_utc(moments, np.full(len(moments), zone is None))

    def _from_text(self, column: Any) -> Any:
        for zone in (None, "UTC") if is_text(column) else ():
            if (moments := _cast(column, pa.timestamp("us", zone))) is not None:
                return moments
        if self._day_first.get(self.part.path) is None and (order := _order_in(column)) is not None:
            self._day_first[self.part.path] = order
        found, codes = each_distinct(column, self._moment)
        in_utc = [own.astimezone(UTC).replace(tzinfo=None) if own and own.tzinfo else own for own in found]
        are_naive = np.array([own and not own.tzinfo for own in found], bool)
        return np.array(in_utc, "M8[us]")[codes], are_naive[codes]

    def _in_utc(self, moments: Array, naive: Array) -> Array:
        missing, ticks = np.isnat(moments), moments.astype(np.int64)
        far = (moments < np.datetime64(f"{_FIRST_YEAR:04}")) | (moments > np.datetime64(f"{_LAST_YEAR}"))
        if far.any():
            raise CellError(int(far.argmax()), "which is too far off to be a real time", _PLACEHOLDER)
        if (naive := naive & ~missing).any():
            if self._zone is None:
                raise CellError(int(naive.argmax()), "which has no time zone", GIVE_A_ZONE)
            self._notes.setdefault("zone", f"Times without a zone were read as {self._zone}.")
            naive &= (moments > np.datetime64("1000")) & (moments < np.datetime64("9000"))
            ticks[naive] = TimeReader(None, self._zone).read(moments[naive])
        return np.where(missing, np.nan, ticks / SECOND)

    def _from_numbers(self, numbers: Array) -> Array:
        if not (known := ~np.isnan(numbers)).any():
            return numbers
        for meaning, (low, high) in () if self._has_numbers else _OTHER_MEANINGS:
            if low <= numbers[known].min() and numbers[known].max() <= high:
                raise CellError(int(known.argmax()), f"which may be {meaning} or epoch seconds", _USE_ISO)
        self._has_numbers, seconds, unit = True, numbers, "seconds"
        for name, per_second in _EPOCH_UNITS.items():
            if (fits := (numbers > _SINCE * per_second) & (numbers < _UNTIL * per_second)).any():
                seconds, unit = np.where(fits, numbers / per_second, seconds), name
        if (far := np.abs(seconds) > 2 * _UNTIL).any():
            raise CellError(int(far.argmax()), "which is no epoch time of our era", _USE_ISO)
        note = f"Numeric times were read as {unit} since 1970"
        if seconds[known].max() < 365 * 86400:
            note += ", so they all fall in that year. If they are dates, save them as 2024-03-05"
        self._notes.setdefault(unit, f"{note}.")
        return seconds

    def _moment(self, text: str) -> datetime | None:
        if text.lower() in MISSING:
            return None
        if re.fullmatch(r"[0-9]{1,19}([.,][0-9]+)?", text):
            number = np.array([float(text.replace(",", "."))])
            if not _are_compact_dates(number):
                return as_datetime(round(self._from_numbers(number)[0] * SECOND))
        with suppress(ValueError, ArithmeticError):
            if not 1000 < (moment := self._parsed(" ".join(text[:100].upper().split()))).year < _LAST_YEAR:
                raise CellError(0, "which is too far off to be a real time", _PLACEHOLDER)
            return moment
        raise CellError(0, "which is not a time", _USE_ISO)

    def _parsed(self, text: str) -> datetime:
        with suppress(ValueError):  # It takes 20240305, and a clock after that only with a T.
            return datetime.fromisoformat(
                f"{text[:8]}T{text[8:]}" if text[8:].isdigit() and text.isdigit() else text
            )
        parts = _DAY_AND_CLOCK.fullmatch(text)
        assert parts  # Any text of one line matches, as a day.
        return datetime.combine(self._day(parts[1]), _clock_of(parts[2] or "00:00"))

    def _day(self, text: str) -> date:
        if not (parts := _EITHER_ORDER.fullmatch(text)):
            if re.fullmatch(r"\d\d?[- ]\d\d?[- ]\d\d", text):  # The year may be at either end.
                raise ValueError(text)
            return _day_of(text)
        first, second, year = filter(None, parts.groups())
        if int(first) == int(second):
            return _day_of(f"{first} {second} {year}")
        day_first = self._settled_order()
        order = "day, month, year" if day_first else "month, day, year"
        self._notes.setdefault(order, f"Dates such as {show(text)} were read as {order}.")
        try:
            return _day_of(f"{first} {second} {year}" if day_first else f"{second} {first} {year}")
        except ValueError:
            raise CellError(0, f"which is no date in the order of the others ({order})", _USE_ISO) from None

    def _settled_order(self) -> bool:
        """By this file's dates, or else by those of all the others: a file of one day may hold no proof."""
        if (day_first := self._order_of(self.part)) is not None:
            return day_first
        examples = {order: part for part in self._parts if (order := self._order_of(part)) is not None}
        if not examples:
            raise CellError(0, "and no date shows whether the day or the month comes first", _SHOW_ORDER)
        if len(examples) > 1:
            day, month = name_of(examples[True].path), name_of(examples[False].path)
            raise CellError(0, f"and the day comes first in {day}, but the month in {month}", _USE_ISO)
        ((day_first, example),) = examples.items()
        unsure = f"No date in {name_of(self.part.path)} shows the order of day and month"
        self._notes.setdefault("borrowed", f"{unsure}, so that of {name_of(example.path)} was used.")
        return day_first

    def _order_of(self, part: Part) -> bool | None:
        if part.path not in self._day_first:
            orders = map(_order_in, self._reread(part))
            self._day_first[part.path] = next((order for order in orders if order is not None), None)
        return self._day_first[part.path]


@lru_cache(4096)
def _day_of(text: str) -> date:
    """Numbers alone are a year, a month and a day, or those the other way round."""
    from dateutil.parser import parse

    words = re.split(r"[-/., ]+", text)
    day_first = len(words[0]) < 4
    read = partial(parse, " ".join(words), dayfirst=day_first, tzinfos=_zone_of)
    first, second = (read(default=own) for own in _DEFAULTS)
    is_swapped = "".join(words).isdigit() and (len(words) != 3 or first.month != int(words[1]))
    if first != second or is_swapped or first.timetz() != time():
        raise ValueError(text)
    return first.date()


@lru_cache(1 << 17)
def _clock_of(text: str) -> time:
    from dateutil.parser import parse

    # Before an offset, dateutil takes a zone's name to turn the sign round.
    moment = parse(
        re.sub(r"(UTC|GMT|Z) ?(?=[+-])|(?<=[+-]\d{4}) [A-Z]{3,5}$", "", text),
        default=_DEFAULTS[0],
        tzinfos=_zone_of,
    )
    if moment.date() != _DEFAULTS[0].date():
        raise ValueError(text)
    return moment.timetz()


def _zone_of(name: str | None, offset: int | None) -> Any:
    if offset is None and name:  # Such as CST, which has several meanings.
        raise ValueError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def _order_in(column: Any) -> bool | None:
    """Whether the day comes first, if any date shows it."""
    for value in column.unique().to_pylist() if is_text(column) else ():
        if parts := _EITHER_ORDER.match(bare(spelled(value))):
            first, second = int(parts[1]), int(parts[2] or parts[4])
            if (first > 12) != (second > 12):
                return first > 12
    return None


def _cast(column: Any, kind: Any) -> Any:
    if not (is_text(column) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return None
    with suppress(pa.ArrowInvalid):
        return as_strings(column).cast(kind) if is_text(column) else column.cast(kind, safe=False)
    return None


def _are_compact_dates(column: Any) -> bool:
    """Such as 20240305, or 20240305143000."""
    numbers = np.asarray(column)
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or (numbers != np.floor(numbers)).any():
        return False
    # With the hour alone, it is as long as epoch seconds, but of a time that has not come.
    scales = (1, 1e4, 1e6) if numbers.min() < now() else (1e2, 1e4, 1e6)
    return any(((numbers > 1950e4 * scale) & (numbers < 2100e4 * scale)).all() for scale in scales)
