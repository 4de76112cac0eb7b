"""`MeasurementTask`: what the tasks of `RegressionEvaluator` and `Mean` share."""

from dataclasses import dataclass, replace
from typing import Self

from streameval._tuning import TUNING
from streameval._types import Missing
from streameval.evaluators.summary_task import Constraints, SummaryTask
from streameval.formulas.blocks import Estimate
from streameval.report import Report
from streameval.summaries.base import Summaries
from streameval.summaries.bins import COARSE_BINS

DEFAULT_MAX_BINS = 4096


@dataclass(frozen=True)
class MeasurementTask(SummaryTask):
    """A task whose state is the `Averages`, the `Moments` and the `MeasurementBins` of some columns."""

    max_bins: int
    missing: Missing

    def buffer_limit(self, state: Summaries, constraints: Constraints) -> int:
        return TUNING.buffer_bytes // 8  # An update derives several float64 columns from each row.

    def coarse(self) -> Self:
        return replace(self, max_bins=min(self.max_bins, COARSE_BINS))


def report_with_bounds(metrics: dict[str, float | Estimate]) -> Report:
    """Return a report of these metrics, in which each `Estimate` gives a value and its bounds."""
    estimates = {key: metric for key, metric in metrics.items() if isinstance(metric, Estimate)}
    values = {
        key: metric.value if isinstance(metric, Estimate) else metric for key, metric in metrics.items()
    }
    return Report(values, bounds={key: (low, high) for key, (_, low, high) in estimates.items()})
