"""How far one set of scores has moved from another."""

import math
from typing import Any

from streameval._text import show, so_many
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import Evaluator, engine_of, holding, read
from streameval.errors import InputError
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.distribution import ScoreDistribution
from streameval.evaluators.rolling import RollingAUC
from streameval.evaluators.scores import ScoreBuffer, ScoreHistogram
from streameval.formulas import distributions
from streameval.formulas.blocks import UNDEFINED, Estimate
from streameval.formulas.distributions import LEAST_SHARE, Distribution, Range
from streameval.formulas.overlaps import tightened
from streameval.inputs import settings
from streameval.report import Report
from streameval.slicing.selection import last_window
from streameval.statistics.comparison.resampled import models_of
from streameval.summaries.ranked import Ranked, bounded

_KEYS = ("psi", "js_distance", "ks")
SOME_PSI, MUCH_PSI = 0.1, 0.25  # The customary limits.
_CHANCE = 0.001  # How often chance alone may pass for a clear shift on few rows.


def drift(reference: Accumulator, current: Accumulator, bins: int = 10) -> Report:
    """`psi` and `js_distance` over the reference's quantile bins, and `ks`, with bounds. Labels play no part.

    A `Sliced` stands for all its rows, and a `Windowed` for its last closed window.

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
    bins = settings.whole("bins", bins, least=2)
    sides = dict(
        zip(("reference", "current"), both_scores(reference=reference, current=current), strict=True)
    )
    views = [read(side)[Ranked].distributions() for side in sides.values()]
    before, after = (own[0] for own in views)
    if empty := [name for name, side in zip(sides, (before, after), strict=True) if not side.weight]:
        return _undefined(f"{empty[0]} holds no rows")
    shares, found = _distances(before, after, bins)
    if max(map(len, views)) > 1:
        shares, sharper = _distances(views[0][-1], views[1][-1], bins)
        found = [*map(tightened, found, sharper)]
    report = bounded(dict(zip(_KEYS, found, strict=True))).report()
    counts = [read(side).count for side in sides.values()]
    if report["psi"] >= SOME_PSI and _is_too_few(effective_rows(*counts), bins, report.bounds["ks"][0]):
        return _undefined(
            f"one side has only {so_many(min(counts), 'row')}, too few to tell drift from chance"
        )
    if ((shares[0].value < LEAST_SHARE) != (shares[1].value < LEAST_SHARE)).any():
        report.notes.append(f"One side leaves a bin empty, and psi takes its share as {LEAST_SHARE:g}.")
    return report


def effective_rows(reference_rows: float, current_rows: float) -> float:
    """Return the size of one sample that varies by chance as much as the gap between these two does."""
    return reference_rows * current_rows / (reference_rows + current_rows)


def _is_too_few(rows: float, bins: int, ks: float) -> bool:
    """Say whether so few rows could look like drift, and the Kolmogorov-Smirnov test does not rule it out.

    Without drift, PSI is about chi-squared with `bins - 1` degrees of freedom, over the effective rows. From
    this many rows on, it exceeds `MUCH_PSI` in under 1% of samples.
    """
    return rows < 10 * max(bins, 4) and 2 * math.exp(-2 * rows * ks**2) > _CHANCE


def _undefined(reason: str) -> Report:
    report = bounded(dict.fromkeys(_KEYS, UNDEFINED)).report()
    report.notes.append(f"psi, js_distance and ks are nan because {reason}.")
    return report


def _distances(
    before: Distribution, after: Distribution, bins: int
) -> tuple[tuple[Range, Range], list[Estimate]]:
    shares = distributions.quantile_shares(before, after, bins)
    psi, js = distributions.population_stability(*shares), distributions.js_distance(*shares)
    return shares, [psi, js, distributions.ks_distance(before, after)]


def both_scores(**sides: Any) -> list[Evaluator]:
    """A snapshot of each argument, as a plain accumulator of one score per row."""
    found = [_scores(name, given) for name, given in sides.items()]
    if {engine_of(side).task.reader.score_type for side in found} == {"probability", "logit"}:
        raise InputError("One side holds probabilities, and the other logits.\nCompare scores of one type.")
    return found


def innermost(given: Any) -> Any:
    """Return the plain accumulator that a wrapper stands for, or else the argument itself."""
    rows = last_window(given)
    return models_of(rows).get(None, rows)


def _scores(name: str, given: Any) -> Evaluator:
    if isinstance(held := innermost(given), RollingAUC):
        events, held = read(held), ScoreBuffer()
        held.update(events.labels, events.scores)
    if not isinstance(held, BinaryEvaluator | ScoreDistribution | ScoreHistogram | ScoreBuffer):
        what = f"a {type(held).__name__}" if isinstance(held, Accumulator) else show(held)
        raise InputError(
            f"{name} is {what}, which is no accumulator of one score per row.\n"
            "Pass a ScoreDistribution, a BinaryEvaluator, a ScoreHistogram or a ScoreBuffer."
        )
    return holding(held, read(held), engine_of(held).notes)
