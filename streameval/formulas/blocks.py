"""The table that every curve metric reads: blocks of rows, from the highest score down.

A *block* is a bin of scores, or one distinct score, with the weight of each class in it. The table may hold
the blocks of many groups (slices, panes or classes) end to end. A total is then an array with an entry for
each group. `BlockPage.sum`, `.max` and `.per_block` hide that difference, so each formula is written once.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Mask, Numbers
from streameval.formulas.ragged import repeat_over_segments, segment_reduce


class Blocks(NamedTuple):
    """Ranges of scores, and the weight of the positive and of the negative rows in each.

    A block whose lowest and highest scores differ is *mixed*: the order of its rows is unknown. Any other
    block is a true tie. Blocks do not overlap, except where a function says that they may.
    """

    lowest: Array
    highest: Array
    positive: Floats
    negative: Floats

    @classmethod
    def concatenate(cls, parts: Iterable["Blocks"]) -> "Blocks":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, positions: Array | slice) -> "Blocks":
        return Blocks(*(column[positions] for column in self))

    def as_float64(self) -> "Blocks":
        return Blocks(*(column.astype(np.float64) for column in self))

    def join_runs(self, starts: Array) -> "Blocks":
        """Join consecutive blocks, so that a new block begins at each of these ascending positions."""
        pairs = zip((np.minimum, np.maximum, np.add, np.add), self, strict=True)
        return Blocks(*(operation.reduceat(column, starts) for operation, column in pairs))


class Estimate(NamedTuple):
    """A value computed from binned scores, with bounds that hold the value that exact scores would give."""

    value: Numbers
    low: Numbers
    high: Numbers


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class RankedBlocks:
    """All the blocks of one or more groups, highest score first, read in pages to bound the memory."""

    blocks: Callable[[], Iterable[Blocks]]  # Each call reads the pages from the start.
    positives: Numbers  # Each group's total weight of positive rows.
    negatives: Numbers
    min_weight: Numbers = 1.0  # No positive row weighs less.
    weights_are_counts: Numbers = True  # Whether every weight is a multiple of `min_weight`.
    edges: Array | None = None  # Where the groups begin and end, if there are many. They share one page.

    def per_block(self, values: Numbers, positions: Array | None = None) -> Numbers:
        """Repeat each group's value for each of its blocks, or for each of its blocks among `positions`."""
        if self.edges is None or not np.ndim(values):
            return values
        return repeat_over_segments(values, self.edges_among(positions))

    def edges_among(self, positions: Array | None) -> Array:
        """Return the edges of the groups in an array that has only the blocks at `positions`."""
        assert self.edges is not None
        return self.edges if positions is None else positions.searchsorted(self.edges)

    def at_prevalence(self, prevalence: float) -> "RankedBlocks":
        """Reweight the classes to this share of positives. A group that lacks a class gets totals of 0."""
        has_both = (self.positives > 0) & (self.negatives > 0)
        if not np.any(has_both):
            return RankedBlocks(lambda: [], 0.0, 0.0)

        def reweighted_blocks() -> Iterator[Blocks]:
            for lowest, highest, positive, negative in self.blocks():
                positive = positive / self.per_block(self.positives) * prevalence
                negative = negative / self.per_block(self.negatives) * (1 - prevalence)
                yield Blocks(lowest, highest, positive, negative)

        return RankedBlocks(
            reweighted_blocks,
            positives=has_both * prevalence,
            negatives=has_both * (1 - prevalence),
            min_weight=np.minimum(self.min_weight, self.positives) / self.positives * prevalence,
            weights_are_counts=self.weights_are_counts,
            edges=self.edges,
        )

    def pages(self) -> Iterator["BlockPage"]:
        """Yield the pages that are not empty, with the running totals of each class."""
        tp_before = fp_before = 0.0
        for blocks in self.blocks():
            if len(blocks.lowest):
                tp, fp = self._cumsum(blocks.positive, tp_before), self._cumsum(blocks.negative, fp_before)
                tp_before, fp_before = tp[-1], fp[-1]
                yield BlockPage(*blocks, tp, fp, self)

    def _cumsum(self, weights: Floats, start: float) -> Floats:
        """Return `start`, and then the running total after each block."""
        totals = np.zeros(len(weights) + 1)
        after, accumulate = totals[1:], np.add.accumulate
        # Each group's sum starts afresh, or a light group would be lost to rounding after a heavy one.
        for first, stop in pairwise([0, len(weights)] if self.edges is None else self.edges.tolist()):
            accumulate(weights[first:stop], out=after[first:stop])
        if start:
            totals += start
        return totals


