"""`Cache` keeps what was read or computed lately, within a budget of memory."""

import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar, cast

T = TypeVar("T")
_MIN_ENTRY_BYTES = 4 << 10  # Every entry counts for this much at least, which limits their number.
_BYTES_PER_PICKLED_BYTE = 8  # Roughly, for a list of small tuples.


class _Entry(NamedTuple):
    stamp: object
    value: object
    nbytes: int


class Cache:
    """A cache that evicts what was used least recently. Threads may share it."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock, self._bytes, self._max_bytes = threading.Lock(), 0, max_bytes

    def get(self, key: Hashable, stamp: object, compute: Callable[[], T], nbytes_of: Callable[[T], int]) -> T:
        """Return the value under `key`, or compute it if there is none with this `stamp`.

        A stamp is any plain value that changes whenever the cached one would, such as a list of revisions.
        """
        with self._lock:
            if (entry := self._entries.get(key)) is not None and entry.stamp == stamp:
                self._entries.move_to_end(key)
                return cast(T, entry.value)
        value = compute()
        # A stamp may list every pane of a long history, and then takes more memory than its value.
        nbytes = nbytes_of(value) + _BYTES_PER_PICKLED_BYTE * len(pickle.dumps(stamp))
        entry = _Entry(stamp, value, max(nbytes, _MIN_ENTRY_BYTES))
        with self._lock:
            replaced = self._entries.pop(key, None)
            self._bytes += entry.nbytes - (replaced.nbytes if replaced else 0)
            self._entries[key] = entry
            while self._bytes > self._max_bytes:
                _, oldest = self._entries.popitem(last=False)
                self._bytes -= oldest.nbytes
        return value
