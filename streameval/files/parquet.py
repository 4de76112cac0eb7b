"""The named columns of a Parquet file, a batch at a time."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streameval.files import typed
from streameval.files.cells import is_text
from streameval.files.chunks import Chunk
from streameval.files.source import Source, damage_to, has_bytes, joined_files, seekable

# One file's end and the next one's start. The zero is the high byte of the first one's footer length.
_SEAM = b"\0PAR1PAR1"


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
        if has_bytes(stream, _SEAM, within=_unused_bytes(file.metadata, size) + len(_SEAM)):
            raise joined_files(source.path, "Parquet files")
        fields = typed.find_fields(source.path, file.schema_arrow, names)
        # Parquet can read one field of a struct, but only the whole of a list.
        paths = {
            name: ".".join(map(str, takewhile(lambda step: isinstance(step, str), steps)))
            for name, steps in fields.items()
        }
        if texts := [own.name for own in file.schema_arrow if own.name in paths.values() and is_text(own)]:
            file = opened(metadata=file.metadata, read_dictionary=texts)
        # Spark and Hive write instants in this type, which has no way to say so.
        instants = {own.path for own in file.schema if own.physical_type == "INT96"}
        batches = _batches(file, [*dict.fromkeys(paths.values())])
        for chunk in typed.chunks(source.path, batches, fields, file.schema_arrow.names):
            for name in (name for name, path in paths.items() if path in instants):
                chunk.columns[name] = (
                    chunk.columns[name].cast(pa.timestamp("us")).view(pa.timestamp("us", "UTC"))
                )
            done += len(chunk.columns[names[0]])
            source.position = size * done // max(file.metadata.num_rows, done, 1)
            yield chunk


def _unused_bytes(metadata: Any, size: int) -> int:
    """Return how many bytes the footer does not account for. Any files before the last fit in so many."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    used = sum(group.column(at).total_compressed_size for group in groups for at in range(group.num_columns))
    return int(size - used)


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
