"""`GroupedState`: the states of many groups of rows, such as slices, in a few arrays."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, Mask, State
from streameval.errors import expect
from streameval.formulas.ragged import prefix_sums, scatter_reduce
from streameval.summaries.base import Summaries, Summary, expect_weights, restored_labels
from streameval.summaries.binary_rows import GroupedRows
from streameval.summaries.grouped_summary import GroupedSummary, PreparedRows, expect_groups

S = TypeVar("S", bound=Summary)
RawRows: TypeAlias = Any  # `GroupedRows` for two classes, or else `RowsByGroup`, with the same methods.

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


class GroupLayout(NamedTuple):
    """What a `GroupedState` needs to know of its task."""

    # Turns raw rows, which it may change in place, into one or more batches for the summaries.
    prepare: Callable[[RawRows], Iterable[PreparedRows]] = lambda rows: [rows]
    scores_per_row: int = 1  # The number of bins that one row can add.
    class_count: int = 0  # The number of classes for which a report of each group needs an array.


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
    rows: RawRows  # This has every group, with the large ones empty. It is not sorted by score.
    layout: GroupLayout = field(default_factory=GroupLayout)
    missing_summaries: frozenset[str] = frozenset()  # As in `Summaries`. Such a state is never merged.
    memo: dict[str, Any] = field(default_factory=dict)  # A cache for the results that were read from it.

    @classmethod
    def of(cls, state: Summaries) -> "GroupedState":
        """Return the state as one large group. It can be merged or split only if its parts are grouped."""
        parts = cast("tuple[GroupedSummary, ...]", state.parts)
        counts, missing = GroupCounts.of(state), state.missing_summaries
        return cls(counts, state.labels, np.ones(1, bool), parts, _NO_ROWS, missing_summaries=missing)

    def __len__(self) -> int:
        return len(self.large)

    def __getitem__(self, kind: type[S]) -> S:
        return next(part for part in self.parts if isinstance(part, kind))

    def __contains__(self, kind: type[Summary]) -> bool:
        return any(isinstance(part, kind) for part in self.parts)

    @property
    def entries(self) -> Array:
        """A measure of the work that each group takes: its raw rows or its bins, plus a fixed cost."""
        entries: Array = self.rows.sizes * self.layout.scores_per_row
        entries += _ENTRIES_PER_GROUP + self.layout.class_count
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
            layout=self.layout,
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
        raw = [(state.rows, targets) for state, targets in sources if state.rows.size]
        rows = type(self.rows).merge_groups(raw, group_count)

        large = rows.sizes > max_raw_rows
        summarized = [(state.parts, targets[state.large]) for state, targets in sources if state.large.any()]
        for _, targets in summarized:
            large[targets] = True
        large_count = int(np.count_nonzero(large))
        if not large_count:
            return GroupedState(counts, labels, large, self.parts, rows, self.layout)

        rows_of_large, rows = rows.extract(large)
        index_among_large = prefix_sums(large)
        summarized = [(parts, index_among_large[targets]) for parts, targets in summarized]
        for batch in self.layout.prepare(rows_of_large) if rows_of_large.size else [None]:
            merged = tuple(
                part.merge_groups([(parts[index], to) for parts, to in summarized], large_count, batch)
                for index, part in enumerate(self.parts)
            )
            summarized = [(merged, np.arange(large_count))]
        return GroupedState(counts, labels, large, merged, rows, self.layout)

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

    def large_states(self) -> Iterator[Summaries]:
        """Yield a separate state for each large group."""
        for group in self.large.nonzero()[0].tolist():
            yield from self.group_range(group, group + 1).states()

    def dump(self) -> State:
        """Return the stored form of the counts and the raw rows. The task adds that of the summaries."""
        return {"labels": list(self.labels), **self.counts._asdict(), "large": self.large, **self.rows.dump()}

    def restored(self, stored: State) -> "GroupedState":
        """Return this state, which has no groups, with what `dump` gave, or raise `FormatError`."""
        large = stored["large"]
        for name, like in (self.counts._asdict() | {"large": self.large}).items():
            expect_groups(stored[name], like, max(len(large), 1), "its counts are malformed")
        labels = restored_labels(stored["labels"])
        counts = GroupCounts._make(stored[name] for name in GroupCounts._fields)
        rows = type(self.rows).restored(stored, len(large))
        in_range = (np.minimum(counts.counted, counts.skipped) >= 0) & (counts.weight < math.inf)
        in_range &= (counts.counted > 0) | (counts.weight == 0)
        expect(in_range.all(), "its counts are out of range")
        expect_weights("rows", np.where(large, 0, counts.weight), rows.group_weights)
        return GroupedState(counts, labels, large, self.parts, rows, self.layout)

    @property
    def nbytes(self) -> int:
        raw_bytes: int = self.rows.nbytes
        return _BYTES_PER_GROUP * len(self) + raw_bytes + sum(part.nbytes for part in self.parts)


def _in_batches(sources: Sequence[MergeSource]) -> Iterator[Sequence[MergeSource]]:
    """Split the sources of a merge into batches of limited size, to bound its peak memory."""
    start = entries = 0
    if len(sources) > 2:
        for stop, (state, _) in enumerate(sources[:-1], 1):
            entries += state.rows.size * state.layout.scores_per_row
            entries += sum(part.bin_count for part in state.parts)
            if entries > TUNING.max_merge_entries:
                yield sources[start:stop]
                start, entries = stop, 0
    yield sources[start:]
