"""Feeds files to an accumulator, and restates its refusals by file, line and column."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streameval._sentences import Sentence, Setting
from streameval._text import printable, show
from streameval._types import Array
from streameval.core.columns import Columns
from streameval.errors import Fault, InputError, fault_of, message_of
from streameval.files import lists
from streameval.files.cells import CellError, bare, folded, is_text, is_utf8, spelled
from streameval.files.chunks import Chunk, Notes
from streameval.files.confidence import Confidences, are_missing, refuse_confidence_as_score
from streameval.files.dates import Times
from streameval.files.duplicates import DuplicateCheck, FirstRows
from streameval.files.numbers import Numbers
from streameval.files.parts import Part
from streameval.files.reading import Reading
from streameval.files.source import name_of
from streameval.files.tables import Tables
from streameval.files.values import TEXT_ROLES, Values
from streameval.inputs.arrays import is_missing
from streameval.inputs.schema import Role, Schema

_IF_MISSING = Sentence(" If it stands for a missing value, name it with ", Setting("na", ...), ".")
_IF_ENCODED = Sentence(
    " If the text is not Windows-1252, name its encoding with ", Setting("encoding", ...), "."
)
_IF_UNWANTED = Sentence(" To drop such rows, name the label with ", Setting("ignore_label", ...), ".")


class Piece(NamedTuple):
    batch: dict[str, Any]  # The arguments of `update`.
    size: int  # The bytes of the file that it took.
    part: Part
    chunk: Chunk


class Feed:
    def __init__(
        self, plan: Columns, parts: list[Part], reading: Reading, tables: Tables | None = None
    ) -> None:
        """`tables` are those of the same parts, if someone has looked into them already."""
        self._plan, self.parts, self.sheet = plan, parts, reading.sheet
        ranges = {name: own for name, own in reading.ranges.items() if name in plan.names_for("by")}
        self._reading = reading = replace(reading, ranges=ranges)
        scores = [*map(str, plan.names_with(Role.SCORE))]
        self._predictions = {
            name: reading.confidence_in[name] for name in scores if name in reading.confidence_in
        }
        self._names = list(dict.fromkeys([*map(str, plan.names), *self._predictions.values()]))
        self._tables = tables or Tables(parts, self._names, reading)
        self.notes: Notes = self._tables.notes
        self._schema, self._last_time = plan.schema, np.nan
        zone = None if self._schema.times is None else self._schema.times.naive_timezone
        self._times = Times(zone, self.notes, parts, self._reread_times)
        self._values = Values(self._schema, reading, self.notes, self._times)
        self._unchecked_scores = [name for name in scores if name not in self._predictions]
        self._confidences = None
        if self._predictions:
            for name in self._predictions.values():
                plan.refuse_as_label(name, "the predictions")
            self._confidences = Confidences(self._schema, may_be_under_half=reading.has_threshold)

    @property
    def spellings(self) -> list[str]:
        return self._values.spellings

    def run(
        self,
        takers: Sequence[tuple[Any, Schema]],
        progress: Callable[[int, int], None] = lambda size, rows: None,
    ) -> None:
        """Each `update` gets its schema's arguments. `progress` gets the bytes and the rows of each step."""
        has_rows = False
        may_be_copies = len(self.parts) > 1 and not self._reading.allow_duplicates
        duplicates = DuplicateCheck(self.parts) if may_be_copies else None
        for part in self.parts:
            pieces = self.pieces(part)
            for piece in pieces if duplicates is None else self._unless_a_copy(pieces, duplicates):
                with self.blaming(piece):
                    for taker, schema in takers:
                        taker.update(
                            **{name: piece.batch[name] for name in piece.batch if schema.takes(name)}
                        )
                progress(piece.size, len(next(iter(piece.chunk.columns.values()))))
                has_rows = True
        if not has_rows:
            subject = f"{name_of(self.parts[0].path)} has" if len(self.parts) == 1 else "The files have"
            self.notes["no rows"] = f"{subject} no rows below the header."

    def _unless_a_copy(self, pieces: Iterator[Piece], duplicates: DuplicateCheck) -> Iterator[Piece]:
        """Yield a file's pieces, and refuse it as soon as they show that it is a copy of another."""
        first_rows, piece = FirstRows(self._schema), None
        for piece in pieces:
            yield piece  # The caller refuses any bad value first, with its line.
            first_rows.update(piece.batch)
            if first_rows.is_full:
                break
        if piece is not None:
            duplicates.add(piece.part, first_rows)
        yield from pieces

    def pieces(self, part: Part) -> Iterator[Piece]:
        self._values.start_file()
        self._times.part, self._last_time, done = part, np.nan, 0
        for chunk, position in self._tables.read(part):
            for name in [*map(str, self._plan.names_except(TEXT_ROLES)), *self._reading.ranges]:
                self._values.numbers.notice(name, chunk.columns[name])
            batch = self._plan.batch(partial(self._read, chunk))
            while self._unchecked_scores:
                self._check_scores(self._unchecked_scores.pop(), chunk)
            if self._reading.one_hot and "y_true" in batch:
                with _at_cells(chunk, str(self._plan.names_for("y_true")[0])):
                    batch["y_true"] = lists.from_one_hot(batch["y_true"], self._reading.one_hot)
            if "time" in batch and self._schema.skips_missing:
                self._skip_missing_times(batch)
            yield Piece(batch, position - done, part, chunk)
            done = position

    @contextmanager
    def blaming(self, piece: Piece, first: int = 0) -> Iterator[None]:
        """For a call that takes its rows from `first` on."""
        try:
            yield
        except InputError as error:
            if (fault := fault_of(error)) is None or not (names := self._plan.at_fault(fault)):
                where = f"{name_of(piece.part.path)}, where {self._plan.roles()}: "
                raise InputError(where + message_of(error)) from error
            raise _restated(
                fault, self._schema.role(fault.argument), str(names[0]), piece.chunk, first
            ) from error

    def _read(self, chunk: Chunk, argument: str, name: str) -> Any:
        is_alone = not self._plan.is_matrix(argument)
        with _at_cells(chunk, name := str(name)):
            values = self._values.read(argument, name, chunk.columns[name], is_alone=is_alone)
            if self._confidences is not None and argument == "y_true":
                self._confidences.check_classes(np.asarray(values), are_true=True)
            if self._confidences is not None and self._schema.role(argument) is Role.SCORE:
                return self._confidences.scores(self._predicted(chunk, name, self._confidences), values)
            return values

    def _predicted(self, chunk: Chunk, confidence: str, confidences: Confidences) -> Array:
        """Return the predicted labels that a column is the confidence in."""
        with _at_cells(chunk, name := self._predictions[confidence]):
            labels = self._values.predicted_labels(chunk.columns[name])
            confidences.check_classes(labels, are_true=False)
            if not self._schema.skips_missing and (missing := are_missing(labels)).any():
                remedy = Sentence("Fill it in, or skip such rows with ", Setting("missing", "skip"), ".")
                raise CellError(int(missing.argmax()), "which is a missing value", remedy)
        return labels

    def _check_scores(self, name: str, first: Chunk) -> None:
        """Refuse a column that is given as scores and is known to hold something else."""
        if folded(name) == "rawprediction" and self._schema.score_type == "logit":
            raise InputError(
                f"Column {show(name)} holds Spark's raw predictions, which are not logits. For logistic "
                "regression they are (-z, z), which would count as 2z.\nPass the column 'probability' as "
                "probabilities."
            )
        if self._schema.score_type != "probability" or self._schema.columns or not self._schema.example:
            return

        def scores() -> Iterator[Any]:
            later = (chunk for part in self.parts for chunk in self._tables.again(part))
            for chunk in later if all(part.can_repeat for part in self.parts) else [first]:
                try:
                    yield Numbers().read(name, self._values.without_na(chunk.columns[name]))
                except (CellError, InputError):  # The read itself will say what is wrong, if anything.
                    yield np.zeros(1)

        labels = [folded(str(label)) for label in self._plan.names_for("y_true")]
        unused = [column for column in first.header if folded(column) not in labels]
        refuse_confidence_as_score(name, unused, bool(labels), scores)

    def _skip_missing_times(self, batch: dict[str, Any]) -> None:
        """Such a row borrows the time before it, and loses its label or score, so that it is skipped."""
        missing = np.isnan(times := batch["time"])
        known = np.append(self._last_time, times[~missing])
        if np.isnan(known[0]):
            known[0] = known[1] if len(known) > 1 else 0.0
        self._last_time = known[-1]
        if missing.any() and (first := next(iter(self._schema.arguments))) in batch:
            batch["time"] = known[np.cumsum(~missing)]
            batch[first] = np.array(batch[first], object)
            batch[first][missing] = None

    def _reread_times(self, part: Part) -> Iterator[Any]:
        name = str(self._plan.names_with(Role.TIME)[0])
        return (self._values.without_na(chunk.columns[name]) for chunk in self._tables.again(part))


