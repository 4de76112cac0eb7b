"""Refuse a batch whose pandas indexes show that its arguments have different rows or orders.

Rows are paired by position, whereas pandas users expect them to be paired by index.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from streameval._text import show
from streameval.errors import InputError
from streameval.inputs.arrays import is_sparse
from streameval.inputs.calls import PackedCall, UserCall, arguments_by_name
from streameval.inputs.schema import Schema

PandasIndex: TypeAlias = Any


def require_aligned(arguments: Mapping[str, Any]) -> None:
    """Raise `InputError` if the pandas indexes of two arguments show that their rows do not line up.

    An argument may be a dict of columns. A default index (0, 1, 2 and so on) says nothing about the rows, so
    it passes, as do two indexes with no label in common.
    """
    distinct: dict[str, PandasIndex] = {}
    for name, index in _indexes(arguments).items():
        if not any(map(index.equals, distinct.values())):
            distinct[name] = index
    for first, second in combinations(distinct, 2):
        _require_same_rows(first, distinct[first], second, distinct[second])


def require_aligned_call(call: PackedCall, schema: Schema) -> None:
    """Apply `require_aligned` to the arguments of an `update`, as `Reader.bind` packs them."""
    if _may_hold_index(call):
        require_aligned(arguments_by_name(call, schema))


def _require_same_rows(name: str, index: PandasIndex, other_name: str, other: PandasIndex) -> None:
    """Raise if two unequal indexes have the same labels in different orders, or share only some labels."""
    # The reader has a better message for lengths that differ.
    if len(index) != len(other) or _is_default(index) or _is_default(other):
        return
    if _is_later_batch(index) != _is_later_batch(other):
        # Row numbers share some labels with a shuffled index by chance, but hardly all of them.
        row_numbers, labels = (index, other) if _is_later_batch(index) else (other, index)
        if not all(label in row_numbers for label in labels):
            return
    codes, other_codes = np.split(index.to_flat_index().append(other.to_flat_index()).factorize()[0], 2)
    differs = codes != other_codes
    if not differs.any() or not (shared := np.isin(codes, other_codes).sum()):
        return
    row = int(differs.argmax())
    if np.array_equal(np.sort(codes), np.sort(other_codes)):
        problem = "the same index in different orders"
        remedy = f"{other_name}.reindex({name}.index)"
    else:
        problem = "indexes that only partly overlap"
        kept = f"keeps {shared:,} of the {len(codes):,} rows"
        remedy = f'{name}.align({other_name}, join="inner", axis=0), which {kept}'
    raise InputError(
        f"{name} and {other_name} have {problem}: row {row} is {show(index[row])} in {name}, "
        f"and {show(other[row])} in {other_name}.\n"
        f"If the rows match by position, pass to_numpy(). If they match by index, use {remedy}."
    )


def _is_default(index: PandasIndex) -> bool:
    """Return whether the index is pandas' default of 0, 1, 2 and so on, or several of those concatenated."""
    if not len(index) or not isinstance(index.dtype, np.dtype) or index.dtype.kind != "i" or index[0] != 0:
        return False
    labels = index.to_numpy()
    return bool(((labels[1:] == labels[:-1] + 1) | (labels[1:] == 0)).all())


def _is_later_batch(index: PandasIndex) -> bool:
    """Return whether the index could be a slice of a default one, with at least as many rows before it."""
    return type(index).__name__ == "RangeIndex" and index.step == 1 and index.start >= len(index)


def _indexes(arguments: Mapping[str, Any]) -> dict[str, PandasIndex]:
    """Return the index of each argument that has one, and of each such column in a dict of columns."""
    indexes: dict[str, PandasIndex] = {}
    for name, value in arguments.items():
        if not _may_be_indexed(type(value)) or is_sparse(value):  # One kind of sparse matrix is a dict.
            continue
        if isinstance(value, Mapping):
            indexes |= _indexes({f"{name}[{key!r}]": column for key, column in value.items()})
        else:
            indexes[name] = value.index
    return indexes


# Whether a type is a Series, a data frame, or a dict that could hold either.
_may_be_indexed: Callable[[type], bool] = lru_cache(
    lambda value_type: hasattr(value_type, "iloc") or issubclass(value_type, Mapping)
)


def _may_hold_index(call: PackedCall) -> bool:
    """Return False if no argument in the call is a pandas object, and True if one may be.

    Every batch comes here, so this reads the forms that `calls.py` describes without unpacking them by name.
    """
    if type(call) is not tuple:  # A user's call, or a list with a call for each model.
        return type(call) is UserCall or any(map(_may_hold_index, call))
    arguments: Iterable[object] = call
    if len(call) == 2:  # A wrapper's call.
        inner_call, wrapper_argument = call
        if _may_hold_index(inner_call):
            return True
        arguments = wrapper_argument.values() if type(wrapper_argument) is dict else (wrapper_argument,)
    for argument in arguments:  # noqa: SIM110  A generator would take twice as long.
        if _may_be_indexed(type(argument)):
            return True
    return False
