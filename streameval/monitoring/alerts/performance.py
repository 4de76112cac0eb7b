"""Tests a metric for changes while labels are still coming.

The labels that come first are seldom a fair sample. So recent windows are compared with the reference at the
same *label age*: on both sides, only the labels that came within that time count.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import TypeVar

import numpy as np

from streameval._text import printable
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs import times
from streameval.inputs.slices import SliceKey
from streameval.monitoring.alerts.evidence import Evidence, TestedSeries
from streameval.monitoring.alerts.label_delays import LabelDelays, reference_delays, usual_delays
from streameval.monitoring.alerts.options import AlertOptions
from streameval.monitoring.alerts.windows import GRACE, Windows, newest_label, newest_prediction
from streameval.monitoring.store import queries
from streameval.monitoring.store.reading import read_panes
from streameval.monitoring.store.schema import END_OF_TIME
from streameval.monitoring.store.settling import wait_ticks
from streameval.monitoring.store.states import merge_contents
from streameval.slicing.slices import SliceStates
from streameval.slicing.timeline import SliceTables, as_tables
from streameval.statistics.findings.changes import (
    nothing_later_error,
    require_testable_reference,
)
from streameval.statistics.findings.finding import Finding, Findings, worst_span
from streameval.statistics.findings.mix import Mix
from streameval.statistics.findings.search import Search, search, with_notes
from streameval.statistics.findings.series import StateSeries
from streameval.statistics.findings.significance import check_min_effect
from streameval.statistics.findings.variance import SliceMetrics, VarianceEstimator, estimator_for

T = TypeVar("T")
_MIN_LABEL_SHARE = 0.9  # Of its expected labels, which a window near an outage needs to be tested.
_BYTES_PER_SLICE = 200  # Roughly what one slice's metric takes in memory, with its key.


class TooSoonError(InputError):
    """The metric cannot be tested until more rows or labels have come."""


@dataclass(frozen=True)
class _LabelsAtAge:
    """The windows as they were when each prediction was `age` ticks old, or with None, as they are."""

    windows: Windows
    age: int | None

    def cached_value(
        self, name: object, indexes: Sequence[int], compute: Callable[[], T], nbytes_of: Callable[[T], int]
    ) -> T:
        """Return a value about some windows, which is computed again if their labels at this age change."""
        key, stamp = (name, self.age, indexes[0], indexes[-1]), self.windows.label_stamp(indexes, self.age)
        return self.windows.cached_value((*key, self.windows.reference), stamp, compute, nbytes_of)

    def tables_of(self, index: int) -> SliceTables:
        """Return a window's states by slice, with only the labels that it had at this age."""
        history = self.windows.history
        if self.age is None or self._has_no_later_label(index, self.age):
            state = history.contents(self.windows.panes[index]).labelled
        else:
            read = partial(self._read, index, self.age)
            key, stamp = (
                (self.age, index, self.windows.reference),
                self.windows.label_stamp([index], self.age),
            )
            state = self.windows.cached_value(
                key, stamp, read, history.layout.slices_task.nbytes, is_state=True
            )
        return as_tables(history.layout.inner, state)

    def _has_no_later_label(self, index: int, age: int) -> bool:
        """Return whether a window is still as it was at an age, so that its state can be shared."""
        history, panes = self.windows.history, self.windows.panes[index]

        def look() -> bool:
            return all(rows.has_only_labels_within(age) for rows in history.joined_rows(panes))

        # The first cache ignores later labels, so a "no" stays cheap. The second checks a "yes" after each.
        answers = (
            source.cached_value(("no later label", age), [index], look, lambda answer: 0)
            for source in (self, replace(self, age=None))
        )
        return all(answers)

    def _read(self, index: int, age: int) -> SliceStates:
        history, panes = self.windows.history, self.windows.panes[index]
        parts = read_panes(history.session, history.layout, panes, history.joined_rows(panes), label_age=age)
        return merge_contents(history.layout, parts).labelled

    def without_lost_labels(self, indexes: list[int], outages: Sequence[tuple[int, int]]) -> list[int]:
        """Leave out the windows whose labels an outage has lost, since those would pass for the default."""
        if not outages or (delays := usual_delays(self.windows)) is None:
            return indexes
        age, start_of = delays.longest if self.age is None else self.age, self.windows.task.grid.start

        def lacks_labels(index: int) -> bool:
            history, panes = self.windows.history, self.windows.panes[index]
            if not any(start < start_of(index + 1) + age and end > start_of(index) for start, end in outages):
                return False

            def count() -> int:
                return sum(rows.count_labelled(self.age) for rows in history.joined_rows(panes))

            expected = sum(pane.id_rows for pane in panes) * delays.labels_per_prediction(age)
            return self.cached_value("labels", [index], count, lambda count: 0) < _MIN_LABEL_SHARE * expected

        return [index for index in indexes if not lacks_labels(index)]


