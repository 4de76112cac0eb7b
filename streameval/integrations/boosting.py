"""One key of a booster's predictions for a whole evaluation set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval._text import show_all
from streameval._types import Array
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.inputs.schema import Schema
from streameval.integrations.adapting import Readout, direction, in_class_order

_SAME_FOR_EITHER_CLASS = (
    *("roc_auc", "ks", "log_loss", "brier_score", "normalized_entropy"),
    *("accuracy", "error_rate", "balanced_accuracy", "mcc", "cohen_kappa"),
)


class BoosterMetric:
    def __init__(self, template: Accumulator, key: str, higher_is_better: bool | None) -> None:
        if not isinstance(key, str):
            raise settings.refusal("key", key, "one report key, and make a metric for each other")
        self._readout, self._higher_is_better = Readout(template, key), direction(key, higher_is_better)
        self.__name__ = key

    @property
    def _ranks(self) -> bool:
        return "query_id" in self._readout.schema.arguments

    def _filled(
        self,
        labels: Any,
        predictions: Any,
        weights: Any,
        group_sizes: Any,
        *,
        classes: Sequence[Any] = (),
        first_query: int = 0,
    ) -> Accumulator:
        """Return an accumulator with these rows.

        Weights may be empty for none, and in ranking may be one for each query. `classes` are the user's
        labels, if the booster has replaced each with its position among them.
        """
        schema, accumulator, named = self._readout.schema, self._readout.template.fresh(), {}
        labels, predictions = np.asarray(labels), np.asarray(predictions)
        if not labels.size and not predictions.size:  # A worker may have no rows.
            return accumulator
        if labels.size == predictions.size:  # Several labels for each row come flat.
            labels = labels.reshape(predictions.shape)
        if weights is not None and len(weights):
            per_query = group_sizes is not None and len(weights) == len(group_sizes) != len(labels)
            named["sample_weight"] = np.repeat(weights, group_sizes) if per_query else weights
        if self._ranks:
            if group_sizes is None or not len(group_sizes):
                raise InputError(
                    "This evaluation set has no query groups.\nGive it its qid or its group sizes."
                )
            named["query_id"] = first_query + np.arange(len(group_sizes)).repeat(group_sizes)
        elif not schema.is_multilabel:
            _require_positive_class(self.__name__, schema, classes)
            labels, predictions = _as_asked(labels, predictions, schema, classes)
        accumulator.update(labels, predictions, **named)
        return accumulator

    def _value(self, accumulator: Accumulator) -> float:
        return float(self._readout(accumulator.compute())[self.__name__])

    def __repr__(self) -> str:
        return f"metric({self._readout.template!r}, {self.__name__!r})"


def _require_positive_class(key: str, schema: Schema, classes: Sequence[Any]) -> None:
    """Refuse to choose which of two words is the positive class, where the key depends on it."""
    takes_one_score = schema.score_type and not schema.columns
    are_words = len(classes) == 2 and isinstance(classes[0], str)
    if takes_one_score and are_words and not schema.learns_negative and key not in _SAME_FOR_EITHER_CLASS:
        raise InputError(
            f"The classes are {show_all(classes)}, and {key} depends on which is positive.\n"
            "Name that one as the template's pos_label."
        )


def _as_asked(labels: Array, predictions: Array, schema: Schema, classes: Sequence[Any]) -> tuple[Any, Any]:
    """Return a classifier's labels and predictions in the form that the template takes."""
    is_named = _names_the_classes(schema, classes)
    if is_named:
        labels = np.asarray(classes)[labels.astype(np.intp)]
    elif any(isinstance(label, str) for label in schema.labels):
        raise InputError(
            "The booster passes on the numbers of the classes, in their sorted order, and not these names.\n"
            "Give the template the number of classes, or no pos_label for the second of two."
        )
    if "y_pred" in schema.arguments:
        predicted = _predicted_labels(predictions)
        return labels, np.asarray(classes)[predicted.astype(np.intp)] if is_named else predicted
    is_probability = schema.score_type == "probability"
    if schema.columns:
        if predictions.ndim == 1 and len(schema.columns) > 2:
            raise InputError(
                "The booster gives one number for each row, and the template takes a score for each class.\n"
                'Use an objective such as "multi:softprob", or a ConfusionMatrix.'
            )
        if predictions.ndim == 1:
            first = 1 - predictions if is_probability else np.zeros_like(predictions)
            predictions = np.column_stack([first, predictions])
        order = [*(classes if is_named else range(predictions.shape[1]))]
        if order != [*schema.columns]:
            predictions = in_class_order(predictions, order, schema, 0 if is_probability else -np.inf)
    elif schema.score_type and schema.positive == (classes[0] if is_named else 0):
        # The booster scores the second class.
        predictions = 1 - predictions if is_probability else -predictions
    return labels, predictions


def _names_the_classes(schema: Schema, classes: Sequence[Any]) -> bool:
    """Return whether the template's settings speak of the user's labels, and not of the booster's numbers."""
    if schema.learns_negative:
        return schema.positive in classes
    return bool(classes) and set(classes) <= set(schema.labels)


def _predicted_labels(predictions: Array) -> Any:
    if predictions.ndim > 1:
        return predictions.argmax(axis=1)
    if (predictions == predictions.round()).all():
        return predictions
    if predictions.min() < 0 or predictions.max() > 1:
        raise InputError(
            "The booster gives margins, as it does under a custom objective, and not probabilities.\n"
            'Use BinaryEvaluator(score_type="logit").'
        )
    return predictions > 0.5
