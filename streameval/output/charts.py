"""Chooses the charts of a page. `streameval.plots` draws most of them, and this adds the findings' marks."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from streameval import plots
from streameval._cached import cached
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.inputs.slices import SliceKey
from streameval.output.document import Chart
from streameval.output.results import DriftReference, NamedResults, Results, named_groups, named_slices
from streameval.output.statements import leading_differences, leading_key
from streameval.plots.canvas import GUIDE_LINE, Axes, add_legend, safe_text
from streameval.plots.curves import by_cutoff
from streameval.plots.distributions import score_shift
from streameval.plots.groups import MAX_ROWS, dot_plot, time_series
from streameval.registry.metrics import ESTIMATED, class_key, main_key, size_key
from streameval.report import Report, first_report
from streameval.slicing import selection
from streameval.slicing.selection import Window
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.comparison.closed_forms import with_closed_intervals
from streameval.statistics.findings.finding import Finding, slice_titles, worst_span
from streameval.statistics.unlabelled.drift import LARGE_PSI

_BAND = "The band is each window's 95% interval."
_MAX_SLICES_WITH_INTERVALS = 1000
_DARK_LINE = GUIDE_LINE | {"color": "0.3"}
_FINDING_STYLE, _REFERENCE_STYLE = {"color": "#c62828", "alpha": 0.13}, {"color": "0.5", "alpha": 0.13}
_PROVISIONAL_STYLE = {"facecolor": "none", "edgecolor": "0.75", "hatch": "//"}


def _draw_calibration(accumulator: Accumulator, ax: Axes) -> Axes:
    """Draw the calibration curve in bins of equal weight, or failing that of equal width."""
    try:
        return plots.calibration(accumulator, ax, strategy="quantile")
    except InputError:  # The evaluator keeps no scores, but may have the equal-width bins of `ece`.
        return plots.calibration(accumulator, ax)


# Every page tries all of these, and each raises InputError for a model that it does not suit.
_CAPTIONS: dict[Callable[..., Axes], str] = {
    plots.roc: "Positives found against false alarms. The top left is best; the dotted line is chance.",
    plots.pr: "What finding more costs in precision. Nearer the top right is better.",
    plots.confusion_matrix: "Rows are the truth, and columns the prediction. The diagonal is right.",
    _draw_calibration: "On the dotted line, probabilities mean what they say. Larger dots hold more rows.",
    plots.scores: "Where the scores lie. The less two classes overlap, the better.",
    plots.thresholds: "What flagging every score from a threshold up would give.",
    plots.cumulative: "The height is the share of the rows at or below a value. The median is at 0.5.",
    by_cutoff: "A longer list finds more, and usually holds more noise.",
}


class _Shade(NamedTuple):
    """A shaded stretch of time in a chart."""

    start: datetime
    end: datetime
    label: str
    style: dict[str, Any]


class Charts:
    """The charts of one page."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._pooled = selection.pooled_over_time(results.accumulator)
        self._all_rows = selection.all_rows(self._pooled)
        self._provisional = results.monitor.provisional if results.monitor else ()

    def gallery(self) -> list[Chart]:
        """Return the charts that follow the cards."""
        if self._results.spec.models:
            return list(self._comparison_charts()) if leading_differences(self._results) else []
        if self._results.drift is not None:
            return list(self._drift_charts(self._results.drift))
        return list(self._one_model_charts(key)) if (key := leading_key(self._results)) else []

    def of_finding(self, finding: Finding) -> Chart:
        """Return the chart that stands beside a finding: its slice over time, or beside the other slices."""
        baseline = "in the reference" if finding.start else "of the other slices"
        caption, slice_key = f"The dotted line is the value {baseline}.", (finding.column, finding.value)
        if self._results.windows:
            draw = partial(self._draw_over_time, finding.key, slice_key, finding, finding.expected)
            return Chart(draw, f"{_BAND} {caption}", height=2.7)
        in_column = {key: report for key, report in self._slices.items() if key[0] == finding.column}
        return _dot_chart(named_slices(in_column), finding.key, "slice", finding.expected, caption)

    def _one_model_charts(self, key: str) -> Iterator[Chart]:
        results, overall = self._results, self._results.overall
        if results.windows:
            changes = (
                found for found in results.findings or () if found.start and found.kind == "performance"
            )
            first = next(changes, None)
            caption = f"{_BAND} Red marks when the first finding holds." if first else _BAND
            yield Chart(partial(self._draw_over_time, key, ALL_ROWS, first, math.nan), caption)
            caption = "A change here can explain one in the metrics."
            if self._provisional:
                caption += " Provisional windows may still lack labels."
            for other in ("prevalence", size_key(overall)):
                if other is not None and other in overall and other != key:
                    yield Chart(partial(self._draw_shaded, results.windows, other, []), caption)
        for plot, caption in _CAPTIONS.items():
            yield Chart(partial(plot, self._all_rows), caption)
        if classes := named_groups(results).get("class"):
            rate = class_key(classes[0][1])
            caption = "The dotted line is the macro average. Small classes stray furthest by chance."
            yield _dot_chart(classes, rate, "class", overall.get(f"{rate}_macro", math.nan), caption)
        if self._slices:
            caption = "The dotted line is all rows. Small slices stray furthest by chance."
            yield _dot_chart(named_slices(self._slices), key, "slice", overall[key], caption)

    def _comparison_charts(self) -> Iterator[Chart]:
        results = self._results
        caption = "A line that stays clear of 0 is a clear difference."
        yield Chart(partial(plots.differences, self._all_rows), caption)
        for plot in (plots.roc, plots.pr, _draw_calibration, plots.cumulative):
            yield Chart(partial(plot, self._all_rows), _CAPTIONS[plot])
        if results.windows:
            yield Chart(partial(plots.over_time, results.accumulator, key=results.key), _BAND)
        if results.slices:
            caption = "Each line is a slice's 95% interval. The dotted line is all rows."
            draw = partial(plots.by_slice, self._pooled, key=results.key)
            yield Chart(draw, caption, _height_for(results.slices))

    def _drift_charts(self, reference: DriftReference) -> Iterator[Chart]:
        results = self._results
        caption = "Where the scores lay, and where they lie now."
        yield Chart(partial(score_shift, reference.scores, self._all_rows), caption)
        dotted_lines = {"psi": (LARGE_PSI, "the usual mark of a large shift")}
        if (key := main_key(results.overall)).startswith(ESTIMATED):
            dotted_lines[key] = reference.report[key.removeprefix(ESTIMATED)], "the reference's"
        for key, (level, meaning) in dotted_lines.items():
            caption = f"The dotted line is {meaning}."
            if results.windows:
                yield Chart(partial(self._draw_drift_over_time, key, level), caption)
            if results.slices:
                yield _dot_chart(named_slices(results.slices), key, "slice", level, caption)

    @cached
    def _slices(self) -> dict[SliceKey, Report]:
        """Each slice's report, with an interval for the leading metric if that is quick to find."""
        slices, key = dict(self._results.slices or {}), leading_key(self._results)
        if len(slices) > _MAX_SLICES_WITH_INTERVALS or not self._results.spec.has_slices or key is None:
            return slices
        return {
            slice_key: with_closed_intervals(selection.one_slice(self._pooled, slice_key), report, [key])
            for slice_key, report in slices.items()
        }

    def _draw_over_time(
        self, key: str, slice_key: SliceKey, finding: Finding | None, expected: float, ax: Axes
    ) -> Axes:
        """Draw a metric of all rows or of one slice, and shade the reference and the finding."""
        windows, one_slice = [], None if slice_key == ALL_ROWS else slice_key
        for start, end, rows in selection.each_window(self._results.accumulator, one_slice):
            report = with_closed_intervals(rows, first_report(rows.compute()), [key])
            if report.get("count") != 0:
                windows.append(Window(start, end, report))
        shades = []
        if (reference := self._results.reference) is not None:
            shades.append(_Shade(reference.start, reference.end, "Reference", _REFERENCE_STYLE))
        first, last = (None, None) if finding is None else worst_span(finding)
        if first is not None and last is not None:
            shades.append(_Shade(first, last, "Finding", _FINDING_STYLE))
        ax = self._draw_shaded(windows, key, shades, ax)
        if one_slice is not None:
            ax.set_title(safe_text(slice_titles([one_slice])[0], max_length=44))
        if windows and math.isfinite(expected):
            ax.axhline(expected, **_DARK_LINE)
        return ax

    def _draw_drift_over_time(self, key: str, level: float, ax: Axes) -> Axes:
        ax = time_series(self._results.windows or [], ax, key, self._results.spec.timezone)
        ax.axhline(level, **_DARK_LINE)
        return ax

    def _draw_shaded(self, windows: Sequence[Window], key: str, shades: list[_Shade], ax: Axes) -> Axes:
        """Draw a metric over time, with these shades and those of the provisional windows."""
        ax = time_series(windows, ax, key, self._results.spec.timezone)
        if not windows:
            return ax
        provisional = _joined_spans([span for span in self._provisional if span[0] <= windows[-1].start])
        # Matplotlib's legend leaves out a label that starts with an underscore.
        shades = shades + [
            _Shade(*span, "Provisional" if index == 0 else "_Provisional", _PROVISIONAL_STYLE)
            for index, span in enumerate(provisional)
        ]
        half = (windows[0].end - windows[0].start) / 2  # A window's point stands at its start.
        for shade in shades:
            if (start := max(shade.start, windows[0].start)) < shade.end:
                ax.axvspan(start - half, shade.end - half, linewidth=0, label=shade.label, **shade.style)
        add_legend(ax, "lower left")
        return ax


def _dot_chart(named: NamedResults, key: str, kind: str, dotted_line: float, caption: str) -> Chart:
    """Return a chart of one metric, with a dot for each class or slice. `kind` says which of those."""
    draw = partial(dot_plot, named, key=key, kind=kind, dotted_line=dotted_line)
    return Chart(draw, caption, _height_for(named))


def _height_for(rows: Sized) -> float:
    """Return the height of a dot plot, in inches."""
    return 1.4 + 0.18 * min(len(rows), MAX_ROWS)


def _joined_spans(spans: Sequence[tuple[datetime, datetime]]) -> list[tuple[datetime, datetime]]:
    """Join each span that ends where another begins."""
    starts, ends = {start for start, _ in spans}, {end for _, end in spans}
    return list(zip(sorted(starts - ends), sorted(ends - starts), strict=True))
