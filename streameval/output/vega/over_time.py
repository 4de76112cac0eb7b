"""Charts of a metric or a count over time. A window's point stands in its middle."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from streameval._text import pluralize
from streameval._types import Floats
from streameval.chart_data.groups import PlottedValue, after_gaps, undefined_remark
from streameval.inputs.times import moment_text, period_text
from streameval.output.vega.chart import Specification
from streameval.output.vega.layers import (
    BAD,
    LINE_HEIGHT,
    MUTED,
    Axis,
    Layer,
    Row,
    SeriesName,
    bands_around,
    dotted_line,
    message,
    number_text,
    specification,
    tooltip_of,
    zero_line,
)
from streameval.output.vega.rows import Level, estimate_entries, range_name, value_axis
from streameval.output.vega.time_axis import time_axis
from streameval.registry.metrics import DELTA
from streameval.report import Report

Span: TypeAlias = tuple[datetime, datetime]
WindowCount: TypeAlias = tuple[datetime, datetime, float]  # A window's start and end, and a count in it.

_MAX_POINTS, _MAX_DOTS = 200, 45
_RUNS = 100  # The points that stand for more than `_MAX_POINTS` windows.
_RUNS_REMARK = "each run of windows shows its median, in a band from its lowest to its highest"
_MAX_EMPTY_WINDOWS = 100_000
_HEIGHT = 170
_LABEL_WIDTH = 0.25  # Of a shade's label, as a share of a narrow chart's width.
_SHADE_MARKS = {
    "Reference": {"color": MUTED, "fillOpacity": 0.16},
    "Finding": {"color": BAD, "fillOpacity": 0.14},
    "Provisional": {"color": MUTED, "fillOpacity": 0.04, "stroke": MUTED, "strokeDash": [4, 3]},
}
_NO_WINDOWS = "No window holds rows."


class Shade(NamedTuple):
    """A stretch of time that is marked in a chart."""

    name: Literal["Reference", "Finding", "Provisional"]
    start: datetime
    end: datetime


class Backdrop(NamedTuple):
    """What stands behind the data of a chart over time."""

    zone: str
    shades: Sequence[Shade] = ()
    level: Level | None = None


class _Point(NamedTuple):
    """One point of a line, which stands for a window or for a run of them."""

    span: Span
    estimate: PlottedValue
    entries: Sequence[tuple[str, float | str]]  # The lines of its tooltip.
    path: int  # It goes up by one wherever the line breaks.


def metric_over_time(
    spans: Sequence[Span], values: Floats, report_at: Callable[[int], Report], key: str, backdrop: Backdrop
) -> Specification:
    """Return a metric in each window as a line, with a band for its interval or bounds.

    `report_at` gives the report of the window at a position, with its interval. That takes time, so it is
    not called if there are too many windows to draw each one.
    """
    if not spans:
        return message(_NO_WINDOWS)
    if not np.isfinite(values).any():
        return message("It is undefined in every window.")
    if _are_too_many(values):
        points, remark = _runs(spans, values), _RUNS_REMARK
    else:
        reports = [report_at(index) for index in np.flatnonzero(np.isfinite(values)).tolist()]
        points = [
            point._replace(estimate=PlottedValue.of(report, key), entries=estimate_entries(report, key))
            for point, report in zip(_windows(spans, values), reports, strict=True)
        ]
        remark = range_name(reports, key) and f"the band is each window's {range_name(reports, key)}"
    layers = _line_layers(points, backdrop)
    if key.startswith(DELTA):
        layers.insert(0, zero_line("y"))
    levels = [] if backdrop.level is None else [backdrop.level.value]
    y = value_axis(key, [point.estimate for point in points], levels)
    return _on_backdrop(
        layers, spans, y, backdrop, "; ".join(filter(None, [remark, undefined_remark(values)]))
    )


def models_over_time(
    spans: Sequence[Span], values: Mapping[str, Floats], key: str, backdrop: Backdrop
) -> Specification | None:
    """Return a line for each model's metric, or None if no window has a value."""
    has_runs = any(map(_are_too_many, values.values()))
    rows, estimates = [], []
    entries: dict[float, tuple[Span, list[tuple[str, float]]]] = {}  # By position on the time axis.
    for series, (name, of_model) in enumerate(values.items()):
        for span, (value, _, _), _, path in (_runs if has_runs else _windows)(spans, of_model):
            rows.append({"x": _middle(span), "y": value, "series": series, "path": path})
            estimates.append(PlottedValue(value, value, value))
            entries.setdefault(_middle(span), (span, []))[1].append((name, value))
    if not rows:
        return None
    hovered = [entries[position] for position in sorted(entries)]
    layers = [
        Layer({"type": "line"}, rows),
        Layer({"type": "circle", "size": 30 if len(entries) <= _MAX_DOTS else 8}, rows),
        bands_around(
            sorted(entries), [tooltip_of(_heading(span, backdrop), *named) for span, named in hovered]
        ),
    ]
    remark = "each point is the median of a run of windows" if has_runs else ""
    y = value_axis(key, estimates, [])
    return _on_backdrop(layers, spans, y, backdrop, remark, [*map(SeriesName, values)])


