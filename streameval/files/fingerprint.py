"""A running digest of rows. It is the same however they are cut into batches, and in any format."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from streameval.inputs.arrays import is_missing, to_array
from streameval.inputs.labels import as_label
from streameval.inputs.schema import Role, Schema

Batch = dict[str, Any]
_TEXTS = Role.LABEL, Role.SLICE, Role.ID, Role.UNIT, Role.LABEL_OR_NUMBER


def size_of(batch: Batch) -> int:
    return len(next(columns_of(batch))[1])


def part_of(batch: Batch, start: int, stop: int | None = None) -> Batch:
    return {
        name: part_of(own, start, stop) if isinstance(own, dict) else own[start:stop]
        for name, own in batch.items()
    }


def columns_of(batch: Batch) -> Iterator[tuple[str, Any]]:
    for name, own in sorted(batch.items()):
        yield from (
            ((name, column) for _, column in columns_of(own)) if isinstance(own, dict) else [(name, own)]
        )


class Fingerprint:
    """`marks` has its digest after each of the `wanted` numbers of rows that it has passed."""

    def __init__(self, kind: str, schema: Schema, wanted: set[int]) -> None:
        self._kind, self._schema, self._wanted = kind, schema, sorted(wanted)
        self._hashes: list[Any] = []
        self.rows, self.marks = 0, dict[int, bytes]()

    def take(self, batch: Batch) -> None:
        first, size = self.rows, size_of(batch)
        for stop in (own for own in self._wanted if first < own <= first + size):
            self._take(part_of(batch, self.rows - first, stop - first))
            self.marks[stop] = self.digest()
        self._take(part_of(batch, self.rows - first))

    def _take(self, batch: Batch) -> None:
        columns = list(columns_of(batch))
        self._hashes = self._hashes or [hashlib.sha256() for _ in columns]
        for own, (name, column) in zip(self._hashes, columns, strict=True) if size_of(batch) else ():
            own.update(spelled(to_array(column, name), self._schema.role(name)))
        self.rows += size_of(batch)

    def digest(self) -> bytes:
        return hashlib.sha256(self._kind.encode() + b"".join(own.digest() for own in self._hashes)).digest()


def spelled(values: Any, role: Role) -> bytes:
    """A column's type may differ from one batch to the next, as when one holds a missing value."""
    if role not in _TEXTS:
        try:
            with np.errstate(over="ignore"):  # Formats round a score's last digits differently.
                numbers = values.astype("<f4" if role is Role.SCORE else "<f8")
        except (TypeError, ValueError, OverflowError):  # It is about to be refused.
            return b""
        return bytes(np.where(np.isnan(numbers), np.nan, numbers).tobytes())
    items = values.reshape(-1).tolist()
    if values.dtype.kind != "O" or {*map(type, items)} != {str}:
        texts = {
            own: "" if is_missing(own) else str(own if (label := as_label(own)) is None else label)
            for own in {*items}
        }
        items = (
            [texts.get(own, "") for own in items] if "" in texts.values() else map(texts.__getitem__, items)
        )
    text = "\0".join(items) + "\0"
    # A label takes its letter case from its first spelling, which may be in another file.
    return (text.lower() if role is Role.LABEL else text).encode(errors="surrogatepass")
