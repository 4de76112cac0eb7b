"""Chooses the parser for each column by the role of its argument: label, score, slice, time and so on."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import show
from streameval._types import Array
from streameval.files import lists
from streameval.files.cells import are_missing, as_strings, contains_byte, is_text, is_utf8, refuse_rows
from streameval.files.chunks import Notes
from streameval.files.dates import TimeParser
from streameval.files.labels import IF_MULTILABEL, LabelChecks, LabelParser, parse_remaining_numbers
from streameval.files.numbers import NumberParser, parse_number
from streameval.files.options import ReadOptions
from streameval.files.parts import Part
from streameval.files.slices import SliceParser, parse_ids, range_names
from streameval.files.tags import parse_tag_lists, refuse_one_token_per_row
from streameval.inputs.schema import Role, Schema
from streameval.inputs.tag_lists import TagLists

ParsedColumn: TypeAlias = Array | pa.Array | TagLists
TEXT_ROLES = frozenset({Role.LABEL, Role.SLICE, Role.ID, Role.UNIT, Role.TIME})  # Any other holds numbers.


class ValueParser:
    """The parser of all the columns that feed an accumulator, which keeps what each has shown so far."""

    def __init__(self, schema: Schema, options: ReadOptions, notes: Notes, times: TimeParser) -> None:
        self._schema, self._options, self._notes, self._times = schema, options, notes, times
        self._is_classifier = bool(schema.example)  # Only built-in evaluators of classifiers have one.
        self.numbers = NumberParser()
        self.labels = LabelParser(schema.labels, options.aliases, notes, match_case=options.match_case)
        self._label_names = LabelParser(schema.columns, options.aliases, notes, match_case=options.match_case)
        # The labels of a multilabel schema are 0, 1 and then the ignored ones.
        self._indicators = self.labels if schema.is_multilabel else LabelParser([0, 1], {}, notes)
        # Whether each multilabel column holds lists of 0 and 1, or of labels. Its first lists decide.
        self._has_indicators: dict[str, bool] = {}
        self._label_checks = LabelChecks(schema.labels, options)
        self._slices: dict[str, SliceParser] = {}
        self._has_read_tags = False

    def for_other_files(self, options: ReadOptions, times: TimeParser) -> "ValueParser":
        """Return a parser for other columns in other files, which gives each label the same value."""
        parser = copy.copy(self)
        parser._options, parser._times, parser._has_indicators, parser._slices = options, times, {}, {}
        return parser

    def start_file(self, part: Part) -> None:
        """Reset what the parsers have learned about the last file alone, before `part` is read."""
        self.numbers = NumberParser()
        self._label_checks.start_file()
        self._times.start_file(part)

    def parse(self, argument: str, name: str, column: pa.Array, *, is_only_column: bool) -> ParsedColumn:
        """Parse the column `name` for an argument of `update`, or raise `CellError`.

        Unless it `is_only_column`, the column is one of several that make a matrix, such as one per class.
        """
        role, schema, options = self._schema.role(argument), self._schema, self._options
        if argument in ("by", "y_pred") and not is_utf8(column):
            note = "Text that is not UTF-8 was read as Windows-1252. If it is not that, pass "
            self._notes.setdefault("encoding", Sentence(note, Setting("encoding", ...), "."))
        column = self.na_to_null(column)
        if schema.takes_tag_lists and role is Role.LABEL:
            tags = parse_tag_lists(column)
            if argument == "y_true" and not self._has_read_tags:
                refuse_one_token_per_row(column, tags)
                self._has_read_tags = True
            return tags
        if argument == "y_true" and options.one_hot:
            if not is_only_column:
                return self._indicators.read(column)
            return lists.to_matrix(lists.split_vectors(column), len(options.one_hot), self._indicators.read)
        if schema.is_multilabel and (role is Role.LABEL or (role is Role.SCORE and options.predicts_labels)):
            indicators = self._label_sets(name, column) if is_only_column else self._indicators.read(column)
            if role is Role.SCORE:
                _require_zero_or_one(indicators)
            return indicators
        if role is Role.SCORE and is_only_column and (schema.columns or self._has_two_class_vectors(column)):
            return lists.to_matrix(
                lists.split_vectors(column),
                class_count=len(schema.columns) or None,
                parse=lambda items: self._parse_numbers(name, self.na_to_null(items)),
            )
        if lists.is_list(column) and role not in (Role.SLICE, Role.TIME):  # `update` reads lists itself.
            lists.require_one_length(column)
            if role is Role.LABEL and self._is_classifier and not schema.columns:
                note = f"Each item in the lists of {show(name)} counted as a row."
                self._notes.setdefault("lists", Sentence(note, IF_MULTILABEL))
            return column
        return self._parse_single_values(argument, name, column)

    def _parse_single_values(self, argument: str, name: str, column: pa.Array) -> Array:
        """Parse a column that has one value in each cell, and no lists, by the role of its argument."""
        match self._schema.role(argument):
            case Role.LABEL:
                check = partial(self._label_checks.check, column=name, is_true=argument == "y_true")
                labels = self.labels.read(column, check)
                self._label_checks.refuse_question_mark(labels)
                return labels
            case Role.LABEL_OR_NUMBER:
                labels = self.labels.read(column)
                return parse_remaining_numbers(labels, column, partial(self._parse_numbers, name))
            case Role.SLICE if name in self._options.ranges:
                return range_names(self._parse_numbers(name, column), self._options.ranges[name])
            case Role.SLICE:
                return self._slices.setdefault(name, SliceParser(name)).parse(column)
            case Role.ID | Role.UNIT:
                return parse_ids(column)
            case Role.TIME:
                return self._times.parse(column)
            case _:
                return self._parse_numbers(name, column)

    def na_to_null(self, column: pa.Array) -> pa.Array:
        """Replace the cells that the `na` option marks as missing with nulls."""
        return na_to_null(column, self._options.na)

    def _has_two_class_vectors(self, column: pa.Array) -> bool:
        """Return whether scores are text such as `[0.8, 0.2]`. A number in parentheses is not one."""
        return self._is_classifier and is_text(column) and contains_byte(column, b"[")

    def _parse_numbers(self, name: str, column: pa.Array) -> Array:
        values = self.numbers.parse(name, column)
        # A code such as -999 is compared as a number too, since it may be written in other ways.
        codes = [code for code in map(parse_number, self._options.na) if isinstance(code, int | float)]
        if codes and values.dtype.kind == "f":
            return np.where(np.isin(values, np.array(codes, values.dtype)), np.nan, values)
        return values

    def _label_sets(self, name: str, column: pa.Array) -> Array:
        """Return a 0 or 1 for each row and label, from cells that hold those or name the row's labels."""
        cells, labels = lists.label_lists(column, self._options.label_separator), self._schema.columns
        if name not in self._has_indicators and cells.null_count < len(cells):
            self._has_indicators[name] = lists.are_indicators(cells, self._indicators, len(labels))
        if not self._has_indicators.get(name):
            return lists.sets_to_indicators(cells, self._label_names, labels, ignored=self._schema.labels[2:])
        return lists.to_matrix(cells, len(labels), lambda flat: self._indicators.read(self.na_to_null(flat)))


