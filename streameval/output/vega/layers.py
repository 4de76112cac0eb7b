"""Assembles a specification from axes and layers of marks.

Users' text is only ever data here. A mark names its series or its row by a number, and the labels are looked
up in a list. So a name is never part of an expression, a field's name or a format, and two may be alike.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from streameval._formatting import short_number
from streameval._text import printable
from streameval._types import Floats
from streameval.chart_data.labels import text_width, wrapped
from streameval.chart_data.sources import MAX_DRAWABLE
from streameval.output.vega.chart import Specification

# One mark. It may have the positions `x`, `y`, `x2` and `y2`, and `series`, `tooltip`, `href` and the others
# of `_CHANNELS`. Marks with the same `path` are joined into one line or area.
Row: TypeAlias = dict[str, Any]

TEXT, MUTED, GRID, SURFACE = "var(--text)", "var(--muted)", "var(--grid)", "var(--surface)"
GOOD, BAD, FIRST_COLOUR = "var(--good)", "var(--bad)", "var(--series-1)"
LINE_HEIGHT = 14
# Lines also differ in their dashes, for readers who cannot tell the colours apart. Eight colours and seven
# dashes give 56 pairs.
_COLOURS = [f"var(--series-{number})" for number in range(1, 9)]
_DASHES = [[1, 0], [7, 3], [2, 2], [9, 3, 2, 3], [4, 4], [13, 3], [6, 2, 2, 2, 2, 2]]
_WIDTH, _HEIGHT = 360, 210  # A phone has about this much room, so its text keeps its size.
_LEGEND_LETTERS, _REMARK_LETTERS, _MAX_TOOLTIP_LINE = 34, 46, 300
_SYMBOL_LETTERS = 5  # The room that an entry of a legend takes beside its text.
_CHANNELS: dict[str, dict[str, Any]] = {
    "tooltip": {"type": "nominal"},
    "href": {"type": "nominal"},
    "text": {"type": "nominal"},
    "size": {"type": "quantitative", "scale": None},
    "fillOpacity": {"type": "quantitative", "scale": None},
}
_LABELS = {"labelFontSize": 12, "aria": False, "labelLimit": 0}
_CONFIG = {
    "font": "Helvetica, Arial, sans-serif",  # These have the widths with which the labels were laid out.
    "view": {"stroke": None},
    "mark": {"color": FIRST_COLOUR, "opacity": 1},
    "rule": {"color": FIRST_COLOUR},
    "line": {"strokeWidth": 2, "strokeJoin": "round", "order": False},
    "text": {"color": TEXT, "fontSize": 12, "lineHeight": LINE_HEIGHT},
    "title": {"color": MUTED, "fontSize": 12, "fontWeight": "normal", "anchor": "start", "frame": "bounds"},
    "axis": {
        **_LABELS,
        "domain": False,
        "ticks": False,
        "gridColor": GRID,
        "labelColor": MUTED,
        "labelFlush": False,
        "labelLineHeight": LINE_HEIGHT,
        "labelPadding": 6,
        "labelSeparation": 6,
        "titleColor": MUTED,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {
        **_LABELS,
        "title": None,
        "orient": "bottom",
        "offset": 10,
        "rowPadding": 3,
        "columnPadding": 14,
        "labelColor": TEXT,
        "symbolLimit": 0,
        "symbolOpacity": 1,
        "symbolSize": 400,
        "symbolStrokeWidth": 2.5,
    },
}


@dataclass(frozen=True)
class Axis:
    """An axis that runs from `low` to `high`. With `labels`, it has exactly those ticks."""

    title: str | None
    low: float
    high: float
    labels: Mapping[float, Sequence[str]] | None = None  # The lines of text at each tick.
    style: Mapping[str, Any] = field(default_factory=dict)  # Properties of a Vega-Lite axis.
    scale: Mapping[str, Any] = field(default_factory=dict)  # Properties of a Vega-Lite scale.

    @classmethod
    def around(cls, title: str | None, values: Iterable[float], margin: float = 0.04) -> "Axis":
        """Return an axis that holds all the finite values, with a margin but never past 0 for its sake."""
        finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if high - low <= 1e-12 * abs(high) + 1e-300:
            return (
                cls(title, 0, 1)
                if abs(high) < 1e-300
                else cls(title, low - abs(low) / 20, high + abs(low) / 20)
            )
        room = margin * (high - low)
        return cls(title, max(low - room, 0) if low >= 0 else low - room, high + room)

    @classmethod
    def of_names(cls, title: str | None, names: Sequence[Sequence[str]], **style: Any) -> "Axis":
        """Return an axis on which these names, each in one or more lines, stand at 0, 1, 2 and so on."""
        style = {"grid": False, "labelOverlap": False, "labelColor": TEXT} | style
        return cls(title, -0.5, len(names) - 0.5, dict(enumerate(names)), style)

    def position(self, value: float) -> float | None:
        """Return a value as JSON, inside the axis and with no more digits than a screen could show."""
        if math.isnan(value):
            return None
        value = min(max(float(value), self.low), self.high)
        if "type" in self.scale:  # A log scale shows the small values in more detail.
            return float(f"{value:.5g}")
        return round(value, 5 - math.floor(math.log10(self.high - self.low)))


class Layer(NamedTuple):
    """Marks of one kind. `mark` is a Vega-Lite mark definition."""

    mark: Mapping[str, Any]
    rows: Sequence[Row]


class SeriesName(NamedTuple):
    """An entry of a legend: a user's name, which is wrapped if it is long, and a few words after it."""

    name: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.detail})" if self.name and self.detail else self.name or self.detail

    def lines(self) -> list[str]:
        """Return the entry's lines. The detail stays in one piece."""
        if not (self.name and self.detail) or text_width(str(self)) <= _LEGEND_LETTERS:
            return wrapped(self, _LEGEND_LETTERS, max_lines=4)
        *lines, last = wrapped(self.name, _LEGEND_LETTERS, max_lines=4)
        has_room = text_width(joined := f"{last} ({self.detail})") <= _LEGEND_LETTERS
        return [*lines, joined] if has_room else [*lines, last, f"({self.detail})"]


