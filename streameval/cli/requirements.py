"""`--require`: a pass or a fail for a pipeline."""

import math
import operator
import re
from typing import NamedTuple

import click

from streameval._text import in_words, printable, show
from streameval.comparison.differences import Comparison, Difference, differences_of
from streameval.core.columns import closest
from streameval.keys import DELTA
from streameval.report import Report, interval_title

_SIGNS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}


class Requirement(NamedTuple):
    key: str
    sign: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        number = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
        if parts := re.fullmatch(rf"\s*(\w+)\s*({'|'.join(_SIGNS)})\s*({number})\s*", text):
            return cls(parts[1], parts[2], float(parts[3]))
        advice = (
            'Write a key, a comparison and a plain number, in quotes, as in "roc_auc>=0.9" or, between '
            'models, "delta_roc_auc>0".'
        )
        raise click.BadParameter(f"{show(text)} is no requirement. {advice}", param_hint="--require")

    def require_key_in(self, result: Report | Comparison) -> None:
        keys = list(result)
        if isinstance(result, Comparison):
            keys = [DELTA + key for key in next(iter(result.values())).intervals]
            if DELTA + self.key in keys:
                problem = (
                    f'each model has its own {self.key}. Test the difference, as in "{DELTA}{self.key}>0".'
                )
                raise click.BadParameter(problem, param_hint="--require")
        if self.key not in keys:
            advice = closest(self.key, keys) or f"It has {in_words(keys, 60)}."
            raise click.BadParameter(f"the report has no {show(self.key)}. {advice}", param_hint="--require")

    def verdicts(self, result: Report | Comparison) -> list[tuple[bool, str]]:
        if isinstance(result, Report):
            return [self._of_a_value(result)]
        return [*map(self._of_a_difference, differences_of(result, self.key.removeprefix(DELTA)))]

    def _of_a_difference(self, own: Difference) -> tuple[bool, str]:
        """It holds only if the whole interval meets it."""
        holds = all(_SIGNS[self.sign](end, self.limit) for end in (own.low, own.high))
        found = f"its {interval_title(own.level)} is {own.low:+.6g} to {own.high:+.6g}"
        found = "it has no interval" if math.isnan(own.low) else found
        return (
            holds,
            f"{self.key} must be {self.sign} {self.limit:.15g}, and for {printable(own.model)} {found}.",
        )

    def _of_a_value(self, report: Report) -> tuple[bool, str]:
        """It holds only if the whole bound meets it."""
        value = report[self.key]
        low, high = report.bounds.get(self.key, (value, value))
        meets = [_SIGNS[self.sign](end, self.limit) for end in (low, high)]
        shown = float(f"{value:.6g}")
        found = (
            f"it is {shown:g}" if _SIGNS[self.sign](shown, self.limit) == all(meets) else f"it is {value!r}"
        )
        if any(meets) and not all(meets):
            found = f"it lies between {low:.9g} and {high:.9g}. Pass --exact to settle it"
        elif math.isnan(value):
            found = "it is undefined"
        return all(meets), f"{self.key} must be {self.sign} {self.limit:.15g}, and {found}."
