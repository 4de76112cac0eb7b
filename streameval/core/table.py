"""`Table` holds the states of many groups of one task, such as slices or panes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, filterfalse
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from streameval._types import State
from streameval.errors import FormatError, expect
from streameval.inputs.rows import Categorical, Rows

if TYPE_CHECKING:
    from streameval.core.task import AnyTask, TaskConstraints, TaskState

T = TypeVar("T")

GroupKey: TypeAlias = Any  # A slice's column and value, or the number of a pane or of a jackknife group.
SortKeys: TypeAlias = Callable[[Iterable[GroupKey]], list[GroupKey]]
ComputeResult: TypeAlias = Any  # A report, or whatever a user's `compute` returns.
# The arguments of a built-in `compute`. None stands for a user's `compute`, whose result is never cached.
ComputeOptions: TypeAlias = dict[str, Any] | None
ResultCache: TypeAlias = dict[str, Any]  # Only `cached_result` looks inside.


@dataclass(frozen=True, eq=False)
class Table(ABC):
    """An immutable, sorted mapping from each group's key to its state.

    `Task.table` returns an empty table of the kind that suits the task.
    """

    task: AnyTask
    sort_keys: SortKeys
    positions: dict[GroupKey, int] = field(default_factory=dict)  # Each key's position, in sorted order.

    def positions_with(self, keys: Iterable[GroupKey]) -> dict[GroupKey, int]:
        """Return each key's position once these keys are added. If none is new, it is the same dict."""
        if not (new_keys := dict.fromkeys(filterfalse(self.positions.__contains__, keys))):
            return self.positions
        return positions_of(self.sort_keys(chain(self.positions, new_keys)))

    def state(self, key: GroupKey) -> TaskState:
        """Return one group's state, or the empty state if there is no such group."""
        position = self.positions.get(key)
        return self.task.empty if position is None else self.merge_range(position, position + 1)

    def constraints(self, key: GroupKey) -> TaskConstraints:
        """Return the constraints that new rows of one group must meet."""
        return self.task.constraints(self.state(key))

    def items(self) -> Iterator[tuple[GroupKey, TaskState]]:
        """Return each group's key with its state."""
        return zip(self.positions, self.states(), strict=True)

    @abstractmethod
    def states(self) -> Iterator[TaskState]:
        """Yield each group's state, in order."""

    @abstractmethod
    def merge_range(self, start: int, stop: int) -> TaskState:
        """Return the merged state of the groups at the positions from `start` up to `stop`."""

    @abstractmethod
    def updated(
        self,
        columns: Sequence[Categorical],
        rows: Rows,
        constraints_of: Callable[[GroupKey], TaskConstraints],
        may_spill: bool,
    ) -> Self:
        """Return the table with rows added. Each column gives a group's key for each row, or `ABSENT`."""

    @abstractmethod
    def merged(self, others: Sequence[Table], *, within_limits: bool) -> Table:
        """Return the table with the groups of other tables merged in by key."""

    @abstractmethod
    def regrouped(self, *moves: Callable[[GroupKey], GroupKey]) -> Self:
        """Return a table in which each group is merged into the group `move(key)`, for each of the moves.

        This is meant for small tables.
        """

    def closed(self) -> Self:
        """Return the table with `Task.closed` applied to each group."""
        return self

    @abstractmethod
    def without_first(self, count: int) -> Self:
        """Return the table without its first `count` groups."""

    @abstractmethod
    def results(
        self, compute: Callable[[TaskState], ComputeResult], options: ComputeOptions
    ) -> list[ComputeResult]:
        """Return `compute(state)` for each group. Given `options`, unchanged groups reuse their results."""

    @abstractmethod
    def dump(self, name: str, entries: Iterable[list[Any]]) -> State:
        """Return the stored form. Under `name` is each group's list from `entries`, with any state added."""

    @abstractmethod
    def restored(self, keys: list[GroupKey], states: list[State], grouped_states: list[State]) -> Table:
        """Return this empty table filled from a stored state for each key, or from stored grouped states."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The number of bytes in the arrays of all groups."""


def positions_of(keys: Iterable[GroupKey]) -> dict[GroupKey, int]:
    return {key: position for position, key in enumerate(keys)}


