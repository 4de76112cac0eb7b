"""Numbers as people write them: with decimal commas, percent signs and spaces."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._types import Array
from streameval.files.cells import BOOLEANS, MISSING, CellError, as_strings, bare, holds, is_text, plain_array
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER, to_array

_MISSING = sorted(MISSING | {"none"})
_INTEGER = re.compile(r"[+-]?[0-9]{1,400}")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,6})?|inf|infinity)", re.I | re.ASCII)
_SURELY_GROUPED = r"[+-]?\d{1,3}(([\p{Z}']\d{3})+([.,]\d+)?|([.,]\d{3})+[.,]\d+)"
_GROUP_MARKS = {",": r"\.", r"\.": ",", r"[\p{Z}'\x{2019}]": "[.,]"}  # Each with its decimal mark.
_REWRITE = "Save the numbers without thousands separators, and with a decimal point."


class Numbers:
    """Reads the numeric columns of one file. 1,234 is a fraction only if the file shows decimal commas."""

    def __init__(self) -> None:
        self._decimal_marks: dict[str, set[str]] = {",": set(), ".": set()}  # The columns that show each.
        self._group_marks: dict[str, str | None] = {}  # Settled by each column's first chunk.

    def notice(self, name: str, column: Any) -> None:
        """Call it on every column of a chunk before any is read."""
        if not self._decimal_marks[","] and is_text(column) and holds(texts := as_strings(column), b","):
            self._learn(",", name, texts)

    def read(self, name: str, column: Any) -> Any:
        """Text that is no number stays text, for the accumulator to refuse by its position."""
        if pa.types.is_floating(column.type):
            return plain_array(column)
        if not is_text(column) and not pa.types.is_decimal(column.type):
            return to_array(column, name)
        texts = as_strings(column)
        if name not in self._group_marks:
            self._group_marks[name] = _group_mark(texts) if _cast(texts) is None else None
        if mark := self._group_marks[name]:
            self.notice(name, texts := _ungrouped(texts, mark))
        has_commas = holds(texts, b",")
        if has_commas and not self._decimal_marks[","]:
            _refuse_grouping(",", texts)
        if self._decimal_marks[","] and holds(texts, b"."):
            self._learn(".", name, texts)
            if name not in self._decimal_marks["."]:
                _refuse_grouping(".", texts)
        values = None if has_commas else _cast(texts)
        if values is None:
            values = _cast(_tidied(texts))
        if values is None:
            if (grouped := _matching(texts, _SURELY_GROUPED)).any():
                raise CellError(int(grouped.argmax()), "which has thousands separators", _REWRITE)
            return np.array([number(bare(text or "")) for text in texts.to_pylist()], object)
        return values

    def _learn(self, mark: str, name: str, texts: Any) -> None:
        if name not in self._decimal_marks[mark]:
            fractions = _matching(texts, rf"[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?")
            if (fractions & ~_matching(texts, _grouped(mark))).any():
                self._decimal_marks[mark].add(name)


def number(text: str) -> Any:
    """A number, None for a missing value, or else the text.

    >>> [number(text) for text in ("12,5 %", "-3", "yes", "NA", "1.234,5")]
    [0.125, -3, 1, None, '1.234,5']
    """
    if text.lower() in _MISSING:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    plain = text.removesuffix("%").rstrip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(plain):
        return BOOLEANS.get(text.lower(), text)
    if text.endswith("%") and (exact := Decimal(plain).as_tuple()).exponent != "F":
        return float(Decimal((exact.sign, exact.digits, int(exact.exponent) - 2)))
    return float(plain)


def _cast(texts: Any) -> Array | None:
    with suppress(pa.ArrowInvalid):
        values = plain_array(texts.cast(pa.float64()))
        large = np.abs(values) >= LARGEST_EXACT_INTEGER
        # Only a long integer can have lost digits that it was written with.
        if not large.any() or not _matching(texts.filter(large), r"[+-]?\d+").any():
            return values
    return None


def _tidied(texts: Any) -> Any:
    import pyarrow.compute as pc

    texts = pc.ascii_lower(pc.utf8_trim_whitespace(texts))
    texts = pc.if_else(pc.is_in(texts, pa.array(_MISSING)), None, texts)
    for written, plain in ((",", "."), (" %", "%"), ("%", "e-2")):
        if holds(texts, written[:1].encode()):
            texts = pc.replace_substring(texts, written, plain)
    return texts


def _group_mark(texts: Any) -> str | None:
    """The one thousands separator that some number shows beyond doubt, as 1,234.5 does."""

    def is_shown(mark: str, decimal: str) -> bool:
        more = "*" if decimal == "[.,]" else "+"
        group = rf"{mark}\d{{3}}"
        return bool(
            _matching(texts, rf"[+-]?[1-9]\d{{0,2}}{group}(({group}){more}|({group})*{decimal}\d+)").any()
        )

    shown = [mark for mark, decimal in _GROUP_MARKS.items() if is_shown(mark, decimal)]
    return shown[0] if len(shown) == 1 else None


def _ungrouped(texts: Any, mark: str) -> Any:
    import pyarrow.compute as pc

    is_grouped = _matching(texts, rf"[+-]?[1-9]\d{{0,2}}({mark}\d{{3}})+({_GROUP_MARKS[mark]}\d+)?")
    return pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def _refuse_grouping(mark: str, texts: Any) -> None:
    if (unsure := _matching(texts, _grouped(mark))).any():
        raise CellError(int(unsure.argmax()), f"whose {mark!r} may mark thousands or decimals", _REWRITE)


def _matching(texts: Any, pattern: str) -> Array:
    import pyarrow.compute as pc

    around = r'[\s\p{Z}"%\x{2212}]*'
    return np.asarray(pc.match_substring_regex(texts, f"^{around}(?:{pattern}){around}$").fill_null(False))
