"""The named columns of Arrow batches, whatever file or frame they came from, in the types that are read."""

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
from streameval.files.cells import is_list_type, is_text, plain_array
from streameval.files.chunks import Chunk, find_columns
from streameval.files.source import fault_at
from streameval.inputs.slices import as_text, range_text

CELLS_PER_BATCH, BYTES_PER_BATCH = 1 << 19, 1 << 24
Steps = tuple[str | int, ...]  # A column's name, and then names of fields or positions in lists.


def dotted(steps: Steps) -> str:
    return ".".join(map(str, steps))


def positions_in(names: Sequence[str]) -> list[int]:
    """Return the positions in lists that these names may refer to.

    >>> positions_in(["runs.2.pick", "7"])
    [2]
    """
    return sorted(
        {int(step) for name in names for step in name.split(".")[1:] if step.isdecimal() and len(step) < 10}
    )


def find_fields(path: Path, schema: Any, names: Sequence[str]) -> dict[str, Steps]:
    """`model.score` is a column of that name, or else the field `score` of the column `model`.

    A number picks an item of a list, so `runs.0` is the first of `runs`.
    """
    positions = positions_in(names)

    def within(kind: Any, steps: Steps) -> Iterator[Steps]:
        yield steps
        if pa.types.is_struct(kind):
            for field in kind:
                yield from within(field.type, (*steps, field.name))
        elif is_list_type(kind):
            for position in positions:
                yield from within(kind.value_type, (*steps, position))

    every = [
        steps
        for column in schema
        for steps in within(column.type, (column.name,))
        if len(steps) == 1 or dotted(steps) not in schema.names
    ]
    return {name: every[at] for name, at in find_columns(path, [*map(dotted, every)], names).items()}


def chunks(
    path: Path, batches: Iterable[Any], fields: dict[str, Steps], header: Sequence[str]
) -> Iterator[Chunk]:
    done, wanted = 0, [*dict.fromkeys(own[0] for own in fields.values())]
    slices = chain.from_iterable(_few_enough(own.select(wanted)) for own in batches)
    for batch in chain.from_iterable(map(_short_enough, slices)):
        columns = {
            name: _plain(reduce(field_of, steps[1:], batch[steps[0]]), batch.field(steps[0]).metadata or {})
            for name, steps in fields.items()
        }
        yield Chunk(columns, partial(_fault, path, done), header)
        done += len(batch)


def field_of(column: Any, step: str | int) -> Any:
    """Return a field of each struct, or an item of each list. It is null where a row has none."""
    if isinstance(step, str):
        return column.flatten()[column.type.get_field_index(step)]
    import pyarrow.compute as pc

    lengths = plain_array(pc.list_value_length(column).cast(pa.int64()).fill_null(0))
    return column.flatten().take(pa.array(lengths.cumsum() - lengths + step, mask=lengths <= step))


def _few_enough(batch: Any) -> Iterator[Any]:
    """A frame may be one batch of any size."""
    step = max(min(CELLS_PER_BATCH, 2 * BYTES_PER_BATCH * len(batch) // max(batch.nbytes, 1)), 1)
    return (batch.slice(start, step) for start in range(0, len(batch), step))


def _short_enough(batch: Any) -> Iterator[Any]:
    """In parts whose text fits when it is written out, since a dictionary holds a long value only once."""
    batch.validate(full=True)
    sizes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if pa.types.is_dictionary(column.type) and is_text(column.dictionary):
            import pyarrow.compute as pc

            lengths = pc.binary_length(_plain(column.dictionary, {})).take(column.indices)
            sizes += plain_array(lengths.fill_null(0) if lengths.null_count else lengths)
    parts = (sizes.cumsum() - sizes) // BYTES_PER_BATCH
    for start, stop in pairwise([*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(batch)]):
        yield batch[start:stop]


def _fault(path: Path, before: int, row: int, message: str) -> InputError:
    return fault_at(path, before + row + 1, message, "row")


def _plain(column: Any, metadata: dict[bytes, bytes]) -> Any:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary, metadata).take(column.indices)
    if isinstance(kind, pa.BaseExtensionType):
        details = kind.__arrow_ext_serialize__() if isinstance(kind, pa.ExtensionType) else b""
        return _of_extension(column.storage, kind.extension_name, details)
    if name := metadata.get(b"ARROW:extension:name"):  # One whose library has not been imported.
        return _of_extension(column, name.decode(), metadata.get(b"ARROW:extension:metadata", b""))
    if getattr(kind, "tz", None):  # The zone's name may be unknown here, and changes no instant.
        return column.view(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_struct(kind) and [own.name for own in kind] == ["type", "size", "indices", "values"]:
        form, _, _, values = column.flatten()  # A Spark ML vector. Form 0 is a sparse one.
        return column if 0 in form.unique().to_pylist() else values
    if pa.types.is_decimal(kind) or kind == pa.string_view():
        return column.cast(pa.string())
    if "binary" in str(kind) and not pa.types.is_nested(kind):
        return _each(column.cast(pa.large_binary()), _text_or_hex, pa.binary())
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    return column


def _of_extension(storage: Any, name: str, details: bytes) -> Any:
    if name == "arrow.uuid":
        from uuid import UUID

        return _each(storage, lambda own: str(UUID(bytes=own)))
    if name == "arrow.bool8":
        return storage.cast(pa.bool_())
    if name == "pandas.period":
        with needs_extra("pandas"):
            import pandas as pd
        frequency = json.loads(details)["freq"]
        return _each(storage, lambda own: as_text(pd.Period(ordinal=own, freq=frequency)))
    if name == "pandas.interval":
        closed = json.loads(details)["closed"]
        ends = closed in ("left", "both"), closed in ("right", "both")
        names = [own and range_text(own["left"], own["right"], *ends) for own in storage.to_pylist()]
        return pa.array(names, pa.string())
    return _plain(storage, {})


def _each(column: Any, spell: Callable[[Any], Any], kind: Any = None) -> Any:
    encoded = column.dictionary_encode()
    return pa.array([*map(spell, encoded.dictionary.to_pylist())], kind or pa.string()).take(encoded.indices)


def _text_or_hex(value: bytes) -> bytes:
    """Older writers store text as bytes. Other bytes must not lose their spaces, as text does."""
    return b"0x" + value.hex().encode() if min(value, default=32) < 32 else value
