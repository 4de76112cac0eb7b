"""Scores alone, for drift before any label exists."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._types import Missing, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.evaluators.two_class import TwoClass
from streameval.formulas.blocks import UNDEFINED, Estimate
from streameval.formulas.overlaps import tightened
from streameval.inputs import settings
from streameval.inputs.binary import ScoreReader
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.bins import COARSE_BINS, Bins
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.mean import Mean
from streameval.summaries.ranked import bounded
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.tree import bins_for

_SHARES = {f"p{percent:02}": Fraction(percent, 100) for percent in (1, 50, 99)}


@dataclass(frozen=True)
class DistributionTask(TwoClass):
    score_type: ScoreType
    max_bins: int
    adaptive: bool
    missing: Missing

    @cached
    def reader(self) -> ScoreReader:
        return ScoreReader(self.score_type, self.missing)

    def summaries(self) -> list[Summary]:
        return [bins_for(self.score_type, self.max_bins, self.adaptive), Mean()]

    def coarse(self) -> "DistributionTask":
        return replace(self, max_bins=min(self.max_bins, COARSE_BINS))

    def columns(self, sheet: GroupedState) -> ReportColumns:
        by_cell = np.array([_quantiles(sheet[Bins].part(cell, cell + 1)) for cell in range(len(sheet))])
        quantiles = {key: Estimate(*by_cell[:, at].T) for at, key in enumerate(_SHARES)}
        metrics = ReportColumns({"mean": sheet[Mean].values}) | bounded(quantiles)
        return self.tallied(sheet, metrics, lambda cell: "the scores hold infinities of both signs")


def _quantiles(bins: Bins) -> list[Estimate]:
    views = bins.distributions()
    return [
        tightened(*(own.quantile(share) for own in views)) if bins.size else UNDEFINED
        for share in _SHARES.values()
    ]


class ScoreDistribution(Evaluator):
    """The mean and quantiles of scores, in fixed memory. `drift` compares two.

    >>> scores = ScoreDistribution()
    >>> scores.update([0.1, 0.2, 0.9])
    >>> scores.compute()["p50"]
    0.2

    The settings are those of `BinaryEvaluator`.
    """

    _engine: Engine[DistributionTask]

    def __init__(
        self,
        *,
        score_type: ScoreType = "probability",
        max_bins: int = 4096,
        adaptive: bool = True,
        missing: Missing = "raise",
    ) -> None:
        super().__init__(
            DistributionTask(*settings.binning(score_type, max_bins, adaptive), settings.missing(missing))
        )

    def update(self, y_score: Any, *, sample_weight: Any = None) -> None:
        """Add one score or a batch. Two columns are read as `BinaryEvaluator` reads them."""
        self._engine.update((0, y_score, sample_weight))

    def compute(self) -> Report:
        """`mean`, and the quantiles `p01`, `p50` and `p99` with their bounds."""
        return report_of(self)
