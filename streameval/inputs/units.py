"""Read the argument `unit`, which names what dependent rows share, such as a user or a patient.

Units become 64-bit hashes that are the same in every process, whatever container held them.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.errors import Error
from streameval.inputs.batch import Column, Explanation, RowFilter
from streameval.inputs.labels import USE_TEXT_OR_INTEGERS, LabelColumn
from streameval.inputs.rows import Rows

UNIT = "unit"  # The name of the argument, and of its column.
_NOT_A_UNIT = Explanation("which is not a unit", USE_TEXT_OR_INTEGERS)
_INTEGER = re.compile("0|-?[1-9][0-9]{0,19}")


def splitmix64(integers: Array) -> Array:
    """Hash each entry of a uint64 array with one step of the generator SplitMix64."""
    hashes = integers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    hashes ^= hashes >> np.uint64(31)
    return hashes


def label_hashes(labels: Sequence[object]) -> Array:
    """Return a hash of each label. 7 and "7" hash alike, since CSV has one where Parquet has the other."""
    return splitmix64(np.fromiter(map(_as_uint64, labels), np.uint64, len(labels)))


def _as_uint64(label: object) -> int:
    """Return the bits of an integer that fits in 64, and a digest of the text of any other label."""
    text = str(label)
    if _INTEGER.fullmatch(text) and -(2**63) <= (number := int(text)) < 2**64:
        return number % 2**64
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def read_units(unit: Any, rows: Rows) -> Array:
    """Return the hash of each row's unit."""
    column = Column(UNIT, unit)
    column.require_one_per_example("Pass one value for each row, or one for the batch.")
    if column.values.dtype.kind in "iu":
        hashes = splitmix64(column.values.astype(np.uint64))
    else:
        row_filter = RowFilter("raise", "Give every row its unit. A row by itself can have a new one.")
        units = LabelColumn(column, row_filter).checked_categorical(row_filter, _NOT_A_UNIT)
        hashes = label_hashes(units.values)[units.codes]
    return rows.broadcast(UNIT, hashes.reshape(column.shape[:1]))


def all_or_no_units(have_units: Iterable[bool | None], error: type[Error]) -> bool | None:
    """Return whether all of several sets of rows have units, or none do. Raise `error` if only some do.

    None stands for a set with no rows, and is returned if all are empty.
    """
    answers = {*have_units} - {None}
    if len(answers) > 1:
        raise error(
            "Some rows came with a unit and some without, so it is unknown which belong together.\n"
            "Pass unit= with every batch, or with none. In ranking, query_id stands for it."
        )
    return next(iter(answers), None)
