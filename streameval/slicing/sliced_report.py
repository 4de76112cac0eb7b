"""The result of a `Sliced`."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import singledispatch
from typing import Any, TypeVar

from streameval._extras import needs_extra
from streameval._text import path_part
from streameval.errors import InputError
from streameval.inputs.slices import SliceKey, slice_key
from streameval.report import Report, aligned, as_report, chosen, comparison, html_paragraphs, html_table
from streameval.slicing.slice_names import slice_labels, slice_names

T = TypeVar("T")


class SlicedReport(dict[SliceKey, Any]):
    """Each slice's result by `(column, value)`. That of all rows is `overall`."""

    def __init__(self, slices: Mapping[SliceKey, Any], overall: Any) -> None:
        super().__init__(slices)
        self.overall = overall

    def __missing__(self, key: Any) -> Any:
        with suppress(InputError, TypeError):
            if (held := slice_key(*key)) in self:
                return self[held]
        error = KeyError(key)
        error.add_note("The keys are (column, value) pairs. The result of all rows is .overall.")
        raise error

    def to_dict(
        self, prefix: str = "", *, keys: str | Iterable[str] | None = None, nan: Any = math.nan
    ) -> dict[str, float]:
        """A flat dict: the overall keys as they are, and the others as `country/DE/roc_auc`."""
        flat = as_report(self.overall).to_dict()
        for (column, value), own in zip(slice_labels(self), self.values(), strict=True):
            flat |= as_report(own).to_dict(f"{path_part(column)}/{path_part(value)}/")
        return chosen(flat, prefix, keys, nan)

    def to_json(self) -> str:
        """`to_dict()` as strict JSON."""
        return Report(self.to_dict()).to_json()

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per slice: `column`, `value`, the metrics and any intervals."""
        with needs_extra("pandas"):
            import pandas as pd

        frame = pd.DataFrame([_with_ends(as_report(result)) for result in self.values()] or None)
        for place, name in enumerate(("column", "value")):
            frame.insert(place, name, pd.Series([key[place] for key in self], dtype=object))
        return frame

    def _cells(self) -> list[list[Any]]:
        names = slice_names(self)
        results = map(as_report, [self.overall, *self.values()])
        return comparison("slice", list(zip(["overall", *names], results, strict=True)))

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.overall == getattr(other, "overall", self.overall)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __str__(self) -> str:
        return "\n".join(
            [aligned(self._cells()), *(f"Note: {note}" for note in as_report(self.overall).notes)]
        )

    def _repr_html_(self) -> str:
        return html_table(self._cells()) + html_paragraphs(as_report(self.overall).notes)


@singledispatch
def sliced_report(overall: Any, slices: Mapping[SliceKey, Any]) -> SlicedReport:
    """Return the result of a `Sliced`. A type of result that needs other tables registers its own class."""
    return SlicedReport(slices, overall)


def _with_ends(report: Report) -> Mapping[str, float]:
    ends = {
        f"{key}_{end}": own
        for key, pair in report.intervals.items()
        for end, own in zip(("low", "high"), pair, strict=True)
    }
    return report | ends if ends else report


def copied(result: Any) -> Any:
    if not isinstance(result, SlicedReport):
        return result.copy()
    return type(result)({key: own.copy() for key, own in result.items()}, result.overall.copy())


def add_remarks(result: T, notes: list[str]) -> T:
    """To the notes of all rows, if the result has any."""
    getattr(getattr(result, "overall", result), "notes", []).extend(notes)
    return result
