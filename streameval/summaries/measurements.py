"""The summaries of plain numbers, such as a regression's errors: their means, their spread and their bins."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from streameval._types import Floats
from streameval.errors import expect
from streameval.formulas.blocks import UNDEFINED, Estimate
from streameval.formulas.overlapping_blocks import tighten_bounds
from streameval.summaries.adaptive_bins import AdaptiveBins
from streameval.summaries.base import Summary
from streameval.summaries.binary_rows import GroupedRows, sort_rows


class Measurements(NamedTuple):
    """A batch of rows as named float64 columns, from which each summary takes those that it needs."""

    columns: Mapping[str, Floats]
    weights: Floats | None

    @property
    def weight(self) -> float:
        """The total weight of the rows."""
        return float(len(next(iter(self.columns.values()))) if self.weights is None else self.weights.sum())


def _exponent(weight: float) -> int:
    """Return the power of two by which a total weight must be divided to lie between 0.5 and 1."""
    return math.frexp(weight)[1]


def _expect_weight(name: str, stored: float, total: float) -> None:
    expect(abs(stored - total) <= 1e-6 * total, f"its {name} do not add up to its total weight")


@dataclass(frozen=True, eq=False)
class Averages(Summary):
    """The weighted mean of each of some columns.

    It keeps sums, so that a mean of whole numbers, such as 9 right in 10, is exact under any sharding. They
    are divided by a power of two near the total weight, which rounds nothing and prevents an overflow.
    """

    name = "averages"
    stored = ("weight", "sums")

    columns: tuple[str, ...]
    weight: float = 0.0
    sums: Floats = field(default_factory=lambda: np.zeros(0))  # It has no entries until there is some weight.

    def updated(self, rows: Measurements) -> Self:
        weight, columns = rows.weight, [rows.columns[name] for name in self.columns]
        with np.errstate(over="ignore", invalid="ignore"):  # A relative error may be infinite.
            if rows.weights is None:
                sums = np.ldexp([column.sum() for column in columns], -_exponent(weight))
            else:
                weights = np.ldexp(rows.weights, -_exponent(weight))
                sums = np.array([(weights * column).sum() for column in columns])
        return self.merged(replace(self, weight=weight, sums=sums))

    def merged(self, other: Self) -> Self:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        ours, theirs = (
            np.ldexp(part.sums, _exponent(part.weight) - _exponent(weight)) for part in (self, other)
        )
        with np.errstate(over="ignore"):
            return replace(self, weight=weight, sums=ours + theirs)

    def means(self) -> dict[str, float]:
        """Return each column's mean, which is nan if there is no weight."""
        if not self.weight:
            return dict.fromkeys(self.columns, math.nan)
        scaled_weight, _ = math.frexp(self.weight)
        return {
            name: total / scaled_weight for name, total in zip(self.columns, self.sums.tolist(), strict=True)
        }

    def check(self, weight: float) -> None:
        _expect_weight(self.name, self.weight, weight)
        expect(len(self.sums) == (len(self.columns) if weight else 0), "its averages are miscounted")


@dataclass(frozen=True, eq=False)
class Moments(Summary):
    """The covariances of some columns, merged by Chan's formula.

    Each column's mean is kept as two floats: a `centre`, and the `offset` that rounding it has lost. So the
    distance between two shards' means is accurate even for values that differ only in their last digits.
    """

    name = "moments"
    stored = ("weight", "centre", "offset", "covariance")

    columns: tuple[str, ...]
    weight: float = 0.0
    # These have no entries until there is some weight.
    centre: Floats = field(default_factory=lambda: np.zeros(0))
    offset: Floats = field(default_factory=lambda: np.zeros(0))
    covariance: Floats = field(default_factory=lambda: np.zeros(0))  # The matrix, flattened.

    def updated(self, rows: Measurements) -> Self:
        weight = rows.weight
        shares = None if rows.weights is None else rows.weights / weight

        def mean(values: Floats) -> Floats:
            return np.asarray(
                values.sum(axis=1) / weight if shares is None else (values * shares).sum(axis=1)
            )

        values = np.array([rows.columns[name] for name in self.columns])
        centre = mean(values)
        centre += mean(values - centre[:, None])  # Now a constant column's centre is exactly its value.
        values -= centre[:, None]
        offset = mean(values)
        values -= offset[:, None]
        covariance = np.einsum(
            "ik,jk->ij", values * (1 / weight if shares is None else shares), values
        ).ravel()
        return self.merged(replace(self, weight=weight, centre=centre, offset=offset, covariance=covariance))

    def merged(self, other: Self) -> Self:
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if not light.weight:
            return heavy
        weight = heavy.weight + light.weight
        heavy_share, light_share = heavy.weight / weight, light.weight / weight
        distance = (light.centre - heavy.centre) + (light.offset - heavy.offset)
        step = heavy.offset + light_share * distance
        centre = heavy.centre + step
        covariance = heavy_share * heavy.covariance + light_share * light.covariance
        covariance += heavy_share * light_share * np.outer(distance, distance).ravel()
        offset = step - (centre - heavy.centre)
        return replace(self, weight=weight, centre=centre, offset=offset, covariance=covariance)

    def covariance_of(self, column: str, other: str) -> float:
        """Return the covariance of two columns, which is nan if there is no weight."""
        position = self.columns.index(column) * len(self.columns) + self.columns.index(other)
        return float(self.covariance[position]) if self.weight else math.nan

    def variance_of(self, column: str) -> float:
        """Return a column's variance. The divisor is the total weight, and not one less."""
        return self.covariance_of(column, column)

    def check(self, weight: float) -> None:
        _expect_weight(self.name, self.weight, weight)
        size = len(self.columns) if weight else 0
        fits = len(self.centre) == len(self.offset) == size and len(self.covariance) == size**2
        expect(fits, "its moments are miscounted")
        are_finite = np.isfinite(np.concatenate([self.centre, self.offset, self.covariance])).all()
        expect(are_finite and (self.covariance[:: size + 1] >= 0).all(), "its moments are out of range")


@dataclass(frozen=True, eq=False)
class MeasurementBins(AdaptiveBins):
    """The score bins of one column, for its quantiles and its extremes. Every row counts as a negative."""

    column: str = ""

    def updated(self, rows: Measurements) -> Self:  # type: ignore[override]
        values = rows.columns[self.column]
        return super().updated(GroupedRows.of([sort_rows(np.zeros(len(values), bool), values, rows.weights)]))

    def extremes(self) -> tuple[float, float]:
        """Return the lowest and the highest value, which are exact."""
        return (float(self.lowest[0]), float(self.highest[-1])) if self.bin_count else (math.nan, math.nan)

    def quantiles(self) -> tuple[Estimate, Estimate, Estimate]:
        """Return the median, the 90th percentile and the 99th, each with its bounds."""
        if not self.bin_count:
            return UNDEFINED, UNDEFINED, UNDEFINED
        # A tiny weight may vanish in its bin's sum and yet decide a tie, so only whole weights are counts.
        views = [
            view if self.whole[0] else view._replace(weights_are_counts=False)
            for view in self.distributions()
        ]
        median = tighten_bounds(*(view.median() for view in views))
        p90, p99 = (tighten_bounds(*(view.quantile(Fraction(p, 100)) for view in views)) for p in (90, 99))
        return median, p90, p99
