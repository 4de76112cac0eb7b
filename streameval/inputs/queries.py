"""Reads grades and scores for ranking: whole queries as matrices, or rows with a query id."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from streameval._text import show
from streameval._types import Array, Floats
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import is_sparse
from streameval.inputs.batch import Column, Sieve
from streameval.inputs.labels import USE_TEXT_OR_INTEGERS, Labels
from streameval.inputs.names import require_one_order
from streameval.inputs.numbers import Scores, read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import DROPPED, MARKS, PREDICTION, WEIGHTS, Categorical, Rows
from streameval.inputs.schema import WEIGHT, Argument, Role, Schema

_LARGEST_EXPONENT = 1000
_FIX_IT = "Fix or drop such rows."
_NO_SCORE = "Fix such scores, or give an item that was not retrieved a score of -inf."
ONE_WEIGHT = "In ranking a weight belongs to a query. Give all its items the same one."
GRADES, QUERY, EXCLUDED = "grades", "query", "excluded"


@dataclass(frozen=True)
class Grades:
    """A column with a row of grades per query."""

    cells: Array  # The flat positions of the grades other than 0, ascending.
    values: Array
    width: int

    def __getitem__(self, rows: Array | slice) -> "Grades":
        queries = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        starts, stops = (self.cells.searchsorted(own * self.width) for own in (queries, queries + 1))
        query = np.arange(len(queries)).repeat(sizes := stops - starts)
        at = np.arange(len(query)) + (stops - sizes.cumsum())[query]
        return Grades(query * self.width + self.cells[at] % max(self.width, 1), self.values[at], self.width)


class QueryReader(Reader):
    schema = Schema(
        {"y_true": Argument(Role.GRADE), "y_score": Argument(Role.SCORE)}
        | WEIGHT
        | {"query_id": Argument(Role.ID, required=False), "exclude": Argument(Role.NUMBER, required=False)},
        score_type="raw",
    )

    def __init__(self, gain: str) -> None:
        self._gain = gain

    def call(
        self,
        y_true: Any,
        y_score: Any,
        sample_weight: Any = None,
        *,
        query_id: Any = None,
        exclude: Any = None,
    ) -> Any:
        return y_true, y_score, sample_weight, query_id, exclude

    def read(self, call: Any) -> Rows:
        y_true, y_score, sample_weight, query_id, exclude = call
        if query_id is None:
            rows = _read_matrices(y_true, y_score, sample_weight, self._gain)
            if exclude is None:
                return rows
            require_one_order("exclude", exclude, y_true)
            require_one_order("exclude", exclude, y_score, "y_score")
            cells = _excluded(exclude, shape := rows.columns[PREDICTION].shape)
            return rows.having({EXCLUDED: Grades(cells, cells, shape[1])})
        rows = _read_items(y_true, y_score, sample_weight, query_id, self._gain)
        if exclude is None:
            return rows
        marks = np.zeros(rows.size, np.uint8)
        marks[_excluded(exclude, rows.shape)] = DROPPED
        return rows.having({MARKS: marks})


def _excluded(exclude: Any, shape: tuple[int, ...]) -> Array:
    """The flat positions of those items, ascending."""
    remedy = "Pass a mask like y_score, dense or sparse, that is true for each item to leave out."
    try:
        column = None if is_sparse(exclude) else Column("exclude", exclude)
    except InputError as error:
        raise InputError(f"exclude is no mask.\n{remedy}") from error
    found = tuple(exclude.shape) if column is None else column.shape
    if found != shape and (0 not in found or 0 not in shape):
        raise InputError(f"exclude has shape {found}, but y_score has shape {shape}.\n{remedy}")
    cells, values = _sparse_cells(exclude) if column is None else _dense_cells(column)
    if (odd := ~(values >= 0)).any():
        position = tuple(map(int, np.unravel_index(cells[odd.argmax()], shape)))
        raise bad_value(
            Fault("exclude", position, "which is neither true nor false", remedy, value=values[odd][0])
        )
    return cells[values > 0]


def _read_matrices(y_true: Any, y_score: Any, sample_weight: Any, gain: str) -> Rows:
    """A row per query. They cannot wait, since a copy of a wide matrix would cost more than ranking it."""
    score = _score_column(y_score)
    truth = None if is_sparse(y_true) else Column("y_true", y_true)
    shape = tuple(y_true.shape) if truth is None else truth.shape
    if shape != score.shape:
        raise InputError(
            f"y_true has shape {shape}, but y_score has shape {score.shape}.\n"
            "Pass a grade and a score for every item. For lists of ids, use update_lists."
        )
    if len(shape) != 2 and shape != (0,):
        raise InputError(
            f"y_score has shape {shape}, but whole queries come as (queries, items).\n"
            "Pass query_id= to say which query each item belongs to, or wrap a single query in a list."
        )
    require_one_order("y_score", y_score, y_true)
    queries, width = shape[0], shape[-1]
    if width == 1 < queries:
        raise InputError(
            f"y_score has shape {shape}, so each query would have one item and nothing to rank.\n"
            "Pass query_id= to say which query each item belongs to."
        )
    cells, grades = _sparse_cells(y_true) if truth is None else _dense_cells(truth)
    if (at := first_bad_grade(grades, gain)) is not None:
        position = divmod(int(cells[at]), width)
        raise bad_value(Fault("y_true", position, *grade_fault(grades[at]), value=grades[at]))
    scores = Scores(score, Sieve("raise", _NO_SCORE)).values.reshape(queries, width)
    weights = query_weights(sample_weight, queries, width)
    columns = {GRADES: Grades(cells, grades, width), PREDICTION: scores, WEIGHTS: weights}
    return Rows(columns, queries, (queries,), can_wait=False)


def _read_items(y_true: Any, y_score: Any, sample_weight: Any, query_id: Any, gain: str) -> Rows:
    """A row per item."""
    truth, score, query = Column("y_true", y_true), _score_column(y_score), Column("query_id", query_id)
    score.require_shape_of(truth, "Pass a grade and a score for every item.")
    if query.shape:
        query.require_shape_of(
            truth, "Pass one query id per item, or one for the batch. Whole queries as rows need none."
        )
    else:
        query.values = query.values.repeat(len(truth.values))
    sieve = Sieve("raise", _FIX_IT)
    grades = Scores(truth, sieve).values
    if (at := first_bad_grade(grades, gain)) is not None:
        raise truth.error((at,), *grade_fault(grades[at]), grades[at])
    scores = Scores(score, Sieve("raise", _NO_SCORE)).values
    ids = Labels(query, sieve).coded(sieve, ("which is not a query id", USE_TEXT_OR_INTEGERS))
    columns = {QUERY: ids, GRADES: _narrowest(grades), PREDICTION: scores}
    if (by_row := read_weights(sample_weight, truth, sieve)) is not None:
        columns[WEIGHTS] = by_row
    return Rows(columns, len(scores), truth.shape)


def weights_by_query(ids: Categorical, by_row: Floats | None) -> Floats:
    """That of each query's first row."""
    weights = np.ones(len(ids.values))
    if by_row is not None:
        weights[ids.codes[::-1]] = by_row[::-1]
    return weights


