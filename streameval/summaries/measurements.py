"""The summaries of plain numbers, such as a regression's errors: their means, their spread and their bins."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from streameval._types import Array, Floats, Mask, State
from streameval.errors import expect
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import Estimate
from streameval.formulas.overlapping_blocks import tighten_bounds
from streameval.formulas.ragged import (
    prefix_sums,
    repeat_over_segments,
    scatter_reduce,
    segment_sums,
    segment_weights,
)
from streameval.summaries.adaptive_bins import AdaptiveBins
from streameval.summaries.base import expect_weights
from streameval.summaries.binary_rows import GroupedRows, GroupedRun, Run
from streameval.summaries.grouped_summary import GroupedTotals

_PERCENTILES = 90, 99  # These are reported beside the median.


class Measurements(NamedTuple):
    """The rows of some groups as named float64 columns, from which each summary takes those that it needs."""

    columns: Mapping[str, Floats]
    weights: Floats | None
    edges: Array  # Where each group's rows begin, and then their total number.

    @property
    def group_weights(self) -> Floats:
        """The total weight of each group."""
        return segment_weights(self.weights, self.edges)


def _exponent(weight: Floats) -> Array:
    """Return the power of two by which each total weight must be divided to lie between 0.5 and 1."""
    return np.frexp(weight)[1]


@dataclass(frozen=True, eq=False)
class _ColumnTotals(GroupedTotals):
    """Each group's weight, and arrays about some columns. A group with no weight stores those as empty."""

    columns: tuple[str, ...]
    weight: Floats

    def dump(self) -> State:
        stored = super().dump()
        return stored if stored["weight"] else stored | dict.fromkeys(self.stored[1:], np.zeros(0))

    def _with_state(self, state: State) -> Self:
        for name in self.stored[1:]:
            size = getattr(self, name).shape[1] if state["weight"] else 0
            expect(len(state[name]) == size, f"its {self.name} are miscounted")
        return super()._with_state(state) if state["weight"] else self

    def check(self, weight: float | Floats) -> None:
        expect_weights(self.name, weight, self.weight)


@dataclass(frozen=True, eq=False)
class Averages(_ColumnTotals):
    """The weighted mean of each of some columns.

    It keeps sums, so that a mean of whole numbers, such as 9 right in 10, is exact under any sharding. They
    are divided by a power of two near the total weight, which rounds nothing and prevents an overflow.
    """

    name = "averages"
    stored = ("weight", "sums")

    sums: Floats  # This has shape (groups, columns).

    @classmethod
    def empty(cls, *columns: str) -> Self:
        return cls(columns, np.zeros(1), np.zeros((1, len(columns))))

    def _from_rows(self, rows: Measurements) -> Self:
        weight, columns = rows.group_weights, [rows.columns[name] for name in self.columns]
        with np.errstate(over="ignore", invalid="ignore"):  # A relative error may be infinite.
            if rows.weights is None:
                sums = np.ldexp([segment_sums(column, rows.edges) for column in columns], -_exponent(weight))
            else:
                weights = np.ldexp(rows.weights, repeat_over_segments(-_exponent(weight), rows.edges))
                sums = np.array([segment_sums(weights * column, rows.edges) for column in columns])
        return replace(self, weight=weight, sums=sums.T.copy())

    def _merge_fields(self, fields: State, targets: Array, group_count: int) -> State:
        weight = scatter_reduce(np.add, fields["weight"], targets, group_count)
        rescaled = np.ldexp(
            fields["sums"], (_exponent(fields["weight"]) - _exponent(weight)[targets])[:, None]
        )
        with np.errstate(over="ignore"):
            return {"weight": weight, "sums": scatter_reduce(np.add, rescaled, targets, group_count)}

    def group_means(self) -> dict[str, Floats]:
        """Return each column's mean in each group, which is nan if the group has no weight."""
        return dict(zip(self.columns, ratio(self.sums.T, np.frexp(self.weight)[0]), strict=True))

    def means(self) -> dict[str, float]:
        """Return each column's mean in the only group."""
        return {name: means.item() for name, means in self.group_means().items()}


