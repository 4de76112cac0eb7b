"""All that it takes to add a kind of model: a forecast of a number, with its absolute error and its bias."""

from dataclasses import dataclass, replace

import numpy as np

from streameval._cached import cached
from streameval.core.evaluator import Evaluator, report_of
from streameval.errors import expect
from streameval.evaluators.summary_task import SummaryTask
from streameval.inputs.batch import Column, RowFilter
from streameval.inputs.numbers import as_floats, read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.schema import SAMPLE_WEIGHT, Argument, Role, Schema
from streameval.registry.kinds import ModelKind, register_kinds
from streameval.registry.metrics import Metric, Scale, register_headlines, register_metrics
from streameval.summaries.base import Summary


class ForecastReader(Reader):
    schema = Schema({"y_true": Argument(Role.NUMBER), "y_pred": Argument(Role.NUMBER)} | SAMPLE_WEIGHT)

    def call(self, y_true, y_pred, sample_weight=None):
        return y_true, y_pred, sample_weight

    def read(self, call):
        targets, forecasts, row_filter = (
            Column("y_true", call[0]),
            Column("y_pred", call[1]),
            RowFilter("raise"),
        )
        forecasts.require_shape_of(targets, "Pass one forecast for each target.")
        numbers = [as_floats(column, row_filter, allow_rounding=True) for column in (targets, forecasts)]
        return row_filter.to_rows(targets.shape, *numbers, read_weights(call[2], targets, row_filter))


@dataclass(frozen=True, eq=False)
class ErrorSums(Summary):
    name = "error_sums"
    stored = ("weight", "absolute", "signed")

    weight: float = 0.0
    absolute: float = 0.0
    signed: float = 0.0

    def updated(self, rows):
        errors, weights = rows
        sums = (float(values.sum()) for values in (weights, weights * abs(errors), weights * errors))
        return self.merged(ErrorSums(*sums))

    def merged(self, other):
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in self.stored})

    def check(self, weight):
        expect(abs(self.signed) <= self.absolute * (1 + 1e-9), "its errors do not add up")


@dataclass(frozen=True)
class ForecastTask(SummaryTask):
    @cached
    def reader(self):
        return ForecastReader()

    def summaries(self):
        return [ErrorSums()]

    def prepare(self, truth, prediction, weights):
        return prediction - truth, np.ones(len(truth)) if weights is None else weights


class ForecastEvaluator(Evaluator):
    def __init__(self):
        super().__init__(ForecastTask())

    def update(self, y_true, y_pred, sample_weight=None):
        self._engine.update((y_true, y_pred, sample_weight))

    def compute(self):
        return report_of(self)


register_metrics(
    Metric(
        "forecast_error",
        "Forecast error",
        "How far off a forecast is, on average.",
        higher_is_better=False,
        scale=Scale.POSITIVE,
        reads=ErrorSums,
        formula=lambda sums: np.divide(sums.absolute, sums.weight),
    ),
    Metric(
        "forecast_bias",
        "Forecast bias",
        "How far a forecast is too high, on average.",
        higher_is_better=None,
        scale=Scale.REAL,
        reads=ErrorSums,
        formula=lambda sums: np.divide(sums.signed, sums.weight),
    ),
)
register_headlines(main=["forecast_error"], columns=["forecast_error", "forecast_bias"])
register_kinds(
    ModelKind("forecast", "Forecast evaluation", ForecastEvaluator, flag_help="The model forecasts a number.")
)