def require_one_weight(rows: Rows, ids: Categorical, weights: Floats) -> None:
    """Not part of `read`, since a query may come again in another pane, with another weight."""
    if WEIGHTS in rows.columns and (found := _differing(rows.columns[WEIGHTS], weights[ids.codes])):
        raise rows.error("sample_weight", *found, ONE_WEIGHT)


def query_weights(sample_weight: Any, queries: int, width: int = 1) -> Floats:
    """From one number, one per query, or one per item."""
    if sample_weight is None:
        return np.ones(queries)
    column = Column("sample_weight", sample_weight)
    if column.shape not in ((), (queries,), (queries, 1), (queries, width)):
        raise InputError(
            f"sample_weight has shape {column.shape}, but there are {queries:,} queries.\n"
            "Pass one weight per query, or one number for the whole batch."
        )
    weights = cast(Floats, read_weights(sample_weight, column, Sieve("raise", _FIX_IT)))
    if len(weights) <= queries:
        return np.resize(weights, queries)
    if found := _differing(weights, weights[::width].repeat(width)):
        at, weight, problem = found
        raise column.error((at,), problem, ONE_WEIGHT, weight)
    return weights[::width]


def first_bad_grade(grades: Array, gain: str) -> int | None:
    good = np.isfinite(grades) & (grades <= (np.inf if gain == "linear" else _LARGEST_EXPONENT))
    return None if good.all() else int(good.argmin())


def grade_fault(grade: float) -> tuple[str, str]:
    if np.isfinite(grade):
        return "and 2 to that power is too large", 'Use gain="linear", or smaller grades.'
    return "which is not a grade", "Pass finite grades, with 0 for an item not judged."


def _score_column(y_score: Any) -> Column:
    if is_sparse(y_score):
        raise InputError(
            "y_score is sparse, so its absent items would be ranked with a score of 0.\n"
            "Pass a dense array, with -inf for the items that were not retrieved."
        )
    try:
        return Column("y_score", y_score)
    except InputError as error:
        advice = "For queries of different lengths, pass query_id=, or pad with grade 0 and score -inf."
        raise InputError(f"{error} {advice}") from error


def _dense_cells(truth: Column) -> tuple[Array, Array]:
    values = truth.values
    if values.dtype.kind not in "biuf":
        values = Scores(truth, Sieve("raise", _FIX_IT)).values
    step = 1 << 18  # NumPy finds True far faster than other numbers, and this keeps the mask small.
    parts = [np.flatnonzero(values[at : at + step] != 0) + at for at in range(0, len(values) or 1, step)]
    cells = np.concatenate(parts)
    return cells, values[cells].astype(np.float64)


def _sparse_cells(matrix: Any) -> tuple[Array, Array]:
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()  # This sorts each row too.
    row_starts = np.arange(rows.shape[0], dtype=np.int64) * rows.shape[1]
    return row_starts.repeat(np.diff(rows.indptr)) + rows.indices, rows.data.astype(np.float64)


def _differing(by_row: Floats, first_of_query: Floats) -> tuple[int, float, str] | None:
    """The first row whose weight is not its query's, that weight, and the problem."""
    for at in np.flatnonzero(by_row != first_of_query)[:1].tolist():
        return at, by_row[at], f"but another item of that query has {show(first_of_query[at])}"
    return None


def _narrowest(grades: Array) -> Array:
    """A copy, in float32 if that is exact. All grades of 0 or less mean the same."""
    grades = np.maximum(grades, 0)
    with np.errstate(over="ignore"):
        narrow = grades.astype(np.float32, copy=False)
    return narrow if (narrow == grades).all() else grades
