"""Read a batch of multiclass labels, each with a score for every class."""

import math
from typing import Any

import numpy as np

from streameval._sentences import LOGIT, PROBABILITY, RAW, Advice, Sentence
from streameval._text import show
from streameval._types import Array, Label, Missing, ScoreType
from streameval.errors import InputError
from streameval.inputs.batch import Column, RowFilter
from streameval.inputs.calls import PackedCall
from streameval.inputs.column_names import column_names, require_column_order
from streameval.inputs.labels import LabelColumn, Vocabulary, with_ignore_label
from streameval.inputs.numbers import ScoreColumn, min_max, read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import Rows
from streameval.inputs.schema import LABELS_AND_SCORES, Schema

# How far from 1 a row of probabilities may sum. It allows for half precision, and for rounding.
_SUM_TOLERANCE = 0.02
_MIN_DISTINCT_MARGINS = 4  # This many different pairs of logits are not all opposite by chance.
_REMEDY_FOR_ONE_COLUMN = {
    "y_score": "Pass the labels first, then a score for each class. "
    "For predicted labels, use a ConfusionMatrix; for one score per row, a BinaryEvaluator.",
    "y_true": "Pass a 0 or 1 for each class. For one class per row, use a MulticlassEvaluator.",
}


class ClassScoreReader(Reader):
    """The reader of one label per row, with a score for every class.

    In its rows, `TRUTH` is the number of the true class, and `PREDICTION` has a column for each class.
    """

    _score_column_type = Column  # A subclass may hold y_score in a type that copies less.

    def __init__(
        self,
        classes: int | list[Label],
        score_type: ScoreType,
        class_axis: int | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
    ) -> None:
        self.vocabulary = Vocabulary.of_classes(classes)
        self.known_labels = list(self.vocabulary.number_of)
        self.width = len(self.known_labels)
        self.score_type = score_type
        self._class_axis = class_axis
        self._ignore_label = ignore_label
        self._missing = missing
        ignores_a_class = ignore_label in self.vocabulary.number_of
        self._expects_class_numbers = isinstance(classes, int) and not ignores_a_class
        example_label = self.known_labels[1] if self.known_labels[0] == ignore_label else self.known_labels[0]
        self.schema = Schema(
            LABELS_AND_SCORES,
            labels=with_ignore_label(self.known_labels, ignore_label),
            columns=self.known_labels,
            score_type=score_type,
            example=(example_label, [1 / self.width] * self.width),
            skips_missing=missing == "skip",
        )

    def read(self, call: PackedCall) -> Rows:
        y_true, y_score, sample_weight = call
        truth, score = Column("y_true", y_true), self._score_column_type("y_score", y_score)
        axis = checked_class_axis(score, y_score, self.vocabulary, self._class_axis)
        if self._class_axis is None and truth.shape == score.shape[:1] + score.shape[2:]:
            refuse_ambiguous_class_axis(score)
        score.split_classes(axis)
        score.require_shape_of(truth, _remedy_for_label_shape(truth, score))

        row_filter = RowFilter(self._missing)
        if self._are_class_numbers(truth.values):
            labels, class_numbers = None, truth.values.astype(np.int32)
        else:
            labels = LabelColumn(truth, row_filter, self._ignore_label)
            class_numbers = self.vocabulary.encode_unchecked(labels)
        prediction, sum_terms = self._reduce_scores(score, class_numbers, row_filter)
        scores = ScoreColumn(score, row_filter)
        weights = read_weights(sample_weight, truth, row_filter)

        # Only now is it known which rows are dropped, and so which values must be valid.
        if labels is not None:
            self.vocabulary.require_known(labels, class_numbers, row_filter)
        scores.check_range(self.score_type)
        if self.score_type == "probability":
            check_probability_sums(score, scores.values if sum_terms is None else sum_terms, row_filter)
        elif self.score_type == "logit":
            if not (-np.inf < scores.lowest and scores.highest < np.inf):
                _check_infinite_logits(score, scores.values, row_filter)
            if self.width == 2 and score.given_shape[1:] == (2,):
                self._refuse_signed_margins(score)
        if prediction is None:
            prediction = scores.values
        return row_filter.to_rows(truth.shape, class_numbers, prediction, weights)

    def _reduce_scores(
        self, score: Any, class_numbers: Array, row_filter: RowFilter
    ) -> tuple[Array | None, Array | None]:
        """Let a subclass reduce each row of scores to a few numbers, given each row's true class.

        Return the `PREDICTION` column, and a matrix whose rows have the same sums as the probabilities.
        For either, None stands for the scores themselves.
        """
        return None, None

    def _refuse_signed_margins(self, score: Any) -> None:
        """Apply `refuse_signed_margins` to the caller's scores, which a subclass may keep elsewhere."""
        refuse_signed_margins(score.name, score.values)

    def _are_class_numbers(self, labels: Array) -> bool:
        """Return whether every label is already the number of its class, so that none needs a look-up."""
        if not self._expects_class_numbers or labels.dtype.kind not in "iu":
            return False
        lowest, highest = min_max(labels)
        return lowest >= 0 and highest < self.width


