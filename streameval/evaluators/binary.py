"""Every metric of a two-class model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Folder, Label, Missing, ScoreType
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, read, report_of
from streameval.core.task import Judged
from streameval.errors import InputError
from streameval.evaluators import calibrating, decisions, scores
from streameval.evaluators.two_class import TwoClass
from streameval.formulas import intervals
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import Ranking
from streameval.formulas.calibration import CalibrationCurve, calibration_curve
from streameval.formulas.thresholds import Split
from streameval.inputs import settings
from streameval.inputs.binary import BinaryReader
from streameval.inputs.rows import PREDICTION, Rows
from streameval.registry.metrics import METRICS, Binomial, formulas_reading
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.bins import COARSE_BINS, DEFAULT_MAX_BINS
from streameval.summaries.calibration import Calibration
from streameval.summaries.confusion import as_counts
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.losses import Losses
from streameval.summaries.outcomes import Outcomes, outcome_columns, what_each_lacks
from streameval.summaries.ranked import Ranked, bounded
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.runs import Runs
from streameval.summaries.tree import bins_for


@dataclass(frozen=True)
class BinaryTask(TwoClass):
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
        logits, bins = self.score_type == "logit", bins_for(self.score_type, self.max_bins, self.adaptive)
        parts: list[Summary] = [Runs(self.max_memory, self.spill_dir) if self.exact else bins]
        if self.threshold is not None:
            parts.append(Outcomes(self.threshold))
        if self.score_type != "raw":
            parts += [Losses(logits, self.log_loss_eps), Calibration(logits)]
        return parts

    def columns(self, sheet: GroupedState, prevalence: float | None = None) -> ReportColumns:
        prevalence, ranked = settings.prevalence(prevalence), sheet[Ranked]  # type: ignore[type-abstract]
        by_truth, matrices = ranked.class_weights, None
        shares = ratio(by_truth[:, 1], by_truth.sum(axis=1))
        metrics = ReportColumns(
            {"prevalence": shares if prevalence is None else np.full(len(sheet), prevalence)}
        )
        if self.threshold is not None:
            metrics |= outcome_columns(matrices := sheet[Outcomes].sums, prevalence, self.beta)
        if self.score_type != "raw":
            metrics |= sheet[Losses].columns(prevalence)
            metrics |= sheet[Calibration].columns(metrics.values["log_loss"], prevalence)
            metrics |= sheet[Calibration].notes(sheet.tallies.counted)
        curve_metrics = {**formulas_reading(Ranking), **decisions.budget_metrics(self.at_fpr, self.at_top)}
        metrics |= bounded(ranked.estimates(curve_metrics, prevalence))
        metrics |= self.absent_positive_notes(sheet, self.pos_label, by_truth)
        return self.tallied(
            sheet, metrics, what_each_lacks(by_truth, matrices), is_reweighted=prevalence is not None
        )

    def coarse(self) -> "BinaryTask":
        return replace(
            self, exact=False, max_bins=COARSE_BINS if self.exact else min(self.max_bins, COARSE_BINS)
        )

    def judged(self, rows: Rows) -> Judged | None:
        if self.threshold is None:
            return None
        positive = self.is_positive(rows)
        # An array, so that NumPy compares in float64.
        return Judged((rows.columns[PREDICTION] >= np.array([self.threshold])) == positive, positive)

    def matrix(self, state: Summaries) -> Floats:
        if self.threshold is None:
            raise settings.no_threshold()
        return np.asarray(state[Outcomes].sums[0])


class BinaryEvaluator(Evaluator):
    """Confusion counts, losses and curves of a two-class model, over any number of batches.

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
        max_bins: More bins give tighter bounds, in more memory. It is at least 3.
        pos_label: The positive label, when labels are not 0 and 1.
        ignore_label: Rows with this label are dropped before their scores are checked.
        missing: "raise" on a NaN or null, or "skip" its row and count it in `skipped`.
        log_loss_eps: The log loss clips probabilities to `[eps, 1 - eps]`.
        at_fpr: False positive rates at which to report recall and partial AUC.
        at_top: Shares of the rows, from the top score down, in which to report lift.
        max_memory: With `exact`, the bytes (or text such as "512MB") past which scores move to disk.
        spill_dir: Where they go. The default is the system's temporary folder.
        adaptive: Keep the order of the rows inside a bin that a heavy tie or a tight cluster crowds. There,
            the order of arrival moves the values within their tight bounds. It has no effect with `exact`.
        beta: Adds an F score for each, in which recall matters so many times more than precision. `[2, 0.5]`
            adds `f2` and `f0_5`.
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
        """Every metric of the rows so far. docs/reference/metrics.md defines the keys.

        `prevalence` reweights the classes to that share of positives, for when one was down-sampled.
        """
        return report_of(self, prevalence=prevalence)

    roc_curve, pr_curve = scores.roc_curve, scores.pr_curve

    def confusion_matrix(self) -> Array:
        """`[[tn, fp], [fn, tp]]`."""
        return as_counts(self._engine.task.matrix(read(self)))

    def calibration_curve(
        self, *, bins: int = 15, strategy: Literal["uniform", "quantile"] = "uniform"
    ) -> CalibrationCurve:
        """`(prob_true, prob_pred, weight)` for each occupied bin, with `.bounds`.

        The bins are of equal width, or by "quantile" of equal weight, which suits a rare event.
        """
        kind = self._engine.task.score_type
        if how := calibrating.binning(kind, bins, strategy):
            return calibrating.curve_of(scores.ranking_of(self), how, logits=kind == "logit")
        kept = read(self)[Calibration]
        return calibration_curve(kept.weight[0], kept.probability[0])

    def calibrator(self) -> calibrating.Calibrator:
        """The isotonic function from a score, in the evaluator's own units, to a calibrated probability."""
        return calibrating.calibrator_of(scores.ranking_of(self), self._engine.task.score_type)

    def at_threshold(self, threshold: float, *, prevalence: float | None = None) -> Report:
        """The counts and rates of `score >= threshold`, with bounds."""
        task = self._engine.task
        cut, prevalence = settings.any_threshold(threshold, task.score_type), settings.prevalence(prevalence)
        if cut == task.threshold:
            below, above = task.matrix(read(self)).T
            split = Split(below, above, unsure=np.zeros(2))
        else:
            split = read(self)[Ranked].split_at(cut)
        return decisions.threshold_report(cut, split, prevalence, task.beta)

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
        """The exact counts and rates at the best of the curve's thresholds that meet the limits.

        The report's `threshold` key says which. If there is none, every value is nan.

        Args:
            maximize: "f1", another F such as "f2", "iou", "mcc", "accuracy", "balanced_accuracy",
                "precision", "recall", "specificity" or "npv".
            prevalence: The share of positives to reweight the classes to.
            cost: In place of `maximize`, the cost of one of each outcome, such as `{"fp": 1, "fn": 10}`. A
                gain is a negative cost. The report then has the total `cost`, and its threshold may be inf.
        """
        limits = min_precision, min_recall, max_fpr
        goal = decisions.goal_of(maximize, *limits, prevalence, cost, self._engine.task.beta)
        return decisions.best_threshold_report(scores.ranking_of(self), goal)

    def confidence_interval(
        self, key: str, level: float = 0.95, *, weights: Literal["frequency"] | None = None
    ) -> tuple[float, float]:
        """The sampling uncertainty of `roc_auc` or of a rate, as a score interval.

        Weighted rows need `weights="frequency"`, which says that a weight of k stands for k independent rows.
        """
        proportions = {
            name: metric.variance
            for name, metric in METRICS.items()
            if metric.reads is not None and isinstance(metric.variance, Binomial)
        }
        settings.choice("key", key, "roc_auc", "prevalence", *proportions)
        level = settings.level(level)
        state = read(self)
        if weights is not None:
            settings.choice("weights", weights, "frequency")
        elif state.weighted:
            raise InputError(
                "The rows are weighted, and importance weights would make this interval far too narrow.\n"
                'If each weight counts identical rows, pass weights="frequency". Otherwise, bootstrap.'
            )
        if key == "roc_auc":
            ranked: Ranked = state[Ranked]
            return ranked.auc_interval(level)
        if key == "prevalence":
            misses, hits = state[Ranked].class_weights[0]
        else:
            weights_by_cell = dict(
                zip(("tn", "fp", "fn", "tp"), self._engine.task.matrix(state).ravel(), strict=True)
            )
            hits, misses = (sum(weights_by_cell[cell] for cell in cells) for cells in proportions[key])
        return intervals.wilson(float(hits), float(misses), level)
