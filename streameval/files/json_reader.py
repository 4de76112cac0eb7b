"""Reads the wanted keys of JSON Lines a block at a time. A JSON document is first turned into lines."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from streameval._text import show
from streameval.errors import InputError
from streameval.files.arrow_columns import FieldPath, dotted_name, list_positions, nested_field
from streameval.files.cells import cell_text, decode_text, fold_text
from streameval.files.chunks import Chunk, find_columns, parse_ahead
from streameval.files.parts import Part
from streameval.files.source import (
    MAX_IN_MEMORY_BYTES,
    LineBlock,
    display_name,
    error_at,
    line_blocks,
    too_large_error,
)
from streameval.inputs.arrays import LARGEST_EXACT_INTEGER

# What `json.loads` gives. An object on a line is loaded as a tuple of pairs, so that a repeated key shows.
JsonValue: TypeAlias = Any
_KeyFinder: TypeAlias = Callable[[], Iterable[FieldPath]]

_ONE_PER_LINE = "Write one JSON object per line, and remove any line that is cut off or holds something else."
_ONE_PER_ROW = "Give each row an object, with the columns as keys."
_DOCUMENT_FORMS = "Save an array of objects, an object of columns, or one object per line."
_ARROW_TYPES = {bool: pa.bool_(), str: pa.string()}  # Any other plain value is read as a float.
_SAMPLE_RECORDS, _MAX_DEPTH = 200, 16
_RECORDS_PER_PIECE = 20_000


def read_json(
    part: Part, head: bytes, pieces: Iterator[bytes], names: Sequence[str], keys_of_other_files: _KeyFinder
) -> Iterator[Chunk]:
    """Yield the named columns of JSON text that begins with `head` and goes on with `pieces`.

    `keys_of_other_files` is called only if some name is in none of this file's first records.
    """
    pieces, unit = chain([head], pieces), "line"
    if _is_document(part, head):
        pieces, unit = _document_as_lines(part, pieces, names), "record"
    blocks = (block for block in line_blocks(part.path, pieces) if any(map(bytes.strip, block.lines)))
    return parse_ahead(_LineParser(part.path, names, keys_of_other_files, unit).parse, blocks)


def sample_keys(data: bytes, names: Sequence[str]) -> list[FieldPath]:
    """Return the keys of the first records of JSON Lines. `names` show which items of lists matter."""
    keys: dict[FieldPath, None] = {}
    for line in data.splitlines()[:_SAMPLE_RECORDS]:
        with suppress(ValueError, RecursionError):
            record = json.loads(decode_text(line), object_pairs_hook=tuple)
            keys |= dict.fromkeys(_keys_in(record, list_positions(names)))
    return [*keys]


def _keys_in(value: JsonValue, positions: list[int], parent: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the path to each key within a value, and to the items of its lists at these positions."""
    if isinstance(value, list) and parent:
        value = tuple((position, value[position]) for position in positions if position < len(value))
    if isinstance(value, tuple) and len(parent) < _MAX_DEPTH:
        for key, inner in value:
            yield (*parent, key)
            yield from _keys_in(inner, positions, (*parent, key))


