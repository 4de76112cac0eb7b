"""The reports that help to choose a threshold: the rates at a given threshold, and the best threshold."""

import math
import re
from collections.abc import Sequence

import numpy as np

from streameval._sentences import EXACT, Sentence, Setting
from streameval._text import number_for_key, show_all
from streameval.errors import InputError
from streameval.formulas import thresholds
from streameval.formulas.blocks import RankedBlocks
from streameval.formulas.rates import ConfusionCounts
from streameval.inputs import settings
from streameval.registry.metrics import describe, formulas_reading
from streameval.report import Report, add_notes, as_count, undefined_notes
from streameval.summaries.binary_totals import COUNT_KEYS, absent_class_reason
from streameval.summaries.score_summary import WIDE_BOUNDS, estimate_columns


def _keys_to_maximize() -> list[str]:
    return [key for key in formulas_reading(ConfusionCounts) if describe(key).higher_is_better]


def parse_goal(
    maximize: object,
    min_precision: object,
    min_recall: object,
    max_fpr: object,
    cost: object,
    betas: list[float],
    prevalence: object = None,
) -> thresholds.ThresholdGoal:
    """Check a user's arguments to `best_threshold`. `betas` are the F scores that the evaluator reports."""
    if cost is not None and maximize != "f1":
        raise InputError(Sentence("Pass either ", Setting("maximize"), " or ", Setting("cost"), "."))
    if isinstance(maximize, str) and re.fullmatch(r"f\d+([_.]\d+)?", maximize):
        (beta,) = settings.betas(float(maximize[1:].replace("_", ".")))
        maximize, betas = f"f{number_for_key(beta)}", sorted({*betas, beta})
    elif not isinstance(maximize, str) or maximize not in _keys_to_maximize():
        expected = f'one of {show_all(_keys_to_maximize(), 20)}, or an F such as "f2"'
        raise settings.setting_error("maximize", maximize, expected)
    return thresholds.ThresholdGoal(
        maximize if cost is None else "cost",
        min_precision=settings.optional_rate("min_precision", min_precision),
        min_recall=settings.optional_rate("min_recall", min_recall),
        max_fpr=settings.optional_rate("max_fpr", max_fpr),
        prevalence=settings.prevalence(prevalence),
        betas=betas,
        cost=settings.cost(cost),
    )


def threshold_report(
    threshold: float, split: thresholds.ThresholdSplit, prevalence: float | None, betas: Sequence[float]
) -> Report:
    """Return the counts and rates at a threshold, with their bounds, given how it splits the rows."""
    rates = estimate_columns(thresholds.outcome_estimates(split, prevalence, betas)).report()
    report = Report({"threshold": threshold})
    report.update(rates | {key: as_count(rates[key]) for key in COUNT_KEYS})
    report.bounds = rates.bounds
    true_weights = split.below + split.above + split.unsure
    predicted_weights = np.array([split.below.sum(), split.above.sum()]) + split.unsure.sum()
    add_notes(report, undefined_notes(report, absent_class_reason(true_weights, predicted_weights)))
    if any(high - low > WIDE_BOUNDS for key, (low, high) in report.bounds.items() if key not in COUNT_KEYS):
        problem = "The threshold falls inside a crowded bin, which loosens the bounds. For exact values, "
        remedy = Sentence("evaluate with ", EXACT, ", or with this threshold as the evaluator's own.")
        add_notes(report, [problem + remedy])
    return report


def best_threshold_report(ranking: RankedBlocks, goal: thresholds.ThresholdGoal) -> Report:
    return chosen_threshold_report(ranking, goal, thresholds.best_threshold(ranking, goal))


def chosen_threshold_report(
    ranking: RankedBlocks, goal: thresholds.ThresholdGoal, choice: thresholds.ThresholdChoice
) -> Report:
    """Return the report at a chosen threshold, with a note if a threshold inside a bin might do better."""
    split = thresholds.split_at(ranking, choice.threshold)
    report = threshold_report(choice.threshold, split, goal.prevalence, goal.betas)
    best_case, tolerance = f"{goal.maximize} {choice.ceiling:.3f}", WIDE_BOUNDS
    if goal.cost is not None:
        cost = goal.cost_of(report)
        report["cost"] = as_count(cost) if abs(cost) < 2**53 else cost
        report.bounds["cost"] = report["cost"], report["cost"]
        # What the search maximizes is minus the cost per row.
        best_case = f"a cost of {-float(choice.ceiling) * float(ranking.positives + ranking.negatives):,.6g}"
        tolerance *= abs(choice.value) if math.isfinite(choice.value) else 0
    if math.isnan(choice.threshold):
        report.update(dict.fromkeys(report, math.nan))
        report.bounds = dict.fromkeys(report.bounds, (math.nan, math.nan))
        problem = f"No threshold meets the limits with a defined {goal.maximize}"
        report.notes = [f"{problem}, so every value is nan."]
    if choice.ceiling > choice.value + tolerance:
        problem = f"A threshold inside a crowded bin might reach {best_case}. "
        add_notes(report, [Sentence(problem, "To search them all, evaluate with ", EXACT, ".")])
    return report
