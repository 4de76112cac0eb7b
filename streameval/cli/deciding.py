"""The options that ask for a decision: the best threshold, and calibration."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click

from streameval.cli.job_options import stacked
from streameval.cli.requirements import Requirement
from streameval.evaluators.mistakes import Mistakes
from streameval.statistics.comparison.resampled import models_of
from streameval.views import decisions
from streameval.views.breakdown import whole_of


def _costs(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    with suppress(ValueError):
        costs = {name.strip(): float(price) for name, price in (own.split("=") for own in text.split(","))}
        if len(costs) == text.count("=") and costs.keys() <= {"fp", "fn", "tp", "tn"}:
            return costs
    raise click.BadParameter(f"{text!r} needs the cost of fp, fn, tp or tn, as in fp=1,fn=10.")


options = stacked(
    click.option("--maximize", metavar="KEY", help="Find the threshold with the highest f1, f2 or mcc, say."),
    click.option("--cost", metavar="fp=1,fn=10", callback=_costs, help="Find the cheapest threshold."),
    click.option("--min-precision", metavar="RATE", type=float, help="A limit. Alone, it maximizes recall."),
    click.option("--max-fpr", metavar="RATE", type=float, help="A limit. Alone, it maximizes recall."),
    click.option("--min-recall", metavar="RATE", type=float, help="A limit. Alone, it maximizes precision."),
    click.option("--calibration", is_flag=True, help="Also report calibration, in bins of equal size."),
)


@dataclass(frozen=True)
class Deciding:
    maximize: str | None = None
    cost: dict[str, float] | None = None
    min_precision: float | None = None
    max_fpr: float | None = None
    min_recall: float | None = None
    calibration: bool = False

    def _goal(self) -> dict[str, Any]:
        goal = {name: own for name, own in vars(self).items() if own is not None and name != "calibration"}
        if self.maximize and self.cost:
            raise click.UsageError("Pass either --maximize or --cost.")
        if goal and not (self.maximize or self.cost):
            goal["maximize"] = (
                "recall" if self.min_recall is None else "precision" if len(goal) == 1 else "f1"
            )
        return goal

    def check(self, requirements: Sequence[Requirement]) -> None:
        """It would be taken for a test at the best threshold."""
        for own in requirements if self._goal() else ():
            if re.match(r"(precision|recall|f\d|iou|mcc|fpr|fdr|specificity|npv|accuracy)(?!_at_)", own.key):
                raise click.UsageError(
                    f"--require would test {own.key} at --threshold, and not at the best threshold. "
                    "Find that first, and pass it as --threshold."
                )

    def sections(self, accumulator: Any, worst: Mistakes | None = None) -> list[decisions.Section]:
        """On an empty accumulator, it refuses what would fail after the rows are read."""
        plain, goal = models_of(whole_of(accumulator)).get(None), self._goal()
        if (goal or self.calibration) and not hasattr(plain, "best_threshold"):
            raise click.UsageError("Thresholds and calibration need the labels and scores of one classifier.")
        worst = plain if isinstance(plain, Mistakes) else worst
        return [
            *([decisions.thresholds(plain, goal)] if goal else []),
            *([decisions.calibration(plain)] if self.calibration else []),
            *([] if worst is None else [decisions.worst_rows(worst.compute())]),
        ]


def gates_of(sections: Sequence[decisions.Section]) -> list[tuple[bool, str]]:
    """Return a failed check if no threshold meets the limits, since a pipeline must not go on without one."""
    return [(False, section.failure) for section in sections if section.failure]
