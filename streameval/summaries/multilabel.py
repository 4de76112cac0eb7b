"""The fixed-size summaries of multilabel rows, which have a 0/1 entry and a score for each label."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask
from streameval.errors import expect
from streameval.formulas.arithmetic import mean_contributions, ratio, weighted_means
from streameval.formulas.class_rates import ClassCounts, class_rates
from streameval.formulas.losses import logit_losses, probability_losses, true_class_loss_sums
from streameval.formulas.ragged import prefix_sums
from streameval.inputs.multilabel import IGNORED
from streameval.summaries.base import expect_weights
from streameval.summaries.grouped_summary import GroupedTotals, WeightSums, one_group
from streameval.summaries.multiclass import ClassColumn, MulticlassLosses, contiguous_columns
from streameval.summaries.report_columns import ReportColumns


@dataclass(frozen=True)
class MultilabelRows:
    """The multilabel rows of some groups, in the form that their summaries take."""

    truth: Array  # This has shape (rows, labels), and holds 0, 1 or IGNORED.
    scores: Array
    weights: Floats | None
    edges: Array  # Where each group's rows begin, and then their total number.
    thresholds: Floats  # Even one threshold is an array, so that NumPy compares in float64.

    @cached
    def predicted(self) -> Mask:
        """Whether each label is predicted for each row."""
        return self.scores >= self.thresholds

    def by_class(self) -> Iterator[ClassColumn]:
        """Yield the two-class rows of each label, without its ignored entries."""
        columns = zip(contiguous_columns(self.truth), contiguous_columns(self.scores), strict=True)
        for truth, scores in columns:
            if truth.min() != IGNORED:
                yield ClassColumn(truth == 1, scores, self.weights, self.edges)
            else:
                kept = truth != IGNORED
                weights = None if self.weights is None else self.weights[kept]
                yield ClassColumn(truth[kept] == 1, scores[kept], weights, prefix_sums(kept)[self.edges])


@dataclass(frozen=True, eq=False)
class LabelConfusion(WeightSums):
    """Each label's confusion matrix `[[tn, fp], [fn, tp]]`.

    One more matrix comes last. Its tp is the weight of the rows with no mistake, and its fn that of the rest.
    """

    name = "label_outcomes"

    def _from_rows(self, rows: MultilabelRows) -> Self:
        groups = [slice(*ends) for ends in pairwise(rows.edges.tolist())]

        def sum_by_group(mask: Mask) -> list[Array]:
            if rows.weights is None:
                return [mask[group].sum(axis=0) for group in groups]
            return [np.einsum("i,i...->...", rows.weights[group], mask[group]) for group in groups]

        predicted, sums = rows.predicted, np.zeros((len(groups), *self.sums.shape[1:]))
        for truth in (0, 1):
            has_truth = rows.truth == truth
            sums[:, :-1, truth, 0] = sum_by_group(has_truth & ~predicted)
            sums[:, :-1, truth, 1] = sum_by_group(has_truth & predicted)
        has_mistake = ((rows.truth != predicted) & (rows.truth != IGNORED)).any(axis=1)
        sums[:, -1, 1] = sum_by_group(np.column_stack([has_mistake, ~has_mistake]))
        return replace(self, sums=sums)

    def _partition(self) -> Floats:
        return self.sums[:, -1]

    @property
    def matrices(self) -> Floats:
        """The labels' confusion matrices, in shape (groups, labels, 2, 2)."""
        return self.sums[:, :-1]

    def subset_accuracy(self) -> Floats:
        """Return each group's share of the rows in which every label was right."""
        wrong, right = self.sums[:, -1, 1].T
        return np.asarray(ratio(right, wrong + right))


@dataclass(frozen=True, eq=False)
class SampleAverages(GroupedTotals):
    """The mean over rows of each row's precision, recall and other rates. An undefined rate counts as 0."""

    name = "row_rates"
    stored = ("weight", "means")
    mean_fields = ("means",)
    report_keys = ("precision_samples", "recall_samples", "f1_samples", "iou_samples")

    betas: tuple[float, ...]
    is_averaged: Mask  # Whether each label counts.
    # There is a mean for each rate, and then the share of the rows in which every rate is undefined.
    means: Floats
    weight: Floats = one_group()

    @classmethod
    def empty(cls, betas: tuple[float, ...], is_averaged: Mask) -> Self:
        return cls(betas, is_averaged, means=np.zeros((1, len(_sample_keys(betas)) + 1)))

    def _from_rows(self, rows: MultilabelRows) -> Self:
        labels = slice(None) if self.is_averaged.all() else self.is_averaged
        truth, predicted = rows.truth[:, labels], rows.predicted[:, labels]
        masks = predicted & (truth == 1), predicted & (truth == 0), ~predicted & (truth == 1)
        counts = [np.einsum("ij->i", mask.view(np.uint8), dtype=np.uint32) for mask in masks]  # A fast sum.
        tp, fp, fn = (count.astype(float) for count in counts)
        is_empty = (tp + fp + fn == 0).astype(float)
        rates = [*class_rates(ClassCounts(tp, fp, fn), self.betas).values(), is_empty]
        weight, means = weighted_means([np.fmax(rate, 0) for rate in rates], rows.weights, rows.edges)
        return replace(self, weight=weight, means=means)

    def check(self, weight: float | Floats) -> None:
        expect_weights("rates of rows", weight, self.weight)
        expect((np.abs(self.means - 0.5) < 0.5 + 1e-6).all(), "its rates of rows are out of range")

    def columns(self) -> ReportColumns:
        """Return the keys that end in `_samples`, each of which is a mean over the rows."""
        *means, empty_share = np.where(self.weight > 0, np.minimum(self.means.T, 1), np.nan)
        note = "Rows with no true and no predicted label count as 0 in the keys that end in _samples."
        notes = dict.fromkeys((empty_share > 0).nonzero()[0].tolist(), (note,))
        return ReportColumns(dict(zip(_sample_keys(self.betas), means, strict=True)), notes=notes)


