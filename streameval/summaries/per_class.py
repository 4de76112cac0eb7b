"""The scores of each class against the rest, for the curves of multiclass and multilabel models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self, cast

import numpy as np

from streameval._cached import cached
from streameval._types import Floats, Label, Mask, State
from streameval.errors import expect
from streameval.formulas import curve_metrics
from streameval.formulas.blocks import Estimate
from streameval.formulas.class_rates import class_averages
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.binary_rows import GroupedRows, SortedRows
from streameval.summaries.bins import Bins
from streameval.summaries.class_report import class_notes
from streameval.summaries.multiclass import MulticlassRows
from streameval.summaries.multilabel import MultilabelRows
from streameval.summaries.score_summary import ScoreSummary, estimate_columns

_METRICS = {"roc_auc": curve_metrics.ROC_AUC, "average_precision": curve_metrics.AVERAGE_PRECISION}
_MAX_BINS_PER_CHUNK = 1 << 16
_MAX_CLASSES_PER_CHUNK = 32


@dataclass(frozen=True, eq=False)
class PerClassScores(Summary):
    """The bins or exact scores of each class against the rest.

    Classes with few bins share one `Bins`, as its groups, so that they share the fixed cost of an update.
    """

    name = "per_class"
    stored = ("classes",)

    template: ScoreSummary  # An empty summary of one class.
    chunks: tuple[ScoreSummary, ...]  # Each has consecutive classes, and all but the last have equally many.
    class_count: int
    has_every_row: (
        bool  # Whether every class has a score from every row, as it does unless entries are ignored.
    )

    @classmethod
    def empty(cls, template: ScoreSummary, class_count: int, *, has_every_row: bool) -> Self:
        if not isinstance(template, Bins):
            return cls(template, (template,) * class_count, class_count, has_every_row)
        chunk_size = min(max(_MAX_BINS_PER_CHUNK // template.max_bins, 1), _MAX_CLASSES_PER_CHUNK)
        full_chunks, remainder = divmod(class_count, chunk_size)
        chunks = [template.merge_groups([], chunk_size)] * full_chunks
        if remainder:
            chunks.append(template.merge_groups([], remainder))
        return cls(template, tuple(chunks), class_count, has_every_row)

    def updated(self, rows: MulticlassRows | MultilabelRows) -> Self:
        return self._with_rows(rows.by_class())

    def _with_rows(self, by_class: Iterator[SortedRows]) -> Self:
        chunks = []
        for chunk in self.chunks:
            chunks.append(chunk.updated(GroupedRows.of([*islice(by_class, chunk.group_count)])))
        return replace(self, chunks=tuple(chunks))

    def merged(self, other: Self) -> Self:
        pairs = zip(self.chunks, other.chunks, strict=True)
        return replace(self, chunks=tuple(ours.merged(theirs) for ours, theirs in pairs))

    def compacted(self) -> Self:
        chunks = tuple([chunk.compacted() for chunk in self.chunks])
        return self if chunks == self.chunks else replace(self, chunks=chunks)

    def of_class(self, number: int) -> ScoreSummary:
        """Return the scores of one class against the rest."""
        chunk, group = divmod(number, self.chunks[0].group_count)
        return self.chunks[chunk].group_range(group, group + 1)

    def pooled(self, is_chosen: Mask) -> ScoreSummary:
        """Return the scores of the chosen classes in one group, as micro averages need."""
        chosen = np.flatnonzero(is_chosen).tolist()
        first, *rest = self.chunks if is_chosen.all() else map(self.of_class, chosen)
        return first.pooled(rest).compacted()

    def dump(self) -> State:
        return {"classes": [self.of_class(number).dump() for number in range(self.class_count)]}

    def restored(self, state: State) -> Self:
        expect(len(state["classes"]) == self.class_count, "its classes are miscounted")
        classes = map(self.template.restored, state["classes"])
        chunks = (self._restored_chunk([*islice(classes, chunk.group_count)]) for chunk in self.chunks)
        return replace(self, chunks=tuple(chunks))

    def _restored_chunk(self, classes: list[ScoreSummary]) -> ScoreSummary:
        """Check the restored scores of some classes, and make them the groups of one summary."""
        for scores in classes:
            scores.check(scores.class_weights.sum())
        if not isinstance(self.template, Bins):
            return classes[0]
        sources = [(cast(Bins, bins), np.array([group])) for group, bins in enumerate(classes)]
        return self.template.merge_groups(sources, len(classes))

    def check(self, weight: float) -> None:
        # `restored` has already checked each class by itself.
        totals = self.class_weights.sum(axis=1)
        expect((totals <= weight * (1 + 1e-6)).all(), "a class outweighs all its rows")
        expect(
            not self.has_every_row or (totals >= weight * (1 - 1e-6)).all(), "a class lacks some of its rows"
        )

    @cached
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self.chunks)

    @property
    def max_bytes(self) -> int:
        return self.template.max_bytes * self.class_count

    @property
    def class_weights(self) -> Floats:
        """The weight of each class's negatives and positives, in shape (classes, 2)."""
        return np.concatenate([chunk.class_weights for chunk in self.chunks])

    @cached
    def estimates(self) -> dict[str, Estimate]:
        """The AUC and average precision with their bounds, as arrays with an entry for each class."""
        by_chunk = [chunk.estimates(_METRICS) for chunk in self.chunks]
        return {key: Estimate(*np.concatenate([part[key] for part in by_chunk], axis=1)) for key in _METRICS}

    def report(self, labels: Sequence[Label], is_averaged: Mask, *, micro: bool) -> Report:
        """Return the averages of AUC and AP over those of the chosen classes where each is defined."""
        support = self.class_weights[:, 1]
        pooled = self.pooled(is_averaged).estimates(_METRICS) if micro else {}
        estimates: dict[str, Estimate] = {}
        remarks = {}
        for key, by_class in self.estimates.items():
            is_defined = is_averaged & ~np.isnan(by_class.value)
            # The average of the classes' bounds is a bound on their average.
            value, low, high = (class_averages(values, support, is_defined) for values in by_class)
            estimates |= {f"{key}_{kind}": Estimate(value[kind], low[kind], high[kind]) for kind in value}
            if micro:
                estimates[f"{key}_micro"] = pooled[key]
            if support.any():
                remarks[f"Left out of the {key} averages, where it is undefined"] = is_averaged & ~is_defined
        report = estimate_columns(estimates).report()
        report.notes += class_notes(remarks, labels)
        return report


@dataclass(frozen=True, eq=False)
class ConfidenceScores(PerClassScores):
    """The predicted class's probability against whether it was right, kept as if it were one class."""

    name = "top_class"

    def updated(self, rows: MulticlassRows) -> Self:  # type: ignore[override]
        return self._with_rows(iter([rows.confidence_rows]))
