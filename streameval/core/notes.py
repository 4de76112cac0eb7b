"""Notes about an accumulator's rows, such as that they are provisional.

Notes follow the rows into every copy, slice, window, merge and saved state, and show in each report.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

from streameval.errors import expect
from streameval.report import Report

T = TypeVar("T")


class Note(NamedTuple):
    """A sentence to show in the reports on some rows."""

    text: str
    pane: int | None = None  # In a `Windowed`, the pane that it is about. None stands for all rows.


def merge_notes(*groups: Iterable[Note]) -> tuple[Note, ...]:
    """Return each distinct note once, in the order given."""
    return tuple(dict.fromkeys(note for group in groups for note in group))


def notes_between(notes: Iterable[Note], start: float, stop: float) -> tuple[Note, ...]:
    """Return the notes for the merged rows of the panes from `start` up to `stop`."""
    return merge_notes(Note(note.text) for note in notes if note.pane is None or start <= note.pane < stop)


def restore_notes(stored: Iterable[Iterable[Any]]) -> tuple[Note, ...]:
    """Return the notes that were saved as `[text, pane]` lists, or raise `FormatError`."""
    notes = tuple(map(Note._make, stored))
    is_valid = all(type(text) is str and (pane is None or type(pane) is int) for text, pane in notes)
    expect(is_valid, "its notes are malformed")
    return notes


def annotate(result: T, notes: tuple[Note, ...]) -> T:
    """Add the notes to a report, or to each report of a sliced result or a comparison. Return the result."""
    if notes and isinstance(result, Report):
        result.notes += [note.text for note in notes if note.text not in result.notes]
    elif notes and isinstance(result, dict):
        for part in (*result.values(), getattr(result, "overall", None)):
            annotate(part, notes)
    return result
