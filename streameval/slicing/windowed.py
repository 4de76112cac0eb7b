"""`Windowed` evaluates windows of time. It keeps a state for each pane, and merges panes into windows."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from typing import Any

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.engine import Engine
from streameval.core.evaluator import engine_of, evaluator_with_state, read_state
from streameval.core.notes import Note, annotate, notes_between
from streameval.core.table import ComputeResult, StateTable
from streameval.core.task import TaskState
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import (
    WrappingEvaluator,
    checked_template,
    group_accumulator,
    group_results,
    has_built_in_compute,
)
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.times import TimeReader, moment_text
from streameval.registry.metrics import size_key
from streameval.report import ModelReports, Report
from streameval.slicing.grid import WEEKDAYS, is_whole_weeks, panes_in
from streameval.slicing.panes import PaneStates, WindowedTask
from streameval.slicing.sliced_report import copy_result
from streameval.slicing.sliding import list_windows, merge_windows

Duration = str | float | timedelta
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Windowed(WrappingEvaluator):
    """A wrapper that gives the template's result for each window of time.

    Events may come in any order, and threads may share it.

    >>> from streameval import BinaryEvaluator
    >>> hourly = Windowed(BinaryEvaluator(), size="1h", keep="7d")
    >>> hourly.update([0, 1, 1], [0.2, 0.9, 0.1], time=[10, 3599, 3600])
    >>> [(start.hour, result["accuracy"]) for start, end, result in hourly.history()]
    [(0, 1.0), (1, 0.0)]

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        size: A window's length: seconds, a timedelta, or text such as "1h". With a `timezone`, also "1mo"
            or "1y".
        keep: A pane is evicted once its end is this long before the newest event. None keeps all panes.
        step: The length of a pane, by which windows slide. It must divide `size`, which is the default.
        max_future: A time further ahead of the clock than this is refused. None allows any.
        naive_timezone: The zone of datetimes that have none, such as "UTC". It defaults to `timezone`.
        timezone: The zone whose days, weeks and months the panes follow. Without one, they follow UTC.
        week_start: The day on which panes begin if they are whole weeks, such as "sunday".
    """

    _wrapper_role = "windows"
    _engine: Engine[WindowedTask]

    def __init__(
        self,
        template: Accumulator,
        size: Duration,
        keep: Duration | None,
        *,
        step: Duration | None = None,
        max_future: Duration | None = "1h",
        naive_timezone: str | tzinfo | None = None,
        timezone: str | tzinfo | None = None,
        week_start: str = "monday",
    ) -> None:
        window_length = times.parse_length("size", size)
        pane_length = window_length if step is None else times.parse_length("step", step)
        if keep is not None:
            keep = times.max_seconds(times.parse_length("keep", keep, may_be_zero=True))
        if max_future is not None:
            max_future = times.parse_duration("max_future", max_future, may_be_zero=True)
        week_start = settings.choice("week_start", week_start, *WEEKDAYS)
        template = checked_template(template, "Windowed", "time")
        task = WindowedTask(
            inner=task_of(template),
            size=window_length,
            keep=keep,
            step=pane_length,
            max_future=max_future,
            naive_timezone=times.zone_name(naive_timezone),
            timezone=times.zone_name(timezone, "timezone"),
            # It means nothing to other panes, so it must not keep them from merging.
            week_start=week_start if is_whole_weeks(pane_length) else WEEKDAYS[0],
        )
        is_in_months = isinstance(window_length, str)  # Any other length is a number of seconds.
        if panes_in(window_length, pane_length) is None:
            size_text = window_length if is_in_months else f"{window_length:g} s"
            raise settings.setting_error("step", step, f"a step that divides the size, which is {size_text}")
        if is_in_months and timezone is None:
            problem = "Calendar months need a time zone.\nPass one, such as "
            raise InputError(Sentence(problem, Setting("timezone", "UTC"), "."))
        if not task.schema.merges:
            raise InputError("The template does not merge, so it cannot make a window.\nUse an evaluator.")
        super().__init__(task, template=template)

    @property
    def dropped(self) -> int:
        """The number of rows that were in evicted panes or came too late."""
        return int(read_state(self).dropped)

    def update(self, *batch: Any, time: Any = None, by: Any = ..., **named: Any) -> None:
        """Add a batch, with the arguments of the template's `update`, such as the `by` of a `Sliced`.

        `time` is epoch seconds or a datetime, for each row or for them all. It defaults to now.
        """
        engine = self._engine
        if time is None:
            time = times.now()
        # A single binary event in the latest pane is handled inline, which saves eight function calls. This
        # must append the values of `WindowedReader.as_event`: label, score, weight, any slices, and time.
        # `by` is a parameter only because Python is slow to fill `named`.
        if len(batch) == 2 and not named and (type(time) is float or type(time) is int):
            label, score = batch
            events, pane = engine.events, engine.current.constraints.latest
            if (
                type(score) is float
                and type(label) is int
                and engine.score_low < score < engine.score_high
                and 0 <= label <= 1
                and pane.start <= time < pane.end
                and len(events) < engine.max_event_values
            ):
                if (node := pane.event_cache) is None:  # The template has no slices.
                    if by is ...:
                        events += label, score, 1.0, pane.tick
                        return
                elif type(by) is dict:
                    try:
                        for name in by:
                            node = node[name][by[name]]
                        events += label, score, 1.0, node[None], pane.tick
                        return
                    except (KeyError, TypeError):  # This `by` is not cached, or has a value with no hash.
                        pass
        if by is not ...:
            named["by"] = by
        engine.update((engine.reader.inner.bind(batch, named), time))

    def window(self, at: Any = None) -> Any:
        """Return a new accumulator of the last window that closed by `at`, which is now by default."""
        window, _ = _last_closed_window(self, read_state(self), at)
        return window

    def between(self, start: Any, end: Any) -> Any:
        """Return a new accumulator of the rows from `start` up to `end`, which must be edges of panes.

        None leaves that end open. A time without a zone is in `timezone`.
        """
        task, state = self._engine.task, read_state(self)
        return _accumulator_between(self, state, *pane_range_between(task, state, start, end))

    def compute(self, at: Any = None, **named: Any) -> Any:
        """Return the template's result for `window(at)`. A report gains the key `dropped`."""
        state = read_state(self)
        window, is_evicted = _last_closed_window(self, state, at)
        result = window.compute(**named)
        overall = getattr(result, "overall", result)
        for report in overall.values() if isinstance(overall, ModelReports) else [overall]:
            if not isinstance(report, Report):  # A user's result may be anything.
                continue
            report["dropped"] = state.dropped
            if is_evicted:
                report.notes.append("This window is empty because it reaches into evicted time. Raise keep.")
            elif state.row_counts and (count_key := size_key(report)) and not report[count_key]:
                report.notes.append("This is the last window that has closed. history() has the others.")
        return result

    def history(self, **named: Any) -> list[tuple[datetime, datetime, Any]]:
        """Return `(start, end, result)` for every window that holds rows, open ones too, oldest first."""
        return history(self, named)

    def step(self, *batch: Any, time: Any = None, **named: Any) -> Any:
        """Add a batch as `update` does, and return the result of that batch alone, whatever its times."""
        result = group_accumulator(self, self._engine.task.inner.empty, notes=()).step(*batch, **named)
        self.update(*batch, time=time, **named)
        return result


