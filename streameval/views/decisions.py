"""What a model's owner acts on: a threshold, its calibration, and the rows to look at."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from streameval._text import in_words, printable, show_all
from streameval.core.evaluator import engine_of
from streameval.evaluators import mistakes
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.mistakes import WorstRows
from streameval.evaluators.one_vs_rest import LOG_ODDS, threshold_reports
from streameval.registry.metrics import describe
from streameval.report import Report, number, plain_report, rounded, sentences

_LIMITS = {
    "min_precision": "precision {} or more",
    "min_recall": "recall {} or more",
    "max_fpr": "FPR {} or less",
}
_SHOWN = "precision", "recall", "f1", "fpr", "selection_rate"


class Section(NamedTuple):
    title: str
    rows: list[list[str]]  # The first is the header.
    plain: dict[str, Any]  # For JSON.
    remark: str  # How to read the rows.
    claim: str = ""
    notes: tuple[str, ...] = ()
    failure: str = ""  # Says so if what was asked for does not exist.


def thresholds(evaluator: Any, goal: Mapping[str, Any]) -> Section:
    """`goal` has the arguments of `best_threshold`."""
    key = "cost" if "cost" in goal else goal["maximize"].replace(".", "_")
    prices = ", ".join(
        f"{name} {price:g}" for name, price in ({"fp": 0, "fn": 0} | goal.get("cost", {})).items()
    )
    aim = f"the lowest cost ({prices})" if key == "cost" else f"the highest {describe(key).title}"
    if limits := [text.format(f"{goal[name]:g}") for name, text in _LIMITS.items() if name in goal]:
        aim += f" with {in_words(limits)}"
    wanted = in_words(limits) if limits else aim
    remark = "It was chosen on these rows, so new rows will do a little worse."
    if isinstance(evaluator, BinaryEvaluator):
        best = evaluator.best_threshold(**goal)
        if (own_threshold := engine_of(evaluator).task.threshold) is not None:
            remark += f" The other tables are at threshold {own_threshold!r}."
        plain, rows = {"best_threshold": plain_report(best)}, [[*_keys(best, key)], _cells(best, key)]
        failure = f"no threshold gives {wanted}." if _is_unmet(best, goal) else ""
        return Section("Best threshold", rows, plain, remark, _claim(best, aim), (*sentences(best),), failure)
    found, notes = threshold_reports(evaluator, **goal)
    rows = [[printable(str(name)), *_cells(own, key)] for name, own in found.items()]
    records = [{"class": name} | plain_report(own) for name, own in found.items()]
    header = ["class", *_keys(next(iter(found.values())), key)]
    remark = f"Each gives {aim}, against the other classes. {remark} The other tables do not use them."
    notes += [LOG_ODDS] * any(LOG_ODDS in own.notes for own in found.values())
    unmet = [name for name, best in found.items() if _is_unmet(best, goal)]
    failure = f"for {show_all(unmet)}, no threshold gives {wanted}." if unmet else ""
    return Section(
        "Best thresholds",
        [header, *rows],
        {"best_thresholds": records},
        remark,
        notes=(*notes,),
        failure=failure,
    )


def _is_unmet(best: Report, goal: Mapping[str, Any]) -> bool:
    """Return whether the limits leave no threshold. Flagging nothing counts only if it is the cheapest."""
    limits = goal.keys() & _LIMITS.keys()
    if "cost" in goal:
        limits -= {"max_fpr"}
    return math.isnan(best["threshold"]) or (bool(limits) and not best["selection_rate"] > 0)


def _keys(best: Report, key: str) -> list[str]:
    return [own for own in dict.fromkeys(["threshold", key, *_SHOWN]) if own in best]


def _cells(best: Report, key: str) -> list[str]:
    """A rounded threshold could be another operating point."""
    return [(repr if own == "threshold" else number)(best[own]) for own in _keys(best, key)]


def _claim(best: Report, aim: str) -> str:
    if math.isnan(best["threshold"]):
        return f"No threshold gives {aim}."
    if not best["selection_rate"]:
        return f"For {aim}, flag nothing."
    precision, recall = (rounded(best[own], 1) for own in ("precision", "recall"))
    return (
        f"For {aim}, flag scores from {best['threshold']!r} up. That flags "
        f"{100 * best['selection_rate']:.3g}% of "
        f"the rows, with precision {precision} and recall {recall}."
    )


def calibration(evaluator: Any) -> Section:
    curve = evaluator.calibration_curve(strategy="quantile")
    columns = {name: own.tolist() for name, own in curve._asdict().items()}
    bounds = {name: [own.tolist() for own in ends] for name, ends in curve.bounds.items()}
    rows = [
        [number(stated), number(found), f"{weight:,.6g}" if weight < 1e5 else f"{weight:,.0f}"]
        for found, stated, weight in zip(*columns.values(), strict=True)
    ]
    remark = (
        "The bins hold equal shares of the rows. Where probabilities are right, the first two columns agree."
    )
    header = ["mean probability", "share that came true", "weight"]
    return Section("Calibration", [header, *rows], {"calibration": columns | {"bounds": bounds}}, remark)


def worst_rows(worst: WorstRows) -> Section:
    plain = {"mistakes": mistakes.records_of(worst)}
    return Section("Worst rows", mistakes.cells_of(worst), plain, mistakes.summary_of(worst))
