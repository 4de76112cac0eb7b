"""`Store` is an open monitor, and `History` is one version of its model as a transaction sees it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from streameval._tuning import TUNING
from streameval.errors import FormatError, InputError, StoreError
from streameval.monitoring.store import constraints, schema, versions
from streameval.monitoring.store.cache import Cache
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.joined_rows import (
    JoinedRows,
    concatenate,
    load_joined_rows,
    score_width,
    select_joined_rows,
)
from streameval.monitoring.store.layout import Layout, read_layout
from streameval.monitoring.store.locations import Location, database_at
from streameval.monitoring.store.panes import (
    Pane,
    any_provisional,
    by_period,
    in_panes,
    in_runs,
    select_panes,
)
from streameval.monitoring.store.reading import read_panes
from streameval.monitoring.store.states import Contents, contents_nbytes, load_states, merge_contents
from streameval.slicing.windowed import Windowed, with_panes

_MAX_STATE_BYTES, _MAX_RESULT_BYTES = 384 << 20, 128 << 20
_SMALL_PANES_PER_QUERY = 8  # One query joins at least so many of the panes that are too small to cache.
_MAX_SCORES_TO_JOIN = 1 << 21  # A pane with more is joined in chunks whenever it is read.
# A pane with this many times `min_rows_to_cache_pane` rows also gets a state, which loads faster than they
# are counted.
_LARGE_PANE_FACTOR = 32


def is_worth_joining(layout: Layout, pane: Pane) -> bool:
    """Return whether a pane's `JoinedRows` should be cached."""
    if not layout.takes_ids or pane.stage not in ("open", "settled"):
        return False
    return TUNING.min_rows_to_cache_pane <= pane.size <= _MAX_SCORES_TO_JOIN // score_width(layout)


def is_worth_a_state(layout: Layout, pane: Pane) -> bool:
    """Return whether a pane's state should be cached, since its rows are slow to count."""
    return pane.size >= TUNING.min_rows_to_cache_pane * (
        _LARGE_PANE_FACTOR if is_worth_joining(layout, pane) else 1
    )


class Store:
    """A monitor's database and settings, with caches of what it has read. Threads may share it."""

    def __init__(self, location: Location) -> None:
        self.database = database_at(location)
        self.database.open()
        self._layout_at_revision: tuple[int, Layout] | None = None
        # These are apart, so that large states never push out the small results that took many to compute.
        self.states, self.results = Cache(_MAX_STATE_BYTES), Cache(_MAX_RESULT_BYTES)
        self.next_provisional_refresh = -math.inf  # By `time.monotonic`. See `refresh_cache`.
        self.current_layout()

    def current_layout(self) -> Layout:
        """Return the settings as they are now. Another process may have changed them since the last call."""
        with self.database.reading() as session:
            return self.layout_in(session)

    def layout_in(self, session: Session) -> Layout:
        """Return the settings as a transaction sees them."""
        known, revision = self._layout_at_revision, session.facts["settings_revision"]
        if known is None or known[0] != revision:
            (stored,) = session.rows(sa.select(*schema.monitor.c["template", "settings"]))
            known = self._layout_at_revision = revision, read_layout(session, *stored)
        return known[1]

    @contextmanager
    def reading(self, model_version: object = None) -> Iterator["History"]:
        """Run a transaction that reads one version of the model, which by default is the first."""
        with self.database.reading() as session:
            yield self.history(session, versions.number_to_read(session, model_version))

    def history(self, session: Session, model: int) -> "History":
        return History(self, session, self.layout_in(session), model)

    @contextmanager
    def writing(self, layout: Layout) -> Iterator[Session]:
        """Run a transaction that stores what was prepared under `layout`, or raise if that has changed."""
        facts: dict[str, Any] = {}
        last_rebuild = None
        try:
            with self.database.writing() as session:
                facts, last_rebuild = session.facts, session.facts.get("last_rebuild")
                if (current := self.layout_in(session)) is not layout and current.stored != layout.stored:
                    raise StoreError(
                        f"The settings of {self.database.name} changed during this call.\nTry again."
                    )
                yield session
        except InputError:
            # The refusal undid a rebuild, which would otherwise be repeated for each refused batch.
            if facts.get("last_rebuild") != last_rebuild:
                with self.database.writing() as session:
                    constraints.rebuild(session, current := self.layout_in(session), current)
            raise


