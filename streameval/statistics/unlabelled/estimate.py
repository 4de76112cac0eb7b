"""`estimate` predicts a classifier's metrics before its labels come, from a labelled reference."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import cast

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator, engine_of, read_state
from streameval.core.notes import annotate
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.evaluators.multilabel import MultilabelEvaluator
from streameval.evaluators.one_vs_rest import OneVsRestTask
from streameval.evaluators.scores import ranked_blocks_of
from streameval.formulas.blocks import RankedBlocks
from streameval.inputs import settings
from streameval.report import Report, add_notes, as_count, combine_reports, undefined_notes, with_intervals
from streameval.statistics.comparison.jackknife import MIN_RELIABLE_ROWS
from streameval.statistics.unlabelled.drift import current_evaluator, score_snapshots
from streameval.statistics.unlabelled.expected_metrics import ScoreBins, expected_report
from streameval.summaries.class_report import class_notes
from streameval.summaries.per_class import ConfidenceScores

ESTIMATE_CAVEAT = (
    "This estimate follows a shift in the inputs. It cannot see a change in what the labels mean or in the "
    "class balance, and a broken or rescaled model misleads it. Only labels show those."
)
ONE_CLASS_MESSAGE = (
    "reference does not hold both classes.\n"
    "Pass one with positives and negatives. Of a Windowed, pass between(start, end)."
)
# With more classes, slices or windows than this, there are no intervals. Each takes a hundred simulations.
MAX_GROUPS_WITH_INTERVALS = 100
_MAX_SHARE_OUT_OF_RANGE = 0.02  # A note warns if more of the scores lie outside the reference's range.
_SHARED_SETTINGS = ("threshold", "log_loss_eps", "at_fpr", "at_top", "beta")
_AREAS, _RATES = ("roc_auc", "average_precision"), ("precision", "recall", "f1")


def estimate(reference: Accumulator, scores: Accumulator, *, level: float = 0.95) -> Report:
    """Return the metrics to expect of unlabelled `scores`, if each still means what it did in `reference`.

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
    return estimate_metrics(reference, scores, settings.level(level))


def estimate_metrics(reference: Accumulator, scores: Accumulator, level: float | None) -> Report:
    """Return `estimate`'s report. Without a level there are no intervals, which take most of the time."""
    reference, scores = current_evaluator(reference), current_evaluator(scores)
    labelled: Evaluator
    if isinstance(reference, MulticlassEvaluator | MultilabelEvaluator):
        _require_same_classes(reference, scores)
        # They are copied, since other threads may go on updating them.
        labelled, current = reference.copy(), cast(Evaluator, scores).copy()
        compute_metrics = _many_class_metrics
    else:
        labelled, current = score_snapshots(reference=reference, scores=scores)
        compute_metrics = _two_class_metrics
    is_weighted = read_state(labelled).weighted or read_state(current).weighted
    metrics = compute_metrics(labelled, current, None if is_weighted else level)
    report = combine_reports(Report({"count": 0, "weight": 0}), metrics)  # This puts those two keys first.
    report.update(count=read_state(current).count, weight=as_count(read_state(current).weight))
    reason = "no row is expected in a class or on a side of the threshold"
    if not read_state(labelled).weight:
        reason = "the reference holds no rows"
    add_notes(report, [ESTIMATE_CAVEAT, *undefined_notes(report, reason)], first=True)
    if level is not None and is_weighted:
        report.notes.append("There are no intervals, since the rows are weighted.")
    return annotate(report, engine_of(labelled).notes)


