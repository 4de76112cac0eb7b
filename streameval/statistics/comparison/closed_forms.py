"""The score intervals of independent, unweighted rows, which need no jackknife."""

from collections.abc import Iterable
from typing import Any

from streameval.core.evaluator import read
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import computes_as_ours
from streameval.evaluators.summarized import Summarized
from streameval.formulas.intervals import wilson
from streameval.registry.metrics import Binomial, Variance, describe
from streameval.report import Report, with_intervals
from streameval.summaries.base import Summaries
from streameval.summaries.ranked import Ranked


def has_closed_form(plain: Any, report: Report, key: str) -> bool:
    """For unweighted rows."""
    if not isinstance(task_of(plain), Summarized) or not computes_as_ours(plain) or key not in report:
        return False
    variance = describe(key).variance
    if isinstance(variance, Binomial):
        return variance.is_of_all_rows or "tp" in report
    return variance is Variance.DELONG


def trials_of(report: Report, key: str) -> float:
    """Return the denominator of a binomial metric, which is the weight of the rows that it is a share of."""
    cells = describe(key).variance
    assert isinstance(cells, Binomial)
    return (
        report["weight"] if cells.is_of_all_rows else sum(report[cell] for cell in cells.hits + cells.misses)
    )


def closed_interval(state: Summaries, report: Report, key: str, level: float) -> tuple[float, float]:
    """Return the interval of a key that has a closed form."""
    if describe(key).variance is Variance.DELONG:
        return state[Ranked].auc_interval(level)  # type: ignore[type-abstract]
    trials = trials_of(report, key)
    hits = round(trials * report[key]) if trials else 0
    return wilson(hits, trials - hits, level)


def with_closed_intervals(plain: Any, report: Report, keys: Iterable[str] | None = None) -> Report:
    """The accumulator's report, with those 95% intervals that it can have."""
    keys = [key for key in (report if keys is None else keys) if has_closed_form(plain, report, key)]
    if not keys or (state := read(plain)).weighted:
        return report
    return with_intervals(report, {key: closed_interval(state, report, key, 0.95) for key in keys}, 0.95)
