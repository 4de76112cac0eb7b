"""`weak_slices` finds the slices that do worse than the other slices of their column."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from streameval._text import show
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator
from streameval.core.spec import Spec
from streameval.errors import InputError
from streameval.formulas.contrasts import SampleMetrics
from streameval.formulas.significance import benjamini_hochberg
from streameval.inputs import settings
from streameval.inputs.slices import SliceKey
from streameval.slicing.timeline import ALL_ROWS, template_and_tables
from streameval.statistics.findings.finding import (
    Findings,
    approximate_median,
    is_rise,
    not_clearly_worse,
    slice_count_notes,
    slice_of,
)
from streameval.statistics.findings.significance import (
    ScoredFinding,
    SliceTests,
    check_min_effect,
    group_by_failure,
)
from streameval.statistics.findings.variance import SliceMetrics, VarianceEstimator, estimator_for

WEAK_SLICE_ALPHA = 0.05
_FAR_BETTER = 1.5  # A note names a slice whose lead is over this many times its column's widest gap.


def weak_slices(
    sliced: Accumulator,
    key: str | None = None,
    alpha: float = WEAK_SLICE_ALPHA,
    min_effect: float | None = None,
) -> Findings:
    """Find the slices that do worse than the mean of their column's other slices, beyond chance.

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
    template, panes = template_and_tables(sliced)
    estimator = estimator_for(template, key, panes)
    min_effect = check_min_effect(estimator.key, min_effect)
    measured = estimator.measure(estimator.merge(panes))
    testable = [slice_key for slice_key in measured.testable_slices() if slice_key != ALL_ROWS]
    if (tests := _tests_against_others(estimator, min_effect, measured, testable)) is None:
        return Findings([], [f"A test takes two slices of one column, each with {estimator.requirement}."])
    weak = _on_strongest_side(_significant(tests, alpha))

    # A large weak slice pulls down the mean that the others are held to, so they are tested again without it.
    found_first = {slice_of(finding) for finding, _ in weak}
    remaining = [slice_key for slice_key in tests.slices if slice_key not in found_first]
    if weak and (retests := _tests_against_others(estimator, min_effect, measured, remaining)):
        above_average = {slice_key for slice_key, lead in _leads(tests).items() if lead > 0}
        weak += [
            ScoredFinding(replace(finding, _compared_with="the others that were not found first"), z_score)
            for finding, z_score in _significant(retests, alpha)
            if slice_of(finding) not in above_average  # A slice that beats its whole column is never weak.
        ]

    tested = {ALL_ROWS, *tests.slices}
    effects = tests.minimum_detectable_effects(alpha / len(tests.slices))
    notes = [f"In a typical slice, a gap of {approximate_median(effects.values())} would have shown."]
    notes += slice_count_notes(
        [slice_key for slice_key in measured.positions if slice_key not in tested],
        f"could not be tested (it takes {estimator.requirement}, and another such slice in the column)",
    )
    notes += slice_count_notes(
        _far_better_slices(tests, weak), "did far better, which moves the mean that the others are held to"
    )
    all_clear = f"No findings: {not_clearly_worse(estimator.metric)} in any of {len(tests.slices):,} slices."
    return Findings(group_by_failure(weak), notes, all_clear)


def _tests_against_others(
    estimator: VarianceEstimator, min_effect: float, measured: SliceMetrics, slices: list[SliceKey]
) -> SliceTests | None:
    """Test each slice against the mean of its column's other `slices`. Return None if no column has two."""
    columns = [list(column) for _, column in groupby(slices, lambda key: key[0])]
    if not (columns := [column for column in columns if len(column) > 1]):
        return None
    observed = [*map(measured.select, columns)]
    expected = [column.mean_of_others() for column in observed]
    contrast = estimator.contrast(SampleMetrics.concatenate(observed), SampleMetrics.concatenate(expected))
    return SliceTests(estimator.metric, min_effect, [key for column in columns for key in column], contrast)


def _significant(tests: SliceTests, alpha: float) -> list[ScoredFinding]:
    """Return the findings at a false discovery rate of `alpha`, by Benjamini and Hochberg's rule."""
    q_values = benjamini_hochberg(tests.p_values)
    share_found = max(float(np.mean(q_values < alpha)), 1 / len(q_values))
    return list(tests.findings(q_values, alpha, alpha_per_test=alpha * share_found))


def _on_strongest_side(scored: list[ScoredFinding]) -> list[ScoredFinding]:
    """Keep the findings that go the same way as the strongest of their column.

    For a metric that is tested both ways, one very low slice makes the others look high. Those are left to
    the second test.
    """
    weakest_first = sorted(scored, key=lambda entry: entry.z_score)
    strongest = {finding.column: finding for finding, _ in weakest_first}
    return [entry for entry in scored if is_rise(entry.finding) == is_rise(strongest[entry.finding.column])]


def _leads(tests: SliceTests) -> dict[SliceKey, float]:
    """Return how far each slice beats its column's others. A key with no good direction gives none."""
    if (higher_is_better := tests.metric.higher_is_better) is None:
        return {}
    leads = tests.contrast.difference * (1 if higher_is_better else -1)
    return dict(zip(tests.slices, leads.tolist(), strict=True))


def _far_better_slices(tests: SliceTests, weak: list[ScoredFinding]) -> list[SliceKey]:
    """Return the slices that lead by much more than any weak slice of their column lags."""
    widest_gaps: dict[object, float] = {}
    for finding, _ in weak:
        gap = abs(finding.observed - finding.expected)
        widest_gaps[finding.column] = max(widest_gaps.get(finding.column, 0), gap)
    return [
        (column, value)
        for (column, value), lead in _leads(tests).items()
        if lead > _FAR_BETTER * widest_gaps.get(column, np.inf)
    ]
