"""The sections of a monitor's results: the drift of its newest scores, and the health of its join."""

import math
from datetime import datetime

from streameval._formatting import format_number
from streameval.inputs import times
from streameval.monitoring.store.status import Status, status_as_json_dict, status_value_text
from streameval.output.document import Statement, Table
from streameval.output.drift_statements import (
    drift_tone,
    estimate_sentence,
    has_rows_on_both_sides,
    how_far_moved,
    psi_text,
)
from streameval.output.results import Results, Section
from streameval.output.tables import group_heading
from streameval.registry.metrics import ESTIMATED, describe
from streameval.report import Heading, Report, report_as_json

_STATUS_TIMES = {
    "settled_until": "Settled until",
    "newest_prediction": "Newest prediction",
    "newest_label": "Newest label",
}


def drift_section(results: Results, drift: dict[datetime, Report], reference: Report | None) -> Section:
    """Return what the scores alone say about the windows whose labels are not all in."""
    entries = [{"start": start.isoformat()} | report_as_json(report) for start, report in drift.items()]
    if reference is None or not drift:
        return Section({"drift": entries})
    keys = "count", "psi", ESTIMATED + "roc_auc"
    header = [group_heading(results, "window"), *map(Heading.of_metric, keys)]
    rows = [
        [times.moment_text(start), *(format_number(report.get(key, math.nan)) for key in keys)]
        for start, report in drift.items()
    ]
    start, newest = list(drift.items())[-1]
    table = Table("Before the labels are in", header, rows, notes=newest.notes)
    if not has_rows_on_both_sides(newest):
        return Section({"drift": entries}, table)
    sentences = [
        f"The window from {times.moment_text(start)} is provisional, so its labels may still change."
    ]
    if math.isnan(newest["psi"]):
        sentences.append("There are too few rows to say whether its scores have moved.")
    else:
        sentences.append(f"Its scores have {how_far_moved(newest)} from the reference: {psi_text(newest)}.")
    if estimate := estimate_sentence(newest, reference, "roc_auc"):
        sentences.append(estimate)
        if results.findings:
            sentences.append("That is from the scores alone, which need not show a finding.")
    tone = drift_tone(newest)  # Steady scores are no good news, since the labels may yet show a failure.
    statement = Statement(" ".join(sentences), "plain" if tone == "good" else tone)
    return Section({"drift": entries}, table, [statement])


def health_section(results: Results, status: Status) -> Section:
    """Return the counts of the join over all time. A page leaves out most of those that are 0."""
    json = {
        "provisional": bool(results.monitor and results.monitor.provisional),
        "status": status_as_json_dict(status),
    }
    if results.findings_error is not None:
        json |= {"findings": None, "findings_notes": [results.findings_error]}
    title, counts = "Health of the join", [[key, status_value_text(value)] for key, value in status.items()]
    explained = [[name, status_value_text(status[key]), ""] for key, name in _STATUS_TIMES.items()]
    explained += [
        [describe(key).title, status_value_text(value), describe(key).meaning]
        for key, value in status.items()
        if isinstance(value, int) and key != "joined" and (value or key in ("labelled", "pending"))
    ]
    table = Table(title, ["the join", ""], counts, notes=status.notes)
    page_table = table._replace(header=["All time", "Value", "Meaning"], rows=explained, prose_columns=[2])
    return Section(json, table, page_table=page_table)
