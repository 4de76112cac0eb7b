"""`Panes`: the task of one state for each stretch of time."""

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
from streameval._types import Label, State
from streameval.core.table import Table
from streameval.core.task import Task
from streameval.errors import Error, InputError, MergeError, expect
from streameval.inputs import times
from streameval.inputs.arrays import packed
from streameval.inputs.reader import Reader
from streameval.inputs.rows import ABSENT, FOLLOWS, MARKS, WEIGHTS, Categorical, Rows
from streameval.inputs.schema import Argument, Role
from streameval.inputs.times import SECOND, TimeReader
from streameval.inputs.units import all_or_no_units
from streameval.slicing import parts, slices
from streameval.slicing.grid import Grid, grid_of

_TIME = "time"
_BEFORE_ALL = -(2**62)


class PaneStates(NamedTuple):
    panes: Table  # By their number since the epoch.
    rows: dict[int, int]
    first: int = _BEFORE_ALL  # The panes before it are evicted.
    dropped: int = 0


@dataclass(frozen=True, slots=True)
class Span:
    """The seconds in which an event is valid, evicts nothing, and falls in the pane that begins at `tick`."""

    start: float = 0
    end: float = 0
    tick: int = 0
    constraints: Any = None
    slices: Any = None  # If the pane has slices, the memo `plain` of that seen.


class Constraints(NamedTuple):
    first: int
    folded: Table  # The state's panes.
    met: LayeredDict[int, Any]  # The seen of each pane that has rows waiting.
    negatives: dict[Label, int]  # The label beside pos_label, and the newest pane that has it.
    has_units: bool | None
    panes_met: int = 0
    max_buffer_bytes: int = 0  # That of the largest of those.
    latest: Span = Span()  # Where the next event most likely falls.


