"""`RankingEvaluator`: every metric of a ranker, a search engine or a recommender."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._text import show
from streameval._tuning import TUNING
from streameval._types import Floats, State
from streameval.core.engine import Engine
from streameval.core.evaluator import Evaluator, engine_of, read_state, report_of
from streameval.core.task import Task
from streameval.errors import InputError, MergeError, expect
from streameval.formulas.query_items import Items, ranked_chunks, ranked_matrix_chunks, single_items
from streameval.formulas.ragged import groups_and_offsets
from streameval.formulas.retrieval import CutoffCurve
from streameval.inputs import settings
from streameval.inputs.id_lists import LISTS, RankingReader
from streameval.inputs.labels import canonical_indexes
from streameval.inputs.numbers import MAX_TOTAL_WEIGHT, weight_overflow_text
from streameval.inputs.queries import (
    EXCLUDED,
    GRADES,
    QUERY,
    USE_ONE_WEIGHT,
    require_one_weight,
    weights_by_query,
)
from streameval.inputs.rows import PREDICTION, WEIGHTS, Rows
from streameval.report import Report
from streameval.summaries.queries import (
    CompleteQueries,
    OpenQueries,
    QueryBatch,
    QueryMeans,
    QueryWeights,
    RankingConventions,
    format_query_count,
)


class RankingState(NamedTuple):
    """The state of a `RankingEvaluator`. The field names are stored."""

    means: QueryMeans  # The mean metrics of the complete queries.
    open: OpenQueries  # The queries with an id, of which more items may come.
    unanswered: int = 0  # The number of queries that were in a TREC qrels file, but not in its run.
    unjudged: int = 0  # The number that were in the run, but not in the qrels.


class Constraints(NamedTuple):
    """The facts about earlier queries that can make a `RankingTask` refuse new rows."""

    complete_weight: float  # The total weight of the complete queries.
    open_weights: QueryWeights


@dataclass(frozen=True)
class RankingTask(Task[RankingState]):
    """The task of a `RankingEvaluator`, whose docstring describes the settings."""

    k: list[int | None]
    ap_denominator: str
    gain: str
    min_grade: float | None
    empty_queries: str
    gauc_weight: str

    @cached
    def conventions(self) -> RankingConventions:
        """The task's settings, in the form that the summaries and formulas take."""
        return RankingConventions(*astuple(self))

    @cached
    def reader(self) -> RankingReader:
        return RankingReader(self.gain, self.conventions.depth)

    @cached
    def empty(self) -> RankingState:
        return RankingState(QueryMeans.without_queries(self.conventions), OpenQueries(self.conventions.depth))

    def constraints(self, state: RankingState) -> Constraints:
        return Constraints(state.means.weight, state.open.weights)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        complete_weight, open_weights = constraints
        if QUERY in rows.columns:
            rows = _kept_rows(rows)
            ids = rows.columns[QUERY].without_unused()
            weights = weights_by_query(ids, rows.columns.get(WEIGHTS))
            require_one_weight(rows, ids, weights)
            if (conflict := open_weights.first_conflict(ids.values, weights)) is not None:
                query = ids.values[conflict]
                earlier = open_weights.by_id.get(query)
                problem = f"which has weight {weights[conflict]} here, and had {earlier} before"
                raise rows.error("query_id", ids.first_row(query), query, problem, USE_ONE_WEIGHT)
            open_weights = open_weights.updated(ids.values, weights)
        else:
            with np.errstate(over="ignore"):
                complete_weight += float(rows.columns[WEIGHTS].sum())
        if complete_weight + open_weights.total > MAX_TOTAL_WEIGHT:
            raise InputError(f"sample_weight {weight_overflow_text(MAX_TOTAL_WEIGHT)}")
        return Constraints(complete_weight, open_weights)

    def buffer_limit(self, state: RankingState, constraints: Constraints) -> int:
        return TUNING.ranking_buffer_bytes

    def update(
        self, state: RankingState, rows: Rows, constraints: Constraints, *, may_spill: bool
    ) -> RankingState:
        columns = _kept_rows(rows).columns
        if QUERY in columns:  # Each row is one item, with its query's id.
            ids = columns[QUERY].without_unused()
            scores = columns[PREDICTION] + 0  # This is a copy, with no -0.0.
            items = single_items(ids.codes.astype(np.int32), scores, columns[GRADES].copy())
            batch = QueryBatch(ids.values, weights_by_query(ids, columns.get(WEIGHTS)), items)
            return state._replace(open=state.open.updated(batch))
        if LISTS in columns:  # Each row is a query from `update_lists`, with its ranked items first.
            lists = columns[LISTS]
            query, position = groups_and_offsets(lists.lengths)
            scores = np.where(position < lists.ranked_lengths[query], -position, -np.inf)
            items = single_items(query, scores, lists.grades)
            return state._replace(means=state.means.updated(CompleteQueries(items, columns[WEIGHTS])))
        # Each row is a query, with a score for every item.
        grades = columns[GRADES]
        excluded = columns[EXCLUDED].positions if EXCLUDED in columns else grades.positions[:0]
        chunks = ranked_matrix_chunks(
            columns[PREDICTION], grades.positions, grades.values, excluded, self.conventions.depth
        )
        return state._replace(means=_add_queries(state.means, chunks, columns[WEIGHTS]))

    def merge(self, states: Sequence[RankingState], *, within_limits: bool) -> RankingState:
        return reduce(_merge_pair, states)

    def compacted(self, state: RankingState) -> RankingState:
        return state._replace(open=state.open.compacted())

    def closed(self, state: RankingState) -> RankingState:
        return state._replace(means=self.all_means(state), open=self.empty.open)

    def dump(self, state: RankingState) -> State:
        return state._asdict() | {"means": state.means.dump(), "open": state.open.dump()}

    def restore(self, stored: State) -> RankingState:
        counts = stored["unanswered"], stored["unjudged"]
        expect(all(type(count) is int and count >= 0 for count in counts), "its counts are malformed")
        means = self.empty.means.restored(stored["means"])
        return RankingState(means, self.empty.open.restored(stored["open"]), *counts)

    def nbytes(self, state: RankingState) -> int:
        return state.means.nbytes + state.open.nbytes

    def all_means(self, state: RankingState) -> QueryMeans:
        """Return the mean metrics of the complete queries and of the open ones as they stand now."""
        ids, weights, items = state.open.as_batch()
        if len({*map(type, ids)}) > 1:  # An id that came as 1 and as "1", say from two files, is one query.
            kept, queries = np.unique(canonical_indexes(ids), return_inverse=True)
            weights, items = weights[kept], items._replace(query=queries.astype(np.int32)[items.query])
        return _add_queries(state.means, ranked_chunks(items, len(weights)), weights)

    def report(self, state: RankingState) -> Report:
        """Return the mean metrics of all queries, with notes on any that were unanswered or unjudged."""
        report = self.all_means(state).report()
        report.notes += unmatched_notes(state.unanswered, state.unjudged)
        return report


