"""Reads the current rows of a Delta table, through deltalake. Its folder keeps deleted rows too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streameval._extras import needs_extra
from streameval._text import printable
from streameval.errors import InputError
from streameval.files.remote import without_secrets

if TYPE_CHECKING:
    import pyarrow as pa

DELTA_LOG = "_delta_log"


def is_delta_table(data: object) -> bool:
    """Return whether an object is deltalake's `DeltaTable`, without importing that library."""
    return hasattr(type(data), "load_as_version")


def open_delta_table(location: str | Path) -> Any:
    """Return the latest version of a table. Every read of the result gives the rows of that version."""
    with needs_extra("delta"):
        from deltalake import DeltaTable

    with _reporting_errors(str(location)):
        return DeltaTable(location)


def delta_batches(table: Any, names: Sequence[str]) -> "pa.RecordBatchReader":
    """Return a stream of some of a table's columns."""
    import pyarrow as pa
    from deltalake import QueryBuilder

    columns = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
    with _reporting_errors(table.table_uri):
        # Unlike `to_pyarrow_dataset`, SQL applies deletion vectors. One partition keeps the rows' order.
        session = QueryBuilder({"datafusion.execution.target_partitions": "1"}).register("rows", table)
        reader = pa.RecordBatchReader.from_stream(session.execute(f'SELECT {columns} FROM "rows"'))

    def batches() -> Iterator[pa.RecordBatch]:
        with _reporting_errors(table.table_uri):
            yield from reader

    return pa.RecordBatchReader.from_batches(reader.schema, batches())


def delta_header(table: Any) -> list[str]:
    """Return the names of all a table's columns."""
    return [field.name for field in table.schema().fields]


@contextmanager
def _reporting_errors(location: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # deltalake, DataFusion and Arrow each have errors of their own.
        reason = printable(without_secrets(location, str(error)).partition("\n")[0].rstrip("."))
        raise InputError(
            f"{without_secrets(location)!r} is a Delta table that cannot be read: {reason}.\n"
            "Check that its log and its files are all there, or export it to Parquet."
        ) from None
