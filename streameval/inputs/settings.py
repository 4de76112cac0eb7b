"""Checks on constructor arguments. Each returns a plain value, so that equal settings compare equal."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Label, Missing, ScoreType
from streameval.errors import InputError
from streameval.inputs.arrays import to_array
from streameval.inputs.labels import as_label
from streameval.inputs.numbers import score_range

T = TypeVar("T")
N = TypeVar("N", int, float)

# Far above any real model, and low enough that a typo or a damaged file cannot exhaust memory.
_MOST_CLASSES = 2**22


def refusal(name: str, value: object, wanted: str) -> InputError:
    return InputError(Sentence(Setting(name), f" is {show(value)}.\nPass {wanted}."))


def choice(name: str, value: Any, *options: T) -> T:
    if isinstance(value, str) and value in options:
        return options[options.index(value)]
    raise refusal(name, value, " or ".join(f'"{option}"' for option in options))


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise refusal(name, value, "True or False")


def whole(name: str, value: object, least: int) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise refusal(name, value, f"a whole number of {least} or more")


def real(name: str, value: object, valid: Callable[[float], bool], wanted: str) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and valid(float(value)):
        return float(value) + 0.0
    raise refusal(name, value, wanted)


def alpha(value: object) -> float:
    return real("alpha", value, lambda own: 1e-12 <= own <= 0.5, "a small chance, such as 0.01")


def label(name: str, value: object) -> Label | None:
    if value is not None and as_label(value) is None:
        raise refusal(name, value, "a class label: text, a whole number or a boolean")
    return as_label(value)


def positive_and_ignored(pos_label: object, ignore_label: object) -> tuple[Label | None, Label | None]:
    positive, ignored = label("pos_label", pos_label), label("ignore_label", ignore_label)
    if positive is not None and positive == ignored:
        raise refusal("ignore_label", ignore_label, "a label other than pos_label")
    return positive, ignored


def classes(value: Any, name: str = "classes", least: int = 2) -> int | list[Label]:
    """A number of classes, or their labels in column order. The labels 0 to n - 1 become the number n."""
    wanted = f"the number of {name} ({least} to {_MOST_CLASSES:,}), or a list of their labels"
    if isinstance(value, Integral) and not isinstance(value, bool):
        if not least <= int(value) <= _MOST_CLASSES:
            raise refusal(name, value, wanted)
        return int(value)
    if isinstance(value, Mapping | Set) or (array := to_array(value, name)).ndim != 1 or array.size < least:
        raise refusal(name, value, wanted)
    labels = [known for item in array.tolist() if (known := label(f"An entry of {name}", item)) is not None]
    if len(labels) < array.size:
        raise refusal(f"An entry of {name}", None, wanted)
    most_common, times = Counter(labels).most_common(1)[0]
    if times > 1:
        raise InputError(f"{name} lists {show(most_common)} {times} times.\nList each label once.")
    return len(labels) if labels == list(range(len(labels))) else labels


def score_type(value: object) -> ScoreType:
    options: tuple[ScoreType, ...] = ("probability", "logit", "raw")
    return choice("score_type", value, *options)


def missing(value: object) -> Missing:
    options: tuple[Missing, ...] = ("raise", "skip")
    return choice("missing", value, *options)


def max_bins(value: object) -> int:
    return whole("max_bins", value, least=3)


def max_memory(value: object) -> int | None:
    size = value
    if isinstance(value, str) and (
        match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b", value.lower())
    ):
        size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    wanted = 'a number of bytes, or text such as "512MB" or "2GiB"'
    try:
        return None if value is None else int(real("max_memory", size, lambda n: 1 <= n < math.inf, wanted))
    except InputError:
        raise refusal("max_memory", value, wanted) from None


def spill_dir(value: object) -> str | None:
    """The folder is made now, so that a bad path fails before any work."""
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise refusal("spill_dir", value, "a folder's path")
    folder = Path(value).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise refusal("spill_dir", str(folder), f"a folder that can be used ({error.strerror})") from error
    return str(folder)


def log_loss_eps(value: object) -> float:
    return real("log_loss_eps", value, lambda eps: 0 <= eps < 0.5, "a number from 0 to below 0.5")


def threshold(value: object, kind: ScoreType) -> float | None:
    """The given threshold, or the natural one for this kind of score."""
    if value is None:
        return {"probability": 0.5, "logit": 0.0}.get(kind)
    return any_threshold(value, kind)


def any_threshold(value: object, kind: ScoreType) -> float:
    if kind == "probability":
        # Any threshold of a curve is valid: one that overshoots, and the ROC curve's inf.
        low, high = score_range(kind)
        return real(
            "threshold",
            value,
            lambda cut: low <= cut <= high or cut == math.inf,
            "a probability, from 0 to 1",
        )
    return real("threshold", value, lambda cut: not math.isnan(cut), "a number, in the scores' own units")


def max_points(value: object) -> int | None:
    return None if value is None else whole("max_points", value, least=2)


def prevalence(value: object) -> float | None:
    wanted = "the share of positives, between 0 and 1"
    return None if value is None else real("prevalence", value, lambda share: 0 < share < 1, wanted)


def limit(name: str, value: object) -> float | None:
    return None if value is None else real(name, value, lambda rate: 0 <= rate <= 1, "a rate from 0 to 1")


def several(values: Any, check: Callable[[Any], N]) -> list[N]:
    """One number or a collection of them, sorted and without repeats."""
    is_one = isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    return sorted({check(value) for value in ([values] if is_one else values)})


def cutoffs(values: Any) -> list[int | None]:
    """Ascending, with any None last."""
    wanted = "cut-offs from 1 to a billion, or None for the whole list, such as (10, None)"

    def check(value: object) -> float:
        if value is None:
            return math.inf
        if isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= 10**9:
            return int(value)
        raise refusal("k", value, wanted)

    if not (found := several(values, check)):
        raise refusal("k", values, wanted)
    return [None if k == math.inf else int(k) for k in found]


def min_grade(value: object) -> float | None:
    wanted = "a grade above 0, since 0 stands for an item that is not relevant or not judged"
    return None if value is None else real("min_grade", value, lambda grade: 0 < grade < math.inf, wanted)


def shares(name: str, values: object) -> list[float]:
    wanted = "shares above 0 and up to 1, such as (0.01,)"
    return several(values, lambda value: real(name, value, lambda share: 0 < share <= 1, wanted))


def betas(values: object) -> list[float]:
    wanted = "how many times more recall matters than precision, such as [2, 0.5]"
    return several(values, lambda value: real("beta", value, lambda beta: 1e-6 <= beta <= 1e6, wanted))


def cost(value: object) -> dict[str, float] | None:
    wanted = 'the cost of one "fp", "fn", "tp" or "tn", as in {"fp": 1, "fn": 10}'
    if value is None:
        return None
    if not isinstance(value, Mapping) or not value or not value.keys() <= {"fp", "fn", "tp", "tn"}:
        raise refusal("cost", value, wanted)
    return {name: real("cost", own, lambda price: abs(price) < 1e300, wanted) for name, own in value.items()}


def class_axis(value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    raise refusal("class_axis", value, "the axis of y_score that holds the classes, such as -1 or 1")


def no_calibration() -> InputError:
    return InputError('Raw scores have no calibration.\nUse score_type="probability" or "logit".')


def no_threshold() -> InputError:
    return InputError("Raw scores have no natural threshold.\nCreate the evaluator with threshold=.")


def binning(kind: object, bins: object, adaptive: object) -> tuple[ScoreType, int, bool]:
    return score_type(kind), max_bins(bins), flag("adaptive", adaptive)


def level(value: object) -> float:
    return real("level", value, lambda level: 0 < level < 1, "a level between 0 and 1, such as 0.95")
