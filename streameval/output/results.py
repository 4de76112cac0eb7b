"""`Results`: every value of an evaluation, with its findings, its checks and its notes."""

import html
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from streameval._extras import needs_extra
from streameval._formatting import strict_json
from streameval._text import printable, show
from streameval._types import Label
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.inputs.slices import SliceKey
from streameval.inputs.times import parse_zone
from streameval.output.document import Statement, Table
from streameval.report import Report, Result, first_report
from streameval.saving.atomic_write import atomic_write
from streameval.slicing import selection
from streameval.slicing.selection import Window
from streameval.slicing.slice_names import lookalike_notes, slice_names
from streameval.statistics.comparison.differences import Difference, reports_with_differences
from streameval.statistics.comparison.resampled import first_model
from streameval.statistics.comparison.sliced import all_notes
from streameval.statistics.findings.finding import Finding, Findings

if TYPE_CHECKING:
    import pandas as pd

# The name of each class, slice or window, with its `Report` or its `Comparison`.
NamedResults: TypeAlias = Sequence[tuple[str, Any]]
_FRAME_COLUMNS = ["model", "window", "column", "value", "class", "metric", "estimate", "low", "high"]


class Check(NamedTuple):
    """The outcome of one requirement that a release must meet.

    Attributes:
        requirement: The text of the `require` that it tested, or None if another option asked for it.
        value: The value in all rows, or in a check of slices that of the worst one that was tested.
        details: The other entries of its JSON, such as the slices that `failed`.
    """

    passed: bool
    reason: str
    requirement: str | None = None
    value: float = math.nan
    details: Mapping[str, Any] = {}

    def line(self, wording: Callable[[str], str] = str) -> str:
        """Return the outcome as one line, with any settings in it as `wording` names them."""
        return wording(("Passed: " if self.passed else "Failed: ") + self.reason)


class Section(NamedTuple):
    """Something that was asked for beside the metrics, such as the best threshold or the worst rows."""

    json: Mapping[str, Any]  # Entries for the top level of the JSON.
    table: Table | None = None
    statements: Sequence[Statement] = ()
    notes: Sequence[str] = ()
    checks: Sequence[Check] = ()
    page_table: Table | None = None  # If set, a page shows this in place of `table`.


class ReferencePeriod(NamedTuple):
    """The period that later windows were tested against, with the reports of all rows in it and after it."""

    start: datetime
    end: datetime
    report: Report
    report_since: Report


class DriftReference(NamedTuple):
    """What the scores were compared with, in results that measure drift."""

    source: str  # The names of the reference's files.
    report: Report  # Of the reference's rows that have labels, or else of its scores.
    scores: Accumulator  # All of the reference's scores.
    leading_class: str | None = None  # Of many classes, the one that moved most. The figures are about it.
    slices: Mapping[SliceKey, Report] = {}  # Like `report`, for the reference's rows in each slice.


class MonitorSpan(NamedTuple):
    """The stretch of a monitor's history that some results cover."""

    period: tuple[datetime, datetime] | None  # None if it holds no rows.
    provisional: Sequence[tuple[datetime, datetime]]  # The windows whose labels may be incomplete.
    pending: int  # Its predictions that wait for a label. They are not counted by slice, so a slice has 0.


