"""What the evaluators with a score per class share: per-class reports and curves, and the memory budget."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Literal, Self

from streameval._cached import cached
from streameval._text import show_all
from streameval._tuning import TUNING
from streameval._types import Floats, Label, Mask, ScoreType
from streameval.core.evaluator import Evaluator, engine_of, read
from streameval.errors import InputError, warn
from streameval.evaluators import calibrating, decisions
from streameval.evaluators.classes import among, class_reports, places_of, subset_notes
from streameval.evaluators.summarized import Summarized
from streameval.formulas import curves, thresholds
from streameval.formulas.blocks import Ranking
from streameval.formulas.calibration import CalibrationCurve
from streameval.formulas.reliability import as_probabilities
from streameval.inputs import settings
from streameval.inputs.labels import as_label
from streameval.report import Report
from streameval.summaries.base import Summaries, Summary
from streameval.summaries.bins import COARSE_BINS, DEFAULT_MAX_BINS
from streameval.summaries.per_class import PerClass
from streameval.summaries.ranked import bounded
from streameval.summaries.runs import Runs
from streameval.summaries.tree import bins_for

# Waiting rows get what the summaries leave of the budget, since each fold has a fixed cost per class.
_BUDGET = 92_000_000
_ALL_BINS, _ALL_COARSE_BINS, _LEAST_COARSE_BINS = 52_000_000 // 32, 1 << 15, 64
_LEAST_ROOM = 24_000_000
_MOST_CLASSES_WITH_CURVES = 2000
LOG_ODDS = "A threshold here is not on the logit, but on the log-odds of the softmax: ln(p / (1 - p))."


def curve_settings(
    classes: int | list[Label], exact: object, max_bins: object, curves: object, adaptive: object
) -> dict[str, Any]:
    """Defaults become values, so that saved state does not depend on them."""
    width = classes if isinstance(classes, int) else len(classes)
    return {
        "exact": settings.flag("exact", exact),
        "max_bins": min(DEFAULT_MAX_BINS, max(_ALL_BINS // width, 3))
        if max_bins is None
        else settings.max_bins(max_bins),
        "curves": width <= _MOST_CLASSES_WITH_CURVES if curves is None else settings.flag("curves", curves),
        "adaptive": settings.flag("adaptive", adaptive),
    }


class OneVsRest(Summarized):
    score_type: ScoreType
    exact: bool
    max_bins: int
    curves: bool
    adaptive: bool
    beta: list[float]
    average_over: list[Label] | None
    class_names: list[str] | None

    @property
    def names(self) -> Sequence[Label]:
        return self.class_names or self.reader.known

    @property
    def width(self) -> int:
        return len(self.reader.known)

    def curve_summaries(self, *, every_row: bool) -> list[Summary]:
        ranked = Runs() if self.exact else bins_for(self.score_type, self.max_bins, self.adaptive)
        return [PerClass.of(ranked, self.width, every_row)] if self.curves else []

    def coarse(self) -> Self:
        most = min(max(_ALL_COARSE_BINS // self.width, _LEAST_COARSE_BINS), COARSE_BINS)
        return replace(self, exact=False, max_bins=most if self.exact else min(self.max_bins, most))  # type: ignore[type-var]

    def buffer_bytes(self, state: Summaries, constraints: Any) -> int:
        if not self.curves:
            return super().buffer_bytes(state, constraints)
        return min(max(_BUDGET - state.nbytes, _LEAST_ROOM), TUNING.max_buffer_bytes_per_class * self.width)

    @abstractmethod
    def matrices(self, state: Summaries) -> Floats | None:
        """Each class's `[[tn, fp], [fn, tp]]`, or None if no predictions are made."""

    @property
    def ignored_class(self) -> Label | None:
        return None

    @cached
    def averaged(self) -> Mask:
        return among(self.reader.known, self.average_over, self.ignored_class)

    @property
    def shown(self) -> Mask:
        return among(self.reader.known, None, self.ignored_class)

    def per_class(self, state: Summaries) -> dict[Label, Report]:
        matrices, areas = self.matrices(state), None
        by_truth = state[PerClass].class_weights if matrices is None else matrices.sum(axis=2)
        if self.curves:
            areas = bounded(state[PerClass].estimates)
        return class_reports(self.names, self.shown, by_truth, matrices, self.beta, areas)

    def require_curves(self) -> None:
        if not self.curves:
            raise InputError("This evaluator keeps no scores.\nCreate it with curves=True.")

    def ranking(self, state: Summaries, label: Label) -> Ranking:
        self.require_curves()
        if (place := self._places.get(as_label(label))) is None:
            raise settings.refusal("label", label, f"one of {show_all(self.names)}")
        return state[PerClass].of_class(place).ranking(every_threshold=True)

    @cached
    def _places(self) -> dict[Any, int]:
        return places_of(self.reader.known, self.class_names)

    @abstractmethod
    def whole_calibration(self, state: Summaries, how: tuple[int, bool] | None) -> CalibrationCurve:
        """The curve of no one class."""

    def curve_reports(self, state: Summaries, *, micro: bool) -> list[Report]:
        found = [state[PerClass].report(self.names, self.averaged, micro=micro)] if self.curves else []
        return [*found, Report(notes=subset_notes(self.names, self.averaged, self.shown))]


