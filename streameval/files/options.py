"""The user's options for reading files, which settle what the files themselves leave ambiguous."""

import codecs
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streameval._sentences import Sentence, Setting
from streameval._types import Label
from streameval.errors import InputError
from streameval.inputs.settings import setting_error


@dataclass(frozen=True)
class ReadOptions:
    """The checked options for reading files. `files.evaluate` documents those that have no comment here.

    A monitor stores these fields by name, so renaming one needs a migration.
    """

    encoding: str | None = None
    escape_char: str | None = None
    sheet: str | None = None
    na: Sequence[str] = ()
    label_separator: str | None = None
    match_case: bool = False
    aliases: Mapping[str, Label] = field(default_factory=dict)  # Other spellings of the listed labels.
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    one_hot: Sequence[Label] = ()  # The class of each position, if the true label is one-hot.
    predicts_labels: bool = False  # A multilabel model gives predicted labels in place of scores.
    ignore_case: bool = False
    header: bool | None = None  # None expects a header, but refuses one that might be a row of data.
    quotes: str | None = None  # None reads quotes as CSV does, but refuses those that would swallow rows.
    allow_duplicates: bool = False
    # For each column of confidences, the column of the predicted labels that it is the confidence in.
    confidence_in: Mapping[str, str] = field(default_factory=dict)
    has_threshold: bool = False  # A threshold was chosen, so a predicted label need not be the likelier one.

    def __post_init__(self) -> None:
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            expected = 'the name of an encoding, such as "cp1251" or "shift_jis"'
            raise setting_error("encoding", self.encoding, expected)
        escape, separator = self.escape_char, self.label_separator
        if escape is not None and not (isinstance(escape, str) and len(escape) == 1 and escape.isascii()):
            raise setting_error("escape_char", escape, "one character, such as a backslash")
        if separator is not None and not (isinstance(separator, str) and separator):
            raise setting_error("label_separator", separator, 'the text between two labels, such as "|"')
        if not isinstance(self.na, list | tuple) or not all(isinstance(text, str) for text in self.na):
            raise setting_error("na", self.na, 'a list of texts, such as ["?", "-999"]')
        for edges in self.ranges.values():
            if not are_range_edges(edges):
                raise setting_error("ranges", edges, "rising numbers for each column, such as [10, 100]")
        if self.header not in (None, True, False):
            raise setting_error("header", self.header, "True, False or None")
        if self.quotes not in (None, "csv", "text"):
            raise setting_error("quotes", self.quotes, '"csv", "text" or None')
        if self.quotes == "text" and escape is not None:
            raise setting_error("escape_char", escape, "none where quotes are only text")
        if self.match_case and self.ignore_case:
            match_case, ignore_case = Setting("match_case", True), Setting("ignore_case", True)
            raise InputError(Sentence("Pass either ", match_case, " or ", ignore_case, "."))


def are_range_edges(edges: Any) -> bool:
    """Return whether `edges` are finite, rising numbers, which can cut a column into ranges."""
    try:
        return len(edges) > 0 and all(map(math.isfinite, edges)) and list(edges) == sorted(set(edges))
    except TypeError:
        return False


def _is_text_encoding(name: str) -> bool:
    """Return whether a codec can decode a stream to text. Codecs such as "hex" give bytes."""
    try:
        codecs.getincrementaldecoder(name)().decode(b"")
        (b"\0" * 4).decode(name)
    except (LookupError, TypeError, ValueError):
        return False
    return True
