"""Histograms of the scores and of a regression's errors, and the calibration curve."""

import numpy as np

from streameval.chart_data.distributions import calibration_points, cumulative_shares, score_histograms
from streameval.chart_data.sources import NO_ROWS
from streameval.core.accumulator import Accumulator
from streameval.plots.canvas import (
    GUIDE_LINE,
    ZERO_TO_ONE,
    Axes,
    add_legend,
    for_each_model,
    legend_entry,
    prepare_axes,
    show_message,
    unit_square_axes,
)

_MAX_STEPS = 400


@for_each_model
def calibration(
    accumulator: Accumulator,
    ax: Axes = None,
    *,
    label: str | None = None,
    bins: int = 15,
    strategy: str = "uniform",
) -> Axes:
    """Draw how often the outcome came against its probability. Of many classes, it is the predicted one's.

    `bins` and `strategy` are those of `calibration_curve`. By "quantile", the axes fit the points.
    """
    predicted, observed, weight, axis_titles = calibration_points(accumulator, bins, strategy)
    ax = unit_square_axes(ax, "Calibration", *axis_titles)
    (line,) = ax.plot(predicted, observed, label=legend_entry(label))
    ax.scatter(predicted, observed, 8 + 90 * np.sqrt(weight / weight.max(initial=0)), color=line.get_color())
    if strategy == "quantile":
        # The limits must fit the points of other models on these axes too.
        drawn = [np.asarray(points.get_offsets()).max(initial=0) for points in ax.collections]
        if 0 < (top := max(drawn)) < 0.5:
            ax.set(xlim=(limits := (-0.02 * top, 1.05 * top)), ylim=limits)
        ax.set_title("Calibration, by quantile")
    ax.plot([0, 1], [0, 1], **GUIDE_LINE)
    add_legend(ax)
    return ax


@for_each_model
def scores(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw a histogram of each class's scores, or of a `ScoreDistribution`. Infinities go in the end bars."""
    edges, shares, share_title = score_histograms(accumulator)
    ax = prepare_axes(ax, title="Scores", xlabel="Score", ylabel=share_title)
    if not shares:
        return show_message(ax, NO_ROWS)
    for name, heights in shares.items():
        ax.stairs(heights, edges, fill=True, alpha=0.55, label=legend_entry(label, name))
    add_legend(ax)
    return ax


@for_each_model
def cumulative(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw the share of the rows up to each absolute error of a regression, or to each value of a `Mean`."""
    subject, values, shares, log_scale_from = cumulative_shares(accumulator, _MAX_STEPS)
    ax = prepare_axes(
        ax, title=f"{subject}s", xlabel=subject, ylabel="Share of the rows up to it", ylim=ZERO_TO_ONE
    )
    if not len(values):
        return show_message(ax, NO_ROWS)
    ax.step(values, shares, where="post", label=legend_entry(label))
    if log_scale_from is not None:
        ax.set_xscale("symlog", linthresh=log_scale_from)
    add_legend(ax)
    return ax
