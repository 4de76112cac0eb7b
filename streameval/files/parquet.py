"""The named columns of a Parquet file, a batch at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streameval.files import typed
from streameval.files.cells import is_text
from streameval.files.chunks import Chunk
from streameval.files.source import Source, damage_to, seekable


def read(source: Source, names: Sequence[str]) -> Iterator[Chunk]:
    with seekable(source) as stream, damage_to(source.path, "Parquet file", pa.ArrowException):
        size, done = stream.seek(0, 2), 0
        opened = partial(
            pq.ParquetFile,
            stream,
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",
        )
        file = opened()
        fields = typed.find_fields(source.path, file.schema_arrow, names)
        paths = {name: ".".join(steps) for name, steps in fields.items()}
        if texts := [own.name for own in file.schema_arrow if own.name in paths.values() and is_text(own)]:
            file = opened(metadata=file.metadata, read_dictionary=texts)
        # Spark and Hive write instants in this type, which has no way to say so.
        instants = {own.path for own in file.schema if own.physical_type == "INT96"}
        for chunk in typed.chunks(source.path, _batches(file, [*dict.fromkeys(paths.values())]), fields):
            for name in (name for name, path in paths.items() if path in instants):
                chunk.columns[name] = (
                    chunk.columns[name].cast(pa.timestamp("us")).view(pa.timestamp("us", "UTC"))
                )
            done += len(chunk.columns[names[0]])
            source.position = size * done // max(file.metadata.num_rows, done, 1)
            yield chunk


def _batches(file: Any, paths: list[str]) -> Iterator[Any]:
    prefixes = tuple(f"{own}." for own in paths)
    for group in range(file.metadata.num_row_groups):
        rows = file.metadata.row_group(group)
        leaves = [
            own
            for own in map(rows.column, range(rows.num_columns))
            if f"{own.path_in_schema}.".startswith(prefixes)
        ]
        cells = max(sum(leaf.num_values for leaf in leaves), rows.num_rows * len(paths), 1)
        bytes_ = max(sum(leaf.total_uncompressed_size for leaf in leaves), 1)
        length = int(rows.num_rows * min(typed.CELLS_PER_BATCH / cells, typed.BYTES_PER_BATCH / bytes_))
        yield from file.iter_batches(max(length, 1), [group], paths, use_threads=False)
