"""The conclusions that a document opens with: findings, verdicts on models, or how far the scores moved."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from streameval._flags import about_options
from streameval._formatting import format_estimate, interval_text, interval_title, short_number
from streameval._text import show
from streameval.inputs.slices import SliceKey
from streameval.output.document import Statement, Tone
from streameval.output.results import DriftReference, Results, named_groups, overall_notes
from streameval.output.vega.chart import Chart
from streameval.registry.metrics import ESTIMATED, describe, main_key
from streameval.report import Report, first_report
from streameval.statistics.comparison.differences import Difference, differences_of, uneven_skips
from streameval.statistics.comparison.sliced import worse_group_sentences
from streameval.statistics.findings.finding import (
    Finding,
    Findings,
    join_slice_titles,
    lines_of,
    sentences_of,
    slice_count_notes,
)
from streameval.statistics.unlabelled.drift import LARGE_PSI, MODERATE_PSI, effective_rows
from streameval.statistics.unlabelled.estimate import ESTIMATE_CAVEAT

SliceLink: TypeAlias = Callable[[SliceKey], str]  # Gives the URL of a slice's own page.
# The statements at the top of a document, and the caveats that qualify them.
_Opening: TypeAlias = tuple[list[Statement], Sequence[str]]

_MAX_FINDINGS_WITH_CHARTS = 10
_CHI_SQUARED_99 = 21.67  # The 99th percentile with 9 degrees of freedom, which PSI's 10 bins have.
_NO_SEARCH = about_options(
    "No changes or weak slices were looked for. That takes --reference, or --by with --key."
)
_EMPTY_SPAN = "No row with a label is in this span."
_UNCLEAR = '"Unclear" does not mean equal. The true difference may lie anywhere in its interval.'


def text_opening(results: Results) -> _Opening:
    """Return the opening of the text, which is silent on a search that nobody asked for and found nothing."""
    if results.spec.models:
        return _verdicts(results), []
    if results.drift is not None:
        return _drift(results, results.drift), []
    statements, caveats = [], []
    if is_empty_span(results):
        statements.append(Statement(_EMPTY_SPAN))
    if results.findings is not None and (results.findings or results.findings_requested):
        statements += map(Statement, lines_of(results.findings))
        caveats = results.findings.notes
    statements += [statement for section in results.sections for statement in section.statements]
    return statements, caveats


def page_opening(results: Results, chart_of: Callable[[Finding], Chart], link: SliceLink | None) -> _Opening:
    """Return the opening of a page, which always says something, and shows each finding in a chart."""
    if results.spec.models:
        is_unclear = any(difference.verdict == "unclear" for difference in leading_differences(results))
        return _verdicts(results), [_UNCLEAR] if is_unclear else []
    if results.drift is not None:
        has_estimate = ESTIMATE_CAVEAT in overall_notes(results)
        return _drift(results, results.drift), [ESTIMATE_CAVEAT] if has_estimate else []
    of_sections = [statement for section in results.sections for statement in section.statements]
    if results.monitor is not None and is_empty_span(results):
        pending = results.monitor.pending
        hint = f"Predictions that wait for one: {pending:,}." if pending else "Pick other dates."
        return [Statement(f"{_EMPTY_SPAN} {hint}"), *of_sections], []
    if results.findings is not None:
        return [*_finding_statements(results.findings, chart_of, link), *of_sections], results.findings.notes
    caveat: str = _NO_SEARCH
    if results.findings_error is not None:
        reason = results.wording(results.findings_error).replace("\n", " ")
        caveat = f"There was no search for findings. {reason}"
    return [*_leading_value(results), *of_sections], [caveat]


def is_empty_span(results: Results) -> bool:
    """Return whether these are a monitor's results for a time in which it has no labelled rows."""
    return results.monitor is not None and not results.windows


def leading_key(results: Results) -> str | None:
    """Return the metric to show first in one model's results, or None if its report is empty."""
    return results.key or (main_key(results.overall) if results.overall else None)


def leading_differences(results: Results) -> list[Difference]:
    """Return each challenger's difference on the leading metric, if the models have any to compare on."""
    return differences_of(results.overall, results.key) if first_report(results.overall).intervals else []


def tone_of(difference: Difference) -> Tone:
    """Return whether a difference is good news, bad news or neither."""
    tones: dict[str, Tone] = {"better": "good", "worse": "bad"}
    return tones.get(difference.verdict, "plain")


