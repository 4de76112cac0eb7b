"""Reads the parameters of a URL, which choose the dates, window, metric, version and slice."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from streameval._text import join_with_and, show
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey, with_crossed_slices
from streameval.monitoring.report import Query
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.validation import slice_value_text
from streameval.monitoring.store.worst_rows import LabelledRows, worst_rows

SLICE_PREFIX = "by."  # The parameter by.country=NZ chooses a slice.
OF_REPORTS = "from", "to", "window", "key", "model_version"
OF_ROWS = "from", "to", "worst", "model_version"
_MAX_ROWS = 10_000
_HOW_TO_WRITE_A_TIME = "Write a date as 2026-03-01, or a time as 2026-03-01T12:00Z."


def refuse_unknown(layout: Layout, parameters: Mapping[str, str], known: Sequence[str]) -> None:
    """Raise if there is a parameter other than these and the slice's. A program would not see its typo."""
    allowed = [*known, *(SLICE_PREFIX + column for column in layout.by)]
    if unknown := [name for name in parameters if name not in allowed]:
        raise InputError(f"There is no parameter {show(unknown[0])}.\nUse {join_with_and(allowed)}.")


def parse_query(layout: Layout, defaults: Query, parameters: Mapping[str, str]) -> Query:
    """Return the query that a URL's parameters ask for. An empty parameter leaves the default."""
    start, end = _parse_span(layout, parameters, in_whole_panes=True)
    return replace(
        defaults,
        start=start,
        end=end,
        window=times.length_text(times.parse_length("window", parameters.get("window") or defaults.window)),
        key=parameters.get("key") or defaults.key,
        model_version=parameters.get("model_version") or defaults.model_version,
        slice=_slice_key(layout, parameters),
        fallback_window=defaults.window,
    )


def read_rows(store: Store, parameters: Mapping[str, str]) -> LabelledRows:
    """Return the worst rows that a URL's parameters ask for."""
    worst = parameters.get("worst") or "20"
    if not (worst.isdecimal() and len(worst) < 10 and 1 <= int(worst) <= _MAX_ROWS):
        raise settings.setting_error("worst", worst, f"a whole number from 1 to {_MAX_ROWS:,}")
    with store.reading(parameters.get("model_version") or None) as history:
        start, end = _parse_span(history.layout, parameters, in_whole_panes=False)
        return worst_rows(history, start, end, slice_values(parameters), int(worst))


def slice_values(parameters: Mapping[str, str]) -> dict[str, str | None]:
    """Return the value that a URL gives each column."""
    return {
        name.removeprefix(SLICE_PREFIX): slice_value_text(value)
        for name, value in parameters.items()
        if name.startswith(SLICE_PREFIX)
    }


def _slice_key(layout: Layout, parameters: Mapping[str, str]) -> SliceKey | None:
    slices = sorted(slice_values(parameters).items())
    if unknown := [column for column, _ in slices if column not in layout.by]:
        remedy = f"It slices by {join_with_and(layout.by)}." if layout.by else "Name no slice."
        raise InputError(f"The monitor has no slice column {show(unknown[0])}.\n{remedy}")
    if len(slices) > (2 if layout.cross else 1):
        raise InputError(f"No slice of this monitor has {len(slices)} columns.\nName fewer.")
    return with_crossed_slices(slices)[-1] if slices else None


def _parse_span(
    layout: Layout, parameters: Mapping[str, str], *, in_whole_panes: bool
) -> tuple[datetime | None, datetime | None]:
    """Return the times `from` and `to`, with None for one that is empty."""
    start, end = (
        _parse_time(layout, name, text, in_whole_panes) if (text := parameters.get(name)) else None
        for name in ("from", "to")
    )
    if start is not None and end is not None and end < start:
        raise InputError(
            f"The end, {times.moment_text(end)}, is before the start, {times.moment_text(start)}.\n"
            "Swap the two."
        )
    return start, end


def _parse_time(layout: Layout, name: str, text: str, is_edge_of_pane: bool) -> datetime:
    """Read epoch seconds, or an ISO 8601 date or time. One without a zone is in the monitor's."""
    given, grid = f'"{name}" is {show(text)}', layout.grid
    time: float | datetime
    if re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", text):
        time, given = float(text), f"{given}, in seconds since 1970"
    else:
        try:
            # The plus sign of a zone's offset arrives as a space, unless it was escaped.
            time = datetime.fromisoformat(re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)", "+", text.strip()))
        except ValueError as error:
            is_impossible = re.search("out of range|must be in", str(error))
            reason = f"which does not exist ({error})" if is_impossible else "which is not a date"
            raise InputError(f"{given}, {reason}.\n{_HOW_TO_WRITE_A_TIME}") from None
        time = time if time.tzinfo else time.replace(tzinfo=grid.to_datetime(0).tzinfo)
    try:
        tick = layout.tick(name, time)
    except InputError:
        raise InputError(f"{given}, which is too far from today.\n{_HOW_TO_WRITE_A_TIME}") from None
    if is_edge_of_pane and grid.start(pane := grid.index(tick)) != tick:
        before, after = (times.moment_text(grid.start_datetime(edge)) for edge in (pane, pane + 1))
        raise InputError(
            f"{given}, which falls inside one of the monitor's steps of {times.length_text(layout.step)}.\n"
            f"The nearest times that it can take are {before} and {after}."
        )
    return grid.to_datetime(tick)
