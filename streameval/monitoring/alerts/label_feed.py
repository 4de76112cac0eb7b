"""Checks that labels keep coming, in the number that the predictions and the reference's delays lead to."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from streameval._types import Floats
from streameval.monitoring.alerts.evidence import MIN_HEALTHY_WINDOWS
from streameval.monitoring.alerts.feeds import MIN_MISSING, FeedHealth, Feeds
from streameval.monitoring.alerts.label_delays import LabelDelays, reference_delays
from streameval.monitoring.alerts.ranges import Verdict, far_limits, judge, last_run

_MOMENTS = np.array([1, 3, 5, 7]) / 8  # A pane's rows are spread over it, so it counts as these moments.
_TOO_FEW = "Far fewer labels came than expected: {observed} {when}, against {low} or more."


def label_health(feeds: Feeds) -> FeedHealth:
    """Find whether the labels have stopped, or have become far fewer."""
    if (newest := feeds.newest_label) is None:
        return FeedHealth(None, is_healthy=False)
    delays, by_pane = reference_delays(feeds.windows), feeds.labels_by_pane
    if feeds.now - newest > feeds.allowed_silence("labels", by_pane):
        if (missing := _missing_since(feeds, newest, delays)) < MIN_MISSING:
            return FeedHealth(None, is_healthy=False)
        return feeds.stalled("labels_stalled", "labels", newest, missing)
    run = last_run(_verdicts(feeds, delays)) if delays else []
    if run and run[-1].side:
        return feeds.unusual("labels_stalled", "labels", run, _TOO_FEW)
    is_steady = not run or len(run) >= MIN_HEALTHY_WINDOWS
    return FeedHealth(None, is_steady and feeds.has_resumed("labels", by_pane, newest))


def _missing_since(feeds: Feeds, newest: int, delays: LabelDelays | None) -> float:
    """Return how many labels should have come since the tick `newest`."""
    if delays is not None:
        return float(np.ptp(_expected_by(feeds, [newest, feeds.now], delays)))
    # Without delays, the old rate holds only while predictions that need labels keep coming.
    first = feeds.pane_grid.index(newest + feeds.windows.length)
    if not any(pane.id_rows and pane.number >= first for pane in feeds.panes):
        return 0.0
    return feeds.missing_at_recent_rate(feeds.labels_by_pane, newest)


def _expected_by(feeds: Feeds, ticks: Sequence[int], delays: LabelDelays) -> Floats:
    """Return how many labels the predictions should have had by each of these ticks."""
    by_pane = Counter[int]()
    for pane in feeds.panes:  # Versions that score the same ids share their labels.
        by_pane[pane.number] = max(by_pane[pane.number], pane.id_rows)
    starts, rows = (
        np.array(sorted((feeds.pane_grid.start(pane), count) for pane, count in by_pane.items()))
        .reshape(-1, 2)
        .T
    )
    expected, length, rows_before = np.zeros(len(ticks)), feeds.pane_length, np.append(0, rows.cumsum())
    for position, tick in enumerate(ticks):
        first, stop = starts.searchsorted([tick - delays.longest - length, tick])
        ages = tick - starts[first:stop, None] - _MOMENTS * length
        expected[position] = rows[first:stop] @ delays.labels_per_prediction(ages).mean(1)
        expected[position] += rows_before[first] * delays.labels_per_prediction(delays.longest)
    return expected


def _verdicts(feeds: Feeds, delays: LabelDelays) -> list[Verdict]:
    """Judge the labels that came in each window, as a share of those that were expected."""
    indexes, counts = feeds.windows_until(feeds.newest_label), feeds.by_window(feeds.labels_by_pane)
    edges = sorted({*indexes, *(index + 1 for index in indexes)})
    by_edge = _expected_by(feeds, [*map(feeds.windows.task.grid.start, edges)], delays)
    expected = dict(zip(edges, np.diff(by_edge).tolist(), strict=False))
    # At first, the labels of predictions from before the monitor raise the share, so over 1 counts as 1.
    return judge(
        (
            feeds.count(index, min(counts[index], expected[index]), expected[index])
            for index in indexes
            if expected[index] >= MIN_MISSING
        ),
        lambda shares: (far_limits(shares)[0], math.inf),
    )
