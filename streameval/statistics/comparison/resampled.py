"""`Resampled` adds confidence intervals to any accumulator, and `Compared` compares models with it."""

from collections.abc import Iterable, Set
from typing import Any

from streameval._text import show_all
from streameval.core.accumulator import Accumulator
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, engine_of, read_state
from streameval.core.spec import Spec
from streameval.core.task import Task
from streameval.core.user_adapter import UserAccumulatorAdapter, task_of
from streameval.core.wrapping import WrappingEvaluator, checked_template, group_accumulator
from streameval.errors import InputError
from streameval.evaluators.collection import CollectionTask
from streameval.evaluators.mistakes import MistakesTask
from streameval.inputs import settings
from streameval.report import Report
from streameval.slicing.selection import all_rows
from streameval.statistics.comparison import sliced  # noqa: F401  This tells Sliced how to report a comparison.
from streameval.statistics.comparison.differences import Comparison, add_skip_notes, compare_pairs
from streameval.statistics.comparison.paired_tests import ModelPair
from streameval.statistics.comparison.replicates import replicates_by_pair, single_model_replicates
from streameval.statistics.comparison.sample import JackknifeGroups, NamedJackknifeGroups

MAX_GROUPS = 4096


def _check_template(template: object, wrapper: str) -> tuple[Accumulator, Task[Any]]:
    """Return an empty copy of the template and its task, or raise if it cannot have intervals."""
    template = checked_template(template, wrapper, None)
    inner = task_of(template)
    schema = inner.schema
    if schema.resamples:
        raise InputError(f"The template has intervals already.\nGive the {wrapper} the evaluator inside it.")
    if "by" in schema.arguments or schema.times is not None:
        outer = type(template).__name__
        raise InputError(
            f"The template is a {outer}, and a {wrapper} goes innermost.\nUse {outer}({wrapper}(...))."
        )
    if "unit" in schema.arguments:
        raise InputError(
            f"The template's update takes unit=, which is the {wrapper}'s.\nRename that argument."
        )
    if isinstance(inner, MistakesTask):
        raise InputError("A Mistakes lists rows, and has no metric to test.\nUse an evaluator.")
    if not schema.merges:
        raise InputError("The template does not merge, so it has no intervals.\nUse an evaluator.")
    return template, inner


def _check_group_count(groups: object) -> int:
    if (count := settings.whole_number("groups", groups, least=2)) > MAX_GROUPS:
        raise settings.setting_error("groups", groups, f"at most {MAX_GROUPS:,}")
    return count


# `Resampled` and `Compared` share the next function as a method.


def _update(self: Evaluator, *batch: Any, unit: Any = None, **named: Any) -> None:
    """Add a batch, as the template's `update` does. Related rows, such as one user's, share a `unit`."""
    engine = self._engine
    engine.update(engine.reader.bind(batch, named | {"unit": unit}))


class Resampled(WrappingEvaluator):
    """An accumulator that gives the template's report with a confidence interval for every key.

    >>> from streameval import BinaryEvaluator
    >>> evaluator = Resampled(BinaryEvaluator())
    >>> evaluator.update([0, 1, 0, 1] * 100, [0.1, 0.4, 0.6, 0.9] * 100)
    >>> report = evaluator.compute()
    >>> report["roc_auc"], [round(end, 2) for end in report.intervals["roc_auc"]]
    (0.75, [0.7, 0.8])

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        groups: The number of jackknife groups. More give steadier intervals, in more time and memory.
    """

    _wrapper_role = "intervals"
    _engine: Engine[JackknifeGroups]

    def __init__(self, template: Accumulator, groups: int = 32) -> None:
        template, inner = _check_template(template, "Resampled")
        super().__init__(JackknifeGroups(inner, _check_group_count(groups)), template=template)

    update = _update

    def compute(self, level: float = 0.95, **named: Any) -> Report:
        """Return the template's report, with each key's `(low, high)` at this level in `.intervals`."""
        level, state = settings.level(level), self._engine.task.for_reading(read_state(self))
        return single_model_replicates(self, state, named).report_with_intervals(level)

    @property
    def evaluator(self) -> Any:
        """A copy of the template that holds the rows, for its curves and thresholds."""
        return group_accumulator(self, read_state(self).totals[0])


