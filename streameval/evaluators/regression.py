"""`RegressionEvaluator`: every metric of a model that predicts a number."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._text import number_for_key
from streameval._types import Array, Floats, Missing
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.evaluators.measurement_task import DEFAULT_MAX_BINS, MeasurementTask, report_with_bounds
from streameval.formulas.blocks import Estimate
from streameval.inputs import settings
from streameval.inputs.measurements import RegressionReader
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.measurements import Averages, MeasurementBins, Measurements, Moments


@dataclass(frozen=True)
class RegressionTask(MeasurementTask):
    """The task of a `RegressionEvaluator`. A column that is named for a metric has it as its mean."""

    quantiles: list[float]

    @cached
    def reader(self) -> RegressionReader:
        return RegressionReader(self.missing)

    def summaries(self) -> list[Summary]:
        return [
            Averages(("mae", "mse", "bias", "mape", "excess", "shortfall", "absolute_target")),
            Moments(("target", "prediction", "bias", "mae")),
            MeasurementBins(False, self.max_bins, column="mae"),
        ]

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> Measurements:
        truth, prediction = truth.astype(np.float64, copy=False), prediction.astype(np.float64, copy=False)
        errors = prediction - truth
        absolute_errors, absolute_targets, excess = np.abs(errors), np.abs(truth), np.maximum(errors, 0)
        with np.errstate(all="ignore"):
            relative_errors = absolute_errors / absolute_targets
        relative_errors[absolute_targets == 0] = np.nan
        columns = {
            "target": truth,
            "prediction": prediction,
            "absolute_target": absolute_targets,
            "excess": excess,
            "shortfall": excess - errors,
            "bias": errors,
            "mae": absolute_errors,
            "mse": errors * errors,
            "mape": relative_errors,
        }
        return Measurements(columns, weights)

    def report(self, state: Summaries) -> Report:
        means, moments, bins = state[Averages].means(), state[Moments], state[MeasurementBins]
        target_variance, prediction_variance = map(moments.variance_of, ("target", "prediction"))
        deviations = math.sqrt(target_variance) * math.sqrt(prediction_variance)
        correlation = _divide(moments.covariance_of("target", "prediction"), deviations)
        median, p90, p99 = bins.quantiles()
        metrics: dict[str, float | Estimate] = {
            "mae": means["mae"],
            "mse": means["mse"],
            "rmse": math.sqrt(means["mse"]),
            "r2": 1 - _divide(means["mse"], target_variance),
            "explained_variance": 1 - _divide(moments.variance_of("bias"), target_variance),
            "bias": means["bias"],
            "max_error": bins.extremes()[1],
            "mape": means["mape"],
            "wape": _divide(means["mae"], means["absolute_target"]),
            "pearson": float(np.clip(correlation, -1, 1)),
            "median_absolute_error": median,
            "absolute_error_p90": p90,
            "absolute_error_p99": p99,
        }
        for quantile in self.quantiles:
            loss = quantile * means["shortfall"] + (1 - quantile) * means["excess"]
            metrics[f"pinball_at_{number_for_key(quantile)}"] = loss
        reasons = {
            "a target is 0": math.isnan(means["mape"]),
            "the targets do not vary": target_variance == 0,
            "the predictions do not vary": prediction_variance == 0 and target_variance > 0,
        }
        why_undefined = ", and ".join(reason for reason, holds in reasons.items() if holds)
        return self._complete_report(state, report_with_bounds(metrics), why_undefined=why_undefined)


def _divide(numerator: float, denominator: float) -> float:
    """Return the ratio, which is nan and never infinite if the denominator is 0."""
    return numerator / denominator if denominator else math.nan


class RegressionEvaluator(Evaluator):
    """The errors of a model that predicts a number: MAE, RMSE, R², their quantiles and more, in fixed memory.

    >>> evaluator = RegressionEvaluator(quantiles=[0.9])
    >>> evaluator.update([3.0, 5.0, 2.5, 7.0], [2.5, 5.0, 4.0, 8.0])
    >>> report = evaluator.compute()
    >>> report["mae"], report["bias"], round(report["r2"], 4), round(report["pinball_at_0_9"], 4)
    (0.75, 0.5, 0.7241, 0.175)

    Args:
        quantiles: For a model that predicts a quantile, such as 0.9, also report the pinball loss at it.
        max_bins: The most bins to keep for the quantiles of the absolute error. More give tighter bounds.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
    """

    _engine: Engine[RegressionTask]

    def __init__(
        self,
        quantiles: float | Iterable[float] = (),
        *,
        max_bins: int = DEFAULT_MAX_BINS,
        missing: Missing = "raise",
    ) -> None:
        checked = settings.one_or_many(quantiles, _checked_quantile)
        super().__init__(RegressionTask(settings.max_bins(max_bins), settings.missing(missing), checked))

    def update(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Add a batch of rows, or one row. Bad input raises `InputError` and changes nothing.

        Args:
            y_true: The target of each row.
            y_pred: The prediction for each row. A matrix with one column is read as a vector.
            sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
        """
        self._engine.update((y_true, y_pred, sample_weight))

    def compute(self) -> Report:
        """Return a report of every metric so far. docs/reference/metrics.md defines the keys."""
        return report_of(self)


def _checked_quantile(value: object) -> float:
    expected = "numbers between 0 and 1, such as [0.9]"
    return settings.real_number("quantiles", value, lambda quantile: 0 < quantile < 1, expected)
