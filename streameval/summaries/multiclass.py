"""The fixed-size summaries of rows that have one true class and a score for each class."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_mean, ratio, weighted_means
from streameval.formulas.calibration import expected_calibration_error
from streameval.formulas.class_rates import ClassCounts
from streameval.formulas.class_scores import RowResults, one_vs_rest_log_odds
from streameval.report import Report
from streameval.summaries.base import Summary, WeightSums, expect_weights
from streameval.summaries.binary_rows import GroupedRows, SortedRows, sort_rows
from streameval.summaries.binary_totals import CalibrationBins, loss_notes
from streameval.summaries.report_columns import ReportColumns


@dataclass(frozen=True)
class MulticlassRows:
    """A batch of multiclass rows, in the form that their summaries take."""

    truth: Array  # Each row's class number.
    results: RowResults  # Each row's prediction, rank and losses.
    weights: Floats | None
    scores: Array | None = None  # This has shape (rows, classes), and is None if no curves are kept.
    logits: bool = False

    @cached
    def prediction(self) -> Array:
        """Each row's predicted class number."""
        return self.results.prediction.astype(np.int32)

    @cached
    def confidence_rows(self) -> SortedRows:
        """Two-class rows: the score is the predicted class's probability, and a right one is positive."""
        return sort_rows(self.prediction == self.truth, self.results.confidence, self.weights)

    def by_class(self) -> Iterator[SortedRows]:
        """Yield the two-class rows of each class against the rest."""
        assert self.scores is not None
        for number, column in enumerate(contiguous_columns(self.scores)):
            scores = one_vs_rest_log_odds(column, self.results) if self.logits else column
            yield sort_rows(self.truth == number, scores, self.weights)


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
    """Each class's tp, fp and fn, in shape (3, classes). It replaces a confusion matrix that is too large."""

    name = "margins"

    def _sums_of(self, rows: MulticlassRows) -> Array:
        return np.array(ClassCounts.of(rows.truth, rows.prediction, rows.weights, self.sums.shape[1]))

    def _partition(self) -> Floats:
        return self.sums[:2]


@dataclass(frozen=True, eq=False)
class TopKHits(WeightSums):
    """For each cut-off k, the weight of the rows whose true class is in the top k but in no smaller cut-off.

    One more sum comes last, for the rows that miss every cut-off.
    """

    name = "top_k"

    cutoffs: tuple[int, ...]  # These ascend.

    def _sums_of(self, rows: MulticlassRows) -> Array:
        first_cutoff = np.searchsorted(self.cutoffs, rows.results.rank, "right")
        return np.bincount(first_cutoff, rows.weights, len(self.sums))

    def accuracies(self) -> dict[str, float]:
        """Return the top-k accuracy at each cut-off, by report key."""
        cumulative = self.sums.cumsum()
        pairs = zip(self.cutoffs, cumulative, strict=False)
        return {f"top_{k}_accuracy": ratio(hits, cumulative[-1]) for k, hits in pairs}


@dataclass(frozen=True, eq=False)
class MulticlassLosses(Summary):
    """The mean log loss and Brier score, and counts of the rows with extreme probabilities."""

    name = "class_losses"
    stored = ("weight", "means", "clipped", "outside")

    logits: bool
    eps: float
    weight: float = 0.0
    means: Floats = field(default_factory=lambda: np.zeros(2))  # The log loss, then the Brier score.
    clipped: int = 0  # The rows that gave their true class less than eps.
    outside: int = 0  # The rows with a score outside [0, 1].

    def updated(self, rows: MulticlassRows) -> Self:
        results = rows.results
        weight, means = weighted_means([results.log_loss, results.brier], rows.weights)
        is_clipping = not self.logits and self.eps > 0
        clipped = int(np.count_nonzero(results.true_probability < self.eps)) if is_clipping else 0
        outside = int(results.outside.sum())
        return self.merged(replace(self, weight=weight, means=means, clipped=clipped, outside=outside))

    def merged(self, other: Self) -> Self:
        return replace(
            self,
            weight=self.weight + other.weight,
            means=pooled_mean(self.means, np.array(self.weight), other.means, np.array(other.weight)),
            clipped=self.clipped + other.clipped,
            outside=self.outside + other.outside,
        )

    def check(self, weight: float) -> None:
        expect_weights("losses", weight, np.array(self.weight))
        values = [*self.means, self.clipped, self.outside]
        expect(all(value >= 0 for value in values), "its losses are negative or missing")

    def report(self) -> Report:
        """Return `log_loss` and `brier_score`, with any notes on them."""
        log_loss, brier = self.means if self.weight else (np.nan, np.nan)
        notes = loss_notes(log_loss, self.logits, self.eps, self.weight, self.clipped, self.outside)
        return Report({"log_loss": log_loss, "brier_score": brier}, notes=notes)


@dataclass(frozen=True, eq=False)
class ConfidenceBins(CalibrationBins):
    """The calibration bins of the predicted class's probability, against whether it was right."""

    name = "confidence"

    logits: bool = False

    def updated(self, rows: MulticlassRows) -> Self:  # type: ignore[override]
        return super().updated(GroupedRows.of([rows.confidence_rows]))

    def report(self, row_count: int) -> Report:
        """Return `ece`, with a note if most of many rows share one bin."""
        ece = ReportColumns({"ece": expected_calibration_error(self.weight, self.probability)})
        return (ece | self.crowding_notes(np.array([row_count]))).report()
