"""Turns nested Python values into strict JSON plus a list of arrays, and back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Array, State
from streameval.saving.pools import STORABLE_KINDS, PoolWriter

_MOST_MEMBERS, _SHORT = 32, 1 << 16


class Stored(NamedTuple):
    """An accumulator, taken apart."""

    kind: str
    settings: State
    state: State


@dataclass(frozen=True)
class Streamed:
    """A one-dimensional array that may not fit in memory."""

    dtype: np.dtype[Any]
    size: int
    pieces: Callable[[], Iterator[Array]]


def encode(
    value: Any, arrays: list[Array | Streamed], pool: PoolWriter, take_apart: Callable[[Any], Stored | None]
) -> Any:
    """What JSON lacks becomes a one-key object such as `{"$array": 0}`. Arrays go to `arrays` or `pool`."""

    def inner(item: Any) -> Any:
        return encode(item, arrays, pool, take_apart)

    if isinstance(value, np.generic):
        return (
            {"$scalar": inner(np.asarray(value))}
            if value.dtype.kind in STORABLE_KINDS
            else inner(value.item())
        )
    # Exact types only: a subclass such as Counter would come back as something else.
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if kind is np.ndarray and value.dtype.kind in STORABLE_KINDS:
        if len(arrays) >= _MOST_MEMBERS and value.nbytes < _SHORT:
            return {"$pooled": pool.add(value)}
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if kind is Streamed:
        arrays.append(value)
        return {"$stream": [len(arrays) - 1, value.dtype.name, value.size]}
    if kind is list:
        return value if {*map(type, value)} <= {int, str} else [inner(item) for item in value]
    if kind is tuple:
        return {"$tuple": inner(list(value))}
    if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: inner(item) for key, item in value.items()}
    if kind is dict:
        return {"$dict": inner([list(pair) for pair in value.items()])}
    if (stored := take_apart(value)) is not None:
        return {"$accumulator": inner(stored._asdict())}
    raise TypeError(
        f"Cannot store a {kind.__name__}. An accumulator's settings and attributes may hold None, numbers, "
        "text, numeric arrays, accumulators, and plain lists, tuples and dicts of those."
    )


def decode(node: Any, readers: dict[str, Callable[[Any], Any]], assemble: Callable[[Stored], Any]) -> Any:
    """`readers` has those for `$array`, `$pooled` and `$stream`."""
    builders: dict[str, Callable[[Any], Any]] = {
        **readers,
        "$float": float,
        "$scalar": lambda array: array[()],
        "$tuple": tuple,
        "$dict": dict,
        "$accumulator": lambda parts: assemble(Stored(**parts)),
    }

    def inner(item: Any) -> Any:
        if isinstance(item, list):
            return [inner(entry) for entry in item] if {*map(type, item)} & {list, dict} else item
        if not isinstance(item, dict):
            return item
        decoded = {key: inner(entry) for key, entry in item.items()}
        tag = next(iter(decoded), "")
        return builders[tag](decoded[tag]) if tag.startswith("$") else decoded

    return inner(node)
