"""`TwoClassTask`: the base of the tasks with one score per row. It reports one state or many groups alike."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, Mask, State
from streameval.core.table import SortKeys, Table
from streameval.errors import expect
from streameval.evaluators.grouped_table import GroupedTable
from streameval.evaluators.summary_task import SummaryTask
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Categorical, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries
from streameval.summaries.binary_rows import GroupedRows, Run, sort_rows
from streameval.summaries.bins import MAX_BYTES_PER_BIN
from streameval.summaries.grouped_state import SUMMARIZE_ALL, GroupCounts, GroupedState, MergeSource
from streameval.summaries.grouped_summary import GroupedSummary
from streameval.summaries.report_columns import ReportColumns

# A group with more rows than this is summarized. A smaller one is kept as its raw rows.
_MAX_RAW_ROWS = 4096
_MAX_RAW_ROWS_WITHOUT_BINS = 16


class TwoClassTask(SummaryTask):
    """A task of two-class rows, which can keep many slices or panes together in `GroupedState`s."""

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> GroupedRows:
        # With a pos_label, that label is class number 0 and the learned negative is 1.
        is_positive = truth == 0 if self.schema.learns_negative else truth
        return GroupedRows.of([sort_rows(is_positive, prediction, weights)])

    def is_positive(self, rows: Rows) -> Mask:
        """Return whether each row's true label is the positive one."""
        truth = rows.columns[TRUTH]
        if type(truth) is Categorical:
            return np.array([label in self.reader.known_labels for label in truth.values], bool)[truth.codes]
        return np.asarray(truth, bool)

    @abstractmethod
    def report_columns(self, state: GroupedState) -> ReportColumns:
        """Return the report of each group of a summarized state. A subclass may add `compute`'s options."""

    def report(self, state: Summaries, **options: Any) -> Report:
        return self.report_columns(GroupedState.of(state), **options).report()

    # Many groups

    @cached
    def _can_group(self) -> bool:
        """Whether many groups can share arrays. Exact scores cannot, since they may move to disk."""
        return all(isinstance(summary, GroupedSummary) for summary in self.empty)

    @cached
    def _empty_grouped_state(self) -> GroupedState:
        return GroupedState.of(self.empty).group_range(0, 0)

    @cached
    def _max_raw_rows(self) -> int:
        """The most raw rows of a group. It is at most the number of bins, so that memory stays bounded."""
        max_bins = self.empty.max_bytes // MAX_BYTES_PER_BIN
        return min(max_bins, _MAX_RAW_ROWS) if max_bins else _MAX_RAW_ROWS_WITHOUT_BINS

    @cached
    def max_entries_per_group(self) -> int:
        """An upper limit on a group's bins plus raw rows (`GroupedState.entries`), whatever it is given."""
        return self.empty.max_bytes // MAX_BYTES_PER_BIN + 2 * _MAX_RAW_ROWS_WITHOUT_BINS

    def table(self, sort_keys: SortKeys) -> Table:
        return GroupedTable(self, sort_keys) if self._can_group else super().table(sort_keys)

    def table_buffer_limit(self, state_bytes: int) -> int:
        if not self._can_group:
            return super().table_buffer_limit(state_bytes)
        # The cost of an update grows with the number of bins, and hardly with the number of groups.
        return max(TUNING.min_table_buffer_bytes, state_bytes // 4)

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

    def _merge_validated(self, states: Sequence[Summaries]) -> Summaries:
        if not self._can_group:
            return super()._merge_validated(states)
        return self.merge_all_groups([*map(GroupedState.of, states)])

    def group_rows(self, rows: Rows, group_of_row: Array, group_count: int) -> GroupedState:
        """Return validated rows as a state in which every group is kept as its raw rows."""

        def count_by_group(groups: Array) -> Array:
            return np.bincount(groups, minlength=group_count)

        skipped = np.zeros(group_count, np.intp)
        if MARKS in rows.columns:
            skipped = count_by_group(group_of_row[(rows.columns[MARKS] & SKIPPED) > 0])
        if (kept := rows.kept_mask()) is not None:
            group_of_row, rows = group_of_row[kept], rows[kept.nonzero()[0]]
        truth, scores, weights = rows.columns[TRUTH], rows.columns[PREDICTION], rows.columns.get(WEIGHTS)
        is_positive = self.is_positive(rows)
        labels: tuple[Label, ...] = ()
        learned = np.zeros(group_count, bool)
        if type(truth) is Categorical:
            labels = tuple(label for label in truth.used_values() if label not in self.reader.known_labels)
            learned[group_of_row[~is_positive]] = True
        if weights is None or (weights == 1).all():
            grouped = GroupedRows.from_rows(group_of_row, group_count, is_positive, Run(scores))
            row_counts, weighted = grouped.sizes, np.zeros(group_count, bool)
        else:
            row_counts = count_by_group(group_of_row)
            weighted = count_by_group(group_of_row[(weights != 0) & (weights != 1)]) > 0
            nonzero = weights.nonzero()[0]  # A row of weight 0 is counted, but not kept.
            run = Run(scores, weights).take(nonzero)
            grouped = GroupedRows.from_rows(group_of_row[nonzero], group_count, is_positive[nonzero], run)
        weight = grouped.negative.weights + grouped.positive.weights
        counts = GroupCounts(row_counts, skipped, weight, weighted, learned)
        return GroupedState(
            counts, labels, np.zeros(group_count, bool), self._empty_grouped_state.parts, grouped
        )

    def restore_groups(self, stored: State) -> GroupedState:
        """Return the state that `GroupedState.dump` stored, or raise `FormatError`."""
        state = self._empty_grouped_state.restored(stored)
        self._check_learned_labels(state.labels)
        expect(state.labels or not state.counts.learned.any(), "its labels do not fit its settings")
        return state
