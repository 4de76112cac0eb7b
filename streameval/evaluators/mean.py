"""`Mean`: the mean and quantiles of a score that was worked out for each example."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Missing
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.core.task import RowCorrectness
from streameval.evaluators.measurement_task import DEFAULT_MAX_BINS, MeasurementTask, report_with_bounds
from streameval.formulas.blocks import Estimate
from streameval.inputs import settings
from streameval.inputs.measurements import ValueReader
from streameval.inputs.rows import PREDICTION, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.measurements import Averages, MeasurementBins, Measurements, Moments


@dataclass(frozen=True)
class MeanTask(MeasurementTask):
    """The task of a `Mean`. Its one column of values is named for the metric that is their mean."""

    higher_is_better: bool

    @cached
    def reader(self) -> ValueReader:
        return ValueReader(self.missing)

    def summaries(self) -> list[Summary]:
        return [Averages(("mean",)), Moments(("mean",)), MeasurementBins(False, self.max_bins, column="mean")]

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> Measurements:
        return Measurements({"mean": prediction.astype(np.float64, copy=False)}, weights)

    def row_correctness(self, rows: Rows) -> RowCorrectness | None:
        """Take values of 0 and 1 for wrong and right, so that two models get McNemar's exact test."""
        values = rows.columns[PREDICTION]
        return RowCorrectness(is_one) if ((is_one := values == 1) | (values == 0)).all() else None

    def report(self, state: Summaries) -> Report:
        bins = state[MeasurementBins]
        (lowest, highest), (median, p90, p99) = bins.extremes(), bins.quantiles()
        metrics: dict[str, float | Estimate] = {
            # Rounding must not put the mean of equal values beside them.
            "mean": min(max(state[Averages].means()["mean"], lowest), highest),
            "std": math.sqrt(state[Moments].variance_of("mean")),
            "min": lowest,
            "max": highest,
            "median": median,
            "p90": p90,
            "p99": p99,
        }
        return self._complete_report(state, report_with_bounds(metrics), why_undefined="")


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
