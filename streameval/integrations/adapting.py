"""What the adapters for training frameworks share: the keys that they log, and a number for each."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from streameval._sentences import IF_PROBABILITIES
from streameval._text import show_all
from streameval._types import Floats
from streameval.core.accumulator import Accumulator
from streameval.core.user_adapter import schema_of
from streameval.core.wrapping import checked_template
from streameval.errors import InputError, warn
from streameval.inputs import settings
from streameval.inputs.labels import as_label
from streameval.inputs.schema import Schema
from streameval.keys import NEGATED, describe, higher_is_better, size_key
from streameval.report import Report, as_report, sentences

_READINGS_IN_DOUBT = 3
# The keys that a model can make undefined by predicting one class for every row.
_NEEDS_BOTH_PREDICTIONS = re.compile(r"(precision|fdr|npv|f\d+(_\d+)?|iou|mcc|cohen_kappa)(_[a-z]+)?")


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
        """Return the values to log. An undefined key is nan, unless the model is the cause."""
        if not is_step:
            self._warn_of(as_report(getattr(result, "overall", result)))
        report = as_report(result)
        return {
            key: worst_value(key) if value != value and _is_undefined_by_the_model(key, report) else value
            for key, value in self.values(report).items()
        }

    def _warn_of(self, report: Report) -> None:
        """Nobody reads the notes of a report that is only logged."""
        if report.get(size_key(report) or "") == 0:
            warn("No rows were counted, so the metrics are nan. Update the metrics that you log.")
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


def _is_undefined_by_the_model(key: str, report: Report) -> bool:
    """Return whether a key is nan because the model predicts a single class, as new models often do.

    Such a model has no skill, and a nan would end its training at the first check for early stopping.
    """
    path, slash, name = key.removeprefix(NEGATED).rpartition("/")
    if not _NEEDS_BOTH_PREDICTIONS.fullmatch(name) or not report.get(f"{path}{slash}weight"):
        return False
    return report.get(f"{path}{slash}selection_rate", 0) in (0, 1)


def worst_value(key: str) -> float:
    """Return what a model with no skill gets for a rate: 0, or 1 if it is a rate of errors."""
    if key.startswith(NEGATED):
        return -worst_value(key.removeprefix(NEGATED))
    return 0.0 if higher_is_better(key) else 1.0


def direction(key: str, stated: bool | None = None) -> bool:
    """Return whether a higher value of a key is better, given the user's `higher_is_better` if any."""
    known = known_direction(key)
    if stated is None and known is None:
        if describe(key.rpartition("/")[2]).meaning:
            raise InputError(
                f"Neither a higher nor a lower {key} is better, so it cannot choose a model.\n"
                "Pass a key such as roc_auc, f1 or log_loss, or say which way to go with higher_is_better=."
            )
        raise InputError(
            f"It is not known whether a higher or a lower {key} is better.\n"
            "Pass higher_is_better=True or higher_is_better=False."
        )
    if stated is None:
        return bool(known)
    if known not in (None, stated := settings.flag("higher_is_better", stated)):
        raise InputError(
            f"A {'higher' if known else 'lower'} {key} is better, but higher_is_better is {stated}.\n"
            "Leave higher_is_better out for this key."
        )
    return stated


def known_direction(key: str) -> bool | None:
    """Return the direction that a key's name gives. A user's key after `neg_` is a negated loss."""
    known = higher_is_better(key)
    is_negated = key.startswith(NEGATED) or key.rpartition("/")[2].startswith(NEGATED)
    return True if known is None and is_negated else known


def in_class_order(scores: Any, classes: Sequence[Any], schema: Schema, absent: float) -> Floats:
    """Arrange a model's scores for `classes` as the template's columns. Other classes get `absent`."""
    labels = [*map(as_label, classes)]
    places: dict[Any, int] = {label: place for place, label in enumerate(schema.columns)}
    if not places.keys() >= set(labels) or scores.shape[1] != len(labels):
        raise InputError(
            f"The model gives {scores.shape[1]} scores for the classes {show_all(labels)}, but the "
            f"template has {show_all(schema.columns) if places else 'two classes'}.\n"
            "Use a MulticlassEvaluator with the model's classes, and one score for each."
        )
    ordered = np.full((len(scores), len(places)), absent, np.float64)
    ordered[:, [places[label] for label in labels]] = scores
    return ordered


def callers(*names: str) -> Iterator[dict[str, Any]]:
    """Yield the local variables of each running function with one of these names, from the nearest outward.

    Frameworks call a metric with its rows alone, so the call stack is the only way to their other objects.
    A name may include the class, as in "Trainer.fit".
    """
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in names or frame.f_code.co_qualname in names:
            yield frame.f_locals
        frame = frame.f_back


def caller(*names: str) -> dict[str, Any]:
    """Return the first of `callers`, or an empty dict."""
    return next(callers(*names), {})
