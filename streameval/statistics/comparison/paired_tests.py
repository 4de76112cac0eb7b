"""Tests whether a challenger differs from the baseline by more than chance and binning explain."""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from streameval.formulas.arithmetic import ROUNDING_TOLERANCE
from streameval.formulas.significance import critical_value, mcnemar_interval, mcnemar_p, two_sided_p
from streameval.registry.metrics import describe
from streameval.statistics.comparison.closed_forms import binomial_trials
from streameval.statistics.comparison.disagreements import Disagreements
from streameval.statistics.comparison.jackknife import (
    Interval,
    Replicates,
    StandardError,
    is_biased,
    uses_student,
)

_FEW_DISAGREEMENTS = 20  # Winning more rows than this gives a p-value below any usual alpha.


class PairedTestResult(NamedTuple):
    """The confidence interval of a difference, and its two-sided p-value."""

    low: float
    high: float
    p_value: float


_NO_DIFFERENCE = PairedTestResult(0.0, 0.0, 1.0)
_UNTESTABLE = PairedTestResult(math.nan, math.nan, math.nan)


class ModelPair(NamedTuple):
    """A baseline and a challenger that were evaluated on the same rows."""

    baseline: Replicates
    challenger: Replicates
    disagreements: Disagreements | None
    is_two_class: bool

    def test(self, key: str, difference: float, alpha: float) -> PairedTestResult:
        """Return the interval and p-value of `difference`, the challenger's `key` minus the baseline's.

        The interval's level is 1 - `alpha`. All three numbers are NaN if the key cannot be tested.
        """
        baseline, challenger = self.baseline, self.challenger
        if is_biased(key) or not math.isfinite(difference):
            return _UNTESTABLE
        if exact_result := self._mcnemar_test(key, alpha):
            return exact_result
        if describe(key).quantile is not None and key in baseline.closed_forms:
            # Close models have the same rows below a quantile, which would make any gap look significant.
            return self._overlap_test(key, alpha)
        error = challenger.standard_error(key, baseline)
        if not error.value > 0:
            # A standard error of 0 proves nothing, unless the models agree where they could have differed.
            could_differ = baseline.standard_error(key).value > 0 or challenger.has_same_values_as(baseline)
            if error.value == difference == 0 and could_differ:
                return _NO_DIFFERENCE
            # A mean that moved alike in every group has no t statistic, but the sign test applies.
            if error.value == 0 and difference and uses_student(key):
                p_value = mcnemar_p(int(error.degrees_of_freedom) + 1, 0)
                if p_value < alpha and abs(difference) > ROUNDING_TOLERANCE * abs(baseline.report[key]):
                    return PairedTestResult(difference, difference, p_value)
            return self._overlap_test(key, alpha)
        error = self._raised_for_few_disagreements(key, difference, error)
        # The difference is lowest where the challenger is at its low bound and the baseline at its high one.
        below, above = (challenger.binning_error(key) + baseline.binning_error(key)[::-1]).tolist()
        smallest_difference, margin = max(difference - below, -difference - above, 0), error.margin(alpha)
        p_value = two_sided_p(smallest_difference / error.value, error.degrees_of_freedom)
        return PairedTestResult(difference - below - margin, difference + above + margin, p_value)

    def _mcnemar_test(self, key: str, alpha: float) -> PairedTestResult | None:
        """Return the result of McNemar's exact test, or None if it does not suit this key and these rows."""
        if self.disagreements is None or key not in self.baseline.unweighted_keys:
            return None
        if (counts := self.disagreements.rises_and_falls(key)) is None:
            return None
        if not any(counts):
            return _NO_DIFFERENCE
        low, high = mcnemar_interval(*counts, binomial_trials(self.baseline.report, key), alpha)
        return PairedTestResult(low, high, mcnemar_p(*counts))

    def _overlap_test(self, key: str, alpha: float) -> PairedTestResult:
        """Test the difference by whether the two models' closed-form intervals overlap.

        This test is conservative, but it needs no variance of the difference.
        """
        if key not in self.baseline.closed_forms or key not in self.challenger.closed_forms:
            return _UNTESTABLE

        def interval(alpha: float) -> Interval:
            challenger_low, challenger_high = self.challenger.closed_forms[key](1 - alpha)
            baseline_low, baseline_high = self.baseline.closed_forms[key](1 - alpha)
            return challenger_low - baseline_high, challenger_high - baseline_low

        def is_significant(alpha: float) -> bool:
            low, high = interval(alpha)
            return low > 0 or high < 0

        low, high = interval(alpha)
        if math.isnan(low):
            return _UNTESTABLE
        # The p-value is the smallest alpha of a fine grid at which the intervals are apart.
        alphas = np.geomspace(1e-13, 1, 2**14).tolist()
        return PairedTestResult(low, high, alphas[bisect_left(alphas[:-1], True, key=is_significant)])

    def _raised_for_few_disagreements(
        self, key: str, difference: float, error: StandardError
    ) -> StandardError:
        """Raise the standard error if the two models disagree on too few rows to justify it.

        The p-value is then at least McNemar's for one model winning all those rows, or 0.5 if that is less.
        """
        metric = describe(key)
        is_rate = metric.from_predicted_labels and not metric.is_share_of_rows
        if not (self.disagreements and self.is_two_class and is_rate):
            return error
        count = int(self.disagreements.counts.sum())
        if not 0 < count <= _FEW_DISAGREEMENTS:
            return error
        max_t = critical_value(min(mcnemar_p(count, 0), 0.5), error.degrees_of_freedom)
        return error._replace(value=max(error.value, abs(difference) / max_t))
