"""Fits users' names into the labels of a chart."""

import unicodedata

from streameval._text import printable

_BREAKS = " _-/,.:="  # A line may end after one of these.


def text_width(text: str) -> float:
    """Return about how many average letters would take as much room as the text."""
    return sum(map(_letter_width, text))


def _letter_width(letter: str) -> float:
    if unicodedata.combining(letter):
        return 0
    if unicodedata.east_asian_width(letter) in "WF":
        return 2
    return 1.6 if letter in "MWmw@%" else 1.3 if letter.isupper() else 1


def wrapped(name: object, width: int, max_lines: int = 3) -> list[str]:
    """Break a name into lines of about `width` letters. One that is still too long loses its middle.

    >>> wrapped("boosted_trees_2026_tuned", 16), wrapped("abcdefghijklnopq", 5, max_lines=2)
    (['boosted_trees_', '2026_tuned'], ['abcde', '…nopq'])
    """
    rest = printable(str(name))
    lines: list[str] = []
    while text_width(rest) > width and len(lines) < max_lines - 1:
        fitting = _letters_that_fit(rest, width)
        after_break = max(rest.rfind(letter, 0, fitting) for letter in _BREAKS) + 1
        end = after_break if after_break > fitting / 2 else fitting
        if (
            comma := rest.rfind(", ", 0, fitting + 1)
        ) > fitting / 3:  # As between the parts of a crossed slice.
            end = comma + 1
        lines.append(rest[:end].rstrip())
        rest = rest[end:].lstrip()
    if text_width(rest) > width:  # Similar names usually differ at their ends.
        start = "" if lines else rest[: _letters_that_fit(rest, width // 2)]
        rest = f"{start}…{rest[-_letters_that_fit(rest[::-1], width - 1 - text_width(start)) :]}"
    return [*lines, rest]


def _letters_that_fit(text: str, width: float) -> int:
    """Return how many of the first letters fit in a width, and at least one."""
    used = 0.0
    for count, letter in enumerate(text):
        if (used := used + _letter_width(letter)) > width:
            return max(count, 1)
    return len(text)