def na_to_null(column: pa.Array, texts: Sequence[str]) -> pa.Array:
    """Return a column with null where it has one of `texts`. A date stands for any time of its day."""
    if not texts or pa.types.is_nested(column.type):
        return column
    import pyarrow.compute as pc

    cells = pc.utf8_trim(as_strings(column), ' \t"')
    stripped = [text.strip() for text in texts]
    as_floats = [f"{text}.0" for text in stripped if text.lstrip("-").isdigit()]
    na_texts = pa.array([*stripped, *as_floats], cells.type)
    is_na = pc.is_in(cells, na_texts)
    if pa.types.is_timestamp(column.type):
        is_na = pc.or_(is_na, pc.is_in(pc.utf8_slice_codeunits(cells, 0, len("2024-03-05")), na_texts))
    return pc.if_else(is_na, None, column) if pc.any(is_na).as_py() else column


def _require_zero_or_one(predictions: Array) -> None:
    """Refuse a multilabel model's predicted labels, such as scores, that are not 0, 1 or missing."""
    is_valid = (predictions == 0) | (predictions == 1) | are_missing(predictions)
    if is_valid.ndim > 1:
        is_valid = is_valid.all(axis=1)
    remedy = Sentence("Mark each predicted label 0 or 1.", Advice("scores", ""))
    refuse_rows(~is_valid, "which is no predicted label", remedy)
