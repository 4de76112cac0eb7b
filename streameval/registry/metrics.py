"""The registry of metrics, with one entry for each key that a report can have."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

DELTA = "delta_"  # Before a key, this means its difference from a baseline.
NEGATED = "neg_"  # Before a key, this means minus its value.
ESTIMATED = "estimated_"  # Before a key, this means its estimate from unlabelled scores.

# What other libraries call some of our keys.
SYNONYMS = {"auc": "roc_auc", "auroc": "roc_auc", "ap": "average_precision", "dice": "f1", "jaccard": "iou"}

_AVERAGES = {
    "macro": "Every class counts alike.",
    "weighted": "Classes count by their size.",
    "micro": "All labels are pooled.",
    "samples": "It is the mean of each row's own.",
}
_MAX_COLUMNS = 8


class Scale(Enum):
    """The values that a metric can take. The first four are counts, which get no confidence interval."""

    SIZE = auto()  # The number of rows or queries behind a report.
    TOTAL = auto()  # A count that only grows, like a Prometheus counter.
    COUNT = auto()  # Any other count of rows.
    WEIGHT = auto()  # A sum of sample weights.
    SHARE = auto()  # From 0 to 1.
    AREA = auto()  # An area under a curve, from 0 to 1.
    SIGNED = auto()  # From -1 to 1.
    POSITIVE = auto()  # From 0 up.
    AT_MOST_ONE = auto()  # From 1 down, as R² is.
    REAL = auto()  # Any number, such as a score.
    UNKNOWN = auto()  # A user's key that is not registered.


_COUNTS = Scale.SIZE, Scale.TOTAL, Scale.COUNT, Scale.WEIGHT
_RANGES = {
    Scale.SHARE: (0.0, 1.0),
    Scale.AREA: (0.0, 1.0),
    Scale.SIGNED: (-1.0, 1.0),
    Scale.POSITIVE: (0.0, math.inf),
    Scale.AT_MOST_ONE: (-math.inf, 1.0),
}


class Variance(Enum):
    """How a metric's sampling variance is estimated. Weighted or clustered rows always use the jackknife."""

    JACKKNIFE = auto()  # This suits any smooth metric.
    APPROXIMATE_JACKKNIFE = auto()  # The metric is read at a point that the data choose, as a quantile is.
    UPPER_LIMIT_ONLY = auto()  # Noise inflates the metric, so it has no lower limit and cannot be tested.
    DELONG = auto()  # DeLong's variance, which is for the ROC AUC.
    STUDENT = auto()  # The metric is a mean over rows. Student's t applies if the state keeps their variance.
    NONE = (
        auto()
    )  # The metric is an extreme, which one row decides. It has no interval, and cannot be tested.


class Binomial(NamedTuple):
    """The variance of a metric that is `hits / (hits + misses)`, which gets Wilson's interval.

    Both fields name cells of a two-class confusion matrix. A share of all rows that is not about those cells,
    such as top-k accuracy, leaves them empty.
    """

    hits: tuple[str, ...] = ()
    misses: tuple[str, ...] = ()

    @property
    def is_of_all_rows(self) -> bool:
        """Whether the denominator is the total weight, so that no confusion matrix is needed to find it."""
        return len(self.hits + self.misses) in (0, 4)


# Takes a report and its classes' reports. Returns the name of a model that knows nothing, and its score.
TrivialModel = Callable[[Mapping[str, float], Sequence[Mapping[str, float]]], tuple[str, float]]


