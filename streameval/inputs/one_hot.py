"""Tells one-hot rows from masks.

Two arrays of one shape are read cell by cell, as masks are. One-hot rows would then look like a very good
model, since most of their cells are easy negatives.
"""

import numpy as np

from streameval._sentences import Advice, Sentence
from streameval._types import Array, ScoreType
from streameval.errors import InputError
from streameval.inputs.batch import Column

TOO_MANY_FOR_CHANCE = 16  # So many rows of a mask would hardly all have a single 1.
_WIDEST_TOLERANCE, _ONE_ROW_TOLERANCE = 0.02, 1e-3


def refuse_one_hot_scores(truth: Column, score: Column, score_type: ScoreType) -> None:
    """Raise if binary labels are one-hot along some axis, and the scores could be those of its classes."""
    if len(truth.shape) < 2 or score.values.dtype.kind not in "biuf":
        return
    for axis in one_hot_axes(truth.values.reshape(truth.shape)):
        if _are_class_scores(score.by_class(score.values, axis), score_type):
            remedy = f"Pass the positive class's column of each, such as y_true[{':, ' * axis}1]."
            raise one_hot_error(truth.shape, Sentence(Advice("one_hot", remedy)))


def _are_class_scores(rows: Array, score_type: ScoreType) -> bool:
    count, width = rows.shape
    if width == 2 and (score_type != "probability" or count >= TOO_MANY_FOR_CHANCE):
        return True
    if score_type != "probability":
        return False  # One positive among many candidates is an ordinary batch.
    # The fewer the rows, the closer their sums must come to 1, so that a mask seldom passes by chance.
    tolerance = min(_ONE_ROW_TOLERANCE ** (1 / count), _WIDEST_TOLERANCE)
    with np.errstate(invalid="ignore", over="ignore"):
        return bool((np.abs(rows.sum(axis=1, dtype=np.float64) - 1) <= tolerance).all())


def one_hot_widths(truth: Array, prediction: Array) -> list[int]:
    """Return the length of each axis along which both the true and the predicted labels are one-hot."""
    axes = one_hot_axes(truth)
    return [truth.shape[axis] for axis in one_hot_axes(prediction) if axis in axes] if axes else []


def one_hot_axes(cells: Array) -> list[int]:
    """Return the axes, other than the first, along which every row is a single 1 among 0s."""
    if cells.ndim < 2 or cells.dtype.kind not in "biuf" or not (ones := np.count_nonzero(cells)):
        return []
    return [
        axis
        for axis, width in enumerate(cells.shape)
        if axis and width > 1 and ones * width == cells.size and (cells == 1).any(axis=axis).all()
    ]


def one_hot_error(shape: tuple[int, ...], remedy: str = "Pass the argmax of each row.") -> InputError:
    return InputError(
        f"y_true has shape {shape} and a single 1 in each row, so it looks one-hot.\n"
        + remedy
        + Sentence(Advice("flatten", " If each cell really is a row of its own, flatten both arrays."))
    )
