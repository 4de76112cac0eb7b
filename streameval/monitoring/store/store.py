"""`Store`: an open monitor, which reads and merges panes and caches the results."""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple, TypeVar, cast

from streameval.errors import FormatError, InputError
from streameval.inputs import times
from streameval.monitoring.store.database import Database, Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.open_rows import OpenRows, accumulate_open_rows, read_open_rows
from streameval.monitoring.store.panes import Contents, Pane, any_provisional, load_pieces, merge_contents
from streameval.slicing.grid import PaneGrid
from streameval.slicing.windowed import Duration, Windowed, with_panes

T = TypeVar("T")
_MAX_CACHE_BYTES = 256 << 20
_MIN_ENTRY_BYTES = 16 << 10  # Every entry counts for this much at least, which limits their number.
_MERGE_BATCH_SIZE = 32  # States are merged this many at a time, so memory does not grow with their number.


class _CacheEntry(NamedTuple):
    versions: object
    value: object
    nbytes: int


class Store:
    """A monitor's database and settings, with a least-recently-used cache of reads. Threads may share it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        with database.reading() as session:
            try:
                self.layout = Layout.read(session)
            except (TypeError, ValueError) as error:
                raise database.damaged_error("its settings cannot be read") from error
        self._day_grid = self.layout.windows("1d").grid
        self._cache: OrderedDict[Hashable, _CacheEntry] = OrderedDict()
        self._cache_lock, self._cache_bytes = threading.Lock(), 0

    def cached(
        self, key: Hashable, versions: object, compute: Callable[[], T], nbytes_of: Callable[[T], int]
    ) -> T:
        """Return the value cached under `key`, or compute it if there is none with these `versions`.

        The versions must be committed ones, since a rollback lets a later write use the same numbers.
        """
        with self._cache_lock:
            if (entry := self._cache.get(key)) is not None and entry.versions == versions:
                self._cache.move_to_end(key)
                return cast(T, entry.value)
        value = compute()
        entry = _CacheEntry(versions, value, max(nbytes_of(value), _MIN_ENTRY_BYTES))
        with self._cache_lock:
            replaced = self._cache.pop(key, None)
            self._cache_bytes += entry.nbytes - (replaced.nbytes if replaced else 0)
            self._cache[key] = entry
            while self._cache_bytes > _MAX_CACHE_BYTES:
                _, oldest = self._cache.popitem(last=False)
                self._cache_bytes -= oldest.nbytes
        return value

    def open_rows(self, session: Session, pane: Pane) -> OpenRows:
        """Return the predictions of a provisional pane, joined with their labels."""
        return self.cached(
            key=("open", pane.number),
            versions=pane.version,
            compute=lambda: read_open_rows(session, self.layout, pane.number),
            nbytes_of=lambda rows: rows.nbytes,
        )

    def contents(self, session: Session, panes: Sequence[Pane], *, provisional: bool = True) -> Contents:
        """Return the merged contents of some panes. `provisional` includes their open rows."""

        def nbytes_of(contents: Contents) -> int:
            unlabelled_bytes = getattr(contents.unlabelled, "nbytes", 0)
            return self.layout.slices_task.nbytes(contents.labelled) + unlabelled_bytes

        def compute() -> Contents:
            # Each day is merged and cached separately, so that reads of overlapping spans share the work.
            days = self._group_panes(panes, self._day_grid).values()
            if len(days) < 2:
                return self.uncached_contents(session, panes, provisional=provisional)
            parts = (self.contents(session, day, provisional=provisional) for day in days)
            return self._merge_in_batches(parts)

        provisional = provisional and any_provisional(panes)
        # Spans with the same start and a similar length share a key, so a growing span replaces its entry.
        key = "contents", provisional, panes[0].number if panes else None, len(panes).bit_length()
        return self.cached(key, versions_of(panes), compute, nbytes_of)

    def uncached_contents(self, session: Session, panes: Sequence[Pane], *, provisional: bool) -> Contents:
        """Return the same as `contents`, but do not cache the merge."""

        def parts() -> Iterator[Contents]:
            for start in range(0, len(panes), _MERGE_BATCH_SIZE):
                batch = panes[start : start + _MERGE_BATCH_SIZE]
                try:
                    for pane in batch:
                        yield from load_pieces(session, self.layout, pane)
                except (FormatError, TypeError, zlib.error) as error:
                    raise self.database.damaged_error(str(error).partition("\n")[0]) from error
                if provisional and any_provisional(batch):
                    rows = [self.open_rows(session, pane) for pane in batch if pane.is_provisional]
                    yield accumulate_open_rows(self.layout, rows)

        return self._merge_in_batches(parts())

    def _merge_in_batches(self, parts: Iterator[Contents]) -> Contents:
        total = merge_contents(self.layout, [])
        while batch := list(islice(parts, _MERGE_BATCH_SIZE)):
            is_empty = not total.rows and total.unlabelled is None
            total = merge_contents(self.layout, batch if is_empty else [total, *batch])
        return total

    def by_window(self, size: Duration, panes: Sequence[Pane]) -> dict[int, list[Pane]]:
        """Group panes by the number of their window, and leave out every window that has an evicted pane."""
        pane_grid, window_grid = self.layout.grid, self.layout.windows(size).grid
        length, step = times.parse_length("window", size), self.layout.step
        # Months cannot be divided by seconds, so each window's last pane is checked too.
        remainder = times.ticks_or_months(length) % times.ticks_or_months(step)
        windows = self._group_panes(panes, window_grid)
        if (remainder and type(length) is type(step)) or any(
            window_grid.index(pane_grid.start(window[-1].number + 1) - 1) != index
            for index, window in windows.items()
        ):
            raise InputError(
                f"A window of {times.length_text(length)} would cut the monitor's panes.\n"
                f"Pass a multiple of its step, which is {times.length_text(step)}."
            )
        return {
            index: window
            for index, window in windows.items()
            if all(pane.stage != "evicted" for pane in window)
        }

    def _group_panes(self, panes: Sequence[Pane], grid: PaneGrid) -> dict[int, list[Pane]]:
        """Group sorted panes by the period of another grid in which they begin."""
        groups = groupby(panes, lambda pane: grid.index(self.layout.grid.start(pane.number)))
        return {index: list(group) for index, group in groups}


def versions_of(panes: Iterable[Pane]) -> list[tuple[int, int]]:
    """Return each pane's number and version, which tell whether a cached read of them is still valid."""
    return [(pane.number, pane.version) for pane in panes]


def windowed_of(empty: Windowed, windows: Mapping[int, Contents]) -> Windowed:
    """Return an accumulator like `empty` that holds the labelled rows of these windows."""
    states = {index: contents.labelled for index, contents in windows.items() if contents.rows}
    return with_panes(empty, states, {index: windows[index].rows for index in states})
