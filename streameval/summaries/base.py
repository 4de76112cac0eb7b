"""What every summary can do, and a set of summaries of the same rows."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Label, State
from streameval.errors import expect


@dataclass(frozen=True, eq=False)
class Summary(ABC):
    """The fields named in `stored` are state. The others are settings."""

    name: ClassVar[str]
    stored: ClassVar[tuple[str, ...]]
    reports: ClassVar[tuple[str, ...]] = ()  # The report's keys that are nan if a saved state has it as null.

    @abstractmethod
    def updated(self, rows: Any) -> Self:
        """With `rows` taken in. None has weight 0."""

    @abstractmethod
    def merged(self, other: Self) -> Self: ...

    @abstractmethod
    def check(self, weight: Any) -> None:
        """Raise `FormatError` unless rows of this total weight, for each cell, could have led here."""

    def compacted(self) -> Self:
        """The same content, in the form that is fastest to read."""
        return self

    def within_budget(self) -> Self:
        """The same content, with what does not fit in memory moved to disk."""
        return self

    def dump(self) -> State:
        return {name: getattr(self, name) for name in self.stored}

    def restored(self, state: State) -> Self:
        """This empty summary, filled from `state`."""
        expect(state.keys() == (empty := self.dump()).keys(), f"its {self.name} have the wrong fields")
        for name, value in state.items():
            expect(_is_like(value, empty[name]), f"its {self.name} have a malformed {name}")
        return self._filled(state)

    def _filled(self, state: State) -> Self:
        return dataclasses.replace(self, **state)

    @property
    def nbytes(self) -> int:
        return array_bytes(self.dump())

    @property
    def most_bytes(self) -> int:
        """Those that its bins may come to take, if it has any."""
        return 0


S = TypeVar("S", bound=Summary)
_TALLIES = ("count", "skipped", "weight", "weighted")


@dataclass(frozen=True, eq=False)
class Summaries:
    """Summaries of the same rows, looked up by their class, and the tallies of those rows."""

    parts: tuple[Summary, ...]
    count: int = 0
    skipped: int = 0
    weight: float = 0.0
    weighted: bool = False  # Some row had a weight other than 0 and 1.
    labels: tuple[Label, ...] = ()  # Those that came from the rows, and not from the settings.
    lacking: frozenset[str] = frozenset()  # The parts that some rows never reached, which mean nothing.

    def __getitem__(self, kind: type[S]) -> S:
        return next(part for part in self.parts if isinstance(part, kind))

    def __contains__(self, kind: type[Summary]) -> bool:
        return any(isinstance(part, kind) for part in self.parts)

    def __iter__(self) -> Iterator[Summary]:
        return iter(self.parts)

    def updated(self, rows: Any, count: int, weight: float, weighted: bool) -> "Summaries":
        parts = tuple(part.updated(rows) for part in self) if weight else self.parts
        tallies = self.count + count, self.skipped, self.weight + weight, self.weighted or weighted
        return Summaries(parts, *tallies, self.labels, self.lacking)

    def merged(self, other: "Summaries") -> "Summaries":
        return Summaries(
            tuple(mine.merged(theirs) for mine, theirs in zip(self, other, strict=True)),
            self.count + other.count,
            self.skipped + other.skipped,
            self.weight + other.weight,
            self.weighted or other.weighted,
            tuple(dict.fromkeys(self.labels + other.labels)),
            self.lacking | other.lacking,
        )

    def compacted(self) -> "Summaries":
        return self._with_parts(tuple([part.compacted() for part in self.parts]))

    def within_budget(self) -> "Summaries":
        return self._with_parts(tuple([part.within_budget() for part in self.parts]))

    def _with_parts(self, parts: tuple[Summary, ...]) -> "Summaries":
        return self if parts == self.parts else dataclasses.replace(self, parts=parts)

    def dump(self) -> State:
        tallies = {name: getattr(self, name) for name in _TALLIES}
        parts = {part.name: None if part.name in self.lacking else part.dump() for part in self}
        return {"labels": list(self.labels)} | tallies | parts

    def restored(self, state: State) -> "Summaries":
        count, skipped, weight, weighted = (state[name] for name in _TALLIES)
        expect(
            all(_is_like(state[name], getattr(self, name)) for name in _TALLIES), "its tallies are malformed"
        )
        expect(min(count, skipped) >= 0 and 0 <= weight < math.inf, "its tallies are out of range")
        expect(count or not weight, "it has weight but no rows")
        labels = state["labels"]
        expect(type(labels) is list and {*map(type, labels)} <= {int, str}, "a label is malformed")
        absent = frozenset(part.name for part in self if state[part.name] is None)
        parts = tuple(part if part.name in absent else part.restored(state[part.name]) for part in self)
        for part in parts:
            if part.name not in absent:
                part.check(weight)
        lacking = absent if weight else frozenset()
        return Summaries(parts, count, skipped, weight, weighted, tuple(labels), lacking)

    @cached
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    @property
    def most_bytes(self) -> int:
        return sum(part.most_bytes for part in self)


def expect_weights(name: str, totals: Any, weights: Array) -> None:
    """Stored weights must be 0 or more, and add up to the tally: of all rows, or of each cell."""
    expect((weights >= 0).all(), f"its {name} have a negative or missing weight")
    with np.errstate(over="ignore"):
        found = weights.reshape(np.size(totals), -1).sum(axis=1)
    expect((np.abs(found - totals) <= 1e-6 * totals).all(), f"its {name} do not add up to its total weight")


def array_bytes(value: Any) -> int:
    """The size of all the arrays in a nest of containers."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(array_bytes, value))
    return int(getattr(value, "nbytes", 0))


def _is_like(value: Any, empty: Any) -> bool:
    if type(value) is not type(empty):
        return False
    if not isinstance(empty, np.ndarray):
        return True
    # An array that starts with no entries may grow. Any other keeps its shape.
    shape_fits = value.shape == empty.shape if empty.size else value.ndim == empty.ndim
    return bool(shape_fits and value.dtype == empty.dtype)
