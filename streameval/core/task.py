"""`Task` defines what one kind of accumulator does with rows, as pure functions of immutable state."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from streameval._cached import cached
from streameval._types import Label, Mask, State
from streameval.core.table import SortKeys, StateTable, Table
from streameval.inputs.reader import Reader
from streameval.inputs.rows import TRUTH, Categorical, Rows
from streameval.inputs.schema import Role, Schema

StateT = TypeVar("StateT")

# Each task chooses its types for these. The engine and the wrappers pass them on and never look inside.
TaskState: TypeAlias = Any
TaskConstraints: TypeAlias = Any

MIN_BUFFER_BYTES = 1 << 14


class RowCorrectness(NamedTuple):
    """For each row, whether the model was right and, if there is a positive class, whether it is positive."""

    is_right: Mask
    is_positive: Mask | None = None


class Task(ABC, Generic[StateT]):
    """The settings of one kind of accumulator, with the functions that build, merge and store its state.

    A subclass is a frozen dataclass, whose fields are the stored settings. No method changes its arguments.

    A batch is read, validated and put in the engine's buffer. Later, `update` adds many batches to the state
    at once. Since the state lags behind, `validate` checks new rows against *constraints*: the few facts
    that a refusal can depend on, such as the labels so far, including those of the buffered rows.
    """

    @property
    def validates_each_group(self) -> bool:
        """Whether a batch that is valid as a whole may yet be refused in one slice, so each is validated."""
        return False

    @cached
    @abstractmethod
    def reader(self) -> Reader:
        """The reader that turns the arguments of the accumulator's `update` into rows."""

    @property
    def schema(self) -> Schema:
        """The description of the arguments that the accumulator's `update` takes."""
        return self.reader.schema

    @cached
    @abstractmethod
    def empty(self) -> StateT:
        """The state that holds no rows."""

    @abstractmethod
    def constraints(self, state: StateT) -> TaskConstraints:
        """Return the constraints that new rows must meet, given this state. Be quick, however large it is."""

    @abstractmethod
    def validate(self, constraints: TaskConstraints, rows: Rows) -> TaskConstraints:
        """Return the constraints that hold after these rows, or raise `InputError` to refuse the rows."""

    def negative_labels(self, constraints: TaskConstraints) -> tuple[Label, ...]:
        """Return the label other than `pos_label` that the rows have had so far, if there is one."""
        return ()

    def has_units(self, constraints: TaskConstraints) -> bool | None:
        """Return whether the rows came with `unit`, which all or none must. None allows either."""
        return None

    @abstractmethod
    def buffer_limit(self, state: StateT, constraints: TaskConstraints) -> int:
        """Return how many bytes of rows to buffer, so that they are worth the fixed cost of an `update`."""

    def buffer_limit_per_group(self, constraints: TaskConstraints) -> int:
        """Return how many bytes of rows to buffer for one of many slices or panes."""
        return MIN_BUFFER_BYTES

    def table_buffer_limit(self, state_bytes: int) -> int:
        """Return the limit on the buffer of all slices or panes together, given their states' size."""
        return max(128 << 20, state_bytes)

    @abstractmethod
    def update(self, state: StateT, rows: Rows, constraints: TaskConstraints, *, may_spill: bool) -> StateT:
        """Return the state with validated rows added.

        No row may be refused here. With `may_spill` it may write to disk, and so fail if the disk is full.
        """

    @abstractmethod
    def merge(self, states: Sequence[StateT], *, within_limits: bool) -> StateT:
        """Return one or more states as one, or raise `MergeError`.

        `within_limits` enforces settings such as `max_slices`. A read passes False, so that it cannot fail.
        """

    def coarse(self) -> "Task[StateT]":
        """Return a task that keeps the same rows in far less memory, for the many groups of a jackknife."""
        return self

    def row_correctness(self, rows: Rows) -> RowCorrectness | None:
        """Return which of these rows the model got right, or None if the task has no accuracy."""
        return None

    def class_counts(self, rows: Rows) -> Counter[Label]:
        """Count the rows of each true class, by which a jackknife knows when a class is too rare for it.

        The count is empty if `y_true` does not hold labels.
        """
        truth = rows.columns.get(TRUTH)
        if truth is None or not self.schema.takes("y_true") or self.schema.role("y_true") is not Role.LABEL:
            return Counter()
        # A unary plus drops a Counter's zeros.
        if type(truth) is Categorical:
            return +Counter(dict(zip(truth.values, np.bincount(truth.codes).tolist(), strict=False)))
        if truth.dtype == bool and truth.ndim == 1:
            positives = int(np.count_nonzero(truth))
            counts = [len(truth) - positives, positives]
        else:
            counts = (np.bincount(truth) if truth.ndim == 1 else (truth == 1).sum(axis=0)).tolist()
        return +Counter[Label](dict(enumerate(counts)))

    def closed(self, state: StateT) -> StateT:
        """Return the same state in a form that merges quickly. It must get no more rows."""
        return state

    def compacted(self, state: StateT) -> StateT:
        """Return the same state in the form that is fastest to read."""
        return state

    @abstractmethod
    def dump(self, state: StateT) -> State:
        """Return the stored form of a state, which docs/reference/state-format.md specifies."""

    @abstractmethod
    def restore(self, stored: State) -> StateT:
        """Return the state that `dump` stored, or raise `FormatError`."""

    @abstractmethod
    def nbytes(self, state: StateT) -> int:
        """Return the number of bytes in a state's arrays."""

    def table(self, sort_keys: SortKeys) -> Table:
        """Return an empty table for the states of many slices or panes, whose keys `sort_keys` sorts."""
        return StateTable(self, sort_keys)


AnyTask: TypeAlias = Task[TaskState]
