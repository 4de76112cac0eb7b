"""The sections that a model's owner acts on: the best threshold, the calibration, and the worst rows."""

import math
from collections.abc import Mapping
from typing import Any

from streameval._formatting import format_estimate, format_number
from streameval._text import join_with_and, printable, show_all
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.spec import Spec
from streameval.evaluation.options import Options, misuse
from streameval.evaluators.mistakes import Mistakes, mistake_caption, mistake_records, mistake_table
from streameval.evaluators.one_vs_rest import LOG_ODDS_NOTE, best_threshold_reports
from streameval.output.document import Statement, Table
from streameval.output.results import Check, Section
from streameval.registry.metrics import describe
from streameval.report import Heading, Report, notes_with_mentions, report_as_json
from streameval.statistics.comparison.resampled import models_of

_LIMITS = {
    "min_precision": "precision {} or more",
    "min_recall": "recall {} or more",
    "max_fpr": "FPR {} or less",
}
_SHOWN_AT_THRESHOLD = "precision", "recall", "f1", "fpr", "selection_rate"
_OPTIMISTIC = "It was chosen on these rows, so new rows will do a little worse."
_ABOUT_CALIBRATION = (
    "The bins hold equal shares of the rows. Where probabilities are right, the first two columns agree."
)


def threshold_goal(options: Options) -> dict[str, Any]:
    """Return the arguments for `best_threshold`, or {} if the options ask for no threshold."""
    goal = {name: getattr(options, name) for name in ("maximize", "cost", *_LIMITS) if options.is_given(name)}
    if "maximize" in goal and "cost" in goal:
        raise misuse("Pass either --maximize or --cost.")
    if not goal or "maximize" in goal or "cost" in goal:
        return goal
    if options.min_recall is None:
        return goal | {"maximize": "recall"}
    return goal | {"maximize": "precision" if len(goal) == 1 else "f1"}


def decision_sections(
    accumulator: Accumulator, options: Options, worst: Mistakes | None = None
) -> list[Section]:
    """Return the sections that the options ask for. On an empty accumulator, this checks the options."""
    evaluator, goal, sections = models_of(accumulator).get(None), threshold_goal(options), []
    if (goal or options.calibration) and not hasattr(evaluator, "best_threshold"):
        raise misuse("Thresholds and calibration need the labels and scores of one classifier.")
    if goal:
        has_classes = Spec.of(accumulator).has_classes
        sections.append(
            _class_thresholds_section(evaluator, goal)
            if has_classes
            else _best_threshold_section(evaluator, goal)
        )
    if options.calibration:
        sections.append(_calibration_section(evaluator))
    if isinstance(evaluator, Mistakes):  # `merge` was given saved mistakes.
        worst = evaluator
    if worst is not None:
        rows = worst.compute()
        header, *body = mistake_table(rows)
        table = Table("Worst rows", [*map(Heading, header)], body, mistake_caption(rows))
        page_table = table._replace(alignment="<<<")  # Labels are text.
        sections.append(Section({"mistakes": mistake_records(rows)}, table, page_table=page_table))
    return sections


def _best_threshold_section(evaluator: Any, goal: Mapping[str, Any]) -> Section:
    best, explanation = evaluator.best_threshold(**goal), _OPTIMISTIC
    if (current := settings_of(evaluator)["threshold"]) is not None:
        explanation += f" The other tables are at threshold {current!r}."
    keys = _shown_keys(best, goal)
    return Section(
        {"best_threshold": report_as_json(best)},
        Table("Best threshold", [*map(Heading.of_metric, keys)], [_table_row(best, keys)], explanation),
        statements=[Statement(_threshold_advice(best, _goal_text(goal)))],
        notes=notes_with_mentions(best),
        checks=[Check(False, _failure_text(goal))] if _is_unmet(best, goal) else [],
    )


