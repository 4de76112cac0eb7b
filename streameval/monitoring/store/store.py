"""`Store` is an open monitor, and `History` is one version of its model as a transaction sees it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import sqlalchemy as sa

from streameval._tuning import TUNING
from streameval.errors import InputError, StoreError
from streameval.monitoring.store import constraints, schema, versions
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout, read_layout
from streameval.monitoring.store.locations import Location, database_at
from streameval.monitoring.store.panes import Pane, any_provisional, by_period, in_panes, select_panes
from streameval.monitoring.store.reading import read_panes
from streameval.monitoring.store.states import Contents, load_states, merge_contents
from streameval.slicing.windowed import Windowed, with_panes

T = TypeVar("T")
_MAX_CACHE_BYTES = 256 << 20
_MIN_ENTRY_BYTES = 16 << 10  # Every entry counts for this much at least, which limits their number.
_LARGE_PANE_FACTOR = (
    8  # Times `min_rows_to_cache_pane`, it is the size of a pane that is worth a separate read.
)


class _CacheEntry(NamedTuple):
    revisions: object
    value: object
    nbytes: int


class Store:
    """A monitor's database and settings, with a least-recently-used cache of reads. Threads may share it."""

    def __init__(self, location: Location) -> None:
        self.database = database_at(location)
        self.database.open()
        self._layout_at_revision: tuple[int, Layout] | None = None
        self._cache: OrderedDict[Hashable, _CacheEntry] = OrderedDict()
        self._cache_lock, self._cache_bytes = threading.Lock(), 0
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

    def cached(
        self, key: Hashable, revisions: object, compute: Callable[[], T], nbytes_of: Callable[[T], int]
    ) -> T:
        """Return the value cached under `key`, or compute it if there is none with these `revisions`."""
        with self._cache_lock:
            if (entry := self._cache.get(key)) is not None and entry.revisions == revisions:
                self._cache.move_to_end(key)
                return cast(T, entry.value)
        value = compute()
        entry = _CacheEntry(revisions, value, max(nbytes_of(value), _MIN_ENTRY_BYTES))
        with self._cache_lock:
            replaced = self._cache.pop(key, None)
            self._cache_bytes += entry.nbytes - (replaced.nbytes if replaced else 0)
            self._cache[key] = entry
            while self._cache_bytes > _MAX_CACHE_BYTES:
                _, oldest = self._cache.popitem(last=False)
                self._cache_bytes -= oldest.nbytes
        return value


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

    def cached(
        self, key: Hashable, panes: Iterable[Pane], compute: Callable[[], T], nbytes_of: Callable[[T], int]
    ) -> T:
        """Return a value from memory, or compute it if these panes or the settings have changed since."""
        revisions = [(pane.number, pane.revision, pane.stage) for pane in panes]
        settings_revision = self.session.facts["settings_revision"]
        return self.store.cached((self.model, key), (settings_revision, revisions), compute, nbytes_of)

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
        key = "contents", provisional, panes[0].number if panes else None, len(panes).bit_length()
        return self.cached(key, panes, compute, nbytes_of)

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
