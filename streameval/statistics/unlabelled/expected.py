"""The two-class metrics to expect of binned scores, if each score means what it did in a reference."""

import math
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.core.evaluator import engine_of
from streameval.evaluators.binary import BinaryEvaluator
from streameval.formulas.blocks import Ranking
from streameval.formulas.isotonic import LARGEST
from streameval.formulas.ragged import is_first
from streameval.formulas.student import critical_value
from streameval.registry.metrics import describe
from streameval.report import Report, with_intervals
from streameval.slicing.sliced import Sliced
from streameval.statistics.comparison.jackknife import FEW, is_biased, varying_keys
from streameval.statistics.unlabelled.shares import find_falls, positive_shares

_DRAWS, _STEPS = 100, 200


class ScoreBins(NamedTuple):
    """The weight of the positives and of the negatives at each score."""

    scores: Floats  # Ascending.
    positive: Floats
    negative: Floats

    @classmethod
    def of(cls, ranking: Ranking, scale: float = 1) -> "ScoreBins":
        """Return the ranking's bins, with each weight multiplied by `scale`."""
        pages = [np.array(page, float) for page in ranking.blocks()]
        lowest, highest, positive, negative = np.hstack([np.zeros((4, 0)), *pages])[:, ::-1]
        middles = (lowest.clip(-LARGEST, LARGEST) + highest.clip(-LARGEST, LARGEST)) / 2
        return cls(middles, positive * scale, negative * scale)

    @property
    def rarest(self) -> float:
        """The weight of the smaller class."""
        return float(min(self.positive.sum(), self.negative.sum()))

    def share_beyond(self, reference: "ScoreBins") -> float:
        """Return the share of the weight that lies outside the range of the reference's scores."""
        weight = self.positive + self.negative
        outside = (self.scores < reference.scores[0]) | (self.scores > reference.scores[-1])
        return float(weight[outside].sum() / (weight.sum() or 1))

    def split_as(self, reference: "ScoreBins", falls: Floats) -> "ScoreBins":
        """Divide each bin's weight between the classes as the reference does at that score."""
        weight, shares = self.positive + self.negative, positive_shares(*reference, falls, at=self.scores)
        return ScoreBins(self.scores, weight * shares, weight * (1 - shares))

    def coarse(self, threshold: float | None, falls: Floats) -> "ScoreBins":
        """Merge the bins into a few hundred, which resolve both classes, the threshold and the falls."""
        mass = sum(side.cumsum() / (side.sum() or 1) for side in (self.positive, self.negative))
        stretch = falls.searchsorted(self.scores, "right")
        starts = is_first(np.floor(mass * _STEPS), stretch, self.scores >= (threshold or 0)).nonzero()[0]
        middles = (starts + np.append(starts[1:], len(self.scores)) - 1) // 2
        return ScoreBins(self.scores[middles], *(np.add.reduceat(side, starts) for side in self[1:]))

    def as_rows(self) -> tuple[Any, ...]:
        return np.repeat([1, 0], len(self.scores)), np.tile(self.scores, 2), np.concatenate(self[1:])


def expected_report(
    template: BinaryEvaluator, reference: ScoreBins, current: ScoreBins, level: float | None
) -> Report:
    """Return the template's metrics for the current scores, with intervals if a level is given.

    The intervals are nan if the reference has few rows of one class, where they would be too narrow.
    """
    falls = find_falls(*reference)
    (evaluator := template.fresh()).update(*(expected := current.split_as(reference, falls)).as_rows())
    report = Report({key: value for key, value in evaluator.compute().items() if not is_biased(key)})
    if level is None or not report["weight"]:
        return report
    if reference.rarest < FEW:
        return with_intervals(report, dict.fromkeys(varying_keys(report), (math.nan, math.nan)), level)
    threshold = engine_of(template).task.threshold
    draws = _drawn(template, reference.coarse(threshold, falls), expected.coarse(threshold, falls), falls)
    intervals = {key: _interval(report, key, draws, level) for key in varying_keys(report)}
    return with_intervals(report, intervals, level)


def _drawn(template: BinaryEvaluator, known: ScoreBins, current: ScoreBins, falls: Floats) -> list[Report]:
    """The estimate from these bins, then the results of labels drawn from resampled references."""
    random, rows = np.random.default_rng(0), np.rint(current.positive + current.negative).astype(np.int64)
    worlds = [current.split_as(known, falls)]
    while len(worlds) <= _DRAWS:
        positive, negative = random.poisson(np.array(known[1:])).astype(float)
        if (kept := positive + negative > 0).any():
            shares = positive_shares(
                known.scores[kept], positive[kept], negative[kept], falls, at=current.scores
            )
            hits = random.binomial(rows, shares).astype(float)
            worlds.append(ScoreBins(current.scores, hits, rows - hits))
    columns = map(np.concatenate, zip(*(own.as_rows() for own in worlds), strict=True))
    (sliced := Sliced(template)).update(*columns, by={"draw": np.arange(len(worlds)).repeat(2 * len(rows))})
    return list(sliced.compute().values())


def _interval(report: Report, key: str, draws: list[Report], level: float) -> tuple[float, float]:
    centre, *values = (own[key] for own in draws)
    if not np.isfinite([report[key], centre]).all() or np.isfinite(values).mean() < 0.9:
        return math.nan, math.nan
    # The fit flatters its own rows. The draws show by how much, and the interval reaches that much further.
    bias, margin = np.nanmean(values) - centre, np.nanstd(values) * critical_value(1 - level, _DRAWS - 1)
    least, most = describe(key).range
    low, high = report[key] - max(bias, 0) - margin, report[key] - min(bias, 0) + margin
    is_sure = margin < 1e-12  # As the selection rate is, which no label changes.
    return (report[key],) * 2 if is_sure else (max(float(low), least), min(float(high), most))
