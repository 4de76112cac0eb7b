"""Transactions on a monitor's database. `sqlite.py` and `postgres.py` have the little that differs."""

import json
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

import sqlalchemy as sa

from streameval._types import Array
from streameval.errors import Error, FormatError, InputError
from streameval.inputs import times
from streameval.monitoring.store import forks, join, schema

LOCK_TIMEOUT_SECONDS = 60.0
ROWS_PER_FETCH = 1 << 16
# The values to insert, by column. An integer stands for the same value in every row.
ColumnValues: TypeAlias = Mapping[str, Array | int]
_READ_FACTS = sa.select(*schema.monitor.c["version", "facts"])
_LOCK_AND_READ_FACTS = _READ_FACTS.with_for_update()
_WRITE_FACTS = schema.monitor.update()
VIEWS = {"scored_rows": join.scored_rows, "incident_history": schema.incident_history}


class Session:
    """One transaction.

    Attributes:
        facts: The monitor's counters and other single values. A writer's changes to them are committed.
    """

    def __init__(self, database: "Database", connection: sa.Connection) -> None:
        self.database, self.connection = database, connection
        self.facts: dict[str, Any] = {}

    def execute(self, statement: sa.Executable, parameters: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, parameters)

    def rows(self, query: sa.Executable) -> Sequence[Any]:
        return self.execute(query).all()

    def column(self, query: sa.Executable) -> Sequence[Any]:
        """Return the first value of each of a query's rows."""
        return self.execute(query).scalars().all()

    def scalar(self, query: sa.Executable) -> Any:
        """Return the first value of a query's first row, or None if it has no rows."""
        return self.execute(query).scalar()

    def count(self, table: sa.FromClause, *conditions: join.Expression) -> int:
        return int(self.scalar(sa.select(sa.func.count()).select_from(table).where(*conditions)))

    def chunks(self, query: sa.Select[Any], size: int = ROWS_PER_FETCH) -> Iterator[Sequence[Any]]:
        """Yield a query's rows `size` at a time, so that memory does not grow with their number."""
        with self.execute(query.execution_options(yield_per=size)) as result:
            yield from result.partitions(size)

    def insert_columns(self, table: sa.Table, columns: ColumnValues) -> None:
        """Insert many rows, in the way that this database is fastest at."""
        if next(len(values) for values in columns.values() if not isinstance(values, int)):
            self.database.bulk_load(self.connection, table, columns)

    def is_in(self, column: join.Expression, values: Sequence[Any]) -> join.Expression:
        """Return the condition that an indexed column has one of any number of texts or integers."""
        return self.database.is_in(column, json.dumps(values))

    def table_of(self, values: Sequence[str | int]) -> sa.TableValuedAlias:
        """Return a table to join with, whose column `value` has these values. Integers need a cast."""
        return self.database.table_of(json.dumps(values))

    def increment(self, **counts: int) -> None:
        """Add to the facts that are counters."""
        for name, count in counts.items():
            self.facts[name] = self.facts.get(name, 0) + count

    def record_deletion(self, *, is_correction: bool = True) -> None:
        """Record that rows have just been removed, so that what was learned from them is checked again.

        It is no correction if the panes that keep their rows have the same results as before.
        """
        self.facts["last_deletion"] = self.take_ticks()
        if is_correction:
            self.facts["last_correction"] = self.facts["last_deletion"]

    def take_ticks(self, count: int = 1) -> int:
        """Return the first of `count` ticks, near the present, that are later than any returned before."""
        first: int = max(times.ticks_ago(0), self.facts.get("clock", 0) + 1)
        self.facts["clock"] = first + count - 1
        return first


