"""Histograms of the scores and of a regression's errors, and the calibration curve."""

from typing import Any

import numpy as np

from streameval._types import Floats
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import read_state
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.mean import Mean
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.regression import RegressionEvaluator
from streameval.evaluators.scores import ranked_blocks_of
from streameval.formulas.blocks import RankedBlocks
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
from streameval.summaries.measurements import MeasurementBins

_BARS = 40
_MAX_STEPS = 400
_LOG_SCALE_RATIO = 30  # A tail that reaches this many times the median is drawn on a log scale.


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
    kinds = BinaryEvaluator, MulticlassEvaluator, MultilabelEvaluator
    evaluator = evaluator_for_plot(
        accumulator, kinds, "a BinaryEvaluator, a MulticlassEvaluator or a MultilabelEvaluator"
    )
    observed, predicted, weight = evaluator.calibration_curve(bins=bins, strategy=strategy)
    if isinstance(evaluator, MulticlassEvaluator):
        ax = unit_square_axes(ax, "Calibration", "Confidence in the predicted class", "Share that was right")
    else:
        ax = unit_square_axes(ax, "Calibration", "Predicted probability", "Share of positives")
    (line,) = ax.plot(predicted, observed, label=legend_entry(label))
    ax.scatter(predicted, observed, 8 + 90 * np.sqrt(weight / weight.max(initial=0)), color=line.get_color())
    if strategy == "quantile":
        # The limits must fit the points of other models on these axes too.
        drawn = [np.asarray(points.get_offsets()).max(initial=0) for points in ax.collections]
        if 0 < (top := max(drawn)) < 0.5:
            ax.set(xlim=(limits := (-0.02 * top, 1.05 * top)), ylim=limits)
        ax.set_title("Calibration, by quantile")
    ax.plot([0, 1], [0, 1], **GUIDE_LINE)
    add_legend(ax, "upper left")
    return ax


@for_each_model
def scores(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw a histogram of each class's scores, or of a `ScoreDistribution`. Infinities go in the end bars."""
    evaluator = evaluator_for_plot(
        accumulator, (*TWO_CLASS_EVALUATORS, ScoreDistribution), "a BinaryEvaluator or a ScoreDistribution"
    )
    ranking, has_labels = ranked_blocks_of(evaluator), isinstance(evaluator, TWO_CLASS_EVALUATORS)
    ylabel = "Share of the class" if has_labels else "Share of the rows"
    ax = prepare_axes(ax, title="Scores", xlabel="Score", ylabel=ylabel)
    if not ranking.positives + ranking.negatives:
        return show_message(ax, "No rows have been counted.")
    edges = _bar_edges([ranking])
    negatives, positives = _histogram(ranking, edges)
    bars = {"Negatives": negatives, "Positives": positives} if has_labels else {None: negatives + positives}
    return _draw_bars(ax, edges, [(legend_entry(label, name), weights) for name, weights in bars.items()])


@for_each_model
def cumulative(accumulator: Accumulator, ax: Axes = None, *, label: str | None = None) -> Axes:
    """Draw the share of the rows up to each absolute error of a regression, or to each value of a `Mean`."""
    evaluator = evaluator_for_plot(
        accumulator, (RegressionEvaluator, Mean), "a RegressionEvaluator or a Mean"
    )
    subject = "Score" if isinstance(evaluator, Mean) else "Absolute error"
    ax = prepare_axes(
        ax, title=f"{subject}s", xlabel=subject, ylabel="Share of the rows up to it", ylim=ZERO_TO_ONE
    )
    if not (bins := read_state(evaluator)[MeasurementBins]).bin_count:
        return show_message(ax, "No rows have been counted.")
    distribution = bins.distributions()[-1]
    shares = distribution.below[1:] / distribution.weight
    steps = np.unique(shares.searchsorted(np.linspace(0, 1, _MAX_STEPS)))
    values = np.append(distribution.lowest[0], distribution.highest[steps])
    ax.step(values, np.append(0, shares[steps]), where="post", label=legend_entry(label))
    median = distribution.median().value
    if values[0] >= 0 and values[-1] > _LOG_SCALE_RATIO * median > 0:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(max(median, values[-1] / 1e12))))
    add_legend(ax, "lower right")
    return ax


def score_shift(reference: Any, current: Any, ax: Axes) -> Axes:
    """Draw the scores of a reference's evaluator and of the current one, and ignore any labels."""
    ax = prepare_axes(ax, title="Scores", xlabel="Score", ylabel="Share of the rows")
    rankings = [ranked_blocks_of(reference), ranked_blocks_of(current)]
    edges = _bar_edges(rankings)
    before, after = (_histogram(ranking, edges).sum(axis=0) for ranking in rankings)
    return _draw_bars(ax, edges, [("Reference", before), ("Now", after)])


def _draw_bars(ax: Axes, edges: Floats, histograms: list[tuple[str, Floats]]) -> Axes:
    for label, weights in histograms:
        if weights.any():
            ax.stairs(weights / weights.sum(), edges, fill=True, alpha=0.55, label=label)
    add_legend(ax)
    return ax


def _bar_edges(rankings: list[RankedBlocks]) -> Floats:
    """Return the edges of equal bars that cover all the finite scores."""
    low, high = np.inf, -np.inf
    for blocks in (blocks for ranking in rankings for blocks in ranking.blocks()):
        ends = np.concatenate([blocks.lowest, blocks.highest])
        ends = ends[np.abs(ends) < MAX_DRAWABLE]
        low, high = ends.min(initial=low), ends.max(initial=high)
    if not high - low > 1e-12 * max(abs(low), abs(high)):  # There are no scores, or all are about equal.
        middle = low if low <= high else 0.0
        low, high = middle - max(abs(middle), 1) / 20, middle + max(abs(middle), 1) / 20
    return np.linspace(low, high, _BARS + 1)


def _histogram(ranking: RankedBlocks, edges: Floats) -> Floats:
    """Return the weight of the negatives in each bar, and that of the positives."""
    weights, low, high = np.zeros((2, _BARS)), edges[0], edges[-1]
    for blocks in ranking.blocks():
        middles = (blocks.lowest.clip(low, high) + blocks.highest.clip(low, high)) / 2
        weights[0] += np.histogram(middles, edges, weights=blocks.negative)[0]
        weights[1] += np.histogram(middles, edges, weights=blocks.positive)[0]
    return weights