def _sample_keys(betas: tuple[float, ...]) -> list[str]:
    return [f"{key}_samples" for key in class_rates(ClassCounts(*np.zeros((3, 0))), betas)]


@dataclass(frozen=True, eq=False)
class MultilabelLosses(MulticlassLosses):
    """The mean losses of all (row, label) entries that are not ignored. `weight` is that of those entries."""

    name = "label_losses"
    report_keys = ("log_loss", "brier_score")

    def _from_rows(self, rows: MultilabelRows) -> Self:  # type: ignore[override]
        row_count, label_count = rows.truth.shape
        is_one_large_group = len(rows.edges) == 2 and rows.truth.size >= TUNING.large_group_rows
        table, step = np.empty((5, row_count)), max(2 * TUNING.chunk_rows // label_count, 1)
        for start in range(0, row_count, step):
            chunk = slice(start, start + step)
            truth, scores = rows.truth[chunk], rows.scores[chunk].astype(float)
            if is_one_large_group and rows.weights is None and (means := self._fast_means(truth, scores)):
                table[:, chunk] = np.array([*means, 0, 0, label_count])[:, None]
            else:
                table[:, chunk] = self._row_losses(truth, scores)
        log_loss, brier, is_clipped, is_outside, entry_counts = table
        weights = entry_counts if rows.weights is None else entry_counts * rows.weights
        return self._from_row_losses((log_loss, brier), is_clipped, is_outside, weights, rows.edges)

    def _fast_means(self, truth: Array, scores: Floats) -> list[float] | None:
        """Return the two mean losses of all these entries, or None unless all are ordinary probabilities."""
        if self.logits or truth.min() == IGNORED or scores.min() < 0 or scores.max() > 1:
            return None
        true_probability = np.subtract(truth == 0, scores)  # It is 1 - p, or -p until `abs` below.
        sums = true_class_loss_sums(np.abs(true_probability, out=true_probability).ravel(), self.eps)
        return [total / truth.size for total in sums] if sums else None

    def _row_losses(self, truth: Array, scores: Floats) -> Floats:
        """Return each row's two mean losses, whether it is clipped or outside [0, 1], and its entries.

        This may overwrite `scores`.
        """
        table = log_loss, brier, is_clipped, is_outside, entry_counts = np.zeros((5, len(truth)))
        entry_counts[:], ignored = truth.shape[1], None
        if truth.min() == IGNORED:
            ignored = truth == IGNORED
            scores[ignored] = 0.5  # This score is neither clipped nor outside [0, 1].
            entry_counts -= ignored.sum(axis=1)
        if scores.min() < 0 or scores.max() > 1:
            is_outside[:] = ((scores < 0) | (scores > 1)).any(axis=1)
        if self.logits:
            true_logit = np.multiply(scores, 2 * truth - 1, out=scores)  # The sign flips where truth is 0.
            losses = logit_losses(true_logit.ravel(), positive=True)
        else:
            true_probability = np.abs((truth == 0) - scores.clip(0, 1))
            if true_probability.min() < self.eps:
                is_clipped[:] = (true_probability < self.eps).any(axis=1)
            losses = probability_losses(true_probability.ravel(), positive=True, eps=self.eps)
        edges = np.arange(len(truth) + 1) * truth.shape[1]
        for means, values in zip((log_loss, brier), losses, strict=True):
            counted = values if ignored is None else np.where(ignored.ravel(), 0, values)
            means[:] = mean_contributions(counted, None, edges, entry_counts)
        return table

    def check(self, weight: float | Floats) -> None:
        has_all_rows = (weight * (1 - 1e-6) <= self.weight) & (self.weight < np.inf)
        expect(has_all_rows.all(), "its losses lack some of its rows")
        super().check(self.weight)
