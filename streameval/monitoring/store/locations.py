"""Chooses the kind of database from a path or a URL, and copies a monitor from one database to another."""

import os
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import sqlalchemy as sa

from streameval._passwords import hide_passwords
from streameval.errors import InputError
from streameval.monitoring.store import schema
from streameval.monitoring.store.database import ROWS_PER_FETCH, Database, Session
from streameval.monitoring.store.sqlite import SQLiteDatabase

Location = str | os.PathLike[str]
_Chunk = tuple[sa.Table, Sequence[Any]]
_LARGE_ROWS_PER_FETCH = 16
# `Path` turns the two slashes of a URL into one. A single letter is a drive of Windows.
_URL_START = re.compile(r"^[\w+]{2,}:/|\w\w://|^[^/\\]*:[^/\\]*@")


def database_at(location: Location) -> Database:
    """Return the database at a path or a URL, without connecting to it."""
    text = os.fspath(location)
    if re.match(r"postgres(ql)?(\+\w+)?://", text, re.IGNORECASE):
        from streameval.monitoring.store.postgres import PostgresDatabase

        return PostgresDatabase(text)
    # As the name of a file, a mistyped URL would put its password in messages and on the disk.
    if _URL_START.search(text) or hide_passwords(text) != text:
        raise InputError(
            "The monitor's location looks like a URL or holds a password, and is not a PostgreSQL URL.\n"
            "Pass the path of a SQLite file, or a string that begins with postgresql://."
        )
    return SQLiteDatabase(location)


def copy_monitor(source: Database, target: Database) -> None:
    """Copy one snapshot of a monitor, which may be in use, to a new one. A failure leaves none there."""

    def copy_tables(writer: Session) -> None:
        with closing(_read_tables(source, writer.facts)) as chunks:
            for table, rows in chunks:
                columns = (np.array(values, object) for values in zip(*rows, strict=True))
                writer.insert_columns(table, dict(zip(table.c.keys(), columns, strict=True)))

    target.create(copy_tables)


def _read_tables(source: Database, facts: dict[str, Any]) -> Generator[_Chunk, None, None]:
    """Yield all the rows of one snapshot in chunks, and add its facts to `facts`.

    As a generator, it keeps the target's errors out of the source's transaction, which would claim them.
    """
    with source.reading() as reader:
        facts.update(reader.facts)
        for table in schema.metadata.sorted_tables:
            is_large = table in (schema.states, schema.joined_rows, schema.row_hashes)
            size = _LARGE_ROWS_PER_FETCH if is_large else ROWS_PER_FETCH
            for rows in reader.chunks(sa.select(table), size):
                yield table, rows
