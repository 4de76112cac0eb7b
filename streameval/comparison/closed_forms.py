"""The intervals that unweighted rows have without a `Resampled`: DeLong's and Wilson's."""

from collections.abc import Iterable
from typing import Any

from streameval.core.evaluator import read
from streameval.core.foreign import task_of
from streameval.core.wrapping import computes_as_ours
from streameval.evaluators.decisions import PROPORTIONS
from streameval.evaluators.summarized import Summarized
from streameval.formulas.intervals import delong, wilson
from streameval.keys import is_share_of_rows
from streameval.report import Report, with_intervals
from streameval.summaries.ranked import Ranked


def has_closed_form(plain: Any, report: Report, key: str) -> bool:
    """For unweighted rows."""
    if not isinstance(task_of(plain), Summarized) or not computes_as_ours(plain) or key not in report:
        return False
    return key == "roc_auc" or is_share_of_rows(key) or (key in PROPORTIONS and "tp" in report)


def trials_of(report: Report, key: str) -> float:
    """The rows that a rate is a share of."""
    if is_share_of_rows(key):
        return report["weight"]
    hits, misses = PROPORTIONS[key]
    return sum(report[("tn", "fp", "fn", "tp")[cell]] for cell in hits + misses)


def with_closed_intervals(plain: Any, report: Report, keys: Iterable[str] | None = None) -> Report:
    """The accumulator's report, with those 95% intervals that it can have."""
    keys = [key for key in (report if keys is None else keys) if has_closed_form(plain, report, key)]
    if not keys or (state := read(plain)).weighted:
        return report

    def interval(key: str) -> tuple[float, float]:
        if key == "roc_auc":
            return delong(state[Ranked].for_auc().ranking(every_threshold=False), 0.95)
        trials = trials_of(report, key)
        return (
            wilson(trials * report[key], trials * (1 - report[key]), 0.95) if trials else wilson(0, 0, 0.95)
        )

    return with_intervals(report, {key: interval(key) for key in keys}, 0.95)
