"""Reads the wanted columns of a CSV or TSV file as bytes, a block at a time.

Arrow parses an ordinary block. A block that may hold a blank row, a row of the wrong width or another header
is parsed row by row, which is slower but can skip the row or name its line.
"""

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streameval._sentences import Sentence, Setting
from streameval._types import Mask
from streameval.errors import InputError, message_of
from streameval.files.cells import as_strings, contains_byte, decode_text, fold_text, strip_field, to_numpy
from streameval.files.chunks import Chunk, Notes, parse_ahead
from streameval.files.csv_blocks import IF_QUOTES_ARE_TEXT, UNCLOSED_QUOTE, Block, Fields, cut_blocks
from streameval.files.csv_header import Layout, find_layout, looks_like_a_row
from streameval.files.options import ReadOptions
from streameval.files.source import display_name, error_at

_IF_ESCAPES = Sentence(
    'If \\" is a quote within quotes, as Spark writes it, pass ', Setting("escape_char", "\\"), "."
)


def read_csv(
    path: Path, head: bytes, pieces: Iterator[bytes], names: Sequence[str], notes: Notes, options: ReadOptions
) -> Iterator[Chunk]:
    """Yield the named columns of a text that begins with `head` and goes on with `pieces`."""
    layout = find_layout(path, head, names, notes, options)
    # Spark writes a quote within quotes as \", which breaks a row or garbles a value unless it is declared.
    may_have_escapes = layout.dialect.has_quoting and not options.escape_char
    has_escapes = False

    def body() -> Iterator[bytes]:
        nonlocal has_escapes
        for piece in chain([head[layout.start :]], pieces):
            if may_have_escapes and not has_escapes:
                has_escapes = b"\\" in piece and b'\\"' in piece  # One byte is far quicker to rule out.
            yield piece

    blocks = cut_blocks(path, body(), layout.dialect, layout.first_line)
    try:
        for chunk in parse_ahead(_BlockParser(path, layout, notes, options).parse, blocks):
            if has_escapes and any(contains_byte(column, b"\\") for column in chunk.columns.values()):
                note = f"In {display_name(path)}, backslashes were read as text. "
                notes.setdefault("escapes", note + _IF_ESCAPES)
            yield chunk
    except InputError as error:
        if has_escapes:
            raise InputError(message_of(error) + " " + _IF_ESCAPES) from None
        raise


def unescape_quotes(pieces: Iterator[bytes], escape_char: str) -> Iterator[bytes]:
    """Double each escaped quote, as standard CSV has it. Arrow's option for this would turn \\N into N."""
    escape, rest = escape_char.encode(), b""
    escaped = re.compile(b'%b([%b"])' % (re.escape(escape), re.escape(escape)))
    for piece in pieces:
        data = rest + piece
        whole = data.rstrip(escape)  # What a final escape applies to is in the next piece.
        rest = data[len(whole) :]
        if escape != b'"':
            whole = escaped.sub(lambda match: b'""' if match[1] == b'"' else escape, whole)
        yield whole
    yield rest


