"""Formatting of users' values for messages, report keys and exported text."""

import reprlib
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = _SHORT_REPR.maxother = 60


def show(value: Any) -> str:
    """Return a value as a short literal for a message, with control characters escaped."""
    if isinstance(value, np.number):
        return str(value)
    return _SHORT_REPR.repr(value.item() if isinstance(value, np.generic) else value)


def show_all(values: Sequence[Any], most: int = 8) -> str:
    """Return the first `most` values as a list of literals for a message, and count the others."""
    shown = [show(value) for value in values[:most]]
    if len(values) > most:
        shown.append(f"{len(values) - most:,} more")
    return join_with_and(shown, limit=len(shown))


def join_with_and(items: Sequence[str], limit: int = 20) -> str:
    """Join the first `limit` items as a sentence would list them, and count the others.

    >>> join_with_and(["a", "b", "c"]), join_with_and(["a", "b", "c"], limit=1)
    ('a, b and c', 'a and 2 more')
    """
    shown = [*items[:limit], f"{len(items) - limit:,} more"] if len(items) > limit else items
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def pluralize(count: int, noun: str) -> str:
    """Return a count followed by its noun, in the singular or the plural.

    >>> pluralize(1, "row"), pluralize(2000, "row")
    ('1 row', '2,000 rows')
    """
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def number_for_key(number: float) -> str:
    """Return a number as it is written inside a report key, such as `recall_at_fpr_0_01`.

    >>> number_for_key(2.0), number_for_key(1e-5)
    ('2', '0_00001')
    """
    return f"{Decimal(repr(number)).normalize():f}".replace(".", "_")


def printable(text: str) -> str:
    """Escape every character that could control a terminal. Unlike `show`, this cuts nothing off."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, so that the text can be written as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def escape_slashes(text: str) -> str:
    """Percent-encode slashes, so that the text can be one part of a flat key such as `country/US/f1`."""
    return text.replace("%", "%25").replace("/", "%2F")
