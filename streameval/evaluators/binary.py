"""`BinaryEvaluator`: every metric of a two-class model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from streameval._cached import cached
from streameval._text import number_for_key
from streameval._types import Array, Floats, Folder, Label, Missing, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read_state, report_of
from streameval.core.task import RowCorrectness
from streameval.errors import InputError
from streameval.evaluators import calibrating, decisions, scores
from streameval.evaluators.two_class import TwoClassTask
from streameval.formulas import curve_metrics, intervals
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import CurveFormula, RankedBlocks
from streameval.formulas.calibration import CalibrationCurve, calibration_curve
from streameval.formulas.thresholds import ThresholdSplit
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.inputs.rows import PREDICTION, Rows
from streameval.registry.metrics import METRICS, Binomial, formulas_reading
from streameval.report import Report
from streameval.summaries.adaptive_bins import empty_bins
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.binary_totals import (
    BinaryConfusion,
    BinaryLosses,
    CalibrationBins,
    absent_class_reasons,
    confusion_columns,
)
from streameval.summaries.bins import COARSE_BINS, DEFAULT_MAX_BINS
from streameval.summaries.exact_scores import ExactScores
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.report_columns import ReportColumns, as_counts
from streameval.summaries.score_summary import ScoreSummary, estimate_columns


@dataclass(frozen=True)
class BinaryTask(TwoClassTask):
    """The task of a `BinaryEvaluator`, whose docstring describes the settings."""

    score_type: ScoreType
    threshold: float | None
    exact: bool
    max_bins: int
    pos_label: Label | None
    ignore_label: Label | None
    missing: Missing
    log_loss_eps: float
    at_fpr: list[float]
    at_top: list[float]
    max_memory: int | None
    spill_dir: str | None
    adaptive: bool
    beta: list[float]

    @cached
    def reader(self) -> BinaryReader:
        return BinaryReader(self.score_type, self.pos_label, self.ignore_label, self.missing)

    def summaries(self) -> list[Summary]:
        logits = self.score_type == "logit"
        if self.exact:
            parts: list[Summary] = [ExactScores(self.max_memory, self.spill_dir)]
        else:
            parts = [empty_bins(self.score_type, self.max_bins, self.adaptive)]
        if self.threshold is not None:
            parts.append(BinaryConfusion(self.threshold))
        if self.score_type != "raw":
            parts += [BinaryLosses(logits, self.log_loss_eps), CalibrationBins(logits)]
        return parts

    def report_columns(self, state: GroupedState, prevalence: float | None = None) -> ReportColumns:
        prevalence = settings.prevalence(prevalence)
        score_summary = state[ScoreSummary]  # type: ignore[type-abstract]
        class_weights = score_summary.class_weights
        matrices = None if self.threshold is None else state[BinaryConfusion].sums
        if prevalence is None:
            metrics = ReportColumns({"prevalence": ratio(class_weights[:, 1], class_weights.sum(axis=1))})
        else:
            metrics = ReportColumns({"prevalence": np.full(len(state), prevalence)})
        if matrices is not None:
            metrics |= confusion_columns(matrices, prevalence, self.beta)
        if self.score_type != "raw":
            metrics |= state[BinaryLosses].columns(prevalence)
            metrics |= state[CalibrationBins].columns(metrics.values["log_loss"], prevalence)
            metrics |= state[CalibrationBins].crowding_notes(state.counts.counted)
        metrics |= estimate_columns(score_summary.estimates(self._curve_formulas(), prevalence))
        metrics |= self._no_positive_notes(state, self.pos_label, class_weights)
        why_undefined = absent_class_reasons(class_weights, matrices)
        return self._complete_columns(state, metrics, why_undefined, is_reweighted=prevalence is not None)

    def _curve_formulas(self) -> dict[str, CurveFormula]:
        """Return the registered curve metrics, and those that `at_fpr` and `at_top` ask for, by key."""
        formulas = dict(formulas_reading(RankedBlocks))
        for fpr in self.at_fpr:
            formulas[f"recall_at_fpr_{number_for_key(fpr)}"] = curve_metrics.recall_at_fpr(fpr)
            formulas[f"partial_auc_at_fpr_{number_for_key(fpr)}"] = curve_metrics.partial_auc(fpr)
        for share in self.at_top:
            formulas[f"lift_at_top_{number_for_key(share)}"] = curve_metrics.lift_at_top(share)
        return formulas

    def coarse(self) -> "BinaryTask":
        max_bins = COARSE_BINS if self.exact else min(self.max_bins, COARSE_BINS)
        return replace(self, exact=False, max_bins=max_bins)

    def row_correctness(self, rows: Rows) -> RowCorrectness | None:
        if self.threshold is None:
            return None
        is_positive = self.is_positive(rows)
        # The threshold is in an array, so that NumPy compares in float64.
        is_predicted = rows.columns[PREDICTION] >= np.array([self.threshold])
        return RowCorrectness(is_predicted == is_positive, is_positive)

    def matrix(self, state: Summaries) -> Floats:
        """Return the counts `[[tn, fp], [fn, tp]]`, or raise `InputError` if there is no threshold."""
        if self.threshold is None:
            raise settings.no_threshold_error()
        return np.asarray(state[BinaryConfusion].sums[0])


class BinaryEvaluator(Evaluator):
    """The confusion counts, losses and curves of a two-class model, over any number of batches.

    >>> evaluator = BinaryEvaluator()
    >>> evaluator.update([0, 0, 1], [0.1, 0.6, 0.4])
    >>> evaluator.update(1, 0.9)
    >>> report = evaluator.compute()
    >>> report["accuracy"], report["roc_auc"], report.bounds["roc_auc"]
    (0.5, 0.75, (0.75, 0.75))

    Args:
        score_type: "probability", "logit", or "raw" if only the order matters. It is never guessed.
        threshold: A row is predicted positive when `score >= threshold`. The default is 0.5 for
            probabilities and 0 for logits. Raw scores without one have no thresholded keys.
        exact: Keep every score, rather than at most `max_bins` bins.
        max_bins: The most bins to keep, which is at least 3. More bins give tighter bounds, in more memory.
        pos_label: The positive label, when labels are not 0 and 1.
        ignore_label: Rows with this label are dropped before their scores are checked.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
        log_loss_eps: The log loss clips probabilities to `[eps, 1 - eps]`.
        at_fpr: False positive rates at which to report recall and partial AUC.
        at_top: Shares of the rows, from the top score down, in which to report lift.
        max_memory: With `exact`, the bytes (or text such as "512MB") past which scores move to disk.
        spill_dir: The folder for scores that move to disk. The default is the system's temporary folder.
        adaptive: Keep the order of the rows inside a bin that a heavy tie or a tight cluster crowds. There,
            the order of arrival moves the values within their tight bounds. It has no effect with `exact`.
        beta: Adds an F score for each value, in which recall matters that many times as much as precision.
            For example, `[2, 0.5]` adds `f2` and `f0_5`.
    """

    _engine: Engine[BinaryTask]

    def __init__(
        self,
        *,
        score_type: ScoreType = "probability",
        threshold: float | None = None,
        exact: bool = False,
        max_bins: int = DEFAULT_MAX_BINS,
        pos_label: Label | None = None,
        ignore_label: Label | None = None,
        missing: Missing = "raise",
        log_loss_eps: float = 2**-52,
        at_fpr: Iterable[float] = (),
        at_top: Iterable[float] = (),
        max_memory: int | str | None = None,
        spill_dir: Folder = None,
        adaptive: bool = True,
        beta: float | Iterable[float] = (),
    ) -> None:
        score_type = settings.score_type(score_type)
        pos_label, ignore_label = settings.positive_and_ignored(pos_label, ignore_label)
        task = BinaryTask(
            score_type=score_type,
            threshold=settings.threshold(threshold, score_type),
            exact=settings.flag("exact", exact),
            max_bins=settings.max_bins(max_bins),
            pos_label=pos_label,
            ignore_label=ignore_label,
            missing=settings.missing(missing),
            log_loss_eps=settings.log_loss_eps(log_loss_eps),
            at_fpr=settings.shares("at_fpr", at_fpr),
            at_top=settings.shares("at_top", at_top),
            max_memory=settings.max_memory(max_memory),
            spill_dir=settings.spill_dir(spill_dir),
            adaptive=settings.flag("adaptive", adaptive),
            beta=settings.betas(beta),
        )
        super().__init__(task)

    update = scores.update

    def compute(self, *, prevalence: float | None = None) -> Report:
        """Return a report of every metric of the rows so far. docs/reference/metrics.md defines the keys.

        Args:
            prevalence: Reweight the classes to this share of positives, for when one class was down-sampled.
        """
        return report_of(self, prevalence=prevalence)

    roc_curve, pr_curve = scores.roc_curve, scores.pr_curve

    def confusion_matrix(self) -> Array:
        """Return `[[tn, fp], [fn, tp]]` at the evaluator's threshold, as integers if every count is whole."""
        return as_counts(self._engine.task.matrix(read_state(self)))

    def calibration_curve(
        self, *, bins: int = 15, strategy: Literal["uniform", "quantile"] = "uniform"
    ) -> CalibrationCurve:
        """Return `(prob_true, prob_pred, weight)` for each occupied bin, with error bounds in `.bounds`.

        Args:
            bins: The number of bins, up to 100,000.
            strategy: "uniform" for bins of equal width, or "quantile" for bins of equal weight, which suits a
                rare event.
        """
        score_type = self._engine.task.score_type
        binning = calibrating.CurveBinning.parse(score_type, bins, strategy)
        if not binning.matches_ece:
            return binning.curve(scores.ranked_blocks_of(self), logits=score_type == "logit")
        ece_bins = read_state(self)[CalibrationBins]
        return calibration_curve(ece_bins.weight[0], ece_bins.probability[0])

    def calibrator(self) -> calibrating.Calibrator:
        """Fit an isotonic function from a score, in the evaluator's units, to a calibrated probability."""
        return calibrating.fit_calibrator(scores.ranked_blocks_of(self), self._engine.task.score_type)

    def at_threshold(self, threshold: float, *, prevalence: float | None = None) -> Report:
        """Return a report of the counts and rates of `score >= threshold`, with their error bounds.

        Args:
            threshold: Any threshold, in the units of the scores. The evaluator's own gives exact values.
            prevalence: Reweight the classes to this share of positives.
        """
        task = self._engine.task
        threshold = settings.explicit_threshold(threshold, task.score_type)
        prevalence = settings.prevalence(prevalence)
        if threshold == task.threshold:
            below, above = task.matrix(read_state(self)).T
            split = ThresholdSplit(below, above, unsure=np.zeros(2))
        else:
            split = read_state(self)[ScoreSummary].split_at(threshold)
        return decisions.threshold_report(threshold, split, prevalence, task.beta)

    def best_threshold(
        self,
        maximize: str = "f1",
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_fpr: float | None = None,
        prevalence: float | None = None,
        cost: Mapping[str, float] | None = None,
    ) -> Report:
        """Return the exact counts and rates at the best of the curve's thresholds that meet the limits.

        The report's `threshold` key holds that threshold. If none meets the limits, every value is nan.

        Args:
            maximize: "f1", another F such as "f2", "iou", "mcc", "accuracy", "balanced_accuracy",
                "precision", "recall", "specificity" or "npv".
            min_precision: Consider only thresholds with at least this precision.
            min_recall: Consider only thresholds with at least this recall.
            max_fpr: Consider only thresholds with at most this false positive rate.
            prevalence: Reweight the classes to this share of positives.
            cost: In place of `maximize`, the cost of one of each outcome, such as `{"fp": 1, "fn": 10}`. A
                gain is a negative cost. The report then has the total `cost`, and its threshold may be inf.
        """
        betas = self._engine.task.beta
        goal = decisions.parse_goal(maximize, min_precision, min_recall, max_fpr, cost, betas, prevalence)
        return decisions.best_threshold_report(scores.ranked_blocks_of(self), goal)

    def confidence_interval(
        self, key: str, level: float = 0.95, *, weights: Literal["frequency"] | None = None
    ) -> tuple[float, float]:
        """Return `(low, high)`, a score interval for the sampling uncertainty of `roc_auc` or of a rate.

        Args:
            key: "roc_auc", "prevalence", or a rate such as "accuracy", "precision" or "recall".
            level: The confidence level, between 0 and 1.
            weights: Weighted rows need "frequency", which says that a weight of k means k independent rows.
        """
        proportions = {  # Each rate's cells of the confusion matrix, as (those of its hits, of its misses).
            name: metric.variance
            for name, metric in METRICS.items()
            if metric.reads is not None and isinstance(metric.variance, Binomial)
        }
        settings.choice("key", key, "roc_auc", "prevalence", *proportions)
        level = settings.level(level)
        state = read_state(self)
        if weights is not None:
            settings.choice("weights", weights, "frequency")
        elif state.weighted:
            raise InputError(
                "The rows are weighted, and importance weights would make this interval far too narrow.\n"
                'If each weight counts identical rows, pass weights="frequency". '
                "Otherwise, put the evaluator in a Resampled."
            )
        score_summary: ScoreSummary = state[ScoreSummary]
        if key == "roc_auc":
            return score_summary.auc_interval(level)
        if key == "prevalence":
            misses, hits = score_summary.class_weights[0]
        else:
            counts = dict(zip(("tn", "fp", "fn", "tp"), self._engine.task.matrix(state).ravel(), strict=True))
            hits, misses = (sum(counts[cell] for cell in cells) for cells in proportions[key])
        return intervals.wilson_interval(float(hits), float(misses), level)
