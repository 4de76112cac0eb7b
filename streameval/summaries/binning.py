"""Which scores share a bin.

Each score has an integer key in the same order. At shift s, every multiple of 2**(s + 1) is a bin of its own,
and so is each open range between two of them. Raising the shift only ever joins bins.
"""

from typing import Any

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array
from streameval.formulas.ragged import is_first, lengths_of, per_member

LARGEST_SHIFT = 62  # Only the sign is left: three bins.
_HALF, _ONE, _INFINITY = np.array([0.5, 1.0, np.inf]).view(np.int64).tolist()
_SIGN = np.iinfo(np.int64).min
_WIDEST = np.uint64(1 << 63)  # The gap before a cell's first score, which no shift closes.


def order_keys(scores: Array, probability: bool) -> Array:
    """The bits of each float64, mirrored below 0, and for probabilities also about 0.5."""
    values = scores.astype(np.float64)
    keys = values.view(np.int64)
    if probability and (highest := scores.max()) > 0.5:
        upper = scores > 0.5
        if highest > 1:
            np.add(keys, 2 * _HALF - _ONE, out=keys, where=(over := scores > 1))
            upper ^= over
        # 1 - p is exact above 0.5, so scores near 1 get the resolution of scores near 0.
        np.subtract(1, values, out=values, where=upper)
        np.subtract(2 * _HALF, keys, out=keys, where=upper)
    if scores.min() < 0:
        np.subtract(_SIGN, keys, out=keys, where=scores < 0)
    return keys


def bin_starts(
    scores: Array, edges: Array, probability: bool, shifts: Array, max_bins: int
) -> tuple[Array, Array]:
    """Where each bin starts, and each cell's smallest shift from its own up that leaves it `max_bins`.

    The cells lie between the edges, and the scores of each ascend.
    """
    sizes = lengths_of(edges)
    firsts, all_bins = edges[:-1][sizes > 0], max_bins * len(sizes)
    if not shifts.any():
        if sizes.max() <= max_bins:
            is_new = is_first(scores)
            is_new[firsts] = True
            return is_new.nonzero()[0], shifts
        if (stride := len(scores) // (2 * all_bins)) > 2:
            # A sample never needs a larger shift than the whole, so it gives a head start.
            _, shifts = bin_starts(scores[::stride], -(-edges // stride), probability, shifts, max_bins)
    places, gaps, found = [firsts[:1]], [np.full(len(firsts[:1]), _WIDEST)], 1
    for offset in range(1, len(scores), TUNING.chunk_rows):
        chunk = scores[offset - 1 : offset + TUNING.chunk_rows]
        keys = order_keys(chunk, probability)
        # A multiple of 2**m lies in [a, b] exactly when (a - 1) ^ b has a bit at m or above.
        gap = keys[:-1] - 1
        gap ^= keys[1:]
        gap = gap.view(np.uint64)
        opens = gap >= _least_gaps(shifts, edges, offset, len(gap))
        opens &= chunk[:-1] != chunk[1:]
        if len(firsts) > 1:
            at = firsts[slice(*firsts.searchsorted([offset, offset + TUNING.chunk_rows]))] - offset
            opens[at], gap[at] = True, _WIDEST
        at = opens.nonzero()[0]
        places.append(at + offset)
        gaps.append(gap[at])
        found += len(at)
        if found > (2 * all_bins if offset + TUNING.chunk_rows < len(scores) else max_bins):
            places, gaps, shifts = _thinned(np.concatenate(places), gaps, edges, shifts, max_bins)
            found = len(places[0])
    return places[0] if len(places) == 1 else np.concatenate(places), shifts


def _least_gaps(shifts: Array, edges: Array, offset: int, count: int) -> Any:
    """The gap that opens a bin, for each of so many scores from `offset`."""
    first, last = edges.searchsorted([offset, offset + count - 1], "right").tolist()
    if len(least := [2 << shift for shift in shifts[first - 1 : last].tolist()]) == least.count(least[0]):
        return np.uint64(least[0])
    return np.array(least, np.uint64).repeat(
        np.diff(edges[first:last], prepend=offset, append=offset + count)
    )


def _thinned(
    places: Array, gaps: list[Array], edges: Array, shifts: Array, max_bins: int
) -> tuple[list[Array], list[Array], Array]:
    """Raise the shift of each cell with too many starts, and keep those that it leaves."""
    edges = places.searchsorted(edges)
    if lengths_of(edges).max() <= max_bins:
        return [places], gaps, shifts
    gap = gaps[0] if len(gaps) == 1 else np.concatenate(gaps)
    # Each gap's highest bit is its float's exponent, once the next bit cannot round it up.
    top = gap >> np.uint64(1)
    top &= ~(top >> np.uint64(1))
    levels = top.view(np.int64).astype(np.float64).view(np.int64)
    levels >>= 52
    levels -= 1022
    counts = np.bincount(levels + per_member(64 * np.arange(len(shifts)), edges), minlength=64 * len(shifts))
    bins_by_shift = counts.reshape(-1, 64)[:, :0:-1].cumsum(axis=1)
    shifts = np.maximum(shifts, (bins_by_shift > max_bins).sum(axis=1))
    kept = (levels > per_member(shifts, edges)).nonzero()[0]
    return [places[kept]], [gap[kept]], shifts


def scores_at(keys: Array, probability: bool) -> Array:
    """Invert `order_keys`. A key past the range of the scores gives the end of that range."""
    if probability:
        keys = keys.clip(0, 2 * _HALF)
        nearest_end: Array = np.minimum(keys, 2 * _HALF - keys).view(np.float64)
        return np.asarray(np.where(keys > _HALF, 1 - nearest_end, nearest_end))
    return np.asarray(np.copysign(np.abs(keys.clip(-_INFINITY, _INFINITY)).view(np.float64), keys))
