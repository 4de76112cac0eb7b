"""The mean of every ranking metric over whole queries."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from streameval._types import Floats, State
from streameval.errors import expect
from streameval.formulas import retrieval
from streameval.formulas.arithmetic import pooled_mean, ratio
from streameval.formulas.items import Items, single_items
from streameval.formulas.placement import Placement, place
from streameval.formulas.ragged import sums
from streameval.report import Report, add_notes, undefined_notes
from streameval.summaries.base import Summary

NO_ITEMS = single_items(np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32))


class Conventions(NamedTuple):
    k: list[int | None]
    ap_denominator: str
    gain: str
    min_grade: float | None
    empty_queries: str
    gauc_weight: str

    @property
    def last_cutoff(self) -> int:
        return max(k or 0 for k in self.k)

    @property
    def depth(self) -> int | None:
        """The last rank that matters, or None if they all do."""
        return None if None in self.k else self.last_cutoff


class Queries(NamedTuple):
    ranked: Items
    weights: Floats  # One per query.


@dataclass(frozen=True, eq=False)
class QueryMeans(Summary):
    name = "means"
    stored = ("queries", "empty", "weight", "means", "hits", "recalled")

    conventions: Conventions
    keys: tuple[str, ...] = ()
    queries: int = 0
    empty: int = 0  # Queries with nothing relevant.
    weight: float = 0.0
    means: Floats = field(default_factory=lambda: np.zeros(0))
    # By rank, down to the last cut-off or the last hit: the mean hit, and the mean share of R.
    hits: Floats = field(default_factory=lambda: np.zeros(0))
    recalled: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of_nothing(cls, conventions: Conventions) -> Self:
        keys = _keys(tuple(conventions.k))
        return cls(conventions, keys, means=np.zeros(len(keys)))

    def _measure(self, rows: Queries) -> tuple[Placement, dict[str, Floats]]:
        rules = self.conventions
        placed = place(rows.ranked, len(rows.weights), rules.depth, rules.min_grade, rules.gain)
        values = {
            f"{name}_at_{k}": column
            for k in filter(None, rules.k)
            for name, column in retrieval.at_cutoff(placed, k, rules.ap_denominator).items()
        }
        if rules.depth is None:
            auc, weight = retrieval.group_auc(placed, rules.gauc_weight)
            values |= retrieval.of_whole_list(placed) | {"gauc": auc * weight, "gauc_weight": weight}
        return placed, values

    def updated(self, rows: Queries) -> Self:
        placed, values = self._measure(rows)
        counted = (placed.relevant > 0) | (self.conventions.empty_queries == "zero")
        weights = rows.weights * counted
        weight = float(weights.sum())
        scaled = ratio(weights, weights.max(initial=0) or 1)
        total = scaled.sum() or 1
        slots = placed.slots
        at = np.flatnonzero((slots.rank <= self.conventions.last_cutoff) & (slots.hit > 0))
        query, rank = slots.query[at], slots.rank[at] - 1
        hits = slots.hit[at] * scaled[query] / total
        own = replace(
            self,
            queries=int(counted.sum()),
            empty=int(np.count_nonzero((placed.relevant == 0) & (rows.weights > 0))),
            weight=weight,
            means=(np.array(list(values.values())) * scaled).sum(axis=1) / total,
            hits=sums(rank, hits, 0),
            recalled=sums(rank, hits / placed.relevant[query], 0),
        )
        return self.merged(own)

    def merged(self, other: Self) -> Self:
        def pooled(ours: Floats, theirs: Floats) -> Floats:
            size = max(len(ours), len(theirs))
            weights = np.array(self.weight), np.array(other.weight)
            return pooled_mean(_padded(ours, size), weights[0], _padded(theirs, size), weights[1])

        return replace(
            self,
            queries=self.queries + other.queries,
            empty=self.empty + other.empty,
            weight=self.weight + other.weight,
            means=pooled(self.means, other.means),
            hits=pooled(self.hits, other.hits),
            recalled=pooled(self.recalled, other.recalled),
        )

    def report(self) -> Report:
        values = dict(zip(self.keys, self._defined(self.means), strict=True))
        if "gauc" in values:
            values["gauc"] = ratio(values["gauc"], values.pop("gauc_weight"))
        report = Report({"queries": self.queries} | values)
        if self.weight:
            add_notes(report, undefined_notes(report, "no query has both relevant and other items"))
            if not self.empty and not any(values[key] for key in values if key != "gauc"):
                report.notes.append("No relevant item was found for any query. Check that the ids match.")
        else:
            queries = "Every query has weight 0" if self.queries else "No queries have been counted"
            report.notes.append(f"{queries}, so the metrics are nan.")
        if self.empty:
            fate = "Left out" if self.conventions.empty_queries == "skip" else "Counted as 0"
            report.notes.append(f"{fate}: {count_queries(self.empty)} with no relevant item.")
        return report

    def curve(self) -> retrieval.CutoffCurve:
        k = np.arange(1, self.conventions.last_cutoff + 1)
        hits, recall = (self._defined(_padded(part, len(k)).cumsum()) for part in (self.hits, self.recalled))
        return retrieval.CutoffCurve(np.minimum(hits / k, 1), np.minimum(recall, 1), k)

    def _defined(self, means: Floats) -> Floats:
        return means if self.weight else np.full(len(means), np.nan)

    def restored(self, state: State) -> Self:
        summary = super().restored(state)
        summary.check(summary.weight)
        return summary

    def check(self, weight: float) -> None:
        numbers = np.concatenate([[self.queries, self.empty, weight], self.means, self.hits, self.recalled])
        expect(((numbers >= 0) & (numbers < np.inf)).all(), "its means are out of range")
        expect(len(self.hits) == len(self.recalled) <= self.conventions.last_cutoff, "its ranks do not fit k")
        expect(self.queries or not weight, "it has weight but no queries")


@lru_cache
def _keys(k: tuple[int | None, ...]) -> tuple[str, ...]:
    any_conventions = Conventions(list(k), "min", "linear", None, "skip", "rows")
    return tuple(QueryMeans(any_conventions)._measure(Queries(NO_ITEMS, np.zeros(0)))[1])


def count_queries(number: int) -> str:
    return f"{number:,} {'query' if number == 1 else 'queries'}"


def _padded(values: Floats, size: int) -> Floats:
    return values if len(values) == size else np.concatenate([values, np.zeros(size - len(values))])