@dataclass(frozen=True)
class _CachedSeries(StateSeries):
    """A series that measures a window, or the reference, again only if it has changed."""

    source: _LabelsAtAge

    def measure_values(self, panes: Sequence[int]) -> SliceMetrics:
        compute = partial(super().measure_values, panes)
        return self.source.cached_value(self._name("values"), panes, compute, _nbytes_of_metrics)

    def measure_reference(self, panes: Sequence[int]) -> Mix:
        compute = partial(super().measure_reference, panes)
        return self.source.cached_value(
            self._name("reference"), panes, compute, lambda mix: 8 * _nbytes_of_metrics(mix.measured)
        )

    def value(self, key: SliceKey, panes: Sequence[int]) -> float:
        return self.source.cached_value(
            self._name(key), panes, partial(super().value, key, panes), lambda value: 0
        )

    def _name(self, name: object) -> object:
        return name, self.estimator.key, type(self.estimator)


def _nbytes_of_metrics(measured: SliceMetrics) -> int:
    return _BYTES_PER_SLICE * len(measured.positions)


def performance_evidence(
    windows: Windows, options: AlertOptions, now: int, outages: Sequence[tuple[int, int]]
) -> Evidence:
    """Test the settled windows with all their labels, and newer ones at a few label ages, as of `now`.

    `outages` are the spans of ticks in which labels were lost. It raises if nothing can be tested.
    """
    later = windows.later_windows
    if not windows.can_test(later):
        raise TooSoonError(*nothing_later_error(windows.reference_text, "with rows has closed").args)
    settled = [] if windows.any_provisional(windows.reference_windows) else windows.settled_windows
    last_settled = settled[-1] if settled else -END_OF_TIME
    delays = reference_delays(windows) if last_settled < later[-1] else None
    if delays is None and last_settled < later[-1]:
        settled = _with_all_their_labels(windows) or settled
    by_age: dict[int | None, list[int]] = {}
    for age, old_enough in _windows_by_age(windows, delays, now) if delays else ():
        # Otherwise it would repeat a test with fewer labels.
        if old_enough and old_enough[-1] > last_settled:
            by_age[age] = old_enough
    by_age[None] = settled
    tested = []
    for label_age, candidates in by_age.items():
        source = _LabelsAtAge(windows, label_age)
        if windows.can_test(indexes := source.without_lost_labels(candidates, outages)):
            tested.append(_search(source, options, indexes))
    if not tested:
        raise _too_young_error(windows, options, delays)
    require_testable_reference(tested[-1].series, tested[-1].search, windows.reference_text)
    return Evidence(tested, options.alpha)


def _with_all_their_labels(windows: Windows) -> list[int]:
    """Return the later windows up to the first provisional one in which a prediction lacks its label.

    No sample of labels can be unfair in those. Picking complete windows from beyond a gap would be unfair,
    since the windows with the most mistakes may be completed first. It returns none if the labels of the
    reference may have been corrected, since newer ones may then be waiting for their corrections.
    """

    def counts_of(index: int) -> Array:
        """Count a window's predictions, those of them that have a label, and the labels."""

        def count() -> Array:
            joined = windows.history.joined_rows(windows.panes[index])
            parts = [
                [len(rows.scores), len(np.unique(rows.label_rows)), len(rows.label_rows)] for rows in joined
            ]
            return np.asarray(np.sum([[0, 0, 0], *parts], axis=0))

        return _LabelsAtAge(windows, None).cached_value("counts", [index], count, lambda counts: 0)

    def is_complete(index: int) -> bool:
        return not windows.any_provisional([index]) or len({*counts_of(index).tolist()}) == 1

    reference, facts = windows.reference_windows, windows.history.session.facts
    # Compacting and replacing both erase the signs of a correction.
    if any(map(windows.has_lost_label_times, reference)) or "last_correction" in facts:
        return []
    _, labelled, labels = sum(map(counts_of, reference), np.zeros(3))
    if labels > labelled or not all(map(is_complete, reference)):
        return []
    return sorted({*takewhile(is_complete, windows.later_windows), *windows.settled_windows})