# These are functions for the rest of the package. As methods, they would become part of the public API.


def history(windowed: Windowed, named: dict[str, Any]) -> list[tuple[datetime, datetime, ComputeResult]]:
    """Return each window's start, end and result, even if a subclass overrides `Windowed.history`."""
    task, state = engine_of(windowed).task, read_state(windowed)
    if task.panes_per_window == 1:  # Each window is one pane, so the table can compute them all at once.
        results = zip(state.panes.positions, group_results(windowed, state.panes, named), strict=True)
        return [
            (*_window_period(task, index), annotate(result, _window_notes(windowed, index)))
            for index, result in results
        ]
    windows: list[tuple[datetime, datetime, ComputeResult]] = []
    may_reuse_results = has_built_in_compute(settings_of(windowed)["template"])
    previous_state = result = None
    for start, window_state in _window_states(task, state):
        if may_reuse_results and window_state is previous_state:
            result = copy_result(result)
        else:
            window = group_accumulator(windowed, window_state, _window_notes(windowed, start))
            result = window.compute(**named)
        windows.append((*_window_period(task, start), result))
        previous_state = window_state
    return windows


def each_window(windowed: Windowed) -> Iterator[tuple[datetime, datetime, Any]]:
    """Yield the start and end of each window that holds rows, with a new accumulator of those rows."""
    task = engine_of(windowed).task
    return (
        (*_window_period(task, start), group_accumulator(windowed, state, _window_notes(windowed, start)))
        for start, state in _window_states(task, read_state(windowed))
    )


def all_panes(windowed: Windowed) -> Any:
    """Return a new accumulator of every row that has not been evicted."""
    return _accumulator_between(windowed, read_state(windowed), -math.inf, math.inf)


