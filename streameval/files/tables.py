"""Tells the format of each input by its first bytes, and calls the reader of that format."""

import json
import os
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
from streameval.files.arrow_columns import FieldPath
from streameval.files.arrow_readers import read_arrow, read_frame, read_npz, read_parquet
from streameval.files.chunks import Chunk, Notes, matching_columns
from streameval.files.csv_header import HEAD_BYTES
from streameval.files.csv_reader import read_csv, unescape_quotes
from streameval.files.options import ReadOptions
from streameval.files.parts import Part
from streameval.files.source import (
    MAX_IN_MEMORY_BYTES,
    MAX_LINE_BYTES,
    Source,
    as_seekable,
    display_name,
    joined_files_error,
    reporting_damage,
    too_large_error,
)

# An object or an array of objects, perhaps after comments or a Markdown fence, or an empty array.
_JSON_START = re.compile(rb'\s*((```|//).*\s*)*+((\[\s*)?\{\s*["}]|\[\s*\]\s*$)')
_ARFF_START = re.compile(rb"(\s*%.*\n)*+\s*@relation\s", re.IGNORECASE)
_ChunksAndPositions = Iterator[tuple[Chunk, int]]


class TableReader:
    """A reader of the same named columns from each of several inputs, whatever their formats."""

    def __init__(self, parts: list[Part], names: Sequence[str], options: ReadOptions) -> None:
        self.parts, self._names, self._options = parts, names, options
        self.notes: Notes = {}
        self._peeked: dict[Path, _ChunksAndPositions] = {}
        self._json_keys: dict[Path, list[FieldPath]] = {}

    def read(self, part: Part) -> _ChunksAndPositions:
        """Yield each chunk of an input, with the number of the file's bytes that have been read so far."""
        return self._peeked.pop(part.path, None) or self._read(part, self.notes)

    def peek(self) -> Chunk | None:
        """Return the first chunk of any input. `read` will still give it, even from a pipe."""
        for part in self.parts:
            chunks = self.read(part)
            first = next(chunks, None)
            self._peeked[part.path] = chain([first] if first else [], chunks)
            if first:
                chunk, _ = first
                return chunk
        return None

    def first_chunk(self) -> Chunk | None:
        """Return the first chunk of any input that can be read again, and keep no file open."""
        return next((chunk for part in self.parts for chunk in self.reread(part)), None)

    def reread(self, part: Part) -> Iterator[Chunk]:
        """Yield an input's chunks without affecting `read` or the notes. A pipe gives none."""
        if part.can_repeat:
            yield from (chunk for chunk, _ in self._read(part, {}))

    def _read(self, part: Part, notes: Notes) -> _ChunksAndPositions:
        """Yield a part's chunks, with its partition columns, and how far into the file each one ends."""
        if part.frame is not None:
            yield from ((chunk, 0) for chunk in read_frame(part.path, part.frame, self._names))
            return
        keys, values = list(part.partition), list(part.partition.values())
        from_folders = {
            name: values[matches[0]] for name in self._names if (matches := matching_columns(name, keys))
        }
        # The file must give some column, or its rows could not be counted.
        from_file = [name for name in self._names if name not in from_folders] or self._names
        with part.open(self._options.encoding) as source:
            for chunk in self._read_file(part, source, from_file, notes):
                if rows := chunk.row_count:
                    chunk.columns.update({name: pa.repeat(text, rows) for name, text in from_folders.items()})
                    yield chunk, source.position

    def _read_file(self, part: Part, source: Source, names: Sequence[str], notes: Notes) -> Iterator[Chunk]:
        """Read a file as Parquet, Arrow, an archive or text, whichever its first bytes show."""
        # A CSV file's header may begin with PAR1 too.
        if source.head.startswith(b"PAR1") and not source.head[4:].decode("latin-1").isprintable():
            return read_parquet(source, names)
        if source.head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
            return read_arrow(source, names)
        if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return self._read_archive(source, names, notes)
        return self._read_text(part, source, names, notes)

    def _read_archive(self, source: Source, names: Sequence[str], notes: Notes) -> Iterator[Chunk]:
        """Read a zip archive, which may be an npz file or a workbook, or else an old Excel workbook."""
        path, is_zip = source.path, source.head.startswith(b"PK")
        with (
            as_seekable(source) as stream,
            reporting_damage(path, "zip archive", zipfile.BadZipFile, zlib.error),
        ):
            entries = zipfile.ZipFile(stream).infolist() if is_zip else []
            if min((entry.header_offset for entry in entries), default=0):
                raise joined_files_error(path, "workbooks or archives")
            sizes = {entry.filename: entry.file_size for entry in entries}
            if "header.json" in sizes:
                raise InputError(
                    f"{display_name(path)} is saved state, and has no rows.\nPass it to merge or load."
                )
            is_npz = is_zip and all(name.endswith(".npy") for name in sizes)
            if is_zip and not is_npz and not sizes.keys() & {"[Content_Types].xml", "mimetype"}:
                raise InputError(f"{display_name(path)} is a zip archive.\nUnpack it, and pass its files.")
            max_bytes = 4 * MAX_IN_MEMORY_BYTES if is_npz else MAX_IN_MEMORY_BYTES
            if sum(sizes.values()) > max_bytes:
                raise too_large_error(path, "a NumPy archive" if is_npz else "a workbook", max_bytes)
            source.position = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            if is_npz:
                yield from read_npz(path, stream, names)
                return
            from streameval.files.workbook import sheet_as_csv

            options = replace(self._options, quotes="csv")  # The sheet becomes text that a CSV writer wrote.
            pieces = sheet_as_csv(path, stream, names, options, is_open_document="content.xml" in sizes)
        yield from read_csv(path, _take_head(pieces), pieces, names, notes, options)

    def _read_text(self, part: Part, source: Source, names: Sequence[str], notes: Notes) -> Iterator[Chunk]:
        """Read a text file as JSON if it starts or is named like that, and otherwise as CSV."""
        pieces = _without_unfinished_line(source, notes) if part.may_grow else source.text()
        head = _take_head(pieces)
        if not head.strip() and (part.may_grow or part.in_folder):
            return iter(())
        is_named_as_json_lines = {".jsonl", ".ndjson"} & set(part.path.suffixes[-2:])
        if _JSON_START.match(head) or (head.strip() and is_named_as_json_lines):
            from streameval.files.json_reader import read_json

            return read_json(part, head, pieces, names, self._json_keys_in_folders)
        if _ARFF_START.match(head):
            raise InputError(f"{display_name(source.path)} is an ARFF file.\nSave it as CSV, as Weka can.")
        if self._options.escape_char:
            pieces = unescape_quotes(chain([head], pieces), self._options.escape_char)
            head = _take_head(pieces)
        return read_csv(source.path, head, pieces, names, notes, self._options)

    def _json_keys_in_folders(self) -> Iterator[FieldPath]:
        """Yield the keys of every file in a folder. Spark leaves out nulls, so one file may lack a key."""
        from streameval.files.json_reader import sample_keys

        encoding = self._options.encoding
        for part in self.parts:
            if not (part.can_repeat and part.in_folder):
                continue
            if part.path not in self._json_keys:
                self._json_keys[part.path] = []
                with suppress(InputError), part.open(encoding) as source:
                    self._json_keys[part.path] = sample_keys(next(source.text(), b""), self._names)
            yield from self._json_keys[part.path]


