"""`GroupedState`: the states of many groups of two-class rows, such as slices, in a few arrays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, Mask, State
from streameval.errors import expect
from streameval.formulas.ragged import prefix_sums, scatter_reduce
from streameval.summaries.base import Summaries, Summary, expect_weights, restored_labels
from streameval.summaries.binary_rows import GroupedRows
from streameval.summaries.grouped_summary import GroupedSummary, expect_groups

S = TypeVar("S", bound=Summary)

SUMMARIZE_ALL = -1  # As `max_raw_rows`, this makes even an empty group large.
_ENTRIES_PER_GROUP = 16  # A group's fixed cost, in rows or bins.
_BYTES_PER_GROUP = 47  # The size of a group's counts and edges.
_NO_ROWS = GroupedRows.empty(1)


class GroupCounts(NamedTuple):
    """The row counts that `Summaries` keeps, with an entry for each group. The field names are stored."""

    counted: Array  # This is `Summaries.count`, a name that tuples already use.
    skipped: Array
    weight: Floats
    weighted: Mask
    learned: Mask  # Whether the group has had a row with the negative label in `GroupedState.labels`.

    @classmethod
    def of(cls, state: Summaries) -> "GroupCounts":
        return cls(
            counted=np.array([state.count], np.int64),
            skipped=np.array([state.skipped], np.int64),
            weight=np.array([state.weight], np.float64),
            weighted=np.array([state.weighted], bool),
            learned=np.array([bool(state.labels)]),
        )


class MergeSource(NamedTuple):
    """One input of a merge: a state, and the group of the result that each of its groups goes into."""

    state: "GroupedState"
    targets: Array


@dataclass(frozen=True, eq=False)
class GroupedState:
    """The equivalent of one `Summaries` for each of many groups. Index it by a summary's class.

    A small group is kept as its raw rows, which is cheaper than summarizing them. A large group has no raw
    rows, and is in the summaries instead.
    """

    counts: GroupCounts
    labels: tuple[Label, ...]  # The labels that were learned from the rows, not given in the settings.
    large: Mask  # Whether each group is in `parts` rather than in `rows`.
    parts: tuple[GroupedSummary, ...]  # These hold only the large groups.
    rows: GroupedRows  # This has every group, with the large ones empty. It is not sorted.
    memo: dict[str, Any] = field(default_factory=dict)  # A cache for the results that were read from it.

    @classmethod
    def of(cls, state: Summaries) -> "GroupedState":
        """Return the state as one large group. It can be merged or split only if its parts are grouped."""
        parts = cast("tuple[GroupedSummary, ...]", state.parts)
        return cls(GroupCounts.of(state), state.labels, np.ones(1, bool), parts, _NO_ROWS)

    def __len__(self) -> int:
        return len(self.large)

    def __getitem__(self, kind: type[S]) -> S:
        return next(part for part in self.parts if isinstance(part, kind))

    @property
    def entries(self) -> Array:
        """A measure of the work that each group takes: its raw rows or its bins, plus a fixed cost."""
        entries = self.rows.sizes + _ENTRIES_PER_GROUP
        for part in self.parts:
            entries[self.large] += part.bins_per_group
        return entries

    def group_range(self, start: int, stop: int) -> "GroupedState":
        """Return the state of only the groups from `start` up to `stop`."""
        if stop - start == len(self):
            return self
        large_start, large_stop = (int(np.count_nonzero(self.large[:end])) for end in (start, stop))
        return GroupedState(
            counts=GroupCounts._make(column[start:stop] for column in self.counts),
            labels=self.labels,
            large=self.large[start:stop],
            parts=tuple(part.group_range(large_start, large_stop) for part in self.parts),
            rows=self.rows.group_range(start, stop),
        )

    def merge_groups(
        self, sources: Sequence[MergeSource], group_count: int, max_raw_rows: int
    ) -> "GroupedState":
        """Merge the sources into `group_count` groups, and summarize any with more than `max_raw_rows` rows.

        Call this on a state with no groups, which supplies only the settings of the summaries.
        """
        so_far: list[MergeSource] = []
        for batch in _in_batches(sources):
            merged = self._merge_batch([*so_far, *batch], group_count, max_raw_rows)
            so_far = [MergeSource(merged, np.arange(group_count))]
        return merged

    def _merge_batch(
        self, sources: Sequence[MergeSource], group_count: int, max_raw_rows: int
    ) -> "GroupedState":
        """Merge the sources in one step, and summarize each group that has over `max_raw_rows` raw rows."""
        all_targets = np.concatenate([source.targets for source in sources])
        totals = []
        for column in map(np.concatenate, zip(*(state.counts for state, _ in sources), strict=True)):
            operation = np.bitwise_or if column.dtype == bool else np.add
            totals.append(scatter_reduce(operation, column, all_targets, group_count))
        counts = GroupCounts._make(totals)
        learned_labels = (state.labels for state, _ in sources if state.labels and state.counts.learned.any())
        labels = next(learned_labels, ())
        rows = GroupedRows.merge_groups([(state.rows, targets) for state, targets in sources], group_count)

        large = rows.sizes > max_raw_rows
        summarized = [(state.parts, targets[state.large]) for state, targets in sources if state.large.any()]
        for _, targets in summarized:
            large[targets] = True
        large_count = int(np.count_nonzero(large))
        if not large_count:
            return GroupedState(counts, labels, large, self.parts, rows)

        rows_of_large, rows = rows.extract(large)
        new_rows = rows_of_large if rows_of_large.size else None
        if new_rows is not None:
            new_rows.negative.sort()
            new_rows.positive.sort()
        index_among_large = prefix_sums(large)
        merged_parts = []
        for index, part in enumerate(self.parts):
            part_sources = [(parts[index], index_among_large[targets]) for parts, targets in summarized]
            merged_parts.append(part.merge_groups(part_sources, large_count, new_rows))
        return GroupedState(counts, labels, large, tuple(merged_parts), rows)

    def summarized(self) -> "GroupedState":
        """Return the same content with every group in the summaries, as a report needs."""
        if self.large.all():
            return self
        return self._merge_batch([MergeSource(self, np.arange(len(self)))], len(self), SUMMARIZE_ALL)

    def states(self) -> Iterator[Summaries]:
        """Yield a separate state for each group."""
        all_parts = self.summarized().parts
        by_group = zip(*(column.tolist() for column in self.counts), strict=True)
        for group, (count, skipped, weight, weighted, learned) in enumerate(by_group):
            parts = tuple(part.group_range(group, group + 1) for part in all_parts)
            yield Summaries(parts, count, skipped, weight, weighted, self.labels if learned else ())

    def dump(self) -> State:
        parts = {part.name: part.dump_groups() for part in self.parts} if self.large.any() else {}
        counts = self.counts._asdict()
        return {"labels": list(self.labels), **counts, "large": self.large, **self.rows.dump(), **parts}

    def restored(self, stored: State) -> "GroupedState":
        """Return this state, which has no groups, filled from what `dump` gave, or raise `FormatError`."""
        large = stored["large"]
        for name, like in (self.counts._asdict() | {"large": self.large}).items():
            expect_groups(stored[name], like, max(len(large), 1), "its counts are malformed")
        labels = restored_labels(stored["labels"])
        counts = GroupCounts._make(stored[name] for name in GroupCounts._fields)
        rows = GroupedRows.restored(stored, len(large))
        in_range = (np.minimum(counts.counted, counts.skipped) >= 0) & (counts.weight < math.inf)
        in_range &= (counts.counted > 0) | (counts.weight == 0)
        expect(in_range.all(), "its counts are out of range")
        raw_weights = np.column_stack([grouped.weights for grouped in rows])
        expect_weights("rows", np.where(large, 0, counts.weight), raw_weights)
        parts = list(self.parts)
        if large_count := int(np.count_nonzero(large)):
            for index, part in enumerate(self.parts):
                parts[index] = part.restored_groups(stored[part.name], large_count)
                parts[index].check(counts.weight[large])
        return GroupedState(counts, labels, large, tuple(parts), rows)

    @property
    def nbytes(self) -> int:
        raw_rows = sum(array.nbytes for grouped in self.rows for array in grouped.run if array is not None)
        return _BYTES_PER_GROUP * len(self) + raw_rows + sum(part.nbytes for part in self.parts)


def _in_batches(sources: Sequence[MergeSource]) -> Iterator[Sequence[MergeSource]]:
    """Split the sources of a merge into batches of limited size, to bound its peak memory."""
    start = entries = 0
    if len(sources) > 2:
        for stop, (state, _) in enumerate(sources[:-1], 1):
            entries += state.rows.size + sum(part.bin_count for part in state.parts)
            if entries > TUNING.max_merge_entries:
                yield sources[start:stop]
                start, entries = stop, 0
    yield sources[start:]
