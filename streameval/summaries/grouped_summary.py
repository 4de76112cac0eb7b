"""Summaries of binary rows hold any number of cells. A plain evaluator's have one."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from streameval._types import Array, State
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_means
from streameval.formulas.ragged import combined
from streameval.summaries.base import Summary, array_bytes
from streameval.summaries.grouped_rows import GroupedRows


def one_group(*shape: int, dtype: Any = float, fill: Any = 0) -> Any:
    """A field that starts as one empty cell."""
    return dataclasses.field(default_factory=lambda: np.full((1, *shape), fill, dtype))


def no_bins(dtype: Any) -> Any:
    """A field with an entry for each bin of each cell."""
    return dataclasses.field(default_factory=lambda: np.zeros(0, dtype))


@dataclass(frozen=True, eq=False)
class GroupedSummary(Summary):
    """A stored field has the cells on its first axis. `dump` is for one cell, and leaves that axis out."""

    @property
    def cells(self) -> int:
        return len(getattr(self, self.stored[0]))

    def joined(
        self, pieces: Sequence[tuple[Self, Array]], cells: int, rows: GroupedRows | None = None
    ) -> Self:
        """With these settings, so many cells: of these sorted rows, and of pieces.

        Each piece has a target for each of its cells. Every cell that it leaves out is empty.
        """
        if rows is None and len(pieces) == 1 and np.array_equal(pieces[0][1], np.arange(cells)):
            return pieces[0][0]
        return self._joined(pieces or [(self.part(0, 0), np.zeros(0, np.intp))], cells, rows)

    @abstractmethod
    def _joined(self, pieces: Sequence[tuple[Self, Array]], cells: int, rows: GroupedRows | None) -> Self: ...

    def updated(self, rows: GroupedRows) -> Self:
        return self.joined([(self, np.arange(self.cells))], self.cells, rows)

    def merged(self, other: Self) -> Self:
        return self.joined([(own, np.arange(self.cells)) for own in (self, other)], self.cells)

    def part(self, start: int, stop: int) -> Self:
        return replace(self, **{name: getattr(self, name)[start:stop] for name in self.stored})

    @property
    def entries(self) -> Any:
        """How many bins each cell has."""
        return 0

    @property
    def size(self) -> int:
        """And all of them."""
        return 0

    def dump(self) -> State:
        return {name: own[0] if own.ndim > 1 else own.item() for name, own in self.dump_cells().items()}

    def _filled(self, state: State) -> Self:
        return replace(self, **{name: np.array([state[name]], getattr(self, name).dtype) for name in state})

    def dump_cells(self) -> State:
        return {name: getattr(self, name) for name in self.stored}

    def restored_cells(self, state: State, cells: int) -> Self:
        """This empty summary, filled from `dump_cells`."""
        expect(set(state) == set(self.stored), f"its {self.name} have the wrong fields")
        for name in state:
            expect_cells(state[name], getattr(self, name), cells, f"its {self.name} have a malformed {name}")
        return replace(self, **state)

    @property
    def nbytes(self) -> int:
        return array_bytes(self.dump_cells())


def expect_cells(found: Any, like: Array, cells: int, problem: str) -> None:
    fits = type(found) is np.ndarray and found.dtype == like.dtype
    expect(fits and found.shape == (cells, *like.shape[1:]), problem)


@dataclass(frozen=True, eq=False)
class Totals(GroupedSummary):
    """Its cells are of one size. Its fields add up, but for `means`, which go by the first: the weights."""

    means: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def _of(self, rows: GroupedRows) -> Self:
        """These rows alone."""

    def _joined(self, pieces: Sequence[tuple[Self, Array]], cells: int, rows: GroupedRows | None) -> Self:
        if rows is not None:
            others = [piece for piece in pieces if getattr(piece[0], self.stored[0]).any()]
            return self.joined([*others, (self._of(rows), np.arange(cells))], cells)
        targets = np.concatenate([own for _, own in pieces])
        fields = {name: np.concatenate([getattr(own, name) for own, _ in pieces]) for name in self.stored}
        totals: dict[str, Any] = {
            name: pooled_means(own, fields[self.stored[0]], targets, cells)
            if name in self.means
            else combined(np.add, own, targets, cells)
            for name, own in fields.items()
        }
        return replace(self, **totals)
