"""Writes and reads the open rows, which are the predictions and labels of panes that have not settled.

The two are in separate tables and are joined by id only when read, so their order of arrival cannot matter.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streameval._types import Array, Mask
from streameval.core.evaluator import Evaluator, read_state
from streameval.inputs import times
from streameval.inputs.rows import Categorical
from streameval.monitoring.store import validation
from streameval.monitoring.store.batches import UNDATED, LabelBatch, PredictionBatch
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout, latest_plausible_tick
from streameval.monitoring.store.panes import Contents, touch_panes

# Of one id's predictions the earliest wins. The other columns break ties, so that order cannot matter.
_UPSERT_PREDICTIONS = """
    INSERT INTO predictions VALUES {} ON CONFLICT (id) DO UPDATE SET
        (pane, time, score, weight, unit, slices) =
        (excluded.pane, excluded.time, excluded.score, excluded.weight, excluded.unit, excluded.slices)
    WHERE (excluded.time, excluded.score, excluded.weight, excluded.unit, excluded.slices)
        < (time, score, weight, unit, slices)
"""
# A prediction gets a row for each of its labels. The winner comes last: the latest that meets the deadline.
_JOIN_PANE = """
    SELECT predictions.rowid, score, weight, unit, slices, labels.time > :deadline, label
    FROM predictions LEFT JOIN labels USING (id) WHERE pane = :pane
    ORDER BY id, labels.time <= :deadline, labels.time, label IS NOT :default, label
"""
_LAST_ROWID = "SELECT coalesce(max(rowid), 0) FROM predictions"


def write_counts(*, added: int = 0, duplicates: int = 0, late: int = 0, skipped: int = 0) -> dict[str, int]:
    """Return what became of a batch's rows, in the form that every write reports."""
    return {"added": added, "duplicates": duplicates, "late": late, "skipped": skipped}


def write_predictions(session: Session, layout: Layout, batch: PredictionBatch) -> dict[str, int]:
    """Store the predictions whose panes are still open, and return the `write_counts`."""
    panes = np.unique(batch.panes).tolist()
    is_closed_query = "SELECT stage != 'open' FROM panes WHERE pane = ?"
    closed = [pane for pane in panes if session.scalar(is_closed_query, pane)]
    in_time = np.flatnonzero(~np.isin(batch.panes, closed))
    added = 0
    if len(in_time):
        validation.register_slices(session, layout, batch.slice_keys, newest_pane=panes[-1])
        validation.register_has_units(session, bool(batch.units[0]))
        columns = batch.ids, batch.panes, batch.times, batch.scores, batch.weights, batch.units, batch.slices
        # Only an insert takes a new rowid, so their growth counts the new ids.
        rowid_before = session.scalar(_LAST_ROWID)
        changed = session.insert_columns(_UPSERT_PREDICTIONS, [column[in_time] for column in columns])
        added = session.scalar(_LAST_ROWID) - rowid_before
        if changed > added:  # An earlier prediction replaced one, which may have been in any later pane.
            session.execute(
                "UPDATE panes SET version = version + 1 WHERE stage = 'open' AND pane > ?", (panes[0],)
            )
        touch_panes(session, sorted({*panes} - {*closed}))
        ticks = batch.times[in_time]
        plausible = ticks[ticks <= latest_plausible_tick()]
        session.advance_time("newest_prediction", max(plausible.tolist(), default=None))
    duplicates, late = len(in_time) - added, len(batch.ids) - len(in_time)
    session.increment(duplicates=duplicates, late=late, skipped=batch.skipped)
    return write_counts(added=added, duplicates=duplicates, late=late, skipped=batch.skipped)


def write_labels(session: Session, batch: LabelBatch) -> dict[str, int]:
    """Store labels, whether or not their predictions have come, and return the `write_counts`."""
    validation.register_negative_label(session, batch.negatives)
    session.insert_columns("INSERT INTO batch VALUES {}", [batch.ids, batch.times, batch.labels])
    # An undated label keeps the newest prediction's time in the column `beside`, which gives it an age.
    added = session.execute(
        f"INSERT OR IGNORE INTO labels SELECT *, iif(time = {UNDATED}, ?, NULL), ? FROM batch",
        (session.get_fact("newest_prediction"), round(times.now())),
    ).rowcount
    if added:
        panes = session.execute("SELECT DISTINCT pane FROM batch CROSS JOIN predictions USING (id)")
        touch_panes(session, [pane for (pane,) in panes])
    session.execute("DELETE FROM batch")
    duplicates = len(batch.ids) - added
    session.increment(duplicates=duplicates, skipped=batch.skipped)
    return write_counts(added=added, duplicates=duplicates, skipped=batch.skipped)


