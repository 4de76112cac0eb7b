"""Checks that predictions keep coming, and in their usual number."""

from collections import defaultdict

from streameval.monitoring.alerts.evidence import MIN_HEALTHY_WINDOWS
from streameval.monitoring.alerts.feeds import MIN_MISSING, UNKNOWN, FeedHealth, Feeds
from streameval.monitoring.alerts.ranges import far_limits, judge, last_run


def prediction_health(feeds: Feeds) -> FeedHealth:
    """Find whether the predictions have stopped."""
    if (newest := feeds.newest_prediction) is None:
        return UNKNOWN
    by_pane = feeds.predictions_by_pane
    if feeds.now - newest <= feeds.allowed_silence("predictions", by_pane):
        return FeedHealth(None, feeds.has_resumed("predictions", by_pane, newest))
    if (missing := feeds.missing_at_recent_rate(by_pane, newest)) < MIN_MISSING:
        return UNKNOWN
    return feeds.stalled("predictions_stalled", "predictions", newest, missing)


def volume_health(feeds: Feeds) -> FeedHealth:
    """Find whether the latest windows have far fewer or far more predictions than usual."""
    by_version: dict[int, dict[int, int]] = defaultdict(dict)
    for pane in feeds.panes:
        by_version[pane.model][pane.number] = pane.size
    versions, indexes = [*map(feeds.by_window, by_version.values())], _windows_outside_stalls(feeds)
    # A shadow version raises the sum, and a canary lowers the largest version, so both must be unusual.
    of_sum, of_largest = (
        judge(
            (feeds.count(index, combine(counts[index] for counts in versions)) for index in indexes),
            far_limits,
        )
        for combine in (sum, max)
    )
    pairs = zip(of_sum, of_largest, strict=True)
    run = last_run([one if one.side == other.side else one._replace(side=0) for one, other in pairs])
    if not run or not run[-1].side:
        return FeedHealth(None, len(run) >= MIN_HEALTHY_WINDOWS)
    problem = f"Far {'more' if run[-1].side > 0 else 'fewer'} predictions came than usual: "
    return feeds.unusual(
        "volume", "predictions", run, problem + "{observed} {when}, against {low} to {high}."
    )


def _windows_outside_stalls(feeds: Feeds) -> list[int]:
    """Return the windows that the predictions have passed, but for those that a stall has cut short."""
    grid, stalls = feeds.windows.task.grid, feeds.stalls("predictions", feeds.predictions_by_pane)
    # The silence began within the pane before a gap, and ended within the pane after it.
    cut_short = [range(grid.index(start - 1), grid.index(end) + 1) for start, end in stalls]
    indexes = feeds.windows_until(feeds.newest_prediction)
    return [index for index in indexes if not any(index in stall for stall in cut_short)]
