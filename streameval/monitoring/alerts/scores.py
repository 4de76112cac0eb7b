"""Tests whether the scores of all rows or of a slice have moved, or have become constant. It needs no labels.

Each score is replaced by its *rank*: the share of the reference's scores that are below it. So the tests suit
scores of any scale. Of a model with many classes, they take each row's highest score.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats
from streameval.core.table import positions_of
from streameval.inputs.slices import SliceKey, with_crossed_slices
from streameval.inputs.times import period_text
from streameval.monitoring.alerts.evidence import Evidence, TestedSeries
from streameval.monitoring.alerts.windows import Windows
from streameval.monitoring.store import queries, schema
from streameval.monitoring.store.joined_rows import in_chunks
from streameval.monitoring.store.panes import in_panes
from streameval.monitoring.store.states import IS_RECORD, load_states
from streameval.registry.metrics import Metric, Scale
from streameval.slicing.timeline import ALL_ROWS, as_tables
from streameval.statistics.findings.finding import (
    Finding,
    Trend,
    is_rise,
    slice_of,
    slice_titles,
    worst_span,
    worst_value,
)
from streameval.statistics.findings.mix import Mix
from streameval.statistics.findings.search import search
from streameval.statistics.findings.series import Series
from streameval.statistics.findings.variance import (
    MIN_SAMPLE_SIZE,
    SliceMetrics,
    independent_metrics,
    score_blocks,
)

# Ranks in the reference have a mean of 0.5, and a standard deviation of 0.29 if no scores are tied.
_MEAN = Metric("score_rank", "Mean rank", "The scores' mean rank.", None, Scale.SHARE, min_effect=0.1)
_SPREAD = Metric(
    "score_spread", "Spread", "The standard deviation of the ranks.", None, Scale.SHARE, min_effect=0.075
)
_VARIANCE_OF_SPREAD = 1 / 16  # Per row. Values between 0 and 1 cannot give more.
_QUANTILES = 200
_MAX_CHART_WINDOWS = 56
_MAX_UNLABELLED_SHARE = 0.1


class _Scores(NamedTuple):
    """Some scores with the number of rows that have each, and the slices of each."""

    values: Floats
    counts: Floats
    codes: Array
    slices: Sequence[Sequence[SliceKey]]  # For each code.


def _scores_in(windows: Windows, index: int) -> Iterator[_Scores]:
    """Yield the scores of a window, from its rows and from any states that hold them by slice."""
    session, layout, panes = windows.history.session, windows.history.layout, windows.panes[index]
    for rows in in_chunks(windows.history.joined_rows(panes)):
        values, column = rows.scores.reshape(len(rows.scores), -1).max(1), rows.slices
        is_kept = ~np.isnan(values)
        singles = [[(name, row.get(name)) for name in layout.by] for row in map(json.loads, column.values)]
        keys = [[ALL_ROWS, *(with_crossed_slices(row) if layout.cross else row)] for row in singles]
        yield _Scores(values[is_kept], np.ones(is_kept.sum()), column.codes[is_kept], keys)
    if not any(pane.state_count for pane in panes) or queries.default_key(layout) != "roc_auc":
        return
    for contents in load_states(session, layout, in_panes(session, schema.states, panes), IS_RECORD):
        report = queries.slice_evaluator(layout, contents.labelled.overall).compute()
        unlabelled = 0 if contents.unlabelled is None else contents.unlabelled.count
        # A state has only its labelled rows by slice, and those may be no fair sample.
        if report["weight"] == report["count"] and unlabelled <= _MAX_UNLABELLED_SHARE * contents.rows:
            for table in as_tables(layout.inner, contents.labelled):
                for codes, blocks in score_blocks(table):
                    yield _Scores(
                        blocks.lowest,
                        blocks.positive + blocks.negative,
                        codes,
                        [[key] for key in table.positions],
                    )


@dataclass(frozen=True)
class _Ranks:
    """The sums from which the mean and the spread of the ranks follow, in each window and slice."""

    windows: Windows

    @cached
    def _reference_stamp(self) -> object:
        return self.windows.prediction_stamp(self.windows.reference_windows)

    @cached
    def quantiles(self) -> Floats:
        """Evenly spaced quantiles of the reference's scores. There are none if its scores are not known."""
        key = "quantiles", self.windows.reference
        return self.windows.cached_value(key, self._reference_stamp, self._read_quantiles, lambda values: 0)

    def _read_quantiles(self) -> Floats:
        values, counts = [], []
        for index in self.windows.reference_windows:
            for scores in _scores_in(self.windows, index):
                is_overall = np.array([ALL_ROWS in keys for keys in scores.slices], bool)[scores.codes]
                if total := scores.counts[
                    is_overall
                ].sum():  # Only its quantiles are kept, to bound the memory.
                    values.append(_quantiles(scores.values[is_overall], scores.counts[is_overall]))
                    counts.append(np.full(_QUANTILES, total))
        return _quantiles(np.concatenate(values), np.concatenate(counts)) if values else np.zeros(0)

    def sums(self, index: int) -> tuple[list[SliceKey], Floats]:
        """Return a window's slices, and for each its rows and the sums of their ranks and squared ranks."""
        stamp = self._reference_stamp, self.windows.prediction_stamp([index])
        key, read = ("ranks", self.windows.reference, index), partial(self._read_sums, index)
        return self.windows.cached_value(key, stamp, read, lambda result: 8 * result[1].nbytes)

    def _read_sums(self, index: int) -> tuple[list[SliceKey], Floats]:
        sums: dict[SliceKey, Floats] = defaultdict(partial(np.zeros, 3))
        for values, counts, codes, slices in _scores_in(self.windows, index):
            ranks = (self.quantiles.searchsorted(values) + self.quantiles.searchsorted(values, "right")) / (
                2 * _QUANTILES
            )
            by_code = [np.bincount(codes, counts * ranks**power, len(slices)) for power in range(3)]
            for keys, row in zip(slices, np.column_stack(by_code), strict=True):
                for key in keys:
                    sums[key] += row
        return list(sums), np.reshape(list(sums.values()), (-1, 3))


