"""The fixed-size summaries of rows that have one true class and a score for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask
from streameval.errors import expect
from streameval.formulas.arithmetic import ratio, weighted_means
from streameval.formulas.calibration import expected_calibration_error
from streameval.formulas.class_rates import ClassCounts, ClassPairs
from streameval.formulas.class_scores import RowResults, one_vs_rest_log_odds
from streameval.formulas.ragged import repeat_over_segments, segment_lengths, segment_sums
from streameval.summaries.base import expect_weights
from streameval.summaries.binary_rows import GroupedRows, Run, sort_rows
from streameval.summaries.binary_totals import CalibrationBins, loss_notes
from streameval.summaries.grouped_summary import GroupedTotals, WeightSums, one_group
from streameval.summaries.report_columns import ReportColumns


class ClassColumn(NamedTuple):
    """The two-class rows of one class against the rest, which `edges` cuts into groups."""

    is_positive: Mask
    scores: Array
    weights: Floats | None
    edges: Array


def sort_columns(columns: Sequence[ClassColumn]) -> GroupedRows:
    """Sort the rows of some classes by score. The result has the first group's classes, then the next's."""
    group_count, class_count = len(columns[0].edges) - 1, len(columns)
    if group_count == 1:
        return GroupedRows.of([sort_rows(*column[:3]) for column in columns])
    is_positive, scores, weights, all_edges = zip(*columns, strict=True)
    targets = np.arange(group_count * class_count).reshape(group_count, class_count).T
    target_of_row = targets.repeat(np.diff(all_edges).ravel())
    run = Run(np.concatenate(scores), None if weights[0] is None else np.concatenate(weights))
    rows = GroupedRows.from_rows(target_of_row, targets.size, np.concatenate(is_positive), run)
    rows.negative.sort()
    rows.positive.sort()
    return rows


@dataclass(frozen=True)
class MulticlassRows:
    """The multiclass rows of some groups, in the form that their summaries take."""

    truth: Array  # Each row's class number.
    results: RowResults  # Each row's prediction, rank and losses.
    weights: Floats | None
    edges: Array  # Where each group's rows begin, and then their total number.
    scores: Array | None = None  # This has shape (rows, classes), and is None if no curves are kept.
    logits: bool = False

    @cached
    def prediction(self) -> Array:
        """Each row's predicted class number."""
        return self.results.prediction.astype(np.int32)

    @property
    def pairs(self) -> ClassPairs:
        """Each row's true and predicted class."""
        return ClassPairs(self.truth, self.prediction, self.weights, self.edges)

    @cached
    def confidence_rows(self) -> GroupedRows:
        """Two-class rows: the score is the predicted class's probability, and a right one is positive."""
        is_right = self.prediction == self.truth
        return sort_columns([ClassColumn(is_right, self.results.confidence, self.weights, self.edges)])

    def by_class(self) -> Iterator[ClassColumn]:
        """Yield the two-class rows of each class against the rest."""
        assert self.scores is not None
        for number, column in enumerate(contiguous_columns(self.scores)):
            scores = one_vs_rest_log_odds(column, self.results) if self.logits else column
            yield ClassColumn(self.truth == number, scores, self.weights, self.edges)


def contiguous_columns(matrix: Array) -> Iterator[Array]:
    """Yield a contiguous copy of each column. Transposing in cache-sized tiles is several times faster."""
    tile_rows, tile_columns = TUNING.transpose_tile_rows, TUNING.transpose_tile_columns
    for first in range(0, matrix.shape[1], tile_columns):
        strip = matrix[:, first : first + tile_columns]
        columns = np.empty(strip.shape[::-1], matrix.dtype)
        for start in range(0, len(strip), tile_rows):
            columns[:, start : start + tile_rows] = strip[start : start + tile_rows].T
        yield from columns


@dataclass(frozen=True, eq=False)
class ClassMargins(WeightSums):
    """Each class's tp, fp and fn, in shape (groups, 3, classes). It replaces a matrix that is too large."""

    name = "margins"

    def _from_rows(self, rows: MulticlassRows) -> Self:
        return replace(self, sums=np.stack(ClassCounts.of_groups(rows.pairs, self.sums.shape[2]), axis=1))

    def _partition(self) -> Floats:
        return self.sums[:, :2]


