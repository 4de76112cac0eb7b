"""The tables of a document: all rows, each class, slice and window, and those of the sections."""

import math
from collections.abc import Iterator, Sequence

from streameval._flags import flag_or_keyword
from streameval._formatting import Cell, interval_text, interval_title
from streameval._text import join_with_and, printable
from streameval.chart_data.confusion import confused_pairs
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.evaluators.collection import Collection
from streameval.output.document import Table
from streameval.output.drift_statements import has_clearly_moved
from streameval.output.plain_words import plain_wording, short_name
from streameval.output.results import NamedResults, Results, named_groups, overall_notes
from streameval.output.statements import SliceLink, is_empty_span, leading_differences, leading_key
from streameval.registry.metrics import ESTIMATED, card_keys, class_key, describe, main_key
from streameval.report import (
    Heading,
    Report,
    as_count,
    metric_header,
    metric_rows,
    side_by_side,
    with_intervals,
)
from streameval.statistics.comparison.differences import comparison_table, differences_of
from streameval.statistics.comparison.resampled import first_model
from streameval.statistics.comparison.sliced import Q_VALUE_NOTE, all_notes, group_table

_MAX_CLASSES_IN_TEXT = 30
_MAX_NOTES, _MAX_PAIRS = 5, 100
_BINNED_NOTE = "Close scores were grouped to save memory. The exact value lies within the bounds."


def for_text(results: Results, *, most_rows: float = math.inf) -> list[Table]:
    """Return the tables for a terminal, where a long list of classes is cut to the weakest.

    A table of more than `most_rows` slices or windows is sorted as on a page, so that its end can be cut off.
    """
    of_sections = [section.table for section in results.sections if section.table]
    if is_empty_span(results):
        return of_sections
    if results.spec.models:
        header, *rows = comparison_table(results.overall)
        tables = [Table("All metrics", header, rows)]
    else:
        header = [*metric_header(results.overall)] if results.overall.intervals else []
        tables = [Table("All metrics", header, metric_rows(results.overall), alignment="<><<")]
    for kind, named in named_groups(results).items():
        if kind == "class" and len(named) > _MAX_CLASSES_IN_TEXT and results.drift is None:
            tables.append(_weakest_classes(results, named))
        else:
            table = _groups(results, kind, named)
            tables.append(_sorted(results, kind, named, table) if len(table.rows) > most_rows else table)
    return tables + of_sections


def for_page(results: Results, link: SliceLink | None) -> list[Table]:
    """Return the tables for a page. Those that say where the model fails come before that of all metrics."""
    of_sections = [table for section in results.sections if (table := section.page_table or section.table)]
    if is_empty_span(results):
        return of_sections
    of_groups = [group_table_for_page(results, kind, link) for kind in named_groups(results)]
    if results.monitor is not None:  # Someone who watches a model wants the latest news first.
        of_groups.reverse()
    tables = [
        *of_sections,
        *confused_pairs_tables(results),
        *_member_tables(results),
        *of_groups,
        overall_table_for_page(results),
    ]
    return tables if results.drift is None else [*tables, _explained("The reference", results.drift.report)]


def overall_table_for_page(results: Results) -> Table:
    """Return the table of every metric of all rows, or in a comparison that of every difference."""
    if not results.spec.models:
        return _explained("All metrics", results.overall)
    header, *rows = comparison_table(results.overall)
    titled: list[list[Cell]] = [[Heading.of_metric(str(key)), *rest] for key, *rest in rows]
    table = Table("All metrics", _comparison_header(results, header, first_value=1), titled)
    return _with_differences_first(table)


