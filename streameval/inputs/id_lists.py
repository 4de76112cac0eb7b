"""Read a batch for `update_lists`: for each query, the relevant ids and the ids that the model ranked."""

from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from numbers import Number, Real
from typing import Any

import numpy as np

from streameval._text import show
from streameval._types import Array, Floats
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import concatenated_ranges, is_missing, is_sparse
from streameval.inputs.batch import Explanation
from streameval.inputs.indexes import require_aligned
from streameval.inputs.labels import as_label
from streameval.inputs.queries import QueryReader, explain_bad_grade, first_bad_grade, read_query_weights
from streameval.inputs.rows import WEIGHTS, Rows

LISTS = "lists"  # The name of the column that holds `RankedLists`.
_SIMPLE_ID_TYPES = {int, str, bytes}
_PADDING_IDS = (-1, -100)  # Nearest-neighbour indexes and tokenizers pad short lists with these.


@dataclass(frozen=True)
class RankedLists:
    """A column with a list of grades for each query: its ranked items in order, then its unranked ones."""

    grades: Floats  # The lists of all queries, end to end.
    lengths: Array  # The length of each query's list.
    ranked_lengths: Array  # How many of each query's items have a rank.

    def __getitem__(self, rows: Array | slice) -> "RankedLists":
        lengths = self.lengths[rows]
        items = concatenated_ranges(self.lengths.cumsum()[rows] - lengths, lengths)
        return RankedLists(self.grades[items], lengths, self.ranked_lengths[rows])


class RankingReader(QueryReader):
    """The reader of a `RankingEvaluator`, which also takes lists of ids. It keeps `depth` of each ranking."""

    def __init__(self, gain: str, depth: int | None) -> None:
        super().__init__(gain)
        self._depth = depth

    def read_lists(self, relevant: Any, ranked: Any, sample_weight: Any, **named: Any) -> Rows:
        if named:
            raise TypeError(f"update_lists() got an unexpected keyword argument {next(iter(named))!r}")
        return read_lists(relevant, ranked, sample_weight, self._gain, self._depth)


def read_lists(relevant: Any, ranked: Any, sample_weight: Any, gain: str, depth: int | None) -> Rows:
    """Return a row for each query, with the grades of its first `depth` ranked ids and of its other ids."""
    require_aligned({"relevant": relevant, "ranked": ranked, "sample_weight": sample_weight})
    judgements, rankings = _ordered_list(relevant, "relevant", ()), _ordered_list(ranked, "ranked", ())
    query_count = len(judgements)
    if query_count != len(rankings):
        raise InputError(
            f"relevant has {query_count:,} entries, but ranked has {len(rankings):,}.\n"
            "Pass one list of ids per query in each."
        )
    in_matrix = getattr(relevant, "ndim", 1) == 2
    grades: list[float] = []
    lengths, ranked_lengths = [], []
    relevant_types: set[type] = set()
    ranked_types: set[type] = set()
    for query, (judgement, ranking) in enumerate(zip(judgements, rankings, strict=True)):
        unranked = _grades_by_id(judgement, query, gain, relevant_types, in_matrix=in_matrix)
        ids = _checked_ids(_ordered_list(ranking, "ranked", (query,)), "ranked", query, ranked_types)[:depth]
        while ids and ids[-1] in _PADDING_IDS and ids[-1] not in unranked:
            ids.pop()
        grades += [unranked.pop(item, 0) for item in ids]  # Since it is popped, a repeated id earns nothing.
        grades += unranked.values()
        lengths.append(len(ids) + len(unranked))
        ranked_lengths.append(len(ids))
    if relevant_types and ranked_types and relevant_types.isdisjoint(ranked_types):
        relevant_type = min(kind.__name__ for kind in relevant_types)
        ranked_type = min(kind.__name__ for kind in ranked_types)
        raise InputError(
            f"The relevant ids are {relevant_type} and the ranked ids are {ranked_type}, so none can match.\n"
            "Convert both to one type."
        )
    lists = RankedLists(
        np.array(grades, float), np.array(lengths, np.int64), np.array(ranked_lengths, np.int64)
    )
    columns = {LISTS: lists, WEIGHTS: read_query_weights(sample_weight, query_count)}
    return Rows(columns, query_count, (query_count,), can_buffer=False)


