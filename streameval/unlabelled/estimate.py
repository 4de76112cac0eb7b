"""A two-class model's metrics before its labels arrive, from what its scores meant in a reference."""

import math
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.comparison.jackknife import BIASED, FEW, range_of, varying_keys
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator, engine_of, read
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.scores import ranking_of
from streameval.formulas.isotonic import LARGEST, isotonic
from streameval.formulas.ragged import is_first
from streameval.formulas.student import critical_value
from streameval.inputs import settings
from streameval.report import Report, add_notes, as_count, undefined_notes, with_intervals
from streameval.slicing.sliced import Sliced
from streameval.unlabelled.drift import both_scores

BLIND_SPOT = (
    "This estimate follows a shift in the inputs. It cannot see a change in what the labels mean or in the "
    "class balance, and a broken or rescaled model misleads it. Only labels show those."
)
_DRAWS, _STEPS = 100, 200
_SHARED_SETTINGS = ("threshold", "log_loss_eps", "at_fpr", "at_top", "beta")


class _Bins(NamedTuple):
    scores: Floats  # Ascending.
    positive: Floats
    negative: Floats

    @classmethod
    def of(cls, evaluator: Evaluator) -> "_Bins":
        pages = [np.array(page, float) for page in ranking_of(evaluator).blocks()]
        lowest, highest, positive, negative = np.hstack([np.zeros((4, 0)), *pages])[:, ::-1]
        return cls((lowest.clip(-LARGEST, LARGEST) + highest.clip(-LARGEST, LARGEST)) / 2, positive, negative)

    def split_as(self, reference: "_Bins") -> "_Bins":
        weight, shares = self.positive + self.negative, isotonic(*reference)(self.scores)
        return _Bins(self.scores, weight * shares, weight * (1 - shares))

    def coarse(self, threshold: float | None) -> "_Bins":
        """A few hundred, which resolve both classes and the threshold."""
        mass = sum(own.cumsum() / (own.sum() or 1) for own in (self.positive, self.negative))
        starts = is_first(np.floor(mass * _STEPS), self.scores >= (threshold or 0)).nonzero()[0]
        middles = (starts + np.append(starts[1:], len(self.scores)) - 1) // 2
        return _Bins(self.scores[middles], *(np.add.reduceat(own, starts) for own in self[1:]))

    def as_rows(self) -> tuple[Any, ...]:
        return np.repeat([1, 0], len(self.scores)), np.tile(self.scores, 2), np.concatenate(self[1:])


def estimate(reference: Accumulator, scores: Accumulator, *, level: float = 0.95) -> Report:
    """The metrics to expect of unlabelled `scores`, if a score still means what it did in `reference`.

    `.intervals` allow for the reference's size, and for the chance in the labels to come. A `Sliced` stands
    for all its rows, and a `Windowed` for its last closed window.

    >>> reference, today = BinaryEvaluator(), ScoreDistribution()
    >>> reference.update([0, 0, 0, 1, 0, 1, 1, 1] * 100, ([0.2] * 4 + [0.8] * 4) * 100)
    >>> today.update([0.2, 0.8, 0.8, 0.8] * 100)
    >>> report = estimate(reference, today)
    >>> report["prevalence"], report["accuracy"]
    (0.625, 0.75)
    """
    return estimated(reference, scores, settings.level(level))


def estimated(reference: Accumulator, scores: Accumulator, level: float | None) -> Report:
    """Without a level there are no intervals, which take most of the time."""
    labelled, current = both_scores(reference=reference, scores=scores)
    if isinstance(labelled, ScoreDistribution):
        raise InputError("reference is a ScoreDistribution, which has no labels.\nPass a BinaryEvaluator.")
    known, unknown, template = _Bins.of(labelled), _Bins.of(current), _like(labelled, current)
    if not (known.positive.any() and known.negative.any()):
        raise InputError(
            "reference does not hold both classes.\n"
            "Pass one with positives and negatives. Of a Windowed, pass between(start, end)."
        )
    (pseudo := template.fresh()).update(*(expected := unknown.split_as(known)).as_rows())
    tallies = {"count": read(current).count, "weight": as_count(read(current).weight)}
    report = Report({key: own for key, own in pseudo.compute().items() if key not in BIASED} | tallies)
    add_notes(
        report,
        [BLIND_SPOT, *undefined_notes(report, "no row is expected in a class or on a side of the threshold")],
    )
    if not report["weight"]:
        return report
    outside = (unknown.scores < known.scores[0]) | (unknown.scores > known.scores[-1])
    if (share := (unknown.positive + unknown.negative)[outside].sum() / report["weight"]) > 0.02:
        report.notes.append(f"{share:.0%} of the scores lie beyond the reference's, where it can only guess.")
    if level is None:
        return report
    if read(labelled).weighted or read(current).weighted:
        report.notes.append("There are no intervals, since the rows are weighted.")
        return report
    if (rarest := min(known.positive.sum(), known.negative.sum())) < FEW:
        report.notes.append(
            f"The estimate is rough, since the reference has only {rarest:.0f} rows of one class."
        )
    threshold = engine_of(template).task.threshold
    draws = _drawn(template, known.coarse(threshold), expected.coarse(threshold))
    return with_intervals(
        report, {key: _interval(report, key, draws, level) for key in varying_keys(report)}, level
    )


def _like(labelled: Evaluator, current: Evaluator) -> BinaryEvaluator:
    task = engine_of(labelled).task
    shared = {own.name: getattr(task, own.name) for own in fields(task) if own.name in _SHARED_SETTINGS}
    # Losses need both sides to vouch for the scores' range.
    is_agreed = task.reader.score_type == engine_of(current).task.reader.score_type
    return BinaryEvaluator(score_type=task.reader.score_type if is_agreed else "raw", **shared)


def _drawn(template: BinaryEvaluator, known: _Bins, current: _Bins) -> list[Report]:
    """The estimate from these bins, then the results of labels drawn from resampled references."""
    random, rows = np.random.default_rng(0), np.rint(current.positive + current.negative).astype(np.int64)
    worlds = [current.split_as(known)]
    while len(worlds) <= _DRAWS:
        positive, negative = random.poisson(np.array(known[1:])).astype(float)
        if (kept := positive + negative > 0).any():
            shares = isotonic(known.scores[kept], positive[kept], negative[kept])(current.scores)
            hits = random.binomial(rows, shares).astype(float)
            worlds.append(_Bins(current.scores, hits, rows - hits))
    columns = map(np.concatenate, zip(*(own.as_rows() for own in worlds), strict=True))
    (sliced := Sliced(template)).update(*columns, by={"draw": np.arange(len(worlds)).repeat(2 * len(rows))})
    return list(sliced.compute().values())


def _interval(report: Report, key: str, draws: list[Report], level: float) -> tuple[float, float]:
    centre, *values = (own[key] for own in draws)
    if not np.isfinite([report[key], centre]).all() or np.isfinite(values).mean() < 0.9:
        return math.nan, math.nan
    # The fit flatters its own rows. The draws show by how much, and the interval reaches that much further.
    bias, margin = np.nanmean(values) - centre, np.nanstd(values) * critical_value(1 - level, _DRAWS - 1)
    least, most = range_of(key)
    low, high = report[key] - max(bias, 0) - margin, report[key] - min(bias, 0) + margin
    is_sure = margin < 1e-12  # As the selection rate is, which no label changes.
    return (report[key],) * 2 if is_sure else (max(float(low), least), min(float(high), most))
