"""The named columns of tables in any format, which their first bytes reveal."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pyarrow as pa

from streameval.errors import InputError
from streameval.files import delimited
from streameval.files.chunks import Chunk, Notes, places_of
from streameval.files.header import HEAD_BYTES
from streameval.files.parts import Part
from streameval.files.reading import Reading
from streameval.files.source import (
    LONGEST_LINE,
    MOST_IN_MEMORY,
    Source,
    damage_to,
    joined_files,
    name_of,
    opened,
    seekable,
    too_large,
)
from streameval.files.typed import Steps

_JSON = re.compile(rb'\s*((```|//).*\s*)*+((\[\s*)?\{\s*["}]|\[\s*\]\s*$)')
_ARFF = re.compile(rb"(\s*%.*\n)*+\s*@relation\s", re.IGNORECASE)
_Read = Iterator[tuple[Chunk, int]]


class Tables:
    """Each format's module is imported when a file needs it."""

    def __init__(self, parts: list[Part], names: Sequence[str], reading: Reading) -> None:
        self._parts, self._names, self._reading = parts, names, reading
        self.notes: Notes = {}
        self._begun: dict[Path, _Read] = {}
        self._json_keys: dict[Path, list[Steps]] = {}

    def read(self, part: Part) -> _Read:
        """Each chunk, and how many bytes of the file have been read."""
        return self._begun.pop(part.path, None) or self._read(part, self.notes)

    def peek(self) -> Chunk | None:
        """The first rows, which `read` will still give, even from a pipe."""
        for part in self._parts:
            first = next(chunks := self.read(part), None)
            self._begun[part.path] = chain([first] if first else [], chunks)
            if first:
                return first[0]
        return None

    def again(self, part: Part) -> Iterator[Chunk]:
        """Apart from `read`. A pipe has nothing."""
        return (chunk for chunk, _ in (self._read(part, {}) if part.can_repeat else ()))

    def _read(self, part: Part, notes: Notes) -> _Read:
        if part.frame is not None:
            from streameval.files.arrays import read_frame

            yield from ((chunk, 0) for chunk in read_frame(part.frame, self._names))
            return
        names, folders, values = self._names, list(part.partition), list(part.partition.values())
        constants = {name: values[places[0]] for name in names if (places := places_of(name, folders))}
        inside = [name for name in names if name not in constants] or names
        with opened(part.path, part.copy, self._reading.encoding) as source:
            for chunk in self._chunks(part, source, inside, notes):
                if rows := len(chunk.columns[inside[0]]):
                    chunk.columns.update({name: pa.repeat(value, rows) for name, value in constants.items()})
                    yield chunk, source.position

    def _chunks(self, part: Part, source: Source, names: Sequence[str], notes: Notes) -> Iterator[Chunk]:
        if source.head.startswith(b"PAR1") and not source.head[4:].decode("latin-1").isprintable():
            from streameval.files import parquet

            return parquet.read(source, names)
        if source.head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
            from streameval.files.arrays import read_arrow

            return read_arrow(source, names)
        if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return self._of_archive(source, names, notes)
        return self._of_text(part, source, names, notes)

    def _of_archive(self, source: Source, names: Sequence[str], notes: Notes) -> Iterator[Chunk]:
        path, members = source.path, {}
        with seekable(source) as stream, damage_to(path, "zip archive", zipfile.BadZipFile, zlib.error):
            if is_zip := source.head.startswith(b"PK"):
                entries = zipfile.ZipFile(stream).infolist()
                if min((entry.header_offset for entry in entries), default=0):
                    raise joined_files(path, "workbooks or archives")
                members = {entry.filename: entry.file_size for entry in entries}
            if "header.json" in members:
                raise InputError(
                    f"{name_of(path)} is saved state, and has no rows.\nPass it to merge or load."
                )
            is_numpy = is_zip and all(name.endswith(".npy") for name in members)
            if is_zip and not is_numpy and not members.keys() & {"[Content_Types].xml", "mimetype"}:
                raise InputError(f"{name_of(path)} is a zip archive.\nUnpack it, and pass its files.")
            if sum(members.values()) > MOST_IN_MEMORY * (4 if is_numpy else 1):
                raise too_large(path, "a NumPy archive" if is_numpy else "a workbook", 4 if is_numpy else 1)
            source.position = stream.seek(0, 2)
            stream.seek(0)
            if is_numpy:
                from streameval.files.arrays import read_npz

                yield from read_npz(path, stream, names)
                return
            from streameval.files import workbook

            reading = replace(self._reading, quotes="csv")  # The sheet becomes text that a CSV writer wrote.
            pieces = workbook.text(path, stream, names, reading, is_open_document="content.xml" in members)
        yield from delimited.read(path, _head(pieces), pieces, names, notes, reading)

    def _of_text(self, part: Part, source: Source, names: Sequence[str], notes: Notes) -> Iterator[Chunk]:
        pieces = _ended_lines(source, notes) if part.may_grow else source.text()
        if not (head := _head(pieces)).strip() and (part.may_grow or part.in_folder):
            return iter(())
        if _is_json(part, head):
            from streameval.files import json_document, json_lines

            pieces, unit = chain([head], pieces), "line"
            if json_document.is_document(part, head):
                pieces, unit = json_document.lines(part, pieces, names), "record"
            return json_lines.read(source.path, pieces, names, self._keys_of_all_parts, unit)
        if _ARFF.match(head):
            raise InputError(f"{name_of(source.path)} is an ARFF file.\nSave it as CSV, as Weka can.")
        if self._reading.escape_char:
            head = _head(pieces := delimited.unescaped(chain([head], pieces), self._reading.escape_char))
        return delimited.read(source.path, head, pieces, names, notes, self._reading)

    def _keys_of_all_parts(self) -> Iterator[Steps]:
        """Spark leaves a null out, so a key may be in no record of one part."""
        from streameval.files.json_lines import first_keys

        for part in (own for own in self._parts if own.can_repeat and own.in_folder):
            if part.path not in self._json_keys:
                self._json_keys[part.path] = []
                with suppress(InputError), opened(part.path, part.copy, self._reading.encoding) as source:
                    self._json_keys[part.path] = first_keys(next(source.text(), b""), self._names)
            yield from self._json_keys[part.path]


