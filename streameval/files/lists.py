"""Parses cells that hold several values: vectors of scores, sets of labels, and indicators.

Indicators are a 0 or 1 for each label, which says whether that label applies to the row.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import pluralize, show, show_all
from streameval._types import Array, Label
from streameval.files.cells import (
    MISSING_TEXTS,
    CellError,
    are_missing,
    as_strings,
    contains_byte,
    is_list_type,
    is_text,
    read_distinct,
    refuse_rows,
    to_numpy,
)
from streameval.files.labels import LabelParser

_BRACKETS = ("[]", "()", "{}")
_LIST_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)")\s*|([^,]+)""")
NUMPY_SCALAR = r"np\.\w+\(([^()]*)\)"  # As NumPy 2 prints one within a list.
_IF_UNKNOWN_LABEL = Sentence(
    Advice("labels", "List every label in the template."),
    " If the cell holds several, say what parts them with ",
    Setting("label_separator", ...),
    ".",
)


def is_list(column: pa.Array) -> bool:
    return is_list_type(column.type)


def has_brackets(column: pa.Array) -> bool:
    """Return whether a column is text in which some cell may spell a list."""
    return is_text(column) and any(contains_byte(column, pair[:1].encode()) for pair in _BRACKETS)


def split_vectors(column: pa.Array) -> pa.Array:
    """Return a column as lists, splitting text such as `[0.8, 0.2]` or NumPy's `[0.8 0.2]`."""
    if is_list(column):
        return column
    import pyarrow.compute as pc

    if pa.types.is_nested(column.type):
        raise CellError(0, "which is no vector", "Name each of its fields as a column, as in probs.cat.")
    texts = as_strings(column)
    if contains_byte(texts, b"("):
        texts = pc.replace_substring_regex(texts, NUMPY_SCALAR, r"\1")
    is_abridged = np.asarray(pc.match_substring(texts, "...").fill_null(False))
    remedy = "Save the vectors again as lists, or in Parquet."
    refuse_rows(is_abridged, "of which NumPy printed only the ends", remedy)
    texts = pc.utf8_trim(texts, ' \t\r\n"' + "".join(_BRACKETS))
    texts = pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(sorted(MISSING_TEXTS))), None, texts)
    return pc.split_pattern_regex(texts, r"\s*;\s*" if contains_byte(texts, b";") else r"\s*,\s*|\s+")


def label_lists(column: pa.Array, separator: str | None) -> pa.Array:
    """Return a column as lists, splitting text such as `a|b` or `['a', 'b']`. An empty cell has no label."""
    if is_list(column):
        return column

    def split(text: str) -> list[str] | None:
        if text and text.lower() in MISSING_TEXTS:
            return None
        if text[:1] + text[-1:] not in _BRACKETS:
            items = text.split(separator) if separator else [text]
            return [item for item in items if item.strip()]
        inner = re.sub(NUMPY_SCALAR, r"\1", text[1:-1])
        if re.fullmatch(r"[-\d.\s]*", inner):  # NumPy prints no commas.
            return inner.split()
        return [item for groups in _LIST_ITEM.findall(inner) if (item := "".join(groups).strip())]

    distinct, codes = read_distinct(column, split)
    return pa.array(distinct, pa.list_(pa.string())).take(pa.array(codes, mask=np.asarray(column.is_null())))


def list_lengths(lists: pa.Array) -> Array:
    """Return the length of each list, or -1 where the list is missing."""
    import pyarrow.compute as pc

    return to_numpy(pc.list_value_length(lists).cast(pa.int64()).fill_null(-1))


def require_one_length(lists: pa.Array, class_count: int | None = None) -> int:
    """Return the lists' common length, at least 1. It must be `class_count`, if that is given."""
    lengths = list_lengths(lists)
    expected = int(lengths[(lengths >= 0).argmax()]) if class_count is None else class_count
    if (differs := (lengths >= 0) & (lengths != expected)).any():
        row = int(differs.argmax())
        if class_count is None:
            remedy = "Give them one length, or give each item a row of its own."
            raise CellError(row, f"and earlier lists have {pluralize(expected, 'value')}", remedy)
        problem = f"which has {pluralize(lengths[row], 'value')}, and there are {class_count:,} classes"
        raise CellError(row, problem, "Give each row a value for every class, or name a column for each.")
    return max(expected, 1)


