"""`Task`: what one kind of accumulator does with rows, as pure functions of immutable state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from streameval._cached import cached
from streameval._types import Label, Mask, State
from streameval.core.table import StateTable, Table
from streameval.inputs.reader import Reader
from streameval.inputs.rows import Rows
from streameval.inputs.schema import Schema

S = TypeVar("S")

MIN_BUFFER_BYTES = 1 << 14


class Judged(NamedTuple):
    """For each row, whether the model was right, and with a positive class, whether the row is of it."""

    is_right: Mask
    is_positive: Mask | None = None


class Task(ABC, Generic[S]):
    """A frozen dataclass, whose fields are the stored settings. No method changes its arguments.

    A batch is read, validated and put in the engine's buffer. Later, `update` adds many batches to the state
    at once. Since the state lags behind, `validate` checks new rows against *constraints*: the few facts
    that a refusal can depend on, such as the labels so far, including those of the buffered rows.
    """

    @property
    def refuses_parts(self) -> bool:
        """Whether a part of the rows can be refused though the whole is admitted. Then each has a seen."""
        return False

    @cached
    @abstractmethod
    def reader(self) -> Reader: ...

    @property
    def schema(self) -> Schema:
        return self.reader.schema

    @cached
    @abstractmethod
    def empty(self) -> S: ...

    @abstractmethod
    def constraints(self, state: S) -> Any:
        """That of a state with no rows waiting. It must be quick, however large the state."""

    @abstractmethod
    def validate(self, constraints: Any, rows: Rows) -> Any:
        """The seen after these rows, or `InputError`."""

    def negatives(self, constraints: Any) -> tuple[Label, ...]:
        """The label that it has learned beside pos_label, if any."""
        return ()

    @abstractmethod
    def buffer_bytes(self, state: S, constraints: Any) -> int:
        """The bytes of rows that are worth a fold's fixed cost."""

    def buffer_bytes_per_group(self, constraints: Any) -> int:
        """The same, as one of many slices or panes."""
        return MIN_BUFFER_BYTES

    def max_buffer_bytes(self, held: int) -> int:
        """For the rows of all the parts, most of which may be idle. Their states hold so many bytes."""
        return max(128 << 20, held)

    @abstractmethod
    def update(self, state: S, rows: Rows, constraints: Any, *, may_spill: bool) -> S:
        """With admitted rows taken in. It refuses nothing, but with `may_spill` a disk can be full."""

    @abstractmethod
    def merge(self, states: Sequence[S], *, within_limits: bool) -> S:
        """One or more states as one, or `MergeError`. A read passes no limits, so that none can fail it."""

    def coarse(self) -> "Task[S]":
        """One that takes the same rows into far less memory, for the many groups of a jackknife."""
        return self

    def judged(self, rows: Rows) -> Judged | None:
        """Say which of these rows count toward accuracy, or return None if the task has no accuracy."""
        return None

    def closed(self, state: S) -> S:
        """The same result, for a state that will take no more rows, in a form that merges quickly."""
        return state

    def has_units(self, constraints: Any) -> bool | None:
        """Whether its rows came with `unit`, which all or none must. None if that is not settled."""
        return None

    def compacted(self, state: S) -> S:
        """The same content, in the form that is fastest to read."""
        return state

    @abstractmethod
    def dump(self, state: S) -> State:
        """The stored form, which docs/reference/state-format.md specifies."""

    @abstractmethod
    def restore(self, stored: State) -> S:
        """What `dump` took, or `FormatError`."""

    @abstractmethod
    def nbytes(self, state: S) -> int: ...

    def table(self, in_order: Callable[[Iterable[Any]], list[Any]]) -> Table:
        """An empty one, for many states."""
        return StateTable(self, in_order)
