"""Finds when a finding's change began, and whether it has ended.

The tested periods are 1, 2, 4, ... windows long, so a failure seldom begins where its test does. The result
only describes. It is not tested, since a period picked for looking bad would flatter a test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from streameval._formatting import format_estimate
from streameval._types import Floats
from streameval.inputs.slices import SliceKey
from streameval.inputs.times import period_text
from streameval.registry.metrics import Scale
from streameval.statistics.findings.finding import Finding, Timing, slice_of
from streameval.statistics.findings.series import Series

_MAX_BLOCKS = 400  # Each block of panes is measured by itself, so more would take too long.
_EARLIER_PANES = 5, 14  # The fewest and the most that show whether the pane before a change is usual.
_PARTLY_CHANGED = 0.15, 5.0  # Such a pane has this share of the change, and so many standard deviations.


@dataclass(frozen=True)
class _SliceHistory:
    """One slice's metric over some panes. Its methods take positions in `panes`, and exclude `stop`."""

    series: Series
    key: SliceKey
    panes: Sequence[int]
    expected: float
    _values: dict[tuple[int, int], float] = field(default_factory=dict)

    def value(self, start: int, stop: int) -> float:
        """Return the metric of these panes together."""
        if (start, stop) not in self._values:
            self._values[start, stop] = self.series.value(self.key, self.panes[start:stop])
        return self._values[start, stop]

    def share_of_change(self, start: int, stop: int, level: float) -> float:
        """Return 0 if these panes are as the reference was, and 1 if they have changed to `level`."""
        return (self.value(start, stop) - self.expected) / (level - self.expected)

    def gain(self, start: int, stop: int, level: float) -> float:
        """Return a score that is positive if these panes are nearer to `level` than to the reference."""
        rows = sum(self.series.row_counts[pane] for pane in self.panes[start:stop])
        return rows * (self.share_of_change(start, stop, level) - 0.5) if rows else 0.0

    def block_edges(self, first: int) -> list[int] | None:
        """Cut the panes from `first` on into the shortest blocks that mostly have rows enough to measure."""
        count = len(self.panes)
        for max_unmeasured, min_blocks in ((0.1, 4), (0.5, 2)):
            size = math.ceil((count - first) / _MAX_BLOCKS)
            while len(edges := [first, *reversed(range(count, first, -size))]) > min_blocks or size == 1:
                if np.isnan([self.value(*block) for block in pairwise(edges)]).mean() <= max_unmeasured:
                    return edges
                size *= 2
        return None

    def changed_run(self, edges: list[int], first_tested: int, level: float) -> tuple[int, int]:
        """Return the run of panes that is nearest to `level`, among those that reach the tested ones."""
        gains = np.array([self.gain(*block, level) for block in pairwise(edges)])
        # A tested block too small to measure is no sign that the change has ended, so it counts just over 0.
        gains = np.where(np.isnan(gains), 1e-3 * (np.array(edges[1:]) > first_tested), gains)
        first, last = _maximum_subarray(gains)
        while edges[last] <= first_tested:  # That was an earlier failure, which ended before the tests.
            first, last = np.add(last, _maximum_subarray(gains[last:])).tolist()
        start, stop, size = edges[first], edges[last], edges[-1] - edges[-2]
        # Each end then moves by half a block, a quarter and so on, if that fits the next blocks better.
        step, reach = size, min(start + 2 * size, stop)
        while step > 1:
            step = math.ceil(step / 2)
            starts = [at for at in (start, start - step, start + step) if 0 <= at < reach]
            start = starts[_best([self.gain(at, reach, level) for at in starts])]
            if stop < len(self.panes):
                since = max(edges[last] - 2 * size, start)
                stops = [at for at in (stop, stop - step, stop + step) if since < at <= len(self.panes)]
                stop = stops[_best([self.gain(since, at, level) for at in stops])] if stops else stop
                reach = min(reach, stop)
        return start, stop

    def has_partly_changed(self, position: int, level: float, reference: Sequence[int]) -> bool:
        """Return whether a pane stands out from those before it, as when a failure began late in the day."""
        (fewest, most), (min_share, min_z) = _EARLIER_PANES, _PARTLY_CHANGED
        if position < 0 or not self.share_of_change(position, position + 1, level) > min_share:
            return False
        earlier = [
            self.series.value(self.key, [pane]) for pane in [*reference, *self.panes[:position]][-most:]
        ]
        shares = (np.array(earlier)[~np.isnan(earlier)] - self.expected) / (level - self.expected)
        if len(shares) < fewest:
            return False
        return bool(
            self.share_of_change(position, position + 1, level) > shares.mean() + min_z * shares.std(ddof=1)
        )


