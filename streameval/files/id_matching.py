"""Finds the rows of several tables that have the same id, with DuckDB, which spills to disk if it must.

Only the ids go through DuckDB. Rows are numbered from 0 through all the tables, one table after another.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streameval._extras import needs_extra
from streameval._types import Array
from streameval.files.cells import as_strings, is_text, to_numpy
from streameval.files.slices import parse_ids

with needs_extra("join"):
    import duckdb

_MEGABYTES_PER_TABLE = 275  # DuckDB spills to disk beyond this.
_MAX_THREADS = 4  # Each thread needs memory of its own.
_EXAMPLES = 3


class Examples(NamedTuple):
    """How many ids of a table have some fault, and the first few of them."""

    total: int
    ids: list[tuple[str | None, ...]]  # Each has a value for each column of the id.
    rows: list[int]  # The rows of the first id within its table: one, or two if it is repeated.


def id_keys(column: pa.Array) -> pa.Array:
    """Return the ids that `parse_ids` gives, as int64 if all are plain integers, and otherwise as strings.

    Integers only make the join quicker. They match as their text would.

    >>> id_keys(pa.array(["7", "80"])).to_pylist(), id_keys(pa.array(["007", " 7.0", ""])).to_pylist()
    ([7, 80], ['007', '7', None])
    """
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or _are_plain_digits(column):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    import pyarrow.compute as pc

    if pa.types.is_timestamp(column.type):  # The zeros that end a fraction of a second only show its unit.
        return pc.replace_substring_regex(as_strings(column), r"(?:(\.\d*[1-9])|\.)0*(Z?)$", r"\1\2")
    if not is_text(column):
        return _parsed_one_by_one(column)
    texts = as_strings(column)
    characters, offsets = _bytes_and_offsets(texts)
    lengths = np.diff(offsets)
    if not texts.null_count and lengths.all():
        is_visible_ascii = characters.min() > ord(" ") and characters.max() <= ord("~")
        if is_visible_ascii and not pc.any(pc.ends_with(texts, ".0")).as_py():
            return texts
    needs_cleaning = pc.match_substring_regex(texts, r"^$|^ | $|[^ -~]|\.0$").fill_null(False)
    return pc.replace_with_mask(texts, needs_cleaning, _parsed_one_by_one(texts.filter(needs_cleaning)))


def _parsed_one_by_one(column: pa.Array) -> pa.Array:
    return pa.array(parse_ids(column).tolist(), pa.string())


def _are_plain_digits(column: pa.Array) -> bool:
    """Return whether each cell is text of digits with no leading zero. Arrow would cast 007 and 0x7 to 7."""
    if column.type not in (pa.string(), pa.binary()) or column.null_count:
        return False
    characters, offsets = _bytes_and_offsets(column)
    lengths = np.diff(offsets)
    if not lengths.all() or characters.min() < ord("0") or characters.max() > ord("9"):
        return False
    return not ((characters[offsets[:-1]] == ord("0")) & (lengths > 1)).any()


def _bytes_and_offsets(texts: pa.Array) -> tuple[Array, Array]:
    """Return the bytes of a column of strings, end to end, and the offset of each cell in those."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]], edges - edges[0]


class IdFile:
    """A temporary Parquet file with the ids of one table's rows, in order. An id may have several columns."""

    def __init__(self, path: Path, width: int) -> None:
        from pyarrow.parquet import ParquetWriter

        self.path, self.row_count = path, 0
        self.has_text = [False] * width
        # Any chunk may be the first to hold text, so each column of the id has a place for both types.
        types = {"number": pa.int64(), "text": pa.string()}
        self._schema = pa.schema({f"{name}{at}": types[name] for at in range(width) for name in types})
        self._writer = ParquetWriter(path, self._schema, compression="none", use_dictionary=False)

    def append(self, keys: Sequence[pa.Array]) -> None:
        """Add the next rows, given the `id_keys` of each column."""
        columns = []
        for index, key in enumerate(keys):
            self.has_text[index] |= key.type == pa.string()
            columns += [
                key if key.type == kind else pa.nulls(len(key), kind) for kind in self._schema.types[:2]
            ]
        self._writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=self._schema), 1 << 17)
        self.row_count += len(keys[0])

    def close(self) -> None:
        self._writer.close()


