"""Parses times in their usual spellings to epoch seconds, and refuses a spelling with two meanings."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Array, Mask
from streameval.files.cells import (
    MISSING_TEXTS,
    CellError,
    as_strings,
    cell_text,
    is_text,
    read_distinct,
    refuse_rows,
    strip_field,
)
from streameval.files.chunks import Notes
from streameval.files.parts import Part
from streameval.files.source import display_name
from streameval.inputs.times import GIVE_OR_SET_A_ZONE, SECOND, TimeReader, as_datetime, now

_USE_ISO = "Save times as 2024-03-05 14:30:00, with a zone such as Z or +01:00 unless they are in UTC."
_SHOW_ORDER = f"{_USE_ISO} Or pass a file beside it that has a date past the 12th."
_TOO_FAR_OFF = "which is too far off to be a real time"
_IF_PLACEHOLDER = Sentence(
    "If it stands for no time, name it with ", Setting("na", ...), ", and skip such rows."
)
_DATE_AND_CLOCK = re.compile(r"(.*?)(?:[T ,_]+(\d\d?:\d\d.*))?", re.ASCII)
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)(?:/(\d\d?)/(\d{4}|\d\d)|-(\d\d?)-(\d{4}))(?!\d)", re.ASCII)
# dateutil fills what a date lacks from a default, so a date is complete only if both of these give the same.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 15)
_MIN_YEAR, _MAX_YEAR = 400, 9500
# A number is in a smaller unit if it then falls between about 1990 and 2100, so no number fits two units.
_UNITS_PER_SECOND = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_SECONDS_TO_1990, _SECONDS_TO_2100 = 6.3e8, 4.1e9
_OTHER_MEANINGS_OF_NUMBERS = {
    "a year": (1950, 2100),
    "a spreadsheet's day": (20_000, 80_000),
    "a year and month": (1950_01, 2100_12),
}


class TimeParser:
    """The parser of a column of times, which learns for each file whether the day or the month comes first.

    `zone` is the time zone of times that name none. `reread` gives a file's whole column again, so that the
    parser can look further on for a date that shows the order.
    """

    def __init__(
        self, zone: str | None, notes: Notes, parts: list[Part], reread: Callable[[Part], Iterable[pa.Array]]
    ) -> None:
        self._zone, self._notes, self._parts, self._reread = zone, notes, parts, reread
        self._part = parts[0]
        self._is_day_first: dict[Path, bool | None] = {}  # None if no date in the file shows the order.
        self._has_epoch_numbers = False  # Once numbers have passed as epoch times, later ones do too.

    def start_file(self, part: Part) -> None:
        """Note which file the next columns come from, since files may differ in their order of dates."""
        self._part = part

    def parse(self, column: pa.Array) -> Array:
        """Return each row's epoch seconds, or NaN for a missing time."""
        if pa.types.is_temporal(column.type):
            return self._from_timestamps(column)
        numbers = _try_cast(column, pa.float64())
        if numbers is not None and not _are_compact_dates(np.asarray(numbers)):
            return self._from_numbers(np.asarray(numbers))
        if is_text(column):  # Arrow is quick at ISO 8601, if either all or none of the times have a zone.
            for zone in (None, "UTC"):
                if (timestamps := _try_cast(column, pa.timestamp("us", zone))) is not None:
                    return self._from_timestamps(timestamps)
        return self._from_any_spelling(column)

    def _from_timestamps(self, column: pa.Array) -> Array:
        """Convert a column of Arrow timestamps or dates to seconds since 1970."""
        if not pa.types.is_timestamp(column.type) and not pa.types.is_date(column.type):
            raise CellError(0, "which has no date", _USE_ISO)
        zone = getattr(column.type, "tz", None)
        times = np.asarray(column.cast(pa.timestamp("us", zone), safe=False))
        return self._epoch_seconds(times, is_naive=np.full(len(times), zone is None))

    def _from_any_spelling(self, column: pa.Array) -> Array:
        """Convert a column of text to seconds since 1970, by parsing each distinct cell in Python."""
        path = self._part.path
        if self._is_day_first.get(path) is None and (is_day_first := _shows_day_first(column)) is not None:
            self._is_day_first[path] = is_day_first
        distinct, codes = read_distinct(column, self._parse_cell)
        times = [at.astimezone(UTC).replace(tzinfo=None) if at and at.tzinfo else at for at in distinct]
        is_naive = np.array([at is not None and at.tzinfo is None for at in distinct], bool)
        return self._epoch_seconds(np.array(times, "M8[us]")[codes], is_naive[codes])

    def _epoch_seconds(self, times: Array, is_naive: Mask) -> Array:
        """Convert datetime64 values, which are in the parser's zone where `is_naive` and otherwise in UTC."""
        is_missing, microseconds = np.isnat(times), times.astype(np.int64)
        is_far = (times < np.datetime64(f"{_MIN_YEAR:04}")) | (times > np.datetime64(f"{_MAX_YEAR}"))
        refuse_rows(is_far, _TOO_FAR_OFF, _IF_PLACEHOLDER)
        is_naive = is_naive & ~is_missing
        if self._zone is None:
            refuse_rows(is_naive, "which has no time zone", GIVE_OR_SET_A_ZONE)
        elif is_naive.any():
            self._notes.setdefault("zone", f"Times without a zone were read as {self._zone}.")
            is_naive &= (times > np.datetime64("1000")) & (times < np.datetime64("9000"))
            microseconds[is_naive] = TimeReader(None, self._zone).read(times[is_naive])
        return np.where(is_missing, np.nan, microseconds / SECOND)

    def _from_numbers(self, numbers: Array) -> Array:
        """Convert times since 1970 to seconds, from whichever unit their size shows."""
        is_present = ~np.isnan(numbers)
        if not is_present.any():
            return numbers
        if not self._has_epoch_numbers:
            for meaning, (low, high) in _OTHER_MEANINGS_OF_NUMBERS.items():
                if low <= numbers[is_present].min() and numbers[is_present].max() <= high:
                    refuse_rows(is_present, f"which may be {meaning} or epoch seconds", _USE_ISO)
            self._has_epoch_numbers = True
        seconds, unit = numbers, "seconds"
        for name, per_second in _UNITS_PER_SECOND.items():
            fits = (numbers > _SECONDS_TO_1990 * per_second) & (numbers < _SECONDS_TO_2100 * per_second)
            if fits.any():
                seconds, unit = np.where(fits, numbers / per_second, seconds), name
        refuse_rows(np.abs(seconds) > 2 * _SECONDS_TO_2100, "which is no epoch time of our era", _USE_ISO)
        note = f"Numeric times were read as {unit} since 1970"
        if seconds[is_present].max() < 365 * 86400:
            note += ", so they all fall in that year. If they are dates, save them as 2024-03-05"
        self._notes.setdefault(unit, f"{note}.")
        return seconds

    def _parse_cell(self, text: str) -> datetime | None:
        """Return the time that a cell holds as a number or as a date, or None if it is missing."""
        if text.lower() in MISSING_TEXTS:
            return None
        if re.fullmatch(r"[0-9]{1,19}([.,][0-9]+)?", text):
            number = np.array([float(text.replace(",", "."))])
            if not _are_compact_dates(number):
                return as_datetime(round(self._from_numbers(number)[0] * SECOND))
        try:
            parsed = self._parse_datetime(" ".join(text[:100].upper().split()))
        except (ValueError, ArithmeticError):
            raise CellError(0, "which is not a time", _USE_ISO) from None
        if not 1000 < parsed.year < _MAX_YEAR:
            raise CellError(0, _TOO_FAR_OFF, _IF_PLACEHOLDER)
        return parsed

    def _parse_datetime(self, text: str) -> datetime:
        needs_t = len(text) > 8 and text.isdigit()  # fromisoformat takes 20240305T1430, not 202403051430.
        with suppress(ValueError):
            return datetime.fromisoformat(f"{text[:8]}T{text[8:]}" if needs_t else text)
        match = _DATE_AND_CLOCK.fullmatch(text)
        assert match  # Any text of one line matches, as a date with no clock.
        return datetime.combine(self._parse_date(match[1]), _parse_clock(match[2] or "00:00"))

    def _parse_date(self, text: str) -> date:
        """Parse a date with no clock. For one such as 03/04/2024, note which order it was read in."""
        if not (match := _DAY_OR_MONTH_FIRST.fullmatch(text)):
            if re.fullmatch(r"\d\d?[- ]\d\d?[- ]\d\d", text):  # The year may be at either end.
                raise ValueError(text)
            return _parse_unambiguous_date(text)
        first, second, year = filter(None, match.groups())
        if int(first) == int(second):
            return _parse_unambiguous_date(f"{first} {second} {year}")
        is_day_first = self._decide_day_first()
        order = "day, month, year" if is_day_first else "month, day, year"
        self._notes.setdefault(order, f"Dates such as {show(text)} were read as {order}.")
        day, month = (first, second) if is_day_first else (second, first)
        try:
            return _parse_unambiguous_date(f"{day} {month} {year}")
        except ValueError:
            raise CellError(0, f"which is no date in the order of the others ({order})", _USE_ISO) from None

    def _decide_day_first(self) -> bool:
        """Return whether the day comes first in this file. If no date shows it, go by the other files."""
        if (is_day_first := self._file_shows_day_first(self._part)) is not None:
            return is_day_first
        examples = {self._file_shows_day_first(part): display_name(part.path) for part in self._parts}
        day_first_file, month_first_file = examples.get(True), examples.get(False)
        if not day_first_file and not month_first_file:
            raise CellError(0, "and no date shows whether the day or the month comes first", _SHOW_ORDER)
        if day_first_file and month_first_file:
            problem = f"and the day comes first in {day_first_file}, but the month in {month_first_file}"
            raise CellError(0, problem, _USE_ISO)
        other_file = day_first_file or month_first_file
        note = f"No date in {display_name(self._part.path)} shows the order of day and month"
        self._notes.setdefault("borrowed", f"{note}, so that of {other_file} was used.")
        return day_first_file is not None

    def _file_shows_day_first(self, part: Part) -> bool | None:
        if part.path not in self._is_day_first:
            answers = map(_shows_day_first, self._reread(part))
            self._is_day_first[part.path] = next((answer for answer in answers if answer is not None), None)
        return self._is_day_first[part.path]


