"""Turns the value of an option, as text from a command line or as a Python object, into its one checked form.

Each function raises `BadValueError` with a sentence on what is wrong. The caller adds the option's name.
"""

import operator
import os
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from streameval._text import show, show_all
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.files.options import are_range_edges
from streameval.inputs import times


class BadValueError(Exception):
    """An option has a value that it cannot take."""


def text(value: Any) -> str:
    """Return the name of a column, a label or any other word. A number stands for its digits."""
    if not isinstance(value, str | Real | np.bool_):
        raise BadValueError(f"it is a {type(value).__name__}. Pass text, such as the name of a column.")
    return str(value)


def column_or_index(value: Any) -> str:
    """Return the name of a column. An empty one selects the index that pandas writes to a CSV file."""
    if isinstance(value, float | np.floating):
        raise BadValueError(f"{show(value)} is not the name of a column. Pass the name, and not the values.")
    return text(value)


def column_name(value: Any) -> str:
    """Return the name of a column, and refuse an empty one, as from an unset shell variable."""
    if (name := column_or_index(value)) == "":
        raise BadValueError("'' is not the name of a column.")
    return name


def on_off(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise BadValueError(f"{show(value)} is not True or False.")
    return bool(value)


def number(value: Any) -> float:
    if not isinstance(value, bool | np.bool_):
        with suppress(TypeError, ValueError):
            return float(value)
    raise BadValueError(f"{show(value)} is not a number.")


def whole_number(lowest: float, highest: float = float("inf")) -> Callable[[Any], int]:
    """Return a converter for whole numbers in a range, which includes both ends."""

    def convert(value: Any) -> int:
        with suppress(TypeError, ValueError):
            whole = int(value) if isinstance(value, str) else operator.index(value)
            if lowest <= whole <= highest and not isinstance(value, bool):
                return whole
        span = f"from {lowest:,} to {highest:,}" if highest < float("inf") else f"of {lowest:,} or more"
        raise BadValueError(f"{show(value)} is not a whole number {span}.")

    return convert


def memory_size(value: Any) -> Any:
    """Return a number of bytes as a number, and text such as "512MB" as it is. The evaluator checks both."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def one_of(*choices: str) -> Callable[[Any], str]:
    """Return a converter that takes only these words."""

    def convert(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise BadValueError(f"{show(value)} is not one of {show_all(choices)}.")
        return value

    return convert


def entries(value: Any) -> list[Any]:
    """Return the entries of a list, or a single value in a list. A set or a column of data is not a list."""
    if not np.iterable(value) or isinstance(value, str | bytes | Set | Mapping) or hasattr(value, "iloc"):
        return [value]
    return list(value)


def path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise BadValueError(f"{show(value)} is not a path.")
    return Path(value)


def tables(value: Any) -> list[Any]:
    """Return the inputs in a list or a tuple, or a single one in a list. A frame is one input."""
    return list(value) if isinstance(value, list | tuple) else [value]


def table(value: Any) -> Any:
    """Return a file or a folder as a path. A URL stays text, and a frame is checked when it is opened."""
    is_url = isinstance(value, str) and "://" in value
    return Path(value) if isinstance(value, str | os.PathLike) and not is_url else value


def state(value: Any) -> Path | Accumulator:
    """Return an accumulator as it is, or the path of a saved one."""
    if isinstance(value, Accumulator):
        return value
    if not isinstance(value, str | os.PathLike) or value == "":
        given = "''" if isinstance(value, str) else f"a {type(value).__name__}"
        raise BadValueError(f"it is {given}. Pass the path of a saved state, or an accumulator.")
    return Path(value)


def output_path(value: Any) -> Path:
    """Return the path of a file that is to be written, in a folder that exists."""
    if (file := path(value)).is_dir():
        raise BadValueError(f"{str(file)!r} is a directory.")
    if not file.parent.is_dir():
        raise BadValueError(f"the folder {str(file.parent)!r} does not exist.")
    return file


def window_length(value: Any) -> float | str:
    """Return a length in seconds, or as text if it is in calendar months."""
    with suppress(InputError):
        if not isinstance(value, Real):  # A bare 7 would be seconds, where most people mean days.
            return times.parse_length("window", value)
    advice = "Use ms, s, m, h, d, w, mo or y, as in 15m or 7d."
    raise BadValueError(f"{show(value)} is no length of time. {advice}")


def duration(value: Any) -> float:
    """Return a length of time in seconds, which may be 0."""
    with suppress(InputError):
        return times.parse_duration("duration", value, may_be_zero=True)
    raise BadValueError(f"{show(value)} is no length of time. Use s, m, h, d or w, as in 3d.")


def time_zone(value: Any) -> str | None:
    with suppress(InputError):
        return times.zone_name(value)
    raise BadValueError(f"{show(value)} is no time zone. Name one as in Europe/Berlin or +0530.")


def time_span(value: Any) -> Any:
    """Return a length such as "7d" as it is, or `start..end` as a pair. A pair is checked later."""
    if isinstance(value, tuple | list):
        return tuple(value)
    with suppress(BadValueError, ValueError):
        if not (isinstance(value, str) and ".." in value):
            window_length(value)
            return value
        start, end = map(str.strip, value.split(".."))
        times.TimeReader(None, "UTC").read([start, end])
        return start, end
    advice = "Give a length, such as 7d, or two dates, such as 2026-03-01..2026-03-08."
    raise BadValueError(f"{show(value)} is no span of time. {advice}")


def thresholds(value: Any) -> Any:
    """Return one threshold, or a list or dict with one for each label. The evaluator checks the numbers."""
    if not isinstance(value, str):
        return value if isinstance(value, Real | Mapping) else entries(value)
    with suppress(ValueError):
        return [*map(float, value.split(","))] if "," in value else float(value)
    raise BadValueError(f"{show(value)} is not a number, or numbers parted by commas.")


def costs(value: Any) -> dict[str, float]:
    """Return the cost of each outcome, from a dict or from text such as "fp=1,fn=10"."""
    with suppress(TypeError, ValueError):
        texts = str(value).split(",")
        pairs = [*value.items()] if isinstance(value, Mapping) else [pair.split("=") for pair in texts]
        by_outcome = {str(outcome).strip(): float(cost) for outcome, cost in pairs}
        if 0 < len(by_outcome) == len(pairs) and by_outcome.keys() <= {"fp", "fn", "tp", "tn"}:
            return by_outcome
    raise BadValueError(f"{show(value)} needs the cost of fp, fn, tp or tn, as in fp=1,fn=10.")


def ranges(value: Any) -> dict[str, list[float]]:
    """Return the edges that cut each numeric column, from a dict or from texts such as "amount=10,100"."""
    edges_by_column: dict[str, list[float]] = {}
    for entry in value.items() if isinstance(value, Mapping) else entries(value):
        column, edges = "", []
        with suppress(TypeError, ValueError):
            column, listed = entry.rsplit("=", 1) if isinstance(entry, str) else entry
            edges = [*map(float, listed.split(",") if isinstance(listed, str) else listed)]
        if column == "" or not are_range_edges(edges):
            raise BadValueError(f"{show(entry)} needs a column and rising numbers, as in amount=10,100,1000.")
        if edges_by_column.setdefault(str(column), edges) is not edges:
            raise BadValueError(f"{show(column)} has ranges twice.")
    return edges_by_column


def named_models(value: Any) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Return each model's name and columns, from a dict or from texts such as "old=p_cat,p_dog"."""
    if isinstance(value, Mapping):
        return tuple((text(name), tuple(map(text, entries(columns)))) for name, columns in value.items())
    models = []
    for entry in map(text, entries(value)):
        name, _, columns = entry.partition("=")
        if not (name and columns):
            advice = "Write a name and its columns, as in old=p_cat,p_dog."
            raise BadValueError(f"{show(entry)} is no model. {advice}")
        models.append((name, tuple(columns.split(","))))
    return tuple(models)
