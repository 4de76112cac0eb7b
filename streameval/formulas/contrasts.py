"""Tests of the difference between a metric in two samples, for many pairs at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats
from streameval.formulas.class_rates import sum_of_others
from streameval.formulas.intervals import wilson_ends

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Measures:
    """A metric in each of many samples. Its variance sums `variance / trials` along the last axis."""

    value: Floats  # nan where the rows are too few to test.
    rows: Floats
    slack: Floats  # How far binning may hide the exact value: below this one, and above it.
    trials: Floats
    variance: Floats  # That of one trial.
    degrees: Floats
    swings: Floats  # What each group of units adds to its error. Two samples may share units.

    def _columns(self) -> list[Floats]:
        return [getattr(self, own.name) for own in fields(self)]

    def __getitem__(self, places: Array) -> "Measures":
        return Measures(*(own[places] for own in self._columns()))

    @classmethod
    def joined(cls, parts: Sequence["Measures"]) -> "Measures":
        return cls(*map(np.concatenate, zip(*(own._columns() for own in parts), strict=True)))

    def of_the_others(self) -> "Measures":
        """For each sample, the mean of all the others, weighted by their rows."""
        weight, total = self.rows[:, None], sum_of_others(self.rows)[:, None]
        parts = weight**2 * self.variance / self.trials
        trials, swings = (
            total**2 / sum_of_others(weight**2 / self.trials),
            sum_of_others(weight * self.swings) / total,
        )
        error = (swings**2).sum(1, keepdims=True) if swings.size else sum_of_others(parts) / total**2
        with np.errstate(invalid="ignore"):
            degrees = np.fmax(sum_of_others(parts) ** 2 / sum_of_others(parts**2 / self.degrees), 1)
        value, slack = (
            sum_of_others(self.rows * self.value) / total[:, 0],
            sum_of_others(weight * self.slack) / total,
        )
        return Measures(value, total[:, 0], slack, trials, error * trials, degrees, swings)


@dataclass(frozen=True)
class Contrast(ABC):
    """`observed` less `expected`. Confidence is given as z, the normal deviate with the same tail."""

    observed: Measures
    expected: Measures

    @cached
    def difference(self) -> Floats:
        return self.observed.value - self.expected.value

    @cached
    def bounds(self) -> tuple[Floats, Floats]:
        """The least and the most that the difference would be without binning."""
        below, above = (self.observed.slack + self.expected.slack[:, ::-1]).T
        return self.difference - below, self.difference + above

    @abstractmethod
    def margins(self, z: float | Floats) -> tuple[Floats, Floats]:
        """How far the interval reaches below the difference, and above it."""

    @abstractmethod
    def strength(self, excess: Floats) -> Floats:
        """The z at which the interval's margin toward 0 is `excess`."""


class Welch(Contrast):
    """Student's t with Welch's degrees of freedom, through Wallace's bound, which never overstates z."""

    @cached
    def _spread(self) -> tuple[Floats, Floats]:
        one, other = self.observed, self.expected
        # A small sample that missed the rare bad rows would also miss the variance that they cause.
        pooled = (one.trials * one.variance + other.trials * other.variance) / (one.trials + other.trials)
        parts = np.hstack([np.maximum(side.variance, pooled) / side.trials for side in (one, other)])
        with np.errstate(invalid="ignore"):
            degrees = 1 / (
                (parts / parts.sum(1, keepdims=True)) ** 2 / np.hstack([one.degrees, other.degrees])
            ).sum(1)
        if groups := one.swings.shape[1]:
            degrees = np.minimum(degrees, groups - 1)
        variance = parts.sum(1) - 2 * (one.swings * other.swings).sum(1)
        least = _ROUNDING * np.maximum(np.abs(one.value), np.abs(other.value))
        return np.maximum(np.sqrt(variance.clip(1e-300)), least), np.nan_to_num(degrees, nan=1e9)

    def margins(self, z: float | Floats) -> tuple[Floats, Floats]:
        error, degrees = self._spread
        margin = error * np.sqrt(degrees * np.expm1(z**2 / (degrees - 0.5)))
        return margin, margin

    def strength(self, excess: Floats) -> Floats:
        error, degrees = self._spread
        return np.asarray(np.sqrt((degrees - 0.5) * np.log1p((excess / error) ** 2 / degrees)))


class Newcombe(Contrast):
    """For two proportions, from the Wilson interval of each."""

    def margins(self, z: float | Floats) -> tuple[Floats, Floats]:
        (below, above), (other_below, other_above) = (
            np.abs(wilson_ends(side.value, side.trials[:, 0], z) - side.value)
            for side in (self.observed, self.expected)
        )
        return np.hypot(below, other_above), np.hypot(above, other_below)

    def strength(self, excess: Floats) -> Floats:
        low, high = np.zeros(len(excess)), self._likelihood_ratio()
        for _ in range(50):
            is_clear = np.where(self.difference > 0, *self.margins(middle := (low + high) / 2)) < excess
            low, high = np.where(is_clear, middle, low), np.where(is_clear, high, middle)
        return low

    def _likelihood_ratio(self) -> Floats:
        """As z. It caps Wilson's, which far in the tail takes two hits of a rare event for a sure change."""
        counts = np.array(
            [side.trials[:, 0] * [side.value, 1 - side.value] for side in (self.observed, self.expected)]
        )
        usual = counts.sum(0) * counts.sum(1, keepdims=True) / counts.sum((0, 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            deviance = 2 * np.where(counts > 0, counts * np.log(counts / usual), 0).sum((0, 1))
        return np.asarray(np.sqrt(deviance.clip(0)))
