"""`Resampled` and `Compared`: any accumulator, with what chance does to its result."""

from collections.abc import Iterable, Set
from functools import partial
from typing import Any

from streameval._text import show_all
from streameval.core.accumulator import Accumulator
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, engine_of, read
from streameval.core.task import Task
from streameval.core.user_adapter import UserAccumulatorAdapter, task_of
from streameval.core.wrapping import checked_template, part_of
from streameval.errors import InputError
from streameval.evaluators.mistakes import MistakesTask
from streameval.evaluators.ranking import RankingTask
from streameval.inputs import settings
from streameval.inputs.id_lists import read_lists
from streameval.report import Report
from streameval.slicing.selection import all_rows
from streameval.statistics.comparison import sliced  # noqa: F401  This tells Sliced how to report a comparison.
from streameval.statistics.comparison.differences import Comparison, compared, with_skipped
from streameval.statistics.comparison.paired import Pair
from streameval.statistics.comparison.reader import model_argument
from streameval.statistics.comparison.replicates import replicates
from streameval.statistics.comparison.sample import JackknifeGroups, NamedJackknifeGroups

MOST_GROUPS = 4096


def _parts(template: Any, wrapper: str, groups: object) -> tuple[Accumulator, Task[Any], int]:
    template = checked_template(template, wrapper, None)
    schema = (inner := task_of(template)).schema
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
    if (count := settings.whole("groups", groups, least=2)) > MOST_GROUPS:
        raise settings.refusal("groups", groups, f"at most {MOST_GROUPS:,}")
    return template, inner, count


# The methods of both.


def _update(self: Evaluator, *batch: Any, unit: Any = None, **named: Any) -> None:
    """The template's `update`. Rows that belong together, such as one user's, share a `unit`."""
    engine = self._engine
    engine.update(engine.reader.bind(batch, named | {"unit": unit}))


def _update_lists(
    self: Evaluator, relevant: Any, ranked: Any, sample_weight: Any = None, *, unit: Any = None
) -> None:
    """A `RankingEvaluator`'s `update_lists`."""
    task: JackknifeGroups = self._engine.task
    if not isinstance(task.inner, RankingTask):
        raise InputError("update_lists is for a template that is a plain RankingEvaluator.\nUse update.")
    rules = task.inner.rules
    read_one = partial(read_lists, relevant, sample_weight=sample_weight, gain=rules.gain, depth=rules.depth)
    self._engine.add(task.reader.joined(read_one, task.reader.by_model("ranked", ranked), unit))


class Resampled(Evaluator):
    """The template's report, with an interval for every key, in fixed memory.

    >>> from streameval import BinaryEvaluator
    >>> evaluator = Resampled(BinaryEvaluator())
    >>> evaluator.update([0, 1, 0, 1] * 100, [0.1, 0.4, 0.6, 0.9] * 100)
    >>> report = evaluator.compute()
    >>> report["roc_auc"], [round(end, 2) for end in report.intervals["roc_auc"]]
    (0.75, [0.7, 0.8])

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        groups: The rows are split into so many. More give steadier intervals, in more time and memory.
    """

    _wrapper_role = "intervals"
    _engine: Engine[JackknifeGroups]

    def __init__(self, template: Accumulator, groups: int = 32) -> None:
        template, inner, groups = _parts(template, "Resampled", groups)
        super().__init__(JackknifeGroups(inner, groups), template=template)

    update, update_lists = _update, _update_lists

    def compute(self, level: float = 0.95, **named: Any) -> Report:
        """The template's `compute`, and in `.intervals` each key's `(low, high)` at this level."""
        level, state = settings.level(level), self._engine.task.for_reading(read(self))
        return next(replicates(self, state, named))[0].reported(level)

    @property
    def evaluator(self) -> Any:
        """A copy of the template that holds the rows, for its curves and thresholds."""
        return part_of(self, read(self).totals[0])


class Compared(Evaluator):
    """Several models on the same rows. Chance affects them alike, so a small difference can be clear.

    >>> from streameval import BinaryEvaluator
    >>> pair = Compared(BinaryEvaluator(), ["old", "new"])
    >>> scores = {"old": [0.1, 0.4, 0.6, 0.9] * 100, "new": [0.1, 0.6, 0.6, 0.9] * 100}
    >>> pair.update([0, 1, 0, 1] * 100, scores)
    >>> difference = pair.compute().difference("roc_auc")
    >>> difference.value, difference.verdict
    (0.125, 'better')

    Args:
        template: Any accumulator that merges. Only its kind and settings are used.
        models: Their names, with the baseline first. In `update`, the scores (or predicted labels) are a
            dict or a data frame with an entry for each.
        groups: As in `Resampled`.
    """

    _wrapper_role = "intervals"
    _engine: Engine[NamedJackknifeGroups]

    def __init__(self, template: Accumulator, models: Iterable[str], groups: int = 32) -> None:
        template, inner, groups = _parts(template, "Compared", groups)
        names = [] if isinstance(models, str | Set) or not isinstance(models, Iterable) else list(models)
        if not all(isinstance(name, str) for name in names) or not 2 <= len({*names}) == len(names):
            raise settings.refusal(
                "models", models, "a list of two or more distinct names, with the baseline first"
            )
        if model_argument(inner.schema) is None:
            raise InputError(
                "The template's update has no argument for a model's output.\nName one y_score or y_pred."
            )
        if isinstance(inner, UserAccumulatorAdapter) and inner.schema.skips_missing:
            raise InputError(
                "The template has its own update, so a row that one model lacks cannot be skipped for all.\n"
                'Drop such rows first, and use missing="raise".'
            )
        super().__init__(NamedJackknifeGroups(inner, groups, [*map(str.__str__, names)]), template=template)

    update, update_lists = _update, _update_lists

    def compute(self, level: float = 0.95, **named: Any) -> Comparison:
        """Each model's report with its intervals, and `difference(key, model)`."""
        level, task = settings.level(level), self._engine.task
        state = task.for_reading(read(self))
        classes = 0 if task.schema.is_multilabel else len(state.classes)
        pairs = {
            task.models[model]: Pair(found[0], found[model], state.disagreements[model - 1], classes)
            for model, found in enumerate(replicates(self, state, named), 1)
        }
        lacking = [state.skipped[model] for model in range(len(task.models))]
        return with_skipped(compared(task.models[0], pairs, level), lacking)

    def model(self, name: str) -> Any:
        """A copy of the template that holds one model's rows, for its curves and thresholds."""
        if name not in (names := self._engine.task.models):
            raise settings.refusal("name", name, f"one of {show_all(names)}")
        return part_of(self, read(self).totals[names.index(name)])


def models_of(accumulator: Accumulator) -> dict[str | None, Any]:
    """Return each model's evaluator by name, with all the rows and no wrapper. One model is named None."""
    accumulator = all_rows(accumulator)
    if isinstance(accumulator, Compared):
        return {name: accumulator.model(name) for name in engine_of(accumulator).task.models}
    return {None: accumulator.evaluator if isinstance(accumulator, Resampled) else accumulator}


def first_model(accumulator: Accumulator) -> Any:
    """Return the evaluator of the only model, or of the baseline, with all the rows and no wrapper."""
    return next(iter(models_of(accumulator).values()))
