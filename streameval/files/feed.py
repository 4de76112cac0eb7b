"""Feeds the rows of files to accumulators, and restates their errors by file, line and column."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streameval._sentences import Sentence, Setting
from streameval._text import printable, show
from streameval._types import Array
from streameval.core.accumulator import Accumulator
from streameval.core.columns import ColumnMapping
from streameval.errors import Fault, InputError, fault_of, message_of
from streameval.files import lists
from streameval.files.cells import (
    CellError,
    are_missing,
    cell_text,
    fold_text,
    is_text,
    is_utf8,
    refuse_rows,
    strip_field,
)
from streameval.files.chunks import Chunk, Notes
from streameval.files.confidence import ConfidenceConverter, refuse_confidence_as_score, takes_one_probability
from streameval.files.dates import TimeParser
from streameval.files.duplicates import Batch, DuplicateCheck, FirstRows
from streameval.files.labels import IF_MISSING
from streameval.files.numbers import NumberParser
from streameval.files.options import ReadOptions
from streameval.files.parts import Part
from streameval.files.source import display_name
from streameval.files.tables import TableReader
from streameval.files.values import TEXT_ROLES, ParsedColumn, ValueParser
from streameval.inputs.arrays import is_missing
from streameval.inputs.schema import MEMBERS, Role, Schema
from streameval.inputs.tag_lists import TagLists

_IF_ENCODED = Sentence(
    " If the text is not Windows-1252, name its encoding with ", Setting("encoding", ...), "."
)
_IF_UNWANTED = Sentence(" To drop such rows, name the label with ", Setting("ignore_label", ...), ".")


class ParsedChunk(NamedTuple):
    """A chunk whose values have been parsed, with what is needed to say where in its file a row is."""

    batch: Batch
    size: int  # The number of the file's bytes that it took.
    part: Part
    chunk: Chunk


class Feed:
    """A source of batches for `update`, which reads the wanted columns of some inputs and parses them.

    `mapping` says which column feeds which argument. Pass `tables` if that reader has peeked into these parts
    already, since a pipe can be read only once. `notes` tells the user how the files were read. A feed that
    is `joined_with` another reads labels as that one does.
    """

    def __init__(
        self,
        mapping: ColumnMapping,
        parts: list[Part],
        options: ReadOptions,
        tables: TableReader | None = None,
        joined_with: "Feed | None" = None,
    ) -> None:
        self._mapping, self._schema = mapping, mapping.schema
        self.parts, self.sheet = parts, options.sheet
        self.has_labels = bool(mapping.names_for("y_true"))  # A join sets it, as another feed has them.
        ranges = {name: edges for name, edges in options.ranges.items() if name in mapping.names_for("by")}
        self._options = options = replace(options, ranges=ranges)
        scores = [*map(str, mapping.names_with(Role.SCORE))]
        self._confidence_in = {
            name: options.confidence_in[name] for name in scores if name in options.confidence_in
        }
        names = list(dict.fromkeys([*map(str, mapping.names), *self._confidence_in.values()]))
        self._tables = tables or TableReader(parts, names, options)
        self.notes: Notes = self._tables.notes
        zone = None if self._schema.times is None else self._schema.times.naive_timezone
        times = TimeParser(zone, self.notes, parts, self._reread_times)
        self._values = ValueParser(self._schema, options, self.notes, times)
        self._last_time = np.nan  # The time of the latest row of this file that had one.
        self._unchecked_scores = [name for name in scores if name not in self._confidence_in]
        # Each member of a `Collection` has its own labels, and so its own parsers.
        self._members = {
            name: Feed(member, parts, options, self._tables) for name, member in mapping.members.items()
        }
        self._confidences = None
        if self._confidence_in:
            for name in self._confidence_in.values():
                mapping.refuse_as_label(name, "the predictions")
            self._confidences = ConfidenceConverter(self._schema, may_be_under_half=options.has_threshold)
        if joined_with is not None:
            self._values = joined_with._values.for_other_files(options, times)
            self._confidences = joined_with._confidences

    @property
    def spellings(self) -> list[str]:
        """The spelling that was chosen for each label that is text."""
        return self._values.labels.spellings

    def run(
        self,
        targets: Sequence[tuple[Accumulator, Schema]],
        progress: Callable[[int, int], None] = lambda size, rows: None,
    ) -> None:
        """Add all the rows to each accumulator of `targets`, passing it the arguments that its schema has.

        After each chunk, `progress` gets the number of its bytes and of its rows.
        """
        has_rows = False
        may_be_copies = len(self.parts) > 1 and not self._options.allow_duplicates
        duplicates = DuplicateCheck(self.parts) if may_be_copies else None
        for part in self.parts:
            chunks = self.parsed_chunks(part)
            if duplicates is not None:
                chunks = self._refusing_a_copy(chunks, duplicates)
            for parsed in chunks:
                with self.locating_errors(parsed):
                    for accumulator, schema in targets:
                        batch = {name: values for name, values in parsed.batch.items() if schema.takes(name)}
                        accumulator.update(**batch)
                progress(parsed.size, parsed.chunk.row_count)
                has_rows = True
        if not has_rows:
            subject = f"{display_name(self.parts[0].path)} has" if len(self.parts) == 1 else "The files have"
            self.notes["no rows"] = f"{subject} no rows."

    def parsed_chunks(self, part: Part) -> Iterator[ParsedChunk]:
        """Read one input from its start, and parse each chunk into a batch."""
        for feed in (self, *self._members.values()):
            feed._values.start_file(part)
        self._last_time, previous_position = np.nan, 0
        for chunk, position in self._tables.read(part):
            yield ParsedChunk(self._parse_chunk(chunk), position - previous_position, part, chunk)
            previous_position = position

    def _parse_chunk(self, chunk: Chunk) -> Batch:
        for name in [*map(str, self._mapping.names_except(TEXT_ROLES)), *self._options.ranges]:
            self._values.numbers.look_for_decimal_commas(chunk.columns[name])
        batch = self._mapping.batch(partial(self._parse_column, chunk))
        if self._members:
            batch[MEMBERS] = {name: feed._parse_chunk(chunk) for name, feed in self._members.items()}
        while self._unchecked_scores:
            self._check_scores(self._unchecked_scores.pop(), chunk)
        if self._options.one_hot and "y_true" in batch:
            with _locating_cell_errors(chunk, str(self._mapping.names_for("y_true")[0])):
                batch["y_true"] = lists.from_one_hot(batch["y_true"], self._options.one_hot)
        if "time" in batch and self._schema.skips_missing:
            self._skip_missing_times(batch)
        return batch

    @contextmanager
    def locating_errors(self, parsed: ParsedChunk, first_row: int = 0) -> Iterator[None]:
        """Restate by file, line and column the error of an `update` with the rows from `first_row` on."""
        try:
            yield
        except InputError as error:
            fault = fault_of(error)
            if fault is None or not (names := self._mapping.names_at_fault(fault)):
                where = f"{display_name(parsed.part.path)}, where {self._mapping.roles()}: "
                raise InputError(where + message_of(error)) from error
            schema = self._schema if fault.member is None else self._schema.members[fault.member]
            raise _located_error(fault, schema, str(names[0]), parsed.chunk, first_row) from error

    def _refusing_a_copy(
        self, chunks: Iterator[ParsedChunk], duplicates: DuplicateCheck
    ) -> Iterator[ParsedChunk]:
        """Yield a file's chunks, and refuse it as soon as they show that it is a copy of another."""
        first_rows, parsed = FirstRows(self._schema), None
        for parsed in chunks:
            yield parsed  # The caller refuses any bad value first, with its line.
            first_rows.update(parsed.batch)
            if first_rows.is_full:
                break
        if parsed is not None:
            duplicates.add(parsed.part, first_rows)
        yield from chunks

    def _parse_column(self, chunk: Chunk, argument: str, name: str) -> ParsedColumn:
        """Parse a column for an argument of `update`. A column of confidences becomes scores."""
        name, is_only_column = str(name), not self._mapping.is_matrix(argument)
        with _locating_cell_errors(chunk, name):
            values = self._values.parse(argument, name, chunk.columns[name], is_only_column=is_only_column)
            if self._confidences is not None and argument == "y_true":
                self._confidences.check_classes(np.asarray(values), are_true=True)
            if self._confidences is not None and self._schema.role(argument) is Role.SCORE:
                predicted = self._predicted_labels(chunk, self._confidence_in[name], self._confidences)
                return self._confidences.scores(predicted, np.asarray(values))
            return values

    def _predicted_labels(self, chunk: Chunk, name: str, confidences: ConfidenceConverter) -> Array:
        """Parse the column of predicted labels that goes with a column of confidences."""
        with _locating_cell_errors(chunk, name):
            labels = self._values.labels.read(self._values.na_to_null(chunk.columns[name]))
            confidences.check_classes(labels, are_true=False)
            if not self._schema.skips_missing:
                remedy = Sentence("Fill it in, or skip such rows with ", Setting("missing", "skip"), ".")
                refuse_rows(are_missing(labels), "which is a missing value", remedy)
        return labels

    def _check_scores(self, name: str, first_chunk: Chunk) -> None:
        """Refuse a column of scores that holds Spark's raw predictions, or confidences in a label."""
        if fold_text(name) == "rawprediction" and self._schema.score_type == "logit":
            raise InputError(
                f"Column {show(name)} holds Spark's raw predictions, which are not logits. For logistic "
                "regression they are (-z, z), which would count as 2z.\nPass the column 'probability' as "
                "probabilities."
            )
        if not takes_one_probability(self._schema):
            return

        def scores() -> Iterator[Array]:
            all_chunks = (chunk for part in self.parts for chunk in self._tables.reread(part))
            for chunk in all_chunks if all(part.can_repeat for part in self.parts) else [first_chunk]:
                try:
                    yield NumberParser().parse(name, self._values.na_to_null(chunk.columns[name]))
                except (CellError, InputError):
                    yield np.zeros(1)  # A zero ends the check. The real read will say what is wrong.

        labels = [fold_text(str(label)) for label in self._mapping.names_for("y_true")]
        other_columns = [column for column in first_chunk.header if fold_text(column) not in labels]
        refuse_confidence_as_score(name, other_columns, self.has_labels, scores)

    def _skip_missing_times(self, batch: Batch) -> None:
        """Make `update` skip each row that has no time: give it the previous time, and no label or score."""
        has_no_time = np.isnan(batch["time"])
        times = np.append(self._last_time, batch["time"][~has_no_time])
        if np.isnan(times[0]):  # No row of the file came before, so the next time serves.
            times[0] = times[1] if len(times) > 1 else 0.0
        self._last_time = times[-1]
        if has_no_time.any() and (argument := next(iter(self._schema.arguments))) in batch:
            batch["time"] = times[np.cumsum(~has_no_time)]
            if isinstance(batch[argument], TagLists):
                batch[argument] = batch[argument].without(has_no_time)
            else:
                batch[argument] = np.array(batch[argument], object)
                batch[argument][has_no_time] = None

    def _reread_times(self, part: Part) -> Iterator[pa.Array]:
        name = str(self._mapping.names_with(Role.TIME)[0])
        return (self._values.na_to_null(chunk.columns[name]) for chunk in self._tables.reread(part))


