"""`GroupedTask`: the base of the tasks that keep and report many slices or panes in one set of arrays."""

import sys
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, Mask, State
from streameval.core.table import SortKeys, Table
from streameval.errors import expect
from streameval.evaluators.grouped_table import SHARED_REPORT, GroupedTable
from streameval.evaluators.summary_task import SummaryTask
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries
from streameval.summaries.bins import MAX_BYTES_PER_BIN
from streameval.summaries.grouped_state import (
    SUMMARIZE_ALL,
    GroupCounts,
    GroupedState,
    GroupLayout,
    MergeSource,
    RawRows,
)
from streameval.summaries.grouped_summary import GroupedSummary, PreparedRows
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.rows_by_group import RowsByGroup

# A group with more rows than this is summarized. A smaller one is kept as its raw rows.
_MAX_RAW_ROWS = 4096
# Scores with few distinct values need few bins, so the raw rows of many classes could be far larger.
_MAX_RAW_SCORES = 8 * _MAX_RAW_ROWS
MAX_RAW_ROWS_WITHOUT_BINS = 16


class GroupedTask(SummaryTask):
    """A task whose summaries are `GroupedSummary`s, so that one NumPy call serves many groups.

    A subclass defines `prepare_groups`, `report_columns` and `_could_have_read`. An ordinary state is the
    case of one group.
    """

    @abstractmethod
    def prepare_groups(self, rows: RawRows) -> PreparedRows:
        """Return the rows of some groups in the form that the summaries take."""

    @abstractmethod
    def report_columns(self, state: GroupedState) -> ReportColumns:
        """Return the report of each group of a summarized state. A subclass may add `compute`'s options."""

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> PreparedRows:
        return self.prepare_groups(RowsByGroup.of_one_group(truth, prediction, weights))

    def report(self, state: Summaries, **options: Any) -> Report:
        if SHARED_REPORT in state.memo and all(option is None for option in options.values()):
            report: Report = state.memo[SHARED_REPORT]()
            return report
        return self.report_columns(GroupedState.of(state), **options).report()

    # The sizes of groups

    @cached
    def can_group(self) -> bool:
        """Whether many groups can share arrays. Exact scores cannot, since they may move to disk."""
        return all(isinstance(summary, GroupedSummary) for summary in self.empty)

    @property
    def _layout(self) -> GroupLayout:
        return GroupLayout(self._prepare_in_batches)

    @cached
    def _empty_grouped_state(self) -> GroupedState:
        no_groups = GroupedState.of(self.empty).group_range(0, 0)
        return replace(no_groups, rows=self._no_raw_rows, layout=self._layout)

    @property
    def _no_raw_rows(self) -> RawRows:
        return RowsByGroup.empty(0)

    @cached
    def _max_raw_rows(self) -> int:
        """The most raw rows of a group. It is at most the number of bins, so that memory stays bounded."""
        scores_per_row = self._layout.scores_per_row
        max_bins = self.empty.max_bytes // MAX_BYTES_PER_BIN // scores_per_row
        return min(max_bins or MAX_RAW_ROWS_WITHOUT_BINS, _MAX_RAW_ROWS, _MAX_RAW_SCORES // scores_per_row)

    @cached
    def max_entries_per_group(self) -> int:
        """The most bins plus raw rows (`GroupedState.entries`) of a group. By default no limit is known."""
        return sys.maxsize

    def table(self, sort_keys: SortKeys) -> Table:
        return GroupedTable(self, sort_keys) if self.can_group else super().table(sort_keys)

    def table_buffer_limit(self, state_bytes: int) -> int:
        if not self.can_group:
            return super().table_buffer_limit(state_bytes)
        # The cost of an update grows with the number of bins, and hardly with the number of groups.
        return max(TUNING.min_table_buffer_bytes, state_bytes // 4)

    # Adding rows to groups

    def group_rows(self, rows: Rows, group_of_row: Array, group_count: int) -> GroupedState:
        """Return validated rows as a state in which every group is kept as its raw rows."""

        def count_by_group(groups: Array) -> Array:
            return np.bincount(groups, minlength=group_count)

        skipped = np.zeros(group_count, np.intp)
        if MARKS in rows.columns:
            skipped = count_by_group(group_of_row[(rows.columns[MARKS] & SKIPPED) > 0])
        if (kept := rows.kept_mask()) is not None:
            group_of_row, rows = group_of_row[kept], rows[kept.nonzero()[0]]
        labels, learned = self._learned_labels(rows, group_of_row, group_count)
        weights = rows.columns.get(WEIGHTS)
        if weights is None or (weights == 1).all():
            raw_rows = self._raw_rows(rows.without([WEIGHTS]), group_of_row, group_count)
            row_counts, weighted = raw_rows.sizes, np.zeros(group_count, bool)
        else:
            row_counts = count_by_group(group_of_row)
            weighted = count_by_group(group_of_row[(weights != 0) & (weights != 1)]) > 0
            nonzero = weights.nonzero()[0]  # A row of weight 0 is counted, but not kept.
            raw_rows = self._raw_rows(rows[nonzero], group_of_row[nonzero], group_count)
        counts = GroupCounts(row_counts, skipped, raw_rows.group_weights, weighted, learned)
        empty = self._empty_grouped_state
        return GroupedState(counts, labels, np.zeros(group_count, bool), empty.parts, raw_rows, empty.layout)

    def _learned_labels(
        self, rows: Rows, group_of_row: Array, group_count: int
    ) -> tuple[tuple[Label, ...], Mask]:
        """Return the negative label if it is learned from these rows, and whether each group has it."""
        return (), np.zeros(group_count, bool)

    def _raw_rows(self, rows: Rows, group_of_row: Array, group_count: int) -> RawRows:
        """Return a copy of the rows in the order of their groups."""
        _, truth = self._encode_labels(self.empty, rows.columns[TRUTH])
        _, prediction = self._encode_labels(self.empty, rows.columns[PREDICTION])
        ungrouped = RowsByGroup.of_one_group(truth, prediction, rows.columns.get(WEIGHTS))
        return ungrouped.grouped_by(group_of_row, group_count)

    def _prepare_in_batches(self, rows: RowsByGroup) -> Iterable[PreparedRows]:
        """Prepare a buffer's worth of rows at a time, since prepared rows can be many times as large."""
        max_bytes = max(self.buffer_limit(self.empty, self.constraints(self.empty)), TUNING.buffer_bytes)
        row_bytes = rows.truth[:1].nbytes + rows.prediction[:1].nbytes
        return map(self.prepare_groups, rows.batches(max(max_bytes // row_bytes, 1)))

    # Merging and storing groups

    def merge_groups(self, sources: Sequence[MergeSource], group_count: int) -> GroupedState:
        """Merge each group of each source into the group that the source assigns it to."""
        return self._empty_grouped_state.merge_groups(sources, group_count, self._max_raw_rows)

    def merge_all_groups(self, states: Sequence[GroupedState]) -> Summaries:
        """Merge every group of these states into one ordinary state."""
        if not states:
            return self.empty
        with np.errstate(over="ignore"):
            self.check_merged_weight(np.concatenate([state.counts.weight for state in states]).sum())
        sources = [MergeSource(state, np.zeros(len(state), np.intp)) for state in states]
        return next(self._empty_grouped_state.merge_groups(sources, 1, SUMMARIZE_ALL).states())

    def dump_groups(self, state: GroupedState) -> State:
        """Return the stored form of some groups. Raw rows stay raw, so saving changes no later result."""
        return state.dump() | {"states": [*map(self.dump, state.large_states())]}

    def restore_groups(self, stored: State) -> GroupedState:
        """Return the state that `dump_groups` stored, or raise `FormatError`."""
        state = self._empty_grouped_state.restored(stored)
        self._check_learned_labels(state.labels)
        expect(state.labels or not state.counts.learned.any(), "its labels do not fit its settings")
        return self._with_stored_parts(state, stored)

    def _with_stored_parts(self, state: GroupedState, stored: State) -> GroupedState:
        """Check a restored state's raw rows, and return it with the summaries of its large groups."""
        expect(not state.rows.size or self._could_have_read(state.rows), "its rows do not fit its settings")
        states = [*map(self.restore, stored["states"])]
        weights = [large.weight for large in states if not large.missing_summaries]
        expect(weights == state.counts.weight[state.large].tolist(), "its groups are miscounted")
        expect(len(weights) == len(states), "a group lacks a summary")
        sources = [MergeSource(GroupedState.of(large), np.array([at])) for at, large in enumerate(states)]
        return replace(state, parts=self.merge_groups(sources, len(states)).parts) if states else state

    def _could_have_read(self, rows: RowsByGroup) -> bool:
        """Return whether stored raw rows, at least one, have the types, shapes and ranges of valid rows."""
        raise NotImplementedError
