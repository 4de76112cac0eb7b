"""This module finds files that are copies of one another, so that no row counts twice."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval._text import in_words
from streameval._types import Array
from streameval.errors import InputError
from streameval.files.fingerprint import Batch, columns_of, part_of, size_of, spelled
from streameval.files.parts import Part
from streameval.files.source import name_of
from streameval.inputs.arrays import to_array
from streameval.inputs.schema import Role, Schema

_BACKUP = re.compile(r"(~|\.~\d+~|[._-](bak|backup|bkp|old|orig|save|tmp|part|partial|crdownload))$", re.I)
_COPY = re.compile(r"( ?\(\d+\)|[ _-]+copy( ?\(?\d+\)?)?|[._-](bak|backup|old|orig))$", re.I)
_FORMAT = re.compile(
    r"(\.(csv|tsv|txt|(nd)?jsonl?|parquet|arrow|feather|xlsx?|ods|npz|gz|zstd?|xz|bz2))+$", re.I
)
# Two files do not share 64 runs of equal rows by chance. Labels vary less than scores, so more are compared.
_RUNS_BEYOND_CHANCE, _RUNS_OF_LABELS = 64, 1000
_ROWS_PER_STEP = 2048


class FirstRows:
    """The first rows of a file, by which a copy of it is recognized.

    Consecutive equal rows are kept as one run, so that a sorted file shows more than one value.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        has_scores = any(argument.role is Role.SCORE for argument in schema.arguments.values())
        self._most_runs = _RUNS_BEYOND_CHANCE if has_scores else _RUNS_OF_LABELS
        self._names: list[str] = []
        self._columns: list[Array] = []  # These hold the first row of each run.
        self._starts: list[int] = []  # These are the row numbers at which the runs start.
        self._rows = 0

    @property
    def is_full(self) -> bool:
        return len(self._starts) >= self._most_runs

    def update(self, batch: Batch) -> None:
        for start in range(0, size_of(batch), _ROWS_PER_STEP):
            if not self.is_full:
                self._add(part_of(batch, start, start + _ROWS_PER_STEP))

    def _add(self, batch: Batch) -> None:
        size, known = size_of(batch), len(self._starts)
        self._names = [name for name, _ in columns_of(batch)]
        columns = [to_array(column, name).reshape(size, -1) for name, column in columns_of(batch)]
        if known and [old.shape[1] for old in self._columns] != [new.shape[1] for new in columns]:
            return  # Rows of another width cannot be stacked. A copy of the file skips them too.
        if known:
            columns = [np.concatenate(pair) for pair in zip(self._columns, columns, strict=True)]
        is_new = np.arange(known + size) < max(known, 1)
        for column in columns:
            before, after = column[:-1], column[1:]
            is_new[1:] |= ((before != after) & ((before == before) | (after == after))).any(axis=1)
        rows = np.flatnonzero(is_new)[: self._most_runs]
        self._columns = [column[rows] for column in columns]
        self._starts += (rows[known:] - known + self._rows).tolist()
        self._rows += size

    def digest(self) -> bytes:
        """Return a digest of the runs that does not depend on the file's format.

        If the file has too few runs to reach the limit, the digest covers all its rows and their number.
        """
        digest = hashlib.sha256(repr((self._starts, self.is_full or self._rows)).encode())
        for name, column in zip(self._names, self._columns, strict=True):
            digest.update(spelled(column, self._schema.role(name)))
        return digest.digest()

    def is_distinctive(self, file_count: int) -> bool:
        """Return whether two of `file_count` files are unlikely to both have these rows by chance."""
        if len(self._starts) >= _RUNS_BEYOND_CHANCE:
            return True
        columns = zip(self._names, self._columns, strict=True)
        scores = [column for name, column in columns if self._schema.role(name) is Role.SCORE]
        distinct = max((len({*map(repr, column[:, 0].tolist())}) for column in scores), default=0)
        # Even a model that has only these scores gives them in this order once in distinct**distinct files.
        return bool(distinct**distinct > 50 * file_count * (file_count - 1))


class DuplicateCheck:
    """A check that refuses a backup beside its original, and a file that begins as an earlier one does."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._file_count = len(parts)
        self._files_by_rows: dict[tuple[str, bytes], dict[Path, Path]] = {}
        paths = {part.path for part in parts}
        for path in sorted(paths):
            if (original := path.parent / _BACKUP.sub("", path.name)) != path and original in paths:
                raise self._error([original, path], "are a file and its backup, by their names", parts)

    def add(self, part: Part, rows: FirstRows) -> None:
        """Record a file's first rows, and raise `InputError` if it seems to be a copy of an earlier file.

        Call this once `rows` is full or the file has ended.
        """
        # A partition such as country=DE is a column, so its rows differ from those of any other.
        earlier = self._files_by_rows.setdefault((repr(part.partition), rows.digest()), {})
        original = earlier.get(stem := _stem(part.path))
        if original is None and earlier and rows.is_distinctive(self._file_count):
            original = next(iter(earlier.values()))
        if original is not None:
            raise self._error(
                [original, part.path], f"{'begin with' if rows.is_full else 'have'} the same rows"
            )
        earlier[stem] = part.path

    @staticmethod
    def _error(paths: list[Path], problem: str, others: Sequence[Part] = ()) -> InputError:
        """Return the error for duplicate `paths`. It also names any `others` that seem to be copies."""
        also = [
            part.path for part in others if part.path not in paths and _stem(part.path) == _stem(paths[0])
        ]
        remark = f" So may those of {in_words([*map(name_of, also)], 5)}." if also else ""
        return InputError(
            f"{in_words([*map(name_of, paths)])} {problem}, so their rows would count twice.{remark}\n"
            + Sentence("Pass only one of them, or pass ", Setting("allow_duplicates", True), " to count all.")
        )


def _stem(path: Path) -> Path:
    """Return the path without its extensions, and without any suffix that marks a copy or a backup.

    >>> {_stem(Path(name)).name for name in ("a.csv", "a.csv.gz", "a (1).parquet", "a - Copy.csv~")}
    {'a'}
    """
    return path.parent / _COPY.sub("", _FORMAT.sub("", _BACKUP.sub("", path.name)))
