"""Vectorised operations on ragged data: groups of different lengths that share one flat array.

Groups are given in one of two ways. `group` has each element's group number. `edges` cuts the array into
*segments*: segment i is `values[edges[i] : edges[i + 1]]`, and may be empty.
"""

import numpy as np

from streameval._types import Array, Floats, Mask


def is_run_start(*columns: Array) -> Mask:
    """Return a mask of the rows that differ from the previous row in any column, and of the first row."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = columns[0][1:] != columns[0][:-1]
    for column in columns[1:]:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def stable_argsort(integers: Array) -> Array:
    """Return a stable `argsort` of non-negative integers. Each, with its position, must fit in 63 bits."""
    highest = integers.max(initial=0)
    # NumPy sorts 8 and 16 bits by radix, with a pass for each byte. Two passes are slow beyond the cache.
    if highest < 2**8 or (highest < 2**16 and len(integers) < 2**19):
        return integers.astype(np.min_scalar_type(highest), copy=False).argsort(kind="stable")
    # Sorting values is much faster than `argsort`, so each number carries its position in its low bits.
    position_bits = len(integers).bit_length()
    keys = integers.astype(np.int64) << position_bits
    keys |= np.arange(len(integers))
    keys.sort()
    keys &= (1 << position_bits) - 1
    return keys


def argsort_descending_by_group(group: Array, values: Array) -> Array:
    """Return the order by group number, then by descending value. It is several times faster than lexsort."""
    if values.dtype == np.float32 and int(group.max(initial=0)) << len(group).bit_length() < 2**31:
        # One integer key holds the group, and the float's bits changed so that they rise as it falls.
        bits = values.view(np.int32)
        descending = np.where(bits < 0, bits, ~bits ^ np.int32(-(2**31))).view(np.uint32)
        return stable_argsort(group.astype(np.int64) << 32 | descending)
    order = values.argsort()[::-1]
    return order.take(stable_argsort(group[order]))


def group_sort_keys(group: Array, scores: Array) -> Array:
    """Return keys that sort by group number, then by score. This may overwrite `group`. No score is -0.0."""
    if scores.dtype == np.float32:
        bits = scores.view(np.int32)
        if not scores.min(initial=0) >= 0:  # The bits of negative floats sort backwards, so flip them.
            bits = np.where(bits < 0, bits ^ np.int32(2**31 - 1), bits)
        group <<= 32
        group += bits
        return group
    keys = np.empty(len(scores), np.complex128)  # Complex numbers sort by their real part first.
    keys.real, keys.imag = group, scores
    return keys


def prefix_sums(values: Array) -> Array:
    """Return the cumulative sums of integers, starting from 0. This turns segments' lengths into edges.

    >>> prefix_sums(np.array([2, 0, 3])).tolist()
    [0, 2, 2, 5]
    """
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=totals[1:], dtype=np.int64)
    return totals


def sum_before_in_group(group: Array, values: Array) -> Array:
    """Return for each element the sum of the earlier values in its group. The values are counts.

    >>> sum_before_in_group(group=np.array([0, 0, 1, 1]), values=np.array([1, 2, 3, 4])).tolist()
    [0, 1, 0, 3]
    """
    before = prefix_sums(values)[:-1]
    within: Array = before - np.maximum.accumulate(before * is_run_start(group))
    return within


def groups_and_offsets(lengths: Array) -> tuple[Array, Array]:
    """Return each element's group number and its offset in that group, for groups of these lengths.

    >>> [part.tolist() for part in groups_and_offsets(np.array([2, 0, 3]))]
    [[0, 0, 2, 2, 2], [0, 1, 0, 1, 2]]
    """
    group = np.arange(len(lengths)).repeat(lengths)
    return group, np.arange(len(group)) - prefix_sums(lengths)[group]


def accumulate_by_group(operation: np.ufunc, values: Floats, offset: Array) -> Floats:
    """Return `operation.accumulate` within each group, given each element's offset in its group.

    This is Hillis and Steele's scan, in which one group's rounding errors never reach another.
    """
    values = values.copy()
    for doubling in range(int(offset.max(initial=0)).bit_length()):
        positions = np.flatnonzero(offset >> doubling)
        values[positions] = operation(values[positions], values[positions - (1 << doubling)])
    return values


def sum_by_group(group: Array, values: Array, min_groups: int) -> Floats:
    """Return the sum of each group's values, for at least `min_groups` groups."""
    return np.bincount(group, values, min_groups).astype(np.float64, copy=False)


