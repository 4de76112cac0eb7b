"""Checks that labels keep coming, in the number that the predictions and the reference's delays lead to."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from streameval._types import Floats
from streameval.monitoring.alerts.evidence import MIN_HEALTHY_WINDOWS
from streameval.monitoring.alerts.feeds import MIN_MISSING, UNKNOWN, FeedHealth, Feeds, cached_on_feeds
from streameval.monitoring.alerts.label_delays import LabelDelays, usual_delays
from streameval.monitoring.alerts.ranges import Verdict, far_limits, judge, last_run

_MIN_SHARE_OF_RATE = 0.25  # Fewer missing labels than this share of the usual are a gap in the predictions.
_TOO_FEW = "Far fewer labels came than expected: {observed} {when}, against {low} or more."


def label_health(feeds: Feeds) -> FeedHealth:
    """Find whether the labels have stopped, or have become far fewer."""
    if (newest := feeds.newest_label) is None:
        return UNKNOWN
    by_pane = feeds.labels_by_pane
    if feeds.now - newest > feeds.allowed_silence("labels", by_pane):
        if (missing := _missing_since(feeds, newest, usual_delays(feeds.windows))) < MIN_MISSING:
            return UNKNOWN
        return feeds.stalled("labels_stalled", "labels", newest, missing)
    run = last_run(_verdicts(feeds))
    if run and run[-1].side:
        return feeds.unusual("labels_stalled", "labels", run, _TOO_FEW)
    is_steady = not run or len(run) >= MIN_HEALTHY_WINDOWS
    return FeedHealth(None, is_steady and feeds.has_resumed("labels", by_pane, newest))


@cached_on_feeds
def label_outages(feeds: Feeds) -> list[tuple[int, int]]:
    """Return the spans of ticks in which no labels came, or far too few."""
    if feeds.newest_label is None or usual_delays(feeds.windows) is None:
        return []
    spans = feeds.stalls("labels", feeds.labels_by_pane) + feeds.unusual_spans(_verdicts(feeds))
    is_stalled = feeds.now - feeds.newest_label > feeds.allowed_silence("labels", feeds.labels_by_pane)
    return [*spans, (feeds.newest_label, feeds.now)] if is_stalled else spans


def _missing_since(feeds: Feeds, newest: int, delays: LabelDelays | None) -> float:
    """Return how many labels should have come since the tick `newest`."""
    at_recent_rate = feeds.missing_at_recent_rate(feeds.labels_by_pane, newest)
    if delays is not None:
        (expected,) = _expected_between(feeds, [newest, feeds.now], delays).tolist()
        return float(expected) if expected >= _MIN_SHARE_OF_RATE * at_recent_rate else 0.0
    # Without delays, the old rate holds only while predictions that need labels keep coming.
    first = feeds.pane_grid.index(newest + feeds.windows.length)
    return at_recent_rate if any(pane.id_rows and pane.number >= first for pane in feeds.panes) else 0.0


def _expected_between(feeds: Feeds, ticks: Sequence[int], delays: LabelDelays) -> Floats:
    """Return the fewest labels that the predictions should have had from each of these ticks to the next."""
    by_pane = Counter[int]()
    for pane in feeds.panes:  # Versions that score the same ids share their labels.
        by_pane[pane.number] = max(by_pane[pane.number], pane.id_rows)
    numbers = sorted(by_pane)
    edges = [feeds.pane_grid.start(number + side) for number in numbers for side in (0, 1)]
    rows_before = np.cumsum([0, *map(by_pane.__getitem__, numbers)]).repeat(2)[1:-1]
    expected = np.zeros(len(ticks) - 1)
    for labels_per_prediction, possible_delays in delays.bins():
        predicted_by = np.interp(np.array(ticks) - possible_delays[:, None], edges, rows_before)
        expected += labels_per_prediction * np.diff(predicted_by).min(0)
    return expected


@cached_on_feeds
def _verdicts(feeds: Feeds) -> list[Verdict]:
    """Judge the labels that came in each window, as a share of those that were expected."""
    indexes, counts = feeds.windows_until(feeds.newest_label), feeds.by_window(feeds.labels_by_pane)
    if not indexes or (delays := usual_delays(feeds.windows)) is None:
        return []
    edges = [*map(feeds.windows.task.grid.start, [*indexes, indexes.stop])]
    # At first, the labels of predictions from before the monitor raise the share, so over 1 counts as 1.
    shares = (
        feeds.count(index, min(counts[index], expected), expected)
        for index, expected in zip(indexes, _expected_between(feeds, edges, delays).tolist(), strict=True)
        if expected >= MIN_MISSING
    )
    return judge(shares, lambda usual: (far_limits(usual)[0], math.inf))
