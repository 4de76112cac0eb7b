"""Figures that compare groups of rows: windows of time, slices, and the models of a comparison."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates

from streameval._text import join_with_and
from streameval._types import Floats
from streameval.chart_data.groups import (
    PlottedValue,
    after_gaps,
    compared_keys,
    extremes,
    undefined_remark,
    values_to_include,
)
from streameval.chart_data.sources import cannot_draw
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.inputs import settings
from streameval.inputs.times import parse_zone
from streameval.plots.canvas import (
    GUIDE_LINE,
    Axes,
    add_legend,
    add_remark,
    legend_entry,
    metric_title,
    prepare_axes,
    safe_text,
    show_message,
)
from streameval.registry.metrics import DELTA, main_key
from streameval.report import Report, as_report, first_report
from streameval.slicing.selection import Window, overall_result, slice_results, window_results
from streameval.slicing.slice_names import slice_names
from streameval.statistics.comparison.differences import differences_of, with_deltas

_MAX_ROWS = 24  # Of a dot plot.
_MAX_MARKED_WINDOWS = 100


class _Series(NamedTuple):
    """One line or set of dots: a single model's metric, or one challenger's difference from the baseline."""

    key: str
    label: str | None
    report_in: Callable[[Any], Report]  # Finds the report that has the key in the result of one group.


def over_time(
    accumulator: Accumulator, ax: Axes = None, *, key: str | None = None, label: str | None = None
) -> Axes:
    """Draw a metric in each window of a `Windowed`, with its interval or bounds. The default is the main one.

    Of a `Compared`, it shows each challenger's difference from the baseline.
    """
    if (windows := window_results(accumulator)) is None:
        raise cannot_draw(accumulator, "a Windowed")
    spec = Spec.of(accumulator)
    for series in _series(spec, key, label):
        reports = [window._replace(result=series.report_in(window.result)) for window in windows]
        ax = _time_series(reports, ax, series.key, spec.timezone, series.label)
    return ax


def by_slice(
    accumulator: Accumulator, ax: Axes = None, *, key: str | None = None, label: str | None = None
) -> Axes:
    """Draw a metric in each slice of a `Sliced`, beside that of all rows. Of many, it shows the extremes."""
    if (slices := slice_results(accumulator)) is None:
        raise cannot_draw(accumulator, "a Sliced")
    overall = overall_result(accumulator)
    for series in _series(Spec.of(accumulator), key, label, overall):
        named = list(zip(slice_names(slices), map(series.report_in, slices.values()), strict=True))
        ax = _dot_plot(named, ax, series.key, series.report_in(overall)[series.key], series.label)
    return ax


def differences(accumulator: Accumulator, ax: Axes = None, *, keys: Sequence[str] | None = None) -> Axes:
    """Draw each difference of a `Compared` with its interval. One that stays clear of 0 has a filled dot."""
    if not isinstance(accumulator, Accumulator) or not Spec.of(accumulator).models:
        raise cannot_draw(accumulator, "a Compared")
    comparison: Any = overall_result(accumulator)
    baseline, *challengers = comparison
    if keys is None:
        keys = compared_keys(comparison[baseline])
    keys = [keys] if isinstance(keys, str) else keys
    title = f"Difference from {safe_text(baseline, 40, max_lines=3)}"
    ax = prepare_axes(ax, title=title, xlabel="Model minus baseline (a hollow dot is unclear)")
    for index, name in enumerate(challengers):
        found = [comparison.difference(key, name) for key in keys]
        heights = np.arange(len(keys)) + 0.6 * ((index + 0.5) / len(challengers) - 0.5)
        values, lows, highs = np.array([(each.value, each.low, each.high) for each in found]).reshape(-1, 3).T
        (line,) = ax.plot(values, heights, "o", label=legend_entry(name), zorder=3)
        ax.hlines(heights, lows, highs, color=line.get_color())
        is_unclear = np.array([difference.verdict == "unclear" for difference in found], bool)
        ax.scatter(values[is_unclear], heights[is_unclear], s=16, color="white", zorder=4)
    ax.axvline(0, color="0.3", linewidth=1)
    spec = Spec.of(accumulator)
    hints = ["\n(lower is better)" if spec.describe(key).higher_is_better is False else "" for key in keys]
    ax.set_yticks(range(len(keys)), [metric_title(key) + hint for key, hint in zip(keys, hints, strict=True)])
    ax.set_ylim(len(keys) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=4)
    add_legend(ax)
    return ax


def _time_series(windows: Sequence[Window], ax: Axes, key: str, zone: str, label: str | None = None) -> Axes:
    """Draw one key of the windows' reports as a line, with a band for its interval or bounds."""
    title = metric_title(key)
    ax = prepare_axes(ax, title=f"{title} over time", xlabel=f"Start of the window ({zone})", ylabel=title)
    if not windows:
        return show_message(ax, "No window holds rows.")
    starts = dates.date2num([window.start for window in windows])
    values: Floats = np.array([PlottedValue.of(first_report(window.result), key) for window in windows])
    add_remark(ax, undefined_remark(values[:, 0]))
    # A nan breaks the line where a window holds no rows.
    gaps = np.array(after_gaps([window[:2] for window in windows]), np.intp)
    starts, values = np.insert(starts, gaps, starts[gaps]), np.insert(values, gaps, np.nan, axis=0)
    # Among many windows, only a point with no neighbour needs a marker to be seen.
    has_value = np.pad(~np.isnan(values[:, 0]), 1)
    is_alone = ~(has_value[:-2] | has_value[2:])
    marked = has_value[1:-1] & (is_alone | (len(starts) <= _MAX_MARKED_WINDOWS))
    (line,) = ax.plot(starts, values[:, 0], marker=".", markevery=marked.tolist(), label=legend_entry(label))
    ax.fill_between(starts, values[:, 1], values[:, 2], color=line.get_color(), alpha=0.25, linewidth=0)
    last = starts[-1] if len(starts) > 1 else dates.date2num(windows[0].end)
    ax.update_datalim([(starts[0], 0), (last, 0)], updatey=False)
    ax.update_datalim([(0, end) for end in values_to_include(values, key)], updatex=False)
    if key.startswith(DELTA):
        ax.axhline(0, color="0.3", linewidth=1)
    ax.autoscale_view()
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(parse_zone(zone), minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, parse_zone(zone)))
    add_legend(ax)
    return ax


