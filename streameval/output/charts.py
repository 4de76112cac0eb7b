"""Chooses the charts of a page. `output/vega/` writes their specifications."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any, cast

from streameval._cached import cached
from streameval._text import pluralize, printable
from streameval.chart_data.distributions import shift_histograms
from streameval.chart_data.groups import compared_keys, extremes, values_of
from streameval.core.accumulator import Accumulator
from streameval.evaluators.collection import Collection
from streameval.inputs.slices import SliceKey
from streameval.output.model_charts import class_dots, output_charts
from streameval.output.plain_words import short_name
from streameval.output.results import Results
from streameval.output.statements import leading_differences, leading_key
from streameval.output.vega import distributions, rows
from streameval.output.vega.chart import Chart, Specification, lazy_chart
from streameval.output.vega.curves import Models
from streameval.output.vega.over_time import (
    Backdrop,
    Shade,
    WindowCount,
    count_over_time,
    metric_over_time,
    models_over_time,
)
from streameval.output.vega.rows import MAX_DOTS, Dot, Level
from streameval.registry.metrics import DELTA, ESTIMATED, describe, main_key, size_key
from streameval.report import Report, first_report
from streameval.slicing import selection
from streameval.slicing.selection import Window
from streameval.slicing.slice_names import slice_names
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.comparison.closed_forms import with_closed_intervals
from streameval.statistics.comparison.differences import Comparison, Difference, with_deltas
from streameval.statistics.comparison.resampled import models_of
from streameval.statistics.findings.finding import (
    Finding,
    is_about_a_feed,
    slice_of,
    slice_titles,
    trend_of,
    worst_span,
)
from streameval.statistics.unlabelled.drift import LARGE_PSI

_MIN_SLICE_SIZE, _MAX_WEAK_DOTS = 30, 8
_MAX_PREFIX = 16  # In letters. A label of a chart has about 22 to a line.
_COMPARED_WITH = "The dotted line is the others that this slice was compared with."
_NO_DIFFERENCE = "On the solid line, the two models do not differ."


def count_chart(
    title: str, caption: str, counts: Sequence[WindowCount], zone: str, shades: Sequence[Shade] = ()
) -> Chart:
    """Return a chart of a count over time, from the `(start, end, count)` of each window."""
    return lazy_chart(title, caption, count_over_time, counts, "Count", Backdrop(zone, shades))


class Charts:
    """The charts of one page. `link` gives the address of a slice's own page, if slices have one."""

    def __init__(self, results: Results, link: Callable[[SliceKey], str] | None = None) -> None:
        self._results, self._link = results, link

    def gallery(self) -> list[Chart]:
        """Return all the charts that follow the cards."""
        if self._results.spec.models or self._results.drift is not None:
            return [*self.of_model(), *self.over_time(), *self.by_slice()]
        return [*self.over_time(), *self.of_model(), *self.by_slice()]

    def of_model(self) -> list[Chart]:
        """Return the charts of all rows together, such as the curves."""
        results = self._results
        if (drift := results.drift) is not None:
            caption = "Where the scores lay, and where they lie now."
            charts = [lazy_chart("Scores", caption, self._score_shift, drift.scores)]
            if results.classes:
                caption = "The dotted line is the usual mark of a large shift."
                level = Level("A large shift", LARGE_PSI)
                charts.append(lazy_chart("PSI by class", caption, class_dots, results.classes, "psi", level))
            return charts
        charts = [*map(self._differences_chart, self._differences)]
        evaluator = results.spec.evaluator
        if not isinstance(evaluator, Collection):
            return [*charts, *output_charts(evaluator, lambda: self._models, results.classes)]
        for member, template in results.spec.settings["members"].items():
            of_member = output_charts(template, partial(self._models_of_member, member))
            charts += [chart._replace(title=f"{member}: {chart.title}") for chart in of_member]
        return charts

    def over_time(self) -> list[Chart]:
        """Return the charts over time, with the leading metric first. There are none without windows."""
        results = self._results
        if not results.windows:
            return []
        if results.spec.models:
            return list(self._comparison_over_time())
        return list(self._one_model_over_time() if results.drift is None else self._drift_over_time())

    def by_slice(self) -> list[Chart]:
        """Return the charts that compare the slices. There are none without slices."""
        results = self._results
        if not results.slices:
            return []
        if results.spec.models:
            caption = f"{_NO_DIFFERENCE} The dotted line is all rows."
            return [
                lazy_chart(
                    self._difference_title(difference, "by slice"),
                    caption,
                    self._slice_differences,
                    difference,
                )
                for difference in self._differences
            ]
        if results.drift is not None:
            charts = []
            for key, level in self._drift_levels.items():
                if key.startswith(ESTIMATED):
                    caption, line = "A ring is the same slice's value in the reference.", None
                else:
                    caption, line = f"The dotted line is {level.name.lower()}.", level
                title = _title(key, "by slice")
                charts.append(lazy_chart(title, caption, self._slice_dots, results.slices, key, line))
            return charts
        return [*map(self._one_model_by_slice, self._leading_keys)]

    def of_finding(self, finding: Finding) -> Chart:
        """Return the chart that stands beside a finding: its slice over time, or beside the other slices."""
        key, slice_key = finding.key, slice_of(finding)
        if finding.kind != "performance":
            return self._of_trend(finding)
        if finding.start is None and finding.column is not None:
            slices = {
                other: report
                for other, report in (self._results.slices or {}).items()
                if other[0] == finding.column
            }
            weak = [other for other in self._weak_slices(key) if other in slices and other != slice_key]
            caption = "The diamond is this slice, and the dotted line the others."
            if weak and len(slices) > MAX_DOTS:  # The gallery has the extremes, which are too tall for here.
                slices = {other: slices[other] for other in [slice_key, *weak][:_MAX_WEAK_DOTS]}
                caption = f"{len(slices)} of the {len(weak) + 1:,} weak slices. {_COMPARED_WITH}"
            elif weak:
                caption = f"A diamond marks a weak slice. {_COMPARED_WITH}"
            level = Level("The other slices", finding.expected)
            return lazy_chart(
                _title(key, "by slice"), caption, self._slice_dots, slices, key, level, [slice_key, *weak]
            )
        baseline = "The reference" if finding.start else "The other slices"
        caption = f"The dotted line is {baseline.lower()}."
        title = _title(key, "over time" if slice_key == ALL_ROWS else f"in {slice_titles([slice_key])[0]}")
        backdrop = self._backdrop(finding, Level(baseline, finding.expected))
        return lazy_chart(title, caption, self._of_slice, key, slice_key, backdrop)

    def _one_model_over_time(self) -> Iterator[Chart]:
        results = self._results
        changes = [found for found in results.findings or () if found.start and found.kind == "performance"]
        for key in self._leading_keys:
            title, backdrop = (
                _title(key, "over time"),
                self._backdrop(next((found for found in changes if found.key == key), None)),
            )
            yield lazy_chart(title, describe(key).meaning, self._of_slice, key, ALL_ROWS, backdrop)
        caption = "A change here can explain one in the metrics."
        if results.monitor and results.monitor.provisional:
            caption += " Provisional windows may still lack labels."
        if "prevalence" in results.overall and "prevalence" not in self._leading_keys:
            title = _title("prevalence", "over time")
            yield lazy_chart(title, caption, self._of_slice, "prevalence", ALL_ROWS, self._backdrop())
        if (size := size_key(results.overall)) is not None and size not in self._leading_keys:
            yield lazy_chart(_title(size, "over time"), caption, self._sizes, size)

    def _one_model_by_slice(self, key: str) -> Chart:
        results = self._results
        caption = "The dotted line is all rows. Small slices stray furthest by chance."
        if weak := self._weak_slices(key):
            caption += " A diamond marks a finding."
        level = Level("All rows", results.overall[key])
        return lazy_chart(
            _title(key, "by slice"), caption, self._slice_dots, results.slices or {}, key, level, weak
        )

    def _weak_slices(self, key: str) -> list[SliceKey]:
        found = self._results.weak_slices or self._results.findings or ()
        return [slice_of(finding) for finding in found if not finding.start and finding.key == key]

    def _comparison_over_time(self) -> Iterator[Chart]:
        if not self._differences:
            return
        key = self._differences[0].key
        yield lazy_chart(_title(key, "over time"), describe(key).meaning, self._of_models, key)
        for difference in self._differences:
            title, report_of = (
                self._difference_title(difference, "over time"),
                partial(with_deltas, name=difference.model),
            )
            yield lazy_chart(
                title, _NO_DIFFERENCE, self._of_windows, DELTA + key, self._backdrop(), report_of
            )

    def _drift_over_time(self) -> Iterator[Chart]:
        for key, level in self._drift_levels.items():
            caption, backdrop = f"The dotted line is {level.name.lower()}.", self._backdrop(level=level)
            yield lazy_chart(_title(key, "over time"), caption, self._of_windows, key, backdrop)

    def _of_trend(self, finding: Finding) -> Chart:
        """Return the counts or the scores' ranks over time, for a finding that needs no labels."""
        if (trend := trend_of(finding)) is None:
            return Chart("", "", lambda: None)
        title, windows = trend
        if is_about_a_feed(finding):
            backdrop = self._backdrop(finding)  # These counts are final, whatever labels may still come.
            shades = [shade for shade in backdrop.shades if shade.name != "Provisional"]
            return count_chart(title, "The count in each window.", windows, backdrop.zone, shades)
        backdrop = self._backdrop(finding, Level("The reference", finding.expected))
        spans, reports = [window[:2] for window in windows], [Report({title: value}) for *_, value in windows]
        caption = "The dotted line is the reference."
        values = values_of(reports, title)
        return lazy_chart(
            title, caption, metric_over_time, spans, values, reports.__getitem__, title, backdrop
        )

    @cached
    def _pooled(self) -> Accumulator:
        return self._results.pooled

    @cached
    def _models(self) -> Models:
        return models_of(self._pooled)

    def _models_of_member(self, member: str) -> Models:
        return {name: collection.member(member) for name, collection in self._models.items()}

    @cached
    def _leading_keys(self) -> list[str]:
        """The leading metric of one model. In a `Collection`, the main metric of each member follows it."""
        results = self._results
        keys = [leading_key(results)]
        if isinstance(results.spec.evaluator, Collection):
            for member in results.spec.settings["members"]:
                if of_member := [key for key in results.overall if key.startswith(f"{member}/")]:
                    keys.append(main_key(of_member))
        return [key for key in dict.fromkeys(keys) if key is not None]

    @cached
    def _differences(self) -> list[Difference]:
        """Each challenger's difference on the leading metric."""
        return leading_differences(self._results) if self._results.spec.models else []

    @cached
    def _drift_levels(self) -> dict[str, Level]:
        """The keys that a page on drift draws, each with the value to hold it to."""
        levels = {"psi": Level("The usual mark of a large shift", LARGE_PSI)}
        if self._results.drift and (key := main_key(self._results.overall)).startswith(ESTIMATED):
            levels[key] = Level("The reference", self._results.drift.report[key.removeprefix(ESTIMATED)])
        return levels

    def _score_shift(self, reference: Accumulator) -> Specification:
        return distributions.histograms(shift_histograms(reference, selection.all_rows(self._pooled)))

    def _difference_title(self, difference: Difference, where: str = "") -> str:
        models = " minus ".join(
            short_name(self._results, name) for name in (difference.model, difference.baseline)
        )
        return f"{models}: {_title(difference.key, where)}" if where else models

    def _differences_chart(self, leading: Difference) -> Chart:
        def build() -> Specification:
            comparison = self._results.overall
            keys = dict.fromkeys([leading.key, *compared_keys(first_report(comparison))])
            return rows.differences([comparison.difference(key, leading.model) for key in keys])

        caption = "A line that stays clear of 0 is a clear difference. Each metric has its own scale."
        return lazy_chart(self._difference_title(leading), caption, build)

    def _backdrop(self, finding: Finding | None = None, level: Level | None = None) -> Backdrop:
        """Return the shades of the reference, of the provisional windows and of any finding."""
        results, shades = self._results, []
        if results.reference is not None:
            shades.append(Shade("Reference", results.reference.start, results.reference.end))
        start, end = (None, None) if finding is None else worst_span(finding)
        if start is not None and end is not None:
            shades.append(Shade("Finding", start, end))
        if results.monitor is not None:
            shades += [Shade("Provisional", *span) for span in results.monitor.provisional]
        return Backdrop(results.spec.timezone, shades, level)

    def _of_windows(
        self, key: str, backdrop: Backdrop, report_of: Callable[[Any], Report] = first_report
    ) -> Specification:
        """Return a key of the windows' own results over time."""
        windows = self._results.windows or []
        reports = [report_of(window.result) for window in windows]
        spans, values = [window[:2] for window in windows], values_of(reports, key)
        return metric_over_time(spans, values, reports.__getitem__, key, backdrop)

    def _of_models(self, key: str) -> Specification | None:
        windows, names = self._results.windows or [], self._results.spec.models
        values = {
            name: values_of([cast(Comparison, window.result)[name] for window in windows], key)
            for name in names
        }
        return models_over_time([window[:2] for window in windows], values, key, self._backdrop())

    def _of_slice(self, key: str, slice_key: SliceKey, backdrop: Backdrop) -> Specification:
        """Return a metric of all rows or of one slice over time, with any closed-form intervals."""
        accumulator, windows = self._results.accumulator, self._results.windows or []
        one_slice = None if slice_key == ALL_ROWS else slice_key

        @cache
        def rows_by_start() -> dict[float, tuple[datetime, datetime, Accumulator]]:
            return {window[0].timestamp(): window for window in selection.each_window(accumulator, one_slice)}

        if one_slice is not None:
            windows = [
                Window(start, end, selection.overall_result(in_window))
                for start, end, in_window in rows_by_start().values()
            ]
            windows = [window for window in windows if window.result.get("count") != 0]
        reports = [first_report(window.result) for window in windows]

        def report_at(index: int) -> Report:
            return _with_interval(rows_by_start()[windows[index].start.timestamp()][2], reports[index], key)

        return metric_over_time(
            [window[:2] for window in windows], values_of(reports, key), report_at, key, backdrop
        )

    def _sizes(self, key: str) -> Specification:
        counts = [
            (start, end, first_report(result)[key]) for start, end, result, _ in self._results.windows or ()
        ]
        return count_over_time(counts, describe(key).title, self._backdrop())

    def _slice_differences(self, difference: Difference) -> Specification | None:
        slices = {
            key: with_deltas(result, difference.model) for key, result in (self._results.slices or {}).items()
        }
        return self._slice_dots(slices, DELTA + difference.key, Level("All rows", difference.value))

    def _slice_dots(
        self,
        slices: Mapping[SliceKey, Report],
        key: str,
        level: Level | None,
        flagged: Sequence[SliceKey] = (),
    ) -> Specification | None:
        """Return a dot for each slice, or of many for the extremes and the first few `flagged` ones."""
        if not slices:
            return None
        results, keys = self._results, list(slices)
        values = values_of(list(slices.values()), key).tolist()
        shown, remark = _slices_to_show(list(slices.values()), values)
        findings = {keys.index(slice_key) for slice_key in flagged[: MAX_DOTS // 2] if slice_key in slices}
        findings = {index for index in findings if math.isfinite(values[index])}
        if findings - set(shown):
            shown, remark = (
                sorted(findings | set(shown), key=values.__getitem__),
                f"{remark}; findings are added",
            )
        if results.spec.describe(key).higher_is_better is False:
            shown.reverse()  # The worst come first.
        names, dots = slice_names(keys), []
        prefix = _long_column_prefix(keys, [names[index] for index in shown])
        if prefix:
            remark = "; ".join(filter(None, [f"the values of {prefix.removesuffix(' = ')}", remark]))
        for index in shown:
            slice_key, report, reference = keys[index], slices[keys[index]], math.nan
            if results.drift is None and not results.spec.models:
                report = _with_interval(selection.one_slice(self._pooled, slice_key), report, key)
            elif (
                results.drift is not None and key.startswith(ESTIMATED) and slice_key in results.drift.slices
            ):
                reference = results.drift.slices[slice_key].get(key.removeprefix(ESTIMATED), math.nan)
            link = None if self._link is None else self._link(slice_key)
            dots.append(Dot(names[index].removeprefix(prefix), report, link, slice_key in flagged, reference))
        return rows.dots(dots, key, level, remark, values)


def _title(key: str, where: str) -> str:
    return f"{describe(key).title} {where}"


def _long_column_prefix(keys: Sequence[SliceKey], names: Sequence[str]) -> str:
    """Return the "column = " that all these slices' names begin with, if it would crowd out their values."""
    column = keys[0][0]
    prefix = printable(f"{column} = ")
    is_shared = all(name.startswith(prefix) for name in names) and all(key[0] == column for key in keys)
    return prefix if is_shared and len(prefix) > _MAX_PREFIX else ""


def _with_interval(evaluator: Accumulator, report: Report, key: str) -> Report:
    return report if key in report.intervals else with_closed_intervals(evaluator, report, [key])


def _slices_to_show(reports: Sequence[Report], values: Sequence[float]) -> tuple[list[int], str]:
    """Return the positions of the slices to draw, and a remark on the others.

    The extremes of many slices would all be tiny ones, so those are left out if there are larger ones.
    """
    size = size_key(reports[0])
    large = [index for index, report in enumerate(reports) if size and report[size] >= _MIN_SLICE_SIZE]
    if len(reports) <= MAX_DOTS or not 2 <= len(large) < len(reports):
        return extremes(values, MAX_DOTS)
    shown, remark = extremes([values[index] for index in large], MAX_DOTS)
    left_out = f"it leaves out {pluralize(len(reports) - len(large), 'slice')} smaller than {_MIN_SLICE_SIZE}"
    return [large[index] for index in shown], "; ".join(filter(None, [remark, left_out]))