@dataclass(frozen=True)
class BlockPage:
    """Consecutive blocks of a `RankedBlocks`, with the counts at a threshold just below each block."""

    lowest: Array
    highest: Array
    positive: Floats
    negative: Floats
    tp: Floats  # `tp[i + 1]` is the positive weight in block i and above it, within its group.
    fp: Floats  # `fp[i + 1]` is the negative weight there.
    ranking: RankedBlocks

    @cached
    def tp_above(self) -> Floats:
        """The positive weight strictly above each block, within its group."""
        return self._above(self.tp)

    @cached
    def fp_above(self) -> Floats:
        """The negative weight strictly above each block, within its group."""
        return self._above(self.fp)

    def _above(self, running: Floats) -> Floats:
        """Return a class's weight strictly above each block, within its group."""
        if self.ranking.edges is not None:
            running = running.copy()
            running[self.ranking.edges] = 0
        return running[:-1]

    @cached
    def is_mixed(self) -> Mask:
        """A mask of the blocks that hold more than one distinct score."""
        return self.lowest != self.highest  # type: ignore[no-any-return]

    @cached
    def uncertain(self) -> Array:
        """The positions of the blocks whose inner order can matter: the mixed ones that have a positive."""
        return np.flatnonzero(self.is_mixed & (self.positive > 0))

    def per_block(self, values: Numbers, positions: Array | None = None) -> Numbers:
        """Repeat each group's value for each of its blocks, or for each of its blocks among `positions`."""
        return self.ranking.per_block(values, positions)

    def sum(self, values: Floats, positions: Array | None = None) -> Numbers:
        """Return each group's sum of `values`, which has an entry for each block or each of `positions`."""
        if self.ranking.edges is None:
            return values.sum()
        return segment_reduce(np.add, values, self.ranking.edges_among(positions))

    def max(self, values: Floats, positions: Array | None = None) -> Numbers:
        """Return each group's maximum of `values`, or 0 if it has none. No maximum may be negative."""
        if self.ranking.edges is None:
            return values.max(initial=0)
        return segment_reduce(np.maximum, values, self.ranking.edges_among(positions))


class CurveFormula(NamedTuple):
    """How to compute a curve metric. It has two steps, so that one pass over the pages serves all metrics."""

    per_page: Callable[[BlockPage], tuple[Numbers, ...]]  # Returns one page's partial result.
    combine: Callable[..., Estimate]  # Takes the list of all the pages' partial results.
    needs_negatives: bool = True  # Whether it is undefined without negatives, as all are without positives.
    depends_on_prevalence: bool = False
    value_is_low_bound: bool = False  # True of a maximum over thresholds, since a real threshold reaches it.
    # Returns (low, high) from overlapping blocks. None if raising a positive's score never lowers the metric.
    overlapping_bounds: Callable[[Blocks], tuple[float, float]] | None = None


def evaluate_formulas(
    ranking: RankedBlocks, formulas: Mapping[str, CurveFormula], prevalence: float | None = None
) -> dict[str, Estimate]:
    """Return each formula's estimate, under the same key. It is nan for a group that lacks a needed class."""
    # A group that lacks a class divides by 0, and NumPy 1 sees an overflow in any division by a subnormal.
    with np.errstate(all="ignore"):
        if prevalence is not None:
            affected = {key: formula for key, formula in formulas.items() if formula.depends_on_prevalence}
            as_observed = evaluate_formulas(ranking, formulas)
            return as_observed | evaluate_formulas(ranking.at_prevalence(prevalence), affected)
        is_defined = {
            key: np.logical_and(ranking.positives, ranking.negatives if formula.needs_negatives else True)
            for key, formula in formulas.items()
        }
        partial_results: dict[str, list[object]] = {key: [] for key in formulas if is_defined[key].any()}
        estimates = dict.fromkeys(formulas, UNDEFINED)
        if not partial_results:  # The pages need not be read.
            return estimates
        for page in ranking.pages():
            for key, results in partial_results.items():
                results.append(formulas[key].per_page(page))
        for key, results in partial_results.items():
            estimates[key] = Estimate(*np.where(is_defined[key], formulas[key].combine(results), np.nan))
        return estimates
