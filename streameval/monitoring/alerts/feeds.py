"""`Feeds` counts the predictions and the labels that have come, for the checks that need no metric.

All versions of the model share those checks, since they share their labels and may split their traffic.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import wraps
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import sqlalchemy as sa

from streameval._cached import cached
from streameval.inputs import times
from streameval.monitoring.alerts.evidence import MIN_HEALTHY_WINDOWS
from streameval.monitoring.alerts.ranges import Count, Verdict
from streameval.monitoring.alerts.windows import GRACE, Windows, newest_label, newest_prediction
from streameval.monitoring.store import schema
from streameval.monitoring.store.deliveries import Feed, usual_lag
from streameval.monitoring.store.panes import Pane, select_panes
from streameval.slicing.grid import PaneGrid
from streameval.statistics.findings.finding import Finding, Kind, Trend
from streameval.statistics.findings.variation import panes_per_day

T = TypeVar("T")
MIN_MISSING = 20  # Fewer rows than this may be missing by chance.
_PATIENCE = 1.25  # A feed may be silent for this many windows, or for this many of its usual gaps.
_RECENT = 56 * times.DAY
_MAX_WINDOWS = 20_000
_MAX_CHART_WINDOWS = 400
_LONG_WEEKEND = 4 * times.DAY


class FeedHealth(NamedTuple):
    """The outcome of one check. With no finding, it may still be too soon to call the feed healthy."""

    finding: Finding | None
    is_healthy: bool


UNKNOWN = FeedHealth(None, is_healthy=False)  # It opens no incident, and resolves none.


@dataclass(frozen=True)
class Feeds:
    """The predictions and the labels as of the tick `now`. Any version's `windows` will do."""

    windows: Windows
    now: int
    _answers: dict[object, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def pane_grid(self) -> PaneGrid:
        return self.windows.history.layout.grid

    @property
    def pane_length(self) -> int:
        return round(times.max_seconds(self.windows.history.layout.step) * times.SECOND)

    @cached
    def pane_range(self) -> tuple[int, int]:
        """The reference's first pane, and the pane that holds `now`."""
        reference_start = self.windows.task.grid.start(self.windows.reference[0])
        return self.pane_grid.index(reference_start), self.pane_grid.index(self.now)

    @cached
    def panes(self) -> list[Pane]:
        """The panes of all versions so far."""
        return select_panes(self.windows.history.session, schema.panes.c.pane <= self.pane_range[1])

    @cached
    def predictions_by_pane(self) -> dict[int, int]:
        counts = Counter[int]()
        for pane in self.panes:
            counts[pane.number] += pane.size
        return dict(sorted(counts.items()))

    @cached
    def labels_by_pane(self) -> dict[int, int]:
        """How many labels became known in each pane, from the reference on."""
        table = schema.label_counts
        query = sa.select(*table.c["pane", "labels"]).where(table.c.pane.between(*self.pane_range))
        return dict(map(tuple, self.windows.history.session.rows(query.order_by(table.c.pane))))

    @cached
    def newest_prediction(self) -> int | None:
        return newest_prediction(self.windows.history, self.now, of_any_version=True)

    @cached
    def newest_label(self) -> int | None:
        newest = newest_label(self.windows.history.session, self.pane_range[1])
        return None if newest is None else min(newest, self.now)

    def by_window(self, by_pane: Mapping[int, int]) -> Counter[int]:
        """Add up the counts of panes into those of windows."""
        counts = Counter[int]()
        for pane, count in by_pane.items():
            counts[self.windows.task.grid.index(self.pane_grid.start(pane))] += count
        return counts

    def trend(self, title: str, by_window: Mapping[int, int]) -> Trend:
        """Return the counts of the closed windows from the reference on, with 0 for those that have none.

        Of a long silence it has only the beginning, so that the counts before it stay in sight.
        """
        start_of, first = self.windows.task.grid.start_datetime, self.windows.reference[0]
        stop = min(self.windows.stop, max(by_window, default=first) + _MAX_CHART_WINDOWS // 4)
        indexes = range(max(first, stop - _MAX_CHART_WINDOWS), stop)
        return Trend(title, [(start_of(one), start_of(one + 1), by_window.get(one, 0)) for one in indexes])

    def feed_trend(self, feed: Feed) -> Trend:
        """Return how many predictions were made, or how many labels became known, in each window."""
        by_pane = self.predictions_by_pane if feed == "predictions" else self.labels_by_pane
        return self.trend(feed.capitalize(), self.by_window(by_pane))

    def windows_until(self, newest: int | None) -> range:
        """Return the closed windows, from the reference on, that a feed with this newest tick has passed."""
        if newest is None:
            return range(0)
        passed = self.windows.task.grid.index(newest + round(GRACE * self.windows.length))
        return range(self._first_window, min(passed, self.windows.stop))

    @cached
    def _first_window(self) -> int:
        grid = self.windows.task.grid
        # The monitor's very first window is seldom a whole one.
        first_whole = grid.index(self.pane_grid.start(next(iter(self.predictions_by_pane), 0))) + 1
        return max(self.windows.reference[0], first_whole, self.windows.stop - _MAX_WINDOWS)

    @cached
    def _reference_stop(self) -> int:
        """The window after the reference. If that is too long ago, the first week that is read stands in."""
        stop = self.windows.reference[1]
        return (
            stop if stop >= self._first_window else self._first_window + 7 * times.DAY // self.windows.length
        )

    def count(self, index: int, observed: float, total: float = 1.0) -> Count:
        """Return a window's count, to be judged by those at the same time of day."""
        per_day, shifts = self._windows_per_day_and_shifts
        times_of_day = tuple((index + shift) % per_day for shift in shifts)
        return Count(index, times_of_day, index < self._reference_stop, observed, total)

    @cached
    def _windows_per_day_and_shifts(self) -> tuple[int, tuple[int, ...]]:
        """The windows in a day, and how many windows away those are that one may resemble."""
        per_day = panes_per_day(self.windows.task) or 1
        hour = max(per_day // 24, 1)  # Summer time moves the traffic by an hour.
        return per_day, (0, -hour, hour) if per_day >= 8 else (0,)

    def gaps(self, by_pane: Mapping[int, int]) -> Iterator[tuple[int, int]]:
        """Yield the first tick and the end of each run of empty panes in a feed."""
        start_of = self.pane_grid.start
        return ((start_of(one + 1), start_of(other)) for one, other in pairwise(by_pane) if other > one + 1)

    def allowed_silence(self, feed: Feed, by_pane: Mapping[int, int]) -> float:
        """Return for how many ticks a feed may be silent, given its gaps and its deliveries so far."""
        reference_start, reference_end = map(self.windows.task.grid.start, self.windows.reference)
        gaps = [(start, end) for start, end in self.gaps(by_pane) if start >= reference_start]
        usual = [
            end - start
            for start, end in gaps
            if end <= reference_end or (start < reference_end and end - start <= _LONG_WEEKEND)
        ]
        # After the reference, a gap is usual only if it has repeated. One alone was an outage.
        usual += sorted(end - start for start, end in gaps if end > self.now - _RECENT)[-2:-1]
        lag = usual_lag(self.windows.history.session, feed)
        return _PATIENCE * max(self.windows.length, lag, *(gap + self.pane_length for gap in usual))

    def stalls(self, feed: Feed, by_pane: Mapping[int, int]) -> list[tuple[int, int]]:
        """Return the gaps in a feed that may have been longer than it is allowed to be silent."""
        allowed = self.allowed_silence(feed, by_pane)
        return [(start, end) for start, end in self.gaps(by_pane) if end - start + self.pane_length > allowed]

    def unusual_spans(self, verdicts: Sequence[Verdict]) -> list[tuple[int, int]]:
        """Return the first tick and the end of each window whose count is unusual."""
        start_of = self.windows.task.grid.start
        return [(start_of(one.window), start_of(one.window + 1)) for one in verdicts if one.side]

    def missing_at_recent_rate(self, by_pane: Mapping[int, int], newest: int) -> float:
        """Return how many rows a feed would have brought since its newest, at the rate of its last weeks."""
        first = self.pane_grid.index(newest - _RECENT)
        if not (recent := {pane: count for pane, count in by_pane.items() if pane >= first}):
            return 0.0
        span = max(newest - self.pane_grid.start(min(recent)), self.windows.length)
        return sum(recent.values()) / span * (self.now - newest)

    def has_resumed(self, feed: Feed, by_pane: Mapping[int, int], newest: int) -> bool:
        """Return whether a feed has kept going for a window or more since its last stall."""
        stalls = self.stalls(feed, by_pane)
        return not stalls or newest - stalls[-1][1] >= (MIN_HEALTHY_WINDOWS - 1) * self.windows.length

    def stalled(self, kind: Kind, feed: Feed, newest: int, missing: float) -> FeedHealth:
        """Return the outcome for a feed that has been silent since the tick `newest`."""
        since = times.moment_text(self._datetime(newest))
        claim = f"The {feed} have stalled: the newest is of {since}, and about {missing:,.0f} are missing."
        return self._failed(kind, feed, (newest, self.now), 0, missing, claim)

    def unusual(
        self, kind: Kind, feed: Feed, run: Sequence[Verdict], wording: str, trend: Trend | None = None
    ) -> FeedHealth:
        """Return the outcome for some windows whose counts are unusual.

        `wording` may have the fields `observed`, `low`, `high` and `when`. `trend` has the counts
        that were judged, if they are not those of the feed.
        """
        span = self.windows.task.grid.start(run[0].window), self.windows.task.grid.start(run[-1].window + 1)
        observed = sum(verdict.observed for verdict in run)
        low, high = map(sum, zip(*(verdict.usual for verdict in run), strict=True))
        numbers = {"observed": observed, "low": low, "high": high}
        claim = wording.format(
            when=times.period_text(*map(self._datetime, span)),
            **{name: f"{number:,.0f}" for name, number in numbers.items()},
        )
        return self._failed(kind, feed, span, observed, high if run[-1].side > 0 else low, claim, trend)

    def _failed(
        self,
        kind: Kind,
        feed: Feed,
        span: tuple[int, int],
        observed: float,
        expected: float,
        claim: str,
        trend: Trend | None = None,
    ) -> FeedHealth:
        start, end = map(self._datetime, span)
        values = float(observed), float(expected), math.nan, math.nan, math.nan, round(observed)
        trend = trend or self.feed_trend(feed)
        finding = Finding(feed, None, None, start, end, *values, kind=kind, _claim=claim, _trend=trend)
        return FeedHealth(finding, is_healthy=False)

    def _datetime(self, tick: int) -> datetime:
        return self.pane_grid.to_datetime(tick - tick % times.SECOND)


def cached_on_feeds(judge: Callable[[Feeds], T]) -> Callable[[Feeds], T]:
    """Cache a function's result on its `Feeds`, since a check needs it again for each version."""

    @wraps(judge)
    def answer(feeds: Feeds) -> T:
        if judge not in feeds._answers:
            feeds._answers[judge] = judge(feeds)
        return cast(T, feeds._answers[judge])

    return answer
