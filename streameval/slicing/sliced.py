"""One accumulator for all rows, and one for each value of each column."""

from collections.abc import Iterator
from typing import Any

from streameval.core.accumulator import Accumulator
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, engine_of, read
from streameval.core.notes import annotate
from streameval.core.table import StateTable
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import checked_template, part_of, results
from streameval.errors import InputError
from streameval.inputs import settings, times
from streameval.inputs.slices import SliceKey, members, slice_key
from streameval.slicing.slice_names import in_order, lookalike_notes, refuse_misspelt
from streameval.slicing.sliced_report import SlicedReport, add_remarks, sliced_report
from streameval.slicing.slices import Slices, SliceStates


class Sliced(Evaluator):
    """The template's result for all rows, and for each slice of them. Threads may share it.

    >>> from streameval import BinaryEvaluator
    >>> sliced = Sliced(BinaryEvaluator())
    >>> sliced.update([0, 1, 0, 1], [0.1, 0.2, 0.9, 0.8], by={"country": ["DE", "DE", "FR", "FR"]})
    >>> result = sliced.compute()
    >>> result["country", "DE"]["roc_auc"], result.overall["roc_auc"]
    (1.0, 0.5)

    Args:
        template: Any accumulator. Only its kind and settings are used.
        max_slices: The most slices, over all columns. A batch that would add one more is refused.
        cross: Also slice by each pair of columns, under keys such as `(("country", "os"), ("DE", "iOS"))`.
    """

    _wrapper_role = "slices"
    _engine: Engine[Slices]

    def __init__(self, template: Accumulator, *, max_slices: int = 10_000, cross: bool = False) -> None:
        template = checked_template(template, "Sliced", "by")
        most = settings.whole("max_slices", max_slices, 1)
        super().__init__(Slices(task_of(template), most, settings.flag("cross", cross)), template=template)

    def update(self, *batch: Any, by: Any = None, **named: Any) -> None:
        """The template's `update`. `by` maps each column's name to one value per row, or one for them all."""
        engine = self._engine
        engine.update((engine.reader.inner.bind(batch, named), by))

    def compute(self, **named: Any) -> SlicedReport:
        """The template's `compute`, for each `(column, value)`. That of all rows is `.overall`."""
        if self._engine.task.schema.times is not None and named.get("at") is None:
            named["at"] = times.now()  # The same for every slice.
        overall, slices = read(self)
        result = part_of(self, overall).compute(**named)
        report = sliced_report(result, dict(zip(slices.numbers, results(self, slices, named), strict=True)))
        return add_remarks(annotate(report, self._engine.notes), lookalike_notes(slices.numbers))

    @property
    def overall(self) -> Any:
        """A copy of the accumulator of all rows."""
        return part_of(self, read(self).overall)

    def slice(self, column: str | tuple[str, str], value: Any) -> Any:
        """A copy of one slice's accumulator, for its curves or its drift. It is empty if no row was in it.

        It raises `InputError` for a column that no batch had, and for a value such as "1" whose rows had 1.
        """
        if type((key := slice_key(column, value))[0]) is tuple and not self._engine.task.cross:
            raise InputError("This Sliced holds no pairs of columns.\nCreate it with cross=True.")
        if key not in (slices := read(self).slices).numbers:
            refuse_misspelt(key, slices.numbers)
        return part_of(self, slices.state(key))


def slice_or_empty(sliced: Sliced, key: SliceKey) -> Any:
    """Return a copy of one slice's accumulator, for a key that comes from another `Sliced`."""
    return part_of(sliced, read(sliced).slices.state(key))


def each_slice(sliced: Sliced) -> Iterator[tuple[SliceKey, Any]]:
    slices = read(sliced).slices
    return ((key, part_of(sliced, state)) for key, state in zip(slices.numbers, slices.states(), strict=True))


def narrowed_state(sliced: Sliced, state: SliceStates, key: SliceKey) -> SliceStates:
    """Return a state with one slice in the place of all rows. Its slices are that one and its pairs."""
    table = state.slices
    inside = {other: table.state(other) for other in table.numbers if other == key or key in members(other)}
    return SliceStates(table.state(key), StateTable.of(engine_of(sliced).task.inner, in_order, inside))
