"""Every metric of a ranker, a search engine or a recommender."""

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
from streameval.core.evaluator import Evaluator, engine_of, read, report_of
from streameval.core.task import Task
from streameval.errors import InputError, MergeError, expect
from streameval.formulas.items import Items, by_query, matrix_items, single_items
from streameval.formulas.ragged import spread
from streameval.formulas.retrieval import CutoffCurve
from streameval.inputs import settings
from streameval.inputs.id_lists import LISTS, read_lists
from streameval.inputs.numbers import HEAVIEST, too_heavy
from streameval.inputs.numbers_as_text import places_as_numbers
from streameval.inputs.queries import (
    EXCLUDED,
    GRADES,
    ONE_WEIGHT,
    QUERY,
    QueryReader,
    require_one_weight,
    weights_by_query,
)
from streameval.inputs.rows import PREDICTION, WEIGHTS, Rows
from streameval.report import Report
from streameval.summaries.open_queries import OpenQueries, Part, QueryWeights
from streameval.summaries.query_means import Conventions, Queries, QueryMeans, count_queries


class Ranks(NamedTuple):
    means: QueryMeans  # Of the whole queries.
    open: OpenQueries
    unanswered: int = 0  # The queries that were in only one file of a TREC pair.
    unjudged: int = 0


class Constraints(NamedTuple):
    whole: float  # The weight of the whole queries.
    open: QueryWeights


@dataclass(frozen=True)
class RankingTask(Task[Ranks]):
    k: list[int | None]
    ap_denominator: str
    gain: str
    min_grade: float | None
    empty_queries: str
    gauc_weight: str

    @cached
    def rules(self) -> Conventions:
        return Conventions(*astuple(self))

    @cached
    def reader(self) -> QueryReader:
        return QueryReader(self.gain)

    @cached
    def empty(self) -> Ranks:
        return Ranks(QueryMeans.of_nothing(self.rules), OpenQueries(self.rules.depth))

    def constraints(self, state: Ranks) -> Constraints:
        return Constraints(state.means.weight, state.open.weights)

    def validate(self, constraints: Constraints, rows: Rows) -> Constraints:
        if QUERY in rows.columns:
            ids = (rows := _counted(rows)).columns[QUERY].dense()
            weights = weights_by_query(ids, rows.columns.get(WEIGHTS))
            require_one_weight(rows, ids, weights)
            if (at := constraints.open.first_conflict(ids.values, weights)) is not None:
                query = ids.values[at]
                problem = (
                    f"which has weight {weights[at]} here, and had {constraints.open.by_id.get(query)} before"
                )
                raise rows.error("query_id", ids.first_row(query), query, problem, ONE_WEIGHT)
            constraints = Constraints(constraints.whole, constraints.open.updated(ids.values, weights))
        else:
            with np.errstate(over="ignore"):
                constraints = Constraints(
                    constraints.whole + float(rows.columns[WEIGHTS].sum()), constraints.open
                )
        if constraints.whole + constraints.open.total > HEAVIEST:
            raise InputError(f"sample_weight {too_heavy(HEAVIEST)}")
        return constraints

    def buffer_bytes(self, state: Ranks, constraints: Constraints) -> int:
        return TUNING.ranking_buffer_bytes

    def update(self, state: Ranks, rows: Rows, constraints: Constraints, *, may_spill: bool) -> Ranks:
        columns = _counted(rows).columns
        if QUERY in columns:
            ids = columns[QUERY].dense()
            items = single_items(ids.codes.astype(np.int32), columns[PREDICTION] + 0, columns[GRADES].copy())
            part = Part(ids.values, weights_by_query(ids, columns.get(WEIGHTS)), items)
            return state._replace(open=state.open.updated(part))
        if LISTS in columns:
            grades, lengths, ranked = columns[LISTS].grades, columns[LISTS].lengths, columns[LISTS].ranked
            query, place = spread(lengths)
            items = single_items(query, np.where(place < ranked[query], -place, -np.inf), grades)
            return state._replace(means=state.means.updated(Queries(items, columns[WEIGHTS])))
        grades = columns[GRADES]
        excluded = columns[EXCLUDED].cells if EXCLUDED in columns else grades.cells[:0]
        parts = matrix_items(columns[PREDICTION], grades.cells, grades.values, excluded, self.rules.depth)
        return state._replace(means=_means_with(state.means, parts, columns[WEIGHTS]))

    def merge(self, states: Sequence[Ranks], *, within_limits: bool) -> Ranks:
        return reduce(_merged, states)

    def compacted(self, state: Ranks) -> Ranks:
        return state._replace(open=state.open.compacted())

    def closed(self, state: Ranks) -> Ranks:
        return state._replace(means=self.all_means(state), open=self.empty.open)

    def dump(self, state: Ranks) -> State:
        return state._asdict() | {"means": state.means.dump(), "open": state.open.dump()}

    def restore(self, stored: State) -> Ranks:
        tallies = stored["unanswered"], stored["unjudged"]
        expect(all(type(tally) is int and tally >= 0 for tally in tallies), "its tallies are malformed")
        return Ranks(
            self.empty.means.restored(stored["means"]), self.empty.open.restored(stored["open"]), *tallies
        )

    def nbytes(self, state: Ranks) -> int:
        return state.means.nbytes + state.open.nbytes

    def all_means(self, state: Ranks) -> QueryMeans:
        ids, weights, items = state.open.whole
        if len({*map(type, ids)}) > 1:  # An id that came as 1 and as "1", say from two files, is one query.
            kept, queries = np.unique(places_as_numbers(ids), return_inverse=True)
            weights, items = weights[kept], items._replace(query=queries.astype(np.int32)[items.query])
        return _means_with(state.means, by_query(items, len(weights)), weights)

    def report(self, state: Ranks) -> Report:
        report = self.all_means(state).report()
        report.notes += unmatched_notes(state.unanswered, state.unjudged)
        return report


