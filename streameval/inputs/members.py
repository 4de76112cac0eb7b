"""Read a batch for a `Collection`, and put its members' rows side by side, so that wrappers can split them.

A row of the whole is one *example*: an entry along the first axis of every member's arguments. A member may
have many rows for each example, as one that labels tokens does.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streameval._text import join_with_and, pluralize, show, show_all
from streameval._types import Array
from streameval.errors import InputError, bad_value, fault_of, message_of
from streameval.inputs.calls import UserCall
from streameval.inputs.queries import QUERY
from streameval.inputs.reader import Reader
from streameval.inputs.rows import MARKS, POSITIONS, SKIPPED, Categorical, Columns, MemberColumn, Rows
from streameval.inputs.schema import MEMBERS, Argument, Role, Schema

_LAYOUT = "layout"


@dataclass(frozen=True)
class _Layout:
    """How to unpack a member's columns. It is left out if they are plain, with a row for each example."""

    can_buffer: bool
    example_shape: tuple[int, ...]  # How the member's rows of one example were arranged.
    value_shapes: Mapping[str, tuple[int, ...]]  # For each column that was reshaped, the shape of one value.

    def __getitem__(self, rows: Array | slice) -> Self:
        return self  # It travels as a column, and is the same for any rows.


class CollectionReader(Reader):
    """A reader that calls each member's reader, and names their columns with `MemberColumn`.

    Its own `MARKS` show which examples any member skipped. They drop no row, since the others still count it.
    """

    def __init__(self, readers: Mapping[str, Reader]) -> None:
        self._readers = readers
        schemas = {name: reader.schema for name, reader in readers.items()}
        merges = all(schema.merges for schema in schemas.values())
        self.schema = Schema({MEMBERS: Argument(Role.LABEL_OR_NUMBER)}, members=schemas, merges=merges)

    def call(self, members: Any) -> UserCall:  # type: ignore[override]
        return UserCall((), {MEMBERS: arguments_by_member(members, self.schema)}, (MEMBERS,))

    def read(self, call: UserCall) -> Rows:
        by_member = {}
        for name, reader in self._readers.items():
            with errors_naming_member(name):
                by_member[name] = reader.read(reader.bind((), dict(call.named[MEMBERS][name])))
        size = _common_length(by_member)
        columns: Columns = {}
        for name, rows in by_member.items():
            packed = _packed(rows, size)
            columns |= {MemberColumn(name, column_name): column for column_name, column in packed.items()}
            if rows.count_marked(SKIPPED):
                skipped = (packed[MARKS].reshape(size, -1) & SKIPPED).max(axis=1)
                columns[MARKS] = skipped | columns.get(MARKS, np.uint8(0))
            if QUERY in packed:  # A jackknife keeps the items of a query together.
                columns.setdefault(QUERY, packed[QUERY])
                _require_same_queries(columns[QUERY], packed[QUERY])
        can_buffer = not any(MemberColumn(name, _LAYOUT) in columns for name in by_member)
        return Rows(
            columns, size, (size,) if any(rows.shape for rows in by_member.values()) else (), can_buffer
        )


def arguments_by_member(members: Any, schema: Schema) -> dict[str, dict[str, Any]]:
    """Check what a user passed to a `Collection`, and return each member's arguments by their names."""
    remedy = f"Pass a dict with the arguments of each member: {show_all(list(schema.members))}."
    if not isinstance(members, Mapping):
        raise InputError(f"The batch is {show(members)}, which names no member.\n{remedy}")
    if unknown := [name for name in members if name not in schema.members]:
        raise InputError(f"The batch has {show_all(unknown)}, which the Collection lacks.\n{remedy}")
    if absent := [name for name in schema.members if name not in members]:
        raise InputError(f"The batch lacks {show_all(absent)}.\n{remedy}")
    return {name: _named_arguments(name, members[name], member) for name, member in schema.members.items()}


def _named_arguments(member: str, given: Any, schema: Schema) -> dict[str, Any]:
    """Return one member's arguments by name, from a dict, a tuple, or the value of its only argument."""
    positional: Sequence[Any] = () if isinstance(given, dict) else given if type(given) is tuple else [given]
    named = dict(given) if isinstance(given, dict) else dict(zip(schema.arguments, positional, strict=False))
    required = [name for name, argument in schema.arguments.items() if argument.required]
    if len(positional) > len(named) or not all(map(schema.takes, named)) or not named.keys() >= {*required}:
        got = pluralize(len(positional), "argument") if positional else show_all(list(named)) or "nothing"
        raise InputError(
            f"{show(member)} takes {join_with_and(list(schema.arguments))}, and got {got}.\n"
            f"Pass {join_with_and(required)} in a tuple, or in a dict by name."
        )
    return named


@contextmanager
def errors_naming_member(member: str) -> Iterator[None]:
    """Add the member's name to any `InputError` inside the block."""
    try:
        yield
    except InputError as error:
        if (fault := fault_of(error)) is None:
            raise InputError(f"For {show(member)}: " + message_of(error)) from None
        raise bad_value(fault._replace(member=member)) from None


def member_rows(member: str, rows: Rows) -> Rows:
    """Return one member's rows of these examples, as its own reader would have given them."""
    columns = {
        name.name: column
        for name, column in rows.columns.items()
        if type(name) is MemberColumn and name.member == member
    }
    layout: _Layout = columns.pop(_LAYOUT, _Layout(True, (), {}))
    per_example = math.prod(layout.example_shape)
    for name, shape in layout.value_shapes.items():
        columns[name] = _reshaped(columns[name], (rows.size * per_example, *shape))
    if POSITIONS in rows.columns:
        columns[POSITIONS] = (rows.columns[POSITIONS][:, None] * per_example + np.arange(per_example)).ravel()
    return Rows(columns, rows.size * per_example, (*rows.shape, *layout.example_shape), layout.can_buffer)


def _packed(rows: Rows, size: int) -> Columns:
    """Return a member's columns with one entry for each of `size` examples."""
    if rows.size == size:
        return rows.columns if rows.can_buffer else rows.columns | {_LAYOUT: _Layout(False, (), {})}
    shapes = {name: getattr(column, "shape", ())[1:] for name, column in rows.columns.items()}
    columns = {
        name: _reshaped(column, (size, rows.size // size * math.prod(shapes[name])))
        for name, column in rows.columns.items()
    }
    return columns | {_LAYOUT: _Layout(rows.can_buffer, rows.shape[1:], shapes)}


def _reshaped(column: Array | Categorical, shape: tuple[int, ...]) -> Array | Categorical:
    if isinstance(column, Categorical):
        return Categorical(column.codes.reshape(shape), column.values)
    return column.reshape(shape)


def _common_length(by_member: Mapping[str, Rows]) -> int:
    """Return the number of examples, or raise if the members differ in it."""
    lengths = {name: rows.shape[0] if rows.shape else rows.size for name, rows in by_member.items()}
    (first, size), *others = lengths.items()
    for name, length in others:
        if length != size:
            raise InputError(
                f"{show(first)} has {pluralize(size, 'row')}, but {show(name)} has {length:,}.\n"
                "Give every member the same rows. Where one has no label, use its ignore_label."
            )
    return size


def _require_same_queries(ours: Categorical, theirs: Categorical) -> None:
    if list(ours.values) != list(theirs.values) or not np.array_equal(ours.codes, theirs.codes):
        raise InputError("Two members have different query_id.\nGive them the same, or evaluate them apart.")
