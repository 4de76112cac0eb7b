"""Reads a batch for `Resampled` or `Compared`: the labels, each model's predictions, and the rows' units."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streameval._text import show, show_all
from streameval._types import Array
from streameval.errors import InputError, bad_value, fault_of, message_of
from streameval.inputs.column_names import column_names
from streameval.inputs.members import arguments_by_member, errors_naming_member
from streameval.inputs.queries import EXCLUDED, GRADES, QUERY
from streameval.inputs.reader import Reader
from streameval.inputs.rows import MARKS, POSITIONS, SKIPPED, TRUTH, WEIGHTS, Rows, plain_name
from streameval.inputs.schema import MEMBERS, Argument, Role
from streameval.inputs.units import UNIT, label_hashes, read_units

_SHARED_COLUMNS = (TRUTH, WEIGHTS, MARKS, POSITIONS, GRADES, QUERY, EXCLUDED)  # All the models have the same.


class ModelColumn(NamedTuple):
    """The name of a column that belongs to one model, such as its predictions."""

    model: int
    name: Hashable


class SkippedColumn(NamedTuple):
    """The name of the column that marks the rows which one model skipped for a missing value."""

    model: int


def model_rows(model: int, rows: Rows) -> Rows:
    """Return the shared columns and one model's columns, as the template's reader would have given them."""
    columns = {name: column for name, column in rows.columns.items() if plain_name(name) in _SHARED_COLUMNS}
    for name, column in rows.columns.items():
        if type(name) is ModelColumn and name.model == model:
            columns[name.name] = column
    return Rows(columns, rows.size, rows.shape, rows.can_buffer)


class JackknifeReader(Reader):
    """A reader that calls the template's reader once for each model, and adds the `unit` argument.

    If `models` is empty there is a single model, whose output is passed as it is and not in a mapping.
    """

    def __init__(self, inner: Reader, models: Sequence[str]) -> None:
        self._inner, self._models, self._argument = inner, models, inner.schema.output_argument or ""
        self.schema = inner.schema.with_argument(
            UNIT,
            Argument(Role.UNIT, False),
            resamples=True,
            models=models,
            model_argument=self._argument,
            example=self._example(),
        )

    def _argument_position(self) -> int:
        return list(self._inner.schema.arguments).index(self._argument)

    def _example(self) -> tuple[object, ...]:
        """Return the template's example of a batch, with its predictions repeated for every model."""
        example = list(self._inner.schema.example)
        if self._models and example:
            position = self._argument_position()
            if position >= len(example):
                return ()
            example[position] = dict.fromkeys(self._models, example[position])
        return tuple(example)

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> tuple[list[Any], Any]:
        unit = named.pop(UNIT, None)
        if not self._models:
            return [self._inner.bind(batch, named)], unit
        position = self._argument_position()
        if position < len(batch):
            before, after = batch[:position], batch[position + 1 :]
            outputs = self.split_by_model(self._argument, batch[position])
            return [self._inner.bind([*before, output, *after], dict(named)) for output in outputs], unit
        outputs = self.split_by_model(self._argument, named.get(self._argument))
        return [self._inner.bind(batch, named | {self._argument: output}) for output in outputs], unit

    def split_by_model(self, argument: str, given: Any) -> list[Any]:
        """Return each model's entry of a mapping, or its column of a data frame."""
        if not self._models:
            return [given]
        return self._split_members(given) if argument == MEMBERS else self._split_output(argument, given)

    def _split_members(self, given: Any) -> list[dict[str, Any]]:
        """Return the batch of a `Collection` for each model. Each member's output has an entry for each."""
        batches: list[dict[str, Any]] = [{} for _ in self._models]
        for member, arguments in arguments_by_member(given, self.schema).items():
            argument = self.schema.member(member).model_argument
            with errors_naming_member(member):
                outputs = self._split_output(argument, arguments.get(argument))
            for batch, output in zip(batches, outputs, strict=True):
                batch[member] = arguments | {argument: output}
        return batches

    def _split_output(self, argument: str, given: Any) -> list[Any]:
        names = list(given) if isinstance(given, Mapping) else column_names(given)
        remedy = f"Pass a dict or a data frame with one entry for each model: {show_all(self._models)}."
        if names is None:
            raise InputError(f"{argument} is {show(given)}, which names no model.\n{remedy}")
        for name in self._models:
            if name not in names:
                raise InputError(f"{argument} lacks the model {show(name)}.\n{remedy}")
            if names.count(name) > 1:
                raise InputError(f"{argument} names the model {show(name)} twice.\n{remedy}")
        if extra := [name for name in names if name not in self._models]:
            raise InputError(
                f"{argument} has {show_all(extra)}, which it was not created to compare.\n{remedy}"
            )
        return [given[name] for name in self._models]

    def read(self, call: tuple[list[Any], Any]) -> Rows:
        return self.read_models(self._inner.read, *call)

    def read_lists(
        self, relevant: Any, ranked: Any, sample_weight: Any, unit: Any = None, **named: Any
    ) -> Rows:
        read_model = partial(self._inner.read_lists, relevant, sample_weight=sample_weight, **named)
        return self.read_models(read_model, self.split_by_model("ranked", ranked), unit)

    def read_models(self, read_model: Callable[[Any], Rows], calls: Sequence[Any], unit: Any) -> Rows:
        """Read each model's call, and put their columns side by side. A row that one skips, all skip."""
        columns: dict[Hashable, Any] = {}
        for model, call in enumerate(calls):
            with self.errors_naming_model(model):
                rows = read_model(call)
            for name, column in rows.columns.items():
                if plain_name(name) not in _SHARED_COLUMNS:
                    columns[ModelColumn(model, name)] = column
                elif plain_name(name) == MARKS:
                    columns[name] = column | columns.get(name, np.uint8(0))
                    if name == MARKS:
                        columns[SkippedColumn(model)] = column & SKIPPED > 0
                else:
                    columns.setdefault(name, column)
        if unit is not None:
            columns[UNIT] = read_units(unit, rows)
            _require_one_unit_per_query(rows, columns[UNIT])
        elif QUERY in columns:  # A query's items must stay in one group, so the query is their unit.
            columns[UNIT] = label_hashes(columns[QUERY].values)[columns[QUERY].codes]
        return Rows(columns, rows.size, rows.shape, rows.can_buffer)

    @contextmanager
    def errors_naming_model(self, model: int) -> Iterator[None]:
        """Add the model's name to any `InputError` inside the block that may be about its values."""
        try:
            yield
        except InputError as error:
            if not self._models:
                raise
            if (fault := fault_of(error)) is None:
                raise InputError(f"For the model {show(self._models[model])}: " + message_of(error)) from None
            schema = self.schema if fault.member is None else self.schema.member(fault.member)
            if fault.argument in (schema.model_argument, "ranked"):
                raise bad_value(fault._replace(key=self._models[model])) from None
            raise


def _require_one_unit_per_query(rows: Rows, units: Array) -> None:
    if (queries := rows.columns.get(QUERY)) is None:
        return
    first_units = np.zeros(len(queries.values), np.uint64)
    first_units[queries.codes[::-1]] = units[::-1]  # In reverse, so that the first row is written last.
    if (conflicts := np.flatnonzero(first_units[queries.codes] != units)).size:
        row = int(conflicts[0])
        remedy = "Give all the items of a query one unit, or leave unit out."
        raise rows.error("query_id", row, queries.values[queries.codes[row]], "which has two units", remedy)