@dataclass(frozen=True)
class Metric:
    """All that the package knows about one report key.

    Attributes:
        key: Its name in reports. With `{}` it stands for a family, such as `top_{}_accuracy`.
        title: Its name for people.
        meaning: A sentence that explains it. It is empty only for a user's key that is not registered.
        higher_is_better: None if neither direction is better.
        scale: The values that it can take.
        reads: The type of the input of `formula`. Every report that has such an input gets this key.
            It is `ConfusionCounts`, `RankedBlocks` or a `Summary`. It is None if the metric has no
            formula here, because its summary computes several keys together.
        formula: A function of that input. For `RankedBlocks` it is a `CurveFormula`, which gives bounds.
        variance: How its confidence interval and its tests are computed.
        from_predicted_labels: Whether it depends on the predicted labels alone, and so on the threshold.
        is_class_average: Whether the rarest class counts as much in it as any other.
        has_direction_of_scores: Whether it moves with the scores, as their mean does. Its direction is then
            the evaluator's setting `higher_is_better`, if there is one. `Spec.describe` applies that.
        quantile: If it is a quantile, the share of the rows that are at or below it.
        min_effect: By default, a smaller drop than this is not reported as a finding.
        trivial_model: Gives the score to beat, where that is not obvious.
    """

    key: str
    title: str
    meaning: str
    higher_is_better: bool | None
    scale: Scale
    reads: type | None = None
    formula: Any = None
    variance: Variance | Binomial = Variance.JACKKNIFE
    from_predicted_labels: bool = False
    is_class_average: bool = False
    has_direction_of_scores: bool = False
    quantile: float | None = None
    min_effect: float = 0.0
    trivial_model: TrivialModel | None = None

    @property
    def is_registered(self) -> bool:
        """Whether the registry knows the key, as it may not if a user's accumulator reports it."""
        return self.scale is not Scale.UNKNOWN

    @property
    def is_count(self) -> bool:
        return self.scale in _COUNTS

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and highest possible values."""
        return _RANGES.get(self.scale, (-math.inf, math.inf))

    @property
    def is_share_of_rows(self) -> bool:
        """Whether it is a share of all the rows, as accuracy is and precision is not."""
        return isinstance(self.variance, Binomial) and self.variance.is_of_all_rows

    @property
    def needs_full_cells(self) -> bool:
        """Whether it is a two-class rate that is unsteady if a cell of the confusion matrix is near 0."""
        is_two_class_rate = self.from_predicted_labels and self.reads is not None
        return is_two_class_rate and not (self.is_share_of_rows or self.is_class_average)

    def _derived(self, key: str, title: str, meaning: str) -> "Metric":
        """Return the entry of a related key, such as an average, with the same direction and scale."""
        related = Metric(key, title, meaning, self.higher_is_better, self.scale, min_effect=self.min_effect)
        return replace(related, has_direction_of_scores=self.has_direction_of_scores)


METRICS: dict[str, Metric] = {}
# The keys that lead in each place, in order of preference. See `register_headlines`.
HEADLINES: dict[str, tuple[str, ...]] = {"main": (), "columns": (), "cards": ()}
# For a key that only one kind of model reports, the headlines that replace those in such reports.
_HEADLINES_BY_MARKER: dict[str, dict[str, tuple[str, ...]]] = {}


def register_metrics(*metrics: Metric) -> None:
    """Add metrics to the registry. Those with a formula appear in reports in the order of registration."""
    for metric in metrics:
        if metric.key in METRICS:
            raise ValueError(f"The metric {metric.key!r} is already registered.\nChoose another key.")
        METRICS[metric.key] = metric
    formulas_reading.cache_clear()


def register_headlines(
    *,
    main: Iterable[str] = (),
    columns: Iterable[str] = (),
    cards: Iterable[str] = (),
    only_with: str | None = None,
) -> None:
    """Say which keys lead when a report has them. Keys that were registered earlier come first.

    Args:
        main: The candidates for the one key that findings, comparisons and charts use by default.
        columns: The columns of a table of slices, classes or windows.
        cards: The figures at the top of a page. The columns follow them.
        only_with: A key, which must be among `columns`. In a report that has it, only these headlines apply.
    """
    headlines = HEADLINES if only_with is None else _HEADLINES_BY_MARKER.setdefault(only_with, {})
    for place, keys in (("main", main), ("columns", columns), ("cards", cards)):
        headlines[place] = (*headlines.get(place, ()), *keys)


def _headlines(place: str, keys: Collection[str]) -> tuple[str, ...]:
    """Return the keys that lead in one place, in order of preference, for a report that has these keys."""
    marker = next((marker for marker in _HEADLINES_BY_MARKER if marker in keys), None)
    return (HEADLINES if marker is None else _HEADLINES_BY_MARKER[marker])[place]


def _main_keys_of_members(keys: Collection[str]) -> list[str]:
    """Return the main key of each member of a `Collection`, such as `intent/accuracy`."""
    by_member: dict[str, list[str]] = {}
    for key in keys:
        member, slash, name = str(key).partition("/")
        if slash:
            by_member.setdefault(member, []).append(name)
    return [f"{member}/{main_key(names)}" for member, names in by_member.items()]


@cache
def formulas_reading(input_type: type) -> Mapping[str, Any]:
    """Return the formula of each metric that reads an input of this type, by key."""
    return {
        key: metric.formula
        for key, metric in METRICS.items()
        if metric.formula is not None and metric.reads is not None and issubclass(input_type, metric.reads)
    }


def describe(key: str) -> Metric:
    """Return the entry of a key, even one derived from a registered key. An unknown key is its own title.

    >>> [describe(key).title for key in ("recall_at_10", "f1_macro", "delta_roc_auc", "mine")]
    ['Recall@10', 'F1 (macro)', 'Difference in ROC AUC', 'mine']
    """
    if key in METRICS:
        return METRICS[key]
    name = str(key)  # A user's report may have keys of any type.
    if name.startswith(DELTA) and (base := describe(name.removeprefix(DELTA))).is_registered:
        change = base._derived(key, f"Difference in {base.title}", "The model's value less the baseline's.")
        return replace(change, scale=Scale.REAL)
    if name.startswith(ESTIMATED) and (base := describe(name.removeprefix(ESTIMATED))).is_registered:
        return base._derived(key, f"{base.title} (estimated)", base.meaning)
    member, slash, member_key = name.rpartition("/")
    if slash and (base := describe(member_key)).is_registered:  # A key of a `Collection`.
        return replace(base, key=key, title=f"{base.title} of {member}", trivial_model=None)
    stem, _, average = name.rpartition("_")
    if average in _AVERAGES and (base := describe(stem)).is_registered:
        return replace(
            base._derived(key, f"{base.title} ({average})", f"{base.meaning} {_AVERAGES[average]}"),
            from_predicted_labels=base.from_predicted_labels,
            is_class_average=average == "macro",
        )
    if numbered := re.fullmatch(r"(\D+_|f)(\d+(?:_\d+)?)(\D*)", name):
        before, number, after = numbered[1], numbered[2].replace("_", "."), numbered[3]
        if family := METRICS.get(f"{before}{{}}{after}"):
            return replace(
                family, key=key, title=family.title.format(number), meaning=family.meaning.format(number)
            )
        if not after and (uncut := METRICS.get(before.removesuffix("_at_"))):
            meaning = f"{uncut.meaning} Only the top {number} count."
            return uncut._derived(key, f"{uncut.title}@{number}", meaning)
    return Metric(key, key, "", None, Scale.UNKNOWN, is_class_average=average == "macro")


def higher_is_better(key: str) -> bool | None:
    """Return whether a higher value of a report key is better, or None if neither is or the key is unknown.

    The key may be as it is logged: after a slice's path, and after `train_`, `val_`, `eval_` or `test_`.

    >>> [*map(higher_is_better, ["roc_auc", "val_log_loss", "neg_log_loss", "prevalence"])]
    [True, False, True, None]
    """
    *path, name = (
        re.sub(r"^(train|val|valid|validation|eval|test)_", "", part) for part in str(key).split("/")
    )
    if len(path) == 1 and path[0].startswith(NEGATED):  # As in `neg_toxic/log_loss`, of a `Collection`.
        name = NEGATED + name
    direction = describe(name.removeprefix(NEGATED)).higher_is_better
    return None if direction is None else direction != name.startswith(NEGATED)


def size_key(keys: Collection[str]) -> str | None:
    """Return the key that counts a report's rows or queries, if it has one."""
    return next((key for key in keys if describe(key).scale is Scale.SIZE), None)


