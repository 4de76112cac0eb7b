"""Checks halves of rows that must wait, and prepares whole rows for an accumulator."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from streameval._text import show, so_many
from streameval.core.accumulator import Accumulator, takeover
from streameval.core.atomic import Assignment
from streameval.core.evaluator import Evaluator, engine_of, is_plain
from streameval.core.spec import Spec
from streameval.core.user_adapter import schema_of, task_of
from streameval.errors import InputError
from streameval.inputs.arrays import PLAIN, is_missing, to_array
from streameval.inputs.labels import as_label
from streameval.inputs.slices import read_by
from streameval.inputs.times import SECOND


class Row(NamedTuple):
    values: tuple[Any, ...]  # The positional arguments.
    time: int
    by: tuple[tuple[str, Any], ...]
    place: tuple[int, ...] = ()  # In the caller's batch.


class Recipient:
    """An accumulator that takes rows in two steps, so that several can take theirs all at once or not at all.

    A *draft* is what it would become: its engine's `Draft`, or a copy that a user's `update` has changed.
    """

    def __init__(self, accumulator: Accumulator) -> None:
        self.accumulator, self.schema = accumulator, schema_of(accumulator)
        self._engine = engine_of(accumulator) if isinstance(accumulator, Evaluator) else None
        self.plain_engine = self._engine if is_plain(accumulator, "update") else None
        self.innermost = Spec.of(accumulator).of_one_group().build()
        self._alone = task_of(self.innermost)
        self._nothing_seen = self._alone.constraints(self._alone.empty)

    def writing(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._engine is None else self._engine.writing()

    @property
    def constraints(self) -> Any:
        return None if self._engine is None else self._engine.now.constraints

    def check_half(self, place: int, values: Any, rows: int | None, label: Any = None) -> None:
        """Refuse labels (place 0) or scores (place 1) now, by trying them beside valid other halves.

        Scores are tried beside `label`, if it is given.
        """
        if example := self._alone.schema.example:
            example = example if label is None else (label, *example[1:])
            batch = [own if rows is None else np.array([own]).repeat(rows, 0) for own in example]
            batch[place] = values
            reader = self._alone.reader
            if not reader.event(self._nothing_seen, call := reader.bind(batch, {})):
                self._alone.validate(self._nothing_seen, reader.read(call))

    def drafted(self, rows: Sequence[Row], draft: Any = None) -> Any:
        """The draft with these rows too. None is the accumulator as it is. The caller holds the lock."""
        kinds: dict[Any, list[Row]] = {}  # A batch has one shape and one set of columns.
        for row in rows:
            shapes = [len(value) if type(value) is list else None for value in row.values]
            kinds.setdefault((*shapes, *[name for name, _ in row.by]), []).append(row)
        for batch, named in map(self._call, kinds.values()):
            if (engine := self.plain_engine) is not None:
                draft = engine.prepare(engine.reader.bind(batch, named), draft)
            else:
                draft = (self.accumulator if draft is None else draft).copy()
                draft.update(*batch, **named)
        return draft

    def keeping(self, draft: Any) -> list[Assignment]:
        if draft is None:
            return []
        engine = self.plain_engine
        return takeover(self.accumulator, draft) if engine is None else engine.keeping(draft)

    def _call(self, rows: list[Row]) -> tuple[list[Any], dict[str, Any]]:
        is_event = len(rows) == 1 and list not in map(type, rows[0].values)

        def column(values: list[Any]) -> Any:
            return values[0] if is_event else values

        named: dict[str, Any] = {}
        if self.schema.takes("time"):
            named["time"] = column([row.time / SECOND for row in rows])
        if self.schema.takes("by"):
            names = enumerate(name for name, _ in rows[0].by)
            named["by"] = {name: column([row.by[at][1] for row in rows]) for at, name in names}
        places = range(len(rows[0].values))
        return [column([row.values[at] for row in rows]) for at in places], named


def require_one_per_id(name: str, count: int, noun: str, ids: int) -> None:
    if count != ids:
        raise InputError(f"{name} has {so_many(count, noun)}, for {so_many(ids, 'id')}.\nPass one per id.")


def plain_rows(data: Any, name: str, rows: int | None) -> list[Any]:
    """A value per row that can be stored. Without `rows`, there is one."""
    if rows is None and type(data) in PLAIN:
        return [data]
    array = to_array(data, name)
    array = array[None] if rows is None else np.atleast_1d(array)
    if rows is not None:
        require_one_per_id(name, len(array), "row", rows)
    values: list[Any] = (array[:, 0] if array.shape[1:] == (1,) and rows is None else array).tolist()
    return values if array.dtype.kind in "biuf" else [_plain(value, name) for value in values]


def slices_by_row(by: Any, rows: int) -> list[tuple[tuple[str, Any], ...]]:
    columns = []
    for column, own in read_by(by).items():
        own = own.dense() if own.codes.ndim else own
        if (codes := own.codes).ndim:
            require_one_per_id(f"by[{column!r}]", len(codes), "value", rows)
        pairs = [(column, value) for value in own.values]
        columns.append(map(pairs.__getitem__, codes.tolist()) if codes.ndim else repeat(pairs[0], rows))
    shared: dict[Any, Any] = {}
    return [shared.setdefault(own, own) for own in zip(*columns, strict=True)] if columns else [()] * rows


def _plain(value: Any, name: str) -> Any:
    if type(value) in PLAIN:
        return value
    if type(value) is list:
        return [_plain(item, name) for item in value]
    if is_missing(value):
        return None
    try:
        return float(value) if (label := as_label(value)) is None else label
    except (TypeError, ValueError):
        raise InputError(f"{name} holds {show(value)}.\nPass numbers or text.") from None
