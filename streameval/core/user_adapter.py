"""Gives any accumulator a task and a schema, so that wrappers treat a user's class like a built-in one."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeGuard, cast

import numpy as np

from streameval._cached import cached
from streameval._types import Label, State
from streameval.core.accumulator import Accumulator, dump_state, restore_state, user_attributes_of
from streameval.core.evaluator import (
    Evaluator,
    engine_of,
    evaluator_with_state,
    merge_into,
    uses_built_in_methods,
)
from streameval.core.task import AnyTask, Task, TaskState
from streameval.errors import InputError, bad_value, fault_of
from streameval.inputs import times
from streameval.inputs.arrays import to_array
from streameval.inputs.calls import UserCall
from streameval.inputs.reader import Reader
from streameval.inputs.rows import POSITIONS, WEIGHTS, Rows
from streameval.inputs.schema import Argument, Schema

_CALL_COLUMN = "call"


def uses_built_in_task(template: Accumulator) -> TypeGuard[Evaluator]:
    """Return whether a template is built in, or is a subclass that changes only how results are read."""
    return uses_built_in_methods(template) and not user_attributes_of(template)


def task_of(template: Accumulator) -> AnyTask:
    """Return the task that a wrapper runs for each of its groups. A built-in task is far faster."""
    return engine_of(template).task if uses_built_in_task(template) else UserAccumulatorAdapter(template)


def accumulator_of(template: Any, state: TaskState) -> Any:
    """Return an independent accumulator like the template, which holds a state of `task_of(template)`."""
    return state.copy() if isinstance(state, Accumulator) else evaluator_with_state(template, state)


def schema_of(accumulator: Accumulator) -> Schema:
    """Return the description of the arguments of any accumulator's `update`.

    For a user's `update` it comes from the signature. Arguments that a built-in parent has keep their roles.
    """
    parent: Schema = engine_of(accumulator).task.schema if isinstance(accumulator, Evaluator) else Schema({})
    is_wrapper = parent.times is not None or "by" in parent.arguments or parent.resamples
    if is_wrapper or uses_built_in_methods(accumulator):
        return parent
    parameters = inspect.signature(accumulator.update).parameters.values()
    arguments = {
        parameter.name: Argument(parent.role(parameter.name), required=parameter.default is parameter.empty)
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    if takes_any := any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        for name in parent.arguments:
            arguments.setdefault(name, Argument(parent.role(name), required=False))
    # For a user's class, a file's yes and no are read as 1 and 0, unless they go with predicted labels.
    labels = parent.labels if isinstance(accumulator, Evaluator) or "y_pred" in arguments else (0, 1)
    return replace(parent, arguments=arguments, takes_any=takes_any, labels=labels)


class _CallReader(Reader):
    """A reader that keeps the arguments of a user's `update` unchecked, as one column that can be split."""

    def __init__(self, schema: Schema) -> None:
        self.schema = replace(schema, reduction=None)  # A user's `update` gets the scores themselves.

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> UserCall:
        if self.schema.times is not None and named.get("time") is None:
            named["time"] = times.now()  # Read the clock once, so that every slice gets the same time.
        return UserCall(tuple(batch), named, tuple(self.schema.arguments))

    def read(self, call: UserCall) -> Rows:
        size = len(call)
        columns: dict[str, object] = {_CALL_COLUMN: call}
        if (weights := call.argument("sample_weight")) is not None:
            # Windows need only know which rows have weight 0. Bad weights are for the user's code to refuse.
            with suppress(InputError, ValueError):
                nonzero = np.atleast_1d(to_array(weights, "sample_weight").astype(bool))
                columns[WEIGHTS] = np.broadcast_to(nonzero.any(axis=tuple(range(1, nonzero.ndim))), size)
        return Rows(columns, size, (size,), can_buffer=False)


@dataclass(frozen=True, eq=False)
class UserAccumulatorAdapter(Task[Accumulator]):
    """The task of a user's accumulator. Its state is an accumulator that is copied before every change.

    The user's `update` may refuse rows because of anything in its state. So the constraints are the whole
    accumulator too: `validate` calls `update` on a copy, and that copy becomes the next state.
    """

    template: Accumulator

    @property
    def validates_each_group(self) -> bool:
        return True

    @cached
    def reader(self) -> Reader:
        return _CallReader(schema_of(self.template))

    @cached
    def empty(self) -> Accumulator:
        return self.template

    def constraints(self, state: Accumulator) -> Accumulator:
        return state

    def validate(self, constraints: Accumulator, rows: Rows) -> Accumulator:
        updated, call = constraints.copy(), rows.columns[_CALL_COLUMN]
        try:
            updated.update(*call.batch, **call.named)
        except InputError as error:
            fault = fault_of(error)
            if POSITIONS not in rows.columns or not fault or not fault.position or fault.position[0] == ":":
                raise
            # The error names a row of one group. Name that row's position in the caller's batch instead.
            position = (*rows.position(fault.position[0]), *fault.position[1:])
            raise bad_value(fault._replace(position=position)) from None
        return updated

    def negative_labels(self, constraints: Accumulator) -> tuple[Label, ...]:
        if not isinstance(constraints, Evaluator):
            return ()
        engine = engine_of(constraints)
        task: AnyTask = engine.task
        return task.negative_labels(engine.current.constraints)

    def buffer_limit(self, state: Accumulator, constraints: Accumulator) -> int:
        return 0

    def update(
        self, state: Accumulator, rows: Rows, constraints: Accumulator, *, may_spill: bool
    ) -> Accumulator:
        return constraints  # `validate` has already added the rows to this copy.

    def merge(self, states: Sequence[Accumulator], *, within_limits: bool) -> Accumulator:
        total = states[0].copy()
        for state in states[1:]:
            if uses_built_in_methods(total, "_merge"):
                merge_into(cast(Evaluator, total), cast(Evaluator, state), within_limits=within_limits)
            else:
                total.merge(state.copy())  # A user's `_merge` might change or keep its argument.
        return total

    def coarse(self) -> "UserAccumulatorAdapter":
        return _JackknifeGroupAdapter(self.template)

    def dump(self, state: Accumulator) -> State:
        return dump_state(state)

    def restore(self, stored: State) -> Accumulator:
        return restore_state(self.template, stored)

    def nbytes(self, state: Accumulator) -> int:
        return state.nbytes


class _JackknifeGroupAdapter(UserAccumulatorAdapter):
    """The adapter for jackknife groups, whose rows are chosen only in `update`, after validation.

    A user's rows are never buffered, so a refusal here still comes before anything is committed.
    """

    def update(self, state: Accumulator, rows: Rows, constraints: object, *, may_spill: bool) -> Accumulator:
        return self.validate(state, rows)
