"""Measures one metric and its sampling variance in all rows and in each slice, for findings to test."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from streameval._sentences import Advice, Sentence
from streameval._text import join_with_and, printable
from streameval._types import Array, Floats
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator
from streameval.core.spec import Spec
from streameval.core.table import Table, positions_of
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryTask
from streameval.evaluators.grouped_table import GroupedTable
from streameval.evaluators.scores import HistogramTask
from streameval.evaluators.two_class import TwoClassTask
from streameval.formulas.blocks import Blocks
from streameval.formulas.contrasts import Contrast, Newcombe, SampleMetrics, Welch
from streameval.formulas.curve_metrics import ROC_AUC
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import Metric, main_key, size_key
from streameval.report import as_report, first_report
from streameval.slicing.selection import overall_result
from streameval.slicing.timeline import ALL_ROWS, SliceTables
from streameval.statistics.comparison.closed_forms import binomial_trials, has_closed_form, sample_variance
from streameval.statistics.comparison.jackknife import testable_keys, uses_delong, uses_student
from streameval.statistics.comparison.replicates import single_model_replicates
from streameval.statistics.comparison.sample import JackknifeGroups, JackknifeSample, without_jackknife_groups
from streameval.statistics.findings.outliers import (
    can_have_outliers,
    with_capped_rows,
    without_outlying_groups,
)
from streameval.summaries.base import Summaries
from streameval.summaries.bins import Bins
from streameval.summaries.grouped_state import GroupedState
from streameval.summaries.measurements import Averages
from streameval.summaries.score_summary import ScoreSummary

MIN_SAMPLE_SIZE = 30  # A test takes this many rows, units, or rows of each class.
_USE_RESAMPLED = Advice(
    "template",
    "Put Resampled around the evaluator, inside any Sliced or Windowed.",
    "That takes --intervals, given to evaluate or to monitor init.",
)


class SliceMetrics(NamedTuple):
    """One metric and its variance in each slice that has rows. `ALL_ROWS` counts as a slice."""

    positions: dict[SliceKey, int]  # Each slice's index in `metrics`.
    metrics: SampleMetrics

    def testable_slices(self) -> list[SliceKey]:
        """Return the slices that have enough rows for a test."""
        has_value = (~np.isnan(self.metrics.value)).tolist()
        return [key for key, position in self.positions.items() if has_value[position]]

    def has_enough_rows(self, key: SliceKey) -> bool:
        """Return whether a slice is large enough for a test, though its metric may be undefined."""
        return bool(self.rows(key) and self.metrics.trials[self.positions[key]].min() >= MIN_SAMPLE_SIZE)

    def select(self, keys: Sequence[SliceKey]) -> SampleMetrics:
        """Return the metrics of these slices, in this order."""
        return self.metrics[np.array([self.positions[key] for key in keys], np.intp)]

    def value(self, key: SliceKey) -> float:
        """Return the metric of a slice, or nan if it has too few rows."""
        return float(self.metrics.value[self.positions[key]]) if key in self.positions else math.nan

    def rows(self, key: SliceKey) -> float:
        """Return the number of rows in a slice, which may have none."""
        return float(self.metrics.rows[self.positions[key]]) if key in self.positions else 0.0


@dataclass(frozen=True)
class VarianceEstimator(ABC):
    """A way to measure one metric with its variance, and the test that suits it. See `estimator_for`."""

    spec: Spec  # What each slice holds.
    key: str

    @property
    def metric(self) -> Metric:
        """The key's entry in the registry, with the direction that the evaluator gives it."""
        return self.spec.describe(self.key)

    @property
    @abstractmethod
    def requirement(self) -> str:
        """The sample size that a test takes, in words."""

    def contrast(self, observed: SampleMetrics, expected: SampleMetrics) -> Contrast:
        """Return the tests of `observed - expected`."""
        return Welch(observed, expected)

    def merge(self, panes: Sequence[SliceTables]) -> SliceTables:
        """Merge the states of some panes. The result may hold no more than `measure` needs."""
        tables_by_field = ([*map(self._trimmed, tables)] for tables in zip(*panes, strict=True))
        return SliceTables(*(first.merged(rest, within_limits=False) for first, *rest in tables_by_field))

    def measure(self, merged: SliceTables) -> SliceMetrics:
        """Return the metric and its variance in all rows and in each slice of what `merge` returned."""
        tables = [table for table in merged if table.positions]
        metrics = SampleMetrics.concatenate([part for table in tables for part in self._measure_table(table)])
        keys = enumerate(key for table in tables for key in table.positions)
        return SliceMetrics({key: position for position, key in keys if metrics.rows[position]}, metrics)

    def measure_values(self, panes: Sequence[SliceTables]) -> SliceMetrics:
        """Like `measure` of the merged panes, but with any variances, if that is quicker."""
        return self.measure(self.merge(panes))

    def _trimmed(self, table: Table) -> Table:
        """Return the table without what this estimator does not read, so that it merges more quickly."""
        return without_jackknife_groups(table)

    @abstractmethod
    def _measure_table(self, table: Table) -> list[SampleMetrics]:
        """Return the metrics of the table's slices in order, in one part or several."""


