"""The points of ROC and precision-recall curves, and of metrics against a threshold or a cut-off."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from streameval._types import Array, Floats, Label
from streameval.chart_data.sources import MAX_DRAWABLE, TWO_CLASS_EVALUATORS, evaluator_for_chart
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import engine_of, read_state
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.ranking import RankingEvaluator
from streameval.formulas.arithmetic import ratio
from streameval.report import Report
from streameval.summaries.score_summary import ScoreSummary

Area: TypeAlias = Literal["roc_auc", "average_precision"]  # A curve is named by the key of its area.

NEEDS_BOTH_CLASSES = "This needs both positives and negatives."
AXIS_TITLES = {
    "roc_auc": ("False positive rate", "True positive rate"),
    "average_precision": ("Recall", "Precision"),
}
_AXIS_KEYS = {"roc_auc": ("fpr", "recall"), "average_precision": ("recall", "precision")}
_ABBREVIATIONS = {"roc_auc": "AUC", "average_precision": "AP"}
_CLASSIFIERS = (*TWO_CLASS_EVALUATORS, MulticlassEvaluator, MultilabelEvaluator)
_WANTS_CURVES = "an accumulator of labels and scores, such as a BinaryEvaluator or a MulticlassEvaluator"
_MAX_NAMED_CLASSES, _WEAKEST_NAMED = 10, 5
_POINTS_IF_UNNAMED = 50
_ROUND_CUTOFFS = [first * 10**power for power in range(7) for first in (1, 2, 5)]
_MIN_LABEL_DISTANCE = 0.16, 0.09  # Between two labelled points, as shares of the width and of the height.


class OperatingPoint(NamedTuple):
    """The place on a curve that the model's own threshold gives."""

    x: float
    y: float
    threshold: float


class Curve(NamedTuple):
    """The curve of one class against the rest. A model of two classes has one, whose `label` is None."""

    label: Label | None
    area_text: str  # Such as "AUC 0.912".
    x: Floats
    y: Floats
    thresholds: Floats  # One for each point. It is infinite where nothing is flagged.
    operating_point: OperatingPoint | None


class ClassCurves(NamedTuple):
    """A model's curves. Of many classes, only the weakest are `named`, and `others` samples the rest."""

    named: list[Curve]
    others: list[Curve]
    remark: str  # What was left out, if anything.
    prevalence: (
        float  # The share of positives, which is the precision of guessing. It is nan for many classes.
    )


def class_curves(accumulator: Accumulator, area: Area, max_points: int, max_others: int) -> ClassCurves:
    """Return the curve of each class that has both positives and negatives."""
    evaluator = evaluator_for_chart(accumulator, _CLASSIFIERS, _WANTS_CURVES)
    task, prevalence = engine_of(evaluator).task, math.nan
    if isinstance(evaluator, TWO_CLASS_EVALUATORS):
        reports: dict[Label | None, Report] = {None: evaluator.compute()}
        negatives, positives = read_state(evaluator)[ScoreSummary].class_weights[0]
        if negatives and positives:
            prevalence = float(positives / (negatives + positives))
    else:
        task.require_curves()
        reports = evaluator.per_class()
    # A multiclass model predicts its top class, which no threshold on one class's score would give.
    threshold = task.threshold if isinstance(evaluator, BinaryEvaluator | MultilabelEvaluator) else None
    own_thresholds = np.broadcast_to(np.array(threshold, float), len(reports))
    threshold_of = dict(zip(reports, own_thresholds.tolist(), strict=True))

    def curve(label: Label | None, points: int) -> Curve:
        of_class, report = () if label is None else (label,), reports[label]
        if area == "roc_auc":
            x, y, thresholds = evaluator.roc_curve(*of_class, max_points=points)
        else:
            y, x, thresholds = evaluator.pr_curve(*of_class, max_points=points)
            thresholds = np.append(thresholds, np.inf)
        x_key, y_key = _AXIS_KEYS[area]
        point = OperatingPoint(report.get(x_key, math.nan), report.get(y_key, math.nan), threshold_of[label])
        is_defined = not any(map(math.isnan, point)) and (
            area == "roc_auc" or report["tp"] + report["fp"] > 0
        )
        area_text = f"{_ABBREVIATIONS[area]} {report[area]:.3f}"
        return Curve(label, area_text, x, y, thresholds, point if is_defined else None)

    named = [label for label, report in reports.items() if not math.isnan(report[area])]
    others, remark = [], ""
    if len(named) > _MAX_NAMED_CLASSES:
        ranked = sorted(named, key=lambda label: reports[label][area])
        named, rest = ranked[:_WEAKEST_NAMED], ranked[_WEAKEST_NAMED:]
        sample = np.unique(np.linspace(0, len(rest) - 1, max_others).astype(int))
        others = [curve(rest[index], _POINTS_IF_UNNAMED) for index in sample]
        remark = f"the weakest {len(named)} of {len(ranked):,} classes"
    return ClassCurves([curve(label, max_points) for label in named], others, remark, prevalence)


