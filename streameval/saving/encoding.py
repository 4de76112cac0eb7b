"""Converts nested Python values to strict JSON plus NumPy arrays, and back.

A value that JSON cannot hold becomes an object with one key, its tag, such as `{"$array": 0}`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval._types import Array, State
from streameval.errors import expect

Json: TypeAlias = Any  # A value that `json.dumps` takes, or that `json.loads` gives.

STORABLE_DTYPE_KINDS = "biuf"  # Booleans, integers and floats, none of which needs pickle.
CHUNK_BYTES = 1 << 20  # Large arrays are read and written in chunks, to avoid a second copy in memory.

# Once a file has this many arrays, further small ones share one zip member, the pool.
# Otherwise a file with many slices could have a hundred thousand members.
_ARRAYS_BEFORE_POOLING = 32
_SMALL_ARRAY_BYTES = 1 << 16


class StoredAccumulator(NamedTuple):
    """An accumulator as data: the name of its class, its constructor's arguments and its state."""

    kind: str
    settings: State
    state: State


@dataclass(frozen=True)
class StreamedArray:
    """A one-dimensional array that may not fit in memory. Calling `pieces` yields it in chunks."""

    dtype: np.dtype[Any]
    size: int
    pieces: Callable[[], Iterator[Array]]


class PoolWriter:
    """Collects small arrays, whose bytes are written end to end as one member of the file."""

    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self.nbytes = 0

    def add(self, array: Array) -> list[str | int]:
        """Add an array, and return its entry for the header: the dtype's name, followed by the shape."""
        self._arrays.append(array)
        self.nbytes += array.nbytes
        return [array.dtype.name, *array.shape]

    def chunks(self) -> Iterator[Array]:
        """Yield the little-endian bytes of all the arrays, a chunk at a time."""
        chunk = bytearray()
        for array in self._arrays:
            chunk += array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
            if len(chunk) > CHUNK_BYTES:
                yield np.frombuffer(chunk, np.uint8)
                chunk = bytearray()
        if chunk:
            yield np.frombuffer(chunk, np.uint8)


class PoolReader:
    """Cuts the pool's bytes back into arrays, in the order in which the header names them."""

    def __init__(self, data: Array) -> None:
        self.unread = data.view(np.uint8).ravel()

    def take(self, entry: Json) -> Array:
        """Return a copy of the next array, given the entry that `PoolWriter.add` returned for it."""
        dtype, shape = np.dtype(entry[0]), entry[1:]
        is_numeric = dtype.kind in STORABLE_DTYPE_KINDS
        expect(is_numeric and min(shape, default=0) >= 0, "an array is not plain numbers")
        nbytes = math.prod(shape) * dtype.itemsize
        expect(nbytes <= len(self.unread), "an array reaches past its pool")
        data, self.unread = self.unread[:nbytes], self.unread[nbytes:]
        return np.array(data.view(dtype.newbyteorder("<")).reshape(shape), dtype)


class Encoder:
    """Converts values to JSON, and sets their arrays aside in `arrays` and `pool`.

    `store_nested` returns the stored form of a nested accumulator, and None for any other object.
    """

    def __init__(self, store_nested: Callable[[object], StoredAccumulator | None]) -> None:
        self._store_nested = store_nested
        self.arrays: list[Array | StreamedArray] = []
        self.pool = PoolWriter()

    def encode(self, value: Any) -> Json:
        """Return the JSON for a value, or raise `TypeError` if it cannot be stored."""
        if isinstance(value, np.generic):
            if value.dtype.kind in STORABLE_DTYPE_KINDS:
                return {"$scalar": self.encode(np.asarray(value))}
            return self.encode(value.item())
        # Types must match exactly, since a subclass such as Counter would be loaded as its parent.
        value_type = type(value)
        if value is None or value_type in (bool, int, str):
            return value
        if value_type is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        if value_type is np.ndarray and value.dtype.kind in STORABLE_DTYPE_KINDS:
            if len(self.arrays) >= _ARRAYS_BEFORE_POOLING and value.nbytes < _SMALL_ARRAY_BYTES:
                return {"$pooled": self.pool.add(value)}
            self.arrays.append(value)
            return {"$array": len(self.arrays) - 1}
        if value_type is StreamedArray:
            self.arrays.append(value)
            return {"$stream": [len(self.arrays) - 1, value.dtype.name, value.size]}
        if value_type is list:
            if {*map(type, value)} <= {int, str}:  # A shortcut for long lists of ids.
                return value
            return [self.encode(item) for item in value]
        if value_type is tuple:
            return {"$tuple": self.encode(list(value))}
        if value_type is dict and all(type(key) is str and not key.startswith("$") for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        if value_type is dict:
            return {"$dict": self.encode([list(pair) for pair in value.items()])}
        if (stored := self._store_nested(value)) is not None:
            return {"$accumulator": self.encode(stored._asdict())}
        raise TypeError(
            f"Cannot store a {value_type.__name__}. An accumulator's settings and attributes may hold None, "
            "numbers, text, numeric arrays, accumulators, and plain lists, tuples and dicts of those."
        )


# A function for each of the tags `$array`, `$pooled` and `$stream`, which reads the array from the file.
ArrayReaders: TypeAlias = Mapping[str, Callable[[Json], Array | StreamedArray]]


def decode(document: Json, readers: ArrayReaders, rebuild: Callable[[StoredAccumulator], object]) -> Any:
    """Return the value that `Encoder.encode` turned into this JSON.

    `rebuild` makes a nested accumulator from its stored form.
    """
    builders: dict[str, Callable[[Any], object]] = {
        **readers,
        "$float": float,
        "$scalar": lambda array: array[()],
        "$tuple": tuple,
        "$dict": dict,
        "$accumulator": lambda fields: rebuild(StoredAccumulator(**fields)),
    }

    def decode_node(node: Json) -> object:
        if isinstance(node, list) and {*map(type, node)} & {list, dict}:  # A flat list needs no decoding.
            return [decode_node(child) for child in node]
        if not isinstance(node, dict):
            return node
        decoded = {key: decode_node(child) for key, child in node.items()}
        tag = next(iter(decoded), "")
        return builders[tag](decoded[tag]) if tag.startswith("$") else decoded

    return decode_node(document)
