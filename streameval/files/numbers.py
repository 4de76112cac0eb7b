"""Parses numbers as people write them: with decimal commas, thousands separators and percent signs."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa

from streameval._types import Array, Mask
from streameval.files.cells import (
    BOOLEAN_TEXTS,
    MISSING_TEXTS,
    CellError,
    as_strings,
    contains_byte,
    is_text,
    refuse_rows,
    strip_field,
    to_numpy,
)
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, to_array

_MISSING_NUMBERS = sorted(MISSING_TEXTS | {"none"})
_INTEGER = re.compile(r"[+-]?[0-9]{1,400}")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,6})?|inf|infinity)", re.I | re.ASCII)
# The patterns below are for Arrow, whose syntax is RE2's. \p{Z} is any kind of space.
_HAS_THOUSANDS = r"[+-]?\d{1,3}(([\p{Z}']\d{3})+([.,]\d+)?|([.,]\d{3})+[.,]\d+)"
_FIRST_DIGITS = r"[+-]?[1-9]\d{0,2}"  # What may stand before the first thousands separator.
_DECIMAL_MARK_FOR_SEPARATOR = {",": r"\.", r"\.": ",", r"[\p{Z}'\x{2019}]": "[.,]"}
_SAVE_PLAINLY = "Save the numbers without thousands separators, and with a decimal point."


class NumberParser:
    """The parser of one file's numeric columns, which learns what commas and points mean in that file.

    `1,234` is a fraction only if a value such as `0,5` shows decimal commas. It is a thousand only if a value
    such as `1,234.5` shows that. Otherwise it is refused.
    """

    def __init__(self) -> None:
        self._has_decimal_commas = False
        self._columns_with_decimal_points: set[str] = set()
        self._thousands_separators: dict[str, str | None] = {}  # Each column's first chunk decides its own.

    def look_for_decimal_commas(self, column: pa.Array) -> None:
        """Learn from a column. Call this on every numeric column of a chunk before parsing any of them."""
        if not self._has_decimal_commas and is_text(column):
            texts = as_strings(column)
            self._has_decimal_commas = contains_byte(texts, b",") and _shows_decimal_mark(texts, ",")

    def parse(self, name: str, column: pa.Array) -> Array:
        """Return a column's numbers. Other text stays text, for the accumulator to refuse by its position."""
        if pa.types.is_floating(column.type):
            return to_numpy(column)
        if not is_text(column) and not pa.types.is_decimal(column.type):
            return to_array(column, name)
        texts = as_strings(column)
        if name not in self._thousands_separators:
            are_plain = _cast_to_floats(texts) is not None
            self._thousands_separators[name] = None if are_plain else _find_thousands_separator(texts)
        if separator := self._thousands_separators[name]:
            texts = _remove_thousands_separator(texts, separator)
            self.look_for_decimal_commas(texts)
        has_commas = contains_byte(texts, b",")
        if has_commas and not self._has_decimal_commas:
            _refuse_ambiguous_mark(texts, ",")
        may_group_with_points = self._has_decimal_commas and name not in self._columns_with_decimal_points
        if may_group_with_points and contains_byte(texts, b"."):
            if _shows_decimal_mark(texts, "."):
                self._columns_with_decimal_points.add(name)
            else:
                _refuse_ambiguous_mark(texts, ".")
        values = None if has_commas else _cast_to_floats(texts)
        if values is None:
            values = _cast_to_floats(_in_plain_notation(texts))
        if values is None:
            refuse_rows(_matches(texts, _HAS_THOUSANDS), "which has thousands separators", _SAVE_PLAINLY)
            return np.array([parse_number(strip_field(text or "")) for text in texts.to_pylist()], object)
        return values


def parse_number(text: str) -> int | float | str | None:
    """Return the number that a text spells, None for a missing value, or else the text itself.

    >>> [parse_number(text) for text in ("12,5 %", "-3", "yes", "NA", "1.234,5")]
    [0.125, -3, 1, None, '1.234,5']
    """
    if text.lower() in _MISSING_NUMBERS:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    digits = text.removesuffix("%").rstrip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(digits):
        return BOOLEAN_TEXTS.get(text.lower(), text)
    if text.endswith("%") and Decimal(digits).is_finite():
        # Moving the point gives the float that the fraction would, and dividing by 100 may not.
        exact = Decimal(digits).as_tuple()
        return float(Decimal((exact.sign, exact.digits, int(exact.exponent) - 2)))
    return float(digits)


