"""Reads files into a monitor, so that each row counts once through crashes, reruns, growth and new names.

Each commit also stores a digest of the file's rows so far. A later file that begins with those same rows is
read from where they end.
"""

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
from typing import BinaryIO, NamedTuple

from streameval._text import escape_surrogates
from streameval.core.columns import ColumnMapping
from streameval.errors import InputError
from streameval.files.duplicates import Batch, Fingerprint, batch_length, slice_batch
from streameval.files.feed import Feed, ParsedChunk
from streameval.files.parts import Part
from streameval.files.source import display_name
from streameval.files.tables import unfinished_line_topic
from streameval.inputs import times
from streameval.monitoring.store import batches, ingested_files, open_rows, pane_batches
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.ingested_files import Bookmark, ConcurrentIngestError, FilePrefix
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.store import Store

Write = Callable[[Session], dict[str, int]]  # It stores rows in a transaction, and returns their counts.
OnProgress = Callable[[int, int], None]  # It is given the bytes and the rows read since its last call.
_OPENING_ROWS = 64  # Two files that begin with this many equal rows are versions of one file.
_MAY_GROW_SECONDS = 3600  # A file that changed this recently may still be written to.


class RowImporter(ABC):
    """Validates one kind of rows from a file, and prepares the write that stores them."""

    kind: str  # The plural that messages use. It is part of the stored digests, so it must never change.
    rows_per_commit = 1 << 17
    has_ids = True  # Rows with ids count once even if they are written twice.

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    @abstractmethod
    def add(self, batch: Batch) -> None:
        """Validate a batch and hold it. If it `has_ids`, it must be written before the next is added."""

    @abstractmethod
    def prepare_write(self) -> Write:
        """Return a function that stores the rows which were added since the last write."""


class PredictionImporter(RowImporter):
    kind = "predictions"

    def add(self, batch: Batch) -> None:
        arguments = map(batch.get, ("ids", "y_score", "time", "by", "sample_weight", "unit"))
        self._batch = batches.read_predictions(self.layout, *arguments)

    def prepare_write(self) -> Write:
        return lambda session: open_rows.write_predictions(session, self.layout, self._batch)


class LabelImporter(RowImporter):
    kind = "labels"

    def add(self, batch: Batch) -> None:
        self._batch = batches.read_labels(self.layout, batch["ids"], batch["y_true"], time=batch.get("known"))

    def prepare_write(self) -> Write:
        return lambda session: open_rows.write_labels(session, self._batch)


class LabelledRowImporter(RowImporter):
    """Imports rows that have both a prediction and a label, and no id. It accumulates them in memory."""

    kind, rows_per_commit, has_ids = "rows", 2_000_000, False

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._windowed = layout.template(naive="UTC")

    def add(self, batch: Batch) -> None:
        self._windowed.update(**batch)

    def prepare_write(self) -> Write:
        batch = pane_batches.read_pane_batch(self.layout, self._windowed)
        self._windowed.reset()
        return lambda session: pane_batches.write_pane_batch(session, self.layout, batch)


class _Job(NamedTuple):
    """The arguments of `Ingest.run`, which are the same for each of its files."""

    importer: type[RowImporter]
    columns: ColumnMapping
    feed: Feed
    on_progress: OnProgress

    def fingerprint(self, *row_counts: int) -> Fingerprint:
        """Start a running digest of rows. Its `marks` get the digest after each of these row counts."""
        return Fingerprint(self.importer.kind, self.columns.schema, set(row_counts))


