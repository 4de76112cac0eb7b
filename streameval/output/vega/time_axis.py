"""An axis of time that is labelled in the evaluation's time zone, whatever the browser's.

A position is in seconds since 1970, so an hour is as long as any other across a change of clocks. Vega knows
only UTC and the browser's own zone, so the ticks are chosen here.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from streameval.inputs.times import parse_zone
from streameval.output.vega.layers import Axis

_MAX_TICKS = 6
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_MONTH = 30.4 * _DAY
_STEPS = [
    *(unit * count for unit in (1, _MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(_HOUR * count for count in (1, 2, 3, 6, 12)),
    *(_DAY * count for count in (1, 2, 3, 7, 14)),
    *(_MONTH * count for count in (1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 6000, 24_000)),
]
_MONDAY = datetime(2001, 1, 1)


def time_axis(start: float, end: float, zone: str, min_step: float) -> Axis:
    """Return an axis between two timestamps, with ticks at round times about `min_step` or more apart."""
    step = next(
        step
        for step in _STEPS
        if step >= max((end - start) / _MAX_TICKS, 0.9 * min_step) or step == _STEPS[-1]
    )
    time_zone = parse_zone(zone)
    first, last = (datetime.fromtimestamp(moment, time_zone).replace(tzinfo=None) for moment in (start, end))
    labels: dict[float, list[str]] = {}
    context = ""
    # Windows of several days begin on a weekday of their own, and so should the ticks.
    origin = first.replace(hour=0, minute=0, second=0) if min_step > 1.5 * _DAY else _MONDAY
    for clock in _round_times(first, last, step, origin):
        moment = clock.replace(tzinfo=time_zone).timestamp()
        is_skipped = (
            step < _DAY and datetime.fromtimestamp(moment, time_zone).hour != clock.hour
        )  # By summer time.
        if start <= moment <= end and not is_skipped:
            text, wider = _tick_texts(clock, step)
            labels[moment] = [text] if wider in (context, "") else [text, wider]
            context = wider
    return Axis(f"Time ({zone})", start, end, labels, {"labelOverlap": False})


def _round_times(first: datetime, last: datetime, step: float, origin: datetime) -> Iterator[datetime]:
    """Yield the round times on a wall clock, from the one at or before `first` up to `last`.

    Steps that are shorter than a month count from `origin`.
    """
    if step >= _MONTH:
        months = round(step / _MONTH)
        for month in range(12 * first.year + first.month - 1, 12 * last.year + last.month):
            if month % months == 0:
                yield datetime(month // 12, month % 12 + 1, 1)
        return
    length = timedelta(seconds=step)
    for count in range((first - origin) // length, (last - origin) // length + 1):
        yield origin + count * length


def _tick_texts(clock: datetime, step: float) -> tuple[str, str]:
    """Return a tick's label, and the day or year that goes under it whenever that changes."""
    day = f"{clock:%b} {clock.day}"
    if step < _DAY:
        return f"{clock:%H:%M:%S}" if step < _MINUTE else f"{clock:%H:%M}", day
    if step < 12 * _MONTH:
        return day if step < _MONTH else f"{clock:%b}", str(clock.year)
    return str(clock.year), ""
