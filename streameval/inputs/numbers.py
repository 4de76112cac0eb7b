"""Read scores and weights as floats, and find their missing and invalid values."""

import math
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from streameval._sentences import LOGIT, RAW, Sentence
from streameval._types import Array, Floats, Mask, ScoreType
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, is_missing
from streameval.inputs.batch import Column, RowFilter

_PROBABILITY_TOLERANCE = 1e-3  # Real models overshoot a little: fastText gives 1.00001.
_VALUES_IN_CACHE = 1 << 17  # About this many fit in the processor's cache.
MAX_TOTAL_WEIGHT = 4e307  # This leaves room to add any four counts in float64.


def weight_overflow_text(limit: float) -> str:
    """Return the end of the message for a batch or a merge that would exceed the limit on total weight."""
    return f"would bring the total weight above {limit:.3g}.\nDivide all the weights by a constant."


def score_range(score_type: ScoreType) -> tuple[float, float]:
    """Return the lowest and the highest valid score."""
    if score_type == "probability":
        return -_PROBABILITY_TOLERANCE, 1 + _PROBABILITY_TOLERANCE
    return -math.inf, math.inf


def min_max(values: Array) -> tuple[float, float]:
    """Return the lowest and the highest value: NaNs if any value is NaN, and (inf, -inf) if empty."""
    if 0 < values.size < 4096:  # argmin and argmax start five times faster than min and max.
        return values.item(values.argmin()), values.item(values.argmax())
    if values.size > _VALUES_IN_CACHE and values.flags.c_contiguous:
        # In chunks, each value is read from memory once, not twice.
        flat, step = values.reshape(-1), _VALUES_IN_CACHE
        values = np.array([min_max(flat[start : start + step]) for start in range(0, len(flat), step)])
    if not values.size:
        return math.inf, -math.inf
    return float(values.min()), float(values.max())


class ScoreColumn:
    """A column of scores as exact floats. Creating it skips or refuses the rows with a missing score."""

    def __init__(self, column: Column, row_filter: RowFilter) -> None:
        self._column, self._row_filter = column, row_filter
        self.values = as_floats(column, row_filter, allow_rounding=False)
        self.lowest, self.highest = min_max(self.values)
        if math.isnan(self.lowest):
            row_filter.handle_missing(column, np.isnan(self.values))

    def check_range(self, score_type: ScoreType) -> None:
        """Raise for the first score in a kept row that is out of range, as only a probability can be."""
        low, high = score_range(score_type)
        if not (low <= self.lowest and self.highest <= high):
            scores = self.values.astype(np.float64, copy=False)  # float32 would round the limits.
            is_outside = (scores < low) | (scores > high)
            remedy = Sentence("Pass ", LOGIT, " for logits, or ", RAW, " if only the order matters.")
            self._row_filter.refuse(self._column, is_outside, "which is not a probability", remedy)


def read_weights(sample_weight: Any, labels: Column, row_filter: RowFilter) -> Floats | None:
    """Return a checked weight for each row, or None. Call this after every other step that drops rows."""
    if sample_weight is None:
        return None
    column = Column("sample_weight", sample_weight)
    if column.shape:
        column.require_shape_of(labels, "Pass one weight per label, or one number for the whole batch.")
    else:
        column.values = np.broadcast_to(column.values, len(labels.values))
    weights = as_floats(column, row_filter, allow_rounding=True).astype(np.float64, copy=False)
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf):
        row_filter.handle_missing(column, np.isnan(weights))
        bad = (weights < 0) | (weights == np.inf)
        row_filter.refuse(column, bad, "which is not a weight", "Pass finite weights of 0 or more.")
    return weights


def as_floats(column: Column, row_filter: RowFilter, *, allow_rounding: bool) -> Array:
    """Return a column as float32 or float64, with NaN for a missing value. Raise for what is not a number."""
    values = column.values
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind == "f" and size in (4, 8):
        return values
    if kind in "biuf" and size <= 2:
        return values.astype(np.float32)
    if kind in "iuf":
        with np.errstate(over="ignore"):
            floats = values.astype(np.float64)
        if kind == "f":
            rounded = (floats != values) & ~np.isnan(values)
        else:
            rounded = (values > LARGEST_EXACT_INTEGER) | (values < -LARGEST_EXACT_INTEGER)
    else:
        floats, rounded = _floats_from_objects(column, row_filter)
    if not allow_rounding:
        remedy = "Subtract an offset, or convert to float64 yourself if rounding is acceptable."
        row_filter.refuse(column, rounded, "which is beyond the precision of float64", remedy)
    return floats


def _floats_from_objects(column: Column, row_filter: RowFilter) -> tuple[Floats, Mask]:
    """Convert a column value by value. Return the floats, and a mask of those too large to be exact."""
    values = column.values
    floats = np.full(values.size, np.nan)
    rounded, not_numbers = np.zeros((2, values.size), bool)
    for index, value in enumerate(values.flat):
        if type(value) is float:
            floats[index] = value
        elif isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64):
            rounded[index] = isinstance(value, Integral) and abs(int(value)) > LARGEST_EXACT_INTEGER
            try:
                floats[index] = float(value)
            except OverflowError:
                floats[index], rounded[index] = np.inf, True
        else:
            not_numbers[index] = not is_missing(value)
    not_numbers = not_numbers.reshape(values.shape)
    row_filter.refuse(column, not_numbers, "which is not a real number", "Fix or drop that row.")
    return floats.reshape(values.shape), rounded.reshape(values.shape)
