"""The charts of one model's page, with bands and with the findings marked."""

import math
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from matplotlib.ticker import MaxNLocator

from streameval._cached import cached
from streameval.evaluators.ranking import RankingEvaluator
from streameval.inputs.slices import SliceKey
from streameval.pages.pictures import HOW_TO_READ, Picture, Plan, drawn, height_for
from streameval.plots.canvas import GUIDE, UNIT, axes, legend, text
from streameval.plots.parts import dots, timeline
from streameval.registry.metrics import class_key, size_key
from streameval.report import Report
from streameval.slicing.selection import Window
from streameval.slicing.slice_names import slice_names
from streameval.slicing.timeline import ALL_ROWS, timeline_of
from streameval.statistics.comparison.closed_forms import with_closed_intervals
from streameval.statistics.comparison.resampled import first_model
from streameval.statistics.findings.finding import Finding, places, worst_span
from streameval.views.breakdown import result_of, whole_of, windows_in
from streameval.views.evaluation import EvaluationView

_BAND = "The band is each window's 95% interval."
_MOST_WITH_INTERVALS = 1000
_FOUND, _REFERENCE = {"color": "#c62828", "alpha": 0.13}, {"color": "0.5", "alpha": 0.13}
_PROVISIONAL = {"facecolor": "none", "edgecolor": "0.75", "hatch": "//"}


class Charts:
    def __init__(self, view: EvaluationView, key: str) -> None:
        self._view, self._results, self._key = view, view.results, key

    def _series(self, key: SliceKey) -> list[Window]:
        found = (
            Window(start, end, with_closed_intervals(own, result_of(own), [self._key]), None)
            for start, end, own in windows_in(self._results.accumulator, None if key == ALL_ROWS else key)
        )
        return [window for window in found if window.result.get("count") != 0]

    @cached
    def _slices(self) -> dict[SliceKey, Report]:
        slices = self._results.slices or {}
        if len(slices) > _MOST_WITH_INTERVALS or (sliced := self._results.sliced) is None:
            return slices
        return {
            key: with_closed_intervals(whole_of(sliced.slice(*key)), own, [self._key])
            for key, own in slices.items()
        }

    def of_finding(self, finding: Finding) -> Picture | None:
        key, where = (
            (finding.column, finding.value),
            "in the reference" if finding.start else "of the other slices",
        )
        if not self._results.windows:
            column = {own: report for own, report in self._slices.items() if own[0] == key[0]}
            named = list(zip(slice_names(column), column.values(), strict=True))
            draw = partial(dots, named, key=finding.key, kind="slice", overall=finding.expected)
            plan = Plan(draw, f"The dotted line is the value {where}.", height_for(named))
        else:
            draw = partial(self._over_time, key, [finding], finding.expected)
            plan = Plan(draw, f"{_BAND} The dotted line is the value {where}.", 2.7)
        return next(iter(drawn([plan])), None)

    def _over_time(self, key: SliceKey, findings: list[Finding], expected: float, ax: Any) -> Any:
        ax = timeline(windows := self._series(key), ax, self._key, self._results.zone)
        if key != ALL_ROWS:
            ax.set_title(text(places([key])[0], 44))
        if not windows:
            return ax
        if math.isfinite(expected):
            ax.axhline(expected, **GUIDE | {"color": "0.3"})
        marks: list[Any] = [(*worst_span(own), "Finding", _FOUND) for own in findings[:1] if own.start]
        if isinstance(span := self._view.reference, list):  # A monitor's, which has its dates already.
            marks.insert(0, (*span, "Reference", _REFERENCE))
        elif span is not None and (line := timeline_of(self._results.accumulator)):
            marks.insert(0, (*map(line.task.grid.local, line.reference(span)), "Reference", _REFERENCE))
        return self._shaded(ax, windows, marks)

    def _other_over_time(self, key: str, ax: Any) -> Any:
        windows = self._results.windows or []
        return self._shaded(timeline(windows, ax, key, self._results.zone), windows, [])

    def _shaded(self, ax: Any, windows: list[Window], marks: list[Any]) -> Any:
        half = (windows[0].end - windows[0].start) / 2  # A window's point stands at its start.
        if provisional := [own for own in self._view.provisional if own[0] <= windows[-1].start]:
            runs = enumerate(_runs(provisional))
            marks += [(*own, "_" * bool(at) + "Provisional", _PROVISIONAL) for at, own in runs]
        for start, end, name, style in marks:
            if (start := max(start, windows[0].start)) < end:
                ax.axvspan(start - half, end - half, linewidth=0, label=name, **style)
        legend(ax, "lower left")
        return ax

    def gallery(self) -> list[Picture]:
        return drawn(self._plans()) if self._key else []

    def _plans(self) -> Iterator[Plan]:
        results, overall = self._results, self._results.overall
        if results.windows:
            found = list(self._view.findings or ())
            marked = " Red marks when the first finding holds." * any(own.start for own in found)
            yield Plan(partial(self._over_time, ALL_ROWS, found, math.nan), f"{_BAND}{marked}")
            for other in ("prevalence", size_key(overall)):
                if other is not None and other in overall and other != self._key:
                    lag = " Provisional windows may still lack labels." * bool(self._view.provisional)
                    yield Plan(
                        partial(self._other_over_time, other),
                        f"A change here can explain one in the metrics.{lag}",
                    )
        for plot, caption in HOW_TO_READ.items():
            yield Plan(partial(plot, results.whole), caption)
        if isinstance(plain := first_model(results.whole), RankingEvaluator):
            yield Plan(partial(_by_cutoff, plain), "A longer list finds more, and usually holds more noise.")
        if named := results.tables.get("class"):
            key = class_key(named[0][1])
            draw = partial(dots, named, key=key, kind="class", overall=overall.get(f"{key}_macro", math.nan))
            yield Plan(
                draw,
                "The dotted line is the macro average. Small classes stray furthest by chance.",
                height_for(named),
            )
        if named := list(zip(slice_names(self._slices), self._slices.values(), strict=True)):
            draw = partial(dots, named, key=self._key, kind="slice", overall=overall[self._key])
            yield Plan(
                draw, "The dotted line is all rows. Small slices stray furthest by chance.", height_for(named)
            )


def _runs(spans: list[tuple[datetime, datetime]]) -> Iterator[tuple[datetime, datetime]]:
    starts, ends = ({*own} for own in zip(*spans, strict=True))
    return zip(sorted(starts - ends), sorted(ends - starts), strict=True)


def _by_cutoff(evaluator: RankingEvaluator, ax: Any) -> Any:
    precision, recall, k = evaluator.pr_curve()
    ax = axes(ax, title="By length of the list", xlabel="Items shown", ylim=UNIT)
    for name, values in (("Precision", precision), ("Recall", recall)):
        ax.plot(k, values, marker="." if len(k) <= 50 else "", label=name)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax)
    return ax
