"""`Ledger`: what a `LabelJoiner` remembers about each id, with a log that undoes an unfinished call."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streameval._types import Label, State
from streameval.errors import expect
from streameval.monitoring.joining.rows import RowSlices, Value

# The stages of an id, whose numbers are stored. In the first two, a prediction or a label waits. In the last
# two, the id is remembered only so that a repeat can be recognized.
PREDICTED, LABELLED, JOINED, DEFAULTED = range(4)
# docs/guides/late-labels.md says what each one counts.
_REPORTED_COUNTERS = "joined", "pending", "expired", "duplicates", "defaulted", "unmatched", "early"
_COUNTERS = *_REPORTED_COUNTERS, "refused", "stale"  # `LabelJoiner.compute` turns these two into notes.
_START_OF_TIME = -(2**62)


class Entry(NamedTuple):
    """What is known about one id. Entries sort from the oldest to the newest."""

    time: int  # The entry times out `ttl` after this, in microseconds since 1970.
    serial: int  # It breaks ties by the order of arrival.
    id: Label
    stage: int
    value: Value = None  # The score or the label that waits.
    by: RowSlices = ()


@dataclass
class LedgerState:
    """A ledger's clock and counters, and the log that takes its entries back to this state."""

    clock: int = _START_OF_TIME  # The latest time that any call has given.
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_COUNTERS, 0)))
    undo_log: list[tuple[Label, Entry | None]] = field(default_factory=list)  # Ids with their old entries.


class Ledger:
    """The entries by id and by age, with transactions.

    The entries are too many to copy for each call, so a change is logged first, and then made in place. To
    commit, assign the state that `begin` returned to `state`, which drops the log. Until then, `snapshot` and
    the next `begin` undo the changes.
    """

    def __init__(self, state: LedgerState, entries: Iterable[Entry]) -> None:
        self.state = state
        self._heap = sorted(entries)  # An entry that was replaced stays here until it reaches the top.
        self.entries = {entry.id: entry for entry in self._heap}
        self._last_serial = max((entry.serial for entry in self._heap), default=0)

    def begin(self) -> LedgerState:
        """Roll back any changes that were not committed, and return the state for a new transaction."""
        for row_id, entry in self._original_entries().items():
            self.entries.pop(row_id, None)
            if entry is not None:
                self.entries[row_id] = entry
                heapq.heappush(self._heap, entry)
        self.state.undo_log.clear()
        if len(self._heap) > 2 * len(self.entries) + 1000:  # Most of the heap is replaced entries.
            self._heap = sorted(self.entries.values())
        return LedgerState(self.state.clock, self.state.counts.copy())

    def put(self, row_id: Label, time: int, stage: int, value: Value = None, by: RowSlices = ()) -> None:
        """Add or replace the entry of an id."""
        self.state.undo_log.append((row_id, self.entries.get(row_id)))
        self._last_serial += 1
        self.entries[row_id] = entry = Entry(time, self._last_serial, row_id, stage, value, by)
        heapq.heappush(self._heap, entry)

    def pop_oldest(self, up_to: int) -> Entry | None:
        """Remove and return the oldest entry, or return None if there is none with a time up to `up_to`."""
        while self._heap and (entry := self._heap[0]).time <= up_to:
            if self.entries.get(entry.id) is entry:
                self.state.undo_log.append((entry.id, entry))
                del self.entries[entry.id]
                return entry
            heapq.heappop(self._heap)
        return None

    def changes(self) -> Iterator[tuple[Entry, int]]:
        """Yield each entry that was removed since `begin` with -1, and each that was added with 1."""
        for row_id, original in self._original_entries().items():
            if original is not None:
                yield original, -1
            if (current := self.entries.get(row_id)) is not None:
                yield current, 1

    def _original_entries(self) -> dict[Label, Entry | None]:
        """Return the committed entry, if any, of each id that has changed since the last commit."""
        return dict(reversed(self.state.undo_log))

    def snapshot(self) -> tuple[LedgerState, list[Entry]]:
        """Return a copy of the committed state and entries."""
        entries = self.entries | self._original_entries() if self.state.undo_log else self.entries
        return LedgerState(self.state.clock, self.state.counts.copy()), [*filter(None, entries.values())]


def dump_ledger(state: LedgerState, entries: list[Entry]) -> State:
    """Return the stored form of a ledger's snapshot, with the oldest entry first."""
    entries = sorted(entries)
    distinct_slices: dict[RowSlices, int] = {}
    slice_codes = [distinct_slices.setdefault(entry.by, len(distinct_slices)) for entry in entries]
    return {
        "clock": state.clock,
        "tallies": dict(state.counts),
        "ids": [entry.id for entry in entries],
        "times": np.array([entry.time for entry in entries], np.int64),
        "stages": np.array([entry.stage for entry in entries], np.uint8),
        "values": [entry.value for entry in entries if entry.stage < JOINED],
        "by": np.array(slice_codes, np.int64),
        "slices": [[list(key) for key in by] for by in distinct_slices],
    }


def restore_ledger(stored: State) -> tuple[LedgerState, list[Entry]]:
    """Return the snapshot that `dump_ledger` stored, or raise `FormatError`."""
    state = LedgerState(stored["clock"], Counter({name: stored["tallies"][name] for name in _COUNTERS}))
    counts = state.counts.values()
    expect({type(state.clock), *map(type, counts)} == {int} and min(counts) >= 0, "its tallies are malformed")
    stage_counts = np.bincount(stored["stages"], minlength=4).tolist()
    waiting = [state.counts["pending"], state.counts["early"]]
    expect(len(stage_counts) == 4 and stage_counts[:JOINED] == waiting, "its ids disagree with its tallies")
    expect(sum(waiting) == len(stored["values"]) and stored["times"].dtype == np.int64, "it is malformed")
    ids = stored["ids"]
    expect({*map(type, ids)} <= {int, str} and len(set(ids)) == len(ids), "an id is malformed")
    slices, values = [tuple(map(tuple, by)) for by in stored["slices"]], iter(stored["values"])
    rows = zip(ids, *(stored[name].tolist() for name in ("times", "stages", "by")), strict=True)
    return state, [
        Entry(time, serial, row_id, stage, next(values) if stage < JOINED else None, slices[slice_code])
        for serial, (row_id, time, stage, slice_code) in enumerate(rows)
    ]
