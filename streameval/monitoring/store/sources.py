"""The sources of rows: files, which are known by their rows whatever their names, and named states."""

import os
import re
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from streameval._text import escape_surrogates, join_with_and, pluralize, show
from streameval.errors import InputError
from streameval.inputs import times
from streameval.monitoring.store import removal
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import (
    finished_files,
    labels,
    predictions,
    row_hashes,
    set_apart,
    sources,
    states,
)

# The kind of a file that version 1 of the database read, and kept no rows or hashes of.
UNHASHED = "unhashed"
_MAX_SOURCES_IN_MESSAGE = 8


class FilePrefix(NamedTuple):
    """The rows that have been committed from one file, as an entry of the table `sources`."""

    source: int | None  # None until the first commit.
    name: str
    kind: str
    first_row_digest: bytes
    opening_digest: bytes | None  # Of the first few dozen rows, if there are that many.
    row_count: int
    digest: bytes  # Of all `row_count` rows.
    is_deleted: bool = False


class ConcurrentChangeError(Exception):
    """The file or the monitor's record of it has changed meanwhile, so its ingest must start again."""


def new_source(session: Session, **values: Any) -> int:
    """Record a source, and return its number, which no source has had before."""
    last = max(
        session.facts.get("last_source", 0), session.scalar(sa.select(sa.func.max(sources.c.source))) or 0
    )
    number = session.facts["last_source"] = last + 1
    session.execute(sources.insert(), values | {"source": number, "arrived": session.take_ticks()})
    return int(number)


def prefixes_starting_with(session: Session, first_row_digest: bytes) -> list[FilePrefix]:
    query = sa.select(*sources.c[FilePrefix._fields]).where(sources.c.first_row_digest == first_row_digest)
    return [*map(FilePrefix._make, session.rows(query.order_by(sources.c.source)))]


def record_prefix(session: Session, prefix: FilePrefix, model: int | None) -> int:
    """Record that a file's first rows are committed, and return its source. A file keeps its first name."""
    if prefix.source is None:
        return new_source(session, **prefix._asdict(), model=model)
    grown = {name: getattr(prefix, name) for name in ("opening_digest", "row_count", "digest")}
    session.execute(sources.update().where(sources.c.source == prefix.source).values(grown))
    return prefix.source


def file_name(path: str | os.PathLike[str]) -> str:
    """Return the name under which a file is a source."""
    return escape_surrogates(os.path.abspath(path))  # noqa: PTH100  Unlike pathlib's, it resolves "..".


def file_outcomes(session: Session, digest: bytes, name: str) -> set[Literal["read", "deleted"]]:
    """Return what became of the files with these bytes that were read to the end, under this name or any."""
    query = (
        sa.select(sources.c.is_deleted)
        .select_from(finished_files.outerjoin(sources, sources.c.source == finished_files.c.source))
        .where(finished_files.c.digest == digest, finished_files.c.name.in_(["", name]))
    )
    return {"deleted" if is_deleted else "read" for is_deleted in session.column(query)}


def finish_file(session: Session, digest: bytes, name: str, source: int | None) -> None:
    """Record that a file was read to its end. The name "" stands for any name."""
    session.execute(
        finished_files.delete().where(finished_files.c.digest == digest, finished_files.c.name == name)
    )
    session.execute(finished_files.insert(), {"digest": digest, "name": name, "source": source})


def delete_source(session: Session, layout: Layout, name: str, model: int | None) -> dict[str, int]:
    """Delete the rows that a file or a named state brought, and count the predictions and labels."""
    counts = {"predictions": 0, "labels": 0}
    for source in _sources_named(session, name, model):
        if source.is_compacted:
            raise _compacted_error(name)
        session.execute(set_apart.delete().where(set_apart.c.source == source.source))
        if source.kind == "state":
            counts["predictions"] += delete_state_source(session, layout, source.source)
            continue
        if source.kind == "labels":
            counts["labels"] += removal.delete_labels(session, labels.c.source == source.source)
        else:
            session.execute(row_hashes.delete().where(row_hashes.c.source == source.source))
            counts["predictions"] += removal.delete_predictions(
                session, layout, predictions.c.source == source.source
            )
        mark_deleted(session, sources.c.source == source.source)
    return counts


def mark_deleted(session: Session, condition: sa.ColumnElement[bool]) -> None:
    """Record that the rows of some files are gone. Their entries stay, so that they are not read again."""
    session.execute(sources.update().where(condition).values(is_deleted=True))


def delete_state_source(session: Session, layout: Layout, source: int) -> int:
    """Delete a named state and free its name. Return the number of its rows."""
    session.execute(sources.delete().where(sources.c.source == source))
    return removal.delete_added_states(session, layout, states.c.source == source)


def _sources_named(session: Session, name: str, model: int | None) -> list[Any]:
    """Return what one file or state brought, given its name, or "name#number" if several have that name."""
    query = sa.select(sources).where(~sources.c.is_deleted).order_by(sources.c.source)
    if model is not None:
        query = query.where(sources.c.model == model)

    def named(text: str) -> list[Any]:
        return list(session.rows(query.where(sources.c.name.in_([text, file_name(text)]))))

    found = named(name)
    if not found and session.count(sources, sources.c.kind == UNHASHED, sources.c.name == repr(name)):
        raise _compacted_error(name)
    if not found and (numbered := re.fullmatch(r"(.+)#(\d+)", name)):
        found = [source for source in named(numbered[1]) if source.source == int(numbered[2])]
    if not found:
        newest = query.order_by(None).order_by(sources.c.source.desc()).limit(_MAX_SOURCES_IN_MESSAGE)
        names = dict.fromkeys(repr(source.name) for source in session.rows(newest))
        advice = f"The newest are {join_with_and([*names], len(names))}." if names else "It has none yet."
        raise InputError(f"The monitor has no source {show(name)}.\n{advice}")
    if len({(source.kind, source.model) for source in found}) < len(found):
        choices = [
            f"#{source.source} ({pluralize(source.row_count, 'row')} of {source.kind}, read at "
            f"{times.moment_text(times.as_datetime(source.arrived).replace(microsecond=0))})"
            for source in found[::-1]
        ]
        listed = join_with_and(choices, _MAX_SOURCES_IN_MESSAGE)
        raise InputError(
            f"Several files were read under the name {name!r}: {listed}.\n"
            f"Put the number of one after the name, as in {f'{name}#{found[-1].source}'!r}."
        )
    return found


def _compacted_error(name: str) -> InputError:
    return InputError(
        f"Some rows of {show(name)} were compacted, and can no longer be told from other rows.\n"
        "Delete their dates instead, and add the other rows of those dates again."
    )
