"""`Store`: a monitor's file, its settings, and the merges that were read from it lately."""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, TypeVar

from streameval.errors import FormatError, InputError
from streameval.inputs import times
from streameval.monitoring.store import join, panes
from streameval.monitoring.store.database import Database, Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Contents, Pane
from streameval.slicing.windowed import Windowed, with_panes

T = TypeVar("T")
_CACHE_BYTES, _LEAST_BYTES, _MOST_AT_ONCE = 256 << 20, 16 << 10, 32


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        with database.reading() as session:
            try:
                self.layout = Layout.read(session)
            except (TypeError, ValueError) as error:
                raise database.damaged("its settings cannot be read") from error
        self._days = self.layout.windows("1d").grid
        self._lock, self._held = threading.Lock(), 0
        self._cache: OrderedDict[Hashable, tuple[Any, Any, int]] = OrderedDict()

    def cached(self, key: Hashable, versions: Any, work_out: Callable[[], T], size: Callable[[T], int]) -> T:
        """Until `versions` change. They must be those of a commit."""
        with self._lock:
            if key in self._cache and self._cache[key][0] == versions:
                self._cache.move_to_end(key)
                return self._cache[key][1]  # type: ignore[no-any-return]
        entry = versions, (value := work_out()), max(size(value), _LEAST_BYTES)
        with self._lock:
            self._held += entry[2] - self._cache.pop(key, (0, 0, 0))[2]
            self._cache[key] = entry
            while self._held > _CACHE_BYTES:
                self._held -= self._cache.popitem(last=False)[1][2]
        return value

    def open_rows(self, session: Session, pane: Pane) -> join.OpenRows:
        return self.cached(
            ("open", pane.number),
            pane.version,
            lambda: join.read_open(session, self.layout, pane.number),
            lambda own: own.nbytes,
        )

    def read(self, session: Session, of: Sequence[Pane], *, provisional: bool) -> Contents:
        """The merge of these panes."""

        def pieces() -> Iterator[Contents]:
            for start in range(0, len(of), _MOST_AT_ONCE):
                some = of[start : start + _MOST_AT_ONCE]
                try:
                    yield from (piece for pane in some for piece in panes.stored(session, self.layout, pane))
                except (FormatError, TypeError, zlib.error) as error:
                    raise self.database.damaged(str(error).partition("\n")[0]) from error
                if rows := [
                    self.open_rows(session, own) for own in some if provisional and own.is_provisional
                ]:
                    yield join.updated(self.layout, rows)

        return self._merged(pieces())

    def contents(self, session: Session, of: Sequence[Pane], *, provisional: bool = True) -> Contents:
        def size(contents: Contents) -> int:
            return self.layout.slices.nbytes(contents.labelled) + getattr(contents.unlabelled, "nbytes", 0)

        def work_out() -> Contents:
            """Many days come from each day's own, which other reads share."""
            days = [
                list(own)
                for _, own in groupby(of, lambda own: self._days.index(self.layout.grid.start(own.number)))
            ]
            if len(days) < 2:
                return self.read(session, of, provisional=provisional)
            return self._merged(self.contents(session, own, provisional=provisional) for own in days)

        provisional = provisional and panes.any_provisional(of)
        return self.cached(
            ("contents", provisional, *(own.number for own in of[:1]), len(of).bit_length()),
            versions_of(of),
            work_out,
            size,
        )

    def _merged(self, parts: Iterable[Contents]) -> Contents:
        """A few at a time, so that memory does not grow with their number."""
        total, parts = panes.merged(self.layout, []), iter(parts)
        while some := list(islice(parts, _MOST_AT_ONCE)):
            total = panes.merged(
                self.layout, [total] * bool(total.rows or total.unlabelled is not None) + some
            )
        return total

    def by_window(self, size: Any, of: Sequence[Pane]) -> dict[int, list[Pane]]:
        """Without the windows that reach into evicted time."""
        ours, grid = self.layout.grid, self.layout.windows(size).grid
        length, step = times.length("window", size), self.layout.step
        fits = type(length) is not type(step) or not times.units(length) % times.units(step)
        windows = {
            index: list(own) for index, own in groupby(of, lambda own: grid.index(ours.start(own.number)))
        }
        if not fits or any(
            grid.index(ours.start(own[-1].number + 1) - 1) != index for index, own in windows.items()
        ):
            raise InputError(
                f"A window of {times.length_text(length)} would cut the monitor's panes.\n"
                f"Pass a multiple of its step, which is {times.length_text(step)}."
            )
        return {index: own for index, own in windows.items() if all(pane.stage != "evicted" for pane in own)}


def versions_of(of: Iterable[Pane]) -> list[tuple[int, int]]:
    return [(own.number, own.version) for own in of]


def windowed_of(empty: Windowed, windows: Mapping[int, Contents]) -> Windowed:
    states = {index: own.labelled for index, own in windows.items() if own.rows}
    return with_panes(empty, states, {index: windows[index].rows for index in states})
