"""`Timeline` gives the states of all rows and of each slice by pane, however the wrappers are nested."""

import calendar
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from streameval._text import show
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.evaluator import Evaluator, engine_of, read_state
from streameval.core.table import StateTable, Table
from streameval.core.task import AnyTask, TaskState
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey
from streameval.slicing.grid import panes_in
from streameval.slicing.panes import PaneStates, WindowedTask
from streameval.slicing.slice_names import sort_slices
from streameval.slicing.slices import SlicedTask, SliceStates
from streameval.slicing.windowed import pane_range_between, pane_starting_at, read_tick

ALL_ROWS: SliceKey = None, None  # The key under which all rows are treated as one more slice.
REFERENCE_FORMS = 'a pair (start, end), or a length such as "7d" for the first seven days'


class SliceTables(NamedTuple):
    """The state of all rows and the states of their slices, both as tables so that they are read alike."""

    overall: Table  # Its only key is ALL_ROWS.
    slices: Table


@dataclass(frozen=True)
class Timeline:
    """The panes of a windowed accumulator at one moment, which rows that arrive later do not change.

    In its methods, `start` and `stop` are indexes of panes, and `stop` is excluded.
    """

    template: Accumulator  # The accumulator inside the `Windowed` and any `Sliced`.
    task: WindowedTask
    state: PaneStates
    panes: dict[int, SliceTables]

    def between(self, start: float, stop: float) -> list[SliceTables]:
        """Return the tables of each pane in a range, or of one empty pane if the range has none."""
        panes = [tables for index, tables in self.panes.items() if start <= index < stop]
        return panes or [as_tables(self.template, self.task.inner.empty)]

    def accumulator_between(self, start: float, stop: float | None) -> Any:
        """Return an accumulator of all the rows in a range of panes. A `stop` of None leaves the end open."""
        first, *rest = (tables.overall for tables in self.between(start, math.inf if stop is None else stop))
        return accumulator_of(self.template, first.merged(rest, within_limits=False).state(ALL_ROWS))

    def row_count(self, start: int, stop: int) -> int:
        """Return the number of rows in a range of panes."""
        return sum(count for index, count in self.state.row_counts.items() if start <= index < stop)

    def period_text(self, start: int, stop: int) -> str:
        """Describe the period of a range of panes, for a message."""
        return times.period_text(self.task.grid.start_datetime(start), self.task.grid.start_datetime(stop))

    def reference_range(self, reference: Any) -> tuple[int, int]:
        """Return the range of panes for a reference period: two times, "start..end", or a length."""
        if isinstance(reference, str) and ".." in reference:
            reference = [*map(str.strip, reference.split(".."))]
        elif not isinstance(reference, tuple | list):
            if self.state.dropped:
                raise InputError("The first windows were evicted.\nPass the reference's start and end.")
            start = next(iter(self.state.panes.positions), 0)
            return start, pane_after_reference(self.task, start, reference)
        if len(reference) != 2 or reference[1] is None:
            raise settings.setting_error("reference", reference, REFERENCE_FORMS)
        return pane_range_between(self.task, self.state, reference[0], reference[1], of="The reference's ")

    def closed_stop(self, at: Any) -> int | None:
        """Return the `stop` of the panes that have closed by the time `at`, and so may be tested.

        If `at` is None, stop after the last closed pane that has rows, or return None if there is none.
        """
        current = self.task.grid.index(read_tick(self.task, "at", None))
        if at is None:
            return max((index + 1 for index in self.panes if index < current), default=None)
        stop = self.task.grid.index(read_tick(self.task, "at", at))
        if stop > current and current in self.state.row_counts:
            raise InputError(
                f"at is {show(str(at))}, and a window that still grows gives false alarms.\n"
                "Leave out at, or pass an earlier time."
            )
        return stop


def pane_after_reference(task: WindowedTask, first: int, reference: Any) -> int:
    """Return the pane that follows a reference period, given the period's first pane and its length."""
    try:
        length = times.parse_length("reference", reference)
    except InputError:
        raise settings.setting_error("reference", reference, REFERENCE_FORMS) from None
    if (pane_count := panes_in(length, task.step)) is not None:
        return first + pane_count
    if isinstance(length, str) and task.grid.zone is not None:  # The length is in months, and panes are not.
        start = task.grid.start_datetime(first)
        year, month = divmod(start.year * 12 + start.month - 1 + times.ticks_or_months(length), 12)
        day = min(start.day, calendar.monthrange(year, month + 1)[1])
        return pane_starting_at(task, "The reference's end", start.replace(year, month + 1, day, tzinfo=None))
    expected = f"a whole number of panes, which are {times.length_text(task.step)} long"
    raise settings.setting_error("reference", reference, expected)


def timeline_of(accumulator: object) -> Timeline | None:
    """Return the timeline of an accumulator's rows so far, or None if it has no windows."""
    if not isinstance(accumulator, Evaluator):
        return None
    task, template = engine_of(accumulator).task, _innermost_template(accumulator)
    if isinstance(task, WindowedTask):
        state = read_state(accumulator)
        states_by_pane = dict(state.panes.items())
    elif isinstance(task, SlicedTask) and isinstance(task.inner, WindowedTask):
        task, sliced_state = task.inner, read_state(accumulator)
        state, states_by_pane = sliced_state.overall, _regroup_by_pane(task.inner, sliced_state)
    else:
        return None
    panes = {index: as_tables(template, pane) for index, pane in states_by_pane.items()}
    return Timeline(template, task, state, panes)


def template_and_tables(accumulator: Evaluator) -> tuple[Accumulator, list[SliceTables]]:
    """Return the innermost template, and the tables of each pane. Without windows there is one entry."""
    if (timeline := timeline_of(accumulator)) is not None:
        return timeline.template, timeline.between(-math.inf, math.inf)
    template = _innermost_template(accumulator)
    return template, [as_tables(template, read_state(accumulator))]


def _regroup_by_pane(inner: AnyTask, state: SliceStates) -> dict[int, SliceStates]:
    """Turn the state of a `Sliced(Windowed(...))`, with panes in each slice, into slices in each pane."""
    slices_by_pane: dict[int, dict[SliceKey, TaskState]] = defaultdict(dict)
    for key, slice_state in state.slices.items():
        for index, pane in slice_state.panes.items():
            slices_by_pane[index][key] = pane
    # A quiet slice keeps panes that the overall state has evicted, and those are left out.
    return {
        index: SliceStates(overall, StateTable.of(inner, sort_slices, slices_by_pane[index]))
        for index, overall in state.overall.panes.items()
    }


def as_tables(template: Accumulator, state: TaskState) -> SliceTables:
    """Return the tables for a state of the template, or of a `Sliced` around it."""
    task = task_of(template)
    overall, slices = state if isinstance(state, SliceStates) else (state, StateTable(task, sort_slices))
    return SliceTables(StateTable.of(task, list, {ALL_ROWS: overall}), slices)


def _innermost_template(evaluator: Evaluator) -> Accumulator:
    """Return the template inside any `Sliced` and `Windowed`, or the evaluator itself if it is neither."""
    task, template = engine_of(evaluator).task, evaluator
    while isinstance(task, WindowedTask | SlicedTask):
        task, template = task.inner, settings_of(template)["template"]
    return template
