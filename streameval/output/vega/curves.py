"""Charts of ROC and precision-recall curves, and of metrics against a threshold or a cut-off."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from streameval._types import Array, Floats
from streameval.chart_data.curves import (
    AXIS_TITLES,
    NEEDS_BOTH_CLASSES,
    Area,
    Curve,
    class_curves,
    cutoff_curves,
    fitted_top,
    labelled_cutoffs,
    threshold_curves,
)
from streameval.chart_data.sources import NO_ROWS
from streameval.output.vega.chart import Specification
from streameval.output.vega.layers import (
    MUTED,
    SURFACE,
    TEXT,
    Axis,
    Layer,
    Row,
    SeriesName,
    bands_around,
    digits_for,
    dotted_line,
    hover_points,
    line_rows,
    message,
    specification,
    tooltip_of,
)

Models: TypeAlias = Mapping[str | None, Any]  # Each model's evaluator by name. A single model is named None.

_POINTS, _POINTS_PER_CLASS = 250, 100  # On one curve.
_POINTS_READ = 20_000  # Those are chosen from these, so that the few top scores keep their detail.
_HOVER_POINTS = (
    60  # In one chart, unless it has so many curves that each would get under `_MIN_HOVER_POINTS`.
)
_MIN_HOVER_POINTS = 8
_GREY_CURVES = 25
_NO_QUERIES = "No query has been counted."
_MAX_CUTOFFS, _MAX_LINEAR_CUTOFF = 60, 30


def classifier_curves(models: Models, area: Area) -> Specification | None:
    """Return the ROC or precision-recall curves of each model or class, with their thresholds marked."""
    found = {name: class_curves(model, area, _POINTS_READ, _GREY_CURVES) for name, model in models.items()}
    first = next(iter(found.values()))
    curves = [(name, curve) for name, of_model in found.items() for curve in of_model.named]
    if not curves:
        return message(NEEDS_BOTH_CLASSES)
    if len(models) > 1 and curves[0][1].label is not None:
        return None  # A curve for every class of every model would be a tangle.
    titles = AXIS_TITLES[area]
    legend = [_name_of(curve, name) for name, curve in curves]
    lines, hovers, marks, grey = [], [], [], []
    for series, (_, curve) in enumerate(curves):
        name, digits = legend[series].name, digits_for(curve.thresholds, 6)
        drawn = _spread_along(_POINTS if len(curves) <= 3 else _POINTS_PER_CLASS, curve.x, curve.y)
        lines += line_rows(curve.x[drawn], curve.y[drawn], tooltip_of(legend[series]), series=series)
        for index in _spread_along(max(_HOVER_POINTS // len(curves), _MIN_HOVER_POINTS), curve.x, curve.y):
            if math.isfinite(threshold := curve.thresholds[index]):
                hovers.append(
                    _point(name, series, titles, curve.x[index], curve.y[index], f"{threshold:.{digits}g}")
                )
        if (point := curve.operating_point) is not None:
            marks.append(_point(name, series, titles, point.x, point.y, f"{point.threshold:.15g}"))
    for path, curve in enumerate(first.others):
        grey += line_rows(curve.x, curve.y, tooltip_of(_name_of(curve)), path=path)
    line: dict[str, Any] = {"type": "line"}
    chance = dotted_line("Chance", x=0, y=0, x2=1, y2=1)
    if area == "average_precision":
        line["interpolate"] = "step-after"
        chance = dotted_line(tooltip_of("Chance", ("Precision", first.prevalence)), y=first.prevalence)
    layers = [
        chance,
        Layer(line | {"color": MUTED, "strokeWidth": 1, "opacity": 0.35}, grey),
        Layer(line, lines),
        hover_points(hovers),
        Layer({"type": "circle", "size": 110, "stroke": SURFACE, "strokeWidth": 1.5}, marks),
    ]
    remarks = [f"{first.remark}, with a sample of the others in grey"] if first.remark else []
    thresholds = {curve.operating_point.threshold for _, curve in curves if curve.operating_point}
    if thresholds:
        which = (
            f"the threshold of {min(thresholds):.15g}" if len(thresholds) == 1 else "each label's threshold"
        )
        remarks.append(f"{'the dot marks' if len(marks) == 1 else 'dots mark'} {which}")
    description = f"{titles[1]} against {titles[0].lower()}: {'; '.join(map(str, legend))}"
    x, y = (Axis(title, 0, 1) for title in titles)
    return specification(layers, x, y, description, legend=legend, remark="; ".join(remarks))


def _name_of(curve: Curve, model: str | None = None) -> SeriesName:
    return SeriesName(model or ("" if curve.label is None else str(curve.label)), curve.area_text)


def _spread_along(most: int, *coordinates: Floats) -> Array:
    """Return the positions of at most so many points of a curve, at even distances along it."""
    if len(coordinates[0]) <= most:
        return np.arange(len(coordinates[0]))
    distance = np.append(0, np.nan_to_num(np.abs(np.diff(coordinates))).max(axis=0).cumsum())
    return np.unique(distance.searchsorted(np.linspace(0, distance[-1], most)))


def _point(name: str, series: int, titles: tuple[str, str], x: float, y: float, threshold: str) -> Row:
    tooltip = tooltip_of(name, ("Threshold", threshold), (titles[1], y), (titles[0], x))
    return {"x": x, "y": y, "series": series, "tooltip": tooltip}


def by_threshold(evaluator: Any) -> Specification:
    """Return precision, recall and F1 against the threshold."""
    thresholds, metrics, current = threshold_curves(evaluator, _POINTS_READ)
    if not len(thresholds):
        return message(NO_ROWS)
    x = Axis.around("Threshold", [*thresholds, math.nan if current is None else current], margin=0.01)
    drawn = _spread_along(_POINTS, thresholds / (x.high - x.low), *metrics.values())
    if current is not None and current <= thresholds[-1]:  # The lines are exact at the dotted one.
        drawn = np.union1d(drawn, thresholds.searchsorted(current))
    thresholds, metrics = thresholds[drawn], {title: values[drawn] for title, values in metrics.items()}
    across = np.linspace(thresholds[0], thresholds[-1], _HOVER_POINTS)
    hovered = np.unique(thresholds.searchsorted(across).clip(max=len(thresholds) - 1))
    heading = f"Threshold {{:.{digits_for(thresholds, 6)}g}}"
    layers = _metric_lines(thresholds, metrics, hovered, heading, {"interpolate": "step-before"})
    remark = ""
    if current is not None:
        layers.append(dotted_line(f"The threshold in use: {current:.15g}", x=current))
        remark = f"the dotted line marks the threshold of {current:.15g}"
    description, legend = "Precision, recall and F1 against the threshold", [*map(SeriesName, metrics)]
    return specification(layers, x, Axis(None, 0, 1), description, legend=legend, remark=remark)


def by_cutoff(evaluator: Any) -> Specification:
    """Return a ranker's mean precision and recall against the number of items shown."""
    cutoffs, precision, recall = cutoff_curves(evaluator, _MAX_CUTOFFS)
    if np.isnan(precision).all():
        return message(_NO_QUERIES)
    metrics, last = {"Precision": precision, "Recall": recall}, int(cutoffs[-1])
    x = Axis("Items shown", 0.5, last + 0.5, style={"tickMinStep": 1, "format": "d"})
    if last > _MAX_LINEAR_CUTOFF:
        ticks = [
            tick for power in range(len(str(last))) for tick in (10**power, 3 * 10**power) if tick <= last
        ]
        x = Axis(
            "Items shown (log scale)", 1, last, {tick: [f"{tick:,}"] for tick in ticks}, scale={"type": "log"}
        )
    layers = _metric_lines(cutoffs, metrics, np.arange(len(cutoffs)), "Top {:,}", {})
    if last <= _MAX_LINEAR_CUTOFF:
        layers.insert(1, Layer({"type": "circle", "size": 30}, layers[0].rows))
    y, description = (
        Axis(None, 0, fitted_top(precision, recall)),
        "Precision and recall by the length of the list",
    )
    return specification(layers, x, y, description, legend=[*map(SeriesName, metrics)])


