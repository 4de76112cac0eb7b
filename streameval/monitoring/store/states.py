"""Merges, stores and loads the accumulator states of panes."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from streameval.core.accumulator import Accumulator, from_bytes
from streameval.core.evaluator import read_state
from streameval.core.user_adapter import accumulator_of, task_of
from streameval.errors import FormatError
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.join import Expression
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.schema import states
from streameval.slicing.slices import SliceStates

# A "cache" stands for all of a pane, and can be made again. An "added" or "compacted" state is the only
# record of its rows. One in "conflict" does not count.
Role = Literal["cache", "added", "compacted", "conflict"]
IS_RECORD = (states.c.role == "added") | (states.c.role == "compacted")
STATES_PER_MERGE = 32  # So that memory does not grow with the number of states.


class Contents(NamedTuple):
    """The states of the labelled and the unlabelled rows in one or more panes."""

    labelled: SliceStates
    rows: int  # The number of labelled rows.
    unlabelled: Any = None  # A state of `Layout.evaluator`, for drift. Its labels are placeholders.


class StoredContents(NamedTuple):
    """`Contents` as the table `states` holds them."""

    row_count: int
    labelled: bytes | None
    unlabelled: bytes | None


def contents_nbytes(layout: Layout, contents: Contents) -> int:
    return layout.slices_task.nbytes(contents.labelled) + getattr(contents.unlabelled, "nbytes", 0)


def merge_contents(layout: Layout, parts: Iterable[Contents]) -> Contents:
    parts, total = iter(parts), None
    while batch := list(islice(parts, STATES_PER_MERGE)):
        total = _merge_at_once(layout, batch if total is None else [total, *batch])
    return total or Contents(layout.slices_task.empty, 0)


def _merge_at_once(layout: Layout, parts: list[Contents]) -> Contents:
    if len(parts) == 1:
        return parts[0]
    unlabelled = [part.unlabelled for part in parts if part.unlabelled is not None]
    return Contents(
        labelled=layout.slices_task.merge([part.labelled for part in parts], within_limits=False),
        rows=sum(part.rows for part in parts),
        unlabelled=task_of(layout.evaluator).merge(unlabelled, within_limits=False) if unlabelled else None,
    )


def serialize(layout: Layout, contents: Contents) -> StoredContents:
    """Return the form to store. This is slow, so call it before taking the write lock where possible."""

    def compress(template: Accumulator, state: object) -> bytes:
        return zlib.compress(accumulator_of(template, state).to_bytes(), level=1)

    return StoredContents(
        row_count=contents.rows,
        labelled=compress(layout.sliced, contents.labelled) if contents.rows else None,
        unlabelled=None if contents.unlabelled is None else compress(layout.evaluator, contents.unlabelled),
    )


def insert_state(
    session: Session, model: int, pane: int, role: Role, contents: StoredContents, source: int | None = None
) -> None:
    session.execute(
        states.insert(), {"model": model, "pane": pane, "role": role, "source": source, **contents._asdict()}
    )


def load_states(session: Session, layout: Layout, *conditions: Expression) -> Iterator[Contents]:
    """Yield the stored states that meet these conditions."""

    def decompress(data: bytes) -> Any:
        try:
            return read_state(from_bytes(zlib.decompress(data)))
        except (FormatError, TypeError, zlib.error) as error:
            raise session.database.damaged_error(str(error).partition("\n")[0]) from error

    query = sa.select(*states.c[StoredContents._fields]).where(*conditions)
    for chunk in session.chunks(query, STATES_PER_MERGE):
        for row_count, labelled, unlabelled in chunk:
            yield Contents(
                labelled=layout.slices_task.empty if labelled is None else decompress(labelled),
                rows=row_count,
                unlabelled=None if unlabelled is None else decompress(unlabelled),
            )
