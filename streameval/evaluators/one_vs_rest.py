"""What the multiclass and multilabel evaluators share: each class's report and curves against the rest."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Literal, Self, TypedDict

from streameval._cached import cached
from streameval._text import show_all
from streameval._tuning import TUNING
from streameval._types import Floats, Label, Mask, ScoreType
from streameval.core.evaluator import Evaluator, engine_of, read_state
from streameval.errors import InputError, warn
from streameval.evaluators import decisions
from streameval.evaluators.calibrating import Calibrator, CurveBinning, fit_calibrator
from streameval.evaluators.class_settings import class_columns, class_mask
from streameval.evaluators.grouped_task import GroupedTask
from streameval.evaluators.summary_task import Constraints
from streameval.formulas import curves, thresholds
from streameval.formulas.blocks import RankedBlocks
from streameval.formulas.calibration import CalibrationCurve, logits_to_probabilities
from streameval.inputs import settings
from streameval.inputs.labels import as_label
from streameval.report import Report
from streameval.summaries.adaptive_bins import empty_bins
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.bins import COARSE_BINS, DEFAULT_MAX_BINS, MAX_BYTES_PER_BIN
from streameval.summaries.class_report import not_averaged_notes, per_class_reports
from streameval.summaries.exact_scores import ExactScores
from streameval.summaries.grouped_state import GroupedState, GroupLayout
from streameval.summaries.per_class import PerClassScores
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.score_summary import estimate_columns

# Buffered rows get what the summaries leave of the budget, since each update has a fixed cost per class.
_MEMORY_BUDGET = 92_000_000
_MIN_BUFFER_BYTES = 24_000_000
_TOTAL_BINS = 52_000_000 // MAX_BYTES_PER_BIN  # By default, all the classes together have this many bins.
_TOTAL_COARSE_BINS = 1 << 15
_MIN_COARSE_BINS = 64  # For each class.
_MAX_CLASSES_WITH_CURVES = 2000
LOG_ODDS_NOTE = "A threshold here is not on the logit, but on the log-odds of the softmax: ln(p / (1 - p))."


class CurveSettings(TypedDict):
    """The checked settings that say whether each class's scores are kept, and how."""

    exact: bool
    max_bins: int
    curves: bool
    adaptive: bool


