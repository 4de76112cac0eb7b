"""Reads files into a monitor, so that each row counts once through crashes, reruns, growth and new names.

Each commit also stores a digest of the file's rows so far. A later file that begins with those same rows is
read from where they end. `whole_files.py` does the rest for files without ids.
"""

import hashlib
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from streameval._sentences import Sentence, Setting
from streameval.core.columns import ColumnMapping
from streameval.files.duplicates import batch_length, slice_batch
from streameval.files.feed import Feed, ParsedChunk
from streameval.files.parts import Part
from streameval.files.source import display_name
from streameval.files.tables import unfinished_line_topic
from streameval.inputs import times
from streameval.inputs.schema import Role
from streameval.monitoring.ingest import whole_files
from streameval.monitoring.ingest.file_import import FileImport, IngestSettings, RowKind
from streameval.monitoring.store import batches, sources, writing
from streameval.monitoring.store.batches import Batch
from streameval.monitoring.store.sources import ConcurrentChangeError, FilePrefix

OnProgress = Callable[[int, int], None]  # It is given the bytes and the rows read since its last call.
_MAY_GROW_SECONDS = 3600  # A file that changed this recently may still be written to.


class Ingest:
    """One run of `streameval monitor ingest`.

    Attributes:
        counts: The counts of the writes, by the kind of rows.
        known_files: The number of files that an earlier ingest had finished.
        notes: What the user should know about files that were passed over.
    """

    def __init__(self, settings: IngestSettings) -> None:
        self._settings, self._database = settings, settings.store.database
        self.counts: dict[str, Counter[str]] = {}
        self.known_files = 0
        self.notes: list[str] = []

    def run(self, kind: RowKind, columns: ColumnMapping, feed: Feed, on_progress: OnProgress) -> None:
        """Import one kind of rows from all the files of a feed."""
        self.counts.setdefault(kind, Counter())
        for part in feed.parts:
            with ExitStack() as stack:
                if part.size is None:  # A pipe can be read only once, and an ingest needs several passes.
                    part = _copy_pipe_to_file(part, stack)
                while part.size:
                    path, counts = part.copy or part.path, self.counts[kind]
                    with suppress(ConcurrentChangeError), path.open("rb", buffering=0) as stream:
                        file = FileImport(self._settings, kind, columns, feed, part, counts, stream)
                        self._import_file(file, on_progress)
                        break

    def _import_file(self, file: FileImport, on_progress: OnProgress) -> None:
        """Import a file, unless the very same bytes were imported before with the same columns."""
        digests = [_digest_of_bytes(file, file.columns.names)]
        with self._database.reading() as session:
            outcomes = sources.file_outcomes(session, digests[0], file.name)
        if "read" not in outcomes:
            # This digest stays the same when the columns to slice by are changed.
            digests.append(_digest_of_bytes(file, {"unsliced": file.columns.names_except((Role.SLICE,))}))
            with self._database.reading() as session:
                outcomes |= sources.file_outcomes(session, digests[1], file.name)
            if file.kind == "predictions" and self._settings.on_conflict == "replace":
                outcomes.discard("read")  # This is how stored rows get their values in a new column.
        if "read" in outcomes and not file.is_read_again:
            self.known_files += 1
            on_progress(file.before.st_size, 0)
            return
        file.was_deleted, is_distinctive = "deleted" in outcomes, True
        if not file.stays_deleted:
            is_recent = times.now() - file.before.st_mtime < _MAY_GROW_SECONDS
            is_complete = self._settings.are_complete or file.part.copy
            file.part = file.part._replace(may_grow=is_recent and not is_complete)
            import_rows = whole_files.import_rows if file.kind == "rows" else _import_by_id
            is_distinctive = import_rows(file, on_progress)
        if file.stays_deleted:
            advice = Sentence("To read it again, pass ", Setting("append", True), ".")
            self.notes.append(f"{display_name(file.part.path)} was deleted from the monitor. " + advice)
        elif _is_unchanged(file) and unfinished_line_topic(file.part.path) not in file.feed.notes:
            source = file.source or (file.resumed.source if file.resumed else None)
            with self._database.writing() as session:
                for digest in digests:
                    # Another file may have the same few rows by chance, so then only its name identifies it.
                    sources.finish_file(session, digest, "" if is_distinctive else file.name, source)


def _digest_of_bytes(file: FileImport, columns: object) -> bytes:
    """Return a digest of a file's bytes and of how they are read. Monitors have stored these digests."""
    options = file.hashed_kind, columns, file.part.partition, file.feed.sheet
    digest = hashlib.sha256(repr(options).encode(errors="replace"))
    file.stream.seek(0)
    while data := file.stream.read(1 << 20):
        digest.update(data)
    return digest.digest()


