"""The open rows: predictions and labels by id. They are joined when read, so their order plays no part."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streameval._types import Array, Mask
from streameval.core.evaluator import read
from streameval.inputs import times
from streameval.inputs.rows import Categorical
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.guards import admit_negatives, admit_slices, admit_units
from streameval.monitoring.store.halves import UNDATED, Labels, Predictions
from streameval.monitoring.store.layout import Layout, horizon
from streameval.monitoring.store.panes import Contents, touch

_PREDICT = """
    INSERT INTO predictions VALUES {} ON CONFLICT (id) DO UPDATE SET
        (pane, time, score, weight, unit, slices) =
        (excluded.pane, excluded.time, excluded.score, excluded.weight, excluded.unit, excluded.slices)
    WHERE (excluded.time, excluded.score, excluded.weight, excluded.unit, excluded.slices)
        < (time, score, weight, unit, slices)
"""
# Each prediction's winning label comes last.
_JOINED = """
    SELECT predictions.rowid, score, weight, unit, slices, labels.time > :deadline, label
    FROM predictions LEFT JOIN labels USING (id) WHERE pane = :pane
    ORDER BY id, labels.time <= :deadline, labels.time, label IS NOT :default, label
"""


def write_predictions(session: Session, layout: Layout, batch: Predictions) -> dict[str, int]:
    tallies = {"added": 0, "duplicates": 0, "late": 0, "skipped": batch.skipped}
    panes = np.unique(batch.panes).tolist()
    closed = [own for own in panes if session.one("SELECT stage != 'open' FROM panes WHERE pane = ?", own)]
    if len(rows := np.flatnonzero(~np.isin(batch.panes, closed))):
        admit_slices(session, layout, batch.keys, panes[-1])
        admit_units(session, bool(batch.units[0]))
        columns = batch.ids, batch.panes, batch.times, batch.scores, batch.weights, batch.units, batch.slices
        last = "SELECT coalesce(max(rowid), 0) FROM predictions"
        before = session.one(last)
        changed = session.insert(_PREDICT, [own[rows] for own in columns])
        tallies["added"] = session.one(last) - before
        if changed > tallies["added"]:  # An earlier prediction replaced one, which may have been in any pane.
            session.execute(
                "UPDATE panes SET version = version + 1 WHERE stage = 'open' AND pane > ?", panes[:1]
            )
        touch(session, sorted({*panes} - {*closed}))
        ticks = batch.times[rows]
        session.advance("newest_prediction", max(ticks[ticks <= horizon()].tolist(), default=None))
    tallies |= {"duplicates": len(rows) - tallies["added"], "late": len(batch.ids) - len(rows)}
    session.tally(**tallies | {"added": 0})
    return tallies


def write_labels(session: Session, batch: Labels) -> dict[str, int]:
    admit_negatives(session, batch.negatives)
    session.insert("INSERT INTO batch VALUES {}", [batch.ids, batch.times, batch.labels])
    added = session.execute(
        f"INSERT OR IGNORE INTO labels SELECT *, iif(time = {UNDATED}, ?, NULL), ? FROM batch",
        (session.fact("newest_prediction"), round(times.now())),
    ).rowcount
    panes = session.execute("SELECT DISTINCT pane FROM batch CROSS JOIN predictions USING (id)").fetchall()
    touch(session, [pane for (pane,) in panes] if added else [])
    session.execute("DELETE FROM batch")
    session.tally(duplicates=len(batch.ids) - added, skipped=batch.skipped)
    return {"added": added, "duplicates": len(batch.ids) - added, "late": 0, "skipped": batch.skipped}


@dataclass(frozen=True)
class OpenRows:
    """Those of one pane, in the order of their ids."""

    scores: Array
    weights: Array
    units: Array | None
    slices: Categorical
    labels: Categorical  # None where there is none.
    matched: int  # The labels of these ids, winners or not.
    overdue: int  # Those of them that are dated too late to count.

    @property
    def is_labelled(self) -> Mask:
        return np.array([own is not None for own in self.labels.values], bool)[self.labels.codes]

    @property
    def nbytes(self) -> int:
        return self.scores.nbytes + len(self.scores) * (24 if self.units is None else 100)


def read_open(session: Session, layout: Layout, pane: int) -> OpenRows:
    deadline = layout.grid.start(pane + 1) + layout.ttl_ticks
    rows = session.execute(
        _JOINED, {"pane": pane, "deadline": deadline, "default": layout.default_label}
    ).fetchall()
    numbers, scores, weights, units, slices, is_overdue, labels = zip(*rows, strict=True)
    last = np.append(np.flatnonzero(np.diff(numbers)), len(rows) - 1)
    if type(scores[0]) is bytes:
        values = np.frombuffer(b"".join(scores), "<f8").reshape(len(rows), -1)
    else:
        values = np.array(scores, float)
    if overdue := is_overdue.count(1):
        labels = tuple(None if late else own for own, late in zip(labels, is_overdue, strict=True))
    return OpenRows(
        values[last],
        np.array(weights)[last],
        np.array(units, object)[last] if units[0] else None,
        Categorical.of(slices)[last],
        Categorical.of(labels)[last],
        len(rows) - is_overdue.count(None),
        overdue,
    )


def updated(layout: Layout, parts: Sequence[OpenRows]) -> Contents:
    """What settling them now would add."""
    labelled, unlabelled, rows = layout.sliced.fresh(), layout.plain.fresh(), 0
    for own in parts:
        counts = own.is_labelled | (layout.default_label is not None)
        weights = None if (own.weights == 1).all() else own.weights
        if not counts.all():
            scores, stand_in = own.scores[~counts], layout.reader.schema.example[0]
            unlabelled.update(
                np.full(len(scores), stand_in), scores, None if weights is None else weights[~counts]
            )
        if counts.any():
            labels = [layout.default_label if label is None else label for label in own.labels.values]
            columns = zip(*map(json.loads, own.slices.values), strict=True)
            named = {"sample_weight": weights, "unit": own.units}
            labelled.update(
                _column(Categorical(own.labels.codes[counts], labels)),
                own.scores[counts],
                by={
                    name: _column(Categorical(own.slices.codes[counts], values))
                    for name, values in zip(layout.by, columns, strict=True)
                },
                **{name: column[counts] for name, column in named.items() if column is not None},
            )
            rows += int(counts.sum())
    has_unlabelled = rows < sum(len(own.scores) for own in parts)
    return Contents(read(labelled), rows, read(unlabelled) if has_unlabelled else None)


def _column(column: Categorical) -> Array:
    column = column.dense()
    values: Array = np.array(column.values, int if {*map(type, column.values)} == {int} else object)
    return values[column.codes]