class Compared(WrappingEvaluator):
    """An accumulator that compares several models on the same rows.

    Chance affects the models alike, so even a small difference can be clear.

    >>> from streameval import BinaryEvaluator
    >>> pair = Compared(BinaryEvaluator(), ["old", "new"])
    >>> scores = {"old": [0.1, 0.4, 0.6, 0.9] * 100, "new": [0.1, 0.6, 0.6, 0.9] * 100}
    >>> pair.update([0, 1, 0, 1] * 100, scores)
    >>> difference = pair.compute().difference("roc_auc")
    >>> difference.value, difference.verdict
    (0.125, 'better')

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        models: The models' names, with the baseline first. In `update`, the scores (or predicted labels) are
            a dict or a data frame with an entry for each.
        groups: The number of jackknife groups, as in `Resampled`.
    """

    _wrapper_role = "intervals"
    _engine: Engine[NamedJackknifeGroups]

    def __init__(self, template: Accumulator, models: Iterable[str], groups: int = 32) -> None:
        template, inner = _check_template(template, "Compared")
        groups = _check_group_count(groups)
        names = [] if isinstance(models, str | Set) or not isinstance(models, Iterable) else list(models)
        if not all(isinstance(name, str) for name in names) or not 2 <= len({*names}) == len(names):
            wanted = "a list of two or more distinct names, with the baseline first"
            raise settings.setting_error("models", models, wanted)
        tasks = [*inner.inner.values()] if isinstance(inner, CollectionTask) else [inner]
        if any(task.schema.output_argument is None for task in tasks):
            raise InputError(
                "The template's update has no argument for a model's output.\nName one y_score or y_pred."
            )
        if any(isinstance(task, UserAccumulatorAdapter) and task.schema.skips_missing for task in tasks):
            raise InputError(
                "The template has its own update, so a row that one model lacks cannot be skipped for all.\n"
                'Drop such rows first, and use missing="raise".'
            )
        names = [*map(str.__str__, names)]  # A subclass, such as NumPy's string, becomes a plain str.
        super().__init__(NamedJackknifeGroups(inner, groups, names), template=template)

    update = _update

    def compute(self, level: float = 0.95, **named: Any) -> Comparison:
        """Return each model's report with its intervals, in a mapping that has `difference(key, model)`."""
        level, task = settings.level(level), self._engine.task
        state = task.for_reading(read_state(self))
        is_two_class = len(state.class_counts) == 2 and not task.schema.is_multilabel
        pairs = {
            task.models[model]: ModelPair(pair[0], pair[model], state.disagreements[model - 1], is_two_class)
            for model, pair in enumerate(replicates_by_pair(self, state, named), 1)
        }
        comparison = compare_pairs(Spec.of(self), task.models[0], pairs, level)
        add_skip_notes(comparison, [state.skipped_by_model[model] for model in range(len(task.models))])
        return comparison

    def model(self, name: str) -> Any:
        """Return a copy of the template that holds one model's rows, for its curves and thresholds."""
        if name not in (names := self._engine.task.models):
            raise settings.setting_error("name", name, f"one of {show_all(names)}")
        return group_accumulator(self, read_state(self).totals[names.index(name)])


def models_of(accumulator: Accumulator) -> dict[str | None, Any]:
    """Return each model's evaluator by name, with all the rows and no wrapper. One model is named None."""
    accumulator = all_rows(accumulator)
    if isinstance(accumulator, Compared):
        return {name: accumulator.model(name) for name in engine_of(accumulator).task.models}
    return {None: accumulator.evaluator if isinstance(accumulator, Resampled) else accumulator}


def first_model(accumulator: Accumulator) -> Any:
    """Return the evaluator of the only model, or of the baseline, with all the rows and no wrapper."""
    return next(iter(models_of(accumulator).values()))