@dataclass(frozen=True, eq=False)
class TopKHits(WeightSums):
    """For each cut-off k, the weight of the rows whose true class is in the top k but in no smaller cut-off.

    One more sum comes last, for the rows that miss every cut-off.
    """

    name = "top_k"

    cutoffs: tuple[int, ...]  # These ascend.

    def _from_rows(self, rows: MulticlassRows) -> Self:
        sizes, width = segment_lengths(rows.edges), len(self.cutoffs) + 1
        first_cutoff = np.searchsorted(self.cutoffs, rows.results.rank, "right")
        positions = first_cutoff + repeat_over_segments(width * np.arange(len(sizes)), rows.edges)
        sums = np.bincount(positions, rows.weights, len(sizes) * width)
        return replace(self, sums=sums.astype(float).reshape(-1, width))

    def columns(self) -> ReportColumns:
        """Return the top-k accuracy at each cut-off."""
        cumulative = self.sums.cumsum(axis=1).T
        pairs = zip(self.cutoffs, cumulative, strict=False)
        return ReportColumns({f"top_{k}_accuracy": ratio(hits, cumulative[-1]) for k, hits in pairs})


@dataclass(frozen=True, eq=False)
class MulticlassLosses(GroupedTotals):
    """The mean log loss and Brier score, and counts of the rows with extreme probabilities."""

    name = "class_losses"
    stored = ("weight", "means", "clipped", "outside")
    mean_fields = ("means",)

    logits: bool
    eps: float
    weight: Floats = one_group()
    means: Floats = one_group(2)  # The log loss, then the Brier score.
    clipped: Array = one_group(dtype=np.int64)  # The rows that gave their true class less than eps.
    outside: Array = one_group(dtype=np.int64)  # The rows with a score outside [0, 1].

    def _from_rows(self, rows: MulticlassRows) -> Self:
        results = rows.results
        is_clipped = (results.true_probability < self.eps) & (not self.logits and self.eps > 0)
        losses = results.log_loss, results.brier
        return self._from_row_losses(losses, is_clipped, results.outside, rows.weights, rows.edges)

    def _from_row_losses(
        self, losses: Sequence[Floats], clipped: Array, outside: Array, weights: Floats | None, edges: Array
    ) -> Self:
        """Return a summary, given each row's two losses and whether it was clipped or outside [0, 1]."""
        weight, means = weighted_means(losses, weights, edges)
        clipped, outside = (segment_sums(flags, edges).astype(np.int64) for flags in (clipped, outside))
        return replace(self, weight=weight, means=means, clipped=clipped, outside=outside)

    def check(self, weight: float | Floats) -> None:
        expect_weights("losses", weight, self.weight)
        arrays = self.means, self.clipped, self.outside
        expect(all((array >= 0).all() for array in arrays), "its losses are negative or missing")

    def columns(self) -> ReportColumns:
        """Return `log_loss` and `brier_score`, with any notes on them."""
        log_loss, brier = np.where(self.weight > 0, self.means.T, np.nan)
        may_need_note = self.outside == 0 if self.logits else self.clipped + self.outside > 0
        notes = {}
        for group in (may_need_note | np.isinf(log_loss)).nonzero()[0].tolist():
            totals = self.weight[group], int(self.clipped[group]), int(self.outside[group])
            notes[group] = loss_notes(log_loss[group], self.logits, self.eps, *totals)
        return ReportColumns({"log_loss": log_loss, "brier_score": brier}, notes=notes)


@dataclass(frozen=True, eq=False)
class ConfidenceBins(CalibrationBins):
    """The calibration bins of the predicted class's probability, against whether it was right."""

    name = "confidence"

    logits: bool = False

    def _from_rows(self, rows: MulticlassRows) -> Self:  # type: ignore[override]
        return super()._from_rows(rows.confidence_rows)

    def ece_columns(self, row_counts: Array) -> ReportColumns:
        """Return `ece`, with a note for each group in which most of many rows share one bin."""
        ece = ReportColumns({"ece": expected_calibration_error(self.weight, self.probability)})
        return ece | self.crowding_notes(row_counts)