class _BlockParser:
    """The parser of one CSV file's blocks."""

    def __init__(self, path: Path, layout: Layout, notes: Notes, options: ReadOptions) -> None:
        self._path, self._layout, self._notes, self._options = path, layout, notes, options
        self._headers = _HeaderFinder(path, layout)

    def parse(self, block: Block) -> Chunk:
        """Parse a block with Arrow if that is possible, and otherwise row by row."""
        may_have_header = self._headers.may_be_in(block.data)
        chunk = None if may_have_header else self._parse_with_arrow(block)
        may_span_lines = block.dialect.has_quoting and (chunk is None or chunk.row_count < block.line_count)
        if may_span_lines and (line := block.unclosed_quote_line()):
            raise error_at(self._path, line, UNCLOSED_QUOTE)
        if chunk is None:
            chunk = self._parse_row_by_row(block)
        if may_span_lines and self._options.quotes is None:
            self._refuse_swallowed_rows(block, chunk)
        return chunk

    def _parse_with_arrow(self, block: Block) -> Chunk | None:
        """Parse a block quickly, or return None if some row needs a closer look."""
        layout = self._layout
        unnamed = [str(index) for index in range(layout.named_width, layout.width)]
        wanted = [*{str(index) for index in layout.indexes.values()}, *unnamed]
        # Arrow drops a byte-order mark at the start of a buffer; after a blank line it stays data.
        data = b"\n" + block.data if block.data.startswith(codecs.BOM_UTF8) else block.data
        column_names = [*map(str, range(layout.width))]
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(use_threads=False, column_names=column_names, block_size=len(data) + 1),
                csv.ParseOptions(
                    delimiter=layout.dialect.delimiter.decode(),
                    quote_char='"' if layout.dialect.has_quoting else False,
                    newlines_in_values=True,
                ),
                csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())),
            )
        except pa.ArrowInvalid:
            return None
        columns = {name: _as_one_array(table[str(index)]) for name, index in layout.indexes.items()}
        has_unnamed_value = not all(_are_blank(_as_one_array(table[index])).all() for index in unnamed)
        if has_unnamed_value or _has_blank_row(columns.values()):
            return None

        def error_at_row(row: int, message: str) -> InputError:
            line, _ = next(islice(block.rows(), row, None))
            return error_at(self._path, line, message)

        return Chunk(columns, error_at_row, layout.names)

    def _parse_row_by_row(self, block: Block) -> Chunk:
        """Parse a block slowly. Skip blank rows and repeats of the header, and refuse a wrong width."""
        path, layout = self._path, self._layout
        lines, rows = [], []
        for line, fields in block.rows():
            if self._headers.is_header(line, fields):
                note = f"{display_name(path)} repeats its header, first on line {line:,}."
                self._notes.setdefault("header", f"{note} Those rows were skipped.")
            elif len(fields) != layout.width or any(map(bytes.strip, fields[layout.named_width :])):
                raise self._width_error(block, line, len(fields))
            else:
                lines.append(line)
                rows.append([fields[index] for index in layout.indexes.values()])
        columns = {
            name: pa.array([row[position] for row in rows], pa.binary())
            for position, name in enumerate(layout.indexes)
        }
        return Chunk(columns, lambda row, message: error_at(path, lines[row], message), layout.names)

    def _width_error(self, block: Block, line: int, width: int) -> InputError:
        """Return the error for a row whose `width` fields do not fit the file's columns."""
        layout = self._layout
        if width == layout.width:
            problem = "the row has a value past the header's last column"
        elif layout.start and layout.width == len(layout.names):
            problem = f"the header has {layout.width} fields, and this row {width}"
        else:
            problem = f"the other rows have {layout.width} fields, and this row {width}"
        delimiter = layout.dialect.delimiter.decode()
        remedy = f"Give every row every column, and quote the values that hold {delimiter!r}."
        if layout.dialect.has_quoting and b'"' in block.data:
            remedy += IF_QUOTES_ARE_TEXT
        return error_at(self._path, line, f"{problem}.\n" + remedy)

    def _refuse_swallowed_rows(self, block: Block, chunk: Chunk) -> None:
        """Refuse a pair of stray quotes that would turn several rows into one value."""
        layout = self._layout
        usual: dict[int, set[bytes]] = {}  # Each wanted column's values, gathered only if they are needed.
        for line, rows in block.rows_within_quotes(layout.width):
            usual = usual or {
                index: {*chunk.columns[name].unique().to_pylist()} for name, index in layout.indexes.items()
            }
            # Prose hardly ever has the right number of tabs on each line, though it may have that of commas.
            is_tabbed = layout.dialect.delimiter == b"\t" and all(row[i] for row in rows for i in usual)
            if is_tabbed or sum(looks_like_a_row(row, usual) for row in rows) > 1:
                problem = "a quoted value spans lines that look like rows, so they would count as one.\n"
                remedy = Sentence("If it is one value, pass ", Setting("quotes", "csv"), ".")
                raise error_at(self._path, line, problem + remedy + IF_QUOTES_ARE_TEXT)


