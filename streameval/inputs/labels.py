"""Class labels and ids: what counts as one, how a column of them is read, and how classes are numbered."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np

from streameval._sentences import NAME_THE_PADDING, POS_LABEL, Advice, Sentence, Setting
from streameval._text import show, show_all
from streameval._types import Array, Label, Mask
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, is_missing
from streameval.inputs.batch import Column, Explanation, RowFilter
from streameval.inputs.rows import PREDICTION, TRUTH, Categorical, Rows

# What stands for a missing prediction that counts as wrong: among labels, and among class numbers.
NO_PREDICTION, NO_CLASS = "\0no prediction", -1
PADDING = -100  # Hugging Face pads both labels and outputs with this value.
USE_ONE_TYPE = "Convert them to one type, as with astype(int) or astype(str)."
USE_TEXT_OR_INTEGERS = "Use text or integers. A float may have been rounded."
_NOT_A_LABEL = Explanation(
    "which is not a class label",
    Sentence(
        "Use text, whole numbers or booleans; not scores, smoothed targets or bytes.",
        Advice("regression", " For a model that predicts a number, use a RegressionEvaluator."),
    ),
)
_LIST_EVERY_LABEL = Sentence(
    Advice("classes", Sentence("List every label in ", Setting("classes", ...), ", as y_true spells it.")),
    NAME_THE_PADDING,
)
_USE_TWO_CLASSES = Sentence(
    "Two classes are expected. Check the spelling and type of ",
    POS_LABEL,
    ", or drop the other rows.",
    NAME_THE_PADDING,
)
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,30})(\.0)?")
_BOOLEANS = {"False": 0, "false": 0, "FALSE": 0, "True": 1, "true": 1, "TRUE": 1}
_UNSIGNED_TYPES = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def as_label(value: Any) -> Label | None:
    """Return the label that a value stands for, or None. True, 1 and 1.0 are one label; "1" is another."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return str.__str__(value)  # Unlike str(), this gives the text of an enum member, not its name.
    if isinstance(value, Integral | np.bool_) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, UUID):
        return str(value)
    # A larger float may be several integers, rounded together by a container that met a null.
    if isinstance(value, float | np.floating | Decimal) and abs(float(value)) < LARGEST_EXACT_INTEGER:
        return int(value) if int(value) == value else None
    return None


def sort_labels(labels: Iterable[Label]) -> list[Label]:
    """Sort labels, with the numbers before the texts."""
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def with_ignore_label(labels: list[Label], ignore_label: Label | None) -> list[Label]:
    """Return the labels with `ignore_label` at the end, unless it is None or already among them."""
    return labels if ignore_label is None or ignore_label in labels else [*labels, ignore_label]


def as_number(label: Label | None) -> int | None:
    """Return the whole number that a label is or spells, if any. A code with a leading zero spells none.

    >>> [as_number(label) for label in (7, "7", "7.0", "True", "007", "cat")]
    [7, 7, 7, 1, None, None]
    """
    if not isinstance(label, str):
        return label
    return int(match[1]) if (match := _WHOLE_NUMBER.fullmatch(label)) else _BOOLEANS.get(label)


def differ_only_in_type(one: Label | None, other: Label | None) -> bool:
    """Return whether one of two labels is a number, and the other is that number as text."""
    if one is None or other is None or isinstance(one, str) == isinstance(other, str):
        return False
    return as_number(one) == as_number(other)


def show_with_type(label: Label) -> str:
    """Describe a label for a message, as "the text '1'" or "the number 1"."""
    return f"the {'text' if isinstance(label, str) else 'number'} {show(label)}"


def canonical_indexes(labels: Sequence[Label]) -> Array:
    """Return each label's index in the list, except that a text such as "1" gets the index of a listed 1.

    >>> canonical_indexes(["1", "cat", 1, "2"]).tolist()
    [2, 1, 2, 3]
    """
    if len({*map(type, labels)}) < 2:
        return np.arange(len(labels))
    indexes: dict[Label | None, int] = {label: index for index, label in enumerate(labels)}
    return np.array([indexes.get(as_number(label), index) for index, label in enumerate(labels)])