def _class_thresholds_section(evaluator: Any, goal: Mapping[str, Any]) -> Section:
    by_class, notes = best_threshold_reports(evaluator, **goal)
    if any(LOG_ODDS_NOTE in best.notes for best in by_class.values()):
        notes.append(LOG_ODDS_NOTE)
    keys = _shown_keys(next(iter(by_class.values())), goal)
    table = Table(
        "Best thresholds",
        [Heading("class"), *map(Heading.of_metric, keys)],
        [[printable(str(label)), *_table_row(best, keys)] for label, best in by_class.items()],
        f"Each gives {_goal_text(goal)}, against the other classes. {_OPTIMISTIC} "
        "The other tables do not use them.",
    )
    unmet = [label for label, best in by_class.items() if _is_unmet(best, goal)]
    failure = Check(False, f"for {show_all(unmet)}, {_failure_text(goal)}")
    records = [{"class": label} | report_as_json(best) for label, best in by_class.items()]
    return Section({"best_thresholds": records}, table, notes=notes, checks=[failure] if unmet else [])


def _optimized_key(goal: Mapping[str, Any]) -> str:
    return "cost" if "cost" in goal else str(goal["maximize"]).replace(".", "_")


def _limits_text(goal: Mapping[str, Any]) -> str:
    """Return the goal's limits in words, such as "precision 0.9 or more", or "" if it has none."""
    return join_with_and([text.format(f"{goal[name]:g}") for name, text in _LIMITS.items() if name in goal])


def _goal_text(goal: Mapping[str, Any]) -> str:
    """Return the goal in words, such as "the highest Recall with precision 0.9 or more"."""
    aim = f"the highest {describe(_optimized_key(goal)).title}"
    if "cost" in goal:
        costs = [f"{outcome} {cost:g}" for outcome, cost in ({"fp": 0, "fn": 0} | goal["cost"]).items()]
        aim = f"the lowest cost ({', '.join(costs)})"
    return f"{aim} with {_limits_text(goal)}" if _limits_text(goal) else aim


def _failure_text(goal: Mapping[str, Any]) -> str:
    """Return the reason of the check that fails, since a pipeline must not go on without a threshold."""
    return f"no threshold gives {_limits_text(goal) or _goal_text(goal)}."


def _is_unmet(best: Report, goal: Mapping[str, Any]) -> bool:
    """Return whether the limits leave no threshold. Flagging nothing counts only if it is the cheapest."""
    limits = goal.keys() & _LIMITS.keys()
    if "cost" in goal:
        limits -= {"max_fpr"}
    return math.isnan(best["threshold"]) or (bool(limits) and not best["selection_rate"] > 0)


def _shown_keys(best: Report, goal: Mapping[str, Any]) -> list[str]:
    wanted = dict.fromkeys(["threshold", _optimized_key(goal), *_SHOWN_AT_THRESHOLD])
    return [key for key in wanted if key in best]


def _table_row(best: Report, keys: list[str]) -> list[str]:
    # A threshold keeps all its digits, since a rounded one could be another operating point.
    return [repr(best[key]) if key == "threshold" else format_number(best[key]) for key in keys]


def _threshold_advice(best: Report, aim: str) -> str:
    if math.isnan(best["threshold"]):
        return f"No threshold gives {aim}."
    if not best["selection_rate"]:
        return f"For {aim}, flag nothing."
    precision, recall = (format_estimate(best[key], 1) for key in ("precision", "recall"))
    return (
        f"For {aim}, flag scores from {best['threshold']!r} up. That flags "
        f"{100 * best['selection_rate']:.3g}% of the rows, with precision {precision} and recall {recall}."
    )


def _calibration_section(evaluator: Any) -> Section:
    curve = evaluator.calibration_curve(strategy="quantile")
    columns = {name: values.tolist() for name, values in curve._asdict().items()}
    bounds = {name: [end.tolist() for end in ends] for name, ends in curve.bounds.items()}
    rows = [
        [format_number(stated), format_number(observed), format(weight, ",.6g" if weight < 1e5 else ",.0f")]
        for observed, stated, weight in zip(*columns.values(), strict=True)
    ]
    header = [*map(Heading, ("mean probability", "share that came true", "weight"))]
    table = Table("Calibration", header, rows, _ABOUT_CALIBRATION)
    return Section({"calibration": columns | {"bounds": bounds}}, table)
