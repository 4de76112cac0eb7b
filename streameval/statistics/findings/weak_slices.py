"""Which slices do worse than the others of their column."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from streameval._text import printable, show
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.formulas.contrasts import Measures
from streameval.formulas.intervals import benjamini_hochberg
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import describe
from streameval.slicing.timeline import ALL_ROWS, held
from streameval.statistics.findings.evidence import Found, Tests, about, counted, grouped, wrong_way
from streameval.statistics.findings.finding import Findings
from streameval.statistics.findings.variance import Reading, VarianceEstimator, estimator_for, least_effect


def weak_slices(
    sliced: Accumulator, key: str | None = None, alpha: float = 0.05, min_effect: float | None = None
) -> Findings:
    """The slices that do worse than the mean of their column's other slices, by more than chance explains.

    >>> from streameval import BinaryEvaluator, Sliced
    >>> sliced = Sliced(BinaryEvaluator())
    >>> sliced.update([0, 1] * 100, [0.1, 0.9] * 100, by={"os": "Android"})
    >>> sliced.update([0, 1] * 100, [0.1, 0.9, 0.9, 0.1] * 50, by={"os": "iOS"})
    >>> [(finding.value, finding.observed, finding.expected) for finding in weak_slices(sliced)]
    [('iOS', 0.5, 1.0)]

    Args:
        sliced: A `Sliced`. With windows, all the rows that it holds are used.
        key: The metric. The default is the main one, such as `roc_auc`.
        alpha: The share of the findings that may be false, on average.
        min_effect: A smaller gap is no finding. The default is 0.01 for ROC AUC, and otherwise 0.
    """
    alpha = settings.alpha(alpha)
    if not isinstance(sliced, Evaluator) or not Spec.of(sliced).has_slices:
        raise InputError(f"sliced is {show(sliced)}, which has no slices.\nPass a Sliced.")
    template, parts = held(sliced)
    estimator = estimator_for(template, key, parts)
    reading, effect = estimator.read(estimator.merged(parts)), least_effect(estimator.key, min_effect)
    slices = [own for own in reading.places if own != ALL_ROWS]
    title = printable(describe(estimator.key).title)
    if (
        first := _tests(estimator, effect, reading, (own for own in reading.testable() if own != ALL_ROWS))
    ) is None:
        return Findings([], [f"A test takes two slices of one column, each with {estimator.enough}."])
    found = _on_one_side(_flagged(first, alpha))
    # A large weak slice pulls down the mean that the others are held to.
    flagged = {(own.finding.column, own.finding.value) for own in found}
    if found and (
        second := _tests(estimator, effect, reading, (own for own in first.slices if own not in flagged))
    ):
        against = "the others that were not found first"
        # A slice that beats the mean of its whole column is never weak.
        strong = {key for key, lead in _leads(first).items() if lead > 0}
        found += [
            replace(own, finding=replace(own.finding, _against=against))
            for own in _flagged(second, alpha)
            if (own.finding.column, own.finding.value) not in strong
        ]
    tested, reach = set(first.slices), first.reach(alpha / len(first.slices))
    untested = f"could not be tested (it takes {estimator.enough}, and another such slice in the column)"
    notes = [
        f"In a typical slice, a gap of {about(list(reach.values()))} would have shown.",
        *counted([own for own in slices if own not in tested], untested),
        *counted(
            _far_better(first, found), "did far better, which moves the mean that the others are held to"
        ),
    ]
    otherwise = (
        f"No findings: {title} is not clearly {wrong_way(estimator.key)} in any of {len(tested):,} slices."
    )
    return Findings(grouped(found), notes, otherwise)


def _tests(
    estimator: VarianceEstimator, min_effect: float, reading: Reading, slices: Iterable[SliceKey]
) -> Tests | None:
    columns: list[list[Any]] = [list(own) for _, own in groupby(slices, lambda key: key[0])]
    if not (columns := [own for own in columns if len(own) > 1]):
        return None
    observed = [*map(reading.of, columns)]
    contrast = estimator.contrast(
        Measures.joined(observed), Measures.joined([own.of_the_others() for own in observed])
    )
    return Tests(estimator.key, min_effect, [key for own in columns for key in own], contrast)


def _on_one_side(found: list[Found]) -> list[Found]:
    """One slice that is far down makes its column's others look high. Those are left to the second test."""
    strongest = {own.finding.column: own.finding for own in sorted(found, key=lambda own: own.strength)}
    is_up = {column: own.observed > own.expected for column, own in strongest.items()}
    return [
        own for own in found if (own.finding.observed > own.finding.expected) == is_up[own.finding.column]
    ]


def _leads(tests: Tests) -> dict[SliceKey, float]:
    """Return how far each slice beats its column's others. A key with no good direction gives none."""
    if (is_good_up := describe(tests.key).higher_is_better) is None:
        return {}
    leads = tests.contrast.difference * (1 if is_good_up else -1)
    return dict(zip(tests.slices, leads.tolist(), strict=True))


def _far_better(tests: Tests, found: list[Found]) -> list[SliceKey]:
    """Those that stand out further the good way than any finding of their column does the wrong way."""
    gaps: dict[Any, float] = {}
    for own in (own.finding for own in found):
        gaps[own.column] = max(gaps.get(own.column, 0), abs(own.observed - own.expected))
    return [key for key, lead in _leads(tests).items() if lead > 1.5 * gaps.get(key[0], np.inf)]


def _flagged(tests: Tests, alpha: float) -> list[Found]:
    adjusted = benjamini_hochberg(tests.p_values)
    return list(
        tests.findings(adjusted, alpha, alpha * max(float(np.mean(adjusted < alpha)), 1 / len(adjusted)))
    )
