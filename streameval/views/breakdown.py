"""Any accumulator's results, whatever wraps it: for all rows, and by class, slice and window."""

from collections import Counter
from collections.abc import Container, Iterator
from datetime import datetime
from typing import Any

from streameval._cached import cached
from streameval._text import printable, show
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.evaluator import Evaluator, engine_of
from streameval.core.wrapping import computes_as_ours
from streameval.evaluators.confusion_matrix import MatrixTask
from streameval.evaluators.one_vs_rest import OneVsRest
from streameval.inputs.slices import SliceKey
from streameval.report import as_report
from streameval.slicing.selection import window_results
from streameval.slicing.slice_names import lookalike_notes, slice_names
from streameval.slicing.sliced import Sliced, each_slice, slice_or_empty
from streameval.slicing.windowed import Windowed, all_panes, each_window
from streameval.statistics.comparison.differences import Comparison
from streameval.statistics.comparison.resampled import models_of


class Breakdown:
    """`slices` and `windows` are None unless the accumulator has that wrapper.

    Each result is a `Report`, or of a `Compared`, a `Comparison`.
    """

    def __init__(self, accumulator: Accumulator, *, slices_by_window: bool = False) -> None:
        self.accumulator, self.sliced = accumulator, sliced_in(accumulator)
        self.whole = whole_of(accumulator if self.sliced is None else self.sliced)
        self.overall = result_of(self.whole)
        self.slices = slices_of(self.sliced)
        self.windows = window_results(accumulator, with_slices=slices_by_window)
        if (windowed := _windowed(accumulator)) is not None and windowed.dropped:
            self.overall.notes.append(
                f"{windowed.dropped:,} evicted or late rows are in none of these figures."
            )

        self.overall.notes += self._split_query_notes() + lookalike_notes(self.slices or ())

    def _split_query_notes(self) -> list[str]:
        counted = Counter[str]()
        for (column, _), report in (self.slices or {}).items():
            counted[f"slices of {show(column)}"] += _size(report, "queries")
        counted["windows"] = sum(_size(window.result, "queries") for window in self.windows or ())
        return [
            f"Some queries are split among the {parts}, which each rank only their own share of the items."
            for parts, queries in counted.items()
            if queries > _size(self.overall, "queries")
        ]

    @property
    def zone(self) -> str:
        return zone_in(self.accumulator)

    @cached
    def tables(self) -> dict[str, list[tuple[str, Any]]]:
        """The named reports of each kind of part that there is."""
        return dict(self._tables())

    def mark_windows(self, starts: Container[datetime], remark: str) -> None:
        named = self.tables.get("window", [])
        for at, window in enumerate(self.windows or ()):
            if window.start in starts:
                named[at] = f"{named[at][0]} ({remark})", window.result

    def _tables(self) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
        plain: Any = models_of(self.whole).get(None)
        task = engine_of(plain).task if isinstance(plain, Evaluator) else None
        if isinstance(task, OneVsRest) or (isinstance(task, MatrixTask) and task.pos_label is None):
            yield "class", [(printable(str(label)), own) for label, own in plain.per_class().items()]
        if self.slices:
            yield "slice", list(zip(slice_names(self.slices), self.slices.values(), strict=True))
        if self.windows:
            starts = [window.start.replace(tzinfo=None) for window in self.windows]
            has_hours = any(start.time() != datetime.min.time() for start in starts)
            names = [str(start if has_hours else start.date()) for start in starts]
            if len(set(names)) < len(names):  # An hour was repeated at the end of summer time.
                names = [
                    f"{name} {own.start.tzname()}" for name, own in zip(names, self.windows, strict=True)
                ]
            yield "window", [(name, window.result) for name, window in zip(names, self.windows, strict=True)]


def whole_of(accumulator: Any) -> Any:
    """The accumulator of all the rows that the wrappers still hold."""
    while isinstance(accumulator, Sliced | Windowed):
        accumulator = accumulator.overall if isinstance(accumulator, Sliced) else all_panes(accumulator)
    return accumulator


def result_of(accumulator: Any) -> Any:
    """That of all those rows."""
    result = whole_of(accumulator).compute()
    return result if isinstance(result, Comparison) else as_report(result)


def _size(result: Any, key: str) -> int:
    return int((next(iter(result.values())) if isinstance(result, Comparison) else result).get(key, 0))


def sliced_in(accumulator: Any) -> Sliced | None:
    """The slices of all the rows, if there are any."""
    if isinstance(accumulator, Windowed) and isinstance(settings_of(accumulator)["template"], Sliced):
        accumulator = all_panes(accumulator)
    return accumulator if isinstance(accumulator, Sliced) else None


def slices_of(accumulator: Any) -> dict[SliceKey, Any] | None:
    if (accumulator := sliced_in(accumulator)) is None:
        return None
    if computes_as_ours(accumulator) and _windowed(accumulator) is None:
        return dict(accumulator.compute())
    return {key: result_of(part) for key, part in each_slice(accumulator)}


def windows_in(accumulator: Any, key: SliceKey | None = None) -> Iterator[tuple[datetime, datetime, Any]]:
    """The innermost accumulator of each window, for all rows or one slice."""
    if key is not None and isinstance(accumulator, Sliced):
        accumulator, key = slice_or_empty(accumulator, key), None
    for start, end, own in () if (windowed := _windowed(accumulator)) is None else each_window(windowed):
        yield start, end, whole_of(own if key is None else slice_or_empty(own, key))


def zone_in(accumulator: Any) -> str:
    return str(((windowed := _windowed(accumulator)) and engine_of(windowed).task.timezone) or "UTC")


def _windowed(accumulator: Any) -> Windowed | None:
    if isinstance(accumulator, Sliced) and isinstance(settings_of(accumulator)["template"], Windowed):
        accumulator = accumulator.overall
    return accumulator if isinstance(accumulator, Windowed) else None