def with_panes(empty: Windowed, states: dict[int, TaskState], row_counts: dict[int, int]) -> Windowed:
    """Return an accumulator like `empty` that holds these states of its template, by pane index."""
    panes = StateTable.of(engine_of(empty).task.inner, sorted, states)
    return evaluator_with_state(empty, PaneStates(panes, row_counts))


def read_tick(task: WindowedTask, name: str, time: Any) -> int:
    """Return the time that a user passed as `name` as a tick (microseconds since 1970). None is now."""
    # Panes without a zone count from midnight in UTC, so that is where a bare date begins.
    zone = task.timezone or task.naive_timezone or ("UTC" if _DATE.fullmatch(str(time)) else None)
    ticks = TimeReader(None, zone).read(time, name)
    if ticks.ndim:
        raise settings.setting_error(name, time, "one time")
    return int(ticks)


def pane_starting_at(task: WindowedTask, name: str, time: Any) -> int:
    """Return the index of the pane that begins at a user's time, or raise if the time is inside a pane."""
    tick = read_tick(task, name, time)
    index = task.grid.index(tick)
    if task.grid.start(index) != tick:
        start = moment_text(task.grid.start_datetime(index))
        end = moment_text(task.grid.start_datetime(index + 1))
        raise InputError(
            f"{name} is {show(str(time))}, inside the pane from {start} to {end}.\n"
            "A pane cannot be cut. Pass one of its ends, or evaluate with shorter panes."
        )
    return index


def pane_range_between(
    task: WindowedTask, state: PaneStates, start: Any, end: Any, of: str = ""
) -> tuple[int, int]:
    """Return the index of the first pane between a user's two times, and of the pane after the last.

    A time of None leaves that end open. In errors, `of` goes before the words "start" and "end".
    """
    first = None if start is None else pane_starting_at(task, f"{of}start", start)
    stop = None if end is None else pane_starting_at(task, f"{of}end", end)
    if first is not None and stop is not None and stop < first:
        raise InputError(
            f"{of}end is {show(str(end))}, which is before the start.\nPass the earlier time first."
        )
    # With an open start, it is the last pane that must still be there.
    earliest_needed = stop - 1 if first is None and stop is not None else first
    if state.dropped and earliest_needed is not None and earliest_needed < state.first_kept:
        raise InputError(
            f"The rows before {moment_text(task.grid.start_datetime(state.first_kept))} were evicted.\n"
            "Pass later times, or raise keep."
        )
    if first is None:
        first = next(iter(state.panes.positions), 0)
    if stop is None:
        stop = next(reversed(state.panes.positions), first - 1) + 1
    return min(first, stop), stop


def _window_states(task: WindowedTask, state: PaneStates) -> Iterator[tuple[int, TaskState]]:
    """Yield the first pane of each window that holds rows, with the merged state of its panes."""
    windows = list_windows(list(state.panes.positions), task.panes_per_window, state.first_kept)
    return zip(windows, merge_windows(task.inner, state.panes.states(), list(windows.values())), strict=True)


def _window_period(task: WindowedTask, first_pane: int) -> tuple[datetime, datetime]:
    return task.grid.start_datetime(first_pane), task.grid.start_datetime(first_pane + task.panes_per_window)


def _window_notes(windowed: Windowed, first_pane: int) -> tuple[Note, ...]:
    engine = engine_of(windowed)
    stop = first_pane + engine.task.panes_per_window
    return notes_between(engine.notes, first_pane, stop) if engine.notes else ()


def _last_closed_window(windowed: Windowed, state: PaneStates, at: Any) -> tuple[Any, bool]:
    """Return an accumulator of the last window that closed by `at`, and whether any of it was evicted.

    A window that is partly evicted comes back empty, since its result would be wrong.
    """
    task: WindowedTask = engine_of(windowed).task
    stop = task.grid.index(read_tick(task, "at", at))
    if stop - task.panes_per_window < state.first_kept:
        return group_accumulator(windowed, task.inner.empty, notes=()), True
    return _accumulator_between(windowed, state, stop - task.panes_per_window, stop), False


def _accumulator_between(windowed: Windowed, state: PaneStates, start: float, stop: float) -> Any:
    """Return an accumulator with the rows and the notes of the panes from `start` up to `stop`."""
    indexes = list(state.panes.positions)
    merged = state.panes.merge_range(bisect_left(indexes, start), bisect_left(indexes, stop))
    return group_accumulator(windowed, merged, notes_between(engine_of(windowed).notes, start, stop))
