"""The dashboard's views. Each makes a `Document` of the selected rows, and computes only what it shows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from streameval._text import pluralize, show
from streameval.errors import Error, InputError, message_of
from streameval.inputs import times
from streameval.monitoring.alerts import records
from streameval.monitoring.alerts.incident import Incident, minute_text
from streameval.monitoring.alerts.windows import newest_prediction
from streameval.monitoring.monitor import compare
from streameval.monitoring.overview import open_incidents, read_overview
from streameval.monitoring.report import recent_span
from streameval.monitoring.service.dashboard import address as paths
from streameval.monitoring.service.dashboard.address import Address
from streameval.monitoring.service.dashboard.selection import Selection, compared_versions, versions_in_use
from streameval.monitoring.service.dashboard.state import incident_title
from streameval.monitoring.service.parameters import read_rows
from streameval.monitoring.service.wording import for_clients
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.versions import DEFAULT_VERSION, version_numbers
from streameval.monitoring.store.worst_rows import LabelledRows, row_table
from streameval.output import statements, tables
from streameval.output.cards import cards_of
from streameval.output.charts import Charts, count_chart
from streameval.output.compose import reference_sentence, scope_sentences, to_document, with_page_intervals
from streameval.output.document import Document, Statement, Table
from streameval.output.plain_words import plain_wording
from streameval.output.results import Results, overall_notes
from streameval.output.vega.chart import Chart
from streameval.output.verdicts import model_verdicts
from streameval.statistics.findings.finding import Finding

_ROWS_OF_AN_INCIDENT = 10
_WINDOWS_AFTER_A_STOP = 4  # These empty windows show where a feed stopped.


def overview(selection: Selection) -> Document:
    """Show the leading metrics. Other dates or another metric than the checks' are searched for findings."""
    query, checked = selection.query, selection.query.checked
    searches = query.start is not None or query.end is not None or query.key != (checked and checked.key)
    results, _ = with_page_intervals(selection.results(findings=searches))
    if (empty := _if_empty(selection, results)) is not None:
        return empty
    charts = Charts(results)
    opening = [verdict for verdict in model_verdicts(results) if verdict.tone == "bad"]
    if results.findings is not None:
        link, topic = selection.address.slice_link, "In these dates"
        opening += statements.finding_statements(results.findings, charts.of_finding, link, topic)
    elif results.findings_error is not None:
        opening.append(Statement("These dates could not be tested.", "warning", results.findings_error))
    over_time = charts.over_time()
    shown = [*over_time[:1], *over_time[1:][-1:]]  # The leading metric, and the number of rows.
    about = _about(selection, results, *reference_sentence(results))
    return replace(about, statements=opening, cards=cards_of(results), charts=shown)


def slices(selection: Selection) -> Document:
    """Compare the slices, and mark those that have an open incident."""
    results, link = selection.results(slices=True), selection.address.slice_link
    if (empty := _if_empty(selection, results)) is not None:
        return empty
    if not results.slices:
        return Document("", statements=[Statement("No rows of these dates are in a slice.")])
    failing = {
        link((incident.column, incident.value))
        for incident in _open_incidents(selection)
        if incident.model_version == selection.query.model_version
    }
    table = tables.group_table_for_page(results, "slice", link)
    if marked := {row for row, url in enumerate(table.row_links) if url in failing}:
        table = table._replace(rows_with_findings=marked, footnote="A marked slice has an open incident.")
    return replace(_about(selection, results), charts=Charts(results, link).by_slice(), tables=[table])


def history(selection: Selection) -> Document:
    """Show each window."""
    results = selection.results()
    return _if_empty(selection, results) or replace(
        _about(selection, results),
        charts=Charts(results).over_time(),
        tables=[tables.group_table_for_page(results, "window")],
    )


