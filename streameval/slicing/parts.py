"""What slices and panes share: both are many states of one inner task."""

from collections.abc import Iterable
from typing import Any, TypeVar

from streameval._types import State
from streameval.core.task import Task
from streameval.errors import InputError, fault_of
from streameval.inputs.rows import Rows

K = TypeVar("K")


def validated(inner: Task[Any], pieces: Iterable[tuple[K, Any, Rows]]) -> dict[K, Any]:
    """Each part's next seen, from its key, seen and rows. Of several refusals, the first row's is raised."""
    all_constraints, errors = {}, []
    for key, constraints, rows in pieces:
        try:
            all_constraints[key] = inner.validate(constraints, rows)
        except InputError as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: fault.position[:1] if (fault := fault_of(error)) else ())
    return all_constraints


def stored_cells(entries: list[list[Any]], width: int) -> tuple[list[list[Any]], list[State]]:
    """The first values of each entry, and the states that end them unless the table is in sheets."""
    return [entry[:width] for entry in entries], [own for entry in entries for own in entry[width:]]


def room_of(task: Task[Any], state: Any, constraints: Any) -> int:
    """Each part's room, since a fold has a fixed cost for each, up to the task's limit for them all."""
    room = task.buffer_bytes_per_group(constraints)
    return room if room <= task.max_buffer_bytes(0) else min(room, task.max_buffer_bytes(task.nbytes(state)))
