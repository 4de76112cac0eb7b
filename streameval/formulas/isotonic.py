"""Isotonic regression: the non-decreasing function from score to share of positives that fits best.

The fit is SciPy's pool-adjacent-violators algorithm (PAVA). SciPy is imported on first use.
"""

from typing import NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.formulas.blocks import Blocks, RankedBlocks

MAX_KNOT_SCORE = 1e300  # Infinite scores are clipped to this, because interpolation needs finite knots.


class IsotonicCurve(NamedTuple):
    """A function given by its knots, which straight lines join. It is flat beyond the first and the last."""

    scores: Floats
    shares: Floats

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self.scores, self.shares).clip(0, 1))


def fit_isotonic(scores: Floats, positive: Floats, negative: Floats) -> IsotonicCurve:
    """Fit the curve to each class's weight at some ascending scores. A score with no weight is ignored.

    >>> positive = np.array([0.0, 1, 0])
    >>> curve = fit_isotonic(np.array([1.0, 2, 3]), positive, negative=1 - positive)
    >>> curve(np.array([1, 1.5, 2, 3])).tolist()
    [0.0, 0.25, 0.5, 0.5]
    """
    blocks = Blocks(scores, scores, positive, negative).take(positive + negative > 0)
    return _curve_through(_pool_violators(blocks))


def fit_isotonic_to_blocks(ranking: RankedBlocks) -> IsotonicCurve:
    """Fit the curve to the blocks of one group."""
    # What is pooled within a page stays pooled in the whole, so only each page's pools are kept in memory.
    ascending = slice(None, None, -1)
    pools = [_pool_violators(page.take(ascending)) for page in ranking.blocks() if len(page.lowest)]
    return _curve_through(_pool_violators(Blocks.concatenate(pools[ascending])))


def _pool_violators(blocks: Blocks) -> Blocks:
    """Join neighbours among these ascending blocks until their shares of positives strictly rise."""
    from scipy.optimize import isotonic_regression

    # SciPy's running means are rounded, and can leave two pools with equal shares apart. So the shares are
    # computed again from the pools' weights, until nothing more is joined.
    while True:
        weight = blocks.positive + blocks.negative
        starts = isotonic_regression(blocks.positive / weight, weights=weight).blocks[:-1]
        blocks = blocks.join_runs(starts)
        if len(starts) == len(weight):
            return blocks


def _curve_through(pools: Blocks) -> IsotonicCurve:
    """Return the curve that has a knot at both ends of each pool."""
    ends = np.column_stack([pools.lowest, pools.highest]).ravel().astype(float)
    scores, first = np.unique(ends.clip(-MAX_KNOT_SCORE, MAX_KNOT_SCORE), return_index=True)
    return IsotonicCurve(scores, (pools.positive / (pools.positive + pools.negative))[first // 2])
