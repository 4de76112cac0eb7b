"""Tests many slices at once, and groups the significant ones into one finding for each failure."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Floats
from streameval.formulas.contrasts import Contrast
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey, component_slices
from streameval.registry.metrics import Metric, describe
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.findings.finding import Finding, is_rise, slice_of

_Z_OF_POWER = 0.84  # The normal quantile for a power of 80%, at which four differences in five are found.


class ScoredFinding(NamedTuple):
    """A finding with its z-score under sampling alone, which is highest in the slice that has failed."""

    finding: Finding
    z_score: float


@dataclass(frozen=True)
class SliceTests:
    """A test for each of some slices, of whether a metric is worse than expected by more than `min_effect`.

    A metric with no good direction is tested both ways. `start` and `end` are those of any tested windows.
    """

    metric: Metric
    min_effect: float | Floats
    slices: list[SliceKey]
    contrast: Contrast
    start: datetime | None = None
    end: datetime | None = None

    @property
    def _tails(self) -> int:
        """The number of tails of the test: 1 if the metric has a better direction, and otherwise 2."""
        return 2 if self.metric.higher_is_better is None else 1

    @cached
    def z_scores(self) -> Floats:
        """Each slice's z-score, for the smallest worsening that its binning error allows."""
        min_difference, max_difference = self.contrast.bounds
        higher_is_better = self.metric.higher_is_better
        if higher_is_better is None:
            worsening = np.maximum(min_difference, -max_difference)
        else:
            worsening = -max_difference if higher_is_better else min_difference
        return self.contrast.z_for_margin((worsening - self.min_effect).clip(0))

    @cached
    def p_values(self) -> Floats:
        """Each slice's p-value, before any adjustment for the number of tests."""
        z_scores = self.z_scores.tolist()
        return np.array([math.erfc(z / math.sqrt(2)) * self._tails / 2 if z else 1.0 for z in z_scores])

    def _critical_z(self, alpha_per_test: float | Floats) -> Floats:
        tails, indexes = np.unique(np.maximum(alpha_per_test / self._tails, 1e-300), return_inverse=True)
        return np.array([max(-NormalDist().inv_cdf(tail), 0.0) for tail in tails.tolist()])[indexes]

    def largest_worsenings(self, z: float) -> Floats:
        """Return the most that each slice may be worse by, beyond `min_effect`, at the confidence `z`."""
        (lowest, highest), (below, above) = self.contrast.bounds, self.contrast.margins(z)
        fall, rise = below - lowest, highest + above
        worsening = {True: fall, False: rise, None: np.maximum(fall, rise)}[self.metric.higher_is_better]
        return np.asarray(worsening - self.min_effect)

    def findings(
        self, adjusted_p_values: Floats, alpha: float, alpha_per_test: float | Floats
    ) -> Iterator[ScoredFinding]:
        """Yield a finding for each slice whose adjusted p-value is under `alpha`.

        `alpha_per_test` is the same limit for the unadjusted p-values. It sets the level of the intervals.
        """
        if not len(significant := np.flatnonzero(adjusted_p_values < alpha)):
            return
        contrast = self.contrast
        z_scores = replace(self, contrast=replace(contrast, extra_variance=0.0)).z_scores
        below, above = contrast.margins(self._critical_z(alpha_per_test))
        min_difference, max_difference = contrast.bounds
        for index in significant.tolist():
            column, value = self.slices[index]
            finding = Finding(
                key=self.metric.key,
                column=column,
                value=value,
                start=self.start,
                end=self.end,
                observed=float(contrast.observed.value[index]),
                expected=float(contrast.expected.value[index]),
                low=float(min_difference[index] - below[index]),
                high=float(max_difference[index] + above[index]),
                p_value=float(adjusted_p_values[index]),
                rows=int(contrast.observed.rows[index]),
            )
            yield ScoredFinding(finding, float(z_scores[index]))

    def minimum_detectable_effects(self, alpha_per_test: float | Floats) -> dict[SliceKey, float]:
        """Return for each slice the difference that its test would find four times in five."""
        margins = np.max(self.contrast.margins(self._critical_z(alpha_per_test) + _Z_OF_POWER), axis=0)
        margins += np.ptp(self.contrast.bounds, axis=0) / 2
        return dict(zip(self.slices, (self.min_effect + margins).tolist(), strict=True))


def check_min_effect(key: str, min_effect: object) -> float:
    """Return the user's `min_effect` as a number, or the metric's default if it is None."""
    if min_effect is None:
        return describe(key).min_effect
    return settings.real_number(
        "min_effect", min_effect, lambda size: 0 <= size < math.inf, "a number of 0 or more"
    )


def group_by_failure(scored: Iterable[ScoredFinding]) -> list[Finding]:
    """Return the strongest finding of each failure, with the weaker ones added to its `related`.

    That finding is the failure's *leader*. Only a slice's strongest finding is used. It joins the first
    leader that explains it, among those whose failure shows in all rows or shares a column's value with it.
    A slice that has moved no further than all rows have may join any leader, since it holds some of its rows.
    """
    scored = list(scored)
    of_all_rows = [finding for finding, _ in scored if finding.column is None]
    leaders: list[Finding] = []
    used_slices: set[SliceKey] = set()
    # For each single column and value, the positions of the leaders whose failure involves it.
    leaders_by_member: dict[SliceKey, set[int]] = {}
    # Of two slices with the same rows, the one with the shorter name leads.
    for finding, _ in sorted(scored, key=lambda entry: (-entry.z_score, _column_count(entry.finding))):
        if (key := slice_of(finding)) in used_slices:
            continue
        used_slices.add(key)
        is_like_all_rows = key == ALL_ROWS or any(
            _moved_no_further(finding, overall) for overall in of_all_rows
        )
        candidates = set(range(len(leaders))) if is_like_all_rows else set()
        for member in (ALL_ROWS, *component_slices(key)):
            candidates.update(leaders_by_member.get(member, ()))
        position = min((index for index in candidates if _explains(leaders[index], finding)), default=None)
        if position is None:
            position = len(leaders)
            leaders.append(finding)
        else:
            leaders[position].related.append(finding)
            if is_like_all_rows:  # Otherwise this leader would become a candidate for every slice.
                continue
        for member in component_slices(key):
            leaders_by_member.setdefault(member, set()).add(position)
    return leaders


def _column_count(finding: Finding) -> int:
    return 0 if finding.column is None else len(component_slices(slice_of(finding)))


def _moved_no_further(finding: Finding, overall: Finding) -> bool:
    """Return whether a finding's change is not clearly greater than that of all rows on the same dates."""
    if (finding.start, finding.end, is_rise(finding)) != (overall.start, overall.end, is_rise(overall)):
        return False
    change = overall.observed - overall.expected
    return finding.low <= change if is_rise(finding) else finding.high >= change


def _explains(leader: Finding, other: Finding) -> bool:
    """Return whether two findings may be one failure: they go the same way, and their slices may overlap."""
    if is_rise(leader) != is_rise(other):
        return False
    if leader.column is None:  # A slice that moved much further than all rows did is a separate failure.
        return other.low <= leader.high if is_rise(leader) else other.high >= leader.low
    leader_values = dict(component_slices(slice_of(leader)))
    return all(
        leader_values.get(column, value) == value for column, value in component_slices(slice_of(other))
    )