@dataclass(frozen=True)
class JackknifeEstimator(VarianceEstimator):
    """The jackknife variance from the groups of a `Resampled`, which suits any metric."""

    template: Evaluator  # An empty `Resampled` that fits `spec`.
    has_units: bool

    @property
    def _is_two_class(self) -> bool:
        return isinstance(task_of(self.spec.evaluator), TwoClassTask)

    @property
    def requirement(self) -> str:
        text = f"{MIN_SAMPLE_SIZE} {'units or queries' if self.has_units else 'rows'}"
        return f"{text}, with {MIN_SAMPLE_SIZE} rows of each class" if self._is_two_class else text

    def measure_values(self, panes: Sequence[SliceTables]) -> SliceMetrics:
        merged = self.merge([SliceTables(*map(without_jackknife_groups, pane)) for pane in panes])
        keys, values, rows = [], [], []
        for key, state in (item for table in merged for item in table.items()):
            report = as_report(accumulator_of(self.spec.evaluator, state).compute())
            if size := size_key(report):
                keys.append(key)
                values.append(report.get(self.key, math.nan))
                rows.append(report[size])
        trials, zeros = np.array(rows, float)[:, None], np.zeros((len(keys), 2))
        metrics = independent_metrics(np.array(values, float), trials[:, 0], zeros, trials, zeros[:, :1])
        return SliceMetrics(positions_of(keys), metrics)

    def _trimmed(self, table: Table) -> Table:
        return table

    def _measure_table(self, table: Table) -> list[SampleMetrics]:
        return [*map(self._measure_state, table.states())]

    def _measure_state(self, state: JackknifeSample) -> SampleMetrics:
        """Return one sample's metric and its jackknife variance. The value is nan if rows are too few."""
        task = cast(JackknifeGroups, task_of(self.template))
        # Two samples may share units though neither repeats one, so each unit must be in its usual group.
        state = task.group_kept_rows(state) if self.has_units else task.for_reading(state)
        replicates = single_model_replicates(self.template, state, {})
        report = replicates.report
        left_out = replicates.jackknife_values(self.key) if self.key in replicates.left_out else np.zeros(0)
        size = size_key(report)
        rows = report[size] if size else state.class_counts.total() or len(left_out)
        sample_sizes = [rows]
        if self.has_units:
            sample_sizes.append(len(state.lowest_unit_hashes))
        if self._is_two_class and task.schema.takes("y_true"):
            sample_sizes += [*state.class_counts.values(), 0][:2]  # A class that is absent has 0 rows.
        is_large = min(sample_sizes) >= MIN_SAMPLE_SIZE and self.key not in replicates.keys_with_too_few_rows
        value, group_errors = math.nan, np.zeros(task.groups)
        if is_large and len(left_out) > 1 and np.isfinite(left_out).all():
            value = report.get(self.key, math.nan)
            groups = list(state.groups[0].positions) if self.has_units else slice(len(left_out))
            group_errors[groups] = (left_out - left_out.mean()) * math.sqrt(1 - 1 / len(left_out))
        tables = state.groups if can_have_outliers(self.metric) and not math.isnan(value) else ()
        with np.errstate(over="ignore"):
            variance, degrees = [rows * (group_errors**2).sum()], [len(left_out) - 1]
            without_outliers = without_outlying_groups(
                self.template, tables, self.key, replicates.left_out.get(self.key, left_out), rows
            )
        trials = [rows if is_large else min(*sample_sizes, MIN_SAMPLE_SIZE - 1)]
        if not self.has_units:  # Then two samples have nothing in common, so they have no covariance.
            group_errors = np.zeros(0)
        columns = value, rows, replicates.binning_error(self.key), trials, variance, degrees, group_errors
        return SampleMetrics(*(np.array([column], float) for column in (*columns, without_outliers)))


class DeLongEstimator(VarianceEstimator):
    """DeLong's variance of the ROC AUC, for independent, unweighted rows."""

    @property
    def requirement(self) -> str:
        return f"{MIN_SAMPLE_SIZE} rows of each class"

    def _trimmed(self, table: Table) -> Table:
        if not isinstance(table, GroupedTable) or not isinstance(task := table.task, BinaryTask):
            return super()._trimmed(table)
        only_bins = [replace(state, parts=(state[Bins],), memo={}) for state in table.chunks]
        bins_task = HistogramTask(task.score_type, task.max_bins, task.adaptive)
        return replace(table, task=bins_task, chunks=only_bins)

    def _measure_table(self, table: Table) -> list[SampleMetrics]:
        return [*map(self._measure_groups, _grouped_states(table))]

    def _measure_groups(self, state: GroupedState) -> SampleMetrics:
        ranked = state[ScoreSummary].for_auc()  # type: ignore[type-abstract]
        value, low, high = ranked.estimates({self.key: ROC_AUC})[self.key]
        return independent_metrics(
            value,
            rows=state.counts.counted,
            binning_error=np.column_stack([value - low, high - value]),
            trials=ranked.class_weights,
            variance=ranked.placement_variances(),
        )


