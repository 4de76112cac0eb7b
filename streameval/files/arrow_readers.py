"""Reads the inputs whose columns have types already: Parquet, Arrow and npz files, and frames in memory."""

import os
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streameval._text import show
from streameval._types import Array
from streameval.errors import InputError
from streameval.files import arrow_columns
from streameval.files.arrow_columns import as_chunks, dotted_name, find_fields
from streameval.files.cells import cell_text, is_text
from streameval.files.chunks import Chunk, find_columns
from streameval.files.delta import delta_batches, delta_header, is_delta_table
from streameval.files.source import (
    Source,
    as_seekable,
    display_name,
    joined_files_error,
    reporting_damage,
    stream_contains,
)
from streameval.inputs.arrays import is_missing

if TYPE_CHECKING:
    import pandas as pd
    from pyarrow.parquet import FileMetaData, ParquetFile

# Where files were concatenated, one's end meets the next one's start. The zero ends a footer's length.
_PARQUET_SEAM, _ARROW_SEAM = b"\0PAR1PAR1", b"ARROW1ARROW1\0\0"


def read_parquet(source: Source, names: Sequence[str]) -> Iterator[Chunk]:
    """Yield the named columns of a Parquet file in chunks, and keep `source.position` up to date."""
    from pyarrow.parquet import ParquetFile

    with as_seekable(source) as stream, reporting_damage(source.path, "Parquet file", pa.ArrowException):
        size = stream.seek(0, os.SEEK_END)
        open_file = partial(
            ParquetFile,
            stream,
            buffer_size=1 << 16,
            pre_buffer=source.is_remote,  # This fetches a row group's columns in a few large requests.
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )
        file = open_file()
        # The footer is that of the last file, so any earlier files lie in bytes that it does not account for.
        if stream_contains(stream, _PARQUET_SEAM, size - _data_bytes(file.metadata) + len(_PARQUET_SEAM)):
            raise joined_files_error(source.path, "Parquet files")
        schema = file.schema_arrow
        fields = find_fields(source.path, schema, names)
        # Parquet can read one field of a struct, but only the whole of a list.
        paths = {
            name: dotted_name(tuple(takewhile(lambda step: isinstance(step, str), field)))
            for name, field in fields.items()
        }
        text_columns = [column.name for column in schema if column.name in paths.values() and is_text(column)]
        if text_columns:
            file = open_file(metadata=file.metadata, read_dictionary=text_columns)
        # Spark and Hive write UTC instants as INT96, a type that cannot name a zone.
        instants = {column.path for column in file.schema if column.physical_type == "INT96"}
        batches = _parquet_batches(file, [*dict.fromkeys(paths.values())])
        rows_read = 0
        for chunk in as_chunks(source.path, batches, fields, schema.names):
            for name, path in paths.items():
                if path in instants:
                    times = chunk.columns[name].cast(pa.timestamp("us"))
                    chunk.columns[name] = times.view(pa.timestamp("us", "UTC"))
            rows_read += chunk.row_count
            source.position = size * rows_read // max(file.metadata.num_rows, rows_read, 1)
            yield chunk


def _data_bytes(metadata: "FileMetaData") -> int:
    """Return the size on disk of all the columns that a Parquet footer describes."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(group.column(i).total_compressed_size for group in groups for i in range(group.num_columns))


def _parquet_batches(file: "ParquetFile", paths: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield some columns in batches of about the same size in memory, however long their lists or texts."""
    prefixes = tuple(f"{path}." for path in paths)
    for number in range(file.metadata.num_row_groups):
        group = file.metadata.row_group(number)
        columns = map(group.column, range(group.num_columns))
        leaves = [column for column in columns if f"{column.path_in_schema}.".startswith(prefixes)]
        values = max(sum(leaf.num_values for leaf in leaves), group.num_rows * len(paths), 1)
        size = max(sum(leaf.total_uncompressed_size for leaf in leaves), 1)
        share = min(arrow_columns.VALUES_PER_BATCH / values, arrow_columns.BYTES_PER_BATCH / size)
        yield from file.iter_batches(max(int(group.num_rows * share), 1), [number], paths, use_threads=False)


def read_arrow(source: Source, names: Sequence[str]) -> Iterator[Chunk]:
    """Yield the named columns of an Arrow stream, or of an Arrow or Feather file."""
    from pyarrow import ipc

    with reporting_damage(source.path, "Arrow file", pa.ArrowException):
        if not source.head.startswith(b"ARROW1"):
            yield from _read_stream(source.path, ipc.open_stream(source), names)
            if source.read(1):
                raise joined_files_error(source.path, "Arrow streams")
            return
        with as_seekable(source) as stream:
            if stream_contains(stream, _ARROW_SEAM, within=stream.seek(0, os.SEEK_END)):
                raise joined_files_error(source.path, "Arrow files")
            file = ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
            fields = find_fields(source.path, file.schema, names)
            yield from as_chunks(source.path, batches, fields, file.schema.names)


