"""The table of a task whose summaries hold many cells: sheets of neighbouring keys, which fit the cache."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streameval._cached import cached
from streameval._tuning import TUNING
from streameval._types import Array, State
from streameval.core.table import Options, Table, numbered, remembered
from streameval.errors import expect
from streameval.evaluators.summarized import Constraints
from streameval.inputs.rows import ABSENT, Categorical, Rows
from streameval.summaries.base import Summaries
from streameval.summaries.grouped_state import GroupedState, Piece
from streameval.summaries.report_columns import ReportColumns

if TYPE_CHECKING:
    from streameval.evaluators.two_class import TwoClass


@dataclass(frozen=True, eq=False)
class GroupedTable(Table):
    """A change builds anew only the sheets that it touches."""

    task: "TwoClass"
    sheets: Sequence[GroupedState] = ()

    @cached
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.sheets))]

    def constraints(self, key: Any) -> Constraints:
        if (number := self.numbers.get(key)) is None:
            return Constraints((), 0.0)
        at = bisect_right(self._starts, number) - 1
        sheet, cell = self.sheets[at], number - self._starts[at]
        return Constraints(
            sheet.labels if sheet.tallies.learned[cell] else (), float(sheet.tallies.weight[cell])
        )

    def states(self) -> Iterator[Summaries]:
        return (state for sheet in self.sheets for state in sheet.states())

    def _between(self, start: int, stop: int) -> Iterator[GroupedState]:
        for at in range(
            bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1) * (stop > start)
        ):
            first, sheet = self._starts[at], self.sheets[at]
            yield sheet.part(max(start - first, 0), min(stop - first, len(sheet)))

    def merge_of(self, start: int, stop: int) -> Summaries:
        return self.task.as_one([*self._between(start, stop)])

    def regrouped(self, *moves: Callable[[Any], Any]) -> Self:
        moved = [[*map(move, self.numbers)] for move in moves]
        numbers = numbered(self.in_order({key for keys in moved for key in keys}))
        places = [np.array([numbers[key] for key in keys], np.intp) for keys in moved]
        pieces = [(sheet, own[cells]) for own in places for sheet, cells in self._pieces(self.numbers)]
        return replace(
            self, numbers=numbers, sheets=[self.task.joined(pieces, len(numbers))] if pieces else ()
        )

    def without_first(self, count: int) -> Self:
        sheets = [*self._between(count, len(self.numbers))]
        return replace(self, numbers=numbered([*self.numbers][count:]), sheets=sheets)

    def updated(
        self,
        columns: Sequence[Categorical],
        rows: Rows,
        constraints_of: Callable[[Any], Any],
        may_spill: bool,
    ) -> Self:
        table = self
        step = max(2 * self.task.max_buffer_bytes(self.nbytes) // (rows.row_bytes + 2 * len(columns)), 1)
        for start in range(0, rows.size, step):
            part = slice(start, start + step)
            table = table._folded([own[part] for own in columns], rows[part])
        return table

    def _folded(self, columns: Sequence[Categorical], rows: Rows) -> Self:
        used = [{own.values[code]: code for code in own.used_codes()} for own in columns]
        numbers = self.numbers_with(key for keys in used for key in keys if key is not ABSENT)
        pieces = []
        for column, codes in zip(columns, used, strict=True):
            absent = codes.pop(ABSENT, None)
            targets = np.fromiter(map(numbers.__getitem__, codes), np.intp, len(codes))
            cell_of = np.zeros(len(column.values), np.uint16 if len(codes) <= 1 << 16 else np.int32)
            cell_of[np.array([*codes.values()], np.intp)[order := targets.argsort()]] = np.arange(len(codes))
            kept = slice(None) if absent is None else np.flatnonzero(column.codes != absent)
            if codes:
                pieces.append(
                    (
                        self.task.sheet_of(cell_of.take(column.codes[kept]), len(codes), rows[kept]),
                        targets[order],
                    )
                )
        return self._with(numbers, pieces)

    def merged(self, others: Sequence[Self], *, within_limits: bool) -> Self:
        numbers = self.numbers_with(key for other in others for key in other.numbers)
        pieces = [piece for other in others for piece in other._pieces(numbers)]
        if pieces:
            every = [*self._pieces(numbers), *pieces]
            weights = np.concatenate([sheet.tallies.weight for sheet, _ in every])
            self.task.require_light(np.bincount(np.concatenate([own for _, own in every]), weights).max())
        return self._with(numbers, pieces)

    def _pieces(self, numbers: dict[Any, int]) -> list[Piece]:
        """Its sheets, with the places of their cells among these keys, which include its own."""
        if len(numbers) == len(self.numbers):
            targets = np.arange(len(numbers))
        else:
            targets = np.fromiter(map(numbers.__getitem__, self.numbers), np.intp, len(self.numbers))
        return [
            (own, targets[slice(*ends)])
            for own, ends in zip(self.sheets, pairwise(self._starts), strict=True)
        ]

    def _with(self, numbers: dict[Any, int], new: Sequence[Piece]) -> Self:
        if not new:
            return self
        ours, added = self._pieces(numbers), np.zeros(len(numbers), np.int64)
        for sheet, targets in new:
            added[targets] += sheet.entries
        firsts, lasts = (np.array([targets[end] for _, targets in new]) for end in (0, -1))
        sheets = []
        # A new key goes to the sheet before it.
        for at, (start, stop) in enumerate(
            pairwise([0, *(int(own[0]) for _, own in ours[1:]), len(numbers)])
        ):
            if not (entries := added[start:stop].copy()).any():
                sheets.append(self.sheets[at])
                continue
            for sheet, targets in (old := ours[at : at + 1]):
                entries[targets - start] += sheet.entries
            for first, end in pairwise(start + _sheet_edges(np.minimum(entries, self.task.most_entries))):
                near = [
                    *old,
                    *(new[own] for own in np.flatnonzero((firsts < end) & (lasts >= first)).tolist()),
                ]
                sheets.append(self.task.joined([*_within(near, first, end)], int(end - first)))
        return replace(self, numbers=numbers, sheets=sheets)

    def results(self, compute: Callable[[Any], Any], options: Options) -> list[Any]:
        if options is None:
            return [*map(compute, self.states())]

        def columns(sheet: GroupedState) -> ReportColumns:
            return self.task.columns(sheet.summarized(), **options)

        reports = []
        for sheet in self.sheets:
            memo = sheet.memo if sheet.entries.mean() >= TUNING.min_entries_to_cache else {}
            reports += remembered(memo, options, partial(columns, sheet)).reports()
        return reports

    def dump(self, name: str, entries: Iterable[list[Any]]) -> State:
        return {name: list(entries), "sheets": [sheet.dump() for sheet in self.sheets]}

    def restored(self, keys: list[Any], states: list[State], sheets: list[State]) -> Self:
        numbers, found = self.numbers_with(keys), [*map(self.task.restore_sheet, sheets)]
        expect(len(keys) == len(states) + sum(map(len, found)), "its cells are miscounted")
        if found:
            expect(list(numbers) == keys and not states, "its cells are out of order")
            return replace(self, numbers=numbers, sheets=found)
        pairs = zip(map(self.task.restore, states), keys, strict=True)
        return self._with(
            numbers, [(GroupedState.of(state), np.array([numbers[key]])) for state, key in pairs]
        )

    @cached
    def nbytes(self) -> int:
        return sum(sheet.nbytes for sheet in self.sheets)


def _sheet_edges(entries: Array) -> Array:
    """One sheet, until it is twice the usual size."""
    before = entries.cumsum() - entries
    if before[-1] + entries[-1] < 2 * TUNING.grouped_state_entries:
        return np.array([0, len(entries)])
    return np.append(np.unique(before // TUNING.grouped_state_entries, return_index=True)[1], len(entries))


def _within(pieces: Iterable[Piece], first: int, end: int) -> Iterator[Piece]:
    for sheet, targets in pieces:
        start, stop = targets.searchsorted([first, end]).tolist()
        if stop > start:
            yield sheet.part(start, stop), targets[start:stop] - first
