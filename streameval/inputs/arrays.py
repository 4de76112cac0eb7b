"""Convert any container, such as a tensor or a data frame, to NumPy without importing its library."""

import struct
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.errors import InputError

LARGEST_EXACT_INTEGER = 2**53  # float64 holds every integer up to this one.
SCALAR_TYPES = frozenset({int, float, bool, str, type(None)})
_MAX_NESTING = 32  # A list may contain itself, so the search through nested lists needs a limit.


def to_array(data: Any, name: str) -> Array:
    """Return the argument called `name` as an array, which is often a view of the caller's memory.

    A missing value becomes NaN, or stays an object such as None.
    """
    try:
        return _convert(data)
    except (TypeError, ValueError, RuntimeError) as error:
        require_local(data, name)
        raise InputError(
            f"{name} cannot be read as an array: {error}\n"
            "Pass an array, a tensor, a data frame column, or a list whose rows have one length."
        ) from error


def stack_columns(columns: list[Any], name: str) -> Array:
    """Return a matrix with these columns, which may come in any containers."""
    return _from_columns([to_array(column, name) for column in columns])


def is_sparse(data: object) -> bool:
    return type(data).__module__.startswith("scipy.sparse")


def is_tensor(data: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(data, torch.Tensor)


def is_missing(value: Any) -> bool:
    """Return whether a single value is None, a NaN, or a missing marker of pandas or of a masked array."""
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return not _is_sequence(value) and np.ndim(value) == 0 and bool(value != value)


def pack_numbers(numbers: Sequence[float], type_code: str) -> Array:
    """Return checked Python numbers as an array of a `struct` type. This is twice as fast as `np.array`."""
    return np.frombuffer(struct.pack(f"{len(numbers)}{type_code}", *numbers), type_code)


def concatenated_ranges(starts: Array, lengths: Array) -> Array:
    """Return `arange(start, start + length)` for each start and length, in one array.

    >>> concatenated_ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    positions: Array = (starts + lengths - lengths.cumsum(dtype=np.int64)).repeat(lengths)
    positions += np.arange(len(positions))
    return positions


def require_local(data: object, name: str) -> None:
    """Raise if `data` is a PyTorch DTensor, of which this process may hold only a part."""
    if hasattr(type(data), "full_tensor"):
        raise InputError(
            f"{name} is a DTensor, whose values may lie on several ranks.\n"
            "Pass its full_tensor() on one rank of its mesh, or its to_local() if it is sharded by rows."
        )


def _convert(data: Any) -> Array:
    """Return `data` as an array in native byte order. `to_array` rewords the errors that this raises."""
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
            missing_row = np.full(np.shape(first), np.nan)
            rows = [item if _is_sequence(item) or not is_missing(item) else missing_row for item in array]
            return _convert(rows)
    if array.dtype.type.__module__.startswith("ml_dtypes"):
        return array.astype(np.float32)  # JAX's bfloat16 and float8.
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_tensor(tensor: Any) -> Array:
    """Convert a PyTorch tensor to an array, with no copy if NumPy can use its memory as it is."""
    try:
        array: Array = (tensor.detach() if tensor.requires_grad else tensor).numpy()
    except (TypeError, RuntimeError):  # On another device, sparse, or of a type that NumPy lacks.
        tensor = tensor.detach().cpu().to_dense()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()
        array = tensor.numpy(force=True)
    return array


def _from_masked(data: Array) -> Array:
    """Return the values of a masked array, with NaN or None in place of the masked ones."""
    values, mask = np.asarray(data), np.ma.getmaskarray(data)
    missing_value: Any = np.nan if values.dtype.kind == "f" else None
    return np.where(mask, missing_value, values) if mask.any() else values


def _from_other(data: Any) -> Array:
    """Convert anything but an array or a tensor. Attributes tell which library a container comes from."""
    if isinstance(data, list | tuple):
        if data and hasattr(data[0], "__array__") and not isinstance(data[0], np.generic):
            return np.asarray([_convert(item) for item in data])
        if (texts := _from_text_lists(data)) is not None:
            return texts
    elif not hasattr(data, "__array__") and not hasattr(data, "__getitem__") and hasattr(data, "__iter__"):
        raise TypeError(f"it is a {type(data).__name__}.")  # Such as a set or an iterator.
    elif is_sparse(data):  # One kind of sparse matrix is a dict.
        data = data.toarray()
    elif isinstance(data, dict):
        raise TypeError("it is a dict.")
    elif hasattr(type(data), "as_py"):  # An Arrow scalar.
        data = data.as_py()
    elif hasattr(type(data), "column_names") or hasattr(type(data), "get_columns"):  # Arrow, Polars.
        return _from_columns(data.get_columns() if hasattr(data, "get_columns") else data.columns)
    elif hasattr(type(data), "combine_chunks"):
        data = data.combine_chunks()  # Chunks of an Arrow dictionary lose their nulls on the way to NumPy.

    if getattr(getattr(data, "type", None), "extension_name", None) == "arrow.uuid":
        return np.array(data.to_pylist(), object)
    if hasattr(type(data), "value_lengths") and (matrix := _from_arrow_lists(data)) is not None:
        return matrix
    # Polars' text is read as objects, or else every value would be padded to the length of the longest.
    is_polars_text = type(getattr(data, "dtype", None)).__name__ == "String"
    array = np.asarray(data, object if is_polars_text else None)
    if _may_be_altered(array):
        if hasattr(data, "isna"):  # pandas
            return np.asarray(data.astype(object))
        to_list = getattr(data, "to_pylist", None) or getattr(data, "to_list", None)
        return np.array(to_list() if to_list and array.ndim == 1 else data, dtype=object)
    return array


def _from_text_lists(data: Sequence[Any]) -> Array | None:
    """Return nested lists as an array of objects if they hold any text, and otherwise None.

    NumPy's own string type would pad every value to the length of the longest.
    """
    items, depth = data, 1
    while (types := {*map(type, items)}) and types <= {list, tuple} and depth < _MAX_NESTING:
        items, depth = [*chain.from_iterable(items)], depth + 1
    if not any(issubclass(item_type, str | bytes) for item_type in types):
        return None
    if (array := np.array(data, object)).ndim < depth or types & {list, tuple, np.ndarray}:
        raise ValueError("its rows differ in length.")
    return array


def _from_arrow_lists(lists: Any) -> Array | None:
    """Return an Arrow column of lists as a matrix, or None if a list is null or their lengths differ."""
    if lists.null_count or not len(lists) or np.ptp(np.asarray(lists.value_lengths())):
        return None
    flat = _convert(lists.flatten())
    return flat.reshape(len(lists), len(flat) // len(lists), *flat.shape[1:])


def _from_columns(columns: list[Any]) -> Array:
    """Convert a table column by column, so that each column keeps its nulls and its integers."""
    arrays = [_convert(column) for column in columns]
    mixed = len({array.dtype.kind for array in arrays}) > 1
    return np.column_stack([array.astype(object) for array in arrays] if mixed else arrays)


def _may_be_altered(array: Array) -> bool:
    """Return whether NumPy may have changed a value while it made this array.

    It turns a number beside text into text, and rounds a large integer beside a float or a null.
    """
    if array.dtype.kind == "U":
        return True
    if array.dtype != np.float64 or not array.size:
        return False
    return bool(np.isfinite(array[np.abs(array) >= LARGEST_EXACT_INTEGER]).any())


def _is_sequence(item: object) -> bool:
    return isinstance(item, list | tuple | np.ndarray)
