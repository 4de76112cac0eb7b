"""Serves results to Prometheus."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from numbers import Real
from typing import Any, TypeAlias

from streameval._extras import needs_extra
from streameval._text import escape_surrogates
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator
from streameval.core.wrapping import JoinerBase
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import Scale, describe
from streameval.report import Report
from streameval.slicing.slice_names import slice_labels
from streameval.slicing.sliced_report import SlicedReport
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.comparison.differences import reports_with_differences
from streameval.statistics.findings.finding import Finding, Findings, slice_of

with needs_extra("prometheus"):
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

__all__ = ["Collector"]

MetricFamily: TypeAlias = Any  # That of `prometheus_client`, which mypy does not follow here.


class Collector:
    """A collector to register with `prometheus_client`. Each scrape computes the result afresh.

    Args:
        source: An accumulator, or a function that returns one, a report or findings.
        prefix: The start of every metric's name.
    """

    def __init__(self, source: Accumulator | Callable[[], Any], prefix: str = "streameval") -> None:
        if not isinstance(source, Accumulator) and (not callable(source) or isinstance(source, type)):
            raise settings.setting_error("source", source, "an accumulator, or a function that returns one")
        if not isinstance(prefix, str) or not re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]*", prefix):
            raise settings.setting_error(
                "prefix", prefix, "letters, digits and underscores, with no digit first"
            )
        self._source, self._prefix = source, prefix.removesuffix("_")

    def describe(self) -> list[MetricFamily]:
        """Return the current metrics, by which a registry filters a scrape and refuses a clash of names."""
        try:
            return [*self.collect()]
        except Exception:  # A function may have nothing to give until the service is up.
            return []

    def collect(self) -> Iterator[MetricFamily]:
        """Return a metric for each key, and for each end of its bounds and its interval.

        A slice has the labels `column` and `value`, and a compared model has the label `model`.
        """
        source = self._source if isinstance(self._source, Accumulator) else self._source()
        return metric_families(source, self._prefix)


def metric_families(
    source: object, prefix: str, *, slice_keys: Collection[str] | None = None, has_counters: bool = True
) -> Iterator[MetricFamily]:
    """Return the metrics of an accumulator, of what `compute` gave, or of some findings.

    Args:
        source: The accumulator, result or findings.
        prefix: The start of every metric's name.
        slice_keys: The keys to give for each slice, or None for all. All rows together have every key.
        has_counters: Whether tallies are counters. If rows can be deleted, they must be gauges.
    """
    if isinstance(source, Accumulator):
        # A user's `compute` may change the accumulator, which must not happen during another thread's update.
        source = (source if isinstance(source, Evaluator | JoinerBase) else source.copy()).compute()
    if isinstance(source, Findings):
        count = GaugeMetricFamily(f"{prefix}_findings", "How many findings there are.", len(source))
        return iter([count, finding_family(source, prefix)])
    return _report_families(list(_labelled_reports(source)), prefix, slice_keys, has_counters)


def finding_family(findings: Sequence[Finding], prefix: str) -> MetricFamily:
    """Return a gauge with a sample for each finding. Of two with the same labels, it keeps the first."""
    family = GaugeMetricFamily(f"{prefix}_finding", "A finding's observed value less the expected one.")
    labels_by_slice, added = labels_of_slices(map(slice_of, findings)), set()
    for finding in findings:
        if (identity := (finding.kind, finding.key, slice_of(finding))) not in added:
            added.add(identity)
            labels = {"kind": finding.kind, "key": escape_surrogates(finding.key)}
            labels |= labels_by_slice[slice_of(finding)]
            family.add_sample(family.name, labels, finding.observed - finding.expected)
    return family


def labels_of_slices(keys: Iterable[SliceKey]) -> dict[SliceKey, dict[str, str]]:
    """Return the Prometheus labels of each of these slices, which may repeat, and of all rows."""
    slices = [key for key in dict.fromkeys(keys) if key != ALL_ROWS]
    labels = ({"column": column, "value": value} for column, value in slice_labels(slices))
    return {ALL_ROWS: {}, **dict(zip(slices, labels, strict=True))}


def _report_families(
    reports: list[tuple[dict[str, str], Report]],
    prefix: str,
    slice_keys: Collection[str] | None,
    has_counters: bool,
) -> Iterator[MetricFamily]:
    families: dict[str, MetricFamily] = {}
    names = _metric_names({key for _, report in reports for key in report})
    for labels, report in reports:
        for key, value in report.items():
            is_wanted = slice_keys is None or key in slice_keys or "column" not in labels
            if not is_wanted or not isinstance(value, Real):
                continue
            is_counter = has_counters and describe(key).scale is Scale.TOTAL
            bounds = zip(("_lower_bound", "_upper_bound"), report.bounds.get(key, ()), strict=False)
            interval = zip(("_interval_low", "_interval_high"), report.intervals.get(key, ()), strict=False)
            for suffix, number in [("", value), *bounds, *interval]:
                name = f"{prefix}_{names[key]}{suffix}"
                if name not in families:
                    family_type = CounterMetricFamily if is_counter else GaugeMetricFamily
                    families[name] = family_type(name, _help_text(key, suffix))
                families[name].add_sample(f"{name}_total" if is_counter else name, labels, number)
    return iter(families.values())


def _labelled_reports(result: object) -> Iterator[tuple[dict[str, str], Report]]:
    """Yield each model's report on all rows and on each slice, after its Prometheus labels."""
    groups = {ALL_ROWS: result.overall, **result} if isinstance(result, SlicedReport) else {ALL_ROWS: result}
    for key, labels in labels_of_slices(groups).items():
        for model, report in reports_with_differences(groups[key]).items():
            yield labels if model is None else labels | {"model": escape_surrogates(model)}, report


def _help_text(key: str, suffix: str) -> str:
    """Return a metric's title and meaning. The suffix "_lower_bound" adds ", lower bound" to the title."""
    title = describe(key).title + suffix.replace("_", ", ", 1).replace("_", " ")
    return escape_surrogates(f"{title}. {describe(key).meaning}".strip())


def _metric_names(keys: set[str]) -> dict[str, str]:
    """Return a distinct name for each key. Names that would clash, as non-Latin ones do, get a checksum."""
    names = {key: _metric_name(key) for key in keys}
    uses = Counter(names.values())
    for key, name in names.items():
        if uses[name] > 1 and name != key:
            names[key] = f"{name}_{zlib.crc32(escape_surrogates(str(key)).encode()):08x}"
    return names


def _metric_name(key: str) -> str:
    """Return a key in the characters that Prometheus allows, and without an ending that it reserves."""
    name = "rows" if key == "count" else re.sub("[^a-zA-Z0-9_]", "_", str(key))
    return f"{name}_value" if re.search("(^|_)(count|sum|bucket|total)$", name) else name
