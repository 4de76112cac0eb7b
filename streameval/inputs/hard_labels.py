"""Reads a batch of true and predicted labels."""

from typing import Any

import numpy as np

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import show_all
from streameval._types import Array, Label, Missing
from streameval.errors import InputError
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.labels import Labels, Vocabulary, also_ignored, sort_labels
from streameval.inputs.names import require_one_order
from streameval.inputs.numbers import read_weights
from streameval.inputs.numbers_as_text import USE_ONE_TYPE, as_number, with_type
from streameval.inputs.one_hot import TOO_MANY_FOR_CHANCE, one_hot_error, one_hot_widths
from streameval.inputs.reader import Reader
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows
from streameval.inputs.schema import WEIGHT, Argument, Role, Schema

_CLASSES = Setting("classes", ...)
LIST_IN_ORDER = Sentence("List them from lowest to highest in ", _CLASSES, ".")


class HardLabelReader(Reader):
    """Truth and prediction are class numbers. Without `classes`, they are `Categorical` labels."""

    def __init__(
        self,
        classes: int | list[Label] | None,
        pos_label: Label | None,
        ignore_label: Label | None,
        missing: Missing,
        ordinal: bool,
    ) -> None:
        self._vocabulary = None if classes is None else Vocabulary.of_classes(classes)
        self._pos_label, self._ignore_label, self._missing = pos_label, ignore_label, missing
        self._ordinal = ordinal
        positive = [] if pos_label is None else [pos_label]
        self.known = positive if self._vocabulary is None else list(self._vocabulary.numbers)
        # The example is tried beside a user's labels, and a word is valid beside labels of either type.
        valid = next(label for label in [*positive, *self.known, "a", "b"] if label != ignore_label)
        self.schema = Schema(
            {"y_true": Argument(Role.LABEL), "y_pred": Argument(Role.LABEL)} | WEIGHT,
            labels=also_ignored(self.known, ignore_label),
            example=(valid, valid),
            skips_missing=missing == "skip",
            learns_negative=classes is None and pos_label is not None,
        )

    def call(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tuple[Any, ...]:
        return y_true, y_pred, sample_weight

    def read(self, call: tuple[Any, ...]) -> Rows:
        y_true, y_pred, sample_weight = call
        truth, prediction = Column("y_true", y_true), Column("y_pred", y_pred)
        prediction.require_shape_of(truth, "Pass one predicted label per true label, not a row of scores.")
        require_one_order("y_pred", y_pred, y_true)
        if len(shape := truth.shape) > 1 and truth.values.size:
            widths = one_hot_widths(truth.values.reshape(shape), prediction.values.reshape(shape))
            if any(truth.values.size >= TOO_MANY_FOR_CHANCE * width for width in widths):
                raise one_hot_error(shape)
        sieve = Sieve(self._missing)
        columns = Labels(truth, sieve, self._ignore_label), Labels(prediction, sieve)
        weights = read_weights(sample_weight, truth, sieve)
        if self._pos_label is not None:
            for labels in columns:
                labels.require_type_of(self._pos_label, "pos_label", sieve)
        true, predicted = (
            labels.coded(sieve) if self._vocabulary is None else self._vocabulary.encode(labels, sieve)
            for labels in columns
        )
        rows = sieve.rows(truth.shape, true, predicted, weights)
        if not self.known and any(labels.column.values.dtype.kind not in "biuf" for labels in columns):
            self._check_text(rows)
        return rows

    def _check_text(self, rows: Rows) -> None:
        """Raise if text labels, which no setting lists, would be compared or ordered wrongly.

        Numbers and words may both be classes, as 1, 2 and "3+" are, and a model may answer "unknown".
        """
        counted = rows if (mask := rows.counted()) is None else rows.placed()[mask.nonzero()[0]]
        columns = {"y_true": counted.columns[TRUTH], "y_pred": counted.columns[PREDICTION]}
        used = {name: column.used() for name, column in columns.items()}
        numbers = {name: [label for label in labels if type(label) is int] for name, labels in used.items()}
        texts = {name: [label for label in labels if type(label) is str] for name, labels in used.items()}
        for name, other in (("y_true", "y_pred"), ("y_pred", "y_true")):
            holder = other if numbers[other] else name
            if not numbers[holder] and not self._ordinal:
                continue
            spelled = [text for text in texts[name] if as_number(text) is not None]
            if spelled and numbers[holder]:
                problem = f"which is text, but {holder} holds {with_type(numbers[holder][0])}"
                raise counted.error(
                    name, columns[name].first_row(spelled[0]), spelled[0], problem, USE_ONE_TYPE
                )
            if len(words := sort_labels({*texts[name]} - {*spelled})) < 2:
                continue
            if len(numbers[other]) > 1 and not numbers[name] and not texts[other]:
                raise InputError(
                    f"{name} holds text ({show_all(words, 3)}), but {other} holds numbers "
                    f"({show_all(numbers[other], 3)}), so no prediction can be right.\n"
                    + Sentence(
                        "Map one to the other. If all of these are classes, list them in ", _CLASSES, "."
                    )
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
        truth, prediction = (self._coded(rows.columns[name]) for name in (TRUTH, PREDICTION))
        if not {*truth.used(), *prediction.used()} <= {0, 1, None, self._ignore_label}:
            return
        classes = 2 if self._pos_label is not None else len(self.known)
        shape = (-1, *rows.shape[1:])  # A window gets only some of the batch's rows.
        widths = one_hot_widths(_ones(truth).reshape(shape), _ones(prediction).reshape(shape))
        if len(shape) == 2 and shape[1] > 1 and (not classes or classes == shape[1] > 2):
            raise InputError(
                f"y_true has shape {rows.shape} and only 0s and 1s, so its columns may be classes.\n"
                + Sentence(
                    "If each cell is a row of its own, as in a mask, ",
                    Advice("mask", "flatten both arrays or pass classes=2."),
                    " For one-hot rows, pass the argmax of each." if widths else "",
                    Advice("multilabel", " For several labels to a row, use a MultilabelEvaluator."),
                )
            )
        if widths and (not classes or classes in widths):
            raise one_hot_error(rows.shape)

    def _coded(self, column: Categorical | Array) -> Categorical:
        """Return a column as its labels. The class number of a dropped row may be -1."""
        return column if isinstance(column, Categorical) else Categorical(column + 1, [None, *self.known])


def _ones(column: Categorical) -> Array:
    return np.array([label == 1 for label in column.values]).take(column.codes)
