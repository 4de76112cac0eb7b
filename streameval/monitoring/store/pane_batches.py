"""Validates and stores panes that were filled elsewhere, as `Monitor.add` takes them."""

import json
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from streameval._sentences import Sentence
from streameval._text import pluralize, show
from streameval.core.accumulator import Accumulator, require_same_settings
from streameval.core.table import Table
from streameval.core.user_adapter import task_of
from streameval.core.wrapping import group_accumulator
from streameval.errors import ConflictError, InputError
from streameval.inputs.times import period_text
from streameval.monitoring.store import constraints, sources, validation
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Growth, grow_panes, panes_numbered
from streameval.monitoring.store.schema import sources as sources_table
from streameval.monitoring.store.schema import states
from streameval.monitoring.store.states import (
    Contents,
    StoredContents,
    insert_state,
    merge_contents,
    serialize,
)
from streameval.monitoring.store.validation import Constraints
from streameval.monitoring.store.writing import REPLACE, OnConflict, write_counts
from streameval.report import ModelReports, as_report
from streameval.slicing.selection import overall_result
from streameval.slicing.slices import SliceStates
from streameval.slicing.timeline import ALL_ROWS, timeline_of
from streameval.statistics.comparison.resampled import first_model

_TOLERANCE = 1e-6  # Sums differ in their last digits when the rows come in another order.


@dataclass(frozen=True)
class PaneBatch:
    """Serialized states by the monitor's pane numbers, with what must be checked against earlier rows.

    Attributes:
        summary: What tells these rows from others, however they were partitioned: `row_counts` by pane, a
            checksum of the counts of the `slices`, and the `bounds` of each metric. It is None if the batch
            has no source.
    """

    states: dict[int, StoredContents]
    constraints: list[Constraints]
    summary: dict[str, Any] | None


def read_pane_batch(layout: Layout, windowed: Accumulator, *, has_source: bool) -> PaneBatch:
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
    merged = {pane: merge_contents(layout, parts) for pane, parts in parts_by_pane.items()}
    # A state has no row positions, so each slice gets ().
    keys = {key: () for contents in merged.values() for key in contents.labelled.slices.positions}
    of_panes = [validation.constraints_of(task, contents.labelled) for contents in merged.values()]
    distinct = {(*each.negatives, each.has_units): each for each in of_panes}
    return PaneBatch(
        states={pane: serialize(layout, contents) for pane, contents in merged.items()},
        constraints=[Constraints(keys), *distinct.values()],
        summary=_summary(layout, merged) if has_source else None,
    )


def _summary(layout: Layout, contents_by_pane: dict[int, Contents]) -> dict[str, Any]:
    """Return `PaneBatch.summary`."""
    overall, slices = merge_contents(layout, contents_by_pane.values()).labelled
    result = overall_result(group_accumulator(layout.sliced, overall))
    bounds = {
        f"{model} {key}".strip(): report.bounds.get(key, (value, value))
        for model, report in (result if isinstance(result, ModelReports) else {"": result}).items()
        for key, value in report.items()
        if isinstance(value, int | float)
    }
    slice_counts = sorted(
        (validation.slice_digest(key).hex(), _row_count(layout, state)) for key, state in slices.items()
    )
    return {
        "row_counts": sorted([pane, contents.rows] for pane, contents in contents_by_pane.items()),
        "slices": zlib.crc32(json.dumps(slice_counts).encode()),
        "bounds": bounds,
    }


