"""Tables that are arrays already: Arrow and Feather files, NumPy archives, and frames in memory."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streameval._text import show
from streameval.errors import InputError
from streameval.files import typed
from streameval.files.cells import spelled
from streameval.files.chunks import Chunk, find_columns
from streameval.files.source import FRAME, Source, damage_to, has_bytes, joined_files, name_of, seekable
from streameval.inputs.arrays import is_missing


def read_arrow(source: Source, names: Sequence[str]) -> Iterator[Chunk]:
    from pyarrow import ipc

    with damage_to(source.path, "Arrow file", pa.ArrowException):
        if not source.head.startswith(b"ARROW1"):
            yield from _of_stream(source.path, ipc.open_stream(source), names)
            if source.read(1):
                raise joined_files(source.path, "Arrow streams")
            return
        with seekable(source) as stream:
            if has_bytes(stream, b"ARROW1ARROW1\0\0", within=stream.seek(0, 2)):
                raise joined_files(source.path, "Arrow files")
            file = ipc.open_file(stream)
            batches = map(file.get_batch, range(file.num_record_batches))
            fields = typed.find_fields(source.path, file.schema, names)
            yield from typed.chunks(source.path, batches, fields, file.schema.names)


def read_npz(path: Path, stream: IO[bytes], names: Sequence[str]) -> Iterator[Chunk]:
    """An array of two axes has a vector in each row."""
    with np.load(stream, allow_pickle=False) as archive:
        keys, arrays = list(archive), {}
        for at in _places_above(path, keys, names):
            name = keys[at]
            try:
                arrays[name] = archive[name]
            except ValueError as error:
                raise InputError(
                    f"{name_of(path)} has an array {show(name)} that cannot be read safely ({error}).\n"
                    "Save arrays of numbers or of text, and not of objects."
                ) from error
    if len({own.shape[:1] for own in arrays.values()}) > 1 or any(
        own.ndim not in (1, 2) for own in arrays.values()
    ):
        shapes = ", ".join(f"{show(name)} {own.shape}" for name, own in arrays.items())
        raise InputError(
            f"{name_of(path)} has the shapes {shapes}.\nGive each array a value or a vector per row."
        )
    table = pa.table({name: _of_numpy(own) for name, own in arrays.items()})
    yield from typed.chunks(path, table.to_reader(), typed.find_fields(path, table.schema, names), keys)


def _of_numpy(array: Any) -> Any:
    array = array[:, 0] if array.shape[1:] == (1,) else array
    flat = array.astype(
        "M8[us]" if array.dtype.kind == "M" else array.dtype.newbyteorder("="), copy=False
    ).ravel()
    return pa.array(flat) if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])


def read_frame(frame: Any, names: Sequence[str]) -> Iterator[Chunk]:
    """Only the named columns are converted, since others may hold what Arrow cannot."""
    if hasattr(frame, "iloc"):
        yield from _of_pandas(frame, names)
        return
    if hasattr(frame, "collect_schema"):  # Polars
        columns = frame.collect_schema().names()
        frame = frame.select([columns[at] for at in _places_above(FRAME, columns, names)])
        if hasattr(frame, "collect"):
            frame = frame.collect_batches() if hasattr(frame, "collect_batches") else [frame.collect()]
            batches = (batch for own in frame for batch in own.to_arrow().to_batches())
            if (first := next(batches, None)) is not None:
                fields = typed.find_fields(FRAME, first.schema, names)
                yield from typed.chunks(FRAME, chain([first], batches), fields, columns)
            return
        table = frame.to_arrow()
        yield from typed.chunks(
            FRAME, table.to_reader(), typed.find_fields(FRAME, table.schema, names), columns
        )
        return
    if not hasattr(frame, "__arrow_c_stream__"):  # The result of a DuckDB connection's `execute`.
        frame = (getattr(frame, "to_arrow_reader", None) or frame.fetch_record_batch)()
    yield from _of_stream(FRAME, pa.RecordBatchReader.from_stream(frame), names)


def _of_stream(path: Path, reader: Any, names: Sequence[str]) -> Iterator[Chunk]:
    return typed.chunks(path, reader, typed.find_fields(path, reader.schema, names), reader.schema.names)


def _places_above(path: Path, columns: list[str], names: Sequence[str]) -> list[int]:
    """Those of the named columns, or of the columns that hold the named fields."""
    above = [
        name if name in columns or name.partition(".")[0] not in columns else name.partition(".")[0]
        for name in names
    ]
    return sorted({*find_columns(path, columns, above).values()})


def _of_pandas(frame: Any, names: Sequence[str]) -> Iterator[Chunk]:
    if levels := [own for own in frame.index.names if own in names and own not in frame.columns]:
        frame = frame.reset_index(levels)
    columns = [*map(str, frame.columns)]
    places = _places_above(FRAME, columns, names)
    step = max(typed.CELLS_PER_BATCH // len(places), 1)

    def batch(start: int) -> Any:
        return pa.record_batch(
            {columns[at]: _of_series(frame.iloc[start : start + step, at]) for at in places}
        )

    fields = typed.find_fields(FRAME, batch(0).schema, names)
    return typed.chunks(FRAME, map(batch, range(0, len(frame), step)), fields, columns)


def _of_series(series: Any) -> Any:
    try:
        array = pa.array(series)
    except (pa.ArrowException, OverflowError):  # Mixed types, which are read as a CSV file's would be.
        return pa.array([None if is_missing(own) else spelled(own) for own in series], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
