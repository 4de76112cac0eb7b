"""`Ledger`: what a `LabelJoiner` remembers about each id, with a log that undoes an unfinished call."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from streameval._types import State
from streameval.errors import expect
from streameval.monitoring.joining.rows import JOINED, SERIALS, Entry, RowSlices

# docs/guides/late-labels.md says what each one counts.
_REPORTED_COUNTERS = "joined", "pending", "expired", "duplicates", "defaulted", "unmatched", "early"
_COUNTERS = *_REPORTED_COUNTERS, "refused", "stale"  # `LabelJoiner.compute` turns these two into notes.
START_OF_TIME = -(2**62)


@dataclass
class Ledger:
    """The clock, the counters, and the entries by id and by age.

    The entries are too many to copy for each call, so a change is logged first, and then made in place. To
    commit the changes, assign an empty `undo_log`. Until then, `roll_back` undoes them.
    """

    clock: int = START_OF_TIME  # The latest time that any call has given.
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_COUNTERS, 0)))
    entries: dict[str, Entry] = field(default_factory=dict)
    heap: list[Entry] = field(default_factory=list)  # A replaced entry stays here until it reaches the top.
    undo_log: dict[str, Entry | None] = field(default_factory=dict)  # Each changed id's committed entry.

    def roll_back(self) -> None:
        """Undo any changes that were not committed. If this is interrupted, it can be run again."""
        for row_id, entry in self.undo_log.items():
            if entry is None:
                self.entries.pop(row_id, None)
            else:
                self.entries[row_id] = entry
                heapq.heappush(self.heap, entry)
        self.undo_log.clear()
        if len(self.heap) > 2 * len(self.entries) + 1000:  # Most of the heap is replaced entries.
            self.heap = sorted(self.entries.values())

    def put(self, entry: Entry) -> None:
        """Add or replace the entry of an id."""
        self.undo_log.setdefault(entry.id, self.entries.get(entry.id))
        self.entries[entry.id] = entry
        heapq.heappush(self.heap, entry)

    def pop_oldest(self, up_to: int) -> Entry | None:
        """Remove and return the oldest entry, or return None if there is none with a time up to `up_to`."""
        while self.heap and (entry := self.heap[0]).time <= up_to:
            if self.entries.get(entry.id) is entry:
                self.undo_log.setdefault(entry.id, entry)
                return self.entries.pop(entry.id)
            heapq.heappop(self.heap)
        return None

    def changes(self) -> Iterator[tuple[Entry, int]]:
        """Yield each entry that was removed since the last commit with -1, and each that was added with 1."""
        for row_id, original in self.undo_log.items():
            if original is not None:
                yield original, -1
            if (current := self.entries.get(row_id)) is not None:
                yield current, 1

    def copy(self) -> "Ledger":
        """Return an independent copy of what is committed."""
        duplicate = Ledger(
            self.clock, self.counts.copy(), self.entries.copy(), self.heap[:], self.undo_log.copy()
        )
        duplicate.roll_back()
        return duplicate

    def dump(self) -> State:
        """Return the stored form of a ledger that has no uncommitted changes, with the oldest entry first."""
        entries = sorted(self.entries.values())
        distinct_slices: dict[RowSlices, int] = {}
        slice_codes = [distinct_slices.setdefault(entry.by, len(distinct_slices)) for entry in entries]
        return {
            "clock": self.clock,
            "tallies": dict(self.counts),
            "ids": [entry.id for entry in entries],
            "times": np.array([entry.time for entry in entries], np.int64),
            "stages": np.array([entry.stage for entry in entries], np.uint8),
            "values": [entry.value for entry in entries if entry.stage < JOINED],
            "labels": [entry.value for entry in entries if entry.stage == JOINED],
            "by": np.array(slice_codes, np.int64),
            "slices": [[list(key) for key in by] for by in distinct_slices],
        }

    @classmethod
    def restore(cls, stored: State) -> "Ledger":
        """Return the ledger that `dump` stored, or raise `FormatError`."""
        clock, counts = stored["clock"], Counter({name: stored["tallies"][name] for name in _COUNTERS})
        are_integers = {type(clock), *map(type, counts.values())} == {int}
        expect(are_integers and min(counts.values()) >= 0, "its tallies are malformed")
        ids = stored["ids"]
        expect({*map(type, ids)} <= {str} and len(set(ids)) == len(ids), "an id is malformed")
        stage_counts = np.bincount(stored["stages"], minlength=4).tolist()
        waiting = [counts["pending"], counts["early"]]
        expect(
            len(stage_counts) == 4 and stage_counts[:JOINED] == waiting, "its ids disagree with its tallies"
        )
        has_all_values = (sum(waiting), stage_counts[JOINED]) == (
            len(stored["values"]),
            len(stored["labels"]),
        )
        expect(has_all_values and stored["times"].dtype == np.int64, "it is malformed")
        slices, values = [tuple(map(tuple, by)) for by in stored["slices"]], iter(stored["values"])
        values_by_stage = values, values, iter(stored["labels"]), repeat(None)
        times, stages, slice_codes = (stored[name].tolist() for name in ("times", "stages", "by"))
        expect(len(ids) == len(times) == len(stages) == len(slice_codes), "it is malformed")
        row_values = [next(values_by_stage[stage]) for stage in stages]
        rows = [*map(Entry, times, SERIALS, ids, stages, row_values, [slices[code] for code in slice_codes])]
        return cls(clock, counts, dict(zip(ids, rows, strict=True)), sorted(rows))