def positives_if_zero_one(labels: Array) -> Mask | None:
    """Return `labels == 1` if two quick passes show that every label is 0 or 1, and otherwise None."""
    kind = labels.dtype.kind
    if kind == "b":
        return labels
    if kind in "iu" and len(labels):
        unsigned = labels.view(_UNSIGNED_TYPES[labels.itemsize])  # In this view, a negative number is huge.
        return labels.astype(bool) if unsigned.item(unsigned.argmax()) <= 1 else None
    if kind == "f":
        positives: Mask = labels == 1
        return positives if (positives | (labels == 0)).all() else None
    return None


class LabelColumn:
    """A column of labels, factorized. Creating it drops the ignored rows and handles the missing ones.

    Attributes:
        column: The argument that was read.
        distinct: The label of each distinct value, or None if the value is not a label. A label may repeat.
        codes: Each row's index into `distinct`.
    """

    def __init__(self, column: Column, row_filter: RowFilter, ignore_label: Label | None = None) -> None:
        self.column = column
        values, self.codes = factorize(column.values)
        dtype = column.values.dtype
        self.distinct: list[Label | None] = list(values if dtype.kind in "iu" else map(as_label, values))
        if dtype == np.float32:  # From 2**24 up, several integers have one value.
            self.distinct = [
                label if label is None or abs(int(label)) < 2**24 else None for label in self.distinct
            ]
        if ignore_label is not None:
            if ignore_label in self.distinct:
                row_filter.drop(self._row_mask([label == ignore_label for label in self.distinct]))
            self.require_type_of(ignore_label, "ignore_label", row_filter)
        if None in self.distinct:
            row_filter.handle_missing(column, self._row_mask([is_missing(value) for value in values]))

    def require_type_of(self, setting_label: Label, setting: str, row_filter: RowFilter) -> None:
        """Raise if a row has the label that a setting names, but as text for a number or the reverse."""
        if isinstance(setting_label, int) and self.column.values.dtype.kind in "biuf":
            return  # This is the usual case, where the column can hold no text.
        mistyped = [differ_only_in_type(label, setting_label) for label in self.distinct]
        if any(mistyped):
            kind = "a number" if isinstance(setting_label, str) else "text"
            expected = show_with_type(setting_label)
            problem = Sentence(f"which is {kind}, but ", Setting(setting), f" is {expected}")
            row_filter.refuse(self.column, self._row_mask(mistyped), problem, USE_ONE_TYPE)

    def categorical(self) -> Categorical:
        """Return the column with one code for each label, even if several values stood for that label."""
        if len(set(self.distinct)) == len(self.distinct):
            return Categorical(self.codes, self.distinct)
        return Categorical.of(self.distinct)[self.codes]

    def checked_categorical(
        self, row_filter: RowFilter, not_a_label: Explanation = _NOT_A_LABEL
    ) -> Categorical:
        """Return `categorical()`, or raise if a kept row holds something that is not a label."""
        if None in self.distinct:
            is_bad = self._row_mask([label is None for label in self.distinct])
            row_filter.refuse(self.column, is_bad, *not_a_label)
        return self.categorical()

    def _row_mask(self, by_distinct_value: Sequence[bool]) -> Mask:
        """Turn a flag for each distinct value into a flag for each row."""
        return np.array(by_distinct_value, bool).take(self.codes)


