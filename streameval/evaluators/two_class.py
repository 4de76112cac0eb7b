"""The task of the evaluators of binary rows. One state or a sheet of many is reported by the same code."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, Floats, Mask, State
from streameval.core.table import Table
from streameval.errors import expect
from streameval.evaluators.grouped_table import GroupedTable
from streameval.evaluators.summarized import Summarized
from streameval.inputs.rows import MARKS, PREDICTION, SKIPPED, TRUTH, WEIGHTS, Categorical, Rows
from streameval.report import Report
from streameval.summaries.base import Summaries
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.grouped_state import GroupedState, Piece, Tallies
from streameval.summaries.grouped_summary import GroupedSummary
from streameval.summaries.report_columns import ReportColumns
from streameval.summaries.sorted_rows import Run, sort_rows

_MOST_ROWS, _MOST_ROWS_WITHOUT_BINS = 4096, 16  # Of a cell that is kept as its rows.


class TwoClass(Summarized):
    def prepare(self, truth: Array, prediction: Array, weights: Floats | None) -> GroupedRows:
        return GroupedRows.of(
            [sort_rows(truth == 0 if self.schema.learns_negative else truth, prediction, weights)]
        )

    def is_positive(self, rows: Rows) -> Mask:
        """Return whether each row's true label is the positive one."""
        if type(truth := rows.columns[TRUTH]) is Categorical:
            return np.array([label in self.reader.known for label in truth.values], bool)[truth.codes]
        return np.asarray(truth, bool)

    @abstractmethod
    def columns(self, sheet: GroupedState) -> ReportColumns:
        """What `compute` gives for each cell, with the same options. All the cells are large."""

    def report(self, state: Summaries, **options: Any) -> Report:
        return self.columns(GroupedState.of(state), **options).report()

    @cached
    def _has_sheets(self) -> bool:
        """Exact scores may move to disk, so each cell keeps its own."""
        return all(isinstance(part, GroupedSummary) for part in self.empty)

    def table(self, in_order: Callable[[Iterable[Any]], list[Any]]) -> Table:
        return GroupedTable(self, in_order) if self._has_sheets else super().table(in_order)

    def max_buffer_bytes(self, held: int) -> int:
        """A fold's cost grows with the sheets' bins, and hardly with the number of cells."""
        return (
            max(TUNING.min_table_buffer_bytes, held // 4)
            if self._has_sheets
            else super().max_buffer_bytes(held)
        )

    @cached
    def _blank(self) -> GroupedState:
        return GroupedState.of(self.empty).part(0, 0)

    @cached
    def _most_rows(self) -> int:
        """No more than the bins would keep apart, so that memory stays fixed."""
        return min(self.empty.most_bytes // 32, _MOST_ROWS) or _MOST_ROWS_WITHOUT_BINS

    @cached
    def most_entries(self) -> int:
        """Those that a cell may keep, however many it is given."""
        return self.empty.most_bytes // 32 + 2 * _MOST_ROWS_WITHOUT_BINS

    def joined(self, pieces: Sequence[Piece], cells: int) -> GroupedState:
        return self._blank.joined(pieces, cells, self._most_rows)

    def as_one(self, sheets: Sequence[GroupedState]) -> Summaries:
        if not sheets:
            return self.empty
        with np.errstate(over="ignore"):
            self.require_light(np.concatenate([sheet.tallies.weight for sheet in sheets]).sum())
        return next(
            self._blank.joined([(own, np.zeros(len(own), np.intp)) for own in sheets], 1, -1).states()
        )

    def _merged_all(self, states: Sequence[Summaries]) -> Summaries:
        return (
            self.as_one([*map(GroupedState.of, states)]) if self._has_sheets else super()._merged_all(states)
        )

    def sheet_of(self, cell: Array, cells: int, rows: Rows) -> GroupedState:
        """The admitted rows of so many cells, as they are."""

        def tally(chosen: Array, weights: Floats | None = None) -> Array:
            return np.bincount(chosen, weights, cells)

        skipped = tally(cell[rows.columns[MARKS] & SKIPPED > 0] if MARKS in rows.columns else cell[:0])
        if (counted := rows.counted()) is not None:
            cell, rows = cell[counted], rows[counted.nonzero()[0]]
        truth, scores, weights = rows.columns[TRUTH], rows.columns[PREDICTION], rows.columns.get(WEIGHTS)
        labels, learned = (), np.zeros(cells, bool)
        if type(truth) is Categorical:
            labels = tuple(label for label in truth.used() if label not in self.reader.known)
            truth = np.array([label in self.reader.known for label in truth.values], bool)[truth.codes]
            learned[cell[~truth]] = True
        if weights is None or (weights == 1).all():
            grouped = GroupedRows.grouped(cell, cells, truth, Run(scores))
            count, weighted = grouped.sizes, np.zeros(cells, bool)
        else:
            count, kept = tally(cell), weights.nonzero()[0]
            weighted = tally(cell[(weights != 0) & (weights != 1)]) > 0
            grouped = GroupedRows.grouped(cell[kept], cells, truth[kept], Run(scores, weights).take(kept))
        weight = grouped.negative.weights + grouped.positive.weights
        tallies = Tallies(count, skipped, weight, weighted, learned)
        return GroupedState(tallies, labels, np.zeros(cells, bool), self._blank.parts, grouped)

    def restore_sheet(self, stored: State) -> GroupedState:
        sheet = self._blank.restored(stored)
        self.require_fitting(sheet.labels)
        expect(sheet.labels or not sheet.tallies.learned.any(), "its labels do not fit its settings")
        return sheet
