"""Confidence intervals for the quantiles of a `Mean` or of a regression's errors, from order statistics.

A quantile jumps from row to row, so its jackknife variance is unreliable. The share of the rows below a
value is a smooth metric, so Woodruff's method measures that, and reads the interval off the distribution.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from streameval._types import Floats
from streameval.formulas.arithmetic import sum_of_others
from streameval.formulas.distributions import Distribution
from streameval.registry.metrics import describe
from streameval.report import Report
from streameval.statistics.comparison.jackknife import Interval, jackknife_standard_error
from streameval.summaries.base import Summaries
from streameval.summaries.measurements import MeasurementBins

_SLOPE_LEVEL = 0.95  # The slope of the quantile function is measured across the interval of this level.


@dataclass(frozen=True)
class SampleQuantile:
    """One quantile of a sample, with all that its confidence interval needs.

    Attributes:
        value: The quantile.
        share: The share of the rows at or below it, such as 0.9.
        distributions: Views of the sample, each of which bounds its quantiles.
        rows: The number of independent, unweighted rows that would be as precise as the sample.
        shares_below: The share of the weight below `value`, with each jackknife group left out in turn.
    """

    value: float
    share: float
    distributions: list[Distribution]
    rows: int
    shares_below: Floats

    def interval(self, level: float) -> Interval:
        """Return an interval that holds for any distribution, or NaNs if too few rows lie in a tail."""
        low_rank, high_rank = self._ranks(level)
        if low_rank < 1 or high_rank > self.rows:
            return math.nan, math.nan
        low = max(view.quantile(Fraction(low_rank, self.rows)).low for view in self.distributions)
        high = min(view.quantile(Fraction(high_rank, self.rows)).high for view in self.distributions)
        return min(low, self.value), max(high, self.value)

    def left_out(self) -> Floats:
        """Return the quantile with each group left out, as if the distribution were smooth around it."""
        low, high = self.interval(_SLOPE_LEVEL)
        if math.isnan(low) or not len(self.shares_below):
            return np.full(len(self.shares_below), np.nan)
        low_rank, high_rank = self._ranks(_SLOPE_LEVEL)
        # The wider side counts, since a tail is skewed and a test takes the error to be the same both ways.
        slope = 2 * max(self.value - low, high - self.value) * self.rows / (high_rank - low_rank)
        return np.asarray(self.value - slope * (self.shares_below - self.shares_below.mean()))

    def _ranks(self, level: float) -> tuple[int, int]:
        """Return the ranks, from 1, of the two rows between which the true quantile lies at this level."""
        from scipy import special

        def binomial_cdf(count: int) -> float:
            return float(special.betainc(self.rows - count, count + 1, 1 - self.share))

        tail = (1 - level) / 2
        low, high = (bisect_left(range(self.rows), chance, key=binomial_cdf) for chance in (tail, 1 - tail))
        return low, high + 1


def sample_quantiles(
    total: object, groups: Iterable[Summaries], report: Report, *, has_units: bool
) -> dict[str, SampleQuantile]:
    """Return the report's quantiles by key, or none if the state is not that of a `Mean` or a regression."""
    if not (isinstance(total, Summaries) and MeasurementBins in total and total.weight):
        return {}
    shares = {key: share for key in report if (share := describe(key).quantile) is not None}
    values, groups = np.array([report[key] for key in shares]), list(groups)
    weights = np.array([group.weight for group in groups])[:, None]
    # Rows that equal the quantile count as half below it.
    views = [group[MeasurementBins].distributions()[-1] for group in groups]
    below = np.array(
        [(view.cdf(values).value + view.cdf(values, strictly_below=True).value) / 2 for view in views]
    )
    left_out = np.zeros((0, len(values)))
    if len(groups) > 1:
        left_out = sum_of_others(weights * below) / sum_of_others(weights)
    distributions, quantiles = total[MeasurementBins].distributions(), {}
    for (key, share), shares_below in zip(shares.items(), left_out.T, strict=True):
        rows = total.count if total.weighted else total.weight
        if (has_units or total.weighted) and (error := jackknife_standard_error(shares_below).value) > 0:
            rows = min(rows, _variance_of_one_row(distributions[0], report[key]) / error**2)
        quantiles[key] = SampleQuantile(report[key], share, distributions, int(rows), shares_below)
    return quantiles


def _variance_of_one_row(distribution: Distribution, value: float) -> float:
    """Return the variance of what a row adds to the share below a value, which is 1, 0, or 1/2 for a tie."""
    below = distribution.cdf(np.array([value]), strictly_below=True).value.item()
    tied = distribution.cdf(np.array([value])).value.item() - below
    return max(float(below + tied / 4 - (below + tied / 2) ** 2), 0.0)