@contextmanager
def _locating_cell_errors(chunk: Chunk, name: str) -> Iterator[None]:
    """Turn a `CellError` in the column `name` into an `InputError` with the file, line, column and value."""
    try:
        yield
    except CellError as error:
        problem = f"column {show(name)} is {_show_cell(chunk.columns[name], error.row)}, {error.problem}.\n"
        raise chunk.error_at(error.row, problem + error.remedy) from None


def _located_error(fault: Fault, schema: Schema, name: str, chunk: Chunk, first_row: int) -> InputError:
    """Restate an accumulator's fault in the file's terms, with the value as the file spells it."""
    row, column = first_row + (fault.position[0] if fault.position else 0), chunk.columns[name]
    role = schema.role(fault.argument)
    if ":" in fault.position:  # The fault is in a whole row of a matrix.
        return chunk.error_at(row, fault.to_message("the row of scores"))
    if role not in TEXT_ROLES and isinstance(fault.value, str):
        fault = fault._replace(remedy=fault.remedy + " " + IF_MISSING)
    elif role is Role.LABEL and isinstance(fault.value, float) and not is_missing(fault.value):
        fault = fault._replace(remedy=fault.remedy + _IF_UNWANTED)
    if not is_utf8(column):
        fault = fault._replace(remedy=fault.remedy + _IF_ENCODED)
    if len(fault.position) > 1 and (
        schema.takes_tag_lists or lists.is_list(column) or lists.has_brackets(column)
    ):
        return chunk.error_at(row, fault.to_message(f"a value in column {show(name)}"))
    spelling = None
    if role is Role.TIME or is_missing(fault.value):
        spelling = _show_cell(column, row)
    elif is_text(column):
        text = strip_field(cell_text(column[row].as_py()))
        is_short_number = isinstance(fault.value, int | float | np.number) and 0 < len(text) < 40
        spelling = printable(text) if is_short_number else _show_cell(column, row)  # A number gets no quotes.
    return chunk.error_at(row, fault.to_message(f"column {show(name)}", spelling))


def _show_cell(column: pa.Array, row: int) -> str:
    """Return a cell's value as a short literal for a message."""
    cell = column.slice(row, 1)
    value = (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell)[0].as_py()
    if value is None:
        return "null"
    return show(cell_text(value) if isinstance(value, bytes) else value)