class Vocabulary:
    """A fixed list of labels, numbered from 0, with the explanation to give when another label comes."""

    def __init__(self, labels: Iterable[Label], unknown_label: Explanation) -> None:
        self.number_of: dict[Any, int] = {label: number for number, label in enumerate(labels)}
        self._unknown_label = unknown_label

    @classmethod
    def of_classes(cls, classes: int | Sequence[Label]) -> "Vocabulary":
        """Return the vocabulary for the setting `classes`, which is a count or a list of labels."""
        labels = range(classes) if isinstance(classes, int) else classes
        problem = f"which is not among the classes ({show_all(labels)})"
        return cls(labels, Explanation(problem, _LIST_EVERY_LABEL))

    def encode(self, labels: LabelColumn, row_filter: RowFilter) -> Array:
        """Return each row's class number, or raise if a kept row has an unknown label."""
        class_numbers = self.encode_unchecked(labels)
        self.require_known(labels, class_numbers, row_filter)
        return class_numbers

    def encode_unchecked(self, labels: LabelColumn) -> Array:
        """Return each row's class number, with -1 for an unknown label."""
        distinct_numbers = [self.number_of.get(label, -1) for label in labels.distinct]
        return np.array(distinct_numbers, np.int32).take(labels.codes)

    def require_known(self, labels: LabelColumn, class_numbers: Array, row_filter: RowFilter) -> None:
        """Raise for the first kept row that `encode_unchecked` numbered -1."""
        if (index := row_filter.first_kept(class_numbers < 0)) is not None:
            label = labels.distinct[labels.codes[index]]
            raise labels.column.error_in_row(index[0], *self._explain_unknown(label))

    def _explain_unknown(self, label: Label | None) -> Explanation:
        if label is None:
            return _NOT_A_LABEL
        for listed in self.number_of:
            if differ_only_in_type(label, listed):
                reason = f"{show_with_type(label)} is not {show_with_type(listed)}"
                return Explanation(f"{self._unknown_label.problem}, since {reason}", USE_ONE_TYPE)
        return self._unknown_label


def learn_negative_label(labels: tuple[Label, ...], rows: Rows) -> tuple[Label, ...]:
    """Return the labels so far, pos_label first, with any new label in `rows`. Raise for a third label."""
    for name, argument in ((TRUTH, "y_true"), (PREDICTION, "y_pred")):
        column = rows.columns[name]
        if not isinstance(column, Categorical) or all(label in labels for label in column.values):
            continue
        is_new = np.array([label not in (*labels, NO_PREDICTION) for label in column.values])[column.codes]
        if (kept := rows.kept_mask()) is not None:
            is_new &= kept
        while is_new.any():
            row = int(is_new.argmax())
            code = column.codes[row]
            if len(labels) == 2:
                problem = f"a third label after {show_all(labels)}"
                raise rows.error(argument, row, column.values[code], problem, _USE_TWO_CLASSES)
            labels = (*labels, column.values[code])
            is_new &= column.codes != code
    return labels


def read_ids(ids: Any, name: str = "ids") -> tuple[list[Label], bool]:
    """Return the ids of a batch's rows as a list, and whether the caller passed a single id."""
    if type(ids) in (int, str):
        return [ids], True
    column = Column(name, ids)
    column.require_one_per_example("Pass one id, or one per row.")
    values, dtype = column.values.tolist(), column.values.dtype
    if dtype.kind not in "iu" and {*map(type, values)} != {str}:
        may_be_rounded = dtype.kind in "mM" or dtype == np.float32
        values = [None if may_be_rounded else as_label(value) for value in values]
    if None in values:
        raise column.error_in_row(values.index(None), "which is not an id", "Use text or integers.")
    return values, not column.shape


def factorize(values: Array) -> tuple[Sequence[Any], Array]:
    """Return the distinct values of a vector, and each entry's index among them."""
    kind = values.dtype.kind
    if kind in "biu" and values.size:
        low, high = int(values.min()), int(values.max())
        if high - low < values.size + 1024 and high < 2**63:  # In a narrow range, counting beats sorting.
            offsets = values.astype(np.int64) - low
            present = np.bincount(offsets) > 0
            return (np.flatnonzero(present) + low).tolist(), (np.cumsum(present) - 1)[offsets]
    if kind in "iufmM":
        distinct, codes = np.unique(values, return_inverse=True)
        # `tolist` would turn some times into integers, which would pass for labels.
        return (list(distinct) if kind in "mM" else distinct.tolist()), codes
    items = values.tolist()
    try:
        categorical = Categorical.of(items)
    except TypeError:  # An item is unhashable. The caller will refuse it by its position.
        return items, np.arange(len(items))
    return categorical.values, categorical.codes
