"""Turns `Results` into a `Document`: the conclusions first, then the cards, the charts and the tables."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from streameval._flags import flag_or_keyword
from streameval._text import join_with_and, pluralize, printable, show
from streameval.evaluators.collection import Collection
from streameval.inputs.times import period_text
from streameval.output import cards, markdown, statements, tables
from streameval.output.document import Document, Statement
from streameval.output.plain_words import plain_wording
from streameval.output.results import Results, named_groups, overall_notes
from streameval.output.statements import SliceLink
from streameval.registry.metrics import describe, size_key
from streameval.report import Report, first_report, metric_header, with_intervals
from streameval.slicing.selection import all_rows
from streameval.statistics.comparison.closed_forms import with_closed_intervals
from streameval.statistics.comparison.sliced import Q_VALUE_NOTE, summarize_group_notes

_SINGULAR = {"rows": "row", "queries": "query", "sentences": "sentence"}


def to_document(results: Results, *, for_page: bool, link: SliceLink | None = None) -> Document:
    """Return what to show of some results.

    A page has room for more than a terminal, and so takes longer to make. `link` gives the address of a
    slice's own page, if slices have one.
    """
    if for_page:
        return _page_document(results, link)
    opening, caveats = statements.text_opening(results)
    notes, text_tables = _text_notes(results), tables.for_text(results)
    return Document(
        _document_title(results), statements=opening, caveats=caveats, notes=notes, tables=text_tables
    )


def markdown_document(results: Results) -> Document:
    """Return the text's document, with the checks in its title and at its top, the failures first."""
    opening, caveats = statements.text_opening(results)
    checks, title = sorted(results.checks, key=lambda check: check.passed), _document_title(results)
    if checks:
        failures = sum(not check.passed for check in checks)
        outcome = f"failed {failures:,} of" if failures else "passed"
        title += f": {outcome} {pluralize(len(checks), 'check')}"
    failed_models = [statement for statement in opening if statement.topic == "Verdict"]
    lines = [Statement(check.line(results.wording)) for check in checks]
    return Document(
        title,
        scope=[f"Source: {results.source}."],
        statements=[*failed_models, *lines, *opening[len(failed_models) :]],
        caveats=caveats,
        notes=_text_notes(results),
        tables=[  # A terminal shows the table of all rows without a header, and Markdown has no such table.
            table if table.header else table._replace(header=metric_header(first_report(results.overall)))
            for table in tables.for_text(results, most_rows=markdown.MAX_ROWS)
        ],
    )


def _page_document(results: Results, link: SliceLink | None) -> Document:
    from streameval.output.charts import Charts

    results, interval_notes = with_page_intervals(results)
    charts = Charts(results, link)
    opening, caveats = statements.page_opening(results, charts.of_finding, link)
    page = Document(
        _document_title(results),
        scope=[*scope_sentences(results), *reference_sentence(results)],
        statements=opening,
        tables=tables.for_page(results, link),
    )
    if statements.is_empty_span(results):
        return page
    in_plain_words = plain_wording(results)
    notes = [in_plain_words(note) for note in overall_notes(results) + interval_notes if note not in caveats]
    return replace(page, caveats=caveats, cards=cards.cards_of(results), notes=notes, charts=charts.gallery())


def _document_title(results: Results) -> str:
    if results.title is not None:
        return results.title
    if results.spec.models:
        return "Comparison of models"
    if results.drift is not None:
        return "Drift of the scores"
    if results.monitor is not None:
        return "Monitor"
    if isinstance(results.spec.evaluator, Collection):
        return "Evaluation of several outputs"
    return results.spec.kind.title if results.spec.kind else "Evaluation"


