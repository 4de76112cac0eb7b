"""`MeasurementTask`: what the tasks of `RegressionEvaluator` and `Mean` share."""

from dataclasses import dataclass, replace
from typing import Self

from streameval._tuning import TUNING
from streameval._types import Missing
from streameval.evaluators.grouped_task import GroupedTask
from streameval.evaluators.summary_task import Constraints
from streameval.inputs.measurements import MAX_MAGNITUDE
from streameval.summaries.base import Summaries
from streameval.summaries.bins import COARSE_BINS
from streameval.summaries.rows_by_group import RowsByGroup, is_column_of

DEFAULT_MAX_BINS = 4096


@dataclass(frozen=True)
class MeasurementTask(GroupedTask):
    """A task whose state is the `Averages`, the `Moments` and the `MeasurementBins` of some columns."""

    max_bins: int
    missing: Missing

    def buffer_limit(self, state: Summaries, constraints: Constraints) -> int:
        return TUNING.buffer_bytes // 8  # An update derives several float64 columns from each row.

    def _could_have_read(self, rows: RowsByGroup) -> bool:
        columns = rows.truth, rows.prediction
        return all(is_column_of(column, "biuf", -MAX_MAGNITUDE, MAX_MAGNITUDE) for column in columns)

    def coarse(self) -> Self:
        return replace(self, max_bins=min(self.max_bins, COARSE_BINS))
