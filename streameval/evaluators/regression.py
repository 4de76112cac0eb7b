"""`RegressionEvaluator`: every metric of a model that predicts a number."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._text import number_for_key
from streameval._types import Floats, Missing
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, report_of
from streameval.evaluators.measurement_task import DEFAULT_MAX_BINS, MeasurementTask
from streameval.formulas.arithmetic import ratio
from streameval.inputs import settings
from streameval.inputs.measurements import RegressionReader
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.measurements import Averages, MeasurementBins, Measurements, Moments
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.rows_by_group import RowsByGroup
from streameval.summaries.score_summary import estimate_columns


@dataclass(frozen=True)
class RegressionTask(MeasurementTask):
    """The task of a `RegressionEvaluator`. A column that is named for a metric has it as its mean."""

    quantiles: list[float]

    @cached
    def reader(self) -> RegressionReader:
        return RegressionReader(self.missing)

    def summaries(self) -> list[Summary]:
        return [
            Averages.empty("mae", "mse", "bias", "mape", "excess", "shortfall", "absolute_target"),
            Moments.empty("target", "prediction", "bias", "mae"),
            MeasurementBins(False, self.max_bins, column="mae"),
        ]

    def prepare_groups(self, rows: RowsByGroup) -> Measurements:
        truth, prediction = np.asarray(rows.truth, np.float64), np.asarray(rows.prediction, np.float64)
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
        return Measurements(columns, rows.weights, rows.edges)

    def report_columns(self, state: GroupedState) -> ReportColumns:
        means, moments, bins = state[Averages].group_means(), state[Moments], state[MeasurementBins]
        target_variance, prediction_variance, error_variance = (
            moments.covariances(column, column) for column in ("target", "prediction", "bias")
        )
        deviations = np.sqrt(target_variance) * np.sqrt(prediction_variance)
        metrics = {
            "mae": means["mae"],
            "mse": means["mse"],
            "rmse": np.sqrt(means["mse"]),
            "r2": 1 - _divide(means["mse"], target_variance),
            "explained_variance": 1 - _divide(error_variance, target_variance),
            "bias": means["bias"],
            "max_error": bins.extremes()[1],
            "mape": means["mape"],
            "wape": _divide(means["mae"], means["absolute_target"]),
            "pearson": _divide(moments.covariances("target", "prediction"), deviations).clip(-1, 1),
        }
        keys = "median_absolute_error", "absolute_error_p90", "absolute_error_p99"
        quantiles = estimate_columns(dict(zip(keys, bins.quantiles(), strict=True)))
        pinball_losses = {
            f"pinball_at_{number_for_key(share)}": share * means["shortfall"] + (1 - share) * means["excess"]
            for share in self.quantiles
        }
        reasons = {
            "a target is 0": np.isnan(means["mape"]),
            "the targets do not vary": target_variance == 0,
            "the predictions do not vary": (prediction_variance == 0) & (target_variance > 0),
        }

        def why_undefined(group: int) -> str:
            return ", and ".join(reason for reason, holds in reasons.items() if holds[group])

        columns = ReportColumns(metrics) | quantiles | ReportColumns(pinball_losses)
        return self._complete_columns(state, columns, why_undefined)


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    """Return the ratios, which are nan and never infinite where the denominator is 0."""
    return np.where(denominator != 0, ratio(numerator, denominator), np.nan)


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
