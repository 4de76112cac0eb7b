"""An immutable dict that grows cheaply."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import filterfalse
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_SMALL = 64  # Such a dict is quicker to copy than to search apart.


@dataclass(frozen=True)
class LayeredDict(Generic[K, V]):
    """Dicts, newest first, each several times the size of the one before. Adding an entry is O(log n).

    >>> before = LayeredDict().updated({"a": 1})
    >>> before.updated({"a": 2, "b": 3}).whole(), before.get("a")
    ({'a': 2, 'b': 3}, 1)
    """

    dicts: tuple[dict[K, V], ...] = ()

    def updated(self, entries: dict[K, V]) -> "LayeredDict[K, V]":
        """It takes `entries` over."""
        if not entries:
            return self
        older = self.dicts
        while older and len(older[0]) < 4 * len(entries) + _SMALL:
            entries, older = older[0] | entries, older[1:]
        return LayeredDict((entries, *older))

    def get(self, key: K) -> V | None:
        for entries in self.dicts:
            if key in entries:
                return entries[key]
        return None

    def absent(self, keys: Iterable[K]) -> list[K]:
        for entries in self.dicts:
            keys = filterfalse(entries.__contains__, keys)
        return list(keys)

    def whole(self) -> dict[K, V]:
        """In order of arrival."""
        whole: dict[K, V] = {}
        for entries in reversed(self.dicts):
            whole |= entries
        return whole