def _kept_rows(rows: Rows) -> Rows:
    """Drop the rows of excluded items. The rest keep their original positions, for error messages."""
    return rows if (kept := rows.kept_mask()) is None else rows.with_positions()[kept.nonzero()[0]]


def unmatched_notes(unanswered: int, unjudged: int) -> list[str]:
    """Return notes about the queries that were in only one file of a TREC qrels and run."""
    notes = []
    if unanswered:
        notes.append(f"Counted as 0: {format_query_count(unanswered)} in the qrels but not the run.")
    if unjudged:
        notes.append(f"Left out: {format_query_count(unjudged)} in the run but not the qrels.")
    return notes


def _add_queries(means: QueryMeans, chunks: Iterable[tuple[slice, Items]], weights: Floats) -> QueryMeans:
    """Add chunks of complete queries. Each chunk has its range of `weights`, and its items."""
    for queries, items in chunks:
        means = means.updated(CompleteQueries(items, weights[queries]))
    return means


def _merge_pair(ours: RankingState, theirs: RankingState) -> RankingState:
    """Merge two states, unless an open query has a different weight in each, or the total overflows."""
    batch = theirs.open.as_batch()
    if (conflict := ours.open.weights.first_conflict(batch.ids, batch.weights)) is not None:
        query = batch.ids[conflict]
        both = f"{ours.open.weights.by_id.get(query)} here and {batch.weights[conflict]} there"
        raise MergeError(f"Query {show(query)} has weight {both}.\n{USE_ONE_WEIGHT}")
    open_queries = ours.open.updated(batch)
    if ours.means.weight + theirs.means.weight + open_queries.weights.total > MAX_TOTAL_WEIGHT:
        raise MergeError(f"This merge {weight_overflow_text(MAX_TOTAL_WEIGHT)}")
    return RankingState(
        means=ours.means.merged(theirs.means),
        open=open_queries,
        unanswered=ours.unanswered + theirs.unanswered,
        unjudged=ours.unjudged + theirs.unjudged,
    )


