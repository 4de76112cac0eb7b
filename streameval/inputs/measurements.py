"""The readers of plain numbers: a regression's targets and predictions, or a value for each example."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval._types import Array, Missing
from streameval.errors import InputError
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, pack_numbers, to_array
from streameval.inputs.batch import Column, RowFilter
from streameval.inputs.calls import PackedCall
from streameval.inputs.numbers import ScoreColumn, min_max, read_weights
from streameval.inputs.reader import Event, Reader
from streameval.inputs.rows import PREDICTION, TRUTH, WEIGHTS, Rows
from streameval.inputs.schema import SAMPLE_WEIGHT, Argument, Role, Schema

MAX_MAGNITUDE = 1e100  # No sum of the squares of such numbers can overflow.
_MAX_EVENT_WEIGHT = 1e15  # Events this light can never add up to an overflow of the total weight.
_EVENT_TYPES = frozenset({int, bool, float, np.int32, np.int64, np.float32, np.float64})
_NUMBER = Argument(Role.NUMBER)


class _NumberReader(Reader):
    """What both readers share: the fast path for a single row of `(truth, prediction, weight)`."""

    def __init__(self, missing: Missing) -> None:
        self._missing = missing

    def as_event(self, constraints: Any, call: PackedCall) -> Event | None:
        truth, prediction, weight = call
        weight = 1.0 if weight is None else weight
        if not {type(truth), type(prediction), type(weight)} <= _EVENT_TYPES:
            return None
        limit = LARGEST_EXACT_INTEGER  # A larger integer might round.
        if -limit < truth < limit and -limit < prediction < limit and 0 <= weight < _MAX_EVENT_WEIGHT:
            return float(truth), float(prediction), float(weight)
        return None

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        truth, predictions, weights = events
        columns = {TRUTH: self._truth_of_events(truth), PREDICTION: pack_numbers(predictions, "d")}
        if weights.count(1.0) < len(weights):
            columns[WEIGHTS] = pack_numbers(weights, "d")
        return Rows(columns, len(predictions))

    def _truth_of_events(self, truth: Sequence[float]) -> Array:
        """Return the column `TRUTH` in the form that `read` gives it."""
        return pack_numbers(truth, "d")


class RegressionReader(_NumberReader):
    """The reader of one target and one prediction for each row, which become `TRUTH` and `PREDICTION`."""

    def __init__(self, missing: Missing) -> None:
        super().__init__(missing)
        arguments = {"y_true": _NUMBER, "y_pred": _NUMBER} | SAMPLE_WEIGHT
        self.schema = Schema(arguments, example=(1.0, 1.5), skips_missing=missing == "skip")

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> PackedCall:
        return y_true, y_pred, sample_weight

    def read(self, call: PackedCall) -> Rows:
        y_true, y_pred, sample_weight = call
        y_true, y_pred = to_array(y_true, "y_true"), to_array(y_pred, "y_pred")
        if sample_weight is None and y_true.shape == y_pred.shape and _is_plain(y_true) and _is_plain(y_pred):
            return Rows({TRUTH: y_true, PREDICTION: y_pred}, len(y_true), y_true.shape)
        targets, predictions = Column("y_true", y_true), Column("y_pred", y_pred)
        predictions.require_shape_of(targets, "Pass one prediction for each target.")
        # Pooling several outputs would give an r2 that is not the mean of theirs, as other libraries give.
        _require_vector(targets, "Use an evaluator for each output, or flatten both to pool all the values.")
        row_filter = RowFilter(self._missing)
        numbers = [(column, ScoreColumn(column, row_filter)) for column in (targets, predictions)]
        weights = read_weights(sample_weight, targets, row_filter)
        truth, prediction = (_in_range(*pair, row_filter) for pair in numbers)
        return row_filter.to_rows(targets.shape, truth, prediction, weights)


class ValueReader(_NumberReader):
    """The reader of one value for each row, which becomes `PREDICTION`. `TRUTH` is a placeholder."""

    def __init__(self, missing: Missing) -> None:
        super().__init__(missing)
        self.schema = Schema({"values": _NUMBER} | SAMPLE_WEIGHT, skips_missing=missing == "skip")

    def call(self, values: Any, sample_weight: Any = None) -> PackedCall:  # type: ignore[override]
        return 0, values, sample_weight

    def read(self, call: PackedCall) -> Rows:
        _, values, sample_weight = call
        column, row_filter = Column("values", values), RowFilter(self._missing)
        _require_vector(column, "Pass one value for each example, or flatten them to pool all the values.")
        numbers = ScoreColumn(column, row_filter)
        weights = read_weights(sample_weight, column, row_filter)
        values = _in_range(column, numbers, row_filter)
        return row_filter.to_rows(column.shape, np.zeros(len(values), bool), values, weights)

    def _truth_of_events(self, truth: Sequence[float]) -> Array:
        return np.zeros(len(truth), bool)


def _is_plain(values: Array) -> bool:
    """Return whether this is a vector of floats that need no other check, as most batches are."""
    if values.ndim != 1 or values.dtype.char not in "fd":
        return False
    lowest, highest = min_max(values)
    return lowest >= -MAX_MAGNITUDE and highest <= MAX_MAGNITUDE


def _require_vector(column: Column, remedy: str) -> None:
    if math.prod(column.shape[1:]) > 1:
        raise InputError(
            f"{column.name} has shape {column.shape}, with several values for each row.\n{remedy}"
        )


def _in_range(column: Column, numbers: ScoreColumn, row_filter: RowFilter) -> Array:
    """Return a column's floats, or raise for the first in a kept row that is infinite or too large."""
    if not (numbers.lowest >= -MAX_MAGNITUDE and numbers.highest <= MAX_MAGNITUDE):
        magnitudes = np.abs(numbers.values, dtype=np.float64)
        row_filter.refuse(column, np.isinf(magnitudes), "which has no mean", "Fix or drop that row.")
        remedy = "Divide the values by a constant."
        row_filter.refuse(column, magnitudes > MAX_MAGNITUDE, "which is beyond 1e100", remedy)
    return numbers.values
