"""The state of a ranking evaluator: the mean metrics of complete queries, and the items of open ones.

A query with an id is *open*, because more of its items may come. It is measured only when it is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from streameval._layered_dict import LayeredDict
from streameval._tuning import TUNING
from streameval._types import Floats, Label, State
from streameval.errors import expect
from streameval.formulas import retrieval
from streameval.formulas.arithmetic import pooled_mean, ratio
from streameval.formulas.query_items import Items, concatenate_items, single_items, top_items
from streameval.formulas.ragged import sum_by_group
from streameval.formulas.rank_table import RankTable, build_rank_table
from streameval.report import Report, add_notes, undefined_notes
from streameval.summaries.base import Summary, array_bytes

_NO_ITEMS = single_items(np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32))
_ROWS_PER_BATCH = 200  # What the objects of one batch cost, in rows' worth of time and memory.
_BYTES_PER_ID = 100


class RankingConventions(NamedTuple):
    """The settings that define the ranking metrics. `RankingEvaluator` describes them."""

    k: list[int | None]
    ap_denominator: str
    gain: str
    min_grade: float | None
    empty_queries: str
    gauc_weight: str

    @property
    def max_cutoff(self) -> int:
        """The largest k that is a number, or 0 if there is none."""
        return max(k or 0 for k in self.k)

    @property
    def depth(self) -> int | None:
        """The last rank that matters, or None if they all do."""
        return None if None in self.k else self.max_cutoff


class CompleteQueries(NamedTuple):
    """A batch of queries with all their items."""

    items: Items
    weights: Floats  # One for each query.


@dataclass(frozen=True, eq=False)
class QueryMeans(Summary):
    """The weighted mean of every ranking metric over complete queries."""

    name = "means"
    stored = ("queries", "empty", "weight", "means", "hits", "recalled")

    conventions: RankingConventions
    keys: tuple[str, ...] = ()  # The metric that each of `means` belongs to.
    queries: int = 0
    empty: int = 0  # The number of queries with no relevant item.
    weight: float = 0.0
    means: Floats = field(default_factory=lambda: np.zeros(0))
    # These have an entry for each rank, down to the last cut-off or the last hit. They are the mean number of
    # relevant items at that rank, and the mean share of a query's relevant items that is there.
    hits: Floats = field(default_factory=lambda: np.zeros(0))
    recalled: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def without_queries(cls, conventions: RankingConventions) -> Self:
        """Return the empty summary for these conventions."""
        keys = _metric_keys(tuple(conventions.k))
        return cls(conventions, keys, means=np.zeros(len(keys)))

    def updated(self, rows: CompleteQueries) -> Self:
        table, values = _measure_queries(rows, self.conventions)
        is_counted = (table.relevant > 0) | (self.conventions.empty_queries == "zero")
        weights = rows.weights * is_counted
        scaled = ratio(weights, weights.max(initial=0) or 1)  # Huge weights would overflow the sums.
        total = scaled.sum() or 1
        slots = table.slots
        hit_slots = np.flatnonzero((slots.rank <= self.conventions.max_cutoff) & (slots.hit > 0))
        query, rank = slots.query[hit_slots], slots.rank[hit_slots] - 1
        hits = slots.hit[hit_slots] * scaled[query] / total
        batch_means = replace(
            self,
            queries=int(is_counted.sum()),
            empty=int(np.count_nonzero((table.relevant == 0) & (rows.weights > 0))),
            weight=float(weights.sum()),
            means=(np.array(list(values.values())) * scaled).sum(axis=1) / total,
            hits=sum_by_group(rank, hits, 0),
            recalled=sum_by_group(rank, hits / table.relevant[query], 0),
        )
        return self.merged(batch_means)

    def merged(self, other: Self) -> Self:
        def pooled(ours: Floats, theirs: Floats) -> Floats:
            size = max(len(ours), len(theirs))
            ours, theirs = _zero_padded(ours, size), _zero_padded(theirs, size)
            return pooled_mean(ours, np.array(self.weight), theirs, np.array(other.weight))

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
        """Return the number of queries and each metric's mean, with notes on any that are undefined."""
        values = dict(zip(self.keys, self._nan_if_no_weight(self.means), strict=True))
        if "gauc" in values:
            values["gauc"] = ratio(values["gauc"], values.pop("gauc_weight"))
        report = Report({"queries": self.queries} | values)
        if self.weight:
            add_notes(report, undefined_notes(report, "no query has both relevant and other items"))
            if not self.empty and not any(values[key] for key in values if key != "gauc"):
                report.notes.append("No relevant item was found for any query. Check that the ids match.")
        else:
            reason = "Every query has weight 0" if self.queries else "No queries have been counted"
            report.notes.append(f"{reason}, so the metrics are nan.")
        if self.empty:
            treatment = "Left out" if self.conventions.empty_queries == "skip" else "Counted as 0"
            report.notes.append(f"{treatment}: {format_query_count(self.empty)} with no relevant item.")
        return report

    def curve(self) -> retrieval.CutoffCurve:
        """Return the mean precision and recall at each cut-off from 1 to the largest."""
        k = np.arange(1, self.conventions.max_cutoff + 1)
        hits = self._nan_if_no_weight(_zero_padded(self.hits, len(k)).cumsum())
        recall = self._nan_if_no_weight(_zero_padded(self.recalled, len(k)).cumsum())
        return retrieval.CutoffCurve(np.minimum(hits / k, 1), np.minimum(recall, 1), k)

    def _nan_if_no_weight(self, means: Floats) -> Floats:
        return means if self.weight else np.full(len(means), np.nan)

    def restored(self, state: State) -> Self:
        summary = super().restored(state)
        summary.check(summary.weight)
        return summary

    def check(self, weight: float) -> None:
        values = np.concatenate([[self.queries, self.empty, weight], self.means, self.hits, self.recalled])
        expect(((values >= 0) & (values < np.inf)).all(), "its means are out of range")
        expect(len(self.hits) == len(self.recalled) <= self.conventions.max_cutoff, "its ranks do not fit k")
        expect(self.queries or not weight, "it has weight but no queries")