class _HeaderFinder:
    """A finder of the headers that lie among the rows when files have been concatenated.

    A row is a header if it equals the first header, or if it has the names of all the wanted columns.
    """

    def __init__(self, path: Path, layout: Layout) -> None:
        self._path, self._layout = path, layout
        self._fields = layout.dialect.first_row(layout.header) if layout.header else None
        self._names = {fold_text(name) for name in layout.indexes}
        as_written = [strip_field(name) for name in layout.names if fold_text(name) in self._names]
        self._letters = {letter.encode() for letter in re.findall("[A-Za-z]", "".join(as_written))}
        # The names to search for, longest first. Single letters and numbers may be data, so they give none.
        self._keywords: list[bytes] = []
        longest = max(self._names, key=len)
        if layout.header and len(longest) > 1 and not longest.isdecimal():
            self._keywords = sorted((name.encode().lower() for name in as_written), key=len, reverse=True)

    def may_be_in(self, data: bytes) -> bool:
        """Return whether a block may hold a header. Every block is tested, so the rows are not split."""
        header = self._layout.header
        # Single bytes are the quickest to search for, and a block of numbers fails on the first.
        if not header or not all(char.lower() in data or char.upper() in data for char in self._letters):
            return False
        if header in data:
            return True
        if not self._keywords:
            return False
        text = data.lower()
        return all(_has_field(text, keyword, self._layout.dialect.delimiter) for keyword in self._keywords)

    def is_header(self, line: int, fields: Fields) -> bool:
        """Return whether a row is a header, and refuse one that has the wanted columns in another order."""
        if self._fields is None:
            return False
        has_bom = fields[0].startswith(codecs.BOM_UTF8)
        if fields == self._fields or (has_bom and fields[1:] == self._fields[1:]):
            return True
        if not self._keywords or self._keywords[0] not in b"".join(fields).lower():
            return False
        names = [fold_text(decode_text(field.removeprefix(codecs.BOM_UTF8))) for field in fields]
        if not self._names.issubset(names):
            return False
        for name, index in self._layout.indexes.items():
            if index >= len(names) or names[index] != fold_text(name):
                problem = "this is another header, whose columns are in another order.\n"
                raise error_at(self._path, line, problem + "Pass the files one by one, and do not join them.")
        return True


def _has_field(text: bytes, field: bytes, delimiter: bytes) -> bool:
    """Return whether some bytes stand alone in CSV text, and are not just a word of a sentence."""
    edges = re.escape(delimiter) + rb'"\r\n\xbf'  # The last ends a byte-order mark.
    # The field comes first in the pattern, and what precedes it is tested afterwards, which is far quicker.
    pattern = rb"%(field)b(?<![^%(edges)b ]%(field)b)(?<![^%(edges)b ] %(field)b) *(?![^%(edges)b])"
    return field in text and bool(re.search(pattern % {b"field": re.escape(field), b"edges": edges}, text))


def _as_one_array(column: pa.ChunkedArray) -> pa.Array:
    """Join a column's chunks, without the copy that `combine_chunks` makes of a single one."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _has_blank_row(columns: Collection[pa.Array]) -> bool:
    """Return whether some row is empty, or only white space, in all of these columns."""
    return all(map(_may_have_blank, columns)) and bool(np.all([*map(_are_blank, columns)], axis=0).any())


def _may_have_blank(column: pa.Array) -> bool:
    """Return quickly whether a column of bytes has an empty value, or a space or tab anywhere."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
    has_empty = bool((offsets[1:] == offsets[:-1]).any())
    return has_empty or contains_byte(column, b" ") or contains_byte(column, b"\t")


def _are_blank(column: pa.Array) -> Mask:
    import pyarrow.compute as pc

    return np.equal(to_numpy(pc.binary_length(pc.ascii_trim_whitespace(as_strings(column)))), 0)
