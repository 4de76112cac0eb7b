"""What every table reader gives, and how it finds a column by its name."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from streameval._text import show, show_all
from streameval.core.columns import closest
from streameval.errors import InputError
from streameval.files.cells import bare, folded
from streameval.files.source import name_of

T = TypeVar("T")
Notes = dict[str, str]  # One sentence per topic, on how the files were read.
_AHEAD = 2


class Chunk(NamedTuple):
    columns: dict[str, Any]  # Arrow arrays.
    fault: Callable[[int, str], InputError]  # Puts a message at a row's place in the file.
    header: Sequence[str] = ()  # The names of all the table's columns, including those that were not read.


def places_of(name: str, header: Sequence[str]) -> list[int]:
    """The exact matches, or else those that differ in spaces or letter case."""
    exact = [at for at, found in enumerate(header) if bare(found) == name.strip()]
    return exact or [at for at, found in enumerate(header) if folded(found) == folded(name)]


def find_columns(
    path: Path, header: Sequence[str], names: Sequence[str], if_absent: str = ""
) -> dict[str, int]:
    """Return the place of each named column. `if_absent` is more advice for a name that nothing resembles."""
    spelled = {bare(found): at for at, found in enumerate(header)}
    if len(spelled) == len(header) and all(name in spelled for name in names):  # Quick with 1,000 classes.
        return {name: spelled[name] for name in names}
    found: dict[str, int] = {}
    name_at: dict[int, str] = {}
    for name in dict.fromkeys(names):
        places = places_of(name, header)
        if len(places) > 1:
            raise InputError(
                f"{name_of(path)} has {len(places)} columns named {show(name)}.\nRename all but one."
            )
        if not places:
            remedy = (
                closest(name, header)
                or "Name one of those, or give the file a row of column names." + if_absent
            )
            if "," in name and all(places_of(part, header) for part in name.split(",")):
                remedy = "Name each column on its own, with no commas."
            listed = show_all(header, most=20) or "none"
            raise InputError(f"{name_of(path)} has no column {show(name)}. It has {listed}.\n" + remedy)
        if twin := name_at.get(places[0]):
            raise InputError(
                f"In {name_of(path)}, {show(twin)} and {show(name)} name the same column.\n"
                "Name two columns, or spell this one the same way each time."
            )
        name_at[places[0]] = name
        found[name] = places[0]
    return found


def parsed_ahead(parse: Callable[[T], Chunk], blocks: Iterable[T]) -> Iterator[Chunk]:
    """Parse the next blocks on another thread while the caller evaluates this one."""
    waiting: deque[Future[Chunk]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for block in blocks:
            waiting.append(pool.submit(parse, block))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