@dataclass(repr=False, eq=False)
class Results:
    """All that `evaluate` or `compare` found. It prints as the command does, and a notebook shows its page.

    Attributes:
        accumulator: It holds the rows, for curves, `save` and `merge`.
        overall: The `Report` of all rows, or from `compare` their `Comparison`.
        classes: Each class's `Report` against the rest, if the model has many classes or labels.
        slices: The result of each `(column, value)`, or None without `by`.
        windows: The `start`, `end` and `result` of each window that holds rows, or None without `time`.
        findings: The weak slices, or with `reference` the changes. It is None if neither was looked for.
        weak_slices: With `by`, the slices that do worse than the others, also when `findings` are changes.
        checks: Whether each `requirement` `passed`, with its `value` and the `reason`.
    """

    accumulator: Accumulator
    overall: Any
    classes: Mapping[Label, Report] = field(default_factory=dict)
    slices: Mapping[SliceKey, Any] | None = None
    windows: Sequence[Window] | None = None
    findings: Findings | None = None
    checks: Sequence[Check] = ()
    weak_slices: Findings | None = None

    # The other fields are for the output alone.
    title: str | None = None
    source: str = "the data"  # The names of the files.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By role, such as "labels".
    input_notes: Sequence[str] = ()  # On how the rows were read.
    key: str | None = None  # The metric to show first, if not the main one.
    findings_requested: bool = False  # Otherwise the text is silent on a search that found nothing.
    findings_error: str | None = None  # Why a search that was requested could not be made.
    sections: Sequence[Section] = ()
    reference: ReferencePeriod | None = None
    drift: DriftReference | None = None
    monitor: MonitorSpan | None = None
    resampled: Accumulator | None = None  # The same rows in a `Resampled`, for the intervals on a page.
    scores_every_item: bool = False  # Whether a ranker's lists are known to lack no relevant item.
    wording: Callable[[str], str] = str  # Rewrites a note's settings, as flags or as keywords.
    _pooled: tuple[Accumulator, Accumulator] | None = None  # An accumulator, and what `pooled` made of it.

    def __post_init__(self) -> None:
        self.spec = Spec.of(self.accumulator)

    @classmethod
    def of(cls, accumulator: Accumulator, **fields: Any) -> "Results":
        """Compute an accumulator's results for all rows, and for each class, slice and window that it has."""
        pooled = selection.pooled_over_time(accumulator)
        results = cls(
            accumulator,
            selection.overall_result(pooled),
            slices=selection.slice_results(pooled),
            windows=selection.window_results(accumulator),
            _pooled=(accumulator, pooled),
            **fields,
        )
        if results.spec.has_classes and not results.spec.models:
            results.classes = first_model(pooled).per_class()
        if dropped := selection.evicted_or_late_count(accumulator):
            results.overall.notes.append(f"{dropped:,} evicted or late rows are in none of these figures.")
        results.overall.notes += _split_query_notes(results) + lookalike_notes(results.slices or ())
        return results

    @property
    def pooled(self) -> Accumulator:
        """The accumulator with all its windows merged. That can take seconds, so it is done once."""
        if self._pooled is None or self._pooled[0] is not self.accumulator:
            self._pooled = self.accumulator, selection.pooled_over_time(self.accumulator)
        return self._pooled[1]

    @property
    def passed(self) -> bool:
        """Whether every check passed. The command exits with status 1 if this is false."""
        return all(check.passed for check in self.checks)

    @property
    def notes(self) -> list[str]:
        """The notes on how the rows were read, and on the results of all rows."""
        return [str(self.wording(note)) for note in overall_notes(self)]

    def difference(self, key: str | None = None, model: str | None = None) -> Difference:
        """Return a model's metric less the baseline's. By default it is the main key of the challenger."""
        if not self.spec.models:
            raise InputError("These are the results of one model.\nFor a difference, use compare().")
        difference: Difference = self.overall.difference(key or self.key, model)
        return difference

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas DataFrame with a row for each model, window, slice, class and metric.

        The columns are `model`, `window` (its start), `column` and `value` (the slice), `class`, `metric`,
        `estimate`, and `low` and `high` (the confidence interval). One that does not apply to a row is null.
        """
        with needs_extra("pandas"):
            import pandas as pd

        # As objects first, so that a slice value of 1 beside a null does not turn into 1.0.
        frame = pd.DataFrame(list(_frame_rows(self)), columns=_FRAME_COLUMNS, dtype=object)
        zone = parse_zone(self.spec.timezone)
        frame["window"] = pd.to_datetime(frame["window"], utc=True).dt.tz_convert(zone)
        return frame.astype({"estimate": float, "low": float, "high": float})

    def to_json(self) -> str:
        """Return strict JSON, as the command prints with `--json`."""
        from streameval.output.json import as_json

        return strict_json(as_json(self), self.wording)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the page to `path`, or without one return it. It runs no script and loads nothing."""
        from streameval.output.compose import to_document
        from streameval.output.html import to_html

        document = to_document(self, for_page=True)
        page = to_html(document, self.wording, tab=self.title or f"{document.title}: {self.source}")
        return _written_or_returned(page, path)

    def to_markdown(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the verdict and the tables as Markdown to `path`, or without one return them."""
        from streameval.output.compose import markdown_document
        from streameval.output.markdown import to_markdown

        return _written_or_returned(to_markdown(markdown_document(self), self.wording), path)

    def __repr__(self) -> str:
        from streameval.output.compose import to_document
        from streameval.output.text import note_lines, to_text

        document = to_document(self, for_page=False)
        checks = [check.line(self.wording) for check in self.checks]
        return "\n".join([to_text(document), *note_lines(document, self.wording), *checks])

    def _repr_html_(self) -> str:
        try:
            page = self.to_html() or ""
        except ImportError as error:
            return f"<pre>{html.escape(repr(self))}</pre><p>For the charts: {html.escape(str(error))}</p>"
        # A frame keeps the page's styles apart from the notebook's.
        style = "width: 100%; height: 80vh; border: 0; resize: vertical"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _written_or_returned(text: str, path: str | os.PathLike[str] | None) -> str | None:
    if path is None:
        return text
    with atomic_write(path) as file:
        file.write(text.encode())
    return None


def overall_notes(results: Results) -> list[str]:
    """Return the notes on the input, on all rows and on the sections, with the settings that they mention."""
    of_sections = [note for section in results.sections for note in section.notes]
    return [*results.input_notes, *all_notes(results.overall), *of_sections]


def windows_with_slices(results: Results) -> Sequence[Window]:
    """Return the windows, each with the results of its slices. Only the JSON and the frame have those."""
    if results.windows and results.spec.has_slices and results.drift is None:
        return selection.window_results(results.accumulator, with_slices=True) or ()
    return results.windows or ()


def all_findings(results: Results) -> list[Finding]:
    """Return the changes and the weak slices, each followed by the related ones under it."""
    leaders = [*(results.findings or ())]
    if results.weak_slices is not results.findings:
        leaders += results.weak_slices or ()
    return [finding for main in leaders for finding in (main, *main.related)]


def _frame_rows(results: Results) -> Iterator[tuple[object, ...]]:
    """Yield `_FRAME_COLUMNS` for every value of all rows, and then of each class, slice and window."""
    yield from _rows_of(results.overall)
    for label, report in results.classes.items():
        yield from _rows_of(report, label=label)
    for key, result in (results.slices or {}).items():
        yield from _rows_of(result, key=key)
    for window in windows_with_slices(results):
        yield from _rows_of(window.result, window.start)
        for key, result in (window.slices or {}).items():
            yield from _rows_of(result, window.start, key)


def _rows_of(
    result: Result, window: datetime | None = None, key: SliceKey = (None, None), label: Label | None = None
) -> Iterator[tuple[object, ...]]:
    """Yield a row of `_FRAME_COLUMNS` for each model and metric of a result."""
    for model, report in reports_with_differences(result).items():
        for metric, estimate in report.items():
            interval = report.intervals.get(metric, (math.nan, math.nan))
            yield model, window, *key, label, metric, estimate, *interval


def named_groups(results: Results) -> dict[str, NamedResults]:
    """Return the named results under the keys "class", "slice" and "window", for those that there are."""
    groups: dict[str, NamedResults] = {}
    if results.classes:
        groups["class"] = [(printable(str(label)), report) for label, report in results.classes.items()]
    if results.slices:
        groups["slice"] = named_slices(results.slices)
    if results.windows:
        groups["window"] = _named_windows(results, results.windows)
    return groups


def named_slices(slices: Mapping[SliceKey, Result]) -> NamedResults:
    return list(zip(slice_names(slices), slices.values(), strict=True))


def _named_windows(results: Results, windows: Sequence[Window]) -> NamedResults:
    starts = [window.start for window in windows]
    has_hours = any(start.time() != datetime.min.time() for start in starts)
    names = [str(start.replace(tzinfo=None) if has_hours else start.date()) for start in starts]
    if len(set(names)) < len(names):  # An hour was repeated at the end of summer time.
        names = [f"{name} {start.tzname()}" for name, start in zip(names, starts, strict=True)]
    provisional = {start for start, _ in results.monitor.provisional} if results.monitor else set()
    return [
        (f"{name} (provisional)" if window.start in provisional else name, window.result)
        for name, window in zip(names, windows, strict=True)
    ]


def _split_query_notes(results: Results) -> list[str]:
    """Return a note if the slices of a column, or the windows, count more queries than there are."""

    def queries_in(result: Result) -> int:
        return int(first_report(result).get("queries", 0))

    totals = Counter[str]()
    for (column, _), result in (results.slices or {}).items():
        totals[f"slices of {show(column)}"] += queries_in(result)
    totals["windows"] = sum(queries_in(window.result) for window in results.windows or ())
    return [
        f"Some queries are split among the {groups}, which each rank only their own share of the items."
        for groups, queries in totals.items()
        if queries > queries_in(results.overall)
    ]