def scatter_reduce(operation: np.ufunc, values: Array, targets: Array, count: int, start: float = 0) -> Array:
    """Reduce `values` along the first axis into `count` totals. `values[i]` goes into total `targets[i]`."""
    if count == 1:
        return operation.reduce(values, keepdims=True, initial=start)  # type: ignore[no-any-return]
    totals = np.zeros((count, *values.shape[1:]), values.dtype)
    if start:
        totals.fill(start)
    if values.ndim > 1:  # `ufunc.at` is many times faster on flat arrays.
        width = totals[0].size
        targets = (targets[:, None] * width + np.arange(width)).ravel()
    operation.at(totals.ravel(), targets, values.ravel())
    return totals


def segment_lengths(edges: Array) -> Array:
    lengths: Array = edges[1:] - edges[:-1]
    return lengths


def repeat_over_segments(values: Array, edges: Array) -> Array:
    """Repeat each segment's value for each of its elements. A single segment's is left to broadcast."""
    return values if len(values) == 1 else values.repeat(segment_lengths(edges))


def segment_sums(values: Array, edges: Array) -> Floats:
    """Return each segment's sum. This is faster than `segment_reduce`, but may round differently."""
    return _reduceat(np.add, values, edges)


def segment_weights(weights: Floats | None, edges: Array) -> Floats:
    """Return each segment's total weight. Without `weights`, each element weighs 1."""
    return segment_lengths(edges).astype(float) if weights is None else segment_sums(weights, edges)


def segment_reduce(operation: np.ufunc, values: Array, edges: Array) -> Floats:
    """Return each segment's sum or maximum, or 0 if it is empty. A sum equals `segment.sum()` to the bit."""
    if len(edges) == 2:
        return operation.reduce(values, initial=0, dtype=np.float64, keepdims=True)  # type: ignore[no-any-return]
    if operation is np.maximum or values.dtype.kind == "u":  # These are exact in any order.
        return _reduceat(operation, values, edges)
    # `sum` adds a pairwise sum of all the values to 0, but `reduceat` adds that of the others to the first.
    # A 0 in front of each segment makes the two agree.
    starts = edges[:-1] + np.arange(len(edges) - 1)
    padded, is_value = np.empty(len(values) + len(starts)), np.ones(len(values) + len(starts), bool)
    padded[starts] = is_value[starts] = False
    padded[is_value] = values
    totals = operation.reduceat(padded, starts)
    for segment in np.flatnonzero(segment_lengths(edges) > np.getbufsize()):  # Older NumPy sums in parts.
        totals[segment] = values[edges[segment] : edges[segment + 1]].sum()
    return totals


def _reduceat(operation: np.ufunc, values: Array, edges: Array) -> Floats:
    """Return `operation.reduceat` in float64, but with 0 for an empty segment."""
    if len(edges) == 2 and edges[1] > edges[0]:  # One segment is the usual case, and needs no search.
        return operation.reduceat(values[: edges[1]], edges[:1], dtype=np.float64)
    totals = np.zeros(len(edges) - 1)
    occupied = (edges[1:] > edges[:-1]).nonzero()[0]
    if len(occupied):
        totals[occupied] = operation.reduceat(values[: edges[-1]], edges[occupied], dtype=np.float64)
    return totals
