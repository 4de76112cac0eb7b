"""`Evaluator` is the base of every built-in accumulator except `LabelJoiner`."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, Self, TypeVar

from streameval._types import State
from streameval.core.accumulator import (
    Accumulator,
    is_built_in,
    require_unchanged_attributes,
    user_attributes_of,
    with_free_settings_of,
)
from streameval.core.atomic import Assignment, assign_atomically
from streameval.core.engine import Engine
from streameval.core.notes import Note, annotate, restore_notes
from streameval.core.task import AnyTask, TaskState
from streameval.report import Report

E = TypeVar("E", bound="Evaluator")

_STATE_METHODS = "update", "_merge", "_dump", "_restore"


class Evaluator(Accumulator):
    """An accumulator that keeps its rows in an `Engine`, and takes its settings from a `Task`.

    Attributes that a user's subclass adds are copied and saved beside the engine's state.
    """

    _internal_attributes: tuple[str, ...] = ("_settings", "_engine")
    _local_settings = ("max_memory", "spill_dir")
    _free_settings = ("adaptive", "class_axis")
    _engine: Engine[Any]

    def __init__(self, task: AnyTask, **template: Accumulator | Mapping[str, Accumulator]) -> None:
        """Take the task's fields as the settings. `template=` or `members=` stands in for `inner`."""
        fields = dataclasses.fields(task)  # type: ignore[arg-type]
        settings = {field.name: getattr(task, field.name) for field in fields if field.name != "inner"}
        super().__init__(**template, **settings)
        self._engine = Engine(task, task.empty)

    def _merge(self, other: Self) -> None:
        merge_into(self, other, within_limits=True)

    def copy(self) -> Self:
        if is_built_in(type(self)):
            return evaluator_with_state(self, self._engine.current_state(), self._engine.notes)
        duplicate = self.fresh()
        duplicate._engine = Engine(self._engine.task, self._engine.current_state(), self._engine.notes)
        vars(duplicate).update(copy.deepcopy(user_attributes_of(self)))
        return duplicate

    def _replace_state(self, other: Self) -> None:
        with self._engine.writing():
            assign_atomically(self._takeover_assignments(other))

    def _takeover_assignments(self, other: Self) -> list[Assignment]:
        # The engine itself stays, since other threads may be waiting for its lock.
        assignments = self._engine.takeover_assignments(other._engine)
        if not is_built_in(type(self)):
            internals = {name: getattr(self, name) for name in self._internal_attributes}
            assignments.append((self, "__dict__", vars(other) | internals))
        return assignments

    def _dump(self) -> State:
        optional = {"added": user_attributes_of(self), "notes": [*map(list, self._engine.notes)]}
        stored: State = self._engine.task.dump(self._engine.current_state())
        return stored | {name: value for name, value in optional.items() if value}

    def _restore(self, state: State) -> None:
        if not is_built_in(type(self)):
            vars(self).update(state.get("added", {}))
        task = self._engine.task
        self._engine = Engine(task, task.restore(state), restore_notes(state.get("notes", ())))

    @property
    def nbytes(self) -> int:
        return self._engine.nbytes


# These are functions for the rest of the package. As methods, they would become part of the public API.


def engine_of(evaluator: Evaluator) -> Engine[Any]:
    """Return the engine that holds an evaluator's task and rows."""
    return evaluator._engine


def read_state(evaluator: Evaluator) -> TaskState:
    """Return the state of all of an evaluator's rows so far, in the form that is fastest to read."""
    return evaluator._engine.current_state(compacted=True)


def report_of(evaluator: Evaluator, **options: Any) -> Report:
    """Return the task's report on an evaluator's rows so far, with the notes about those rows."""
    report: Report = evaluator._engine.task.report(read_state(evaluator), **options)
    return annotate(report, evaluator._engine.notes)


def evaluator_with_state(template: E, state: TaskState, notes: tuple[Note, ...] = ()) -> E:
    """Return an evaluator like the template that holds this state. A user's attributes are not copied."""
    evaluator = object.__new__(type(template))  # The constructor would check the settings again.
    evaluator._settings, evaluator._engine = template._settings, Engine(template._engine.task, state, notes)
    return evaluator


def merge_into(ours: Evaluator, theirs: Evaluator, *, within_limits: bool) -> None:
    """Add the rows and notes of `theirs` to `ours`. `Task.merge` explains `within_limits`."""
    if user_attributes_of(theirs) and uses_built_in_methods(theirs, "_merge"):
        require_unchanged_attributes(theirs)
    state = with_free_settings_of(ours, theirs)._engine.current_state()
    ours._engine.merge(state, within_limits=within_limits, notes=theirs._engine.notes)


def uses_built_in_methods(accumulator: Accumulator, *methods: str) -> bool:
    """Return whether this is an evaluator in which no user's subclass overrides the named methods.

    By default it checks all the methods that handle state.
    """
    cls = type(accumulator)
    # A class right below `Evaluator` brings its own task, so it counts as built in wherever it is defined.
    built_in = next(base for base in cls.__mro__ if is_built_in(base) or Evaluator in base.__bases__)
    return isinstance(accumulator, Evaluator) and all(
        getattr(cls, name) is getattr(built_in, name) for name in methods or _STATE_METHODS
    )