def _take_head(pieces: Iterator[bytes]) -> bytes:
    """Take pieces from the iterator until they make up enough text to find the format and the header in."""
    head = b""
    for piece in pieces:
        head += piece
        if len(head) >= HEAD_BYTES - 3:  # The first piece may have lost a byte-order mark.
            break
    return head


def unfinished_line_topic(path: Path) -> str:
    """Return the key of the note which says that a file's last line was left for later."""
    return f"tail {path}"


def _without_unfinished_line(source: Source, notes: Notes) -> Iterator[bytes]:
    """Yield a growing file's text, but not a last line that may be half written: `0.8` may become `0.87`."""
    rest, is_json_array = b"", None
    for piece in source.text():
        data = rest + piece
        if is_json_array is None:
            is_json_array = data.lstrip().startswith(b"[")
        if is_json_array or len(rest) > MAX_LINE_BYTES:  # The reader refuses a cut array and an endless line.
            end = len(data)
        else:
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        yield data[:end]
        rest = data[end:]
    is_finished = source.compression is not None or rest.strip() in (b"", b"}")
    with suppress(ValueError, RecursionError):
        is_finished = is_finished or isinstance(json.loads(rest), dict)
    if is_finished:
        yield rest
    else:
        notes[unfinished_line_topic(source.path)] = (
            f"The last line of {display_name(source.path)} has no line end, so it may be half written. It is "
            "not counted until it has one, or the file is an hour old, or you pass --complete."
        )
