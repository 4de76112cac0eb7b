"""The states of many cells of binary rows, in a few arrays. A cell of few rows is just those rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, Label, Mask, State
from streameval.errors import expect
from streameval.formulas.ragged import combined, totals_before
from streameval.summaries.base import Summaries, Summary, expect_weights
from streameval.summaries.grouped_rows import GroupedRows
from streameval.summaries.grouped_summary import expect_cells

S = TypeVar("S", bound=Summary)
Piece: TypeAlias = tuple[
    "GroupedState", Array
]  # With a target for each of its cells, as `GroupedSummary.joined` takes.

_CELL_ENTRIES = 16  # A cell's fixed cost, in rows or bins.
_NO_ROWS = GroupedRows.none(1)


class Tallies(NamedTuple):
    """Those of `Summaries`, for each cell."""

    counted: Array
    skipped: Array
    weight: Floats
    weighted: Mask
    learned: Mask  # It has met the sheet's labels.

    @classmethod
    def of(cls, state: Summaries) -> "Tallies":
        values = state.count, state.skipped, state.weight, state.weighted, bool(state.labels)
        return cls(*(np.array([own], dtype) for own, dtype in zip(values, _TALLY_TYPES, strict=True)))


_TALLY_TYPES = np.int64, np.int64, np.float64, np.bool_, np.bool_


@dataclass(frozen=True, eq=False)
class GroupedState:
    """A cell's rows are all in `rows`, or, if it is `large`, all in `parts`, which have those cells alone."""

    tallies: Tallies
    labels: tuple[Label, ...]
    large: Mask
    parts: tuple[Any, ...]
    rows: GroupedRows  # Not sorted.
    memo: dict[str, Any] = field(default_factory=dict)  # What its readers worked out.

    @classmethod
    def of(cls, state: Summaries) -> "GroupedState":
        return cls(Tallies.of(state), state.labels, np.ones(1, bool), state.parts, _NO_ROWS)

    def __len__(self) -> int:
        return len(self.large)

    def __getitem__(self, kind: type[S]) -> S:
        return next(part for part in self.parts if isinstance(part, kind))

    @property
    def entries(self) -> Array:
        """The work that each cell takes."""
        entries = self.rows.sizes + _CELL_ENTRIES
        for part in self.parts:
            entries[self.large] += part.entries
        return entries

    def part(self, start: int, stop: int) -> "GroupedState":
        if stop - start == len(self):
            return self
        first, last = (int(np.count_nonzero(self.large[:end])) for end in (start, stop))
        parts = tuple(own.part(first, last) for own in self.parts)
        tallies = Tallies._make(own[start:stop] for own in self.tallies)
        return GroupedState(tallies, self.labels, self.large[start:stop], parts, self.rows.part(start, stop))

    def joined(self, pieces: Sequence[Piece], cells: int, most_rows: int) -> "GroupedState":
        """So many cells, of which those with more than `most_rows` are large. This one has no cells."""
        done: list[Piece] = []
        for group in _in_groups(pieces):
            done = [(self._joined([*done, *group], cells, most_rows), np.arange(cells))]
        return done[0][0]

    def _joined(self, pieces: Sequence[Piece], cells: int, most_rows: int) -> "GroupedState":
        targets = np.concatenate([own for _, own in pieces])
        columns = map(np.concatenate, zip(*(sheet.tallies for sheet, _ in pieces), strict=True))
        tallies = Tallies(
            *(
                combined(np.bitwise_or if own.dtype.kind == "b" else np.add, own, targets, cells)
                for own in columns
            )
        )
        labels = next(
            (sheet.labels for sheet, _ in pieces if sheet.labels and sheet.tallies.learned.any()), ()
        )
        rows = GroupedRows.joined([(sheet.rows, own) for sheet, own in pieces], cells)
        large = rows.sizes > most_rows
        summarized = [(sheet.parts, own[sheet.large]) for sheet, own in pieces if sheet.large.any()]
        for _, own in summarized:
            large[own] = True
        if not (count := int(np.count_nonzero(large))):
            return GroupedState(tallies, labels, large, self.parts, rows)
        leaving, rows = rows.split(large)
        for run in leaving if leaving.size else ():
            run.sort()
        numbers = totals_before(large)
        parts = tuple(
            part.joined(
                [(own[at], numbers[to]) for own, to in summarized], count, leaving if leaving.size else None
            )
            for at, part in enumerate(self.parts)
        )
        return GroupedState(tallies, labels, large, parts, rows)

    def summarized(self) -> "GroupedState":
        """With every cell large, as a report needs."""
        return self if self.large.all() else self._joined([(self, np.arange(len(self)))], len(self), -1)

    def states(self) -> Iterator[Summaries]:
        whole = self.summarized()
        rows = zip(*(own.tolist() for own in self.tallies), strict=True)
        for cell, (count, skipped, weight, weighted, learned) in enumerate(rows):
            parts = tuple(own.part(cell, cell + 1) for own in whole.parts)
            yield Summaries(parts, count, skipped, weight, weighted, self.labels * learned)

    def dump(self) -> State:
        parts = {part.name: part.dump_cells() for part in self.parts if self.large.any()}
        tallies = self.tallies._asdict()
        return {"labels": list(self.labels), **tallies, "large": self.large, **self.rows.dump(), **parts}

    def restored(self, stored: State) -> "GroupedState":
        """This sheet of no cells, filled from `dump`."""
        large, labels = stored["large"], stored["labels"]
        for name, like in (self.tallies._asdict() | {"large": self.large}).items():
            expect_cells(stored[name], like, max(len(large), 1), "its tallies are malformed")
        expect(type(labels) is list and {*map(type, labels)} <= {int, str}, "a label is malformed")
        tallies, rows = (
            Tallies(*map(stored.__getitem__, Tallies._fields)),
            GroupedRows.restored(stored, len(large)),
        )
        in_range = (np.minimum(tallies.counted, tallies.skipped) >= 0) & (tallies.weight < math.inf)
        expect(
            (in_range & ((tallies.counted > 0) | (tallies.weight == 0))).all(), "its tallies are out of range"
        )
        expect_weights(
            "rows", np.where(large, 0, tallies.weight), np.column_stack([own.weights for own in rows])
        )
        parts, count = list(self.parts), int(np.count_nonzero(large))
        for at, part in enumerate(self.parts if count else ()):
            parts[at] = part.restored_cells(stored[part.name], count)
            parts[at].check(tallies.weight[large])
        return GroupedState(tallies, tuple(labels), large, tuple(parts), rows)

    @property
    def nbytes(self) -> int:
        scores = sum(own.nbytes for run in self.rows for own in run.run if own is not None)
        return 47 * len(self) + scores + sum(part.nbytes for part in self.parts)


def _in_groups(pieces: Sequence[Piece]) -> Iterator[Sequence[Piece]]:
    start = entries = 0
    for stop, (sheet, _) in enumerate(pieces[:-1] if len(pieces) > 2 else (), 1):
        entries += sheet.rows.size + sum(part.size for part in sheet.parts)
        if entries > TUNING.max_merge_entries:
            yield pieces[start:stop]
            start, entries = stop, 0
    yield pieces[start:]
