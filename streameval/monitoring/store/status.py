"""A monitor's status: what became of its rows, how far it has settled, and what settling waits for."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from streameval._formatting import html_paragraphs, html_table, strict_json, text_table
from streameval._text import show, show_all
from streameval.inputs import times
from streameval.monitoring.store import join, schema, settling
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import Pane, select_panes
from streameval.monitoring.store.schema import UNDATED, panes, predictions, set_apart, states, unmatched_ids
from streameval.monitoring.store.settling import StreamProgress
from streameval.monitoring.store.store import History
from streameval.monitoring.store.tallies import IS_OUTDATED, Tally, outdated_tallies
from streameval.monitoring.store.versions import version_numbers
from streameval.report import Report

# docs/reference/monitor-rules.md says what each one counts.
_COUNTS = (
    *("open", "pending", "early", "joined", "labelled", "defaulted", "expired", "whole"),
    *("duplicates", "conflicts", "late", "overdue", "unmatched", "skipped", "dropped"),
)
# Version 1 of the database left only totals of these, which belong to the first version of the model.
MIGRATED_COUNTS = "joined", "defaulted", "expired", "whole", "overdue"
_UNCOUNTED_NOTES = {
    "conflicts": "rows differed from stored ones with the same id and time, or source, and were set apart.",
    "late": "rows came after their panes were compacted or evicted, and do not count. They may be replays.",
    "overdue": "labels are dated more than ttl after their pane. They are kept, and do not count.",
    "unmatched": "labels have met no prediction. It was not sent, was compacted, or spells its id otherwise.",
}


class Status(dict[str, Any]):
    """A monitor's counts, times and `waiting_for`. `notes` explain any wait, and what was not counted."""

    notes: list[str]

    def to_json(self) -> str:
        """Return the status and its `notes` as strict JSON, with times in ISO 8601."""
        return strict_json(status_as_json_dict(self))

    def _table_rows(self) -> list[list[str]]:
        return [[key, status_value_text(value)] for key, value in self.items()]

    def __str__(self) -> str:
        return "\n".join([text_table(self._table_rows()), *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return html_table([["", ""], *self._table_rows()]) + html_paragraphs(self.notes)


def status_value_text(value: int | datetime | str | None) -> str:
    """Format one value of a status for people to read."""
    if isinstance(value, datetime):
        return times.moment_text(value.replace(microsecond=0))
    return f"{value:,}" if isinstance(value, int) else value or "none"


def status_as_json_dict(status: Status) -> dict[str, Any]:
    """Return a status and its notes as values that JSON can hold."""
    moments = {key: value.isoformat() for key, value in status.items() if isinstance(value, datetime)}
    return {**status, **moments, "notes": status.notes}


def status_counts(status: Status) -> Report:
    return Report({key: value for key, value in status.items() if isinstance(value, int)})


def read_status(history: History) -> Status:
    """Return the status of one version of the model. The counts of rows that do not count are of them all."""
    session, layout, of_model = history.session, history.layout, panes.c.model == history.model
    status = Status({name: session.facts.get(name, 0) for name in _COUNTS})
    if history.model != 0:
        status |= dict.fromkeys(MIGRATED_COUNTS, 0)
    fresh = _fresh_tallies(history)
    for pane, tally in fresh.items():
        _add_tally(status, layout, tally, is_provisional=pane.is_provisional)
    sums = [
        sa.func.coalesce(sa.func.sum(column), 0) for column in panes.c["predictions", "labelled", "overdue"]
    ]
    for is_provisional in (True, False):
        of_stage = join.IS_PROVISIONAL if is_provisional else ~join.IS_PROVISIONAL
        ((count, labelled, overdue),) = session.rows(sa.select(*sums).where(of_model, of_stage, ~IS_OUTDATED))
        _add_tally(
            status, layout, Tally(int(count), int(labelled), int(overdue)), is_provisional=is_provisional
        )
    status["labelled"] = status["joined"] - status["defaulted"]
    status["whole"] += int(session.scalar(sa.select(sa.func.sum(panes.c.whole_rows)).where(of_model)) or 0)
    _add_uncounted_rows(status, history)

    progress = settling.read_progress(session, fresh.values(), of_model)
    has_settled = (panes.c.stage != "open") & of_model
    ticks = {"settled_until": session.scalar(sa.select(sa.func.max(panes.c.stop)).where(has_settled))}
    for name, tick in (ticks | progress._asdict()).items():
        status[name] = None if tick is None else layout.grid.to_datetime(tick)
    status["waiting_for"], status.notes = None, []
    oldest_stop = session.scalar(sa.select(sa.func.min(panes.c.stop)).where(of_model, join.IS_PROVISIONAL))
    if oldest_stop is not None:
        deadline = oldest_stop + settling.wait_ticks(session, layout)
        status["waiting_for"], note = _waiting_for(
            layout, settling.read_progress(session, fresh.values()), deadline
        )
        status.notes.append(note)
    status.notes += _other_notes(status, history)
    return status


def count_pending(history: History, first: int, stop: int) -> int:
    """Return how many predictions wait for a label, in the panes from `first` up to `stop`."""
    is_wanted = (panes.c.model == history.model) & (panes.c.pane >= first) & (panes.c.pane < stop)
    unlabelled = sa.func.sum(panes.c.predictions - panes.c.labelled)
    stored = history.session.scalar(sa.select(unlabelled).where(is_wanted, join.IS_PROVISIONAL, ~IS_OUTDATED))
    return int(stored or 0) + sum(
        tally.predictions - tally.labelled
        for pane, tally in _fresh_tallies(history).items()
        if pane.is_provisional and first <= pane.number < stop
    )


def _fresh_tallies(history: History) -> Mapping[Pane, Tally]:
    """Count the rows of the panes whose stored tallies are outdated."""
    session, of_model = history.session, panes.c.model == history.model
    return history.store.results.get(
        key=(history.model, "tallies"),
        # A tally leaves out the times that lie in the future, so it also changes with the clock.
        stamp=(history.stamp(select_panes(session, IS_OUTDATED, of_model)), times.now() // 60),
        compute=lambda: outdated_tallies(session, history.layout, of_model),
        nbytes_of=lambda tallies: 1000 * len(tallies),
    )


def _add_tally(status: Status, layout: Layout, tally: Tally, *, is_provisional: bool) -> None:
    unlabelled = tally.predictions - tally.labelled
    status["joined"] += tally.labelled
    status["overdue"] += tally.overdue
    if is_provisional:
        status["open"] += tally.predictions
        status["pending"] += unlabelled
    elif layout.default_label is None:
        status["expired"] += unlabelled
    else:
        status["joined"] += unlabelled
        status["defaulted"] += unlabelled


def _add_uncounted_rows(status: Status, history: History) -> None:
    """Add the rows that were set apart, and the labels that have no prediction."""
    session = history.session
    for reason, count in session.rows(
        sa.select(set_apart.c.reason, sa.func.count()).group_by(set_apart.c.reason)
    ):
        status["late" if reason == "late" else "conflicts"] += count
    status["conflicts"] += sum(
        session.column(sa.select(states.c.row_count).where(schema.IS_STATE_IN_CONFLICT))
    )
    is_old = unmatched_ids.c.time < session.facts.get("unmatched_before", UNDATED)
    unmatched = settling.count_labels_without_prediction(session, is_old)
    status["unmatched"] += unmatched
    status["early"] += settling.count_labels_without_prediction(session) - unmatched


def _waiting_for(layout: Layout, progress: StreamProgress, deadline: int) -> tuple[str, str]:
    """Return what keeps the oldest provisional pane from settling, as one word and as a note."""
    if progress.watermark >= deadline:
        return "settle", "The oldest open rows are due. The next ingest settles them, as a server does."
    when = times.moment_text(layout.grid.to_datetime(deadline))
    if progress.newest_prediction is None or progress.newest_prediction < deadline:
        return "predictions", (
            f"The oldest open rows settle once predictions and labels have both reached {when}."
        )
    so_far = "No label has met a prediction"
    if progress.newest_label is not None:
        so_far = f"The newest is of {status_value_text(layout.grid.to_datetime(progress.newest_label))}"
    return "labels", f"Settling waits for a label dated {when} or later. {so_far}."


def _other_notes(status: Status, history: History) -> list[str]:
    """Return the notes on rows that are dated in the future or do not count, and on other versions."""
    session, limit, notes = history.session, latest_plausible_tick(), []
    is_future = predictions.c.pane >= history.layout.grid.index(limit), predictions.c.time > limit
    if count := session.count(predictions, *is_future, predictions.c.model == history.model):
        notes.append(f"{count:,} of the predictions are dated in the future. Check their sender's clock.")
    notes += [f"{status[name]:,} {text}" for name, text in _UNCOUNTED_NOTES.items() if status[name]]
    if len(numbers := version_numbers(session)) > 1:
        (name,) = (name for name, number in numbers.items() if number == history.model)
        others = show_all([other for other in numbers if other != name])
        notes.append(f"This is of the model version {show(name)}. The monitor also has {others}.")
    return notes