def group_table_for_page(results: Results, kind: str, link: SliceLink | None = None) -> Table:
    """Return a row for each "class", "slice" or "window": the worst first, or of windows the newest."""
    named = named_groups(results)[kind]
    table = _groups(results, kind, named, extra_key=results.key)
    notes = _notes_on_groups(results, named)
    if results.spec.models:
        header = _comparison_header(results, table.header, first_value=2)
        header[1], header[-5] = Heading.of_metric(str(table.header[1])), Heading("difference")
        metric = describe(leading_differences(results)[0].key).title
        table = table._replace(header=header, explanation=f"The values are of {metric}.")
        table, notes = _with_differences_first(table), [Q_VALUE_NOTE, *notes]
    elif results.drift is not None:
        table = _with_drift_columns(results, kind, named, table)
    else:
        if "tokens" in results.overall:  # A tagger's rows are sentences, and its classes count entities.
            titles = {"count": "Sentences", "support": "Entities"}
            table = table._replace(header=[titles.get(str(cell), cell) for cell in table.header])
        key = _ranking_key(results, kind, named)
        table = _with_columns_first(table, [table.header.index(key, 1)] if key in table.header[1:] else [])
        if kind == "slice" and link is not None:
            table = table._replace(row_links=[*map(link, results.slices or ())])
    return _sorted(results, kind, named, table._replace(notes=notes))


def confused_pairs_tables(results: Results) -> list[Table]:
    """Return the table of the commonest mistakes, if the model has more than two classes and made any."""
    if len(results.classes) < 3 or results.drift is not None:
        return []
    try:
        pairs = confused_pairs(results.pooled, _MAX_PAIRS + 1)
    except InputError:  # The model has no confusion matrix, as with several labels to a row.
        return []
    rows: list[list[Cell]] = [
        [printable(str(true)), printable(str(predicted)), as_count(weight), share]
        for true, predicted, weight, share in pairs[:_MAX_PAIRS]
    ]
    is_weighted = results.overall["weight"] != results.overall["count"]
    header = ["True class", "Predicted as", "Weight" if is_weighted else "Rows", "Share of the true class"]
    footnote = f"The table ends after the {_MAX_PAIRS} commonest." if len(pairs) > _MAX_PAIRS else ""
    return [Table("Most confused pairs", header, rows, footnote=footnote, alignment="<<")] if rows else []


def group_heading(results: Results, kind: str) -> Heading:
    """Return the heading of the column that names each class, slice or window."""
    zone = results.spec.timezone
    return Heading(f"window ({zone})", f"Window start ({zone})") if kind == "window" else Heading(kind)


def _member_tables(results: Results) -> Iterator[Table]:
    """Yield the most confused pairs and the classes of each member of a collection."""
    if not isinstance(results.spec.evaluator, Collection) or results.spec.models:
        return
    collection = first_model(results.pooled)
    for name, template in results.spec.settings["members"].items():
        if Spec(template).has_classes and (member := Results.of(collection.member(name))).classes:
            for table in (*confused_pairs_tables(member), group_table_for_page(member, "class")):
                yield table._replace(title=f"{name}: {table.title}")


def _comparison_header(results: Results, header: Sequence[Cell], first_value: int) -> list[Cell]:
    """Return a comparison's header for a page. The names of the models begin at the column `first_value`."""
    baseline, *challengers = (short_name(results, model) for model in results.spec.models)
    titles: list[Cell] = [
        Heading(str(cell), f"{cell}-value" if cell in ("p", "q") else None) for cell in header
    ]
    titles[0] = header[0] if isinstance(header[0], Heading) else titles[0]
    if len(challengers) > 1:
        titles[first_value + 1] = baseline
    else:
        titles[first_value : first_value + 2] = baseline, *challengers
    return titles


def _with_differences_first(table: Table) -> Table:
    """Begin a comparison's rows with the model if there are several, the verdict and the difference."""
    headings = [cell if isinstance(cell, Heading) else "" for cell in table.header]  # Not the models' names.
    first = [headings.index(name) for name in ("model", "verdict", "difference") if name in headings]
    return _with_columns_first(table, first)._replace(alignment="<" * len(first))


