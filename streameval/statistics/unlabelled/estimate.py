"""A classifier's metrics before its labels arrive, from what its scores meant in a reference."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator, engine_of, read
from streameval.core.notes import annotate
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.one_vs_rest import OneVsRest
from streameval.evaluators.scores import ranking_of
from streameval.formulas.blocks import Ranking
from streameval.inputs import settings
from streameval.report import Report, add_notes, as_count, joined, undefined_notes, with_intervals
from streameval.statistics.comparison.jackknife import FEW
from streameval.statistics.unlabelled.drift import both_scores, innermost
from streameval.statistics.unlabelled.expected import ScoreBins, expected_report
from streameval.summaries.class_report import class_notes
from streameval.summaries.per_class import TopClass

BLIND_SPOT = (
    "This estimate follows a shift in the inputs. It cannot see a change in what the labels mean or in the "
    "class balance, and a broken or rescaled model misleads it. Only labels show those."
)
MOST_WITH_INTERVALS = 100  # Classes, slices or windows. Each one's intervals take a hundred draws.
_SHARED_SETTINGS = ("threshold", "log_loss_eps", "at_fpr", "at_top", "beta")
_AREAS, _RATES = ("roc_auc", "average_precision"), ("precision", "recall", "f1")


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

    For many classes, both arguments are a `MulticlassEvaluator`, or both a `MultilabelEvaluator`. The labels
    in `scores` play no part, so any will do. The keys are the `_macro` means that each class's scores
    determine, and for a multiclass model also `accuracy` and `error_rate`.
    """
    return estimated(reference, scores, settings.level(level))


def estimated(reference: Accumulator, scores: Accumulator, level: float | None) -> Report:
    """Return `estimate`'s report. Without a level there are no intervals, which take most of the time."""
    labelled, current = innermost(reference), innermost(scores)
    if has_classes := isinstance(labelled, MulticlassEvaluator | MultilabelEvaluator):
        _require_same_classes(labelled, current)
        labelled, current = labelled.copy(), current.copy()  # Other threads may go on updating them.
    else:
        labelled, current = both_scores(reference=labelled, scores=current)
    is_weighted = read(labelled).weighted or read(current).weighted
    metrics = (_many_classes if has_classes else _two_classes)(
        labelled, current, None if is_weighted else level
    )
    report = joined(Report({"count": 0, "weight": 0}), metrics)
    report.update(count=read(current).count, weight=as_count(read(current).weight))
    reason = "no row is expected in a class or on a side of the threshold"
    undefined = undefined_notes(report, reason if read(labelled).weight else "the reference holds no rows")
    add_notes(report, [BLIND_SPOT, *undefined], first=True)
    if level is not None and is_weighted:
        report.notes.append("There are no intervals, since the rows are weighted.")
    return annotate(report, engine_of(labelled).notes)


