"""Each class's weight and mean probability in 15 equal ranges of probability."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streameval._sentences import Advice, Sentence
from streameval._types import Array, Floats
from streameval.errors import expect
from streameval.formulas.arithmetic import rebalanced
from streameval.formulas.calibration import calibration_ratio, expected_calibration_error, normalized_entropy
from streameval.formulas.losses import sigmoid
from streameval.formulas.ragged import sums_between
from streameval.summaries.base import expect_weights
from streameval.summaries.grouped_rows import GroupedRows, GroupedRun
from streameval.summaries.grouped_summary import Totals, one_group
from streameval.summaries.report_columns import ReportColumns

BINS = 15
# A probability on an edge belongs to the lower bin, as in scikit-learn's calibration_curve.
_INNER = np.linspace(0, 1, BINS + 1)[1:-1]
_EDGES, _LOGIT_EDGES = (tuple(own.tolist()) for own in (_INNER, np.log(_INNER / (1 - _INNER))))
_CROWDED, _FEWEST_ROWS = 0.8, 100
_CROWDED_NOTE = Sentence(
    f"Most rows share one of the {BINS} bins of ece, so it cannot see errors among them.",
    Advice("calibration", ' calibration_curve(strategy="quantile") can.'),
)


@dataclass(frozen=True, eq=False)
class Calibration(Totals):
    """In each cell, row 0 is the negatives and row 1 the positives."""

    name = "calibration"
    stored = ("weight", "probability")
    means = ("probability",)

    logits: bool
    weight: Floats = one_group(2, BINS)
    probability: Floats = one_group(2, BINS)

    def _of(self, rows: GroupedRows) -> Self:
        weight, probability = (np.stack(own, axis=1) for own in zip(*map(self._binned, rows), strict=True))
        return replace(self, weight=weight, probability=probability)

    def _binned(self, run: GroupedRun) -> tuple[Floats, Floats]:
        bins = run.cut(run.rows_below(_LOGIT_EDGES if self.logits else _EDGES, inclusive=True))
        (scores, weights), weight = run.run, bins.weights
        if weights is None and not self.logits:
            is_within = scores.min(initial=0) >= 0 and scores.max(initial=0) <= 1
            probability = sums_between(scores if is_within else scores.clip(0, 1), bins.edges) / weight.clip(
                1
            )
        else:
            (probability,) = bins.means(
                1, lambda own: [sigmoid(own) if self.logits else own.clip(0, 1)], None
            )
        return weight.reshape(-1, BINS), probability.reshape(-1, BINS)

    def check(self, weight: Any) -> None:
        expect_weights("calibration bins", weight, self.weight)
        expect((np.abs(self.probability - 0.5) < 0.5 + 1e-6).all(), "its calibration bins are out of range")

    def notes(self, counts: Array) -> ReportColumns:
        """For cells of so many rows."""
        weight = self.weight[:, 0] + self.weight[:, 1]
        is_crowded = (weight.max(axis=1) > _CROWDED * weight.sum(axis=1)) & (counts >= _FEWEST_ROWS)
        return ReportColumns(notes=dict.fromkeys(is_crowded.nonzero()[0].tolist(), (_CROWDED_NOTE,)))

    def columns(self, log_loss: Floats, prevalence: float | None) -> ReportColumns:
        weight = rebalanced(self.weight, prevalence)
        return ReportColumns(
            {
                "normalized_entropy": normalized_entropy(log_loss, weight.sum(axis=2)),
                "calibration_ratio": calibration_ratio(weight, self.probability),
                "ece": expected_calibration_error(weight, self.probability),
            }
        )
