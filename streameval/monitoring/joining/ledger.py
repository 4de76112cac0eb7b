"""What a `LabelJoiner` remembers of each id, and until when."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Label, State
from streameval.errors import expect

PREDICTED, LABELLED, JOINED, DEFAULTED = range(4)
TALLIES = (
    "joined",
    "pending",
    "expired",
    "duplicates",
    "defaulted",
    "unmatched",
    "early",
    "refused",
    "stale",
)
_BEFORE_ALL = -(2**62)


class Entry(NamedTuple):
    """Entries sort by age."""

    time: int
    serial: int
    id: Label
    stage: int
    value: Any = None  # The score or the label.
    by: tuple[tuple[str, Any], ...] = ()


@dataclass
class Books:
    clock: int = _BEFORE_ALL
    tallies: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(TALLIES, 0)))
    undo: list[tuple[Label, Entry | None]] = field(default_factory=list)  # Each change since, in order.


class Ledger:
    """Too large to copy for each call, so a change is noted in `books.undo` first, and then made in place.

    Assigning the `Books` that `begin` gave keeps the changes. Until then, readers and `begin` undo them.
    """

    def __init__(self, books: Books, entries: Iterable[Entry]) -> None:
        self.books = books
        self._by_age = sorted(entries)  # A heap. Entries that were replaced stay until they come up.
        self.entries = {entry.id: entry for entry in self._by_age}
        self._serial = max((entry.serial for entry in self._by_age), default=0)

    def begin(self) -> Books:
        for key, entry in self._before().items():
            self.entries.pop(key, None)
            if entry is not None:
                self.entries[key] = entry
                heapq.heappush(self._by_age, entry)
        self.books.undo.clear()
        if len(self._by_age) > 2 * len(self.entries) + 1000:
            self._by_age = sorted(self.entries.values())
        return Books(self.books.clock, self.books.tallies.copy())

    def put(self, key: Label, time: int, stage: int, value: Any = None, by: tuple[Any, ...] = ()) -> None:
        self.books.undo.append((key, self.entries.get(key)))
        self._serial += 1
        self.entries[key] = entry = Entry(time, self._serial, key, stage, value, by)
        heapq.heappush(self._by_age, entry)

    def take_oldest(self, up_to: int) -> Entry | None:
        while self._by_age and (entry := self._by_age[0]).time <= up_to:
            if self.entries.get(entry.id) is entry:
                self.books.undo.append((entry.id, entry))
                del self.entries[entry.id]
                return entry
            heapq.heappop(self._by_age)
        return None

    def changes(self) -> Iterator[tuple[Entry, int]]:
        """The entries that have gone since `begin`, with -1, and those that have come, with 1."""
        for key, before in self._before().items():
            yield from ((own, sign) for own, sign in ((before, -1), (self.entries.get(key), 1)) if own)

    def _before(self) -> dict[Label, Entry | None]:
        return dict(reversed(self.books.undo))

    def kept(self) -> tuple[Books, list[Entry]]:
        """A copy of all that is kept."""
        entries = self.entries | self._before() if self.books.undo else self.entries
        return Books(self.books.clock, self.books.tallies.copy()), [*filter(None, entries.values())]


def dump(books: Books, entries: list[Entry]) -> State:
    """Oldest first. Each distinct `by` is written once."""
    entries = sorted(entries)
    slices: dict[Any, int] = {}
    places = np.array([slices.setdefault(entry.by, len(slices)) for entry in entries], np.int64)
    return {
        "clock": books.clock,
        "tallies": dict(books.tallies),
        "ids": [entry.id for entry in entries],
        "times": np.array([entry.time for entry in entries], np.int64),
        "stages": np.array([entry.stage for entry in entries], np.uint8),
        "values": [entry.value for entry in entries if entry.stage < JOINED],
        "by": places,
        "slices": [[list(pair) for pair in by] for by in slices],
    }


def restore(state: State) -> tuple[Books, list[Entry]]:
    books = Books(state["clock"], Counter({name: state["tallies"][name] for name in TALLIES}))
    numbers = [books.clock, *books.tallies.values()]
    expect({*map(type, numbers)} == {int} and min(numbers[1:]) >= 0, "its tallies are malformed")
    stages = np.bincount(state["stages"], minlength=4).tolist()
    waiting = [books.tallies["pending"], books.tallies["early"]]
    expect(len(stages) == 4 and stages[:2] == waiting, "its ids disagree with its tallies")
    expect(sum(waiting) == len(state["values"]) and state["times"].dtype == np.int64, "it is malformed")
    ids = state["ids"]
    expect({*map(type, ids)} <= {int, str} and len(set(ids)) == len(ids), "an id is malformed")
    slices, values = [tuple(map(tuple, by)) for by in state["slices"]], iter(state["values"])
    rows = zip(ids, *(state[name].tolist() for name in ("times", "stages", "by")), strict=True)
    return books, [
        Entry(time, serial, key, stage, next(values) if stage < JOINED else None, slices[by])
        for serial, (key, time, stage, by) in enumerate(rows)
    ]
