"""Validates and stores panes that were filled elsewhere, as `Monitor.add` takes them."""

import json
from dataclasses import dataclass

from streameval._text import pluralize, show
from streameval._types import Label
from streameval.core.accumulator import Accumulator, require_same_settings
from streameval.core.table import Table
from streameval.core.user_adapter import task_of
from streameval.errors import InputError
from streameval.inputs.slices import SliceKey
from streameval.inputs.times import period_text
from streameval.monitoring.store import panes, validation
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.open_rows import write_counts
from streameval.monitoring.store.panes import Contents, StatePiece
from streameval.slicing.slices import SliceStates
from streameval.slicing.timeline import ALL_ROWS, timeline_of


@dataclass(frozen=True)
class PaneBatch:
    """Serialized states by the monitor's pane numbers, with what must be checked against earlier rows."""

    pieces: dict[int, list[StatePiece]]
    row_counts: dict[int, int]
    slice_keys: set[SliceKey]
    negatives: set[Label]  # The labels other than `pos_label`.
    has_units: bool | None


def read_pane_batch(layout: Layout, windowed: Accumulator) -> PaneBatch:
    """Validate a user's windowed accumulator, and merge its panes into panes of the monitor's length."""
    if (timeline := timeline_of(windowed)) is None:
        raise InputError(f"windowed is {show(windowed)}, which has no windows.\nFill the monitor's template.")
    require_same_settings(layout.inner, timeline.template)
    if timeline.state.dropped:
        raise InputError(
            f"windowed has dropped {pluralize(timeline.state.dropped, 'row')}.\nFill one with keep=None."
        )
    task, given_grid = layout.slices_task, timeline.task.grid
    parts_by_pane: dict[int, list[Contents]] = {}
    for index, (overall, slices) in timeline.panes.items():
        pane = layout.grid.index(given_grid.start(index))
        if pane != layout.grid.index(given_grid.start(index + 1) - 1):
            when = period_text(given_grid.start_datetime(index), given_grid.start_datetime(index + 1))
            raise InputError(f"The pane {when} spans several of the monitor's.\nFill the monitor's template.")
        state = SliceStates(overall.state(ALL_ROWS), _convert_slices(layout, slices))
        parts_by_pane.setdefault(pane, []).append(Contents(state, timeline.state.row_counts[index]))
    merged = {pane: panes.merge_contents(layout, parts) for pane, parts in parts_by_pane.items()}
    constraints = [task.constraints(contents.labelled) for contents in merged.values()]
    negatives = {label for labels in map(task.negative_labels, constraints) for label in labels}
    return PaneBatch(
        pieces={pane: panes.serialize_contents(layout, contents) for pane, contents in merged.items()},
        row_counts={pane: contents.rows for pane, contents in merged.items()},
        slice_keys={key for contents in merged.values() for key in contents.labelled.slices.positions},
        negatives=negatives if task.schema.learns_negative else set(),
        has_units=next((answer for answer in map(task.has_units, constraints) if answer is not None), None),
    )


def _convert_slices(layout: Layout, slices: Table) -> Table:
    """Validate the columns of a pane's slices, and return those slices in the form that the monitor holds."""
    validation.require_slice_columns(layout, {column for column, _ in slices.positions}, layout.slice_columns)
    if any(validation.slice_key_as_text(key) != key for key in slices.positions):
        slices = slices.regrouped(validation.slice_key_as_text)
    empty = layout.slices_task.empty.slices
    if type(slices) is not type(empty):  # A Sliced around a Windowed gives another kind of table.
        slices = empty.restored([*slices.positions], [*map(task_of(layout.inner).dump, slices.states())], [])
    return slices


def write_pane_batch(
    session: Session, layout: Layout, batch: PaneBatch, source: str | None = None
) -> dict[str, int]:
    """Append a batch to the panes that are not evicted, and return the `write_counts`.

    If a batch was added under the same `source` before, nothing is written.
    """
    total = sum(batch.row_counts.values())
    if source is not None and not _register_source(session, source, batch.row_counts):
        return write_counts(duplicates=total)
    slice_keys = dict.fromkeys(sorted(batch.slice_keys, key=str), ())  # A state has no row positions.
    validation.register_slices(session, layout, slice_keys, newest_pane=max(batch.row_counts, default=0))
    validation.register_negative_label(session, dict.fromkeys(batch.negatives, ()))
    validation.register_has_units(session, batch.has_units)
    late = 0
    for pane, row_count in batch.row_counts.items():
        if session.scalar("SELECT stage FROM panes WHERE pane = ?", pane) == "evicted":
            late += row_count
        else:
            panes.touch_panes(session, [pane])
            panes.append_pieces(session, pane, batch.pieces[pane], row_count)
    session.increment(late=late, whole=total - late)
    return write_counts(added=total - late, late=late)


def _register_source(session: Session, source: str, row_counts: dict[int, int]) -> bool:
    """Record a source, and return whether it is new. Raise if it was added before with other row counts."""
    as_json = json.dumps(sorted(row_counts.items()))
    stored = session.scalar("SELECT rows FROM sources WHERE name = ?", source)
    if stored is None:
        session.execute("INSERT INTO sources VALUES (?, ?)", (source, as_json))
    elif stored != as_json:
        rows_before, rows_now = sum(count for _, count in json.loads(stored)), sum(row_counts.values())
        raise InputError(
            f"The source {show(source)} was added before, with other rows in its panes "
            f"({rows_before:,} then, and {rows_now:,} now).\nAdd only the new rows, under a new name."
        )
    return stored is None
