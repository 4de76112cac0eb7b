"""Charts of a metric or a count over time. A window's point stands in its middle."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from streameval._types import Floats
from streameval.chart_data.groups import Estimate, after_gaps, undefined_remark
from streameval.inputs.times import period_text
from streameval.output.vega.chart import Specification
from streameval.output.vega.layers import (
    BAD,
    LINE_HEIGHT,
    MUTED,
    TEXT,
    Axis,
    Layer,
    Row,
    SeriesName,
    bands_around,
    dotted_line,
    message,
    specification,
    tooltip_of,
)
from streameval.output.vega.rows import Level, estimate_entries, value_axis
from streameval.output.vega.time_axis import time_axis
from streameval.registry.metrics import DELTA
from streameval.report import Report

Span: TypeAlias = tuple[datetime, datetime]
WindowCount: TypeAlias = tuple[datetime, datetime, float]  # A window's start and end, and a count in it.

_MAX_POINTS, _MAX_DOTS = 180, 45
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


def metric_over_time(
    spans: Sequence[Span], values: Floats, report_at: Callable[[int], Report], key: str, backdrop: Backdrop
) -> Specification:
    """Return a metric in each window as a line, with a band for its interval or bounds.

    `report_at` gives the report of the window at a position, with its interval. That takes time, so it is
    called only for the windows that are drawn.
    """
    if not spans:
        return message(_NO_WINDOWS)
    if not np.isfinite(values).any():
        return message("It is undefined in every window.")
    kept = _thinned(spans, values)
    reports = [report_at(index) for index in kept]
    estimates = [Estimate.of(report, key) for report in reports]
    paths = _path_numbers(spans, values, kept)
    points = [
        {"x": _middle(spans[index]), "y": estimate.value, "path": path}
        for index, estimate, path in zip(kept, estimates, paths, strict=True)
    ]
    ranges = [
        point | {"y": estimate.low, "y2": estimate.high}
        for point, estimate in zip(points, estimates, strict=True)
    ]
    alone = {path for path in paths if paths.count(path) == 1}  # These have no line, and no band.
    layers = [
        Layer(
            {"type": "area", "fillOpacity": 0.2},
            ranges if any(row["y"] < row["y2"] for row in ranges) else [],
        ),
        Layer(
            {"type": "rule", "opacity": 0.3, "strokeWidth": 4},
            [row for row in ranges if row["path"] in alone],
        ),
        Layer({"type": "line", "strokeWidth": 2 if len(kept) <= _MAX_DOTS else 1.25}, points),
        Layer(
            {"type": "circle", "size": 30 if len(kept) <= _MAX_DOTS else 12},
            [point for point in points if len(kept) <= _MAX_DOTS or point["path"] in alone],
        ),
    ]
    if key.startswith(DELTA):
        layers.insert(0, Layer({"type": "rule", "color": TEXT}, [{"y": 0, "tooltip": "No difference"}]))
    tooltips = [
        tooltip_of(_heading(spans[index], backdrop), *estimate_entries(report, key))
        for index, report in zip(kept, reports, strict=True)
    ]
    layers.append(bands_around([point["x"] for point in points], tooltips))
    y = value_axis(key, estimates, [] if backdrop.level is None else [backdrop.level.value])
    remarks = [_thinning_remark(spans), undefined_remark(values)]
    return _on_backdrop(layers, spans, y, backdrop, "; ".join(filter(None, remarks)))


def models_over_time(
    spans: Sequence[Span], values: Mapping[str, Floats], key: str, backdrop: Backdrop
) -> Specification | None:
    """Return a line for each model's metric, or None if no window has a value."""
    points, hovered = [], set[int]()
    for series, of_model in enumerate(values.values()):
        kept = _thinned(spans, of_model)
        hovered.update(kept)
        for index, path in zip(kept, _path_numbers(spans, of_model, kept), strict=True):
            points.append({"x": _middle(spans[index]), "y": of_model[index], "series": series, "path": path})
    if not points:
        return None
    shown = sorted(hovered)[:: 1 + len(hovered) // (2 * _MAX_POINTS)]
    tooltips = [
        tooltip_of(_heading(spans[index], backdrop), *((name, line[index]) for name, line in values.items()))
        for index in shown
    ]
    layers = [
        Layer({"type": "line", "strokeWidth": 2 if len(spans) <= _MAX_DOTS else 1.25}, points),
        Layer({"type": "circle", "size": 30}, points if len(spans) <= _MAX_DOTS else []),
        bands_around([_middle(spans[index]) for index in shown], tooltips),
    ]
    y = value_axis(key, [Estimate(point["y"], point["y"], point["y"]) for point in points], [])
    return _on_backdrop(layers, spans, y, backdrop, _thinning_remark(spans), [*map(SeriesName, values)])


def count_over_time(counts: Sequence[WindowCount], title: str, backdrop: Backdrop) -> Specification:
    """Return a count in each window as bars that are as wide as their windows."""
    if not counts:
        return message(_NO_WINDOWS)
    spans, values = (
        [(start, end) for start, end, _ in counts],
        np.array([count for *_, count in counts], float),
    )
    tooltips = {
        index: tooltip_of(_heading(spans[index], backdrop), (title, values[index]))
        for index in _thinned(spans, values)
    }
    overlap = len(spans) > 1 and spans[1][0].timestamp() < spans[0][1].timestamp()
    if len(spans) <= _MAX_POINTS and not overlap:
        bars = []
        for index, tooltip in tooltips.items():
            start, end = (moment.timestamp() for moment in spans[index])
            gap = (end - start) / 12
            bars.append({"x": start + gap, "x2": end - gap, "y": values[index], "y2": 0, "tooltip": tooltip})
        layers = [Layer({"type": "rect", "opacity": 0.75}, bars)]
    else:
        points = [{"x": _middle(spans[index]), "y": values[index]} for index in tooltips]
        for index in _widest_gaps(spans):  # The line falls to 0 where no rows came.
            points += [{"x": edge.timestamp(), "y": 0} for edge in (spans[index - 1][1], spans[index][0])]
        layers = [Layer({"type": "line", "strokeWidth": 1.25}, sorted(points, key=lambda point: point["x"]))]
    layers.append(bands_around([_middle(spans[index]) for index in tooltips], tooltips.values()))
    y = Axis.around(title, [0, *values, math.nan if backdrop.level is None else backdrop.level.value])
    if y.high < 5 and not (values % 1).any():
        y = replace(y, style={"tickMinStep": 1, "format": "d"})
    return _on_backdrop(layers, spans, y, backdrop, _thinning_remark(spans))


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


def _stretch_numbers(spans: Sequence[Span]) -> Floats:
    """Cut the whole time into equal stretches that each get two points, and return each window's number."""
    middles = np.array([*map(_middle, spans)])
    numbers: Floats = (middles - middles[0]) // ((middles[-1] - middles[0]) / (_MAX_POINTS / 2 - 0.5))
    return numbers


def _thinned(spans: Sequence[Span], values: Floats) -> list[int]:
    """Return the positions of the windows to draw, which all have a value.

    Of many windows, each short stretch keeps its lowest and its highest, so that one bad hour in a year
    still shows. Both ends are kept too.
    """
    defined = np.flatnonzero(np.isfinite(values))
    if len(spans) <= _MAX_POINTS or not len(defined):
        return list(map(int, defined))
    stretches = np.split(defined, np.flatnonzero(np.diff(_stretch_numbers(spans)[defined])) + 1)
    kept = {stretch[pick(values[stretch])] for stretch in stretches for pick in (np.argmin, np.argmax)}
    return sorted(map(int, kept | {defined[0], defined[-1]}))


def _thinning_remark(spans: Sequence[Span]) -> str:
    return f"the highs and lows of {len(spans):,} windows" if len(spans) > _MAX_POINTS else ""


def _widest_gaps(spans: Sequence[Span]) -> list[int]:
    """Return the positions of the windows that follow a gap, keeping the widest gap of each short stretch."""
    gaps = sorted(
        after_gaps(spans), key=lambda index: spans[index][0].timestamp() - spans[index - 1][1].timestamp()
    )
    stretches = _stretch_numbers(spans)
    return list({stretches[index]: index for index in gaps}.values())


def _path_numbers(spans: Sequence[Span], values: Floats, kept: Sequence[int]) -> list[int]:
    """Number the unbroken lines through the kept windows. A line breaks where no window has a value."""
    defined = np.flatnonzero(np.isfinite(values))
    is_break = np.zeros(len(spans), bool)
    is_break[defined[after_gaps([spans[index] for index in defined.tolist()])]] = True
    if len(spans) > _MAX_POINTS:  # A gap that is too short to see would only leave the line in crumbs.
        is_break[defined[1:]] &= np.diff(_stretch_numbers(spans)[defined]) > 1
    return list(map(int, is_break.cumsum()[list(kept)]))
