"""Scores and weights: as floats, with their missing and invalid values found."""

import math
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from streameval._sentences import LOGIT, RAW, Sentence
from streameval._types import Array, Floats, ScoreType
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, is_missing
from streameval.inputs.batch import Column, Sieve

# Real models overshoot a little: fastText gives 1.00001.
_OVERSHOOT = 1e-3
_CACHED = 1 << 17
HEAVIEST = 4e307  # The largest total weight. It leaves room to add any four counts in float64.


def too_heavy(limit: float) -> str:
    return f"would bring the total weight above {limit:.3g}.\nDivide all the weights by a constant."


def score_range(score_type: ScoreType) -> tuple[float, float]:
    return (-_OVERSHOOT, 1 + _OVERSHOOT) if score_type == "probability" else (-math.inf, math.inf)


def extremes(values: Array) -> tuple[float, float]:
    """The lowest and the highest value, both NaN if any is."""
    if 0 < values.size < 4096:  # These two start five times faster than min and max.
        return values.item(values.argmin()), values.item(values.argmax())
    if values.size > _CACHED and values.flags.c_contiguous:  # Read each part from memory once, not twice.
        flat = values.reshape(-1)
        values = np.array([extremes(flat[at : at + _CACHED]) for at in range(0, len(flat), _CACHED)])
    if not values.size:
        return math.inf, -math.inf
    return float(values.min()), float(values.max())


class Scores:
    """A score column as float32 or float64, whichever holds it exactly. Drops or refuses missing rows."""

    def __init__(self, column: Column, sieve: Sieve) -> None:
        self._column, self._sieve = column, sieve
        self.values = as_floats(column, sieve, exactly=True)
        self.lowest, self.highest = extremes(self.values)
        if math.isnan(self.lowest):
            sieve.drop_missing(column, np.isnan(self.values))

    def check(self, score_type: ScoreType) -> None:
        low, high = score_range(score_type)
        if not low <= self.lowest or not self.highest <= high:
            wide = self.values.astype(np.float64, copy=False)
            self._sieve.refuse(
                self._column,
                (wide < low) | (wide > high),
                "which is not a probability",
                Sentence("Pass ", LOGIT, " for logits, or ", RAW, " if only the order matters."),
            )


def read_weights(sample_weight: Any, labels: Column, sieve: Sieve) -> Floats | None:
    """A weight for each row. Call it after every other step that drops rows."""
    if sample_weight is None:
        return None
    column = Column("sample_weight", sample_weight)
    if column.shape:
        column.require_shape_of(labels, "Pass one weight per label, or one number for the whole batch.")
    else:
        column.values = np.broadcast_to(column.values, len(labels.values))
    weights = as_floats(column, sieve, exactly=False).astype(np.float64, copy=False)
    if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf):
        sieve.drop_missing(column, np.isnan(weights))
        bad = (weights < 0) | (weights == np.inf)
        sieve.refuse(column, bad, "which is not a weight", "Pass finite weights of 0 or more.")
    return weights


def as_floats(column: Column, sieve: Sieve, *, exactly: bool) -> Array:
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
            lossy = (floats != values) & ~np.isnan(values)
        else:
            lossy = (values > LARGEST_EXACT_INTEGER) | (values < -LARGEST_EXACT_INTEGER)
    else:
        floats, lossy = _from_objects(column, sieve)
    if exactly:
        remedy = "Subtract an offset, or convert to float64 yourself if rounding is acceptable."
        sieve.refuse(column, lossy, "which is beyond the precision of float64", remedy)
    return floats


def _from_objects(column: Column, sieve: Sieve) -> tuple[Floats, Array]:
    values = column.values
    floats = np.full(values.size, np.nan)
    lossy, foreign = np.zeros((2, values.size), bool)
    for index, value in enumerate(values.flat):
        if type(value) is float:
            floats[index] = value
        elif isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64):
            lossy[index] = isinstance(value, Integral) and abs(int(value)) > LARGEST_EXACT_INTEGER
            try:
                floats[index] = float(value)
            except OverflowError:
                floats[index], lossy[index] = np.inf, True
        else:
            foreign[index] = not is_missing(value)
    sieve.refuse(column, foreign.reshape(values.shape), "which is not a real number", "Fix or drop that row.")
    return floats.reshape(values.shape), lossy.reshape(values.shape)
