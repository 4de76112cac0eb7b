"""Parses the columns that group rows: slice values, ranges of a number, and ids."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Array
from streameval.errors import InputError
from streameval.files.cells import as_strings, is_text, read_distinct, to_numpy
from streameval.files.labels import expand_distinct
from streameval.files.numbers import parse_number, refuse_non_numbers
from streameval.inputs.slices import range_text

_SliceValue = str | int | bool | None
_PLAIN_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,30})(\.0)?")
_MIN_IDS_FOR_ARROW = 1000
# Versions such as 1.1 and 1.2 are fractions too, but they are few, and each has many rows.
_FEW_FRACTIONS, _MAX_FRACTIONS = 20, 100


class SliceParser:
    """The parser of one column of slice values.

    It refuses a measurement, such as an amount, which would make a slice of nearly every row.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._row_count = self._fraction_count = 0
        self._counted_texts: set[str] = set()

    def parse(self, column: pa.Array) -> Array:
        """Return each row's value. Plain integers and booleans get those types, as a typed file has them."""
        distinct, codes = read_distinct(column, _parse_slice_value)
        self._refuse_measurement(distinct, codes)
        return expand_distinct(distinct, codes)

    def _refuse_measurement(self, distinct: list[_SliceValue], codes: Array) -> None:
        """Refuse a column with so many distinct fractions that it seems to be a measurement."""
        self._row_count += len(codes)
        for value in distinct:
            if isinstance(value, str) and value not in self._counted_texts:
                self._counted_texts.add(value)
                number = parse_number(value)
                if isinstance(number, float) and math.isfinite(number) and not number.is_integer():
                    self._fraction_count += 1
        fractions, rows = self._fraction_count, self._row_count
        if fractions > _MAX_FRACTIONS or (fractions > _FEW_FRACTIONS and 2 * fractions > rows):
            ranges = Setting("ranges", {self._name: _quartiles(distinct, codes)})
            raise InputError(
                f"Column {show(self._name)} has {fractions:,} different fractions in {rows:,} rows, so it "
                "seems to be a measurement, and each value would be a slice.\n"
                + Sentence("Cut it into ranges with ", ranges, ".")
                + " If the values are codes, save them with a letter in front."
            )


def _parse_slice_value(text: str) -> _SliceValue:
    if integer := _PLAIN_INTEGER.fullmatch(text):
        return int(integer[1])
    return {"true": True, "false": False}.get(text.lower(), " ".join(text.split()) or None)


def _quartiles(distinct: list[_SliceValue], codes: Array) -> list[float]:
    """Return the quartiles of the rows that hold numbers, with as few digits as tell them apart."""
    numbers = [parse_number(value) if isinstance(value, str) else value for value in distinct]
    rows = np.array([value if isinstance(value, int | float) else np.nan for value in numbers], float)[codes]
    exact = np.quantile(rows[np.isfinite(rows)], [0.25, 0.5, 0.75])
    for digits in range(2, 18):
        edges = sorted({float(f"{edge:.{digits}g}") for edge in exact})
        if len(edges) == len(set(exact)):
            break
    return [int(edge) if edge.is_integer() else edge for edge in edges]


def range_names(values: Array, edges: Sequence[float]) -> Array:
    """Return the name of the range that each number is in. A range includes its lower edge.

    >>> range_names(np.array([3, 10, np.nan]), [10.0]).tolist()
    ['[-inf, 10)', '[10, inf]', None]
    """
    if values.dtype.kind not in "biuf":
        refuse_non_numbers(values, "Only a column of numbers can be cut into ranges.")
        # A Python integer may be too large for a float.
        clipped = [np.nan if value is None else min(max(value, -1e308), 1e308) for value in values]
        values = np.array(clipped, float)
    ends = pairwise([-math.inf, *edges, math.inf])
    names = np.array([*(range_text(low, high, True, high == math.inf) for low, high in ends), None], object)
    with np.errstate(over="ignore"):  # A float32 0.7 is at the edge 0.7, though its float64 is below it.
        cuts = np.array(edges, np.float32 if values.dtype == np.float32 else float)
    return names.take(np.where(np.isnan(values), -1, cuts.searchsorted(values, "right")))


def parse_ids(column: pa.Array) -> Array:
    """Return ids as text. `007` is not `7`, though `7.0` is. `NA` is an id, and only "" is missing."""
    # Most ids are distinct, and nearly all need no cleaning, which Arrow can tell of them all at once.
    is_simple = (is_text(column) or pa.types.is_integer(column.type)) and not column.null_count
    if is_simple and len(column) >= _MIN_IDS_FOR_ARROW:
        import pyarrow.compute as pc

        encoded = as_strings(column).dictionary_encode()
        if not pc.any(pc.match_substring_regex(encoded.dictionary, r"^$|[^!-~]|\.0$")).as_py():
            distinct: Array = np.array(encoded.dictionary.to_pylist(), object)
            return distinct.take(to_numpy(encoded.indices))
    return expand_distinct(*read_distinct(column, _parse_id))


def _parse_id(text: str) -> str | None:
    integer = _PLAIN_INTEGER.fullmatch(text)
    return integer[1] if integer else text or None
