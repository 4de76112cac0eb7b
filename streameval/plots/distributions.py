"""Where the scores lie, and whether they mean what they say."""

from typing import Any

import numpy as np

from streameval._types import Floats
from streameval.core.accumulator import Accumulator
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.scores import ranking_of
from streameval.formulas.blocks import Ranking
from streameval.plots.canvas import GUIDE, TWO_CLASSES, UNIT, axes, caption, for_each_model, leaf, legend, say

_BARS, _DRAWABLE = 40, 1e300


@for_each_model
def calibration(
    accumulator: Accumulator,
    ax: Any = None,
    *,
    label: str | None = None,
    bins: int = 15,
    strategy: str = "uniform",
) -> Any:
    """How often the outcome came, against its probability. With many classes, that of the predicted one.

    `bins` and `strategy` are those of `calibration_curve`. By "quantile", the axes fit the points.
    """
    kinds = BinaryEvaluator, MulticlassEvaluator, MultilabelEvaluator
    source = leaf(accumulator, kinds, "a BinaryEvaluator, a MulticlassEvaluator or a MultilabelEvaluator")
    found, predicted, weight = source.calibration_curve(bins=bins, strategy=strategy)
    across, up = ("Predicted probability", "Share of positives")
    if isinstance(source, MulticlassEvaluator):
        across, up = ("Confidence in the predicted class", "Share that was right")
    ax = axes(ax, title="Calibration", xlabel=across, ylabel=up, xlim=UNIT, ylim=UNIT)
    (line,) = ax.plot(predicted, found, label=caption(label))
    ax.scatter(predicted, found, 8 + 90 * np.sqrt(weight / weight.max(initial=0)), color=line.get_color())
    if strategy == "quantile":
        drawn = [np.asarray(own.get_offsets()).max(initial=0) for own in ax.collections]  # Other models' too.
        if 0 < (top := max(drawn)) < 0.5:
            ax.set(xlim=(limits := (-0.02 * top, 1.05 * top)), ylim=limits)
        ax.set_title("Calibration, by quantile")
    ax.plot([0, 1], [0, 1], **GUIDE)
    legend(ax, "upper left")
    return ax


@for_each_model
def scores(accumulator: Accumulator, ax: Any = None, *, label: str | None = None) -> Any:
    """A histogram of each class's scores, or of a `ScoreDistribution`. Infinite ones are in the end bars."""
    source = leaf(accumulator, (*TWO_CLASSES, ScoreDistribution), "a BinaryEvaluator or a ScoreDistribution")
    ranking, has_labels = ranking_of(source), isinstance(source, TWO_CLASSES)
    ax = axes(
        ax, title="Scores", xlabel="Score", ylabel="Share of the class" if has_labels else "Share of the rows"
    )
    if not ranking.positives + ranking.negatives:
        return say(ax, "No rows have been counted.")
    weights = _histogram(ranking, edges := _edges([ranking]))
    named = (
        zip(("Negatives", "Positives"), weights, strict=True) if has_labels else [(None, weights.sum(axis=0))]
    )
    for name, own in named:
        if own.any():
            ax.stairs(own / own.sum(), edges, fill=True, alpha=0.55, label=caption(label, name))
    legend(ax)
    return ax


def shift(reference: Any, current: Any, ax: Any) -> Any:
    """The scores of two plain accumulators, whatever their labels."""
    ax = axes(ax, title="Scores", xlabel="Score", ylabel="Share of the rows")
    edges = _edges(rankings := [ranking_of(reference), ranking_of(current)])
    for name, ranking in zip(("Reference", "Now"), rankings, strict=True):
        if (own := _histogram(ranking, edges).sum(axis=0)).any():
            ax.stairs(own / own.sum(), edges, fill=True, alpha=0.55, label=name)
    legend(ax)
    return ax


def _edges(rankings: list[Ranking]) -> Floats:
    low, high = np.inf, -np.inf
    for page in (page for ranking in rankings for page in ranking.blocks()):
        ends = np.concatenate([page.lowest, page.highest])
        ends = ends[np.abs(ends) < _DRAWABLE]
        low, high = ends.min(initial=low), ends.max(initial=high)
    if not high - low > 1e-12 * max(abs(low), abs(high)):
        middle = low if low <= high else 0.0
        low, high = middle - max(abs(middle), 1) / 20, middle + max(abs(middle), 1) / 20
    return np.linspace(low, high, _BARS + 1)


def _histogram(ranking: Ranking, edges: Floats) -> Floats:
    weights, low, high = np.zeros((2, _BARS)), edges[0], edges[-1]
    for page in ranking.blocks():
        middles = (page.lowest.clip(low, high) + page.highest.clip(low, high)) / 2
        weights += [np.histogram(middles, edges, weights=own)[0] for own in (page.negative, page.positive)]
    return weights
