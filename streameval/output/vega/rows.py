"""Charts with a row for each slice, class or metric."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streameval._formatting import format_estimate, interval_text, interval_title
from streameval.chart_data.groups import PlottedValue, values_to_include
from streameval.chart_data.labels import text_width, wrapped
from streameval.output.vega.chart import Specification
from streameval.output.vega.layers import (
    BAD,
    FIRST_COLOUR,
    GOOD,
    LINE_HEIGHT,
    MUTED,
    SURFACE,
    TEXT,
    Axis,
    Layer,
    Row,
    dotted_line,
    hover_bands,
    message,
    specification,
    tooltip_of,
    zero_line,
)
from streameval.registry.metrics import DELTA, describe, size_key
from streameval.report import Report
from streameval.statistics.comparison.differences import Difference

MAX_DOTS = 20
_NAME_LETTERS, _LABEL_GAP = 22, 10
_WIDE_LETTER = 6.6  # In pixels. The reader's font may be wider than the one that the chart is laid out with.
_VERDICT_COLOURS = {"better": GOOD, "worse": BAD, "unclear": MUTED}


class Dot(NamedTuple):
    """One row of a dot chart."""

    name: str
    report: Report
    link: str | None = None
    is_flagged: bool = False  # Whether there is a finding about it.
    reference: float = math.nan  # Its own value in the reference.


class Level(NamedTuple):
    """A value that a dotted line marks, with what it is."""

    name: str
    value: float


def named_rows(names: Sequence[Sequence[str]]) -> tuple[Axis, float]:
    """Return an axis that lists these names from the top down, and the height that they need."""
    # Vega centres only the first line of a label on its tick.
    offset = {"expr": f"(1 - length(y_labels[datum.value])) * {LINE_HEIGHT / 2}"}
    room = math.ceil(_WIDE_LETTER * max(text_width(line) for lines in names for line in lines)) + _LABEL_GAP
    axis = replace(
        Axis.of_names(None, names, labelOffset=offset, minExtent=room, labelPadding=_LABEL_GAP),
        scale={"reverse": True},
    )
    return axis, len(names) * (LINE_HEIGHT * max(map(len, names)) + 7)


def range_name(reports: Sequence[Report], key: str) -> str:
    """Return what the ranges around a key's values are, such as "95% interval", or "" if none has one."""
    ranged = [
        report for report in reports if PlottedValue.of(report, key).low < PlottedValue.of(report, key).high
    ]
    names = {
        interval_title(report._level) if key in report.intervals else "error bounds" for report in ranged
    }
    return " or ".join(sorted(names))


def estimate_entries(report: Report, key: str) -> list[tuple[str, float | str]]:
    """Return the lines of a tooltip on one key: its value, any interval, and the number of rows."""
    value, low, high = PlottedValue.of(report, key)
    entries: list[tuple[str, float | str]] = [(describe(key).title, value)]
    if low < high:
        entries.append((range_name([report], key).capitalize(), interval_text((low, high))))
    size = size_key(report) or "support"  # The second is in a class's report.
    if size in report and size != key:
        entries.append((describe(size).title, report[size]))
    return entries


def value_axis(key: str, estimates: Sequence[PlottedValue], levels: Sequence[float]) -> Axis:
    """Return an axis for a metric, which holds its values, their intervals and these other levels."""
    values = np.array([estimate.value for estimate in estimates])
    return Axis.around(describe(key).title, [*np.ravel(estimates), *levels, *values_to_include(values, key)])


