"""`GroupedTable`: the slices or panes of a `GroupedTask`, held in a few `GroupedState`s."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, State
from streameval.core.table import ComputeOptions, GroupKey, StateTable, Table, cached_result, positions_of
from streameval.errors import expect
from streameval.evaluators.summary_task import Constraints
from streameval.inputs.rows import ABSENT, Categorical, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries
from streameval.summaries.grouped_state import GroupedState, MergeSource
from streameval.summaries.report_columns import ReportColumns

if TYPE_CHECKING:
    from streameval.evaluators.grouped_task import GroupedTask

# In a state's memo, a function that returns its report, which is computed with those of its neighbours.
SHARED_REPORT = "shared_report"


@dataclass(frozen=True, eq=False)
class GroupedTable(Table):
    """A table that splits its groups, in the order of their keys, into *chunks* that fit the CPU's cache.

    Each chunk is one `GroupedState`. A change rebuilds only the chunks that it touches.
    """

    task: "GroupedTask"
    chunks: Sequence[GroupedState] = ()

    @cached
    def _chunk_starts(self) -> list[int]:
        """The position of each chunk's first group, and then the total number of groups."""
        return [0, *accumulate(map(len, self.chunks))]

    def _chunk_index(self, position: int) -> int:
        """Return the index of the chunk that holds the group at this position in the table."""
        return bisect_right(self._chunk_starts, position) - 1

    def _group_range(self, start: int, stop: int) -> list[GroupedState]:
        """Return the parts of the chunks that hold the groups from `start` up to `stop`."""
        if stop <= start:
            return []
        parts = []
        for index in range(self._chunk_index(start), self._chunk_index(stop - 1) + 1):
            offset, chunk = self._chunk_starts[index], self.chunks[index]
            parts.append(chunk.group_range(max(start - offset, 0), min(stop - offset, len(chunk))))
        return parts

    def _as_sources(self, positions: dict[GroupKey, int]) -> list[MergeSource]:
        """Return the chunks as sources of a merge into a table with these keys, which include all of ours."""
        if len(positions) == len(self.positions):
            targets = np.arange(len(positions))
        else:
            targets = np.fromiter(map(positions.__getitem__, self.positions), np.intp, len(self.positions))
        spans = zip(self.chunks, pairwise(self._chunk_starts), strict=True)
        return [MergeSource(chunk, targets[start:stop]) for chunk, (start, stop) in spans]

    def constraints(self, key: GroupKey) -> Constraints:
        if (position := self.positions.get(key)) is None:
            return Constraints((), 0.0)
        index = self._chunk_index(position)
        chunk, group = self.chunks[index], position - self._chunk_starts[index]
        labels = chunk.labels if chunk.counts.learned[group] else ()
        return Constraints(labels, float(chunk.counts.weight[group]))

    def states(self) -> Iterator[Summaries]:
        return (state for chunk in self.chunks for state in chunk.states())

    def merge_range(self, start: int, stop: int) -> Summaries:
        return self.task.merge_all_groups(self._group_range(start, stop))

    def regrouped(self, *moves: Callable[[GroupKey], GroupKey]) -> Self:
        new_keys = [[*map(move, self.positions)] for move in moves]
        positions = positions_of(self.sort_keys({key for keys in new_keys for key in keys}))
        sources = []
        for keys in new_keys:
            targets = np.array([positions[key] for key in keys], np.intp)
            for chunk, groups in self._as_sources(self.positions):
                sources.append(MergeSource(chunk, targets[groups]))
        chunks = [self.task.merge_groups(sources, len(positions))] if sources else []
        return replace(self, positions=positions, chunks=chunks)

    def without_first(self, count: int) -> Self:
        chunks = self._group_range(count, len(self.positions))
        return replace(self, positions=positions_of([*self.positions][count:]), chunks=chunks)

    def updated(
        self,
        columns: Sequence[Categorical],
        rows: Rows,
        constraints_of: Callable[[GroupKey], Constraints],
        may_spill: bool,
    ) -> Self:
        table = self
        # A huge batch is added about two buffers' worth at a time, to bound the peak memory.
        step = max(2 * self.task.table_buffer_limit(self.nbytes) // (rows.row_bytes + 2 * len(columns)), 1)
        for start in range(0, rows.size, step):
            batch = slice(start, start + step)
            table = table._add_rows([column[batch] for column in columns], rows[batch])
        return table

    def _add_rows(self, columns: Sequence[Categorical], rows: Rows) -> Self:
        """Add each row to the group that each column names for it."""
        used_codes = [{column.values[code]: code for code in column.used_codes()} for column in columns]
        positions = self.positions_with(key for keys in used_codes for key in keys if key is not ABSENT)
        sources = []
        for column, code_of in zip(columns, used_codes, strict=True):
            absent_code = code_of.pop(ABSENT, None)
            if not code_of:
                continue
            group_count = len(code_of)
            targets = np.fromiter(map(positions.__getitem__, code_of), np.intp, group_count)
            order = targets.argsort()  # The new rows' groups must be in the table's order.
            group_of_code = np.zeros(len(column.values), np.uint16 if group_count <= 1 << 16 else np.int32)
            group_of_code[np.array([*code_of.values()], np.intp)[order]] = np.arange(group_count)
            kept = slice(None) if absent_code is None else np.flatnonzero(column.codes != absent_code)
            state = self.task.group_rows(rows[kept], group_of_code.take(column.codes[kept]), group_count)
            sources.append(MergeSource(state, targets[order]))
        return self._merge_in(sources, positions)

    def merged(self, others: Sequence[Table], *, within_limits: bool) -> Table:
        grouped = [other for other in others if isinstance(other, GroupedTable)]
        if len(grouped) < len(others):
            separate = StateTable.of(self.task, self.sort_keys, dict(self.items()))
            return separate.merged(others, within_limits=within_limits)
        positions = self.positions_with(key for other in others for key in other.positions)
        sources = [source for other in grouped for source in other._as_sources(positions)]
        if sources:
            both = [*self._as_sources(positions), *sources]
            weights = np.concatenate([source.state.counts.weight for source in both])
            targets = np.concatenate([source.targets for source in both])
            self.task.check_merged_weight(np.bincount(targets, weights).max())
        return self._merge_in(sources, positions)

    def _merge_in(self, sources: Sequence[MergeSource], positions: dict[GroupKey, int]) -> Self:
        """Return a table with these keys, and the sources merged in. The targets of each source ascend."""
        if not sources:
            return self
        added_entries = np.zeros(len(positions), np.int64)
        for state, targets in sources:
            added_entries[targets] += state.entries
        first_targets = np.array([source.targets[0] for source in sources])
        last_targets = np.array([source.targets[-1] for source in sources])
        old_chunks = self._as_sources(positions)
        # A new key goes into the chunk before it.
        chunk_edges = [0, *(int(old.targets[0]) for old in old_chunks[1:]), len(positions)]
        chunks = []
        for index, (start, stop) in enumerate(pairwise(chunk_edges)):
            entries = added_entries[start:stop].copy()
            if not entries.any():
                chunks.append(self.chunks[index])
                continue
            old = old_chunks[index : index + 1]  # This is empty if the table is.
            for state, targets in old:
                entries[targets - start] += state.entries
            new_edges = start + _split_chunk(np.minimum(entries, self.task.max_entries_per_group))
            for first, end in pairwise(new_edges):
                overlapping = np.flatnonzero((first_targets < end) & (last_targets >= first)).tolist()
                inputs = _clip_sources([*old, *map(sources.__getitem__, overlapping)], first, end)
                chunks.append(self.task.merge_groups(inputs, int(end - first)))
        return replace(self, positions=positions, chunks=chunks)

    def results(self, compute: Callable[[Summaries], Report], options: ComputeOptions) -> list[Report]:
        if options is None:
            return [compute(state) for chunk in self.chunks for state in self._states_sharing_reports(chunk)]

        def report_columns(chunk: GroupedState) -> ReportColumns:
            return self.task.report_columns(chunk.summarized(), **options)

        reports = []
        for chunk in self.chunks:
            memo = chunk.memo if chunk.entries.mean() >= TUNING.min_entries_to_cache else {}
            reports += cached_result(memo, options, partial(report_columns, chunk)).reports()
        return reports

    def _states_sharing_reports(self, chunk: GroupedState) -> Iterator[Summaries]:
        """Yield each group's state. If a user's `compute` calls its parent's, all are reported at once."""
        summarized = chunk.summarized()
        reports = cache(lambda: self.task.report_columns(summarized).reports())
        for group, state in enumerate(summarized.states()):
            state.memo[SHARED_REPORT] = lambda group=group: reports()[group].copy()
            yield state
            state.memo.clear()  # The user may keep the state, which must not keep the whole chunk in memory.

    def dump(self, name: str, entries: Iterable[list[Any]]) -> State:
        # The stored format calls the chunks "sheets".
        return {name: list(entries), "sheets": [*map(self.task.dump_groups, self.chunks)]}

    def restored(self, keys: list[GroupKey], states: list[State], grouped_states: list[State]) -> Table:
        if grouped_states:
            positions, chunks = self.positions_with(keys), [*map(self.task.restore_groups, grouped_states)]
            expect(len(keys) == len(states) + sum(map(len, chunks)), "its groups are miscounted")
            expect(list(positions) == keys and not states, "its groups are out of order")
            return replace(self, positions=positions, chunks=chunks)
        separate = StateTable(self.task, self.sort_keys).restored(keys, states, grouped_states)
        if any(state.missing_summaries for state in separate.states()):  # A chunk cannot mark these by group.
            return separate
        alone = map(GroupedState.of, separate.states())
        sources = [MergeSource(state, np.array([position])) for position, state in enumerate(alone)]
        return self._merge_in(sources, separate.positions)

    @cached
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self.chunks)


def _split_chunk(entries: Array) -> Array:
    """Return the edges of a chunk's parts, given its groups' entries. It splits at twice the usual size."""
    before = entries.cumsum() - entries
    if before[-1] + entries[-1] < 2 * TUNING.grouped_state_entries:
        return np.array([0, len(entries)])
    _, starts = np.unique(before // TUNING.grouped_state_entries, return_index=True)
    return np.append(starts, len(entries))


def _clip_sources(sources: Iterable[MergeSource], first: int, end: int) -> list[MergeSource]:
    """Keep the groups whose targets lie from `first` up to `end`, and count those targets from `first`."""
    clipped = []
    for state, targets in sources:
        start, stop = targets.searchsorted([first, end]).tolist()
        if stop > start:
            clipped.append(MergeSource(state.group_range(start, stop), targets[start:stop] - first))
    return clipped
