"""The task of any accumulator, so that a wrapper treats a user's own as it does ours."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._types import Label, State
from streameval.core.accumulator import Accumulator, attributes_of, dumped, restored
from streameval.core.evaluator import Evaluator, engine_of, holding, is_plain, merge_into
from streameval.core.task import Task
from streameval.errors import InputError, bad_value, fault_of
from streameval.inputs import times
from streameval.inputs.arrays import to_array
from streameval.inputs.calls import Call
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PLACES, WEIGHTS, Rows
from streameval.inputs.schema import Argument, Schema

CALL = "call"


def task_of(template: Accumulator) -> Task[Any]:
    """A subclass that only reads, as by overriding `compute`, keeps its parent's task, and so its speed."""
    if isinstance(template, Evaluator) and is_plain(template) and not attributes_of(template):
        task: Task[Any] = engine_of(template).task
        return task
    return UserAccumulatorAdapter(template)


def accumulator_of(template: Any, state: Any) -> Any:
    """The inverse: one like the template, for a state of its task. Changing it leaves the state alone."""
    return state.copy() if isinstance(state, Accumulator) else holding(template, state)


def schema_of(accumulator: Accumulator) -> Schema:
    """A user's `update` declares its arguments by its signature. A subclass's keep the parent's roles."""
    known: Schema = engine_of(accumulator).task.schema if isinstance(accumulator, Evaluator) else Schema({})
    if is_plain(accumulator) or known.times is not None or "by" in known.arguments or known.resamples:
        return known
    parameters = inspect.signature(accumulator.update).parameters.values()
    arguments = {
        own.name: Argument(known.role(own.name), required=own.default is own.empty)
        for own in parameters
        if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)
    }
    if takes_any := any(own.kind is own.VAR_KEYWORD for own in parameters):
        arguments |= {
            name: Argument(known.role(name), False) for name in known.arguments if name not in arguments
        }
    # A file's yes and no are 1 and 0, unless they are compared with predicted labels.
    labels = known.labels if isinstance(accumulator, Evaluator) or "y_pred" in arguments else (0, 1)
    return replace(known, arguments=arguments, takes_any=takes_any, labels=labels)


class _CallReader(Reader):
    def __init__(self, schema: Schema) -> None:
        self.schema = replace(schema, reduction=None)  # A user's `update` gets the scores themselves.

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> Call:
        if self.schema.times is not None and named.get("time") is None:
            named["time"] = times.now()  # The same for every slice.
        return Call(tuple(batch), named, tuple(self.schema.arguments))

    def read(self, call: Call) -> Rows:
        size = len(call)
        columns: dict[str, Any] = {CALL: call}
        if (weights := call.argument("sample_weight")) is not None:
            with suppress(InputError, ValueError):  # They are the user's to check. Windows ask which are 0.
                weighty = np.atleast_1d(to_array(weights, "sample_weight").astype(bool))
                columns[WEIGHTS] = np.broadcast_to(weighty.any(axis=tuple(range(1, weighty.ndim))), size)
        return Rows(columns, size, (size,), can_wait=False)


@dataclass(frozen=True, eq=False)
class UserAccumulatorAdapter(Task[Accumulator]):
    """Its state is an accumulator that nobody changes: copy, update, keep.

    The user's `update` may refuse by anything in that state, so it runs in `validate`, on a copy.
    """

    template: Accumulator

    @property
    def refuses_parts(self) -> bool:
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
        draft, call = constraints.copy(), rows.columns[CALL]
        try:
            draft.update(*call.batch, **call.named)
        except InputError as error:
            fault = fault_of(error)
            if PLACES not in rows.columns or not fault or fault.position[:1] in ((), (":",)):
                raise
            position = (*rows.position(fault.position[0]), *fault.position[1:])
            raise bad_value(fault._replace(position=position)) from None
        return draft

    def negatives(self, constraints: Accumulator) -> tuple[Label, ...]:
        if not isinstance(constraints, Evaluator):
            return ()
        labels: tuple[Label, ...] = engine_of(constraints).task.negatives(
            engine_of(constraints).now.constraints
        )
        return labels

    def buffer_bytes(self, state: Accumulator, constraints: Accumulator) -> int:
        return 0

    def update(
        self, state: Accumulator, rows: Rows, constraints: Accumulator, *, may_spill: bool
    ) -> Accumulator:
        return constraints

    def merge(self, states: Sequence[Accumulator], *, within_limits: bool) -> Accumulator:
        total = states[0].copy()
        for state in states[1:]:
            if isinstance(total, Evaluator) and isinstance(state, Evaluator) and is_plain(total, "_merge"):
                merge_into(total, state, within_limits=within_limits)
            else:
                total.merge(state.copy())
        return total

    def coarse(self) -> "UserAccumulatorAdapter":
        return _Unadmitted(self.template)

    def dump(self, state: Accumulator) -> State:
        return dumped(state)

    def restore(self, stored: State) -> Accumulator:
        return restored(self.template, stored)

    def nbytes(self, state: Accumulator) -> int:
        return state.nbytes


class _Unadmitted(UserAccumulatorAdapter):
    """For rows that only a fold assigns to their cells. They never wait, so a refusal is still in time."""

    def update(self, state: Accumulator, rows: Rows, constraints: Any, *, may_spill: bool) -> Accumulator:
        return self.validate(state, rows)
