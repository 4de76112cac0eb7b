"""Charts of calibration, of the scores' histograms, and of the distribution of errors."""

import math
from dataclasses import replace
from itertools import pairwise

from streameval.chart_data.curves import fitted_top
from streameval.chart_data.distributions import Histograms, calibration_points, cumulative_shares
from streameval.chart_data.sources import NO_ROWS
from streameval.errors import InputError
from streameval.output.vega.chart import Specification
from streameval.output.vega.curves import Models
from streameval.output.vega.layers import (
    Axis,
    Layer,
    Row,
    SeriesName,
    digits_for,
    dotted_line,
    hover_bands,
    hover_points,
    line_rows,
    message,
    specification,
    tooltip_of,
)

_CALIBRATION_BINS = 15
_STEPS, _HOVER_STEP = 201, 5  # So a tooltip stands at every 2.5% of the rows.
_PERCENT = {"format": "~%"}


def calibration(models: Models) -> Specification:
    """Return each model's calibration curve, in bins of equal weight or failing that of equal width."""
    try:
        found = [calibration_points(model, _CALIBRATION_BINS, "quantile") for model in models.values()]
    except InputError:  # The evaluator keeps no scores, but may have the equal-width bins of `ece`.
        found = [calibration_points(model, _CALIBRATION_BINS, "uniform") for model in models.values()]
    if not (heaviest := max(points.weight.max(initial=0) for points in found)):
        return message(NO_ROWS)
    legend, titles = [SeriesName(name or "") for name in models], found[0].axis_titles
    lines, dots = [], []
    for series, points in enumerate(found):
        name = legend[series].name
        lines += line_rows(
            points.predicted, points.observed, tooltip_of(name or "Calibration"), series=series
        )
        for x, y, weight in zip(points.predicted, points.observed, points.weight, strict=True):
            share = f"{weight / points.weight.sum():.1%}"
            tooltip = tooltip_of(name, (titles[0], x), (titles[1], y), ("Share of the rows", share))
            size = round(20 + 60 * math.sqrt(weight / heaviest))
            dots.append({"x": x, "y": y, "series": series, "size": size, "tooltip": tooltip})
    top = fitted_top(*(values for points in found for values in (points.predicted, points.observed)))
    layers = [
        dotted_line("Perfect calibration", x=0, y=0, x2=top, y2=top),
        Layer({"type": "line"}, lines),
        Layer({"type": "circle"}, dots),
    ]
    x_axis, y_axis = (Axis(title, 0, top) for title in titles)
    return specification(layers, x_axis, y_axis, f"{titles[1]} against {titles[0].lower()}", legend=legend)


def histograms(found: Histograms) -> Specification:
    """Return histograms of scores, drawn over each other."""
    edges, shares, share_title = found
    if not shares:
        return message(NO_ROWS)
    legend = [SeriesName(name or "") for name in shares]
    bars, outlines, bands = [], [], []
    for series, heights in enumerate(shares.values()):
        steps = line_rows(edges, [*heights, heights[-1]], legend[series].name or "Scores", series=series)
        outlines += steps
        bars += [row | {"y2": 0} for row in steps]
    digits = digits_for(edges, 4)
    for index, (start, end) in enumerate(pairwise(edges)):
        entries = [(name or share_title, f"{heights[index]:.2%}") for name, heights in shares.items()]
        tooltip = tooltip_of(f"Scores from {start:.{digits}g} to {end:.{digits}g}", *entries)
        bands.append({"x": start, "x2": end, "tooltip": tooltip})
    layers = [
        Layer({"type": "area", "interpolate": "step-after", "fillOpacity": 0.25}, bars),
        Layer({"type": "line", "interpolate": "step-after", "strokeWidth": 1.5}, outlines),
        hover_bands(bands),
    ]
    x = Axis("Score", float(edges[0]), float(edges[-1]))
    y = Axis(share_title, 0, 1.05 * float(max(heights.max() for heights in shares.values())), style=_PERCENT)
    return specification(layers, x, y, "Histogram of the scores", legend=legend)


def cumulative(models: Models) -> Specification:
    """Return the share of the rows up to each absolute error or score, for each model."""
    found = [cumulative_shares(model, _STEPS) for model in models.values()]
    if not any(len(steps.values) for steps in found):
        return message(NO_ROWS)
    legend, subject = [SeriesName(name or "") for name in models], found[0].subject
    lines: list[Row] = []
    hovers = []
    for series, (_, values, shares, _) in enumerate(found):
        name = legend[series].name
        lines += line_rows(values, shares, tooltip_of(name or f"{subject}s"), series=series)
        step = _HOVER_STEP if len(values) > _STEPS / _HOVER_STEP else 1
        for value, share in zip(values[:0:-step], shares[:0:-step], strict=True):
            tooltip = tooltip_of(name, (subject, value), ("Rows up to it", f"{share:.1%}"))
            hovers.append({"x": value, "y": share, "series": series, "tooltip": tooltip})
    x = Axis.around(subject, (row["x"] for row in lines), margin=0.02)
    if x.low >= 0 and (starts := [steps.log_scale_from for steps in found if steps.log_scale_from]):
        powers = range(round(math.log10(min(starts))), math.floor(math.log10(x.high)) + 1)
        ticks = {10.0**power: [f"{10.0**power:,g}"] for power in powers[:: 1 + len(powers) // 6]}
        scale = {"type": "symlog", "constant": min(starts)}
        x = replace(x, title=f"{subject} (log scale)", low=0, labels={0: ["0"], **ticks}, scale=scale)
    layers = [Layer({"type": "line", "interpolate": "step-after"}, lines), hover_points(hovers)]
    y = Axis("Share of the rows up to it", 0, 1, style=_PERCENT)
    return specification(layers, x, y, f"The share of the rows up to each {subject.lower()}", legend=legend)
