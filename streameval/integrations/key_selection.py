"""The report keys that a training adapter logs: their values, and which direction is better for each."""

import math
import re
from collections.abc import Iterable

from streameval._sentences import IF_PROBABILITIES
from streameval._text import show, show_all
from streameval.core.accumulator import Accumulator
from streameval.core.user_adapter import schema_of
from streameval.core.wrapping import checked_template
from streameval.errors import InputError, warn
from streameval.inputs import settings
from streameval.registry.metrics import NEGATED, describe, higher_is_better, size_key
from streameval.report import Report, as_report, notes_with_mentions

# A new model's logits may well all lie in [0, 1], but not in this many reports in a row.
_SUSPECT_REPORTS_BEFORE_WARNING = 3
# The keys that a model can make undefined by predicting one class for every row.
_NEEDS_BOTH_PREDICTIONS = re.compile(r"(precision|fdr|npv|f\d+(_\d+)?|iou|mcc|cohen_kappa)(_[a-z]+)?")


class KeySelection:
    """A template accumulator, and the keys of its report that the user has asked for.

    `keys=None` selects every key. `neg_` before a key selects its negative, and a path such as
    `country/DE/roc_auc` selects a key of one slice. `*` stands for any text without a slash, so
    `country/*/roc_auc` selects that key of each slice that has rows.
    """

    def __init__(self, template: Accumulator, keys: str | Iterable[str] | None) -> None:
        self.template = checked_template(template, "adapter", None)
        self.schema = schema_of(self.template)
        if isinstance(keys, str):
            keys = [keys]
        self.keys = None if keys is None else list(keys)
        if self.keys == []:
            raise InputError("keys is empty.\nName at least one report key.")
        try:
            empty_report = Report(as_report(self.template.compute()))
        except ArithmeticError:  # A user's accumulator may have no result until it has rows.
            empty_report = Report()
        # The keys that are known before any row comes, and the patterns that only later slices can match.
        self.initial_keys = self._selected_keys(empty_report)
        self.slice_patterns = [key for key in self.keys or () if not _expand(key, empty_report)]
        if empty_report and not self.schema.models:
            self._require_known_keys(empty_report)
        self._suspect_reports = 0

    def values(self, result: object) -> dict[str, float]:
        """Return the selected values of a result of the template's `compute`."""
        report = as_report(result)
        if self.keys is None:
            return dict(report)
        for pattern in self.slice_patterns if _row_count(report) else ():
            column = pattern.removeprefix(NEGATED).partition("/")[0]
            if not (_expand(pattern, report) or _expand(f"{column}/*/*", report)):
                columns = sorted({key.partition("/")[0] for key in report if key.count("/") > 1})
                advice = f"The slice columns are {show_all(columns)}." if columns else "Pass by= to update."
                raise InputError(f"No key matches {show(pattern)}.\n{advice}")
        return {key: self._value(report, key) for key in self._selected_keys(report)}

    def _selected_keys(self, report: Report) -> list[str]:
        if self.keys is None:
            return list(report)
        return [*dict.fromkeys(key for pattern in self.keys for key in _expand(pattern, report))]

    def values_to_log(self, result: object, *, is_step: bool = False) -> dict[str, float]:
        """Return the selected values, with `no_skill_value` for a key that the model has made undefined.

        Nobody reads the notes of a report that is only logged, so the important ones become warnings, unless
        the result is that of a single step.
        """
        if not is_step:
            self._warn_of_likely_mistakes(as_report(getattr(result, "overall", result)))
        report = as_report(result)
        values = self.values(report)
        for key, value in values.items():
            if is_nan(value) and _is_undefined_by_the_model(key, report):
                values[key] = no_skill_value(key)
        return values

    def _require_known_keys(self, empty_report: Report) -> None:
        """Refuse a misspelt key now, and not at the end of the first epoch."""
        for key in self.keys or ():
            # A slice appears only with its first row, so check just the end of a slice's path.
            is_of_a_slice = key not in empty_report and "by" in self.schema.arguments and key.count("/") > 1
            name = key.split("/", 2)[-1] if is_of_a_slice else key
            for known in _expand(name, empty_report) or [name]:
                is_negated = known not in empty_report and known.startswith(NEGATED)
                self._look_up(empty_report, known.removeprefix(NEGATED) if is_negated else known)

    def _value(self, report: Report, key: str) -> float:
        """Return one key's value, which is nan for a slice that has had no rows."""
        if key not in report and key.startswith(NEGATED):
            return -self._value(report, key.removeprefix(NEGATED))
        column = key.partition("/")[0]
        is_of_sliced_column = key.count("/") > 1 and any(other.startswith(f"{column}/") for other in report)
        has_no_slices_yet = "/" in key and not _row_count(report)
        if is_of_sliced_column or has_no_slices_yet:
            return report.get(key, math.nan)
        return self._look_up(report, key)

    def _look_up(self, report: Report, key: str) -> float:
        """Return a key's value, or raise an error that names the closest keys."""
        try:
            return report[key]
        except KeyError as error:
            kind = type(self.template).__name__
            raise InputError(f"This {kind} reports no {error}.\n{error.__notes__[0]}") from None

    def _warn_of_likely_mistakes(self, report: Report) -> None:
        """Warn if no rows were counted, or if the logits keep looking like probabilities."""
        if _row_count(report) == 0:
            warn("No rows were counted, so the metrics are nan. Update the metrics that you log.")
        all_notes = notes_with_mentions(report)
        notes = [note for note in all_notes if IF_PROBABILITIES in getattr(note, "parts", ())]
        self._suspect_reports = self._suspect_reports + 1 if notes else 0
        if self._suspect_reports == _SUSPECT_REPORTS_BEFORE_WARNING:
            warn(notes[0])


