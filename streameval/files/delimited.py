"""The named columns of a CSV or TSV file, as bytes, a block at a time."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streameval._sentences import Sentence, Setting
from streameval.errors import InputError, message_of
from streameval.files.cells import as_strings, holds, plain_array
from streameval.files.chunks import Chunk, Notes, parsed_ahead
from streameval.files.header import Layout, find_layout
from streameval.files.records import UNCLOSED_QUOTE, Block, blocks, split
from streameval.files.source import fault_at, name_of

_IF_ESCAPES = Sentence(
    'If \\" is a quote within quotes, as Spark writes it, pass ', Setting("escape_char", "\\"), "."
)


def read(
    path: Path,
    head: bytes,
    pieces: Iterator[bytes],
    names: Sequence[str],
    notes: Notes,
    *,
    is_unescaped: bool = False,
) -> Iterator[Chunk]:
    layout = find_layout(path, head, names, notes)
    seen: list[bool] = []
    body = blocks(
        path,
        _noting_escapes(chain([head[layout.start :]], pieces), seen),
        layout.delimiter,
        layout.first_line,
    )
    chunks = parsed_ahead(partial(_parse, path, layout, notes), body)
    return chunks if is_unescaped else _minding_escapes(path, chunks, seen, notes)


def unescaped(pieces: Iterator[bytes], escape_char: str) -> Iterator[bytes]:
    """With each escaped quote doubled, as CSV has it. Arrow's own option would also turn \\N into N."""
    escape, rest = escape_char.encode(), b""
    escaped = re.compile(b'%b([%b"])' % (re.escape(escape), re.escape(escape)))
    for piece in pieces:
        whole = (data := rest + piece).rstrip(escape)
        rest = data[len(whole) :]
        yield whole if escape == b'"' else escaped.sub(lambda own: b'""' if own[1] == b'"' else escape, whole)
    yield rest


def _noting_escapes(pieces: Iterator[bytes], seen: list[bool]) -> Iterator[bytes]:
    for piece in pieces:
        seen += [True] * (not seen and b"\\" in piece and b'\\"' in piece)
        yield piece


def _minding_escapes(path: Path, chunks: Iterator[Chunk], seen: list[bool], notes: Notes) -> Iterator[Chunk]:
    """Spark writes a quote within quotes as \\", which breaks a row or garbles a value."""
    try:
        for chunk in chunks:
            if seen and any(holds(own, b"\\") for own in chunk.columns.values()):
                notes.setdefault(
                    "escapes", f"In {name_of(path)}, backslashes were read as text. " + _IF_ESCAPES
                )
            yield chunk
    except InputError as error:
        raise InputError(message_of(error) + " " + _IF_ESCAPES) if seen else error from None


def _parse(path: Path, layout: Layout, notes: Notes, block: Block) -> Chunk:
    chunk = None
    with suppress(pa.ArrowInvalid):
        chunk = None if layout.header in block.data else _by_arrow(path, layout, block)
    is_short = chunk is None or len(next(iter(chunk.columns.values()))) < block.lines
    if is_short and (line := block.runaway_quote()):
        raise fault_at(path, line, UNCLOSED_QUOTE)
    if is_short and "quotes" not in notes and (line := block.swallowed_rows(layout.width)):
        notes["quotes"] = (
            f"In {name_of(path)}, a quoted value from line {line:,} spans lines that look like rows. "
            "They counted as one. If its quotes are only text, save the file again with a CSV writer."
        )
    return chunk or _row_by_row(path, layout, notes, block)


def _by_arrow(path: Path, layout: Layout, block: Block) -> Chunk | None:
    """None if some row needs a closer look."""
    unnamed = [str(at) for at in range(layout.named, layout.width)]
    wanted = [*{str(at) for at in layout.places.values()}, *unnamed]
    # Arrow drops a byte-order mark at the start of a buffer; after a blank line it stays data.
    data = b"\n" + block.data if block.data.startswith(codecs.BOM_UTF8) else block.data
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(
            use_threads=False, column_names=[*map(str, range(layout.width))], block_size=len(data) + 1
        ),
        csv.ParseOptions(delimiter=layout.delimiter.decode(), newlines_in_values=True),
        csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())),
    )
    found = {
        at: table[at].chunk(0) if table[at].num_chunks == 1 else table[at].combine_chunks() for at in wanted
    }
    columns = {name: found[str(at)] for name, at in layout.places.items()}
    if all(map(_has_blank, columns.values())) and _has_blank_row(columns.values()):
        return None
    if not all(_blanks(found[at]).all() for at in unnamed):
        return None

    def fault(row: int, message: str) -> InputError:
        return fault_at(path, next(islice(block.records(), row, None))[0], message)

    return Chunk(columns, fault)


def _has_blank(column: Any) -> bool:
    """Quick, and never wrongly False."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
    return bool((offsets[1:] == offsets[:-1]).any()) or any(holds(column, space) for space in (b" ", b"\t"))


def _has_blank_row(columns: Any) -> bool:
    return bool(np.all([*map(_blanks, columns)], axis=0).any())


def _blanks(column: Any) -> Any:
    import pyarrow.compute as pc

    return plain_array(pc.binary_length(pc.ascii_trim_whitespace(as_strings(column)))) == 0


def _row_by_row(path: Path, layout: Layout, notes: Notes, block: Block) -> Chunk:
    """Skips blank rows and repeats of the header, and names a row of the wrong width."""
    header = next(split(layout.header, layout.delimiter))[1]
    lines, rows = [], []
    for line, fields in block.records():
        if fields == header or (fields[0].startswith(codecs.BOM_UTF8) and fields[1:] == header[1:]):
            notes.setdefault(
                "header",
                f"{name_of(path)} repeats its header, first on line {line:,}. Those rows were skipped.",
            )
        elif len(fields) != layout.width or any(map(bytes.strip, fields[layout.named :])):
            usual = "the header has" if layout.width == len(header) else "the other rows have"
            problem = f"{usual} {layout.width} fields, and this row {len(fields)}"
            if len(fields) == layout.width:
                problem = "the row has a value past the header's last column"
            remedy = (
                f"Give every row every column, and quote the values that hold {layout.delimiter.decode()!r}."
            )
            raise fault_at(path, line, f"{problem}.\n{remedy}")
        else:
            lines.append(line)
            rows.append([fields[at] for at in layout.places.values()])
    columns = {
        name: pa.array([row[at] for row in rows], pa.binary()) for at, name in enumerate(layout.places)
    }
    return Chunk(columns, lambda row, message: fault_at(path, lines[row], message))
