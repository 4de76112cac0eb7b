"""Validate settings: the arguments of constructors, and the options of methods such as `roc_curve`.

A function named for a setting, such as `max_bins`, checks that setting. Each check raises `InputError` or
returns a built-in Python value, so that equal settings compare equal and can be stored.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Label, Missing, MissingOrWrong, ScoreType
from streameval.errors import InputError
from streameval.inputs.arrays import to_array
from streameval.inputs.labels import as_label
from streameval.inputs.numbers import score_range

T = TypeVar("T")
N = TypeVar("N", int, float)

# Far above any real model, and low enough that a typo or a damaged file cannot exhaust memory.
_MAX_CLASSES = 2**22
_MEMORY_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b")
_PREFIX_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _is_integer(value: object) -> TypeGuard[Integral]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def setting_error(name: str, value: object, expected: str) -> InputError:
    """Return the error for an invalid setting. `expected` completes the sentence "Pass ..."."""
    return InputError(Sentence(Setting(name), f" is {show(value)}.\nPass {expected}."))


def choice(name: str, value: Any, *options: T) -> T:
    if isinstance(value, str) and value in options:
        return options[options.index(value)]
    raise setting_error(name, value, " or ".join(f'"{option}"' for option in options))


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise setting_error(name, value, "True or False")


def whole_number(name: str, value: object, least: int) -> int:
    if _is_integer(value) and int(value) >= least:
        return int(value)
    raise setting_error(name, value, f"a whole number of {least} or more")


def real_number(name: str, value: object, valid: Callable[[float], bool], expected: str) -> float:
    """Check that a setting is a number for which `valid` is true. `expected` describes such numbers."""
    if isinstance(value, Real) and not isinstance(value, bool) and valid(float(value)):
        return float(value) + 0.0  # This turns -0.0 into 0.0.
    raise setting_error(name, value, expected)


def alpha(value: object) -> float:
    """Check a significance level."""
    return real_number("alpha", value, lambda chance: 1e-12 <= chance <= 0.5, "a small chance, such as 0.01")


def label(name: str, value: object) -> Label | None:
    if value is not None and as_label(value) is None:
        raise setting_error(name, value, "a class label: text, a whole number or a boolean")
    return as_label(value)


def positive_and_ignored(pos_label: object, ignore_label: object) -> tuple[Label | None, Label | None]:
    """Check `pos_label` and `ignore_label`, which must differ."""
    positive, ignored = label("pos_label", pos_label), label("ignore_label", ignore_label)
    if positive is not None and positive == ignored:
        raise setting_error("ignore_label", ignore_label, "a label other than pos_label")
    return positive, ignored


def classes(value: Any, name: str = "classes", least: int = 2) -> int | list[Label]:
    """Check a number of classes, or their labels in column order. Labels 0 to n - 1 become the number n."""
    expected = f"the number of {name} ({least} to {_MAX_CLASSES:,}), or a list of their labels"
    if _is_integer(value):
        if not least <= int(value) <= _MAX_CLASSES:
            raise setting_error(name, value, expected)
        return int(value)
    if isinstance(value, Mapping | Set) or (array := to_array(value, name)).ndim != 1 or array.size < least:
        raise setting_error(name, value, expected)
    entries = [label(f"An entry of {name}", item) for item in array.tolist()]
    labels = [entry for entry in entries if entry is not None]
    if len(labels) < len(entries):
        raise setting_error(f"An entry of {name}", None, expected)
    most_common, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{name} lists {show(most_common)} {count} times.\nList each label once.")
    return len(labels) if labels == list(range(len(labels))) else labels


def score_type(value: object) -> ScoreType:
    return choice("score_type", value, "probability", "logit", "raw")


def missing(value: object) -> Missing:
    if isinstance(value, str) and value == "wrong":
        remedy = Sentence(
            "Pass the predicted labels, or skip such rows with ", Setting("missing", "skip"), "."
        )
        problem = " is for a model that predicts one label for each row, or tags.\n"
        raise InputError(Sentence(Setting("missing", "wrong"), problem, remedy))
    return choice("missing", value, "raise", "skip")


def missing_or_wrong(value: object) -> MissingOrWrong:
    """Check `missing` for an evaluator that can count a row with no prediction as an error."""
    return choice("missing", value, "raise", "skip", "wrong")


def max_bins(value: object) -> int:
    return whole_number("max_bins", value, least=3)


def max_memory(value: object) -> int | None:
    """Return a memory limit in bytes, from a number or from text such as "512MB"."""
    if value is None:
        return None
    size = value
    if isinstance(value, str) and (match := _MEMORY_SIZE.fullmatch(value.lower())):
        amount, prefix, is_binary = match.groups()
        size = float(amount) * (1024 if is_binary else 1000) ** _PREFIX_POWERS[prefix]
    expected = 'a number of bytes, or text such as "512MB" or "2GiB"'
    try:
        return int(real_number("max_memory", size, lambda size: 1 <= size < math.inf, expected))
    except InputError:  # The message must quote the text, not the number that it was parsed to.
        raise setting_error("max_memory", value, expected) from None


def spill_dir(value: object) -> str | None:
    """Return the absolute path of the folder, and create it now, so that a bad path fails early."""
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise setting_error("spill_dir", value, "a folder's path")
    folder = Path(value).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        expected = f"a folder that can be used ({error.strerror})"
        raise setting_error("spill_dir", str(folder), expected) from error
    return str(folder)


def log_loss_eps(value: object) -> float:
    return real_number("log_loss_eps", value, lambda eps: 0 <= eps < 0.5, "a number from 0 to below 0.5")


def threshold(value: object, score_type: ScoreType) -> float | None:
    """Check a threshold. None becomes the natural one for this score type, which raw scores lack."""
    if value is None:
        return {"probability": 0.5, "logit": 0.0}.get(score_type)
    return explicit_threshold(value, score_type)


def explicit_threshold(value: object, score_type: ScoreType) -> float:
    """Check a threshold that may not be None."""
    if score_type == "probability":
        # Any threshold of a curve is valid: one that overshoots, and the ROC curve's inf.
        low, high = score_range(score_type)
        expected = "a probability, from 0 to 1"
        return real_number("threshold", value, lambda cut: low <= cut <= high or cut == math.inf, expected)
    expected = "a number, in the scores' own units"
    return real_number("threshold", value, lambda cut: not math.isnan(cut), expected)


def max_points(value: object) -> int | None:
    return None if value is None else whole_number("max_points", value, least=2)


def prevalence(value: object) -> float | None:
    expected = "the share of positives, between 0 and 1"
    return None if value is None else real_number("prevalence", value, lambda share: 0 < share < 1, expected)


def optional_rate(name: str, value: object) -> float | None:
    if value is None:
        return None
    return real_number(name, value, lambda rate: 0 <= rate <= 1, "a rate from 0 to 1")


def one_or_many(values: Any, check: Callable[[Any], N]) -> list[N]:
    """Apply `check` to one number or to a collection, and return the distinct results, sorted."""
    is_one = isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    return sorted({check(value) for value in ([values] if is_one else values)})


def cutoffs(values: Any) -> list[int | None]:
    """Check the ranking cut-offs `k`, and sort them. None, which means the whole list, comes last."""
    expected = "cut-offs from 1 to a billion, or None for the whole list, such as (10, None)"

    def check(value: object) -> float:
        if value is None:
            return math.inf
        if _is_integer(value) and 1 <= int(value) <= 10**9:
            return int(value)
        raise setting_error("k", value, expected)

    depths = one_or_many(values, check)
    if not depths:
        raise setting_error("k", values, expected)
    return [None if depth == math.inf else int(depth) for depth in depths]


def min_grade(value: object) -> float | None:
    if value is None:
        return None
    expected = "a grade above 0, since 0 stands for an item that is not relevant or not judged"
    return real_number("min_grade", value, lambda grade: 0 < grade < math.inf, expected)


def shares(name: str, values: object) -> list[float]:
    """Check one fraction of the rows or several, and sort them."""
    expected = "shares above 0 and up to 1, such as (0.01,)"
    return one_or_many(values, lambda value: real_number(name, value, lambda share: 0 < share <= 1, expected))


def betas(values: object) -> list[float]:
    """Check the beta of one F-score or of several, and sort them."""
    expected = "how many times more recall matters than precision, such as [2, 0.5]"
    check = partial(real_number, "beta", valid=lambda beta: 1e-6 <= beta <= 1e6, expected=expected)
    return one_or_many(values, check)


def cost(value: object) -> dict[str, float] | None:
    """Check the cost of each outcome, such as a false positive."""
    expected = 'the cost of one "fp", "fn", "tp" or "tn", as in {"fp": 1, "fn": 10}'
    if value is None:
        return None
    if not isinstance(value, Mapping) or not value or not value.keys() <= {"fp", "fn", "tp", "tn"}:
        raise setting_error("cost", value, expected)
    return {
        outcome: real_number("cost", price, lambda price: abs(price) < 1e300, expected)
        for outcome, price in value.items()
    }


def class_axis(value: object) -> int | None:
    if value is None:
        return None
    if _is_integer(value):
        return int(value)
    raise setting_error("class_axis", value, "the axis of y_score that holds the classes, such as -1 or 1")


def no_calibration_error() -> InputError:
    return InputError('Raw scores have no calibration.\nUse score_type="probability" or "logit".')


def no_threshold_error() -> InputError:
    return InputError("Raw scores have no natural threshold.\nCreate the evaluator with threshold=.")


def binning(kind: object, bins: object, adaptive: object) -> tuple[ScoreType, int, bool]:
    """Check `score_type`, `max_bins` and `adaptive`, which together decide how scores are binned."""
    return score_type(kind), max_bins(bins), flag("adaptive", adaptive)


def level(value: object) -> float:
    """Check a confidence level."""
    return real_number("level", value, lambda level: 0 < level < 1, "a level between 0 and 1, such as 0.95")
