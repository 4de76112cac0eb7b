"""`Sliced` evaluates all rows, and the rows with each value of each column."""

from collections.abc import Iterator
from typing import Any

from streameval.core.accumulator import Accumulator
from streameval.core.engine import Engine
from streameval.core.evaluator import engine_of, read_state
from streameval.core.notes import annotate
from streameval.core.table import StateTable
from streameval.core.task import TaskState
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import WrappingEvaluator, checked_template, group_accumulator, group_results
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey, component_slices, slice_key
from streameval.report import Report
from streameval.slicing.slice_names import lookalike_notes, refuse_misspelt, sort_slices
from streameval.slicing.sliced_report import SlicedReport, sliced_report
from streameval.slicing.slices import SlicedTask, SliceStates


class SlicedThresholds(SlicedReport):
    """The result of `Sliced.best_threshold`, whose table also has each threshold."""

    def _table_rows(self) -> list[list[Any]]:
        # People copy a threshold, and a rounded one can be another operating point.
        column = ["threshold", *(repr(report["threshold"]) for report in (self.overall, *self.values()))]
        return [
            [name, cell, *rest] for (name, *rest), cell in zip(super()._table_rows(), column, strict=True)
        ]


class Sliced(WrappingEvaluator):
    """A wrapper that gives the template's result for all rows and for each slice. Threads may share it.

    >>> from streameval import BinaryEvaluator
    >>> sliced = Sliced(BinaryEvaluator())
    >>> sliced.update([0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], by={"country": ["DE", "DE", "FR", "FR"]})
    >>> result = sliced.compute()
    >>> result["country", "DE"]["roc_auc"], result.overall["roc_auc"]
    (1.0, 0.5)

    Args:
        template: Any accumulator. Only its kind and settings are used.
        max_slices: The limit on the slices of all columns together. A batch that exceeds it is refused.
        cross: Also slice by each pair of columns, under keys such as `(("country", "os"), ("DE", "iOS"))`.
    """

    _wrapper_role = "slices"
    _engine: Engine[SlicedTask]

    def __init__(self, template: Accumulator, *, max_slices: int = 10_000, cross: bool = False) -> None:
        template = checked_template(template, "Sliced", "by")
        max_slices, cross = settings.whole_number("max_slices", max_slices, 1), settings.flag("cross", cross)
        super().__init__(SlicedTask(task_of(template), max_slices, cross), template=template)

    def update(self, *batch: Any, by: Any = None, **named: Any) -> None:
        """Add a batch, with the arguments of the template's `update`.

        `by` maps each column's name to one value per row, or to one value for them all.
        """
        engine = self._engine
        engine.update((engine.reader.inner.bind(batch, named), by))

    def compute(self, **named: Any) -> SlicedReport:
        """Return the template's result for each `(column, value)`. The result of all rows is `.overall`."""
        if self._engine.task.schema.times is not None and named.get("at") is None:
            named["at"] = times.now()  # Read the clock once, so that every slice gets the same window.
        overall, slices = read_state(self)
        overall_result = group_accumulator(self, overall).compute(**named)
        slice_results = dict(zip(slices.positions, group_results(self, slices, named), strict=True))
        report = annotate(sliced_report(overall_result, slice_results), self._engine.notes)
        if hasattr(report.overall, "notes"):  # A user's result may be anything.
            report.overall.notes.extend(lookalike_notes(slices.positions))
        return report

    def best_threshold(self, *goal: Any, **named: Any) -> SlicedReport:
        """Return the template's `best_threshold` for each `(column, value)`. That of all rows is `.overall`.

        The arguments are the template's, such as `min_precision=0.9`. A slice in which no threshold meets
        the limits has nan for every value.
        """

        def best(state: TaskState) -> Report:
            accumulator = group_accumulator(self, state)
            evaluator = getattr(accumulator, "evaluator", accumulator)  # A `Resampled` holds its rows in one.
            if not hasattr(evaluator, "best_threshold"):
                raise InputError(
                    f"A {type(evaluator).__name__} has no best threshold.\n"
                    "Slice an evaluator of one classifier's scores, or take each slice with slice()."
                )
            report: Report = evaluator.best_threshold(*goal, **named)
            return report

        overall, slices = read_state(self)
        of_all_rows = best(overall)
        return SlicedThresholds({key: best(state) for key, state in slices.items()}, of_all_rows)

    @property
    def overall(self) -> Any:
        """A copy of the accumulator of all rows."""
        return group_accumulator(self, read_state(self).overall)

    def slice(self, column: str | tuple[str, str], value: Any) -> Any:
        """Return a copy of one slice's accumulator, for its curves or its drift.

        The accumulator is empty if no row was in the slice. A column that no batch had raises `InputError`,
        and so does a value such as "1" whose rows had 1.
        """
        key = slice_key(column, value)
        if not isinstance(column, str) and not self._engine.task.cross:
            raise InputError("This Sliced holds no pairs of columns.\nCreate it with cross=True.")
        slices = read_state(self).slices
        if key not in slices.positions:
            refuse_misspelt(key, slices.positions)
        return group_accumulator(self, slices.state(key))


def slice_or_empty(sliced: Sliced, key: SliceKey) -> Any:
    """Return a copy of one slice's accumulator. Unlike `Sliced.slice`, this never refuses the key."""
    return group_accumulator(sliced, read_state(sliced).slices.state(key))


def each_slice(sliced: Sliced) -> Iterator[tuple[SliceKey, Any]]:
    """Yield each slice's key, with a copy of its accumulator."""
    return ((key, group_accumulator(sliced, state)) for key, state in read_state(sliced).slices.items())


def narrowed_state(sliced: Sliced, state: SliceStates, key: SliceKey) -> SliceStates:
    """Return a state that has only one slice's rows. Its slices are that one and those crossed with it."""
    table = state.slices
    inside = {
        other: table.state(other)
        for other in table.positions
        if other == key or key in component_slices(other)
    }
    return SliceStates(table.state(key), StateTable.of(engine_of(sliced).task.inner, sort_slices, inside))
