"""The one table that every curve metric reads: blocks of rows, from the top score down.

It may hold the blocks of many cells end to end. What is a number for one cell is then an array, and
`Page.sum`, `Page.largest` and `Page.each` go between the two, so that a formula is the same for both.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Mask
from streameval.formulas.ragged import per_member, reduced


class Blocks(NamedTuple):
    """Score ranges that do not overlap, and each class's weight in them.

    A block whose lowest and highest scores differ is *mixed*: the order of its rows is unknown.
    """

    lowest: Array
    highest: Array
    positive: Floats
    negative: Floats

    @classmethod
    def end_to_end(cls, parts: Iterable["Blocks"]) -> "Blocks":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, at: Array) -> "Blocks":
        return Blocks(*(column[at] for column in self))

    def widened(self) -> "Blocks":
        """Return a copy in float64."""
        return Blocks(*(column.astype(np.float64) for column in self))

    def joined_from(self, starts: Array) -> "Blocks":
        """Join the blocks from each of these ascending positions up to the next."""
        pairs = zip((np.minimum, np.maximum, np.add, np.add), self, strict=True)
        return Blocks(*(operation.reduceat(column, starts) for operation, column in pairs))


class Estimate(NamedTuple):
    """A value, and the range that holds the exact one."""

    value: Any
    low: Any
    high: Any


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Ranking:
    """All the blocks, in pages, so that they need not be in memory at once."""

    blocks: Callable[[], Iterable[Blocks]]
    positives: Any
    negatives: Any
    lightest: Any = 1.0  # No positive weighs less.
    whole: Any = True  # Every weight is a multiple of the lightest.
    edges: Array | None = None  # Between the cells, if there are many. They share one page.

    def each(self, values: Any, at: Array | None = None) -> Any:
        """For every block, or those `at` some positions, its cell's value."""
        if self.edges is None or not np.ndim(values):
            return values
        return per_member(values, self.edges_in(at))

    def edges_in(self, at: Array | None) -> Array:
        assert self.edges is not None
        return self.edges if at is None else at.searchsorted(self.edges)

    def at_prevalence(self, prevalence: float | None) -> "Ranking":
        """The same scores, with the classes reweighted. Without both classes, nothing is left to measure."""
        if prevalence is None:
            return self
        if not np.any(has_both := (self.positives > 0) & (self.negatives > 0)):
            return Ranking(tuple, 0.0, 0.0)

        def blocks() -> Iterator[Blocks]:
            for lowest, highest, positive, negative in self.blocks():
                positive = positive / self.each(self.positives) * prevalence
                yield Blocks(
                    lowest, highest, positive, negative / self.each(self.negatives) * (1 - prevalence)
                )

        lightest = np.minimum(self.lightest, self.positives) / self.positives * prevalence
        totals = has_both * prevalence, has_both * (1 - prevalence)
        return Ranking(blocks, *totals, lightest, self.whole, self.edges)

    def pages(self) -> Iterator["Page"]:
        tp = fp = 0.0
        for blocks in self.blocks():
            if len(blocks.lowest):
                running = self._running(blocks.positive, tp), self._running(blocks.negative, fp)
                tp, fp = running[0][-1], running[1][-1]
                yield Page(*blocks, *running, self)

    def _running(self, weights: Floats, start: float) -> Floats:
        """Each cell's sum starts afresh, or a light cell would be lost beside a heavy one."""
        totals = np.zeros(len(weights) + 1)
        after, accumulate = totals[1:], np.add.accumulate
        for first, stop in pairwise([0, len(weights)] if self.edges is None else self.edges.tolist()):
            accumulate(weights[first:stop], out=after[first:stop])
        if start:
            totals += start
        return totals


@dataclass(frozen=True)
class Page:
    """Consecutive blocks. Down to the end of block i, its cell has `tp[i + 1]` and `fp[i + 1]`."""

    lowest: Array
    highest: Array
    positive: Floats
    negative: Floats
    tp: Floats
    fp: Floats
    ranking: Ranking

    @cached
    def tp_above(self) -> Floats:
        return self._above(self.tp)

    @cached
    def fp_above(self) -> Floats:
        return self._above(self.fp)

    def _above(self, running: Floats) -> Floats:
        if self.ranking.edges is not None:
            running = running.copy()
            running[self.ranking.edges] = 0
        return running[:-1]

    @cached
    def mixed(self) -> Mask:
        return self.lowest != self.highest  # type: ignore[no-any-return]

    @cached
    def unsure(self) -> Array:
        """The blocks whose inner order can matter. That of negatives alone never does."""
        return np.flatnonzero(self.mixed & (self.positive > 0))

    def each(self, values: Any, at: Array | None = None) -> Any:
        return self.ranking.each(values, at)

    def sum(self, values: Floats, at: Array | None = None) -> Any:
        """For each cell, of a value for every block, or for those `at` some positions."""
        return (
            values.sum() if self.ranking.edges is None else reduced(np.add, values, self.ranking.edges_in(at))
        )

    def largest(self, values: Floats, at: Array | None = None) -> Any:
        """Likewise, or 0 if there is none. Each cell's is 0 or more."""
        if self.ranking.edges is None:
            return values.max(initial=0)
        return reduced(np.maximum, values, self.ranking.edges_in(at))


class Metric(NamedTuple):
    """A curve metric in two steps, so that one reading of the pages serves them all."""

    of_page: Callable[[Page], Any]
    combine: Callable[[list[Any]], Estimate]
    needs_negatives: bool = True
    feels_prevalence: bool = False
    is_reached: bool = False  # Its value is its low bound, which some threshold is sure to reach.
    # Its bounds from blocks that overlap. None if raising a positive's score never lowers it.
    of_overlapping: Callable[[Blocks], tuple[float, float]] | None = None


def measure(
    ranking: Ranking, metrics: Mapping[str, Metric], prevalence: float | None = None
) -> dict[str, Estimate]:
    # A cell that lacks a class divides by 0, and NumPy 1 sees an overflow in any division by a subnormal.
    with np.errstate(all="ignore"):
        if prevalence is not None:
            affected = {key: metric for key, metric in metrics.items() if metric.feels_prevalence}
            return measure(ranking, metrics) | measure(ranking.at_prevalence(prevalence), affected)
        defined = {
            key: np.logical_and(ranking.positives, ranking.negatives if metric.needs_negatives else True)
            for key, metric in metrics.items()
        }
        parts: dict[str, list[Any]] = {key: [] for key in metrics if defined[key].any()}
        for page in ranking.pages() if parts else ():
            for key, found in parts.items():
                found.append(metrics[key].of_page(page))
        estimates = dict.fromkeys(metrics, UNDEFINED)
        for key, found in parts.items():
            estimates[key] = Estimate(*np.where(defined[key], metrics[key].combine(found), np.nan))
        return estimates
