"""A NumPy array from any container, without importing the container's library."""

import struct
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.errors import InputError

LARGEST_EXACT_INTEGER = 2**53
PLAIN = frozenset({int, float, bool, str, type(None)})
_DEEPEST = 32  # A list may hold itself.


def to_array(data: Any, name: str) -> Array:
    """The values of `data`, often as a view. A missing value is NaN, or an object such as None."""
    try:
        return _convert(data)
    except (TypeError, ValueError, RuntimeError) as error:
        require_local(data, name)
        raise InputError(
            f"{name} cannot be read as an array: {error}\n"
            "Pass an array, a tensor, a data frame column, or a list whose rows have one length."
        ) from error


def is_sparse(data: Any) -> bool:
    return type(data).__module__.startswith("scipy.sparse")


def is_tensor(data: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(data, torch.Tensor)


def require_local(data: Any, name: str) -> None:
    if hasattr(type(data), "full_tensor"):
        raise InputError(
            f"{name} is a DTensor, whose values may lie on several ranks.\n"
            "Pass its full_tensor() on one rank of its mesh, or its to_local() if it is sharded by rows."
        )


def _convert(data: Any) -> Array:
    if type(data) is np.ndarray:
        if data.dtype.kind in "biuf" and data.dtype.isbuiltin == 1:
            return data
        array = data
    elif is_tensor(data):
        return _from_tensor(data)
    elif isinstance(data, np.ndarray) and hasattr(data, "mask"):
        array = _from_masked(data)
    else:
        array = _from_other(data)

    if array.dtype.kind == "O" and array.ndim == 1:
        first: Any = next((item for item in array if not is_missing(item)), None)
        if _is_sequence(first):  # A column of lists, as Arrow and pandas hold a matrix.
            gap = np.full(np.shape(first), np.nan)
            return _convert([item if _is_sequence(item) or not is_missing(item) else gap for item in array])
    if array.dtype.type.__module__.startswith("ml_dtypes"):
        return array.astype(np.float32)  # JAX's bfloat16 and float8.
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_tensor(tensor: Any) -> Array:
    try:
        array: Array = (tensor.detach() if tensor.requires_grad else tensor).numpy()
    except (TypeError, RuntimeError):  # On another device, sparse, or of a type that NumPy lacks.
        tensor = tensor.detach().cpu().to_dense()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()
        array = tensor.numpy(force=True)
    return array


def _from_masked(data: Any) -> Array:
    values, mask = np.asarray(data), np.ma.getmaskarray(data)
    gap: Any = np.nan if values.dtype.kind == "f" else None
    return np.where(mask, gap, values) if mask.any() else values


def _from_other(data: Any) -> Array:
    if isinstance(data, list | tuple):
        if data and hasattr(data[0], "__array__") and not isinstance(data[0], np.generic):
            return np.asarray([_convert(item) for item in data])
        if (texts := _from_text_lists(data)) is not None:
            return texts
    elif not hasattr(data, "__array__") and not hasattr(data, "__getitem__") and hasattr(data, "__iter__"):
        raise TypeError(f"it is a {type(data).__name__}.")
    elif isinstance(data, dict) and not is_sparse(data):
        raise TypeError("it is a dict.")
    elif is_sparse(data):
        data = data.toarray()
    elif hasattr(type(data), "as_py"):
        data = data.as_py()
    elif hasattr(type(data), "column_names") or hasattr(type(data), "get_columns"):
        return _from_columns(data.get_columns() if hasattr(data, "get_columns") else data.columns)
    elif hasattr(type(data), "combine_chunks"):
        data = data.combine_chunks()  # Chunks of an Arrow dictionary lose their nulls on the way to NumPy.

    if getattr(getattr(data, "type", None), "extension_name", None) == "arrow.uuid":
        return np.array(data.to_pylist(), object)
    if hasattr(type(data), "value_lengths") and (matrix := _from_arrow_lists(data)) is not None:
        return matrix
    # Polars would pad its text too.
    array = np.asarray(data, object if type(getattr(data, "dtype", None)).__name__ == "String" else None)
    if _may_be_altered(array):
        if hasattr(data, "isna"):  # pandas
            return np.asarray(data.astype(object))
        to_list = getattr(data, "to_pylist", None) or getattr(data, "to_list", None)
        return np.array(to_list() if to_list and array.ndim == 1 else data, dtype=object)
    return array


def _from_text_lists(data: Sequence[Any]) -> Array | None:
    """As objects, if there is any text. NumPy would pad every value to the length of the longest."""
    items, depth = data, 1
    while (kinds := {*map(type, items)}) and kinds <= {list, tuple} and depth < _DEEPEST:
        items, depth = [*chain.from_iterable(items)], depth + 1
    if not any(issubclass(kind, str | bytes) for kind in kinds):
        return None
    if (array := np.array(data, object)).ndim < depth or kinds & {list, tuple, np.ndarray}:
        raise ValueError("its rows differ in length.")
    return array


def _from_arrow_lists(lists: Any) -> Array | None:
    """Full lists of one length, with no object per row."""
    if lists.null_count or not len(lists) or np.ptp(np.asarray(lists.value_lengths())):
        return None
    flat = _convert(lists.flatten())
    return flat.reshape(len(lists), len(flat) // len(lists), *flat.shape[1:])


def side_by_side(columns: list[Any], name: str) -> Array:
    return _from_columns([to_array(column, name) for column in columns])


def _from_columns(columns: list[Any]) -> Array:
    """An Arrow or Polars table, column by column, so that each keeps its nulls and its integers."""
    arrays = [_convert(column) for column in columns]
    mixed = len({array.dtype.kind for array in arrays}) > 1
    return np.column_stack([array.astype(object) for array in arrays] if mixed else arrays)


def _may_be_altered(array: Array) -> bool:
    """NumPy turns a number beside text into text, and an integer beside a float or null into a float."""
    if array.dtype.kind == "U":
        return True
    if array.dtype != np.float64 or not array.size:
        return False
    return bool(np.isfinite(array[np.abs(array) >= LARGEST_EXACT_INTEGER]).any())


def _is_sequence(item: object) -> bool:
    return isinstance(item, list | tuple | np.ndarray)


def is_missing(value: Any) -> bool:
    """Whether a Python object is None, a NaN, or one of pandas' markers."""
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return not _is_sequence(value) and np.ndim(value) == 0 and bool(value != value)


def packed(numbers: Sequence[Any], code: str) -> Array:
    """Checked numbers as `struct`'s type. It is over twice as fast as NumPy's own ways."""
    return np.frombuffer(struct.pack(f"{len(numbers)}{code}", *numbers), code)
