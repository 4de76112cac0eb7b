"""Chooses the kind of database from a path or a URL, and copies a monitor from one database to another."""

import os
import re

import numpy as np
import sqlalchemy as sa

from streameval.errors import InputError
from streameval.monitoring.store import schema
from streameval.monitoring.store.database import ROWS_PER_FETCH, Database, Session
from streameval.monitoring.store.sqlite import SQLiteDatabase

Location = str | os.PathLike[str]
_LARGE_ROWS_PER_FETCH = 16


def database_at(location: Location) -> Database:
    """Return the database at a path or a URL, without connecting to it."""
    # `Path` turns the two slashes of a URL into one.
    if not (url := re.match(r"([a-z]{2,})(\+\w+)?:/", text := os.fspath(location), re.IGNORECASE)):
        return SQLiteDatabase(location)
    if url[1].lower() not in ("postgres", "postgresql"):
        raise InputError(
            f"A monitor cannot be at a URL that begins with {url[0]}/.\n"
            "Pass the path of a SQLite file, or a URL that begins with postgresql://."
        )
    from streameval.monitoring.store.postgres import PostgresDatabase

    return PostgresDatabase(text)


def copy_monitor(source: Database, target: Database) -> None:
    """Copy one snapshot of a monitor, which may be in use, to a new one. A failure leaves none there."""

    def copy_tables(writer: Session) -> None:
        with source.reading() as reader:
            writer.facts = reader.facts
            for table in schema.metadata.sorted_tables:
                is_large = table in (schema.states, schema.row_hashes)
                for rows in reader.chunks(
                    sa.select(table), _LARGE_ROWS_PER_FETCH if is_large else ROWS_PER_FETCH
                ):
                    columns = (np.array(values, object) for values in zip(*rows, strict=True))
                    writer.insert_columns(table, dict(zip(table.c.keys(), columns, strict=True)))

    target.create(copy_tables)
