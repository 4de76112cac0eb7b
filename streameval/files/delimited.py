"""The named columns of a CSV or TSV file, as bytes, a block at a time."""

import codecs
import re
from collections.abc import Container, Iterator, Sequence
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
from streameval.files.cells import as_strings, bare, decoded, folded, holds, plain_array
from streameval.files.chunks import Chunk, Notes, parsed_ahead
from streameval.files.header import Layout, find_layout
from streameval.files.lookalikes import looks_like_a_row
from streameval.files.reading import Reading
from streameval.files.records import IF_QUOTES_ARE_TEXT, UNCLOSED_QUOTE, Block, blocks, split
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
    reading: Reading,
) -> Iterator[Chunk]:
    layout = find_layout(path, head, names, notes, reading)
    seen: list[bool] = []
    body = blocks(
        path,
        _noting_escapes(chain([head[layout.start :]], pieces), seen),
        layout.delimiter,
        layout.first_line,
        layout.has_quoting,
    )
    chunks = parsed_ahead(partial(_parse, path, layout, notes, reading), body)
    return (
        chunks
        if reading.escape_char or not layout.has_quoting
        else _minding_escapes(path, chunks, seen, notes)
    )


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


def _parse(path: Path, layout: Layout, notes: Notes, reading: Reading, block: Block) -> Chunk:
    wanted = {*map(folded, layout.places)}
    may_have_header = _has_letters(
        "".join(name for name in layout.names if folded(name) in wanted), block.data
    )
    chunk, headers = None, _lines_of_headers(layout, block) if may_have_header else set()
    if not headers and not (may_have_header and layout.header and layout.header in block.data):
        with suppress(pa.ArrowInvalid):
            chunk = _by_arrow(path, layout, block)
    is_short = chunk is None or len(next(iter(chunk.columns.values()))) < block.lines
    may_span_lines = is_short and layout.has_quoting
    if may_span_lines and (line := block.runaway_quote()):
        raise fault_at(path, line, UNCLOSED_QUOTE)
    chunk = chunk or _row_by_row(path, layout, notes, block, headers)
    if may_span_lines and reading.quotes is None:
        _refuse_swallowed_rows(path, layout, block, chunk)
    return chunk


def _refuse_swallowed_rows(path: Path, layout: Layout, block: Block, chunk: Chunk) -> None:
    """Refuse a pair of stray quotes that would turn several rows into one value."""
    usual: dict[int, set[bytes]] = {}
    for line, rows in block.spans_of_lines(layout.width):
        usual = usual or {
            place: {*chunk.columns[name].unique().to_pylist()} for name, place in layout.places.items()
        }
        # Prose hardly ever has the right number of tabs on each line, though it may have that of commas.
        is_tabbed = layout.delimiter == b"\t" and all(row[place] for row in rows for place in usual)
        if is_tabbed or sum(looks_like_a_row(row, usual) for row in rows) > 1:
            problem = "a quoted value spans lines that look like rows, so they would count as one.\n"
            remedy = Sentence("If it is one value, pass ", Setting("quotes", "csv"), ".", IF_QUOTES_ARE_TEXT)
            raise fault_at(path, line, problem + remedy)


def _has_letters(names: str, data: bytes) -> bool:
    """Return whether each letter of the names occurs in either case, which rules out a header quickly."""
    letters = {letter.encode() for letter in set(names) if letter.isascii() and letter.isalpha()}
    return all(letter.lower() in data or letter.upper() in data for letter in letters)


def _lines_of_headers(layout: Layout, block: Block) -> set[int]:
    """Return the numbers of the lines that name all the columns that are read, as joined files have them."""
    names = {folded(name) for name in layout.places}
    longest = max(names, key=len)
    if layout.header is None or len(longest) < 2 or longest.isdecimal():  # Such names may be labels too.
        return set()
    # Splitting the rows is slow, so first rule out a block that lacks one of the names.
    spellings = [bare(name).encode().lower() for name in layout.names if folded(name) in names]
    spellings.sort(key=len, reverse=True)
    text = block.data.lower()
    if not all(_may_have_field(text, name, layout.delimiter) for name in spellings):
        return set()
    return {
        line
        for line, fields in block.records()
        if spellings[0] in b"".join(fields).lower() and names <= {*map(_name, fields)}
    }


