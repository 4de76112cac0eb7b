"""Finds the period, since the reference, in which most of a finding's change happened.

The result only describes. It is not tested, since a period picked for looking bad would flatter a test.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streameval._formatting import format_estimate
from streameval._types import Floats
from streameval.inputs.times import period_text
from streameval.registry.metrics import Scale
from streameval.statistics.findings.finding import Finding, Timing, slice_of
from streameval.statistics.findings.series import Series

_MAX_PANES = 400  # Each pane is measured by itself, so more would take too long.


def with_timing(finding: Finding, series: Series, panes: Sequence[int]) -> Finding:
    """Return the finding with a `Timing`, if that adds anything. `panes` are those since the reference."""
    assert finding.start
    assert finding.end
    key, start_time = slice_of(finding), series.task.grid.start_datetime
    if not 1 < len(panes) <= _MAX_PANES:
        return finding

    def metric_between(start: int, stop: int) -> float:
        return series.value(key, panes[start:stop])

    def as_text(value: float) -> str:
        return format_estimate(value, finding.high - finding.low)

    values = np.array([metric_between(pane, pane + 1) for pane in range(len(panes))])
    if np.isnan(values).mean() > 0.5:
        return finding
    # A pane has 0 if it is as the reference was, and 1 if it has changed as much as the finding says.
    changed_by = (values - finding.expected) / (finding.observed - finding.expected)
    is_tested = np.array([start_time(index) >= finding.start for index in panes])
    if series.metric.scale is Scale.AREA and changed_by[is_tested].max() < 0.75:
        text = (
            f"No single window is under {as_text(values[is_tested].min())}. "
            "The scale of the scores changed between them, which blurs their common ranking."
        )
        return replace(finding, _timing=Timing(finding.start, finding.end, text, is_from_pooling=True))
    # A tested pane too small to measure is no sign that the change has ended, so it counts just over 0.
    gains = np.where(np.isnan(changed_by), 1e-9 * is_tested, changed_by - 0.5)
    start, stop = _maximum_subarray(gains)
    while stop <= is_tested.argmax():  # That was an earlier failure, which ended before the tested windows.
        start, stop = np.add(stop, _maximum_subarray(gains[stop:])).tolist()
    is_tested_period = (start, stop) == (int(is_tested.argmax()), len(panes))
    if is_tested_period or np.isnan(during := metric_between(start, stop)):
        return finding
    period = start_time(panes[start]), start_time(panes[stop - 1] + 1)
    text = f"It is mostly {period_text(*period)}, where it is {as_text(during)}."
    if stop < len(panes) and not np.isnan(afterwards := metric_between(stop, len(panes))):
        text += f" Since then it is {as_text(afterwards)}."
    return replace(finding, _timing=Timing(*period, text))


def _maximum_subarray(values: Floats) -> tuple[int, int]:
    """Return the start and stop of the run of values with the greatest sum.

    >>> _maximum_subarray(np.array([-1, 2, -1, 3, -5, 1]))
    (1, 4)
    """
    sums = np.append(0, values.cumsum())
    stop = 1 + int((sums[1:] - np.minimum.accumulate(sums)[:-1]).argmax())
    return int(sums[:stop].argmin()), stop