def _windows_by_age(windows: Windows, delays: LabelDelays, now: int) -> Iterator[tuple[int, list[int]]]:
    """Yield each label age with the later windows that the labels have passed by that much."""
    history, grid = windows.history, windows.task.grid
    labels_until = min(newest_label(history.session) or -END_OF_TIME, now) + round(GRACE * windows.length)
    with_rows = [index for index in windows.later_windows if not windows.has_lost_label_times(index)]
    for age in delays.ages(windows.length, wait_ticks(history.session, history.layout)):
        old_enough = [index for index in with_rows if grid.start(index) + age <= labels_until]
        if not old_enough:
            return
        end = grid.start(old_enough[-1] + 1) - 1
        # The last window's rows may have ended before it did.
        if end + age > labels_until and (newest_prediction(history, end) or end) + age > labels_until:
            old_enough.pop()
        yield age, old_enough


def _search(source: _LabelsAtAge, options: AlertOptions, later: list[int]) -> TestedSeries:
    windows, stop = source.windows, later[-1] + 1
    reference, first = windows.reference_windows, windows.first_tested(stop)

    def series_of(estimator: VarianceEstimator, tables_of: Callable[[int], SliceTables]) -> _CachedSeries:
        return _CachedSeries(
            windows.task, windows.row_counts(reference + later), estimator, tables_of, source
        )

    def compute() -> tuple[VarianceEstimator, Search]:
        # These are read several times, and may not all fit in the cache.
        held = {
            index: source.tables_of(index) for index in (*reference, *(one for one in later if one >= first))
        }
        estimator = estimator_for(windows.history.layout.inner, options.key, list(held.values()))
        series = series_of(estimator, lambda index: held.get(index) or source.tables_of(index))
        return estimator, search(
            series, reference, first, stop, check_min_effect(estimator.key, options.min_effect)
        )

    def nbytes_of(result: tuple[VarianceEstimator, Search]) -> int:
        return sum(4 * _nbytes_of_metrics(period.measured) for period in result[1].periods)

    name = "search", options.key, options.min_effect, first
    estimator, tested = source.cached_value(name, reference + later, compute, nbytes_of)
    age = END_OF_TIME if source.age is None else source.age
    return TestedSeries(
        series_of(estimator, source.tables_of), tested, age, partial(_with_caveat, source.age)
    )


def _with_caveat(age: int | None, finding: Finding) -> Finding:
    if age is None:
        return finding
    return replace(
        finding,
        _caveat=f"These rows are provisional, so both values count only the labels that came {_within(age)}.",
    )


def _within(age: int) -> str:
    return f"within {times.length_text(age / times.SECOND)}" if age else "at once"


def _too_young_error(windows: Windows, options: AlertOptions, delays: LabelDelays | None) -> InputError:
    key = printable(str(options.key or queries.default_key(windows.history.layout)))
    if delays is None:
        remedy = "Wait, or give the labels their times."
        if any(map(windows.has_lost_label_times, windows.reference_windows)):
            remedy = "Wait, or pass a reference whose rows were not compacted."
        return TooSoonError(
            f"No window after the reference has settled, and {key} cannot be tested sooner, since it is not "
            "known how long the reference's labels took.\n"
            f"{remedy} The health of the join says what settling waits for."
        )
    return TooSoonError(
        f"No window after the reference has had time for its labels, so {key} cannot be tested yet.\n"
        "Wait for more labels."
    )


def performance_findings(evidence: Evidence, windows: Windows, findings: list[Finding]) -> Findings:
    """Return the findings with notes on what could be seen, and on the windows that are still too young."""
    series, newest, age, _ = next((one for one in evidence.tested if one.search.tests), evidence.tested[0])
    untested = ""
    if too_young := [index for index in windows.later_windows if index >= newest.stop]:
        since = times.moment_text(windows.task.grid.start_datetime(too_young[0]))
        untested = f"The rows from {since} on were not tested, since their labels are still coming."
    findings = [_with_open_end(finding, windows) for finding in findings]
    # An all-clear must say itself how far it reaches.
    result = with_notes(findings, series, newest, evidence.significance, windows.reference_text, untested)
    if age != END_OF_TIME:
        result.notes.append(
            "The newest windows are provisional. They are compared with the reference on the labels that "
            f"came {_within(age)}."
        )
    if untested:
        result.notes.append(untested)
    return result


def _with_open_end(finding: Finding, windows: Windows) -> Finding:
    """Add a caveat if a drop's dates end only because the windows after them are waiting for labels."""
    last_end = windows.task.grid.start_datetime(windows.later_windows[-1] + 1)
    if finding.kind != "performance" or worst_span(finding)[1] != finding.end or finding.end == last_end:
        return finding
    caveat = f"{finding._caveat} It may not have ended, since later windows have fewer labels so far."
    return replace(finding, _caveat=caveat.strip())
