"""Which group each row goes to. docs/methods/statistics.md says why simpler ways fail."""

from contextlib import suppress
from typing import Any

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs.arrays import to_array
from streameval.inputs.calls import Call
from streameval.inputs.id_lists import Lists
from streameval.inputs.rows import WEIGHTS, Categorical, Rows
from streameval.inputs.units import label_hashes, mixed

_WIDEST = 256  # The values of a row that cannot be kept that go into its digest.


def by_unit(units: Array, groups: int) -> Array:
    return _group_of(units, groups)


def chained(rows: Rows, chain: int, groups: int) -> tuple[Array, int]:
    """Each row's group follows from all the rows so far, so that no order or repeat makes a pattern."""
    group = np.empty(rows.size, np.uint16)
    for start in range(0, rows.size, TUNING.chunk_rows):
        links = _digests(rows if rows.size <= TUNING.chunk_rows else rows[start : start + TUNING.chunk_rows])
        links[:1] += np.uint64(chain)
        group[start : start + TUNING.chunk_rows] = _group_of(mixed(links.cumsum(out=links)), groups)
        chain = int(links[-1])
    return group, chain


def dealt(rows: Rows, groups: int) -> Array:
    """Even groups of all the rows that there are, whatever their order."""
    digests = _digests(rows)
    order = digests.argsort()
    group = np.empty(rows.size, np.uint16)
    group[order[mixed(digests[order].cumsum()).argsort()]] = np.arange(rows.size) % groups
    return group


def turn_of(chain: int, groups: int) -> int:
    """How far to rotate the groups that a merge brings, or small shards would all fill the same few."""
    return int(_group_of(mixed(np.array([chain], np.uint64)), groups)[0])


def _group_of(hashes: Array, groups: int) -> Array:
    return ((hashes >> np.uint64(32)) * np.uint64(groups) >> np.uint64(32)).astype(np.uint16)


def _digests(rows: Rows) -> Array:
    """A hash of each row's values, whatever their types, and whatever columns it lacks."""
    total = np.zeros(rows.size, np.uint64)
    for name, column in rows.columns.items():
        salt = label_hashes([str(name)]) | np.uint64(1)
        for own in _numbers(column, rows):
            total += _folded(own - 1 if name == WEIGHTS else own) * salt
    return mixed(total)


def _numbers(column: Any, rows: Rows) -> list[Array]:
    if isinstance(column, np.ndarray):
        return [column if rows.can_wait or column.ndim == 1 else column[:, :_WIDEST]]
    if isinstance(column, Categorical):
        return [label_hashes(column.values)[column.codes]]
    if isinstance(column, Lists):
        totals = np.append(0, (column.grades * np.sqrt(np.arange(len(column.grades)))).cumsum())
        return [np.diff(totals[column.lengths.cumsum()], prepend=0)]
    found = []
    for argument in (*column.batch, *column.named.values()) if isinstance(column, Call) else ():
        with suppress(InputError):  # A user's argument may be anything.
            if (
                (own := to_array(argument, "")).dtype.kind in "biuf"
                and own.size
                and own.size % rows.size == 0
            ):
                found.append(own.reshape(rows.size, -1)[:, :_WIDEST])
    return found


def _folded(values: Array) -> Array:
    """One uint64 for each row, which is 0 for zeros."""
    if values.dtype.kind == "f":
        values = np.add(values, 0, dtype=np.float64).view(np.uint64)  # No -0.0.
        values ^= values >> np.uint64(32)  # A float's low bits are often all 0.
    values = values.astype(np.uint64, copy=False)
    if values.ndim == 1:
        return values
    return np.asarray(values @ (mixed(np.arange(values.shape[1], dtype=np.uint64)) | np.uint64(1)))
