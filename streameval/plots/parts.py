"""One metric over time, and by slice."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import dates

from streameval._text import in_words
from streameval._types import Floats
from streameval.core.accumulator import Accumulator
from streameval.core.spec import Spec
from streameval.inputs import settings
from streameval.inputs.times import zone_of
from streameval.plots.canvas import GUIDE, axes, caption, legend, say, text, title_of, unsuited
from streameval.registry.metrics import DELTA, Scale, describe, main_key
from streameval.report import Report, as_report, first_report
from streameval.slicing.selection import Window, overall_result, slice_results, window_results
from streameval.slicing.slice_names import slice_names
from streameval.statistics.comparison.differences import Comparison, differences_of, with_deltas

MOST_ROWS, _LEAST_REACH = 24, 0.05


def over_time(
    accumulator: Accumulator, ax: Any = None, *, key: str | None = None, label: str | None = None
) -> Any:
    """A metric in each window of a `Windowed`, with its interval or bounds. By default the main one.

    Of a `Compared`, it shows each challenger's difference from the baseline.
    """
    if (windows := window_results(accumulator)) is None:
        raise unsuited(accumulator, "a Windowed")
    for shown, name, view in _views(overall_result(accumulator.fresh()), key, label):
        ax = timeline(
            [window._replace(result=view(window.result)) for window in windows],
            ax,
            shown,
            Spec.of(accumulator).timezone,
            name,
        )
    return ax


def by_slice(
    accumulator: Accumulator, ax: Any = None, *, key: str | None = None, label: str | None = None
) -> Any:
    """A metric in each slice of a `Sliced`, beside that of all rows. Of many, the lowest and highest."""
    if (slices := slice_results(accumulator)) is None:
        raise unsuited(accumulator, "a Sliced")
    for shown, name, view in _views(overall := overall_result(accumulator), key, label):
        named = list(zip(slice_names(slices), map(view, slices.values()), strict=True))
        ax = dots(named, ax, shown, "slice", view(overall)[shown], name)
    return ax


def _views(
    result: Any, key: str | None, label: str | None
) -> Iterator[tuple[str, str | None, Callable[[Any], Report]]]:
    """For each series: its key, its label, and how to get its report from a result like this one."""
    if not isinstance(result, Comparison):
        yield _checked(key, result), label, as_report
        return
    for own in differences_of(result, key):
        name = ", ".join(filter(None, [label, f"{own.model} less {own.baseline}"]))
        yield DELTA + own.key, name, partial(with_deltas, name=own.model)


def timeline(windows: Sequence[Window], ax: Any, key: str, zone: str, label: str | None = None) -> Any:
    ax = axes(
        ax, title=f"{title_of(key)} over time", xlabel=f"Start of the window ({zone})", ylabel=title_of(key)
    )
    if not windows:
        return say(ax, "No window holds rows.")
    starts = dates.date2num([window.start for window in windows])
    values = np.array([_with_bounds(first_report(window.result), key) for window in windows], float)
    # The line breaks where a window holds no rows.
    gaps = np.flatnonzero(np.diff(starts) > 1.5 * np.diff(starts).min(initial=np.inf)) + 1
    starts, values = np.insert(starts, gaps, starts[gaps]), np.insert(values, gaps, np.nan, axis=0)
    known = np.pad(~np.isnan(values[:, 0]), 1)
    marked = known[1:-1] & (~(known[:-2] | known[2:]) | (len(starts) <= 100))
    (line,) = ax.plot(starts, values[:, 0], marker=".", markevery=marked.tolist(), label=caption(label))
    ax.fill_between(starts, values[:, 1], values[:, 2], color=line.get_color(), alpha=0.25, linewidth=0)
    last = starts[-1] if len(starts) > 1 else dates.date2num(windows[0].end)
    ax.update_datalim([(starts[0], 0), (last, 0)], updatey=False)
    ax.update_datalim([(0, end) for end in _least_range(values, key)], updatex=False)
    if key.startswith(DELTA):
        ax.axhline(0, color="0.3", linewidth=1)
    ax.autoscale_view()
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(zone_of(zone), minticks=3, maxticks=7))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone_of(zone)))
    if undefined := sum(math.isnan(first_report(window.result)[key]) for window in windows):
        ax.set_title(f"{ax.get_title()}\n(undefined in {undefined:,} of {len(windows):,} windows)")
    legend(ax)
    return ax


def dots(
    named: Sequence[tuple[str, Report]],
    ax: Any,
    key: str,
    kind: str,
    overall: float,
    label: str | None = None,
) -> Any:
    ax = axes(ax, title=f"{title_of(key)} by {kind}", xlabel=title_of(key))
    rows = sorted((row for row in named if math.isfinite(row[1][key])), key=lambda row: row[1][key])
    remarks = [f"undefined in {len(named) - len(rows):,}"] if len(rows) < len(named) else []
    if len(rows) > MOST_ROWS:
        remarks.insert(0, f"the lowest and highest {MOST_ROWS // 2} of {len(rows):,}")
        rows = rows[: MOST_ROWS // 2] + rows[-MOST_ROWS // 2 :]
    if remarks:
        ax.set_title(f"{ax.get_title()}\n({'; '.join(remarks)})")
    if not rows:
        return say(ax, f"No {kind} has a value.")
    names: list[str] = []
    for name, _ in rows:
        name = text(name)
        while name in names:  # Names that were shortened may clash.
            name += " "
        names.append(name)
    value, low, high = np.array([_with_bounds(report, key) for _, report in rows]).T
    (line,) = ax.plot(value, names, "o", label=caption(label))
    ax.hlines(names, low, high, color=line.get_color())
    if key.startswith(DELTA):
        ax.axvline(0, color="0.3", linewidth=1)
    if math.isfinite(overall):
        ax.axvline(overall, **GUIDE | {"color": line.get_color()})
    ax.update_datalim([(end, 0) for end in _least_range(value, key)], updatey=False)
    ax.margins(y=0.6 / len(names))
    ax.locator_params(axis="x", nbins=4)
    ax.yaxis.set_inverted(True)
    ax.tick_params(axis="y", labelsize="small")
    legend(ax)
    return ax


def _least_range(values: Floats, key: str) -> list[float]:
    """What an axis must include. Too close a zoom would make noise look like news."""
    known = values[np.isfinite(values)]
    if describe(key).scale is Scale.SIZE or key.startswith(DELTA):
        return [0]
    if not len(known) or known.min() < 0 or known.max() > 1:
        return []
    middle = (known.min() + known.max()) / 2
    reach = min(_LEAST_REACH, middle)
    return [middle - reach, min(middle + reach, 1)]


def _checked(key: str | None, report: Report) -> str:
    if key is not None and key not in report:
        raise settings.refusal("key", key, f"one of {in_words(list(report), 60)}")
    return key or main_key(report)


def _with_bounds(report: Report, key: str) -> tuple[float, float, float]:
    return report[key], *(report.intervals.get(key) or report.bounds.get(key, (report[key], report[key])))