@lru_cache(4096)
def _parse_unambiguous_date(text: str) -> date:
    """Parse a complete date, or raise `ValueError`. If it is all numbers, the month must be in the middle."""
    from dateutil.parser import parse

    words = re.split(r"[-/., ]+", text)
    read = partial(parse, " ".join(words), dayfirst=len(words[0]) < 4, tzinfos=_fixed_zone)
    first, second = (read(default=default) for default in _DEFAULTS)
    # dateutil silently swaps the day and the month if the date is otherwise impossible.
    is_swapped = "".join(words).isdigit() and (len(words) != 3 or first.month != int(words[1]))
    if first != second or is_swapped or first.timetz() != time():
        raise ValueError(text)
    return first.date()


@lru_cache(1 << 17)  # Enough for every second of a day.
def _parse_clock(text: str) -> time:
    """Parse a time of day with any zone, or raise `ValueError`."""
    from dateutil.parser import parse

    # Beside an offset, a zone's name is dropped, since dateutil would take UTC+1 to mean -01:00.
    cleaned = re.sub(r"(UTC|GMT|Z) ?(?=[+-])|(?<=[+-]\d{4}) [A-Z]{3,5}$", "", text)
    parsed = parse(cleaned, default=_DEFAULTS[0], tzinfos=_fixed_zone)
    if parsed.date() != _DEFAULTS[0].date():
        raise ValueError(text)
    return parsed.timetz()


