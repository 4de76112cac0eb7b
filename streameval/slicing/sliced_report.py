"""`SlicedReport` is the result of a `Sliced`."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import singledispatch
from typing import Any

from streameval._extras import needs_extra
from streameval._formatting import html_paragraphs, html_table, text_table
from streameval._text import escape_slashes
from streameval.errors import InputError
from streameval.inputs.slices import SliceKey, slice_key
from streameval.report import Report, as_report, select_values, side_by_side
from streameval.slicing.slice_names import slice_labels, slice_names


class SlicedReport(dict[SliceKey, Any]):
    """A dict of each slice's result by `(column, value)`. The result of all rows is `overall`."""

    def __init__(self, slices: Mapping[SliceKey, Any], overall: Any) -> None:
        super().__init__(slices)
        self.overall = overall

    def __missing__(self, key: Any) -> Any:
        """Find a slice whose key is written another way, as with a date or a pair in the other order."""
        with suppress(InputError, TypeError):
            if (normalized := slice_key(*key)) in self:
                return self[normalized]
        error = KeyError(key)
        error.add_note("The keys are (column, value) pairs. The result of all rows is .overall.")
        raise error

    def to_dict(
        self, prefix: str = "", *, keys: str | Iterable[str] | None = None, nan: Any = math.nan
    ) -> dict[str, float]:
        """Return a flat dict, with keys such as `roc_auc` for all rows and `country/DE/roc_auc`."""
        flat = as_report(self.overall).to_dict()
        for (column, value), result in zip(slice_labels(self), self.values(), strict=True):
            flat |= as_report(result).to_dict(f"{escape_slashes(column)}/{escape_slashes(value)}/")
        return select_values(flat, prefix, keys, nan)

    def to_json(self) -> str:
        """Return `to_dict()` as strict JSON."""
        return Report(self.to_dict()).to_json()

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row per slice: `column`, `value`, metrics and any intervals."""
        with needs_extra("pandas"):
            import pandas as pd

        frame = pd.DataFrame([_with_interval_ends(as_report(result)) for result in self.values()] or None)
        frame.insert(0, "column", pd.Series([column for column, _ in self], dtype=object))
        frame.insert(1, "value", pd.Series([value for _, value in self], dtype=object))
        return frame

    def _table_rows(self) -> list[list[Any]]:
        """Return the text of the printed table: a header, a row for all rows, and one for each slice."""
        results = map(as_report, [self.overall, *self.values()])
        return side_by_side("slice", list(zip(["overall", *slice_names(self)], results, strict=True)))

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.overall == getattr(other, "overall", self.overall)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in as_report(self.overall).notes)
        return "\n".join([text_table(self._table_rows()), *notes])

    def _repr_html_(self) -> str:
        return html_table(self._table_rows()) + html_paragraphs(as_report(self.overall).notes)


@singledispatch
def sliced_report(overall: Any, slices: Mapping[SliceKey, Any]) -> SlicedReport:
    """Return the result of a `Sliced`. A type of result that needs other tables registers its own class."""
    return SlicedReport(slices, overall)


def copy_result(result: Any) -> Any:
    """Return an independent copy of what a built-in `compute` returned, with or without slices."""
    if not isinstance(result, SlicedReport):
        return result.copy()
    return type(result)({key: report.copy() for key, report in result.items()}, result.overall.copy())


def _with_interval_ends(report: Report) -> Mapping[str, float]:
    """Return a report's values, with `<key>_low` and `<key>_high` for each interval."""
    ends = {}
    for key, (low, high) in report.intervals.items():
        ends[f"{key}_low"], ends[f"{key}_high"] = low, high
    return report | ends if ends else report
