"""Class labels, slice values and ids, from their text."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Array, Label
from streameval.files.cells import (
    BOOLEANS,
    MISSING,
    CellError,
    as_strings,
    each_distinct,
    folded,
    is_text,
    plain_array,
)
from streameval.files.chunks import Notes
from streameval.files.numbers import number
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER
from streameval.inputs.slices import range_text

_CANONICAL_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,30})(\.0)?")
# Codes such as 007 and 1E2 are text, and so is what may have thousands separators.
_NOT_A_LABELS_NUMBER = re.compile(r"%|,(?!0$|00$|0000)|^0[0-9]|^[0-9]+[eE][0-9]")
_MANY = 1000
_CODE = re.compile("0[0-9]")


class Labels:
    """Gives every spelling of a label one value: the known label that it matches, or its first spelling."""

    def __init__(
        self, known: Iterable[Label], aliases: Mapping[str, Label], notes: Notes, *, match_case: bool = False
    ) -> None:
        self._notes, self._match_case = notes, match_case
        self.known = known = [*known]
        self._by_text: dict[str, Any] = {**aliases, **{str(label): label for label in known}}
        self._by_key: dict[Any, set[Any]] = {}
        for text, own in self._by_text.items():
            self._by_key.setdefault(self._key(text), set()).add(own)

    def read(self, column: Any, check: Callable[[str, Any], None] = lambda text, label: None) -> Array:
        """Return each row's label. `check` gets each distinct text with its label, and may refuse it."""

        def checked(text: str) -> Any:
            check(text, found := self._label(text))
            return found

        return _spread(*each_distinct(column, checked))

    @property
    def spellings(self) -> list[str]:
        return [own for text, own in self._by_text.items() if own == text]

    def _label(self, text: str) -> Any:
        if text in self._by_text:
            return self._by_text[text]
        plain = label(text)
        if plain is None or (isinstance(plain, float) and plain not in self._by_key):
            return plain
        matches = self._by_key.setdefault(self._key(text), {plain})
        found = self._by_text[text] = next(iter(matches)) if len(matches) == 1 else plain
        if isinstance(found, str) and found != plain and folded(found) == folded(text):
            self._notes.setdefault(
                "spelling", f"Labels such as {show(text)} and {show(found)} were read as one."
            )
        if found is plain and isinstance(plain, str):
            self._note_doubts(plain)
        return found

    def _note_doubts(self, text: str) -> None:
        """About a label that no setting names."""
        if not any(map(str.isalnum, text)) and text not in ("+", "<", ">", "=") and text.isascii():
            note = f"{show(text)} counted as a class. If it stands for a missing value, name it with "
            self._notes.setdefault("na", Sentence(note, Setting("na", ...), "."))

    def _key(self, text: str) -> Any:
        return key_of(text, match_case=self._match_case)


def key_of(text: str, *, match_case: bool) -> Any:
    """Return what all the spellings of a label share.

    >>> [key_of(text, match_case=False) for text in ("Spam", "SPAM", "yes", "1.0")]
    ['spam', 'spam', 1, 1]
    """
    plain = label(text)
    if not isinstance(plain, str):
        return plain
    return BOOLEANS.get(text.lower(), text if match_case else folded(text))


def label(text: str) -> Any:
    """`1`, `1.0` and `TRUE` are all the label 1. A fraction stays one, for the accumulator to refuse.

    >>> [label(text) for text in ("1.0", "1,0", "TRUE", "no", "None", "NA", "0.5", "5%")]
    [1, 1, 1, 'no', 'None', None, 0.5, '5%']
    """
    if text.lower() in MISSING:
        return None
    value = text if text.lower() in ("yes", "no") or _NOT_A_LABELS_NUMBER.search(text) else number(text)
    if not isinstance(value, float):
        return text if value is None else value
    if not math.isfinite(value):
        return text
    is_whole = value.is_integer() and value == Decimal(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return int(value) if is_whole else value


def with_numbers(values: Array, column: Any, read: Callable[[Any], Any]) -> Array:
    """Labels, where those that stayed text though they spell a number, such as `1,5` or `1e3`, are `read`."""
    if values.dtype != object:
        return values
    texts = {value for value in values if isinstance(value, str) and not _CODE.match(value)}
    numeric = {text for text in texts if isinstance(number(text), float)}
    if numeric:
        rows = np.array([value in numeric for value in values])
        values[rows] = read(column.filter(rows))
    is_numbers = numeric and all(value is None or type(value) in (int, float) for value in values)
    return values.astype(float) if is_numbers else values


def slice_values(column: Any, check: Callable[[list[Any], Array], None]) -> Array:
    """As ids, except that plain integers and booleans are those, as in a typed file.

    `check` gets the distinct values and each row's place among them, and may refuse them.
    """

    def value(text: str) -> Any:
        if whole := _CANONICAL_INTEGER.fullmatch(text):
            return int(whole[1])
        return {"true": True, "false": False}.get(text.lower(), " ".join(text.split()) or None)

    distinct, codes = each_distinct(column, value)
    check(distinct, codes)
    return _spread(distinct, codes)


def range_names(values: Array, edges: Sequence[float]) -> Array:
    """Each number's range, which holds its lower edge.

    >>> range_names(np.array([3, 10, np.nan]), [10.0]).tolist()
    ['[-inf, 10)', '[10, inf]', None]
    """
    if values.dtype.kind not in "biuf":
        for row, value in enumerate(values.tolist() if values.dtype == object else [""]):
            if not (value is None or isinstance(value, int | float)):
                raise CellError(
                    row, "which is not a number", "Only a column of numbers can be cut into ranges."
                )
        values = np.array([np.nan if own is None else min(max(own, -1e308), 1e308) for own in values], float)
    ends = pairwise([-math.inf, *edges, math.inf])
    names = np.array([*(range_text(low, high, True, high == math.inf) for low, high in ends), None], object)
    with np.errstate(over="ignore"):  # A float32 0.7 is at the edge 0.7, though its float64 is below it.
        cuts = np.array(edges, np.float32 if values.dtype == np.float32 else float)
    found: Array = names[np.where(np.isnan(values), -1, cuts.searchsorted(values, "right"))]
    return found


def ids(column: Any) -> Array:
    """Text: `007` is not `7`, though `7.0` is, and `NA` is a name. Only an empty field is missing."""

    def value(text: str) -> str | None:
        return whole[1] if (whole := _CANONICAL_INTEGER.fullmatch(text)) else text or None

    # Many ids are distinct, and nearly all are plain, which Arrow can tell of them all at once.
    if (
        len(column) >= _MANY
        and (is_text(column) or pa.types.is_integer(column.type))
        and not column.null_count
    ):
        import pyarrow.compute as pc

        encoded = as_strings(column).dictionary_encode()
        if not pc.any(pc.match_substring_regex(encoded.dictionary, r"^$|[^!-~]|\.0$")).as_py():
            distinct: Array = np.array(encoded.dictionary.to_pylist(), object)
            return distinct.take(plain_array(encoded.indices))
    return _spread(*each_distinct(column, value))


def _spread(distinct: list[Any], codes: Array) -> Array:
    kinds = {
        type(value) if type(value) is not int or abs(value) < LARGEST_EXACT_INTEGER else object
        for value in distinct
    }
    values: Array = np.array(
        distinct, np.int64 if kinds <= {int} else float if kinds <= {int, float} else object
    )
    return values.take(codes)
