"""`TwoPhaseWriter`: adds rows to an accumulator by first preparing the change, and then committing it."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from streameval._text import join_with_and
from streameval._types import Label
from streameval.core.accumulator import Accumulator, takeover_assignments
from streameval.core.atomic import Assignment
from streameval.core.engine import Draft
from streameval.core.evaluator import Evaluator, engine_of, uses_built_in_methods
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of, task_of
from streameval.core.wrapping import JoinerBase
from streameval.errors import InputError
from streameval.inputs.schema import Role
from streameval.inputs.settings import setting_error
from streameval.inputs.times import SECOND
from streameval.monitoring.joining.rows import Pair, Value

# A change that is not committed yet: an engine's, or a copy that a user's `update` has changed, or none.
PreparedChange: TypeAlias = Draft | Accumulator | None


class TwoPhaseWriter:
    """Adds rows to an accumulator in two phases, so that several can change together or not at all.

    Attributes:
        accumulator: The user's accumulator, which is changed in place.
        schema: The arguments that its `update` takes.
        direct_engine: Its engine, if its `update` does nothing but call that engine.
    """

    def __init__(self, setting: str, accumulator: object, *, takes_labels: bool) -> None:
        """Wrap the value of a joiner's setting, or raise if its `update` needs more than a joiner has."""
        if takes_labels:
            required_count, wanted = 2, "an accumulator of labels and scores alone, such as BinaryEvaluator()"
        else:
            required_count, wanted = 1, "an accumulator of scores alone, such as ScoreDistribution()"
        if not isinstance(accumulator, Accumulator) or isinstance(accumulator, JoinerBase):
            raise setting_error(setting, accumulator, wanted)
        template = Spec.of(accumulator).of_one_group().build()  # It is like one of the slices or windows.
        schema, supplied_roles = schema_of(template), (Role.TIME, Role.SLICE)  # A joiner can pass these on.
        others = [argument for argument in schema.arguments.values() if argument.role not in supplied_roles]
        takes_ids = any(argument.role is Role.ID for argument in others)
        has_wrong_count = sum(argument.required for argument in others) != required_count
        if (has_wrong_count or takes_ids or schema.models) and not schema.takes_any:
            raise InputError(
                f"{setting} holds a {type(template).__name__}, whose update takes "
                f"{join_with_and(list(schema.arguments))}.\nPass {wanted}."
            )
        if schema.takes_tag_lists:
            raise InputError(
                f"{setting} holds an EntityEvaluator, and a LabelJoiner cannot hold lists of tags.\n"
                "Join the sentences first, or pass files to evaluate with labels=."
            )
        self.accumulator, self.schema, self._takes_labels = accumulator, schema_of(accumulator), takes_labels
        self._engine = engine_of(accumulator) if isinstance(accumulator, Evaluator) else None
        self.direct_engine = self._engine if uses_built_in_methods(accumulator, "update") else None
        self._group_task = task_of(template)
        self._empty_constraints = self._group_task.constraints(self._group_task.empty)

    def writing(self) -> AbstractContextManager[object]:
        """Return the accumulator's lock, which the caller must hold through both phases."""
        return nullcontext() if self._engine is None else self._engine.writing()

    def validate(self, argument: str, values: Any, row_count: int | None, label: Label | None = None) -> None:
        """Validate "y_true" or "y_score" before its rows wait, beside a valid example of the other.

        `row_count` is None for a single row. `label` is tried with the scores, in place of the example's.
        """
        task = self._group_task
        if not (example := task.schema.example):
            return
        batch = list(example if label is None else (label, *example[1:]))
        if row_count is not None:
            batch = [np.array([value]).repeat(row_count, 0) for value in batch]
        batch[0 if argument == "y_true" else 1] = values
        call = task.reader.bind(batch, {})
        if not task.reader.as_event(self._empty_constraints, call):  # The fast check of a single row.
            task.validate(self._empty_constraints, task.reader.read(call))

    def prepare(self, pairs: Iterable[Pair], change: PreparedChange = None) -> PreparedChange:
        """Return a change that adds these rows, after those of an earlier `change`. Nothing is committed."""
        batches: dict[tuple[object, ...], list[Pair]] = {}  # Each has one shape and one set of slice columns.
        for pair in pairs:
            row, label = pair
            batches.setdefault(
                (_length(label), _length(row.value), *[name for name, _ in row.by]), []
            ).append(pair)
        for positional, named in map(self._update_arguments, batches.values()):
            if (engine := self.direct_engine) is not None:
                assert change is None or isinstance(change, Draft)
                change = engine.prepare(engine.reader.bind(positional, named), change)
            else:
                assert not isinstance(change, Draft)
                change = (self.accumulator if change is None else change).copy()
                change.update(*positional, **named)
        return change

    def commit_steps(self, change: PreparedChange) -> list[Assignment]:
        """Return the assignments that commit a prepared change."""
        if isinstance(change, Draft):
            assert self.direct_engine is not None
            return self.direct_engine.commit_assignments(change)
        return [] if change is None else takeover_assignments(self.accumulator, change)

    def _update_arguments(self, pairs: list[Pair]) -> tuple[list[object], dict[str, object]]:
        """Return the positional and keyword arguments of `update`. A single row is passed as scalars."""
        first, first_label = pairs[0]
        is_single = len(pairs) == 1 and list not in (type(first.value), type(first_label))

        def column(values: list[object]) -> object:
            return values[0] if is_single else values

        named: dict[str, object] = {}
        if self.schema.takes("time"):
            named["time"] = column([row.time / SECOND for row, _ in pairs])
        if self.schema.takes("by"):
            named["by"] = {
                name: column([row.by[index][1] for row, _ in pairs])
                for index, (name, _) in enumerate(first.by)
            }
        scores = column([row.value for row, _ in pairs])
        return [column([label for _, label in pairs]), scores] if self._takes_labels else [scores], named


def _length(value: Value) -> int | None:
    return len(value) if type(value) is list else None
