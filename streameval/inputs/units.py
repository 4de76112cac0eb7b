"""Reads `unit`, as hashes that are the same in every process and container."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streameval._types import Array, Label
from streameval.errors import Error, InputError
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.labels import USE_TEXT_OR_INTEGERS, Labels
from streameval.inputs.rows import Rows

UNIT = "unit"
_INTEGER = re.compile("0|-?[1-9][0-9]{0,19}")
_MIXERS = [(np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB))]


def mixed(numbers: Array) -> Array:
    """SplitMix64's step, on an array of uint64."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in _MIXERS:
        numbers ^= numbers >> shift
        numbers *= factor
    numbers ^= numbers >> np.uint64(31)
    return numbers


def label_hashes(labels: Sequence[Any]) -> Array:
    """7 and "7" are alike, since a CSV file has one where a Parquet file has the other."""

    def number(label: Label) -> int:
        if _INTEGER.fullmatch(text := str(label)) and -(2**63) <= (whole := int(text)) < 2**64:
            return whole % 2**64
        digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
        return int.from_bytes(digest, "little")

    return mixed(np.fromiter(map(number, labels), np.uint64, len(labels)))


def read_units(unit: Any, rows: Rows) -> Array:
    """One for each of these rows."""
    column = Column(UNIT, unit)
    if column.shape[1:] not in ((), (1,)):
        raise InputError(
            f"unit has shape {column.shape}.\nPass one value for each row, or one for the batch."
        )
    if column.values.dtype.kind in "iu":
        return rows.spread(UNIT, mixed(column.values.astype(np.uint64)).reshape(column.shape[:1]))
    sieve = Sieve("raise", "Give every row its unit. A row by itself can have a new one.")
    units = Labels(column, sieve).coded(sieve, ("which is not a unit", USE_TEXT_OR_INTEGERS))
    return rows.spread(UNIT, label_hashes(units.values)[units.codes].reshape(column.shape[:1]))


def all_or_no_units(parts: Iterable[bool | None], error: type[Error]) -> bool | None:
    """Whether these parts' rows have units. None stands for a part with no rows."""
    if len(known := {*parts} - {None}) > 1:
        raise error(
            "Some rows came with a unit and some without, so it is unknown which belong together.\n"
            "Pass unit= with every batch, or with none. In ranking, query_id stands for it."
        )
    return next(iter(known), None)
