"""The order of slices, and their names in tables, paths and labels."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from streameval._text import printable, show, show_all, valid
from streameval.errors import InputError
from streameval.inputs.labels import as_label
from streameval.inputs.numbers_as_text import differ_only_in_type, with_type
from streameval.inputs.slices import SliceKey, members

_RANGE = re.compile(r"[\[(](-?(?:inf|\d+\.?\d*(?:e[+-]?\d+)?)), ", re.ASCII)


def in_order(keys: Iterable[SliceKey]) -> list[SliceKey]:
    """By column, with pairs last. Within one: numbers, ranges, other text and the missing value."""
    return sorted(
        keys,
        key=lambda key: (
            (1, key[0], *map(_place, key[1])) if type(key[0]) is tuple else (0, key[0], *_place(key[1]))
        ),
    )


def _place(value: Any) -> tuple[Any, ...]:
    if type(value) is not str:
        return (3,) if value is None else (0, value)
    return (1, float(low[1]), value) if (low := _RANGE.match(value)) else (2, value)


def slice_names(keys: Iterable[SliceKey]) -> list[str]:
    """For people.

    >>> slice_names([("zip", None), (("os", "zip"), ("iOS", 7))])
    ['zip = (missing)', 'os = iOS, zip = 7']
    """
    parts = [*map(members, keys)]
    names = _value_names(own for part in parts for own in part)
    return [printable(", ".join(f"{own[0]} = {names[own]}" for own in part)) for part in parts]


def slice_labels(keys: Iterable[SliceKey]) -> list[tuple[str, str]]:
    """For programs: a distinct column and value for each, in valid Unicode. A pair's are joined by a comma.

    >>> slice_labels([("zip", 1), ("zip", "1"), (("os", "zip"), ("iOS", 1))])
    [('zip', '1'), ('zip', '"1"'), ('os,zip', 'iOS,1')]
    """
    parts = [*map(members, keys)]
    names = _value_names(own for part in parts for own in part)
    return _distinct(
        (",".join(valid(column) for column, _ in part), ",".join(map(names.__getitem__, part)))
        for part in parts
    )


def refuse_misspelt(key: SliceKey, known: Collection[SliceKey]) -> None:
    """Raise if an absent slice has an unknown column, or a known value in the wrong type."""
    columns = sorted({column for column, _ in known if type(column) is str})
    for column, value in members(key):
        if columns and column not in columns:
            raise InputError(
                f"There is no slice column {show(column)}.\nPass one of {show_all(columns, 50)}."
            )
        if (column, value) in known or (label := as_label(value)) is None:
            continue
        for name, other in known:
            if name == column and differ_only_in_type(label, other):
                raise InputError(
                    f"The column {show(column)} has {with_type(other)}, but not {with_type(label)}.\n"
                    f"Pass {show(other)}."
                )


def lookalike_notes(keys: Iterable[SliceKey]) -> list[str]:
    """On values that differ only in letter case, in spaces, or in being text.

    >>> lookalike_notes([("os", "iOS"), ("os", "IOS "), ("app", "ios")])
    ["The slices 'iOS' and 'IOS ' of 'os' look alike. If they are one, spell them one way."]
    """
    first: dict[tuple[str, str], Any] = {}
    pairs = [
        (column, twin, value)
        for column, value in keys
        if type(column) is str
        and (twin := first.setdefault((column, " ".join(str(value).casefold().split())), value)) is not value
    ]
    others = f", and so do {len(pairs) - 1:,} more" if len(pairs) > 1 else ""
    return [
        f"The slices {show(one)} and {show(other)} of {show(column)} look alike{others}. "
        "If they are one, spell them one way."
        for column, one, other in pairs[:1]
    ]


def _value_names(keys: Iterable[SliceKey]) -> dict[SliceKey, str]:
    keys = sorted(dict.fromkeys(keys), key=lambda key: isinstance(key[1], str))
    names = _distinct((column, "(missing)" if value is None else valid(str(value))) for column, value in keys)
    return {key: name for key, (_, name) in zip(keys, names, strict=True)}


def _distinct(labels: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """A value that is empty, or would clash with an earlier one, gets quotes."""
    taken: dict[tuple[str, str], None] = {}
    for column, name in labels:
        while not name or (column, name) in taken:
            name = f'"{name}"'
        taken[column, name] = None
    return list(taken)
