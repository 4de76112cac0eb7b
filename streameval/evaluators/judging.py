"""Reduces each row of class scores at once, where no curves need the scores themselves."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streameval._types import Array, Label
from streameval.formulas.class_scores import Judge, RowSums
from streameval.inputs.arrays import to_array
from streameval.inputs.batch import Sieve
from streameval.inputs.class_scores import ClassScoreReader, refuse_signed_margins
from streameval.inputs.schema import Reduction
from streameval.inputs.wide_scores import Reduced, WideScores


class JudgingReader(ClassScoreReader):
    """The prediction is the row's `Verdicts`, so that it waits as a few numbers, not one per class."""

    _column = WideScores

    def __init__(
        self, classes: int | list[Label], judge: Judge, class_axis: int | None = None, *how: Any
    ) -> None:
        super().__init__(classes, judge.score_type, class_axis, *how)
        self._judge = judge
        if self.known == [*range(self.width)]:  # Then a device can look up the true class's score.
            reduction = Reduction(-1 if class_axis is None else class_axis, judge.ranks)
            self.schema = replace(self.schema, reduction=reduction)

    def _digest(self, score: WideScores, numbers: Array, sieve: Sieve) -> tuple[Array, Array]:
        verdicts, checked = np.zeros((self._judge.width, len(numbers))), np.zeros((3, len(numbers)))
        with np.errstate(all="ignore"):
            for rows, sums in self._sums(score, numbers, sieve):
                for kept, found in zip(verdicts, self._judge.verdicts(numbers[rows], sums), strict=True):
                    kept[rows] = found
                low = sums.low
                if (
                    self.score_type == "logit"
                ):  # Two infinite ones leave no sum, and the checks must see both.
                    low = np.where(np.isnan(sums.rest), sums.top, 0)
                checked[0, rows], checked[1, rows], checked[2, rows] = sums.top, low, sums.rest
        score.values = checked[:2].T
        return verdicts.T, checked[2:].T

    def _refuse_signed_margins(self, score: WideScores) -> None:
        if isinstance(score.source, np.ndarray):
            refuse_signed_margins(score.name, score.source)

    def _sums(self, score: WideScores, numbers: Array, sieve: Sieve) -> Iterator[tuple[Any, RowSums]]:
        if type(score.source) is Reduced:
            yield slice(None), RowSums(*to_array(score.source.sums, score.name).astype(np.float64))
        else:
            for rows, scores in score.pieces(sieve):
                yield rows, self._judge.sums(numbers[rows], scores)
