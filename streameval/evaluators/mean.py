"""`Mean`: the mean and quantiles of a score that was worked out for each example."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._types import Missing
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.core.task import RowCorrectness
from streameval.evaluators.measurement_task import DEFAULT_MAX_BINS, MeasurementTask
from streameval.inputs import settings
from streameval.inputs.measurements import ValueReader
from streameval.inputs.rows import PREDICTION, Rows
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.measurements import Averages, MeasurementBins, Measurements, Moments
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.rows_by_group import RowsByGroup
from streameval.summaries.score_summary import estimate_columns


@dataclass(frozen=True)
class MeanTask(MeasurementTask):
    """The task of a `Mean`. Its one column of values is named for the metric that is their mean."""

    higher_is_better: bool

    @cached
    def reader(self) -> ValueReader:
        return ValueReader(self.missing)

    def summaries(self) -> list[Summary]:
        return [
            Averages.empty("mean"),
            Moments.empty("mean"),
            MeasurementBins(False, self.max_bins, column="mean"),
        ]

    def prepare_groups(self, rows: RowsByGroup) -> Measurements:
        return Measurements(
            {"mean": rows.prediction.astype(np.float64, copy=False)}, rows.weights, rows.edges
        )

    def row_correctness(self, rows: Rows) -> RowCorrectness | None:
        """Take values of 0 and 1 for wrong and right, so that two models get McNemar's exact test."""
        values = rows.columns[PREDICTION]
        return RowCorrectness(is_one) if ((is_one := values == 1) | (values == 0)).all() else None

    def report_columns(self, state: GroupedState) -> ReportColumns:
        bins = state[MeasurementBins]
        lowest, highest = bins.extremes()
        metrics = {
            # Rounding must not put the mean of equal values beside them.
            "mean": state[Averages].group_means()["mean"].clip(lowest, highest),
            "std": np.sqrt(state[Moments].covariances("mean", "mean")),
            "min": lowest,
            "max": highest,
        }
        quantiles = estimate_columns(dict(zip(("median", "p90", "p99"), bins.quantiles(), strict=True)))
        return self._complete_columns(state, ReportColumns(metrics) | quantiles, lambda _: "")


class Mean(Evaluator):
    """The mean, spread and quantiles of a score for each example, such as a judge's rating or a latency.

    >>> exact_match = Mean()
    >>> exact_match.update([True, True, False, True])
    >>> exact_match.compute()["mean"]
    0.75

    Args:
        higher_is_better: Which way is better, for comparisons and findings. Pass False for a latency.
        max_bins: The most bins to keep for the quantiles. More give tighter bounds, in more memory.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
    """

    _engine: Engine[MeanTask]

    def __init__(
        self, higher_is_better: bool = True, *, max_bins: int = DEFAULT_MAX_BINS, missing: Missing = "raise"
    ) -> None:
        direction = settings.flag("higher_is_better", higher_is_better)
        super().__init__(MeanTask(settings.max_bins(max_bins), settings.missing(missing), direction))

    def update(self, values: Any, sample_weight: Any = None) -> None:
        """Add a batch of values, or one value. Bad input raises `InputError` and changes nothing.

        Args:
            values: A number or a boolean for each example.
            sample_weight: A weight of 0 or more for each example, or one weight that applies to them all.
        """
        self._engine.update((0, values, sample_weight))

    def compute(self) -> Report:
        """Return a report of `mean`, `std`, `min` and `max`, and of `median`, `p90` and `p99` with bounds."""
        return report_of(self)
