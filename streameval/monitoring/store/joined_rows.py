"""`JoinedRows`: predictions with their labels, as arrays. Results, label ages and drift all come from these.

The database takes ten times longer to join a row than an evaluator takes to count it. So a pane is joined
once for each revision, and its arrays are stored as a cache, which takes about 15 bytes for a row.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from streameval._types import Array, Floats
from streameval.inputs.rows import Categorical
from streameval.inputs.times import DAY, HOUR
from streameval.monitoring.store import join, schema
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import Pane, in_panes
from streameval.monitoring.store.schema import predictions

# A label's delay is rounded up to one of these, so that an age stays the same while the reference gains
# labels. Stored arrays hold positions in this list, so a change to it must delete them.
DELAYS = np.array(
    [
        *(minutes * HOUR // 60 for minutes in (0, 1, 2, 5, 10, 15, 30)),
        *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 18, 24, 30, 36, 48, 60)),
        *(days * DAY for days in (3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 21, 25, 30, 35, 42, 50, 60, 75, 90)),
        *(days * DAY for days in (105, 120, 150, 180, 225, 270, 365, 550, 730, 36_500)),
    ]
)
_OWN_LABEL = -1  # The delay of a label that came in one row with its prediction.
_SCORES_PER_CHUNK = 1 << 17
_PANES_PER_FETCH = 8


class JoinedRows(NamedTuple):
    """Some predictions that count, and their labels. Slices, units and labels are the stored text."""

    scores: Floats  # A row has NaN if it was skipped.
    weights: Categorical
    units: Categorical
    slices: Categorical
    # The rest have an entry for each label. One prediction's labels are adjacent, with the winner first.
    label_rows: Array  # The position of its prediction among `scores`.
    labels: Categorical
    delays: Array  # A position in `DELAYS`, or the one after the last if the delay is unknown.

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes."""
        return sum(
            part.codes.nbytes + 100 * len(part.values) if isinstance(part, Categorical) else part.nbytes
            for part in self
        )

    def winning_labels(self, default: str | None, age: int | None) -> Categorical:
        """Return each prediction's label, or `default` if it has none.

        With an `age`, which is one of the `DELAYS`, only the labels that came within that time count.
        """
        entries = self._entries_at(age)
        rows = self.label_rows[entries]
        is_winner = _is_first_of_run(rows)
        codes = np.full(len(self.scores), len(self.labels.values))
        codes[rows[is_winner]] = self.labels.codes[entries[is_winner]]
        return Categorical(codes, [*self.labels.values, default])

    def count_labelled(self, age: int | None) -> int:
        """Return how many of the predictions with ids had a label at an age. None stands for any age."""
        entries = self._entries_at(age)
        return int(_is_first_of_run(self.label_rows[entries[self.delays[entries] != _OWN_LABEL]]).sum())

    def has_only_labels_within(self, age: int) -> bool:
        """Return whether every label had come at one of the `DELAYS`."""
        return len(self._entries_at(age)) == len(self.delays)

    def count_delays(self) -> Array:
        """Count the labels that came by id for each of the `DELAYS`, and then those of an unknown one."""
        return np.bincount(self.delays[self.delays != _OWN_LABEL], minlength=len(DELAYS) + 1)

    def _entries_at(self, age: int | None) -> Array:
        """Return the positions of the labels that came within an age, or with None, of all the labels."""
        return np.flatnonzero(self.delays <= (len(DELAYS) if age is None else DELAYS.searchsorted(age)))


def _is_first_of_run(values: Array) -> Array:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def concatenate(parts: Sequence[JoinedRows]) -> JoinedRows:
    """Return one or more sets of rows as one."""
    if len(parts) == 1:
        return parts[0]
    offsets = np.cumsum([0, *(len(part.scores) for part in parts[:-1])])
    shifted = (
        part._replace(label_rows=part.label_rows + at) for part, at in zip(parts, offsets, strict=True)
    )
    return JoinedRows._make(map(_concatenate_column, zip(*shifted, strict=True)))


def _concatenate_column(parts: Sequence[Any]) -> Any:
    if not isinstance(parts[0], Categorical):
        return np.concatenate(parts)
    union = Categorical.of([*chain.from_iterable(part.values for part in parts)])
    tables = np.split(union.codes, np.cumsum([len(part.values) for part in parts[:-1]]))
    codes = [table[part.codes] for table, part in zip(tables, parts, strict=True)]
    return Categorical(np.concatenate(codes), union.values)


def in_chunks(parts: Iterable[JoinedRows]) -> Iterator[JoinedRows]:
    """Join small parts into chunks that are worth the fixed cost of an update."""
    waiting, size = [], 0
    for part in parts:
        waiting.append(part)
        if (size := size + part.scores.size) >= _SCORES_PER_CHUNK:
            yield concatenate(waiting)
            waiting, size = [], 0
    if waiting:
        yield concatenate(waiting)


def score_width(layout: Layout) -> int:
    """Return the number of scores in a row."""
    return max(len(layout.reader.schema.columns), 1)