def _with_columns_first(table: Table, columns: list[int]) -> Table:
    """Move these columns up beside the first, where a phone shows them. An interval goes with its value."""
    order = [0]
    for column in columns:
        has_interval = str([*table.header, ""][column + 1]).endswith("% interval")
        order += [column, column + 1] if has_interval else [column]
    order += [column for column in range(len(table.header)) if column not in order]
    header, *rows = ([row[column] for column in order] for row in (table.header, *table.rows))
    return table._replace(header=header, rows=rows)


def _explained(title: str, report: Report) -> Table:
    """Return a row for each metric, the leading ones first, with its title, its meaning and its key."""
    if all(math.isnan(low) for low, _ in report.intervals.values()):
        report = with_intervals(report, {}, 0.95)
    is_binned = any(low < high for low, high in report.bounds.values())
    shown = slice(None) if is_binned else slice(-1)  # The bounds come last.
    header = [*map(Heading, metric_header(report)[shown]), "Meaning", "Key"]
    leading = {key: rank for rank, key in enumerate(card_keys(report))}
    in_order = sorted(
        metric_rows(report), key=lambda row: (describe(row[0]).is_count, leading.get(row[0], math.inf))
    )
    rows = [
        [
            describe(key).title,
            report[key] if _is_large(report[key]) else value,
            *ranges[shown],
            describe(key).meaning,
            key,
        ]
        for key, value, *ranges in in_order
    ]
    notes = [_BINNED_NOTE] if is_binned else []
    return Table(title, header, rows, notes=notes, prose_columns=range(len(header) - 2, len(header)))


def _is_large(value: object) -> bool:
    """Return whether six decimal places would only make a value hard to read."""
    return isinstance(value, float) and abs(value) >= 1000


def _groups(results: Results, kind: str, named: NamedResults, extra_key: str | None = None) -> Table:
    """Return a row for each class, slice or window, with the leading metrics or each model's difference."""
    heading = group_heading(results, kind)
    header, *rows = (
        group_table(heading, named, results.key)
        if results.spec.models
        else side_by_side(heading, named, extra_key)
    )
    return Table(f"By {kind} ({len(named):,})", header, rows)


def _with_drift_columns(results: Results, kind: str, named: NamedResults, table: Table) -> Table:
    """Return the table with the PSI and any estimate, their intervals, and each slice's own reference."""
    assert results.drift is not None
    reports: list[Report] = [report for _, report in named]
    estimate, interval = main_key(reports[0]), Heading(interval_title(0.95))

    def values(key: str) -> list[Cell]:
        return [report.get(key, math.nan) for report in reports]

    def with_interval(key: str, title: str) -> list[tuple[Cell, list[Cell]]]:
        intervals: list[Cell] = [interval_text(report.intervals.get(key)) for report in reports]
        return [(title, values(key)), (interval, intervals)] if any(intervals) else [(title, values(key))]

    columns = [(table.header[0], [row[0] for row in table.rows]), *with_interval("psi", "PSI")]
    if estimate.startswith(ESTIMATED):
        columns += with_interval(estimate, describe(estimate).title)
        if kind == "slice":
            key, references = estimate.removeprefix(ESTIMATED), results.drift.slices.values()
            columns.append(("In its reference", [report.get(key, math.nan) for report in references]))
    others = ["count", "reference_rows", "mean", "p50"] if kind == "slice" else ["count", "mean", "p50"]
    columns += [(Heading.of_metric(key), values(key)) for key in others if key in reports[0]]
    header, cells = zip(*columns, strict=True)
    explanation = "Each slice is compared with the same slice of the reference." if kind == "slice" else ""
    return table._replace(header=header, rows=list(zip(*cells, strict=True)), explanation=explanation)


