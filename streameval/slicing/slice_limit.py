"""Finds the limit on the number of slices in a task, for callers that must reserve slices in advance."""

from typing import NamedTuple, cast

from streameval.core.task import AnyTask, TaskConstraints
from streameval.slicing.panes import WindowedTask
from streameval.slicing.slices import SliceConstraints, SlicedTask


class SliceLimit(NamedTuple):
    """The task that enforces `max_slices`, and any windows around it. Then the limit is for each pane."""

    slices: SlicedTask
    panes: WindowedTask | None

    @classmethod
    def of(cls, task: AnyTask | None) -> "SliceLimit | None":
        """Return the limit of a task, or None if the task has no slices."""
        panes, inner = (task, task.inner) if isinstance(task, WindowedTask) else (None, task)
        return cls(inner, panes) if isinstance(inner, SlicedTask) else None

    def pane_of(self, time: int) -> int:
        """Return the index of the pane whose limit applies at a time, or 0 if one limit applies to all."""
        return 0 if self.panes is None else self.panes.grid.index(time)

    def slices_in(self, constraints: TaskConstraints, pane: int) -> SliceConstraints:
        """Return the constraints that hold one pane's slices so far, given those of the whole task."""
        if self.panes is not None:
            constraints = self.panes.pane_constraints(constraints, pane)
        return cast(SliceConstraints, constraints)