def count_over_time(counts: Sequence[WindowCount], title: str, backdrop: Backdrop) -> Specification:
    """Return a count in each window, as bars if there is room. A window that is not listed counts as 0."""
    if not counts:
        return message(_NO_WINDOWS)
    counts = _with_empty_windows(counts)
    spans, values = [count[:2] for count in counts], np.array([count[2] for count in counts], float)
    overlap = len(spans) > 1 and spans[1][0].timestamp() < spans[0][1].timestamp()
    if _are_too_many(values):
        layers, remark = _line_layers(_runs(spans, values), backdrop), _RUNS_REMARK
    else:
        points = [
            point._replace(entries=[(title, point.estimate.value)]) for point in _windows(spans, values)
        ]
        layers, remark = (_line_layers if overlap else _bar_layers)(points, backdrop), ""
    if after_gaps(spans):
        remark = "; ".join(filter(None, [remark, "windows without rows are left out"]))
    y = Axis.around(title, [0, *values])
    if y.high < 5 and not (values % 1).any():
        y = replace(y, labels={count: [str(count)] for count in range(int(y.high) + 1)})
    return _on_backdrop(layers, spans, y, backdrop, remark)


def _line_layers(points: Sequence[_Point], backdrop: Backdrop) -> list[Layer]:
    rows = [{"x": _middle(point.span), "y": point.estimate.value, "path": point.path} for point in points]
    ranges = [
        row | {"y": point.estimate.low, "y2": point.estimate.high}
        for row, point in zip(rows, points, strict=True)
    ]
    if not any(row["y"] < row["y2"] for row in ranges):
        ranges = []
    lengths, has_dots = Counter(point.path for point in points), len(points) <= _MAX_DOTS
    alone = {path for path, length in lengths.items() if length == 1}  # These get no line and no band.
    return [
        Layer({"type": "area", "fillOpacity": 0.22}, ranges),
        Layer(
            {"type": "rule", "opacity": 0.3, "strokeWidth": 4},
            [row for row in ranges if row["path"] in alone],
        ),
        Layer({"type": "line", "strokeWidth": 2 if has_dots else 1.5}, rows),
        Layer(
            {"type": "circle", "size": 30 if has_dots else 12},
            [row for row in rows if has_dots or row["path"] in alone],
        ),
        _tooltip_layer(points, backdrop),
    ]


def _bar_layers(points: Sequence[_Point], backdrop: Backdrop) -> list[Layer]:
    bars = []
    for point in points:
        start, end = (moment.timestamp() for moment in point.span)
        gap = (end - start) / 12 if len(points) <= 2 * _MAX_DOTS else 0  # Thin gaps would shimmer.
        bars.append({"x": start + gap, "x2": end - gap, "y": point.estimate.value, "y2": 0})
    return [Layer({"type": "rect", "opacity": 0.75}, bars), _tooltip_layer(points, backdrop)]


def _tooltip_layer(points: Sequence[_Point], backdrop: Backdrop) -> Layer:
    tooltips = [tooltip_of(_heading(point.span, backdrop), *point.entries) for point in points]
    return bands_around([_middle(point.span) for point in points], tooltips)


def _on_backdrop(
    layers: list[Layer],
    spans: Sequence[Span],
    y: Axis,
    backdrop: Backdrop,
    remark: str,
    legend: Sequence[SeriesName] = (),
) -> Specification:
    first, last = spans[0][0].timestamp(), spans[-1][1].timestamp()
    x = time_axis(first, last, backdrop.zone, min_step=spans[0][1].timestamp() - first)
    behind = list(_shade_layers(backdrop.shades, x))
    if backdrop.level is not None:
        layers.insert(-1, dotted_line(tooltip_of("", backdrop.level), y=backdrop.level.value))
    description = f"{y.title} over time, {period_text(spans[0][0], spans[-1][1])}"
    return specification([*behind, *layers], x, y, description, legend=legend, remark=remark, height=_HEIGHT)


