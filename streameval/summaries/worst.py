"""The most confident errors on each true class."""

import heapq
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from streameval._types import Array, Floats, Label, State
from streameval.errors import expect
from streameval.inputs.arrays import is_missing
from streameval.inputs.labels import as_label
from streameval.summaries.base import Summary

# A row's predicted class, how sure the model was, and the row's id.
GUESS = np.dtype([("prediction", np.int32), ("sureness", np.float64), ("id", object)])


class Guesses(NamedTuple):
    truth: Array
    guesses: Array
    weights: Floats | None


class Entry(NamedTuple):
    """They sort by true class, with the surest first. The id decides a tie, so that order never does."""

    truth: int
    doubt: float
    id_kind: int
    id: Label
    prediction: int


@dataclass(frozen=True, eq=False)
class Worst(Summary):
    name = "worst"
    stored = ("wrong", "truth", "sureness", "ids", "prediction")

    k: int
    classes: int
    wrong: float = 0.0  # The weight of all the errors.
    entries: tuple[Entry, ...] = ()

    def updated(self, rows: Guesses) -> Self:
        at = np.flatnonzero(rows.truth != rows.guesses["prediction"])
        wrong = float(len(at) if rows.weights is None else rows.weights[at].sum())
        at = at[rows.guesses["sureness"][at] >= self._floors()[rows.truth[at]]]
        at = at[np.lexsort((-rows.guesses["sureness"][at], rows.truth[at]))]
        # Equal rows are listed once, so the last that may count is at the k-th distinct sureness.
        truth, sureness = rows.truth[at], rows.guesses["sureness"][at]
        steps = np.append(0, sureness[1:] != sureness[:-1]).cumsum()[: len(at)]
        at = at[steps - steps[truth.searchsorted(truth)] < self.k]
        pairs = zip(rows.truth[at].tolist(), rows.guesses[at].tolist(), strict=True)
        entries = tuple(_entry(truth, *guess) for truth, guess in pairs)
        return self.merged(replace(self, wrong=wrong, entries=entries))

    def _floors(self) -> Floats:
        floors = np.full(self.classes, -np.inf)
        for truth, own in self.by_class().items():
            floors[truth] = -own[-1].doubt if len(own) == self.k else -np.inf
        return floors

    def by_class(self) -> dict[int, list[Entry]]:
        return {truth: [*own] for truth, own in groupby(self.entries, lambda own: own.truth)}

    def merged(self, other: Self) -> Self:
        pooled: dict[int, set[Entry]] = {}
        for own in self.entries + other.entries if other.entries else ():
            pooled.setdefault(own.truth, set()).add(own)
        entries = tuple(own for truth in sorted(pooled) for own in heapq.nsmallest(self.k, pooled[truth]))
        return replace(self, wrong=self.wrong + other.wrong, entries=entries or self.entries)

    def dump(self) -> State:
        return {
            "wrong": self.wrong,
            "truth": np.array([own.truth for own in self.entries], np.int32),
            "sureness": np.array([-own.doubt for own in self.entries], float),
            "ids": [own.id if own.id_kind else None for own in self.entries],
            "prediction": np.array([own.prediction for own in self.entries], np.int32),
        }

    def _filled(self, state: State) -> Self:
        expect({*map(type, state["ids"])} <= {int, str, type(None)}, "an id is malformed")
        columns = (state[name].tolist() for name in ("truth", "prediction", "sureness"))
        return replace(self, wrong=state["wrong"], entries=tuple(map(_entry, *columns, state["ids"])))

    def check(self, weight: float) -> None:
        expect(0 <= self.wrong <= weight * (1 + 1e-6), "its errors outweigh its rows")
        fit = all(0 <= min(own[0], own[4]) < max(own[0], own[4]) < self.classes for own in self.entries)
        in_order = replace(self, entries=()).merged(self).entries == self.entries
        expect(
            fit and in_order and all(own.doubt == own.doubt for own in self.entries),
            "its errors are malformed",
        )

    @property
    def nbytes(self) -> int:
        return 200 * len(self.entries)


def _entry(truth: int, prediction: int, sureness: float, given: Any) -> Entry:
    if is_missing(given):
        return Entry(truth, -sureness + 0.0, 0, 0, prediction)
    known = str(given) if (label := as_label(given)) is None else label
    return Entry(truth, -sureness + 0.0, 1 + isinstance(known, str), known, prediction)
