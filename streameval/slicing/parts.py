"""What slices and panes share: both are many states of one inner task."""

from collections.abc import Iterable
from typing import Any, TypeVar

from streameval._types import State
from streameval.core.task import Task
from streameval.errors import InputError, fault_of
from streameval.inputs.rows import Rows

K = TypeVar("K")


def admitted(inner: Task[Any], pieces: Iterable[tuple[K, Any, Rows]]) -> dict[K, Any]:
    """Each part's next seen, from its key, seen and rows. Of several refusals, the first row's is raised."""
    seens, errors = {}, []
    for key, seen, rows in pieces:
        try:
            seens[key] = inner.admit(seen, rows)
        except InputError as error:
            errors.append(error)
    if errors:
        raise min(errors, key=lambda error: fault.position[:1] if (fault := fault_of(error)) else ())
    return seens


def stored_cells(entries: list[list[Any]], width: int) -> tuple[list[list[Any]], list[State]]:
    """The first values of each entry, and the states that end them unless the table is in sheets."""
    return [entry[:width] for entry in entries], [own for entry in entries for own in entry[width:]]


def room_of(task: Task[Any], state: Any, seen: Any) -> int:
    """Each part's room, since a fold has a fixed cost for each, up to the task's limit for them all."""
    room = task.room_as_a_part(seen)
    return room if room <= task.most_room(0) else min(room, task.most_room(task.nbytes(state)))