def metrics(selection: Selection) -> Document:
    """Show the curves, the classes and every metric of the selected rows together."""
    results, interval_notes = with_page_intervals(selection.results())
    if (empty := _if_empty(selection, results)) is not None:
        return empty
    of_classes = [tables.group_table_for_page(results, "class")] if results.classes else []
    return replace(
        _about(selection, results),
        statements=model_verdicts(results),
        charts=Charts(results).of_model(),
        tables=[*tables.confused_pairs_tables(results), *of_classes, tables.overall_table_for_page(results)],
        notes=[*map(plain_wording(results), overall_notes(results) + interval_notes)],
    )


def worst_rows(selection: Selection) -> Document:
    """List the labelled rows with the greatest loss."""
    address = selection.address.with_parameters(model_version=selection.query.model_version or "")
    rows = read_rows(selection.store, address.parameters)
    is_all_time = not {"from", "to"} & address.parameters.keys()
    return Document(
        "",
        scope=["These are of all dates."] if is_all_time else [],
        statements=[] if rows else [Statement("There are no labelled rows here.")],
        caveats=rows.notes,
        tables=_row_tables(rows, selection.store.current_layout()),
    )


def versions(selection: Selection) -> Document:
    """Compare two versions on the ids that both scored, and list them all."""
    store, query, incidents = selection.store, selection.query, _open_incidents(selection)
    with store.database.reading() as session:
        layout, numbers = store.layout_in(session), version_numbers(session)
        in_use, rows = versions_in_use(session, layout), []
        for name, model in numbers.items():
            newest = newest_prediction(store.history(session, model), latest_plausible_tick())
            when = "none" if newest is None else minute_text(layout.grid.to_datetime(newest))
            open_count = sum(incident.model_version == name for incident in incidents)
            rows.append([name, "In use" if name in in_use else "Retired", when, open_count])
    table = Table(
        "All versions",
        ["Version", "State", "Newest prediction", "Open incidents"],
        rows,
        alignment="<<<",
        row_links=[str(Address(paths.OVERVIEW, {"model_version": name})) for name in numbers],
    )
    if len(numbers) < 2:
        return Document("", statements=[Statement("A comparison needs a second version.")], tables=[table])
    names = [*compared_versions(selection.address, list(numbers))]
    start = query.start or _start_of_recent_windows(selection, names[0], query.end)
    try:
        results = replace(compare(store, names, start, query.end, query.key), wording=for_clients)
    except InputError as error:
        return Document("", statements=[problem(error)], tables=[table])
    document = to_document(replace(results, source="both versions"), for_page=True)
    since = "" if start is None else f" since {times.moment_text(start)}"
    size, *others = document.scope
    scope = [size, f"They are the labelled ids that both have scored{since}.", *others]
    # The two versions' own curves are in their other views.
    charts = [*Charts(results).of_model()[:1], *Charts(results).by_slice()]
    return replace(document, scope=scope, charts=charts, tables=[*document.tables, table])


def feeds(selection: Selection) -> Document:
    """Show how many rows came in each window, what became of them, and how the newest scores look."""
    alarms, of_sections = [], []
    has_failed = any(
        (incident.kind, incident.model_version) == ("performance", selection.query.model_version)
        for incident in _open_incidents(selection)
    )
    for section in reversed(selection.results(sections=True).sections):
        alarms += [statement for statement in section.statements if statement.tone == "bad"]
        if (table := section.page_table or section.table) is not None:
            # An estimate stays beside the note on its limits, so that no one takes it for an all-clear.
            calm = [statement.text for statement in section.statements if statement.tone != "bad"]
            if calm and has_failed:
                calm.insert(0, "The labels show that the model got worse, which the scores need not show.")
            of_sections.append(table._replace(explanation=" ".join(calm)))
    charts = _feed_charts(selection, "predictions", "labels")
    return Document("", statements=alarms, charts=charts, tables=of_sections)