def cached_result(cache: ResultCache, options: dict[str, Any], compute: Callable[[], T]) -> T:
    """Return `compute()`, or the result in the cache if the last call had the same options."""
    if not {*map(type, options.values())} <= {type(None), int, float}:
        return compute()  # Any other option could be mutable, or hard to compare.
    result: T
    cached_options, result = cache.get("result", (None, None))
    if cached_options != options:
        result = compute()
        cache["result"] = dict(options), result
    return result


@dataclass(frozen=True, eq=False)
class StateTable(Table):
    """A table that keeps a separate state for each group, and so suits any task."""

    groups: Sequence[tuple[TaskState, ResultCache]] = ()

    @classmethod
    def of(cls, task: AnyTask, sort_keys: SortKeys, states: dict[GroupKey, TaskState]) -> Self:
        return cls(task, sort_keys)._with_states(states)

    def states(self) -> Iterator[TaskState]:
        return (state for state, _ in self.groups)

    def merge_range(self, start: int, stop: int) -> TaskState:
        states = [state for state, _ in self.groups[start:stop]]
        return self._merge(states or [self.task.empty], within_limits=False)

    def updated(
        self,
        columns: Sequence[Categorical],
        rows: Rows,
        constraints_of: Callable[[GroupKey], TaskConstraints],
        may_spill: bool,
    ) -> Self:
        states = {
            key: self.task.update(self.state(key), group_rows, constraints_of(key), may_spill=may_spill)
            for column in columns
            for key, group_rows in rows.split(column)
        }
        return self._with_states(states)

    def merged(self, others: Sequence[Table], *, within_limits: bool) -> Self:
        to_merge: dict[GroupKey, list[TaskState]] = {}
        for other in others:
            for key, state in other.items():
                if key not in to_merge:
                    # Within limits, even a new group goes into our empty state, which has our memory budget.
                    to_merge[key] = [self.state(key)] if within_limits or key in self.positions else []
                to_merge[key].append(state)
        return self._with_states({key: self._merge(parts, within_limits) for key, parts in to_merge.items()})

    def regrouped(self, *moves: Callable[[GroupKey], GroupKey]) -> Self:
        to_merge: dict[GroupKey, list[TaskState]] = {}
        for key, state in self.items():
            for move in moves:
                to_merge.setdefault(move(key), []).append(state)
        merged = {key: self._merge(parts, within_limits=False) for key, parts in to_merge.items()}
        return self.of(self.task, self.sort_keys, merged)

    def closed(self) -> Self:
        return replace(self, groups=[(self.task.closed(state), {}) for state in self.states()])

    def without_first(self, count: int) -> Self:
        return replace(self, positions=positions_of([*self.positions][count:]), groups=self.groups[count:])

    def results(
        self, compute: Callable[[TaskState], ComputeResult], options: ComputeOptions
    ) -> list[ComputeResult]:
        # The state of a nested wrapper has a table inside it, which does the caching.
        if options is None or self.task.schema.takes("by") or self.task.schema.takes("time"):
            return [*map(compute, self.states())]
        return [cached_result(cache, options, partial(compute, state)).copy() for state, cache in self.groups]

    def dump(self, name: str, entries: Iterable[list[Any]]) -> State:
        pairs = zip(entries, self.states(), strict=True)
        return {name: [[*entry, self.task.dump(state)] for entry, state in pairs]}

    def restored(self, keys: list[GroupKey], states: list[State], grouped_states: list[State]) -> Self:
        if grouped_states:
            raise FormatError(
                "This state does not fit its template, whose class may have gained an update, a _merge or "
                "attributes since it was saved.\nLoad it with the class as it was then."
            )
        expect(len(states) == len(keys), "its groups are miscounted")
        return self._with_states(dict(zip(keys, map(self.task.restore, states), strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(map(self.task.nbytes, self.states()))

    def _with_states(self, states: dict[GroupKey, TaskState]) -> Self:
        """Return the table with these groups added or replaced. The other groups keep their caches."""
        positions = self.positions_with(states)
        if positions is self.positions:
            groups = list(self.groups)
            for key, state in states.items():
                groups[positions[key]] = state, {}
        else:
            groups = [
                (states[key], {}) if key in states else self.groups[self.positions[key]] for key in positions
            ]
        return replace(self, positions=positions, groups=groups)

    def _merge(self, states: list[TaskState], within_limits: bool) -> TaskState:
        return states[0] if len(states) == 1 else self.task.merge(states, within_limits=within_limits)
