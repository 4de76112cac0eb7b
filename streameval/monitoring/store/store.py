"""`Store` is an open monitor, and `History` is one version of its model as a transaction sees it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from streameval._tuning import TUNING
from streameval.errors import InputError, StoreError
from streameval.monitoring.store import constraints, schema, versions
from streameval.monitoring.store.cache import Cache
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout, read_layout
from streameval.monitoring.store.locations import Location, database_at
from streameval.monitoring.store.panes import Pane, any_provisional, by_period, in_panes, select_panes
from streameval.monitoring.store.reading import read_panes
from streameval.monitoring.store.states import Contents, load_states, merge_contents
from streameval.slicing.windowed import Windowed, with_panes

_MAX_STATE_BYTES, _MAX_RESULT_BYTES = 384 << 20, 128 << 20
_LARGE_PANE_FACTOR = (
    8  # Times `min_rows_to_cache_pane`, it is the size of a pane that is worth a separate read.
)


class Store:
    """A monitor's database and settings, with caches of what it has read. Threads may share it."""

    def __init__(self, location: Location) -> None:
        self.database = database_at(location)
        self.database.open()
        self._layout_at_revision: tuple[int, Layout] | None = None
        # These are apart, so that large states never push out the small results that took many to compute.
        self.states, self.results = Cache(_MAX_STATE_BYTES), Cache(_MAX_RESULT_BYTES)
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

    def contents(self, panes: Sequence[Pane], *, provisional: bool = True) -> Contents:
        """Return the merged contents of some panes. `provisional` includes the rows that have not settled."""
        layout = self.layout

        def nbytes_of(contents: Contents) -> int:
            return layout.slices_task.nbytes(contents.labelled) + getattr(contents.unlabelled, "nbytes", 0)

        def compute() -> Contents:
            # Each day is merged and cached separately, so that reads of overlapping spans share the work.
            days = by_period(layout, layout.day_grid, panes).values()
            if len(days) > 1:
                return merge_contents(layout, (self.contents(day, provisional=provisional) for day in days))
            return merge_contents(layout, self._parts(panes, provisional=provisional))

        provisional = provisional or not any_provisional(panes)
        # Spans with the same start and a similar length share a key, so a growing span replaces its entry.
        key = self.model, provisional, panes[0].number if panes else None, len(panes).bit_length()
        return self.store.states.get(key, self.stamp(panes), compute, nbytes_of)

    def _parts(self, panes: Sequence[Pane], *, provisional: bool) -> Iterator[Contents]:
        """Yield the contents of some panes, each from the quickest source that is up to date."""
        without_ids, from_cache, from_rows = [], [], []
        for pane in panes:
            if pane.is_provisional and not provisional:
                without_ids.append(pane)
            elif pane.is_cached:
                from_cache.append(pane)
            elif len(panes) > 1 and pane.size >= _LARGE_PANE_FACTOR * TUNING.min_rows_to_cache_pane:
                yield self.contents([pane])  # So that a new row in one pane does not make us read them all.
            else:
                from_rows.append(pane)
        session, layout, states = self.session, self.layout, schema.states
        if from_cache:
            yield from load_states(
                session, layout, in_panes(session, states, from_cache), states.c.role == "cache"
            )
        if from_rows:
            yield from read_panes(session, layout, from_rows)
        if without_ids:
            yield from read_panes(session, layout, without_ids, with_ids=False)


def windowed_of(empty: Windowed, windows: Mapping[int, Contents]) -> Windowed:
    """Return an accumulator like `empty` that holds the labelled rows of these windows."""
    states = {index: contents.labelled for index, contents in windows.items() if contents.rows}
    return with_panes(empty, states, {index: windows[index].rows for index in states})
