"""A monitor in one SQLite file, which any number of threads and processes on one machine may share."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from streameval.errors import Error, FormatError, InputError, StoreError
from streameval.monitoring.store import database, forks, migration, schema
from streameval.monitoring.store.database import ColumnValues, Database, Session
from streameval.monitoring.store.join import Expression

_APPLICATION_ID = int.from_bytes(b"sEvl")  # In the file's header, it marks the file as a monitor.
_OLDEST_SQLITE = (3, 32)
_PAGES_PER_VACUUM = 4096  # Other writers can take the lock between two steps.
_ROWS_PER_INSERT = 2000, 50, 1  # A statement of many rows takes half the time, and seldom needs the GIL.
_CONNECTION_SETUP = """
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -65536;
    PRAGMA journal_size_limit = 268435456; PRAGMA wal_autocheckpoint = 50000; PRAGMA temp_store = MEMORY
"""


class SQLiteDatabase(Database):
    driver_error = sqlite3.Error

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and a monitor needs 3.32 or later.\n"
                "Install a newer Python or SQLite, or use PostgreSQL."
            )
        self.path = Path(path).absolute()
        self.location = self.short_location = str(self.path)
        self.title = self.path.name
        self.name = repr(os.fspath(path))
        self._log_path = Path(f"{self.path.resolve()}-wal")
        connect = partial(_connect, self.path)
        super().__init__(
            sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, max_overflow=-1)
        )

    def open(self) -> None:
        if not os.path.isfile(self.path):  # noqa: PTH113  pathlib raises on a name that is too long.
            raise self.absent_error()
        with self.transaction(is_writer=False) as session:
            version = self._version(session)
        self._require_write_ahead_log()
        if version < schema.VERSION:
            with self.transaction(is_writer=True) as session:
                if self._version(session) < schema.VERSION:  # Another process may have been faster.
                    migration.migrate_from_version_1(session)
                    _pragma(session, f"user_version = {schema.VERSION}")
            self.vacuum()

    def _version(self, session: Session) -> int:
        """Return the file's version, or raise if it is not a monitor that this release can read."""
        if _pragma(session, "application_id") != _APPLICATION_ID:
            raise self._not_a_monitor_error()
        self.require_known_version(version := _pragma(session, "user_version"))
        return version

    @contextmanager
    def creating(self) -> Iterator[Session]:
        exists_error = InputError(f"{self.name} exists already.\nOpen it, or choose another name.")
        # Only a new file is opened here: closing any handle of a file drops this process's locks on it.
        with suppress(FileExistsError):
            self.path.resolve().touch(exist_ok=False)
        try:
            with self.connection() as connection:
                if connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
                    raise exists_error
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
        except FormatError:
            raise exists_error from None
        self._require_write_ahead_log()
        with self.transaction(is_writer=True) as session:
            if session.count(sa.table("sqlite_master")):  # Another process was faster.
                raise exists_error
            _pragma(session, f"application_id = {_APPLICATION_ID}")
            _pragma(session, f"user_version = {schema.VERSION}")
            yield session

    def _require_write_ahead_log(self) -> None:
        """Turn the log on, without which readers and writers would block each other, or raise."""
        with self.connection() as connection:
            if connection.exec_driver_sql("PRAGMA journal_mode = WAL").scalar() != "wal":
                raise StoreError(
                    f"The file system of {self.name} does not support SQLite's write-ahead log.\n"
                    "Put the monitor on a local disk, or use PostgreSQL."
                )

    def begin(self, connection: sa.Connection, *, is_writer: bool) -> None:
        self.check_commit(connection)
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writer else "BEGIN")

    def check_commit(self, connection: sa.Connection) -> None:
        """Raise if the connection's write-ahead log was deleted, since what it writes there would be lost.

        Another process deletes the log when it believes that it is the last to close the file. It believes
        that wrongly once any code in this process has opened and closed the file without SQLite.
        """
        inodes = {path: _inode(path) for path in (self.path, self._log_path)}
        known = connection.info.get("inodes", {})
        if any(known.get(path) not in (None, inode) for path, inode in inodes.items()):
            # A log that is left behind would be applied to the file that has taken this one's place.
            with suppress(sqlite3.Error):
                if known[self.path] != inodes[self.path] and known[self._log_path] == inodes[self._log_path]:
                    _driver(connection).execute("PRAGMA wal_checkpoint(TRUNCATE)")
            connection.invalidate()
            forks.close_idle_connections()
            raise StoreError(
                f"{self.name} was deleted or replaced, or this process read it as a plain file, which drops "
                "SQLite's locks.\nTry again. To copy a monitor that is in use, run streameval monitor copy."
            )
        connection.info["inodes"] = inodes

    def bulk_load(self, connection: sa.Connection, table: sa.Table, columns: ColumnValues) -> None:
        arrays = [values for values in columns.values() if not isinstance(values, int)]
        cells = np.empty((len(arrays[0]), len(arrays)), object)
        for index, values in enumerate(arrays):
            cells[:, index] = values
        row = ", ".join(str(values) if isinstance(values, int) else "?" for values in columns.values())
        for row_count in _ROWS_PER_INSERT:
            part, cells = np.split(cells, [len(cells) - len(cells) % row_count])
            rows = ", ".join([f"({row})"] * row_count)
            # With OR FAIL, SQLite keeps no journal of each statement. An error undoes the whole transaction.
            statement = f"INSERT OR FAIL INTO {table.name} ({', '.join(columns)}) VALUES {rows}"
            if len(part):
                _driver(connection).executemany(statement, part.reshape(-1, row_count * len(arrays)).tolist())

    def is_in(self, column: Expression, json_list: str) -> Expression:
        return column.in_(sa.select(self.table_of(json_list).c.value))

    def table_of(self, json_list: str) -> sa.TableValuedAlias:
        return sa.func.json_each(json_list).table_valued("value")

    def translate_error(self, error: Exception) -> Error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The low byte is the primary result code.
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_monitor_error()
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return StoreError(
                f"{self.name} stayed locked for {database.LOCK_TIMEOUT_SECONDS:g} s.\n"
                "End whatever holds a transaction open on it, and try again."
            )
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return StoreError(
                f"The disk of {self.name} is full, is not a local one, or has failed ({error}).\n"
                "Free some room, and try again. What was acknowledged is still there."
            )
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
            return StoreError(
                f"Cannot write {self.name} ({error}).\nThe file and its folder must be writable, "
                "and on a local disk that supports SQLite's write-ahead log."
            )
        return self.damaged_error(error)

    def _not_a_monitor_error(self) -> FormatError:
        return FormatError(f"{self.name} is not a streameval monitor.\nCheck its name, or make a new one.")

    def vacuum(self) -> None:
        with self.connection() as connection:
            driver = _driver(connection)
            ((free_pages, pages),) = driver.execute("SELECT * FROM pragma_freelist_count, pragma_page_count")
            if 3 * free_pages < pages:
                return  # New rows will soon need that much.
            for _ in range(0, free_pages, _PAGES_PER_VACUUM):
                driver.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")
            # Truncate the log too, unless that would mean waiting for a reader.
            driver.executescript(
                "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE);"
                f"PRAGMA busy_timeout = {round(1000 * database.LOCK_TIMEOUT_SECONDS)}"
            )


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        timeout=database.LOCK_TIMEOUT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    try:
        connection.executescript(_CONNECTION_SETUP)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


def _pragma(session: Session, text: str) -> int:
    """Run a pragma, and return the number that it gives, if any."""
    result = session.connection.exec_driver_sql(f"PRAGMA {text}")
    return int(result.scalar_one()) if result.returns_rows else 0
