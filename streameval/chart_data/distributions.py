"""Histograms of scores, the distribution of errors, and the calibration curve."""

from typing import Any, NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.chart_data.sources import MAX_DRAWABLE, TWO_CLASS_EVALUATORS, evaluator_for_chart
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
from streameval.summaries.measurements import MeasurementBins

_BARS = 40
_LOG_SCALE_RATIO = 30  # A tail that reaches this many times the median is drawn on a log scale.


class CalibrationPoints(NamedTuple):
    """How often the outcome came against its probability, in each bin that holds rows."""

    predicted: Floats
    observed: Floats
    weight: Floats
    axis_titles: tuple[str, str]


def calibration_points(accumulator: Accumulator, bins: int, strategy: str) -> CalibrationPoints:
    """Return the calibration curve. `bins` and `strategy` are those of `calibration_curve`."""
    kinds = BinaryEvaluator, MulticlassEvaluator, MultilabelEvaluator
    wanted = "a BinaryEvaluator, a MulticlassEvaluator or a MultilabelEvaluator"
    evaluator = evaluator_for_chart(accumulator, kinds, wanted)
    observed, predicted, weight = evaluator.calibration_curve(bins=bins, strategy=strategy)
    titles = "Predicted probability", "Share of positives"
    if isinstance(evaluator, MulticlassEvaluator):
        titles = "Confidence in the predicted class", "Share that was right"
    return CalibrationPoints(predicted, observed, weight, titles)


class Histograms(NamedTuple):
    """Histograms on the same bars. Each sums to 1, and one that would have no rows is left out."""

    edges: Floats
    shares: dict[str | None, Floats]  # By the name in the legend.
    share_title: str


def score_histograms(accumulator: Accumulator) -> Histograms:
    """Return the histogram of each class's scores, or of a `ScoreDistribution`. End bars take infinities."""
    kinds = (*TWO_CLASS_EVALUATORS, ScoreDistribution)
    evaluator = evaluator_for_chart(accumulator, kinds, "a BinaryEvaluator or a ScoreDistribution")
    ranking = ranked_blocks_of(evaluator)
    edges = _bar_edges([ranking])
    negatives, positives = _histogram(ranking, edges)
    if isinstance(evaluator, ScoreDistribution):
        return Histograms(edges, _shares({None: negatives + positives}), "Share of the rows")
    return Histograms(edges, _shares({"Negatives": negatives, "Positives": positives}), "Share of the class")


def shift_histograms(reference: Any, current: Any) -> Histograms:
    """Return the histograms of a reference's evaluator and of the current one, whatever the labels."""
    rankings = [ranked_blocks_of(reference), ranked_blocks_of(current)]
    edges = _bar_edges(rankings)
    before, after = (_histogram(ranking, edges).sum(axis=0) for ranking in rankings)
    return Histograms(edges, _shares({"Reference": before, "Now": after}), "Share of the rows")


class CumulativeShares(NamedTuple):
    """The share of the rows up to each value. Both arrays are empty if there are no rows."""

    subject: str  # What the values are.
    values: Floats
    shares: Floats
    log_scale_from: float | None  # If a long tail calls for a log scale, the value at which that begins.


def cumulative_shares(accumulator: Accumulator, max_steps: int) -> CumulativeShares:
    """Return the distribution of a regression's absolute errors, or of the values of a `Mean`."""
    evaluator = evaluator_for_chart(
        accumulator, (RegressionEvaluator, Mean), "a RegressionEvaluator or a Mean"
    )
    subject = "Score" if isinstance(evaluator, Mean) else "Absolute error"
    if not (bins := read_state(evaluator)[MeasurementBins]).bin_count:
        return CumulativeShares(subject, np.empty(0), np.empty(0), None)
    distribution = bins.distributions()[-1]
    shares = distribution.below[1:] / distribution.weight
    steps = np.unique(shares.searchsorted(np.linspace(0, 1, max_steps)))
    values = np.append(distribution.lowest[0], distribution.highest[steps])
    median, log_scale_from = distribution.median().value, None
    if values[0] >= 0 and values[-1] > _LOG_SCALE_RATIO * median > 0:
        log_scale_from = float(10 ** np.floor(np.log10(max(median, values[-1] / 1e12))))
    return CumulativeShares(subject, values, np.append(0, shares[steps]), log_scale_from)


def _shares(weights: dict[str | None, Floats]) -> dict[str | None, Floats]:
    return {name: bars / bars.sum() for name, bars in weights.items() if bars.any()}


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
