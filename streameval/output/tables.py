"""The tables of a document: all rows, each class, slice and window, and those of the sections."""

import math
from collections.abc import Sequence

from streameval._flags import flag_or_keyword
from streameval._text import join_with_and
from streameval.output.document import Table
from streameval.output.results import NamedResults, Results, all_findings, named_groups, overall_notes
from streameval.output.statements import SliceLink, is_empty_span
from streameval.registry.metrics import class_key, describe
from streameval.report import Heading, Report, metric_header, metric_rows, side_by_side
from streameval.statistics.comparison.differences import comparison_table
from streameval.statistics.comparison.sliced import Q_VALUE_NOTE, all_notes, group_table

_MAX_CLASSES_IN_TEXT = 30
_MAX_NOTES = 10
_BINNED_NOTE = "Close scores were grouped to save memory. The exact value lies within the bounds."


def for_text(results: Results) -> list[Table]:
    """Return the tables for a terminal, where a long list of classes is cut to the weakest."""
    of_sections = [section.table for section in results.sections if section.table]
    if is_empty_span(results):
        return of_sections
    if results.spec.models:
        tables = [_differences_table(results)]
    else:
        header = metric_header(results.overall) if results.overall.intervals else []
        tables = [Table("All metrics", header, metric_rows(results.overall), alignment="<><<")]
    for kind, named in named_groups(results).items():
        if kind == "class" and len(named) > _MAX_CLASSES_IN_TEXT and results.drift is None:
            tables.append(_weakest_classes(results, named))
        else:
            tables.append(_groups(results, kind, named))
    return tables + of_sections


def for_page(results: Results, link: SliceLink | None) -> list[Table]:
    """Return the tables for a page, which explain each metric and have the notes on every group."""
    of_sections = [table for section in results.sections if (table := section.page_table or section.table)]
    if is_empty_span(results):
        return of_sections
    overall = (
        _differences_table(results) if results.spec.models else _explained("All metrics", results.overall)
    )
    of_groups = []
    for kind, named in named_groups(results).items():
        notes = [Q_VALUE_NOTE] if results.spec.models else []
        notes += _notes_on_groups(named, already_said=overall_notes(results))
        table = _groups(results, kind, named, extra_key=results.key)._replace(notes=notes)
        of_groups.append(_with_slice_marks(results, table, link) if kind == "slice" else table)
    if results.drift is not None:
        return [overall, *of_groups, _explained("The reference", results.drift.report)]
    if results.monitor is not None:  # Someone who watches a model wants the latest news first.
        return [*of_sections, *reversed(of_groups), overall]
    return [overall, *of_groups, *of_sections]


def group_heading(results: Results, kind: str) -> Heading:
    """Return the heading of the column that names each class, slice or window."""
    zone = results.spec.timezone
    return Heading(f"window ({zone})", f"Window start ({zone})") if kind == "window" else Heading(kind)


def _differences_table(results: Results) -> Table:
    header, *rows = comparison_table(results.overall)
    return Table("All metrics", header, [[Heading.of_metric(key), *rest] for key, *rest in rows])


def _explained(title: str, report: Report) -> Table:
    """Return a row for each metric, with its title, its meaning and its key."""
    header = [*map(Heading, metric_header(report)), "Meaning", "Key"]
    rows = [
        [describe(key).title, value.replace("nan", "undefined"), *ranges, describe(key).meaning, key]
        for key, value, *ranges in metric_rows(report)
    ]
    is_binned = any(low < high for low, high in report.bounds.values())
    notes = [_BINNED_NOTE] if is_binned else []
    return Table(title, header, rows, notes=notes, prose_columns=range(len(header) - 2, len(header)))


def _groups(results: Results, kind: str, named: NamedResults, extra_key: str | None = None) -> Table:
    """Return a row for each class, slice or window, with the leading metrics or each model's difference."""
    heading = group_heading(results, kind)
    header, *rows = (
        group_table(heading, named, results.key)
        if results.spec.models
        else side_by_side(heading, named, extra_key)
    )
    return Table(f"By {kind} ({len(named):,})", header, rows)


def _weakest_classes(results: Results, named: NamedResults) -> Table:
    key = class_key(named[0][1])
    weakest = sorted(named, key=lambda pair: (math.isnan(pair[1][key]), pair[1][key]))[:_MAX_CLASSES_IN_TEXT]
    footnote = f"These are the {len(weakest)} of {len(named):,} classes with the lowest {key}. "
    footnote += results.wording(flag_or_keyword("--html has all.", "to_html() has all."))
    return _groups(results, "class", weakest)._replace(footnote=footnote)


def _with_slice_marks(results: Results, table: Table, link: SliceLink | None) -> Table:
    """Mark the slices that have a finding, and link each slice to its own page."""
    if results.spec.models:  # A slice then has a row for each challenger.
        return table
    keys = list(results.slices or ())
    found = {(finding.column, finding.value) for finding in all_findings(results)}
    return table._replace(
        row_links=[link(key) for key in keys] if link else (),
        rows_with_findings={row for row, key in enumerate(keys) if key in found},
    )


def _notes_on_groups(named: NamedResults, already_said: Sequence[str]) -> list[str]:
    """Return each distinct note once, after the names of the first few groups that have it."""
    names_by_note: dict[str, list[str]] = {}
    for name, result in named:
        for note in all_notes(result):
            names_by_note.setdefault(note, []).append(name)
    notes = [
        f"{join_with_and(names, 3)}: " + note
        for note, names in names_by_note.items()
        if note not in already_said
    ]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"There are {len(notes) - _MAX_NOTES:,} more notes like these."]
    return notes
