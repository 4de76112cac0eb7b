"""Reads the stored rows of panes, joins them with their labels, and accumulates them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import sqlalchemy as sa

from streameval._types import Array, Label
from streameval.core.evaluator import Evaluator, read_state
from streameval.inputs.rows import Categorical
from streameval.monitoring.store import join, schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Pane, in_panes
from streameval.monitoring.store.schema import predictions
from streameval.monitoring.store.states import IS_RECORD, Contents, load_states
from streameval.monitoring.store.validation import labels_by_text

_SCORES_PER_FETCH = 1 << 17


def read_panes(
    session: Session,
    layout: Layout,
    panes: Sequence[Pane],
    *,
    with_ids: bool = True,
    label_age: int | None = None,
) -> Iterator[Contents]:
    """Yield all that some panes of one model hold, without using any cache.

    Without `with_ids`, it leaves out the rows that came with ids. With a `label_age` in ticks, it has only
    the labels that came within that time, and no unlabelled rows.
    """
    if with_states := [pane for pane in panes if pane.state_count]:
        yield from load_states(session, layout, in_panes(session, schema.states, with_states), IS_RECORD)
    conditions = [
        in_panes(session, schema.panes, panes),
        join.COUNTS if with_ids else predictions.c.id.is_(None),
    ]
    if not layout.takes_ids:
        yield from _accumulate_other_rows(session, layout, conditions)
    elif label_age is None:
        yield from _accumulate_scored_rows(session, layout, labelled_rows_query(layout).where(*conditions))
    else:
        # The offset keeps the database from looking each label up twice.
        query = labelled_rows_query(layout, join.label_at_age(label_age)).where(*conditions).offset(0)
        rows = query.subquery()
        yield from _accumulate_scored_rows(session, layout, sa.select(rows).where(rows.c[0].is_not(None)))


def labelled_rows_query(layout: Layout, label: join.Expression = join.LABEL) -> sa.Select[Any]:
    """Return a query of the columns that `update_arguments` takes, followed by that of the scores."""
    columns = label, *predictions.c["weight", "unit", "slices"], score_column(layout, predictions)
    return sa.select(*columns).select_from(join.ROWS)


def score_column(layout: Layout, table: sa.FromClause) -> join.Expression:
    return table.c.scores if layout.reader.schema.columns else table.c.score


def column_chunks(session: Session, layout: Layout, query: sa.Select[Any]) -> Iterator[list[tuple[Any, ...]]]:
    """Yield the columns of a query's rows, in chunks whose scores take little memory."""
    for rows in session.chunks(query, max(_SCORES_PER_FETCH // max(len(layout.reader.schema.columns), 1), 1)):
        yield list(zip(*rows, strict=True))


def decode_scores(layout: Layout, stored: Sequence[Any]) -> Array:
    """Return a column of stored scores as an array, with NaN for a row that was skipped."""
    if not (width := len(layout.reader.schema.columns)):
        return np.array(stored, float)
    missing = json.dumps([None] * width)
    return np.array(json.loads(f"[{','.join(scores or missing for scores in stored)}]"), float)


def update_arguments(
    layout: Layout, label_of: Mapping[str, Label], columns: Sequence[Sequence[Any]], kept: Array
) -> dict[str, Any]:
    """Return the arguments of `update` other than the scores, for the `kept` rows of a chunk."""
    labels, weights, units, slices = columns
    if layout.is_regression:
        y_true = np.array(labels, object)[kept].astype(float)
    else:
        label_column = Categorical.of(labels)[kept].without_unused()
        y_true = _per_row([label_of[text] for text in label_column.values], label_column)
    slice_column = Categorical.of(slices)[kept]
    slice_values = [*map(json.loads, slice_column.values)]
    arguments = {
        "y_true": y_true,
        # A row that is older than a column has no value in it.
        "by": {name: _per_row([row.get(name) for row in slice_values], slice_column) for name in layout.by},
    }
    if ((weight_array := np.array(weights)[kept]) != 1).any():
        arguments["sample_weight"] = weight_array
    if units[0] is not None:
        arguments["unit"] = np.array(units, object)[kept]
    return arguments


def _accumulate_scored_rows(session: Session, layout: Layout, query: sa.Select[Any]) -> Iterator[Contents]:
    labelled, unlabelled = layout.sliced.fresh(), layout.evaluator.fresh()
    assert isinstance(unlabelled, Evaluator)  # Only a built-in evaluator takes ids.
    label_of, labelled_count, unlabelled_count = labels_by_text(session, layout), 0, 0
    for *columns, stored_scores in column_chunks(session, layout, query):
        labels, weights, *_ = columns
        scores, has_label = decode_scores(layout, stored_scores), np.array(labels, object).astype(bool)
        if has_label.any():
            arguments = update_arguments(layout, label_of, columns, has_label)
            labelled.update(**{layout.output_argument: scores[has_label]}, **arguments)
            labelled_count += int(has_label.sum())
        if count := int((~has_label).sum()):
            placeholders, kept_weights = (
                np.full(count, layout.reader.schema.example[0]),
                np.array(weights)[~has_label],
            )
            unlabelled.update(
                placeholders, scores[~has_label], None if (kept_weights == 1).all() else kept_weights
            )
            unlabelled_count += count
    if labelled_count or unlabelled_count:
        yield Contents(
            read_state(labelled), labelled_count, read_state(unlabelled) if unlabelled_count else None
        )


def _accumulate_other_rows(
    session: Session, layout: Layout, conditions: list[join.Expression]
) -> Iterator[Contents]:
    """Yield a state for each pane of each source, with the rows in order, as a ranking needs."""
    query = sa.select(*predictions.c["pane", "source", "slices", "arguments"]).select_from(join.ROWS)
    query = query.where(*conditions).order_by(*predictions.c["pane", "source", "arrived"])
    parts = (
        (key, list(rows))
        for chunk in session.chunks(query)
        for key, rows in groupby(chunk, lambda row: row[:2])
    )
    for _, parts_of_group in groupby(parts, lambda part: part[0]):
        accumulator, count = layout.sliced.fresh(), 0
        for _, rows in parts_of_group:
            slices = [json.loads(row.slices) for row in rows]
            by = {name: np.array([values.get(name) for values in slices], object) for name in layout.by}
            accumulator.update(**_as_columns([json.loads(row.arguments) for row in rows]), by=by)
            count += len(rows)
        yield Contents(read_state(accumulator), count)


def _as_columns(rows: list[Any]) -> Any:
    """Return a list of dicts as a dict of lists, at any depth."""
    if not isinstance(rows[0], dict):
        return rows
    return {name: _as_columns([row[name] for row in rows]) for name in rows[0]}


def _per_row(values: list[Any], column: Categorical) -> Array:
    """Return the value of each row's code. Integers get an integer array, which evaluators read faster."""
    array: Array = np.array(values, int if {*map(type, values)} == {int} else object)
    return array[column.codes]