# The methods of both evaluators.


def per_class(self: Evaluator) -> dict[Label, Report]:
    """Each class's report against the rest, by its label."""
    task: OneVsRest = engine_of(self).task
    return task.per_class(read(self))


def roc_curve(self: Evaluator, label: Label, max_points: int | None = None) -> curves.RocCurve:
    """One class's `(fpr, tpr, thresholds)` against the rest."""
    return curves.roc_curve(engine_of(self).task.ranking(read(self), label), settings.max_points(max_points))


def pr_curve(self: Evaluator, label: Label, max_points: int | None = None) -> curves.PrCurve:
    """One class's `(precision, recall, thresholds)` against the rest."""
    return curves.pr_curve(engine_of(self).task.ranking(read(self), label), settings.max_points(max_points))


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
    """`BinaryEvaluator.best_threshold` for one class against the rest."""
    task: OneVsRest = engine_of(self).task
    goal = decisions.goal_of(maximize, min_precision, min_recall, max_fpr, None, cost, task.beta)
    return _in_units(task, decisions.best_threshold_report(task.ranking(read(self), label), goal))


def best_thresholds(
    self: Evaluator,
    maximize: str = "f1",
    *,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_fpr: float | None = None,
    cost: Mapping[str, float] | None = None,
) -> dict[Label, float]:
    """Each class's best threshold, in a dict that a `MultilabelEvaluator` takes as its `threshold`.

    Those of multiclass logits are log-odds, as on the curves. A class with no positives, or no threshold
    within the limits, gets inf and a warning.
    """
    reports, doubts = threshold_reports(self, maximize, min_precision, min_recall, max_fpr, cost)
    for doubt in doubts:
        warn(doubt)
    return {name: own["threshold"] for name, own in reports.items()}


def threshold_reports(
    evaluator: Evaluator,
    maximize: str = "f1",
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_fpr: float | None = None,
    cost: Mapping[str, float] | None = None,
) -> tuple[dict[Label, Report], list[str]]:
    """The report at each of `best_thresholds`, and its warning."""
    task, state, reports, lacking = engine_of(evaluator).task, read(evaluator), {}, []
    goal = decisions.goal_of(maximize, min_precision, min_recall, max_fpr, None, cost, task.beta)
    for name in compress(task.names, task.shown):
        choice = thresholds.best_threshold(ranking := task.ranking(state, name), goal)
        if math.isnan(choice.threshold) or not ranking.positives:
            choice = choice._replace(threshold=math.inf)
            lacking.append(name)
        reports[name] = _in_units(task, decisions.choice_report(ranking, goal, choice))
    doubt = "These get inf, which flags nothing, since no positive can be found within the limits"
    return reports, [f"{doubt}: {show_all(lacking)}."] if lacking else []


def _in_units(task: OneVsRest, report: Report) -> Report:
    if task.score_type == "logit" and not task.schema.is_multilabel:
        report.notes.append(LOG_ODDS)
    return report


def calibration_curve(
    self: Evaluator,
    label: Label | None = None,
    *,
    bins: int = 15,
    strategy: Literal["uniform", "quantile"] = "uniform",
) -> CalibrationCurve:
    """`BinaryEvaluator.calibration_curve` for one class against the rest.

    Without a label, it is of a multiclass model's confidence in its prediction, or of all multilabel cells.
    """
    task: OneVsRest = engine_of(self).task
    how = calibrating.binning(task.score_type, bins, strategy)
    if label is None:
        return task.whole_calibration(read(self), how)
    return calibrating.curve_of(task.ranking(read(self), label), how, logits=task.score_type == "logit")


def calibrator(self: Evaluator, label: Label) -> calibrating.Calibrator:
    """The isotonic function of one class's score. Of multiclass logits, it takes that class's softmax."""
    task: OneVsRest = engine_of(self).task
    ranking = task.ranking(read(self), label)
    if task.score_type != "logit" or task.schema.is_multilabel:
        return calibrating.calibrator_of(ranking, task.score_type)
    return calibrating.calibrator_of(as_probabilities(ranking), "probability")
