"""Lists the sliding windows over some panes, and shares each merge among the windows that need it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, repeat

from streameval._text import pluralize
from streameval.core.task import AnyTask, TaskState
from streameval.errors import InputError

# A tiny step puts each pane in a vast number of windows, so the number to list has a limit.
_MAX_WINDOWS, _EXTRA_WINDOWS_PER_PANE = 50_000, 100


def list_windows(panes: list[int], panes_per_window: int, first_kept: int) -> dict[int, range]:
    """Map the first pane of each window that holds any of these sorted panes to their positions in the list.

    A window that begins before the pane `first_kept` is left out.

    >>> list_windows([3, 4, 9], panes_per_window=2, first_kept=3)
    {3: range(0, 2), 4: range(1, 2), 8: range(2, 3), 9: range(2, 3)}
    """
    # For each pane, find the starts of the windows that hold it and no earlier pane.
    earliest_starts = [first_kept, *(pane + 1 for pane in panes)]
    starts_by_pane = [
        range(max(pane - panes_per_window + 1, earliest), pane + 1)
        for pane, earliest in zip(panes, earliest_starts, strict=False)
    ]
    count, limit = sum(map(len, starts_by_pane)), _MAX_WINDOWS + _EXTRA_WINDOWS_PER_PANE * len(panes)
    if count > limit:
        raise InputError(
            f"These rows lie in {count:,} windows, and the limit for {pluralize(len(panes), 'pane')} is "
            f"{limit:,}.\nUse a longer step, or ask for single windows with window(at)."
        )
    return {
        start: range(bisect_left(panes, start), bisect_left(panes, start + panes_per_window))
        for starts in starts_by_pane
        for start in starts
    }


def merge_windows(
    task: AnyTask, states: Iterator[TaskState], windows: Sequence[range]
) -> Iterator[TaskState]:
    """Yield the merged state of each window, which is a range of positions in `states`. Both ends ascend.

    Neighbouring windows share most of their states. So merge what a run of windows shares, and then hand that
    to each half of the run. This takes two merges for each window, and holds one state for each halving.
    """
    repeats = Counter(windows)
    distinct = list(repeats)
    unread = enumerate(states)
    loaded: dict[int, TaskState] = {}

    def state_at(position: int) -> TaskState:
        while position not in loaded:
            loaded.update(islice(unread, 1))
        return loaded[position]

    def merge_run(first: int, stop: int, covered: range, merged: list[TaskState]) -> Iterator[TaskState]:
        """Yield the states of `distinct[first:stop]`. `merged` holds the merge of `covered`, if any."""
        shared = range(distinct[stop - 1].start, distinct[first].stop)
        missing: Sequence[int] = shared
        if covered:
            missing = [*range(shared.start, covered.start), *range(covered.stop, shared.stop)]
        merged = [*merged, *map(state_at, missing)]
        if len(merged) > 1:
            merged = [task.merge(merged, within_limits=False)]
        if stop - first > 1:
            middle = (first + stop) // 2
            yield from merge_run(first, middle, shared, merged)
            yield from merge_run(middle, stop, shared, merged)
            return
        yield from repeat(merged[0], repeats[distinct[first]])
        # No later window needs the states before this one.
        for position in range(distinct[first - 1].start if first else 0, shared.start):
            del loaded[position]

    return merge_run(0, len(distinct), covered=range(0), merged=[]) if distinct else iter(())
