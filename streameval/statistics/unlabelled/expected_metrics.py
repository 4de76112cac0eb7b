"""Computes the two-class metrics to expect of binned scores, if each means what it did in a reference."""

import math
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.core.evaluator import engine_of
from streameval.evaluators.binary import BinaryEvaluator
from streameval.formulas.blocks import RankedBlocks
from streameval.formulas.isotonic import MAX_KNOT_SCORE
from streameval.formulas.ragged import is_run_start
from streameval.formulas.significance import critical_value
from streameval.registry.metrics import describe
from streameval.report import Report, with_intervals
from streameval.slicing.sliced import Sliced
from streameval.statistics.comparison.jackknife import MIN_RELIABLE_ROWS, Interval, interval_keys, is_biased
from streameval.statistics.unlabelled.positive_shares import find_falls, positive_shares

_SIMULATIONS = 100
_COARSE_BINS_PER_CLASS = 200


class ScoreBins(NamedTuple):
    """The weight of the positives and of the negatives at each score."""

    scores: Floats  # Ascending.
    positive: Floats
    negative: Floats

    @classmethod
    def of(cls, ranking: RankedBlocks) -> "ScoreBins":
        blocks = [np.array(block, float) for block in ranking.blocks()]
        lowest, highest, positive, negative = np.hstack([np.zeros((4, 0)), *blocks])[:, ::-1]
        lowest, highest = np.clip([lowest, highest], -MAX_KNOT_SCORE, MAX_KNOT_SCORE)
        return cls((lowest + highest) / 2, positive, negative)

    def scaled(self, new_total: float, old_total: float) -> "ScoreBins":
        """Multiply every weight by `new_total / old_total`."""
        positive, negative, factor = self.positive, self.negative, new_total / old_total
        if math.isinf(factor):  # The weights are subnormal, so they must be divided first.
            positive, negative, factor = positive / old_total, negative / old_total, new_total
        return ScoreBins(self.scores, positive * factor, negative * factor)

    @property
    def minority_weight(self) -> float:
        """The weight of the smaller class."""
        return float(min(self.positive.sum(), self.negative.sum()))

    def share_beyond(self, reference: "ScoreBins") -> float:
        """Return the share of the weight that lies outside the range of the reference's scores."""
        weight = self.positive + self.negative
        outside = (self.scores < reference.scores[0]) | (self.scores > reference.scores[-1])
        return float(weight[outside].sum() / (weight.sum() or 1))

    def labelled_like(self, reference: "ScoreBins", falls: Floats) -> "ScoreBins":
        """Divide each bin's weight between the classes as the reference does at that score."""
        weight, shares = self.positive + self.negative, positive_shares(*reference, falls, at=self.scores)
        return ScoreBins(self.scores, weight * shares, weight * (1 - shares))

    def coarse(self, threshold: float | None, falls: Floats) -> "ScoreBins":
        """Merge the bins into a few hundred, which resolve both classes, the threshold and the falls."""
        classes = self.positive, self.negative
        cumulative_share = sum(weights.cumsum() / (weights.sum() or 1) for weights in classes)
        quantile = np.floor(cumulative_share * _COARSE_BINS_PER_CLASS)
        segment = falls.searchsorted(self.scores, "right")
        starts = is_run_start(quantile, segment, self.scores >= (threshold or 0)).nonzero()[0]
        middles = (starts + np.append(starts[1:], len(self.scores)) - 1) // 2
        return ScoreBins(self.scores[middles], *(np.add.reduceat(weights, starts) for weights in classes))

    def as_batch(self) -> tuple[Array, Floats, Floats]:
        """Return the labels, scores and weights of a positive and a negative row for each bin."""
        labels = np.repeat([1, 0], len(self.scores))
        return labels, np.tile(self.scores, 2), np.concatenate([self.positive, self.negative])


def expected_report(
    template: BinaryEvaluator, reference: ScoreBins, current: ScoreBins, level: float | None
) -> Report:
    """Return the template's metrics for the current scores, with intervals if a level is given.

    The intervals are nan if the reference has few rows of one class, where they would be too narrow.
    """
    falls = find_falls(*reference)
    expected, evaluator = current.labelled_like(reference, falls), template.fresh()
    evaluator.update(*expected.as_batch())
    report = Report({key: value for key, value in evaluator.compute().items() if not is_biased(key)})
    if level is None or not report["weight"]:
        return report
    if reference.minority_weight < MIN_RELIABLE_ROWS:
        return with_intervals(report, dict.fromkeys(interval_keys(report), (math.nan, math.nan)), level)
    threshold = engine_of(template).task.threshold
    coarse_estimate, *simulated = _simulate(
        template, reference.coarse(threshold, falls), expected.coarse(threshold, falls), falls
    )
    intervals = {
        key: _interval(key, report[key], coarse_estimate[key], [draw[key] for draw in simulated], level)
        for key in interval_keys(report)
    }
    return with_intervals(report, intervals, level)


def _simulate(
    template: BinaryEvaluator, reference: ScoreBins, current: ScoreBins, falls: Floats
) -> list[Report]:
    """Return the estimate from these bins, followed by the report of each simulation.

    A simulation resamples the reference (a Poisson bootstrap), fits it again, and draws the current labels.
    """
    random, rows = np.random.default_rng(0), np.rint(current.positive + current.negative).astype(np.int64)
    draws = [current.labelled_like(reference, falls)]
    while len(draws) <= _SIMULATIONS:
        positive, negative = random.poisson(np.array([reference.positive, reference.negative])).astype(float)
        if (has_rows := positive + negative > 0).any():
            resampled = reference.scores[has_rows], positive[has_rows], negative[has_rows]
            shares = positive_shares(*resampled, falls, at=current.scores)
            drawn_positives = random.binomial(rows, shares).astype(float)
            draws.append(ScoreBins(current.scores, drawn_positives, rows - drawn_positives))
    # As slices of one accumulator, all the draws are computed at once.
    batch = map(np.concatenate, zip(*(draw.as_batch() for draw in draws), strict=True))
    by_draw = Sliced(template)
    by_draw.update(*batch, by={"draw": np.arange(len(draws)).repeat(2 * len(rows))})
    return list(by_draw.compute().values())


def _interval(
    key: str, estimate: float, coarse_estimate: float, simulated: list[float], level: float
) -> Interval:
    """Return an interval around `estimate`, from how the simulated values lie around `coarse_estimate`."""
    if not np.isfinite([estimate, coarse_estimate]).all() or np.isfinite(simulated).mean() < 0.9:
        return math.nan, math.nan
    with np.errstate(over="ignore"):  # An infinite logit gives a loss too large to square.
        margin = np.nanstd(simulated) * critical_value(1 - level, _SIMULATIONS - 1)
    if margin < 1e-12:  # No label changes this metric. The selection rate is one such.
        return estimate, estimate
    # A fit flatters the rows that it was fitted to. The interval reaches further by the simulations' bias.
    bias = np.nanmean(simulated) - coarse_estimate
    low, high = estimate - max(bias, 0) - margin, estimate - min(bias, 0) + margin
    minimum, maximum = describe(key).range
    return max(float(low), minimum), min(float(high), maximum)
