"""Read grades and scores for ranking: whole queries as the rows of matrices, or items with a query id."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from streameval._text import show
from streameval._types import Array, Floats
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import concatenated_ranges, is_sparse
from streameval.inputs.batch import Column, Explanation, RowFilter
from streameval.inputs.calls import PackedCall
from streameval.inputs.column_names import require_matching_columns
from streameval.inputs.labels import USE_TEXT_OR_INTEGERS, LabelColumn
from streameval.inputs.numbers import ScoreColumn, read_weights
from streameval.inputs.reader import Reader
from streameval.inputs.rows import DROPPED, MARKS, PREDICTION, WEIGHTS, Categorical, Rows
from streameval.inputs.schema import SAMPLE_WEIGHT, Argument, Role, Schema

GRADES, QUERY, EXCLUDED = "grades", "query", "excluded"  # The names of the columns that ranking adds.
USE_ONE_WEIGHT = "In ranking a weight belongs to a query. Give all its items the same one."
_FIX_OR_DROP = "Fix or drop such rows."
_FIX_MISSING_SCORES = "Fix such scores, or give an item that was not retrieved a score of -inf."
_NOT_A_QUERY_ID = Explanation("which is not a query id", USE_TEXT_OR_INTEGERS)
_MAX_EXPONENTIAL_GRADE = 1000  # The gain 2**grade overflows float64 from 1024 on.


@dataclass(frozen=True)
class SparseRows:
    """A column with a sparse row for each query: the grades of its items, or which items are excluded."""

    positions: Array  # The positions of the stored entries in the flattened matrix, ascending.
    values: Array  # The entries at those positions. All others are 0.
    width: int  # The number of items in each query.

    def __getitem__(self, rows: Array | slice) -> "SparseRows":
        queries = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        starts = self.positions.searchsorted(queries * self.width)
        counts = self.positions.searchsorted((queries + 1) * self.width) - starts
        entries = concatenated_ranges(starts, counts)
        new_rows, items = np.arange(len(queries)).repeat(counts), self.positions[entries] % max(self.width, 1)
        return SparseRows(new_rows * self.width + items, self.values[entries], self.width)


class QueryReader(Reader):
    """The reader of relevance grades and scores for ranking.

    With `query_id`, each row is an item, with the columns `QUERY`, `GRADES` and `PREDICTION`. Without it,
    each row is a whole query: `PREDICTION` is a matrix, and `GRADES` and `EXCLUDED` are `SparseRows`.
    """

    schema = Schema(
        {"y_true": Argument(Role.GRADE), "y_score": Argument(Role.SCORE)}
        | SAMPLE_WEIGHT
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
    ) -> PackedCall:
        return y_true, y_score, sample_weight, query_id, exclude

    def read(self, call: PackedCall) -> Rows:
        y_true, y_score, sample_weight, query_id, exclude = call
        if query_id is None:
            rows = _read_matrices(y_true, y_score, sample_weight, self._gain)
            if exclude is None:
                return rows
            require_matching_columns("exclude", exclude, "y_true", y_true)
            require_matching_columns("exclude", exclude, "y_score", y_score)
            shape = rows.columns[PREDICTION].shape
            positions = _excluded_positions(exclude, shape)
            # Only the positions matter, so they serve as the values too.
            return rows.with_columns({EXCLUDED: SparseRows(positions, positions, width=shape[1])})
        rows = _read_items(y_true, y_score, sample_weight, query_id, self._gain)
        if exclude is None:
            return rows
        marks = np.zeros(rows.size, np.uint8)
        marks[_excluded_positions(exclude, rows.shape)] = DROPPED
        return rows.with_columns({MARKS: marks})


def _excluded_positions(exclude: Any, shape: tuple[int, ...]) -> Array:
    """Return the flat positions, ascending, at which the dense or sparse mask `exclude` is true."""
    remedy = "Pass a mask like y_score, dense or sparse, that is true for each item to leave out."
    try:
        mask = exclude if is_sparse(exclude) else Column("exclude", exclude)
    except InputError as error:
        raise InputError(f"exclude is no mask.\n{remedy}") from error
    if mask.shape != shape and not (0 in mask.shape and 0 in shape):
        raise InputError(f"exclude has shape {mask.shape}, but y_score has shape {shape}.\n{remedy}")
    positions, values = _nonzero_entries(mask)
    if not (values >= 0).all():
        bad = (values >= 0).argmin()
        position = tuple(map(int, np.unravel_index(positions[bad], shape)))
        problem = "which is neither true nor false"
        raise bad_value(Fault("exclude", position, problem, remedy, value=values[bad]))
    return positions[values > 0]


def _read_matrices(y_true: Any, y_score: Any, sample_weight: Any, gain: str) -> Rows:
    """Return a row for each query, from grades and scores of shape (queries, items)."""
    score = _score_column(y_score)
    truth = y_true if is_sparse(y_true) else Column("y_true", y_true)
    shape = truth.shape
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
    require_matching_columns("y_score", y_score, "y_true", y_true)
    queries, width = shape[0], shape[-1]
    if width == 1 and queries > 1:
        raise InputError(
            f"y_score has shape {shape}, so each query would have one item and nothing to rank.\n"
            "Pass query_id= to say which query each item belongs to."
        )
    positions, grades = _nonzero_entries(truth)
    if (bad := first_bad_grade(grades, gain)) is not None:
        position = divmod(int(positions[bad]), width)
        raise bad_value(Fault("y_true", position, *explain_bad_grade(grades[bad]), value=grades[bad]))
    scores = ScoreColumn(score, RowFilter("raise", _FIX_MISSING_SCORES)).values.reshape(queries, width)
    weights = read_query_weights(sample_weight, queries, width)
    columns = {GRADES: SparseRows(positions, grades, width), PREDICTION: scores, WEIGHTS: weights}
    # These rows are not buffered, since a copy of a wide matrix would cost more than ranking it.
    return Rows(columns, queries, (queries,), can_buffer=False)


def _read_items(y_true: Any, y_score: Any, sample_weight: Any, query_id: Any, gain: str) -> Rows:
    """Return a row for each item, from grades, scores and query ids of one shape."""
    truth, score, query = Column("y_true", y_true), _score_column(y_score), Column("query_id", query_id)
    score.require_shape_of(truth, "Pass a grade and a score for every item.")
    if query.shape:
        remedy = "Pass one query id per item, or one for the batch. Whole queries as rows need none."
        query.require_shape_of(truth, remedy)
    else:
        query.values = query.values.repeat(len(truth.values))
    row_filter = RowFilter("raise", _FIX_OR_DROP)
    grades = ScoreColumn(truth, row_filter).values
    if (bad := first_bad_grade(grades, gain)) is not None:
        raise truth.error((bad,), *explain_bad_grade(grades[bad]), grades[bad])
    scores = ScoreColumn(score, RowFilter("raise", _FIX_MISSING_SCORES)).values
    ids = LabelColumn(query, row_filter).checked_categorical(row_filter, _NOT_A_QUERY_ID)
    columns = {QUERY: ids, GRADES: _compact_grades(grades), PREDICTION: scores}
    if (weights := read_weights(sample_weight, truth, row_filter)) is not None:
        columns[WEIGHTS] = weights
    return Rows(columns, len(scores), truth.shape)


def weights_by_query(ids: Categorical, row_weights: Floats | None) -> Floats:
    """Return the weight of each query in `ids.values`, which is the weight of its first row."""
    weights = np.ones(len(ids.values))
    if row_weights is not None:
        weights[ids.codes[::-1]] = row_weights[::-1]  # Of several assignments to one place, the last wins.
    return weights


def require_one_weight(rows: Rows, ids: Categorical, query_weights: Floats) -> None:
    """Raise if the weight of an item differs from that of its query.

    The reader does not check this, since a query may come again in another pane, with another weight.
    """
    weights = rows.columns.get(WEIGHTS)
    if weights is not None and (mismatch := _weight_mismatch(weights, query_weights[ids.codes])):
        row, problem = mismatch
        raise rows.error("sample_weight", row, weights[row], problem, USE_ONE_WEIGHT)


def read_query_weights(sample_weight: Any, queries: int, width: int = 1) -> Floats:
    """Return a weight for each query, given one number, one per query, or one for each of `width` items."""
    if sample_weight is None:
        return np.ones(queries)
    column = Column("sample_weight", sample_weight)
    if column.shape not in ((), (queries,), (queries, 1), (queries, width)):
        raise InputError(
            f"sample_weight has shape {column.shape}, but there are {queries:,} queries.\n"
            "Pass one weight per query, or one number for the whole batch."
        )
    weights = cast(Floats, read_weights(sample_weight, column, RowFilter("raise", _FIX_OR_DROP)))
    if not column.shape or len(weights) <= queries:
        return np.resize(weights, queries)
    if mismatch := _weight_mismatch(weights, weights[::width].repeat(width)):
        row, problem = mismatch
        raise column.error((row,), problem, USE_ONE_WEIGHT, weights[row])
    return weights[::width]


def first_bad_grade(grades: Array, gain: str) -> int | None:
    """Return the index of the first grade that is not finite or whose gain is too large, or None."""
    is_valid = np.isfinite(grades) & (grades <= (np.inf if gain == "linear" else _MAX_EXPONENTIAL_GRADE))
    return None if is_valid.all() else int(is_valid.argmin())


def explain_bad_grade(grade: float) -> Explanation:
    """Explain a grade that `first_bad_grade` found."""
    if np.isfinite(grade):
        return Explanation("and 2 to that power is too large", 'Use gain="linear", or smaller grades.')
    return Explanation("which is not a grade", "Pass finite grades, with 0 for an item not judged.")


def _score_column(y_score: Any) -> Column:
    """Return y_score as a column, with advice for ranking if it is sparse or ragged."""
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


def _nonzero_entries(matrix: Any) -> tuple[Array, Floats]:
    """Return the ascending flat positions, and the values, of the entries other than 0.

    `matrix` is a `Column`, or a SciPy sparse matrix, whose stored zeros are returned too.
    """
    if is_sparse(matrix):
        csr = matrix.tocsr(copy=True)
        csr.sum_duplicates()  # This sorts each row too.
        row_starts = np.arange(csr.shape[0], dtype=np.int64) * csr.shape[1]
        return row_starts.repeat(np.diff(csr.indptr)) + csr.indices, csr.data.astype(np.float64)
    values = matrix.values
    if values.dtype.kind not in "biuf":
        values = ScoreColumn(matrix, RowFilter("raise", _FIX_OR_DROP)).values
    step = 1 << 18  # NumPy finds True far faster than other numbers, and chunks keep that mask small.
    starts = range(0, max(len(values), 1), step)
    by_chunk = [np.flatnonzero(values[start : start + step] != 0) + start for start in starts]
    positions = np.concatenate(by_chunk)
    return positions, values[positions].astype(np.float64)


def _weight_mismatch(weights: Floats, expected: Floats) -> tuple[int, str] | None:
    """Return the first row whose weight is not the expected one, and the words for its error, or None."""
    rows = np.flatnonzero(weights != expected)
    if not len(rows):
        return None
    return int(rows[0]), f"but another item of that query has {show(expected[rows[0]])}"


def _compact_grades(grades: Array) -> Array:
    """Return a copy of the grades, in float32 if that is exact. A negative grade means 0, and becomes 0."""
    grades = np.maximum(grades, 0)
    with np.errstate(over="ignore"):
        narrow = grades.astype(np.float32, copy=False)
    return narrow if (narrow == grades).all() else grades
