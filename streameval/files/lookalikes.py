"""This module tells whether a line that would not be read as a row looks like one, so that none is lost."""

from collections.abc import Collection, Mapping, Sequence

from streameval.files.cells import decoded
from streameval.files.numbers import number


def looks_like_a_row(fields: Sequence[bytes], usual: Mapping[int, Collection[bytes]]) -> bool:
    """Return whether the fields hold what the table's other rows hold in the columns that are read.

    `usual` maps the position of each such column to the other rows' values. A field fits if it is one of
    those values and not empty, or if it is a number and the column has a number or no values yet. Ids and
    times differ in every row, so two fitting fields are enough, or one if only one column is read.

    >>> usual = {0: {b"cat", b"dog"}, 1: {b"0.5"}}
    >>> looks_like_a_row([b"cat", b"0.9"], usual), looks_like_a_row([b"Run", b"3"], usual)
    (True, False)
    """
    fitting = 0
    for place, values in usual.items():
        field = fields[place]
        is_usual = bool(field) and field in values
        fitting += is_usual or (is_number(field) and (not values or any(map(is_number, values))))
    return fitting >= min(2, len(usual))


def is_number(field: bytes) -> bool:
    """Return whether a field spells a number, with no spaces around it."""
    return isinstance(number(decoded(field)), int | float)
