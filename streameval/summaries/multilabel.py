"""The fixed-size summaries of multilabel rows, which have a 0/1 entry and a score for each label."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_mean, ratio, weighted_means
from streameval.formulas.class_rates import ClassCounts, class_rates
from streameval.formulas.losses import logit_losses, probability_losses, true_class_loss_sums
from streameval.inputs.multilabel import IGNORED
from streameval.report import Report
from streameval.summaries.base import Summary, WeightSums, expect_weights
from streameval.summaries.binary_rows import SortedRows, sort_rows
from streameval.summaries.multiclass import MulticlassLosses, contiguous_columns


@dataclass(frozen=True)
class MultilabelRows:
    """A batch of multilabel rows, in the form that their summaries take."""

    truth: Array  # This has shape (rows, labels), and holds 0, 1 or IGNORED.
    scores: Array
    weights: Floats | None
    thresholds: Floats  # Even one threshold is an array, so that NumPy compares in float64.

    @cached
    def predicted(self) -> Mask:
        """Whether each label is predicted for each row."""
        return self.scores >= self.thresholds

    def by_class(self) -> Iterator[SortedRows]:
        """Yield the two-class rows of each label, without its ignored entries."""
        columns = zip(contiguous_columns(self.truth), contiguous_columns(self.scores), strict=True)
        for truth, scores in columns:
            kept = truth != IGNORED if truth.min() == IGNORED else slice(None)
            weights = None if self.weights is None else self.weights[kept]
            yield sort_rows(truth[kept] == 1, scores[kept], weights)


@dataclass(frozen=True, eq=False)
class LabelConfusion(WeightSums):
    """Each label's confusion matrix `[[tn, fp], [fn, tp]]`.

    One more matrix comes last. Its tp is the weight of the rows with no mistake, and its fn that of the rest.
    """

    name = "label_outcomes"

    def _sums_of(self, rows: MultilabelRows) -> Floats:
        def sum_over_rows(mask: Mask) -> Array:
            if rows.weights is None:
                return np.asarray(mask.sum(axis=0))
            return np.asarray(np.einsum("i,i...->...", rows.weights, mask))

        predicted, sums = rows.predicted, np.zeros_like(self.sums)
        for truth in (0, 1):
            has_truth = rows.truth == truth
            by_prediction = [sum_over_rows(has_truth & ~predicted), sum_over_rows(has_truth & predicted)]
            sums[:-1, truth] = np.transpose(by_prediction)
        has_mistake = ((rows.truth != predicted) & (rows.truth != IGNORED)).any(axis=1)
        sums[-1, 1] = sum_over_rows(has_mistake), sum_over_rows(~has_mistake)
        return sums

    def _partition(self) -> Floats:
        return self.sums[-1:]

    @property
    def matrices(self) -> Floats:
        """The labels' confusion matrices, in shape (labels, 2, 2)."""
        return self.sums[:-1]

    def subset_accuracy(self) -> float:
        """Return the share of the rows in which every label was right."""
        return float(ratio(self.sums[-1, 1, 1], self.sums[-1].sum()))


