"""`ScoreHistogram` and `ScoreBuffer`: the curves of a two-class model, in bounded memory or exactly."""

from dataclasses import dataclass, replace
from typing import Any

from streameval._cached import cached
from streameval._types import Folder, ScoreType
from streameval.core.evaluator import Evaluator, read_state, report_of
from streameval.evaluators.two_class import TwoClassTask
from streameval.formulas import curves
from streameval.formulas.blocks import RankedBlocks
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.registry.metrics import formulas_reading
from streameval.report import Report
from streameval.summaries.adaptive_bins import empty_bins
from streameval.summaries.base import Summary
from streameval.summaries.binary_totals import absent_class_reasons
from streameval.summaries.bins import COARSE_BINS, DEFAULT_MAX_BINS
from streameval.summaries.exact_scores import ExactScores
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.score_summary import ScoreSummary, estimate_columns


class _ScoresTask(TwoClassTask):
    """The base of the tasks that keep only the scores, and report only the curve metrics."""

    def report_columns(self, state: GroupedState) -> ReportColumns:
        scores = state[ScoreSummary]  # type: ignore[type-abstract]
        metrics = estimate_columns(scores.estimates(formulas_reading(RankedBlocks)))
        return self._complete_columns(state, metrics, absent_class_reasons(scores.class_weights, None))


@dataclass(frozen=True)
class HistogramTask(_ScoresTask):
    """The task of a `ScoreHistogram`."""

    score_type: ScoreType
    max_bins: int
    adaptive: bool

    @cached
    def reader(self) -> BinaryReader:
        return BinaryReader(self.score_type)

    def summaries(self) -> list[Summary]:
        return [empty_bins(self.score_type, self.max_bins, self.adaptive)]

    def coarse(self) -> "HistogramTask":
        return replace(self, max_bins=min(self.max_bins, COARSE_BINS))


@dataclass(frozen=True)
class BufferTask(_ScoresTask):
    """The task of a `ScoreBuffer`."""

    max_memory: int | None
    spill_dir: str | None

    @cached
    def reader(self) -> BinaryReader:
        return BinaryReader("raw")

    def summaries(self) -> list[Summary]:
        return [ExactScores(self.max_memory, self.spill_dir)]

    def coarse(self) -> HistogramTask:
        return HistogramTask("raw", COARSE_BINS, adaptive=True)


def ranked_blocks_of(evaluator: Evaluator) -> RankedBlocks:
    """Return a two-class evaluator's scores as blocks from the top down, with every threshold kept apart."""
    scores: ScoreSummary = read_state(evaluator)[ScoreSummary]
    return scores.ranked_blocks(every_threshold=True)


# These functions are methods of both classes below. `BinaryEvaluator` also has all but `_compute`.


def update(self: Evaluator, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
    """Add a batch of rows, or one event.

    The caller's arrays are neither kept nor changed. Bad input raises `InputError` and changes nothing.

    Args:
        y_true: The true label of each row, or one label.
        y_score: The positive class's score for each row, or one score.
        sample_weight: A weight of 0 or more for each row, or one weight that applies to every row.
    """
    engine = self._engine
    # The commonest event is handled inline, since the two calls of `engine.update` would double its cost.
    if type(y_score) is float and type(y_true) is int and sample_weight is None:
        events = engine.events
        if (
            engine.score_low < y_score < engine.score_high
            and 0 <= y_true <= 1
            and len(events) < engine.max_event_values
        ):
            events += y_true, y_score, 1.0
            return
    engine.update((y_true, y_score, sample_weight))


def roc_curve(self: Evaluator, max_points: int | None = None) -> curves.RocCurve:
    """Return the ROC curve as `(fpr, tpr, thresholds)`. Each point is exact for `score >= threshold`.

    Args:
        max_points: Thin the curve to at most this many points. By default it has every threshold.
    """
    return curves.roc_curve(ranked_blocks_of(self), settings.max_points(max_points))


def pr_curve(
    self: Evaluator, max_points: int | None = None, *, prevalence: float | None = None
) -> curves.PrCurve:
    """Return the precision-recall curve as `(precision, recall, thresholds)`. Each point is exact.

    Args:
        max_points: Thin the curve to at most this many points. By default it has every threshold.
        prevalence: Reweight the classes to this share of positives.
    """
    return curves.pr_curve(
        ranked_blocks_of(self), settings.max_points(max_points), settings.prevalence(prevalence)
    )


def _compute(self: Evaluator) -> Report:
    """Return a report of `roc_auc`, `average_precision` and `ks`, with their error bounds."""
    return report_of(self)


class ScoreHistogram(Evaluator):
    """The curves of a two-class model, in fixed memory. Labels are 0 and 1.

    It needs no score range, and is exact up to `max_bins` distinct scores.

    >>> histogram = ScoreHistogram()
    >>> histogram.update([0, 0, 1, 1], [0.001, 0.003, 0.002, 0.004])
    >>> histogram.compute().bounds["roc_auc"]
    (0.75, 0.75)

    Args:
        score_type: "probability", "logit", or "raw" if only the order matters. It is never guessed.
        max_bins: The most bins to keep, which is at least 3. More bins give tighter bounds, in more memory.
        adaptive: Keep the order of the rows inside a bin that a heavy tie or a tight cluster crowds.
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
    """The exact curves of a two-class model, from scores of any scale. Labels are 0 and 1.

    It keeps every score, which takes 4 bytes a row for unweighted float32.

    >>> buffer = ScoreBuffer()
    >>> buffer.update([0, 0, 1, 1], [-3.0, 8.0, 5.0, 21.0])
    >>> buffer.roc_curve().tpr.tolist()
    [0.0, 0.5, 0.5, 1.0, 1.0]

    Args:
        max_memory: The bytes, or text such as "512MB", past which scores move to disk. By default none do.
        spill_dir: The folder for scores that move to disk. The default is the system's temporary folder.
    """

    def __init__(self, *, max_memory: int | str | None = None, spill_dir: Folder = None) -> None:
        super().__init__(BufferTask(settings.max_memory(max_memory), settings.spill_dir(spill_dir)))

    update, compute, roc_curve, pr_curve = update, _compute, roc_curve, pr_curve
