"""The requirements of `--require`: what each asks, of which rows, and whether it can be tested."""

import operator
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple
from urllib.parse import unquote

from streameval._flags import about_options
from streameval._text import join_with_and, printable, show
from streameval.core.columns import did_you_mean
from streameval.evaluation.options import invalid
from streameval.inputs.slices import SliceKey
from streameval.registry.metrics import DELTA, describe
from streameval.report import Report
from streameval.slicing.slice_names import slice_labels
from streameval.statistics.comparison.jackknife import testable_keys

ANY = "*"  # In place of a slice's column or value, this stands for every one.
_OPERATORS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_FORM = re.compile(rf"((?:.*/)?\w+)\s*({'|'.join(_OPERATORS)})\s*({_NUMBER})", re.DOTALL)
_SAME_FOR_ALL_MODELS = ("count", "skipped")


class Requirement(NamedTuple):
    """A condition such as `roc_auc>=0.9`, `delta_roc_auc>0` or `country/*/recall>=0.6`."""

    text: str  # As the user wrote it.
    key: str
    sign: str
    limit: float
    scope: tuple[str, ...]  # What came before the key: nothing, "overall", or a column and a value.
    is_difference: bool

    @classmethod
    def parse(cls, text: str, keys: Collection[str]) -> "Requirement":
        """Read the text of one `--require`. The report's `keys` show where a key with a slash begins."""
        if match := _FORM.fullmatch(text := text.strip()):
            parts = match[1].split("/")
            starts = (at for at in range(len(parts)) if "/".join(parts[at:]).removeprefix(DELTA) in keys)
            start = next(starts, len(parts) - 1)
            scope = (parts[0], "/".join(parts[1:start])) if start > 1 else tuple(parts[:start])
            if len(scope) != 1 or scope == ("overall",):
                key = "/".join(parts[start:])
                return cls(
                    text, key, match[2], float(match[3]), scope, key.startswith(DELTA) and key not in keys
                )
        advice = (
            'Write a key, a comparison and a plain number, in quotes, as in "roc_auc>=0.9", for slices '
            '"country/*/recall>=0.6" or, between models, "delta_roc_auc>0".'
        )
        raise invalid("--require", f"{show(text)} is no requirement. {advice}")

    @property
    def metric(self) -> str:
        """The key of the report that it is about, without `delta_`."""
        return self.key.removeprefix(DELTA) if self.is_difference else self.key

    @property
    def names_slices(self) -> bool:
        """Whether it begins with a column and a value, and so is not about all rows together."""
        return len(self.scope) == 2

    @property
    def covers_slices(self) -> bool:
        """Whether slices must meet it. A difference covers them all, unless it begins with `overall/`."""
        return self.names_slices or (self.is_difference and not self.scope)

    @property
    def in_words(self) -> str:
        return f"{printable(self.key)} must be {self.sign} {self.limit:.15g}"

    def is_met_by(self, value: float) -> bool:
        return bool(_OPERATORS[self.sign](value, self.limit))

    def is_met_within(self, low: float, high: float) -> bool:
        """Return whether any value in an interval meets it."""
        return any(map(self.is_met_by, (low, high, min(max(self.limit, low), high))))

    def covers_column(self, column: str) -> bool:
        """Return whether some slices of a column must meet it. A pair of columns is written `a,b`."""
        return _matches(self.scope[0], column) if self.names_slices else self.covers_slices

    def slices_among(self, slices: Iterable[SliceKey]) -> list[SliceKey]:
        """Return those of a run's slices that must meet it."""
        slices, wanted = list(slices), self.scope[1] if self.names_slices else ANY
        labelled = zip(slices, slice_labels(slices), strict=True)
        return [
            key for key, (column, value) in labelled if self.covers_column(column) and _matches(wanted, value)
        ]

    def require_key_in(self, report: Report, *, is_comparison: bool, has_baseline: bool) -> None:
        """Refuse a key that the results will not have, given one model's report on no rows."""
        keys = list(report)
        if is_comparison:
            keys = [DELTA + key for key in report.intervals]
            keys += [key for key in _SAME_FOR_ALL_MODELS if key in report]
            if DELTA + self.key in keys:
                advice = f'Test the difference, as in "{DELTA}{self.key}>0".'
                raise invalid("--require", f"each model has its own {self.key}. {advice}")
        elif self.is_difference and self.metric in keys:
            if not has_baseline:
                advice = about_options("Pass --baseline to evaluate or merge, or use compare.")
                raise invalid("--require", f"there is no other model to give {show(self.key)}. " + advice)
            if self.metric not in testable_keys(report):
                raise invalid("--require", f"a difference in {show(self.metric)} cannot be tested.")
        if has_baseline:
            keys += [DELTA + key for key in testable_keys(report)]
        if self.key not in keys:
            advice = did_you_mean(self.key, keys) or f"It has {join_with_and(keys, 60)}."
            raise invalid("--require", f"the report has no {show(self.key)}. {advice}")


def refuse_reversed(requirements: Collection[Requirement]) -> None:
    """Refuse a limit on a difference that only a better model could miss, unless its other side has one too.

    `delta_log_loss>=-0.01` looks like `delta_roc_auc>=-0.01`, but it lets every worse model through.
    """
    for requirement in requirements:
        metric = describe(requirement.metric)
        if not requirement.is_difference or metric.higher_is_better is None or metric.has_direction_of_scores:
            continue
        good, right, wrong = ("higher", ">", "<") if metric.higher_is_better else ("lower", "<", ">")
        if all(other.sign.startswith(wrong) for other in requirements if other.key == requirement.key):
            sign = requirement.sign.replace(wrong, right)
            meant = f"{'/'.join([*requirement.scope, requirement.key])}{sign}{-requirement.limit:z.15g}"
            raise invalid(
                "--require",
                f"{show(requirement.text)} would pass a much worse model, since a {good} "
                f"{printable(requirement.metric)} is better. Write {show(meant)}, or limit both sides.",
            )


def _matches(pattern: str, name: str) -> bool:
    """Return whether a column or a value is the one that was named, as it is or percent-encoded."""
    return pattern == ANY or name in (pattern, unquote(pattern))
