"""One model's results, with any findings first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from streameval.registry.metrics import class_key
from streameval.report import Report, aligned, comparison, plain_report, table
from streameval.slicing.timeline import timeline_of
from streameval.statistics.findings.finding import Findings, lines_of, plain_finding
from streameval.views.decisions import Section
from streameval.views.view import View

_MOST_CLASSES = 30


@dataclass(frozen=True)
class EvaluationView(View):
    findings: Findings | None = None  # None if there was no search.
    is_asked: bool = False  # Otherwise the text is silent on a search that found nothing.
    reference: Any = None  # That of `changes`.
    unsought: str | None = None  # Why the search failed.
    provisional: Sequence[tuple[datetime, datetime]] = ()  # Those windows.
    decisions: Sequence[Section] = ()

    def periods(self) -> list[Report]:
        """The reports of all rows in the reference and since, if changes were looked for."""
        if self.reference is None or (timeline := timeline_of(self.results.accumulator)) is None:
            return []
        first, since = timeline.reference(self.reference)
        return [timeline.whole(*own).compute() for own in ((first, since), (since, None))]

    @property
    def _told(self) -> Findings | None:
        return self.findings if self.findings or self.is_asked else None

    def opening(self) -> list[str]:
        claims = [own.claim for own in self.decisions if own.claim]
        return ([] if self._told is None else lines_of(self._told)) + claims

    def tables(self) -> list[str]:
        parts = (_parts_table(self.title_of(kind), named) for kind, named in self.results.tables.items())
        decisions = (f"{own.title}. {own.remark}\n{aligned(own.rows)}" for own in self.decisions)
        return [table(self.results.overall), *parts, *decisions]

    def overall_notes(self) -> list[str]:
        return [*super().overall_notes(), *(note for own in self.decisions for note in own.notes)]

    def notes(self) -> list[str]:
        return ([] if self._told is None else self._told.notes) + super().notes()

    def _plain_whole(self) -> dict[str, Any]:
        whole = plain_report(self.results.overall)
        whole |= {name: own for section in self.decisions for name, own in section.plain.items()}
        if self.findings is None:
            return whole
        found = {"findings": [*map(plain_finding, self.findings)], "findings_notes": self.findings.notes}
        return found | whole

    def _plain_parts(self, parts: list[Any]) -> list[dict[str, Any]]:
        return [*map(plain_report, parts)]


def _parts_table(kind: str, reports: list[tuple[str, Report]]) -> str:
    if kind != "class" or len(reports) <= _MOST_CLASSES or "psi" in reports[0][1]:
        return aligned(comparison(kind, reports))
    key = class_key(reports[0][1])
    lowest = sorted(reports, key=lambda named: (math.isnan(named[1][key]), named[1][key]))[:_MOST_CLASSES]
    rest = f"These are the {_MOST_CLASSES} of {len(reports):,} classes with the lowest {key}. --html has all."
    return f"{aligned(comparison(kind, lowest))}\n{rest}"