@dataclass(frozen=True, eq=False)
class SampleAverages(Summary):
    """The mean over rows of each row's precision, recall and other rates. An undefined rate counts as 0."""

    name = "row_rates"
    stored = ("weight", "means")
    report_keys = ("precision_samples", "recall_samples", "f1_samples", "iou_samples")

    betas: tuple[float, ...]
    is_averaged: Mask  # Whether each label counts.
    weight: float = 0.0
    # There is a mean for each rate, and then the share of the rows in which every rate is undefined.
    means: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def empty(cls, betas: tuple[float, ...], is_averaged: Mask) -> Self:
        return cls(betas, is_averaged, means=np.zeros(len(_sample_keys(betas)) + 1))

    def updated(self, rows: MultilabelRows) -> Self:
        labels = slice(None) if self.is_averaged.all() else self.is_averaged
        truth, predicted = rows.truth[:, labels], rows.predicted[:, labels]
        masks = predicted & (truth == 1), predicted & (truth == 0), ~predicted & (truth == 1)
        counts = [np.einsum("ij->i", mask.view(np.uint8), dtype=np.uint32) for mask in masks]  # A fast sum.
        tp, fp, fn = (count.astype(float) for count in counts)
        is_empty = (tp + fp + fn == 0).astype(float)
        rates = [*class_rates(ClassCounts(tp, fp, fn), self.betas).values(), is_empty]
        weight, means = weighted_means([np.fmax(rate, 0) for rate in rates], rows.weights)
        return self.merged(replace(self, weight=weight, means=means))

    def merged(self, other: Self) -> Self:
        means = pooled_mean(self.means, np.array(self.weight), other.means, np.array(other.weight))
        return replace(self, weight=self.weight + other.weight, means=means)

    def check(self, weight: float) -> None:
        expect_weights("rates of rows", weight, np.array(self.weight))
        expect((np.abs(self.means - 0.5) < 0.5 + 1e-6).all(), "its rates of rows are out of range")

    def report(self) -> Report:
        """Return the keys that end in `_samples`, each of which is a mean over the rows."""
        *means, empty_share = np.minimum(self.means, 1) if self.weight else np.full(len(self.means), np.nan)
        note = "Rows with no true and no predicted label count as 0 in the keys that end in _samples."
        values = zip(_sample_keys(self.betas), means, strict=True)
        return Report(values, notes=[note] if empty_share > 0 else [])


def _sample_keys(betas: tuple[float, ...]) -> list[str]:
    return [f"{key}_samples" for key in class_rates(ClassCounts(*np.zeros((3, 0))), betas)]


@dataclass(frozen=True, eq=False)
class MultilabelLosses(MulticlassLosses):
    """The mean losses of all (row, label) entries that are not ignored. `weight` is that of those entries."""

    name = "label_losses"
    report_keys = ("log_loss", "brier_score")

    def updated(self, rows: MultilabelRows) -> Self:  # type: ignore[override]
        row_count, label_count = rows.truth.shape
        step = max(2 * TUNING.chunk_rows // label_count, 1)
        total = self
        for start in range(0, row_count, step):
            chunk = slice(start, start + step)
            weights = None if rows.weights is None else rows.weights[chunk].repeat(label_count)
            losses = self._from_entries(rows.truth[chunk], rows.scores[chunk].astype(float), weights)
            total = total.merged(losses)
        return total

    def _from_entries(self, truth: Array, scores: Floats, weights: Floats | None) -> Self:
        """Return a summary of these entries alone. This may overwrite `scores`."""
        kept = truth != IGNORED if truth.min() == IGNORED else None
        if kept is not None:
            scores[~kept] = 0.5  # This score is neither clipped nor outside [0, 1].
        clipped = outside = 0
        if scores.min() < 0 or scores.max() > 1:
            outside = int(((scores < 0) | (scores > 1)).any(axis=1).sum())
        if not (self.logits or outside) and kept is None and weights is None:  # The usual case is faster.
            true_probability = np.subtract(truth == 0, scores)  # It is 1 - p, or -p until `abs` below.
            if sums := true_class_loss_sums(np.abs(true_probability, out=true_probability).ravel(), self.eps):
                means = np.divide(sums, truth.size)
                return replace(self, weight=float(truth.size), means=means, clipped=0, outside=0)
        if self.logits:
            true_logit = np.multiply(scores, 2 * truth - 1, out=scores)  # The sign flips where truth is 0.
            log_loss, brier = logit_losses(true_logit.ravel(), positive=True)
        else:
            true_probability = np.abs((truth == 0) - (scores.clip(0, 1) if outside else scores))
            if true_probability.min() < self.eps:
                clipped = int((true_probability < self.eps).any(axis=1).sum())
            log_loss, brier = probability_losses(true_probability.ravel(), positive=True, eps=self.eps)
        if kept is not None:
            kept = kept.ravel()
            log_loss, brier, weights = log_loss[kept], brier[kept], None if weights is None else weights[kept]
        weight, means = weighted_means((log_loss, brier), weights)
        return replace(self, weight=weight, means=means, clipped=clipped, outside=outside)

    def check(self, weight: float) -> None:
        expect(weight * (1 - 1e-6) <= self.weight < np.inf, "its losses lack some of its rows")
        super().check(self.weight)
