"""Selects all the rows, each slice or each window of an accumulator, whichever way its wrappers are nested.

The code above this package uses these functions and `Spec`, and never looks at a wrapper itself.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.evaluator import engine_of, read_state
from streameval.core.notes import annotate
from streameval.core.task import TaskState
from streameval.core.wrapping import group_accumulator, group_results, has_built_in_compute
from streameval.inputs.slices import SliceKey
from streameval.report import ModelReports, Result, as_report
from streameval.slicing import sliced, windowed
from streameval.slicing.sliced import Sliced
from streameval.slicing.sliced_report import copy_result
from streameval.slicing.windowed import Windowed, all_panes


class Window(NamedTuple):
    """The result of one window, and if they were asked for, the results of its slices."""

    start: datetime
    end: datetime
    result: Result
    slices: dict[SliceKey, Result] | None = None


class Precomputed(NamedTuple):
    """What the maker of a `Windowed` has already, such as a monitor from its caches."""

    pooled: TaskState  # The merge of all the panes.
    overall_results: Mapping[datetime, Result]  # Of all the rows in each window, by its start.


_PRECOMPUTED: WeakKeyDictionary[object, tuple[TaskState, Precomputed]] = WeakKeyDictionary()


def remember(by_window: Windowed, precomputed: Precomputed) -> None:
    """Spare the functions here from computing something again, until the accumulator is updated."""
    _PRECOMPUTED[engine_of(by_window)] = read_state(by_window), precomputed


def _precomputed(by_window: Windowed) -> Precomputed | None:
    state, precomputed = _PRECOMPUTED.get(engine_of(by_window), (None, None))
    return precomputed if state is read_state(by_window) else None


def all_rows(accumulator: Accumulator) -> Accumulator:
    """Return an accumulator without slices or windows that holds every row which has not been evicted."""
    while isinstance(accumulator, Sliced | Windowed):
        accumulator = (
            accumulator.overall if isinstance(accumulator, Sliced) else pooled_over_time(accumulator)
        )
    return accumulator


def last_window(accumulator: Accumulator) -> Accumulator:
    """Like `all_rows`, but if there are windows, take only the last one that has closed."""
    while isinstance(accumulator, Sliced | Windowed):
        accumulator = accumulator.overall if isinstance(accumulator, Sliced) else accumulator.window()
    return accumulator


def pooled_over_time(accumulator: Accumulator) -> Accumulator:
    """Merge all the panes of a `Windowed`, so that many reads need not. Anything else is returned as is."""
    if not isinstance(accumulator, Windowed):
        return accumulator
    known = _precomputed(accumulator)
    merged: Accumulator = (
        all_panes(accumulator) if known is None else group_accumulator(accumulator, known.pooled)
    )
    return merged


def one_slice(accumulator: Accumulator, key: SliceKey) -> Accumulator:
    """Return an accumulator of one slice's rows from all windows. It is empty if no row was in the slice."""
    by_slice = pooled_over_time(accumulator)
    assert isinstance(by_slice, Sliced)
    return all_rows(sliced.slice_or_empty(by_slice, key))


def each_slice(accumulator: Accumulator) -> Iterator[tuple[SliceKey, Accumulator]]:
    """Yield each slice's key, with an accumulator of its rows from all windows."""
    if isinstance(by_slice := pooled_over_time(accumulator), Sliced):
        yield from ((key, all_rows(rows)) for key, rows in sliced.each_slice(by_slice))


def each_window(
    accumulator: Accumulator, key: SliceKey | None = None
) -> Iterator[tuple[datetime, datetime, Accumulator]]:
    """Yield each window's start and end, with an accumulator of all its rows or of those in one slice."""
    if key is not None and isinstance(accumulator, Sliced):
        accumulator, key = sliced.slice_or_empty(accumulator, key), None
    if (by_window := _unsliced_windowed(accumulator)) is not None:
        for start, end, rows in windowed.each_window(by_window):
            yield start, end, all_rows(rows) if key is None else one_slice(rows, key)


def evicted_or_late_count(accumulator: Accumulator) -> int:
    """Return the number of rows that its windows have evicted or found too late."""
    by_window = _unsliced_windowed(accumulator)
    return 0 if by_window is None else by_window.dropped


def overall_result(accumulator: Accumulator) -> Result:
    """Return the result of `all_rows`. A user's dict or number becomes a `Report`."""
    result: Any = all_rows(accumulator).compute()
    return result if isinstance(result, ModelReports) else as_report(result)


def slice_results(accumulator: Accumulator) -> dict[SliceKey, Result] | None:
    """Return the result of each slice over all windows, or None if the accumulator has no slices."""
    if not isinstance(by_slice := pooled_over_time(accumulator), Sliced):
        return None
    if has_built_in_compute(by_slice) and _unsliced_windowed(by_slice) is None:
        slices = read_state(by_slice).slices  # This computes them all at once.
        results = dict(zip(slices.positions, group_results(by_slice, slices, {}), strict=True))
        return annotate(results, engine_of(by_slice).notes)
    return {key: overall_result(rows) for key, rows in each_slice(by_slice)}


def window_results(accumulator: Accumulator, *, with_slices: bool = False) -> list[Window] | None:
    """Return the result of each window that holds rows, or None if the accumulator has no windows."""
    if (by_window := _unsliced_windowed(accumulator)) is None:
        return None
    if (known := _precomputed(by_window)) is not None:
        windows = [
            Window(
                start,
                end,
                copy_result(known.overall_results[start]),
                slice_results(rows) if with_slices else None,
            )
            for start, end, rows in windowed.each_window(by_window)
        ]
    elif has_built_in_compute(by_window) and not isinstance(settings_of(by_window)["template"], Sliced):
        windows = [Window(*window) for window in windowed.history(by_window, {})]  # All panes at once.
    else:
        windows = [
            Window(start, end, overall_result(rows), slice_results(rows) if with_slices else None)
            for start, end, rows in windowed.each_window(by_window)
        ]
    return [window for window in windows if window.result.get("count") != 0]


def _unsliced_windowed(accumulator: Accumulator) -> Windowed | None:
    """Return the `Windowed` that holds all the rows, or None if the accumulator has no windows."""
    if isinstance(accumulator, Sliced) and isinstance(settings_of(accumulator)["template"], Windowed):
        accumulator = accumulator.overall
    return accumulator if isinstance(accumulator, Windowed) else None
