"""Read a batch of true labels and predicted labels, for a confusion matrix."""

from typing import Any

import numpy as np

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import show_all
from streameval._types import Array, Label, Mask, MissingOrWrong
from streameval.errors import InputError
from streameval.inputs.batch import Column, RowFilter
from streameval.inputs.calls import PackedCall
from streameval.inputs.column_names import require_matching_columns
from streameval.inputs.labels import (
    NO_PREDICTION,
    USE_ONE_TYPE,
    LabelColumn,
    Vocabulary,
    as_number,
    show_with_type,
    sort_labels,
    with_ignore_label,
)
from streameval.inputs.numbers import read_weights
from streameval.inputs.one_hot import MIN_CONCLUSIVE_ROWS, one_hot_error, one_hot_widths
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows
from streameval.inputs.schema import SAMPLE_WEIGHT, Argument, Role, Schema

_CLASSES = Setting("classes", ...)
LIST_IN_ORDER = Sentence("List them from lowest to highest in ", _CLASSES, ".")
_MAP_OR_LIST = Sentence("Map one to the other. If all of these are classes, list them in ", _CLASSES, ".")


class HardLabelReader(Reader):
    """The reader of true labels and predicted labels, with no scores.

    In its rows, `TRUTH` and `PREDICTION` are class numbers. Without `classes`, they are `Categorical` labels.
    A missing prediction that counts as wrong is `NO_CLASS` or `NO_PREDICTION`.
    """

    def __init__(
        self,
        classes: int | list[Label] | None,
        pos_label: Label | None,
        ignore_label: Label | None,
        missing: MissingOrWrong,
        ordinal: bool,
    ) -> None:
        self._vocabulary = None if classes is None else Vocabulary.of_classes(classes)
        self._pos_label, self._ignore_label, self._missing = pos_label, ignore_label, missing
        self._ordinal = ordinal
        positive = [] if pos_label is None else [pos_label]
        self.known_labels = positive if self._vocabulary is None else list(self._vocabulary.number_of)
        # The example may be read together with a user's labels. A word is valid beside numbers and text.
        candidates = [*positive, *self.known_labels, "a", "b"]
        example_label = next(label for label in candidates if label != ignore_label)
        self.schema = Schema(
            {"y_true": Argument(Role.LABEL), "y_pred": Argument(Role.LABEL)} | SAMPLE_WEIGHT,
            labels=with_ignore_label(self.known_labels, ignore_label),
            example=(example_label, example_label),
            skips_missing=missing == "skip",
            learns_negative=classes is None and pos_label is not None,
        )

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> PackedCall:
        return y_true, y_pred, sample_weight

    def read(self, call: PackedCall) -> Rows:
        y_true, y_pred, sample_weight = call
        truth, prediction = Column("y_true", y_true), Column("y_pred", y_pred)
        prediction.require_shape_of(truth, "Pass one predicted label per true label, not a row of scores.")
        require_matching_columns("y_pred", y_pred, "y_true", y_true)
        shape = truth.shape
        if len(shape) > 1 and truth.values.size:
            widths = one_hot_widths(truth.values.reshape(shape), prediction.values.reshape(shape))
            if any(truth.values.size >= MIN_CONCLUSIVE_ROWS * width for width in widths):
                raise one_hot_error(shape)
        row_filter = RowFilter(self._missing)
        true_labels = LabelColumn(truth, row_filter, self._ignore_label)
        answered = row_filter.for_predictions()
        predicted_labels = LabelColumn(prediction, answered)
        weights = read_weights(sample_weight, truth, row_filter)
        true, predicted = self._encode(true_labels, row_filter), self._encode(predicted_labels, answered)
        rows = row_filter.to_rows(shape, true, predicted, weights)
        if not self.known_labels and any(
            column.values.dtype.kind not in "biuf" for column in (truth, prediction)
        ):
            self._check_text_labels(rows)
        if self._missing == "wrong" and isinstance(predicted, Categorical):
            labels = [NO_PREDICTION if label is None else label for label in predicted.values]
            return rows.with_columns({PREDICTION: Categorical(predicted.codes, labels)})
        return rows

    def _encode(self, labels: LabelColumn, row_filter: RowFilter) -> Categorical | Array:
        """Check a column of labels. Return their class numbers, or without `classes` the labels."""
        if self._pos_label is not None:
            labels.require_type_of(self._pos_label, "pos_label", row_filter)
        if self._vocabulary is None:
            return labels.checked_categorical(row_filter)
        return self._vocabulary.encode(labels, row_filter)

    def _check_text_labels(self, rows: Rows) -> None:
        """Raise if text labels, which no setting lists, would be compared or ordered wrongly.

        Numbers and words may both be classes, as 1, 2 and "3+" are, and a model may answer "unknown".
        """
        if (kept := rows.kept_mask()) is not None:
            rows = rows.with_positions()[kept.nonzero()[0]]
        columns = {"y_true": rows.columns[TRUTH], "y_pred": rows.columns[PREDICTION]}
        used = {name: column.used_values() for name, column in columns.items()}
        numbers = {name: [label for label in labels if type(label) is int] for name, labels in used.items()}
        texts = {name: [label for label in labels if type(label) is str] for name, labels in used.items()}
        for name, other in (("y_true", "y_pred"), ("y_pred", "y_true")):
            number_argument = other if numbers[other] else name
            if not numbers[number_argument] and not self._ordinal:
                continue
            numeric_texts = [text for text in texts[name] if as_number(text) is not None]
            if numeric_texts and numbers[number_argument]:
                text, number = numeric_texts[0], numbers[number_argument][0]
                problem = f"which is text, but {number_argument} holds {show_with_type(number)}"
                raise rows.error(name, columns[name].first_row(text), text, problem, USE_ONE_TYPE)
            words = sort_labels({*texts[name]} - {*numeric_texts})
            if len(words) < 2:
                continue
            if len(numbers[other]) > 1 and not numbers[name] and not texts[other]:
                raise InputError(
                    f"{name} holds text ({show_all(words, 3)}), but {other} holds numbers "
                    f"({show_all(numbers[other], 3)}), so no prediction can be right.\n" + _MAP_OR_LIST
                )
            if self._ordinal:
                problem = f" needs the order of the classes, but {name} holds text ({show_all(words, 3)}).\n"
                raise InputError(Sentence(Setting("ordinal", True), problem, LIST_IN_ORDER))

    def check_first_batch(self, rows: Rows) -> None:
        """Raise if the batch has only 0s and 1s, in columns that could each stand for a class.

        Later batches are not checked, since a few tokens or pixels can look like that by chance.
        """
        if len(rows.shape) < 2 or not rows.size:
            return
        truth, prediction = (self._as_labels(rows.columns[name]) for name in (TRUTH, PREDICTION))
        used = {*truth.used_values(), *prediction.used_values()}
        if not used <= {0, 1, None, NO_PREDICTION, self._ignore_label}:
            return
        class_count = 2 if self._pos_label is not None else len(self.known_labels)  # 0 if no setting says.
        shape = (-1, *rows.shape[1:])  # A window gets only some of the batch's rows.
        widths = one_hot_widths(_is_one(truth).reshape(shape), _is_one(prediction).reshape(shape))
        if len(shape) == 2 and shape[1] > 1 and (not class_count or class_count == shape[1] > 2):
            raise InputError(
                f"y_true has shape {rows.shape} and only 0s and 1s, so its columns may be classes.\n"
                + Sentence(
                    "If each cell is a row of its own, as in a mask, ",
                    Advice("mask", "flatten both arrays or pass classes=2."),
                    " For one-hot rows, pass the argmax of each." if widths else "",
                    Advice("multilabel", " For several labels to a row, use a MultilabelEvaluator."),
                )
            )
        if widths and (not class_count or class_count in widths):
            raise one_hot_error(rows.shape)

    def _as_labels(self, column: Categorical | Array) -> Categorical:
        """Return a column as labels. A dropped row may have the class number -1, which becomes None."""
        if isinstance(column, Categorical):
            return column
        return Categorical(column + 1, [None, *self.known_labels])


def _is_one(labels: Categorical) -> Mask:
    return np.array([label == 1 for label in labels.values]).take(labels.codes)
