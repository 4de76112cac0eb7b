"""Puts users' values into messages."""

import reprlib
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


def show(value: Any) -> str:
    """A value as a short literal, with control characters escaped."""
    if isinstance(value, np.number):
        return str(value)
    return _short.repr(value.item() if isinstance(value, np.generic) else value)


def printable(text: str) -> str:
    """All of the text, with whatever could steer a terminal escaped."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def valid(text: str) -> str:
    """With lone surrogates escaped, so that it can be written as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def path_part(text: str) -> str:
    return text.replace("%", "%25").replace("/", "%2F")


def show_all(values: Sequence[Any], most: int = 8) -> str:
    return in_words([*map(show, values[:most]), *[""] * (len(values) - most)], most)


def in_words(items: Sequence[str], most: int = 20) -> str:
    """A list for a sentence.

    >>> in_words(["a", "b", "c"]), in_words(["a", "b", "c"], most=1)
    ('a, b and c', 'a and 2 more')
    """
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def so_many(count: int, noun: str) -> str:
    """A count with its noun.

    >>> so_many(1, "row"), so_many(2000, "row")
    ('1 row', '2,000 rows')
    """
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def in_key(number: float) -> str:
    """As a report key spells it.

    >>> in_key(2.0), in_key(1e-5)
    ('2', '0_00001')
    """
    return f"{Decimal(repr(number)).normalize():f}".replace(".", "_")
