"""The `Chunk` of rows that the reader of every format yields, and how a reader finds columns by name."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa

from streameval._text import show, show_all
from streameval.core.columns import did_you_mean
from streameval.errors import InputError
from streameval.files.cells import fold_text, strip_field
from streameval.files.source import display_name

T = TypeVar("T")
U = TypeVar("U")
Notes = dict[str, str]  # Sentences for the user on how the files were read. The key is the topic.
_BLOCKS_AHEAD = 2


class AbsentColumnError(InputError):
    """A table has no column of some name."""


class Chunk(NamedTuple):
    """Consecutive rows of a table, in the columns that were asked for, with their values not yet parsed."""

    columns: dict[str, pa.Array]
    error_at: Callable[[int, str], InputError]  # Takes a row and a message, and adds the file and the line.
    header: Sequence[str]  # The names of all the table's columns, including those that were not read.

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values())))


def matching_columns(name: str, header: Sequence[str]) -> list[int]:
    """Return the indexes of the columns with exactly this name, or else with it in other spacing or case."""
    exact = [index for index, column in enumerate(header) if strip_field(column) == name.strip()]
    return exact or [index for index, column in enumerate(header) if fold_text(column) == fold_text(name)]


def find_columns(
    path: Path, header: Sequence[str], names: Sequence[str], if_absent: str = ""
) -> dict[str, int]:
    """Return the index of each named column. `if_absent` is more advice for a name that nothing resembles."""
    exact = {strip_field(column): index for index, column in enumerate(header)}
    if len(exact) == len(header) and all(name in exact for name in names):  # Quick with 1,000 classes.
        return {name: exact[name] for name in names}
    names_by_index: dict[int, str] = {}
    for name in dict.fromkeys(names):
        matches = matching_columns(name, header)
        if len(matches) > 1:
            raise InputError(
                f"{display_name(path)} has {len(matches)} columns named {show(name)}.\nRename all but one."
            )
        if not matches:
            remedy = (
                did_you_mean(name, header)
                or "Name one of those, or give the file a row of column names." + if_absent
            )
            if "," in name and all(matching_columns(part, header) for part in name.split(",")):
                remedy = "Name each column on its own, with no commas."
            listed = show_all(header, 20) or "none"
            raise AbsentColumnError(
                f"{display_name(path)} has no column {show(name)}. It has {listed}.\n" + remedy
            )
        if matches[0] in names_by_index:
            raise InputError(
                f"In {display_name(path)}, {show(names_by_index[matches[0]])} and {show(name)} name the same "
                "column.\nName two columns, or spell this one the same way each time."
            )
        names_by_index[matches[0]] = name
    return {name: index for index, name in names_by_index.items()}


def parse_ahead(parse: Callable[[T], U], blocks: Iterable[T]) -> Generator[U, None, None]:
    """Yield each block's result, and parse the next blocks on another thread while the caller uses it."""
    pending: deque[Future[U]] = deque()
    pool, caller = ThreadPoolExecutor(1), threading.get_ident()
    try:
        for block in blocks:
            pending.append(pool.submit(parse, block))
            if len(pending) > _BLOCKS_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # Garbage collection may close this generator on the pool's thread, which cannot wait for itself.
        pool.shutdown(wait=threading.get_ident() == caller)
