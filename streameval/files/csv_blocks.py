"""Cuts CSV text into blocks of whole rows, in constant memory, so that each block can be parsed alone."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval.files.source import MAX_LINE_BYTES, error_at

IF_QUOTES_ARE_TEXT = Sentence(" If the file's quotes are only text, pass ", Setting("quotes", "text"), ".")
UNCLOSED_QUOTE = "a quote is never closed.\nClose it, or remove it." + IF_QUOTES_ARE_TEXT
Fields = list[bytes]


class Dialect(NamedTuple):
    """The way in which a CSV file separates its fields."""

    delimiter: bytes
    has_quoting: bool  # Otherwise a quote is a character like any other.

    def rows(self, data: bytes, first_line: int = 0) -> Iterator[tuple[int, Fields]]:
        """Yield each row's line number and fields. This uses the `csv` module, so it is slow."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
        reader = csv.reader(
            io.TextIOWrapper(io.BytesIO(data), "latin-1", newline=""),  # Latin-1 keeps every byte as it is.
            delimiter=self.delimiter.decode(),
            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
        )
        line = first_line
        for fields in reader:
            yield line, [field.encode("latin-1") for field in fields]
            line = first_line + reader.line_num

    def nonblank_rows(self, data: bytes, first_line: int = 0) -> Iterator[tuple[int, Fields]]:
        """Yield the line number and fields of each row that has some value."""
        rows = self.rows(data, first_line)
        return ((line, fields) for line, fields in rows if any(map(bytes.strip, fields)))

    def first_row(self, data: bytes) -> Fields:
        _, fields = next(self.rows(data))
        return fields


class Block(NamedTuple):
    """Consecutive whole rows of a CSV file, as bytes."""

    data: bytes
    dialect: Dialect
    first_line: int
    line_count: int

    def rows(self) -> Iterator[tuple[int, Fields]]:
        """Yield the line number and fields of each row that is not blank, slowly."""
        return self.dialect.nonblank_rows(self.data, self.first_line)

    def unclosed_quote_line(self) -> int | None:
        """Return the line of any quote whose value spans lines and then ends in the middle of a field."""
        for match in _quoted_value_pattern(self.dialect.delimiter).finditer(self.data):
            following = self.data[match.end() : match.end() + 1]
            if following not in self.dialect.delimiter + b"\r\n" and _count_line_ends(match[0]):
                return self.first_line + _count_line_ends(self.data[: match.start()])
        return None

    def rows_within_quotes(self, width: int) -> Iterator[tuple[int, list[Fields]]]:
        """Yield each quoted value that would be several rows of `width` fields if its quotes were only text.

        Its first line and most others must have that width. It comes as its line number and those rows.
        """
        data, delimiter = self.data, self.dialect.delimiter
        line, counted_to = self.first_line, 0
        line_end = b"\n" if b"\n" in data else b"\r"
        for match in _quoted_value_pattern(delimiter).finditer(data):
            if line_end in match[0] and delimiter in match[0]:
                start, end = data.rfind(line_end, 0, match.start()) + 1, data.find(line_end, match.end())
                lines = [text for text in data[start : None if end < 0 else end].splitlines() if text.strip()]
                rows = [text.split(delimiter) for text in lines if text.count(delimiter) == width - 1]
                if 2 * len(rows) > len(lines) and lines[0].count(delimiter) == width - 1:
                    line, counted_to = line + _count_line_ends(data[counted_to:start]), start
                    yield line, rows


def cut_blocks(path: Path, pieces: Iterable[bytes], dialect: Dialect, line: int) -> Iterator[Block]:
    """Cut pieces of text at the last line end that is outside quotes. `line` numbers the first line."""
    rest = b""
    for piece in pieces:
        data = rest + piece
        end = data.rfind(b"\n") + 1
        end = max(end, data.rfind(b"\r", end, -1) + 1)  # A final \r may be the first half of \r\n.
        while (quote := _find_open_quote(data, end, dialect)) is not None:
            end = max(data.rfind(b"\n", 0, quote), data.rfind(b"\r", 0, quote)) + 1
        whole_rows, rest = data[:end], data[end:]
        if whole_rows:
            line_count = _count_line_ends(whole_rows)
            yield Block(whole_rows, dialect, line, line_count)
            line += line_count
        if len(rest) > MAX_LINE_BYTES:
            problem = "the row is longer than 16 MB.\nLook for a quote that is never closed."
            raise error_at(path, line, problem + IF_QUOTES_ARE_TEXT)
    if _find_open_quote(rest, len(rest), dialect) is not None:
        raise error_at(path, line, UNCLOSED_QUOTE)
    if rest:
        yield Block(rest, dialect, line, _count_line_ends(rest) + 1)


def _quoted_value_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    """Return the pattern of a value that a quote opens at a field's start. Group 1 is any closing quote."""
    return re.compile(rb'"(?<![^%b\r\n]")[^"]*+(?:""[^"]*+)*+("?)' % delimiter)


def _find_open_quote(data: bytes, end: int, dialect: Dialect) -> int | None:
    """Return the offset of the quote whose value is still open at `end`, if there is one."""
    if not dialect.has_quoting or (last := data.rfind(b'"', 0, end)) < 0:
        return None
    # A lone quote after ordinary text leaves no value open, which spares most files the scan.
    if last and data[last - 1] not in dialect.delimiter + b'"\r\n':
        return None
    values = _quoted_value_pattern(dialect.delimiter).finditer(data, 0, end)
    return next((match.start() for match in values if not match[1]), None)


def _count_line_ends(data: bytes) -> int:
    # NumPy is quicker than bytes.count, if each part fits the CPU's cache.
    parts = np.array_split(np.frombuffer(data, np.uint8), 1 + len(data) // 2**18)
    count = sum(int(np.count_nonzero(part == ord("\n"))) for part in parts)
    return count + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