def _two_classes(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    if isinstance(labelled, ScoreDistribution):
        raise InputError("reference is a ScoreDistribution, which has no labels.\nPass a BinaryEvaluator.")
    known, unknown = _bins(labelled, ranking_of(labelled), ranking_of(current))
    if not known.rarest:
        raise InputError(
            "reference does not hold both classes.\n"
            "Pass one with positives and negatives. Of a Windowed, pass between(start, end)."
        )
    report = expected_report(_like(labelled, current), known, unknown, level)
    report.notes += _range_notes(known, unknown)
    if report.intervals and known.rarest < FEW:
        report.notes.append(f"There are no intervals, since the reference has under {FEW} rows of one class.")
    return report


def _bins(labelled: Evaluator, known: Ranking, unknown: Ranking) -> tuple[ScoreBins, ScoreBins]:
    """Return the bins of both sides. The reference's count rows, since the fit asks what chance explains."""
    state = read(labelled)
    return ScoreBins.of(known, state.count / (state.weight or 1)), ScoreBins.of(unknown)


def _like(labelled: Evaluator, current: Evaluator) -> BinaryEvaluator:
    task = engine_of(labelled).task
    shared = {own.name: getattr(task, own.name) for own in fields(task) if own.name in _SHARED_SETTINGS}
    # Losses need both sides to vouch for the scores' range.
    is_agreed = task.reader.score_type == engine_of(current).task.reader.score_type
    return BinaryEvaluator(score_type=task.reader.score_type if is_agreed else "raw", **shared)


def _range_notes(known: ScoreBins, unknown: ScoreBins) -> list[str]:
    if (share := unknown.share_beyond(known)) <= 0.02:
        return []
    return [f"{share:.0%} of the scores lie beyond the reference's, where it can only guess."]


def _require_same_classes(labelled: Evaluator, current: Any) -> None:
    task: OneVsRest = engine_of(labelled).task
    other: Any = engine_of(current).task if isinstance(current, Evaluator) else None
    kind = type(labelled).__name__
    if type(other) is not type(task) or (other.reader.known, other.score_type) != (
        task.reader.known,
        task.score_type,
    ):
        raise InputError(
            f"reference is a {kind}, so scores must be one too, with the same classes and score_type.\n"
            "Create one, and update it with the scores and any labels, such as the predicted ones."
        )
    task.require_curves()
    other.require_curves()


def _many_classes(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    has_accuracy = isinstance(labelled, MulticlassEvaluator)
    accuracy = _accuracy(labelled, current, level) if has_accuracy else Report()
    report = joined(accuracy, _macro_means(labelled, current, level))
    if any(math.isnan(low) and not math.isnan(report[key]) for key, (low, _) in report.intervals.items()):
        report.notes.append(
            f"Some keys have no interval, which takes {FEW} reference rows of each class, or {FEW} mistakes."
        )
    return report


def _accuracy(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    """Estimate the share of right predictions, from how often each confidence was right in the reference."""
    states = read(labelled), read(current)
    if any(TopClass not in state or TopClass.name in state.lacking for state in states):
        return Report(notes=["Accuracy has no estimate, since that takes the predicted class's probability."])
    rankings = (state[TopClass].of_class(0).ranking(every_threshold=True) for state in states)
    known, unknown = _bins(labelled, *rankings)
    if not known.scores.size:
        return Report({"accuracy": math.nan, "error_rate": math.nan})
    right = expected_report(BinaryEvaluator(score_type="raw"), known, unknown, level)
    accuracy = right["prevalence"]
    report = Report({"accuracy": accuracy, "error_rate": 1 - accuracy}, notes=_range_notes(known, unknown))
    if level is None or not right.intervals:
        return report
    low, high = right.intervals["prevalence"]
    return with_intervals(report, {"accuracy": (low, high), "error_rate": (1 - high, 1 - low)}, level)


def _macro_means(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    """Estimate each class against the rest, and average over the classes that the reference has."""
    task, states = engine_of(labelled).task, (read(labelled), read(current))
    # A multiclass model predicts by comparing a row's scores, so one class's scores do not give its rates.
    threshold = task.threshold if isinstance(labelled, MultilabelEvaluator) else None
    thresholds = threshold if isinstance(threshold, list) else [threshold] * task.width
    level = level if task.averaged.sum() <= MOST_WITH_INTERVALS else None
    reports, is_left_out = [], np.zeros(task.width, bool)
    for number in np.flatnonzero(task.averaged).tolist():
        known, unknown = _bins(labelled, *(task.ranking(state, task.names[number]) for state in states))
        if known.rarest:
            template = BinaryEvaluator(score_type="raw", threshold=thresholds[number])
            reports.append(expected_report(template, known, unknown, level))
        else:
            is_left_out[number] = True
    values, intervals = {}, {}
    for key in _AREAS if threshold is None else (*_RATES, *_AREAS):
        # As in the evaluators, an undefined rate counts as 0, and an undefined area is left out.
        counted = [report for report in reports if not math.isnan(report["f1" if key in _RATES else key])]
        values[f"{key}_macro"] = _mean([np.nan_to_num(report[key]) for report in counted])
        if counted and counted[0].intervals:
            # The mean of the ends allows for any correlation between the classes.
            lows, highs = zip(*(report.intervals[key] for report in counted), strict=True)
            intervals[f"{key}_macro"] = _mean(lows), _mean(highs)
    remark = "Left out of the estimated averages, since the reference has no positives or no negatives"
    means = Report(values, notes=class_notes({remark: is_left_out}, task.names))
    return means if level is None else with_intervals(means, intervals, level)


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else math.nan
