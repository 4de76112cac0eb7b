"""`Disagreements` counts the rows that only one of two models got right, for McNemar's exact test."""

from typing import NamedTuple

import numpy as np

from streameval._types import Array, State
from streameval.core.task import RowCorrectness
from streameval.errors import expect
from streameval.registry.metrics import Binomial, Variance, describe

_MAX_UNITS = 1024  # With more disagreements than this, the jackknife over units is accurate.


class Disagreements(NamedTuple):
    """Counts of the rows that only one of the baseline and the challenger got right.

    `counts` is indexed by `[is_positive, challenger_was_right]`. `units` holds the hashed units of those
    rows, if they came with units.
    """

    counts: Array = np.zeros((2, 2), np.int64)
    units: Array = np.zeros(0, np.uint64)

    @classmethod
    def between(
        cls, baseline: RowCorrectness, challenger: RowCorrectness, units: Array | None
    ) -> "Disagreements":
        """Count the disagreements in one batch, given which of its rows each model got right."""
        differing = np.flatnonzero(baseline.is_right != challenger.is_right)
        is_positive = 0 if baseline.is_positive is None else baseline.is_positive[differing]
        counts = np.bincount(2 * is_positive + challenger.is_right[differing], minlength=4).reshape(2, 2)
        return cls(counts) if units is None else cls(counts, units[differing])

    def merged(self, other: "Disagreements") -> "Disagreements | None":
        """Return the sum of both counts, or None if their rows are not known to be independent.

        They are not if a unit has two of the rows, or if there are too many units to keep.
        """
        units = np.concatenate([self.units, other.units])
        if len(units) > _MAX_UNITS or len(distinct := np.unique(units)) < len(units):
            return None
        return Disagreements(self.counts + other.counts, distinct)

    def rises_and_falls(self, key: str) -> tuple[int, int] | None:
        """Count the rows on which the challenger raises the key, and those on which it lowers it.

        Return None unless the key is a rate with the same denominator for both models, such as recall, or
        the mean of scores that are 1 for a right answer and 0 for a wrong one.
        """
        rate = describe(key).variance
        if rate is Variance.STUDENT:
            falls, rises = self.counts.sum(axis=0).tolist()
            return rises, falls
        if not isinstance(rate, Binomial) or not rate.hits:
            return None
        # Where only the challenger is right, a row moves from the first cell of its class to the second.
        cells, denominator = (("fp", "tn"), ("fn", "tp")), rate.hits + rate.misses
        if any((wrong in denominator) != (right in denominator) for wrong, right in cells):
            return None
        signs = [(right in rate.hits) - (wrong in rate.hits) for wrong, right in cells]
        directions = np.outer(signs, [-1, 1])  # It is indexed as `counts` is.
        return int(self.counts[directions > 0].sum()), int(self.counts[directions < 0].sum())

    def dump(self) -> State:
        return self._asdict()

    @classmethod
    def restored(cls, stored: State) -> "Disagreements":
        """Check and restore what `dump` saved."""
        counts, units = stored["counts"], stored["units"]
        are_counts = counts.shape == (2, 2) and counts.dtype == np.int64 and counts.min() >= 0
        expect(are_counts and units.ndim == 1 and units.dtype == np.uint64, "its disagreements are malformed")
        return cls(counts, units)