class RankingEvaluator(Evaluator):
    """MAP, nDCG, MRR and their family, as means over queries. Tied scores give the mean over their orders.

    >>> evaluator = RankingEvaluator(k=(2, None))
    >>> evaluator.update([[1, 0, 1]], [[0.9, 0.8, 0.7]])
    >>> evaluator.update_lists([{"x", "z"}], [["x", "y"]])
    >>> report = evaluator.compute()
    >>> report["queries"], report["map_at_2"], round(report["map"], 4)
    (2, 0.5, 0.6667)

    Args:
        k: The cut-offs. None stands for the whole list. Without None, fewer items are sorted and kept.
        ap_denominator: AP@K divides by "min" of K and the relevant items, by all the "relevant" items, or by
            those "retrieved" in the top K.
        gain: nDCG's gain for grade g: "linear" g, or "exponential" 2^g - 1.
        min_grade: The lowest relevant grade. By default any grade above 0 is relevant.
        empty_queries: "skip" a query with nothing relevant, or count it as "zero".
        gauc_weight: GAUC weighs each query by its "rows", its "positives", or "uniform".
    """

    _engine: Engine[RankingTask]

    def __init__(
        self,
        *,
        k: int | Iterable[int | None] | None = (1, 5, 10, None),
        ap_denominator: Literal["min", "relevant", "retrieved"] = "min",
        gain: Literal["linear", "exponential"] = "linear",
        min_grade: float | None = None,
        empty_queries: Literal["skip", "zero"] = "skip",
        gauc_weight: Literal["rows", "positives", "uniform"] = "rows",
    ) -> None:
        task = RankingTask(
            settings.cutoffs(k),
            settings.choice("ap_denominator", ap_denominator, "min", "relevant", "retrieved"),
            settings.choice("gain", gain, "linear", "exponential"),
            settings.min_grade(min_grade),
            settings.choice("empty_queries", empty_queries, "skip", "zero"),
            settings.choice("gauc_weight", gauc_weight, "rows", "positives", "uniform"),
        )
        super().__init__(task)

    def update(
        self,
        y_true: Any,
        y_score: Any,
        sample_weight: Any = None,
        *,
        query_id: Any = None,
        exclude: Any = None,
    ) -> None:
        """Add two `(queries, items)` arrays of grades and scores, or with `query_id`, one row per item.

        Bad input raises `InputError` and changes nothing.

        Args:
            y_true: The relevance grade of each item.
            y_score: The score of each item. A score of -inf means that the item was not retrieved.
            sample_weight: The weight of each row. All the rows of one `query_id` must have the same weight.
            query_id: The query of each item. A query with an id may be spread over batches and shards.
            exclude: A mask like `y_score`, dense or sparse, of items that count in no metric, such as those
                that a user has already seen.
        """
        self._engine.update((y_true, y_score, sample_weight, query_id, exclude))

    def update_lists(self, relevant: Any, ranked: Any, sample_weight: Any = None) -> None:
        """Add complete queries as lists of item ids. Bad input raises `InputError` and changes nothing.

        Args:
            relevant: For each query, the ids of its relevant items, or a dict from id to grade.
            ranked: For each query, the ids of the retrieved items, best first.
            sample_weight: The weight of each query.
        """
        self._engine.add(self._engine.reader.read_lists(relevant, ranked, sample_weight))

    def compute(self) -> Report:
        """Return a report of every metric so far. docs/reference/metrics.md defines the keys."""
        return report_of(self)

    def pr_curve(self) -> CutoffCurve:
        """Return `(precision, recall, k)`, with the means at each cut-off from 1 to the largest k."""
        if not self._engine.task.conventions.max_cutoff:
            raise InputError("This evaluator has no cut-off.\nCreate it with one, such as k=(100, None).")
        return self._engine.task.all_means(read_state(self)).curve()


def count_unmatched(evaluator: RankingEvaluator, *, unanswered: int, unjudged: int) -> None:
    """Record how many queries were in only one file of a TREC qrels and run, for the report's notes."""
    engine = engine_of(evaluator)
    engine.merge(engine.task.empty._replace(unanswered=unanswered, unjudged=unjudged))
