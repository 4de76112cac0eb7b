"""How to read files, where they cannot say."""

import codecs
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streameval._sentences import Sentence, Setting
from streameval._types import Label
from streameval.errors import InputError
from streameval.inputs.settings import refusal


@dataclass(frozen=True)
class Reading:
    encoding: str | None = None
    escape_char: str | None = None
    sheet: str | None = None
    na: Sequence[str] = ()
    label_separator: str | None = None
    match_case: bool = False
    aliases: Mapping[str, Label] = field(default_factory=dict)  # Other spellings of the known labels.
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # The edges that cut columns of `by`.
    one_hot: Sequence[Label] = ()  # The class of each column of labels, if they make one label together.
    predicts_labels: bool = False  # What stands for a multilabel model's scores is its predicted labels.
    ignore_case: bool = False  # Labels that differ only in case are one, even where both seem to be classes.
    header: bool | None = None  # Whether a row names the columns. With None, one must plainly do so.
    quotes: str | None = None  # "csv" or "text". With None they are CSV's, unless that would swallow rows.
    allow_duplicates: bool = False  # Files that seem to be copies of one another all count.
    # For each column of confidences, the column of the predicted labels that it is the confidence in.
    confidence_in: Mapping[str, str] = field(default_factory=dict)
    has_threshold: bool = False  # A threshold was chosen, so a predicted label need not be the likelier one.

    def __post_init__(self) -> None:
        if self.encoding is not None and not _is_encoding(self.encoding):
            raise refusal(
                "encoding", self.encoding, 'the name of an encoding, such as "cp1251" or "shift_jis"'
            )
        escape: Any = self.escape_char
        if escape is not None and not (isinstance(escape, str) and len(escape) == 1 and escape.isascii()):
            raise refusal("escape_char", escape, "one character, such as a backslash")
        separator: Any = self.label_separator
        if separator is not None and not (isinstance(separator, str) and separator):
            raise refusal("label_separator", separator, 'the text between two labels, such as "|"')
        if not isinstance(self.na, list | tuple) or not all(isinstance(own, str) for own in self.na):
            raise refusal("na", self.na, 'a list of texts, such as ["?", "-999"]')
        for edges in self.ranges.values():
            if not are_edges(edges):
                raise refusal("ranges", edges, "rising numbers for each column, such as [10, 100]")
        if self.header not in (None, True, False):
            raise refusal("header", self.header, "True, False or None")
        if self.quotes not in (None, "csv", "text"):
            raise refusal("quotes", self.quotes, '"csv", "text" or None')
        if self.quotes == "text" and escape is not None:
            raise refusal("escape_char", escape, "none where quotes are only text")
        if self.match_case and self.ignore_case:
            raise InputError(
                Sentence(
                    "Pass either ", Setting("match_case", True), " or ", Setting("ignore_case", True), "."
                )
            )


def are_edges(edges: Any) -> bool:
    """Return whether these are rising numbers, which can cut a column into ranges."""
    try:
        return len(edges) > 0 and all(map(math.isfinite, edges)) and list(edges) == sorted(set(edges))
    except TypeError:
        return False


def _is_encoding(name: str) -> bool:
    try:
        return isinstance(codecs.getincrementaldecoder(name)().decode(b"") + str(b"\0" * 4, name), str)
    except (LookupError, TypeError, ValueError):
        return False