def _dot_plot(
    named: Sequence[tuple[str, Report]], ax: Axes, key: str, dotted_line: float, label: str | None
) -> Axes:
    """Draw one key of some slices' reports as sorted dots, with a line at the value `dotted_line`."""
    ax = prepare_axes(ax, title=f"{metric_title(key)} by slice", xlabel=metric_title(key))
    shown, remark = extremes([report[key] for _, report in named], _MAX_ROWS)
    add_remark(ax, remark)
    if not (rows := [named[index] for index in shown]):
        return show_message(ax, "No slice has a value.")
    names: list[str] = []
    for name, _ in rows:
        name = safe_text(name, max_lines=2 if len(rows) <= _MAX_ROWS // 2 else 1)
        while name in names:  # Names that were shortened may clash.
            name += " "
        names.append(name)
    value, low, high = np.array([PlottedValue.of(report, key) for _, report in rows]).T
    (line,) = ax.plot(value, names, "o", label=legend_entry(label))
    ax.hlines(names, low, high, color=line.get_color())
    if key.startswith(DELTA):
        ax.axvline(0, color="0.3", linewidth=1)
    if math.isfinite(dotted_line):
        ax.axvline(dotted_line, **GUIDE_LINE | {"color": line.get_color()})
    ax.update_datalim([(end, 0) for end in values_to_include(value, key)], updatey=False)
    ax.margins(y=0.6 / len(names))
    ax.locator_params(axis="x", nbins=4)
    ax.yaxis.set_inverted(True)
    ax.tick_params(axis="y", labelsize="small")
    add_legend(ax)
    return ax


def _series(spec: Spec, key: str | None, label: str | None, result: Any = None) -> Iterator[_Series]:
    """Yield what to draw. `result` shows which keys there are, and by default is that of no rows."""
    result = overall_result(spec.build()) if result is None else result
    if spec.models:
        for difference in differences_of(result, key):
            name = ", ".join(filter(None, [label, f"{difference.model} minus {difference.baseline}"]))
            yield _Series(DELTA + difference.key, name, partial(with_deltas, name=difference.model))
    elif key is None or key in result:
        yield _Series(key or main_key(result), label, as_report)
    else:
        raise settings.setting_error("key", key, f"one of {join_with_and(list(result), 60)}")