class ThresholdCurves(NamedTuple):
    """Precision, recall and F1 at rising thresholds, with the model's own threshold if it has one."""

    thresholds: Floats
    metrics: dict[str, Floats]  # By title.
    current: float | None


def threshold_curves(accumulator: Accumulator, max_points: int) -> ThresholdCurves:
    """Return what flagging every score from each threshold up would give."""
    wanted = "an accumulator of two classes, such as a BinaryEvaluator"
    evaluator = evaluator_for_chart(accumulator, TWO_CLASS_EVALUATORS, wanted)
    precision, recall, thresholds = evaluator.pr_curve(max_points)
    shown = np.abs(thresholds) < MAX_DRAWABLE
    precision, recall = precision[:-1][shown], recall[:-1][shown]  # The curve's last point has no threshold.
    f1 = np.nan_to_num(ratio(2 * precision * recall, precision + recall))
    f1[np.isnan(recall)] = np.nan
    current = engine_of(evaluator).task.threshold if isinstance(evaluator, BinaryEvaluator) else None
    if current is not None and not abs(current) < MAX_DRAWABLE:
        current = None
    return ThresholdCurves(thresholds[shown], {"Precision": precision, "Recall": recall, "F1": f1}, current)


class CutoffCurves(NamedTuple):
    """A ranker's mean precision and recall at rising cut-offs."""

    cutoffs: Array
    precision: Floats
    recall: Floats


def is_ranker(accumulator: object) -> bool:
    """Return whether one model's evaluator has cut-offs in the place of thresholds."""
    return isinstance(accumulator, RankingEvaluator)


def cutoff_curves(accumulator: Accumulator, max_points: int) -> CutoffCurves:
    """Return the means at each cut-off. Of many, it keeps all the first ones, and ever fewer of the later."""
    precision, recall, cutoffs = evaluator_for_chart(accumulator, (RankingEvaluator,), "a ranker").pr_curve()
    kept = np.ones(len(cutoffs), bool)
    if len(cutoffs) > max_points:
        kept = np.isin(cutoffs, [*np.geomspace(1, cutoffs[-1], max_points).round(), *_ROUND_CUTOFFS])
    return CutoffCurves(cutoffs[kept], precision[kept], recall[kept])


def labelled_cutoffs(curves: CutoffCurves, width: float, height: float) -> list[int]:
    """Return the positions of both ends, and of round cut-offs, whose labels have room on axes this long."""
    chosen: list[int] = []
    round_ones = np.flatnonzero(np.isin(curves.cutoffs, _ROUND_CUTOFFS)).tolist()
    for position in (len(curves.cutoffs) - 1, *round_ones):
        is_near = np.abs(curves.recall[chosen] - curves.recall[position]) < _MIN_LABEL_DISTANCE[0] * width
        is_near &= (
            np.abs(curves.precision[chosen] - curves.precision[position]) < _MIN_LABEL_DISTANCE[1] * height
        )
        if not is_near.any() and np.isfinite(curves.recall[position] + curves.precision[position]):
            chosen.append(position)
    return sorted(chosen)


def fitted_top(*values: Floats) -> float:
    """Return the end of an axis of rates that starts at 0, so that small rates are not lost in a corner."""
    highest = np.nan_to_num(np.concatenate(values)).max(initial=0)
    return float(min(1.2 * highest, 1)) if highest else 1.0