def _expand(pattern: str, report: Report) -> list[str]:
    """Return the keys of a report that a pattern with `*` matches. Any other key stands for itself."""
    if "*" not in pattern or pattern in report:
        return [pattern]
    expression = re.compile("[^/]*".join(map(re.escape, pattern.split("*"))))
    matches = [key for key in report if expression.fullmatch(key)]
    if not matches and pattern.startswith(NEGATED):
        return [NEGATED + key for key in _expand(pattern.removeprefix(NEGATED), report)]
    return matches


def _row_count(report: Report) -> float | None:
    """Return the number of rows or queries in a report, or None if the report does not count them."""
    return report.get(size_key(report) or "")


def is_nan(value: object) -> bool:
    """Return whether a value is nan. Unlike `math.isnan`, it takes whatever a user's accumulator reports."""
    return bool(value != value)


def _is_undefined_by_the_model(key: str, report: Report) -> bool:
    """Return whether a key is nan because the model predicts a single class, as new models often do.

    Such a model has no skill, and a nan would end its training at the first check for early stopping.
    """
    path, slash, name = key.removeprefix(NEGATED).rpartition("/")
    if not _NEEDS_BOTH_PREDICTIONS.fullmatch(name) or not report.get(f"{path}{slash}weight"):
        return False
    return report.get(f"{path}{slash}selection_rate", 0) in (0, 1)


def no_skill_value(key: str) -> float:
    """Return what a model with no skill gets for a rate: 0, or 1 if it is a rate of errors."""
    if key.startswith(NEGATED):
        return -no_skill_value(key.removeprefix(NEGATED))
    return 0.0 if higher_is_better(key) else 1.0


def should_maximize(key: str, stated: bool | None) -> bool:
    """Return whether a higher value of a key is better. `stated` is the user's `higher_is_better`, if any."""
    if "*" in key:
        raise InputError(
            f"{show(key)} stands for any number of keys, so it cannot choose a model.\nName each key in full."
        )
    direction = known_direction(key)
    if stated is not None:
        stated = settings.flag("higher_is_better", stated)
        if direction not in (None, stated):
            raise InputError(
                f"A {'higher' if direction else 'lower'} {key} is better, but higher_is_better is {stated}.\n"
                "Leave higher_is_better out for this key."
            )
        return stated
    if direction is not None:
        return direction
    if describe(key.rpartition("/")[2]).is_registered:
        raise InputError(
            f"Neither a higher nor a lower {key} is better, so it cannot choose a model.\n"
            "Pass a key such as roc_auc, f1 or log_loss, or say which way to go with higher_is_better=."
        )
    raise InputError(
        f"It is not known whether a higher or a lower {key} is better.\n"
        "Pass higher_is_better=True or higher_is_better=False."
    )


def known_direction(key: str) -> bool | None:
    """Return whether higher is better, judging by the key's name alone, or None if the name does not tell.

    A user's key after `neg_` is taken for a negated loss.
    """
    direction = higher_is_better(key)
    is_negated = key.startswith(NEGATED) or key.rpartition("/")[2].startswith(NEGATED)
    return True if direction is None and is_negated else direction
