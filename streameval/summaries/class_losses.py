"""Log loss and Brier score of rows with a score per class, and the calibration of the top class."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streameval._types import Floats
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_mean, weighted_means
from streameval.formulas.calibration import expected_calibration_error
from streameval.report import Report
from streameval.summaries.base import Summary, expect_weights
from streameval.summaries.calibration import Calibration
from streameval.summaries.class_rows import ClassRows
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.losses import loss_notes
from streameval.summaries.report_columns import ReportColumns


@dataclass(frozen=True, eq=False)
class ClassLosses(Summary):
    name = "class_losses"
    stored = ("weight", "means", "clipped", "outside")

    logits: bool
    eps: float
    weight: float = 0.0
    means: Floats = field(default_factory=lambda: np.zeros(2))  # Log loss, then Brier score.
    clipped: int = 0
    outside: int = 0

    def updated(self, rows: ClassRows) -> Self:
        found = rows.verdicts
        weight, means = weighted_means([found.log_loss, found.brier], rows.weights)
        clipped = 0 if self.logits or not self.eps else int(np.count_nonzero(found.chance < self.eps))
        outside = int(found.outside.sum())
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
        log_loss, brier = self.means if self.weight else (np.nan, np.nan)
        notes = loss_notes(log_loss, self.logits, self.eps, self.weight, self.clipped, self.outside)
        return Report({"log_loss": log_loss, "brier_score": brier}, notes=notes)


@dataclass(frozen=True, eq=False)
class Confidence(Calibration):
    """The predicted class's probability, against whether it was right."""

    name = "confidence"

    logits: bool = False

    def updated(self, rows: ClassRows) -> Self:  # type: ignore[override]
        return super().updated(GroupedRows.of([rows.judged]))

    def report(self, count: int) -> Report:
        ece = ReportColumns({"ece": expected_calibration_error(self.weight, self.probability)})
        return (ece | self.notes(np.array([count]))).report()
