"""An immutable dict that can be extended without copying all of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_GROWTH = 4  # Each layer is at least this many times as large as the next newer one.
_MIN_LAYER_SIZE = 64  # A smaller dict is quicker to copy than to search as a separate layer.


@dataclass(frozen=True)
class LayeredDict(Generic[K, V]):
    """An immutable mapping, kept as a stack of dicts so that adding an entry costs O(log n) on average.

    >>> before = LayeredDict().updated({"a": 1})
    >>> before.updated({"a": 2, "b": 3}).to_dict(), before.get("a")
    ({'a': 2, 'b': 3}, 1)
    """

    layers: tuple[dict[K, V], ...] = ()  # The newest comes first, and hides the same keys in older ones.

    def updated(self, entries: dict[K, V]) -> "LayeredDict[K, V]":
        """Return a mapping that also has `entries`. The caller must not change that dict afterwards."""
        if not entries:
            return self
        older = self.layers
        while older and len(older[0]) < _GROWTH * len(entries) + _MIN_LAYER_SIZE:
            entries, older = older[0] | entries, older[1:]
        return LayeredDict((entries, *older))

    def get(self, key: K) -> V | None:
        for layer in self.layers:
            if key in layer:
                return layer[key]
        return None

    def missing_keys(self, keys: Iterable[K]) -> list[K]:
        """Return the given keys that are not in the mapping, in their order."""
        for layer in self.layers:
            keys = filterfalse(layer.__contains__, keys)
        return list(keys)

    def to_dict(self) -> dict[K, V]:
        """Return all the entries, in the order in which their keys were first added."""
        entries: dict[K, V] = {}
        for layer in reversed(self.layers):
            entries |= layer
        return entries
