"""Cells that hold several values: vectors of scores, marks for each label, and sets of labels."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import show, show_all, so_many
from streameval._types import Array, Label
from streameval.files.cells import (
    MISSING,
    CellError,
    as_strings,
    each_distinct,
    holds,
    is_list_type,
    is_text,
    plain_array,
)
from streameval.files.labels import Labels

_BRACKETS = ("[]", "()", "{}")
_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)")\s*|([^,]+)""")
_NUMPY_SCALAR = r"np\.\w+\(([^()]*)\)"  # As NumPy 2 prints one within a list.
_NAME_IT = Sentence(
    Advice("labels", "List every label in the template."),
    " If the cell holds several, say what parts them with ",
    Setting("label_separator", ...),
    ".",
)


def is_list(column: Any) -> bool:
    return is_list_type(column.type)


def has_brackets(column: Any) -> bool:
    """Whether it is text in which some cell may spell a list."""
    return is_text(column) and any(holds(column, pair[:1].encode()) for pair in _BRACKETS)


def vectors(column: Any) -> Any:
    """Lists, from text such as `[0.8, 0.2]` or NumPy's `[0.8 0.2]`."""
    if is_list(column):
        return column
    import pyarrow.compute as pc

    if pa.types.is_nested(column.type):
        raise CellError(0, "which is no vector", "Name each of its fields as a column, as in probs.cat.")
    texts = as_strings(column)
    if holds(texts, b"("):
        texts = pc.replace_substring_regex(texts, _NUMPY_SCALAR, r"\1")
    if (cut := np.asarray(pc.match_substring(texts, "...").fill_null(False))).any():
        remedy = "Save the vectors again as lists, or in Parquet."
        raise CellError(int(cut.argmax()), "of which NumPy printed only the ends", remedy)
    texts = pc.utf8_trim(texts, ' \t\r\n"' + "".join(_BRACKETS))
    texts = pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(sorted(MISSING))), None, texts)
    return pc.split_pattern_regex(texts, r"\s*;\s*" if holds(texts, b";") else r"\s*,\s*|\s+")


def label_lists(column: Any, separator: str | None) -> Any:
    """Lists, from text such as `a|b` or `['a', 'b']`. An empty cell has no label."""
    if is_list(column):
        return column

    def items(text: str) -> list[str] | None:
        if text and text.lower() in MISSING:
            return None
        if text[:1] + text[-1:] not in _BRACKETS:
            return [own for own in (text.split(separator) if separator else [text]) if own.strip()]
        if re.fullmatch(r"[-\d.\s]*", inner := re.sub(_NUMPY_SCALAR, r"\1", text[1:-1])):
            return inner.split()
        return [own for parts in _ITEM.findall(inner) if (own := "".join(parts).strip())]

    distinct, codes = each_distinct(column, items)
    return pa.array(distinct, pa.list_(pa.string())).take(pa.array(codes, mask=np.asarray(column.is_null())))


def lengths_of(lists: Any) -> Array:
    """-1 for a missing list."""
    import pyarrow.compute as pc

    return plain_array(pc.list_value_length(lists).cast(pa.int64()).fill_null(-1))


def require_one_length(lists: Any, width: int | None = None) -> int:
    lengths = lengths_of(lists)
    first = int(lengths[(lengths >= 0).argmax()]) if width is None else width
    if (odd := (lengths >= 0) & (lengths != first)).any():
        row = int(odd.argmax())
        if width is None:
            remedy = "Give them one length, or give each item a row of its own."
            raise CellError(row, f"and earlier lists have {so_many(first, 'value')}", remedy)
        problem = f"which has {so_many(lengths[row], 'value')}, and there are {width:,} classes"
        raise CellError(row, problem, "Give each row a value for every class, or name a column for each.")
    return max(first, 1)


def matrix(lists: Any, width: int | None, read: Callable[[Any], Any]) -> Array:
    width, lengths = require_one_length(lists, width), lengths_of(lists)
    values = _items(lists, lengths, read).reshape(-1, width)
    if not lists.null_count:
        return values
    whole = np.full((len(lists), width), np.nan, values.dtype if values.dtype.kind in "fO" else float)
    whole[lengths >= 0] = values
    return whole


def _items(lists: Any, lengths: Array, read: Callable[[Any], Any]) -> Array:
    try:
        return np.asarray(read(lists.flatten()))
    except CellError as error:
        error.row = _row_of(lengths, error.row)
        raise


def _row_of(lengths: Array, item: int) -> int:
    return int(lengths.clip(0).cumsum().searchsorted(item, "right"))


def are_marks(lists: Any, marks: Labels, width: int | None) -> bool:
    """Whether each list has a 0 or 1 for every label, rather than the labels that apply."""
    lengths = {*np.unique(lengths_of(lists)).tolist()} - {-1}
    if (
        len(lengths) != 1
        or not (min(lengths) > 1 or lengths == {width})
        or pa.types.is_nested(lists.type.value_type)
    ):
        return False
    return {*marks.read(lists.flatten()).tolist()} <= {*marks.known, None}


def marks_of_sets(lists: Any, names: Labels, labels: Sequence[Label], ignored: Sequence[Label]) -> Array:
    """A 0 or 1 for each label."""
    lengths = lengths_of(lists)
    place = {label: at for at, label in enumerate(labels)} | dict.fromkeys(ignored, len(labels))
    items = _items(lists, lengths, names.read).tolist()
    columns = np.fromiter((place.get(own, -1) for own in items), np.intp, len(items))
    for at in np.flatnonzero(columns < 0)[:1].tolist():
        problem = f"and {show(items[at])} is not among the labels ({show_all(labels)})"
        raise CellError(_row_of(lengths, at), problem, _NAME_IT)
    marks = np.zeros((len(lists), len(labels) + 1), np.float32)
    marks[np.arange(len(lists)).repeat(lengths.clip(0)), columns] = 1
    if {*items} <= {0, 1} and (repeats := marks.sum(axis=1) < lengths).any():
        problem = f"which is neither a set of labels nor a mark for each of the {len(labels):,}"
        raise CellError(int(repeats.argmax()), problem, "Give every row a 0 or 1 for each label.")
    marks[lengths < 0] = np.nan
    return marks[:, :-1]


def from_one_hot(marks: Array, classes: Sequence[Label]) -> Array:
    """Each row's class, or None if any of its marks is missing."""
    ones, is_missing = marks == 1, ((marks != marks) | np.equal(marks, np.array(None))).any(axis=1)
    if (odd := ~is_missing & ((ones.sum(axis=1) != 1) | ~(ones | (marks == 0)).all(axis=1))).any():
        remedy = Sentence("Give each row one 1, and 0 elsewhere.", Advice("multilabel", ""))
        raise CellError(int(odd.argmax()), "and the row's labels are not one-hot", remedy)
    labels: Array = np.array([*classes, None], object)[np.where(is_missing, -1, ones.argmax(axis=1))]
    return labels
