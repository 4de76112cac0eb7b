"""The base classes of summaries, and `Summaries`, which is the whole state of most evaluators."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Label, State
from streameval.errors import expect


@dataclass(frozen=True, eq=False)
class Summary(ABC):
    """One immutable part of a state. The fields named in `stored` are saved, and the rest are settings."""

    name: ClassVar[str]  # Its key in stored state.
    stored: ClassVar[tuple[str, ...]]
    report_keys: ClassVar[tuple[str, ...]] = ()  # These are nan if a saved state has no such summary.

    @abstractmethod
    def updated(self, rows: Any) -> Self:
        """Return a summary with `rows` added. They come from the task's `prepare`, and none has weight 0."""

    @abstractmethod
    def merged(self, other: Self) -> Self:
        """Return a summary of the rows of both."""

    @abstractmethod
    def check(self, weight: float) -> None:
        """Raise `FormatError` unless rows of this total weight could have given this restored summary."""

    def compacted(self) -> Self:
        """Return the same content in the form that is fastest to read."""
        return self

    def within_budget(self) -> Self:
        """Return the same content, with whatever exceeds the memory budget moved to disk."""
        return self

    def dump(self) -> State:
        """Return the stored form."""
        return {name: getattr(self, name) for name in self.stored}

    def restored(self, state: State) -> Self:
        """Return this empty summary filled from what `dump` gave, or raise `FormatError`."""
        empty = self.dump()
        expect(state.keys() == empty.keys(), f"its {self.name} have the wrong fields")
        for name, value in state.items():
            expect(_has_same_form(value, empty[name]), f"its {self.name} have a malformed {name}")
        return self._with_state(state)

    def _with_state(self, state: State) -> Self:
        """Return a copy that holds this stored state, whose fields and types have been checked."""
        return dataclasses.replace(self, **state)

    @property
    def nbytes(self) -> int:
        return array_bytes(self.dump())

    @property
    def max_bytes(self) -> int:
        """The bytes to which the score bins can grow, or 0 if the summary has no such bins."""
        return 0


S = TypeVar("S", bound=Summary)
_COUNT_FIELDS = ("count", "skipped", "weight", "weighted")


@dataclass(frozen=True, eq=False)
class Summaries:
    """Several summaries of the same rows, and the counts of those rows. Index it by a summary's class."""

    parts: tuple[Summary, ...]
    count: int = 0
    skipped: int = 0  # The rows that were left out because of a missing value.
    weight: float = 0.0
    weighted: bool = False  # Whether any row had a weight other than 0 and 1.
    labels: tuple[Label, ...] = ()  # The labels that were learned from the rows, not given in the settings.
    # The names of the summaries that an older release did not keep. They miss some rows, so are not reported.
    missing_summaries: frozenset[str] = frozenset()
    # A cache for what is known of this very state. A changed copy starts with an empty one.
    memo: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)

    def __getitem__(self, kind: type[S]) -> S:
        return next(part for part in self.parts if isinstance(part, kind))

    def __contains__(self, kind: type[Summary]) -> bool:
        return any(isinstance(part, kind) for part in self.parts)

    def __iter__(self) -> Iterator[Summary]:
        return iter(self.parts)

    def updated(self, rows: object, count: int, weight: float, weighted: bool) -> "Summaries":
        """Return the state with `count` more rows. If their `weight` is 0, they are only counted."""
        return Summaries(
            parts=tuple(part.updated(rows) for part in self) if weight else self.parts,
            count=self.count + count,
            skipped=self.skipped,
            weight=self.weight + weight,
            weighted=self.weighted or weighted,
            labels=self.labels,
            missing_summaries=self.missing_summaries,
        )

    def merged(self, other: "Summaries") -> "Summaries":
        return Summaries(
            parts=tuple(ours.merged(theirs) for ours, theirs in zip(self, other, strict=True)),
            count=self.count + other.count,
            skipped=self.skipped + other.skipped,
            weight=self.weight + other.weight,
            weighted=self.weighted or other.weighted,
            labels=tuple(dict.fromkeys(self.labels + other.labels)),
            missing_summaries=self.missing_summaries | other.missing_summaries,
        )

    def compacted(self) -> "Summaries":
        """Return the same content, with each summary in the form that is fastest to read."""
        return self._with_parts(tuple([part.compacted() for part in self.parts]))

    def within_budget(self) -> "Summaries":
        """Return the same content, with whatever exceeds a summary's memory budget moved to disk."""
        return self._with_parts(tuple([part.within_budget() for part in self.parts]))

    def _with_parts(self, parts: tuple[Summary, ...]) -> "Summaries":
        return self if parts == self.parts else dataclasses.replace(self, parts=parts)

    def dump(self) -> State:
        """Return the stored form, in which a missing summary is None."""
        counts = {name: getattr(self, name) for name in _COUNT_FIELDS}
        parts = {part.name: None if part.name in self.missing_summaries else part.dump() for part in self}
        return {"labels": list(self.labels)} | counts | parts

    def restored(self, state: State) -> "Summaries":
        """Return this empty state filled from what `dump` gave, or raise `FormatError`."""
        count, skipped, weight, weighted = (state[name] for name in _COUNT_FIELDS)
        for name in _COUNT_FIELDS:
            expect(type(state[name]) is type(getattr(self, name)), "its counts are malformed")
        expect(min(count, skipped) >= 0 and 0 <= weight < math.inf, "its counts are out of range")
        expect(count or not weight, "it has weight but no rows")
        labels = restored_labels(state["labels"])
        missing = frozenset(part.name for part in self if state[part.name] is None)
        parts = tuple(part if part.name in missing else part.restored(state[part.name]) for part in self)
        for part in parts:
            if part.name not in missing:
                part.check(weight)
        return Summaries(parts, count, skipped, weight, weighted, labels, missing if weight else frozenset())

    @cached
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    @property
    def max_bytes(self) -> int:
        """The bytes to which the score bins of all the summaries can grow."""
        return sum(part.max_bytes for part in self)


def restored_labels(stored: Any) -> tuple[Label, ...]:
    """Return a stored list of labels as a tuple, or raise `FormatError`."""
    expect(type(stored) is list and {*map(type, stored)} <= {int, str}, "a label is malformed")
    return tuple(stored)


def expect_weights(name: str, totals: float | Floats, weights: Array) -> None:
    """Raise `FormatError` unless the weights are 0 or more and add up to the total, or to each group's."""
    expect((weights >= 0).all(), f"its {name} have a negative or missing weight")
    with np.errstate(over="ignore"):
        sums = weights.reshape(np.size(totals), -1).sum(axis=1)
    expect((np.abs(sums - totals) <= 1e-6 * totals).all(), f"its {name} do not add up to its total weight")


def array_bytes(value: object) -> int:
    """Return the total size of the arrays in nested dicts, lists and tuples."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(array_bytes, value))
    return int(getattr(value, "nbytes", 0))


def _has_same_form(value: Any, empty: Any) -> bool:
    """Return whether a stored value has the type, dtype and shape of an empty summary's field."""
    if type(value) is not type(empty):
        return False
    if not isinstance(empty, np.ndarray):
        return True
    # An array that starts with no entries may grow. Any other keeps its shape.
    shape_fits = value.shape == empty.shape if empty.size else value.ndim == empty.ndim
    return bool(shape_fits and value.dtype == empty.dtype)
