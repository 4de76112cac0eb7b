"""This module tells whether model outputs that should be logits are really probabilities or classes."""

import math
from typing import Any

import numpy as np

from streameval.inputs.arrays import to_array

PADDING = -100
_TOO_MANY_FOR_CHANCE = 8
_ENOUGH_FOR_A_SHAPE = 50


class OutputProfile:
    """Statistics of all the outputs of one evaluation, so that the check does not depend on batch size."""

    def __init__(self) -> None:
        self._rows = self._count = 0
        self._sum = self._sum_of_squares = 0.0
        self._lowest, self._highest = math.inf, -math.inf
        self.has_classes = self._rows_sum_to_one = self._are_whole = True

    def update(self, outputs: Any, *, has_classes: bool) -> None:
        """Add a batch. With `has_classes`, its last axis has an output for each class."""
        self.has_classes &= has_classes
        # The first row usually shows that these are logits, which saves reading a language model's many rows.
        for part in (outputs[:1], outputs[1:]):
            if self._are_unbounded():
                return
            values = to_array(part, "predictions")
            values = values.reshape(-1, values.shape[-1] if has_classes else 1)
            values = values[(values != PADDING).all(axis=1) & ~np.isnan(values).any(axis=1)].astype(float)
            self._rows, self._count = self._rows + len(values), self._count + values.size
            self._sum += values.sum()
            self._sum_of_squares += np.square(values).sum()
            self._lowest, self._highest = values.min(initial=self._lowest), values.max(initial=self._highest)
            self._rows_sum_to_one &= has_classes and np.allclose(values.sum(axis=1), 1, atol=0.01)
            self._are_whole &= not has_classes and bool((values == values.round()).all())

    def _are_unbounded(self) -> bool:
        return self._lowest < 0 or (self._highest > 1 and not self._are_whole)

    def are_no_logits(self) -> bool:
        """Return whether the outputs so far look like probabilities or class numbers, and not logits.

        An untrained head's logits can lie in a narrow part of [0, 1]. They do not span half of it and stay
        inside, and they do not pile up against one of its ends, as the probabilities of a rare class do.
        """
        if self._rows < _TOO_MANY_FOR_CHANCE or self._are_unbounded():
            return False
        if self._rows_sum_to_one or self._highest - self._lowest > 0.5:
            return True
        mean = self._sum / self._count
        deviation = math.sqrt(max(self._sum_of_squares / self._count - mean**2, 0))
        gap, distance = (self._lowest, mean) if mean < 0.5 else (1 - self._highest, 1 - mean)
        return self._rows >= _ENOUGH_FOR_A_SHAPE and 10 * gap < distance < 1.5 * deviation
