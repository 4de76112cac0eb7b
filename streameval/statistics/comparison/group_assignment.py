"""Assigns each row to a jackknife group by hashing. docs/methods/statistics.md says why simpler ways fail.

A change to any hash here changes users' intervals.
"""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.errors import InputError
from streameval.inputs.arrays import to_array
from streameval.inputs.calls import UserCall
from streameval.inputs.id_lists import RankedLists
from streameval.inputs.rows import WEIGHTS, Categorical, Rows
from streameval.inputs.units import label_hashes, splitmix64
from streameval.statistics.comparison.reader import ModelColumn

_MAX_HASHED_WIDTH = 256  # Of a row that cannot be buffered, only this many values are hashed.


def groups_by_hash(hashes: Array, group_count: int) -> Array:
    """Map each 64-bit hash, such as that of a row's unit, to a group number."""
    return ((hashes >> np.uint64(32)) * np.uint64(group_count) >> np.uint64(32)).astype(np.uint16)


def groups_by_running_hash(rows: Rows, running_hash: int, group_count: int) -> tuple[Array, int]:
    """Return each row's group, and the new running sum of all the rows' hashes.

    A row's group depends on all the rows so far, so that neither sorted nor repeated rows make a pattern.
    """
    groups = np.empty(rows.size, np.uint16)
    for start in range(0, rows.size, TUNING.chunk_rows):
        chunk = slice(start, start + TUNING.chunk_rows)
        hashes = _row_hashes(rows if rows.size <= TUNING.chunk_rows else rows[chunk])
        hashes[:1] += np.uint64(running_hash)
        running_sums = hashes.cumsum(out=hashes)
        groups[chunk] = groups_by_hash(splitmix64(running_sums), group_count)
        running_hash = int(running_sums[-1])
    return groups, running_hash


def even_groups(rows: Rows, group_count: int) -> Array:
    """Split a whole sample into random groups of equal size, which do not depend on the order of its rows."""
    hashes = _row_hashes(rows)
    order = hashes.argsort()
    shuffled = order[splitmix64(hashes[order].cumsum()).argsort()]
    groups = np.empty(rows.size, np.uint16)
    groups[shuffled] = np.arange(rows.size) % group_count
    return groups


def merge_rotation(running_hash: int, group_count: int) -> int:
    """Return how far a merge rotates a shard's groups, so that small shards do not all fill the same few."""
    return int(groups_by_hash(splitmix64(np.array([running_hash], np.uint64)), group_count)[0])


def _row_hashes(rows: Rows) -> Array:
    """Hash each row's values. A column of default values, such as weights of 1, hashes as no column does."""
    total = np.zeros(rows.size, np.uint64)
    for name, column in rows.columns.items():
        salt = label_hashes([_salt_text(name)]) | np.uint64(1)
        for values in _numeric_arrays(column, rows):
            total += _one_integer_per_row(values - 1 if name == WEIGHTS else values) * salt
    return splitmix64(total)


def _salt_text(name: Hashable) -> str:
    """Return the text that sets a column's hashes apart from other columns'. It must never change."""
    if isinstance(name, ModelColumn):
        return f"Of(model={name.model}, name={name.name!r})"
    return str(name)


def _numeric_arrays(column: object, rows: Rows) -> list[Array]:
    """Return arrays of numbers that stand for a column, each with one entry or one vector for each row."""
    if isinstance(column, np.ndarray):
        return [column if rows.can_buffer or column.ndim == 1 else column[:, :_MAX_HASHED_WIDTH]]
    if isinstance(column, Categorical):
        return [label_hashes(column.values)[column.codes]]
    if isinstance(column, RankedLists):
        # Each ranked list becomes a sum of its grades that depends on their order.
        totals = np.append(0, (column.grades * np.sqrt(np.arange(len(column.grades)))).cumsum())
        return [np.diff(totals[column.lengths.cumsum()], prepend=0)]
    if not isinstance(column, UserCall):
        return []
    arrays = []
    for argument in (*column.batch, *column.named.values()):
        with suppress(InputError):  # An argument of a user's accumulator may be anything.
            array = to_array(argument, "")
            if array.dtype.kind in "biuf" and array.size and array.size % rows.size == 0:
                arrays.append(array.reshape(rows.size, -1)[:, :_MAX_HASHED_WIDTH])
    return arrays


def _one_integer_per_row(values: Array) -> Array:
    """Reduce each row's numbers to one uint64, which is 0 if they are all 0."""
    if values.dtype.kind == "f":
        values = np.add(values, 0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0.0 to 0.0.
        values ^= values >> np.uint64(32)  # A float's low bits are often all 0.
    values = values.astype(np.uint64, copy=False)
    if values.ndim == 1:
        return values
    return np.asarray(values @ (splitmix64(np.arange(values.shape[1], dtype=np.uint64)) | np.uint64(1)))
