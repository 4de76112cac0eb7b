"""`Report`, which is what `compute()` returns, and the functions that build and show reports."""

import copy
import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from streameval._extras import needs_extra
from streameval._formatting import (
    Cell,
    bounds_text,
    format_number,
    html_paragraphs,
    html_table,
    interval_text,
    interval_title,
    strict_json,
    text_table,
)
from streameval._sentences import Sentence, Undefined
from streameval._text import join_with_and
from streameval.errors import InputError
from streameval.registry.metrics import SYNONYMS, describe, headline_keys, main_key

if TYPE_CHECKING:
    import pandas as pd


class Report(dict[str, float]):
    """A dict of plain Python numbers, with bounds and notes.

    `bounds[key]` is the `(low, high)` range that holds the exact value, for each key that binning can
    affect. From a `Resampled` or a `Compared`, `intervals[key]` is the key's confidence interval.
    `notes` are sentences on whatever else the reader should know.

    >>> print(Report({"count": 4, "roc_auc": 0.75}, bounds={"roc_auc": (0.7, 0.8)}))
    count           4
    roc_auc  0.750000  [0.700000, 0.800000]
    """

    intervals: Mapping[str, tuple[float, float]] = MappingProxyType({})
    _level = 0.95  # The confidence level of the intervals.
    # The notes that mention a setting, by their text. `notes` itself holds plain strings, for users.
    _sentences: Mapping[str, Sentence] = {}

    def __init__(
        self,
        values: Mapping[str, float] | Iterable[tuple[str, float]] = (),
        *,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        super().__init__(
            {key: value.item() if hasattr(value, "item") else value for key, value in dict(values).items()}
        )
        self.bounds = {key: (float(low), float(high)) for key, (low, high) in (bounds or {}).items()}
        self.notes: list[str] = []
        add_notes(self, notes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sentences"}

    def __missing__(self, key: str) -> float:
        our_name = SYNONYMS.get(key, key)
        variants = [name for name in self if f"{name}_".startswith(f"{our_name}_")]  # f1_macro, for f1.
        error = KeyError(key)
        if close := variants or difflib.get_close_matches(str(key), self):
            error.add_note(f"The closest keys are {join_with_and(close)}.")
        else:
            error.add_note(f"The keys are {join_with_and([*self], 50)}.")
        raise error

    def to_dict(
        self, prefix: str = "", *, keys: str | Iterable[str] | None = None, nan: Any = math.nan
    ) -> dict[str, float]:
        """Return the values, or those of `keys`, as a plain dict with `prefix` before each key.

        `nan` is the value for an undefined key. "drop" leaves such keys out.
        """
        return select_values(self, prefix, keys, nan)

    def to_json(self) -> str:
        """Return the values as a strict JSON object, with `null` for nan and the infinities."""
        return strict_json(self)

    def to_frame(self) -> "pd.DataFrame":
        """Return a DataFrame with a row per key: `value`, `bound_low`, `bound_high`, `low` and `high`."""
        with needs_extra("pandas"):
            import pandas as pd

        ranges_by_prefix = {"bound_": self.bounds} | ({"": self.intervals} if self.intervals else {})
        columns = {
            f"{prefix}{end}": [ranges.get(key, (math.nan, math.nan))[index] for key in self]
            for prefix, ranges in ranges_by_prefix.items()
            for index, end in enumerate(("low", "high"))
        }
        return pd.DataFrame({"value": list(self.values()), **columns}, pd.Index(list(self), name="metric"))

    def copy(self) -> "Report":
        duplicate = Report.__new__(Report)  # The constructor would check each number again.
        duplicate.update(self)
        vars(duplicate).update({name: copy.copy(value) for name, value in vars(self).items()})
        return duplicate

    def __str__(self) -> str:
        rows = [metric_header(self), *metric_rows(self)] if self.intervals else metric_rows(self)
        return "\n".join([text_table(rows, "<><<"), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_table([metric_header(self), *metric_rows(self)]) + html_paragraphs(self.notes)


class ModelReports(dict[str, Report]):
    """The reports of several models on the same rows, by name. `Comparison` adds their differences."""

    notes: list[str]


Result: TypeAlias = Report | ModelReports


def as_report(result: Any) -> Report:
    """Return what `compute` gave as a report. A user's accumulator may give a plain dict or one number."""
    if isinstance(result, Report):
        return result
    if isinstance(result, Mapping) and hasattr(result, "to_dict"):
        return Report(result.to_dict())
    return Report(result if isinstance(result, Mapping) else {"result": result})


def first_report(result: Any) -> Report:
    """Return the report of the only model, or of the baseline, in what `compute` gave."""
    return next(iter(result.values())) if isinstance(result, ModelReports) else as_report(result)


def combine_reports(*reports: Report) -> Report:
    """Return one report with the values, bounds, intervals and notes of them all."""
    combined = Report(
        [item for report in reports for item in report.items()],
        bounds={key: bound for report in reports for key, bound in report.bounds.items()},
        notes=[note for report in reports for note in notes_with_mentions(report)],
    )
    for report in reports:
        if report.intervals:
            combined.intervals, combined._level = {**combined.intervals, **report.intervals}, report._level
    return combined


def with_intervals(
    report: Report, intervals: Mapping[str, tuple[float, float]], level: float, notes: Iterable[str] = ()
) -> Report:
    """Return a copy of a report that has these confidence intervals, and these notes too."""
    report = report.copy()
    report.intervals, report._level = dict(intervals), level
    add_notes(report, notes)
    return report


def select_values(
    values: Mapping[str, float], prefix: str, keys: str | Iterable[str] | None, nan: Any
) -> dict[str, float]:
    """Apply the arguments that every `to_dict` takes. `Report.to_dict` explains them."""
    if isinstance(nan, str) and nan != "drop":
        raise InputError(f'nan is {nan!r}.\nPass the number that stands for an undefined key, or "drop".')
    if keys is not None:
        report = values if isinstance(values, Report) else Report(values)  # Its KeyError names close keys.
        values = {key: report[key] for key in ([keys] if isinstance(keys, str) else keys)}
    # Only nan differs from itself. `math.isnan` would refuse a user's value that is not a number.
    if isinstance(nan, str):
        return {prefix + key: value for key, value in values.items() if value == value}
    return {prefix + key: value if value == value else nan for key, value in values.items()}


def report_as_json(report: Report) -> dict[str, Any]:
    """Return a report's metrics, bounds, intervals and notes as the command's JSON has them."""
    intervals = {"intervals": dict(report.intervals)} if report.intervals else {}
    notes = notes_with_mentions(report)
    return {"metrics": dict(report), "bounds": report.bounds, **intervals, "notes": notes}


def as_count(weight: float) -> float:
    """Return a weight as an int if it is whole, so that counts print as counts."""
    weight = float(weight)
    return int(weight) if weight.is_integer() and weight <= 2**53 else weight


# Notes


def add_notes(report: Report, notes: Iterable[str], *, first: bool = False) -> None:
    """Add notes to a report. Unlike `report.notes +=`, this keeps the settings that a `Sentence` mentions."""
    if notes := list(notes):
        index = 0 if first else len(report.notes)
        report.notes[index:index] = [str(note) if isinstance(note, Sentence) else note for note in notes]
        sentences: dict[str, Sentence] = {note: note for note in notes if isinstance(note, Sentence)}
        report._sentences = {**report._sentences, **sentences}


def notes_with_mentions(report: Report) -> list[str]:
    """Return a report's notes as the `Sentence`s that they were, so that the command can reword them."""
    return [report._sentences.get(note, note) for note in report.notes]


def undefined_notes(report: Report, reason: str) -> list[str]:
    """Return a note that names a report's nan values and gives the reason, if it has any."""
    keys = tuple(key for key, value in report.items() if math.isnan(value))
    return nan_notes(keys, reason, report.get("weight") == 0, bool(report.get("count")))


def nan_notes(keys: tuple[str, ...], reason: str, is_weightless: bool, has_rows: bool) -> list[str]:
    """Return a note on why these keys are nan, if there are any. A total weight of 0 overrides `reason`."""
    if not keys:
        return []
    if is_weightless:
        rows = "Every row has weight 0" if has_rows else "No rows have been counted"
        return [f"{rows}, so the metrics are nan."]
    return [nan_because(keys, reason or "the weights are too far apart for float64")]


@lru_cache(256)  # Thousands of small slices share a few notes.
def nan_because(keys: tuple[str, ...], reason: str) -> Sentence:
    """Return a sentence such as "precision and fdr are nan because no row is predicted positive"."""
    subject = Undefined(keys, f"{join_with_and(keys)} {'is' if len(keys) == 1 else 'are'} nan")
    return Sentence(subject, f" because {reason}.")


# Tables


class Heading(str):
    """The name of a column or a row in text. A page shows `on_page`, or else capitalizes the text."""

    on_page: str

    def __new__(cls, text: str, on_page: str | None = None) -> Self:
        heading = super().__new__(cls, text)
        heading.on_page = text.capitalize() if on_page is None else on_page
        return heading

    @classmethod
    def of_metric(cls, key: str) -> Self:
        """Return a heading that is a metric's key in text, and its title on a page."""
        return cls(str(key), str(describe(key).title))


def metric_header(report: Report) -> list[str]:
    """Return the header that goes above `metric_rows`."""
    intervals = [interval_title(report._level)] if report.intervals else []
    return ["metric", "value", *intervals, "bounds"]


def metric_rows(report: Report) -> list[list[str]]:
    """Return a row for each key of a report: the key, its value, any interval, and its bounds."""
    rows = []
    for key, value in report.items():
        # People copy a threshold, and a rounded one can be another operating point.
        text = repr(value) if key == "threshold" else format_number(value)
        interval = [interval_text(report.intervals.get(key))] if report.intervals else []
        rows.append([key, text, *interval, bounds_text(report.bounds.get(key))])
    return rows


def side_by_side(
    heading: str, reports: Sequence[tuple[str, Report]], extra_key: str | None = None
) -> list[list[Cell]]:
    """Return a header, and for each named report a row of its leading metrics and the main interval."""
    if not reports:
        return [[heading]]
    first = reports[0][1]
    keys = headline_keys(first)
    if extra_key is not None and extra_key in first and extra_key not in keys:
        keys.append(extra_key)
    rows: list[list[Cell]] = [[heading, *map(Heading.of_metric, keys)]]
    rows += [[name, *(report.get(key, math.nan) for key in keys)] for name, report in reports]
    # The first report may lack intervals that others have, as a slice that is new since a reference does.
    level = next((report._level for _, report in reports if report.intervals), None)
    if keys and level is not None and (main := main_key(keys)) in keys:
        intervals = [interval_text(report.intervals.get(main)) for _, report in reports]
        for row, text in zip(rows, [interval_title(level), *intervals], strict=True):
            row.insert(keys.index(main) + 2, text)
    return rows