class _LineParser:
    """The parser of one file's blocks of JSON Lines. Its errors count in `unit`: "line" or "record"."""

    def __init__(self, path: Path, names: Sequence[str], keys_of_other_files: _KeyFinder, unit: str) -> None:
        self._path, self._names, self._unit = path, names, unit
        self._keys_of_other_files = keys_of_other_files
        self._keys: dict[str, FieldPath] = {}  # The path to each wanted column, found in the first block.
        self._header: list[str] = []

    def parse(self, block: LineBlock) -> Chunk:
        """Parse a block with Arrow if it is regular, and otherwise line by line."""
        start, lines = block
        line_numbers = [number for number, line in enumerate(lines, start) if line and not line.isspace()]

        def records() -> Iterator[JsonValue]:
            return (self._load(number, lines[number - start]) for number in line_numbers)

        self._keys = self._keys or self._find_keys(records())
        rows = (
            [self._value_at(line_number, record, key) for key in self._keys.values()]
            for line_number, record in zip(line_numbers, records(), strict=True)
        )
        first_row = next(rows)
        columns = self._parse_with_arrow(b"".join(lines), first_row, len(line_numbers)) or {
            name: self._as_column(name, values, line_numbers)
            for name, values in zip(self._keys, zip(first_row, *rows, strict=True), strict=True)
        }

        def error_at_row(row: int, message: str) -> InputError:
            return error_at(self._path, line_numbers[row], message, self._unit)

        return Chunk(columns, error_at_row, self._header)

    def _find_keys(self, records: Iterator[JsonValue]) -> dict[str, FieldPath]:
        """Return the path to each wanted column. Writers may leave out a null, so this may take many rows."""
        keys_by_name: dict[str, FieldPath] = {}
        not_found = set(map(fold_text, self._names))
        positions = list_positions(self._names)
        in_records = (_keys_in(record, positions) for record in records)
        for keys in chain(in_records, ([key] for key in self._keys_of_other_files())):
            for key in keys:
                # A top-level key with a dot in it wins over a nested key of the same dotted name.
                if (name := dotted_name(key)) not in keys_by_name or len(key) == 1:
                    keys_by_name[name] = key
                    not_found.discard(fold_text(name))
            if not not_found:
                break
        self._header = list(keys_by_name)
        indexes = find_columns(self._path, self._header, self._names)
        return {name: keys_by_name[self._header[index]] for name, index in indexes.items()}

    def _parse_with_arrow(
        self, data: bytes, first_row: list[JsonValue], row_count: int
    ) -> dict[str, pa.Array] | None:
        """Return the columns, or None if some record's types differ from the first's or a list is indexed."""
        if any(isinstance(step, int) for key in self._keys.values() for step in key):
            return None
        with suppress(pa.ArrowInvalid):
            types = dict(zip(self._keys.values(), map(_arrow_type, first_row), strict=True))
            schema = pa.schema(_nested_types(types))
            table = arrow_json.read_json(
                io.BytesIO(data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            columns = {
                name: reduce(nested_field, steps, table[top].combine_chunks())
                for name, (top, *steps) in self._keys.items()
            }
            if len(table) == row_count and not any(map(_may_be_rounded, columns.values())):
                return columns
        return None

    def _as_column(self, name: str, values: Sequence[JsonValue], line_numbers: list[int]) -> pa.Array:
        """Return plain values as a column of bytes, like a CSV file's, and flat lists as one of lists."""
        if not any(isinstance(value, list | tuple) for value in values):
            return pa.array([*map(_as_bytes, values)], pa.binary())
        for line_number, value in zip(line_numbers, values, strict=True):
            if isinstance(value, tuple) and value:
                first_key, _ = value[0]
                remedy = f"Name a key within it, such as {show(f'{name}.{first_key}')}."
                raise self._error(line_number, f"column {show(name)} holds lists or objects", remedy)
            is_flat = isinstance(value, list) and not any(isinstance(item, list | tuple) for item in value)
            if value is not None and not is_flat:
                problem = f"column {show(name)} holds lists or objects, and this is no list of plain values"
                example = show(f"{name}.0")
                remedy = f"Give each row one value, or each a list. Or name an item, as in {example}."
                raise self._error(line_number, problem, remedy)
        if all(_fits_float(item) for value in values for item in value or ()):
            return pa.array(values, pa.list_(pa.float64()))
        return pa.array([value and [*map(_as_bytes, value)] for value in values], pa.list_(pa.binary()))

    def _load(self, line_number: int, line: bytes) -> JsonValue:
        """Return the object on a line, as a tuple of pairs."""
        with suppress(ValueError, RecursionError):
            pairs = json.loads(decode_text(line).removeprefix("\ufeff"), object_pairs_hook=tuple)
            if isinstance(pairs, tuple):
                return pairs
        remedy = _ONE_PER_LINE if self._unit == "line" else _ONE_PER_ROW
        raise self._error(line_number, f"{show(decode_text(line).strip())} is not a JSON object", remedy)

    def _value_at(self, line_number: int, value: JsonValue, path: FieldPath) -> JsonValue:
        """Follow a path into a record, and return what is there, or None."""
        for step in path:
            if isinstance(step, int):
                found = value[step : step + 1] if isinstance(value, list) else []
            else:
                found = [inner for key, inner in value if key == step] if isinstance(value, tuple) else []
            if any(other != found[0] for other in found[1:]):
                raise self._error(line_number, f"the key {show(step)} has two values", "Keep one.")
            value = found[0] if found else None
        return value

    def _error(self, line_number: int, problem: str, remedy: str) -> InputError:
        return error_at(self._path, line_number, f"{problem}.\n{remedy}", self._unit)


def _arrow_type(value: JsonValue) -> pa.DataType:
    if isinstance(value, list):
        return pa.list_(_ARROW_TYPES.get(type(value[0] if value else None), pa.float64()))
    return _ARROW_TYPES.get(type(value), pa.float64())


def _nested_types(types: dict[FieldPath, pa.DataType]) -> dict[str, pa.DataType]:
    """Return the type of each top-level key, given the types at the ends of some paths."""
    by_top_key: dict[str, dict[FieldPath, pa.DataType]] = {}
    for path, data_type in types.items():
        by_top_key.setdefault(str(path[0]), {})[path[1:]] = data_type
    fields = {}
    for key, inner in by_top_key.items():
        # A key that is named both whole and by a part becomes a struct, and is refused later.
        children = {path: data_type for path, data_type in inner.items() if path}
        fields[key] = pa.struct(_nested_types(children)) if children else inner[()]
    return fields


def _as_bytes(value: JsonValue) -> bytes | None:
    return None if value is None else cell_text(value).encode(errors="backslashreplace")


def _may_be_rounded(column: pa.Array) -> bool:
    """Return whether floats, or lists of them, may have lost digits of a long integer, such as an id."""
    if pa.types.is_list(column.type):
        column = column.flatten()
    return column.type == pa.float64() and bool((np.abs(np.asarray(column)) >= LARGEST_EXACT_INTEGER).any())


def _fits_float(value: JsonValue) -> bool:
    is_small_integer = type(value) is int and abs(value) <= LARGEST_EXACT_INTEGER
    return is_small_integer or value is None or type(value) is float


def _is_document(part: Part, head: bytes) -> bool:
    """Return whether a file is one JSON value, and not an object on each line."""
    first, _, rest = head.strip().replace(b"\r", b"\n").partition(b"\n")
    if first.startswith(b"["):
        return True
    if not (first.rstrip().endswith(b"}") or rest.lstrip().startswith(b"{")):
        return not {".jsonl", ".ndjson"} & set(part.path.suffixes)
    # An object alone may be all the columns, or one row. Spark's parts are named .json too.
    return not rest and ".json" in part.path.suffixes and not part.in_folder


def _document_as_lines(part: Part, pieces: Iterator[bytes], names: Sequence[str]) -> Iterator[bytes]:
    """Load a whole JSON document, and yield its records as pieces of JSON Lines."""
    file_name = display_name(part.path)
    wanted = {fold_text(word) for name in names for word in (name, *name.split("."))}
    data = bytearray()
    for piece in pieces:
        data += piece
        if max(len(data), part.size or 0) > MAX_IN_MEMORY_BYTES:
            raise too_large_error(part.path, "one JSON value", MAX_IN_MEMORY_BYTES)

    def checked_dict(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
        if len(record := dict(pairs)) < len(pairs):
            for key, value in pairs:
                if fold_text(key) in wanted and record[key] != value:
                    raise InputError(f"{file_name} has an object with two values of {key!r}.\nKeep one.")
        return record

    try:
        document = json.loads(decode_text(bytes(data)), object_pairs_hook=checked_dict)
    except json.JSONDecodeError as error:
        problem = f"it is not valid JSON ({error.msg}).\nIf the file is cut off, copy it again."
        raise error_at(part.path, error.lineno, f"{problem} {_DOCUMENT_FORMS}") from None
    except RecursionError:
        raise InputError(f"{file_name} is nested too deeply.\n{_DOCUMENT_FORMS}") from None
    records = iter(_records_in(file_name, document, wanted))
    while batch := [*islice(records, _RECORDS_PER_PIECE)]:
        yield "".join(f"{json.dumps(record)}\n" for record in batch).encode()


def _records_in(file_name: str, document: JsonValue, wanted: set[str]) -> Iterable[JsonValue]:
    """Return the records of a document that is in one of pandas' `orient`s, or has them under one key."""
    if isinstance(document, list):  # orient="records"
        return document
    if columns := {key: column for key, column in document.items() if fold_text(key) in wanted}:
        are_dicts = all(isinstance(column, dict) for column in columns.values())
        if are_dicts and len({tuple(column) for column in columns.values()}) == 1:  # orient="columns"
            columns = {key: [*column.values()] for key, column in columns.items()}
        if not all(isinstance(column, list) for column in columns.values()):
            return [document]
        if len({*map(len, columns.values())}) > 1:
            raise InputError(f"{file_name} has columns of different lengths.\nGive each a value per row.")
        records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        # The first record gets every key, so that an error can list all the columns.
        return chain((dict.fromkeys(document) | first for first in islice(records, 1)), records)
    if isinstance(document.get("columns"), list) and isinstance(rows := document.get("data"), list):
        header = [*map(str, document["columns"])]
        if all(isinstance(row, list) and len(row) == len(header) for row in rows):  # orient="split"
            return (dict(zip(header, row, strict=True)) for row in rows)
    if all(isinstance(row, dict) and wanted & {*map(fold_text, row)} for row in document.values()):
        return [*document.values()]  # orient="index"
    keys = [
        key for key, rows in document.items() if rows and isinstance(rows, list) and type(rows[0]) is dict
    ]
    if len(keys) > 1:
        raise InputError(f"{file_name} has records under {keys[0]!r} and {keys[1]!r}.\n{_DOCUMENT_FORMS}")
    return document[keys[0]] if keys else [document]
