"""The conclusions that a document opens with, in the order in which a reader needs them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from streameval._flags import about_options, flag_or_keyword
from streameval._formatting import short_number
from streameval._text import printable
from streameval.inputs.slices import SliceKey
from streameval.output.document import Statement, Tone
from streameval.output.drift_statements import drift_statements
from streameval.output.plain_words import check_in_words, plain_wording, short_name
from streameval.output.results import Results, named_groups, overall_notes
from streameval.output.vega.chart import Chart
from streameval.output.verdicts import model_verdicts
from streameval.registry.metrics import main_key
from streameval.report import first_report
from streameval.statistics.comparison.differences import Difference, differences_of, uneven_skips
from streameval.statistics.comparison.sliced import worse_group_sentences
from streameval.statistics.findings.finding import Finding, Findings, is_tested, lines_of, sentences_of
from streameval.statistics.unlabelled.estimate import ESTIMATE_CAVEAT

SliceLink: TypeAlias = Callable[[SliceKey], str]  # Gives the URL of a slice's own page.
# The statements at the top of a document, and the caveats that qualify them.
_Opening: TypeAlias = tuple[list[Statement], Sequence[str]]

_CHANGES, _WEAK_SLICES = "Changes since the reference", "Weak slices"
_MAX_FINDINGS_WITH_CHARTS = 10
_MAX_OPEN_FINDINGS, _MAX_OPEN_LINES = 2, 4  # A page folds the others of a topic away.
_NO_SEARCH_IN_TIME = (
    "Changes over time were not looked for. That takes a reference, as in "
    + flag_or_keyword("--reference 7d.", 'reference="7d".')
)
_NO_SEARCH_IN_SLICES = about_options("Weak slices were not looked for. That takes --by with --key.")
_EMPTY_SPAN = "No row with a label is in this span."
_UNCLEAR = '"Unclear" does not mean equal. The true difference may lie anywhere in its interval.'


def text_opening(results: Results) -> _Opening:
    """Return the opening of the text. It is silent on good news that nobody asked for."""
    if results.drift is not None:
        return drift_statements(results, results.drift), []
    if is_empty_span(results):
        statements = [Statement(_EMPTY_SPAN)]
    else:
        statements = [verdict for verdict in model_verdicts(results) if verdict.tone == "bad"]
    if results.spec.models:
        differences = [Statement(str(difference)) for difference in leading_differences(results)]
        return [*statements, *_uneven_skips(results), *differences, *_worse_groups(results)], []
    caveats = []
    if results.findings is not None and (results.findings or results.findings_requested):
        statements += map(Statement, lines_of(results.findings))
        caveats = results.findings.notes
    if results.weak_slices and results.weak_slices is not results.findings:
        statements += [Statement(f"Over the whole period, {finding}") for finding in results.weak_slices]
    statements += [statement for section in results.sections for statement in section.statements]
    return statements, caveats


def page_opening(results: Results, chart_of: Callable[[Finding], Chart], link: SliceLink | None) -> _Opening:
    """Return the opening of a page. A model that fails against chance comes first, and then any checks."""
    checks = _check_statements(results)
    if results.drift is not None:
        has_estimate = ESTIMATE_CAVEAT in overall_notes(results)
        return [*checks, *drift_statements(results, results.drift)], [ESTIMATE_CAVEAT] if has_estimate else []
    of_sections = [statement for section in results.sections for statement in section.statements]
    alarms = [statement for statement in of_sections if statement.tone == "bad"]
    others = [statement for statement in of_sections if statement.tone != "bad"]
    if results.monitor is not None and is_empty_span(results):
        pending = results.monitor.pending
        hint = f"Predictions that wait for one: {pending:,}." if pending else "Pick other dates."
        return [*checks, *alarms, Statement(f"{_EMPTY_SPAN} {hint}", "warning"), *others], []
    verdicts = model_verdicts(results)
    failures = [verdict for verdict in verdicts if verdict.tone == "bad"]
    if results.spec.models:
        is_unclear = any(
            each.verdict == "unclear" and each.low < each.high for each in leading_differences(results)
        )
        differences = [_difference_statement(results, each) for each in leading_differences(results)]
        opening = [*failures, *checks, *_uneven_skips(results), *differences, *_worse_groups(results)]
        return opening, [_UNCLEAR] if is_unclear else []
    verdicts = _folded(verdicts, _MAX_OPEN_LINES)
    changes, weak_slices = _searches(results, chart_of, link)
    if any(verdict.tone in ("bad", "warning") for verdict in verdicts):
        opening = [*verdicts, *checks, *alarms, *changes]
    else:
        opening = [*checks, *alarms, *changes, *verdicts]
    return [*opening, *weak_slices, *others], list(_searches_not_made(results))


def finding_statements(
    findings: Findings, chart_of: Callable[[Finding], Chart], link: SliceLink | None, topic: str = ""
) -> list[Statement]:
    """Return the strongest findings with the others folded under them, or else what was tested."""
    statements, charted_columns = [], set()
    if topic and len(findings) > _MAX_OPEN_FINDINGS + 1:  # The folded ones would be easy to miss.
        topic += f": {len(findings):,} findings"
    for rank, finding in enumerate(findings):
        claim, *details = sentences_of(finding)
        is_charted = rank < _MAX_FINDINGS_WITH_CHARTS and (finding.key, finding.column) not in charted_columns
        chart = chart_of(finding) if is_charted else None
        if finding.start is None:  # The chart of a weak slice shows the others of its column too.
            charted_columns.add((finding.key, finding.column))
        url = link((finding.column, finding.value)) if link and finding.column else None
        statements.append(Statement(claim, "bad", " ".join(filter(None, details)), chart, url, topic))
    if not findings:
        statements = [
            Statement(lines_of(findings)[0], "plain" if is_tested(findings) else "warning", topic=topic)
        ]
    *first, last = _folded(statements, _MAX_OPEN_FINDINGS)
    return [*first, last._replace(notes=findings.notes)]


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


def _folded(statements: list[Statement], most: int) -> list[Statement]:
    """Keep the first `most` statements open, and fold two or more others under the last of those."""
    if len(statements) <= most + 1:
        return statements
    return [*statements[: most - 1], statements[most - 1]._replace(more=statements[most:])]


def _searches(
    results: Results, chart_of: Callable[[Finding], Chart], link: SliceLink | None
) -> tuple[list[Statement], list[Statement]]:
    """Return the statements on changes since the reference, and those on weak slices."""
    changes, weak_slices = results.findings, results.weak_slices
    if results.reference is None and not any(finding.start for finding in changes or ()):
        changes, weak_slices = None, changes if weak_slices is None else weak_slices
    of_changes = []
    if results.findings_error is not None:
        reason = plain_wording(results)(results.wording(results.findings_error).replace("\n", " "))
        of_changes = [Statement("The search for findings could not be made.", "warning", reason)]
    elif changes is not None:
        of_changes = finding_statements(changes, chart_of, link, _CHANGES)
    return of_changes, [] if weak_slices is None else finding_statements(
        weak_slices, chart_of, link, _WEAK_SLICES
    )


def _searches_not_made(results: Results) -> Iterator[str]:
    """Yield a caveat if there are windows or slices that were not searched, since silence may reassure."""
    if results.findings_error is not None:
        return
    if results.reference is None and len(results.windows or ()) > 1:
        yield _NO_SEARCH_IN_TIME
    if results.findings is None and results.slices and results.spec.has_slices:
        yield _NO_SEARCH_IN_SLICES


def _check_statements(results: Results) -> list[Statement]:
    """Return the outcome of all the checks together, and then of each, with the failures first."""
    failed, passed = (
        [
            Statement(check_in_words(check, results.wording), tone, topic="Checks")
            for check in results.checks
            if check.passed == (tone == "good")
        ]
        for tone in ("bad", "good")
    )
    lines = [*_folded(failed, _MAX_OPEN_LINES), *_folded(passed, 1 if failed else _MAX_OPEN_LINES)]
    if (count := len(results.checks)) < 2:
        return lines
    all_passed = "Both checks passed." if count == 2 else f"All {count:,} checks passed."
    summary = f"{len(failed):,} of {count:,} checks failed." if failed else all_passed
    return [Statement(summary, "bad" if failed else "good", topic="Checks"), *lines]


def _difference_statement(results: Results, difference: Difference) -> Statement:
    """Return a challenger's verdict, with its figures set apart from the claim."""
    sentence = str(difference)
    if len(results.spec.models) == 2 and short_name(results, difference.model) != printable(difference.model):
        sentence = str(replace(difference, model="the challenger", baseline="the baseline"))
        sentence = sentence[0].upper() + sentence[1:]
    claim, is_split, figures = sentence.rpartition(": the difference is ")
    if not is_split:
        return Statement(figures, topic="Verdict")
    if math.isnan(difference.value):
        return Statement(f"{claim}.", "warning", "It is undefined for one or both.", topic="Verdict")
    after, before = (
        short_number(results.overall[model].get(difference.key), places=4)
        for model in (difference.model, difference.baseline)
    )
    detail = f"It has {after} against {before}, so the difference is {figures}"
    return Statement(f"{claim}.", tone_of(difference), detail, topic="Verdict")


def _uneven_skips(results: Results) -> list[Statement]:
    return [Statement(line, "bad") for line in uneven_skips(results.overall)]


def _worse_groups(results: Results) -> list[Statement]:
    """Return the slices and the windows in which a challenger is worse, though it is not on all rows."""
    return [
        Statement(line, "bad")
        for kind, named in named_groups(results).items()
        for line in worse_group_sentences(results.overall, kind, named, results.key)
    ]