def incidents(selection: Selection) -> Document:
    """List every incident, with the newest first."""
    if not (stored := records.read_incidents(selection.store)[::-1]):
        return Document("", statements=[Statement("No incident has opened so far.")])
    rows = [
        [
            f"{incident.id}: {incident_title(incident)}",
            "Resolved" if incident.resolved else "Acknowledged" if incident.acknowledged else "Open",
            incident.model_version or "all",
            *(
                minute_text(moment) if moment else ""
                for moment in (incident.start, incident.opened, incident.resolved)
            ),
        ]
        for incident in stored
    ]
    table = Table(
        f"All incidents ({len(stored):,})",
        ["Incident", "State", "Version", "Began", "Found", "Resolved"],
        rows,
        alignment="<<<<<<",
        row_links=[str(Address.of_incident(incident)) for incident in stored],
        rows_with_findings={row for row, incident in enumerate(stored) if not incident.resolved},
    )
    return Document("", tables=[table])


def incident(selection: Selection) -> Document:
    """Show an incident's slice from before it began until it resolved, and the rows behind it."""
    store, layout = selection.store, selection.store.current_layout()
    shown = incident_at(selection)
    during = Address.of_failure(paths.ROWS, shown, layout)
    if shown.model_version is None and not shown.resolved:
        names = ["labels", "predictions"] if shown.kind in ("labels_stalled", "join") else ["predictions"]
        return Document("", charts=_feed_charts(selection, *names))
    try:
        of_slice = Selection.of(store, selection.query, during.to(paths.HISTORY))
        start = _start_of_recent_windows(of_slice, of_slice.query.model_version, of_slice.query.start)
        key = shown.key if shown.kind == "performance" else selection.query.key
        query = replace(of_slice.query, start=start or of_slice.query.start, key=key)
        results = (of_slice := replace(of_slice, query=query).with_few_enough_windows()).results()
    except InputError as error:  # Its rows or its version may have been deleted since.
        return Document("", statements=[Statement("Its rows cannot be shown.", "warning", message_of(error))])
    if (empty := _if_empty(of_slice, results)) is not None:
        return empty
    charts = Charts(results).over_time()
    if shown.kind == "performance" and results.windows:
        span = shown.start, shown.resolved or results.windows[-1].end
        values = shown.observed, shown.expected, math.nan, math.nan, math.nan
        charts[0] = Charts(results).of_finding(Finding(shown.key, None, None, *span, *values, rows=0))
    document = replace(_about(of_slice, results), charts=[*charts[:1], *charts[1:][-1:]])
    if shown.model_version is None or not layout.takes_ids:
        return document
    rows = read_rows(store, {**during.parameters, "worst": str(_ROWS_OF_AN_INCIDENT)})
    return replace(document, tables=_row_tables(rows, layout), caveats=rows.notes)


def incident_at(selection: Selection) -> Incident:
    """Return the incident that an address names, or raise."""
    text = selection.address.parameters.get("id", "")
    return records.read_incident(selection.store, int(text) if text.isdecimal() and len(text) < 19 else text)


def problem(error: Error) -> Statement:
    """Return an error as a statement, with its remedy as the detail."""
    cause, _, remedy = for_clients(message_of(error)).partition("\n")
    return Statement(cause, "warning", remedy)


class View(NamedTuple):
    """One tab of the dashboard. It `is_slow` if it reads rows or their states, which can take long."""

    title: str
    compose: Callable[[Selection], Document]
    controls: Sequence[str] = ()
    is_slow: bool = True


_OF_WINDOWS = "from", "to", "window", "key", "model_version"
VIEWS: Mapping[str, View] = {
    paths.OVERVIEW: View("Overview", overview, _OF_WINDOWS),
    paths.SLICES: View("Slices", slices, ("from", "to", "key", "model_version")),
    paths.HISTORY: View("History", history, _OF_WINDOWS),
    paths.METRICS: View("Metrics", metrics, ("from", "to", "model_version")),
    paths.ROWS: View("Worst rows", worst_rows, ("from", "to", "model_version", "worst")),
    paths.VERSIONS: View("Versions", versions, ("from", "to", "key", "baseline", "challenger")),
    paths.FEEDS: View("Feeds", feeds, ("model_version",)),
    paths.INCIDENTS: View("Incidents", incidents, is_slow=False),
    paths.INCIDENT: View("Incident", incident),
}


