"""Binary rows, split by class and sorted by score. After this one sort, every summary is cheap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas.ragged import sums_between

# Rows per pass of NumPy calls, so that the temporaries stay in the processor's cache.


class Run(NamedTuple):
    """One class's scores in ascending order, with no -0.0. Without weights, each row weighs 1."""

    scores: Array
    weights: Floats | None = None

    @property
    def size(self) -> int:
        return len(self.scores)

    @property
    def weight(self) -> float:
        return float(self.size if self.weights is None else self.weights.sum())

    def part(self, start: int, stop: int) -> "Run":
        return Run(self.scores[start:stop], None if self.weights is None else self.weights[start:stop])

    def take(self, rows: Array) -> "Run":
        return Run(self.scores[rows], None if self.weights is None else self.weights[rows])

    def dump(self) -> State:
        return self._asdict()

    def check(self, *, is_sorted: bool = True) -> None:
        scores, weights = self
        expect(scores.ndim == 1 and scores.dtype in (np.float32, np.float64), "its scores are malformed")
        in_order = not is_sorted or (scores[:-1] <= scores[1:]).all()
        expect(in_order and not np.isnan(scores.max(initial=0)), "its scores are unsorted")
        if weights is not None:
            fits = weights.shape == scores.shape and weights.dtype == np.float64
            expect(fits and (weights > 0).all(), "its weights are malformed")

    def rows_below(self, cuts: Array | Sequence[float], *, inclusive: bool = False) -> Array:
        """How many scores lie below each cut (or at it, if `inclusive`), compared in float64."""
        return self.scores.searchsorted(
            narrowed(cuts, self.scores.dtype, inclusive), "right" if inclusive else "left"
        )

    def weights_between(self, edges: Array) -> Floats:
        """The weight of the rows from each of the ascending positions to the next."""
        if self.weights is None:
            return np.subtract(edges[1:], edges[:-1], dtype=np.float64)
        return sums_between(self.weights, edges)


def narrowed(cuts: Array | Sequence[float], dtype: np.dtype[Any], inclusive: bool) -> Array:
    """Cuts to the same effect in the scores' precision, or searchsorted would widen every score."""
    cuts = np.asarray(cuts)
    if cuts.itemsize <= dtype.itemsize:
        return cuts
    with np.errstate(over="ignore"):
        narrow = cuts.astype(dtype)
        overshot = narrow > cuts if inclusive else narrow < cuts
        return np.where(overshot, np.nextafter(narrow, dtype.type(-np.inf if inclusive else np.inf)), narrow)


class SortedRows(NamedTuple):
    """Indexing by the label, 0 or 1, gives that class."""

    negative: Run
    positive: Run


def sort_rows(positive: Mask, scores: Array, weights: Floats | None) -> SortedRows:
    """Never changes its arguments, and shares no memory with them."""
    if weights is None and scores.min(initial=0) >= 0:
        return _sort_with_label_as_sign(positive, scores)
    sides = (np.flatnonzero(side) for side in (~positive, positive))
    return SortedRows(*(sort_run(scores[rows], None if weights is None else weights[rows]) for rows in sides))


def sort_run(scores: Array, weights: Floats | None = None) -> Run:
    """Takes `scores` over, and may sort it in place."""
    scores += 0  # Turns -0.0 into 0.0.
    if weights is None:
        scores.sort()
        return Run(scores)
    order = scores.argsort()
    return Run(scores[order], weights[order])


def as_one(runs: Sequence[Run]) -> Run:
    runs = [run for run in runs if run.size]
    if len(runs) < 2:
        return runs[0] if runs else Run(np.zeros(0, np.float32))
    return sort_run(*end_to_end(runs))


def end_to_end(runs: Sequence[Run]) -> Run:
    """In new arrays, and not sorted."""
    runs = [run for run in runs if run.size]
    scores = np.concatenate([np.zeros(0, np.float32), *(run.scores for run in runs)])
    if all(run.weights is None for run in runs):
        return Run(scores)
    return Run(
        scores, np.concatenate([np.ones(run.size) if run.weights is None else run.weights for run in runs])
    )


def _sort_with_label_as_sign(positive: Mask, scores: Array) -> SortedRows:
    """Floats of 0 or more sort as their bits do. With the label in the sign bit, the sort splits them too."""
    values = np.abs(scores)  # A copy, with no -0.0.
    bits = values.view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << (8 * values.itemsize - 1))
    for start in range(0, len(bits), TUNING.chunk_rows):
        bits[start : start + TUNING.chunk_rows] |= positive[start : start + TUNING.chunk_rows] * sign
    bits.sort()
    negatives = bits.searchsorted(sign)
    bits[negatives:] ^= sign
    return SortedRows(Run(values[:negatives]), Run(values[negatives:]))
