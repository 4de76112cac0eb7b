"""Cuts delimited text into blocks of whole records, in constant memory."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streameval._sentences import Sentence, Setting
from streameval.files.source import LONGEST_LINE, fault_at

IF_QUOTES_ARE_TEXT = Sentence(" If the file's quotes are only text, pass ", Setting("quotes", "text"), ".")
UNCLOSED_QUOTE = "a quote is never closed.\nClose it, or remove it." + IF_QUOTES_ARE_TEXT


class Block(NamedTuple):
    data: bytes
    delimiter: bytes
    first_line: int
    lines: int
    has_quoting: bool  # Otherwise a quote is a character like any other.

    def runaway_quote(self) -> int | None:
        """The line of a quote that swallowed later rows: its value spans lines, and ends in mid-field."""
        for match in _quoted(self.delimiter).finditer(self.data):
            following = self.data[match.end() : match.end() + 1]
            if following not in self.delimiter + b"\r\n" and _line_ends(match[0]):
                return self.first_line + _line_ends(self.data[: match.start()])
        return None

    def spans_of_lines(self, width: int) -> Iterator[tuple[int, list[list[bytes]]]]:
        """Yield each quoted value whose first line and most others have `width` fields, if quotes are text.

        Each comes as the number of its first line, and the fields of the lines that have that width.
        """
        data, counted_to, line = self.data, 0, self.first_line
        line_end = b"\n" if b"\n" in data else b"\r"
        for match in _quoted(self.delimiter).finditer(data):
            if line_end in match[0] and self.delimiter in match[0]:
                start, end = data.rfind(line_end, 0, match.start()) + 1, data.find(line_end, match.end())
                lines = [text for text in data[start : None if end < 0 else end].splitlines() if text.strip()]
                rows = [
                    text.split(self.delimiter) for text in lines if text.count(self.delimiter) == width - 1
                ]
                if 2 * len(rows) > len(lines) and lines[0].count(self.delimiter) == width - 1:
                    line, counted_to = line + _line_ends(data[counted_to:start]), start
                    yield line, rows

    def records(self) -> Iterator[tuple[int, list[bytes]]]:
        """The line number and fields of each record that is not blank. It is slow."""
        for line, fields in split(self.data, self.delimiter, self.has_quoting):
            if any(field.strip() for field in fields):
                yield self.first_line + line, fields


def split(data: bytes, delimiter: bytes, has_quoting: bool) -> Iterator[tuple[int, list[bytes]]]:
    """Each record's fields, after the number of lines before it."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
    # Latin-1 keeps every byte as it is.
    reader = csv.reader(
        io.TextIOWrapper(io.BytesIO(data), "latin-1", newline=""),
        delimiter=delimiter.decode(),
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
    )
    line = 0
    for fields in reader:
        yield line, [field.encode("latin-1") for field in fields]
        line = reader.line_num


def blocks(
    path: Path, pieces: Iterable[bytes], delimiter: bytes, line: int, has_quoting: bool
) -> Iterator[Block]:
    rest = b""
    for piece in pieces:
        data = rest + piece
        # A final \r may be the first half of \r\n.
        end = data.rfind(b"\n") + 1
        end = max(end, data.rfind(b"\r", end, -1) + 1)
        while has_quoting and (quote := _open_quote(data, end, delimiter)) is not None:
            end = max(data.rfind(b"\n", 0, quote), data.rfind(b"\r", 0, quote)) + 1
        if end:
            whole = data[:end]
            yield Block(whole, delimiter, line, lines := _line_ends(whole), has_quoting)
            line += lines
        rest = data[end:]
        if len(rest) > LONGEST_LINE:
            problem = "the row is longer than 16 MB.\nLook for a quote that is never closed."
            raise fault_at(path, line, problem + IF_QUOTES_ARE_TEXT)
    if has_quoting and _open_quote(rest, len(rest), delimiter) is not None:
        raise fault_at(path, line, UNCLOSED_QUOTE)
    if rest:
        yield Block(rest, delimiter, line, _line_ends(rest) + 1, has_quoting)


def _quoted(delimiter: bytes) -> re.Pattern[bytes]:
    """A quote opens a value only at the start of a field. Group 1 is empty if the value never closes."""
    return re.compile(rb'"(?<![^%b\r\n]")[^"]*+(?:""[^"]*+)*+("?)' % delimiter)


def _open_quote(data: bytes, end: int, delimiter: bytes) -> int | None:
    """Where the quoted value that is still open at `end` began."""
    last = data.rfind(b'"', 0, end)
    if last < 0:
        return None
    # A lone quote after ordinary text leaves no value open, which spares most files the scan.
    if last and data[last - 1] not in delimiter + b'"\r\n':
        return None
    return next((match.start() for match in _quoted(delimiter).finditer(data, 0, end) if not match[1]), None)


def _line_ends(data: bytes) -> int:
    count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    return count + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