def _text_notes(results: Results) -> list[str]:
    """Return the notes on all rows, a summary of those on the slices and windows, and the tables' notes."""
    notes, groups = overall_notes(results), named_groups(results)
    hint = results.wording(flag_or_keyword(" (--json lists them)", " (to_json() lists them)"))
    for kind, named in groups.items():
        if kind != "class":
            notes += summarize_group_notes(kind, named, notes, hint)
    notes += [note for section in results.sections if section.table for note in section.table.notes]
    return [*notes, Q_VALUE_NOTE] if results.spec.models and groups else notes


def with_page_intervals(results: Results) -> tuple[Results, list[str]]:
    """Return the results with every interval that can be had for all rows, and any notes on those."""
    if results.spec.models or results.drift is not None:
        return results, []
    overall = with_closed_intervals(all_rows(results.pooled), results.overall)
    if results.resampled is None:
        return replace(results, overall=overall), []
    resampled: Report = all_rows(results.resampled).compute()
    notes = [note for note in resampled.notes if note.startswith(("There are no intervals", "The intervals"))]
    return replace(results, overall=with_intervals(overall, resampled.intervals, 0.95)), notes


def scope_sentences(results: Results) -> Iterator[str]:
    """Yield the sentences that say which rows a page covers, and how they were judged."""
    overall, settings = first_report(results.overall), results.spec.settings
    when = ""
    if results.monitor is not None and results.monitor.period:
        when = f", {period_text(*results.monitor.period)}"
    elif results.windows:
        when = f", in windows {period_text(results.windows[0].start, results.windows[-1].end)}"
    if statements.is_empty_span(results):
        yield f"{results.source}{when}."
        return
    yield f"{_size_text(overall)} of {results.source}{when}."
    if skipped := overall.get("skipped"):
        yield f"{skipped:,} more had a missing value, and {'was' if skipped == 1 else 'were'} left out."
    if results.columns:
        roles = [
            f"{join_with_and([*map(show, names)], 3)} for the {role}"
            for role, names in results.columns.items()
        ]
        yield f"It uses {join_with_and(roles)}."
    if settings.get("pos_label") is not None:
        yield f"The positive class is {show(settings['pos_label'])}."
    if math.isfinite(overall.get("prevalence", math.nan)):
        yield f"Positives are {_percentage(overall['prevalence'])} of the total."
    if isinstance(settings.get("threshold"), list):
        yield "Each label has a threshold of its own."
    elif settings.get("threshold") is not None and not _takes_predicted_labels(settings):
        yield f"A score of {settings['threshold']:.15g} or more is flagged as positive."
    if results.spec.models:
        baseline, *challengers = map(printable, results.spec.models)
        role = "challenger is" if len(challengers) == 1 else "challengers are"
        yield f"The baseline is {baseline}, and the {role} {join_with_and(challengers, 3)}."
    if results.drift is not None:
        rows = pluralize(int(overall["reference_rows"]), "row")
        yield f"The reference is {rows} of {results.drift.source}."


def reference_sentence(results: Results) -> Iterator[str]:
    """Yield the sentence that gives the dates of the reference, if there is one."""
    if (reference := results.reference) is not None:
        yield f"The reference is the rows {period_text(reference.start, reference.end)}."


def _takes_predicted_labels(settings: Mapping[str, Any]) -> bool:
    """Return whether these are the settings that stand for predicted sets of labels, which have no scores."""
    return [settings.get(name) for name in ("score_type", "threshold", "curves")] == ["raw", 0.5, False]


def _size_text(report: Report) -> str:
    """Return a report's size in words, such as "1,000 rows" or "1 query"."""
    if (size := size_key(report)) is None:
        return "Results"
    noun = "sentences" if "tokens" in report else describe(size).title.lower()
    return f"{report[size]:,} {_SINGULAR.get(noun, noun) if report[size] == 1 else noun}"


def _percentage(share: float) -> str:
    """Return a share with three digits, or with as many more as keep it apart from 100%."""
    digits = 2 + math.ceil(-math.log10(1 - share)) if 0.99 < share < 1 else 3
    return f"{100 * share:.{digits}g}%"
