"""`TwoPhaseWriter`: adds rows to an accumulator by first preparing the change, and then committing it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from streameval._types import Label
from streameval.core.accumulator import Accumulator, takeover_assignments
from streameval.core.atomic import Assignment
from streameval.core.engine import Draft
from streameval.core.evaluator import Evaluator, engine_of, uses_built_in_methods
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of, task_of
from streameval.inputs.times import SECOND
from streameval.monitoring.joining.rows import Row

LABEL_ARGUMENT, SCORE_ARGUMENT = 0, 1  # Their positions in a call to `update`.
# A change that is not committed yet: an engine's, or a copy that a user's `update` has changed, or none.
PreparedChange: TypeAlias = Draft | Accumulator | None


class TwoPhaseWriter:
    """Adds rows to an accumulator in two phases, so that several can change together or not at all.

    Attributes:
        accumulator: The user's accumulator, which is changed in place.
        schema: The arguments that its `update` takes.
        direct_engine: Its engine, if its `update` does nothing but call that engine.
        group_template: An empty accumulator like the one in each of its slices and windows.
    """

    def __init__(self, accumulator: Accumulator) -> None:
        self.accumulator, self.schema = accumulator, schema_of(accumulator)
        self._engine = engine_of(accumulator) if isinstance(accumulator, Evaluator) else None
        self.direct_engine = self._engine if uses_built_in_methods(accumulator, "update") else None
        self.group_template = Spec.of(accumulator).of_one_group().build()
        self._group_task = task_of(self.group_template)
        self._empty_constraints = self._group_task.constraints(self._group_task.empty)

    def writing(self) -> AbstractContextManager[object]:
        """Return the accumulator's lock, which the caller must hold through both phases."""
        return nullcontext() if self._engine is None else self._engine.writing()

    @property
    def constraints(self) -> object:
        """The constraints that the accumulator's new rows must meet, or None if it has no engine."""
        return None if self._engine is None else self._engine.current.constraints

    def validate_argument(
        self, position: int, values: Any, row_count: int | None, label: Label | None = None
    ) -> None:
        """Validate labels without their scores, or scores without their labels, before they begin to wait.

        Args:
            position: `LABEL_ARGUMENT` or `SCORE_ARGUMENT`. The other is filled with a valid example.
            values: The user's labels or scores.
            row_count: The number of rows, or None if the caller passed a single one.
            label: The label to try the scores with, in place of the example's.
        """
        task = self._group_task
        if not (example := task.schema.example):
            return
        batch = list(example if label is None else (label, *example[1:]))
        if row_count is not None:
            batch = [np.array([value]).repeat(row_count, 0) for value in batch]
        batch[position] = values
        call = task.reader.bind(batch, {})
        if not task.reader.as_event(self._empty_constraints, call):  # The fast check of a single row.
            task.validate(self._empty_constraints, task.reader.read(call))

    def prepare(self, rows: Sequence[Row], change: PreparedChange = None) -> PreparedChange:
        """Return a change that adds these rows, after those of an earlier `change`. Nothing is committed."""
        batches: dict[tuple[object, ...], list[Row]] = {}  # Each has one shape and one set of slice columns.
        for row in rows:
            lengths = [len(value) if type(value) is list else None for value in row.values]
            batches.setdefault((*lengths, *[column for column, _ in row.by]), []).append(row)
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

    def _update_arguments(self, rows: list[Row]) -> tuple[list[object], dict[str, object]]:
        """Return the positional and keyword arguments of `update`. A single row is passed as scalars."""
        first = rows[0]
        is_single = len(rows) == 1 and list not in map(type, first.values)

        def column(values: list[object]) -> object:
            return values[0] if is_single else values

        named: dict[str, object] = {}
        if self.schema.takes("time"):
            named["time"] = column([row.time / SECOND for row in rows])
        if self.schema.takes("by"):
            named["by"] = {
                name: column([row.by[index][1] for row in rows]) for index, (name, _) in enumerate(first.by)
            }
        return [column([row.values[index] for row in rows]) for index in range(len(first.values))], named