def _import_by_id(file: FileImport, on_progress: OnProgress) -> bool:
    """Commit the predictions or labels of a file after those that were committed before. Return True."""
    chunks = file.chunks()
    if file.known_prefixes:
        file.resume_after(_matching_prefixes(file, chunks), row_count=file.fingerprint.rows)
        if file.stays_deleted:
            return True
        chunks = file.chunks()
    commits = _commits(file, chunks)
    # A thread prepares the next commit while the database works on this one.
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: next(commits, None))
        while (commit := coming.result()) is not None:
            coming = thread.submit(lambda: next(commits, None))
            file.counts.update(_write(file, commit))
            on_progress(commit.size, sum(len(batch) for batch, _, _ in commit.batches))
    return True


class _Commit(NamedTuple):
    """The valid rows for one transaction."""

    batches: list[tuple[Batch, ParsedChunk, int]]  # Each comes with its chunk, and its first row in that.
    prefix: FilePrefix  # The rows of the file up to the end of these.
    size: int  # The bytes that were read since the last commit.


def _commits(file: FileImport, chunks: Iterator[ParsedChunk]) -> Iterator[_Commit]:
    """Validate the rows of a file with ids that were not committed before, and gather them for commits."""
    layout, limit, resumed = file.settings.layout, file.settings.rows_per_commit, file.resumed
    committed_before = gathered_until = file.committed_rows
    gathered, size = [], 0
    for chunk in chunks:
        rows_to_skip = max(committed_before - file.fingerprint.rows, 0)
        file.fingerprint.take(slice_batch(chunk.batch, 0, rows_to_skip))
        if resumed and file.fingerprint.marks.get(resumed.row_count, resumed.digest) != resumed.digest:
            raise ConcurrentChangeError  # The file was rotated between the two passes.
        size += chunk.size
        for start in range(rows_to_skip, batch_length(chunk.batch), limit):
            file.require_not_rewritten()
            rows = slice_batch(chunk.batch, start, start + limit)
            with file.feed.locating_errors(chunk, start):
                if file.kind == "labels":
                    batch = batches.read_labels(layout, rows["ids"], rows["y_true"], time=rows.get("known"))
                else:
                    name = layout.output_argument
                    time, by, weights, unit = map(rows.get, ("time", "by", "sample_weight", "unit"))
                    batch = batches.read_predictions(
                        layout, rows["ids"], rows[name], time, by, weights, unit, name
                    )
            file.fingerprint.take(rows)
            gathered.append((batch, chunk, start))
            if file.fingerprint.rows - gathered_until >= limit:
                yield _Commit(gathered, file.prefix(), size)
                gathered, size, gathered_until = [], 0, file.fingerprint.rows
    if file.fingerprint.rows < committed_before:
        raise ConcurrentChangeError
    if gathered:
        yield _Commit(gathered, file.prefix(), size)


def _write(file: FileImport, commit: _Commit) -> Counter[str]:
    """Store the rows in one transaction, and return the sum of their `write_counts`."""
    layout, on_conflict, counts = file.settings.layout, file.settings.on_conflict, Counter[str]()
    with file.committing(commit.prefix) as (session, model, source):
        for batch, chunk, start in commit.batches:
            with file.feed.locating_errors(chunk, start):  # The database's refusal of a row names its line.
                if model is None:
                    counts.update(writing.write_labels(session, layout, batch, on_conflict, source))
                else:
                    whole_files.refuse_rows_stored_without_ids(session, file, batch, model)
                    counts.update(
                        writing.write_predictions(session, layout, batch, model, on_conflict, source)
                    )
    return counts


def _matching_prefixes(file: FileImport, chunks: Iterator[ParsedChunk]) -> list[FilePrefix]:
    """Read past the end of each known prefix, and return those that the file begins with."""
    longest = max(prefix.row_count for prefix in file.known_prefixes)
    for chunk in chunks:
        file.fingerprint.take(chunk.batch)
        if file.fingerprint.rows > longest:
            break
    return file.matching_prefixes()


def _is_unchanged(file: FileImport) -> bool:
    try:
        after = (file.part.copy or file.part.path).stat()
    except FileNotFoundError:
        return False
    return all(
        getattr(after, name) == getattr(file.before, name) for name in ("st_ino", "st_size", "st_mtime_ns")
    )


def _copy_pipe_to_file(part: Part, stack: ExitStack) -> Part:
    """Copy a pipe or standard input to a temporary file, which lasts until `stack` closes."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rows"
    pipe: BinaryIO = sys.stdin.buffer if str(part.path) == "-" else stack.enter_context(part.path.open("rb"))
    with path.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return part._replace(size=path.stat().st_size, copy=path)