def _may_have_field(text: bytes, field: bytes, delimiter: bytes) -> bool:
    """Return whether some bytes stand alone in the text, and are not just a word of a sentence."""
    edges = re.escape(delimiter) + rb'"\r\n\xbf'  # The last ends a byte-order mark.
    # The field comes first in the pattern, and what precedes it is tested afterwards, which is far quicker.
    pattern = rb"%(field)b(?<![^%(edges)b ]%(field)b)(?<![^%(edges)b ] %(field)b) *(?![^%(edges)b])"
    return field in text and bool(re.search(pattern % {b"field": re.escape(field), b"edges": edges}, text))


def _name(field: bytes) -> str:
    return folded(decoded(field.removeprefix(codecs.BOM_UTF8)))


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
        csv.ParseOptions(
            delimiter=layout.delimiter.decode(),
            quote_char='"' if layout.has_quoting else False,
            newlines_in_values=True,
        ),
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

    return Chunk(columns, fault, layout.names)


def _has_blank(column: Any) -> bool:
    """Quick, and never wrongly False."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
    return bool((offsets[1:] == offsets[:-1]).any()) or any(holds(column, space) for space in (b" ", b"\t"))


def _has_blank_row(columns: Any) -> bool:
    return bool(np.all([*map(_blanks, columns)], axis=0).any())


def _blanks(column: Any) -> Any:
    import pyarrow.compute as pc

    return plain_array(pc.binary_length(pc.ascii_trim_whitespace(as_strings(column)))) == 0


def _row_by_row(path: Path, layout: Layout, notes: Notes, block: Block, headers: Container[int]) -> Chunk:
    """Skip blank rows and repeats of the header, and refuse a row of the wrong width.

    `headers` has the numbers of the lines that name all the columns that are read.
    """
    header = layout.header and next(split(layout.header, layout.delimiter, layout.has_quoting))[1]
    lines, rows = [], []
    for line, fields in block.records():
        is_header = fields == header or (
            header and fields[0].startswith(codecs.BOM_UTF8) and fields[1:] == header[1:]
        )
        if not is_header and line in headers:
            if not all(
                place < len(fields) and _name(fields[place]) == folded(name)
                for name, place in layout.places.items()
            ):
                problem = "this is another header, whose columns are in another order"
                raise fault_at(path, line, f"{problem}.\nPass the files one by one, and do not join them.")
            is_header = True
        if is_header:
            notes.setdefault(
                "header",
                f"{name_of(path)} repeats its header, first on line {line:,}. Those rows were skipped.",
            )
        elif len(fields) != layout.width or any(map(bytes.strip, fields[layout.named :])):
            usual = (
                "the header has"
                if layout.width == len(layout.names) and layout.start
                else "the other rows have"
            )
            problem = f"{usual} {layout.width} fields, and this row {len(fields)}"
            if len(fields) == layout.width:
                problem = "the row has a value past the header's last column"
            remedy = (
                f"Give every row every column, and quote the values that hold {layout.delimiter.decode()!r}."
            )
            if layout.has_quoting and b'"' in block.data:
                remedy += IF_QUOTES_ARE_TEXT
            raise fault_at(path, line, f"{problem}.\n" + remedy)
        else:
            lines.append(line)
            rows.append([fields[at] for at in layout.places.values()])
    columns = {
        name: pa.array([row[at] for row in rows], pa.binary()) for at, name in enumerate(layout.places)
    }
    return Chunk(columns, lambda row, message: fault_at(path, lines[row], message), layout.names)
