"""How much each key of each model varies by chance: a delete-a-group jackknife, or DeLong's for the AUC."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._text import in_words
from streameval._types import Floats
from streameval.formulas.student import critical_value, variance_ratio_p
from streameval.registry.metrics import Variance, describe
from streameval.report import Report, with_intervals

TOO_FEW, FEW = 10, 100
_NO_INTERVAL = math.nan, math.nan
_ROUNDING = 1e-13  # Relatively. Results that differ by less differ by the order of their sums.
_DISAGREEMENT = 1e-5  # Two standard errors disagree if chance would part them so far less often than this.


class Spread(NamedTuple):
    """A standard error, and its degrees of freedom."""

    error: float
    degrees: float

    def agrees_with(self, other: "Spread") -> bool:
        if not (self.error > 0 and other.error > 0):
            return False
        return variance_ratio_p(self.error / other.error, self.degrees, other.degrees) > _DISAGREEMENT

    def margin(self, alpha: float) -> float:
        return self.error * critical_value(alpha, self.degrees) if self.error > 0 else self.error


UNKNOWN = Spread(math.nan, math.nan)


def jackknifed(left_out: Floats, size: float = 0.0) -> Spread:
    """From a result with each group left out in turn. `size` is that of what it is a difference of."""
    if len(left_out) < 2 or not np.isfinite(left_out).all():
        return UNKNOWN
    scale = max(np.abs(left_out).max(), size) or 1.0
    spread = float((left_out / scale).std())
    return Spread(math.sqrt(len(left_out) - 1) * spread * scale * (spread > _ROUNDING), len(left_out) - 1)


@dataclass(frozen=True)
class Replicates:
    """A model's report, and what chance does to it."""

    report: Report
    left_out: dict[str, Floats]  # For each key that is no tally, its value without each group.
    barred: frozenset[str]  # The keys that rest on too few rows for a jackknife.
    notes: list[str]
    counted: frozenset[str]  # The AUC and the rates, if every row counts once toward them.
    closed: Mapping[str, Callable[[float], tuple[float, float]]]  # Their intervals, if rows are independent.
    influences: Floats | None = None  # What each kept or distinct row adds to the error of the AUC.
    hidden_variance: float = 0.0  # What the AUC's variance may have lost as the distinct rows were rounded.
    dealt: Mapping[str, Floats] = field(default_factory=dict)  # As `left_out`, from the distinct rows.

    def spread(self, key: str, baseline: "Replicates | None" = None) -> Spread:
        """That of the key, or of its difference from a baseline that has the same rows."""
        if key in self.barred or (baseline is not None and key in baseline.barred):
            return UNKNOWN
        if key == "roc_auc" and self.influences is not None:
            gaps, hidden = self.influences, self.hidden_variance
            if baseline is not None and baseline.influences is not None:
                gaps, hidden = gaps - baseline.influences, hidden + baseline.hidden_variance
            return Spread(math.sqrt(np.square(gaps).sum() + hidden), math.inf)
        return jackknifed(*self.steadiest(key, baseline))

    def steadiest(self, key: str, baseline: "Replicates | None" = None) -> tuple[Floats, float]:
        """Return the key's left-out values, less the baseline's, and the size of what was subtracted.

        Those of the distinct rows are the same in any order. Those of the groups are always valid, so they
        serve where the two disagree.
        """
        size = float(np.abs(self.left_out[key]).max(initial=0))
        with np.errstate(invalid="ignore"):
            grouped = self.left_out[key] - (0 if baseline is None else baseline.left_out[key])
            if key not in self.dealt:
                return grouped, size
            dealt = self.dealt[key] - (0 if baseline is None else baseline.dealt[key])
        return dealt if jackknifed(dealt, size).agrees_with(jackknifed(grouped, size)) else grouped, size

    def slack(self, key: str) -> Floats:
        """Return how far below the key's value, and how far above it, the exact one may lie."""
        if key not in self.report.bounds:
            return np.zeros(2)
        value, (low, high) = self.report[key], self.report.bounds[key]
        return np.array([value - low if low < value else 0.0, high - value if high > value else 0.0])

    def is_like(self, other: "Replicates") -> bool:
        """Whether no key tells the two apart."""
        pairs = ((own, other.left_out.get(key, ())) for key, own in self.left_out.items())
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def interval(self, key: str, level: float) -> tuple[float, float]:
        if key in self.closed:
            return self.closed[key](level)
        value, spread = self.report[key], self.spread(key)
        if not (spread.error > 0 and math.isfinite(value)):
            return _NO_INTERVAL
        least, most = describe(key).range
        forth, back = _stretching(least, most)
        with np.errstate(all="ignore"):
            middle, stretched = forth(np.float64(value)), jackknifed(forth(self.steadiest(key)[0]))
            if math.isfinite(middle) and stretched.error > 0:
                ends = back(middle + np.array([-1, 1]) * stretched.margin(1 - level))
            else:
                ends = value + np.array([-1, 1]) * spread.margin(1 - level)
        low, high = ends + self.slack(key) * [-1, 1]
        return least if is_biased(key) else max(float(low), least), min(float(high), most)

    def reported(self, level: float) -> Report:
        """With its intervals, and a note on each way in which they may fail."""
        intervals = {key: self.interval(key, level) for key in self.left_out}
        usable = [
            key for key, (low, _) in intervals.items() if not math.isnan(low) and key not in self.closed
        ]
        flat = [
            key
            for key in intervals
            if key not in (*usable, *self.barred, *self.closed) and not math.isnan(self.report[key])
        ]
        remarks = {
            "{} no interval, since leaving out a few rows either changes nothing or leaves no value.": flat,
            "{} an interval that may be too narrow, since a few rows or units cause most of the variation.": [
                key for key in usable if self._is_lopsided(key)
            ],
            "{} an interval that may be too narrow, since a confusion count is under 10 rows.": [
                key for key in usable if describe(key).needs_full_cells and self._has_a_thin_cell
            ],
            "{} an approximate interval.": [key for key in usable if _is_approximate(key)],
            "{} only an upper limit, since noise inflates it.": [key for key in usable if is_biased(key)],
        }
        notes = [
            note.format(f"{in_words(keys, 6)} {'has' if len(keys) == 1 else 'have'}")
            for note, keys in remarks.items()
            if keys
        ]
        return with_intervals(self.report, intervals, level, [*self.notes, *notes])

    def _is_lopsided(self, key: str) -> bool:
        if len(left_out := self.steadiest(key)[0]) < 20 or _is_approximate(key) or is_biased(key):
            return False
        gaps = np.abs(left_out - left_out.mean())
        return bool(np.square(gaps / gaps.max()).sum() < 1 / 0.6)

    @cached
    def _has_a_thin_cell(self) -> bool:
        cells = [self.report.get(key, math.inf) for key in ("tp", "fp", "fn", "tn")]
        return bool(min(cells) < TOO_FEW * sum(cells) / max(self.report.get("count", 1), 1) < math.inf)


def is_biased(key: str) -> bool:
    """Return whether noise inflates a metric, so that only the upper end of its interval holds."""
    return describe(key).variance is Variance.UPPER_LIMIT_ONLY


def _is_approximate(key: str) -> bool:
    return describe(key).variance is Variance.APPROXIMATE_JACKKNIFE


def _stretching(least: float, most: float) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """To the whole line and back: by the logit, the logarithm, or not at all."""
    if math.isfinite(most):
        return lambda x: np.log((x - least) / (most - x)), lambda z: least + (most - least) / (1 + np.exp(-z))
    return (np.log, np.exp) if least == 0 else (np.asarray, np.asarray)


def varying_keys(report: Report) -> list[str]:
    """Those that chance affects, as it does no tally."""
    return [key for key, own in report.items() if isinstance(own, Real) and not describe(key).is_count]


def testable_keys(report: Report) -> list[str]:
    return [key for key in varying_keys(report) if not is_biased(key)]
