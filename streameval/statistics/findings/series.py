"""A `Series` is one metric over time, in all rows and in each slice. Changes are sought in one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from streameval.core.table import StateTable
from streameval.formulas.contrasts import Contrast, SampleMetrics, Welch
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import Metric
from streameval.slicing.panes import WindowedTask
from streameval.slicing.timeline import ALL_ROWS, SliceTables
from streameval.statistics.findings.mix import AucMix, MeanMix, Mix
from streameval.statistics.findings.variance import DeLongEstimator, SliceMetrics, VarianceEstimator


@dataclass(frozen=True)
class Series(ABC):
    """One metric over time. Its methods take the ascending indexes of one or more panes that have rows."""

    task: WindowedTask  # It says when each pane begins.
    row_counts: Mapping[int, float]  # Of each pane that has rows, in order.

    @property
    @abstractmethod
    def metric(self) -> Metric:
        """What is measured."""

    @property
    @abstractmethod
    def requirement(self) -> str:
        """The sample size that a test takes, in words."""

    @abstractmethod
    def measure(self, panes: Sequence[int]) -> SliceMetrics:
        """Return the metric and its sampling variance in these panes together."""

    def measure_values(self, panes: Sequence[int]) -> SliceMetrics:
        """Like `measure`, for a caller that does not read the variances."""
        return self.measure(panes)

    def measure_periods(self, starts: Sequence[int], stop: int) -> Iterator[SliceMetrics]:
        """Measure the period from each of these descending panes up to `stop`. Each must add some rows."""
        return (self.measure(self.between(start, stop)) for start in starts)

    def value(self, key: SliceKey, panes: Sequence[int]) -> float:
        """Return the metric of one slice, or nan if its rows are too few."""
        return self.measure_values(panes).value(key)

    def contrast(self, observed: SampleMetrics, expected: SampleMetrics) -> Contrast:
        """Return the tests of `observed - expected`."""
        return Welch(observed, expected)

    def measure_reference(self, panes: Sequence[int]) -> Mix:
        """Like `measure`, but the result can also tell what another mix of slices would have given."""
        return MeanMix(self.measure(panes))

    def between(self, start: int, stop: int) -> list[int]:
        """Return the panes that have rows, from `start` up to `stop`."""
        return [index for index in self.row_counts if start <= index < stop]


@dataclass(frozen=True)
class StateSeries(Series):
    """A metric of a model, which is measured by merging the states of panes."""

    estimator: VarianceEstimator
    tables_of: Callable[[int], SliceTables]

    @property
    def metric(self) -> Metric:
        return self.estimator.metric

    @property
    def requirement(self) -> str:
        return self.estimator.requirement

    def measure(self, panes: Sequence[int]) -> SliceMetrics:
        return self.estimator.measure(self.estimator.merge([*map(self.tables_of, panes)]))

    def measure_values(self, panes: Sequence[int]) -> SliceMetrics:
        return self.estimator.measure_values([*map(self.tables_of, panes)])

    def measure_periods(self, starts: Sequence[int], stop: int) -> Iterator[SliceMetrics]:
        merged: list[SliceTables] = []
        for end, start in pairwise([stop, *starts]):
            merged = [self.estimator.merge([*map(self.tables_of, self.between(start, end)), *merged])]
            yield self.estimator.measure(merged[0])

    def value(self, key: SliceKey, panes: Sequence[int]) -> float:
        tables = [pane.overall if key == ALL_ROWS else pane.slices for pane in map(self.tables_of, panes)]
        # These panes hold only the one slice, in the place of all rows.
        task = self.tables_of(panes[0]).overall.task
        narrowed = [
            SliceTables(StateTable.of(task, list, {ALL_ROWS: table.state(key)}), StateTable(task, list))
            for table in tables
        ]
        return self.estimator.measure(self.estimator.merge(narrowed)).value(ALL_ROWS)

    def contrast(self, observed: SampleMetrics, expected: SampleMetrics) -> Contrast:
        return self.estimator.contrast(observed, expected)

    def measure_reference(self, panes: Sequence[int]) -> Mix:
        merged = self.estimator.merge([*map(self.tables_of, panes)])
        measured = self.estimator.measure(merged)
        is_ranked = isinstance(self.estimator, DeLongEstimator) and merged.slices.positions
        return AucMix.of(measured, merged) if is_ranked else MeanMix(measured)