def _shade_layers(shades: Sequence[Shade], x: Axis) -> Iterator[Layer]:
    """Yield the shaded stretches, with a label above the chart for the last of each kind."""
    taken: list[tuple[float, float, int]] = []  # The left end, right end and line of each label so far.
    width = _LABEL_WIDTH * (x.high - x.low)
    for name, mark in _SHADE_MARKS.items():
        rows: list[Row] = []
        for shade in shades:
            start, end = max(shade.start.timestamp(), x.low), min(shade.end.timestamp(), x.high)
            if shade.name != name or start >= end:
                continue
            if rows and start - rows[-1]["x2"] <= (x.high - x.low) / _MAX_POINTS:
                rows[-1]["x2"] = end  # No gap could be seen between the two.
            else:
                rows.append({"x": start, "x2": end})
        if not rows:
            continue
        yield Layer({"type": "rect", **mark}, [row | {"tooltip": name} for row in rows])
        start, end = rows[-1]["x"], rows[-1]["x2"]
        align, anchor, left = "center", (start + end) / 2, (start + end - width) / 2
        if left < x.low:
            align, anchor, left = "left", start, start
        elif left + width > x.high:
            align, anchor, left = "right", end, end - width
        clashes = {line for low, high, line in taken if low < left + width and left < high}
        line = min(set(range(len(_SHADE_MARKS))) - clashes)
        taken.append((left, left + width, line))
        label = {"type": "text", "align": align, "color": mark["color"], "y": -8 - LINE_HEIGHT * line}
        yield Layer(label, [{"x": anchor, "text": name}])


def _heading(span: Span, backdrop: Backdrop) -> str:
    """Return a window's period as the first line of its tooltip, with the names of the shades over it."""
    middle = _middle(span)
    names = {
        shade.name.lower(): None
        for shade in backdrop.shades
        if shade.start.timestamp() <= middle < shade.end.timestamp()
    }
    period = period_text(*span).removeprefix("on ").removeprefix("from ")
    return f"{period} ({', '.join(names)})" if names else period


def _middle(span: Span) -> float:
    return (span[0].timestamp() + span[1].timestamp()) / 2


def _are_too_many(values: Floats) -> bool:
    return int(np.isfinite(values).sum()) > _MAX_POINTS


def _windows(spans: Sequence[Span], values: Floats) -> list[_Point]:
    """Return a point for each window that has a value. The line breaks where one has none."""
    defined = np.flatnonzero(np.isfinite(values)).tolist()
    breaks = after_gaps([spans[index] for index in defined])
    return [
        _Point(spans[index], PlottedValue(*[float(values[index])] * 3), (), bisect_right(breaks, position))
        for position, index in enumerate(defined)
    ]


def _runs(spans: Sequence[Span], values: Floats) -> list[_Point]:
    """Cut the time into equal parts, and return the median, lowest and highest of the windows in each.

    So one bad hour in a year still shows, and its tooltip says when it was.
    """
    starts, defined = np.array([start.timestamp() for start, _ in spans]), np.flatnonzero(np.isfinite(values))
    parts = (starts - starts[0]) // ((starts[-1] - starts[0]) / (_RUNS - 0.5))
    points: list[_Point] = []
    previous = path = 0
    for part in np.unique(parts[defined]).tolist():
        run = defined[parts[defined] == part]
        lowest, highest = (int(run[pick(values[run])]) for pick in (np.argmin, np.argmax))
        estimate = PlottedValue(float(np.median(values[run])), values[lowest], values[highest])
        entries = [(f"Median of {pluralize(len(run), 'window')}", number_text(estimate.value))] + [
            (name, f"{number_text(values[index])} ({moment_text(spans[index][0])})")
            for name, index in (("Lowest", lowest), ("Highest", highest))
        ]
        path, previous = path + (part > previous + 1), part
        points.append(_Point((spans[int(run[0])][0], spans[int(run[-1])][1]), estimate, entries, path))
    return points


def _with_empty_windows(counts: Sequence[WindowCount]) -> list[WindowCount]:
    """Fill each gap with windows whose count is 0, unless there would be a vast number of them."""
    (first, second, _), (_, last, _) = counts[0], counts[-1]
    length, filled = second.timestamp() - first.timestamp(), list(counts)
    if (window_count := (last.timestamp() - first.timestamp()) / length) > _MAX_EMPTY_WINDOWS:
        return filled
    for index in after_gaps([count[:2] for count in counts]):
        start, end = counts[index - 1][1].timestamp(), counts[index][0].timestamp()
        missing = max(round((end - start) / length), 1)
        # Days and months differ in length, so a gap among a few bars is one window.
        pieces = missing if window_count > _MAX_POINTS else 1
        edges = [datetime.fromtimestamp(edge, first.tzinfo) for edge in np.linspace(start, end, pieces + 1)]
        filled += [(*span, 0) for span in pairwise(edges)]
    return sorted(filled, key=lambda count: count[0].timestamp())