def _is_json(part: Part, head: bytes) -> bool:
    return bool(_JSON.match(head) or (head.strip() and {".jsonl", ".ndjson"} & set(part.path.suffixes[-2:])))


def _head(pieces: Iterator[bytes]) -> bytes:
    head = b""
    for piece in pieces:
        if len(head := head + piece) >= HEAD_BYTES - 3:
            break
    return head


def tail_topic(path: Path) -> str:
    """That of the note on a last line that was left for later."""
    return f"tail {path}"


def _ended_lines(source: Source, notes: Notes) -> Iterator[bytes]:
    """Without a last line that may be half written, since `0.8` could be the start of `0.87`."""
    rest, is_array = b"", None
    for piece in source.text():
        data = rest + piece
        is_array = data.lstrip().startswith(b"[") if is_array is None else is_array  # Whole, or else refused.
        end = (
            len(data)
            if is_array or len(rest) > LONGEST_LINE
            else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        )
        yield data[:end]
        rest = data[end:]
    is_whole = source.is_packed or rest.strip() in (b"", b"}")
    with suppress(ValueError, RecursionError):
        is_whole = is_whole or isinstance(json.loads(rest), dict)
    if is_whole:
        yield rest
    else:
        notes[tail_topic(source.path)] = (
            f"The last line of {name_of(source.path)} has no line end, so it may be half written. It is not "
            "counted until it has one, or the file is an hour old, or you pass --complete."
        )