def _fixed_zone(name: str | None, offset: int | None) -> timezone | None:
    """Give dateutil the zone for an offset, and refuse a name such as CST, which has several meanings."""
    if offset is None and name:
        raise ValueError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def _shows_day_first(column: pa.Array) -> bool | None:
    """Return whether the day comes before the month, or None if no date in the column shows it."""
    if not is_text(column):
        return None
    for value in column.unique().to_pylist():
        if match := _DAY_OR_MONTH_FIRST.match(strip_field(cell_text(value))):
            first, second = int(match[1]), int(match[2] or match[4])
            if (first > 12) != (second > 12):
                return first > 12
    return None


def _try_cast(column: pa.Array, data_type: pa.DataType) -> pa.Array | None:
    """Cast a column of text or numbers, or return None if it has another type or some value does not fit."""
    with suppress(pa.ArrowInvalid):
        if is_text(column):
            return as_strings(column).cast(data_type)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column.cast(data_type, safe=False)
    return None


def _are_compact_dates(numbers: Array) -> bool:
    """Return whether numbers are all dates without separators, such as 20240305 or 20240305143000."""
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers) or (numbers != np.floor(numbers)).any():
        return False
    # Each scale stands for the digits after the day. A date with only its hour is as long as epoch seconds,
    # but those would be in the future.
    scales = (1, 1e4, 1e6) if numbers.min() < now() else (1e2, 1e4, 1e6)
    return any(((numbers > 1950e4 * scale) & (numbers < 2100e4 * scale)).all() for scale in scales)
