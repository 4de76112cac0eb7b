"""The rule that says which scores share a bin. docs/methods/error-bounds.md explains it.

Each score has an integer *key*, and keys are in the same order as scores. At *shift* s, every multiple of
2**(s + 1) is a bin by itself, and so is each open range between two such multiples. Raising the shift only
ever joins bins.
"""

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.formulas.ragged import is_run_start, repeat_over_segments, segment_lengths

LARGEST_SHIFT = 62  # At this shift only the sign is left, which makes three bins.
_HALF, _ONE, _INFINITY = np.array([0.5, 1.0, np.inf]).view(np.int64).tolist()  # The bits of these floats.
_SIGN = np.iinfo(np.int64).min
_WIDEST_GAP = np.uint64(1 << 63)  # The gap before a group's first score, which no shift closes.


def order_keys(scores: Array, probability: bool) -> Array:
    """Return each score's key: its float64 bits, mirrored below 0, and for probabilities also above 0.5."""
    values = scores.astype(np.float64)
    keys = values.view(np.int64)
    # `copyto` is several times faster than a ufunc with `where`, if the scores are not sorted.
    if probability and (highest := scores.max()) > 0.5:
        # 1 - p is exact above 0.5, so scores near 1 get the resolution of scores near 0.
        upper_keys = 2 * _HALF - (1 - values).view(np.int64)
        if highest > 1:
            np.copyto(upper_keys, keys + (2 * _HALF - _ONE), where=scores > 1)
        np.copyto(keys, upper_keys, where=scores > 0.5)
    if scores.min() < 0:
        np.copyto(keys, _SIGN - keys, where=scores < 0)
    return keys


def scores_at(keys: Array, probability: bool) -> Array:
    """Invert `order_keys`. A key past the range of the scores gives the end of that range."""
    if probability:
        keys = keys.clip(0, 2 * _HALF)
        nearest_end: Array = np.minimum(keys, 2 * _HALF - keys).view(np.float64)
        return np.asarray(np.where(keys > _HALF, 1 - nearest_end, nearest_end))
    return np.asarray(np.copysign(np.abs(keys.clip(-_INFINITY, _INFINITY)).view(np.float64), keys))


def bin_starts(
    scores: Array, edges: Array, probability: bool, shifts: Array, max_bins: int
) -> tuple[Array, Array]:
    """Return the position of each bin's first score, and each group's new shift.

    Group i is `scores[edges[i] : edges[i + 1]]`, in ascending order. Its new shift is the smallest, from
    `shifts[i]` up, that leaves it at most `max_bins` bins.
    """
    sizes = segment_lengths(edges)
    group_starts = edges[:-1][sizes > 0]
    max_total_bins = max_bins * len(sizes)
    if not shifts.any():
        if sizes.max() <= max_bins:  # Every distinct score can have a bin.
            opens_bin = is_run_start(scores)
            opens_bin[group_starts] = True
            return opens_bin.nonzero()[0], shifts
        if (stride := len(scores) // (2 * max_total_bins)) > 2:
            # A sample never needs a larger shift than the whole, so it gives a head start.
            sample_edges = (edges + stride - 1) // stride
            _, shifts = bin_starts(scores[::stride], sample_edges, probability, shifts, max_bins)

    # For each chunk, these lists get the starts of its bins, and the gap between the keys at each start.
    starts, gaps, start_count = [group_starts[:1]], [np.full(len(group_starts[:1]), _WIDEST_GAP)], 1
    for offset in range(1, len(scores), TUNING.chunk_rows):
        end = offset + TUNING.chunk_rows
        chunk = scores[offset - 1 : end]
        keys = order_keys(chunk, probability)
        # A multiple of 2**m lies in [a, b] exactly when the "gap" (a - 1) ^ b has a bit at m or above.
        gap = keys[:-1] - 1
        gap ^= keys[1:]
        gap = gap.view(np.uint64)
        opens_bin = gap >= _min_gaps(shifts, edges, offset, len(gap))
        opens_bin &= chunk[:-1] != chunk[1:]
        if len(group_starts) > 1:
            in_chunk = group_starts[slice(*group_starts.searchsorted([offset, end]))] - offset
            opens_bin[in_chunk], gap[in_chunk] = True, _WIDEST_GAP
        positions = opens_bin.nonzero()[0]
        starts.append(positions + offset)
        gaps.append(gap[positions])
        start_count += len(positions)
        # Before the last chunk, shifts are raised only to keep the lists short.
        if start_count > (2 * max_total_bins if end < len(scores) else max_bins):
            starts, gaps, shifts = _raise_shifts(np.concatenate(starts), gaps, edges, shifts, max_bins)
            start_count = len(starts[0])
    return starts[0] if len(starts) == 1 else np.concatenate(starts), shifts


def _min_gaps(shifts: Array, edges: Array, offset: int, count: int) -> Array | np.uint64:
    """Return the smallest gap that opens a bin for each of `count` scores from `offset`, or one for all."""
    first, last = edges.searchsorted([offset, offset + count - 1], "right").tolist()
    by_group = [2 << shift for shift in shifts[first - 1 : last].tolist()]
    if by_group.count(by_group[0]) == len(by_group):
        return np.uint64(by_group[0])
    sizes = np.diff(edges[first:last], prepend=offset, append=offset + count)
    return np.array(by_group, np.uint64).repeat(sizes)


def _raise_shifts(
    starts: Array, gaps: list[Array], edges: Array, shifts: Array, max_bins: int
) -> tuple[list[Array], list[Array], Array]:
    """Raise the shift of each group with too many bins. Return the new starts, gaps and shifts."""
    edges = starts.searchsorted(edges)
    if segment_lengths(edges).max() <= max_bins:
        return [starts], gaps, shifts
    gap = gaps[0] if len(gaps) == 1 else np.concatenate(gaps)
    # A gap's level is its highest bit. That is its exponent as a float, once the next bit cannot round it up.
    top = gap >> np.uint64(1)
    top &= ~(top >> np.uint64(1))
    levels = top.view(np.int64).astype(np.float64).view(np.int64)
    levels >>= 52
    levels -= 1022
    levels_by_group = levels + repeat_over_segments(64 * np.arange(len(shifts)), edges)
    counts = np.bincount(levels_by_group, minlength=64 * len(shifts))
    bins_by_shift = counts.reshape(-1, 64)[:, :0:-1].cumsum(axis=1)  # From the largest shift down to 0.
    shifts = np.maximum(shifts, (bins_by_shift > max_bins).sum(axis=1))
    kept = (levels > repeat_over_segments(shifts, edges)).nonzero()[0]
    return [starts[kept]], [gap[kept]], shifts
