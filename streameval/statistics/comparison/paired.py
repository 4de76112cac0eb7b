"""`Pair` tests whether a challenger differs from the baseline by more than chance and binning explain."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from streameval.formulas.intervals import mcnemar_interval, mcnemar_p
from streameval.formulas.student import critical_value, two_sided_p
from streameval.registry.metrics import describe
from streameval.statistics.comparison.closed_forms import trials_of
from streameval.statistics.comparison.disagreements import Disagreements
from streameval.statistics.comparison.jackknife import Replicates, Spread, is_biased

_FEW_DISAGREEMENTS = 20  # Winning more rows than this gives a p-value below any usual alpha.


class Test(NamedTuple):
    """The interval of a difference, and its two-sided p-value."""

    low: float
    high: float
    p_value: float


_NO_DIFFERENCE, _UNKNOWN = Test(0.0, 0.0, 1.0), Test(math.nan, math.nan, math.nan)


class Pair(NamedTuple):
    """A baseline and a challenger that were evaluated on the same rows."""

    baseline: Replicates
    challenger: Replicates
    disagreements: Disagreements | None
    classes: int

    def test(self, key: str, value: float, alpha: float) -> Test:
        """Return the interval and p-value of `value`, which is the challenger's `key` minus the baseline's.

        The interval's level is 1 - `alpha`. All three numbers are NaN if the key cannot be tested.
        """
        baseline, challenger = self.baseline, self.challenger
        if is_biased(key) or not math.isfinite(value):
            return _UNKNOWN
        if (
            self.disagreements
            and key in baseline.counted
            and (moves := self.disagreements.rises_and_falls(key))
        ):
            if not any(moves):
                return _NO_DIFFERENCE
            return Test(*mcnemar_interval(*moves, trials_of(baseline.report, key), alpha), mcnemar_p(*moves))
        spread = challenger.spread(key, baseline)
        if not spread.error > 0:
            # A standard error of 0 proves nothing, unless the models agree where they could have differed.
            could_differ = baseline.spread(key).error > 0 or challenger.is_like(baseline)
            if spread.error == value == 0 and could_differ:
                return _NO_DIFFERENCE
            return self._from_separate_intervals(key, alpha)
        spread = self._no_surer_than_the_disagreements(key, value, spread)
        below, above = (challenger.slack(key) + baseline.slack(key)[::-1]).tolist()
        least, margin = max(value - below, -value - above, 0), spread.margin(alpha)
        p_value = two_sided_p(least / spread.error, spread.degrees)
        return Test(value - below - margin, value + above + margin, p_value)

    def _from_separate_intervals(self, key: str, alpha: float) -> Test:
        """Test the difference by whether the two models' closed-form intervals overlap.

        This test is conservative, but it needs no variance of the difference.
        """
        if key not in self.baseline.closed or key not in self.challenger.closed:
            return _UNKNOWN

        def ends(alpha: float) -> tuple[float, float]:
            (low, high), (baseline_low, baseline_high) = (
                model.closed[key](1 - alpha) for model in (self.challenger, self.baseline)
            )
            return low - baseline_high, high - baseline_low

        def are_apart(alpha: float) -> bool:
            low, high = ends(alpha)
            return low > 0 or high < 0

        low, high = ends(alpha)
        if math.isnan(low):
            return _UNKNOWN
        alphas = np.geomspace(1e-13, 1, 2**14)
        return Test(low, high, float(alphas[bisect_left(alphas[:-1].tolist(), True, key=are_apart)]))

    def _no_surer_than_the_disagreements(self, key: str, value: float, spread: Spread) -> Spread:
        """Raise the standard error if the two models disagree on too few rows to justify it.

        The p-value is then at least McNemar's for one model winning all those rows, or 0.5 if that is less.
        """
        metric = describe(key)
        is_rate = metric.from_predicted_labels and not metric.is_share_of_rows
        if not (self.disagreements and self.classes == 2 and is_rate):
            return spread
        if not 0 < (count := int(self.disagreements.counts.sum())) <= _FEW_DISAGREEMENTS:
            return spread
        most_t = critical_value(min(mcnemar_p(count, 0), 0.5), spread.degrees)
        return spread._replace(error=max(spread.error, abs(value) / most_t))
