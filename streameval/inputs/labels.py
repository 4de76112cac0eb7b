"""Class labels: what counts as one, and the numbering of those that an accumulator knows."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np

from streameval._sentences import NAME_THE_PADDING, POS_LABEL, Advice, Sentence, Setting
from streameval._text import show_all
from streameval._types import Array, Label, Mask
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, is_missing
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.numbers_as_text import USE_ONE_TYPE, differ_only_in_type, with_type
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows

_NOT_A_LABEL = (
    "which is not a class label",
    "Use text, whole numbers or booleans; not scores, smoothed targets or bytes.",
)
USE_TEXT_OR_INTEGERS = "Use text or integers. A float may have been rounded."
_LIST_THEM = Sentence(
    Advice("classes", Sentence("List every label in ", Setting("classes", ...), ", as y_true spells it.")),
    NAME_THE_PADDING,
)
_TWO_CLASSES = Sentence(
    "Two classes are expected. Check the spelling and type of ",
    POS_LABEL,
    ", or drop the other rows.",
    NAME_THE_PADDING,
)


def as_label(value: Any) -> Label | None:
    """The label that a value stands for, or None. True, 1 and 1.0 are one label; "1" is another."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return str.__str__(value)  # The text itself, also of an enum member.
    if isinstance(value, Integral | np.bool_) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, UUID):
        return str(value)
    # A larger float may be several integers, rounded together by a container that met a null.
    if isinstance(value, float | np.floating | Decimal) and abs(float(value)) < LARGEST_EXACT_INTEGER:
        return int(value) if int(value) == value else None
    return None


def sort_labels(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


class Labels:
    """A label column as its distinct values and a code per row. Drops ignored and missing rows."""

    def __init__(self, column: Column, sieve: Sieve, ignore_label: Label | None = None) -> None:
        self.column = column
        values, self.codes = _factorize(column.values)
        self.distinct: list[Label | None] = (
            list(values) if column.values.dtype.kind in "iu" else [as_label(value) for value in values]
        )
        if column.values.dtype == np.float32:  # From 2**24 up, several integers have one value.
            self.distinct = [
                label if label is None or abs(int(label)) < 2**24 else None for label in self.distinct
            ]
        if ignore_label is not None:
            if ignore_label in self.distinct:
                sieve.drop(self.rows([label == ignore_label for label in self.distinct]))
            self.require_type_of(ignore_label, "ignore_label", sieve)
        if None in self.distinct:
            sieve.drop_missing(column, self.rows([is_missing(value) for value in values]))

    def require_type_of(self, named: Label, setting: str, sieve: Sieve) -> None:
        """Raise if a row has the label that a setting names, but as text for a number or the reverse."""
        if isinstance(named, int) and self.column.values.dtype.kind in "biuf":
            return  # This is the usual case, where the column can hold no text.
        if any(mistyped := [differ_only_in_type(label, named) for label in self.distinct]):
            kind = "a number" if isinstance(named, str) else "text"
            problem = Sentence(f"which is {kind}, but ", Setting(setting), f" is {with_type(named)}")
            sieve.refuse(self.column, self.rows(mistyped), problem, USE_ONE_TYPE)

    def unique(self) -> Categorical:
        """After joining the values that stand for one label, such as None and NaN."""
        if len(set(self.distinct)) == len(self.distinct):
            return Categorical(self.codes, self.distinct)
        return Categorical.of(self.distinct)[self.codes]

    def coded(self, sieve: Sieve, refusal: tuple[str, str] = _NOT_A_LABEL) -> Categorical:
        """Any labels at all. `refusal` explains a value that is none."""
        if None in self.distinct:
            sieve.refuse(self.column, self.rows([label is None for label in self.distinct]), *refusal)
        return self.unique()

    def rows(self, chosen: Sequence[bool]) -> Mask:
        """Spread a choice among the distinct values over the rows."""
        mask: Mask = np.array(chosen, bool)[self.codes]
        return mask


class Vocabulary:
    """Numbers a fixed list of labels. `refusal` explains any other."""

    def __init__(self, labels: Iterable[Label], refusal: tuple[str, str]) -> None:
        self.numbers: dict[Any, int] = {label: number for number, label in enumerate(labels)}
        self._refusal = refusal

    @classmethod
    def of_classes(cls, classes: int | Sequence[Label]) -> "Vocabulary":
        labels = range(classes) if isinstance(classes, int) else classes
        return cls(labels, (f"which is not among the classes ({show_all(labels)})", _LIST_THEM))

    def encode(self, labels: Labels, sieve: Sieve) -> Array:
        """Each row's number."""
        self.require_known(labels, numbers := self.lenient(labels), sieve)
        return numbers

    def lenient(self, labels: Labels) -> Array:
        """With -1 for any other label."""
        numbers: Array = np.array([self.numbers.get(label, -1) for label in labels.distinct], np.int32)
        return numbers.take(labels.codes)

    def require_known(self, labels: Labels, numbers: Array, sieve: Sieve) -> None:
        if index := sieve.first(numbers < 0):
            label = labels.distinct[labels.codes[index]]
            raise labels.column.bad(index[0], *(_NOT_A_LABEL if label is None else self._why_unknown(label)))

    def _why_unknown(self, label: Label) -> tuple[str, str]:
        problem, remedy = self._refusal
        for known in self.numbers:
            if differ_only_in_type(label, known):
                return f"{problem}, since {with_type(label)} is not {with_type(known)}", USE_ONE_TYPE
        return problem, remedy


def also_ignored(labels: list[Label], ignore_label: Label | None) -> list[Label]:
    return labels if ignore_label is None or ignore_label in labels else [*labels, ignore_label]


def with_negative(known: tuple[Label, ...], rows: Rows) -> tuple[Label, ...]:
    """pos_label, and whichever other label came first. A third is refused."""
    for name, argument in ((TRUTH, "y_true"), (PREDICTION, "y_pred")):
        column = rows.columns[name]
        if isinstance(column, Categorical) and any(label not in known for label in column.values):
            counted = rows.counted()
            unknown = np.array([label not in known for label in column.values])[column.codes]
            unknown = unknown if counted is None else unknown & counted
            while unknown.any():
                code = column.codes[row := int(unknown.argmax())]
                if len(known) == 2:
                    problem = f"a third label after {show_all(known)}"
                    raise rows.error(argument, row, column.values[code], problem, _TWO_CLASSES)
                known, unknown = (*known, column.values[code]), unknown & (column.codes != code)
    return known


def _factorize(values: Array) -> tuple[Sequence[Any], Array]:
    kind = values.dtype.kind
    if kind in "biu" and values.size:
        low, high = int(values.min()), int(values.max())
        if high - low < values.size + 1024 and high < 2**63:
            offsets = values.astype(np.int64) - low
            present = np.bincount(offsets) > 0
            return (np.flatnonzero(present) + low).tolist(), (np.cumsum(present) - 1)[offsets]
    if kind in "iuf":
        distinct, codes = np.unique(values, return_inverse=True)
        return distinct.tolist(), codes
    if kind in "mM":
        distinct, codes = np.unique(values, return_inverse=True)
        return list(distinct), codes
    items = values.tolist()
    try:
        coded = Categorical.of(items)
    except TypeError:  # Something unhashable, which the caller will refuse by its position.
        return items, np.arange(len(items))
    return coded.values, coded.codes
