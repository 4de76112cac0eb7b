"""The reports of many cells, as an array for each key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat

import numpy as np

from streameval._types import Array, Floats
from streameval.report import Report, add_notes, as_count, nan_notes, sentences


@dataclass(frozen=True)
class ReportColumns:
    """`|` joins the keys and the notes of two."""

    values: Mapping[str, Array] = field(default_factory=dict)
    bounds: Mapping[str, Floats] = field(default_factory=dict)  # The low ones, then the high ones.
    notes: Mapping[int, Sequence[str]] = field(default_factory=dict)  # For the cells that have any.

    @classmethod
    def of(cls, report: Report) -> "ReportColumns":
        bounds = {key: np.array(own)[:, None] for key, own in report.bounds.items()}
        return cls({key: np.array([own]) for key, own in report.items()}, bounds, {0: sentences(report)})

    def __or__(self, other: "ReportColumns") -> "ReportColumns":
        later = {cell: [*self.notes.get(cell, ()), *own] for cell, own in other.notes.items()}
        return ReportColumns(
            {**self.values, **other.values}, {**self.bounds, **other.bounds}, {**self.notes, **later}
        )

    def reports(self) -> list[Report]:
        """New ones, which share nothing."""
        keys, bounded, reports = list(self.values), list(self.bounds), []
        rows = zip(*[own.tolist() for own in self.values.values()], strict=True)
        pairs = [zip(*own.tolist(), strict=True) for own in self.bounds.values()]
        for row, bounds in zip(rows, zip(*pairs, strict=True) if pairs else repeat(()), strict=False):
            report = Report.__new__(Report)  # The constructor would check each number again.
            report.update(zip(keys, row, strict=True))
            report.bounds, report.notes = dict(zip(bounded, bounds, strict=True)), []
            reports.append(report)
        for cell, notes in self.notes.items():
            add_notes(reports[cell], notes)
        return reports

    def report(self) -> Report:
        """Of the only cell."""
        return self.reports()[0]


def counts(weights: Floats) -> Array:
    """`as_count` of each."""
    if ((weights == np.floor(weights)) & (weights <= 2**53)).all():
        return weights.astype(np.int64)
    return np.array([*map(as_count, weights.ravel().tolist())], object).reshape(weights.shape)


def explained(
    columns: ReportColumns, reason: Callable[[int], str], unknown: tuple[str, ...] = ()
) -> ReportColumns:
    """With a first note in each cell that has a nan. The `unknown` keys have another reason."""
    floats = [key for key, own in columns.values.items() if own.dtype.kind != "i"]
    is_nan = np.isnan(np.array([columns.values[key] for key in floats], float)).T
    notes = {}
    for cell in is_nan.any(axis=-1).nonzero()[0].tolist() if floats else ():
        keys = [key for key in compress(floats, is_nan[cell].tolist()) if key not in unknown]
        weight, count = (
            columns.values[key][cell] if key in columns.values else None for key in ("weight", "count")
        )
        notes[cell] = nan_notes(tuple(keys), reason(cell), weight == 0, bool(count))
    return ReportColumns(notes=notes) | columns
