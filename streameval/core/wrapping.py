"""What every accumulator around a template shares."""

from typing import Any

from streameval._text import show
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.evaluator import Evaluator, engine_of, is_plain
from streameval.core.notes import Note
from streameval.core.table import Table
from streameval.core.user_adapter import UserAccumulatorAdapter, accumulator_of, schema_of, task_of
from streameval.errors import InputError


class TakesHalves(Accumulator):
    """Its rows do not come through `update`."""


def checked_template(template: Any, wrapper: str, argument: str | None) -> Accumulator:
    if not isinstance(template, Accumulator):
        raise InputError(f"template is {show(template)}.\nPass an accumulator, such as BinaryEvaluator().")
    if isinstance(template, TakesHalves):
        raise InputError(f"A LabelJoiner cannot be a template.\nMake the {wrapper} its target.")
    if argument in schema_of(template).arguments:
        raise InputError(f"The template already takes {argument}=.\nUse one {wrapper}.")
    return template.fresh()


def part_of(wrapper: Evaluator, state: Any, notes: tuple[Note, ...] | None = None) -> Any:
    """Return an accumulator for one slice or window. By default it has all of the wrapper's notes."""
    part = accumulator_of(settings_of(wrapper)["template"], state)
    if (notes := engine_of(wrapper).notes if notes is None else notes) and isinstance(part, Evaluator):
        engine_of(part).notes = notes
    return part


def computes_as_ours(template: Accumulator) -> bool:
    """Then its result follows from its state and the options alone."""
    if isinstance(task_of(template), UserAccumulatorAdapter) or not is_plain(template, "compute"):
        return False
    return "template" not in (settings := settings_of(template)) or computes_as_ours(settings["template"])


def results(wrapper: Evaluator, table: Table, named: dict[str, Any]) -> list[Any]:
    """The template's `compute` for each cell. The reports are cached, so the caller adds any notes."""
    options = named if computes_as_ours(settings_of(wrapper)["template"]) else None
    return table.results(lambda state: part_of(wrapper, state, notes=()).compute(**named), options)
