"""What the names of a table's columns say, where they contradict its order."""

import re
import string
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from streameval._text import show_all
from streameval.errors import InputError
from streameval.inputs.labels import as_label

_TRUTH = dict.fromkeys(("false", "no", "negative", "neg"), "0") | dict.fromkeys(
    ("true", "yes", "positive", "pos"), "1"
)


def column_names(data: Any) -> list[str] | None:
    names = getattr(data, "column_names", getattr(data, "columns", None))
    # Columns 0, 1, 2 and so on are what a data frame has when nobody named them.
    if names is None or list(names) == list(range(len(names))):
        return None
    return [str(name if (label := as_label(name)) is None else label) for name in names]


def stems(names: Sequence[str]) -> list[str]:
    """The classes that some columns are named for: the words that the names do not share.

    >>> stems([".pred_cat", ".pred_cow"]), stems(["p1", "p10"]), stems(["p(cat)", "p(rat)"])
    (['cat', 'cow'], ['1', '10'], ['cat', 'rat'])
    >>> stems(["cat", "cow"]), stems(["catProb", "cowProb"])
    (['cat', 'cow'], ['cat', 'cow'])
    """
    return _without_suffix(_without_prefix(names))


def spellings(names: Sequence[str]) -> list[Sequence[str]]:
    """Each way to read the names as classes, the most literal first."""
    return [names, _without_prefix(names), _without_suffix(names), stems(names)]


def _without_prefix(names: Sequence[str]) -> list[str]:
    shared = _shared_start(names)
    for prefix in (shared.rstrip(string.digits), re.sub(r"[^\W_]*$", "", shared)):
        rest = [name.removeprefix(prefix) for name in names]
        if all(re.match(r"\d+(?![^\W_])", own) for own in rest):
            return rest
    is_camel = shared[-1:].islower() and all(name[len(shared) :][:1].isupper() for name in names)
    return [name.removeprefix(shared) for name in names] if is_camel else rest


def _without_suffix(names: Sequence[str]) -> list[str]:
    shared = _shared_start([name[::-1] for name in names])[::-1]
    suffix = re.search(r"([\W_]|[A-Z](?=[a-z])).*|$", shared, re.DOTALL)
    rest = [name.removesuffix(suffix[0] if suffix else "") for name in names]
    return rest if all(rest) else [*names]


def _shared_start(names: Sequence[str]) -> str:
    if len(names) < 2:
        return ""
    return "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(min(names), max(names))))  # noqa: B905


def require_column_order(name: str, names: Sequence[str], wanted: Sequence[str], whose: str) -> None:
    """Columns that are named for what they stand for must come in its order."""
    if names == wanted:
        return
    ours, theirs = ([_comparable(own) for own in spellings(side)] for side in (names, wanted))
    for given, expected in ((given, expected) for given in ours for expected in theirs):
        if given != expected and sorted(given) == sorted(expected):
            raise InputError(
                f"{name} has the columns {show_all(names)}, but {whose} are {show_all(wanted)}.\n"
                "Select the columns in that order."
            )


def require_one_order(name: str, data: Any, other: Any, other_name: str = "y_true") -> None:
    """Raise if two tables are paired column by column, but a name that both have is in different places."""
    if not (names := column_names(data)) or not (wanted := column_names(other)):
        return
    require_column_order(name, names, wanted, f"those of {other_name}")
    shared = {*names} & {*wanted}
    if any(given != expected and given in shared for given, expected in zip(names, wanted, strict=False)):
        raise InputError(
            f"{name} has the columns {show_all(names)}, but those of {other_name} are {show_all(wanted)}.\n"
            "Select the same columns of both, in one order."
        )


def _comparable(names: Sequence[str]) -> list[str]:
    return [_TRUTH.get(folded := own.casefold(), folded) for own in names]