def _measure_queries(
    queries: CompleteQueries, conventions: RankingConventions
) -> tuple[RankTable, dict[str, Floats]]:
    """Rank each query's items. Return the table of ranks, and each metric's value for each query."""
    depth = conventions.depth
    items, weights = queries
    table = build_rank_table(items, len(weights), depth, conventions.min_grade, conventions.gain)
    values = {
        f"{name}_at_{k}": column
        for k in filter(None, conventions.k)
        for name, column in retrieval.metrics_at_cutoff(table, k, conventions.ap_denominator).items()
    }
    if depth is None:
        # GAUC has weights of its own, so its numerator and denominator are averaged separately.
        auc, weight = retrieval.group_auc(table, conventions.gauc_weight)
        values |= retrieval.whole_list_metrics(table) | {"gauc": auc * weight, "gauc_weight": weight}
    return table, values


@lru_cache
def _metric_keys(k: tuple[int | None, ...]) -> tuple[str, ...]:
    """Return the keys that `_measure_queries` gives, which depend on no convention but the cut-offs."""
    conventions = RankingConventions(list(k), "min", "linear", None, "skip", "rows")
    _, values = _measure_queries(CompleteQueries(_NO_ITEMS, np.zeros(0)), conventions)
    return tuple(values)


def format_query_count(count: int) -> str:
    return f"{count:,} {'query' if count == 1 else 'queries'}"


def _zero_padded(values: Floats, size: int) -> Floats:
    return values if len(values) == size else np.concatenate([values, np.zeros(size - len(values))])


class QueryWeights(NamedTuple):
    """The weight of each open query, in order of arrival."""

    by_id: LayeredDict[Label, float] = LayeredDict()
    size: int = 0
    total: float = 0.0
    all_one: bool = True  # Whether every weight is 1.

    def first_conflict(self, ids: Sequence[Label], weights: Floats) -> int | None:
        """Return the position of the first id that came earlier with another weight, if there is one."""
        if self.all_one and (weights == 1).all():
            return None
        for position, (query, weight) in enumerate(zip(ids, weights.tolist(), strict=True)):
            if self.by_id.get(query) not in (None, weight):
                return position
        return None

    def updated(self, ids: Sequence[Label], weights: Floats) -> "QueryWeights":
        """Add the ids that are new. The others keep their weights."""
        new_ids = self.by_id.missing_keys(ids)
        if not new_ids:
            return self
        if all_one := bool((weights == 1).all()):
            new = dict.fromkeys(new_ids, 1.0)
        else:
            given = dict(zip(ids, weights.tolist(), strict=True))
            new = {query: given[query] for query in new_ids}
        total = self.total + sum(new.values())
        return QueryWeights(self.by_id.updated(new), self.size + len(new), total, self.all_one and all_one)


