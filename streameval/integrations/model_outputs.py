"""Helpers for a model's raw outputs: ordering their classes, and telling logits from probabilities."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from streameval._text import show_all
from streameval._types import Array, Floats
from streameval.errors import InputError
from streameval.inputs.arrays import to_array
from streameval.inputs.labels import PADDING, as_label
from streameval.inputs.schema import Role, Schema

if TYPE_CHECKING:
    from torch import Tensor

ArrayOrTensor: TypeAlias = "Array | Tensor"

_MIN_ROWS_TO_JUDGE_RANGE = 8  # Fewer logits could all lie in [0, 1] by chance.
_MIN_ROWS_TO_JUDGE_SHAPE = 50


def in_class_order(scores: Array, classes: Iterable[object], schema: Schema, *, fill: float) -> Floats:
    """Arrange a model's scores for `classes` as the template's columns. Any other column gets `fill`."""
    labels = [as_label(name) for name in classes]
    column_of: dict[object, int] = {label: column for column, label in enumerate(schema.columns)}
    if not column_of.keys() >= set(labels) or scores.shape[1] != len(labels):
        raise InputError(
            f"The model gives {scores.shape[1]} scores for the classes {show_all(labels)}, but the "
            f"template has {show_all(schema.columns) if column_of else 'two classes'}.\n"
            "Use a MulticlassEvaluator with the model's classes, and one score for each."
        )
    ordered = np.full((len(scores), len(column_of)), fill, np.float64)
    ordered[:, [column_of[label] for label in labels]] = scores
    return ordered


def require_one_output(schema: Schema, adapter: str) -> None:
    """Raise unless the template takes the labels and one output of the model, as an adapter passes them."""
    if [argument.role for argument in schema.arguments.values()][1:2] == [Role.WEIGHT]:
        raise InputError(
            f"{adapter} passes labels and the model's output, and this template takes only "
            f"{next(iter(schema.arguments))}.\nUse an evaluator that compares the two."
        )
    if schema.members:
        raise InputError(
            f"{adapter} gets one output of the model, and this is a Collection.\nPass one member."
        )


class OutputProfile:
    """Running statistics of outputs that should be logits, which show if they are probabilities or classes.

    The statistics cover a whole evaluation, so that the verdict does not depend on the batch size.
    """

    def __init__(self) -> None:
        self._row_count = self._value_count = 0
        self._sum = self._sum_of_squares = 0.0
        self._min, self._max = math.inf, -math.inf
        self.has_class_axis = self._rows_sum_to_one = self._are_whole_numbers = True

    def update(self, outputs: ArrayOrTensor, *, has_class_axis: bool) -> None:
        """Add a batch. If `has_class_axis` is set, its last axis has an output for each class."""
        self.has_class_axis &= has_class_axis
        # The first row usually shows that these are logits, which saves reading a language model's many rows.
        for part in (outputs[:1], outputs[1:]):
            if self._are_surely_logits():
                return
            values = to_array(part, "predictions")
            values = values.reshape(-1, values.shape[-1] if has_class_axis else 1)
            values = values[(values != PADDING).all(axis=1) & ~np.isnan(values).any(axis=1)].astype(float)
            self._row_count += len(values)
            self._value_count += values.size
            self._sum += values.sum()
            self._sum_of_squares += np.square(values).sum()
            self._min, self._max = values.min(initial=self._min), values.max(initial=self._max)
            self._rows_sum_to_one &= has_class_axis and np.allclose(values.sum(axis=1), 1, atol=0.01)
            self._are_whole_numbers &= not has_class_axis and bool((values == values.round()).all())

    def _are_surely_logits(self) -> bool:
        return self._min < 0 or (self._max > 1 and not self._are_whole_numbers)

    def looks_like_probabilities(self) -> bool:
        """Return whether the outputs so far look like probabilities or class numbers, and not logits.

        An untrained head's logits can lie in a narrow part of [0, 1]. They do not span half of it and stay
        inside, and they do not pile up against one of its ends, as the probabilities of a rare class do.
        """
        if self._row_count < _MIN_ROWS_TO_JUDGE_RANGE or self._are_surely_logits():
            return False
        if self._rows_sum_to_one or self._max - self._min > 0.5:
            return True
        mean = self._sum / self._value_count
        deviation = math.sqrt(max(self._sum_of_squares / self._value_count - mean**2, 0))
        # Both distances are measured from the end of [0, 1] that is nearer to the mean.
        min_distance, mean_distance = (self._min, mean) if mean < 0.5 else (1 - self._max, 1 - mean)
        piles_up_at_the_end = 10 * min_distance < mean_distance < 1.5 * deviation
        return self._row_count >= _MIN_ROWS_TO_JUDGE_SHAPE and piles_up_at_the_end
