"""Which files have been ingested, and how far. They are known by their rows, whatever their names."""

from dataclasses import dataclass
from typing import NamedTuple

from streameval.inputs import times
from streameval.monitoring.store.database import Session


class Stream(NamedTuple):
    """The rows of a file so far. The digests are of its first row, of its first few, and of them all."""

    number: int | None
    head: bytes
    start: bytes | None
    rows: int
    digest: bytes
    name: str


class OvertakenError(Exception):
    """Another process has taken some of the same rows."""


def streams_with(session: Session, head: bytes) -> list[Stream]:
    return [
        *map(Stream._make, session.execute("SELECT rowid, * FROM streams WHERE head = ? ORDER BY 1", (head,)))
    ]


@dataclass
class Bookmark:
    """It moves in the transaction that adds the rows."""

    paths: str
    known: list[Stream]  # All with this head, as this ingest last saw them.
    number: int | None

    def move(self, session: Session, stream: Stream) -> None:
        if streams_with(session, stream.head) != self.known:
            raise OvertakenError
        self.number = session.execute(
            "INSERT OR REPLACE INTO streams (rowid, head, start, rows, digest, name) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            stream._replace(number=self.number),
        ).lastrowid
        self.known = streams_with(session, stream.head)
        session.execute("INSERT OR REPLACE INTO ingests VALUES (?, ?)", (self.paths, times.now()))


def is_finished(session: Session, digest: bytes) -> bool:
    return session.one("SELECT 1 FROM files WHERE digest = ?", digest) is not None


def finish_file(session: Session, digest: bytes) -> None:
    session.execute("INSERT OR IGNORE INTO files VALUES (?)", (digest,))


def finish_ingest(session: Session, paths: str) -> None:
    session.execute("DELETE FROM ingests WHERE paths = ?", (paths,))
