"""When, since the reference, a finding's change happened."""

from dataclasses import replace

import numpy as np

from streameval._types import Floats
from streameval.core.table import StateTable
from streameval.inputs.times import period_text
from streameval.registry.metrics import Scale, describe
from streameval.report import rounded
from streameval.slicing.timeline import ALL_ROWS, Cells, Timeline
from streameval.statistics.findings.finding import Course, Finding
from streameval.statistics.findings.variance import VarianceEstimator

_MOST_PANES = 400


def with_course(finding: Finding, timeline: Timeline, since: int, estimator: VarianceEstimator) -> Finding:
    """This only describes. A span that was picked for looking bad would flatter any test."""
    assert finding.start
    assert finding.end
    key, local = (finding.column, finding.value), timeline.task.grid.local
    cells = {
        index: own.whole if key == ALL_ROWS else own.slices
        for index, own in timeline.panes.items()
        if since <= index and local(index) < finding.end and (key == ALL_ROWS or key in own.slices.numbers)
    }
    if not 1 < len(cells) <= _MOST_PANES:
        return finding
    task, indexes = next(iter(cells.values())).task, list(cells)
    none = StateTable(task, list)
    alone = [Cells(StateTable.of(task, list, {ALL_ROWS: own.state(key)}), none) for own in cells.values()]

    def value(start: int, stop: int) -> float:
        return float(estimator.read(estimator.merged(alone[start:stop])).measures.value[0])

    def figure(value: float) -> str:
        return rounded(value, finding.high - finding.low)

    values = np.array([value(at, at + 1) for at in range(len(alone))])
    if np.isnan(values).mean() > 0.5:
        return finding
    shares = (values - finding.expected) / (finding.observed - finding.expected)
    tested = np.array([local(index) >= finding.start for index in indexes])
    if describe(finding.key).scale is Scale.AREA and shares[tested].max() < 0.75:
        text = (
            f"No single window is under {figure(values[tested].min())}. "
            "The scale of the scores changed between them, which blurs their common ranking."
        )
        return replace(finding, _course=Course(finding.start, finding.end, text))
    # A tested window that is too thin to read by itself is no sign that the drop has ended.
    start, stop = _heaviest_run(np.where(np.isnan(shares), 1e-9 * tested, shares - 0.5))
    if (start, stop) == (int(tested.argmax()), len(values)) or np.isnan(inside := value(start, stop)):
        return finding
    span = local(indexes[start]), local(indexes[stop - 1] + 1)
    text = f"It is mostly {period_text(*span)}, where it is {figure(inside)}."
    if stop < len(values) and not np.isnan(later := value(stop, len(values))):
        text += f" Since then it is {figure(later)}."
    return replace(finding, _course=Course(*span, text))


def _heaviest_run(scores: Floats) -> tuple[int, int]:
    """The start and stop of the run with the greatest sum.

    >>> _heaviest_run(np.array([-1, 2, -1, 3, -5, 1]))
    (1, 4)
    """
    sums = np.append(0, scores.cumsum())
    stop = 1 + int((sums[1:] - np.minimum.accumulate(sums)[:-1]).argmax())
    return int(sums[:stop].argmin()), stop
