"""Checks that labels count: that they meet a prediction, and come within any `ttl`."""

from collections import Counter

import sqlalchemy as sa

from streameval.inputs import times
from streameval.monitoring.alerts.evidence import MIN_HEALTHY_WINDOWS
from streameval.monitoring.alerts.feeds import MIN_MISSING, FeedHealth, Feeds, cached_on_feeds
from streameval.monitoring.alerts.ranges import Range, Verdict, judge, last_run
from streameval.monitoring.store.schema import panes, unmatched_ids
from streameval.monitoring.store.tallies import IS_OUTDATED, outdated_tallies

_MARGIN = 0.1  # The share of the labels that do not count may rise by this much.
_NEARLY_ALL = 0.99
_UNMATCHED = (
    "Many labels meet no prediction: {observed} {when}, where up to {high} are usual. "
    "Predictions are missing, or the two sides spell their ids differently."
)
_OVERDUE = (
    "Many labels come after ttl, and do not count: {observed} for the predictions {when}, "
    "where up to {high} are usual."
)


def join_health(feeds: Feeds) -> FeedHealth:
    """Find whether a far larger share of the labels than usual does not count."""
    unmatched, ttl = _unmatched(feeds), feeds.windows.history.layout.ttl
    if unmatched.finding or ttl is None:
        return unmatched
    return _overdue(feeds, times.ticks_or_months(ttl)) or unmatched


def _limits(usual: Range) -> tuple[float, float]:
    return 0, usual.highest + _MARGIN


def join_outages(feeds: Feeds) -> list[tuple[int, int]]:
    """Return the spans of ticks in which many labels met no prediction."""
    return feeds.unusual_spans(_unmatched_verdicts(feeds))


def _unmatched(feeds: Feeds) -> FeedHealth:
    verdicts = _unmatched_verdicts(feeds)
    if (run := last_run(verdicts)) and run[-1].side:
        trend = feeds.trend("Labels that met no prediction", _unmatched_by_window(feeds))
        return feeds.unusual("join", "labels", run, _UNMATCHED, trend)
    return FeedHealth(None, len(run) >= min(MIN_HEALTHY_WINDOWS, len(verdicts)))


@cached_on_feeds
def _unmatched_verdicts(feeds: Feeds) -> list[Verdict]:
    """Judge the share of each window's labels that have met no prediction."""
    if feeds.newest_label is None or feeds.newest_prediction is None:
        return []
    labels, unmatched = feeds.by_window(feeds.labels_by_pane), _unmatched_by_window(feeds)
    # Labels may come before their predictions, so both feeds must have passed a window.
    indexes = feeds.windows_until(min(feeds.newest_label, feeds.newest_prediction))
    if (keep := feeds.windows.history.layout.keep) is not None:  # Older unmatched labels have been evicted.
        first = feeds.windows.task.grid.index(feeds.now - times.ticks_or_months(keep)) + 1
        indexes = range(max(indexes.start, first), indexes.stop)
    counts = [
        feeds.count(index, min(unmatched[index], labels[index]), labels[index])
        for index in indexes
        if labels[index]
    ]
    verdicts = judge(counts, _limits, memory=7)  # The labels of predictions from before the monitor thin out.
    observed, total = sum(count.observed for count in counts), sum(count.total for count in counts)
    if observed >= max(_NEARLY_ALL * total, MIN_MISSING):  # The join has never worked.
        return [verdict._replace(side=1, usual=(0, 0)) for verdict in verdicts]
    return verdicts


@cached_on_feeds
def _unmatched_by_window(feeds: Feeds) -> Counter[int]:
    step = min(feeds.pane_length, times.HOUR // 4)  # Every zone's days begin at a quarter of an hour.
    time, counts = unmatched_ids.c.time, Counter[int]()
    steps = sa.select((time // step).label("step")).where(time <= feeds.now).subquery()
    for number, count in feeds.windows.history.session.rows(
        sa.select(steps.c.step, sa.func.count()).group_by(steps.c.step)
    ):
        counts[feeds.windows.task.grid.index(int(number) * step)] += count
    return counts


def _overdue(feeds: Feeds, ttl: int) -> FeedHealth | None:
    """Judge the share of each window's labels that came after `ttl`, and return any failure."""
    session, layout, grid = (
        feeds.windows.history.session,
        feeds.windows.history.layout,
        feeds.windows.task.grid,
    )
    passed = grid.index(feeds.now - ttl)
    is_past = panes.c.pane >= feeds.pane_range[0], panes.c.stop <= grid.start(passed)
    stored = session.rows(sa.select(*panes.c["pane", "labelled", "overdue"]).where(*is_past, ~IS_OUTDATED))
    fresh = outdated_tallies(session, layout, *is_past).items()
    labels, overdue = Counter[int](), Counter[int]()
    for pane, on_time, late in (
        *stored,
        *((pane.number, tally.labelled, tally.overdue) for pane, tally in fresh),
    ):
        index = grid.index(layout.grid.start(pane))
        labels[index] += on_time + late
        overdue[index] += late
    verdicts = judge(
        (feeds.count(index, overdue[index], labels[index]) for index in sorted(labels) if labels[index]),
        _limits,
    )
    # Late labels keep coming, so the newest windows show too few of them, and any recent window counts.
    first = feeds.windows.first_tested(passed)
    # The labels that a stall held up have had their incident.
    held_up = [
        range(grid.index(start - ttl) - 1, grid.index(end) + 1)
        for start, end in feeds.stalls("labels", feeds.labels_by_pane)
    ]
    failed = [
        verdict
        for verdict in verdicts
        if verdict.side and verdict.window >= first and not any(verdict.window in stall for stall in held_up)
    ]
    if not failed:
        return None
    return feeds.unusual(
        "join", "labels", failed, _OVERDUE, feeds.trend("Labels that came after ttl", overdue)
    )
