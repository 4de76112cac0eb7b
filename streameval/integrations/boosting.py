"""The part of a custom evaluation metric that XGBoost and LightGBM have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval._text import show_all
from streameval._types import Array, Label
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.inputs.schema import Schema
from streameval.integrations.key_selection import KeySelection, should_maximize
from streameval.integrations.model_outputs import in_class_order, require_one_output

# The keys whose value does not depend on which of two classes is the positive one.
_SYMMETRIC_KEYS = (
    *("roc_auc", "ks", "log_loss", "brier_score", "normalized_entropy"),
    *("accuracy", "error_rate", "balanced_accuracy", "mcc", "cohen_kappa"),
)


class EvaluationSet(NamedTuple):
    """The rows that a booster passes to a metric after each round."""

    labels: Array
    predictions: Array
    weights: Array | None = None  # None or empty for no weights. In ranking, there may be one for each query.
    query_sizes: Array | None = None  # The number of rows in each query. A query's rows are adjacent.
    # The user's labels, if the booster has replaced each with its position among them.
    classes: Sequence[Label] = ()


class BoosterMetric:
    """A metric that computes one report key on a whole evaluation set. Its subclasses are callable."""

    def __init__(self, template: Accumulator, key: str, higher_is_better: bool | None) -> None:
        if not isinstance(key, str):
            raise settings.setting_error("key", key, "one report key, and make a metric for each other")
        self._selection = KeySelection(template, key)
        require_one_output(self._selection.schema, "A booster's metric")
        self._higher_is_better = should_maximize(key, higher_is_better)
        self.__name__ = key  # XGBoost logs a metric under the name of its function.

    @property
    def _is_ranking(self) -> bool:
        return "query_id" in self._selection.schema.arguments

    def _accumulate(self, rows: EvaluationSet, first_query_id: int = 0) -> Accumulator:
        """Return a new accumulator of an evaluation set's rows. Its queries count from `first_query_id`."""
        schema, accumulator = self._selection.schema, self._selection.template.fresh()
        labels, predictions = np.asarray(rows.labels), np.asarray(rows.predictions)
        if not labels.size and not predictions.size:  # A worker may have no rows.
            return accumulator
        if labels.size == predictions.size:  # The labels of multilabel rows come flattened.
            labels = labels.reshape(predictions.shape)
        weights, sizes = rows.weights, rows.query_sizes
        named = {}
        if weights is not None and len(weights):
            if sizes is not None and len(weights) == len(sizes) != len(labels):
                weights = np.repeat(weights, sizes)
            named["sample_weight"] = weights
        if self._is_ranking:
            if sizes is None or not len(sizes):
                remedy = "Give it its qid or its group sizes."
                raise InputError(f"This evaluation set has no query groups.\n{remedy}")
            named["query_id"] = first_query_id + np.arange(len(sizes)).repeat(sizes)
        elif not (schema.is_multilabel or schema.is_regression):
            _require_positive_class(self.__name__, schema, rows.classes)
            labels, predictions = _convert_for_template(labels, predictions, schema, rows.classes)
        accumulator.update(labels, predictions, **named)
        return accumulator

    def _value(self, accumulator: Accumulator) -> float:
        """Return the value to log for this metric's key."""
        return float(self._selection.values_to_log(accumulator.compute())[self.__name__])

    def __repr__(self) -> str:
        return f"metric({self._selection.template!r}, {self.__name__!r})"


def _require_positive_class(key: str, schema: Schema, classes: Sequence[Label]) -> None:
    """Refuse to choose which of two words is the positive class, where the key depends on it."""
    takes_one_score = schema.score_type and not schema.columns
    are_words = len(classes) == 2 and isinstance(classes[0], str)
    if takes_one_score and are_words and not schema.learns_negative and key not in _SYMMETRIC_KEYS:
        raise InputError(
            f"The classes are {show_all(classes)}, and {key} depends on which is positive.\n"
            "Name that one as the template's pos_label."
        )


def _convert_for_template(
    labels: Array, predictions: Array, schema: Schema, classes: Sequence[Label]
) -> tuple[Array, Array]:
    """Return a classifier's labels and predictions in the form that the template takes."""
    # The template's settings may name either the user's labels or the booster's class numbers.
    if schema.learns_negative:
        uses_user_labels = schema.positive_label in classes
    else:
        uses_user_labels = bool(classes) and set(classes) <= set(schema.labels)
    if not uses_user_labels and any(isinstance(label, str) for label in schema.labels):
        raise InputError(
            "The booster passes on the numbers of the classes, in their sorted order, and not these names.\n"
            "Give the template the number of classes, or no pos_label for the second of two."
        )

    def as_template_labels(class_numbers: Array) -> Array:
        return np.asarray(classes)[class_numbers.astype(np.intp)] if uses_user_labels else class_numbers

    labels = as_template_labels(labels)
    if "y_pred" in schema.arguments:
        return labels, as_template_labels(_predicted_classes(predictions))
    is_probability = schema.score_type == "probability"
    if schema.columns:
        predictions = _as_matrix(predictions, schema)
        order = list(classes if uses_user_labels else range(predictions.shape[1]))
        if order != list(schema.columns):
            predictions = in_class_order(predictions, order, schema, fill=0 if is_probability else -np.inf)
    elif schema.score_type and schema.positive_label == (classes[0] if uses_user_labels else 0):
        # The template wants the score of the first class, and the booster gives that of the second.
        predictions = 1 - predictions if is_probability else -predictions
    return labels, predictions


def _as_matrix(predictions: Array, schema: Schema) -> Array:
    """Return a score for each class. Of two classes, a booster scores only the second."""
    if predictions.ndim != 1:
        return predictions
    if len(schema.columns) > 2:
        raise InputError(
            "The booster gives one number for each row, and the template takes a score for each class.\n"
            'Use an objective such as "multi:softprob", or a ConfusionMatrix.'
        )
    first_class = 1 - predictions if schema.score_type == "probability" else np.zeros_like(predictions)
    return np.column_stack([first_class, predictions])


def _predicted_classes(predictions: Array) -> Array:
    """Return each row's class number, from scores for each class, class numbers or probabilities."""
    if predictions.ndim > 1:
        return np.asarray(predictions.argmax(axis=1))
    if (predictions == predictions.round()).all():
        return predictions
    if predictions.min() < 0 or predictions.max() > 1:
        raise InputError(
            "The booster gives margins, as it does under a custom objective, and not probabilities.\n"
            'Use BinaryEvaluator(score_type="logit").'
        )
    return predictions > 0.5
