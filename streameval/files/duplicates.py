"""Recognizes rows that have been read before, whatever the file's name or format, so that none counts twice.

`DuplicateCheck` refuses copies among the files of one run. A monitor stores each file's `Fingerprint`.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._text import join_with_and
from streameval._types import Array
from streameval.errors import InputError
from streameval.files.parts import Part
from streameval.files.source import display_name
from streameval.inputs.arrays import is_missing, to_array
from streameval.inputs.labels import as_label
from streameval.inputs.schema import Role, Schema

Batch = dict[str, Any]  # The keyword arguments of `update`. Each is a column, or a dict of columns.

_DIGESTED_AS_TEXT = Role.LABEL, Role.SLICE, Role.ID, Role.UNIT, Role.LABEL_OR_NUMBER
_BACKUP_SUFFIX = re.compile(
    r"(~|\.~\d+~|[._-](bak|backup|bkp|old|orig|save|tmp|part|partial|crdownload))$", re.I
)
_COPY_SUFFIX = re.compile(r"( ?\(\d+\)|[ _-]+copy( ?\(?\d+\)?)?|[._-](bak|backup|old|orig))$", re.I)
_EXTENSIONS = re.compile(
    r"(\.(csv|tsv|txt|(nd)?jsonl?|parquet|arrow|feather|xlsx?|ods|npz|gz|zstd?|xz|bz2))+$", re.I
)
# Two files do not share 64 runs of equal rows by chance. Labels vary less than scores, so more are compared.
_RUNS_BEYOND_CHANCE, _RUNS_OF_LABELS = 64, 1000
_ROWS_PER_STEP = 2048


def batch_length(batch: Batch) -> int:
    _, column = next(_batch_columns(batch))
    return len(column)


def slice_batch(batch: Batch, start: int, stop: int | None = None) -> Batch:
    """Return the rows of a batch from `start` up to `stop`."""
    return {
        name: slice_batch(values, start, stop) if isinstance(values, dict) else values[start:stop]
        for name, values in batch.items()
    }


def _batch_columns(batch: Batch) -> Iterator[tuple[str, Array]]:
    """Yield each column of a batch with the name of its argument, in a fixed order."""
    for name, values in sorted(batch.items()):
        if isinstance(values, dict):
            yield from ((name, column) for _, column in _batch_columns(values))
        else:
            yield name, values


def _canonical_bytes(values: Array, role: Role) -> bytes:
    """Return the bytes to hash for a column. They do not depend on its type, which may vary by batch.

    Monitors have stored digests of these bytes, so any change here would make them count old files again.
    """
    if role not in _DIGESTED_AS_TEXT:
        try:
            with np.errstate(over="ignore"):  # Formats round a score's last digits differently.
                numbers = values.astype("<f4" if role is Role.SCORE else "<f8")
        except (TypeError, ValueError, OverflowError):  # The batch is about to be refused.
            return b""
        return bytes(np.where(np.isnan(numbers), np.nan, numbers).tobytes())  # NaNs differ in their bits.
    items = values.reshape(-1).tolist()
    if values.dtype.kind != "O" or {*map(type, items)} != {str}:
        texts = {item: _canonical_text(item) for item in {*items}}
        items = [*map(texts.__getitem__, items)]  # Each NaN is found, since it is the very object in the set.
    text = "\0".join(items) + "\0"
    # A label takes its letter case from its first spelling, which may be in another file.
    return (text.lower() if role is Role.LABEL else text).encode(errors="surrogatepass")


def _canonical_text(value: object) -> str:
    if is_missing(value):
        return ""
    label = as_label(value)
    return str(value if label is None else label)


class Fingerprint:
    """A running digest of rows, which is the same in any format and however they are cut into batches.

    The text `kind` is hashed too. `marks` has the digest after each of `row_counts` that has been reached.
    """

    def __init__(self, kind: str, schema: Schema, row_counts: set[int]) -> None:
        self._kind, self._schema, self._row_counts = kind, schema, sorted(row_counts)
        self._column_hashes: list[hashlib._Hash] = []
        self.rows = 0
        self.marks: dict[int, bytes] = {}

    def take(self, batch: Batch) -> None:
        """Add the next rows to the digest."""
        first, length = self.rows, batch_length(batch)
        for stop in self._row_counts:
            if first < stop <= first + length:
                self._hash_rows(slice_batch(batch, self.rows - first, stop - first))
                self.marks[stop] = self.digest()
        self._hash_rows(slice_batch(batch, self.rows - first))

    def _hash_rows(self, batch: Batch) -> None:
        columns = list(_batch_columns(batch))
        self._column_hashes = self._column_hashes or [hashlib.sha256() for _ in columns]
        if length := batch_length(batch):
            for column_hash, (name, column) in zip(self._column_hashes, columns, strict=True):
                column_hash.update(_canonical_bytes(to_array(column, name), self._schema.role(name)))
            self.rows += length

    def digest(self) -> bytes:
        digests = b"".join(column_hash.digest() for column_hash in self._column_hashes)
        return hashlib.sha256(self._kind.encode() + digests).digest()


class FirstRows:
    """The first rows of a file, by which a copy of it is recognized.

    Consecutive equal rows are kept as one run, so that a sorted file shows more than one value.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        has_scores = any(argument.role is Role.SCORE for argument in schema.arguments.values())
        self._max_runs = _RUNS_BEYOND_CHANCE if has_scores else _RUNS_OF_LABELS
        self._names: list[str] = []  # The argument that each column belongs to.
        self._columns: list[Array] = []  # The first row of each run.
        self._starts: list[int] = []  # The row number at which each run starts.
        self._rows = 0

    @property
    def is_full(self) -> bool:
        """Whether there are enough runs, so that later rows change nothing."""
        return len(self._starts) >= self._max_runs

    def update(self, batch: Batch) -> None:
        for start in range(0, batch_length(batch), _ROWS_PER_STEP):
            if not self.is_full:
                self._add(slice_batch(batch, start, start + _ROWS_PER_STEP))

    def _add(self, batch: Batch) -> None:
        size, old_runs = batch_length(batch), len(self._starts)
        self._names = [name for name, _ in _batch_columns(batch)]
        columns = [to_array(column, name).reshape(size, -1) for name, column in _batch_columns(batch)]
        if old_runs:
            if [old.shape[1] for old in self._columns] != [new.shape[1] for new in columns]:
                return  # Rows of another width cannot be stacked. A copy of the file skips them too.
            columns = [np.concatenate(pair) for pair in zip(self._columns, columns, strict=True)]
        starts_run = np.arange(old_runs + size) < max(old_runs, 1)
        for column in columns:
            before, after = column[:-1], column[1:]  # Two NaNs count as equal.
            starts_run[1:] |= ((before != after) & ((before == before) | (after == after))).any(axis=1)
        rows = np.flatnonzero(starts_run)[: self._max_runs]
        self._columns = [column[rows] for column in columns]
        self._starts += (rows[old_runs:] - old_runs + self._rows).tolist()
        self._rows += size

    def digest(self) -> bytes:
        """Return a digest of the runs that does not depend on the file's format.

        If the file has too few runs to reach the limit, the digest covers all its rows and their number.
        """
        digest = hashlib.sha256(repr((self._starts, self.is_full or self._rows)).encode())
        for name, column in zip(self._names, self._columns, strict=True):
            digest.update(_canonical_bytes(column, self._schema.role(name)))
        return digest.digest()

    def is_distinctive(self, file_count: int) -> bool:
        """Return whether two of `file_count` files are unlikely to both have these rows by chance."""
        if len(self._starts) >= _RUNS_BEYOND_CHANCE:
            return True
        columns = zip(self._names, self._columns, strict=True)
        scores = [column for name, column in columns if self._schema.role(name) is Role.SCORE]
        distinct = max((len({*map(repr, column[:, 0].tolist())}) for column in scores), default=0)
        # Even a model with no other scores would give these in this order only once in distinct**distinct.
        return bool(distinct**distinct > 50 * file_count * (file_count - 1))


