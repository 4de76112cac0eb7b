"""Reads a batch for one model or several, with its units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from streameval._text import show, show_all
from streameval.errors import InputError, bad_value, fault_of, message_of
from streameval.inputs.names import column_names
from streameval.inputs.queries import EXCLUDED, GRADES, QUERY
from streameval.inputs.reader import Reader
from streameval.inputs.rows import MARKS, PLACES, SKIPPED, TRUTH, WEIGHTS, Rows
from streameval.inputs.schema import Argument, Role, Schema
from streameval.inputs.units import UNIT, label_hashes, read_units

_SHARED = (TRUTH, WEIGHTS, MARKS, PLACES, GRADES, QUERY, EXCLUDED)


class Of(NamedTuple):
    """The name of a column that each model has for itself."""

    model: int
    name: str


class Skipped(NamedTuple):
    """The name of the column that marks the rows which one model skipped for a missing value."""

    model: int


def rows_of(model: int, rows: Rows) -> Rows:
    """As the template's own reader would give them."""
    columns = {name: own for name, own in rows.columns.items() if name in _SHARED}
    columns |= {
        name.name: own for name, own in rows.columns.items() if type(name) is Of and name.model == model
    }
    return Rows(columns, rows.size, rows.shape, rows.can_wait)


def model_argument(schema: Schema) -> str | None:
    """The argument of `update` in which models differ."""
    names = list(schema.arguments)
    return next((name for name in ("y_score", "y_pred", *names[1:2]) if name in names), None)


class SampleReader(Reader):
    """Without `models`, there is one, and its argument is not a mapping."""

    def __init__(self, inner: Reader, models: Sequence[str]) -> None:
        self._inner, self._models, self._argument = inner, models, model_argument(inner.schema) or ""
        example = list(inner.schema.example)
        if models and example:
            at = list(inner.schema.arguments).index(self._argument)
            example = (
                []
                if at >= len(example)
                else [*example[:at], dict.fromkeys(models, example[at]), *example[at + 1 :]]
            )
        self.schema = inner.schema.also(
            UNIT,
            Argument(Role.UNIT, False),
            resamples=True,
            models=models,
            model_argument=self._argument,
            example=tuple(example),
        )

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> Any:
        unit = named.pop(UNIT, None)
        if not self._models:
            return [self._inner.bind(batch, named)], unit
        at = list(self._inner.schema.arguments).index(self._argument)
        if at < len(batch):
            given = self.by_model(self._argument, batch[at])
            return [
                self._inner.bind([*batch[:at], own, *batch[at + 1 :]], dict(named)) for own in given
            ], unit
        given = self.by_model(self._argument, named.get(self._argument))
        return [self._inner.bind(batch, named | {self._argument: own}) for own in given], unit

    def by_model(self, argument: str, given: Any) -> list[Any]:
        """Each model's entry of a mapping, or its column of a frame."""
        if not self._models:
            return [given]
        names = list(given) if isinstance(given, Mapping) else column_names(given)
        example = f"Pass a dict or a data frame with one entry for each model: {show_all(self._models)}."
        if names is None:
            raise InputError(f"{argument} is {show(given)}, which names no model.\n{example}")
        for name in self._models:
            if names.count(name) != 1:
                problem = "names" if name in names else "lacks"
                raise InputError(
                    f"{argument} {problem} the model {show(name)}{' twice' * (name in names)}.\n{example}"
                )
        if extra := [name for name in names if name not in self._models]:
            raise InputError(
                f"{argument} has {show_all(extra)}, which it was not created to compare.\n{example}"
            )
        return [given[name] for name in self._models]

    def read(self, call: Any) -> Rows:
        return self.joined(self._inner.read, *call)

    def joined(self, read: Callable[[Any], Rows], calls: Sequence[Any], unit: Any) -> Rows:
        """The rows of every model side by side. One that any model lacks is dropped for them all."""
        columns: dict[Any, Any] = {}
        for model, call in enumerate(calls):
            with self.blaming(model):
                rows = read(call)
            for name, own in rows.columns.items():
                if name not in _SHARED:
                    columns[Of(model, name)] = own
                elif name == MARKS:
                    columns[MARKS] = own | columns.get(MARKS, np.uint8(0))
                    columns[Skipped(model)] = own & SKIPPED > 0
                else:
                    columns.setdefault(name, own)
        if unit is not None:
            columns[UNIT] = read_units(unit, rows)
            _require_whole_queries(rows, columns[UNIT])
        elif QUERY in columns:
            columns[UNIT] = label_hashes(columns[QUERY].values)[columns[QUERY].codes]
        return Rows(columns, rows.size, rows.shape, rows.can_wait)

    @contextmanager
    def blaming(self, model: int) -> Iterator[None]:
        """A refusal says which model's values it is about."""
        try:
            yield
        except InputError as error:
            if not self._models:
                raise
            if (fault := fault_of(error)) is None:
                raise InputError(f"For the model {show(self._models[model])}: " + message_of(error)) from None
            if fault.argument in (self._argument, "ranked"):
                raise bad_value(fault._replace(key=self._models[model])) from None
            raise


def _require_whole_queries(rows: Rows, units: Any) -> None:
    if (ids := rows.columns.get(QUERY)) is not None:
        first = np.zeros(len(ids.values), np.uint64)
        first[ids.codes[::-1]] = units[::-1]
        for row in np.flatnonzero(first[ids.codes] != units)[:1].tolist():
            remedy = "Give all the items of a query one unit, or leave unit out."
            raise rows.error("query_id", row, ids.values[ids.codes[row]], "which has two units", remedy)
