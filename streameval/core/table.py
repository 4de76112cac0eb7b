"""`Table`: the states of many cells of one task, such as slices or panes, by key. It is immutable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, filterfalse
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from streameval._types import State
from streameval.errors import FormatError, expect
from streameval.inputs.rows import Categorical, Rows
from streameval.report import Report

if TYPE_CHECKING:
    from streameval.core.task import Task

# The arguments of a `compute` that is ours. None for one that could do anything, which is always called.
Options: TypeAlias = dict[str, Any] | None


@dataclass(frozen=True, eq=False)
class Table(ABC):
    """`Task.table` gives an empty one of the kind that suits the task."""

    task: "Task[Any]"
    in_order: Callable[[Iterable[Any]], list[Any]]
    numbers: dict[Any, int] = field(default_factory=dict)  # Each key's place, in that order.

    def numbers_with(self, keys: Iterable[Any]) -> dict[Any, int]:
        if not (new := dict.fromkeys(filterfalse(self.numbers.__contains__, keys))):
            return self.numbers
        return numbered(self.in_order(chain(self.numbers, new)))

    def state(self, key: Any) -> Any:
        """The empty one, if it has no such cell."""
        number = self.numbers.get(key)
        return self.task.empty if number is None else self.merge_of(number, number + 1)

    def constraints(self, key: Any) -> Any:
        return self.task.constraints(self.state(key))

    @abstractmethod
    def states(self) -> Iterator[Any]: ...

    @abstractmethod
    def merge_of(self, start: int, stop: int) -> Any:
        """One state for the cells at these places."""

    @abstractmethod
    def updated(
        self,
        columns: Sequence[Categorical],
        rows: Rows,
        constraints_of: Callable[[Any], Any],
        may_spill: bool,
    ) -> Self:
        """Each column names a cell for each row, or `ABSENT`."""

    @abstractmethod
    def merged(self, others: Sequence[Self], *, within_limits: bool) -> Self: ...

    @abstractmethod
    def regrouped(self, *moves: Callable[[Any], Any]) -> Self:
        """For a small table: each cell, merged into the one of the key that each move gives for its own."""

    def closed(self) -> Self:
        """`Task.closed` of each cell."""
        return self

    @abstractmethod
    def without_first(self, count: int) -> Self: ...

    @abstractmethod
    def results(self, compute: Callable[[Any], Any], options: Options) -> list[Any]:
        """`compute` of each state. With options, a cell that is as it was at the last read costs little."""

    @abstractmethod
    def dump(self, name: str, entries: Iterable[list[Any]]) -> State:
        """A list under `name`, with an entry that starts as given for each cell."""

    @abstractmethod
    def restored(self, keys: list[Any], states: list[State], sheets: list[State]) -> Self:
        """This empty table, filled from one of the two stored forms."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...


def numbered(keys: Iterable[Any]) -> dict[Any, int]:
    return {key: number for number, key in enumerate(keys)}


def remembered(memo: dict[str, Any], options: dict[str, Any], work_out: Callable[[], Any]) -> Any:
    """It keeps the result for the last options, if they are plain."""
    if not {*map(type, options.values())} <= {type(None), int, float}:
        return work_out()
    known, result = memo.get("result", (None, None))
    if known != options:
        memo["result"] = _, result = dict(options), work_out()
    return result


@dataclass(frozen=True, eq=False)
class StateTable(Table):
    """A state for each cell, which suits any task."""

    cells: Sequence[tuple[Any, dict[str, Any]]] = ()  # Each with its memo.

    @classmethod
    def of(
        cls, task: "Task[Any]", in_order: Callable[[Iterable[Any]], list[Any]], states: dict[Any, Any]
    ) -> Self:
        return cls(task, in_order)._with(states)

    def states(self) -> Iterator[Any]:
        return (state for state, _ in self.cells)

    def merge_of(self, start: int, stop: int) -> Any:
        states = [state for state, _ in self.cells[start:stop]] or [self.task.empty]
        return states[0] if len(states) == 1 else self.task.merge(states, within_limits=False)

    def _with(self, states: dict[Any, Any]) -> Self:
        numbers, cells = self.numbers_with(states), list(self.cells)
        if numbers is not self.numbers:
            cells = [None if key in states else cells[self.numbers[key]] for key in numbers]  # type: ignore[misc]
        for key, state in states.items():
            cells[numbers[key]] = state, {}
        return replace(self, numbers=numbers, cells=cells)

    def updated(
        self,
        columns: Sequence[Categorical],
        rows: Rows,
        constraints_of: Callable[[Any], Any],
        may_spill: bool,
    ) -> Self:
        pieces = (piece for column in columns for piece in rows.split(column))
        return self._with(
            {
                key: self.task.update(self.state(key), own, constraints_of(key), may_spill=may_spill)
                for key, own in pieces
            }
        )

    def merged(self, others: Sequence[Self], *, within_limits: bool) -> Self:
        found: dict[Any, list[Any]] = {}
        for other in others:
            for key, state in zip(other.numbers, other.states(), strict=True):
                if key not in found:
                    # Another accumulator's cell goes into an empty one of ours, which has our memory budget.
                    found[key] = [self.state(key)] if within_limits or key in self.numbers else []
                found[key].append(state)
        return self._merged(found, within_limits=within_limits)

    def _merged(self, found: dict[Any, list[Any]], *, within_limits: bool) -> Self:
        return self._with(
            {
                key: states[0] if len(states) == 1 else self.task.merge(states, within_limits=within_limits)
                for key, states in found.items()
            }
        )

    def regrouped(self, *moves: Callable[[Any], Any]) -> Self:
        found: dict[Any, list[Any]] = {}
        for key, state in zip(self.numbers, self.states(), strict=True):
            for move in moves:
                found.setdefault(move(key), []).append(state)
        return replace(self, numbers={}, cells=())._merged(found, within_limits=False)

    def closed(self) -> Self:
        return replace(self, cells=[(self.task.closed(state), {}) for state in self.states()])

    def without_first(self, count: int) -> Self:
        return replace(self, numbers=numbered([*self.numbers][count:]), cells=self.cells[count:])

    def results(self, compute: Callable[[Any], Any], options: Options) -> list[Any]:
        # A wrapper's own table remembers for it.
        if options is None or self.task.schema.takes("by") or self.task.schema.takes("time"):
            return [*map(compute, self.states())]
        reports: Iterator[Report] = (
            remembered(memo, options, partial(compute, state)) for state, memo in self.cells
        )
        return [report.copy() for report in reports]

    def dump(self, name: str, entries: Iterable[list[Any]]) -> State:
        return {
            name: [[*entry, self.task.dump(own)] for entry, own in zip(entries, self.states(), strict=True)]
        }

    def restored(self, keys: list[Any], states: list[State], sheets: list[State]) -> Self:
        if sheets:
            raise FormatError(
                "This state does not fit its template, whose class may have gained an update, a _merge or "
                "attributes since it was saved.\nLoad it with the class as it was then."
            )
        expect(len(states) == len(keys), "its cells are miscounted")
        return self._with(dict(zip(keys, map(self.task.restore, states), strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(map(self.task.nbytes, self.states()))
