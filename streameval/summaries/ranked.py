"""What the two ways of keeping scores have in common: they give the formulas a `Ranking`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Self

import numpy as np

from streameval._sentences import EXACT, Sentence
from streameval._text import in_words
from streameval._types import Floats
from streameval.formulas import areas, intervals, thresholds
from streameval.formulas.blocks import Estimate, Metric, Ranking, measure
from streameval.formulas.distributions import Distribution
from streameval.registry.metrics import Scale, describe
from streameval.summaries.base import Summary
from streameval.summaries.report_columns import ReportColumns

WIDE = 5e-3


class Ranked(Summary):
    @property
    def cells(self) -> int:
        return 1

    @property
    @abstractmethod
    def class_weights(self) -> Floats:
        """For each cell, the total weight of the negatives, and of the positives."""

    @abstractmethod
    def ranking(self, *, every_threshold: bool) -> Ranking:
        """The blocks. Without `every_threshold`, neighbours that hold only negatives may come as one."""

    def likely_ranking(self, *, every_threshold: bool) -> Ranking:
        """Return the finest blocks that there are, in an order that may be a little off."""
        return self.ranking(every_threshold=every_threshold)

    def part(self, start: int, stop: int) -> Self:
        return self

    def pooled(self, others: Sequence[Self]) -> Self:
        """All their rows in one cell, at no loss of resolution that can be avoided."""
        return reduce(type(self).merged, others, self)

    def estimates(
        self, metrics: Mapping[str, Metric], prevalence: float | None = None
    ) -> dict[str, Estimate]:
        """With an entry for each cell."""
        found = measure(self.ranking(every_threshold=False), metrics, prevalence)
        return {key: Estimate(*np.ones(self.cells) * np.reshape(own, (3, -1))) for key, own in found.items()}

    def for_auc(self) -> "Ranked":
        """The same AUC and DeLong variance, perhaps from far fewer blocks. It is only for reading those."""
        return self

    def placement_variances(self) -> Floats:
        """For each cell, DeLong's variance of one negative, and of one positive."""
        return intervals.placement_variances(self.likely_ranking(every_threshold=False))[::-1]

    def auc_interval(self, level: float) -> tuple[float, float]:
        """Return the confidence interval for the AUC of one cell, whose weights count independent rows."""
        ranked = self.for_auc()
        auc = Estimate(*(part.item() for part in ranked.estimates({"": areas.ROC_AUC})[""]))
        (variances,) = intervals.placement_variances(
            ranked.likely_ranking(every_threshold=False), at_most=True
        )
        return intervals.auc_interval(auc, variances, ranked.class_weights[0], level)

    def split_at(self, threshold: float) -> thresholds.Split:
        return thresholds.split_at(self.ranking(every_threshold=True), threshold)

    def distributions(self) -> list[Distribution]:
        """Of the scores of one cell. A second view of them tightens the bounds of the first."""
        return [Distribution.of(self.ranking(every_threshold=True))]


def bounded(estimates: Mapping[str, Estimate]) -> ReportColumns:
    """Each estimate is of numbers, or has an entry for each cell."""
    parts = {key: np.array(estimate, float).reshape(3, -1) for key, estimate in estimates.items()}
    wide: dict[int, dict[str, float]] = {}
    for key, (_, low, high) in parts.items():
        if describe(key).scale is Scale.AREA:
            for cell in (high - low > WIDE).nonzero()[0].tolist():
                wide.setdefault(cell, {})[key] = high[cell] - low[cell]
    notes = {cell: [_wide_note(widths)] for cell, widths in wide.items()}
    return ReportColumns(
        {key: own[0] for key, own in parts.items()}, {key: own[1:] for key, own in parts.items()}, notes
    )


def _wide_note(widths: dict[str, float]) -> Sentence:
    keys = in_words([f"{key} ({width:.2g} wide)" for key, width in widths.items()])
    problem = f"Many rows share a bin, which loosens the bounds on {keys}."
    return Sentence(problem, " For exact values, evaluate with ", EXACT, ".")
