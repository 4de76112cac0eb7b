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

LOCK_TIMEOUT_SECONDS = 60.0
_MAX_IDLE_SESSIONS = 4
_PAGES_PER_VACUUM = 4096  # Other writers can take the lock between two steps.
_ROWS_PER_INSERT = 100  # This takes half the time of one statement for each row.
_DATABASES: "weakref.WeakSet[Database]" = weakref.WeakSet()
# The temporary table holds a batch of labels, so that it can be joined with the predictions.
_SESSION_SETUP = """
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -65536;
    PRAGMA journal_size_limit = 268435456; PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE batch (id TEXT, time INTEGER, label)
"""


class Session(sqlite3.Connection):
    """A connection to a monitor's file. A *fact* is a named value in the table `facts`."""

    log_inode: int | None = None  # The write-ahead log that this connection has open.

    def scalar(self, query: str, *parameters: object) -> Any:
        """Return the first column of a query's first row, or None if it has no rows."""
        rows = self.execute(query, parameters).fetchall()
        return rows[0][0] if rows else None

    def insert_columns(self, statement: str, columns: Sequence[Array]) -> int:
        """Run an INSERT that has `{}` in place of its values, and return the number of rows changed."""
        width = len(columns)
        values = np.empty((len(columns[0]), width), object)
        for index, column in enumerate(columns):
            values[:, index] = column
        placeholders, changed = f"({', '.join('?' * width)})", 0
        split = len(values) - len(values) % _ROWS_PER_INSERT
        for part, row_count in ((values[:split], _ROWS_PER_INSERT), (values[split:], 1)):
            sql = statement.format(", ".join([placeholders] * row_count))
            changed += self.executemany(sql, part.reshape(-1, row_count * width).tolist()).rowcount
        return changed

    def get_fact(self, name: str) -> Any:
        """Return the value of a fact, or None if it was never set."""
        return self.scalar("SELECT value FROM facts WHERE name = ?", name)

    def set_fact(self, name: str, value: object, on_conflict: str = "excluded.value") -> None:
        """Store a fact. `on_conflict` is the SQL for its new value, if it exists already."""
        self.execute(
            f"INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = {on_conflict}",
            (name, value),
        )

    def increment(self, **counts: int) -> None:
        """Add to the facts that are counters."""
        for name, count in counts.items():
            if count:
                self.set_fact(name, count, on_conflict="value + excluded.value")

    def advance_time(self, name: str, tick: int | None) -> None:
        """Move a fact that holds a time forward to `tick`, but never back."""
        if tick is not None and ((stored := self.get_fact(name)) is None or tick > stored):
            self.set_fact(name, tick)


