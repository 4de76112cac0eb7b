"""Reads a batch of labels, each with a score for every class."""

import math
from typing import Any

import numpy as np

from streameval._sentences import LOGIT, PROBABILITY, RAW, Advice, Sentence
from streameval._text import show
from streameval._types import Array, Label, Missing, ScoreType
from streameval.errors import InputError
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.labels import Labels, Vocabulary, also_ignored
from streameval.inputs.names import column_names, require_column_order
from streameval.inputs.numbers import Scores, extremes, read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import Rows
from streameval.inputs.schema import LABELS_AND_SCORES, Schema

# Wide enough for half precision, and for probabilities rounded to a few digits.
_SUM_TOLERANCE = 0.02
_FEWEST_MARGINS = 4
_ONE_COLUMN = {
    "y_score": "Pass the labels first, then a score for each class. "
    "For predicted labels, use a ConfusionMatrix; for one score per row, a BinaryEvaluator.",
    "y_true": "Pass a 0 or 1 for each class. For one class per row, use a MulticlassEvaluator.",
}


class ClassScoreReader(Reader):
    """Truth is class numbers, and the prediction has a column per class."""

    _column = Column

    def __init__(
        self,
        classes: int | list[Label],
        score_type: ScoreType,
        class_axis: int | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
    ) -> None:
        self.vocabulary = Vocabulary.of_classes(classes)
        self.known = list(self.vocabulary.numbers)
        self.width = len(self.known)
        self.score_type = score_type
        self._class_axis = class_axis
        self._ignore_label = ignore_label
        self._missing = missing
        self._labels_are_numbers = isinstance(classes, int) and ignore_label not in self.vocabulary.numbers
        self.schema = Schema(
            LABELS_AND_SCORES,
            labels=also_ignored(self.known, ignore_label),
            columns=self.known,
            score_type=score_type,
            example=(self.known[self.known[0] == ignore_label], [1 / self.width] * self.width),
            skips_missing=missing == "skip",
        )

    def read(self, call: tuple[Any, ...]) -> Rows:
        y_true, y_score, sample_weight = call
        truth, score = Column("y_true", y_true), self._column("y_score", y_score)
        axis = class_axis_of(score, y_score, self.vocabulary, self._class_axis)
        if self._class_axis is None and truth.shape == score.shape[:1] + score.shape[2:]:
            require_one_class_axis(score)
        score.split_classes(axis)
        score.require_shape_of(truth, _one_label_per_row(truth, score))
        sieve = Sieve(self._missing)
        labels = None if self._is_numbered(truth.values) else Labels(truth, sieve, self._ignore_label)
        numbers = truth.values.astype(np.int32) if labels is None else self.vocabulary.lenient(labels)
        prediction, addends = self._digest(score, numbers, sieve)
        scores = Scores(score, sieve)
        weights = read_weights(sample_weight, truth, sieve)
        if labels is not None:
            self.vocabulary.require_known(labels, numbers, sieve)
        scores.check(self.score_type)
        if self.score_type == "probability":
            check_sums(score, scores.values if addends is None else addends, sieve)
        elif self.score_type == "logit" and not (-np.inf < scores.lowest and scores.highest < np.inf):
            _check_infinities(score, scores.values, sieve)
        if self.score_type == "logit" and score.given_shape[1:] == (2,) == (self.width,):
            self._refuse_signed_margins(score)
        return sieve.rows(truth.shape, numbers, scores.values if prediction is None else prediction, weights)

    def _digest(self, score: Any, numbers: Array, sieve: Sieve) -> tuple[Array | None, Array | None]:
        """What stands for the scores in the rows, and in the check of their sums. None is the scores."""
        return None, None

    def _refuse_signed_margins(self, score: Any) -> None:
        refuse_signed_margins(score.name, score.values)

    def _is_numbered(self, labels: Array) -> bool:
        if not self._labels_are_numbers or labels.dtype.kind not in "iu":
            return False
        lowest, highest = extremes(labels)
        return lowest >= 0 and highest < self.width


def require_one_class_axis(score: Column) -> None:
    """Raise if axis 1, where PyTorch's images have their classes, is as long as the last axis.

    Scores with three axes pass, since a sequence's length can equal the number of classes by chance.
    """
    if len(score.shape) > 3 and score.shape[1] == score.shape[-1] > 1:
        raise InputError(
            f"{score.name} has shape {score.shape}, so the classes could be on axis 1 or on the last axis.\n"
            "Say which with class_axis=1 or class_axis=-1, or pass a matrix with a column for each class."
        )