class QueryBatch(NamedTuple):
    """Some items of queries that have ids."""

    ids: Sequence[Label]  # These are distinct.
    weights: Floats  # One for each id.
    items: Items  # An item's `query` is a position in `ids`.


@dataclass(frozen=True, eq=False)
class OpenQueries:
    """The items of the open queries. With a `depth`, only what matters down to that rank is kept."""

    depth: int | None
    weights: QueryWeights = field(default_factory=QueryWeights)
    # The first batch is the result of the last compaction, and the others have come since.
    batches: tuple[QueryBatch, ...] = (QueryBatch([], np.zeros(0), _NO_ITEMS),)
    uncompacted_rows: int = 0

    def updated(self, batch: QueryBatch) -> "OpenQueries":
        """Add a batch, whose arrays are kept without a copy. No weight may differ from an earlier one."""
        if not batch.ids:
            return self
        uncompacted_rows = self.uncompacted_rows + batch.items.size + _ROWS_PER_BATCH
        weights = self.weights.updated(batch.ids, batch.weights)
        grown = OpenQueries(self.depth, weights, (*self.batches, batch), uncompacted_rows)
        # Waiting until the rows have doubled keeps the total cost of compacting in proportion to the rows.
        first = self.batches[0]
        if uncompacted_rows > max(TUNING.min_unsorted_items, first.items.size, len(first.ids)):
            return grown.compacted()
        return grown

    def compacted(self) -> "OpenQueries":
        """Merge the batches into one, and drop what lies below `depth`."""
        if len(self.batches) == 1:
            return self
        weights = self.weights.by_id.to_dict()
        position_of = dict(zip(weights, range(len(weights)), strict=True)).__getitem__
        renumbered = [self.batches[0].items]
        for ids, _, items in self.batches[1:]:
            renumbered.append(items._replace(query=np.fromiter(map(position_of, ids), np.int32)[items.query]))
        items = concatenate_items(renumbered)
        if self.depth is not None:
            items = top_items(items, self.depth)
        batch = QueryBatch(list(weights), np.fromiter(weights.values(), float), items)
        return replace(self, batches=(batch,), uncompacted_rows=0)

    def as_batch(self) -> QueryBatch:
        """Return all the open queries as one batch."""
        return self.compacted().batches[0]

    def dump(self) -> State:
        ids, weights, items = self.as_batch()
        return {"ids": ids, "weights": weights, **items._asdict()}

    def restored(self, state: State) -> "OpenQueries":
        """Return this empty value filled from what `dump` gave, or raise `FormatError`."""
        ids, weights, items = state["ids"], state["weights"], Items(*(state[name] for name in Items._fields))
        expect(type(ids) is list and {*map(type, ids)} <= {int, str}, "a query id is malformed")
        expect(weights.shape == (len(set(ids)),) == (len(ids),), "its queries are miscounted")
        # The weights, scores and grades must be floats, and the queries and copies integers.
        dtype_kinds = "".join(column.dtype.kind for column in (weights, *items))
        expect(dtype_kinds in ("fiffu", "fiffi"), "its items are malformed")
        expect(all(column.shape == (items.size,) for column in items), "its items are miscounted")
        in_range = (items.query >= 0) & (items.query < len(ids)) & (items.copies > 0)
        in_range &= ~np.isnan(items.score) & np.isfinite(items.grade)
        expect(in_range.all(), "an item is out of range")
        expect(((weights >= 0) & (weights < np.inf)).all(), "a query's weight is out of range")
        batch = QueryBatch(ids, weights, items)
        return OpenQueries(self.depth, QueryWeights().updated(ids, weights), (batch,))

    @property
    def nbytes(self) -> int:
        arrays = [(batch.weights, batch.items) for batch in self.batches]
        return array_bytes(arrays) + _BYTES_PER_ID * self.weights.size
