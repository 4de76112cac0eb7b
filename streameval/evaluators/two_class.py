"""`TwoClassTask`: the base of the tasks with one score per row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Label, Mask, State
from streameval.evaluators.grouped_task import MAX_RAW_ROWS_WITHOUT_BINS, GroupedTask
from streameval.inputs.rows import PREDICTION, TRUTH, WEIGHTS, Categorical, Rows
from streameval.summaries.base import Summaries
from streameval.summaries.binary_rows import GroupedRows, Run, sort_rows
from streameval.summaries.bins import MAX_BYTES_PER_BIN
from streameval.summaries.grouped_state import GroupedState, GroupLayout


class TwoClassTask(GroupedTask):
    """A task of two-class rows. It keeps raw rows as `GroupedRows`, which need no column of labels."""

    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> GroupedRows:
        # With a pos_label, that label is class number 0 and the learned negative is 1.
        is_positive = truth == 0 if self.schema.learns_negative else truth
        return GroupedRows.of([sort_rows(is_positive, prediction, weights)])

    def prepare_groups(self, rows: GroupedRows) -> GroupedRows:
        rows.negative.sort()
        rows.positive.sort()
        return rows

    def is_positive(self, rows: Rows) -> Mask:
        """Return whether each row's true label is the positive one."""
        truth = rows.columns[TRUTH]
        if type(truth) is Categorical:
            return np.array([label in self.reader.known_labels for label in truth.values], bool)[truth.codes]
        return np.asarray(truth, bool)

    @property
    def _layout(self) -> GroupLayout:
        return GroupLayout(lambda rows: [self.prepare_groups(rows)])

    @property
    def _no_raw_rows(self) -> GroupedRows:
        return GroupedRows.empty(0)

    @cached
    def max_entries_per_group(self) -> int:
        return self.empty.max_bytes // MAX_BYTES_PER_BIN + 2 * MAX_RAW_ROWS_WITHOUT_BINS

    def _learned_labels(
        self, rows: Rows, group_of_row: Array, group_count: int
    ) -> tuple[tuple[Label, ...], Mask]:
        truth, learned = rows.columns[TRUTH], np.zeros(group_count, bool)
        if type(truth) is not Categorical:
            return (), learned
        learned[group_of_row[~self.is_positive(rows)]] = True
        return tuple(label for label in truth.used_values() if label not in self.reader.known_labels), learned

    def _raw_rows(self, rows: Rows, group_of_row: Array, group_count: int) -> GroupedRows:
        run = Run(rows.columns[PREDICTION], rows.columns.get(WEIGHTS))
        return GroupedRows.from_rows(group_of_row, group_count, self.is_positive(rows), run)

    def dump_groups(self, state: GroupedState) -> State:
        parts = state.parts if state.large.any() else ()
        return state.dump() | {part.name: part.dump_groups() for part in parts}

    def _with_stored_parts(self, state: GroupedState, stored: State) -> GroupedState:
        if not (large_count := int(np.count_nonzero(state.large))):
            return state
        parts = tuple(part.restored_groups(stored[part.name], large_count) for part in state.parts)
        for part in parts:
            part.check(state.counts.weight[state.large])
        return replace(state, parts=parts)

    def _merge_validated(self, states: Sequence[Summaries]) -> Summaries:
        if not self.can_group:
            return super()._merge_validated(states)
        return self.merge_all_groups([*map(GroupedState.of, states)])
