"""A monitor in a PostgreSQL database, which writers and replicas on many machines may share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any

import sqlalchemy as sa

from streameval._extras import needs_extra
from streameval._passwords import hide_passwords
from streameval._text import join_with_and, printable
from streameval.errors import Error, InputError, StoreError
from streameval.monitoring.store import database, schema
from streameval.monitoring.store.database import ColumnValues, Database, Session
from streameval.monitoring.store.join import Expression

with needs_extra("postgres"):
    import psycopg

_CREATION_LOCK = int.from_bytes(b"sEvl")  # The key of an advisory lock.
# A peer that vanishes is noticed within a minute, so that it blocks neither this process nor the write lock.
_CLIENT_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "60000",
    "client_encoding": "utf8",
}
# Every query has an index to use, and the planner's statistics lag behind a bulk load.
_CONNECTION_SETUP = """
    SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SET extra_float_digits = 3; SET lock_timeout = {milliseconds};
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_COPY_TYPES = {sa.BigInteger: "int8", sa.Integer: "int4", sa.Double: "float8", sa.Text: "text"}
_COPY_TYPES |= {sa.LargeBinary: "bytea", sa.Boolean: "bool"}


class PostgresDatabase(Database):
    driver_error = psycopg.Error

    def __init__(self, location: str) -> None:
        try:
            url = sa.make_url(location).set(drivername="postgresql+psycopg")
            # Where an @ is ambiguous, part of a password could be taken for a name, which messages show.
            if re.search(rb"@.*@|\?.*=.*@", location.encode(), re.DOTALL) or "%00" in location:
                raise ValueError
            url = url.set(query={**_CLIENT_DEFAULTS, **url.query})
            # A prepared statement would keep the plan that suited the tables while they were empty.
            arguments = {"prepare_threshold": None}
            engine = sa.create_engine(url, max_overflow=-1, pool_pre_ping=True, connect_args=arguments)
        except (sa.exc.ArgumentError, ValueError):
            raise InputError(
                "The monitor's URL cannot be read. In a name or password, @ must be %40 and ? must be %3F.\n"
                "Write it as postgresql://user:password@host:5432/database."
            ) from None
        self.location = location
        self.title = url.database or "PostgreSQL"
        public = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        self.name = repr(public.render_as_string())
        given = sa.make_url(location).query
        shown = {
            name: given[name] for name in given if not re.search("password|secret|_key", name, re.IGNORECASE)
        }
        self.short_location = public.set(query=shown).render_as_string()
        sa.event.listen(engine, "connect", _set_up_connection)
        super().__init__(engine)

    def open(self) -> None:
        with self.transaction(is_writer=False) as session:
            if not _tables_in(session) >= {schema.monitor.name, schema.panes.name}:
                raise self.absent_error()

    @contextmanager
    def creating(self) -> Iterator[Session]:
        with self.transaction(is_writer=True) as session:
            session.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
            taken = _tables_in(session) & {*schema.metadata.tables, *database.VIEWS}
            if taken >= {schema.monitor.name, schema.panes.name}:
                raise InputError(f"{self.name} exists already.\nOpen it, or choose another database.")
            if taken:
                raise InputError(
                    f"{self.name} has tables that the monitor would need: {join_with_and(sorted(taken))}.\n"
                    "Give the monitor a database or a schema of its own."
                )
            yield session

    def begin(self, connection: sa.Connection, *, is_writer: bool) -> None:
        # A writer must see what the last holder of the lock committed while it waited.
        mode = "READ COMMITTED" if is_writer else "REPEATABLE READ, READ ONLY"
        connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {mode}")

    def bulk_load(self, connection: sa.Connection, table: sa.Table, columns: ColumnValues) -> None:
        lists = [
            repeat(values) if isinstance(values, int) else values.tolist() for values in columns.values()
        ]
        driver = connection.connection.driver_connection
        assert isinstance(driver, psycopg.Connection)
        statement = f"COPY {table.name} ({', '.join(columns)}) FROM STDIN (FORMAT BINARY)"
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types([_COPY_TYPES[type(table.c[name].type)] for name in columns])
            for row in zip(*lists, strict=False):
                copy.write_row(row)

    def is_in(self, column: Expression, json_list: str) -> Expression:
        value = self.table_of(json_list).c.value
        values = sa.select(value if isinstance(column.type, sa.Text) else sa.cast(value, sa.BigInteger))
        return column == sa.any_(sa.func.array(values.scalar_subquery()))

    def table_of(self, json_list: str) -> sa.TableValuedAlias:
        return sa.func.json_array_elements_text(sa.cast(sa.literal(json_list), sa.JSON)).table_valued("value")

    def translate_error(self, error: Exception) -> Error:
        reason = printable(hide_passwords(str(error).strip().partition("\n")[0]))
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return StoreError(
                f"{self.name} stayed locked for {database.LOCK_TIMEOUT_SECONDS:g} s.\n"
                "End whatever holds a transaction open on it, and try again."
            )
        if isinstance(error, psycopg.errors.DiskFull):
            return StoreError(
                f"The disk of {self.name} is full ({reason}).\n"
                "Free some room, and try again. What was acknowledged is still there."
            )
        if isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn):
            return self.damaged_error(reason)
        return StoreError(
            f"Cannot use {self.name} ({reason}).\nCheck that the server runs, that the database exists and "
            "that this user may write to it. What was acknowledged is still there, so send the rest again."
        )


def _set_up_connection(connection: Any, record: object) -> None:
    connection.execute(_CONNECTION_SETUP.format(milliseconds=round(1000 * database.LOCK_TIMEOUT_SECONDS)))
    connection.commit()


def _tables_in(session: Session) -> set[str]:
    inspector = sa.inspect(session.connection)
    return {*inspector.get_table_names(), *inspector.get_view_names()}
