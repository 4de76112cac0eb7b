"""ROC and precision-recall curves, and metrics against the threshold."""

import math

from streameval.chart_data.curves import (
    AXIS_TITLES,
    NEEDS_BOTH_CLASSES,
    Area,
    ClassCurves,
    class_curves,
    cutoff_curves,
    fitted_top,
    is_ranker,
    labelled_cutoffs,
    threshold_curves,
)
from streameval.core.accumulator import Accumulator
from streameval.plots.canvas import (
    GUIDE_LINE,
    ZERO_TO_ONE,
    Axes,
    add_legend,
    add_remark,
    for_each_model,
    legend_entry,
    prepare_axes,
    show_message,
    unit_square_axes,
)

_POINTS = 1000  # On each curve.
_GREY_CURVES = 60
_PR_TITLE = "Precision and recall"


@for_each_model
def roc(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw the ROC curve, or one per class, with a dot at the threshold.

    Of many classes, the weakest are named and a sample is grey.
    """
    ax, _ = _draw_curves(accumulator, ax, "ROC curve", "roc_auc", label)
    ax.plot([0, 1], [0, 1], **GUIDE_LINE)
    return ax


@for_each_model
def pr(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw the precision-recall curve, or one per class. For a ranking, draw their means at each cut-off."""
    if is_ranker(accumulator):
        return _draw_cutoffs(accumulator, ax, label)
    ax, curves = _draw_curves(accumulator, ax, _PR_TITLE, "average_precision", label, drawstyle="steps-post")
    if not math.isnan(curves.prevalence):
        ax.axhline(curves.prevalence, **GUIDE_LINE)
    return ax


def _draw_curves(
    accumulator: Accumulator, ax: Axes, title: str, area: Area, label: str | None, **style: str
) -> tuple[Axes, ClassCurves]:
    """Draw each class's curve, and return the axes with what was drawn."""
    curves = class_curves(accumulator, area, _POINTS, _GREY_CURVES)
    ax = unit_square_axes(ax, title, *AXIS_TITLES[area])
    if not curves.named:
        show_message(ax, NEEDS_BOTH_CLASSES)
    for curve in curves.others:
        ax.plot(curve.x, curve.y, color="0.8", linewidth=0.6, **style)
    for curve in curves.named:
        entry = legend_entry(label, curve.label)
        entry = f"{entry} ({curve.area_text})" if entry else curve.area_text
        (line,) = ax.plot(curve.x, curve.y, label=entry, **style)
        if (point := curve.operating_point) is not None:
            name = f"threshold {point.threshold:g}" if curve.label is None else None
            ax.scatter(point.x, point.y, 55, color=line.get_color(), edgecolor="white", zorder=3, label=name)
    add_remark(ax, curves.remark)
    add_legend(ax)
    return ax, curves


def _draw_cutoffs(ranker: Accumulator, ax: Axes, label: str | None) -> Axes:
    """Draw a ranker's precision against its recall, on axes that fit it and any curves that they have."""
    curves = cutoff_curves(ranker, _POINTS)
    ax = prepare_axes(ax, title=_PR_TITLE, xlabel="Recall", ylabel="Precision")
    (line,) = ax.plot(curves.recall, curves.precision, label=legend_entry(label))
    width, height = (fitted_top(*(drawn.get_xydata()[:, axis] for drawn in ax.lines)) for axis in (0, 1))
    ax.set(xlim=(-0.02 * width, 1.02 * width), ylim=(-0.02 * height, 1.02 * height))
    labelled = labelled_cutoffs(curves, width, height)
    line.set(marker="o", markersize=5, markevery=labelled)
    if len(ax.lines) == 1:  # The labels of a second model would run into these.
        for index in labelled:
            point = curves.recall[index], curves.precision[index]
            ax.annotate(
                f"top {curves.cutoffs[index]:,}", point, (4, 5), textcoords="offset points", size="small"
            )
    add_legend(ax)
    return ax


@for_each_model
def thresholds(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw precision, recall and F1 against the threshold, for two classes."""
    curves = threshold_curves(accumulator, _POINTS)
    ax = prepare_axes(ax, title="Choosing a threshold", xlabel="Threshold", ylim=ZERO_TO_ONE)
    for name, values in curves.metrics.items():
        ax.plot(curves.thresholds, values, drawstyle="steps-pre", label=legend_entry(label, name))
    if curves.current is not None:
        ax.axvline(curves.current, **GUIDE_LINE)
    add_legend(ax)
    return ax