@dataclass(frozen=True)
class OpenRows:
    """The open predictions of one pane, sorted by id, each with its winning label."""

    scores: Array
    weights: Array
    units: Array | None
    slices: Categorical  # Each row's slice values, as a JSON list.
    labels: Categorical  # None for a prediction without a label that counts.
    matched_labels: int  # The number of stored labels with these ids, whether they won or not.
    overdue_labels: int  # How many of those are dated too late to count.

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def is_labelled(self) -> Mask:
        return np.array([label is not None for label in self.labels.values], bool)[self.labels.codes]

    @property
    def nbytes(self) -> int:
        """An estimate of the memory that the rows take. A unit is a Python string."""
        return self.scores.nbytes + len(self) * (24 if self.units is None else 100)


def read_open_rows(session: Session, layout: Layout, pane: int) -> OpenRows:
    """Join the predictions of a provisional pane with their labels."""
    parameters = {"pane": pane, "deadline": layout.label_deadline(pane), "default": layout.default_label}
    rows = session.execute(_JOIN_PANE, parameters).fetchall()
    rowids, scores, weights, units, slices, is_overdue, labels = zip(*rows, strict=True)
    winners = np.append(np.flatnonzero(np.diff(rowids)), len(rows) - 1)  # The last row of each prediction.
    if type(scores[0]) is bytes:
        score_array = np.frombuffer(b"".join(scores), "<f8").reshape(len(rows), -1)
    else:
        score_array = np.array(scores, float)
    if overdue_labels := is_overdue.count(1):
        labels = tuple(None if overdue else label for label, overdue in zip(labels, is_overdue, strict=True))
    return OpenRows(
        scores=score_array[winners],
        weights=np.array(weights)[winners],
        units=np.array(units, object)[winners] if units[0] else None,
        slices=Categorical.of(slices)[winners],
        labels=Categorical.of(labels)[winners],
        matched_labels=len(rows) - is_overdue.count(None),  # The join gives NULL where there is no label.
        overdue_labels=overdue_labels,
    )


def accumulate_open_rows(layout: Layout, parts: Sequence[OpenRows]) -> Contents:
    """Return the contents that these rows would add to their panes if they settled now."""
    labelled, unlabelled, row_count = layout.sliced.fresh(), layout.evaluator.fresh(), 0
    assert isinstance(unlabelled, Evaluator)  # Only a built-in evaluator takes ids.
    for rows in parts:
        has_label = rows.is_labelled | (layout.default_label is not None)
        weights = None if (rows.weights == 1).all() else rows.weights
        if not has_label.all():
            scores = rows.scores[~has_label]
            placeholders = np.full(len(scores), layout.reader.schema.example[0])
            unlabelled.update(placeholders, scores, None if weights is None else weights[~has_label])
        if has_label.any():
            labels = [layout.default_label if label is None else label for label in rows.labels.values]
            slice_columns = zip(*map(json.loads, rows.slices.values), strict=True)
            optional = {"sample_weight": weights, "unit": rows.units}
            labelled.update(
                _decode(Categorical(rows.labels.codes[has_label], labels)),
                rows.scores[has_label],
                by={
                    name: _decode(Categorical(rows.slices.codes[has_label], values))
                    for name, values in zip(layout.by, slice_columns, strict=True)
                },
                **{name: column[has_label] for name, column in optional.items() if column is not None},
            )
            row_count += int(has_label.sum())
    has_unlabelled = row_count < sum(map(len, parts))
    return Contents(read_state(labelled), row_count, read_state(unlabelled) if has_unlabelled else None)


def _decode(column: Categorical) -> Array:
    """Return the value of each row. Integers get an integer array, which evaluators read faster."""
    column = column.without_unused()
    values: Array = np.array(column.values, int if {*map(type, column.values)} == {int} else object)
    return values[column.codes]
