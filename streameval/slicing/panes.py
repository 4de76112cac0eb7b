"""`WindowedTask` is the task behind `Windowed`. It keeps one state for each pane.

A *pane* is a stretch of time that is one `step` long, and a window is a run of panes. Times are in *ticks*,
which are microseconds since 1970.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._layered_dict import LayeredDict
from streameval._sentences import POS_LABEL, Sentence
from streameval._text import show_all
from streameval._types import Array, Label, State
from streameval.core.table import Table
from streameval.core.task import TaskConstraints
from streameval.errors import Error, InputError, MergeError, expect
from streameval.inputs import times
from streameval.inputs.arrays import pack_numbers
from streameval.inputs.calls import PackedCall
from streameval.inputs.reader import Reader
from streameval.inputs.rows import ABSENT, MARKS, SAME_EXAMPLE, WEIGHTS, Categorical, Rows
from streameval.inputs.schema import Argument, Role
from streameval.inputs.times import GIVE_OR_SET_A_ZONE, SECOND, TimeReader
from streameval.inputs.units import all_or_no_units
from streameval.slicing.grid import PaneGrid, make_grid
from streameval.slicing.groups import GroupingTask, split_stored_entries
from streameval.slicing.slices import EventCache, SliceConstraints

_TIME = "time"
_BEFORE_ALL_PANES = -(2**62)  # This is lower than any index or tick, and it appears in saved state.


class PaneStates(NamedTuple):
    """The state of a `WindowedTask`: the inner task's state for each pane that has not been evicted."""

    panes: Table  # The keys are the panes' indexes in the grid.
    row_counts: dict[int, int]  # The number of rows in each pane.
    first_kept: int = _BEFORE_ALL_PANES  # The panes before this index are evicted.
    dropped: int = 0  # The number of rows that were evicted or came too late.


@dataclass(frozen=True, slots=True)
class LatestPane:
    """The newest pane of the last batch, where the next single event most likely falls.

    A time from `start` up to `end`, in seconds, is valid, falls in this pane and evicts nothing.
    """

    start: float = 0
    end: float = 0
    tick: int = 0  # The pane's start, which is recorded as the time of such an event.
    constraints: TaskConstraints = None  # The inner task's constraints for this pane.
    event_cache: EventCache | None = None  # `constraints.event_cache`, if the pane has slices.


class PaneConstraints(NamedTuple):
    """The facts about the panes so far, against which `WindowedTask` validates new rows."""

    first_kept: int
    table: Table  # The panes of the state, which lacks the buffered rows.
    buffered: LayeredDict[int, TaskConstraints]  # The constraints of each pane that has buffered rows.
    negatives: dict[Label, int]  # The label beside pos_label, or each member's, and its newest pane.
    has_units: bool | None  # Whether the rows came with `unit`. None allows either.
    buffered_pane_count: int = 0
    buffer_bytes_per_pane: int = 0  # The largest buffer that any of those panes asks for.
    latest: LatestPane = LatestPane()


