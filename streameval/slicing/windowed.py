"""An accumulator for each pane of time. A window is a merge of panes."""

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
from streameval.core.evaluator import Evaluator, engine_of, holding, read
from streameval.core.notes import Note, annotate, notes_between
from streameval.core.table import StateTable
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import checked_template, computes_as_ours, part_of, results
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.times import TimeReader, moment_text
from streameval.registry.metrics import size_key
from streameval.report import ModelReports, Report
from streameval.slicing.panes import Panes, PaneStates
from streameval.slicing.sliced_report import copied
from streameval.slicing.sliding import merges, windows_of

Duration = str | float | timedelta
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Windowed(Evaluator):
    """The template's result over windows of time, with events in any order. Threads may share it.

    >>> from streameval import BinaryEvaluator
    >>> hourly = Windowed(BinaryEvaluator(), size="1h", keep="7d")
    >>> hourly.update([0, 1, 1], [0.2, 0.9, 0.1], time=[10, 3599, 3600])
    >>> [(start.hour, result["accuracy"]) for start, end, result in hourly.history()]
    [(0, 1.0), (1, 0.0)]

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        size: A window's length: seconds, a timedelta, or text such as "1h". With a `timezone`, also "1mo"
            or "1y".
        keep: A pane is evicted once its end is this long before the newest event. None keeps them all.
        step: A pane's length, by which windows slide. It divides `size`, which is the default.
        max_future: A time further ahead of the clock than this is refused. None allows any.
        naive_timezone: The zone of datetimes that have none, such as "UTC". It defaults to `timezone`.
        timezone: Panes follow its days, weeks from Monday, and months. By default they count from 1970.
    """

    _wrapper_role = "windows"
    _engine: Engine[Panes]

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
    ) -> None:
        length = times.length("size", size)
        stride = length if step is None else times.length("step", step)
        kept = None if keep is None else times.at_most(times.length("keep", keep, may_be_zero=True))
        ahead = None if max_future is None else times.duration("max_future", max_future, may_be_zero=True)
        template = checked_template(template, "Windowed", "time")
        zones = times.zone_name(naive_timezone), times.zone_name(timezone, "timezone")
        task = Panes(task_of(template), length, kept, stride, ahead, *zones)
        if type(length) is not type(stride) or times.units(length) % times.units(stride):
            whole = length if isinstance(length, str) else f"{length:g} s"
            raise settings.refusal("step", step, f"a step that divides the size, which is {whole}")
        if isinstance(length, str) and timezone is None:
            problem = "Calendar months need a time zone.\nPass one, such as "
            raise InputError(Sentence(problem, Setting("timezone", "UTC"), "."))
        if not task.schema.merges:
            raise InputError("The template does not merge, so it cannot make a window.\nUse an evaluator.")
        super().__init__(task, template=template)

    @property
    def dropped(self) -> int:
        """The rows of evicted panes, and those that came too late."""
        return int(read(self).dropped)

    def update(self, *batch: Any, time: Any = None, **named: Any) -> None:
        """The template's `update`. `time` is epoch seconds or a datetime, per row or for all. None is now."""
        engine = self._engine
        if time is None:
            time = times.now()
        # The commonest event, inline, as in `scores.update`: the general way takes eight calls.
        if len(batch) == 2 and (type(time) is float or type(time) is int):
            label, score = batch
            events, span = engine.events, engine.now.constraints.latest
            if (
                type(score) is float
                and type(label) is int
                and engine.low < score < engine.high
                and 0 <= label <= 1
                and span.start <= time < span.end
                and len(events) < engine.most_events
            ):
                if (known := span.slices) is None:
                    if not named:
                        events += label, score, 1.0, span.tick
                        return
                elif len(named) == 1:
                    try:
                        if type(by := named["by"]) is dict:
                            for name in by:
                                known = known[name][by[name]]
                            events += label, score, 1.0, known[None], span.tick
                            return
                    except (KeyError, TypeError):
                        pass
        engine.update((engine.reader.inner.bind(batch, named), time))

    def window(self, at: Any = None) -> Any:
        """The accumulator of the last window that closed by `at`, which is now by default. It is a copy."""
        return _window(self, read(self), at)[0]

    def between(self, start: Any, end: Any) -> Any:
        """The accumulator of the rows from `start` up to `end`, which are edges of panes. It is a copy.

        None leaves that end open. A time without a zone is in `timezone`.
        """
        task, state = self._engine.task, read(self)
        return _part_between(self, state, *span_of(task, state, start, end))

    def compute(self, at: Any = None, **named: Any) -> Any:
        """The template's `compute` for `window(at)`. A report gains the key `dropped`."""
        window, evicted = _window(self, state := read(self), at)
        result = window.compute(**named)
        overall = getattr(result, "overall", result)
        for report in overall.values() if isinstance(overall, ModelReports) else [overall]:
            if not isinstance(report, Report):  # A user's result may be anything.
                continue
            report["dropped"] = state.dropped
            if evicted:
                report.notes.append("This window is empty because it reaches into evicted time. Raise keep.")
            elif state.rows and (size := size_key(report)) and not report[size]:
                report.notes.append("This is the last window that has closed. history() has the others.")
        return result

    def history(self, **named: Any) -> list[tuple[datetime, datetime, Any]]:
        """`(start, end, result)` for every window that holds rows, open ones too, oldest first."""
        return history(self, named)

    def step(self, *batch: Any, time: Any = None, **named: Any) -> Any:
        """`update`, and return that batch's own result, whatever its times."""
        result = part_of(self, self._engine.task.inner.empty, notes=()).step(*batch, **named)
        self.update(*batch, time=time, **named)
        return result


