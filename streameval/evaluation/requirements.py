"""The requirements of `--require`, which pass or fail a release."""

import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from streameval._flags import about_options, flag_or_keyword
from streameval._formatting import interval_title
from streameval._text import join_with_and, pluralize, printable, show
from streameval.core.columns import did_you_mean
from streameval.evaluation.options import invalid
from streameval.output.results import Check, Results
from streameval.registry.metrics import DELTA
from streameval.report import Report, first_report
from streameval.slicing import selection
from streameval.slicing.slice_names import slice_names
from streameval.statistics.comparison.differences import Difference, differences_of, uneven_skips

_OPERATORS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_SAME_FOR_ALL_MODELS = ("count", "skipped")
_MAX_NAMED_SLICES = 5


class Requirement(NamedTuple):
    """A condition such as `roc_auc>=0.9` or, in a comparison, `delta_roc_auc>0`."""

    key: str
    sign: str
    limit: float
    is_overall: bool = False  # It began with `overall/`, so no slice is held to it.

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        """Read the text of one `--require`, such as "roc_auc>=0.9"."""
        if match := re.fullmatch(rf"\s*(overall/)?(\w+)\s*({'|'.join(_OPERATORS)})\s*({_NUMBER})\s*", text):
            return cls(match[2], match[3], float(match[4]), is_overall=bool(match[1]))
        advice = (
            'Write a key, a comparison and a plain number, in quotes, as in "roc_auc>=0.9" or, between '
            'models, "delta_roc_auc>0".'
        )
        raise invalid("--require", f"{show(text)} is no requirement. {advice}")

    def require_key_in(self, report: Report, *, is_comparison: bool) -> None:
        """Refuse a key that the results will not have, given one model's report on no rows."""
        keys = list(report)
        if is_comparison:
            keys = [DELTA + key for key in report.intervals]
            keys += [key for key in _SAME_FOR_ALL_MODELS if key in report]
            if DELTA + self.key in keys:
                advice = f'Test the difference, as in "{DELTA}{self.key}>0".'
                raise invalid("--require", f"each model has its own {self.key}. {advice}")
        if self.key not in keys:
            advice = did_you_mean(self.key, keys) or f"It has {join_with_and(keys, 60)}."
            raise invalid("--require", f"the report has no {show(self.key)}. {advice}")

    def checks(self, results: Results) -> list[Check]:
        """Return its outcome. A difference has one for each challenger, and another for that one's slices."""
        if not results.spec.models or self.key in _SAME_FOR_ALL_MODELS:
            return [self._check_value(first_report(results.overall))]
        differences = differences_of(results.overall, self.key.removeprefix(DELTA))
        checks = [self._check_difference(difference) for difference in differences]
        if results.slices and not self.is_overall:
            checks += [self._check_slices(results, difference) for difference in differences]
        return checks

    def _is_met_by(self, value: float) -> bool:
        return bool(_OPERATORS[self.sign](value, self.limit))

    @property
    def _in_words(self) -> str:
        return f"{self.key} must be {self.sign} {self.limit:.15g}"

    def _check_value(self, report: Report) -> Check:
        """Pass only if all of the range between the value's error bounds meets it."""
        value = report[self.key]
        low, high = report.bounds.get(self.key, (value, value))
        passed = self._is_met_by(low) and self._is_met_by(high)
        if self._is_met_by(low) != self._is_met_by(high):
            found: str = about_options(f"it lies between {low:.9g} and {high:.9g}. Pass --exact to settle it")
        elif math.isnan(value):
            found = "it is undefined"
        elif self._is_met_by(float(f"{value:.6g}")) == passed:
            found = f"it is {value:.6g}"
        else:  # Rounding would put the value on the other side of the limit.
            found = f"it is {value!r}"
        return Check(passed, f"{self._in_words}, and " + found + ".")

    def _check_difference(self, difference: Difference) -> Check:
        """Pass only if the whole confidence interval meets it."""
        found = f"its {interval_title(difference.level)} is {_interval_text(difference)}"
        if math.isnan(difference.low):
            found = "it has no interval"
        passed = self._is_met_by(difference.low) and self._is_met_by(difference.high)
        return Check(passed, f"{self._in_words}, and for {printable(difference.model)} {found}.")

    def _check_slices(self, results: Results, overall: Difference) -> Check:
        """Pass unless a slice clearly falls short, with Bonferroni's correction for the number of slices."""
        key, model, slices = overall.key, overall.model, results.slices or {}
        names = dict(zip(slices, slice_names(slices), strict=True))
        differences = {slice_key: slices[slice_key].difference(key, model) for slice_key in slices}
        tested = [slice_key for slice_key in slices if not math.isnan(differences[slice_key].low)]
        level, failures = 1 - (1 - overall.level) / max(len(tested), 1), []
        # The correction only widens an interval, so a slice that passes without it needs no second look.
        if doubtful := [slice_key for slice_key in tested if self._falls_short(differences[slice_key])]:
            pooled = selection.pooled_over_time(results.accumulator)
            for slice_key in doubtful:
                comparison = selection.one_slice(pooled, slice_key).compute(level=level)  # type: ignore[call-arg]
                corrected = comparison.difference(key, model)
                if self._falls_short(corrected):
                    failures.append(f"{names[slice_key]} ({_interval_text(corrected)})")
        places = join_with_and(failures, _MAX_NAMED_SLICES) or f"none of the {len(tested):,} tested"
        reason = f"{self._in_words} in every slice, and {printable(model)} clearly falls short in {places}."
        if failures:
            reason += f" To test only all rows together, write overall/{self.key}."
        if untested := [names[slice_key] for slice_key in slices if math.isnan(differences[slice_key].low)]:
            listed = join_with_and(untested, _MAX_NAMED_SLICES)
            reason += f" {pluralize(len(untested), 'slice')} had too little data to test: {listed}."
        return Check(not failures, reason)

    def _falls_short(self, difference: Difference) -> bool:
        """Return whether no value in the interval meets it. Models that always agree are no evidence."""
        low, high = difference.low, difference.high
        nearest_to_limit = min(max(self.limit, low), high)
        return low < high and not any(map(self._is_met_by, (low, high, nearest_to_limit)))


def check_all(requirements: Sequence[Requirement], results: Results) -> list[Check]:
    """Return each requirement's outcome. A comparison also fails if skipped rows could have decided it."""
    checks = [check for requirement in requirements for check in requirement.checks(results)]
    accepts_skips = any(requirement.key == "skipped" for requirement in requirements)
    if requirements and results.spec.models and uneven_skips(results.overall) and not accepts_skips:
        limit = f'"skipped<={first_report(results.overall)["skipped"]}"'
        problem = "the models lack different rows, and leaving those out can reverse a comparison. "
        remedy = "To accept that many, add " + flag_or_keyword(
            f"--require {limit}.", f"{limit} to `require`."
        )
        checks.insert(0, Check(False, problem + remedy))
    return checks


def _interval_text(difference: Difference) -> str:
    return f"{difference.low:+.6g} to {difference.high:+.6g}"