class PanesReader(Reader):
    def __init__(self, task: "Panes") -> None:
        self.inner, self._grid, self._keep = task.inner.reader, task.grid, task.kept_ticks
        self._times = TimeReader(task.max_future, task.naive_timezone or task.timezone)
        self.schema = task.inner.schema.also(
            _TIME, Argument(Role.TIME, False), times=self._times, keep=task.keep
        )
        self.event_size, self.plain_scores = self.inner.event_size + 1, self.inner.plain_scores

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> Any:
        time = named.pop(_TIME, None)
        return self.inner.bind(batch, named), times.now() if time is None else time

    def read(self, call: Any) -> Rows:
        ticks, rows = self._times.read(call[1]), self.inner.read(call[0])
        columns = {_TIME: rows.spread("time", ticks)}
        if rows.shape and rows.size > rows.shape[0]:
            follows = np.arange(rows.size) % (rows.size // rows.shape[0]) > 0
            columns[MARKS] = rows.columns.get(MARKS, 0) | follows * np.uint8(FOLLOWS)
        return rows.having(columns)

    def event(self, constraints: Constraints, call: Any) -> tuple[Any, ...] | None:
        inner, time = call
        tick: int | None
        tick, own = (span := constraints.latest).tick, span.constraints
        if not ((type(time) is float or type(time) is int) and span.start <= time < span.end):
            if (tick := self._times.plain(time)) is None or (
                index := self._grid.index(tick)
            ) < constraints.first:
                return None
            if tick >= self._evicts_from(constraints.first) or (own := constraints.met.get(index)) is None:
                return None
        return (event := self.inner.event(own, inner)) and event + (tick,)  # noqa: RUF005

    def span(self, index: int, first: int, inner_constraints: Any) -> Span:
        tick = self._grid.start(index)
        end = min(self._grid.start(index + 1), self._evicts_from(first)) / SECOND
        start, end = max(tick / SECOND, times.EARLIEST + 1.0), min(end, self._times.horizon())
        return Span(
            start,
            end,
            tick,
            inner_constraints,
            inner_constraints.plain if type(inner_constraints) is slices.Constraints else None,
        )

    def _evicts_from(self, first: int) -> float:
        if self._keep is None:
            return math.inf
        return _BEFORE_ALL if first == _BEFORE_ALL else self._grid.start(first + 1) + self._keep

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        return self.inner.read_events(events[:-1]).having({_TIME: packed(events[-1], "q")})


@dataclass(frozen=True)
class Panes(Task[PaneStates]):
    """The lengths are in seconds, or calendar months as text."""

    inner: Task[Any]
    size: float | str
    keep: float | None
    step: float | str
    max_future: float | None
    naive_timezone: str | None
    timezone: str | None

    @property
    def refuses_parts(self) -> bool:
        return True  # Each slice evicts by its own newest event.

    @cached
    def grid(self) -> Grid:
        return grid_of(self.size, self.step, self.timezone)

    @cached
    def kept_ticks(self) -> int | None:
        return None if self.keep is None else round(self.keep * SECOND)

    @cached
    def span(self) -> int:
        """The panes in a window."""
        return times.units(self.size) // times.units(self.step)

    @cached
    def reader(self) -> PanesReader:
        return PanesReader(self)

    @cached
    def empty(self) -> PaneStates:
        return PaneStates(self.inner.table(sorted), {})

    def constraints(self, state: PaneStates) -> Constraints:
        newest = next(reversed(state.panes.numbers), None) if self.schema.resamples else None
        has_units = None if newest is None else self.inner.has_units(state.panes.constraints(newest))
        newest_first = reversed(state.panes.numbers) if self.schema.learns_negative else ()
        for index in newest_first:
            for label in self.inner.negatives(state.panes.constraints(index)):
                return Constraints(state.first, state.panes, LayeredDict(), {label: index}, has_units)
        return Constraints(state.first, state.panes, LayeredDict(), {}, has_units)

    def constraints_in(self, constraints: Constraints, index: int) -> Any:
        if index < constraints.first:
            return self.inner.constraints(self.inner.empty)
        own = constraints.met.get(index)
        return constraints.folded.constraints(index) if own is None else own

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        indexes, rest = self._apart(rows)
        if not rows.size:
            self.inner.validate(self.inner.constraints(self.inner.empty), rest)
            return constraints
        pieces = (rest if len(indexes.values) == 1 else rest.placed()).split(indexes)
        met = parts.validated(
            self.inner, ((index, self.constraints_in(constraints, index), own) for index, own in pieces)
        )
        negatives = [{label: index} for index, own in met.items() for label in self.inner.negatives(own)]
        first = max(constraints.first, self._first_after(rows))
        return Constraints(
            first,
            constraints.folded,
            constraints.met.updated(met),
            _one_negative([constraints.negatives, *negatives], first, InputError),
            all_or_no_units([constraints.has_units, *map(self.inner.has_units, met.values())], InputError),
            constraints.panes_met + len(constraints.met.absent(met)),
            max(constraints.max_buffer_bytes, *map(self.inner.buffer_bytes_per_group, met.values())),
            self.reader.span(latest := max(met), first, met[latest]),
        )

    def _apart(self, rows: Rows) -> tuple[Categorical, Rows]:
        return Categorical.of_integers(self.grid.indexes(rows.columns[_TIME])), rows.without([_TIME])

    def _first_after(self, rows: Rows) -> int:
        """The first pane that these events leave. One of weight 0 is no event."""
        if self.kept_ticks is None:
            return _BEFORE_ALL
        ticks = rows.columns[_TIME]
        ticks = ticks[rows.columns[WEIGHTS] != 0] if WEIGHTS in rows.columns else ticks
        return self.grid.index(int(ticks.max()) - self.kept_ticks) if len(ticks) else _BEFORE_ALL

    def negatives(self, constraints: Constraints) -> tuple[Label, ...]:
        return tuple(constraints.negatives)

    def buffer_bytes(self, state: PaneStates, constraints: Constraints) -> int:
        return parts.room_of(self, state, constraints)

    def buffer_bytes_per_group(self, constraints: Constraints) -> int:
        kept = constraints.panes_met if self.keep is None else 1 + int(self.keep / times.at_most(self.step))
        return min(constraints.panes_met, kept) * constraints.max_buffer_bytes

    def max_buffer_bytes(self, held: int) -> int:
        return self.inner.max_buffer_bytes(held)

    def update(
        self, state: PaneStates, rows: Rows, constraints: Constraints, *, may_spill: bool
    ) -> PaneStates:
        (indexes, rest), (panes, counts, first, dropped) = (
            self._apart(rows),
            _evicted(state, constraints.first),
        )
        leading = (
            indexes.codes[rest.columns[MARKS] & FOLLOWS == 0] if MARKS in rest.columns else indexes.codes
        )
        tallies, counts = np.bincount(leading, minlength=len(indexes.values)).tolist(), dict(counts)
        for code in indexes.used_codes():
            if (index := indexes.values[code]) < first:
                dropped += tallies[code]
            else:
                counts[index] = counts.get(index, 0) + tallies[code]
        if indexes.values and indexes.values[0] < first:
            indexes = Categorical.of([ABSENT if index < first else index for index in indexes.values])[
                indexes.codes
            ]
        return PaneStates(
            panes.updated([indexes], rest, partial(self.constraints_in, constraints), may_spill),
            counts,
            first,
            dropped,
        )

    def merge(self, states: Sequence[PaneStates], *, within_limits: bool) -> PaneStates:
        first = max(state.first for state in states)
        kept = [_evicted(state, first) for state in states]
        all_constraints = [*map(self.constraints, kept)]
        _one_negative([constraints.negatives for constraints in all_constraints], first, MergeError)
        all_or_no_units([constraints.has_units for constraints in all_constraints], MergeError)
        panes = kept[0].panes.merged([state.panes for state in kept[1:]], within_limits=within_limits)
        counts = {index: sum(state.rows.get(index, 0) for state in kept) for index in panes.numbers}
        return PaneStates(panes, counts, first, sum(state.dropped for state in kept))

    def dump(self, state: PaneStates) -> State:
        panes = state.panes.dump("panes", ([index, state.rows[index]] for index in state.panes.numbers))
        return {"first": state.first, "dropped": state.dropped, **panes}

    def restore(self, stored: State) -> PaneStates:
        first, dropped = tallies = stored["first"], stored["dropped"]
        expect({*map(type, tallies)} == {int} and dropped >= 0, "its tallies are malformed")
        entries, states = parts.stored_cells(stored["panes"], 2)
        fits = all(
            type(index) is type(rows) is int and index >= first and rows > 0 for index, rows in entries
        )
        counts = {index: rows for index, rows in entries if fits}
        expect(len(counts) == len(entries), "a pane is malformed")
        for index in {min(counts, default=first), max(counts, default=first), first} - {_BEFORE_ALL}:
            self.grid.local(index)  # It overflows now, and not in a later read.
        panes = self.empty.panes.restored(list(counts), states, stored.get("sheets", []))
        return PaneStates(panes, counts, first, dropped)

    def nbytes(self, state: PaneStates) -> int:
        return state.panes.nbytes


def _evicted(state: PaneStates, first: int) -> PaneStates:
    if not (gone := list(takewhile(first.__gt__, state.panes.numbers))):
        return state._replace(first=first)
    counts = dict(state.rows)
    dropped = state.dropped + sum(map(counts.pop, gone))
    return PaneStates(state.panes.without_first(len(gone)), counts, first, dropped)


def _one_negative(found: list[dict[Label, int]], first: int, error: type[Error]) -> dict[Label, int]:
    """Panes with different negative labels could never be merged."""
    newest: dict[Label, int] = {}
    for own in found:
        newest |= {label: max(index, newest.get(label, index)) for label, index in own.items()}
    if len(newest) > 1:
        raise error(
            Sentence("Beside ", POS_LABEL, f", y_true would hold {show_all(list(newest))}.\n")
            + "Two classes are expected. Check their spelling, or drop the other rows."
        )
    return {label: index for label, index in newest.items() if index >= first}