def specification(
    layers: Iterable[Layer],
    x: Axis,
    y: Axis,
    description: str,
    *,
    legend: Sequence[SeriesName] = (),
    remark: str = "",
    height: float = _HEIGHT,
) -> Specification:
    """Return a whole chart. The legend is below it, and the `remark` on what it leaves out is above.

    `description` is read aloud in the place of the picture. A row's `series` is a position in `legend`.
    """
    layers = [layer for layer in layers if layer.rows]
    axes = {"x": x, "y": y}
    lists = {
        f"{name}_labels": [*map(list, axis.labels.values())] for name, axis in axes.items() if axis.labels
    }
    lists["series_labels"] = [name.lines() for name in legend]
    chart: Specification = {
        "description": printable(description),
        "width": _WIDTH,
        "height": height,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": {"left": 2, "right": 10, "top": 4, "bottom": 4},
        "background": "transparent",
        "config": _CONFIG,
        "params": [{"name": name, "value": labels} for name, labels in lists.items()],
        "layer": [_layer(layer, axes, lists["series_labels"]) for layer in layers],
    }
    if remark:
        chart["title"] = {"text": wrapped(f"{remark[0].upper()}{remark[1:]}.", _REMARK_LETTERS, max_lines=5)}
    return chart


def message(sentence: str) -> Specification:
    """Return a sentence to show in the place of a chart that would be empty."""
    blank = Axis(None, 0, 1, labels={})
    text = Layer({"type": "text", "color": MUTED}, [{"x": 0.5, "y": 0.5, "text": sentence}])
    return specification([text], blank, blank, sentence, height=50)


def dotted_line(tooltip: str, **position: float) -> Layer:
    """Return a line to compare the data with. With only `x` or only `y`, it crosses the whole chart."""
    rows = [{**position, "tooltip": tooltip}] if all(map(math.isfinite, position.values())) else []
    return Layer(
        {"type": "rule", "color": TEXT, "opacity": 0.7, "strokeDash": [2, 3], "strokeWidth": 1.5}, rows
    )


def zero_line(axis: Literal["x", "y"]) -> Layer:
    """Return a solid line across the chart, where a difference is 0."""
    return Layer({"type": "rule", "color": TEXT}, [{axis: 0, "tooltip": "No difference"}])


def hover_points(rows: Sequence[Row]) -> Layer:
    """Return unseen dots that give a line its tooltips, since the line itself can have only one."""
    return Layer({"type": "circle", "size": 300, "opacity": 0}, rows)


def hover_bands(rows: Sequence[Row]) -> Layer:
    """Return unseen bands across the chart, each with the tooltip of all that lies in it."""
    return Layer({"type": "rect", "color": MUTED, "opacity": 0}, rows)