def refuse_ambiguous_class_axis(score: Column) -> None:
    """Raise if axis 1, where PyTorch's images have their classes, is as long as the last axis.

    Scores with three axes pass, since a sequence's length can equal the number of classes by chance.
    """
    if len(score.shape) > 3 and score.shape[1] == score.shape[-1] > 1:
        raise InputError(
            f"{score.name} has shape {score.shape}, so the classes could be on axis 1 or on the last axis.\n"
            "Say which with class_axis=1 or class_axis=-1, or pass a matrix with a column for each class."
        )


def checked_class_axis(column: Column, data: Any, vocabulary: Vocabulary, class_axis: int | None) -> int:
    """Return the axis of `column` that holds the classes, after checking its length and any column names.

    `data` is the argument as the caller passed it. An empty vector is given the shape (0, classes).
    """
    width = len(vocabulary.number_of)
    axis = -1 if class_axis is None else class_axis
    if column.shape == (0,):
        column.shape, axis = (0, width), 1
    if len(column.shape) == 1:
        axis = 0  # A vector is a single row.
        if column.shape != (width,):
            raise InputError(
                f"{column.name} has shape {column.shape}, but each row must hold {width:,} classes.\n"
                + _REMEDY_FOR_ONE_COLUMN[column.name]
            )
    if not -len(column.shape) <= axis < len(column.shape) or column.shape[axis] != width:
        remedy = "Pass one column per class, in the order of the classes."
        if width in column.shape[1:]:
            remedy = f"If the classes are on axis {column.shape.index(width, 1)}, say so with class_axis=."
        raise InputError(
            f"{column.name} has shape {column.shape}, but axis {axis} must hold {width:,} classes.\n{remedy}"
        )
    is_series = hasattr(type(data), "iloc") and len(column.shape) == 1  # Its index names the classes.
    if (names := column_names(data.to_frame().T if is_series else data)) is not None:
        classes = [str(label) for label in vocabulary.number_of]
        require_column_order(column.name, names, classes, "the classes")
    return axis


def _remedy_for_label_shape(truth: Column, score: Column) -> str:
    """Return the advice to give if the labels do not line up with the rows of scores."""
    if truth.values.size == math.prod(score.given_shape):
        advice = "Pass labels rather than one-hot rows: take their argmax over the class axis."
        return Sentence(Advice("one_hot", advice))
    if truth.values.size == len(score.values):
        return "Give the labels the scores' shape without its class axis, with squeeze or reshape."
    return "Pass one label for each row of scores."


def check_probability_sums(column: Column, probabilities: Array, row_filter: RowFilter) -> None:
    """Raise for the first kept row whose probabilities do not sum to about 1."""
    # The sum in the scores' own precision is quick, and clears nearly every batch.
    lowest, highest = min_max(np.einsum("ij->i", probabilities))
    if lowest > 1 - _SUM_TOLERANCE / 2 and highest < 1 + _SUM_TOLERANCE / 2:
        return
    with np.errstate(invalid="ignore", over="ignore"):  # Dropped rows may hold anything.
        sums = probabilities.sum(axis=1, dtype=np.float64)
    if (row := row_filter.first_kept(np.abs(sums - 1) > _SUM_TOLERANCE + 1e-12)) is not None:
        remedy = Sentence("Pass one probability per class, or else ", LOGIT, " or ", RAW, ".")
        raise column.error(row, f"sums to {show(round(sums[row], 6))}, so it is not a distribution", remedy)


def refuse_signed_margins(name: str, pairs: Array) -> None:
    """Raise if two columns of logits are (-z, z), as in Spark's rawPrediction.

    Their softmax is the sigmoid of 2z, but the probability of such a model is most often the sigmoid of z.
    """
    # Spark writes float64. A network's two logits are narrower, and can be opposite by symmetry.
    if pairs.dtype != np.float64 or not pairs.size or abs(pairs.item(0, 0) + pairs.item(0, 1)) > 0:
        return
    negated, margins = pairs[np.isfinite(pairs).all(axis=1)].T
    if (negated != -margins).any():
        return
    # A few round numbers, or half-precision ones in a list, can be opposite by chance.
    has_more_than_24_bits = (np.frexp(margins)[0] * 2**24 % 1).any()
    if has_more_than_24_bits or len(np.unique(np.abs(margins))) >= _MIN_DISTINCT_MARGINS:
        raise InputError(
            f"Each row of {name} is (-z, z), as in Spark's rawPrediction, so its logit could be z or 2z.\n"
            + Sentence("Pass the probability column with ", PROBABILITY, ", or one column of logits.")
        )


def _check_infinite_logits(column: Column, logits: Array, row_filter: RowFilter) -> None:
    """Raise for the first kept row whose softmax is undefined."""
    bad_rows_by_problem = {
        "has several logits of +inf": np.count_nonzero(logits == np.inf, axis=1) > 1,
        "has only logits of -inf": logits.max(axis=1) == -np.inf,
    }
    for problem, bad_rows in bad_rows_by_problem.items():
        if (row := row_filter.first_kept(bad_rows)) is not None:
            raise column.error(row, problem, "Such a row gives no probabilities. Fix or drop it.")
