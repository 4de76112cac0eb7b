"""Chooses the windows, slices and classes that a chart shows, and the range of its axis."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.registry.metrics import DELTA, Scale, describe, headline_keys
from streameval.report import Report

_MIN_HALF_RANGE = 0.05  # An axis of a rate shows at least this much on each side of the values' middle.


class PlottedValue(NamedTuple):
    """A value with the ends of its interval, or else of its bounds. With neither, all three are equal."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, report: Report, key: str) -> "PlottedValue":
        """Return a key's value in a report, which is nan if the report lacks the key."""
        value = float(report.get(key, math.nan))
        return cls(value, *(report.intervals.get(key) or report.bounds.get(key, (value, value))))


def values_of(reports: Sequence[Report], key: str) -> Floats:
    """Return a key's value in each report, with nan where a report lacks the key."""
    return np.array([report.get(key, math.nan) for report in reports], float)


def values_to_include(values: Floats, key: str) -> list[float]:
    """Return values that an axis must include, since too close a zoom would make noise look like news."""
    finite = values[np.isfinite(values)]
    if describe(key).scale is Scale.SIZE or key.startswith(DELTA):
        return [0]
    if not len(finite) or finite.min() < 0 or finite.max() > 1:
        return []
    middle = (finite.min() + finite.max()) / 2
    half_range = min(_MIN_HALF_RANGE, middle)
    return [middle - half_range, min(middle + half_range, 1)]


def extremes(values: Sequence[float], most: int) -> tuple[list[int], str]:
    """Return the positions of the lowest and highest values in rising order, and a remark on the others.

    >>> extremes([3, 1, math.nan, 2], 2)
    ([1, 0], 'the lowest and highest 1 of 3; it leaves out 1 with no value')
    """
    ranked = sorted(
        (index for index, value in enumerate(values) if math.isfinite(value)), key=values.__getitem__
    )
    undefined = len(values) - len(ranked)
    remarks = [f"it leaves out {undefined:,} with no value"] if undefined else []
    if len(ranked) > most:
        remarks.insert(0, f"the lowest and highest {most // 2} of {len(ranked):,}")
        ranked = ranked[: most // 2] + ranked[-most // 2 :]
    return ranked, "; ".join(remarks)


def after_gaps(spans: Sequence[tuple[datetime, datetime]]) -> list[int]:
    """Return the positions of the windows that come after one or more windows without rows."""
    # Two datetimes of one zone compare by their clocks, which repeat an hour at the end of summer time.
    return [
        index
        for index, ((_, end), (start, _)) in enumerate(pairwise(spans), 1)
        if start.timestamp() > end.timestamp()
    ]


def undefined_remark(values: Floats) -> str:
    """Return a remark on the windows that have no value to draw, or "" if all have one."""
    undefined = int((~np.isfinite(values)).sum())
    return f"undefined in {undefined:,} of {len(values):,} windows" if undefined else ""


def compared_keys(baseline: Report) -> list[str]:
    """Return the keys whose differences a chart shows, given the baseline's report."""
    return [key for key in headline_keys(baseline) if key in baseline.intervals and key != "prevalence"]