def _about(selection: Selection, results: Results, *more: str) -> Document:
    """Return a document that only says which rows it covers, and then any `more` sentences."""
    version = selection.query.model_version
    source = "this monitor" if version in (None, DEFAULT_VERSION) else f"the version {show(version)}"
    size, *others = scope_sentences(
        replace(results, source="this slice" if selection.query.slice else source)
    )
    scope = [size]
    if results.monitor and (pending := results.monitor.pending):
        waiting = f"{'waits' if pending == 1 else 'wait'} for a label"
        if selection.store.current_layout().default_label is None:
            scope.append(f"{pending:,} more {waiting}.")
        else:
            scope.append(f"{pending:,} of them still {waiting}, and the default stands in.")
    return Document("", scope=[*scope, *others, *more, *selection.notes])


def _if_empty(selection: Selection, results: Results) -> Document | None:
    """Return a document that says so, if no labelled row is selected."""
    if results.windows:
        return None
    pending = results.monitor.pending if results.monitor else 0
    detail = f"Predictions that wait for one: {pending:,}." if pending else "Pick other dates."
    return Document(
        "", selection.notes, [Statement("No row with a label is in this span.", "warning", detail)]
    )


def _open_incidents(selection: Selection) -> list[Incident]:
    with selection.store.database.reading() as session:
        return open_incidents(selection.store, session)


def _start_of_recent_windows(
    selection: Selection, version: str | None, end: datetime | None
) -> datetime | None:
    """Return when the last few windows with rows before `end` begin, or None if there are none."""
    with selection.store.reading(version) as history:
        grid, window = history.layout.grid, selection.query.window
        stop = () if end is None else (grid.index(history.layout.tick("to", end)),)
        first, last = recent_span(history, window, *stop)
    return grid.start_datetime(first) if first < last else None


def _feed_charts(selection: Selection, *names: str) -> list[Chart]:
    """Return charts of these feeds in the last windows, or around the end of one that stopped long ago."""
    store, options = selection.store, selection.query.checked
    assert options is not None
    layout, charts = store.current_layout(), []
    grid = layout.windows(options.window).grid

    def start_of_window(moment: datetime, later: int) -> int:
        return grid.start(grid.index(layout.tick("time", moment)) + later)

    for feed in read_overview(store, options).feeds:
        if feed.name not in names:
            continue
        counts = feed.counts
        if feed.newest is not None and feed.newest < counts[0][0]:
            then = read_overview(store, options, start_of_window(feed.newest, _WINDOWS_AFTER_A_STOP + 1))
            counts = next((old.counts for old in then.feeds if old.name == feed.name), counts)
        spans = [(start, grid.to_datetime(start_of_window(start, 1)), count) for start, count in counts]
        caption = "How many came in each window, of all versions."
        charts.append(count_chart(feed.name.capitalize(), caption, spans, layout.timezone or "UTC"))
    return charts


def _row_tables(rows: LabelledRows, layout: Layout) -> list[Table]:
    if not rows:
        return []
    # The time moves back, so that a phone shows the numbers without scrolling.
    header, *lines = ([name, *rest[:3], time, *rest[3:]] for name, time, *rest in row_table(rows))
    header[:5] = "Id", "Label", "Score", "Loss", "Time"
    explanation = "The loss is the log loss. It is greatest where the model was sure, and wrong."
    if layout.is_regression:
        header[1:4], explanation = ("Target", "Prediction", "Absolute error"), ""
        for line, row in zip(lines, rows, strict=True):  # Six decimal places suit only probabilities.
            line[1:4] = (f"{number:,.10g}" for number in (row.label, row.score, row.loss))
    elif math.isnan(rows[0].loss):
        explanation = "Raw scores have no loss, so each label's worst rows take turns."
    elif not layout.has_two_class_scores:
        header[2] = "Score of that label"
    alignment = f"<{'>' if layout.is_regression else '<'}>><" + "<" * len(layout.by)
    return [
        Table(
            f"The {pluralize(len(rows), 'row')} with the greatest loss",
            header,
            lines,
            explanation,
            alignment=alignment,
        )
    ]
