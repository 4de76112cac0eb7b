"""Rows with a score per class, in the forms that their summaries take."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask
from streameval.formulas.class_scores import Verdicts, log_odds
from streameval.inputs.multilabel import IGNORED
from streameval.summaries.sorted_rows import SortedRows, sort_rows

# Transposing a tile this size stays in the cache; a whole matrix at once is several times slower.


@dataclass(frozen=True)
class ClassRows:
    """Rows with one true class each. `scores` is None where no curves are kept."""

    truth: Array
    verdicts: Verdicts
    weights: Floats | None
    scores: Array | None = None
    logits: bool = False

    @cached
    def prediction(self) -> Array:
        return self.verdicts.prediction.astype(np.int32)

    @cached
    def judged(self) -> SortedRows:
        """The predicted class's probability, against whether it was right."""
        return sort_rows(self.prediction == self.truth, self.verdicts.confidence, self.weights)

    def by_class(self) -> Iterator[SortedRows]:
        """Each class against the rest."""
        assert self.scores is not None
        for number, scores in enumerate(_columns(self.scores)):
            ranked = log_odds(scores, self.verdicts) if self.logits else scores
            yield sort_rows(self.truth == number, ranked, self.weights)


@dataclass(frozen=True)
class MultilabelRows:
    truth: Array
    scores: Array
    weights: Floats | None
    thresholds: Floats  # An array, so that NumPy compares in float64.

    @cached
    def flagged(self) -> Mask:
        return self.scores >= self.thresholds

    def by_class(self) -> Iterator[SortedRows]:
        for marks, scores in zip(_columns(self.truth), _columns(self.scores), strict=True):
            kept = marks != IGNORED if marks.min() == IGNORED else slice(None)
            yield sort_rows(
                marks[kept] == 1, scores[kept], None if self.weights is None else self.weights[kept]
            )


def _columns(matrix: Array) -> Iterator[Array]:
    for first in range(0, matrix.shape[1], TUNING.transpose_tile_columns):
        strip = matrix[:, first : first + TUNING.transpose_tile_columns]
        columns = np.empty(strip.shape[::-1], matrix.dtype)
        for start in range(0, len(strip), TUNING.transpose_tile_rows):
            columns[:, start : start + TUNING.transpose_tile_rows] = strip[
                start : start + TUNING.transpose_tile_rows
            ].T
        yield from columns