def _counted(rows: Rows) -> Rows:
    return rows if (counted := rows.counted()) is None else rows.placed()[counted.nonzero()[0]]


def unmatched_notes(unanswered: int, unjudged: int) -> list[str]:
    return [f"Counted as 0: {count_queries(unanswered)} in the qrels but not the run."] * bool(unanswered) + [
        f"Left out: {count_queries(unjudged)} in the run but not the qrels."
    ] * bool(unjudged)


def _means_with(means: QueryMeans, parts: Iterable[tuple[slice, Items]], weights: Floats) -> QueryMeans:
    for queries, items in parts:
        means = means.updated(Queries(items, weights[queries]))
    return means


def _merged(ours: Ranks, theirs: Ranks) -> Ranks:
    part = theirs.open.whole
    if (at := ours.open.weights.first_conflict(part.ids, part.weights)) is not None:
        both = f"{ours.open.weights.by_id.get(part.ids[at])} here and {part.weights[at]} there"
        raise MergeError(f"Query {show(part.ids[at])} has weight {both}.\n{ONE_WEIGHT}")
    queries = ours.open.updated(part)
    if ours.means.weight + theirs.means.weight + queries.weights.total > HEAVIEST:
        raise MergeError(f"This merge {too_heavy(HEAVIEST)}")
    unmatched = ours.unanswered + theirs.unanswered, ours.unjudged + theirs.unjudged
    return Ranks(ours.means.merged(theirs.means), queries, *unmatched)


class RankingEvaluator(Evaluator):
    """MAP, nDCG, MRR and their family, as means over queries. Tied scores give the mean over their orders.

    >>> evaluator = RankingEvaluator(k=(2, None))
    >>> evaluator.update([[1, 0, 1]], [[0.9, 0.8, 0.7]])
    >>> evaluator.update_lists([{"x", "z"}], [["x", "y"]])
    >>> report = evaluator.compute()
    >>> report["queries"], report["map_at_2"], round(report["map"], 4)
    (2, 0.5, 0.6667)

    Args:
        k: The cut-offs. None is the whole list; without it, less is sorted and kept.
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

        A query with an id may be spread over batches and shards. A score of -inf means not retrieved.
        `exclude` is a mask like `y_score`, dense or sparse, of items that are in no key, such as those that a
        user has seen. Bad input raises `InputError` and changes nothing.
        """
        self._engine.update((y_true, y_score, sample_weight, query_id, exclude))

    def update_lists(self, relevant: Any, ranked: Any, sample_weight: Any = None) -> None:
        """Add, per query, the relevant ids (or a dict of id to grade) and the ranked ids, best first."""
        rules = self._engine.task.rules
        self._engine.add(read_lists(relevant, ranked, sample_weight, rules.gain, rules.depth))

    def compute(self) -> Report:
        """Every metric of the queries so far. docs/reference/metrics.md defines the keys."""
        return report_of(self)

    def pr_curve(self) -> CutoffCurve:
        """`(precision, recall, k)`: their means at each cut-off from 1 to the largest k."""
        if not self._engine.task.rules.last_cutoff:
            raise InputError("This evaluator has no cut-off.\nCreate it with one, such as k=(100, None).")
        return self._engine.task.all_means(read(self)).curve()


def count_unmatched(evaluator: RankingEvaluator, *, unanswered: int, unjudged: int) -> None:
    engine = engine_of(evaluator)
    engine.merge(engine.task.empty._replace(unanswered=unanswered, unjudged=unjudged))
