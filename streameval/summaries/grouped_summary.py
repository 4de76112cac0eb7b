"""The base classes of summaries that hold many groups, such as slices or classes, in one set of arrays.

An evaluator without slices or windows uses the same summaries, with one group.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from streameval._types import Array, Floats, State
from streameval.errors import expect
from streameval.formulas.arithmetic import pooled_means
from streameval.formulas.ragged import scatter_reduce
from streameval.summaries.base import Summary, array_bytes, expect_weights

# The rows of each group, in whatever form the task's `prepare_groups` gives. Two-class rows are sorted.
PreparedRows: TypeAlias = Any


def one_group(*shape: int, dtype: DTypeLike = float, fill: float = 0) -> Any:
    """Declare a dataclass field with an array of this shape for each group. It starts with one group."""
    return dataclasses.field(default_factory=lambda: np.full((1, *shape), fill, dtype))


def empty_bin_array(dtype: DTypeLike) -> Any:
    """Declare a dataclass field with an entry for each bin of each group. It starts empty."""
    return dataclasses.field(default_factory=lambda: np.zeros(0, dtype))


@dataclass(frozen=True, eq=False)
class GroupedSummary(Summary):
    """A summary whose stored fields have the groups on their first axis."""

    @property
    def group_count(self) -> int:
        return len(getattr(self, self.stored[0]))

    def merge_groups(
        self, sources: Sequence[tuple[Self, Array]], group_count: int, rows: PreparedRows | None = None
    ) -> Self:
        """Merge the groups of several summaries, and any new rows, into a summary with `group_count` groups.

        Adding rows, merging shards and pooling panes into a window are all this one operation. The result has
        this summary's settings, but has its rows only if it is among the sources.

        Args:
            sources: Pairs of a summary and its targets. The targets say, for each of that summary's groups,
                which group of the result it goes into. A group that nothing goes into is empty.
            group_count: The number of groups in the result.
            rows: New rows for each of those groups.
        """
        if rows is None and len(sources) == 1:
            source, targets = sources[0]
            if np.array_equal(targets, np.arange(group_count)):
                return source
        if not sources:
            sources = [(self.group_range(0, 0), np.zeros(0, np.intp))]
        return self._merge_groups(sources, group_count, rows)

    @abstractmethod
    def _merge_groups(
        self, sources: Sequence[tuple[Self, Array]], group_count: int, rows: PreparedRows | None
    ) -> Self:
        """Do the work of `merge_groups`, given at least one source."""

    def updated(self, rows: PreparedRows) -> Self:
        return self.merge_groups([(self, np.arange(self.group_count))], self.group_count, rows)

    def merged(self, other: Self) -> Self:
        targets = np.arange(self.group_count)
        return self.merge_groups([(self, targets), (other, targets)], self.group_count)

    @abstractmethod
    def check(self, weight: float | Floats) -> None:
        """Raise `FormatError` unless each restored group fits the total weight that is given for it."""

    def group_range(self, start: int, stop: int) -> Self:
        """Return a summary of only the groups from `start` up to `stop`."""
        return replace(self, **{name: getattr(self, name)[start:stop] for name in self.stored})

    @property
    def bins_per_group(self) -> Array | int:
        """The number of score bins in each group, or 0 if the summary has no such bins."""
        return 0

    @property
    def bin_count(self) -> int:
        """The total number of score bins in all groups."""
        return 0

    def dump(self) -> State:
        """Return the stored form of a summary with one group, which leaves out the axis of groups."""
        arrays = self.dump_groups()
        return {name: array[0] if array.ndim > 1 else array.item() for name, array in arrays.items()}

    def _with_state(self, state: State) -> Self:
        return replace(self, **{name: np.array([state[name]], getattr(self, name).dtype) for name in state})

    def dump_groups(self) -> State:
        """Return the stored form of a summary with any number of groups."""
        return {name: getattr(self, name) for name in self.stored}

    def restored_groups(self, state: State, group_count: int) -> Self:
        """Return this empty summary filled from what `dump_groups` gave, or raise `FormatError`."""
        expect(set(state) == set(self.stored), f"its {self.name} have the wrong fields")
        for name in state:
            problem = f"its {self.name} have a malformed {name}"
            expect_groups(state[name], getattr(self, name), group_count, problem)
        return replace(self, **state)

    @property
    def nbytes(self) -> int:
        return array_bytes(self.dump_groups())


def expect_groups(stored: Any, like: Array, group_count: int, problem: str) -> None:
    """Raise `FormatError` unless a stored array has `group_count` groups of the dtype and shape of `like`."""
    fits = type(stored) is np.ndarray and stored.dtype == like.dtype
    expect(fits and stored.shape == (group_count, *like.shape[1:]), problem)


@dataclass(frozen=True, eq=False)
class GroupedTotals(GroupedSummary):
    """A grouped summary that is a fixed number of sums and means for each group.

    A merge adds the fields up, except that it averages `mean_fields`, weighted by the first stored field.
    """

    mean_fields: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def _from_rows(self, rows: PreparedRows) -> Self:
        """Return a summary, with these settings, of these rows alone."""

    def _merge_groups(
        self, sources: Sequence[tuple[Self, Array]], group_count: int, rows: PreparedRows | None
    ) -> Self:
        if rows is not None:
            sources = [(part, targets) for part, targets in sources if getattr(part, self.stored[0]).any()]
            sources.append((self._from_rows(rows), np.arange(group_count)))
            return self.merge_groups(sources, group_count)
        fields = {name: np.concatenate([getattr(part, name) for part, _ in sources]) for name in self.stored}
        all_targets = np.concatenate([targets for _, targets in sources])
        return replace(self, **self._merge_fields(fields, all_targets, group_count))

    def _merge_fields(self, fields: State, targets: Array, group_count: int) -> State:
        """Merge entry i of the stored fields into group `targets[i]`, and return the fields of the groups."""
        totals: State = {}
        for name, values in fields.items():
            if name in self.mean_fields:
                totals[name] = pooled_means(values, fields[self.stored[0]], targets, group_count)
            else:
                totals[name] = scatter_reduce(np.add, values, targets, group_count)
        return totals


@dataclass(frozen=True, eq=False)
class WeightSums(GroupedTotals):
    """A summary that is one array of summed weights for each group."""

    stored = ("sums",)

    sums: Floats

    def _partition(self) -> Floats:
        """Return the part of `sums` that counts each row once, and so adds up to the total weight."""
        return self.sums

    def check(self, weight: float | Floats) -> None:
        expect_weights(self.name, weight, self._partition())
        sums = self.sums.reshape(self.group_count, -1).T
        expect(((sums >= 0) & (sums <= weight * (1 + 1e-6))).all(), f"its {self.name} are out of range")
