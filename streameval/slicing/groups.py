"""`GroupingTask` is the base of the tasks behind `Sliced` and `Windowed`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from streameval._types import State
from streameval.core.table import GroupKey
from streameval.core.task import AnyTask, StateT, Task, TaskConstraints
from streameval.errors import InputError, fault_of
from streameval.inputs.rows import Rows


@dataclass(frozen=True)
class GroupingTask(Task[StateT]):
    """A task that runs an inner task on each of many groups of rows, which are slices or panes."""

    inner: AnyTask

    def buffer_limit(self, state: StateT, constraints: TaskConstraints) -> int:
        """Return a size with a share for each group, since each adds a fixed cost, up to a limit."""
        wanted = self.buffer_limit_per_group(constraints)
        if wanted <= self.table_buffer_limit(0):  # Measuring the state is slow, so avoid it if possible.
            return wanted
        return min(wanted, self.table_buffer_limit(self.nbytes(state)))

    def table_buffer_limit(self, state_bytes: int) -> int:
        return self.inner.table_buffer_limit(state_bytes)

    def _validate_groups(
        self, groups: Iterable[tuple[GroupKey, TaskConstraints, Rows]]
    ) -> dict[GroupKey, TaskConstraints]:
        """Validate the rows of each `(key, constraints, rows)`, and return the new constraints by key.

        If several groups refuse their rows, raise the error about the earliest row of the caller's batch.
        """
        constraints_by_key, errors = {}, []
        for key, constraints, rows in groups:
            try:
                constraints_by_key[key] = self.inner.validate(constraints, rows)
            except InputError as error:
                errors.append(error)
        if errors:
            raise min(errors, key=lambda error: fault.position[:1] if (fault := fault_of(error)) else ())
        return constraints_by_key


def split_stored_entries(entries: list[list[Any]]) -> tuple[list[list[Any]], list[State]]:
    """Split the lists that `Table.dump` stored into the two values that start each, and any states.

    There are no states if the table stored its groups together, in the field that the format calls "sheets".
    """
    return [entry[:2] for entry in entries], [state for entry in entries for state in entry[2:]]
