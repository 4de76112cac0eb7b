"""ROC and precision-recall curves, and metrics against the threshold."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import engine_of, read
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.ranking import RankingEvaluator
from streameval.formulas.arithmetic import ratio
from streameval.plots.canvas import GUIDE, TWO_CLASSES, UNIT, axes, caption, for_each_model, leaf, legend, say
from streameval.summaries.ranked import Ranked

_MANY_CLASSES = (MulticlassEvaluator, MultilabelEvaluator)
_POINTS, _POINTS_IN_A_CROWD = 1000, 100
_MOST_NAMED, _NAMED_IN_A_CROWD, _CROWD = 10, 5, 60
_HOLDS_CURVES = "an accumulator of labels and scores, such as a BinaryEvaluator or a MulticlassEvaluator"
_SHORT = {"roc_auc": "AUC", "average_precision": "AP"}


@for_each_model
def roc(accumulator: Accumulator, ax: Any = None, *, label: str | None = None) -> Any:
    """The ROC curve, or one per class. Of many classes, the weakest are named and a sample is grey."""
    source = leaf(accumulator, TWO_CLASSES + _MANY_CLASSES, _HOLDS_CURVES)
    ax = axes(
        ax, title="ROC curve", xlabel="False positive rate", ylabel="True positive rate", xlim=UNIT, ylim=UNIT
    )
    _draw(source, ax, "roc_auc", label, lambda *own, **size: source.roc_curve(*own, **size)[:2])
    ax.plot([0, 1], [0, 1], **GUIDE)
    legend(ax, "lower right")
    return ax


@for_each_model
def pr(accumulator: Accumulator, ax: Any = None, *, label: str | None = None) -> Any:
    """The precision-recall curve, or one per class. For a ranking, their means at each cut-off."""
    source = leaf(accumulator, (*TWO_CLASSES, *_MANY_CLASSES, RankingEvaluator), _HOLDS_CURVES)
    ax = axes(ax, title="Precision and recall", xlabel="Recall", ylabel="Precision", xlim=UNIT, ylim=UNIT)
    if isinstance(source, RankingEvaluator):
        precision, recall, k = source.pr_curve()
        ax.plot(recall, precision, marker="." if len(k) <= 50 else "", label=caption(label))
        for at in {0, len(k) - 1}:
            ax.annotate(
                f"top {k[at]}", (recall[at], precision[at]), (4, 5), textcoords="offset points", size="small"
            )
    else:
        curve = lambda *own, **size: source.pr_curve(*own, **size)[1::-1]  # noqa: E731
        _draw(source, ax, "average_precision", label, curve, drawstyle="steps-post")
    if isinstance(source, TWO_CLASSES) and (weights := read(source)[Ranked].class_weights[0]).all():
        ax.axhline(weights[1] / weights.sum(), **GUIDE)
    legend(ax)
    return ax


def _draw(source: Any, ax: Any, key: str, label: str | None, curve: Callable[..., Any], **style: Any) -> None:
    if isinstance(source, TWO_CLASSES):
        areas: dict[tuple[Any, ...], float] = {(): source.compute()[key]}
    else:
        engine_of(source).task.require_curves()
        areas = {(name,): report[key] for name, report in source.per_class().items()}
    named = [own for own, area in areas.items() if not math.isnan(area)]
    if not named:
        say(ax, "This needs both positives and negatives.")
    if len(named) > _MOST_NAMED:
        ranked = sorted(named, key=areas.__getitem__)
        named, rest = ranked[:_NAMED_IN_A_CROWD], ranked[_NAMED_IN_A_CROWD:]
        for at in np.unique(np.linspace(0, len(rest) - 1, _CROWD).astype(int)):
            ax.plot(*curve(*rest[at], max_points=_POINTS_IN_A_CROWD), color="0.8", linewidth=0.6, **style)
        ax.set_title(f"{ax.get_title()}\n(the weakest {len(named)} of {len(ranked):,} classes)")
    for own in named:
        name, area = caption(label, *own), f"{_SHORT[key]} {areas[own]:.3f}"
        ax.plot(*curve(*own, max_points=_POINTS), label=f"{name} ({area})" if name else area, **style)


@for_each_model
def thresholds(accumulator: Accumulator, ax: Any = None, *, label: str | None = None) -> Any:
    """Precision, recall and F1 against the threshold, for two classes."""
    source = leaf(accumulator, TWO_CLASSES, "an accumulator of two classes, such as a BinaryEvaluator")
    ax = axes(ax, title="Choosing a threshold", xlabel="Threshold", ylim=UNIT)
    precision, recall, cuts = source.pr_curve(_POINTS)
    precision, recall, shown = precision[:-1], recall[:-1], np.abs(cuts) < 1e300
    f1 = np.nan_to_num(ratio(2 * precision * recall, precision + recall)) + 0 * recall
    for name, values in (("Precision", precision), ("Recall", recall), ("F1", f1)):
        ax.plot(cuts[shown], values[shown], drawstyle="steps-pre", label=caption(label, name))
    current = engine_of(source).task.threshold if isinstance(source, BinaryEvaluator) else None
    if current is not None and math.isfinite(current):
        ax.axvline(current, **GUIDE)
    legend(ax)
    return ax