class Database(ABC):
    """A monitor's database, with a pool of connections. It restates the driver's errors for the user.

    Attributes:
        location: The path or URL that opens it from any process. It may hold a password.
        name: How messages refer to it.
        title: How pages refer to it.
        short_location: How a command that a page shows refers to it, from any folder and with no password.
    """

    location: str
    name: str
    title: str
    short_location: str
    driver_error: type[Exception]

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        weakref.finalize(self, engine.dispose)
        forks.close_before_forks(engine)

    @abstractmethod
    def begin(self, connection: sa.Connection, *, is_writer: bool) -> None:
        """Begin a transaction. A reader's must see one snapshot, and wait for no writer."""

    def check_commit(self, connection: sa.Connection) -> None:  # noqa: B027
        """Raise if what was just committed may not last."""

    @abstractmethod
    def bulk_load(self, connection: sa.Connection, table: sa.Table, columns: ColumnValues) -> None:
        """Insert one or more rows, given as columns."""

    @abstractmethod
    def is_in(self, column: join.Expression, json_list: str) -> join.Expression:
        """Return the condition that a column's value is in a JSON list, in a form that uses an index."""

    @abstractmethod
    def table_of(self, json_list: str) -> sa.TableValuedAlias:
        """Return a table whose column `value` has the items of a JSON list."""

    @abstractmethod
    def translate_error(self, error: Exception) -> Error:
        """Return our error for one of the driver's."""

    @abstractmethod
    def open(self) -> None:
        """Raise unless there is a monitor here, and migrate it if it is of an older version."""

    @abstractmethod
    def creating(self) -> AbstractContextManager[Session]:
        """Begin the transaction that makes a new monitor, or raise if something is in its way."""

    def vacuum(self) -> None:  # noqa: B027
        """Give the space of deleted rows back to the disk, if the database does not do so by itself."""

    def create(self, initialize: Callable[[Session], None]) -> None:
        """Make the tables, and call `initialize` to fill them, all in one transaction."""
        with self.creating() as session:
            create_tables(session)
            initialize(session)
            write_facts(session)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Run a transaction that reads one snapshot, and waits for no writer."""
        with self.transaction(is_writer=False) as session:
            self._read_facts(session, _READ_FACTS)
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Run a transaction that holds the one write lock. Its changes are on disk when it ends."""
        with self.transaction(is_writer=True) as session:
            self._read_facts(session, _LOCK_AND_READ_FACTS)
            facts_before = dict(session.facts)
            yield session
            if session.facts != facts_before:
                write_facts(session)

    def _read_facts(self, session: Session, query: sa.Executable) -> None:
        try:
            ((version, facts),) = session.rows(query)
            self.require_known_version(version)  # A newer release may have migrated it since it was opened.
            session.facts = json.loads(facts)
        except ValueError as error:
            raise self.damaged_error("its settings cannot be read") from error

    @contextmanager
    def transaction(self, *, is_writer: bool) -> Iterator[Session]:
        """Run a transaction that assumes no tables. After any error it is rolled back."""
        with self.connection() as connection:
            self.begin(connection, is_writer=is_writer)
            yield Session(self, connection)
            connection.commit()
            self.check_commit(connection)

    @contextmanager
    def connection(self) -> Iterator[sa.Connection]:
        """Lend a connection from the pool, or a new one."""
        try:
            with forks.holding_off_forks(), self._engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, self.driver_error) as error:
            # The driver's traceback is left out, since it could show a password or a whole batch.
            raise self.translate_error(getattr(error, "orig", error)) from None

    def close(self) -> None:
        """Close the idle connections. A later transaction opens a new one."""
        self._engine.pool.dispose()

    def require_known_version(self, version: int) -> None:
        if version > schema.VERSION:
            raise FormatError(
                f"{self.name} has version {version}, and this release reads up to {schema.VERSION}.\n"
                "Upgrade streameval."
            )

    def absent_error(self) -> InputError:
        return InputError(
            f"There is no monitor at {self.name}.\nMake one with Monitor.create, or streameval monitor init."
        )

    def damaged_error(self, reason: object) -> FormatError:
        return FormatError(
            f"{self.name} is damaged ({reason}).\n"
            "Restore a backup, or make a new monitor and ingest the files again."
        )


def create_tables(session: Session) -> None:
    """Create the empty tables, and the views."""
    connection = session.connection
    schema.metadata.create_all(connection, checkfirst=False)
    for name, select in VIEWS.items():
        query = select().compile(connection, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {query}")


def write_facts(session: Session) -> None:
    session.execute(_WRITE_FACTS, {"facts": json.dumps(session.facts)})
