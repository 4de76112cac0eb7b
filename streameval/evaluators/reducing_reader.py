"""`ReducingReader`: reads class scores for an evaluator that keeps no curves, and so needs no scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streameval._types import Array, Label, Missing
from streameval.formulas.class_scores import RowScorer, RowSums
from streameval.inputs.arrays import to_array
from streameval.inputs.batch import RowFilter
from streameval.inputs.class_scores import ClassScoreReader, refuse_signed_margins
from streameval.inputs.schema import Reduction
from streameval.inputs.wide_scores import ReducedScores, WideScores


class ReducingReader(ClassScoreReader):
    """A reader that at once reduces each row's scores to a few results, such as its prediction and losses.

    Those results are the row's prediction column, so a buffered row is small however many classes there are.
    """

    _score_column_type = WideScores

    def __init__(
        self,
        classes: int | list[Label],
        scorer: RowScorer,
        class_axis: int | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
    ) -> None:
        super().__init__(classes, scorer.score_type, class_axis, ignore_label, missing)
        self._scorer = scorer
        # An accelerator can look up the true class's score only if each label is its column's number.
        if self.known_labels == [*range(self.width)]:
            reduction = Reduction(-1 if class_axis is None else class_axis, scorer.ranks)
            self.schema = replace(self.schema, reduction=reduction)

    def _reduce_scores(self, score: WideScores, truth: Array, row_filter: RowFilter) -> tuple[Array, Array]:
        """Return each row's `RowResults` and sum. `score` is left with each row's extremes, to be checked."""
        results = np.zeros((self._scorer.width, len(truth)))
        checked = np.zeros((3, len(truth)))  # Each row's highest score, lowest score and sum.
        with np.errstate(all="ignore"):
            for rows, sums in self._row_sums(score, truth, row_filter):
                new_results = self._scorer.results_from_sums(truth[rows], sums)
                for column, values in zip(results, new_results, strict=True):
                    column[rows] = values
                low = sums.low
                if self.score_type == "logit":
                    # Two infinite logits make the sum nan, and the checks must see both of them.
                    low = np.where(np.isnan(sums.rest), sums.top, 0)
                checked[0, rows], checked[1, rows], checked[2, rows] = sums.top, low, sums.rest
        score.values = checked[:2].T
        return results.T, checked[2:].T

    def _refuse_signed_margins(self, score: WideScores) -> None:
        if isinstance(score.source, np.ndarray):
            refuse_signed_margins(score.name, score.source)

    def _row_sums(
        self, score: WideScores, truth: Array, row_filter: RowFilter
    ) -> Iterator[tuple[slice | Array, RowSums]]:
        """Yield some rows at a time with their sums, which an accelerator may have computed already."""
        if type(score.source) is ReducedScores:
            yield slice(None), RowSums(*to_array(score.source.sums, score.name).astype(np.float64))
        else:
            for rows, scores in score.float_chunks(row_filter):
                yield rows, self._scorer.sums(truth[rows], scores)
