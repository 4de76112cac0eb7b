"""Panes that were filled elsewhere, on their way into the store."""

import json
from dataclasses import dataclass
from typing import Any

from streameval._text import show, so_many
from streameval._types import Label
from streameval.core.accumulator import require_same
from streameval.errors import InputError
from streameval.inputs.slices import SliceKey
from streameval.inputs.times import period_text
from streameval.monitoring.store import guards, panes
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Contents
from streameval.slicing.slices import SliceStates
from streameval.slicing.timeline import ALL_ROWS, timeline_of


@dataclass(frozen=True)
class Shipment:
    pieces: dict[int, list[tuple[bool, bytes]]]
    rows: dict[int, int]
    keys: set[SliceKey]
    negatives: set[Label]
    has_units: bool | None


def read_shipment(layout: Layout, windowed: Any) -> Shipment:
    if (timeline := timeline_of(windowed)) is None:
        raise InputError(f"windowed is {show(windowed)}, which has no windows.\nFill the monitor's template.")
    require_same(layout.inner, timeline.template)
    if timeline.state.dropped:
        raise InputError(
            f"windowed has dropped {so_many(timeline.state.dropped, 'row')}.\nFill one with keep=None."
        )
    task, grid, found = layout.slices, timeline.task.grid, dict[int, list[Contents]]()
    for index, (whole, slices) in timeline.panes.items():
        if (pane := layout.grid.index(grid.start(index))) != layout.grid.index(grid.start(index + 1) - 1):
            when = period_text(grid.local(index), grid.local(index + 1))
            raise InputError(f"The pane {when} spans several of the monitor's.\nFill the monitor's template.")
        guards.require_columns(layout, {column for column, _ in slices.numbers}, layout.columns)
        if any(guards.key_text(key) != key for key in slices.numbers):
            slices = slices.regrouped(guards.key_text)
        if type(slices) is not type(empty := task.empty.slices):  # As from a Sliced around the Windowed.
            slices = empty.restored([*slices.numbers], [*map(task.inner.dump, slices.states())], [])
        state = SliceStates(whole.state(ALL_ROWS), slices)
        found.setdefault(pane, []).append(Contents(state, timeline.state.rows[index]))
    contents = {pane: panes.merged(layout, own) for pane, own in found.items()}
    seens = [task.constraints(own.labelled) for own in contents.values()]
    return Shipment(
        {pane: panes.packed(layout, own) for pane, own in contents.items()},
        {pane: own.rows for pane, own in contents.items()},
        {key for own in contents.values() for key in own.labelled.slices.numbers},
        {label for own in seens for label in task.negatives(own) if task.schema.learns_negative},
        next((own for own in map(task.has_units, seens) if own is not None), None),
    )


def write_shipment(
    session: Session, layout: Layout, shipment: Shipment, source: str | None = None
) -> dict[str, int]:
    total, tallies = sum(shipment.rows.values()), dict.fromkeys(("added", "duplicates", "late", "skipped"), 0)
    if source is not None:
        rows = json.dumps(sorted(shipment.rows.items()))
        if (known := session.one("SELECT rows FROM sources WHERE name = ?", source)) == rows:
            return tallies | {"duplicates": total}
        if known is not None:
            before = sum(count for _, count in json.loads(known))
            raise InputError(
                f"The source {show(source)} was added before, with other rows in its panes "
                f"({before:,} then, and {total:,} now).\nAdd only the new rows, under a new name."
            )
        session.execute("INSERT INTO sources VALUES (?, ?)", (source, rows))
    guards.admit_slices(
        session, layout, dict.fromkeys(sorted(shipment.keys, key=str), ()), max(shipment.rows, default=0)
    )
    guards.admit_negatives(session, dict.fromkeys(shipment.negatives, ()))
    guards.admit_units(session, shipment.has_units)
    for pane, count in shipment.rows.items():
        if session.one("SELECT stage FROM panes WHERE pane = ?", pane) == "evicted":
            tallies["late"] += count
        else:
            panes.touch(session, [pane])
            panes.append(session, pane, shipment.pieces[pane], count)
    session.tally(late=tallies["late"], whole=total - tallies["late"])
    return tallies | {"added": total - tallies["late"]}