@dataclass(frozen=True)
class History:
    """The panes of one version of the model, and the monitor's settings, all as one transaction sees them."""

    store: Store
    session: Session
    layout: Layout
    model: int

    def panes_between(self, first: int, stop: int) -> list[Pane]:
        """Return the panes from number `first` up to `stop` that hold rows or were evicted."""
        table = schema.panes
        return select_panes(
            self.session, table.c.model == self.model, table.c.pane >= first, table.c.pane < stop
        )

    def has_rows(self) -> bool:
        """Return whether any pane holds rows."""
        table = schema.panes
        return bool(self.session.count(table, table.c.model == self.model, table.c.stage != "evicted"))

    def stamp(self, panes: Iterable[Pane]) -> object:
        """Return a value that changes whenever these panes or the settings do."""
        revisions = [(pane.number, pane.revision, pane.stage) for pane in panes]
        return self.session.facts["settings_revision"], revisions

    def contents(
        self, panes: Sequence[Pane], *, provisional: bool = True, with_slices: bool = True
    ) -> Contents:
        """Return the merged contents of some panes, from memory if they have not changed.

        `provisional` includes the rows that have not settled. Without `with_slices`, only all rows are kept.
        """
        layout, with_slices = self.layout, with_slices or not self.layout.by

        def compute() -> Contents:
            # Each day is merged and cached separately, so that reads of overlapping spans share the work.
            days = by_period(layout, layout.day_grid, panes).values()
            if len(days) > 1:
                parts = (self.contents(day, provisional=provisional, with_slices=with_slices) for day in days)
                return merge_contents(layout, parts)
            of_day = self._parts(panes, provisional=provisional, with_slices=with_slices)
            return merge_contents(layout, of_day if with_slices else map(without_slices, of_day))

        def without_slices(contents: Contents) -> Contents:
            return contents._replace(
                labelled=layout.slices_task.empty._replace(overall=contents.labelled.overall)
            )

        provisional = provisional or not any_provisional(panes)
        # Spans with the same start and a similar length share a key, so a growing span replaces its entry.
        key = (
            self.model,
            provisional,
            with_slices,
            panes[0].number if panes else None,
            len(panes).bit_length(),
        )
        return self.store.states.get(
            key, self.stamp(panes), compute, lambda one: contents_nbytes(layout, one)
        )

    def _parts(self, panes: Sequence[Pane], *, provisional: bool, with_slices: bool) -> Iterator[Contents]:
        """Yield the contents of some panes, each from the quickest source that is up to date."""
        session, layout = self.session, self.layout
        without_ids, from_rows = [], []
        for pane in panes:
            if pane.is_provisional and not provisional:
                without_ids.append(pane)
            elif pane.is_cached and (cached := self._cached_state(pane)) is not None:
                yield cached
            elif len(panes) > 1 and is_worth_a_state(layout, pane):
                # So that a new row in one pane does not make us read them all.
                yield self.contents([pane], with_slices=with_slices)
            else:
                from_rows.append(pane)
        if from_rows:
            yield from read_panes(
                session, layout, from_rows, self.joined_rows(from_rows), with_slices=with_slices
            )
        if without_ids:
            yield from read_panes(session, layout, without_ids, with_ids=False)

    def _cached_state(self, pane: Pane) -> Contents | None:
        """Return a pane's state from the stored cache, or None if that is missing or damaged."""
        is_wanted = in_panes(self.session, schema.states, [pane]), schema.states.c.role == "cache"
        try:
            found = list(load_states(self.session, self.layout, *is_wanted))
        except FormatError:
            return None
        return found[0] if found else None

    def joined_rows(self, panes: Sequence[Pane]) -> Iterator[JoinedRows]:
        """Yield the rows of some panes in order, each from the quickest source that is up to date."""
        session, layout = self.session, self.layout

        def join(run: list[Pane]) -> list[JoinedRows]:
            parts = list(select_joined_rows(session, layout, run))
            return [concatenate(parts)] if parts else []

        def in_memory(run: list[Pane]) -> list[JoinedRows]:
            key, stamp = (self.model, "joined", run[0].number, len(run).bit_length()), self.stamp(run)
            return self.store.states.get(
                key, stamp, partial(join, run), lambda parts: sum(one.nbytes for one in parts)
            )

        max_rows = _MAX_SCORES_TO_JOIN // score_width(layout)
        for is_stored, group in groupby(panes, lambda pane: pane.is_joined):
            if is_stored:
                yield from load_joined_rows(session, layout, list(group))
                continue
            # Small panes share a query, and any other has its own, so that a new row outdates few others.
            for run in in_runs(group, min(_SMALL_PANES_PER_QUERY * TUNING.min_rows_to_cache_pane, max_rows)):
                yield from (
                    in_memory(run) if run[0].size <= max_rows else select_joined_rows(session, layout, run)
                )


def windowed_of(empty: Windowed, windows: Mapping[int, Contents]) -> Windowed:
    """Return an accumulator like `empty` that holds the labelled rows of these windows."""
    states = {index: contents.labelled for index, contents in windows.items() if contents.rows}
    return with_panes(empty, states, {index: windows[index].rows for index in states})
