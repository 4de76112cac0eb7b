"""Records which files have been ingested, and how far. A file is known by its rows, whatever its name."""

from dataclasses import dataclass
from typing import NamedTuple

from streameval.inputs import times
from streameval.monitoring.store.database import Session

_ABANDONED_AFTER_SECONDS = 86_400  # An ingest with no commit for this long no longer blocks settling.


class FilePrefix(NamedTuple):
    """The rows that have been committed from one file, as an entry of the table `streams`."""

    rowid: int | None
    first_row_digest: bytes
    opening_digest: bytes | None  # Of the first few dozen rows, if there are that many.
    row_count: int
    digest: bytes  # Of all `row_count` rows.
    file_name: str


class ConcurrentIngestError(Exception):
    """Another process has committed some of the same rows, so this one must look again where to resume."""


def prefixes_starting_with(session: Session, first_row_digest: bytes) -> list[FilePrefix]:
    rows = session.execute("SELECT rowid, * FROM streams WHERE head = ? ORDER BY 1", (first_row_digest,))
    return [*map(FilePrefix._make, rows)]


@dataclass
class Bookmark:
    """The place that an ingest has reached in one file."""

    ingest_name: str
    known_prefixes: list[FilePrefix]  # All with this file's first row, as this ingest last saw them.
    rowid: int | None  # The entry to overwrite, or None if no row of this file is committed yet.

    def move(self, session: Session, prefix: FilePrefix) -> None:
        """Record that `prefix` is committed. Call this in the transaction that adds its rows."""
        if prefixes_starting_with(session, prefix.first_row_digest) != self.known_prefixes:
            raise ConcurrentIngestError
        self.rowid = session.execute(
            "INSERT OR REPLACE INTO streams (rowid, head, start, rows, digest, name) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            prefix._replace(rowid=self.rowid),
        ).lastrowid
        self.known_prefixes = prefixes_starting_with(session, prefix.first_row_digest)
        session.execute("INSERT OR REPLACE INTO ingests VALUES (?, ?)", (self.ingest_name, times.now()))


def is_file_finished(session: Session, digest: bytes) -> bool:
    """Return whether a file whose bytes have this digest was ingested to its end."""
    return session.scalar("SELECT 1 FROM files WHERE digest = ?", digest) is not None


def finish_file(session: Session, digest: bytes) -> None:
    session.execute("INSERT OR IGNORE INTO files VALUES (?)", (digest,))


def unfinished_ingests(session: Session) -> list[str]:
    """Return the names of the ingests that are running, or that crashed within the last day."""
    since = times.now() - _ABANDONED_AFTER_SECONDS
    return [name for (name,) in session.execute("SELECT paths FROM ingests WHERE touched > ?", (since,))]


def finish_ingest(session: Session, ingest_name: str) -> None:
    session.execute("DELETE FROM ingests WHERE paths = ?", (ingest_name,))