class IdMatcher:
    """The join of the ids of several tables. A missing id matches none.

    Attributes:
        starts: The number of each table's first row, and at the end the number of rows in all.
    """

    def __init__(self, connection: "duckdb.DuckDBPyConnection", files: Sequence[IdFile]) -> None:
        self._connection, self._files = connection, files
        self.starts = [0, *accumulate(file.row_count for file in files)]
        are_text = [any(flags) for flags in zip(*(file.has_text for file in files), strict=True)]
        self._key = ", ".join(f"key{at}" for at in range(len(are_text)))
        keys = ", ".join(
            (f"coalesce(text{at}, number{at}::VARCHAR)" if is_text else f"number{at}") + f" AS key{at}"
            for at, is_text in enumerate(are_text)
        )
        number = f"file_row_number::{'INTEGER' if self.starts[-1] < 2**31 else 'BIGINT'}"
        for table, file in enumerate(files):
            path = str(file.path).replace("'", "''")
            source = f"read_parquet('{path}', file_row_number = true, hive_partitioning = false)"
            connection.execute(f"CREATE VIEW t{table} AS SELECT {keys}, {number} AS n FROM {source}")

    def fill_positions(self, positions: Array) -> list[int] | None:
        """Give each row a position: the number of the row with its id in the first table that has the id.

        Return how many rows of each table have their id in the first table. Return None as soon as the join
        shows that an id is repeated. It cannot show that for an id which is in one table only.
        """
        tables = range(len(self._files))
        numbers = ", ".join(
            f"coalesce(t{table}.n + {self.starts[table]}, -1) AS n{table}" for table in tables
        )
        joins = " ".join(f"FULL JOIN t{table} USING ({self._key})" for table in tables[1:])
        matched, seen = [0] * len(tables), [0] * len(tables)
        for batch in pa.RecordBatchReader.from_stream(
            self._connection.sql(f"SELECT {numbers} FROM t0 {joins}")
        ):
            rows = [to_numpy(column) for column in batch.columns]
            first, is_in_first = rows[0], rows[0] >= 0
            for table in tables:
                is_present = rows[table] >= 0
                seen[table] += int(np.count_nonzero(is_present))
                matched[table] += int(np.count_nonzero(is_present & is_in_first))
                if seen[table] > self._files[table].row_count:  # Some row has two partners.
                    return None
                if table:  # A row of the first table is at its own number.
                    first = np.where(first >= 0, first, rows[table])
                    positions[rows[table][is_present] - self.starts[1]] = first[is_present]
        return matched

    def repeated(self, table: int) -> Examples | None:
        """Return the ids that a table has more than once, or None."""
        repeats = (
            f"SELECT {self._key}, min(n) AS n, max(n) AS last FROM t{table} "
            f"WHERE {self._key.replace(',', ' IS NOT NULL AND')} IS NOT NULL "
            f"GROUP BY {self._key} HAVING count(*) > 1"
        )
        return self._examples(repeats, "n, last")

    def unmatched(self, table: int, other: int) -> Examples | None:
        """Return the ids that one table has and another lacks, or None."""
        return self._examples(f"SELECT * FROM t{table} ANTI JOIN t{other} USING ({self._key})", "n")

    def _examples(self, query: str, row_numbers: str) -> Examples | None:
        """Count the rows of a query, and return the first few in the order of their table."""
        self._connection.execute(f"CREATE OR REPLACE TEMPORARY TABLE found AS {query}")
        ((total,),) = self._connection.execute("SELECT count(*) FROM found").fetchall()
        select = f"SELECT [{row_numbers}], {self._key} FROM found ORDER BY n LIMIT {_EXAMPLES}"
        found = self._connection.execute(select).fetchall()
        ids = [tuple(None if value is None else str(value) for value in key) for _, *key in found]
        return Examples(total, ids, found[0][0]) if total else None


@contextmanager
def matching_ids(files: Sequence[IdFile], folder: Path) -> Iterator[IdMatcher]:
    """Start DuckDB on the ids of some tables, with a temporary folder to spill to."""
    settings = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": f"{_MEGABYTES_PER_TABLE * len(files)}MB",
        "preserve_insertion_order": False,
        "temp_directory": str(folder / "spill"),
    }
    pa.default_memory_pool().release_unused()  # Arrow would keep what the readers used.
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            ((threads,),) = connection.execute("SELECT current_setting('threads')").fetchall()
            connection.execute(f"SET threads = {min(threads, _MAX_THREADS)}")
            yield IdMatcher(connection, files)
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(str(error)) from error
    except duckdb.IOException as error:  # Such as a full disk.
        raise OSError(f"The join could not use its temporary folder: {error}") from error
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # This is how DuckDB reports Ctrl-C.
            raise KeyboardInterrupt from None
        raise