def _finding_statements(
    findings: Findings, chart_of: Callable[[Finding], Chart], link: SliceLink | None
) -> Iterator[Statement]:
    if not findings:
        yield Statement(lines_of(findings)[0])
    for rank, finding in enumerate(findings):
        claim, *details = sentences_of(finding)
        yield Statement(
            claim,
            "bad",
            detail=" ".join(filter(None, details)),
            chart=chart_of(finding)
            if rank < _MAX_FINDINGS_WITH_CHARTS and finding.kind == "performance"
            else None,
            link=link((finding.column, finding.value)) if link and finding.column else None,
        )


def _leading_value(results: Results) -> Iterator[Statement]:
    """Yield a statement of the leading metric's value and any interval, if there is such a metric."""
    if (key := leading_key(results)) is not None:
        low, high = results.overall.intervals.get(key, (math.nan, math.nan))
        interval = f" ({interval_title(0.95)} {interval_text((low, high))})" if low < high else ""
        yield Statement(f"{describe(key).title} is {short_number(results.overall[key])}{interval}.")


def _verdicts(results: Results) -> list[Statement]:
    """Return the verdict on each challenger, and then the slices or windows in which it is worse."""
    statements = [Statement(line, "bad") for line in uneven_skips(results.overall)]
    for difference in leading_differences(results):
        statements.append(Statement(str(difference), tone_of(difference)))
    for kind, named in named_groups(results).items():
        lines = worse_group_sentences(results.overall, kind, named, results.key)
        statements += [Statement(line, "bad") for line in lines]
    return statements


def _drift(results: Results, reference: DriftReference) -> list[Statement]:
    """Return how far the scores moved, in all rows and in each group, with the worse news first."""
    overall: Report = results.overall
    if not has_rows_on_both_sides(overall):
        return [Statement("There is nothing to compare, since one side has no rows.")]
    psi = overall["psi"]
    tone: Tone = "bad" if psi >= LARGE_PSI else "plain"
    verdict = Statement("There are too few rows to say whether the scores have moved.")
    if not math.isnan(psi):
        scale = f"under {MODERATE_PSI} is usually read as stable, and over {LARGE_PSI} as a large shift"
        claim = f"On the whole, the scores have {how_far_moved(overall)} from the reference"
        verdict = Statement(f"{claim}: PSI is {psi:.3f} ({scale}).", tone)
    alarms = [Statement(line, "bad") for line in _drift_alarms(results)]
    statements = [verdict, *alarms] if tone == "bad" else [*alarms, verdict]
    if reference.leading_class is not None:
        claim = f"The class {show(reference.leading_class)} moved most."
        statements.insert(0, Statement(f"{claim} The figures of drift are of its scores.", tone))
    if estimate := estimate_sentence(overall, reference.report, main_key(reference.report)):
        statements.append(Statement(estimate))
    return statements


def _drift_alarms(results: Results) -> Iterator[str]:
    """Yield sentences on the groups whose scores have moved a lot, and on slices that are new."""
    for kind, named in named_groups(results).items():
        if shifts := {name: report["psi"] for name, report in named if report["psi"] >= LARGE_PSI}:
            names = join_slice_titles(sorted(shifts, key=shifts.__getitem__, reverse=True))
            where = f"{len(shifts):,} of {len(named):,} {'classes' if kind == 'class' else f'{kind}s'}"
            yield f"The scores have moved a lot (PSI over {LARGE_PSI}) in {where}: {names}."
    new = [key for key, report in (results.slices or {}).items() if not report["reference_rows"]]
    yield from slice_count_notes(new, "had no rows in the reference")


def has_rows_on_both_sides(drift: Report) -> bool:
    """Return whether a report of drift has both current rows and reference rows."""
    return bool(drift["count"] and drift["reference_rows"])


def how_far_moved(drift: Report) -> str:
    """Return a few words on how far the scores have moved, for a report of drift whose PSI is not nan."""
    psi = drift["psi"]
    if psi >= LARGE_PSI:
        return "moved a lot"
    if psi < MODERATE_PSI:
        return "hardly moved"
    could_be_chance = psi * effective_rows(drift["count"], drift["reference_rows"]) < _CHI_SQUARED_99
    return "not clearly moved" if could_be_chance else "moved a little"


def estimate_sentence(drift: Report, reference: Report, key: str) -> str:
    """Return a sentence on the value of `key` that a report of drift estimates, or "" if it has none."""
    if math.isnan(estimate := drift.get(ESTIMATED + key, math.nan)):
        return ""
    ends = drift.intervals.get(ESTIMATED + key)
    interval = f" ({interval_title(0.95)} {interval_text(ends)})" if ends else ""
    value, before = format_estimate(estimate, width=1), format_estimate(reference.get(key, math.nan), width=1)
    return f"{describe(key).title} is estimated at {value}{interval}, against {before} in the reference."
