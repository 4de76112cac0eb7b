"""Joins `drift` and `estimate` into the one report that the command and the monitor show."""

import math
from typing import cast

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator, read_state
from streameval.errors import InputError
from streameval.registry.metrics import ESTIMATED
from streameval.report import Report, with_intervals
from streameval.statistics.comparison.jackknife import interval_keys, testable_keys
from streameval.statistics.unlabelled.drift import DEFAULT_BINS, drift_with_interval
from streameval.statistics.unlabelled.estimate import ONE_CLASS_MESSAGE, estimate_metrics


def drift_report(
    labelled: Accumulator | None,
    reference: Accumulator,
    current: Accumulator,
    level: float | None,
    all_classes: Accumulator | None = None,
) -> Report:
    """Return the drift from `reference` to `current`, the row count of each, and the `estimated_` keys.

    Args:
        labelled: The rows of the reference period that have labels. Without them there is no estimate.
        reference: The scores of the reference period. For a model of many classes, one score for each row.
        current: The scores to compare with those.
        level: The level of the estimate's intervals, or None for none. Only `psi` then has one, at 95%.
        all_classes: For a model of many classes, the current scores of every class.
    """
    report = drift_with_interval(reference, current, DEFAULT_BINS, level or 0.95)
    report["count"] = read_state(cast(Evaluator, current)).count
    report["reference_rows"] = read_state(cast(Evaluator, reference)).count
    if labelled is None:
        return report
    try:
        estimate = estimate_metrics(labelled, current if all_classes is None else all_classes, level)
    except InputError as error:
        if str(error) == ONE_CLASS_MESSAGE:
            note = "There is no estimate, since the reference lacks a class."
        else:
            note = "There is no estimate: " + str(error).partition("\n")[0]
        unknown = dict.fromkeys(testable_keys(labelled.compute()), math.nan)
        estimate = Report(unknown, notes=[note])
    report.update({ESTIMATED + key: estimate[key] for key in interval_keys(estimate)})
    intervals = {ESTIMATED + key: interval for key, interval in estimate.intervals.items()}
    return with_intervals(report, {**report.intervals, **intervals}, level or 0.95, estimate.notes)