def dots(
    shown: Sequence[Dot], key: str, level: Level | None, remark: str, all_values: Sequence[float]
) -> Specification:
    """Return one key of some reports as dots with their intervals, in the order given.

    `all_values` also has the values that are not shown. A line across the rows marks where most of those lie.
    """
    if not shown:
        return message("There is no value to show.")
    estimates = [PlottedValue.of(dot.report, key) for dot in shown]
    layers = [] if level is None else [dotted_line(tooltip_of("", level), x=level.value)]
    if key.startswith(DELTA):
        layers.append(zero_line("x"))
    ranks = np.sort(all_values).searchsorted([estimate.value for estimate in estimates])
    if np.isfinite(all_values).sum() > len(shown) >= MAX_DOTS:
        cut = {"y": int(np.abs(np.diff(ranks)).argmax()) + 0.5, "tooltip": "Others are left out here"}
        layers.append(Layer({"type": "rule", "color": MUTED, "strokeDash": [8, 5]}, [cut]))
    marks: dict[bool, list[Row]] = {False: [], True: []}
    references: list[Row] = []
    bands = []
    for row, (dot, estimate) in enumerate(zip(shown, estimates, strict=True)):
        entries = estimate_entries(dot.report, key)
        if math.isfinite(dot.reference):
            entries.append(("In the reference", dot.reference))
        tooltip = tooltip_of(dot.name, *entries)
        marks[dot.is_flagged].append({"x": estimate.value, "y": row, "tooltip": tooltip})
        references.append({"x": dot.reference, "y": row, "tooltip": tooltip})
        link = {} if dot.link is None else {"href": dot.link}
        bands.append({"y": row - 0.5, "y2": row + 0.5, "tooltip": tooltip, **link})
    for is_flagged, colour, shape in ((False, FIRST_COLOUR, "circle"), (True, BAD, "diamond")):
        intervals = [
            mark | {"x": estimates[mark["y"]].low, "x2": estimates[mark["y"]].high}
            for mark in marks[is_flagged]
            if estimates[mark["y"]].low < estimates[mark["y"]].high
        ]
        point = {"type": "point", "filled": True, "shape": shape, "size": 130 if is_flagged else 70}
        layers.append(Layer({"type": "rule", "color": colour, "strokeWidth": 2}, intervals))
        layers.append(Layer(point | {"color": colour}, marks[is_flagged]))
    ring = {"type": "point", "color": TEXT, "size": 110, "strokeWidth": 1.5}
    layers += [Layer(ring, [row for row in references if math.isfinite(row["x"])]), hover_bands(bands)]
    levels = [dot.reference for dot in shown] + ([] if level is None else [level.value])
    x = replace(value_axis(key, estimates, levels), style={"tickCount": 4})
    y, height = named_rows([wrapped(dot.name, _NAME_LETTERS) for dot in shown])
    if ranges := range_name([dot.report for dot in shown], key):
        remark = "; ".join(filter(None, [remark, f"a line is the dot's {ranges}"]))
    description = f"{describe(key).title}, from {shown[0].name} to {shown[-1].name}"
    return specification(layers, x, y, description, remark=remark, height=max(height, 60))


def differences(found: Sequence[Difference]) -> Specification:
    """Return differences with their intervals. Each has its own scale, since their units differ."""
    if not found:
        return message("The models have no metric to compare on.")
    layers, texts, bands = [], [], []
    for row, difference in enumerate(found):
        value, low, high = difference.value, difference.low, difference.high
        reach = max((abs(end) for end in (value, low, high) if math.isfinite(end)), default=0) or 1
        amount, interval = format_estimate(value, high - low, "+"), interval_text((low, high), "+")
        if math.isnan(value):
            amount = "undefined"
        entries = (
            ("Difference", amount),
            (interval_title(difference.level), interval),
            ("Verdict", difference.verdict),
        )
        tooltip = tooltip_of(describe(difference.key).title, *entries)
        colour, place = _VERDICT_COLOURS.get(difference.verdict, FIRST_COLOUR), {"y": row, "tooltip": tooltip}
        point = {"type": "point", "size": 70, "stroke": colour}
        layers += [
            Layer(
                {"type": "rule", "color": colour, "strokeWidth": 2},
                [place | {"x": low / reach, "x2": high / reach}],
            ),
            Layer(
                point | {"fill": SURFACE if difference.verdict == "unclear" else colour},
                [place | {"x": value / reach}],
            ),
        ]
        texts.append({"x": 1.1, "y": row, "text": [amount, difference.verdict]})
        bands.append({"y": row - 0.5, "y2": row + 0.5, "tooltip": tooltip})
    layers.insert(0, zero_line("x"))
    layers += [Layer({"type": "text", "align": "left", "dx": 6, "dy": -7}, texts), hover_bands(bands)]
    y, height = named_rows([wrapped(describe(difference.key).title, 16) for difference in found])
    x = Axis(None, -1.1, 1.1, {-0.7: ["lower"], 0: ["0"], 0.7: ["higher"]}, {"grid": False})
    description = "; ".join(f"{describe(difference.key).title}: {difference.verdict}" for difference in found)
    return specification(layers, x, y, description, height=max(height, 38 * len(found)))