def _two_class_metrics(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    """Estimate the two-class metrics of the `current` scores, from the `labelled` reference."""
    if isinstance(labelled, ScoreDistribution):
        raise InputError("reference is a ScoreDistribution, which has no labels.\nPass a BinaryEvaluator.")
    reference_bins, current_bins = _score_bins(
        labelled, ranked_blocks_of(labelled), ranked_blocks_of(current)
    )
    if not reference_bins.minority_weight:
        raise InputError(ONE_CLASS_MESSAGE)
    report = expected_report(_binary_template(labelled, current), reference_bins, current_bins, level)
    report.notes += _out_of_range_notes(reference_bins, current_bins)
    if report.intervals and reference_bins.minority_weight < MIN_RELIABLE_ROWS:
        report.notes.append(
            f"There are no intervals, since the reference has under {MIN_RELIABLE_ROWS} rows of one class."
        )
    return report


def _score_bins(
    labelled: Evaluator, reference: RankedBlocks, current: RankedBlocks
) -> tuple[ScoreBins, ScoreBins]:
    """Return both rankings as bins. The reference's weights are scaled to row counts, which the fit tests."""
    state = read_state(labelled)
    return ScoreBins.of(reference).scaled(state.count, state.weight or 1), ScoreBins.of(current)


def _binary_template(labelled: Evaluator, current: Evaluator) -> BinaryEvaluator:
    """Return an empty `BinaryEvaluator` with the reference's threshold and its other metric settings."""
    task = engine_of(labelled).task
    names = [field.name for field in fields(task) if field.name in _SHARED_SETTINGS]
    shared = {name: getattr(task, name) for name in names}
    # Losses can be estimated only if both sides declare the same type of score.
    is_same_type = task.reader.score_type == engine_of(current).task.reader.score_type
    return BinaryEvaluator(score_type=task.reader.score_type if is_same_type else "raw", **shared)


def _out_of_range_notes(reference: ScoreBins, current: ScoreBins) -> list[str]:
    if (share := current.share_beyond(reference)) <= _MAX_SHARE_OUT_OF_RANGE:
        return []
    return [f"{share:.0%} of the scores lie beyond the reference's, where it can only guess."]


def _require_same_classes(labelled: Evaluator, current: object) -> None:
    task: OneVsRestTask = engine_of(labelled).task
    other = engine_of(current).task if isinstance(current, Evaluator) else None
    if (
        type(other) is not type(task)
        or other.reader.known_labels != task.reader.known_labels
        or other.score_type != task.score_type
    ):
        kind = type(labelled).__name__
        raise InputError(
            f"reference is a {kind}, so scores must be one too, with the same classes and score_type.\n"
            "Create one, and update it with the scores and any labels, such as the predicted ones."
        )
    task.require_curves()
    other.require_curves()


def _many_class_metrics(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    """Estimate the macro means of the `current` scores, and the accuracy of a multiclass model."""
    accuracy = _accuracy(labelled, current, level) if isinstance(labelled, MulticlassEvaluator) else Report()
    report = combine_reports(accuracy, _macro_means(labelled, current, level))
    if any(math.isnan(low) and not math.isnan(report[key]) for key, (low, _) in report.intervals.items()):
        report.notes.append(
            f"Some metrics have no interval, which takes {MIN_RELIABLE_ROWS} reference rows of each class, "
            f"or {MIN_RELIABLE_ROWS} mistakes."
        )
    return report


def _accuracy(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    """Estimate the share of right predictions, from how often each confidence was right in the reference."""
    states = read_state(labelled), read_state(current)
    if any(
        ConfidenceScores not in state or ConfidenceScores.name in state.missing_summaries for state in states
    ):
        return Report(notes=["Accuracy has no estimate, since that takes the predicted class's probability."])
    rankings = (state[ConfidenceScores].of_class(0).ranked_blocks(every_threshold=True) for state in states)
    reference_bins, current_bins = _score_bins(labelled, *rankings)
    if not reference_bins.scores.size:
        return Report({"accuracy": math.nan, "error_rate": math.nan})
    # In these bins a positive is a right prediction, so their prevalence is the accuracy.
    expected = expected_report(BinaryEvaluator(score_type="raw"), reference_bins, current_bins, level)
    accuracy, notes = expected["prevalence"], _out_of_range_notes(reference_bins, current_bins)
    report = Report({"accuracy": accuracy, "error_rate": 1 - accuracy}, notes=notes)
    if level is None or not expected.intervals:
        return report
    low, high = expected.intervals["prevalence"]
    return with_intervals(report, {"accuracy": (low, high), "error_rate": (1 - high, 1 - low)}, level)


def _macro_means(labelled: Evaluator, current: Evaluator, level: float | None) -> Report:
    """Estimate each class against the rest, and average over the classes that the reference has."""
    task, states = engine_of(labelled).task, (read_state(labelled), read_state(current))
    # A multiclass model predicts by comparing a row's scores, so one class's scores do not give its rates.
    threshold = task.threshold if isinstance(labelled, MultilabelEvaluator) else None
    thresholds = threshold if isinstance(threshold, list) else [threshold] * task.width
    if task.averaged.sum() > MAX_GROUPS_WITH_INTERVALS:
        level = None
    reports, is_left_out = [], np.zeros(task.width, bool)
    for column in np.flatnonzero(task.averaged).tolist():
        rankings = (task.ranked_blocks(state, task.names[column]) for state in states)
        reference_bins, current_bins = _score_bins(labelled, *rankings)
        if reference_bins.minority_weight:
            template = BinaryEvaluator(score_type="raw", threshold=thresholds[column])
            reports.append(expected_report(template, reference_bins, current_bins, level))
        else:
            is_left_out[column] = True
    values, intervals = {}, {}
    for key in _AREAS if threshold is None else (*_RATES, *_AREAS):
        # As in the evaluators, an undefined rate counts as 0, and an undefined area is left out.
        averaged = [report for report in reports if not math.isnan(report["f1" if key in _RATES else key])]
        values[f"{key}_macro"] = _mean([np.nan_to_num(report[key]) for report in averaged])
        if averaged and averaged[0].intervals:
            # The mean of the ends allows for any correlation between the classes.
            lows, highs = zip(*(report.intervals[key] for report in averaged), strict=True)
            intervals[f"{key}_macro"] = _mean(lows), _mean(highs)
    remark = "Left out of the estimated averages, since the reference has no positives or no negatives"
    means = Report(values, notes=class_notes({remark: is_left_out}, task.names))
    return means if level is None else with_intervals(means, intervals, level)


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else math.nan
