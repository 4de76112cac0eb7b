"""`ScoreSummary`: the base of the two ways to keep scores for curves, which are bins and exact scores."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Self

import numpy as np

from streameval._sentences import EXACT, Sentence
from streameval._text import join_with_and
from streameval._types import Floats
from streameval.formulas import curve_metrics, intervals, thresholds
from streameval.formulas.blocks import CurveFormula, Estimate, RankedBlocks, evaluate_formulas
from streameval.formulas.distributions import Distribution
from streameval.registry.metrics import Scale, describe
from streameval.summaries.base import Summary
from streameval.summaries.report_columns import ReportColumns

WIDE_BOUNDS = 5e-3  # Error bounds that are wider than this get a note.


class ScoreSummary(Summary):
    """A summary that keeps the order of two-class scores, and gives it to the curve formulas as blocks."""

    @property
    def group_count(self) -> int:
        return 1

    @property
    @abstractmethod
    def class_weights(self) -> Floats:
        """The total weight of the negatives and of the positives, in shape (groups, 2)."""

    @abstractmethod
    def ranked_blocks(self, *, every_threshold: bool) -> RankedBlocks:
        """Return the blocks, top score first. Without `every_threshold`, adjacent negatives may be joined."""

    def likely_ranking(self, *, every_threshold: bool) -> RankedBlocks:
        """Like `ranking`, but blocks whose ranges overlap are put in their likely order, and not joined."""
        return self.ranked_blocks(every_threshold=every_threshold)

    def group_range(self, start: int, stop: int) -> Self:
        """Return a summary of only the groups from `start` up to `stop`."""
        return self

    def pooled(self, others: Sequence[Self]) -> Self:
        """Merge all groups of this summary and the others into one, which may keep more bins than each."""
        return reduce(type(self).merged, others, self)

    def estimates(
        self, metrics: Mapping[str, CurveFormula], prevalence: float | None = None
    ) -> dict[str, Estimate]:
        """Return each curve metric's value and error bounds, as arrays with an entry for each group."""
        estimates = evaluate_formulas(self.ranked_blocks(every_threshold=False), metrics, prevalence)
        arrays = {key: np.reshape(estimate, (3, -1)) for key, estimate in estimates.items()}
        # A formula may give one value for all the groups.
        return {key: Estimate(*np.full((3, self.group_count), array, float)) for key, array in arrays.items()}

    def for_auc(self) -> "ScoreSummary":
        """Return a summary that may be far smaller, for reading the AUC and its variance and nothing else."""
        return self

    def placement_variances(self) -> Floats:
        """Return DeLong's variance of one negative and of one positive, in shape (groups, 2)."""
        ranking = self.likely_ranking(every_threshold=False)
        return intervals.placement_variances(ranking)[::-1]  # A ranking has the last group first.

    def auc_interval(self, level: float) -> tuple[float, float]:
        """Return the confidence interval for the AUC of one group, whose weights count independent rows."""
        scores = self.for_auc()
        auc = Estimate(*(values.item() for values in scores.estimates({"auc": curve_metrics.ROC_AUC})["auc"]))
        ranking = scores.likely_ranking(every_threshold=False)
        (variances,) = intervals.placement_variances(ranking, at_most=True)
        return intervals.auc_interval(auc, variances, scores.class_weights[0], level)

    def split_at(self, threshold: float) -> thresholds.ThresholdSplit:
        """Return each class's weight below the threshold, above it, and in a bin that straddles it."""
        return thresholds.split_at(self.ranked_blocks(every_threshold=True), threshold)

    def distributions(self) -> list[Distribution]:
        """Return one group's distribution of scores, and then any finer one that can tighten its bounds."""
        return [Distribution.of(self.ranked_blocks(every_threshold=True))]


def estimate_columns(estimates: Mapping[str, Estimate]) -> ReportColumns:
    """Return the estimates' values and bounds as columns, with a note where an area's bounds are wide.

    Each estimate holds three numbers, or three arrays with an entry for each group.
    """
    arrays = {key: np.array(estimate, float).reshape(3, -1) for key, estimate in estimates.items()}
    widths_by_group: dict[int, dict[str, float]] = {}
    for key, (_, low, high) in arrays.items():
        if describe(key).scale is Scale.AREA:
            for group in (high - low > WIDE_BOUNDS).nonzero()[0].tolist():
                widths_by_group.setdefault(group, {})[key] = high[group] - low[group]
    return ReportColumns(
        values={key: array[0] for key, array in arrays.items()},
        bounds={key: array[1:] for key, array in arrays.items()},
        notes={group: [_wide_bounds_note(widths)] for group, widths in widths_by_group.items()},
    )


def _wide_bounds_note(widths: dict[str, float]) -> Sentence:
    keys = join_with_and([f"{key} ({width:.2g} wide)" for key, width in widths.items()])
    problem = f"Many rows share a bin, which loosens the bounds on {keys}."
    return Sentence(problem, " For exact values, evaluate with ", EXACT, ".")
