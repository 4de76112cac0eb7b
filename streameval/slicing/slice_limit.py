"""Finds the limit on the number of slices in a task, for callers that must reserve slices in advance."""

from typing import Any, NamedTuple

from streameval.core.task import Task
from streameval.slicing.panes import Panes
from streameval.slicing.slices import Constraints, Slices


class SliceLimit(NamedTuple):
    """The task that enforces `max_slices`, and the panes around it, if each pane has the limit to itself."""

    slices: Slices
    panes: Panes | None

    @classmethod
    def of(cls, task: Task[Any] | None) -> "SliceLimit | None":
        """Return the limit of a task, or None if the task has no slices."""
        panes, inner = (task, task.inner) if isinstance(task, Panes) else (None, task)
        return cls(inner, panes) if isinstance(inner, Slices) else None

    def pane_of(self, time: int) -> int:
        """Return the number of the pane whose limit applies at a time, or 0 if one limit applies to all."""
        return 0 if self.panes is None else self.panes.grid.index(time)

    def slices_in(self, constraints: Any, pane: int) -> Constraints:
        """Return the constraints that know a pane's slices so far, given those of the whole task."""
        in_pane: Constraints = (
            constraints if self.panes is None else self.panes.constraints_in(constraints, pane)
        )
        return in_pane