@dataclass(frozen=True, eq=False)
class Moments(_ColumnTotals):
    """The covariances of some columns, merged by Chan's formula.

    Each column's mean is kept as two floats: a `centre`, and the `offset` that rounding it has lost. So the
    distance between two shards' means is accurate even for values that differ only in their last digits.
    """

    name = "moments"
    stored = ("weight", "centre", "offset", "covariance")

    centre: Floats  # These two have shape (groups, columns).
    offset: Floats
    covariance: Floats  # Each group's matrix, flattened.

    @classmethod
    def empty(cls, *columns: str) -> Self:
        count = len(columns)
        return cls(columns, np.zeros(1), np.zeros((1, count)), np.zeros((1, count)), np.zeros((1, count**2)))

    def _from_rows(self, rows: Measurements) -> Self:
        weight, edges, count = rows.group_weights, rows.edges, len(self.columns)
        shares = None if rows.weights is None else rows.weights / repeat_over_segments(weight, edges)
        divisors = weight.clip(1) if shares is None else 1  # A group without rows gets 0.

        def weighted(values: Floats) -> Floats:
            return values if shares is None else values * shares

        def mean(values: Floats) -> Floats:
            return segment_sums(weighted(values), edges) / divisors

        centres, offsets = np.zeros((2, len(weight), count))
        deviations = []
        for index, name in enumerate(self.columns):
            values = rows.columns[name]
            centre = mean(values)
            # After this, a constant column's centre is exactly its value.
            centre += mean(values - repeat_over_segments(centre, edges))
            values = values - repeat_over_segments(centre, edges)
            offset = mean(values)
            values -= repeat_over_segments(offset, edges)
            centres[:, index], offsets[:, index] = centre, offset
            deviations.append(values)
        centres, offsets = _rounded_sum(centres, offsets)
        covariance = np.zeros((len(weight), count, count))
        for i, first in enumerate(map(weighted, deviations)):
            for j in range(i, count):
                covariance[:, i, j] = covariance[:, j, i] = (
                    segment_sums(first * deviations[j], edges) / divisors
                )
        flattened = covariance.reshape(len(weight), -1)
        return replace(self, weight=weight, centre=centres, offset=offsets, covariance=flattened)

    def _merge_fields(self, fields: State, targets: Array, group_count: int) -> State:
        def total(values: Floats) -> Floats:
            return scatter_reduce(np.add, values, targets, group_count)

        weights, centres, offsets, covariances = (fields[name] for name in self.stored)
        weight = total(weights)
        shares = (weights / np.where(weight > 0, weight, 1)[targets])[:, None]
        # Distances are measured from each group's heaviest part, which is assigned last.
        order = weights.argsort(kind="stable")
        centre, offset = np.zeros((2, group_count, len(self.columns)))
        centre[targets[order]], offset[targets[order]] = centres[order], offsets[order]
        distances = (centres - centre[targets]) + (offsets - offset[targets])
        step = total(shares * distances)
        distances -= step[targets]
        between = ((shares * distances)[:, :, None] * distances[:, None, :]).reshape(covariances.shape)
        centre, offset = _rounded_sum(centre, offset + step)
        covariance = total(shares * covariances + between)
        return {"weight": weight, "centre": centre, "offset": offset, "covariance": covariance}

    def covariances(self, column: str, other: str) -> Floats:
        """Return each group's covariance of two columns, or nan. The divisor is the weight, not one less."""
        position = self.columns.index(column) * len(self.columns) + self.columns.index(other)
        return np.where(self.weight > 0, self.covariance[:, position], np.nan)

    def variance_of(self, column: str) -> float:
        """Return a column's variance in the only group."""
        return float(self.covariances(column, column).item())

    def check(self, weight: float | Floats) -> None:
        super().check(weight)
        are_finite = np.isfinite(np.hstack([self.centre, self.offset, self.covariance])).all()
        variances = self.covariance[:, :: len(self.columns) + 1]
        expect(are_finite and (variances >= 0).all(), "its moments are out of range")