class BinomialEstimator(VarianceEstimator):
    """The binomial variance of a rate, such as recall, for independent, unweighted rows."""

    @property
    def requirement(self) -> str:
        return f"{MIN_SAMPLE_SIZE} rows in the denominator of {printable(self.key)}"

    def contrast(self, observed: SampleMetrics, expected: SampleMetrics) -> Contrast:
        return Newcombe(observed, expected)

    def _measure_table(self, table: Table) -> list[SampleMetrics]:
        reports = table.results(lambda state: accumulator_of(self.spec.evaluator, state).compute(), {})
        rate, rows, trials = np.array(
            [(report[self.key], report["count"], binomial_trials(report, self.key)) for report in reports],
            float,
        ).T
        binning_error, variance = np.zeros((len(rate), 2)), rate * (1 - rate)
        return [independent_metrics(rate, rows, binning_error, trials[:, None], variance[:, None])]


class StudentEstimator(VarianceEstimator):
    """The sample variance of a mean, such as the mean absolute error, for independent, unweighted rows."""

    @property
    def requirement(self) -> str:
        return f"{MIN_SAMPLE_SIZE} rows"

    def _measure_table(self, table: Table) -> list[SampleMetrics]:
        return [*map(self._measure_state, table.states())]

    def _measure_state(self, state: Summaries) -> SampleMetrics:
        mean, variance = state[Averages].means()[self.key], sample_variance(state, self.key)
        columns = mean, state.count, [0, 0], [state.weight], [variance]
        metrics = independent_metrics(*(np.array([column], float) for column in columns))
        return replace(metrics, without_outliers=with_capped_rows(state, self.key)[None])


def _grouped_states(table: Table) -> Iterator[GroupedState]:
    states = table.chunks if isinstance(table, GroupedTable) else map(GroupedState.of, table.states())
    return (state.summarized() for state in states)


def score_blocks(table: Table) -> Iterator[tuple[Array, Blocks]]:
    """Yield the blocks of scores in a table of two-class states, with the position of each one's slice."""
    stop = 0
    for state in _grouped_states(without_jackknife_groups(table)):
        ranking = state[ScoreSummary].likely_ranking(every_threshold=True)  # type: ignore[type-abstract]
        stop += len(state)
        for blocks in ranking.blocks():
            sizes = [len(blocks.lowest)] if ranking.edges is None else np.diff(ranking.edges)
            yield np.repeat(stop - 1 - np.arange(len(state)), sizes), blocks  # The last group comes first.


def independent_metrics(
    value: Floats, rows: Array, binning_error: Floats, trials: Floats, variance: Floats
) -> SampleMetrics:
    """Return the metrics of samples of independent rows, with NaN for those that are too small to test."""
    value = np.where(trials.min(1) >= MIN_SAMPLE_SIZE, value, np.nan)
    degrees, no_group_errors = trials - 1, np.zeros((len(value), 0))
    return SampleMetrics(value, rows.astype(float), binning_error, trials, variance, degrees, no_group_errors)


def estimator_for(template: Accumulator, key: str | None, panes: Sequence[SliceTables]) -> VarianceEstimator:
    """Return the estimator of a key, by default the main one, that suits any merge of these panes.

    `template` is what each slice holds: an evaluator, or a `Resampled` around one.
    """
    spec = Spec.of(template)
    if spec.models:
        raise InputError(
            "Findings are about one model, and this holds a comparison.\nEvaluate that model by itself."
        )
    totals = [without_jackknife_groups(pane.overall).state(ALL_ROWS) for pane in panes]
    report = as_report(accumulator_of(spec.evaluator, totals[0]).compute())
    keys = testable_keys(report)
    if key is None and keys:
        key = main_key(keys)
    if key is None or key not in keys:
        choices = join_with_and(keys, 60) or "none here"
        raise settings.setting_error("key", key, f"a metric that can be tested: {choices}")
    has_units = spec.has_intervals and any(pane.overall.state(ALL_ROWS).has_units for pane in panes)
    is_closed_form = has_closed_form(spec.evaluator, report, key)
    if is_closed_form and not has_units and not any(total.weighted for total in totals):
        if uses_student(key):
            return StudentEstimator(spec, key)
        return DeLongEstimator(spec, key) if uses_delong(key) else BinomialEstimator(spec, key)
    if not spec.has_intervals:
        subject = f"A test of {printable(key)}{' on weighted rows' if is_closed_form else ''}"
        raise InputError(Sentence(f"{subject} needs a jackknife for its variance.\n", _USE_RESAMPLED))
    return JackknifeEstimator(spec, key, cast(Evaluator, template), has_units)


def keys_to_test(spec: Spec) -> list[str]:
    """Return the keys in which findings can be sought, or on which models can be compared."""
    empty = first_report(overall_result(spec.of_one_group().build()))
    return list(empty.intervals) if spec.models else testable_keys(empty)