def _read_stream(
    path: Path, reader: pa.RecordBatchReader, names: Sequence[str], header: Sequence[str] = ()
) -> Iterator[Chunk]:
    """Yield the named columns of a stream. `header` names all the columns, if the stream has only some."""
    return as_chunks(path, reader, find_fields(path, reader.schema, names), header or reader.schema.names)


def read_npz(path: Path, stream: IO[bytes], names: Sequence[str]) -> Iterator[Chunk]:
    """Yield the named arrays of a NumPy archive as columns. An array of two axes has a vector in each row."""
    with np.load(stream, allow_pickle=False) as archive:
        header, arrays = list(archive), {}
        for index in _top_level_indexes(path, header, names):
            name = header[index]
            try:
                arrays[name] = archive[name]
            except ValueError as error:
                raise InputError(
                    f"{display_name(path)} has an array {show(name)} that cannot be read safely ({error}).\n"
                    "Save arrays of numbers or of text, and not of objects."
                ) from error
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) > 1 or any(array.ndim not in (1, 2) for array in arrays.values()):
        shapes = ", ".join(f"{show(name)} {array.shape}" for name, array in arrays.items())
        raise InputError(
            f"{display_name(path)} has the shapes {shapes}.\nGive each array a value or a vector per row."
        )
    table = pa.table({name: _from_numpy(array) for name, array in arrays.items()})
    yield from _read_stream(path, table.to_reader(), names, header)


def _from_numpy(array: Array) -> pa.Array:
    if array.shape[1:] == (1,):
        array = array[:, 0]
    # Arrow takes only some units of time, and only the machine's byte order.
    dtype = "M8[us]" if array.dtype.kind == "M" else array.dtype.newbyteorder("=")
    flat = array.astype(dtype, copy=False).ravel()
    return pa.array(flat) if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])


def read_frame(path: Path, frame: Any, names: Sequence[str]) -> Iterator[Chunk]:
    """Yield the named columns of a frame. Others are not converted, as they may hold what Arrow cannot."""
    if hasattr(frame, "iloc"):
        return _read_pandas(path, frame, names)
    if hasattr(frame, "collect_schema"):
        return _read_polars(path, frame, names)
    if is_delta_table(frame):
        header = delta_header(frame)
        reader = delta_batches(frame, [header[index] for index in _top_level_indexes(path, header, names)])
        return _read_stream(path, reader, names, header)
    return _read_stream(path, as_arrow_stream(frame), names)


def as_arrow_stream(frame: Any) -> pa.RecordBatchReader:
    """Return all the columns of a LazyFrame, a DuckDB result or any object that gives an Arrow stream."""
    if hasattr(frame, "collect_schema"):
        frames = frame.collect_batches() if hasattr(frame, "collect_batches") else [frame.collect()]
        batches = (batch for collected in frames for batch in collected.to_arrow().to_batches())
        return pa.RecordBatchReader.from_batches(frame.clear().collect().to_arrow().schema, batches)
    if not hasattr(frame, "__arrow_c_stream__"):  # The result of a DuckDB connection's `execute`.
        with warnings.catch_warnings(action="ignore"):  # DuckDB 2 warns that this way makes a copy.
            frame = (getattr(frame, "to_arrow_reader", None) or frame.fetch_record_batch)()
    return pa.RecordBatchReader.from_stream(frame)


def _read_polars(path: Path, frame: Any, names: Sequence[str]) -> Iterator[Chunk]:
    """Yield the named columns of a Polars DataFrame or LazyFrame in chunks."""
    header = frame.collect_schema().names()
    frame = frame.select([header[index] for index in _top_level_indexes(path, header, names)])
    reader = as_arrow_stream(frame) if hasattr(frame, "collect") else frame.to_arrow().to_reader()
    yield from _read_stream(path, reader, names, header)


def _read_pandas(path: Path, frame: "pd.DataFrame", names: Sequence[str]) -> Iterator[Chunk]:
    """Return the named columns of a pandas frame in chunks. A level of its index counts as a column."""
    if levels := [level for level in frame.index.names if level in names and level not in frame.columns]:
        frame = frame.reset_index(levels)
    header = [*map(str, frame.columns)]
    indexes = _top_level_indexes(path, header, names)
    step = max(arrow_columns.VALUES_PER_BATCH // len(indexes), 1)

    def batch_at(start: int) -> pa.RecordBatch:
        rows = slice(start, start + step)
        return pa.record_batch({header[index]: _from_series(frame.iloc[rows, index]) for index in indexes})

    fields = find_fields(path, batch_at(0).schema, names)
    return as_chunks(path, map(batch_at, range(0, len(frame), step)), fields, header)


def _from_series(series: "pd.Series") -> pa.Array:
    try:
        array = pa.array(series)
    except (pa.ArrowException, OverflowError):  # Mixed types, which are read as a CSV file's would be.
        return pa.array([None if is_missing(value) else cell_text(value) for value in series], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _top_level_indexes(path: Path, header: list[str], names: Sequence[str]) -> list[int]:
    """Return the indexes of the named columns. For a name such as `model.score`, that may be of `model`."""
    columns = []
    for name in names:
        parent = name.partition(".")[0]
        columns.append(parent if name not in header and parent in header else name)
    return sorted({*find_columns(path, header, columns).values()})