@contextmanager
def _at_cells(chunk: Chunk, name: str) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        problem = f"column {show(name)} is {_cell(chunk.columns[name], error.row)}, {error.problem}.\n"
        raise chunk.fault(error.row, problem + error.remedy) from None


def _restated(fault: Fault, role: Role, name: str, chunk: Chunk, first: int) -> InputError:
    row, column = first + (fault.position[0] if fault.position else 0), chunk.columns[name]
    if ":" in fault.position:
        return chunk.fault(row, fault.told("the row of scores"))
    if role not in TEXT_ROLES and isinstance(fault.value, str):
        fault = fault._replace(remedy=fault.remedy + _IF_MISSING)
    elif role is Role.LABEL and isinstance(fault.value, float) and not is_missing(fault.value):
        fault = fault._replace(remedy=fault.remedy + _IF_UNWANTED)
    if not is_utf8(column):
        fault = fault._replace(remedy=fault.remedy + _IF_ENCODED)
    if len(fault.position) > 1 and (lists.is_list(column) or lists.has_brackets(column)):
        return chunk.fault(row, fault.told(f"a value in column {show(name)}"))
    spelling = _cell(column, row) if is_text(column) or role is Role.TIME or is_missing(fault.value) else None
    if is_text(column) and role is not Role.TIME and isinstance(fault.value, int | float | np.number):
        text = bare(spelled(column[row].as_py()))
        spelling = printable(text) if 0 < len(text) < 40 and not is_missing(fault.value) else spelling
    return chunk.fault(row, fault.told(f"column {show(name)}", spelling))


def _cell(column: Any, row: int) -> str:
    cell = column.slice(row, 1)
    value = (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell)[0].as_py()
    return show(spelled(value)) if isinstance(value, bytes) else "null" if value is None else show(value)
