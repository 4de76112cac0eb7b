"""Helpers for the tasks of slices and of panes, which both keep many groups of one inner task."""

from collections.abc import Iterable
from typing import Any, TypeVar

from streameval._types import State
from streameval.core.task import AnyTask, TaskConstraints, TaskState
from streameval.errors import InputError, fault_of
from streameval.inputs.rows import Rows

K = TypeVar("K")


def validate_groups(
    inner: AnyTask, groups: Iterable[tuple[K, TaskConstraints, Rows]]
) -> dict[K, TaskConstraints]:
    """Validate the rows of each `(key, constraints, rows)`, and return the new constraints by key.

    If several groups refuse their rows, raise the error about the earliest row of the caller's batch.
    """
    constraints_by_key, errors = {}, []
    for key, constraints, rows in groups:
        try:
            constraints_by_key[key] = inner.validate(constraints, rows)
        except InputError as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: fault.position[:1] if (fault := fault_of(error)) else ())
    return constraints_by_key


def split_stored_entries(entries: list[list[Any]]) -> tuple[list[list[Any]], list[State]]:
    """Split the lists that `Table.dump` stored into the two values that start each, and any states.

    The list of states is empty if the table stored its groups together, as grouped states.
    """
    return [entry[:2] for entry in entries], [state for entry in entries for state in entry[2:]]


def buffer_bytes_for_groups(task: AnyTask, state: TaskState, constraints: TaskConstraints) -> int:
    """Return a buffer size with a share for each group, since each adds a fixed cost, up to a limit."""
    wanted = task.buffer_bytes_per_group(constraints)
    if wanted <= task.max_buffer_bytes(0):  # Measuring the state is slow, so avoid it if possible.
        return wanted
    return min(wanted, task.max_buffer_bytes(task.nbytes(state)))
