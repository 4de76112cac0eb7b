"""Writes `Results` as the plain dicts and lists behind `--json`."""

from collections.abc import Mapping, Sequence
from typing import Any

from streameval.inputs.slices import SliceKey
from streameval.output.results import Results, overall_notes, windows_with_slices
from streameval.report import Result, report_as_json
from streameval.statistics.comparison.differences import json_ready_comparison, uneven_skips
from streameval.statistics.comparison.sliced import json_ready_groups
from streameval.statistics.findings.finding import json_ready_finding


def as_json(results: Results) -> dict[str, Any]:
    """Return the results in the layout that docs/guides/command-line.md describes."""
    output: dict[str, Any] = {}
    if results.checks:
        output["requirements"] = [
            {"requirement": requirement, "passed": passed, "value": value, **details, "reason": reason}
            for passed, reason, requirement, value, details in results.checks
        ]
    if results.findings is not None:
        output["findings"] = [json_ready_finding(finding) for finding in results.findings]
        output["findings_notes"] = results.findings.notes
    if results.weak_slices is not None and results.weak_slices is not results.findings:
        output["weak_slices"] = [json_ready_finding(finding) for finding in results.weak_slices]
    if results.drift is not None and results.drift.leading_class is not None:
        output["class"] = results.drift.leading_class
    if results.spec.models:
        notes = uneven_skips(results.overall) + overall_notes(results)
        output |= json_ready_comparison(results.overall) | {"notes": notes}
    else:
        output |= report_as_json(results.overall) | {"notes": overall_notes(results)}
    if results.drift is not None:
        output["reference"] = report_as_json(results.drift.report)
        if results.classes:
            output["classes"] = [
                {"class": label} | report_as_json(report) for label, report in results.classes.items()
            ]
    for section in results.sections:
        output |= section.json
    output |= _slices_as_json(results, results.slices)
    if results.windows is not None:
        output["windows"] = _windows_as_json(results)
    return output


def _groups(results: Results, groups: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the JSON of several slices or windows. The verdicts of comparisons allow for their number."""
    return json_ready_groups(groups) if results.spec.models else [report_as_json(report) for report in groups]


def _slices_as_json(results: Results, slices: Mapping[SliceKey, Result] | None) -> dict[str, Any]:
    if slices is None:
        return {}
    pairs = zip(slices, _groups(results, list(slices.values())), strict=True)
    return {"slices": [{"column": column, "value": value} | group for (column, value), group in pairs]}


def _windows_as_json(results: Results) -> list[dict[str, Any]]:
    windows, entries = windows_with_slices(results), []
    for window, group in zip(windows, _groups(results, [window.result for window in windows]), strict=True):
        entry: dict[str, Any] = {"start": window.start.isoformat(), "end": window.end.isoformat()}
        entry |= group | _slices_as_json(results, window.slices)
        if results.monitor is not None:
            entry["provisional"] = any(start == window.start for start, _ in results.monitor.provisional)
        entries.append(entry)
    return entries