def parse_curve_settings(
    classes: int | list[Label], exact: object, max_bins: object, curves: object, adaptive: object
) -> CurveSettings:
    """Check a user's settings for curves. Defaults become values, so that saved state is explicit."""
    class_count = classes if isinstance(classes, int) else len(classes)
    if max_bins is None:
        max_bins = min(DEFAULT_MAX_BINS, max(_TOTAL_BINS // class_count, 3))
    if curves is None:
        curves = class_count <= _MAX_CLASSES_WITH_CURVES
    return {
        "exact": settings.flag("exact", exact),
        "max_bins": settings.max_bins(max_bins),
        "curves": settings.flag("curves", curves),
        "adaptive": settings.flag("adaptive", adaptive),
    }


class OneVsRestTask(GroupedTask):
    """The base of the tasks with a score for each class, which treat each class as a two-class problem."""

    score_type: ScoreType
    exact: bool
    max_bins: int
    curves: bool
    adaptive: bool
    beta: list[float]
    average_over: list[Label] | None
    class_names: list[str] | None

    @abstractmethod
    def matrices(self, state: Summaries) -> Floats | None:
        """Return each class's `[[tn, fp], [fn, tp]]`, or None if no predictions are made."""

    @abstractmethod
    def overall_calibration_curve(self, state: Summaries, binning: CurveBinning) -> CalibrationCurve:
        """Return the calibration curve of the whole model, and not of any one class."""

    @property
    def names(self) -> Sequence[Label]:
        """The names by which the classes are reported."""
        return self.class_names or self.reader.known_labels

    @property
    def width(self) -> int:
        """The number of classes."""
        return len(self.reader.known_labels)

    @property
    def ignored_class(self) -> Label | None:
        """The label of a class that gets no report and is in no average, if there is one."""
        return None

    @cached
    def averaged(self) -> Mask:
        """Whether each class counts in the averages."""
        return class_mask(self.reader.known_labels, self.average_over, self.ignored_class)

    @property
    def is_shown(self) -> Mask:
        """Whether each class has a report."""
        return class_mask(self.reader.known_labels, None, self.ignored_class)

    @property
    def ranks_by_log_odds(self) -> bool:
        """Whether a class's curves use the log-odds of its softmax, as they do for multiclass logits."""
        return self.score_type == "logit" and not self.schema.is_multilabel

    @cached
    def _class_columns(self) -> dict[Label | None, int]:
        return class_columns(self.reader.known_labels, self.class_names)

    def _curve_summaries(self, *, has_every_row: bool) -> list[Summary]:
        """Return the summaries that the curves need: an empty `PerClassScores`, or none without `curves`."""
        if not self.curves:
            return []
        template = ExactScores() if self.exact else empty_bins(self.score_type, self.max_bins, self.adaptive)
        return [PerClassScores.empty(template, self.width, has_every_row=has_every_row)]

    @cached
    def can_group(self) -> bool:
        return not (self.curves and self.exact)

    @property
    def _layout(self) -> GroupLayout:
        scores_per_row = self.width if self.curves or self.schema.is_multilabel else 1
        return super()._layout._replace(scores_per_row=scores_per_row, class_count=self.width)

    def coarse(self) -> Self:
        limit = min(max(_TOTAL_COARSE_BINS // self.width, _MIN_COARSE_BINS), COARSE_BINS)
        max_bins = limit if self.exact else min(self.max_bins, limit)
        return replace(self, exact=False, max_bins=max_bins)  # type: ignore[type-var]

    def buffer_limit(self, state: Summaries, constraints: Constraints) -> int:
        if not self.curves:
            return super().buffer_limit(state, constraints)
        available = max(_MEMORY_BUDGET - state.nbytes, _MIN_BUFFER_BYTES)
        return min(available, TUNING.max_buffer_bytes_per_class * self.width)

    def table_buffer_limit(self, state_bytes: int) -> int:
        # Each update has a fixed cost per class, so many classes need a larger buffer.
        return max(super().table_buffer_limit(state_bytes), self.buffer_limit(self.empty, Constraints((), 0)))

    def per_class(self, state: Summaries) -> dict[Label, Report]:
        """Return each class's report against the rest, keyed by its name or else its label."""
        matrices = self.matrices(state)
        class_weights = state[PerClassScores].class_weights[0] if matrices is None else matrices.sum(axis=2)
        curve_metrics = estimate_columns(state[PerClassScores].estimates) if self.curves else None
        return per_class_reports(self.names, self.is_shown, class_weights, matrices, self.beta, curve_metrics)

    def require_curves(self) -> None:
        """Raise `InputError` if the evaluator keeps no scores."""
        if not self.curves:
            raise InputError("This evaluator keeps no scores.\nCreate it with curves=True.")

    def ranked_blocks(self, state: Summaries, label: Label) -> RankedBlocks:
        """Return the scores of the class with this label or name against the rest, with every threshold."""
        self.require_curves()
        if (column := self._class_columns.get(as_label(label))) is None:
            raise settings.setting_error("label", label, f"one of {show_all(self.names)}")
        return state[PerClassScores].of_class(column).ranked_blocks(every_threshold=True)

    def _curve_columns(self, state: GroupedState, *, micro: bool) -> ReportColumns:
        """Return the averages of AUC and AP, and a note on `average_over`."""
        notes = not_averaged_notes(self.names, self.averaged, self.is_shown, len(state))
        if not self.curves:
            return notes
        return state[PerClassScores].columns(self.names, self.averaged, micro=micro) | notes


def best_threshold_reports(
    evaluator: Evaluator,
    maximize: str = "f1",
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_fpr: float | None = None,
    cost: Mapping[str, float] | None = None,
) -> tuple[dict[Label, Report], list[str]]:
    """Return each class's report at its best threshold, and a warning if some classes have none."""
    task: OneVsRestTask = engine_of(evaluator).task
    state = read_state(evaluator)
    goal = decisions.parse_goal(maximize, min_precision, min_recall, max_fpr, cost, task.beta)
    reports, without_threshold = {}, []
    for name in compress(task.names, task.is_shown):
        ranking = task.ranked_blocks(state, name)
        choice = thresholds.best_threshold(ranking, goal)
        if math.isnan(choice.threshold) or not ranking.positives:
            choice = choice._replace(threshold=math.inf)
            without_threshold.append(name)
        reports[name] = decisions.chosen_threshold_report(ranking, goal, choice)
        if task.ranks_by_log_odds:
            reports[name].notes.append(LOG_ODDS_NOTE)
    problem = "These get inf, which flags nothing, since no positive can be found within the limits"
    return reports, [f"{problem}: {show_all(without_threshold)}."] if without_threshold else []


def _ranking_of(evaluator: Evaluator, label: Label) -> RankedBlocks:
    task: OneVsRestTask = engine_of(evaluator).task
    return task.ranked_blocks(read_state(evaluator), label)


# The functions below are methods of both `MulticlassEvaluator` and `MultilabelEvaluator`.


def per_class(self: Evaluator) -> dict[Label, Report]:
    """Return each class's report against the rest, keyed by its label or by its name in `class_names`."""
    task: OneVsRestTask = engine_of(self).task
    return task.per_class(read_state(self))


def roc_curve(self: Evaluator, label: Label, max_points: int | None = None) -> curves.RocCurve:
    """Return one class's ROC curve against the rest, as `(fpr, tpr, thresholds)`.

    Args:
        label: The class's label, or its name in `class_names`.
        max_points: Thin the curve to at most this many points. By default it has every threshold.
    """
    return curves.roc_curve(_ranking_of(self, label), settings.max_points(max_points))


def pr_curve(self: Evaluator, label: Label, max_points: int | None = None) -> curves.PrCurve:
    """Return one class's precision-recall curve against the rest, as `(precision, recall, thresholds)`.

    Args:
        label: The class's label, or its name in `class_names`.
        max_points: Thin the curve to at most this many points. By default it has every threshold.
    """
    return curves.pr_curve(_ranking_of(self, label), settings.max_points(max_points))


def best_threshold(
    self: Evaluator,
    label: Label,
    maximize: str = "f1",
    *,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_fpr: float | None = None,
    cost: Mapping[str, float] | None = None,
) -> Report:
    """Return one class's exact counts and rates against the rest, at its best threshold within the limits.

    The report's `threshold` key holds that threshold. If none meets the limits, every value is nan. For
    multiclass logits, a threshold is on the log-odds of the softmax, as on the curves.

    Args:
        label: The class's label, or its name in `class_names`.
        maximize: "f1", another F such as "f2", "iou", "mcc", "accuracy", "balanced_accuracy",
            "precision", "recall", "specificity" or "npv".
        min_precision: Consider only thresholds with at least this precision.
        min_recall: Consider only thresholds with at least this recall.
        max_fpr: Consider only thresholds with at most this false positive rate.
        cost: In place of `maximize`, the cost of one of each outcome, such as `{"fp": 1, "fn": 10}`.
    """
    task: OneVsRestTask = engine_of(self).task
    goal = decisions.parse_goal(maximize, min_precision, min_recall, max_fpr, cost, task.beta)
    report = decisions.best_threshold_report(_ranking_of(self, label), goal)
    if task.ranks_by_log_odds:
        report.notes.append(LOG_ODDS_NOTE)
    return report


def best_thresholds(
    self: Evaluator,
    maximize: str = "f1",
    *,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_fpr: float | None = None,
    cost: Mapping[str, float] | None = None,
) -> dict[Label, float]:
    """Return each class's best threshold, in a dict that a `MultilabelEvaluator` takes as its `threshold`.

    The arguments are those of `best_threshold`. For multiclass logits the thresholds are log-odds, as on the
    curves. A class with no positives, or with no threshold within the limits, gets inf and a warning.
    """
    reports, warnings = best_threshold_reports(self, maximize, min_precision, min_recall, max_fpr, cost)
    for warning in warnings:
        warn(warning)
    return {name: report["threshold"] for name, report in reports.items()}


def calibration_curve(
    self: Evaluator,
    label: Label | None = None,
    *,
    bins: int = 15,
    strategy: Literal["uniform", "quantile"] = "uniform",
) -> CalibrationCurve:
    """Return `(prob_true, prob_pred, weight)` for each occupied bin, with error bounds in `.bounds`.

    Args:
        label: The class whose curve against the rest is wanted. Without it, the curve is of a multiclass
            model's confidence in its prediction, or of all the labels of a multilabel model together.
        bins: The number of bins, up to 100,000.
        strategy: "uniform" for bins of equal width, or "quantile" for bins of equal weight.
    """
    task: OneVsRestTask = engine_of(self).task
    binning = CurveBinning.parse(task.score_type, bins, strategy)
    if label is None:
        return task.overall_calibration_curve(read_state(self), binning)
    return binning.curve(_ranking_of(self, label), logits=task.score_type == "logit")


def calibrator(self: Evaluator, label: Label) -> Calibrator:
    """Fit an isotonic function from one class's score to a calibrated probability.

    For multiclass logits, the function takes that class's softmax, and not its logit.

    Args:
        label: The class's label, or its name in `class_names`.
    """
    task: OneVsRestTask = engine_of(self).task
    ranking = _ranking_of(self, label)
    if task.ranks_by_log_odds:
        return fit_calibrator(logits_to_probabilities(ranking), "probability")
    return fit_calibrator(ranking, task.score_type)