class Ingest:
    """One run of `streameval monitor ingest`. It blocks settling from its first commit until `finish`.

    Args:
        store: The monitor to write to.
        name: Text that lists the paths, by which a rerun finishes an ingest that crashed.
        are_complete: Whether the files are known to be fully written, however recently they changed.
    """

    def __init__(self, store: Store, name: str, *, are_complete: bool) -> None:
        self._store, self._name, self._are_complete = store, escape_surrogates(name), are_complete
        self.counts: dict[str, Counter[str]] = {}  # The counts of the writes, by the kind of rows.
        self.known_files = 0  # The number of files that an earlier ingest had finished.

    def run(
        self, importer: type[RowImporter], columns: ColumnMapping, feed: Feed, on_progress: OnProgress
    ) -> None:
        """Import one kind of rows from all the files of a feed."""
        self.counts.setdefault(importer.kind, Counter())
        job = _Job(importer, columns, feed, on_progress)
        for part in feed.parts:
            with ExitStack() as stack:
                if part.size is None:  # A pipe can be read only once, and an ingest needs several passes.
                    part = _copy_pipe_to_file(part, stack)
                if part.size:
                    self._import_file(job, part)

    def finish(self) -> None:
        """Record that this ingest has ended, so that panes may settle."""
        with self._store.database.writing() as session:
            ingested_files.finish_ingest(session, self._name)

    def _import_file(self, job: _Job, part: Part) -> None:
        """Import a file, unless the very same bytes were imported before with the same columns."""
        path = part.copy or part.path
        before = path.stat()
        options = job.importer.kind, job.columns.names, part.partition, job.feed.sheet
        seed = repr(options).encode(errors="replace")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(seed)).digest()
        with self._store.database.reading() as session:
            is_finished = ingested_files.is_file_finished(session, digest)
        if is_finished:
            self.known_files += 1
            job.on_progress(before.st_size, 0)
            return
        is_recent = times.now() - before.st_mtime < _MAY_GROW_SECONDS
        part = part._replace(may_grow=is_recent and not (self._are_complete or part.copy))
        while True:  # Start again whenever another process commits some of the same rows.
            with suppress(ConcurrentIngestError):
                self._import_new_rows(job, part)
                break
        after = path.stat()
        is_unchanged = (after.st_size, after.st_mtime_ns) == (before.st_size, before.st_mtime_ns)
        has_unread_last_line = unfinished_line_topic(part.path) in job.feed.notes
        if is_unchanged and not has_unread_last_line:
            with self._store.database.writing() as session:
                ingested_files.finish_file(session, digest)

    def _import_new_rows(self, job: _Job, part: Part) -> None:
        """Skip the rows at the start of a file that were committed before, and commit the rest."""
        importer, chunks = job.importer(self._store.layout), job.feed.parsed_chunks(part)
        if (first_chunk := next(chunks, None)) is None:
            return
        chunks = chain([first_chunk], chunks)
        first_row = job.fingerprint()
        first_row.take(slice_batch(first_chunk.batch, 0, 1))
        with self._store.database.reading() as session:
            known_prefixes = ingested_files.prefixes_starting_with(session, first_row.digest())
        resumed = None
        if known_prefixes:
            resumed = _longest_matching_prefix(job, part, chunks, known_prefixes)
            chunks = job.feed.parsed_chunks(part)
        bookmark = Bookmark(self._name, known_prefixes, rowid=resumed.rowid if resumed else None)
        committed_rows = resumed.row_count if resumed else 0
        fingerprint = job.fingerprint(_OPENING_ROWS)  # It covers the skipped rows too.

        def commit() -> None:
            nonlocal committed_rows
            prefix = FilePrefix(
                rowid=None,
                first_row_digest=first_row.digest(),
                opening_digest=fingerprint.marks.get(_OPENING_ROWS),
                row_count=fingerprint.rows,
                digest=fingerprint.digest(),
                file_name=escape_surrogates(display_name(part.path)),
            )
            write = importer.prepare_write()
            with self._store.database.writing() as session:
                bookmark.move(session, prefix)
                counts = write(session)
            self.counts[importer.kind].update(counts)
            committed_rows = fingerprint.rows

        for chunk in chunks:
            rows_to_skip = max(committed_rows - fingerprint.rows, 0)
            fingerprint.take(slice_batch(chunk.batch, 0, rows_to_skip))
            for start in range(rows_to_skip, batch_length(chunk.batch), importer.rows_per_commit):
                with job.feed.locating_errors(chunk, start):
                    batch = slice_batch(chunk.batch, start, start + importer.rows_per_commit)
                    importer.add(batch)
                    fingerprint.take(batch)
                    if importer.has_ids:
                        commit()  # In this block, so that the database's refusal of a row names its line.
            if fingerprint.rows - committed_rows >= importer.rows_per_commit:
                commit()
            job.on_progress(chunk.size, batch_length(chunk.batch))
        if fingerprint.rows > committed_rows:
            commit()


def _longest_matching_prefix(
    job: _Job, part: Part, chunks: Iterator[ParsedChunk], prefixes: list[FilePrefix]
) -> FilePrefix | None:
    """Return the longest of the committed prefixes that a file begins with, or None if it is a new file.

    Raise if the file has no ids and is a shortened or edited version of one that was ingested before.
    """
    row_counts = [_OPENING_ROWS, *(prefix.row_count for prefix in prefixes)]
    fingerprint = job.fingerprint(*row_counts)
    for chunk in chunks:
        fingerprint.take(chunk.batch)
        if fingerprint.rows >= max(row_counts):
            break
    matches = [prefix for prefix in prefixes if fingerprint.marks.get(prefix.row_count) == prefix.digest]
    if matches or job.importer.has_ids:
        return max(matches, key=lambda prefix: prefix.row_count, default=None)
    opening_digest = fingerprint.marks.get(_OPENING_ROWS)
    for prefix in prefixes:
        if opening_digest is not None and prefix.opening_digest == opening_digest:
            difference = "is shorter" if fingerprint.rows < prefix.row_count else "goes on differently"
            raise InputError(
                f"{display_name(part.path)} begins with the same rows as {prefix.file_name}, which was "
                f"ingested before, but {difference}. Without ids, its rows could count twice.\n"
                "Leave it out, or pass a file of the new rows alone."
            )
    return None


def _copy_pipe_to_file(part: Part, stack: ExitStack) -> Part:
    """Copy a pipe or standard input to a temporary file, which lasts until `stack` closes."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rows"
    pipe: BinaryIO = sys.stdin.buffer if str(part.path) == "-" else stack.enter_context(part.path.open("rb"))
    with path.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return part._replace(size=path.stat().st_size, copy=path)
