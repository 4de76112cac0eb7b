"""Read the names of a table's columns as classes, and refuse a table whose names contradict its order."""

import re
import string
from collections.abc import Sequence
from itertools import product, takewhile
from typing import Any

from streameval._text import show_all
from streameval.errors import InputError
from streameval.inputs.labels import as_label

_BINARY_SYNONYMS = {
    **dict.fromkeys(("false", "no", "negative", "neg"), "0"),
    **dict.fromkeys(("true", "yes", "positive", "pos"), "1"),
}


def column_names(data: Any) -> list[str] | None:
    """Return the names of a table's columns as text, or None if `data` has no named columns."""
    names = getattr(data, "column_names", getattr(data, "columns", None))
    # Columns 0, 1, 2 and so on are what a data frame has when nobody named them.
    if names is None or list(names) == list(range(len(names))):
        return None
    return [str(name if (label := as_label(name)) is None else label) for name in names]


def strip_shared_affixes(names: Sequence[str]) -> list[str]:
    """Return column names without the words that all of them start or end with, which leaves the classes.

    >>> strip_shared_affixes([".pred_cat", ".pred_cow"]), strip_shared_affixes(["p1", "p10"])
    (['cat', 'cow'], ['1', '10'])
    >>> strip_shared_affixes(["p(cat)", "p(rat)"]), strip_shared_affixes(["catProb", "cowProb"])
    (['cat', 'rat'], ['cat', 'cow'])
    >>> strip_shared_affixes(["cat", "cow"])
    ['cat', 'cow']
    """
    return _strip_suffix(_strip_prefix(names))


def candidate_class_names(names: Sequence[str]) -> list[Sequence[str]]:
    """Return each way to read column names as classes, with the most literal first."""
    return [names, _strip_prefix(names), _strip_suffix(names), strip_shared_affixes(names)]


def require_column_order(name: str, names: Sequence[str], expected: Sequence[str], described_as: str) -> None:
    """Raise if the columns of the argument `name` are named for the `expected` ones, but in another order.

    `described_as` says in the message what the expected names are, as in "the classes".
    """
    if names == expected:
        return
    as_given = map(_normalized, candidate_class_names(names))
    as_expected = map(_normalized, candidate_class_names(expected))
    for given_order, expected_order in product(as_given, as_expected):
        if given_order != expected_order and sorted(given_order) == sorted(expected_order):
            raise InputError(
                f"{name} has the columns {show_all(names)}, but {described_as} are {show_all(expected)}.\n"
                "Select the columns in that order."
            )


def require_matching_columns(name: str, data: Any, other_name: str, other: Any) -> None:
    """Raise if two tables are paired column by column, but a name that both have is in different places."""
    if not (names := column_names(data)) or not (other_names := column_names(other)):
        return
    require_column_order(name, names, other_names, f"those of {other_name}")
    shared = {*names} & {*other_names}
    if any(column != paired and column in shared for column, paired in zip(names, other_names, strict=False)):
        raise InputError(
            f"{name} has the columns {show_all(names)}, but those of {other_name} are "
            f"{show_all(other_names)}.\nSelect the same columns of both, in one order."
        )


def _strip_prefix(names: Sequence[str]) -> list[str]:
    """Remove the prefix that all names share, as far as a number, a separator or a camel-case boundary."""
    shared = _shared_prefix(names)
    before_number = shared.rstrip(string.digits)
    whole_words = re.sub(r"[^\W_]*$", "", shared)
    for prefix in (before_number, whole_words):
        stripped = [name.removeprefix(prefix) for name in names]
        if all(re.match(r"\d+(?![^\W_])", name) for name in stripped):  # Each starts with a whole number.
            return stripped
    is_camel_case = shared[-1:].islower() and all(name[len(shared) :][:1].isupper() for name in names)
    return [name.removeprefix(shared if is_camel_case else whole_words) for name in names]


def _strip_suffix(names: Sequence[str]) -> list[str]:
    """Remove the suffix that all names share, from a separator or a capital on, unless that empties one."""
    shared = _shared_prefix([name[::-1] for name in names])[::-1]
    suffix = re.search(r"([\W_]|[A-Z](?=[a-z])).*", shared, re.DOTALL)
    stripped = [name.removesuffix(suffix[0] if suffix else "") for name in names]
    return stripped if all(stripped) else [*names]


def _shared_prefix(names: Sequence[str]) -> str:
    if len(names) < 2:
        return ""
    pairs = zip(min(names), max(names), strict=False)  # What the first and the last share, all do.
    return "".join(letter for letter, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _normalized(names: Sequence[str]) -> list[str]:
    """Return names in lower case, with words such as "no" and "yes" as "0" and "1"."""
    return [_BINARY_SYNONYMS.get(name, name) for name in map(str.casefold, names)]