class DuplicateCheck:
    """A check that refuses a backup beside its original, and a file that begins as an earlier one does."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._file_count = len(parts)
        # For each partition and digest of first rows, the files so far, by their stems.
        self._files_by_rows: dict[tuple[str, bytes], dict[Path, Path]] = {}
        paths = {part.path for part in parts}
        for path in sorted(paths):
            if (original := path.parent / _BACKUP_SUFFIX.sub("", path.name)) != path and original in paths:
                raise _duplicate_error([original, path], "are a file and its backup, by their names", parts)

    def add(self, part: Part, rows: FirstRows) -> None:
        """Record a file's first rows, and raise `InputError` if it seems to be a copy of an earlier file.

        Call this once `rows` is full or the file has ended.
        """
        # A partition such as country=DE is a column, so its rows differ from those of any other.
        earlier = self._files_by_rows.setdefault((repr(part.partition), rows.digest()), {})
        stem = _original_stem(part.path)
        original = earlier.get(stem)
        if original is None and earlier and rows.is_distinctive(self._file_count):
            original = next(iter(earlier.values()))
        if original is not None:
            problem = "begin with the same rows" if rows.is_full else "have the same rows"
            raise _duplicate_error([original, part.path], problem)
        earlier[stem] = part.path


def _duplicate_error(paths: list[Path], problem: str, others: Sequence[Part] = ()) -> InputError:
    """Return the error for duplicate `paths`. It also names any `others` that seem to be copies."""
    stem = _original_stem(paths[0])
    copies = [part.path for part in others if part.path not in paths and _original_stem(part.path) == stem]
    remark = f" So may those of {join_with_and([*map(display_name, copies)], 5)}." if copies else ""
    return InputError(
        f"{join_with_and([*map(display_name, paths)])} {problem}, so their rows would count twice.{remark}\n"
        + Sentence("Pass only one of them, or pass ", Setting("allow_duplicates", True), " to count all.")
    )


def without_extensions(name: str) -> str:
    """Return a file's name without the extensions of its format and its compression.

    >>> without_extensions("bert-v1.5.csv.gz")
    'bert-v1.5'
    """
    return _EXTENSIONS.sub("", name) or name


def _original_stem(path: Path) -> Path:
    """Return the path without its extensions, and without any suffix that marks a copy or a backup.

    >>> {_original_stem(Path(name)).name for name in ("a.csv", "a.csv.gz", "a (1).parquet", "a - Copy.csv~")}
    {'a'}
    """
    return path.parent / _COPY_SUFFIX.sub("", _EXTENSIONS.sub("", _BACKUP_SUFFIX.sub("", path.name)))
