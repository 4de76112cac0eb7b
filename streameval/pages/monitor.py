"""A monitor's page: that of its model, with drift where labels are not in yet, and the join's health."""

from collections.abc import Callable
from dataclasses import replace

from streameval.inputs.slices import SliceKey
from streameval.inputs.times import period_text
from streameval.monitoring.report import MonitorView
from streameval.monitoring.store.status import Status, cell_text
from streameval.pages import parts
from streameval.pages.evaluation import evaluation_page
from streameval.pages.page import Page, Statement, Table
from streameval.registry.metrics import describe
from streameval.statistics.unlabelled.drift import MUCH_PSI

_TIMES = {
    "settled_until": "Settled until",
    "newest_prediction": "Newest prediction",
    "newest_label": "Newest label",
}


def monitor_page(view: MonitorView, sources: str, address: Callable[[SliceKey], str] | None = None) -> Page:
    page, status = evaluation_page(view, sources, address=address), view.status
    assert status is not None
    _, *facts = parts.scope(view, view.results.overall, sources)
    when = f", {period_text(*view.span)}" if view.span else ""
    is_far = any(own["psi"] >= MUCH_PSI for _, own in view.outlooks[-1:])
    outlook = [Statement(own, "bad" if is_far else "plain") for own in view.outlook_lines()]
    tables = [_health(status)]
    if view.outlooks:
        (_, *keys), *rows = view.outlook_cells()
        header = [parts.heading(view, "window"), *(describe(own).title for own in keys)]
        tables.insert(0, Table("Before the labels are in", [header, *rows], view.outlooks[-1][1].notes))
    if not view.results.windows:
        waiting = (
            f"Predictions that wait for one: {status['pending']:,}."
            if status["pending"]
            else "Pick other dates."
        )
        empty = Statement(f"No row with a label is in this span. {waiting}")
        return Page("Monitor", [f"{sources}{when}."], [empty, *outlook], tables=tables)
    metrics, *breakdowns = page.tables
    return replace(
        page,
        title="Monitor",
        notes=[*page.notes, *status.notes],
        scope=[f"{parts.amount(view.results.overall)} of {sources}{when}.", *facts],
        statements=[*page.statements, *outlook],
        tables=[*tables, *reversed(breakdowns), metrics],
    )


def _health(status: Status) -> Table:
    rows = [[title, cell_text(status[key]), ""] for key, title in _TIMES.items()]
    rows += [
        [describe(key).title, cell_text(own), describe(key).meaning]
        for key, own in status.items()
        if isinstance(own, int) and (own or key in ("joined", "pending"))
    ]
    return Table("Health of the join", [["All time", "Value", "Meaning"], *rows], status.notes, [2])
