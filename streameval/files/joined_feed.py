"""Feeds accumulators the rows of several tables that are joined by id, such as labels and predictions.

Each table is parsed as it would be alone, and its rows wait on disk while DuckDB matches the ids. The joined
rows then come in the order of the first table, so that every run gives the same result.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from streameval._text import join_with_and, show
from streameval._types import Array, Mask
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError, fault_of, message_of
from streameval.files.cells import are_missing
from streameval.files.chunks import Chunk, Notes, parse_ahead
from streameval.files.id_checks import IdRules
from streameval.files.id_matching import IdFile, matching_ids
from streameval.files.join_table import JoinFeed, JoinTable
from streameval.files.options import ReadOptions
from streameval.files.spool import Block, ColumnKey, Columns, Spool, as_objects, batch_of
from streameval.inputs.schema import Schema

_MAX_BLOCK_ROWS, _MAX_BLOCK_BYTES = 1 << 19, 1 << 25
_LABELS, _QUERY, _TIME, _UNIT = ("y_true", None), ("query_id", None), ("time", None), ("unit", None)
_OUTPUTS = "y_score", "y_pred", "values"
# In a ranking, an item with no label is not relevant, and one with no score was not retrieved.
_ABSENT_FROM_RANKING = {"y_true": 0, "y_score": -np.inf}
_CONTEXT = "by", "time", "unit", "sample_weight"  # These arguments may come from any of the tables.


class JoinedFeed:
    """A source of batches for `update`, like `Feed`, whose arguments come from several tables.

    `columns` says for each table which of its columns feed which argument. Temporary files go in `folder`.
    """

    def __init__(
        self,
        tables: Sequence[JoinTable],
        columns: Sequence[Mapping[str, Any]],
        schema: Schema,
        options: ReadOptions,
        rules: IdRules,
        folder: Path,
    ) -> None:
        self._schema, self._rules, self._folder = schema, rules, folder
        # The last table has a model's output, so its feed knows all that the others must share.
        last = JoinFeed.of(tables[-1], columns[-1], schema, options, None)
        others = zip(tables[:-1], columns, strict=False)
        self._feeds = [*(JoinFeed.of(*pair, schema, options, last) for pair in others), last]
        self._keys = [*dict.fromkeys(key for feed in self._feeds for key in feed.keys)]
        # In a ranking: for each table and each column of context, the value of each query.
        self._by_query: dict[tuple[int, ColumnKey], dict[object, object]] = {}
        self._positions: Array = np.empty(0, np.int64)  # Of each row of the tables after the first.
        self._starts: list[int] = []
        self._stand_ins: dict[ColumnKey, object] = {}  # The time and the unit of some row.
        self.notes: Notes = {}

    def run(
        self, targets: Sequence[tuple[Accumulator, Schema]], progress: Callable[[int, int], None]
    ) -> None:
        """Add all the joined rows to each accumulator of `targets`, as `Feed.run` does."""
        spools = [Spool(self._folder / f"rows-{table}") for table in range(len(self._feeds))]
        id_files = [self._read_table(table, spool, progress) for table, spool in enumerate(spools)]
        later_rows = sum(file.row_count for file in id_files[1:])
        dtype = np.min_scalar_type(max(later_rows + id_files[0].row_count, _MAX_BLOCK_ROWS))
        self._positions = np.memmap(self._folder / "positions", dtype, "w+", shape=max(later_rows, 1))
        with matching_ids(id_files, self._folder) as matcher:
            self._starts = matcher.starts
            id_notes = self._rules.match(matcher, self._feeds, np.asarray(self._positions))
        self._gather_notes(id_notes)

        row_bytes = max(sum(spool.bytes_per_row for spool in spools), 1)
        block_rows = min(max(_MAX_BLOCK_BYTES // row_bytes, 1), _MAX_BLOCK_ROWS)
        with ThreadPoolExecutor() as pool:
            places = map(self._positions_of, range(len(spools)))
            blocks = sorted(set().union(*pool.map(Spool.distribute, spools, places, repeat(block_rows))))
        with closing(parse_ahead(partial(self._joined, spools, block_rows), blocks)) as joined:
            for positions, columns in joined:
                batch = batch_of(columns)
                with self._locating_errors(positions):
                    for accumulator, schema in targets:
                        accumulator.update(**{name: batch[name] for name in batch if schema.takes(name)})

    def _read_table(self, table: int, spool: Spool, progress: Callable[[int, int], None]) -> IdFile:
        """Parse one table into its spool, and return the file of its ids."""
        feed = self._feeds[table]
        id_file = IdFile(self._folder / f"ids-{table}.parquet", len(feed.table.id_columns))

        def store(parsed: tuple[Chunk, Columns]) -> None:
            chunk, columns = parsed
            for key in (columns.keys() & {_TIME, _UNIT}) - self._stand_ins.keys():
                if len(present := columns[key][~are_missing(columns[key])]):
                    self._stand_ins[key] = present[0]
            if self._rules.is_ranking:
                for key in [key for key in columns if key[0] in _CONTEXT]:
                    self._record_by_query(table, key, chunk, columns[_QUERY], columns.pop(key))
            spool.append(columns, chunk.row_count)
            id_file.append(feed.ids_in(chunk))

        with closing(id_file):
            for _ in parse_ahead(store, feed.read(progress)):
                pass
        return id_file

    def _record_by_query(
        self, table: int, key: ColumnKey, chunk: Chunk, queries: Array, values: Array
    ) -> None:
        """Keep each query's value in a column, for the query's items that only another table has."""
        known = self._by_query.setdefault((table, key), {})
        earlier = as_objects(map(known.setdefault, queries.tolist(), values.tolist()))
        if table == self._tables_with(key)[0] and (differs := _differ(earlier, values)).any():
            row, feed = int(differs.argmax()), self._feeds[table]
            problem = f"column {show(feed.keys[key])} has a second value for query {show(queries[row])}"
            remedy = "Give a query one value, which then also serves the items that this file lacks."
            raise chunk.error_at(row, f"{problem}.\n{remedy}")

    def _tables_with(self, key: ColumnKey) -> list[int]:
        """Return the tables that give a column. The first of them that has a row gives that row's value."""
        tables = [table for table, feed in enumerate(self._feeds) if key in feed.keys]
        if key == _TIME and self._rules.has_label_table:  # It is the time of the prediction.
            tables.sort(key=lambda table: table == 0)
        return tables

    def _positions_of(self, table: int) -> Array | None:
        """Return the position of each row of a table, or None for the first, whose rows stay in place."""
        first, stop = (start - self._starts[1] for start in self._starts[table : table + 2])
        return np.asarray(self._positions[first:stop]) if table else None

    def _joined(self, spools: list[Spool], block_rows: int, number: int) -> tuple[Array, Columns]:
        """Return the positions and the columns of the joined rows in one block."""
        block, is_ranking = Block(spools, number, block_rows), self._rules.is_ranking
        columns: Columns = {}
        for key in self._keys:
            if key[0] not in _CONTEXT:
                absent = _ABSENT_FROM_RANKING.get(key[0]) if is_ranking else None
                columns[key] = block.column(key, self._tables_with(key), absent)
        if _LABELS in columns:
            self._refuse_other_labels(block, columns[_LABELS])

        is_kept = np.ones(len(block.positions), bool)
        for key in [key for key in self._keys if key not in columns]:
            tables = self._tables_with(key)
            if is_ranking:
                columns[key], is_lacking = self._from_queries(key, tables, columns[_QUERY])
            else:
                columns[key], is_lacking = block.column(key, tables), ~block.is_in(tables)
            if not self._schema.skips_missing:
                if is_ranking:  # A query with no labels may be left out, since no metric counts it.
                    is_kept &= ~is_lacking | block.is_in([0])
                self._refuse_lacking(key, block.positions[is_lacking & is_kept])
            elif key == _UNIT:  # Even a skipped row needs a unit.
                columns[key] = np.where(is_lacking, np.array(self._stand_ins.get(key), object), columns[key])
        if self._schema.skips_missing:
            self._skip_missing_times(columns)
        rows = slice(None) if is_kept.all() else is_kept
        return block.positions[rows], {key: values[rows] for key, values in columns.items()}

    def _from_queries(self, key: ColumnKey, tables: list[int], queries: Array) -> tuple[Array, Mask]:
        """Return the value of each row's query in a column of context, and which rows' queries have none."""
        values = np.full(len(queries), ..., object)
        for table in reversed(tables):
            values = as_objects(
                map(self._by_query.get((table, key), {}).get, queries.tolist(), values.tolist())
            )
        is_lacking = np.equal(values, np.array(..., object)).astype(bool)
        values[is_lacking] = None
        return values.astype(float) if key == _TIME else values, is_lacking

    def _skip_missing_times(self, columns: Columns) -> None:
        """Make `update` skip each row that has no time: give it another row's, and no label or value."""
        if _TIME in columns and (has_no_time := np.isnan(columns[_TIME])).any():
            columns[_TIME][has_no_time] = self._stand_ins.get(_TIME, 0.0)
            key = next(key for key in columns if key[0] in ("y_true", *_OUTPUTS))
            columns[key] = columns[key].astype(object)
            columns[key][has_no_time] = None

    def _refuse_other_labels(self, block: Block, labels: Array) -> None:
        """Refuse a row whose label is not the one that an earlier table gave, if each model's has labels."""
        first, *others = self._tables_with(_LABELS)
        for table in others:
            positions = block.positions[
                block.is_in([table]) & _differ(labels, block.column(_LABELS, [table]))
            ]
            if len(positions) and (row := self._row_at(table, int(positions[0]))) is not None:
                problem = f"the label is not the one that {self._feeds[first].table.name} has for this id"
                remedy = (
                    "Models are compared on the same labels. Fix it, or give the labels a file of their own."
                )
                raise self._feeds[table].error_at(row, f"{problem}.\n{remedy}")

    def _refuse_lacking(self, key: ColumnKey, positions: Array) -> None:
        """Refuse the rows at these positions, which count though no table with a column has them."""
        if len(positions):
            position, lacking = int(positions[0]), self._feeds[self._tables_with(key)[0]]
            table = bisect_right(self._starts, position) - 1  # A position is the number of a row.
            subject = "query" if self._rules.is_ranking else "id"
            problem = f"this {subject} is not in {lacking.table.name}, so it has no {show(lacking.keys[key])}"
            remedy = "Add that column to this file."
            raise self._feeds[table].error_at(position - self._starts[table], f"{problem}.\n{remedy}")

    def _row_at(self, table: int, position: int) -> int | None:
        """Return the number of a table's row at a position, or None if the table has no row there."""
        if (positions := self._positions_of(table)) is None:
            return position if position < self._starts[1] else None
        rows = np.flatnonzero(positions == position)
        return int(rows[0]) if len(rows) else None

    @contextmanager
    def _locating_errors(self, positions: Array) -> Iterator[None]:
        """Restate the error of an `update` by the file, line and column that the bad value came from."""
        try:
            yield
        except InputError as error:
            if (fault := fault_of(error)) is not None and fault.position:
                joined_row = fault.position[0]
                keys = [key for key in self._keys if key[0] == fault.argument and fault.key in (key[1], None)]
                for table in (table for key in keys for table in self._tables_with(key)):
                    if (row := self._row_at(table, int(positions[joined_row]))) is not None:
                        parsed, row_in_chunk = self._feeds[table].find(row)
                        with self._feeds[table].feed.locating_errors(parsed, row_in_chunk - joined_row):
                            raise
            names = join_with_and([feed.table.name for feed in self._feeds])
            raise InputError(f"In the joined rows of {names}: " + message_of(error)) from error

    def _gather_notes(self, id_notes: list[str]) -> None:
        for table, feed in enumerate(self._feeds):
            for topic, note in feed.feed.notes.items():
                if self.notes.setdefault(topic, note) != note:
                    self.notes[f"{topic} {table}"] = note
        self.notes.update({f"ids {number}": note for number, note in enumerate(id_notes)})


def _differ(ours: Array, theirs: Array) -> Mask:
    """Return which rows of two columns differ. Two missing values are equal."""
    differs = (ours != theirs) & ~(are_missing(ours) & are_missing(theirs))
    return np.asarray(differs.reshape(len(ours), -1).any(axis=1))
