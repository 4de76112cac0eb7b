"""Turns Arrow record batches into chunks: picks nested fields, limits sizes, and simplifies unusual types."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._extras import needs_extra
from streameval.errors import InputError
from streameval.files.cells import is_list_type, is_text, to_numpy
from streameval.files.chunks import Chunk, find_columns
from streameval.files.lists import list_lengths
from streameval.files.source import error_at
from streameval.inputs.slices import range_text, slice_value_text

VALUES_PER_BATCH, BYTES_PER_BATCH = 1 << 19, 1 << 24
FieldPath = tuple[str | int, ...]  # A column's name, and then names of fields or positions in lists.
_SPARK_VECTOR_FIELDS, _SPARSE_VECTOR = ["type", "size", "indices", "values"], 0


def dotted_name(field: FieldPath) -> str:
    return ".".join(map(str, field))


def list_positions(names: Sequence[str]) -> list[int]:
    """Return the positions in lists that these dotted names may refer to.

    >>> list_positions(["runs.2.pick", "7"])
    [2]
    """
    return sorted(
        {int(step) for name in names for step in name.split(".")[1:] if step.isdecimal() and len(step) < 10}
    )


def find_fields(path: Path, schema: pa.Schema, names: Sequence[str]) -> dict[str, FieldPath]:
    """Return the path to each named column or nested field of a schema.

    `model.score` is a column of that name, or else the field `score` of the column `model`. A number picks an
    item of a list, so `runs.0` is the first of `runs`.
    """
    positions = list_positions(names)

    def walk(data_type: pa.DataType, field: FieldPath) -> Iterator[FieldPath]:
        yield field
        if pa.types.is_struct(data_type):
            for child in data_type:
                yield from walk(child.type, (*field, child.name))
        elif is_list_type(data_type):
            for position in positions:
                yield from walk(data_type.value_type, (*field, position))

    fields = [
        field
        for column in schema
        for field in walk(column.type, (column.name,))
        if len(field) == 1 or dotted_name(field) not in schema.names
    ]
    indexes = find_columns(path, [*map(dotted_name, fields)], names)
    return {name: fields[index] for name, index in indexes.items()}


def as_chunks(
    path: Path, batches: Iterable[pa.RecordBatch], fields: dict[str, FieldPath], header: Sequence[str]
) -> Iterator[Chunk]:
    """Yield some fields of record batches as chunks. `header` names all the columns of their table."""
    wanted = [*dict.fromkeys(top for top, *_ in fields.values())]
    rows_before = 0
    slices = chain.from_iterable(_split_large_batch(batch.select(wanted)) for batch in batches)
    for batch in chain.from_iterable(map(_split_by_decoded_size, slices)):
        columns = {
            name: _simplified(reduce(nested_field, steps, batch[top]), batch.field(top).metadata or {})
            for name, (top, *steps) in fields.items()
        }
        yield Chunk(columns, partial(_error_at_row, path, rows_before), header)
        rows_before += len(batch)


def nested_field(column: pa.Array, step: str | int) -> pa.Array:
    """Return a field of each struct, or an item of each list. It is null where a row has none."""
    if isinstance(step, str):
        return column.flatten()[column.type.get_field_index(step)]
    lengths = list_lengths(column).clip(0)
    return column.flatten().take(pa.array(lengths.cumsum() - lengths + step, mask=lengths <= step))


def _split_large_batch(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Cut a batch to a limited number of rows and bytes, since a frame may be one batch of any size."""
    step = max(min(VALUES_PER_BATCH, 2 * BYTES_PER_BATCH * len(batch) // max(batch.nbytes, 1)), 1)
    return (batch.slice(start, step) for start in range(0, len(batch), step))


def _split_by_decoded_size(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Cut a batch so that it stays small when its dictionaries, which hold each text once, are decoded."""
    batch.validate(full=True)
    sizes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if pa.types.is_dictionary(column.type) and is_text(column.dictionary):
            import pyarrow.compute as pc

            lengths = pc.binary_length(_simplified(column.dictionary, {})).take(column.indices)
            sizes += to_numpy(lengths.fill_null(0) if lengths.null_count else lengths)
    slice_numbers = (sizes.cumsum() - sizes) // BYTES_PER_BATCH
    for start, stop in pairwise([*np.flatnonzero(np.diff(slice_numbers, prepend=-1)).tolist(), len(batch)]):
        yield batch[start:stop]


def _error_at_row(path: Path, rows_before: int, row: int, message: str) -> InputError:
    return error_at(path, rows_before + row + 1, message, "row")


def _simplified(column: pa.Array, metadata: dict[bytes, bytes]) -> pa.Array:
    """Convert a column to a type that the value parsers know: numbers, text, times, or lists of them."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return _simplified(column.dictionary, metadata).take(column.indices)
    if isinstance(data_type, pa.BaseExtensionType):
        details = data_type.__arrow_ext_serialize__() if isinstance(data_type, pa.ExtensionType) else b""
        return _simplified_extension(column.storage, data_type.extension_name, details)
    if name := metadata.get(b"ARROW:extension:name"):  # The extension's library has not been imported.
        return _simplified_extension(column, name.decode(), metadata.get(b"ARROW:extension:metadata", b""))
    if getattr(data_type, "tz", None):  # The zone's name may be unknown here, and changes no instant.
        return column.view(pa.timestamp(data_type.unit, "UTC"))
    if pa.types.is_struct(data_type) and [field.name for field in data_type] == _SPARK_VECTOR_FIELDS:
        vector_types, _, _, values = column.flatten()
        return column if _SPARSE_VECTOR in vector_types.unique().to_pylist() else values
    if pa.types.is_decimal(data_type) or data_type == pa.string_view():
        return column.cast(pa.string())
    if "binary" in str(data_type) and not pa.types.is_nested(data_type):
        return _map_distinct(column.cast(pa.large_binary()), _text_or_hex, pa.binary())
    if pa.types.is_float16(data_type):
        return column.cast(pa.float32())
    return column


def _simplified_extension(storage: pa.Array, name: str, details: bytes) -> pa.Array:
    """Convert a column of an extension type, given its storage, the type's name and the type's metadata."""
    if name == "arrow.uuid":
        from uuid import UUID

        return _map_distinct(storage, lambda data: str(UUID(bytes=data)), pa.string())
    if name == "arrow.bool8":
        return storage.cast(pa.bool_())
    if name == "pandas.period":
        with needs_extra("pandas"):
            import pandas as pd
        freq = json.loads(details)["freq"]
        return _map_distinct(
            storage, lambda number: slice_value_text(pd.Period(ordinal=number, freq=freq)), pa.string()
        )
    if name == "pandas.interval":
        closed = json.loads(details)["closed"]
        are_closed = closed in ("left", "both"), closed in ("right", "both")
        intervals = storage.to_pylist()
        texts = [ends and range_text(ends["left"], ends["right"], *are_closed) for ends in intervals]
        return pa.array(texts, pa.string())
    return _simplified(storage, {})


def _map_distinct(column: pa.Array, convert: Callable[[Any], object], data_type: pa.DataType) -> pa.Array:
    """Convert each value of a column, calling `convert` only once for each distinct one."""
    encoded = column.dictionary_encode()
    return pa.array([*map(convert, encoded.dictionary.to_pylist())], data_type).take(encoded.indices)


def _text_or_hex(value: bytes) -> bytes:
    """Keep text that an old writer stored as bytes. Spell other bytes in hex, so that none gets stripped."""
    has_control_bytes = min(value, default=32) < 32
    return b"0x" + value.hex().encode() if has_control_bytes else value
