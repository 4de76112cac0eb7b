"""Whole numbers that are written as text, such as "1" for 1, among labels and ids."""

import re
from collections.abc import Sequence

import numpy as np

from streameval._text import show
from streameval._types import Array, Label

USE_ONE_TYPE = "Convert them to one type, as with astype(int) or astype(str)."
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,30})(\.0)?")
_BOOLEANS = {"False": 0, "false": 0, "FALSE": 0, "True": 1, "true": 1, "TRUE": 1}


def as_number(label: Label | None) -> int | None:
    """Return the whole number that a label is or spells, if any. A code with a leading zero spells none.

    >>> [as_number(label) for label in (7, "7", "7.0", "True", "007", "cat")]
    [7, 7, 7, 1, None, None]
    """
    if not isinstance(label, str):
        return label
    return int(match[1]) if (match := _WHOLE_NUMBER.fullmatch(label)) else _BOOLEANS.get(label)


def differ_only_in_type(one: Label | None, other: Label | None) -> bool:
    """Return whether one of the two is a number, and the other is that number as text."""
    if one is None or other is None or isinstance(one, str) == isinstance(other, str):
        return False
    return as_number(one) == as_number(other)


def with_type(label: Label) -> str:
    """Describe a label for a message, as "the text '1'" or "the number 1"."""
    return f"the {'text' if isinstance(label, str) else 'number'} {show(label)}"


def places_as_numbers(labels: Sequence[Label]) -> Array:
    """Return each label's place in the list, or for a text that spells a listed number, that number's place.

    >>> places_as_numbers(["1", "cat", 1, "2"]).tolist()
    [2, 1, 2, 3]
    """
    if len({*map(type, labels)}) < 2:
        return np.arange(len(labels))
    places: dict[Label | None, int] = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(as_number(label), place) for place, label in enumerate(labels)])