def _quantiles(values: Floats, counts: Floats) -> Floats:
    order = values.argsort()
    cumulative = counts[order].cumsum()
    return np.asarray(
        values[order][cumulative.searchsorted((np.arange(_QUANTILES) + 0.5) / _QUANTILES * cumulative[-1])]
    )


def _statistic(metric: Metric, sums: Floats) -> Floats:
    mean = sums[:, 1] / sums[:, 0]
    return mean if metric is _MEAN else np.sqrt((sums[:, 2] / sums[:, 0] - mean**2).clip(0))


@dataclass(frozen=True)
class _RankMix(Mix):
    metric: Metric
    sums: Floats

    @property
    def _sums(self) -> Floats:
        return self.sums

    def _metric_of(self, sums: Floats) -> Floats:
        return _statistic(self.metric, sums)


@dataclass(frozen=True)
class _RankSeries(Series):
    """The mean or the spread of the ranks over time."""

    statistic: Metric
    ranks: _Ranks

    @property
    def metric(self) -> Metric:
        return self.statistic

    @property
    def requirement(self) -> str:
        return f"{MIN_SAMPLE_SIZE} rows"

    def measure(self, panes: Sequence[int]) -> SliceMetrics:
        return self.measure_reference(panes).measured

    def measure_reference(self, panes: Sequence[int]) -> Mix:
        parts = [*map(self.ranks.sums, panes)]
        positions = positions_of(dict.fromkeys(key for keys, _ in parts for key in keys))
        sums = np.zeros((len(positions), 3))
        for keys, of_window in parts:
            sums[[*map(positions.__getitem__, keys)]] += of_window
        with np.errstate(invalid="ignore"):  # Every row of a slice may have been skipped.
            value, spread = _statistic(self.metric, sums), _statistic(_SPREAD, sums)
        variance = spread**2 if self.metric is _MEAN else np.full(len(sums), _VARIANCE_OF_SPREAD)
        metrics = independent_metrics(
            value, sums[:, 0], np.zeros((len(sums), 2)), sums[:, :1], variance[:, None]
        )
        return _RankMix(SliceMetrics(positions, metrics), self.metric, sums)


def score_evidence(windows: Windows, alpha: float) -> Evidence:
    """Test the scores of the latest windows. There are no tests if the model's scores are not stored."""
    if not (windows.history.layout.takes_ids and windows.later_windows):
        return Evidence([], alpha)
    if not len(_Ranks(windows).quantiles):  # The reference was compacted, and its states lack the scores.
        windows = windows.rebased
    reference, later, ranks = windows.reference_windows, windows.later_windows, _Ranks(windows)
    if not (later and len(ranks.quantiles)):
        return Evidence([], alpha)
    stop, tested = later[-1] + 1, []
    first, stamp = windows.first_tested(stop), windows.prediction_stamp(reference + later)
    for metric in (_MEAN, _SPREAD):
        series = _RankSeries(windows.task, windows.row_counts(reference + later), metric, ranks)
        compute = partial(search, series, reference, first, stop, metric.min_effect)
        key = metric.key, windows.reference, first, stop
        found = windows.cached_value(
            key, stamp, compute, lambda found: 4000 * len(found.in_reference.positions)
        )
        tested.append(TestedSeries(series, found, 0, _worded))
    return Evidence(tested, alpha)


def with_trend(finding: Finding, evidence: Evidence) -> Finding:
    """Return a finding about the scores with its value in each of the latest windows, and its true dates."""
    series = next(one.series for one in evidence.tested if one.series.metric.key == finding.key)
    start_of, key = series.task.grid.start_datetime, slice_of(finding)
    indexes = list(series.row_counts)[-_MAX_CHART_WINDOWS:]
    values = [(start_of(index), start_of(index + 1), series.value(key, [index])) for index in indexes]
    title = "Mean rank of the scores" if finding.key == _MEAN.key else "Spread of the scores' ranks"
    return replace(_worded(finding), _trend=Trend(title, values))


def _worded(finding: Finding) -> Finding:
    start, end = worst_span(finding)
    assert start
    assert end
    place, when = slice_titles([slice_of(finding)])[0], period_text(start, end)
    values = f"is {worst_value(finding):.2f} {when}, against {finding.expected:.2f} in the reference"
    if finding.key == _MEAN.key:
        claim = (
            f"The scores moved {'up' if is_rise(finding) else 'down'} in {place}: their mean rank {values}."
        )
    else:
        change = (
            "spread out"
            if is_rise(finding)
            else "bunched up"
            if worst_value(finding) > 0.005
            else "became nearly or wholly constant"
        )
        claim = f"The scores {change} in {place}: the spread of their ranks {values}."
    caveat = "A score's rank is the share of the reference's scores that are below it."
    return replace(finding, kind="scores", _claim=claim, _caveat=caveat)
