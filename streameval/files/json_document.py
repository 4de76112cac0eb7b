"""A file that is one JSON value, as the lines of its records."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from streameval.errors import InputError
from streameval.files.cells import decoded, folded
from streameval.files.parts import Part
from streameval.files.source import MOST_IN_MEMORY, fault_at, name_of, too_large

_RECORDS_PER_PIECE = 20_000
_FORMS = "Save an array of objects, an object of columns, or one object per line."


def is_document(part: Part, head: bytes) -> bool:
    """Otherwise the file has an object on each line."""
    first, _, rest = head.strip().replace(b"\r", b"\n").partition(b"\n")
    if first.startswith(b"[") or not (first.rstrip().endswith(b"}") or rest.lstrip().startswith(b"{")):
        return first.startswith(b"[") or not {".jsonl", ".ndjson"} & set(part.path.suffixes)
    # An object alone may be all the columns, or one row. Spark's parts are named .json too.
    return not rest and ".json" in part.path.suffixes and not part.in_folder


def lines(part: Part, pieces: Iterator[bytes], names: Sequence[str]) -> Iterator[bytes]:
    data, wanted = bytearray(), {folded(word) for name in names for word in (name, *name.split("."))}
    for piece in pieces:
        data += piece
        if max(len(data), part.size or 0) > MOST_IN_MEMORY:
            raise too_large(part.path, "one JSON value")

    def without_clashes(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            for key in (key for key, value in pairs if folded(key) in wanted and record[key] != value):
                raise InputError(f"{name_of(part.path)} has an object with two values of {key!r}.\nKeep one.")
        return record

    try:
        value = json.loads(decoded(bytes(data)), object_pairs_hook=without_clashes)
    except json.JSONDecodeError as error:
        problem = f"it is not valid JSON ({error.msg}).\nIf the file is cut off, copy it again. {_FORMS}"
        raise fault_at(part.path, error.lineno, problem) from None
    except RecursionError:
        raise InputError(f"{name_of(part.path)} is nested too deeply.\n{_FORMS}") from None
    records = iter(_records(part, value, wanted))
    while some := [*islice(records, _RECORDS_PER_PIECE)]:
        yield "".join(f"{json.dumps(own)}\n" for own in some).encode()


def _records(part: Part, value: Any, wanted: set[str]) -> Any:
    """Every form that pandas writes, and records under one key."""
    if isinstance(value, list):
        return value
    if columns := {key: own for key, own in value.items() if folded(key) in wanted}:
        if (
            all(isinstance(own, dict) for own in columns.values())
            and len({(*own,) for own in columns.values()}) == 1
        ):
            columns = {key: [*own.values()] for key, own in columns.items()}
        if not all(isinstance(own, list) for own in columns.values()):
            return [value]
        if len({*map(len, columns.values())}) > 1:
            raise InputError(
                f"{name_of(part.path)} has columns of different lengths.\nGive each a value per row."
            )
        records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        # The first record shows which other columns there are.
        return chain((dict.fromkeys(value) | first for first in islice(records, 1)), records)
    if isinstance(value.get("columns"), list) and isinstance(rows := value.get("data"), list):
        header = [*map(str, value["columns"])]
        if all(isinstance(row, list) and len(row) == len(header) for row in rows):
            return (dict(zip(header, row, strict=True)) for row in rows)
    if all(isinstance(own, dict) for own in value.values()) and all(
        wanted & {*map(folded, own)} for own in value.values()
    ):
        return value.values()
    tables = [key for key, own in value.items() if isinstance(own, list) and own and isinstance(own[0], dict)]
    if len(tables) > 1:
        raise InputError(f"{name_of(part.path)} has records under {tables[0]!r} and {tables[1]!r}.\n{_FORMS}")
    return value[tables[0]] if tables else [value]