def headline_keys(keys: Collection[str]) -> list[str]:
    """Return the few of a report's keys by which to compare slices, classes or windows.

    Of a family such as `map_at_{}`, the report's last member is used, which has the largest cut-off.
    """
    chosen = []
    for wanted in _headlines("columns", keys):
        if wanted in keys:
            chosen.append(wanted)
        elif wanted.endswith("{}"):
            family = re.compile(wanted.format(r"\d+"))
            chosen += [key for key in keys if family.fullmatch(str(key))][-1:]
    if len(chosen) < 2:
        chosen += _main_keys_of_members(keys)
    return (chosen if len(chosen) > 1 else list(keys))[:_MAX_COLUMNS]


def card_keys(keys: Collection[str]) -> list[str]:
    """Return a report's keys in the order in which the top of a page shows them."""
    ordered = dict.fromkeys(
        [*(key for key in _headlines("cards", keys) if key in keys), *headline_keys(keys)]
    )
    return [key for key in ordered if describe(key).scale is not Scale.SIZE]


def main_key(keys: Collection[str]) -> str:
    """Return the one of a report's keys that findings, comparisons and charts use by default."""
    leading = [key for key in _headlines("main", keys) if key in keys] or _main_keys_of_members(keys)
    return leading[0] if leading else headline_keys(keys)[-1]


def class_key(keys: Collection[str]) -> str:
    """Return the key by which to rank classes. Accuracy against the rest would flatter the rare ones."""
    return "f1" if "f1" in keys else main_key(keys)
