"""Reads files into a monitor, so that each row counts once through crashes, reruns, growth and new names."""

import hashlib
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from streameval._text import valid
from streameval.core.columns import Columns
from streameval.errors import InputError
from streameval.files.feed import Feed, Piece
from streameval.files.fingerprint import Batch, Fingerprint, part_of, size_of
from streameval.files.parts import Part
from streameval.files.source import name_of
from streameval.files.tables import tail_topic
from streameval.inputs import times
from streameval.monitoring.store import halves, join, shipments, sources
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.sources import Bookmark, OvertakenError, Stream
from streameval.monitoring.store.store import Store

Write = Callable[[Session], dict[str, int]]
_START = 64  # Two files that share so many first rows are versions of one.
_GROWS_FOR = 3600  # A file that changed in the last so many seconds may still be written to.


class Intake(ABC):
    """Takes one kind of rows, and gives them up as a write."""

    kind: str
    rows_per_commit: int
    may_repeat = True  # Rows that come twice count once.

    def __init__(self, store: Store) -> None:
        self.layout = store.layout

    @abstractmethod
    def take(self, batch: Batch) -> None: ...

    @abstractmethod
    def write(self) -> Write:
        """What it has taken since the last."""


class Predictions(Intake):
    kind, rows_per_commit = "predictions", 1 << 17

    def take(self, batch: Batch) -> None:
        arguments = map(batch.get, ("ids", "y_score", "time", "by", "sample_weight", "unit"))
        self._batch = halves.read_predictions(self.layout, *arguments)

    def write(self) -> Write:
        return lambda session: join.write_predictions(session, self.layout, self._batch)


class Labels(Intake):
    kind, rows_per_commit = "labels", 1 << 17

    def take(self, batch: Batch) -> None:
        self._batch = halves.read_labels(self.layout, batch["ids"], batch["y_true"], batch.get("known"))

    def write(self) -> Write:
        return lambda session: join.write_labels(session, self._batch)


class WholeRows(Intake):
    kind, rows_per_commit, may_repeat = "rows", 2_000_000, False

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.panes = self.layout.template(naive="UTC")

    def take(self, batch: Batch) -> None:
        self.panes.update(**batch)

    def write(self) -> Write:
        shipment = shipments.read_shipment(self.layout, self.panes)
        self.panes.reset()
        return lambda session: shipments.write_shipment(session, self.layout, shipment)


class Ingest:
    def __init__(self, store: Store, paths: str, *, are_complete: bool) -> None:
        """`paths` names this ingest, which is unfinished from its first commit until `finish`."""
        self._store, self._paths, self._are_complete = store, valid(paths), are_complete
        self.tallies: dict[str, Counter[str]] = {}
        self.known_files = 0

    def run(
        self, intake: type[Intake], plan: Columns, feed: Feed, progress: Callable[[int, int], None]
    ) -> None:
        self.tallies.setdefault(intake.kind, Counter())
        for part in feed.parts:
            with ExitStack() as stack:
                if part.size is None:  # A pipe, which must be read twice.
                    part = _spooled(part, stack)
                if part.size:
                    self._file(intake, plan, feed, part, progress)

    def finish(self) -> None:
        with self._store.database.writing() as session:
            sources.finish_ingest(session, self._paths)

    def _file(
        self,
        intake: type[Intake],
        plan: Columns,
        feed: Feed,
        part: Part,
        progress: Callable[[int, int], None],
    ) -> None:
        """A file whose very bytes were finished before need not be parsed."""
        before = (path := part.copy or part.path).stat()
        with path.open("rb") as file:
            seed = repr((intake.kind, plan.names, part.partition, feed.sheet)).encode(errors="replace")
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(seed)).digest()
        with self._store.database.reading() as session:
            if sources.is_finished(session, digest):
                self.known_files += 1
                return progress(before.st_size, 0)
        may_grow = not (self._are_complete or part.copy) and times.now() - before.st_mtime < _GROWS_FOR
        part = part._replace(may_grow=may_grow)
        while True:
            with suppress(OvertakenError):
                self._rows(intake(self._store), plan, feed, part, progress)
                break
        after = path.stat()
        is_unchanged = (after.st_size, after.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
        if is_unchanged and tail_topic(part.path) not in feed.notes:
            with self._store.database.writing() as session:
                sources.finish_file(session, digest)
        return None

    def _rows(
        self, intake: Intake, plan: Columns, feed: Feed, part: Part, progress: Callable[[int, int], None]
    ) -> None:
        pieces = feed.pieces(part)
        if (first := next(pieces, None)) is None:
            return
        (head := Fingerprint(intake.kind, plan.schema, set())).take(part_of(first.batch, 0, 1))
        with self._store.database.reading() as session:
            known = sources.streams_with(session, head.digest())
        pieces, done = chain([first], pieces), None
        if known:
            done = _longest(intake, plan, pieces, known, part)
            pieces = feed.pieces(part)
        seen = Fingerprint(intake.kind, plan.schema, {_START})
        bookmark = Bookmark(self._paths, known, done and done.number)
        committed = skipped = done.rows if done else 0

        def commit() -> None:
            name = valid(name_of(part.path))
            stream = Stream(None, head.digest(), seen.marks.get(_START), seen.rows, seen.digest(), name)
            write = intake.write()
            with self._store.database.writing() as session:
                bookmark.move(session, stream)
                tallies = write(session)
            self.tallies[intake.kind].update(tallies)

        for piece in pieces:
            seen.take(part_of(piece.batch, 0, start := max(skipped - seen.rows, 0)))
            for at in range(start, size_of(piece.batch), intake.rows_per_commit):
                with feed.blaming(piece, at):
                    intake.take(batch := part_of(piece.batch, at, at + intake.rows_per_commit))
                    seen.take(batch)
                    if intake.may_repeat:
                        commit()
                        committed = seen.rows
            if seen.rows - committed >= intake.rows_per_commit:
                commit()
                committed = seen.rows
            progress(piece.size, size_of(piece.batch))
        if seen.rows > committed:
            commit()


def _longest(
    intake: Intake, plan: Columns, pieces: Iterator[Piece], known: list[Stream], part: Part
) -> Stream | None:
    """Of the streams that this file begins with."""
    seen = Fingerprint(intake.kind, plan.schema, {_START, *(own.rows for own in known)})
    for piece in pieces:
        seen.take(piece.batch)
        if seen.rows >= max(_START, *(own.rows for own in known)):
            break
    matches = [own for own in known if seen.marks.get(own.rows) == own.digest]
    if (longest := max(matches, key=lambda own: own.rows, default=None)) or intake.may_repeat:
        return longest
    for own in (own for own in known if own.start is not None and own.start == seen.marks.get(_START)):
        raise InputError(
            f"{name_of(part.path)} begins with the same rows as {own.name}, which was ingested before, but "
            f"{'is shorter' if seen.rows < own.rows else 'goes on differently'}. "
            "Without ids, its rows could count twice.\n"
            "Leave it out, or pass a file of the new rows alone."
        )
    return None


def _spooled(part: Part, stack: ExitStack) -> Part:
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rows"
    source: Any = sys.stdin.buffer if str(part.path) == "-" else stack.enter_context(part.path.open("rb"))
    with path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return part._replace(size=path.stat().st_size, copy=path)
