"""One key of a booster's predictions for a whole evaluation set."""

from typing import Any

import numpy as np

from streameval._types import Array
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs import settings
from streameval.integrations.adapting import Readout, direction


class BoosterMetric:
    def __init__(self, template: Accumulator, key: str) -> None:
        if not isinstance(key, str):
            raise settings.refusal("key", key, "one report key, and make a metric for each other")
        self._readout, self._higher_is_better = Readout(template, key), direction(key)
        self.__name__ = key

    @property
    def _ranks(self) -> bool:
        return "query_id" in self._readout.schema.arguments

    def _result(self, labels: Any, predictions: Any, weights: Any, group_sizes: Any) -> Any:
        """Weights may be empty for none, and in ranking may be one for each query."""
        schema, named = self._readout.schema, {}
        labels, predictions = np.asarray(labels), np.asarray(predictions)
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
            named["query_id"] = np.arange(len(group_sizes)).repeat(group_sizes)
        if "y_pred" in schema.arguments:
            predictions = _predicted_labels(predictions)
        elif len(schema.columns) == 2 and predictions.ndim == 1:
            is_chance = schema.score_type == "probability"
            predictions = np.column_stack([1 - predictions if is_chance else 0 * predictions, predictions])
        elif schema.score_type and not schema.columns and not self._ranks and schema.positive == 0:
            predictions = 1 - predictions if schema.score_type == "probability" else -predictions
        elif len(schema.columns) > 2 and predictions.ndim == 1:
            raise InputError(
                "The booster gives one number for each row, and the template takes a score for each class.\n"
                'Use an objective such as "multi:softprob", or a ConfusionMatrix.'
            )
        if any(isinstance(own, str) for own in schema.labels):
            raise InputError(
                "A booster numbers the classes in sorted order, and passes on only those numbers.\n"
                "Give the template the number of classes, or no pos_label for the second of two."
            )
        accumulator = self._readout.template.fresh()
        accumulator.update(labels, predictions, **named)
        return accumulator.compute()

    def _value(self, *batch: Any) -> float:
        return float(self._readout(self._result(*batch))[self.__name__])

    def __repr__(self) -> str:
        return f"metric({self._readout.template!r}, {self.__name__!r})"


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