def score_column(layout: Layout, table: sa.FromClause) -> join.Expression:
    """Return the column of a table of predictions that holds this kind of model's scores."""
    return table.c.scores if layout.reader.schema.columns else table.c.score


def row_chunks(session: Session, layout: Layout, query: sa.Select[Any]) -> Iterator[Sequence[Any]]:
    """Yield a query's rows in chunks whose scores take little memory."""
    return session.chunks(query, max(_SCORES_PER_CHUNK // score_width(layout), 1))


def decode_scores(layout: Layout, stored: Sequence[Any]) -> Array:
    """Return a column of stored scores as an array, with NaN for a row that was skipped."""
    if not (width := len(layout.reader.schema.columns)):
        return np.array(stored, float)
    missing = json.dumps([None] * width)
    return np.array(json.loads(f"[{','.join(scores or missing for scores in stored)}]"), float)


def select_joined_rows(
    session: Session, layout: Layout, panes: Sequence[Pane], *, with_ids: bool = True
) -> Iterator[JoinedRows]:
    """Join the rows of some panes in the database. Without `with_ids`, leave out those that have ids."""
    columns = score_column(layout, predictions), *predictions.c["weight", "unit", "slices"]
    query = join.with_every_label(*columns).where(
        in_panes(session, schema.panes, panes), join.COUNTS if with_ids else predictions.c.id.is_(None)
    )
    rows: list[Any] = []
    for chunk in row_chunks(session, layout, query):
        # The labels of one prediction must stay together.
        rest = next((at for at, row in enumerate(chunk) if not rows or row[0] != rows[-1][0]), len(chunk))
        rows += chunk[:rest]
        if rest < len(chunk):
            if rows:
                yield _as_joined_rows(layout, rows)
            rows = list(chunk[rest:])
    if rows:
        yield _as_joined_rows(layout, rows)


def _as_joined_rows(layout: Layout, rows: Sequence[Any]) -> JoinedRows:
    """Convert rows of the query `join.with_every_label` to arrays."""
    arrived, labels, ages, scores, *others = zip(*rows, strict=True)
    is_first = _is_first_of_run(np.array(arrived))
    has_label = np.not_equal(np.array(labels, object), None)  # type: ignore[call-overload]
    label_ages = np.array(ages, float)[has_label]  # An unknown age becomes NaN, which sorts last.
    delays = np.where(
        label_ages == join.OWN_LABEL_AGE, _OWN_LABEL, DELAYS.searchsorted(label_ages.clip(max=DELAYS[-1]))
    )
    weights, units, slices = (Categorical.of(column)[is_first] for column in others)
    return JoinedRows(
        decode_scores(layout, scores)[is_first],
        weights,
        units,
        slices,
        label_rows=(is_first.cumsum() - 1)[has_label],
        labels=Categorical.of(labels)[has_label],
        delays=delays.astype(np.int8),
    )


def to_bytes(rows: JoinedRows) -> bytes:
    """Return the form to store: a line of JSON that describes each column, and then their bytes.

    A column is described by its type, its shape and any distinct values. With one value, it has no bytes.
    """
    header, arrays = [], []
    for column in rows:
        array, values = (column.codes, column.values) if isinstance(column, Categorical) else (column, None)
        if array.dtype.kind == "i" and array.dtype.itemsize > 1:  # These are positions.
            array = array.astype(np.min_scalar_type(array.max(initial=0)))
        header.append([array.dtype.str, array.shape, values])
        arrays.append(b"" if values is not None and len(values) == 1 else array.tobytes())
    # Scores hardly compress, so this only adds a checksum.
    return zlib.compress(b"".join([json.dumps(header).encode(), b"\n", *arrays]), level=0)


def _from_bytes(stored: bytes) -> JoinedRows:
    data = zlib.decompress(stored)
    columns, offset = [], data.index(b"\n") + 1
    for dtype, shape, values in json.loads(data[:offset]):
        if values is not None and len(values) == 1:
            array = np.zeros(shape, dtype)
        else:
            array = np.ndarray(shape, dtype, data, offset)
            offset += array.nbytes
        # The copy is aligned. Positions get their full width back, so that no sum of them can overflow.
        array = array.astype(np.intp if array.dtype.kind == "u" else array.dtype)
        columns.append(array if values is None else Categorical(array, values))
    return JoinedRows._make(columns)


def load_joined_rows(session: Session, layout: Layout, panes: Sequence[Pane]) -> Iterator[JoinedRows]:
    """Yield the stored arrays of some panes that are up to date. Missing or damaged ones are joined again."""
    table = schema.joined_rows
    for first in range(0, len(panes), _PANES_PER_FETCH):
        run = panes[first : first + _PANES_PER_FETCH]
        query = sa.select(*table.c["pane", "arrays"]).where(in_panes(session, table, run))
        stored = dict(map(tuple, session.rows(query)))
        for pane in run:
            try:
                rows = _from_bytes(stored[pane.number])
            except (KeyError, TypeError, ValueError, zlib.error):
                yield from select_joined_rows(session, layout, [pane])
            else:
                yield rows
