"""A two-class confusion matrix at one threshold, and the names of its metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streameval._types import Floats
from streameval.formulas.rates import outcomes
from streameval.summaries.base import expect_weights
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.grouped_summary import Totals, one_group
from streameval.summaries.report_columns import ReportColumns, counts

COUNTS = ("tp", "fp", "fn", "tn")
_ABSENT = [
    f"no row is {side}" for side in ("negative", "positive", "predicted negative", "predicted positive")
]


@dataclass(frozen=True, eq=False)
class Outcomes(Totals):
    """Each cell's `[[tn, fp], [fn, tp]]`."""

    name = "outcomes"
    stored = ("sums",)

    threshold: float
    sums: Floats = one_group(2, 2)

    def _of(self, rows: GroupedRows) -> Self:
        sides = [run.cut(run.rows_below((self.threshold,))).weights.reshape(-1, 2) for run in rows]
        return replace(self, sums=np.stack(sides, axis=1))

    def check(self, weight: Any) -> None:
        expect_weights(self.name, weight, self.sums)


def outcome_columns(
    matrices: Floats, prevalence: float | None = None, betas: Sequence[float] = ()
) -> ReportColumns:
    tn, fp, fn, tp = matrices.reshape(-1, 4).T
    found = outcomes(tp, fp, fn, tn, prevalence, betas)
    return ReportColumns(
        found | dict(zip(COUNTS, counts(np.array([found[key] for key in COUNTS])), strict=True))
    )


def what_is_absent(by_truth: Floats, by_prediction: Floats | None) -> str:
    """Why a two-class metric is undefined, from the weights of (negatives, positives)."""
    weights = by_truth.tolist() + ([] if by_prediction is None else by_prediction.tolist())
    return " and ".join([cause for cause, weight in zip(_ABSENT, weights, strict=False) if not weight])


def what_each_lacks(by_truth: Floats, matrices: Floats | None) -> Callable[[int], str]:
    by_prediction = None if matrices is None else matrices.sum(axis=1)
    return lambda cell: what_is_absent(by_truth[cell], None if by_prediction is None else by_prediction[cell])