class Database:
    """A monitor's SQLite file, with a pool of connections. It restates SQLite's errors for the user."""

    def __init__(
        self, path: str | os.PathLike[str], initialize: Callable[[Session], None] | None = None
    ) -> None:
        """Open a file and migrate it. With `initialize`, create it and call that in its first transaction."""
        self.path, self.name = Path(path).absolute(), repr(os.fspath(path))
        self._log_path = Path(f"{self.path.resolve()}-wal")
        self._idle_sessions: list[Session] = []
        weakref.finalize(self, _close_sessions, self._idle_sessions)
        _DATABASES.add(self)
        if initialize is not None:
            self._create(initialize)
        elif not self.path.is_file():
            raise InputError(
                f"There is no monitor at {self.name}.\n"
                "Make one with Monitor.create, or streameval monitor init."
            )
        with self._transaction("BEGIN") as session:
            version = self._schema_version(session)
        if version < len(schema.STEPS):
            with self._transaction("BEGIN IMMEDIATE") as session:
                _migrate(session, self._schema_version(session))

    def _create(self, initialize: Callable[[Session], None]) -> None:
        exists_error = InputError(f"{self.name} exists already.\nOpen it, or choose another name.")
        # Only a new file is opened here: closing any handle of a file drops this process's locks on it.
        with suppress(FileExistsError):
            self.path.resolve().touch(exist_ok=False)
        try:
            with self._session() as session:
                if session.scalar("SELECT count(*) FROM sqlite_master"):
                    raise exists_error
                session.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
        except FormatError:
            raise exists_error from None
        with self._transaction("BEGIN IMMEDIATE") as session:
            if session.scalar("SELECT count(*) FROM sqlite_master"):  # Another process was faster.
                raise exists_error
            session.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
            _migrate(session, 0)
            initialize(session)

    def _schema_version(self, session: Session) -> int:
        """Return the file's version, or raise if it is not a monitor that this release can read."""
        if session.scalar("PRAGMA application_id") != schema.APPLICATION_ID:
            raise self._not_a_monitor_error()
        if (version := int(session.scalar("PRAGMA user_version"))) > len(schema.STEPS):
            raise FormatError(
                f"{self.name} has version {version}, and this release reads up to {len(schema.STEPS)}.\n"
                "Upgrade streameval."
            )
        return version

    def reading(self) -> AbstractContextManager[Session]:
        """Begin a transaction that reads one snapshot of the file, and waits for no writer."""
        return self._monitor_transaction("BEGIN")

    def writing(self) -> AbstractContextManager[Session]:
        """Begin a transaction that holds the write lock. Its changes are on disk when it ends."""
        return self._monitor_transaction("BEGIN IMMEDIATE")

    @contextmanager
    def _monitor_transaction(self, begin: str) -> Iterator[Session]:
        """Run a transaction that checks the version first, and counts as a commit if it changes any row."""
        with self._transaction(begin) as session:
            self._schema_version(session)  # A newer release may have migrated the file since it was opened.
            changes_before = session.total_changes
            yield session
            if session.total_changes > changes_before:
                session.increment(commits=1)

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
            inode = self._log_path.stat().st_ino
        except FileNotFoundError:
            inode = None
        if session.log_inode not in (None, inode):
            _close_all_databases()
            raise StoreError(
                f"{self.name} was deleted, or this process read it as a plain file, which drops SQLite's "
                "locks.\nTry again. To copy a monitor that is in use, run the .backup command of sqlite3."
            )
        session.log_inode = inode

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """Lend a connection from the pool, or a new one. After any error, roll it back and close it."""
        session: Session | None = None
        try:
            with suppress(IndexError):
                session = self._idle_sessions.pop()
            if session is None:
                session = sqlite3.connect(
                    f"{self.path.as_uri()}?mode=rw",
                    timeout=LOCK_TIMEOUT_SECONDS,
                    factory=Session,
                    isolation_level=None,
                    check_same_thread=False,
                    uri=True,
                )
                session.executescript(_SESSION_SETUP)
            yield session
            if len(self._idle_sessions) < _MAX_IDLE_SESSIONS:
                idle: Session = session
                session = None  # First, so that an interrupt cannot close a session that is in the pool.
                self._idle_sessions.append(idle)
        except sqlite3.Error as error:
            raise self._translate_error(error) from error
        finally:
            if session is not None:
                session.rollback()
                session.close()

    def _not_a_monitor_error(self) -> FormatError:
        return FormatError(f"{self.name} is not a streameval monitor.\nCheck its name, or make a new one.")

    def _translate_error(self, error: sqlite3.Error) -> Error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The low byte is the primary result code.
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_monitor_error()
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return StoreError(
                f"{self.name} stayed locked for {LOCK_TIMEOUT_SECONDS:g} s.\n"
                "End whatever holds a transaction open on it, and try again."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return StoreError(
                f"The disk of {self.name} is full, or has failed ({error}).\n"
                "Free some room, and try again. What was acknowledged is still there."
            )
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
            return StoreError(
                f"Cannot write {self.name} ({error}).\nThe file and its folder must be writable."
            )
        return self.damaged_error(error)

    def damaged_error(self, reason: object) -> FormatError:
        return FormatError(
            f"{self.name} is damaged ({reason}).\n"
            "Restore a backup, or make a new monitor and ingest the files again."
        )

    def vacuum(self) -> None:
        """Give the space of deleted rows back to the disk, once it is a third of the file."""
        with self._session() as session:
            free_pages = session.scalar("PRAGMA freelist_count")
            if 3 * free_pages < session.scalar("PRAGMA page_count"):
                return  # New rows will soon need that much.
            for _ in range(0, free_pages, _PAGES_PER_VACUUM):
                session.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")
            # Truncate the log too, unless that would mean waiting for a reader.
            session.executescript(
                "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE);"
                f"PRAGMA busy_timeout = {round(1000 * LOCK_TIMEOUT_SECONDS)}"
            )

    def close(self) -> None:
        """Close the idle connections. A later transaction opens a new one."""
        _close_sessions(self._idle_sessions)


def _migrate(session: Session, from_version: int) -> None:
    for step in schema.STEPS[from_version:]:
        for statement in step.split(";"):  # `executescript` would commit the transaction.
            session.execute(statement)
    session.execute(f"PRAGMA user_version = {len(schema.STEPS)}")


def _close_sessions(sessions: list[Session]) -> None:
    with suppress(IndexError):  # Another thread may take the last one at any time.
        while True:
            sessions.pop().close()


def _close_all_databases() -> None:
    for database in list(_DATABASES):
        database.close()


if hasattr(os, "register_at_fork"):  # A connection that crosses a fork can corrupt the file.
    os.register_at_fork(before=_close_all_databases)
