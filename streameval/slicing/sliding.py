"""Every window over some panes, with each merge shared among the windows that need it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from streameval._text import so_many
from streameval.core.task import Task
from streameval.errors import InputError

_MOST_WINDOWS, _MORE_PER_PANE = 50_000, 100


def windows_of(indexes: list[int], span: int, first: int) -> tuple[list[int], list[range]]:
    """The first pane of each window that holds any of these, and the places of those that it holds."""
    following = [first, *(index + 1 for index in indexes)]
    runs = [
        range(max(index - span + 1, after), index + 1)
        for index, after in zip(indexes, following, strict=False)
    ]
    if (count := sum(map(len, runs))) > (limit := _MOST_WINDOWS + _MORE_PER_PANE * len(indexes)):
        raise InputError(
            f"These rows lie in {count:,} windows, and the limit for {so_many(len(indexes), 'pane')} is "
            f"{limit:,}.\nUse a longer step, or ask for single windows with window(at)."
        )
    starts = [start for run in runs for start in run]
    return starts, [range(bisect_left(indexes, own), bisect_left(indexes, own + span)) for own in starts]


def merges(task: Task[Any], states: Iterator[Any], spans: Sequence[range]) -> Iterator[Any]:
    """The merge of each span of the states. Both ends of the spans ascend.

    Neighbouring spans share most of their states. So merge what a run of spans shares, and then hand that
    to each half of the run. It takes two merges a span, and holds one state for each halving.
    """
    distinct = [(span, len(list(same))) for span, same in groupby(spans)]
    held: dict[int, Any] = {}
    arrivals = enumerate(states)

    def state_at(place: int) -> Any:
        while place not in held:
            held.update(islice(arrivals, 1))
        return held[place]

    def within(first: int, stop: int, known: range, merged: list[Any]) -> Iterator[Any]:
        shared = range(distinct[stop - 1][0].start, distinct[first][0].stop)
        places = [*range(shared.start, known.start), *range(known.stop, shared.stop)] if known else shared
        merged = [*merged, *map(state_at, places)]
        if len(merged) > 1:
            merged = [task.merge(merged, within_limits=False)]
        if stop - first > 1:
            yield from within(first, middle := (first + stop) // 2, shared, merged)
            yield from within(middle, stop, shared, merged)
            return
        yield from merged * distinct[first][1]
        for place in range(distinct[first - 1][0].start if first else 0, shared.start):
            del held[place]

    return within(0, len(distinct), range(0), []) if distinct else iter(())