def _rounded_sum(centre: Floats, step: Floats) -> tuple[Floats, Floats]:
    """Return the sum of a centre and a step, and what rounding that sum has lost."""
    total = centre + step
    return total, step - (total - centre)


@dataclass(frozen=True, eq=False)
class MeasurementBins(AdaptiveBins):
    """The score bins of one column, for its quantiles and its extremes. Every row counts as a negative."""

    column: str = ""

    def _merge_groups(  # type: ignore[override]
        self, sources: Sequence[tuple[Self, Array]], group_count: int, rows: Measurements | None
    ) -> Self:
        if rows is None:
            return super()._merge_groups(sources, group_count, None)
        # Both arrays are copies, and adding 0 turns -0.0 into 0.0.
        run = Run(rows.columns[self.column] + 0, None if rows.weights is None else rows.weights.copy())
        values = GroupedRun(run, rows.edges)
        values.sort()
        return super()._merge_groups(
            sources, group_count, GroupedRows.empty(group_count)._replace(negative=values)
        )

    def extremes(self) -> Floats:
        """Return each group's lowest and highest value, which are exact, in shape (2, groups)."""
        extremes, groups = np.full((2, self.group_count), math.nan), self.sizes.nonzero()[0]
        extremes[:, groups] = self.lowest[self.edges[groups]], self.highest[self.edges[groups + 1] - 1]
        return extremes

    def quantiles(self) -> list[Estimate]:
        """Return each group's median, 90th percentile and 99th, with their bounds."""
        # The axes are the quantile, the part of its estimate, and the group.
        quantiles = np.full((3, 3, self.group_count), math.nan)
        is_exact = (self.sizes > 0) & (self.shift == 0) & self.whole & (self.class_weights[:, 0] < 2**32)
        quantiles[..., is_exact] = self._exact_quantiles(is_exact)[:, None]
        for group in (~is_exact & (self.sizes > 0)).nonzero()[0].tolist():
            quantiles[..., group] = self.group_range(group, group + 1)._bounded_quantiles()
        return [Estimate(*estimate) for estimate in quantiles]

    def _exact_quantiles(self, is_chosen: Mask) -> Floats:
        """Look up the quantiles of the groups in which each bin is one value and its count, all at once."""
        counts = (
            self.negative if is_chosen.all() else np.where(is_chosen.repeat(self.sizes), self.negative, 0)
        )
        rows_before = prefix_sums(counts.astype(np.int64))
        first_rows = rows_before[self.edges]
        start, size = first_rows[:-1][is_chosen], np.diff(first_rows)[is_chosen]
        # These ranks count from 1. A median is the mean of the two in the middle, which may be the same.
        ranks = [(size + 1) // 2, size // 2 + 1, *((size * percent + 99) // 100 for percent in _PERCENTILES)]
        lower, upper, *others = self.lowest[rows_before.searchsorted(start + ranks) - 1].astype(float)
        return np.array([(lower + upper) / 2, *others])

    def _bounded_quantiles(self) -> list[Estimate]:
        """Return the quantiles of the only group, whatever its bins and weights."""
        # A tiny weight may vanish in its bin's sum and yet decide a tie, so only whole weights are counts.
        views = [
            view if self.whole[0] else view._replace(weights_are_counts=False)
            for view in self.distributions()
        ]
        shares = [Fraction(percent, 100) for percent in _PERCENTILES]
        median = tighten_bounds(*(view.median() for view in views))
        return [median, *(tighten_bounds(*(view.quantile(share) for view in views)) for share in shares)]
