"""The states of all rows and of each slice in any span of panes, whichever way the wrappers are nested."""

import calendar
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from streameval._text import show
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.evaluator import Evaluator, engine_of, read
from streameval.core.table import StateTable, Table
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey
from streameval.slicing.panes import Panes, PaneStates
from streameval.slicing.slice_names import in_order
from streameval.slicing.slices import Slices, SliceStates
from streameval.slicing.windowed import edge_of, span_of, tick_of

ALL_ROWS: SliceKey = None, None
A_REFERENCE = 'a pair (start, end), or a length such as "7d" for the first seven days'


class Cells(NamedTuple):
    whole: Table  # Its one key is ALL_ROWS.
    slices: Table


@dataclass(frozen=True)
class Timeline:
    """One snapshot, so that rows which arrive meanwhile change nothing."""

    template: Accumulator  # The innermost.
    task: Panes
    state: PaneStates
    panes: dict[int, Cells]

    def between(self, start: float, stop: float) -> list[Cells]:
        """The panes there, or an empty one."""
        found = [own for index, own in self.panes.items() if start <= index < stop]
        return found or [_cells(self.template, self.task.inner.empty)]

    def whole(self, start: float, stop: float | None) -> Any:
        """The accumulator of all the rows there."""
        first, *rest = (own.whole for own in self.between(start, math.inf if stop is None else stop))
        return accumulator_of(self.template, first.merged(rest, within_limits=False).state(ALL_ROWS))

    def rows(self, start: int, stop: int) -> int:
        return sum(rows for index, rows in self.state.rows.items() if start <= index < stop)

    def text(self, start: int, stop: int) -> str:
        return times.period_text(self.task.grid.local(start), self.task.grid.local(stop))

    def reference(self, given: Any) -> tuple[int, int]:
        """Its first pane, and the one after its last."""
        if isinstance(given, str) and ".." in given:
            given = [*map(str.strip, given.split(".."))]
        elif not isinstance(given, tuple | list):
            if self.state.dropped:
                raise InputError("The first windows were evicted.\nPass the reference's start and end.")
            first = next(iter(self.state.panes.numbers), 0)
            return first, after(self.task, first, given)
        if len(given) != 2 or given[1] is None:
            raise settings.refusal("reference", given, A_REFERENCE)
        return span_of(self.task, self.state, given[0], given[1], of="The reference's ")

    def closed_by(self, at: Any) -> int | None:
        """The pane after the last that may be tested, if any has closed."""
        growing = self.task.grid.index(tick_of(self.task, "at", None))
        if at is None:
            return next((index + 1 for index in reversed(self.state.panes.numbers) if index < growing), None)
        if (
            stop := self.task.grid.index(tick_of(self.task, "at", at))
        ) > growing and growing in self.state.rows:
            raise InputError(
                f"at is {show(str(at))}, and a window that still grows gives false alarms.\n"
                "Leave out at, or pass an earlier time."
            )
        return stop


def after(task: Panes, first: int, reference: Any) -> int:
    """The pane that follows a reference of this length."""
    try:
        length = times.length("reference", reference)
    except InputError:
        raise settings.refusal("reference", reference, A_REFERENCE) from None
    if type(length) is type(task.step) and not times.units(length) % times.units(task.step):
        return first + times.units(length) // times.units(task.step)
    if isinstance(length, str) and task.grid.zone is not None:
        start = task.grid.local(first)
        year, month = divmod(start.year * 12 + start.month - 1 + times.units(length), 12)
        day = min(start.day, calendar.monthrange(year, month + 1)[1])
        return edge_of(task, "The reference's end", start.replace(year, month + 1, day, tzinfo=None))
    pane = times.length_text(task.step)
    raise settings.refusal("reference", reference, f"a whole number of panes, which are {pane} long")


def timeline_of(accumulator: Any) -> Timeline | None:
    if not isinstance(accumulator, Evaluator):
        return None
    task, template = engine_of(accumulator).task, _innermost(accumulator)
    if isinstance(task, Panes):
        panes = _by_key((state := read(accumulator)).panes)
    elif isinstance(task, Slices) and isinstance(task := task.inner, Panes):
        state, slices = read(accumulator)
        by_pane: dict[int, dict[SliceKey, Any]] = {index: {} for index in state.panes.numbers}
        for key, own in _by_key(slices).items():
            for index, pane in _by_key(own.panes).items():
                by_pane.get(index, {})[key] = pane  # A quiet slice keeps panes that all rows have evicted.
        panes = {
            index: SliceStates(own, StateTable.of(task.inner, in_order, by_pane[index]))
            for index, own in _by_key(state.panes).items()
        }
    else:
        return None
    return Timeline(template, task, state, {index: _cells(template, own) for index, own in panes.items()})


def held(accumulator: Evaluator) -> tuple[Accumulator, list[Cells]]:
    """The innermost template, and all the rows that there still are."""
    if (timeline := timeline_of(accumulator)) is not None:
        return timeline.template, timeline.between(-math.inf, math.inf)
    return (template := _innermost(accumulator)), [_cells(template, read(accumulator))]


def _cells(template: Accumulator, state: Any) -> Cells:
    task = task_of(template)
    whole, slices = state if isinstance(state, SliceStates) else (state, StateTable(task, in_order))
    return Cells(StateTable.of(task, list, {ALL_ROWS: whole}), slices)


def _by_key(table: Table) -> dict[Any, Any]:
    return dict(zip(table.numbers, table.states(), strict=True))


def _innermost(accumulator: Any) -> Any:
    task = engine_of(accumulator).task
    while isinstance(task, Panes | Slices):
        task, accumulator = task.inner, settings_of(accumulator)["template"]
    return accumulator
