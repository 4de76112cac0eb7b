"""Reads, for each query, the ids that are relevant and the ids that were ranked."""

from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from numbers import Number, Real
from typing import Any

import numpy as np

from streameval._text import show
from streameval._types import Array, Floats
from streameval.errors import Fault, InputError, bad_value
from streameval.inputs.arrays import is_missing, is_sparse
from streameval.inputs.indexes import require_aligned
from streameval.inputs.labels import as_label
from streameval.inputs.queries import first_bad_grade, grade_fault, query_weights
from streameval.inputs.rows import WEIGHTS, Rows

LISTS = "lists"
_PLAIN_IDS = {int, str, bytes}
_PADDING = (-1, -100)


@dataclass(frozen=True)
class Lists:
    """Each query's ranked items in order, and then its judged items that were not ranked."""

    grades: Floats
    lengths: Array
    ranked: Array  # How many of each query's items have a rank.

    def __getitem__(self, rows: Array | slice) -> "Lists":
        lengths = self.lengths[rows]
        items = np.arange(lengths.sum()) + (self.lengths.cumsum()[rows] - lengths.cumsum()).repeat(lengths)
        return Lists(self.grades[items], lengths, self.ranked[rows])


def read_lists(relevant: Any, ranked: Any, sample_weight: Any, gain: str, depth: int | None) -> Rows:
    require_aligned({"relevant": relevant, "ranked": ranked, "sample_weight": sample_weight})
    judgements, rankings = _in_order(relevant, "relevant", ()), _in_order(ranked, "ranked", ())
    if len(judgements) != len(rankings):
        raise InputError(
            f"relevant has {len(judgements):,} entries, but ranked has {len(rankings):,}.\n"
            "Pass one list of ids per query in each."
        )
    grades: list[float] = []
    sizes, in_matrix = [], getattr(relevant, "ndim", 1) == 2
    judged_types: set[type] = set()
    ranked_types: set[type] = set()
    for query, (judgement, ranking) in enumerate(zip(judgements, rankings, strict=True)):
        unseen = _grades_by_id(judgement, query, gain, judged_types, in_matrix=in_matrix)
        ids = _ids(_in_order(ranking, "ranked", (query,)), "ranked", query, ranked_types)[:depth]
        while ids and ids[-1] in _PADDING and ids[-1] not in unseen:  # As nearest-neighbour indexes pad.
            ids.pop()
        grades += [unseen.pop(item, 0) for item in ids]  # So a repeated id earns nothing.
        grades += unseen.values()
        sizes.append((len(ids) + len(unseen), len(ids)))
    if judged_types and ranked_types and judged_types.isdisjoint(ranked_types):
        ours, theirs = (min(kind.__name__ for kind in kinds) for kinds in (judged_types, ranked_types))
        raise InputError(
            f"The relevant ids are {ours} and the ranked ids are {theirs}, so none can match.\n"
            "Convert both to one type."
        )
    lengths, ranked_lengths = np.array(sizes, np.int64).reshape(-1, 2).T
    lists = Lists(np.array(grades, float), lengths, ranked_lengths)
    return Rows(
        {LISTS: lists, WEIGHTS: query_weights(sample_weight, len(sizes))},
        len(sizes),
        (len(sizes),),
        can_wait=False,
    )


def _in_order(values: Any, name: str, position: tuple[int, ...]) -> list[Any]:
    if isinstance(values, Mapping | Set):
        remedy = (
            "Pass a list of ids, best first."
            if position
            else "Pass two lists, with the queries in one order."
        )
        raise bad_value(Fault(name, position, f"is a {type(values).__name__}, not an ordered list", remedy))
    if is_sparse(values):
        raise bad_value(Fault(name, position, "is a sparse matrix", "Pass it to update(), with the scores."))
    return _listed(values, name, position)


def _listed(values: Any, name: str, position: tuple[int, ...]) -> list[Any]:
    if type(values) is not list:
        if hasattr(values, "columns"):  # Iterating over a data frame gives its column names.
            values = np.asarray(values)
        convert = next((m for m in ("to_pylist", "as_py", "to_list", "tolist") if hasattr(values, m)), None)
        values = getattr(values, convert)() if convert else values
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        remedy = 'Pass one list of ids per query, such as [["a", "b"], ["c"]], even for one query or one id.'
        raise bad_value(Fault(name, position, f"is {show(values)}, where a list belongs", remedy))
    return values if type(values) is list else list(values)


def _grades_by_id(
    judgement: Any, query: int, gain: str, types: set[type], *, in_matrix: bool
) -> dict[Hashable, float]:
    if not isinstance(judgement, Mapping):
        ids = _ids(_listed(judgement, "relevant", (query,)), "relevant", query, types)
        if doubt := _doubt(judgement, ids, is_array=in_matrix or hasattr(judgement, "__array__")):
            raise bad_value(Fault("relevant", (query,), *doubt))
        return dict.fromkeys(ids, 1)
    ids, given = _ids(list(judgement), "relevant", query, types), list(judgement.values())
    grades = np.array([_number(grade) for grade in given])
    if (at := first_bad_grade(grades, gain)) is not None:
        raise bad_value(Fault("relevant", (query, show(ids[at])), *grade_fault(grades[at]), value=given[at]))
    return dict(zip(ids, grades.tolist(), strict=True))


def _doubt(judgement: Any, ids: list[Any], *, is_array: bool) -> tuple[str, str] | None:
    """Why these may not be ids at all, and the remedy."""
    if hasattr(judgement, "iloc") and list(judgement.index) != list(range(len(ids))):
        return "is a Series with an index", "Pass its to_dict() for grades by id, or its tolist() for ids."
    if ids and ids[-1] in _PADDING and not isinstance(judgement, Set) and (is_array or ids[-1] in ids[:-1]):
        return f"ends in {ids[-1]}, which looks like padding", "Leave padding out, or pass a set."
    if is_array and len(ids) > 2 and set(ids) <= {0, 1}:
        return "holds only 0s and 1s, so it looks like grades", "Pass the relevant ids, or use update()."
    return None


def _number(value: Any) -> float:
    if type(value) is not int and type(value) is not float:
        value = _unwrapped(value)
        if not isinstance(value, Real | Decimal):
            return np.nan
    return float(value) if abs(value) < 1e308 else np.nan


def _ids(values: list[Any], name: str, query: int, types: set[type]) -> list[Any]:
    if not (found := {*map(type, values)}) <= _PLAIN_IDS:
        values = [_id(_unwrapped(value), name, (query, at)) for at, value in enumerate(values)]
        found = {*map(type, values)}
    types |= found
    return values


def _unwrapped(value: Any) -> Any:
    """A tensor hashes by identity, so it would match nothing."""
    return value.tolist() if hasattr(value, "tolist") else value


def _id(value: Any, name: str, position: tuple[int, int]) -> Any:
    if (label := as_label(value)) is not None:
        return label
    # A tuple is most often an (id, score) pair.
    if not isinstance(value, Hashable) or isinstance(value, Number | tuple) or is_missing(value):
        remedy = "Pass ids, such as text or whole numbers, without their scores. Leave padding out."
        raise bad_value(Fault(name, position, f"is {show(value)}, which is not an id", remedy))
    return value