def class_axis_of(column: Column, data: Any, vocabulary: Vocabulary, axis: int | None) -> int:
    """Where the classes are in `column`, once its shape and any column names prove to fit them."""
    width, axis = len(vocabulary.numbers), -1 if axis is None else axis
    if column.shape == (0,):
        column.shape, axis = (0, width), 1
    if len(column.shape) == 1:
        axis = 0  # One row, alone.
        if column.shape != (width,):
            raise InputError(
                f"{column.name} has shape {column.shape}, but each row must hold {width:,} classes.\n"
                + _ONE_COLUMN[column.name]
            )
    if not -len(column.shape) <= axis < len(column.shape) or column.shape[axis] != width:
        remedy = "Pass one column per class, in the order of the classes."
        if width in column.shape[1:]:
            remedy = f"If the classes are on axis {column.shape.index(width, 1)}, say so with class_axis=."
        raise InputError(
            f"{column.name} has shape {column.shape}, but axis {axis} must hold {width:,} classes.\n{remedy}"
        )
    is_named_row = hasattr(type(data), "iloc") and len(column.shape) == 1  # A Series, by class.
    if (names := column_names(data.to_frame().T if is_named_row else data)) is not None:
        classes = [str(label) for label in vocabulary.numbers]
        require_column_order(column.name, names, classes, "the classes")
    return axis


def _one_label_per_row(truth: Column, score: Column) -> str:
    if truth.values.size == math.prod(score.given_shape):
        return Sentence(
            Advice("one_hot", "Pass labels rather than one-hot rows: take their argmax over the class axis.")
        )
    if truth.values.size == len(score.values):
        return "Give the labels the scores' shape without its class axis, with squeeze or reshape."
    return "Pass one label for each row of scores."


def check_sums(column: Column, probabilities: Array, sieve: Sieve) -> None:
    # The sum in the scores' own precision is quick, and clears nearly every batch.
    lowest, highest = extremes(np.einsum("ij->i", probabilities))
    if lowest > 1 - _SUM_TOLERANCE / 2 and highest < 1 + _SUM_TOLERANCE / 2:
        return
    with np.errstate(invalid="ignore", over="ignore"):  # Dropped rows may hold anything.
        sums = probabilities.sum(axis=1, dtype=np.float64)
    if (row := sieve.first(np.abs(sums - 1) > _SUM_TOLERANCE + 1e-12)) is not None:
        raise column.error(
            row,
            f"sums to {show(round(sums[row], 6))}, so it is not a distribution",
            Sentence("Pass one probability per class, or else ", LOGIT, " or ", RAW, "."),
        )


def refuse_signed_margins(name: str, pairs: Array) -> None:
    """Raise if two columns of logits are (-z, z), as in Spark's rawPrediction.

    Their softmax is the sigmoid of 2z, but the probability of such a model is most often that of z.
    """
    # Spark writes float64. A network's two logits are narrower, and can be opposite by symmetry.
    if pairs.dtype != np.float64 or not pairs.size or abs(pairs.item(0, 0) + pairs.item(0, 1)) > 0:
        return
    negated, margins = pairs[np.isfinite(pairs).all(axis=1)].T
    if (negated != -margins).any():
        return
    # A few round numbers, or half-precision ones in a list, can be opposite by chance.
    if len(np.unique(np.abs(margins))) >= _FEWEST_MARGINS or (np.frexp(margins)[0] * 2**24 % 1).any():
        raise InputError(
            f"Each row of {name} is (-z, z), as in Spark's rawPrediction, so its logit could be z or 2z.\n"
            + Sentence("Pass the probability column with ", PROBABILITY, ", or one column of logits.")
        )


def _check_infinities(column: Column, logits: Array, sieve: Sieve) -> None:
    remedy = "Such a row gives no probabilities. Fix or drop it."
    faults = {
        "has several logits of +inf": np.count_nonzero(logits == np.inf, axis=1) > 1,
        "has only logits of -inf": logits.max(axis=1) == -np.inf,
    }
    for problem, rows in faults.items():
        if (row := sieve.first(rows)) is not None:
            raise column.error(row, problem, remedy)