def to_matrix(lists: pa.Array, class_count: int | None, parse: Callable[[pa.Array], Array]) -> Array:
    """Parse the items of lists of one length into a matrix. A missing list becomes a row of NaN."""
    width, lengths = require_one_length(lists, class_count), list_lengths(lists)
    values = _parse_items(lists, lengths, parse).reshape(-1, width)
    if not lists.null_count:
        return values
    matrix = np.full((len(lists), width), np.nan, values.dtype if values.dtype.kind in "fO" else float)
    matrix[lengths >= 0] = values
    return matrix


def _parse_items(lists: pa.Array, lengths: Array, parse: Callable[[pa.Array], Array]) -> Array:
    """Parse the items of all the lists as one column, and point any `CellError` at the item's row."""
    try:
        return np.asarray(parse(lists.flatten()))
    except CellError as error:
        error.row = _row_of_item(lengths, error.row)
        raise


def _row_of_item(lengths: Array, item: int) -> int:
    return int(lengths.clip(0).cumsum().searchsorted(item, "right"))


def are_indicators(lists: pa.Array, parser: LabelParser, width: int | None) -> bool:
    """Return whether each list has a 0 or 1 for every label, rather than the labels that apply.

    `parser` reads 0 and 1, and `width` is the number of labels, if that is known.
    """
    lengths = {*np.unique(list_lengths(lists)).tolist()} - {-1}
    if len(lengths) != 1 or pa.types.is_nested(lists.type.value_type):
        return False
    (length,) = lengths
    if length <= 1 and length != width:
        return False
    return {*parser.read(lists.flatten()).tolist()} <= {*parser.listed, None}


def sets_to_indicators(
    lists: pa.Array, parser: LabelParser, labels: Sequence[Label], ignored: Sequence[Label]
) -> Array:
    """Turn each row's list of labels into a 0 or 1 for each of `labels`. A missing list gives NaN."""
    lengths = list_lengths(lists)
    # Ignored labels go to one more column, which is dropped at the end.
    column_of = {label: index for index, label in enumerate(labels)} | dict.fromkeys(ignored, len(labels))
    items = _parse_items(lists, lengths, parser.read).tolist()
    columns = np.fromiter((column_of.get(item, -1) for item in items), np.intp, len(items))
    if (is_unknown := columns < 0).any():
        first = int(is_unknown.argmax())
        problem = f"and {show(items[first])} is not among the labels ({show_all(labels)})"
        raise CellError(_row_of_item(lengths, first), problem, _IF_UNKNOWN_LABEL)
    indicators = np.zeros((len(lists), len(labels) + 1), np.float32)
    indicators[np.arange(len(lists)).repeat(lengths.clip(0)), columns] = 1
    if {*items} <= {0, 1}:  # A list such as [0, 0, 1] repeats a label, so it is meant as indicators.
        problem = f"which is neither a set of labels nor a mark for each of the {len(labels):,}"
        refuse_rows(indicators.sum(axis=1) < lengths, problem, "Give every row a 0 or 1 for each label.")
    indicators[lengths < 0] = np.nan
    return indicators[:, :-1]


def from_one_hot(indicators: Array, classes: Sequence[Label]) -> Array:
    """Return each row's class, or None if any of its indicators is missing."""
    is_one, is_missing = indicators == 1, are_missing(indicators).any(axis=1)
    is_one_hot = (is_one.sum(axis=1) == 1) & (is_one | (indicators == 0)).all(axis=1)
    remedy = Sentence("Give each row one 1, and 0 elsewhere.", Advice("multilabel", ""))
    refuse_rows(~is_missing & ~is_one_hot, "and the row's labels are not one-hot", remedy)
    return np.array([*classes, None], object).take(np.where(is_missing, -1, is_one.argmax(axis=1)))
