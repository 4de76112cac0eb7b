"""Names what a binary evaluator says about thresholds, and about its own sampling error."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval._sentences import EXACT, Sentence, Setting
from streameval._text import in_key, show_all
from streameval.errors import InputError
from streameval.formulas import operating_points, thresholds
from streameval.formulas.blocks import UNDEFINED, Metric, Ranking
from streameval.inputs import settings
from streameval.report import Report, add_notes, as_count, undefined_notes
from streameval.summaries.outcomes import COUNTS, what_is_absent
from streameval.summaries.ranked import WIDE, bounded

MAXIMIZABLE = (
    "f1",
    "iou",
    "mcc",
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "specificity",
    "npv",
)


def budget_metrics(at_fpr: Sequence[float], at_top: Sequence[float]) -> dict[str, Metric]:
    metrics = {}
    for limit in at_fpr:
        metrics[f"recall_at_fpr_{in_key(limit)}"] = operating_points.recall_at_fpr(limit)
        metrics[f"partial_auc_at_fpr_{in_key(limit)}"] = operating_points.partial_auc(limit)
    return metrics | {f"lift_at_top_{in_key(share)}": operating_points.lift_at_top(share) for share in at_top}


def goal_of(
    maximize: Any,
    min_precision: Any,
    min_recall: Any,
    max_fpr: Any,
    prevalence: Any,
    cost: Any,
    betas: list[float],
) -> thresholds.Goal:
    """From the arguments of `best_threshold`."""
    if cost is not None and maximize != "f1":
        raise InputError(Sentence("Pass either ", Setting("maximize"), " or ", Setting("cost"), "."))
    if isinstance(maximize, str) and re.fullmatch(r"f\d+([_.]\d+)?", maximize):
        (beta,) = settings.betas(float(maximize[1:].replace("_", ".")))
        maximize, betas = f"f{in_key(beta)}", sorted({*betas, beta})
    elif not isinstance(maximize, str) or maximize not in MAXIMIZABLE:
        raise settings.refusal(
            "maximize", maximize, f'one of {show_all(MAXIMIZABLE, 20)}, or an F such as "f2"'
        )
    limits = {"min_precision": min_precision, "min_recall": min_recall, "max_fpr": max_fpr}
    return thresholds.Goal(
        maximize if cost is None else "cost",
        **{name: settings.limit(name, own) for name, own in limits.items()},
        prevalence=settings.prevalence(prevalence),
        betas=betas,
        cost=settings.cost(cost),
    )


def threshold_report(
    threshold: float, split: thresholds.Split, prevalence: float | None, betas: Sequence[float]
) -> Report:
    report = Report({"threshold": threshold})
    found = bounded(thresholds.outcomes_of(split, prevalence, betas)).report()
    report.update(found | {key: as_count(found[key]) for key in COUNTS})
    report.bounds = found.bounds
    by_truth = split.below + split.above + split.unsure
    by_prediction = np.array([split.below.sum(), split.above.sum()]) + split.unsure.sum()
    add_notes(report, undefined_notes(report, what_is_absent(by_truth, by_prediction)))
    if any(high - low > WIDE for key, (low, high) in report.bounds.items() if key not in COUNTS):
        problem = "The threshold falls inside a crowded bin, which loosens the bounds. For exact values, "
        remedy = Sentence("evaluate with ", EXACT, ", or with this threshold as the evaluator's own.")
        add_notes(report, [problem + remedy])
    return report


def best_threshold_report(ranking: Ranking, goal: thresholds.Goal) -> Report:
    return choice_report(ranking, goal, thresholds.best_threshold(ranking, goal))


def choice_report(ranking: Ranking, goal: thresholds.Goal, choice: thresholds.Choice) -> Report:
    split = thresholds.split_at(ranking, choice.threshold)
    report = threshold_report(choice.threshold, split, goal.prevalence, goal.betas)
    reach, leeway = f"{goal.maximize} {choice.ceiling:.3f}", WIDE
    if goal.cost is not None:
        report["cost"] = (
            as_count(goal.cost_of(report)) if abs(goal.cost_of(report)) < 2**53 else goal.cost_of(report)
        )
        report.bounds["cost"] = (report["cost"],) * 2
        reach = f"a cost of {-float(choice.ceiling) * float(ranking.positives + ranking.negatives):,.6g}"
        leeway *= abs(choice.value) if math.isfinite(choice.value) else 0
    if math.isnan(choice.threshold):
        report.update(dict.fromkeys(report, math.nan))
        report.bounds = dict.fromkeys(report.bounds, UNDEFINED[1:])
        report.notes = [
            f"No threshold meets the limits with a defined {goal.maximize}, so every value is nan."
        ]
    if choice.ceiling > choice.value + leeway:
        problem = f"A threshold inside a crowded bin might reach {reach}. "
        add_notes(report, [Sentence(problem, "To search them all, evaluate with ", EXACT, ".")])
    return report
