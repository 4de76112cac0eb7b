"""The order of slices, their names in tables and labels, and checks for misspelt slices."""

import re
from collections.abc import Collection, Iterable
from itertools import chain

from streameval._text import escape_surrogates, printable, show, show_all
from streameval.errors import InputError
from streameval.inputs.labels import as_label, differ_only_in_type, show_with_type
from streameval.inputs.slices import SliceKey, component_slices

# The lower end of a range such as "(0, 10]".
_RANGE_START = re.compile(r"[\[(](-?(?:inf|\d+\.?\d*(?:e[+-]?\d+)?)), ", re.ASCII)


def sort_slices(keys: Iterable[SliceKey]) -> list[SliceKey]:
    """Sort slices by column, with crossed slices last, and then by value."""
    return sorted(keys, key=_slice_sort_key)


def _slice_sort_key(key: SliceKey) -> tuple[object, ...]:
    column, value = key
    if type(column) is tuple:
        return 1, column, *map(_value_sort_key, value)
    return 0, column, *_value_sort_key(value)


def _value_sort_key(value: object) -> tuple[object, ...]:
    """Return a key that puts numbers first, then ranges, then other text, and the missing value last."""
    if type(value) is not str:
        return (3,) if value is None else (0, value)
    return (1, float(match[1]), value) if (match := _RANGE_START.match(value)) else (2, value)


def slice_names(keys: Iterable[SliceKey]) -> list[str]:
    """Return a distinct name for each slice, for people to read.

    >>> slice_names([("zip", None), (("os", "zip"), ("iOS", 7))])
    ['zip = (missing)', 'os = iOS, zip = 7']
    """
    components_by_slice = [*map(component_slices, keys)]
    names = _value_names(chain.from_iterable(components_by_slice))
    return [
        printable(", ".join(f"{column} = {names[column, value]}" for column, value in components))
        for components in components_by_slice
    ]


def slice_labels(keys: Iterable[SliceKey]) -> list[tuple[str, str]]:
    """Return a distinct column and value for each slice, in valid Unicode, for programs to read.

    >>> slice_labels([("zip", 1), ("zip", "1"), (("os", "zip"), ("iOS", 1))])
    [('zip', '1'), ('zip', '"1"'), ('os,zip', 'iOS,1')]
    """
    components_by_slice = [*map(component_slices, keys)]
    names = _value_names(chain.from_iterable(components_by_slice))
    return _quote_clashes(
        (
            ",".join(escape_surrogates(column) for column, _ in components),
            ",".join(names[component] for component in components),
        )
        for components in components_by_slice
    )


def refuse_misspelt(key: SliceKey, existing: Collection[SliceKey]) -> None:
    """Raise if a slice that has no rows names an unknown column, or an existing value in the wrong type."""
    columns = sorted({column for column, _ in existing if type(column) is str})
    for column, value in component_slices(key):
        if columns and column not in columns:
            raise InputError(
                f"There is no slice column {show(column)}.\nPass one of {show_all(columns, 50)}."
            )
        if (column, value) in existing or (label := as_label(value)) is None:
            continue
        for existing_column, existing_value in existing:
            if existing_column == column and differ_only_in_type(label, existing_value):
                raise InputError(
                    f"The column {show(column)} has {show_with_type(existing_value)}, "
                    f"but not {show_with_type(label)}.\nPass {show(existing_value)}."
                )


def lookalike_notes(keys: Collection[SliceKey]) -> list[str]:
    """Return a note if two values of a column differ only in letter case, in spaces, or in being text.

    >>> lookalike_notes([("os", "iOS"), ("os", "IOS "), ("app", "ios")])
    ["The slices 'iOS' and 'IOS ' of 'os' look alike. If they are one, spell them one way."]
    """
    if not any(isinstance(value, str) for _, value in keys):  # Only text can look like another value.
        return []
    first_spellings: dict[tuple[str, str], object] = {}
    lookalikes = []
    for column, value in keys:
        if type(column) is str:
            normalized = " ".join(str(value).casefold().split())
            if (first := first_spellings.setdefault((column, normalized), value)) is not value:
                lookalikes.append((column, first, value))
    if not lookalikes:
        return []
    column, first, value = lookalikes[0]
    others = f", and so do {len(lookalikes) - 1:,} more" if len(lookalikes) > 1 else ""
    return [
        f"The slices {show(first)} and {show(value)} of {show(column)} look alike{others}. "
        "If they are one, spell them one way."
    ]


def _value_names(keys: Iterable[SliceKey]) -> dict[SliceKey, str]:
    """Return a name for each slice's value that is distinct within its column."""
    # Text comes last, so that in a clash with a number it is the text that gets quotes.
    keys = sorted(dict.fromkeys(keys), key=lambda key: isinstance(key[1], str))
    labels = _quote_clashes(
        (column, "(missing)" if value is None else escape_surrogates(str(value))) for column, value in keys
    )
    return {key: name for key, (_, name) in zip(keys, labels, strict=True)}


def _quote_clashes(labels: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return each `(column, name)`, with quotes around a name that is empty or repeats an earlier one."""
    distinct: dict[tuple[str, str], None] = {}
    for column, name in labels:
        while not name or (column, name) in distinct:
            name = f'"{name}"'
        distinct[column, name] = None
    return list(distinct)