def refuse_non_numbers(values: Iterable[object], remedy: str) -> None:
    """Raise `CellError` for the first value that is neither a number nor None."""
    for row, value in enumerate(values):
        if not (value is None or isinstance(value, int | float)):
            raise CellError(row, "which is not a number", remedy)


def _cast_to_floats(texts: pa.Array) -> Array | None:
    """Parse texts quickly with Arrow, or return None if one is not a plain number or would lose digits."""
    with suppress(pa.ArrowInvalid):
        values = to_numpy(texts.cast(pa.float64()))
        is_large = np.abs(values) >= LARGEST_EXACT_INTEGER
        # Only a long integer can have lost digits that it was written with.
        if not is_large.any() or not _matches(texts.filter(is_large), r"[+-]?\d+").any():
            return values
    return None


def _in_plain_notation(texts: pa.Array) -> pa.Array:
    """Rewrite spaces, missing values, decimal commas and percent signs so that Arrow can parse them."""
    import pyarrow.compute as pc

    texts = pc.ascii_lower(pc.utf8_trim_whitespace(texts))
    texts = pc.if_else(pc.is_in(texts, pa.array(_MISSING_NUMBERS)), None, texts)
    for old, new in ((",", "."), (" %", "%"), ("%", "e-2")):
        if contains_byte(texts, old[:1].encode()):
            texts = pc.replace_substring(texts, old, new)
    return texts


def _find_thousands_separator(texts: pa.Array) -> str | None:
    """Return the pattern of the one thousands separator that some number proves, as 1,234.5 does."""
    found = []
    for separator, decimal_mark in _DECIMAL_MARK_FOR_SEPARATOR.items():
        group = rf"{separator}\d{{3}}"
        # A space or an apostrophe is never a decimal mark, so one group proves it. Others need more.
        repeats = "*" if decimal_mark == "[.,]" else "+"
        if _matches(texts, rf"{_FIRST_DIGITS}{group}(({group}){repeats}|({group})*{decimal_mark}\d+)").any():
            found.append(separator)
    return found[0] if len(found) == 1 else None


def _remove_thousands_separator(texts: pa.Array, separator: str) -> pa.Array:
    import pyarrow.compute as pc

    decimal_mark = _DECIMAL_MARK_FOR_SEPARATOR[separator]
    is_grouped = _matches(texts, rf"{_FIRST_DIGITS}({separator}\d{{3}})+({decimal_mark}\d+)?")
    return pc.if_else(is_grouped, pc.replace_substring_regex(texts, separator, ""), texts)


def _are_ambiguous(texts: pa.Array, mark: str) -> Mask:
    """Return which texts have the form 1,234, whose mark may separate thousands or decimals."""
    return _matches(texts, rf"{_FIRST_DIGITS}[{mark}]\d{{3}}")


def _shows_decimal_mark(texts: pa.Array, mark: str) -> bool:
    """Return whether the mark must be a decimal one in some text, as the comma must in 0,5."""
    are_fractions = _matches(texts, rf"[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?")
    return bool((are_fractions & ~_are_ambiguous(texts, mark)).any())


def _refuse_ambiguous_mark(texts: pa.Array, mark: str) -> None:
    refuse_rows(_are_ambiguous(texts, mark), f"whose {mark!r} may mark thousands or decimals", _SAVE_PLAINLY)


def _matches(texts: pa.Array, pattern: str) -> Mask:
    """Return which texts match a pattern, ignoring spaces, quotes, percent and minus signs around it."""
    import pyarrow.compute as pc

    around = r'[\s\p{Z}"%\x{2212}]*'
    return np.asarray(pc.match_substring_regex(texts, f"^{around}(?:{pattern}){around}$").fill_null(False))
