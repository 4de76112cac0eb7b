"""The values of a column, read as the role of its argument asks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._sentences import Advice, Sentence, Setting
from streameval._text import show
from streameval._types import Array
from streameval.files import labels, lists
from streameval.files.cells import CellError, as_strings, holds, is_text, is_utf8
from streameval.files.chunks import Notes
from streameval.files.dates import Times
from streameval.files.label_checks import IF_MULTILABEL, LabelChecks
from streameval.files.measurements import FractionCount
from streameval.files.numbers import Numbers, number
from streameval.files.reading import Reading
from streameval.inputs.schema import Role, Schema

TEXT_ROLES = frozenset({Role.LABEL, Role.SLICE, Role.ID, Role.UNIT, Role.TIME})  # Any other holds numbers.


class Values:
    def __init__(self, schema: Schema, reading: Reading, notes: Notes, times: Times) -> None:
        self._schema, self._reading, self._notes, self._times = schema, reading, notes, times
        self.numbers = Numbers()  # Each file has its own.
        named = partial(labels.Labels, aliases=reading.aliases, notes=notes, match_case=reading.match_case)
        self._labels, self._names = named(schema.labels), named(schema.columns)
        self._marks = self._labels if schema.is_multilabel else labels.Labels([0, 1], {}, notes)
        self._are_marks: dict[str, bool] = {}  # Settled by a column's first lists.
        self._checks = LabelChecks(schema.labels, reading)
        self._fractions: dict[str, FractionCount] = {}

    def start_file(self) -> None:
        self.numbers = Numbers()
        self._checks.start_file()

    def read(self, argument: str, name: str, column: Any, *, is_alone: bool) -> Any:
        """Unless the column `is_alone`, it is one of several that make a matrix."""
        role, schema, reading = self._schema.role(argument), self._schema, self._reading
        if argument in ("by", "y_pred") and not is_utf8(column):
            note = "Text that is not UTF-8 was read as Windows-1252. If it is not that, pass "
            self._notes.setdefault("encoding", Sentence(note, Setting("encoding", ...), "."))
        column = self.without_na(column)
        if argument == "y_true" and reading.one_hot:
            width = len(reading.one_hot)
            return (
                lists.matrix(lists.vectors(column), width, self._marks.read)
                if is_alone
                else self._marks.read(column)
            )
        if schema.is_multilabel and (role is Role.LABEL or (role is Role.SCORE and reading.predicts_labels)):
            marks = self._label_marks(name, column) if is_alone else self._marks.read(column)
            return marks if role is Role.LABEL else _as_predicted(marks)
        if role is Role.SCORE and is_alone and (schema.columns or self._spells_vectors(column)):
            vectors, classes = lists.vectors(column), len(schema.columns) or None
            return lists.matrix(vectors, classes, lambda items: self._numbers(name, self.without_na(items)))
        if lists.is_list(column) and role not in (Role.SLICE, Role.TIME):
            lists.require_one_length(column)
            if role is Role.LABEL and schema.example and not schema.columns:
                note = f"Each item in the lists of {show(name)} counted as a row."
                self._notes.setdefault("lists", Sentence(note, IF_MULTILABEL))
            return column
        if role is Role.SLICE and name in reading.ranges:
            return labels.range_names(self._numbers(name, column), reading.ranges[name])
        if role is Role.LABEL_OR_NUMBER:
            return labels.with_numbers(self._labels.read(column), column, partial(self._numbers, name))
        if role is Role.LABEL:
            check = partial(self._checks.check, column=name, is_true=argument == "y_true")
            found = self._labels.read(column, check)
            self._checks.refuse_question_mark(found)
            return found
        if role is Role.SLICE:
            return labels.slice_values(column, self._fractions.setdefault(name, FractionCount(name)).update)
        readers: dict[Role, Callable[[Any], Any]] = {
            Role.ID: labels.ids,
            Role.UNIT: labels.ids,
            Role.TIME: self._times.read,
        }
        return readers.get(role, partial(self._numbers, name))(column)

    def predicted_labels(self, column: Any) -> Array:
        """Read labels that are no argument of `update`, but spell the same classes as the true ones."""
        return self._labels.read(self.without_na(column))

    @property
    def spellings(self) -> list[str]:
        """The first of each label that is text."""
        return self._labels.spellings

    def without_na(self, column: Any) -> Any:
        return without_na(column, self._reading.na)

    def _spells_vectors(self, column: Any) -> bool:
        """Of two classes. A number in parentheses is no vector, and will be refused."""
        return bool(self._schema.example) and is_text(column) and holds(column, b"[")

    def _numbers(self, name: str, column: Any) -> Any:
        values = self.numbers.read(name, column)
        # -999 is also written -999.0.
        codes = [own for own in map(number, self._reading.na) if isinstance(own, int | float)]
        if codes and values.dtype.kind == "f":
            return np.where(np.isin(values, np.array(codes, values.dtype)), np.nan, values)
        return values

    def _label_marks(self, name: str, column: Any) -> Any:
        found, names = lists.label_lists(column, self._reading.label_separator), self._schema.columns
        if name not in self._are_marks and found.null_count < len(found):
            self._are_marks[name] = lists.are_marks(found, self._marks, len(names))
        if self._are_marks.get(name):
            return lists.matrix(found, len(names), lambda items: self._marks.read(self.without_na(items)))
        return lists.marks_of_sets(found, self._names, names, self._schema.labels[2:])


def without_na(column: Any, texts: Any) -> Any:
    """With null for the cells that have one of these texts. A date stands for any time of its day."""
    if not texts or pa.types.is_nested(column.type):
        return column
    import pyarrow.compute as pc

    spelled = pc.utf8_trim(as_strings(column), ' \t"')
    wholes = [f"{own.strip()}.0" for own in texts if own.strip().lstrip("-").isdigit()]
    marks = pa.array([*(own.strip() for own in texts), *wholes], spelled.type)
    is_na = pc.is_in(spelled, marks)
    if pa.types.is_timestamp(column.type):
        is_na = pc.or_(is_na, pc.is_in(pc.utf8_slice_codeunits(spelled, 0, 10), marks))
    return pc.if_else(is_na, None, column) if pc.any(is_na).as_py() else column


def _as_predicted(marks: Any) -> Any:
    is_known = (marks == 0) | (marks == 1) | (marks != marks) | np.equal(marks, np.array(None))
    if not is_known.all():
        remedy = Sentence("Mark each predicted label 0 or 1.", Advice("scores", ""))
        raise CellError(int(np.argwhere(~is_known)[0, 0]), "which is no predicted label", remedy)
    return marks