def _ordered_list(values: Any, name: str, position: tuple[int, ...]) -> list[Any]:
    """Return `values` as a list whose order matters, so that a set or a dict is refused."""
    if isinstance(values, Mapping | Set):
        remedy = "Pass two lists, with the queries in one order."
        if position:  # These are the ids of one query.
            remedy = "Pass a list of ids, best first."
        raise bad_value(Fault(name, position, f"is a {type(values).__name__}, not an ordered list", remedy))
    if is_sparse(values):
        raise bad_value(Fault(name, position, "is a sparse matrix", "Pass it to update(), with the scores."))
    return _as_list(values, name, position)


def _as_list(values: Any, name: str, position: tuple[int, ...]) -> list[Any]:
    """Return any collection as a list. `name` and `position` locate it in an error message."""
    if type(values) is not list:
        if hasattr(values, "columns"):  # Iterating over a data frame gives its column names.
            values = np.asarray(values)
        for method in ("to_pylist", "as_py", "to_list", "tolist"):
            if hasattr(values, method):
                values = getattr(values, method)()
                break
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        remedy = 'Pass one list of ids per query, such as [["a", "b"], ["c"]], even for one query or one id.'
        raise bad_value(Fault(name, position, f"is {show(values)}, where a list belongs", remedy))
    return values if type(values) is list else list(values)


def _grades_by_id(
    judgement: Any, query: int, gain: str, id_types: set[type], *, in_matrix: bool
) -> dict[Hashable, float]:
    """Return one query's grades, from a dict of them or from a list of ids that each get the grade 1."""
    if not isinstance(judgement, Mapping):
        ids = _checked_ids(_as_list(judgement, "relevant", (query,)), "relevant", query, id_types)
        if explanation := _why_not_ids(judgement, ids, is_array=in_matrix or hasattr(judgement, "__array__")):
            raise bad_value(Fault("relevant", (query,), *explanation))
        return dict.fromkeys(ids, 1)
    ids, given = _checked_ids(list(judgement), "relevant", query, id_types), list(judgement.values())
    grades = np.array([_float_or_nan(grade) for grade in given])
    if (bad := first_bad_grade(grades, gain)) is not None:
        position = query, show(ids[bad])
        raise bad_value(Fault("relevant", position, *explain_bad_grade(grades[bad]), value=given[bad]))
    return dict(zip(ids, grades.tolist(), strict=True))


def _why_not_ids(judgement: Any, ids: list[Hashable], *, is_array: bool) -> Explanation | None:
    """Explain why one query's relevant ids look like grades or like a padded list, or return None."""
    if hasattr(judgement, "iloc") and list(judgement.index) != list(range(len(ids))):
        remedy = "Pass its to_dict() for grades by id, or its tolist() for ids."
        return Explanation("is a Series with an index", remedy)
    ends_in_padding = ids and ids[-1] in _PADDING_IDS and not isinstance(judgement, Set)
    if ends_in_padding and (is_array or ids[-1] in ids[:-1]):
        remedy = "Leave padding out, or pass a set."
        return Explanation(f"ends in {ids[-1]}, which looks like padding", remedy)
    if is_array and len(ids) > 2 and set(ids) <= {0, 1}:
        remedy = "Pass the relevant ids, or use update()."
        return Explanation("holds only 0s and 1s, so it looks like grades", remedy)
    return None


def _float_or_nan(value: Any) -> float:
    """Return a grade as a float, or NaN if it is not a number that a float can hold."""
    if type(value) is not int and type(value) is not float:
        value = _python_value(value)
        if not isinstance(value, Real | Decimal):
            return np.nan
    return float(value) if abs(value) < 1e308 else np.nan


def _checked_ids(values: list[Any], name: str, query: int, id_types: set[type]) -> list[Hashable]:
    """Return one query's ids as Python values that compare by value, and add their types to `id_types`."""
    types = {*map(type, values)}
    if not types <= _SIMPLE_ID_TYPES:
        values = [_as_id(_python_value(value), name, (query, index)) for index, value in enumerate(values)]
        types = {*map(type, values)}
    id_types |= types
    return values


def _python_value(value: Any) -> Any:
    """Unwrap a NumPy scalar or a tensor. A tensor hashes by identity, so as an id it would match nothing."""
    return value.tolist() if hasattr(value, "tolist") else value


def _as_id(value: object, name: str, position: tuple[int, int]) -> Hashable:
    if (label := as_label(value)) is not None:
        return label
    # A tuple is most often an (id, score) pair.
    if not isinstance(value, Hashable) or isinstance(value, Number | tuple) or is_missing(value):
        remedy = "Pass ids, such as text or whole numbers, without their scores. Leave padding out."
        raise bad_value(Fault(name, position, f"is {show(value)}, which is not an id", remedy))
    return value
