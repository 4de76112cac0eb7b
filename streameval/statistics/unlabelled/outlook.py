"""All that scores can tell before their labels come: their drift, and the estimate."""

import math
from contextlib import suppress
from typing import Any

from streameval.core.evaluator import read
from streameval.errors import InputError
from streameval.registry.metrics import ESTIMATED
from streameval.report import Report, with_intervals
from streameval.statistics.comparison.jackknife import testable_keys, varying_keys
from streameval.statistics.unlabelled.drift import drift
from streameval.statistics.unlabelled.estimate import estimated


def outlook(
    labelled: Any, reference: Any, current: Any, level: float | None, all_classes: Any = None
) -> Report:
    """Return the drift from `reference` to `current`, the rows of each, and the `estimated_` keys.

    `labelled` has those of the reference's rows that have labels. Without it there is no estimate. If it has
    many classes, `current` has the scores of one, and `all_classes` those of them all.
    """
    report, guess = drift(reference, current), None
    report["count"], report["reference_rows"] = read(current).count, read(reference).count
    if labelled is None:
        return report
    with suppress(InputError):
        guess = estimated(labelled, current if all_classes is None else all_classes, level)
    if guess is None:
        keys = testable_keys(labelled.compute())
        guess = Report(
            dict.fromkeys(keys, math.nan), notes=["There is no estimate, since the reference lacks a class."]
        )
    report.update({ESTIMATED + key: guess[key] for key in varying_keys(guess)})
    intervals = {ESTIMATED + key: own for key, own in guess.intervals.items()}
    return with_intervals(report, intervals, level or 0.95, guess.notes)
