"""The few metrics that a page shows in large type."""

import math

from streameval._formatting import (
    format_estimate,
    interval_text,
    interval_title,
    short_estimate,
    short_number,
)
from streameval.output.document import Card
from streameval.output.drift_statements import drift_tone
from streameval.output.plain_words import short_name
from streameval.output.results import Results, all_findings
from streameval.output.statements import leading_differences, leading_key, tone_of
from streameval.registry.metrics import ESTIMATED, card_keys, describe
from streameval.report import Report, first_report
from streameval.statistics.comparison.differences import Difference

_MAX_KEYS = 5


def cards_of(results: Results) -> list[Card]:
    """Return a card for each of the leading metrics, or in a comparison for each of several challengers."""
    if results.spec.models:
        differences = leading_differences(results)
        if len(differences) > 1:
            meaning = f"The difference in {describe(differences[0].key).title}."
            return [
                _difference_card(results, each)._replace(title=each.model, meaning=meaning)
                for each in differences
            ]
        baseline = first_report(results.overall)
        keys = [difference.key for difference in differences]
        keys += [key for key in card_keys(baseline) if key in baseline.intervals and key != "prevalence"]
        return [
            _difference_card(results, results.overall.difference(key))
            for key in [*dict.fromkeys(keys)][:_MAX_KEYS]
        ]
    if results.drift is not None:
        reference = results.drift.report
        estimates = [ESTIMATED + key for key in card_keys(reference) if ESTIMATED + key in results.overall]
        keys = ["psi", *(estimates or ("mean", "p50", "p99"))]
        return [_drift_card(results.overall, reference, key) for key in keys[:_MAX_KEYS]]
    leading = dict.fromkeys(filter(None, [leading_key(results), *card_keys(results.overall)]))
    return [_metric_card(results, key) for key in list(leading)[:_MAX_KEYS]]


def _metric_card(results: Results, key: str) -> Card:
    """Return a metric's card, with any interval, trivial model's score and change since the reference."""
    metric, lines = describe(key), _interval_lines(results.overall, key)
    if metric.trivial_model is not None:
        strategy, score = metric.trivial_model(results.overall, list(results.classes.values()))
        if math.isfinite(score):
            lines.append(f"{strategy} gives {short_number(score)}")
    if (reference := results.reference) is not None:
        before, since = reference.report[key], reference.report_since[key]
        if math.isfinite(change := since - before):
            provisional = ", provisional" if results.monitor and results.monitor.provisional else ""
            lines.append(f"In the reference: {short_number(before)}")
            change_text = _change_text(change, before) + provisional
            # A monitor's dates may begin long after the reference, and so not hold all rows since then.
            if results.windows and results.windows[0].start >= reference.end:
                lines.append(f"Change: {change_text}")
            else:
                lines.append(f"Since then: {short_number(since)} ({change_text})")
    has_finding = any(finding.key == key and finding.column is None for finding in all_findings(results))
    value = short_estimate(results.overall[key], results.overall.intervals.get(key, (math.nan, math.nan)))
    return Card(metric.title, value, lines, metric.meaning, "bad" if has_finding else "plain")


def _difference_card(results: Results, difference: Difference) -> Card:
    metric, ends = describe(difference.key), (difference.low, difference.high)
    lines = (
        []
        if not difference.low < difference.high
        else [f"{interval_title(difference.level)}: {interval_text(ends, '+')}"]
    )
    for model in (difference.model, difference.baseline):
        name = short_name(results, model)
        lines.append(f"{name}: {short_number(results.overall[model].get(difference.key), places=4)}")
    value = f"{format_estimate(difference.value, difference.high - difference.low, '+')} {difference.verdict}"
    if math.isnan(difference.value) or difference.low == difference.high == 0:
        value = "undefined" if math.isnan(difference.value) else "No difference"
    return Card(metric.title, value, lines, metric.meaning, tone_of(difference))


def _drift_card(drift: Report, reference: Report, key: str) -> Card:
    before, lines = reference.get(key.removeprefix(ESTIMATED), math.nan), _interval_lines(drift, key)
    if math.isfinite(change := drift[key] - before):
        lines.append(f"{_change_text(change, before)} from the reference's {short_number(before)}")
    tone = drift_tone(drift) if key == "psi" else "plain"
    return Card(describe(key).title, short_number(drift[key]), lines, describe(key).meaning, tone)


def _change_text(change: float, before: float) -> str:
    """Return a change with its sign, and with the digits that suit the size of the value that changed."""
    if abs(before) >= 0.01 and abs(change) < 100:
        return f"{change:+z.3f}"
    return ("+" if change >= 0 else "") + short_number(change)


def _interval_lines(report: Report, key: str) -> list[str]:
    low, high = report.intervals.get(key, (math.nan, math.nan))
    return [f"{interval_title(0.95)}: {interval_text((low, high))}"] if low < high else []
