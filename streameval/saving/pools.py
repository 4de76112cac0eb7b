"""Keeps short arrays in one member of the file, which could otherwise have a hundred thousand."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streameval._types import Array
from streameval.errors import expect

STORABLE_KINDS = "biuf"
_PIECE = 1 << 20


class PoolWriter:
    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self.size = 0

    def add(self, array: Array) -> list[Any]:
        """Its entry in the header: the dtype, and then the shape."""
        self._arrays.append(array)
        self.size += array.nbytes
        return [array.dtype.name, *array.shape]

    def pieces(self) -> Iterator[Array]:
        piece = bytearray()
        for array in self._arrays:
            piece += array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
            if len(piece) > _PIECE or array is self._arrays[-1]:
                yield np.frombuffer(piece, np.uint8)
                piece = bytearray()


class PoolReader:
    """Gives the arrays in the order in which the header names them."""

    def __init__(self, data: Array) -> None:
        self.rest = data.view(np.uint8).ravel()

    def take(self, entry: list[Any]) -> Array:
        dtype, shape = np.dtype(entry[0]), entry[1:]
        expect(dtype.kind in STORABLE_KINDS and min(shape, default=0) >= 0, "an array is not plain numbers")
        size = math.prod(shape) * dtype.itemsize
        expect(size <= len(self.rest), "an array reaches past its pool")
        own, self.rest = self.rest[:size], self.rest[size:]
        return np.array(own.view(dtype.newbyteorder("<")).reshape(shape), dtype)
