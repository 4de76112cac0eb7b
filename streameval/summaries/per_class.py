"""The scores of each class against the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from streameval._cached import cached
from streameval._types import Floats, Label, Mask, State
from streameval.errors import expect
from streameval.formulas import areas
from streameval.formulas.blocks import Estimate
from streameval.formulas.class_rates import averages
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.bins import Bins
from streameval.summaries.class_report import class_notes
from streameval.summaries.class_rows import ClassRows, MultilabelRows
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.ranked import Ranked, bounded
from streameval.summaries.sorted_rows import SortedRows

_METRICS = {"roc_auc": areas.ROC_AUC, "average_precision": areas.AVERAGE_PRECISION}
_PAGE_BINS, _MOST_PAGE_CLASSES = 1 << 16, 32


@dataclass(frozen=True, eq=False)
class PerClass(Summary):
    """A class is a cell. A page has several, if their bins are few."""

    name = "per_class"
    stored = ("classes",)

    blank: Ranked  # One class with no rows.
    pages: tuple[Ranked, ...]
    every_row: bool  # Every class has a score from every row.

    @classmethod
    def of(cls, blank: Ranked, width: int, every_row: bool) -> "PerClass":
        if not isinstance(blank, Bins):
            return cls(blank, (blank,) * width, every_row)
        whole, rest = divmod(width, size := min(max(_PAGE_BINS // blank.max_bins, 1), _MOST_PAGE_CLASSES))
        pages = (blank.joined([], size),) * whole + ((blank.joined([], rest),) if rest else ())
        return cls(blank, pages, every_row)

    def updated(self, rows: ClassRows | MultilabelRows) -> Self:
        classes = self._sorted(rows)
        return replace(
            self,
            pages=tuple(own.updated(GroupedRows.of([*islice(classes, own.cells)])) for own in self.pages),
        )

    def _sorted(self, rows: ClassRows | MultilabelRows) -> Iterator[SortedRows]:
        return rows.by_class()

    def merged(self, other: Self) -> Self:
        pairs = zip(self.pages, other.pages, strict=True)
        return replace(self, pages=tuple(ours.merged(theirs) for ours, theirs in pairs))

    def compacted(self) -> Self:
        pages = tuple([page.compacted() for page in self.pages])
        return self if pages == self.pages else replace(self, pages=pages)

    def of_class(self, number: int) -> Ranked:
        page, cell = divmod(number, self.pages[0].cells)
        return self.pages[page].part(cell, cell + 1)

    def pooled(self, chosen: Mask) -> Ranked:
        """The cells of these classes, as one."""
        first, *rest = self.pages if chosen.all() else map(self.of_class, np.flatnonzero(chosen).tolist())
        return first.pooled(rest).compacted()

    def dump(self) -> State:
        return {"classes": [page.part(at, at + 1).dump() for page in self.pages for at in range(page.cells)]}

    def restored(self, state: State) -> Self:
        expect(len(state["classes"]) == len(self.class_weights), "its classes are miscounted")
        classes = map(self.blank.restored, state["classes"])
        return replace(self, pages=tuple(self._page(classes, page.cells) for page in self.pages))

    def _page(self, classes: Iterator[Ranked], cells: int) -> Ranked:
        pieces: list[Any] = [(own, np.array([cell])) for cell, own in enumerate(islice(classes, cells))]
        for ranked, _ in pieces:
            ranked.check(ranked.class_weights.sum())
        return self.blank.joined(pieces, cells) if isinstance(self.blank, Bins) else pieces[0][0]

    def check(self, weight: float) -> None:
        """`restored` has checked the rest."""
        own = self.class_weights.sum(axis=1)
        expect((own <= weight * (1 + 1e-6)).all(), "a class outweighs all its rows")
        expect(not self.every_row or (own >= weight * (1 - 1e-6)).all(), "a class lacks some of its rows")

    @cached
    def nbytes(self) -> int:
        return sum(page.nbytes for page in self.pages)

    @property
    def most_bytes(self) -> int:
        return self.blank.most_bytes * sum(page.cells for page in self.pages)

    @property
    def class_weights(self) -> Floats:
        return np.concatenate([page.class_weights for page in self.pages])

    @cached
    def estimates(self) -> dict[str, Estimate]:
        pages = [page.estimates(_METRICS) for page in self.pages]
        return {key: Estimate(*np.concatenate([own[key] for own in pages], axis=1)) for key in _METRICS}

    def report(self, labels: Sequence[Label], counted: Mask, *, micro: bool) -> Report:
        """Averages over the classes where a metric is defined. An average of bounds bounds the average."""
        support = self.class_weights[:, 1]
        pooled = self.pooled(counted).estimates(_METRICS) if micro else {}
        estimates: dict[str, Estimate] = {}
        remarks = {}
        for key, parts in self.estimates.items():
            defined = counted & ~np.isnan(parts.value)
            estimates |= _averaged(key, parts, support, defined)
            estimates |= {f"{key}_micro": pooled[key]} if micro else {}
            remarks[f"Left out of the {key} averages, where it is undefined"] = (
                counted & ~defined & support.any()
            )
        report = bounded(estimates).report()
        report.notes += class_notes(remarks, labels)
        return report


@dataclass(frozen=True, eq=False)
class TopClass(PerClass):
    """One cell, of the predicted class's probability against whether it was right."""

    name = "top_class"

    def _sorted(self, rows: Any) -> Iterator[SortedRows]:
        return iter([rows.judged])


def _averaged(key: str, parts: Estimate, support: Floats, defined: Mask) -> dict[str, Estimate]:
    means = [averages(part, support, defined) for part in parts]
    return {f"{key}_{kind}": Estimate(*(mean[kind] for mean in means)) for kind in means[0]}
