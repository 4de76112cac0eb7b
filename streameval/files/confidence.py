"""Turns a predicted label and the model's confidence in it into the score of the positive class.

A confidence is the probability of whichever class was predicted, so it is not the score of any one class.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._text import show, show_all
from streameval._types import Array
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.files.cells import CellError, are_missing, fold_text, refuse_rows
from streameval.files.numbers import refuse_non_numbers
from streameval.inputs.arrays import is_missing
from streameval.inputs.schema import Schema

_PYCARET_CONFIDENCE, _PYCARET_PREDICTION = "prediction_score", "prediction_label"
_PREDICTION_NAMES = (
    *("label", "pred", "prediction", "predicted"),
    *("pred_label", "predicted_label", "predicted_class"),
)
_CONFIDENCE_NAMES = "score", "confidence", "conf", "pred_score", "pred_conf", "max_prob"
_MIN_ROWS = 20  # The probabilities of fewer rows may all be over a half by chance.
_FOR_MANY_CLASSES = Sentence(
    "For more than two classes, drop ", Setting("confidence"), ", or pass a score for each class."
)


class ConfidenceConverter:
    """A converter from the confidence in a predicted class to the probability of the positive class."""

    def __init__(self, schema: Schema, *, may_be_under_half: bool) -> None:
        if not takes_one_probability(schema):
            problem = " needs a model of two classes that gives probabilities.\n"
            raise InputError(Sentence(Setting("confidence"), problem) + _FOR_MANY_CLASSES)
        self._positive, self._may_be_under_half = schema.positive_label, may_be_under_half
        self._classes = [schema.positive_label] if schema.learns_negative else [1, 0]
        self._ignored = schema.labels[len(self._classes) :]

    def check_classes(self, labels: Array, *, are_true: bool) -> None:
        """Record the classes seen, and refuse a third, since its share of the probability is unknown.

        `are_true` says that these are true labels, which may also be labels that the evaluator ignores.
        """
        rows = labels.tolist()
        for label in dict.fromkeys(rows):
            if is_missing(label) or label in self._classes or (are_true and label in self._ignored):
                continue
            if len(self._classes) == 2:
                advice = "Spell the predictions as the labels are, and name the positive class with "
                remedy = Sentence(advice, Setting("pos_label"), ". ")
                problem = f"and the two classes are {show_all(self._classes)}"
                raise CellError(rows.index(label), problem, remedy + _FOR_MANY_CLASSES)
            self._classes.append(label)

    def scores(self, predicted: Array, confidences: Array) -> Array:
        """Return each row's probability of the positive class, or NaN where an input is missing."""
        if confidences.dtype == object:
            refuse_non_numbers(confidences.tolist(), "Give each row a confidence from 0 to 1.")
        confidences = confidences.astype(float)  # None becomes NaN.
        is_outside = (confidences < 0) | (confidences > 1)
        refuse_rows(is_outside, "which is no probability", "Give confidences from 0 to 1.")
        if not self._may_be_under_half:
            remedy = Sentence("If the model has another threshold, pass it as ", Setting("threshold"), ". ")
            problem = "though the likelier of two classes has at least 0.5"
            refuse_rows(confidences < 0.5, problem, remedy + _FOR_MANY_CLASSES)
        # A tie that went to the negative class must stay below the threshold, however 1 - x is rounded.
        if_negative = (1 - confidences - np.finfo(float).eps).clip(0)
        scores = np.where(predicted == self._positive, confidences, if_negative)
        return np.where(are_missing(predicted), np.nan, scores)


def takes_one_probability(schema: Schema) -> bool:
    """Return whether an accumulator is known to take the probability of the positive class of two."""
    return schema.score_type == "probability" and not schema.columns and bool(schema.example)


def has_threshold(template: Accumulator) -> bool:
    """Return whether the evaluator within a template has a threshold other than 0.5."""
    return Spec.of(template).settings.get("threshold") not in (None, 0.5)


def refuse_confidence_as_score(
    name: str, other_columns: Sequence[str], has_labels: bool, scores: Callable[[], Iterable[Array]]
) -> None:
    """Refuse a column of scores that seems to be the confidence in a predicted label, as PyCaret writes.

    Such a column is never under 0.5, and one of the `other_columns` is named like a predicted label.
    `name` is the score column's name, and `has_labels` says whether there is a column of true labels.
    `scores` gives the column's values in pieces, and is called only if the names are suspicious.
    """
    by_folded = {fold_text(column): column for column in other_columns}
    is_pycaret = fold_text(name) == _PYCARET_CONFIDENCE and _PYCARET_PREDICTION in by_folded
    if is_pycaret:
        predictions = by_folded[_PYCARET_PREDICTION]
    elif has_labels and fold_text(name) in _CONFIDENCE_NAMES and by_folded.keys() & {*_PREDICTION_NAMES}:
        predictions = next(by_folded[usual] for usual in _PREDICTION_NAMES if usual in by_folded)
    else:
        return
    rows = 0
    for values in map(np.asarray, scores()):
        if values.ndim > 1 or values.dtype.kind != "f" or ((values < 0.5) | (values > 1)).any():
            return
        rows += int((~np.isnan(values)).sum())
    if is_pycaret or rows >= _MIN_ROWS:
        settings = Setting("y_pred", predictions), " ", Setting("confidence", name)
        raise InputError(
            f"Column {show(name)} is never under 0.5, so it seems to be the confidence in "
            f"{show(predictions)}, and not the probability of the positive class.\n"
            + Sentence("In its place, pass ", *settings, ". ")
            + "If it is that probability, give the column another name."
        )
