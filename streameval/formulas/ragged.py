"""Vectorised work on groups of different lengths that lie end to end in one array."""

from typing import Any

import numpy as np

from streameval._types import Array, Floats, Mask


def is_first(*columns: Array) -> Mask:
    """Where a row differs from the one before it, in any column."""
    first = np.ones(len(columns[0]), bool)
    first[1:] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        first[1:] |= column[1:] != column[:-1]
    return first


def descending_within(group: Array, values: Array) -> Array:
    """The order by group number, then by falling value. Several times faster than `lexsort`."""
    if values.dtype == np.float32 and int(group.max(initial=0)) << len(group).bit_length() < 2**31:
        bits = values.view(np.int32)
        falling = np.where(bits < 0, bits, ~bits ^ np.int32(-(2**31))).view(np.uint32)
        return stable_order(group.astype(np.int64) << 32 | falling)
    order = values.argsort()[::-1]
    return order.take(stable_order(group[order]))


def stable_order(numbers: Array) -> Array:
    """`argsort` of whole numbers that leave room for their positions in 63 bits, by one plain sort."""
    if numbers.max(initial=0) < 2**16:
        return numbers.astype(np.uint16).argsort(kind="stable")  # A radix sort.
    bits = len(numbers).bit_length()
    keys = numbers.astype(np.int64) << bits
    keys |= np.arange(len(numbers))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def totals_before(values: Array) -> Array:
    """The sum of the whole numbers before each position, and then the sum of them all."""
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=totals[1:], dtype=np.int64)
    return totals


def before_within(group: Array, values: Array) -> Array:
    """The sum of the earlier values in the same group. No value is negative."""
    before = totals_before(values)[:-1]
    within: Array = before - np.maximum.accumulate(before * is_first(group))
    return within


def spread(lengths: Array) -> tuple[Array, Array]:
    """For groups of these lengths, each member's group and its offset there.

    >>> [part.tolist() for part in spread(np.array([2, 0, 3]))]
    [[0, 0, 2, 2, 2], [0, 1, 0, 1, 2]]
    """
    group = np.arange(len(lengths)).repeat(lengths)
    return group, np.arange(len(group)) - totals_before(lengths)[group]


def scan(operation: np.ufunc, values: Floats, offset: Array) -> Floats:
    """Accumulates within each group, in doubling steps, so that no rounding crosses between groups."""
    values = values.copy()
    for doubling in range(int(offset.max(initial=0)).bit_length()):
        at = np.flatnonzero(offset >> doubling)
        values[at] = operation(values[at], values[at - (1 << doubling)])
    return values


def sums(group: Array, values: Array, groups: int) -> Floats:
    return np.bincount(group, values, groups).astype(np.float64, copy=False)


# Below, group i lies from `edges[i]` to `edges[i + 1]`, and may be empty.


def lengths_of(edges: Array) -> Array:
    lengths: Array = edges[1:] - edges[:-1]
    return lengths


def per_member(values: Array, edges: Array) -> Array:
    """Each group's value for each of its members. One group's is left to broadcast."""
    return values if len(values) == 1 else values.repeat(lengths_of(edges))


def sums_between(values: Array, edges: Array) -> Floats:
    return _reduced_at(np.add, values, edges)


def _reduced_at(operation: np.ufunc, values: Array, edges: Array) -> Floats:
    totals = np.zeros(len(edges) - 1)
    if len(occupied := (edges[1:] > edges[:-1]).nonzero()[0]):
        totals[occupied] = operation.reduceat(values[: edges[-1]], edges[occupied], dtype=np.float64)
    return totals


def reduced(operation: np.ufunc, values: Array, edges: Array) -> Floats:
    """Each group's sum or maximum, or 0. A sum has the bits that it would have if its group were alone."""
    if len(edges) == 2:
        return operation.reduce(values, initial=0, dtype=np.float64, keepdims=True)  # type: ignore[no-any-return]
    if operation is np.maximum or values.dtype.kind == "u":  # No order of these rounds.
        return _reduced_at(operation, values, edges)
    # `reduce` adds its start to a pairwise sum of the values, and `reduceat` starts from the first of them.
    starts = edges[:-1] + np.arange(len(edges) - 1)
    padded, is_value = np.empty(len(values) + len(starts)), np.ones(len(values) + len(starts), bool)
    padded[starts] = is_value[starts] = False
    padded[is_value] = values
    totals = operation.reduceat(padded, starts)
    for group in np.flatnonzero(lengths_of(edges) > np.getbufsize()):  # Older NumPy sums those in parts.
        totals[group] = values[edges[group] : edges[group + 1]].sum()
    return totals


def ranges(starts: Array, lengths: Array) -> Array:
    """The positions in these ranges, end to end.

    >>> ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    positions: Array = (starts - totals_before(lengths)[:-1]).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


def sort_keys(group: Array, scores: Array) -> Array:
    """Values that sort by group number, and then by score. It takes `group` over. No score is -0.0."""
    if scores.dtype == np.float32:
        bits = scores.view(np.int32)
        group <<= 32
        group += bits if scores.min(initial=0) >= 0 else np.where(bits < 0, bits ^ np.int32(2**31 - 1), bits)
        return group
    keys = np.empty(len(scores), np.complex128)
    keys.real, keys.imag = group, scores
    return keys


def combined(operation: np.ufunc, values: Array, targets: Array, count: int, start: Any = 0) -> Array:
    """`count` totals, each of the entries on the first axis that have it as their target, in their order."""
    if count == 1:
        return operation.reduce(values, keepdims=True, initial=start)  # type: ignore[no-any-return]
    totals = np.zeros((count, *values.shape[1:]), values.dtype)
    if start:
        totals.fill(start)
    if values.ndim > 1:  # `at` is many times faster on one axis.
        width = totals[0].size
        targets = (targets[:, None] * width + np.arange(width)).ravel()
    operation.at(totals.ravel(), targets, values.ravel())
    return totals
