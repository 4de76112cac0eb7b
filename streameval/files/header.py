"""Finds the header of delimited text: the first row that names every column asked for."""

import codecs
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from streameval.core.columns import closest
from streameval.errors import InputError
from streameval.files.cells import decoded, folded
from streameval.files.chunks import Notes, find_columns
from streameval.files.records import split
from streameval.files.source import name_of

HEAD_BYTES = 4 << 20
_MOST_TITLE_LINES, _MOST_HEADER_LINES, _SAMPLE_ROWS = 100, 20, 1000
# Spaces come last of all, because they would also find the names in a title.
_DELIMITERS = ((b";", b",", b"\t", b"|"), (b" ",))


class Layout(NamedTuple):
    delimiter: bytes
    header: bytes  # As written, without its line end.
    start: int  # The first byte after the header,
    first_line: int  # and the number of its line.
    width: int  # The fields in a row.
    named: int  # Those past this many must be empty.
    places: dict[str, int]


class _Row(NamedTuple):
    line: int
    delimiter: bytes
    fields: list[str]
    lines: int


def find_layout(path: Path, head: bytes, names: Sequence[str], notes: Notes) -> Layout:
    text = io.TextIOWrapper(io.BytesIO(head), "latin-1", newline="")
    lines = [line.encode("latin-1") for line in islice(text, _MOST_TITLE_LINES + _MOST_HEADER_LINES)]
    row = _header_row(path, lines, names)
    places = find_columns(path, row.fields, names)
    if any(line.strip(b" \r\n" + row.delimiter) for line in lines[: row.line]):
        notes.setdefault(
            "title", f"The header of {name_of(path)} is line {row.line + 1}. What is above was skipped."
        )
    after = row.line + row.lines
    start = sum(map(len, lines[:after]))
    header = b"".join(lines[row.line : after]).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)

    records = (fields for _, fields in split(head[start : start + (1 << 18)], row.delimiter))
    sample = list(islice((fields for fields in records if any(map(bytes.strip, fields))), _SAMPLE_ROWS))
    named = len(row.fields)
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else named
    sample = [fields for fields in sample if len(fields) == width]
    if width == named + 1 and _has_row_names(sample, head[start:], row.delimiter):
        notes.setdefault(
            "row names", f"The rows of {name_of(path)} begin with an unnamed column, as R writes them."
        )
        places, named = {name: place + 1 for name, place in places.items()}, width
    elif any(row.fields[width:]) or any(field.strip() for fields in sample for field in fields[named:]):
        width = named  # The difference is more than trailing separators, so those rows will be refused.
    return Layout(row.delimiter, header, start, after + 1, width, named, places)


def _header_row(path: Path, lines: list[bytes], names: Sequence[str]) -> _Row:
    wanted, seen = set(map(folded, names)), []
    for delimiters in _DELIMITERS:
        for line in range(min(len(lines), _MOST_TITLE_LINES)):
            rows = sorted(_readings(lines, line, delimiters), key=lambda row: -len(row.fields))
            for row in rows:
                if wanted <= set(map(folded, row.fields)):
                    return row
            seen += rows[:1]
    for row in (
        own for own in seen if own.fields[0].startswith("#") and own.fields[0].strip("# ")
    ):  # As numpy.savetxt writes it.
        if wanted <= set(map(folded, fields := [row.fields[0].lstrip("# "), *row.fields[1:]])):
            return row._replace(fields=fields)
    if not seen:
        raise InputError(f"{name_of(path)} is empty.\nPass a table with a row of column names.")
    # The likeliest header, for the error that follows to list.
    seen = [row for row in seen if row.delimiter != b" " or row.line == seen[0].line]
    usual = Counter(len(row.fields) for row in seen).most_common(1)[0][0]

    def likeness(row: _Row) -> tuple[int, bool]:
        matches = (
            2 * (folded(name) in map(folded, row.fields)) or bool(closest(name, row.fields))
            for name in names[:3]
        )
        return sum(matches), len(row.fields) >= usual - 1 and len(row.fields) > 1

    return max(seen[:20], key=likeness)


def _readings(lines: list[bytes], line: int, delimiters: Sequence[bytes]) -> Iterator[_Row]:
    data = b"".join(lines[line : line + (_MOST_HEADER_LINES if b'"' in lines[line] else 1)])
    for delimiter in delimiters if lines[line].strip() else ():
        fields = next(split(data, delimiter))[1]
        spanned = len((b"".join(b"." + field for field in fields) + b".").splitlines())
        yield _Row(line, delimiter, [decoded(field) for field in fields], spanned)


def _has_row_names(sample: list[list[bytes]], body: bytes, delimiter: bytes) -> bool:
    """Unquoted decimal commas also add a field, so commas need more proof than distinct names."""
    is_distinct = len({fields[0] for fields in sample}) == len(sample)
    has_points = any(b"." in field for fields in sample for field in fields[1:])
    is_plausible = delimiter != b"," or body.lstrip().startswith(b'"') or (has_points and len(sample) > 1)
    return is_distinct and is_plausible and any(fields[-1].strip() for fields in sample)
