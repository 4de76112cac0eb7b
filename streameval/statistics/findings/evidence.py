"""What `changes` and `weak_slices` share: from contrasts to findings, one for each failure."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import NormalDist
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._text import so_many
from streameval._types import Floats
from streameval.formulas.contrasts import Contrast
from streameval.inputs.slices import SliceKey, members
from streameval.registry.metrics import describe
from streameval.slicing.timeline import ALL_ROWS
from streameval.statistics.findings.finding import Finding, listed, places

_USUALLY = 0.84  # The z past the critical one at which four differences in five are found.


@dataclass(frozen=True)
class Tests:
    """One for each of these slices: has the key moved the wrong way by more than `min_effect`?"""

    key: str
    min_effect: float | Floats
    slices: list[SliceKey]
    contrast: Contrast
    start: datetime | None = None
    end: datetime | None = None

    @property
    def _sides(self) -> int:
        return 2 if describe(self.key).higher_is_better is None else 1

    @cached
    def strengths(self) -> Floats:
        (least, most), is_good_up = self.contrast.bounds, describe(self.key).higher_is_better
        harm = np.maximum(least, -most) if is_good_up is None else -most if is_good_up else least
        return self.contrast.strength((harm - self.min_effect).clip(0))

    @cached
    def p_values(self) -> Floats:
        tails = [math.erfc(z / math.sqrt(2)) * self._sides / 2 if z else 1.0 for z in self.strengths.tolist()]
        return np.array(tails)

    def _critical(self, cutoff: float) -> float:
        return max(-NormalDist().inv_cdf(max(cutoff / self._sides, 1e-300)), 0.0)

    def findings(self, adjusted: Floats, alpha: float, cutoff: float) -> Iterator["Found"]:
        """Those whose adjusted p-value is under `alpha`, as an unadjusted one under `cutoff` is."""
        contrast = self.contrast
        observed, expected = contrast.observed, contrast.expected
        below, above = contrast.margins(self._critical(cutoff))
        low, high = contrast.bounds[0] - below, contrast.bounds[1] + above
        columns = observed.value, expected.value, low, high, adjusted, observed.rows.astype(np.int64)
        for at in np.flatnonzero(adjusted < alpha).tolist():
            fields: list[Any] = [*self.slices[at], self.start, self.end, *(own[at].item() for own in columns)]
            finding = Finding(self.key, *fields)
            yield Found(finding, float(self.strengths[at]))

    def reach(self, cutoff: float) -> dict[SliceKey, float]:
        """For each slice, the difference that would usually be found."""
        margins = np.max(self.contrast.margins(self._critical(cutoff) + _USUALLY), axis=0)
        margins += np.ptp(self.contrast.bounds, axis=0) / 2
        return dict(zip(self.slices, (self.min_effect + margins).tolist(), strict=True))


@dataclass(frozen=True)
class Found:
    finding: Finding
    strength: float  # A p-value would be 0 for all the strongest.


def grouped(found: Iterable[Found]) -> list[Finding]:
    """Each slice's strongest, with the weaker ones of the same failure under it."""
    leaders: list[Finding] = []
    done: set[SliceKey] = set()
    by_member: dict[SliceKey, dict[int, Finding]] = {}  # The leaders whose group has it, by their place.
    for own in sorted(found, key=lambda own: (-own.strength, _depth(own.finding))):
        finding = own.finding
        if (key := (finding.column, finding.value)) in done:
            continue
        done.add(key)
        near = dict(enumerate(leaders)) if key == ALL_ROWS else {}
        for member in (ALL_ROWS, *members(key)):
            near |= by_member.get(member, {})
        place = min((at for at, leader in near.items() if _explains(leader, finding)), default=len(leaders))
        if place == len(leaders):
            leaders.append(finding)
        else:
            leaders[place].related.append(finding)
        for member in members(key) if key != ALL_ROWS or leaders[place] is finding else ():
            by_member.setdefault(member, {})[place] = leaders[place]
    return leaders


def _depth(finding: Finding) -> int:
    """Of two with the same rows, the one that needs fewer words leads."""
    return 0 if finding.column is None else len(members((finding.column, finding.value)))


def _explains(leader: Finding, other: Finding) -> bool:
    if (is_up := leader.observed > leader.expected) != (other.observed > other.expected):
        return False
    if leader.column is None:  # A slice that moved much further than all rows did is news of its own.
        return other.low <= leader.high if is_up else other.high >= leader.low
    values = dict(members((leader.column, leader.value)))
    return all(values.get(column, value) == value for column, value in members((other.column, other.value)))


def wrong_way(key: str, noun: bool = False) -> str:
    words = {True: ("lower", "drop"), False: ("higher", "rise"), None: ("different", "difference")}
    return words[describe(key).higher_is_better][noun]


def about(values: Sequence[float]) -> str:
    return f"about {float(f'{np.median(values):.2g}'):g}"


def counted(keys: Sequence[SliceKey], what: str) -> list[str]:
    """A note that names the first few slices, if there are any."""
    return [f"{so_many(len(keys), 'slice')} {what}: {listed(places(keys))}."] if keys else []