def _row_count(layout: Layout, state: object) -> object:
    """Return the number of rows in one slice's state, or None if the template does not report it."""
    return as_report(first_model(group_accumulator(layout.sliced, state)).compute()).get("count")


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
    session: Session, layout: Layout, batch: PaneBatch, model: int, name: str | None, on_conflict: OnConflict
) -> dict[str, int]:
    """Add a batch to the panes that are not evicted, and return the `write_counts`.

    If the same rows were added under the same `name` before, nothing is written, except that "replace"
    fills in the panes that were deleted since.
    """
    total, replaced, source = sum(state.row_count for state in batch.states.values()), 0, None
    if name is not None and batch.summary is not None:
        is_named = (
            (sources_table.c.name == name)
            & (sources_table.c.kind == "state")
            & (sources_table.c.model == model)
        )
        for earlier in session.rows(sa.select(sources_table).where(is_named)):
            contents = json.loads(earlier.contents)
            if (difference := _difference(contents, batch.summary)) is None:
                missing = {number: batch.states[number] for number in contents.pop("deleted", ())}
                if not missing or on_conflict != "replace":  # A mere retry undoes no deletion.
                    return write_counts(on_conflict, duplicates=total)
                session.execute(sources_table.update().where(is_named).values(contents=json.dumps(contents)))
                counts = _add_states(session, layout, replace(batch, states=missing), model, earlier.source)
                return write_counts(on_conflict, duplicates=total - sum(counts.values()), **counts)
            if on_conflict == "keep":
                _set_apart(session, batch, model, earlier.source)
                return write_counts(on_conflict, conflicts=total)
            if on_conflict == "raise" or earlier.is_compacted:
                raise _conflict_error(name, difference, is_compacted=earlier.is_compacted)
            replaced = sources.delete_state_source(session, layout, earlier.source)
        details = {"model": model, "row_count": total, "contents": json.dumps(batch.summary)}
        source = sources.new_source(session, name=name, kind="state", **details)
    return write_counts(on_conflict, replaced=replaced, **_add_states(session, layout, batch, model, source))


def _add_states(
    session: Session, layout: Layout, batch: PaneBatch, model: int, source: int | None
) -> dict[str, int]:
    """Store a batch's states, and return how many rows were `added` and how many were `late`."""
    constraints.register(session, layout, *batch.constraints)
    evicted = {
        pane.number for pane in panes_numbered(session, model, batch.states) if pane.stage == "evicted"
    }
    kept = {number: state for number, state in batch.states.items() if number not in evicted}
    for number, state in kept.items():
        insert_state(session, model, number, "added", state, source)
    grow_panes(
        session, layout, model, {number: Growth(0, state.row_count, 1) for number, state in kept.items()}
    )
    late = sum(batch.states[number].row_count for number in evicted)
    session.increment(late=late)
    return {"added": sum(state.row_count for state in kept.values()), "late": late}


def _set_apart(session: Session, batch: PaneBatch, model: int, source: int) -> None:
    """Store a batch where it does not count, in place of any earlier one in conflict with the same source."""
    session.execute(states.delete().where(states.c.source == source, states.c.role == "conflict"))
    for number, state in batch.states.items():
        insert_state(session, model, number, "conflict", state, source)
    session.take_ticks()


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Say how two summaries differ, or return None if they may be of the same rows.

    A source from version 1 of the database has only its `row_counts`.
    """
    if old["row_counts"] != new["row_counts"]:
        then, now = (sum(count for _, count in summary["row_counts"]) for summary in (old, new))
        return f"other rows in its panes ({then:,} then, and {now:,} now)"
    if old.get("slices", new["slices"]) != new["slices"]:
        return "other rows in its slices"
    for key, (low, high) in old.get("bounds", {}).items():
        new_low, new_high = new["bounds"].get(key, (low, high))
        margin = _TOLERANCE * max(1, abs(high)) if math.isfinite(high) else 0
        if new_low > high + margin or new_high < low - margin or math.isnan(low) != math.isnan(new_low):
            return f"other values ({show(key)} was {low:.6g} then, and is {new_low:.6g} now)"
    return None


def _conflict_error(name: str, difference: str, *, is_compacted: bool) -> ConflictError:
    remedy: str = Sentence("Pass ", REPLACE, " to count these rows instead.")
    if is_compacted:
        remedy = Sentence(
            "It has been compacted, so ", REPLACE, " cannot take it out. Delete its dates first."
        )
    problem = f"The source {show(name)} was added before, with {difference}.\n"
    return ConflictError(problem + remedy + " If they are new rows, give them a new name.")
