"""Refuses to slice by a measurement, which would give nearly every row a slice of its own."""

import math
from typing import Any

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval._types import Array
from streameval.errors import InputError
from streameval.files.numbers import number

# Versions such as 1.1 and 1.2 are fractions too, but they are few, and each has many rows.
_FEW_FRACTIONS, _MOST_FRACTIONS = 20, 100


class FractionCount:
    """Counts the different fractions among the values of one column of slices."""

    def __init__(self, name: str) -> None:
        self._name, self._rows = name, 0
        self._seen: set[Any] = set()
        self._fractions = 0

    def update(self, distinct: list[Any], codes: Array) -> None:
        self._rows += len(codes)
        for text in (value for value in distinct if isinstance(value, str) and value not in self._seen):
            self._seen.add(text)
            if isinstance(value := number(text), float) and math.isfinite(value) and not value.is_integer():
                self._fractions += 1
        count = self._fractions
        if count > _MOST_FRACTIONS or (count > _FEW_FRACTIONS and 2 * count > self._rows):
            raise InputError(
                f"Column {show(self._name)} has {count:,} different fractions in {self._rows:,} rows, so it "
                "seems to be a measurement, and each value would be a slice.\n"
                + Sentence(
                    "Cut it into ranges with ",
                    Setting("ranges", {self._name: _quartiles(distinct, codes)}),
                    ".",
                )
                + " If the values are codes, save them with a letter in front."
            )


def _quartiles(distinct: list[Any], codes: Array) -> list[float]:
    """Return the quartiles of the rows that hold numbers, with as few digits as tell them apart."""
    numbers = [number(value) if isinstance(value, str) else value for value in distinct]
    rows = np.array([value if isinstance(value, int | float) else np.nan for value in numbers], float)[codes]
    exact = np.quantile(rows[np.isfinite(rows)], [0.25, 0.5, 0.75])
    for digits in range(2, 18):
        edges = sorted({float(f"{edge:.{digits}g}") for edge in exact})
        if len(edges) == len(set(exact)):
            break
    return [int(edge) if edge.is_integer() else edge for edge in edges]
