"""Means over multilabel rows: each row's own rates, and the losses of its cells."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_mean, weighted_means
from streameval.formulas.class_rates import ClassCounts, class_rates
from streameval.formulas.losses import logit_losses, probability_losses, summed_chances
from streameval.inputs.multilabel import IGNORED
from streameval.report import Report
from streameval.summaries.base import Summary, expect_weights
from streameval.summaries.class_losses import ClassLosses
from streameval.summaries.class_rows import MultilabelRows


@dataclass(frozen=True, eq=False)
class RowRates(Summary):
    """An undefined rate counts as 0. The last mean is the share of rows where all are undefined."""

    name = "row_rates"
    stored = ("weight", "means")
    reports = ("precision_samples", "recall_samples", "f1_samples", "iou_samples")

    betas: tuple[float, ...]
    labels: Mask  # Those that count.
    weight: float = 0.0
    means: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, betas: tuple[float, ...], labels: Mask) -> Self:
        return cls(betas, labels, means=np.zeros(len(_keys(betas)) + 1))

    def updated(self, rows: MultilabelRows) -> Self:
        chosen = slice(None) if self.labels.all() else self.labels
        truth, flagged = rows.truth[:, chosen], rows.flagged[:, chosen]
        cells = flagged & (truth == 1), flagged & (truth == 0), ~flagged & (truth == 1)
        tp, fp, fn = (np.einsum("ij->i", own.view(np.uint8), dtype=np.uint32).astype(float) for own in cells)
        rates = [*class_rates(ClassCounts(tp, fp, fn), self.betas).values(), 1.0 * (tp + fp + fn == 0)]
        weight, means = weighted_means([np.fmax(own, 0) for own in rates], rows.weights)
        return self.merged(replace(self, weight=weight, means=means))

    def merged(self, other: Self) -> Self:
        means = pooled_mean(self.means, np.array(self.weight), other.means, np.array(other.weight))
        return replace(self, weight=self.weight + other.weight, means=means)

    def check(self, weight: float) -> None:
        expect_weights("rates of rows", weight, np.array(self.weight))
        expect((np.abs(self.means - 0.5) < 0.5 + 1e-6).all(), "its rates of rows are out of range")

    def report(self) -> Report:
        *means, empty = np.minimum(self.means, 1) if self.weight else np.full(len(self.means), np.nan)
        note = "Rows with no true and no predicted label count as 0 in the keys that end in _samples."
        return Report(zip(_keys(self.betas), means, strict=True), notes=[note] * bool(empty > 0))


def _keys(betas: tuple[float, ...]) -> list[str]:
    return [f"{key}_samples" for key in class_rates(ClassCounts(*np.zeros((3, 0))), betas)]


@dataclass(frozen=True, eq=False)
class LabelLosses(ClassLosses):
    """The means over all cells that are not ignored. Its weight is theirs."""

    name = "label_losses"
    reports = ("log_loss", "brier_score")

    def updated(self, rows: MultilabelRows) -> Self:  # type: ignore[override]
        step, total = max(2 * TUNING.chunk_rows // rows.truth.shape[1], 1), self
        for at in (slice(start, start + step) for start in range(0, len(rows.truth), step)):
            weights = None if rows.weights is None else rows.weights[at].repeat(rows.truth.shape[1])
            total = total.merged(self._of(rows.truth[at], rows.scores[at].astype(float), weights))
        return total

    def _of(self, marks: Array, scores: Floats, weights: Floats | None) -> Self:
        if (kept := marks != IGNORED if marks.min() == IGNORED else None) is not None:
            scores[~kept] = 0.5
        clipped = outside = 0
        if scores.min() < 0 or scores.max() > 1:
            outside = int(((scores < 0) | (scores > 1)).any(axis=1).sum())
        if not (self.logits or outside) and kept is None and weights is None:
            chances = np.subtract(marks == 0, scores)
            if sums := summed_chances(np.abs(chances, out=chances).ravel(), self.eps):
                return replace(
                    self, weight=float(marks.size), means=np.divide(sums, marks.size), clipped=0, outside=0
                )
        if self.logits:
            losses = logit_losses(np.multiply(scores, 2 * marks - 1, out=scores).ravel(), positive=True)
        else:
            chances = np.abs((marks == 0) - (scores.clip(0, 1) if outside else scores))
            clipped = int((chances < self.eps).any(axis=1).sum()) if chances.min() < self.eps else 0
            losses = probability_losses(chances.ravel(), True, self.eps)
        if kept is not None:
            losses = losses[0][kept := kept.ravel()], losses[1][kept]
            weights = None if weights is None else weights[kept]
        weight, means = weighted_means(losses, weights)
        return replace(self, weight=weight, means=means, clipped=clipped, outside=outside)

    def check(self, weight: float) -> None:
        expect(weight * (1 - 1e-6) <= self.weight < np.inf, "its losses lack some of its rows")
        super().check(self.weight)
