"""ROC and precision-recall curves, and metrics against the threshold."""

import math
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from streameval._types import Floats, Label
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import engine_of, read_state
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.ranking import RankingEvaluator
from streameval.formulas.arithmetic import ratio
from streameval.plots.canvas import (
    GUIDE_LINE,
    MAX_DRAWABLE,
    TWO_CLASS_EVALUATORS,
    ZERO_TO_ONE,
    Axes,
    add_legend,
    evaluator_for_plot,
    for_each_model,
    legend_entry,
    prepare_axes,
    show_message,
    unit_square_axes,
)
from streameval.summaries.score_summary import ScoreSummary

_CLASSIFIERS = (*TWO_CLASS_EVALUATORS, MulticlassEvaluator, MultilabelEvaluator)
_POINTS = 1000  # On each curve.
# Of more classes than this, only the weakest few are named, and a sample of the rest is drawn in grey.
_MAX_NAMED_CLASSES, _WEAKEST_NAMED, _GREY_CURVES, _POINTS_IF_GREY = 10, 5, 60, 100
_MAX_MARKED_CUTOFFS = 50
_WANTS_CURVES = "an accumulator of labels and scores, such as a BinaryEvaluator or a MulticlassEvaluator"
_ABBREVIATIONS = {"roc_auc": "AUC", "average_precision": "AP"}


@for_each_model
def roc(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw the ROC curve, or one per class. Of many classes, the weakest are named and a sample is grey."""
    evaluator = evaluator_for_plot(accumulator, _CLASSIFIERS, _WANTS_CURVES)
    ax = unit_square_axes(ax, "ROC curve", xlabel="False positive rate", ylabel="True positive rate")
    _draw_curves(evaluator, ax, "roc_auc", label)
    ax.plot([0, 1], [0, 1], **GUIDE_LINE)
    add_legend(ax, "lower right")
    return ax


@for_each_model
def pr(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw the precision-recall curve, or one per class. For a ranking, draw their means at each cut-off."""
    evaluator = evaluator_for_plot(accumulator, (*_CLASSIFIERS, RankingEvaluator), _WANTS_CURVES)
    ax = unit_square_axes(ax, "Precision and recall", xlabel="Recall", ylabel="Precision")
    if isinstance(evaluator, RankingEvaluator):
        precision, recall, k = evaluator.pr_curve()
        marker = "." if len(k) <= _MAX_MARKED_CUTOFFS else ""
        ax.plot(recall, precision, marker=marker, label=legend_entry(label))
        for end in {0, len(k) - 1}:
            point = recall[end], precision[end]
            ax.annotate(f"top {k[end]}", point, (4, 5), textcoords="offset points", size="small")
    else:
        _draw_curves(evaluator, ax, "average_precision", label, drawstyle="steps-post")
    if isinstance(evaluator, TWO_CLASS_EVALUATORS):
        negatives, positives = read_state(evaluator)[ScoreSummary].class_weights[0]
        if negatives and positives:  # Guessing at random has the prevalence as its precision.
            ax.axhline(positives / (negatives + positives), **GUIDE_LINE)
    add_legend(ax)
    return ax


def _draw_curves(evaluator: Any, ax: Axes, key: str, label: str | None, **style: str) -> None:
    """Draw the curve whose area is the metric `key`, for each class. Two classes have one, named None."""

    def points(name: Label | None, max_points: int) -> tuple[Floats, Floats]:
        of_class = () if name is None else (name,)
        if key == "roc_auc":
            fpr, tpr, _ = evaluator.roc_curve(*of_class, max_points=max_points)
            return fpr, tpr
        precision, recall, _ = evaluator.pr_curve(*of_class, max_points=max_points)
        return recall, precision

    if isinstance(evaluator, TWO_CLASS_EVALUATORS):
        areas: dict[Label | None, float] = {None: evaluator.compute()[key]}
    else:
        engine_of(evaluator).task.require_curves()
        areas = {name: report[key] for name, report in evaluator.per_class().items()}
    named = [name for name, area in areas.items() if not math.isnan(area)]
    if not named:
        show_message(ax, "This needs both positives and negatives.")
    if len(named) > _MAX_NAMED_CLASSES:
        ranked = sorted(named, key=areas.__getitem__)
        named, rest = ranked[:_WEAKEST_NAMED], ranked[_WEAKEST_NAMED:]
        for index in np.unique(np.linspace(0, len(rest) - 1, _GREY_CURVES).astype(int)):
            ax.plot(*points(rest[index], _POINTS_IF_GREY), color="0.8", linewidth=0.6, **style)
        ax.set_title(f"{ax.get_title()}\n(the weakest {len(named)} of {len(ranked):,} classes)")
    for name in named:
        entry, area = legend_entry(label, name), f"{_ABBREVIATIONS[key]} {areas[name]:.3f}"
        ax.plot(*points(name, _POINTS), label=f"{entry} ({area})" if entry else area, **style)


@for_each_model
def thresholds(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw precision, recall and F1 against the threshold, for two classes."""
    evaluator = evaluator_for_plot(
        accumulator, TWO_CLASS_EVALUATORS, "an accumulator of two classes, such as a BinaryEvaluator"
    )
    ax = prepare_axes(ax, title="Choosing a threshold", xlabel="Threshold", ylim=ZERO_TO_ONE)
    precision, recall, cuts = evaluator.pr_curve(_POINTS)
    precision, recall = precision[:-1], recall[:-1]  # The curve's last point has no threshold.
    shown = np.abs(cuts) < MAX_DRAWABLE
    f1 = np.nan_to_num(ratio(2 * precision * recall, precision + recall))
    f1[np.isnan(recall)] = np.nan
    for name, values in (("Precision", precision), ("Recall", recall), ("F1", f1)):
        ax.plot(cuts[shown], values[shown], drawstyle="steps-pre", label=legend_entry(label, name))
    current = engine_of(evaluator).task.threshold if isinstance(evaluator, BinaryEvaluator) else None
    if current is not None and math.isfinite(current):
        ax.axvline(current, **GUIDE_LINE)
    add_legend(ax)
    return ax


def by_cutoff(accumulator: Accumulator, ax: Axes) -> Axes:
    """Draw a ranker's mean precision and recall against the number of items shown."""
    evaluator = evaluator_for_plot(accumulator, (RankingEvaluator,), "a RankingEvaluator")
    precision, recall, k = evaluator.pr_curve()
    ax = prepare_axes(ax, title="By length of the list", xlabel="Items shown", ylim=ZERO_TO_ONE)
    for name, values in (("Precision", precision), ("Recall", recall)):
        ax.plot(k, values, marker="." if len(k) <= _MAX_MARKED_CUTOFFS else "", label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(ax)
    return ax
