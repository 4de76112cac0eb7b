"""The rising curve from score to share of positives that fits some bins best."""

from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats
from streameval.formulas.blocks import Blocks, Ranking

LARGEST = 1e300  # A line needs finite ends.


class Isotonic(NamedTuple):
    """Knots, joined by straight lines. It is flat beyond the first and the last."""

    scores: Floats
    shares: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self.scores, self.shares).clip(0, 1))


def isotonic(scores: Floats, positive: Floats, negative: Floats) -> Isotonic:
    """By pooling adjacent violators. The scores ascend, and each has some weight.

    >>> positive = np.array([0.0, 1, 0])
    >>> curve = isotonic(np.array([1.0, 2, 3]), positive, negative=1 - positive)
    >>> curve(np.array([1, 1.5, 2, 3])).tolist()
    [0.0, 0.25, 0.5, 0.5]
    """
    return _knots(_pooled(Blocks(scores, scores, positive, negative)))


def isotonic_of(ranking: Ranking) -> Isotonic:
    """What is pooled within a page stays pooled, so only one page is in memory at a time."""
    pages = [_pooled(Blocks(*(own[::-1] for own in page))) for page in ranking.blocks() if len(page.lowest)]
    return _knots(_pooled(Blocks(*map(np.concatenate, zip(*pages[::-1], strict=True)))))


def _pooled(blocks: Blocks) -> Blocks:
    starts = _pools(blocks.positive, blocks.positive + blocks.negative)
    ends = blocks.lowest[starts], blocks.highest[np.append(starts[1:], len(blocks.lowest)) - 1]
    return Blocks(*ends, *(np.add.reduceat(own, starts) for own in blocks[2:]))


def _knots(pools: Blocks) -> Isotonic:
    ends = np.column_stack(pools[:2]).ravel().astype(float).clip(-LARGEST, LARGEST)
    scores, first = np.unique(ends, return_index=True)
    return Isotonic(scores, (pools.positive / (pools.positive + pools.negative))[first // 2])


def _pools(positive: Floats, weight: Floats) -> Array:
    """Where each begins."""
    starts, before = np.arange(len(weight)), np.inf
    while len(starts) < 0.9 * before:  # Whole runs at once, for as long as that pays.
        before, shares = len(starts), positive / weight
        kept = np.flatnonzero(np.append(True, shares[1:] > shares[:-1]))
        starts, positive, weight = (
            starts[kept],
            np.add.reduceat(positive, kept),
            np.add.reduceat(weight, kept),
        )
    pools: list[tuple[int, float, float]] = []
    for start, hits, total in zip(starts.tolist(), positive.tolist(), weight.tolist(), strict=True):
        while pools and pools[-1][1] / pools[-1][2] >= hits / total:
            start, more_hits, more = pools.pop()
            hits, total = hits + more_hits, total + more
        pools.append((start, hits, total))
    return np.array([own[0] for own in pools])
