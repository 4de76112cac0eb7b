"""Brings the stored caches of panes up to date: their joined rows, and their states."""

import time

import sqlalchemy as sa

from streameval._tuning import TUNING
from streameval.monitoring.store import schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.joined_rows import concatenate, score_width, select_joined_rows, to_bytes
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import (
    Pane,
    in_panes,
    in_runs,
    panes_numbered,
    select_panes,
    update_panes,
)
from streameval.monitoring.store.reading import read_panes
from streameval.monitoring.store.schema import joined_rows, panes, states
from streameval.monitoring.store.states import (
    STATES_PER_MERGE,
    StoredContents,
    insert_state,
    merge_contents,
    serialize,
)
from streameval.monitoring.store.store import Store, is_worth_a_state, is_worth_joining

_ROWS_PER_COMMIT, _SCORES_PER_COMMIT = 200_000, 2_000_000
_PROVISIONAL_REFRESH_SECONDS = 600


def refresh_cache(store: Store, *, is_urgent: bool = False) -> None:
    """Store the joined rows and the state of each pane that has changed, and is slow to read without them.

    A provisional pane may change with every label. So it gets no state, and one process stores its rows only
    every few minutes, unless it `is_urgent`.
    """
    is_due = is_urgent or time.monotonic() >= store.next_provisional_refresh

    def lacks_rows(layout: Layout, pane: Pane) -> bool:
        return not pane.is_joined and is_worth_joining(layout, pane) and (is_due or not pane.is_provisional)

    def lacks_state(layout: Layout, pane: Pane) -> bool:
        is_slow = pane.state_count > 1 or (pane[:2] in with_rows and is_worth_a_state(layout, pane))
        return is_slow and not (pane.is_cached or pane.is_provisional)

    has_rows = sa.exists().where(
        schema.predictions.c.pane == panes.c.pane, schema.predictions.c.model == panes.c.model
    )
    is_large = panes.c.id_rows + panes.c.whole_rows >= TUNING.min_rows_to_cache_pane
    with store.database.reading() as session:
        layout, candidates = (
            store.layout_in(session),
            select_panes(session, is_large | (panes.c.state_count > 1)),
        )
        with_rows = {pane[:2] for pane in select_panes(session, is_large, has_rows)}
    stale = [pane for pane in candidates if lacks_rows(layout, pane) or lacks_state(layout, pane)]
    max_rows = min(_ROWS_PER_COMMIT, _SCORES_PER_COMMIT // (score_width(layout) if layout.takes_ids else 1))
    for run in in_runs(stale, max_rows, STATES_PER_MERGE):
        with store.database.reading() as session:
            layout, prepared = store.layout_in(session), {}
            for pane in select_panes(session, in_panes(session, panes, run)):
                prepared[pane] = _prepare(
                    session,
                    layout,
                    pane,
                    with_rows=lacks_rows(layout, pane),
                    with_state=lacks_state(layout, pane),
                )
        with store.database.writing() as session:
            # A pane that has changed meanwhile, as all do with the settings, is left for the next time.
            for pane in panes_numbered(session, run[0].model, (pane.number for pane in run)):
                if pane in prepared:
                    _store(session, pane, *prepared[pane])
    if any(pane.is_provisional for pane in stale):
        store.next_provisional_refresh = time.monotonic() + _PROVISIONAL_REFRESH_SECONDS


def _prepare(
    session: Session, layout: Layout, pane: Pane, *, with_rows: bool, with_state: bool
) -> tuple[list[bytes] | None, StoredContents | None]:
    """Return a pane's joined rows and its state in the form to store, with None for one that is not wanted.

    The list has one item, or none if no row of the pane counts.
    """
    rows = list(select_joined_rows(session, layout, [pane])) if with_rows else None
    arrays = None if rows is None else [to_bytes(concatenate(rows))] if rows else []
    if not with_state:
        return arrays, None
    return arrays, serialize(layout, merge_contents(layout, read_panes(session, layout, [pane], rows)))


def _store(session: Session, pane: Pane, arrays: list[bytes] | None, state: StoredContents | None) -> None:
    """Replace a pane's caches with what `_prepare` returned, and mark them as up to date."""
    revisions = {}
    if arrays is not None:
        session.execute(joined_rows.delete().where(in_panes(session, joined_rows, [pane])))
        for stored in arrays:
            session.execute(
                joined_rows.insert(), {"model": pane.model, "pane": pane.number, "arrays": stored}
            )
        revisions["joined_revision"] = pane.revision
    if state is not None:
        session.execute(states.delete().where(in_panes(session, states, [pane]), states.c.role == "cache"))
        insert_state(session, pane.model, pane.number, "cache", state)
        revisions["cached_revision"] = pane.revision
    if revisions:
        update_panes(session, {(pane.model, pane.number): revisions})