def _metric_lines(
    x: Array, metrics: Mapping[str, Floats], hovered: Array, heading: str, style: Mapping[str, Any]
) -> list[Layer]:
    """Return a line for each metric, and a tooltip of them all at the `hovered` positions."""
    lines = [
        row
        for series, (title, values) in enumerate(metrics.items())
        for row in line_rows(x, values, title, series=series)
    ]
    tooltips = [
        tooltip_of(heading.format(x[index]), *((title, values[index]) for title, values in metrics.items()))
        for index in hovered
    ]
    return [Layer({"type": "line", **style}, lines), bands_around(x[hovered].tolist(), tooltips)]


def ranker_curves(models: Models) -> Specification:
    """Return each ranker's mean precision against its mean recall, on axes that fit them."""
    found = [cutoff_curves(model, _MAX_CUTOFFS) for model in models.values()]
    if all(np.isnan(curves.precision).all() for curves in found):
        return message(_NO_QUERIES)
    x = Axis("Recall", 0, fitted_top(*(curves.recall for curves in found)))
    y = Axis("Precision", 0, fitted_top(*(curves.precision for curves in found)))
    legend = [SeriesName(name or "") for name in models]
    hovers: list[Row] = []
    dots: list[Row] = []
    lines, labels = [], []
    labelled = labelled_cutoffs(found[0], x.high, y.high)
    for series, (cutoffs, precision, recall) in enumerate(found):
        name = legend[series].name
        lines += line_rows(recall, precision, tooltip_of(name or "Precision and recall"), series=series)
        for index, cutoff in enumerate(cutoffs):
            values = ("Items shown", cutoff), ("Precision", precision[index]), ("Recall", recall[index])
            place = {"x": recall[index], "y": precision[index]}
            (dots if index in labelled else hovers).append(
                place | {"series": series, "tooltip": tooltip_of(name, *values)}
            )
            if series == 0 and index in labelled:
                labels.append(place | {"text": f"top {cutoff:,}"})
    text = {"type": "text", "align": "left", "dx": 3, "dy": -11}
    layers = [
        Layer({"type": "line"}, lines),
        hover_points(hovers),
        Layer({"type": "circle", "size": 60}, dots),
        Layer(text | {"color": SURFACE, "stroke": SURFACE, "strokeWidth": 3}, labels),  # It clears the lines.
        Layer(text | {"color": TEXT}, labels),
    ]
    return specification(layers, x, y, "Precision against recall, at each length of the list", legend=legend)
