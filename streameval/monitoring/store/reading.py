"""Reads the stored rows of panes, joins them with their labels, and accumulates them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import sqlalchemy as sa

from streameval._types import Array, Label
from streameval.core.evaluator import Evaluator, read_state
from streameval.inputs.rows import Categorical
from streameval.monitoring.store import join, schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.joined_rows import (
    JoinedRows,
    in_chunks,
    row_chunks,
    score_column,
    select_joined_rows,
)
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Pane, in_panes
from streameval.monitoring.store.schema import predictions
from streameval.monitoring.store.states import IS_RECORD, Contents, load_states
from streameval.monitoring.store.validation import labels_by_text


def read_panes(
    session: Session,
    layout: Layout,
    panes: Sequence[Pane],
    joined: Iterable[JoinedRows] | None = None,
    *,
    with_ids: bool = True,
    with_slices: bool = True,
    label_age: int | None = None,
) -> Iterator[Contents]:
    """Yield all that some panes of one model hold. It uses no cache, unless it is given their `joined` rows.

    Without `with_ids`, it leaves out the rows that came with ids, and without `with_slices` it may leave out
    the slices. With a `label_age` in ticks, it has only the labels that came within that time, and no
    unlabelled rows.
    """
    if with_states := [pane for pane in panes if pane.state_count]:
        yield from load_states(session, layout, in_panes(session, schema.states, with_states), IS_RECORD)
    if not layout.takes_ids:  # Then no row has an id.
        yield from _accumulate_other_rows(session, layout, [in_panes(session, schema.panes, panes)])
        return
    if joined is None:
        joined = select_joined_rows(session, layout, panes, with_ids=with_ids)
    yield from _accumulate_scored_rows(session, layout, joined, layout.by if with_slices else [], label_age)


def labelled_rows_query(layout: Layout) -> sa.Select[Any]:
    """Return a query of the columns that `update_arguments` takes, followed by that of the scores."""
    columns = join.LABEL, *predictions.c["weight", "unit", "slices"], score_column(layout, predictions)
    return sa.select(*columns).select_from(join.ROWS)


def column_chunks(session: Session, layout: Layout, query: sa.Select[Any]) -> Iterator[list[tuple[Any, ...]]]:
    """Yield the columns of a query's rows, in chunks whose scores take little memory."""
    return (list(zip(*rows, strict=True)) for rows in row_chunks(session, layout, query))


def update_arguments(
    layout: Layout, label_of: Mapping[str, Label], columns: Iterable[Categorical], by: Sequence[str]
) -> dict[str, Any]:
    """Return the arguments of `update` other than the scores, for rows that have labels.

    `columns` are their labels, weights, units and slices, as stored.
    """
    labels, weights, units, slices = (column.without_unused() for column in columns)
    label_values = [*map(float if layout.is_regression else label_of.__getitem__, labels.values)]
    slice_values = [*map(json.loads, slices.values)] if by else []
    arguments = {
        "y_true": _per_row(label_values, labels),
        # A row that is older than a column has no value in it.
        "by": {name: _per_row([row.get(name) for row in slice_values], slices) for name in by},
    }
    if list(weights.values) != [1]:
        arguments["sample_weight"] = _per_row(weights.values, weights)
    if units.values[0] is not None:
        arguments["unit"] = _per_row(units.values, units)
    return arguments


def _accumulate_scored_rows(
    session: Session, layout: Layout, joined: Iterable[JoinedRows], by: Sequence[str], label_age: int | None
) -> Iterator[Contents]:
    labelled, unlabelled = layout.sliced.fresh(), layout.evaluator.fresh()
    assert isinstance(unlabelled, Evaluator)  # Only a built-in evaluator takes ids.
    label_of, labelled_count, unlabelled_count = labels_by_text(session, layout), 0, 0
    default = None if layout.default_label is None else str(layout.default_label)
    for rows in in_chunks(joined):
        labels = rows.winning_labels(default, label_age)
        has_label = np.array(labels.values, object).astype(bool)[labels.codes]
        if has_label.any():
            columns = (column[has_label] for column in (labels, rows.weights, rows.units, rows.slices))
            arguments = update_arguments(layout, label_of, columns, by)
            labelled.update(**{layout.output_argument: rows.scores[has_label]}, **arguments)
            labelled_count += int(has_label.sum())
        if label_age is None and (count := int((~has_label).sum())):
            placeholders = np.full(count, layout.reader.schema.example[0])
            weights = _per_row(rows.weights.values, rows.weights[~has_label])
            unlabelled.update(
                placeholders, rows.scores[~has_label], None if (weights == 1).all() else weights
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


def _per_row(values: Sequence[Any], column: Categorical) -> Array:
    """Return the value of each row's code. Numbers get an array of numbers, which evaluators read faster."""
    types = {*map(type, values)}
    array: Array = np.array(values, types.pop() if types in ({int}, {float}) else object)
    return array[column.codes]