def _sorted(results: Results, kind: str, named: NamedResults, table: Table) -> Table:
    """Mark the rows with bad news, and put them and the worst others first. Windows go newest first."""
    marked, meaning = _marked_rows(results, kind, named, table)
    order, how = list(range(len(table.rows))), ""
    if kind == "window":
        order, how = order[::-1], "The newest comes first."
    elif (ranking := _merits(results, kind, named)) is not None:
        title, merits = ranking
        order.sort(key=lambda row: (row not in marked, math.isnan(merits[row]), merits[row]))
        how = (
            f"The marked rows come first, then the worst by {title}."
            if marked
            else f"The worst by {title} come first."
        )
    explanation = [table.explanation, how if len(order) > 1 else "", meaning if marked else ""]
    return table._replace(
        rows=[table.rows[row] for row in order],
        explanation=" ".join(filter(None, explanation)),
        row_links=[table.row_links[row] for row in order] if table.row_links else (),
        rows_with_findings={place for place, row in enumerate(order) if row in marked},
    )


def _marked_rows(results: Results, kind: str, named: NamedResults, table: Table) -> tuple[set[int], str]:
    """Return the numbers of the rows with bad news, and a sentence on what their mark means."""
    if results.spec.models:
        verdicts = max(column for column, cell in enumerate(table.header) if cell == "verdict")
        marked = {row for row, cells in enumerate(table.rows) if cells[verdicts] == "worse"}
        return marked, "In a marked row, the challenger is clearly worse."
    if results.drift is not None:
        marked = {row for row, (_, report) in enumerate(named) if has_clearly_moved(report)}
        return marked, "In a marked row, the scores have clearly moved."
    # A change in all rows shows in most slices, so marking those would single out none.
    leaders = [
        finding for finding in (*(results.findings or ()), *(results.weak_slices or ())) if finding.column
    ]
    found = {(finding.column, finding.value) for leader in leaders for finding in (leader, *leader.related)}
    keys = results.slices if kind == "slice" else None
    return {row for row, key in enumerate(keys or ()) if key in found}, "A marked slice has a finding."


def _ranking_key(results: Results, kind: str, named: NamedResults) -> str | None:
    """Return the metric by which one model's classes, slices or windows are judged."""
    return class_key(named[0][1]) if kind == "class" else leading_key(results)


def _merits(results: Results, kind: str, named: NamedResults) -> tuple[str, list[float]] | None:
    """Return what the rows are ranked by, and each row's value with the sign that makes higher better."""
    if results.drift is not None:
        lows = [report.intervals.get("psi", [report["psi"]])[0] for _, report in named]
        return "the low end of the PSI", [-low for low in lows]
    if results.spec.models:
        differences = [each for _, comparison in named for each in differences_of(comparison, results.key)]
        key, values = differences[0].key, [difference.value for difference in differences]
    elif (chosen := _ranking_key(results, kind, named)) is not None:
        key, values = chosen, [report.get(chosen, math.nan) for _, report in named]
    else:
        return None
    if (higher_is_better := results.spec.describe(key).higher_is_better) is None:
        return None
    title = "the difference" if results.spec.models else describe(key).title
    return title, values if higher_is_better else [-value for value in values]


def _weakest_classes(results: Results, named: NamedResults) -> Table:
    key = class_key(named[0][1])
    weakest = sorted(named, key=lambda pair: (math.isnan(pair[1][key]), pair[1][key]))[:_MAX_CLASSES_IN_TEXT]
    footnote = f"These are the {len(weakest)} of {len(named):,} classes with the lowest {key}. "
    footnote += results.wording(flag_or_keyword("--html has all.", "to_html() has all."))
    return _groups(results, "class", weakest)._replace(footnote=footnote)


def _notes_on_groups(results: Results, named: NamedResults) -> list[str]:
    """Return each distinct note that all rows lack, once, after the names of some groups that have it."""
    names_by_note: dict[str, list[str]] = {}
    for name, result in named:
        for note in all_notes(result):
            names_by_note.setdefault(note, []).append(name)
    already_said, in_plain_words = overall_notes(results), plain_wording(results)
    distinct = [note for note in names_by_note if note not in already_said]
    notes = [
        f"{join_with_and(names_by_note[note], 3)}: " + in_plain_words(note) for note in distinct[:_MAX_NOTES]
    ]
    if len(distinct) > _MAX_NOTES:
        notes.append(f"Other notes like these: {len(distinct) - _MAX_NOTES:,}.")
    return notes