class WindowedReader(Reader):
    """A reader that adds a column of times to the rows of the inner task's reader."""

    def __init__(self, task: "WindowedTask") -> None:
        self.inner, self._grid, self._keep_ticks = task.inner.reader, task.grid, task.keep_ticks
        self._times = TimeReader(task.max_future, task.naive_timezone or task.timezone, GIVE_OR_SET_A_ZONE)
        self.schema = task.inner.schema.with_argument(
            _TIME, Argument(Role.TIME, required=False), times=self._times, keep=task.keep
        )
        self.event_size, self.event_score_range = self.inner.event_size + 1, self.inner.event_score_range

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> PackedCall:
        time = named.pop(_TIME, None)
        return self.inner.bind(batch, named), times.now() if time is None else time

    def read(self, call: PackedCall) -> Rows:
        inner_call, time = call
        return self._with_times(self._times.read(time), self.inner.read(inner_call))

    def read_lists(
        self, relevant: Any, ranked: Any, sample_weight: Any, time: Any = None, **named: Any
    ) -> Rows:
        ticks = self._times.read(times.now() if time is None else time)
        return self._with_times(ticks, self.inner.read_lists(relevant, ranked, sample_weight, **named))

    def _with_times(self, ticks: Array, rows: Rows) -> Rows:
        columns = {_TIME: rows.broadcast("time", ticks)}
        if rows.shape and rows.size > rows.shape[0]:
            # One entry of the batch, such as an image, became many rows. Only its first row is counted.
            is_later_row = np.arange(rows.size) % (rows.size // rows.shape[0]) > 0
            columns[MARKS] = rows.columns.get(MARKS, 0) | is_later_row * np.uint8(SAME_EXAMPLE)
        return rows.with_columns(columns)

    def as_event(self, constraints: PaneConstraints, call: PackedCall) -> tuple[object, ...] | None:
        inner_call, time = call
        latest = constraints.latest
        tick: int | None
        if (type(time) is float or type(time) is int) and latest.start <= time < latest.end:
            tick, pane_constraints = latest.tick, latest.constraints
        else:
            if (tick := self._times.read_scalar(time)) is None:
                return None
            # An event may not change the constraints, so it must fall in a buffered pane and evict nothing.
            index = self._grid.index(tick)
            if index < constraints.first_kept or tick >= self._next_eviction_tick(constraints.first_kept):
                return None
            if (pane_constraints := constraints.buffered.get(index)) is None:
                return None
        event = self.inner.as_event(pane_constraints, inner_call)
        return event + (tick,) if event else None  # noqa: RUF005 (concatenation is faster)

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        *inner_events, ticks = events
        return self.inner.read_events(inner_events).with_columns({_TIME: pack_numbers(ticks, "q")})

    def latest_pane(self, index: int, first_kept: int, pane_constraints: TaskConstraints) -> LatestPane:
        """Return what a single event needs in order to go into this pane with almost no checks."""
        tick = self._grid.start(index)
        end_tick = min(self._grid.start(index + 1), self._next_eviction_tick(first_kept))
        start = max(tick / SECOND, times.EARLIEST + 1.0)
        end = min(end_tick / SECOND, self._times.latest_allowed())
        event_cache = pane_constraints.event_cache if type(pane_constraints) is SliceConstraints else None
        return LatestPane(start, end, tick, pane_constraints, event_cache)

    def _next_eviction_tick(self, first_kept: int) -> float:
        """Return the earliest time at which an event would raise `first_kept`."""
        if self._keep_ticks is None:
            return math.inf
        if first_kept == _BEFORE_ALL_PANES:
            return _BEFORE_ALL_PANES
        return self._grid.start(first_kept + 1) + self._keep_ticks


@dataclass(frozen=True)
class WindowedTask(GroupingTask[PaneStates]):
    """A task that runs an inner task on each pane of time, and evicts old panes.

    See `Windowed` for the settings. Here a length is in seconds, or is text for calendar months.
    """

    size: float | str
    keep: float | None
    step: float | str
    max_future: float | None
    naive_timezone: str | None
    timezone: str | None
    week_start: str

    @property
    def validates_each_group(self) -> bool:
        return True  # Inside a `Sliced`, each slice evicts panes by the newest event of that slice.

    @cached
    def grid(self) -> PaneGrid:
        """The boundaries in time between the panes."""
        return make_grid(self.size, self.step, self.timezone, self.week_start)

    @cached
    def keep_ticks(self) -> int | None:
        """The `keep` setting in ticks, or None if panes are never evicted."""
        return None if self.keep is None else round(self.keep * SECOND)

    @cached
    def panes_per_window(self) -> int:
        return times.ticks_or_months(self.size) // times.ticks_or_months(self.step)

    @cached
    def reader(self) -> WindowedReader:
        return WindowedReader(self)

    @cached
    def empty(self) -> PaneStates:
        return PaneStates(self.inner.table(sorted), {})

    def constraints(self, state: PaneStates) -> PaneConstraints:
        panes, has_units = state.panes, None
        if self.schema.resamples and panes.positions:
            has_units = self.inner.has_units(panes.constraints(next(reversed(panes.positions))))
        return PaneConstraints(
            state.first_kept, panes, LayeredDict(), self._newest_negatives(panes), has_units
        )

    def pane_constraints(self, constraints: PaneConstraints, index: int) -> TaskConstraints:
        """Return the inner task's constraints for one pane. An evicted pane has those of an empty state."""
        if index < constraints.first_kept:
            return self.inner.constraints(self.inner.empty)
        buffered = constraints.buffered.get(index)
        return constraints.table.constraints(index) if buffered is None else buffered

    def validate(self, constraints: PaneConstraints, rows: Rows) -> PaneConstraints:
        indexes, inner_rows = self._split_off_pane_indexes(rows)
        if not rows.size:
            self.inner.validate(self.inner.constraints(self.inner.empty), inner_rows)
            return constraints
        if len(indexes.values) > 1:
            inner_rows = inner_rows.with_positions()
        groups = (
            (index, self.pane_constraints(constraints, index), pane_rows)
            for index, pane_rows in inner_rows.split(indexes)
        )
        changed = self._validate_groups(groups)
        first_kept = max(constraints.first_kept, self._first_kept_after(rows))
        new_negatives = [
            {label: index} for index, pane in changed.items() for label in self.inner.negative_labels(pane)
        ]
        has_units = [constraints.has_units, *map(self.inner.has_units, changed.values())]
        new_panes = constraints.buffered.missing_keys(changed)
        wanted_bytes = max(map(self.inner.buffer_limit_per_group, changed.values()))
        newest = max(changed)
        return PaneConstraints(
            first_kept=first_kept,
            table=constraints.table,
            buffered=constraints.buffered.updated(changed),
            negatives=self._merge_negatives([constraints.negatives, *new_negatives], first_kept, InputError),
            has_units=all_or_no_units(has_units, InputError),
            buffered_pane_count=constraints.buffered_pane_count + len(new_panes),
            buffer_bytes_per_pane=max(constraints.buffer_bytes_per_pane, wanted_bytes),
            latest=self.reader.latest_pane(newest, first_kept, changed[newest]),
        )

    def negative_labels(self, constraints: PaneConstraints) -> tuple[Label, ...]:
        return tuple(constraints.negatives)

    def buffer_limit_per_group(self, constraints: PaneConstraints) -> int:
        pane_count = constraints.buffered_pane_count
        if self.keep is not None:
            pane_count = min(pane_count, 1 + int(self.keep / times.max_seconds(self.step)))
        return pane_count * constraints.buffer_bytes_per_pane

    def update(
        self, state: PaneStates, rows: Rows, constraints: PaneConstraints, *, may_spill: bool
    ) -> PaneStates:
        indexes, inner_rows = self._split_off_pane_indexes(rows)
        first_kept = constraints.first_kept
        state = _evict_before(state, first_kept)
        codes = indexes.codes
        if MARKS in inner_rows.columns:  # Count only the first row of each example.
            codes = codes[(inner_rows.columns[MARKS] & SAME_EXAMPLE) == 0]
        new_row_counts = np.bincount(codes, minlength=len(indexes.values)).tolist()
        row_counts, dropped = dict(state.row_counts), state.dropped
        for code in indexes.used_codes():
            if (index := indexes.values[code]) < first_kept:
                dropped += new_row_counts[code]
            else:
                row_counts[index] = row_counts.get(index, 0) + new_row_counts[code]
        if indexes.values and indexes.values[0] < first_kept:  # The values ascend, so some rows are too late.
            kept = Categorical.of([ABSENT if index < first_kept else index for index in indexes.values])
            indexes = kept[indexes.codes]
        constraints_of = partial(self.pane_constraints, constraints)
        panes = state.panes.updated([indexes], inner_rows, constraints_of, may_spill)
        return PaneStates(panes, row_counts, first_kept, dropped)

    def merge(self, states: Sequence[PaneStates], *, within_limits: bool) -> PaneStates:
        first_kept = max(state.first_kept for state in states)
        states = [_evict_before(state, first_kept) for state in states]
        all_constraints = [*map(self.constraints, states)]
        self._merge_negatives(
            [constraints.negatives for constraints in all_constraints], first_kept, MergeError
        )
        all_or_no_units([constraints.has_units for constraints in all_constraints], MergeError)
        ours, *others = (state.panes for state in states)
        panes = ours.merged(others, within_limits=within_limits)
        row_counts = {
            index: sum(state.row_counts.get(index, 0) for state in states) for index in panes.positions
        }
        return PaneStates(panes, row_counts, first_kept, sum(state.dropped for state in states))

    def dump(self, state: PaneStates) -> State:
        entries = ([index, state.row_counts[index]] for index in state.panes.positions)
        return {"first": state.first_kept, "dropped": state.dropped, **state.panes.dump("panes", entries)}

    def restore(self, stored: State) -> PaneStates:
        first_kept, dropped = stored["first"], stored["dropped"]
        expect(type(first_kept) is type(dropped) is int and dropped >= 0, "its tallies are malformed")
        entries, states = split_stored_entries(stored["panes"])
        row_counts = {
            index: count
            for index, count in entries
            if type(index) is type(count) is int and index >= first_kept and count > 0
        }
        expect(len(row_counts) == len(entries), "a pane is malformed")
        extremes = {min(row_counts, default=first_kept), max(row_counts, default=first_kept), first_kept}
        for index in extremes - {_BEFORE_ALL_PANES}:
            self.grid.start_datetime(index)  # An absurd index should overflow now, and not in a later read.
        panes = self.empty.panes.restored(list(row_counts), states, stored.get("sheets", []))
        return PaneStates(panes, row_counts, first_kept, dropped)

    def nbytes(self, state: PaneStates) -> int:
        return state.panes.nbytes

    def _split_off_pane_indexes(self, rows: Rows) -> tuple[Categorical, Rows]:
        """Return the index of each row's pane, and the rows for the inner task."""
        return Categorical.of_integers(self.grid.indexes(rows.columns[_TIME])), rows.without([_TIME])

    def _first_kept_after(self, rows: Rows) -> int:
        """Return the first pane that these rows do not evict. A row of weight 0 evicts nothing."""
        if self.keep_ticks is None:
            return _BEFORE_ALL_PANES
        ticks = rows.columns[_TIME]
        if WEIGHTS in rows.columns:
            ticks = ticks[rows.columns[WEIGHTS] != 0]
        return self.grid.index(int(ticks.max()) - self.keep_ticks) if len(ticks) else _BEFORE_ALL_PANES

    def _newest_negatives(self, panes: Table) -> dict[Label, int]:
        """Return each negative label that was learned, with the newest pane that has it."""
        wanted = sum(schema.learns_negative for schema in self.schema.members.values() or [self.schema])
        newest: dict[Label, int] = {}
        for index in reversed(panes.positions):
            if len(newest) >= wanted:
                break
            for label in self.inner.negative_labels(panes.constraints(index)):
                newest.setdefault(label, index)
        return newest

    def _merge_negatives(
        self, all_negatives: list[dict[Label, int]], first_kept: int, error: type[Error]
    ) -> dict[Label, int]:
        """Return each negative label with the newest pane that has it, unless that pane is evicted.

        Raise `error` if one evaluator has two such labels, since their panes could never make one window.
        """
        newest: dict[Label, int] = {}
        for negatives in all_negatives:
            for label, index in negatives.items():
                newest[label] = max(index, newest.get(label, index))
        for prefix in [f"{member}/" for member in self.schema.members] or [""]:
            if len(labels := [label for label in newest if str(label).startswith(prefix)]) > 1:
                raise error(
                    Sentence("Beside ", POS_LABEL, f", y_true would hold {show_all(labels)}.\n")
                    + "Two classes are expected. Check their spelling, or drop the other rows."
                )
        return {label: index for label, index in newest.items() if index >= first_kept}


def _evict_before(state: PaneStates, first_kept: int) -> PaneStates:
    """Return the state without the panes before `first_kept`, whose rows then count as dropped."""
    if not (evicted := list(takewhile(lambda index: index < first_kept, state.panes.positions))):
        return state._replace(first_kept=first_kept)
    row_counts = dict(state.row_counts)
    dropped = state.dropped + sum(map(row_counts.pop, evicted))
    return PaneStates(state.panes.without_first(len(evicted)), row_counts, first_kept, dropped)
