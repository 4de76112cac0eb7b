"""`ScoreDistribution`: scores without labels, which can show drift before any label exists."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._types import Missing, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.evaluators.two_class import TwoClassTask
from streameval.formulas.blocks import UNDEFINED, Estimate
from streameval.formulas.overlapping_blocks import tighten_bounds
from streameval.inputs import settings
from streameval.inputs.binary import ScoreReader
from streameval.report import Report
from streameval.summaries.adaptive_bins import empty_bins
from streameval.summaries.base import Summary
from streameval.summaries.binary_totals import MeanScore
from streameval.summaries.bins import COARSE_BINS, Bins
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.score_summary import estimate_columns

_QUANTILES = {f"p{percent:02}": Fraction(percent, 100) for percent in (1, 50, 99)}


@dataclass(frozen=True)
class DistributionTask(TwoClassTask):
    """The task of a `ScoreDistribution`. It reuses the two-class summaries, with every row a negative."""

    score_type: ScoreType
    max_bins: int
    adaptive: bool
    missing: Missing

    @cached
    def reader(self) -> ScoreReader:
        return ScoreReader(self.score_type, self.missing)

    def summaries(self) -> list[Summary]:
        return [empty_bins(self.score_type, self.max_bins, self.adaptive), MeanScore()]

    def coarse(self) -> "DistributionTask":
        return replace(self, max_bins=min(self.max_bins, COARSE_BINS))

    def report_columns(self, state: GroupedState) -> ReportColumns:
        bins = state[Bins]
        by_group = np.array([_quantiles(bins.group_range(group, group + 1)) for group in range(len(state))])
        quantiles = {key: Estimate(*by_group[:, index].T) for index, key in enumerate(_QUANTILES)}
        metrics = ReportColumns({"mean": state[MeanScore].values}) | estimate_columns(quantiles)
        return self._complete_columns(state, metrics, lambda _: "the scores hold infinities of both signs")


def _quantiles(bins: Bins) -> list[Estimate]:
    """Return the reported quantiles of one group's scores, with their bounds."""
    if not bins.bin_count:
        return [UNDEFINED] * len(_QUANTILES)
    views = bins.distributions()
    return [tighten_bounds(*(view.quantile(share) for view in views)) for share in _QUANTILES.values()]


class ScoreDistribution(Evaluator):
    """The mean and quantiles of unlabelled scores, in fixed memory. `drift` compares two such distributions.

    >>> scores = ScoreDistribution()
    >>> scores.update([0.1, 0.2, 0.9])
    >>> scores.compute()["p50"]
    0.2

    Args:
        score_type: "probability", "logit", or "raw" for any other scale. It is never guessed.
        max_bins: The most bins to keep, which is at least 3. More bins give tighter bounds, in more memory.
        adaptive: Keep the order of the rows inside a bin that a heavy tie or a tight cluster crowds.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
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
        binning = settings.binning(score_type, max_bins, adaptive)
        super().__init__(DistributionTask(*binning, settings.missing(missing)))

    def update(self, y_score: Any, *, sample_weight: Any = None) -> None:
        """Add a batch of scores, or one score. Bad input raises `InputError` and changes nothing.

        Args:
            y_score: The score of each row. Two columns are read as `BinaryEvaluator` reads them.
            sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
        """
        self._engine.update((0, y_score, sample_weight))

    def compute(self) -> Report:
        """Return a report of `mean`, and of the quantiles `p01`, `p50` and `p99` with their error bounds."""
        return report_of(self)
