"""`FileImport`: one attempt to read one file into a monitor, with how far it has been committed."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, Literal

from streameval.core.columns import ColumnMapping
from streameval.files.duplicates import Fingerprint, slice_batch
from streameval.files.feed import Feed, ParsedChunk
from streameval.files.parts import Part
from streameval.monitoring.ingest.overlaps import are_one_log
from streameval.monitoring.store import sources, versions
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.sources import ConcurrentChangeError, FilePrefix
from streameval.monitoring.store.store import Store
from streameval.monitoring.store.writing import OnConflict

# "rows" have a prediction and a label, and no id. These words are part of the stored digests.
RowKind = Literal["predictions", "labels", "rows"]
OPENING_ROWS = 64  # A digest of this many is stored too.
_OPENING_BYTES = 1 << 16
PIPE = "-"  # The name of every source that was read from a pipe.


@dataclass(frozen=True)
class IngestSettings:
    """What is the same for all the files of one ingest.

    Attributes:
        are_complete: Whether the files are known to be fully written, however recently they changed.
        append: Whether the rows are new, even if they match earlier ones or were deleted.
    """

    store: Store
    layout: Layout
    model_version: str
    on_conflict: OnConflict
    append: bool
    are_complete: bool
    rows_per_commit: int


class FileImport:
    """The state of one attempt to import a file.

    Attributes:
        counts: The counts of the writes, to which each commit adds.
        known_prefixes: The entries of all files with this one's first row, as this attempt last saw them.
        fingerprint: The running digest of the rows in the current pass over the file.
        resumed: The entry whose rows this file begins with, if any.
        source: The number of this file's entry, or None if none of its rows is committed yet.
        was_deleted: Whether the user has deleted this very file from the monitor.
        stream: The file's bytes, which stay the same file's if it is renamed.
        before: The file's status when this attempt began.
    """

    fingerprint: Fingerprint

    def __init__(
        self,
        settings: IngestSettings,
        kind: RowKind,
        columns: ColumnMapping,
        feed: Feed,
        part: Part,
        counts: Counter[str],
        stream: BinaryIO,
    ) -> None:
        self.stream, self.before = stream, os.fstat(stream.fileno())
        self._opening_bytes = stream.read(_OPENING_BYTES)
        self.settings, self.kind, self.columns, self.feed, self.part = settings, kind, columns, feed, part
        self.name, self.counts = PIPE if part.copy else sources.file_name(part.path), counts
        # The same rows under another version of the model are another file.
        is_plain = kind == "labels" or settings.model_version == versions.DEFAULT_VERSION
        self.hashed_kind = kind if is_plain else f"{kind} of {settings.model_version}"
        self.known_prefixes: list[FilePrefix] = []
        self.resumed: FilePrefix | None = None
        self.source: int | None = None
        self.committed_rows, self.was_deleted = 0, False
        self._first_row_digest: bytes | None = None

    def chunks(self) -> Iterator[ParsedChunk]:
        """Begin a pass over the file, with a new `fingerprint`. The first pass looks up `known_prefixes`."""
        chunks = self.feed.parsed_chunks(self.part)
        if (first_chunk := next(chunks, None)) is not None:
            first_row = Fingerprint(self.hashed_kind, self.columns.schema, set())
            first_row.take(slice_batch(first_chunk.batch, 0, 1))
            if self._first_row_digest is None:
                self._first_row_digest = first_row.digest()
                with self.settings.store.database.reading() as session:
                    self.known_prefixes = sources.prefixes_starting_with(session, self._first_row_digest)
            elif self._first_row_digest != first_row.digest():
                raise ConcurrentChangeError  # The file was rotated between two passes.
            chunks = chain([first_chunk], chunks)
        row_counts = {OPENING_ROWS, *(prefix.row_count for prefix in self.known_prefixes)}
        self.fingerprint = Fingerprint(self.hashed_kind, self.columns.schema, row_counts)
        return chunks

    def require_not_rewritten(self) -> None:
        """Raise if the file has been emptied in place, since the rows just read may be cut or spliced."""
        self.stream.seek(0)
        has_shrunk = os.fstat(self.stream.fileno()).st_size < self.before.st_size
        if has_shrunk or self.stream.read(len(self._opening_bytes)) != self._opening_bytes:
            raise ConcurrentChangeError

    def matching_prefixes(self) -> list[FilePrefix]:
        """Return the known prefixes that the rows of this pass begin with."""
        marks = self.fingerprint.marks
        return [prefix for prefix in self.known_prefixes if marks.get(prefix.row_count) == prefix.digest]

    def resume_after(self, prefixes: list[FilePrefix], row_count: int) -> None:
        """Go on after the longest of some matching prefixes, and note whether the file was deleted.

        `row_count` is the number of the file's rows, or any greater than those of the prefixes.
        """
        live = [prefix for prefix in prefixes if not prefix.is_deleted]
        self.resumed = max(live, key=lambda prefix: prefix.row_count, default=None)
        if self.resumed is not None:
            self.committed_rows = self.resumed.row_count
            # The further rows of a longer export are its own, so that either export can be deleted alone.
            if are_one_log(self.resumed.name, self.name):
                self.source = self.resumed.source
        is_deleted = any(prefix.is_deleted and prefix.row_count == row_count for prefix in prefixes)
        self.was_deleted = (self.was_deleted or is_deleted) and self.committed_rows < row_count
        if self.is_read_again:
            self.committed_rows = 0

    @property
    def is_read_again(self) -> bool:
        """Whether the user wants these rows even if they were read before. Their ids make that safe."""
        replaces = self.settings.on_conflict == "replace" and not self.part.in_folder
        return self.kind != "rows" and (self.settings.append or replaces)

    @property
    def stays_deleted(self) -> bool:
        """Whether the file was deleted from the monitor, and the user has not asked to read it again."""
        return self.was_deleted and not self.settings.append

    def prefix(self) -> FilePrefix:
        """Return the entry for the rows that the fingerprint has taken so far."""
        assert self._first_row_digest is not None
        opening_digest, row_count = self.fingerprint.marks.get(OPENING_ROWS), self.fingerprint.rows
        return FilePrefix(
            None,
            self.name,
            self.kind,
            self._first_row_digest,
            opening_digest,
            row_count,
            self.fingerprint.digest(),
        )

    @contextmanager
    def committing(self, prefix: FilePrefix) -> Iterator[tuple[Session, int | None, int]]:
        """Run the transaction that adds the rows up to the end of `prefix`, and records that they are in.

        It gives the session, the number of the model's version (None for labels), and that of the source.
        """
        with self.settings.store.writing(self.settings.layout) as session:
            if sources.prefixes_starting_with(session, prefix.first_row_digest) != self.known_prefixes:
                raise ConcurrentChangeError  # Another process has committed some of the same rows.
            model = (
                None
                if self.kind == "labels"
                else versions.number_to_write(session, self.settings.model_version)
            )
            source = sources.record_prefix(session, prefix._replace(source=self.source), model)
            yield session, model, source
            known_prefixes = sources.prefixes_starting_with(session, prefix.first_row_digest)
        self.source, self.committed_rows, self.known_prefixes = source, prefix.row_count, known_prefixes
