"""`--require`: a pass or a fail for a pipeline."""

import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import click

from streameval._text import in_words, printable, show, so_many
from streameval.core.columns import closest
from streameval.registry.metrics import DELTA
from streameval.report import Report, interval_title
from streameval.slicing.slice_names import slice_names
from streameval.statistics.comparison.differences import Comparison, Difference, differences_of, uneven_skips
from streameval.views.breakdown import Breakdown, whole_of

_SIGNS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
_SHARED_KEYS = ("count", "skipped")  # In a comparison, they are the same for every model.
_MOST_NAMED = 5


class Verdict(NamedTuple):
    holds: bool
    sentence: str


class Requirement(NamedTuple):
    key: str
    sign: str
    limit: float
    is_overall: bool = False  # It began with `overall/`, so no slice is held to it.

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        number = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
        if parts := re.fullmatch(rf"\s*(overall/)?(\w+)\s*({'|'.join(_SIGNS)})\s*({number})\s*", text):
            return cls(parts[2], parts[3], float(parts[4]), is_overall=bool(parts[1]))
        advice = (
            'Write a key, a comparison and a plain number, in quotes, as in "roc_auc>=0.9" or, between '
            'models, "delta_roc_auc>0".'
        )
        raise click.BadParameter(f"{show(text)} is no requirement. {advice}", param_hint="--require")

    def require_key_in(self, result: Report | Comparison) -> None:
        keys = list(result)
        if isinstance(result, Comparison):
            baseline = next(iter(result.values()))
            keys = [DELTA + key for key in baseline.intervals] + [
                key for key in _SHARED_KEYS if key in baseline
            ]
            if DELTA + self.key in keys:
                problem = (
                    f'each model has its own {self.key}. Test the difference, as in "{DELTA}{self.key}>0".'
                )
                raise click.BadParameter(problem, param_hint="--require")
        if self.key not in keys:
            advice = closest(self.key, keys) or f"It has {in_words(keys, 60)}."
            raise click.BadParameter(f"the report has no {show(self.key)}. {advice}", param_hint="--require")

    def verdicts(self, results: Breakdown) -> list[Verdict]:
        if isinstance(overall := results.overall, Report):
            return [self._of_a_value(overall)]
        if self.key in _SHARED_KEYS:
            return [self._of_a_value(next(iter(overall.values())))]
        differences = differences_of(overall, self.key.removeprefix(DELTA))
        verdicts = [*map(self._of_a_difference, differences)]
        if results.slices and not self.is_overall:
            verdicts += [self._of_slices(results, difference) for difference in differences]
        return verdicts

    @property
    def _demand(self) -> str:
        return f"{self.key} must be {self.sign} {self.limit:.15g}"

    def _of_a_difference(self, difference: Difference) -> Verdict:
        """It holds only if the whole interval meets it."""
        holds = all(_SIGNS[self.sign](end, self.limit) for end in (difference.low, difference.high))
        found = f"its {interval_title(difference.level)} is {_ends(difference)}"
        found = "it has no interval" if math.isnan(difference.low) else found
        return Verdict(holds, f"{self._demand}, and for {printable(difference.model)} {found}.")

    def _of_slices(self, results: Breakdown, overall: Difference) -> Verdict:
        """It holds unless a slice clearly falls short, with Bonferroni's allowance for their number."""
        assert results.slices is not None
        assert results.sliced is not None
        key, model = overall.key, overall.model
        names = dict(zip(results.slices, slice_names(results.slices), strict=True))
        found = {name: comparison.difference(key, model) for name, comparison in results.slices.items()}
        tested = [name for name, difference in found.items() if not math.isnan(difference.low)]
        level, failures = 1 - (1 - overall.level) / max(len(tested), 1), []
        # The allowance only widens an interval, so a slice that passes without it needs no second look.
        for name in (name for name in tested if self._falls_short(found[name])):
            wider = whole_of(results.sliced.slice(*name)).compute(level).difference(key, model)
            if self._falls_short(wider):
                failures.append(f"{names[name]} ({_ends(wider)})")
        where = in_words(failures, _MOST_NAMED) if failures else f"none of the {len(tested):,} tested"
        sentence = f"{self._demand} in every slice, and {printable(model)} clearly falls short in {where}."
        if failures:
            sentence += f" To test only all rows together, write overall/{self.key}."
        if untested := [names[name] for name, difference in found.items() if math.isnan(difference.low)]:
            listed = in_words(untested, _MOST_NAMED)
            sentence += f" {so_many(len(untested), 'slice')} had too little data to test: {listed}."
        return Verdict(not failures, sentence)

    def _falls_short(self, difference: Difference) -> bool:
        """Say whether no value in the interval meets it. Models that agree on every row are no evidence."""
        low, high = difference.low, difference.high
        candidates = low, high, min(max(self.limit, low), high)
        return low < high and not any(_SIGNS[self.sign](value, self.limit) for value in candidates)

    def _of_a_value(self, report: Report) -> Verdict:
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
        return Verdict(all(meets), f"{self._demand}, and {found}.")


def check_all(requirements: Sequence[Requirement], results: Breakdown) -> list[Verdict]:
    """Return each requirement's verdicts, after a failure if skipped rows could have decided them."""
    verdicts = [verdict for requirement in requirements for verdict in requirement.verdicts(results)]
    is_uneven = isinstance(results.overall, Comparison) and uneven_skips(results.overall)
    if requirements and is_uneven and all(requirement.key != "skipped" for requirement in requirements):
        skipped = next(iter(results.overall.values()))["skipped"]
        sentence = (
            "the models lack different rows, and leaving those out can reverse a comparison. "
            f'To accept that many, add --require "skipped<={skipped}".'
        )
        verdicts.insert(0, Verdict(False, sentence))
    return verdicts


def _ends(difference: Difference) -> str:
    return f"{difference.low:+.6g} to {difference.high:+.6g}"