def history(windowed: Windowed, named: dict[str, Any]) -> list[tuple[datetime, datetime, Any]]:
    task, state = engine_of(windowed).task, read(windowed)
    if task.span == 1:
        pairs = zip(state.panes.numbers, results(windowed, state.panes, named), strict=True)
        return [
            (*_times(task, index), annotate(result, _window_notes(windowed, index)))
            for index, result in pairs
        ]
    found: list[tuple[datetime, datetime, Any]] = []
    is_ours, last = computes_as_ours(settings_of(windowed)["template"]), None
    for start, merged in _windows(task, state):
        if is_ours and merged is last:
            result = copied(found[-1][2])
        else:
            result = part_of(windowed, merged, _window_notes(windowed, start)).compute(**named)
        found.append((*_times(task, start), result))
        last = merged
    return found


def each_window(windowed: Windowed) -> Iterator[tuple[datetime, datetime, Any]]:
    task = engine_of(windowed).task
    return (
        (*_times(task, start), part_of(windowed, merged, _window_notes(windowed, start)))
        for start, merged in _windows(task, read(windowed))
    )


def _window_notes(windowed: Windowed, start: int) -> tuple[Note, ...]:
    engine = engine_of(windowed)
    return engine.notes and notes_between(engine.notes, start, start + engine.task.span)


def _windows(task: Panes, state: PaneStates) -> Iterator[tuple[int, Any]]:
    starts, spans = windows_of(list(state.panes.numbers), task.span, state.first)
    return zip(starts, merges(task.inner, state.panes.states(), spans), strict=True)


def _times(task: Panes, start: int) -> tuple[datetime, datetime]:
    return task.grid.local(start), task.grid.local(start + task.span)


def with_panes(empty: Windowed, states: dict[int, Any], row_counts: dict[int, int]) -> Windowed:
    """Return an accumulator like `empty` that holds these states of its template, by pane number."""
    return holding(empty, PaneStates(StateTable.of(engine_of(empty).task.inner, sorted, states), row_counts))


def all_panes(windowed: Windowed) -> Any:
    return _part_between(windowed, read(windowed), -math.inf, math.inf)


def _window(windowed: Windowed, state: PaneStates, at: Any) -> tuple[Any, bool]:
    """Also whether it reaches into evicted time."""
    task: Panes = engine_of(windowed).task
    end = task.grid.index(tick_of(task, "at", at))
    if end - task.span < state.first:
        return part_of(windowed, task.inner.empty, notes=()), True
    return _part_between(windowed, state, end - task.span, end), False


def _part_between(windowed: Windowed, state: PaneStates, start: float, end: float) -> Any:
    """Return an accumulator with the rows and the notes of the panes from `start` up to `end`."""
    indexes = list(state.panes.numbers)
    merged = state.panes.merge_of(bisect_left(indexes, start), bisect_left(indexes, end))
    return part_of(windowed, merged, notes_between(engine_of(windowed).notes, start, end))


def tick_of(task: Panes, name: str, time: Any) -> int:
    """Panes without a zone count from midnight in UTC, so that is where a bare date begins."""
    zone = task.timezone or task.naive_timezone or ("UTC" if _DATE.fullmatch(str(time)) else None)
    if (ticks := TimeReader(None, zone).read(time, name)).ndim:
        raise settings.refusal(name, time, "one time")
    return int(ticks)


def edge_of(task: Panes, name: str, time: Any) -> int:
    """The pane that begins at this time."""
    if task.grid.start(index := task.grid.index(tick := tick_of(task, name, time))) != tick:
        before, after = (moment_text(task.grid.local(own)) for own in (index, index + 1))
        raise InputError(
            f"{name} is {show(str(time))}, inside the pane from {before} to {after}.\n"
            "A pane cannot be cut. Pass one of its ends, or evaluate with shorter panes."
        )
    return index


def span_of(task: Panes, state: PaneStates, start: Any, end: Any, of: str = "") -> tuple[int, int]:
    """The first pane between two times, and the one after the last. `of` says whose they are."""
    first = None if start is None else edge_of(task, f"{of}start", start)
    stop = None if end is None else edge_of(task, f"{of}end", end)
    if first is not None and stop is not None and stop < first:
        raise InputError(
            f"{of}end is {show(str(end))}, which is before the start.\nPass the earlier time first."
        )
    # With an open start, it is the last pane that must still be there.
    needed = first if first is not None or stop is None else stop - 1
    if state.dropped and needed is not None and needed < state.first:
        raise InputError(
            f"The rows before {moment_text(task.grid.local(state.first))} were evicted.\n"
            "Pass later times, or raise keep."
        )
    first = next(iter(state.panes.numbers), 0) if first is None else first
    stop = next(reversed(state.panes.numbers), first - 1) + 1 if stop is None else stop
    return min(first, stop), stop