def with_timing(finding: Finding, series: Series, reference: Sequence[int], first: int, stop: int) -> Finding:
    """Return the finding with a `Timing`, if its change fills another period than the one that was tested.

    The search ended at the pane `stop`. Panes before `first` are read only if the change reaches back to it.
    """
    assert finding.start
    assert finding.end
    panes, start_time = series.between(reference[-1] + 1, stop), series.task.grid.start_datetime
    history, count = _SliceHistory(series, slice_of(finding), panes, finding.expected), len(panes)
    tested = next(at for at, pane in enumerate(panes) if start_time(pane) >= finding.start)
    earliest = min(next(at for at, pane in enumerate(panes) if pane >= first), max(tested - 1, 0))

    def as_text(value: float) -> str:
        return format_estimate(value, finding.high - finding.low)

    while True:  # Look twice as far back each time, until the change begins after the first block.
        if (edges := history.block_edges(earliest)) is None:
            return without_timing(finding)
        start, end = history.changed_run(edges, tested, finding.observed)
        if earliest == 0 or start >= edges[1]:
            break
        earliest = max(2 * earliest - count, 0)
    blocks_are_panes = edges[-1] - edges[-2] == 1
    # An AUC can fall in pooled windows though it is fine in each, if their scores have different scales.
    if series.metric.scale is Scale.AREA and blocks_are_panes:
        singles = [(at, at + 1) for at in range(tested, count)]
        if np.max([history.share_of_change(*pane, finding.observed) for pane in singles]) < 0.75:
            text = (
                f"No single window is under {as_text(min(history.value(*pane) for pane in singles))}. "
                "The scale of the scores changed between them, which blurs their common ranking."
            )
            timing = Timing(finding.start, finding.end, finding.observed, text, is_from_pooling=True)
            return replace(finding, _timing=timing)
    # Healthy panes may have diluted the test.
    if start > tested and history.share_of_change(start, end, finding.observed) > 1:
        start, end = history.changed_run(edges, tested, history.value(start, end))
    if not history.share_of_change(start, end, finding.observed) > 0:
        return without_timing(finding)
    if history.has_partly_changed(start - 1, history.value(start, end), reference):
        start -= 1
    if (start, end) == (tested, count):
        return finding
    text = f"The test took the rows {period_text(finding.start, finding.end)}, where it is "
    text += f"{as_text(finding.observed)}."
    if end < count and not np.isnan(afterwards := history.value(end, count)):
        text = f"Since then it is {as_text(afterwards)}. {text}"
    if not blocks_are_panes:
        text = f"These times are approximate. {text}"
    period = start_time(panes[start]), start_time(panes[end - 1] + 1)
    return replace(finding, _timing=Timing(*period, history.value(start, end), text))


def without_timing(finding: Finding) -> Finding:
    """Return the finding with a sentence that says that its dates are only those of the test."""
    assert finding.start
    assert finding.end
    text = "Those are the dates that were tested, and it may have begun on another."
    return replace(finding, _timing=Timing(finding.start, finding.end, finding.observed, text))


def _best(gains: Sequence[float]) -> int:
    """Return the position of the greatest gain, or 0 if the first cannot be measured."""
    return 0 if math.isnan(gains[0]) else int(np.nanargmax(gains))


def _maximum_subarray(values: Floats) -> tuple[int, int]:
    """Return the start and stop of the run of values with the greatest sum.

    >>> _maximum_subarray(np.array([-1, 2, -1, 3, -5, 1]))
    (1, 4)
    """
    sums = np.append(0, values.cumsum())
    stop = 1 + int((sums[1:] - np.minimum.accumulate(sums)[:-1]).argmax())
    return int(sums[:stop].argmin()), stop
