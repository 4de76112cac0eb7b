"""`Evidence`: the tests of one kind for one version of the model, which show both failure and recovery."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from streameval._cached import cached
from streameval.inputs.slices import SliceKey
from streameval.statistics.findings.finding import Finding, slice_of
from streameval.statistics.findings.search import Search, Significance, leading_findings
from streameval.statistics.findings.series import Series
from streameval.statistics.findings.significance import ScoredFinding

MIN_HEALTHY_WINDOWS = 2
_RECOVERY_Z = 2.0


class Symptom(NamedTuple):
    """What an incident remembers of its findings of one kind."""

    key: str
    slice: SliceKey
    age: int  # The youngest label age at which it has shown.
    change: float  # The largest that has been seen.
    until: str  # The end of the last window in which it showed, in ISO 8601.


class TestedSeries(NamedTuple):
    """A series with its tests."""

    series: Series
    search: Search
    age: int  # Only the labels that came within this many ticks count.
    reword: Callable[[Finding], Finding]  # This gives a finding its kind and its sentences.


@dataclass(frozen=True)
class Evidence:
    """Some searches, youngest label age first, that together have the false alarm rate `alpha`."""

    tested: Sequence[TestedSeries]
    alpha: float

    @cached
    def significance(self) -> Significance:
        return Significance([one.search for one in self.tested], self.alpha)

    @cached
    def _significant(self) -> list[tuple[ScoredFinding, TestedSeries]]:
        return [
            (scored, one)
            for one in self.tested
            for tests in one.search.tests
            for scored in self.significance.findings(tests)
        ]

    def findings(self, is_ignored: Callable[[Finding], bool] = lambda finding: False) -> list[Finding]:
        """Return one finding for each failure, strongest first."""
        return leading_findings(
            [
                (
                    scored._replace(finding=one.reword(replace(scored.finding, related=[]))),
                    one.series,
                    one.search,
                )
                for scored, one in self._significant
                if not is_ignored(scored.finding)
            ]
        )

    def youngest_age(self, key: SliceKey) -> int:
        """Return the youngest label age at which a slice with a finding has one."""
        return next(one.age for scored, one in self._significant if slice_of(scored.finding) == key)

    def healthy_since(self, symptom: Symptom) -> datetime | None:
        """Return the start of the latest windows, if they show that a symptom is gone.

        They are judged at the label age at which it showed, since younger labels may be blind to it.
        """
        of_metric = [one for one in self.tested if one.series.metric.key == symptom.key and one.search.tests]
        if not of_metric:
            return None
        one = next((one for one in of_metric if one.age >= symptom.age), of_metric[-1])
        series, search, until = one.series, one.search, datetime.fromisoformat(symptom.until)
        start_of = series.task.grid.start_datetime
        for start, likely, largest in _worsenings(search, symptom.slice):
            earlier = [pane for pane in series.between(start, search.stop) if start_of(pane) < until]
            if likely > symptom.change / 2 or (earlier and not self._were_corrected(symptom, one, earlier)):
                return None
            is_long_enough = len(series.between(start, search.stop)) >= MIN_HEALTHY_WINDOWS
            if is_long_enough and largest <= symptom.change / 3:
                return None if self._has_finding_since(symptom.slice, start_of(start)) else start_of(start)
        return None

    def _were_corrected(self, symptom: Symptom, one: TestedSeries, panes: Sequence[int]) -> bool:
        """Return whether windows in which a symptom showed now look fine, as after a correction."""
        if any(slice_of(scored.finding) == symptom.slice for scored, _ in self._significant):
            return False
        expected = one.search.in_reference.value(symptom.slice)
        return all(
            abs(one.series.value(symptom.slice, [pane]) - expected) <= symptom.change / 3 for pane in panes
        )

    def absent_since(self, key: SliceKey) -> datetime | None:
        """Return the start of the tested windows, if they have rows and none is in this slice."""
        series, search, _, _ = self.tested[0]
        if not search.tests or search.periods[-1].measured.rows(key):
            return None
        return series.task.grid.start_datetime(search.periods[-1].start)

    def _has_finding_since(self, key: SliceKey, time: datetime) -> bool:
        findings = (scored.finding for scored, _ in self._significant)
        return any(slice_of(found) == key and found.start and found.start >= time for found in findings)


def _worsenings(search: Search, key: SliceKey) -> Iterator[tuple[int, float, float]]:
    """Yield each period's start, and a slice's likely and largest worsening in it, past `min_effect`."""
    for start, _, tests in search.periods:
        if tests is not None and key in tests.slices:
            index = tests.slices.index(key)
            yield start, tests.largest_worsenings(0.0)[index], tests.largest_worsenings(_RECOVERY_Z)[index]
