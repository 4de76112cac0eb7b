"""The two ways to keep scores for curves: bounded, or exact."""

from dataclasses import dataclass, replace
from typing import Any

from streameval._cached import cached
from streameval._types import Folder, ScoreType
from streameval.core.evaluator import Evaluator, read, report_of
from streameval.evaluators.two_class import TwoClass
from streameval.formulas import curves
from streameval.formulas.blocks import Ranking
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.registry.metrics import formulas_reading
from streameval.report import Report
from streameval.summaries.base import Summary
from streameval.summaries.bins import COARSE_BINS, DEFAULT_MAX_BINS
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.outcomes import what_each_lacks
from streameval.summaries.ranked import Ranked, bounded
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.runs import Runs
from streameval.summaries.tree import bins_for


class _ScoresTask(TwoClass):
    def columns(self, sheet: GroupedState) -> ReportColumns:
        (ranked,) = sheet.parts
        metrics = bounded(ranked.estimates(formulas_reading(Ranking)))
        return self.tallied(sheet, metrics, what_each_lacks(ranked.class_weights, None))


@dataclass(frozen=True)
class HistogramTask(_ScoresTask):
    score_type: ScoreType
    max_bins: int
    adaptive: bool

    @cached
    def reader(self) -> BinaryReader:
        return BinaryReader(self.score_type)

    def summaries(self) -> list[Summary]:
        return [bins_for(self.score_type, self.max_bins, self.adaptive)]

    def coarse(self) -> "HistogramTask":
        return replace(self, max_bins=min(self.max_bins, COARSE_BINS))


@dataclass(frozen=True)
class BufferTask(_ScoresTask):
    max_memory: int | None
    spill_dir: str | None

    @cached
    def reader(self) -> BinaryReader:
        return BinaryReader("raw")

    def summaries(self) -> list[Summary]:
        return [Runs(self.max_memory, self.spill_dir)]

    def coarse(self) -> HistogramTask:
        return HistogramTask("raw", COARSE_BINS, adaptive=True)


def ranking_of(evaluator: Evaluator) -> Ranking:
    """Every threshold of one that holds a score per row."""
    ranked: Ranked = read(evaluator)[Ranked]
    return ranked.ranking(every_threshold=True)


# Methods that the two classes share. BinaryEvaluator has all but `compute`.


def update(self: Evaluator, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
    """Add a batch, or one event. A scalar weight applies to every row.

    The caller's arrays are neither kept nor changed. Bad input raises `InputError` and changes nothing.
    """
    engine = self._engine
    # The commonest event, inline: the two calls of the general way would double its cost.
    if type(y_score) is float and type(y_true) is int and sample_weight is None:
        events = engine.events
        if engine.low < y_score < engine.high and 0 <= y_true <= 1 and len(events) < engine.most_events:
            events += y_true, y_score, 1.0
            return
    engine.update((y_true, y_score, sample_weight))


def roc_curve(self: Evaluator, max_points: int | None = None) -> curves.RocCurve:
    """`(fpr, tpr, thresholds)`. Each point is exact for `score >= threshold`; `max_points` thins them."""
    return curves.roc_curve(ranking_of(self), settings.max_points(max_points))


def pr_curve(
    self: Evaluator, max_points: int | None = None, *, prevalence: float | None = None
) -> curves.PrCurve:
    """`(precision, recall, thresholds)`, as exact as `roc_curve`. `prevalence` reweights the classes."""
    return curves.pr_curve(ranking_of(self), settings.max_points(max_points), settings.prevalence(prevalence))


def _compute(self: Evaluator) -> Report:
    """`roc_auc`, `average_precision` and `ks`, with their bounds."""
    return report_of(self)


class ScoreHistogram(Evaluator):
    """Curves in fixed memory. It needs no score range, and is exact up to `max_bins` distinct scores.

    >>> histogram = ScoreHistogram()
    >>> histogram.update([0, 0, 1, 1], [0.001, 0.003, 0.002, 0.004])
    >>> histogram.compute().bounds["roc_auc"]
    (0.75, 0.75)
    """

    def __init__(
        self,
        *,
        score_type: ScoreType = "probability",
        max_bins: int = DEFAULT_MAX_BINS,
        adaptive: bool = True,
    ) -> None:
        super().__init__(HistogramTask(*settings.binning(score_type, max_bins, adaptive)))

    update, compute, roc_curve, pr_curve = update, _compute, roc_curve, pr_curve


class ScoreBuffer(Evaluator):
    """Exact curves from scores of any scale. It keeps them all: 4 bytes a row for unweighted float32.

    With `max_memory`, such as "512MB", it moves them to `spill_dir` as need be.

    >>> buffer = ScoreBuffer()
    >>> buffer.update([0, 0, 1, 1], [-3.0, 8.0, 5.0, 21.0])
    >>> buffer.roc_curve().tpr.tolist()
    [0.0, 0.5, 0.5, 1.0, 1.0]
    """

    def __init__(self, *, max_memory: int | str | None = None, spill_dir: Folder = None) -> None:
        super().__init__(BufferTask(settings.max_memory(max_memory), settings.spill_dir(spill_dir)))

    update, compute, roc_curve, pr_curve = update, _compute, roc_curve, pr_curve
