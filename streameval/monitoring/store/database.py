"""Transactions on one SQLite file, from any number of threads and processes."""

import os
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.errors import Error, FormatError, InputError, StoreError
from streameval.monitoring.store import schema

PATIENCE = 60.0  # The seconds for which a call waits for another's lock.
_MOST_IDLE, _PAGES_AT_ONCE, _ROWS_AT_ONCE = 4, 4096, 100
_ALL: "weakref.WeakSet[Database]" = weakref.WeakSet()
_SETUP = """
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -65536;
    PRAGMA journal_size_limit = 268435456; PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE batch (id TEXT, time INTEGER, label)
"""


class Session(sqlite3.Connection):
    log_inode: int | None = None  # The write-ahead log that this connection has open.

    def one(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        return next(iter(self.execute(query, values).fetchall()), (None,))[0]

    def insert(self, statement: str, columns: Sequence[Array]) -> int:
        """Returns the rows changed. Many go in one step, in place of the `{}`, which halves the time."""
        values, width = np.empty((len(columns[0]), len(columns)), object), len(columns)
        for at, column in enumerate(columns):
            values[:, at] = column
        row, changed = f"({', '.join('?' * width)})", 0
        whole = len(values) - len(values) % _ROWS_AT_ONCE
        for part, count in ((values[:whole], _ROWS_AT_ONCE), (values[whole:], 1)):
            steps = part.reshape(-1, count * width).tolist()
            changed += self.executemany(statement.format(", ".join([row] * count)), steps).rowcount
        return changed

    def fact(self, name: str) -> Any:
        return self.one("SELECT value FROM facts WHERE name = ?", name)

    def record(self, name: str, value: Any, combined: str = "excluded.value") -> None:
        self.execute(
            f"INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = {combined}",
            (name, value),
        )

    def tally(self, **counts: int) -> None:
        for name, count in counts.items():
            if count:
                self.record(name, count, "value + excluded.value")

    def advance(self, name: str, time: int | None) -> None:
        if time is not None and ((known := self.fact(name)) is None or time > known):
            self.record(name, time)


class Database:
    def __init__(self, path: str | os.PathLike[str], fill: Callable[[Session], None] | None = None) -> None:
        """With `fill`, it makes a new file, which has all that that writes or nothing."""
        self.path, self.name = Path(path).absolute(), repr(os.fspath(path))
        self._log = Path(f"{self.path.resolve()}-wal")
        self._idle: list[Session] = []
        weakref.finalize(self, _close, self._idle)
        _ALL.add(self)
        if fill is not None:
            self._create(fill)
        elif not self.path.is_file():
            raise InputError(
                f"There is no monitor at {self.name}.\n"
                "Make one with Monitor.create, or streameval monitor init."
            )
        with self._transaction("BEGIN") as session:
            version = self._version(session)
        if version < len(schema.STEPS):
            with self._transaction("BEGIN IMMEDIATE") as session:
                _migrate(session, self._version(session))

    def _create(self, fill: Callable[[Session], None]) -> None:
        taken = InputError(f"{self.name} exists already.\nOpen it, or choose another name.")
        # Only a new file is opened here: closing any handle of a file drops this process's locks on it.
        with suppress(FileExistsError):
            self.path.resolve().touch(exist_ok=False)
        try:
            with self._session() as session:
                if session.one("SELECT count(*) FROM sqlite_master"):
                    raise taken
                session.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
        except FormatError:
            raise taken from None
        with self._transaction("BEGIN IMMEDIATE") as session:
            if session.one("SELECT count(*) FROM sqlite_master"):
                raise taken
            session.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
            _migrate(session, 0)
            fill(session)

    def _version(self, session: Session) -> int:
        if session.one("PRAGMA application_id") != schema.APPLICATION_ID:
            raise self._foreign()
        if (version := int(session.one("PRAGMA user_version"))) > len(schema.STEPS):
            raise FormatError(
                f"{self.name} has version {version}, and this release reads up to {len(schema.STEPS)}.\n"
                "Upgrade streameval."
            )
        return version

    def reading(self) -> AbstractContextManager[Session]:
        """One snapshot. It waits for no writer."""
        return self._checked("BEGIN")

    def writing(self) -> AbstractContextManager[Session]:
        """All or nothing, and on disk when it ends."""
        return self._checked("BEGIN IMMEDIATE")

    @contextmanager
    def _checked(self, begin: str) -> Iterator[Session]:
        with self._transaction(begin) as session:
            self._version(session)  # A newer release may have migrated it since.
            before = session.total_changes
            yield session
            session.tally(commits=int(session.total_changes > before))

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        with self._session() as session:
            self._require_same_log(session)
            session.execute(begin)
            yield session
            session.execute("COMMIT")
            self._require_same_log(session)

    def _require_same_log(self, session: Session) -> None:
        """Raise if the session's write-ahead log was deleted, since what it writes there would be lost.

        Another process deletes the log when it believes that it is the last to close the file. It believes
        that wrongly once any code in this process has opened and closed the file without SQLite.
        """
        try:
            inode = self._log.stat().st_ino
        except FileNotFoundError:
            inode = None
        if session.log_inode not in (None, inode):
            _close_all()
            raise StoreError(
                f"{self.name} was deleted, or this process read it as a plain file, which drops SQLite's "
                "locks.\nTry again. To copy a monitor that is in use, run the .backup command of sqlite3."
            )
        session.log_inode = inode

    @contextmanager
    def _session(self) -> Iterator[Session]:
        session: Session | None = None
        try:
            with suppress(IndexError):
                session = self._idle.pop()
            if session is None:
                session = sqlite3.connect(
                    f"{self.path.as_uri()}?mode=rw",
                    timeout=PATIENCE,
                    factory=Session,
                    isolation_level=None,
                    check_same_thread=False,
                    uri=True,
                )
                session.executescript(_SETUP)
            yield session
            if len(self._idle) < _MOST_IDLE:
                kept: Session = session
                session = None
                self._idle.append(kept)
        except sqlite3.Error as error:
            raise self._explained(error) from error
        finally:
            if session is not None:
                session.rollback()
                session.close()

    def _foreign(self) -> FormatError:
        return FormatError(f"{self.name} is not a streameval monitor.\nCheck its name, or make a new one.")

    def _explained(self, error: sqlite3.Error) -> Error:
        code, kept = getattr(error, "sqlite_errorcode", 0) & 0xFF, "What was acknowledged is still there."
        if code == sqlite3.SQLITE_NOTADB:
            return self._foreign()
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return StoreError(
                f"{self.name} stayed locked for {PATIENCE:g} s.\n"
                "End whatever holds a transaction open on it, and try again."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return StoreError(
                f"The disk of {self.name} is full, or has failed ({error}).\n"
                f"Free some room, and try again. {kept}"
            )
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
            return StoreError(
                f"Cannot write {self.name} ({error}).\nThe file and its folder must be writable."
            )
        return self.damaged(error)

    def damaged(self, reason: object) -> FormatError:
        return FormatError(
            f"{self.name} is damaged ({reason}).\n"
            "Restore a backup, or make a new monitor and ingest the files again."
        )

    def shrink(self) -> None:
        """Gives the room of deleted rows back to the disk, unless new rows will soon need it."""
        with self._session() as session:
            if 2 * (free := session.one("PRAGMA freelist_count")) < session.one("PRAGMA page_count") - free:
                return
            for _ in range(0, free, _PAGES_AT_ONCE):
                session.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            session.executescript(
                "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE);"
                f"PRAGMA busy_timeout = {round(1000 * PATIENCE)}"
            )

    def close(self) -> None:
        _close(self._idle)


def _migrate(session: Session, version: int) -> None:
    for step in schema.STEPS[version:]:
        for statement in step.split(";"):
            session.execute(statement)
    session.execute(f"PRAGMA user_version = {len(schema.STEPS)}")


def _close(sessions: list[Session]) -> None:
    while True:
        try:
            sessions.pop().close()
        except IndexError:
            return


def _close_all() -> None:
    for database in list(_ALL):
        database.close()


if hasattr(os, "register_at_fork"):  # A connection that crosses a fork can corrupt the file.
    os.register_at_fork(before=_close_all)
