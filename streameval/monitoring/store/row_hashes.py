"""Stores the rows of each file without ids as hashes in the file's order, so that an overlap can be found."""

import io
import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import sqlalchemy as sa

from streameval._types import Array
from streameval.inputs.rows import Categorical
from streameval.monitoring.store.database import Session
from streameval.monitoring.store.join import Expression
from streameval.monitoring.store.layout import Layout
from streameval.monitoring.store.panes import HAS_ITS_ROWS
from streameval.monitoring.store.schema import END_OF_TIME, panes, row_hashes, sources

NOT_STORED = 0  # In place of the arrival of a row that is new, or that has been deleted.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class RowHashes:
    """Consecutive rows of one file.

    Attributes:
        time: Each row's tick.
        truth: A hash of its true label.
        output: A hash of the model's output, and of any weight, unit and query.
        slices: Its slice values as JSON. They are not hashed, since the columns to slice by may change.
        arrived: The arrival tick of the stored row that stands for it, which may be from an earlier file.
    """

    time: Array
    truth: Array
    output: Array
    slices: Categorical
    arrived: Array

    @classmethod
    def of(cls, columns: Mapping[str, Array]) -> "RowHashes":
        """Hash rows that are given as the columns of the table `predictions`."""
        if "arguments" in columns:
            rows = [*map(json.loads, columns["arguments"])]
            truth = _hash_texts([_canonical_text(row.pop("y_true", None)) for row in rows])
            output = _hash_texts([*map(_canonical_text, rows)])
        else:
            truth = _hash_texts(columns["label"].tolist())
            output = (
                _hash_numbers(columns["score"])
                if "score" in columns
                else _hash_texts(columns["scores"].tolist())
            )
            output = mix(output, _hash_numbers(columns.get("weight", np.ones(len(output)))))
            if "unit" in columns:
                output = mix(output, _hash_texts(columns["unit"].tolist()))
        slices, arrived = Categorical.of(columns["slices"].tolist()), np.full(len(truth), NOT_STORED)
        return cls(columns["time"], truth.astype(np.uint32), output, slices, arrived)

    @classmethod
    def concatenate(cls, parts: Sequence["RowHashes"]) -> "RowHashes":
        code_of: dict[str, int] = {}
        codes = [
            np.array([code_of.setdefault(text, len(code_of)) for text in part.slices.values])[
                part.slices.codes
            ]
            for part in parts
        ]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        return cls(slices=Categorical(np.concatenate(codes).astype(np.int32), [*code_of]), **arrays)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Array | slice) -> "RowHashes":
        return replace(
            self, slices=self.slices[rows], **{name: getattr(self, name)[rows] for name in _ARRAYS}
        )

    def slice_columns(self) -> set[str]:
        """Return the names of the columns that every row has."""
        return set.intersection(*({*json.loads(text)} for text in self.slices.values))

    def slice_hashes(self, columns: set[str]) -> Array:
        """Return a hash of each row's values in these columns."""
        rows = map(json.loads, self.slices.values)
        return _hash_texts([repr([row[name] for name in sorted(columns)]) for row in rows])[self.slices.codes]

    def to_bytes(self) -> bytes:
        slices, file = self.slices.without_unused(), io.BytesIO()
        texts = np.frombuffer("\n".join(slices.values).encode(), np.uint8)
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _ARRAYS}
        np.savez(file, codes=slices.codes.astype(np.int32), slices=texts, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "RowHashes":
        with np.load(io.BytesIO(data)) as arrays:
            slices = Categorical(arrays["codes"], arrays["slices"].tobytes().decode().split("\n"))
            return cls(slices=slices, **{name: arrays[name] for name in _ARRAYS})


_ARRAYS = "time", "truth", "output", "arrived"


def mix(*columns: Array) -> Array:
    """Return a 64-bit hash of each row of some columns of integers. Stored hashes depend on it."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes ^ column.astype(np.uint64)) * _MULTIPLIER + np.uint64(1)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def append(session: Session, source: int, model: int, first_row: int, rows: RowHashes) -> None:
    """Store the next rows of a source."""
    span = {"earliest": int(rows.time.min()), "latest": int(rows.time.max())}
    session.execute(
        row_hashes.insert(),
        {"source": source, "first_row": first_row, "model": model, "hashes": rows.to_bytes(), **span},
    )
    session.facts["hashes_revision"] = session.take_ticks()


def files_during(
    session: Session, model: int, earliest: int, latest: int
) -> Iterator[tuple[int, str, RowHashes]]:
    """Yield the number, the name and all the rows of each source that has a row within a span of ticks."""
    numbers = session.column(
        sa.select(row_hashes.c.source).where(_during(earliest, latest), row_hashes.c.model == model)
    )
    query = (
        sa.select(*sources.c["source", "name"], row_hashes.c.hashes)
        .join_from(row_hashes, sources, row_hashes.c.source == sources.c.source)
        .where(session.is_in(row_hashes.c.source, [*{*numbers}]))
        .order_by(*row_hashes.c["source", "first_row"])
    )
    for (source, name), rows in groupby(session.rows(query), lambda row: row[:2]):
        yield source, name, RowHashes.concatenate([RowHashes.from_bytes(row.hashes) for row in rows])


def forget(session: Session, rows: Sequence[tuple[int, int]]) -> None:
    """Record that the rows with these times and arrivals are gone, so that a file may bring them again."""
    ticks, arrivals = np.array(rows).T
    _forget(
        session, _during(int(ticks.min()), int(ticks.max())), lambda hashes: np.isin(hashes.arrived, arrivals)
    )


def forget_between(session: Session, layout: Layout, first: int, stop: int, model: int | None) -> None:
    """Do the same for all the rows in a range of panes, which may have been compacted."""
    start, end = (
        number if abs(number) == END_OF_TIME else layout.grid.start(number) for number in (first, stop)
    )
    condition = _during(start, end - 1) & (sa.true() if model is None else row_hashes.c.model == model)
    _forget(session, condition, lambda hashes: (start <= hashes.time) & (hashes.time < end))


def drop_before(session: Session, layout: Layout, tick: int) -> None:
    """Delete the hashes of the files whose rows are all before a tick, and were compacted or evicted."""
    span = sa.func.min(row_hashes.c.earliest), sa.func.max(row_hashes.c.latest)
    files = sa.select(*row_hashes.c["source", "model"], *span).group_by(*row_hashes.c["source", "model"])
    for source, model, earliest, latest in session.rows(files.having(span[1] < tick)):
        is_within = panes.c.pane.between(layout.grid.index(earliest), layout.grid.index(latest))
        # The panes of a pinned reference outlast `keep`.
        if not session.count(panes, panes.c.model == model, is_within, HAS_ITS_ROWS):
            session.execute(row_hashes.delete().where(row_hashes.c.source == source))


def _forget(session: Session, condition: Expression, are_gone: Callable[[RowHashes], Array]) -> None:
    for source, first_row in session.rows(sa.select(*row_hashes.c["source", "first_row"]).where(condition)):
        is_this = (row_hashes.c.source == source) & (row_hashes.c.first_row == first_row)
        hashes = RowHashes.from_bytes(session.scalar(sa.select(row_hashes.c.hashes).where(is_this)))
        if (is_gone := are_gone(hashes)).any():
            hashes.arrived[is_gone] = NOT_STORED
            session.execute(row_hashes.update().where(is_this).values(hashes=hashes.to_bytes()))
    session.facts["hashes_revision"] = session.take_ticks()


def _during(earliest: int, latest: int) -> Expression:
    return (row_hashes.c.latest >= earliest) & (row_hashes.c.earliest <= latest)


def _canonical_text(value: object) -> str:
    """Return a JSON value as text that is the same from any format, where 1 may be 1.0, "1" or true."""
    if isinstance(value, list | dict):
        return f"[{','.join(map(_canonical_text, value.values() if isinstance(value, dict) else value))}]"
    if isinstance(value, float) and not value.is_integer():
        return repr(float(np.float32(value)))  # Formats round a number's last digits differently.
    return str(int(value) if isinstance(value, bool | float) else value)


def _hash_texts(texts: list[str | None]) -> Array:
    column = Categorical.of(texts)
    hashes: Array = np.array([zlib.crc32((text or "").encode()) for text in column.values], np.uint64)
    return hashes[column.codes]


def _hash_numbers(numbers: Array) -> Array:
    # Formats round a number's last digits differently, so those are cut off.
    with np.errstate(over="ignore"):
        rounded = np.nan_to_num(numbers.astype(float).astype(np.float32) + np.float32(0), nan=-1)
    return np.asarray(rounded.view(np.uint32), np.uint64)