def bands_around(positions: Sequence[float], tooltips: Iterable[str]) -> Layer:
    """Return a hover band at each of some rising x positions, which reaches half way to the next."""
    middles = [one / 2 + other / 2 for one, other in pairwise(positions)]
    edges = zip([-math.inf, *middles], [*middles, math.inf], tooltips, strict=False)
    return hover_bands([{"x": start, "x2": end, "tooltip": text} for start, end, text in edges])


def line_rows(x: Iterable[float], y: Iterable[float], tooltip: str, **shared: int) -> list[Row]:
    """Return the rows of one line. Vega takes the tooltip of a line from its first point."""
    rows: list[Row] = [{"x": across, "y": up, **shared} for across, up in zip(x, y, strict=True)]
    return [rows[0] | {"tooltip": tooltip}, *rows[1:]] if rows else []


def tooltip_of(heading: object, *entries: tuple[str, float | str]) -> str:
    """Return a tooltip that has a heading, unless that is empty, and a line for each named value."""
    lines = [str(heading)] + [
        f"{name}: {value if isinstance(value, str) else number_text(value)}" for name, value in entries
    ]
    return "\n".join(wrapped(line, _MAX_TOOLTIP_LINE, max_lines=1)[0] for line in lines if line)


def number_text(value: float) -> str:
    """Return a number for a tooltip. A whole number has no decimal places."""
    value = float(value)
    return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else short_number(value, places=4)


def digits_for(scores: Floats, least: int) -> int:
    """Return how many significant digits tell some scores apart, which is more if they lie close together."""
    finite = scores[np.abs(scores) < MAX_DRAWABLE]
    if not len(finite) or not (spread := np.ptp(finite)):
        return least
    return least + max(math.ceil(math.log10(np.abs(finite).max() / spread) - 0.3), 0)


def _layer(layer: Layer, axes: Mapping[str, Axis], legend: Sequence[Sequence[str]]) -> Specification:
    fields = {name for row in layer.rows for name in row}
    encoding = {name: {"field": name, **_CHANNELS[name]} for name in _CHANNELS if name in fields}
    for name, axis in axes.items():
        if name in fields:
            encoding[name] = _position_channel(name, axis)
        if f"{name}2" in fields:
            encoding[f"{name}2"] = {"field": f"{name}2"}
    if "path" in fields:
        encoding["detail"] = {"field": "path", "type": "nominal"}
    if "series" in fields:
        encoding["color"] = _series_channel(legend, _COLOURS)
        if layer.mark["type"] == "line":
            encoding["strokeDash"] = _series_channel(legend, _DASHES)
    mark = dict(layer.mark)
    if "tooltip" in fields:
        encoding["description"] = encoding["tooltip"]
    else:
        mark["aria"] = False
    positions = {name + end: axis for name, axis in axes.items() for end in ("", "2")}
    values = [
        {name: positions[name].position(value) if name in positions else value for name, value in row.items()}
        for row in layer.rows
    ]
    return {"mark": mark, "data": {"values": values}, "encoding": encoding}


def _position_channel(name: str, axis: Axis) -> dict[str, Any]:
    title = axis.title and wrapped(axis.title, 48 if name == "x" else 34, max_lines=2)
    guide: dict[str, Any] = {"title": title, "tickCount": 5}
    largest = max(abs(axis.low), abs(axis.high))
    if axis.labels is not None:
        ticks = list(axis.labels)
        guide = {"title": title, "values": ticks}
        if ticks:
            guide["labelExpr"] = f"{name}_labels[indexof({ticks}, datum.value)]"
    elif not 1e-5 < largest < 1e15:
        guide["format"] = "~e"
    elif largest >= 1e5 and axis.high - axis.low > largest / 100:
        guide["format"] = "~s"
    scale = {"domain": [axis.low, axis.high], "nice": False, "zero": False, **axis.scale}
    guide.update(axis.style)
    return {"field": name, "type": "quantitative", "stack": None, "scale": scale, "axis": guide}


def _series_channel(legend: Sequence[Sequence[str]], styles: Sequence[object]) -> dict[str, Any]:
    numbers = list(range(len(legend)))
    scale = {"domain": numbers, "range": [styles[number % len(styles)] for number in numbers]}
    guide: dict[str, Any] | None = None
    if any(any(lines) for lines in legend):
        widths = [max(map(text_width, lines)) + _SYMBOL_LETTERS for lines in legend]
        room = _LEGEND_LETTERS + 2 * _SYMBOL_LETTERS
        columns = len(legend) if sum(widths) <= room else max(int(room // max(widths)), 1)
        guide = {"labelExpr": "series_labels[datum.value]", "symbolType": "stroke", "columns": columns}
    return {"field": "series", "type": "nominal", "scale": scale, "legend": guide}
