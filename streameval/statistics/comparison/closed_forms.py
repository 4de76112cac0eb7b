"""Intervals that need no jackknife: Wilson's for a rate, Student's for a mean, and one for the AUC."""

import math
from collections.abc import Iterable
from typing import cast

from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator, read_state
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import has_built_in_compute
from streameval.evaluators.summary_task import SummaryTask
from streameval.formulas.intervals import wilson_interval
from streameval.registry.metrics import Binomial, describe
from streameval.report import Report, with_intervals
from streameval.statistics.comparison.jackknife import Interval, StandardError, uses_delong, uses_student
from streameval.summaries.base import Summaries
from streameval.summaries.measurements import MeasurementBins, Moments
from streameval.summaries.score_summary import ScoreSummary

_DEFAULT_LEVEL = 0.95


def has_closed_form(evaluator: Accumulator, report: Report, key: str) -> bool:
    """Return whether a key of the evaluator's report has a closed-form interval on unweighted rows."""
    is_built_in = isinstance(task_of(evaluator), SummaryTask) and has_built_in_compute(evaluator)
    if not is_built_in or key not in report:
        return False
    variance = describe(key).variance
    if isinstance(variance, Binomial):
        return variance.is_of_all_rows or "tp" in report
    if uses_student(key):
        empty = task_of(evaluator).empty
        return Moments in empty and key in empty[Moments].columns
    return uses_delong(key)


def binomial_trials(report: Report, key: str) -> float:
    """Return the denominator of a binomial metric, which is the weight of the rows that it is a share of."""
    rate = describe(key).variance
    if not isinstance(rate, Binomial) or rate.is_of_all_rows:  # The mean of 0s and 1s is a share of all rows.
        return report["weight"]
    return sum(report[cell] for cell in rate.hits + rate.misses)


def closed_form_interval(state: Summaries, report: Report, key: str, level: float) -> Interval:
    """Return the confidence interval of a key for which `has_closed_form` is true."""
    if uses_delong(key):
        return state[ScoreSummary].auc_interval(level)  # type: ignore[type-abstract]
    if uses_student(key):
        return _interval_of_mean(state, report[key], key, level)
    trials = binomial_trials(report, key)
    hits = round(trials * report[key]) if trials else 0
    return wilson_interval(hits, trials - hits, level)


def sample_variance(state: Summaries, key: str) -> float:
    """Return the unbiased variance of the unweighted rows whose mean is this key, or nan for under two."""
    rows = state.weight
    return state[Moments].variance_of(key) * rows / (rows - 1) if rows > 1 else math.nan


def _interval_of_mean(state: Summaries, mean: float, key: str, level: float) -> Interval:
    """Return Student's interval, or Wilson's for scores of 0 and 1. Rows that are all equal give none."""
    variance, rows, bins = sample_variance(state, key), state.weight, state[MeasurementBins]
    if not variance > 0:
        return math.nan, math.nan
    if bins.column == key and bins.lowest.tolist() == bins.highest.tolist() == [0, 1]:
        misses, hits = bins.negative.tolist()
        return wilson_interval(hits, misses, level)
    margin = StandardError(math.sqrt(variance / rows), rows - 1).margin(1 - level)
    minimum, _ = describe(key).range
    if minimum == 0:  # Absolute errors are skewed, so their interval is truer on a log scale.
        factor = math.exp(min(margin / mean, 700))
        return mean / factor, mean * factor
    return mean - margin, mean + margin


def with_closed_intervals(
    evaluator: Accumulator, report: Report, keys: Iterable[str] | None = None
) -> Report:
    """Return the evaluator's report with a 95% interval for each of `keys` that has a closed form."""
    keys = [key for key in (report if keys is None else keys) if has_closed_form(evaluator, report, key)]
    if not keys:
        return report
    state = read_state(cast(Evaluator, evaluator))
    if state.weighted:
        return report
    intervals = {key: closed_form_interval(state, report, key, _DEFAULT_LEVEL) for key in keys}
    return with_intervals(report, intervals, _DEFAULT_LEVEL)
