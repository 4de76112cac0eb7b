"""What the adapters for training frameworks share: the keys that they log, and a number for each."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streameval._sentences import IF_PROBABILITIES
from streameval.core.accumulator import Accumulator
from streameval.core.foreign import schema_of
from streameval.core.wrapping import checked_template
from streameval.errors import InputError, warn
from streameval.keys import NEGATED, Scale, describe, higher_is_better, size_key
from streameval.report import Report, as_report, sentences

_SHARES = (Scale.SHARE, Scale.AREA)
_READINGS_IN_DOUBT = 3
_LARGEST = float(np.finfo(np.float32).max)


class Readout:
    """A template and some of its keys. None is all of them, and `neg_` before a key negates it."""

    def __init__(self, template: Accumulator, keys: str | Iterable[str] | None) -> None:
        self.template = checked_template(template, "adapter", None)
        self.schema = schema_of(self.template)
        self.keys = None if keys is None else [keys] if isinstance(keys, str) else [*keys]
        if self.keys == []:
            raise InputError("keys is empty.\nName at least one report key.")
        try:
            empty = Report(as_report(self.template.compute()))
        except ArithmeticError:  # A user's own accumulator may have no result until it has rows.
            empty = Report()
        self.first_keys = self.keys or [*empty]
        # A slice's keys come only with its rows.
        ends = [
            key if key in empty or "by" not in self.schema.arguments else key.rpartition("/")[2]
            for key in self.keys or ()
        ]
        self._chosen(empty, [own for own in ends if empty and not self.schema.models])
        self._doubts = 0

    def __call__(self, result: Any, *, is_step: bool = False) -> dict[str, float]:
        """With a stand-in for each nan, which would stop a run or win a comparison."""
        if not is_step:
            self._warn_of(as_report(getattr(result, "overall", result)))
        return {key: own if own == own else stand_in(key) for key, own in self.values(result).items()}

    def _warn_of(self, report: Report) -> None:
        """Nobody reads the notes of a report that is only logged."""
        if report.get(size_key(report) or "") == 0:
            warn("No rows were counted, so what is logged means nothing. Update the metrics that you log.")
        # A model's first logits may well lie in [0, 1], but not for long.
        doubts = [own for own in sentences(report) if IF_PROBABILITIES in getattr(own, "parts", ())]
        self._doubts = self._doubts + 1 if doubts else 0
        if self._doubts == _READINGS_IN_DOUBT:
            warn(doubts[0])

    def values(self, result: Any) -> dict[str, float]:
        report = as_report(result)
        return dict(report) if self.keys is None else self._chosen(report, self.keys)

    def _chosen(self, report: Report, keys: list[str]) -> dict[str, float]:
        def value(key: str) -> float:
            if key not in report and key.startswith(NEGATED):
                return -value(key.removeprefix(NEGATED))
            column = f"{key.partition('/')[0]}/"  # One of its slices may have had no rows yet.
            is_slice = key.count("/") > 1 and any(own.startswith(column) for own in report)
            has_none = "/" in key and not report.get(size_key(report) or "")
            return report.get(key, math.nan) if is_slice or has_none else report[key]

        try:
            return {key: value(key) for key in keys}
        except KeyError as error:
            kind = type(self.template).__name__
            raise InputError(f"This {kind} reports no {error}.\n{error.__notes__[0]}") from None


def stand_in(key: str) -> float:
    """The value of a model with no skill: 0 where higher is better, as in scikit-learn and torchmetrics."""
    name = key.rpartition("/")[2]
    if name.startswith(NEGATED):
        return -stand_in(name.removeprefix(NEGATED))
    own = describe(name)
    if own.higher_is_better is None or own.scale is Scale.DIFFERENCE:
        return math.nan
    return 0.0 if own.higher_is_better else 1.0 if own.scale in _SHARES else _LARGEST


def direction(key: str) -> bool:
    """For choosing between models. Higher is better for a user's own key, which `neg_` can turn round."""
    if (higher := higher_is_better(key)) is None and describe(key.rpartition("/")[2]).meaning:
        raise InputError(
            f"Neither a higher nor a lower {key} is better, so it cannot choose a model.\n"
            "Pass a key such as roc_auc, f1 or log_loss."
        )
    return higher is not False


def callers() -> Iterator[tuple[str, Any]]:
    """The name and the object of each method that led here, for what a framework does not pass on."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            yield frame.f_code.co_name, frame.f_locals.get("self")
        frame = frame.f_back
