"""`ReportColumns`: the reports of many groups, held as one array for each key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat

import numpy as np

from streameval._types import Array, Floats
from streameval.report import Report, add_notes, as_count, nan_notes, notes_with_mentions


@dataclass(frozen=True)
class ReportColumns:
    """The values, bounds and notes of a report for each group. `a | b` has the keys and notes of both."""

    values: Mapping[str, Array] = field(default_factory=dict)
    bounds: Mapping[str, Floats] = field(default_factory=dict)  # Each has shape (2, groups): low, then high.
    notes: Mapping[int, Sequence[str]] = field(default_factory=dict)  # By group, for those that have any.

    @classmethod
    def of(cls, report: Report) -> "ReportColumns":
        """Return one report as the columns of one group."""
        return cls(
            values={key: np.array([value]) for key, value in report.items()},
            bounds={key: np.array(bounds)[:, None] for key, bounds in report.bounds.items()},
            notes={0: notes_with_mentions(report)},
        )

    def __or__(self, other: "ReportColumns") -> "ReportColumns":
        extended = {group: [*self.notes.get(group, ()), *notes] for group, notes in other.notes.items()}
        notes = {**self.notes, **extended}
        return ReportColumns({**self.values, **other.values}, {**self.bounds, **other.bounds}, notes)

    def reports(self) -> list[Report]:
        """Return a new report for each group. The reports share nothing, so a caller may change them."""
        keys, bounded_keys, reports = list(self.values), list(self.bounds), []
        values_by_group = zip(*[column.tolist() for column in self.values.values()], strict=True)
        pairs = [zip(*bounds.tolist(), strict=True) for bounds in self.bounds.values()]
        bounds_by_group = zip(*pairs, strict=True) if pairs else repeat(())
        for values, bounds in zip(values_by_group, bounds_by_group, strict=False):
            report = Report.__new__(Report)  # The constructor would check each number again.
            report.update(zip(keys, values, strict=True))
            report.bounds, report.notes = dict(zip(bounded_keys, bounds, strict=True)), []
            reports.append(report)
        for group, notes in self.notes.items():
            add_notes(reports[group], notes)
        return reports

    def report(self) -> Report:
        """Return the report of the only group."""
        return self.reports()[0]


def as_counts(weights: Floats) -> Array:
    """Return a copy of the weights: as integers if all are whole, and otherwise as floats."""
    are_whole = weights.max(initial=0) <= 2**53 and (weights == np.floor(weights)).all()
    return weights.astype(np.int64 if are_whole else np.float64)


def count_column(weights: Floats) -> Array:
    """Return sums of weights as a report shows them: an int where one is whole, and otherwise a float."""
    if (counts := as_counts(weights)).dtype == np.int64:
        return counts
    return np.array([*map(as_count, weights.ravel().tolist())], object).reshape(weights.shape)


def with_nan_notes(
    columns: ReportColumns, why_undefined: Callable[[int], str], exempt_keys: tuple[str, ...] = ()
) -> ReportColumns:
    """Give each group that has a nan a first note, which says `why_undefined(group)`.

    The note leaves out `exempt_keys`, which are nan for some other reason.
    """
    values = columns.values
    float_keys = [key for key, column in values.items() if column.dtype.kind != "i"]
    if not float_keys:
        return columns
    is_nan = np.isnan(np.array([values[key] for key in float_keys], float)).T
    notes = {}
    for group in is_nan.any(axis=-1).nonzero()[0].tolist():
        keys = tuple(key for key in compress(float_keys, is_nan[group].tolist()) if key not in exempt_keys)
        has_no_weight = "weight" in values and values["weight"][group] == 0
        has_rows = "count" in values and bool(values["count"][group])
        notes[group] = nan_notes(keys, why_undefined(group), has_no_weight, has_rows)
    return ReportColumns(notes=notes) | columns
