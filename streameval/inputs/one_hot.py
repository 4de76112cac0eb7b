"""Refuse one-hot labels, while still accepting masks of the same shape.

Two arrays of one shape are read entry by entry, as segmentation masks need. One-hot rows would then look like
a very good model, since most of their entries are easy negatives.
"""

import numpy as np

from streameval._sentences import Advice, Sentence
from streameval._types import Array, ScoreType
from streameval.errors import InputError
from streameval.inputs.batch import Column

MIN_CONCLUSIVE_ROWS = 16  # This many rows of a mask would hardly all have a single 1 by chance.
_ONE_ROW_SUM_TOLERANCE, _MAX_SUM_TOLERANCE = 1e-3, 0.02  # How far from 1 a row of probabilities may sum.


def refuse_one_hot_scores(truth: Column, score: Column, score_type: ScoreType) -> None:
    """Raise if binary labels are one-hot along some axis, and the scores could be those of its classes."""
    if len(truth.shape) < 2 or score.values.dtype.kind not in "biuf":
        return
    for axis in _one_hot_axes(truth.values.reshape(truth.shape)):
        if _look_like_class_scores(score.as_class_matrix(score.values, axis), score_type):
            remedy = f"Pass the positive class's column of each, such as y_true[{':, ' * axis}1]."
            raise one_hot_error(truth.shape, Sentence(Advice("one_hot", remedy)))


def _look_like_class_scores(rows: Array, score_type: ScoreType) -> bool:
    """Return whether the rows of this matrix are likely to be the scores of its columns' classes."""
    count, width = rows.shape
    if width == 2 and (score_type != "probability" or count >= MIN_CONCLUSIVE_ROWS):
        return True
    if score_type != "probability":
        return False  # One positive among many candidates is an ordinary batch.
    # The fewer the rows, the closer their sums must come to 1, so that a mask seldom passes by chance.
    tolerance = min(_ONE_ROW_SUM_TOLERANCE ** (1 / count), _MAX_SUM_TOLERANCE)
    with np.errstate(invalid="ignore", over="ignore"):
        return bool((np.abs(rows.sum(axis=1, dtype=np.float64) - 1) <= tolerance).all())


def one_hot_widths(truth: Array, prediction: Array) -> list[int]:
    """Return the length of each axis along which both the true and the predicted labels are one-hot."""
    axes = _one_hot_axes(truth)
    return [truth.shape[axis] for axis in _one_hot_axes(prediction) if axis in axes] if axes else []


def _one_hot_axes(labels: Array) -> list[int]:
    """Return the axes, other than the first, along which every row is a single 1 among 0s."""
    if labels.dtype.kind not in "biuf" or not (ones := np.count_nonzero(labels)):
        return []
    return [
        axis
        for axis, width in enumerate(labels.shape)
        if axis > 0 and width > 1 and ones * width == labels.size and (labels == 1).any(axis=axis).all()
    ]


def one_hot_error(shape: tuple[int, ...], remedy: str = "Pass the argmax of each row.") -> InputError:
    """Return the error for a y_true of this shape that looks one-hot."""
    return InputError(
        f"y_true has shape {shape} and a single 1 in each row, so it looks one-hot.\n"
        + remedy
        + Sentence(Advice("flatten", " If each cell really is a row of its own, flatten both arrays."))
    )
