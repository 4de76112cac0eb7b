"""Serves results to Prometheus."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

from streameval._extras import needs_extra
from streameval._text import escape_surrogates
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator
from streameval.core.wrapping import JoinerBase
from streameval.inputs import settings
from streameval.registry.metrics import Scale, describe
from streameval.report import Report
from streameval.slicing.slice_names import slice_labels
from streameval.slicing.sliced_report import SlicedReport
from streameval.statistics.comparison.differences import reports_with_differences
from streameval.statistics.findings.finding import Findings

with needs_extra("prometheus"):
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

__all__ = ["Collector"]


class Collector:
    """Register it with `prometheus_client`. Each scrape computes the result afresh.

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

    def describe(self) -> list[Any]:
        """The metrics that it has now, by which a registry filters a scrape and refuses a clash of names."""
        try:
            return [*self.collect()]
        except Exception:  # A function may have nothing to give until the service is up.
            return []

    def collect(self) -> Iterator[Any]:
        """A metric per key, bound and interval's end. The labels are `column` and `value`, and `model`."""
        result = self._source if isinstance(self._source, Accumulator) else self._source()
        if isinstance(result, Accumulator):
            # A user's `compute` may change it, which must not happen under another thread's update.
            result = (result if isinstance(result, Evaluator | JoinerBase) else result.copy()).compute()
        return self._of_findings(result) if isinstance(result, Findings) else self._of_reports(result)

    def _of_findings(self, findings: Findings) -> Iterator[Any]:
        yield GaugeMetricFamily(f"{self._prefix}_findings", "How many findings there are.", len(findings))
        each = GaugeMetricFamily(
            f"{self._prefix}_finding", "A finding's observed value less the expected one."
        )
        labels = iter(slice_labels((own.column, own.value) for own in findings if own.column is not None))
        for own in findings:
            place = {} if own.column is None else dict(zip(("column", "value"), next(labels), strict=True))
            each.add_sample(
                each.name, {"key": escape_surrogates(own.key), **place}, own.observed - own.expected
            )
        yield each

    def _of_reports(self, result: Any) -> Iterator[Any]:
        families: dict[str, Any] = {}
        reports = [*_reports(result)]
        names = _metric_names({key for _, report in reports for key in report})
        for labels, report in reports:
            for key, value in report.items():
                if not isinstance(value, Real):
                    continue
                grows = describe(key).scale is Scale.TOTAL
                ends = zip(("_lower_bound", "_upper_bound"), report.bounds.get(key, ()), strict=False)
                interval = zip(
                    ("_interval_low", "_interval_high"), report.intervals.get(key, ()), strict=False
                )
                for suffix, number in [("", value), *ends, *interval]:
                    name = f"{self._prefix}_{names[key]}{suffix}"
                    if name not in families:
                        kind = CounterMetricFamily if grows else GaugeMetricFamily
                        families[name] = kind(name, _help(key, suffix))
                    families[name].add_sample(name + "_total" * grows, labels, number)
        return iter(families.values())


def _reports(whole: Any) -> Iterator[tuple[dict[str, str], Report]]:
    for labels, result in _results(whole):
        for model, report in reports_with_differences(result).items():
            yield labels if model is None else labels | {"model": escape_surrogates(model)}, report


def _results(result: Any) -> Iterator[tuple[dict[str, str], Any]]:
    if not isinstance(result, SlicedReport):
        yield {}, result
        return
    yield {}, result.overall
    for (column, value), own in zip(slice_labels(result), result.values(), strict=True):
        yield {"column": column, "value": value}, own


def _help(key: str, suffix: str) -> str:
    title = describe(key).title + suffix.replace("_", ", ", 1).replace("_", " ")
    return escape_surrogates(f"{title}. {describe(key).meaning}".strip())


def _metric_names(keys: set[str]) -> dict[str, str]:
    """Keys that would share a name, as those in another script do, each get a checksum after it."""
    names = {key: _metric_name(key) for key in keys}
    uses = Counter(names.values())
    return {
        key: name
        if uses[name] == 1 or name == key
        else f"{name}_{zlib.crc32(escape_surrogates(str(key)).encode()):08x}"
        for key, name in names.items()
    }


def _metric_name(key: str) -> str:
    """Prometheus keeps some endings for its own types."""
    name = "rows" if key == "count" else re.sub("[^a-zA-Z0-9_]", "_", str(key))
    return f"{name}_value" if re.search("(^|_)(count|sum|bucket|total)$", name) else name
