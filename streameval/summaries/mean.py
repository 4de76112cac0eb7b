"""The mean score."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streameval._types import Floats
from streameval.errors import expect
from streameval.summaries.base import expect_weights
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.grouped_summary import Totals, one_group


@dataclass(frozen=True, eq=False)
class Mean(Totals):
    """The means of the scores' parts below and above 0, so that infinities of both signs stay apart."""

    name = "mean"
    stored = ("weight", "parts")
    means = ("parts",)

    weight: Floats = one_group()
    parts: Floats = one_group(2)

    def _of(self, rows: GroupedRows) -> Self:
        parts = rows.negative.means(
            2, lambda scores: [np.maximum(side, 0) for side in (-scores, scores)], None
        )
        return replace(self, weight=rows.negative.weights, parts=parts.T.copy())

    def check(self, weight: Any) -> None:
        expect_weights("scores", weight, self.weight)
        expect((self.parts >= 0).all(), "its mean is malformed")

    @property
    def values(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.where(self.weight > 0, self.parts[:, 1] - self.parts[:, 0], np.nan)
