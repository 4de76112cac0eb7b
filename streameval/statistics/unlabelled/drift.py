"""`drift` measures how far the distribution of scores has moved from that of a reference."""

import math

from streameval._text import pluralize, show
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator, engine_of, evaluator_with_state, read_state
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.rolling import RollingAUC
from streameval.evaluators.scores import ScoreBuffer, ScoreHistogram
from streameval.formulas import distributions
from streameval.formulas.blocks import UNDEFINED, Estimate
from streameval.formulas.distributions import MIN_PSI_SHARE, BoundedShares, Distribution
from streameval.formulas.overlapping_blocks import tighten_bounds
from streameval.inputs import settings
from streameval.report import Report, with_intervals
from streameval.slicing.selection import last_window
from streameval.statistics.comparison.resampled import models_of
from streameval.statistics.unlabelled.psi_interval import psi_interval
from streameval.summaries.score_summary import ScoreSummary, estimate_columns

_KEYS = ("psi", "js_distance", "ks")
DEFAULT_BINS = 10
MODERATE_PSI, LARGE_PSI = 0.1, 0.25  # The customary limits of the population stability index.
_KS_ALPHA = 0.001  # How often chance alone may pass for a clear shift on few rows.


def drift(reference: Accumulator, current: Accumulator, bins: int = DEFAULT_BINS) -> Report:
    """Return the distances between two sets of scores, with bounds: `psi`, `js_distance` and `ks`.

    The first two use the reference's quantiles as bins. Labels play no part. A `Sliced` stands for all its
    rows, and a `Windowed` for its last closed window.

    Chance alone gives large distances on few rows: under about 10 a bin against a large reference, or 20 a
    bin on each side. There the keys are nan, unless they are small or the shift is beyond doubt.

    >>> from streameval import ScoreDistribution
    >>> before, after = ScoreDistribution(), ScoreDistribution()
    >>> before.update([0.1, 0.2, 0.3, 0.4] * 100)
    >>> after.update([0.1, 0.3, 0.4, 0.9] * 100)
    >>> report = drift(before, after, bins=2)
    >>> round(report["psi"], 4), report["ks"]
    (0.2747, 0.25)
    """
    return drift_with_interval(reference, current, settings.whole_number("bins", bins, least=2), None)


def drift_with_interval(
    reference: Accumulator, current: Accumulator, bins: int, level: float | None
) -> Report:
    """Return `drift`'s report, with an interval for `psi` if there is a level and the rows are unweighted."""
    states = [*map(read_state, score_snapshots(reference=reference, current=current))]
    # A side with adaptive bins may also have a finer distribution, which tightens the bounds.
    before, after = (state[ScoreSummary].distributions() for state in states)
    for name, distribution in (("reference", before[0]), ("current", after[0])):
        if not distribution.weight:
            return _undefined_report(f"{name} holds no rows")
    shares, distances = _distances(before[0], after[0], bins)
    if len(before) > 1 or len(after) > 1:
        shares, finer_distances = _distances(before[-1], after[-1], bins)
        distances = [*map(tighten_bounds, distances, finer_distances)]
    report = estimate_columns(dict(zip(_KEYS, distances, strict=True))).report()
    counts = [state.count for state in states]
    min_ks, _ = report.bounds["ks"]
    if report["psi"] >= MODERATE_PSI and _may_be_chance(effective_rows(*counts), bins, min_ks):
        smaller = pluralize(min(counts), "row")
        return _undefined_report(f"one side has only {smaller}, too few to tell drift from chance")
    is_empty_before, is_empty_after = (side.value < MIN_PSI_SHARE for side in shares)
    if (is_empty_before != is_empty_after).any():
        report.notes.append(f"One side leaves a bin empty, and psi takes its share as {MIN_PSI_SHARE:g}.")
    if level is None or any(state.weighted for state in states):
        return report
    psi, (least, most) = report["psi"], report.bounds["psi"]
    low, high = psi_interval(shares[0].value * counts[0], shares[1].value * counts[1], psi, level)
    # The error of binning widens it, on the scale on which the errors of a distance add up.
    low = max(math.sqrt(low) - math.sqrt(psi) + math.sqrt(least), 0) ** 2
    high = (math.sqrt(high) - math.sqrt(psi) + math.sqrt(most)) ** 2
    return with_intervals(report, {"psi": (min(low, least), max(high, most))}, level)


def effective_rows(reference_rows: float, current_rows: float) -> float:
    """Return the size of one sample that varies by chance as much as the gap between these two does."""
    return reference_rows * current_rows / (reference_rows + current_rows)


def _may_be_chance(rows: float, bins: int, ks: float) -> bool:
    """Return whether so few rows could look like drift, and the Kolmogorov-Smirnov test does not rule it out.

    Without drift, PSI is about chi-squared with `bins - 1` degrees of freedom, over the effective rows. From
    10 rows a bin on, it exceeds `LARGE_PSI` in under 1% of samples.
    """
    return rows < 10 * max(bins, 4) and 2 * math.exp(-2 * rows * ks**2) > _KS_ALPHA


def _undefined_report(reason: str) -> Report:
    report = estimate_columns(dict.fromkeys(_KEYS, UNDEFINED)).report()
    report.notes.append(f"psi, js_distance and ks are nan because {reason}.")
    return report


def _distances(
    before: Distribution, after: Distribution, bins: int
) -> tuple[tuple[BoundedShares, BoundedShares], list[Estimate]]:
    """Return each side's share in each quantile bin, and the distances in the order of `_KEYS`."""
    shares = distributions.quantile_shares(before, after, bins)
    psi, js = distributions.population_stability(*shares), distributions.js_distance(*shares)
    return shares, [psi, js, distributions.ks_distance(before, after)]


def score_snapshots(**arguments: Accumulator) -> list[Evaluator]:
    """Return a snapshot of each argument, as an unwrapped accumulator of one score for each row."""
    snapshots = [_score_snapshot(name, argument) for name, argument in arguments.items()]
    if {engine_of(snapshot).task.reader.score_type for snapshot in snapshots} == {"probability", "logit"}:
        raise InputError("One side holds probabilities, and the other logits.\nCompare scores of one type.")
    return snapshots


def current_evaluator(accumulator: Accumulator) -> Accumulator:
    """Return the evaluator of all slices in the last closed window. A `Compared` is not unwrapped."""
    rows = last_window(accumulator)
    evaluator: Accumulator = models_of(rows).get(None, rows)
    return evaluator


def _score_snapshot(name: str, argument: Accumulator) -> Evaluator:
    """Return a copy of an argument's evaluator as it is now. It must keep one score for each row."""
    evaluator = current_evaluator(argument)
    if isinstance(evaluator, RollingAUC):
        events, evaluator = read_state(evaluator), ScoreBuffer()
        evaluator.update(events.labels, events.scores)
    if not isinstance(evaluator, BinaryEvaluator | ScoreDistribution | ScoreHistogram | ScoreBuffer):
        what = f"a {type(evaluator).__name__}" if isinstance(evaluator, Accumulator) else show(evaluator)
        raise InputError(
            f"{name} is {what}, which is no accumulator of one score per row.\n"
            "Pass a ScoreDistribution, a BinaryEvaluator, a ScoreHistogram or a ScoreBuffer."
        )
    return evaluator_with_state(evaluator, read_state(evaluator), engine_of(evaluator).notes)
