"""The scores of each class against the rest, for the curves of multiclass and multilabel models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Self, cast

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Label, Mask, State
from streameval.errors import expect
from streameval.formulas import curve_metrics
from streameval.formulas.blocks import Estimate
from streameval.formulas.class_rates import class_averages
from streameval.summaries.binary_rows import GroupedRows
from streameval.summaries.bins import DEFAULT_MAX_BINS, Bins
from streameval.summaries.class_report import class_note_columns
from streameval.summaries.grouped_summary import GroupedSummary
from streameval.summaries.multiclass import MulticlassRows, sort_columns
from streameval.summaries.multilabel import MultilabelRows
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.score_summary import ScoreSummary, estimate_columns

_METRICS = {"roc_auc": curve_metrics.ROC_AUC, "average_precision": curve_metrics.AVERAGE_PRECISION}
_MAX_BINS_PER_CHUNK = 1 << 16
_MAX_CLASSES_PER_CHUNK = 32


@dataclass(frozen=True, eq=False)
class PerClassScores(GroupedSummary):
    """The bins or exact scores of each class against the rest. Only bins can have several groups.

    Classes with few bins share one `Bins`, called a *chunk*, so that they share the fixed cost of an update.
    A chunk of n classes has n groups of its own for each of ours: first the classes of group 0, and so on.
    """

    name = "per_class"
    stored = ("classes",)

    template: ScoreSummary  # An empty summary of one class.
    chunks: tuple[ScoreSummary, ...]  # Each has consecutive classes.
    widths: tuple[int, ...]  # The number of classes in each chunk. All but the last are equal.
    has_every_row: bool  # Whether every class has a score from every row, as unless entries are ignored.

    @classmethod
    def empty(cls, template: ScoreSummary, class_count: int, *, has_every_row: bool) -> Self:
        if not isinstance(template, Bins):
            return cls(template, (template,) * class_count, (1,) * class_count, has_every_row)
        max_width = min(max(_MAX_BINS_PER_CHUNK // template.max_bins, 1), _MAX_CLASSES_PER_CHUNK)
        widths = tuple(min(max_width, class_count - first) for first in range(0, class_count, max_width))
        by_width = {width: template.merge_groups([], width) for width in set(widths)}
        return cls(template, tuple(by_width[width] for width in widths), widths, has_every_row)

    @property
    def group_count(self) -> int:
        return self.chunks[0].group_count // self.widths[0]

    @property
    def class_count(self) -> int:
        return sum(self.widths)

    def _rows_by_chunk(self, rows: MulticlassRows | MultilabelRows) -> Iterator[GroupedRows]:
        """Yield the sorted two-class rows of each chunk."""
        columns = rows.by_class()
        return (sort_columns([*islice(columns, width)]) for width in self.widths)

    def updated(self, rows: MulticlassRows | MultilabelRows) -> Self:
        pairs = zip(self.chunks, self._rows_by_chunk(rows), strict=True)
        return replace(self, chunks=tuple(chunk.updated(new_rows) for chunk, new_rows in pairs))

    def merged(self, other: Self) -> Self:
        pairs = zip(self.chunks, other.chunks, strict=True)
        return replace(self, chunks=tuple(ours.merged(theirs) for ours, theirs in pairs))

    def _merge_groups(
        self,
        sources: Sequence[tuple[Self, Array]],
        group_count: int,
        rows: MulticlassRows | MultilabelRows | None,
    ) -> Self:
        template, chunks = cast(Bins, self.template), []
        rows_by_chunk = repeat(None) if rows is None else self._rows_by_chunk(rows)
        for index, (width, new_rows) in enumerate(zip(self.widths, rows_by_chunk, strict=False)):
            chunk_sources = [
                (cast(Bins, source.chunks[index]), (width * targets[:, None] + np.arange(width)).ravel())
                for source, targets in sources
            ]
            chunks.append(template.merge_groups(chunk_sources, width * group_count, new_rows))
        return replace(self, chunks=tuple(chunks))

    def group_range(self, start: int, stop: int) -> Self:
        if stop - start == self.group_count:
            return self
        pairs = zip(self.chunks, self.widths, strict=True)
        chunks = tuple(chunk.group_range(width * start, width * stop) for chunk, width in pairs)
        return replace(self, chunks=chunks)

    @cached
    def bins_per_group(self) -> Array:
        return np.asarray(self._by_class([cast(Bins, chunk).sizes for chunk in self.chunks]).sum(axis=1))

    @property
    def bin_count(self) -> int:
        return int(self.bins_per_group.sum())

    def _by_class(self, by_chunk: Sequence[Array]) -> Array:
        """Join arrays with an entry for each of a chunk's groups, into the shape (groups, classes, ...)."""
        pairs = zip(by_chunk, self.widths, strict=True)
        return np.concatenate([array.reshape(-1, width, *array.shape[1:]) for array, width in pairs], axis=1)

    def compacted(self) -> Self:
        chunks = tuple([chunk.compacted() for chunk in self.chunks])
        return self if chunks == self.chunks else replace(self, chunks=chunks)

    def of_class(self, number: int) -> ScoreSummary:
        """Return the scores of one class against the rest, in the first group."""
        chunk, group = divmod(number, self.widths[0])
        return self.chunks[chunk].group_range(group, group + 1)

    def pooled(self, is_chosen: Mask) -> ScoreSummary:
        """Return the scores of the chosen classes together, for each group, as micro averages need."""
        if (group_count := self.group_count) == 1:
            chosen = np.flatnonzero(is_chosen).tolist()
            first, *rest = self.chunks if is_chosen.all() else map(self.of_class, chosen)
            return first.pooled(rest).compacted()
        # The other classes go into one more group, which is dropped.
        targets = np.where(is_chosen, np.arange(group_count)[:, None], group_count)
        by_chunk = np.split(targets, np.cumsum(self.widths[:-1], dtype=int), axis=1)
        sources = [(cast(Bins, chunk), to.ravel()) for chunk, to in zip(self.chunks, by_chunk, strict=True)]
        template = cast(Bins, self.template)
        template = replace(template, max_bins=max(template.max_bins, DEFAULT_MAX_BINS))
        return template.merge_groups(sources, group_count + 1).group_range(0, group_count)

    def dump(self) -> State:
        return {"classes": [self.of_class(number).dump() for number in range(self.class_count)]}

    def restored(self, state: State) -> Self:
        expect(len(state["classes"]) == self.class_count, "its classes are miscounted")
        classes = map(self.template.restored, state["classes"])
        chunks = (self._restored_chunk([*islice(classes, width)]) for width in self.widths)
        return replace(self, chunks=tuple(chunks))

    def _restored_chunk(self, classes: list[ScoreSummary]) -> ScoreSummary:
        """Check the restored scores of some classes, and make them the groups of one summary."""
        for scores in classes:
            scores.check(scores.class_weights.sum())
        if not isinstance(self.template, Bins):
            return classes[0]
        sources = [(cast(Bins, bins), np.array([group])) for group, bins in enumerate(classes)]
        return self.template.merge_groups(sources, len(classes))

    def check(self, weight: float | Floats) -> None:
        # `restored` has already checked each class by itself.
        totals = self.class_weights.sum(axis=2).T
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
        """The weight of each class's negatives and positives, in shape (groups, classes, 2)."""
        return self._by_class([chunk.class_weights for chunk in self.chunks])

    @cached
    def estimates(self) -> dict[str, Estimate]:
        """The AUC and average precision with their bounds, as arrays of shape (groups, classes)."""
        by_chunk = [chunk.estimates(_METRICS) for chunk in self.chunks]
        return {
            key: Estimate(*map(self._by_class, zip(*(part[key] for part in by_chunk), strict=True)))
            for key in _METRICS
        }

    def columns(self, labels: Sequence[Label], is_averaged: Mask, *, micro: bool) -> ReportColumns:
        """Return the averages of AUC and AP over those of the chosen classes where each is defined."""
        support = self.class_weights[..., 1]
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
            is_left_out = is_averaged & ~is_defined & support.any(axis=1, keepdims=True)
            remarks[f"Left out of the {key} averages, where it is undefined"] = is_left_out
        return estimate_columns(estimates) | class_note_columns(remarks, labels)


@dataclass(frozen=True, eq=False)
class ConfidenceScores(PerClassScores):
    """The predicted class's probability against whether it was right, kept as if it were one class."""

    name = "top_class"

    def _rows_by_chunk(self, rows: MulticlassRows) -> Iterator[GroupedRows]:  # type: ignore[override]
        yield rows.confidence_rows
