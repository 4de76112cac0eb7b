"""All that scores can tell before their labels come: their drift, and the estimate."""

import math
from contextlib import suppress
from typing import Any

from streameval.comparison.jackknife import testable_keys, varying_keys
from streameval.errors import InputError
from streameval.keys import ESTIMATED
from streameval.report import Report, with_intervals
from streameval.unlabelled.drift import drift
from streameval.unlabelled.estimate import estimated


def outlook(labelled: Any, reference: Any, current: Any, level: float | None) -> Report:
    """`labelled` has those of the reference's rows that have labels. Without it there is no estimate."""
    report, guess = drift(reference, current), None
    if labelled is None:
        return report
    with suppress(InputError):
        guess = estimated(labelled, current, level)
    if guess is None:
        keys = testable_keys(labelled.compute())
        guess = Report(
            dict.fromkeys(keys, math.nan), notes=["There is no estimate, since the reference lacks a class."]
        )
    report.update({ESTIMATED + key: guess[key] for key in varying_keys(guess)})
    intervals = {ESTIMATED + key: own for key, own in guess.intervals.items()}
    return with_intervals(report, intervals, level or 0.95, guess.notes)
