"""Helpers for wrappers such as `Sliced` and `Windowed`, which run a template accumulator on many groups."""

from dataclasses import replace
from typing import Any

from streameval._text import show
from streameval.core.accumulator import Accumulator, settings_of, templates_in
from streameval.core.evaluator import Evaluator, engine_of, uses_built_in_methods
from streameval.core.notes import Note
from streameval.core.table import ComputeResult, Table
from streameval.core.task import TaskState
from streameval.core.user_adapter import accumulator_of, schema_of, task_of, uses_built_in_task
from streameval.errors import InputError
from streameval.inputs.indexes import require_aligned


class JoinerBase(Accumulator):
    """The base by which wrappers recognize a `LabelJoiner`, whose rows do not come through `update`."""


class WrappingEvaluator(Evaluator):
    """The base of `Sliced`, `Windowed`, `Resampled` and `Compared`."""

    def update_lists(self, relevant: Any, ranked: Any, sample_weight: Any = None, **named: Any) -> None:
        """Add queries as lists of ids, as `RankingEvaluator.update_lists` does.

        `by`, `time` and `unit` are as for `update`, with one value for each query or one for them all.
        """
        require_aligned({"relevant": relevant, "ranked": ranked, "sample_weight": sample_weight, **named})
        self._engine.add(self._engine.reader.read_lists(relevant, ranked, sample_weight, **named))


def not_a_template_error(template: object) -> InputError:
    return InputError(f"template is {show(template)}.\nPass an accumulator, such as BinaryEvaluator().")


def checked_template(template: object, wrapper: str, argument: str | None) -> Accumulator:
    """Return an empty copy of a template, or raise if the named wrapper cannot add `argument` to it."""
    if not isinstance(template, Accumulator):
        raise not_a_template_error(template)
    if isinstance(template, JoinerBase):
        raise InputError(f"A LabelJoiner cannot be a template.\nMake the {wrapper} its target.")
    if argument in schema_of(template).arguments:
        raise InputError(f"The template already takes {argument}=.\nUse one {wrapper}.")
    return template.fresh()


def group_accumulator(wrapper: Evaluator, state: TaskState, notes: tuple[Note, ...] | None = None) -> Any:
    """Return an accumulator for the state of one slice or window. By default it has the wrapper's notes."""
    accumulator = accumulator_of(settings_of(wrapper)["template"], state)
    if notes is None:
        notes = engine_of(wrapper).notes
    if notes and isinstance(accumulator, Evaluator):
        engine_of(accumulator).notes = notes
    return accumulator


def with_template(wrapper: Evaluator, template: Accumulator) -> Evaluator:
    """Return an empty wrapper of the same class and settings around another template."""
    other = object.__new__(type(wrapper))  # A user's subclass may have any constructor.
    Evaluator.__init__(other, replace(engine_of(wrapper).task, inner=task_of(template)), template=template)
    return other


def has_built_in_compute(template: Accumulator) -> bool:
    """Return whether `compute` runs no user's code, so that its result depends only on state and options."""
    if not uses_built_in_task(template) or not uses_built_in_methods(template, "compute"):
        return False
    return all(map(has_built_in_compute, templates_in(template)))


def group_results(wrapper: Evaluator, table: Table, named: dict[str, Any]) -> list[ComputeResult]:
    """Return the template's `compute(**named)` for each group, without the notes, which are never cached."""
    options = named if has_built_in_compute(settings_of(wrapper)["template"]) else None
    return table.results(lambda state: group_accumulator(wrapper, state, notes=()).compute(**named), options)
