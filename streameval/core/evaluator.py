"""`Evaluator`: the accumulator around an engine. Every built-in one but the joiner is one."""

import copy
import dataclasses
from typing import Any, Self, TypeVar

from streameval._types import State
from streameval.core.accumulator import (
    Accumulator,
    attributes_of,
    is_built_in,
    refuse_unmerged,
    restated,
)
from streameval.core.atomic import Assignment, assign
from streameval.core.engine import Engine
from streameval.core.notes import Note, annotate, restore_notes
from streameval.core.task import Task
from streameval.report import Report

E = TypeVar("E", bound="Evaluator")


class Evaluator(Accumulator):
    """Attributes that a user's subclass adds are copied and stored beside the engine's state."""

    _machinery: tuple[str, ...] = ("_settings", "_engine")
    _local_settings = ("max_memory", "spill_dir")
    _free_settings = ("adaptive", "class_axis")
    _engine: Engine[Any]

    def __init__(self, task: Task[Any], **template: Accumulator) -> None:
        """A wrapper's template stands among the settings for its task's `inner`."""
        settings = {own.name: getattr(task, own.name) for own in dataclasses.fields(task)}  # type: ignore[arg-type]
        settings.pop("inner", None)
        super().__init__(**template, **settings)
        self._engine = Engine(task, task.empty)

    def _merge(self, other: Self) -> None:
        merge_into(self, other, within_limits=True)

    def copy(self) -> Self:
        """An independent copy."""
        if is_built_in(type(self)):
            return holding(self, self._engine.snapshot(), self._engine.notes)
        duplicate = self.fresh()
        duplicate._engine = Engine(self._engine.task, self._engine.snapshot(), self._engine.notes)
        vars(duplicate).update(copy.deepcopy(attributes_of(self)))
        return duplicate

    def _become(self, other: Self) -> None:
        with self._engine.writing():
            assign(self._takeover(other))

    def _takeover(self, other: Self) -> list[Assignment]:
        # The engine stays, since other threads may be waiting for its lock.
        own = {name: getattr(self, name) for name in self._machinery}
        steps = self._engine.taking_over(other._engine)
        return steps if is_built_in(type(self)) else [*steps, (self, "__dict__", vars(other) | own)]

    def _dump(self) -> State:
        optional = {"added": attributes_of(self), "notes": [*map(list, self._engine.notes)]}
        present = {name: value for name, value in optional.items() if value}
        return {**self._engine.task.dump(self._engine.snapshot()), **present}

    def _restore(self, state: State) -> None:
        if not is_built_in(type(self)):
            vars(self).update(state.get("added", {}))
        task = self._engine.task
        self._engine = Engine(task, task.restore(state), restore_notes(state.get("notes", ())))

    @property
    def nbytes(self) -> int:
        """The bytes of the arrays that it holds now."""
        return self._engine.nbytes


def merge_into(ours: Evaluator, theirs: Evaluator, *, within_limits: bool) -> None:
    if (added := attributes_of(theirs)) and is_plain(theirs, "_merge"):
        refuse_unmerged(type(theirs), added, attributes_of(theirs.fresh()))
    state = restated(theirs, like=ours)._engine.snapshot()
    ours._engine.merge(state, within_limits=within_limits, notes=theirs._engine.notes)


def holding(template: E, state: Any, notes: tuple[Note, ...] = ()) -> E:
    """One like the template, which has no attributes of a user's, with this state."""
    holder = object.__new__(type(template))
    holder._settings, holder._engine = template._settings, Engine(template._engine.task, state, notes)
    return holder


def engine_of(evaluator: Evaluator) -> Engine[Any]:
    """For the rest of the package. A public attribute would be promised to users for good."""
    return evaluator._engine


def read(evaluator: Evaluator) -> Any:
    """Its state, ready for a report."""
    return evaluator._engine.snapshot(compacted=True)


def report_of(evaluator: Evaluator, **options: Any) -> Report:
    """Return its task's report on the rows so far, with the notes about those rows."""
    report: Report = evaluator._engine.task.report(read(evaluator), **options)
    return annotate(report, evaluator._engine.notes)


def is_plain(accumulator: Accumulator, *methods: str) -> bool:
    """Whether these methods, by default all that handle state, go straight to an engine."""
    kind = type(accumulator)
    built_in = next(base for base in kind.__mro__ if is_built_in(base))
    methods = methods or ("update", "_merge", "_dump", "_restore")
    return isinstance(accumulator, Evaluator) and all(
        getattr(kind, name) is getattr(built_in, name) for name in methods
    )
