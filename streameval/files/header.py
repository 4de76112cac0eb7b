"""Finds the header of delimited text: the first row that names every column asked for."""

import codecs
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from streameval._sentences import Sentence, Setting
from streameval._text import show_all
from streameval.core.columns import closest
from streameval.errors import InputError
from streameval.files.cells import decoded, folded
from streameval.files.chunks import Notes, find_columns
from streameval.files.lookalikes import is_number, looks_like_a_row
from streameval.files.reading import Reading
from streameval.files.records import split
from streameval.files.source import fault_at, name_of

HEAD_BYTES = 4 << 20
_MOST_TITLE_LINES, _MOST_HEADER_LINES, _SAMPLE_ROWS = 100, 20, 1000
# Spaces come last of all, because they would also find the names in a title.
_DELIMITERS = ((b";", b",", b"\t", b"|"), (b" ",))
_DELIMITERS_WITHOUT_A_HEADER = b"\t", b";", b",", b"|", b" "
_SAMPLE_BYTES = 1 << 18
_IF_HEADER = Sentence("If it is the header, pass ", Setting("header", True), ".")
_IF_NO_HEADER = Sentence(
    " If the file has no header, pass ", Setting("header", False), " and name the columns 1, 2 and so on."
)


class Layout(NamedTuple):
    delimiter: bytes
    has_quoting: bool
    names: list[str]  # Those of all the columns.
    header: bytes | None  # As written, to know its repeats by. None if a row of data could be the same.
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


def find_layout(path: Path, head: bytes, names: Sequence[str], notes: Notes, reading: Reading) -> Layout:
    """Return where the named columns are in a text that begins with `head`, and where its rows begin."""
    has_quoting = reading.quotes != "text"
    if reading.header is False:
        return _layout_by_position(path, head, names, has_quoting)
    text = io.TextIOWrapper(io.BytesIO(head), "latin-1", newline="")
    lines = [line.encode("latin-1") for line in islice(text, _MOST_TITLE_LINES + _MOST_HEADER_LINES)]
    row = _header_row(path, lines, names, has_quoting)
    places = find_columns(path, row.fields, names, if_absent=_IF_NO_HEADER)
    after = row.line + row.lines
    start = sum(map(len, lines[:after]))
    header = b"".join(lines[row.line : after]).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)

    sample = _sample(head[start:], row.delimiter, has_quoting)
    named = len(row.fields)
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else named
    sample = [fields for fields in sample if len(fields) == width]
    has_title = any(line.strip(b" \r\n" + row.delimiter) for line in lines[: row.line])
    if reading.header is None:
        _refuse_row_as_header(path, row, names, has_title)
    if width == named + 1 and _has_row_names(sample, head[start:], row.delimiter):
        notes.setdefault(
            "row names", f"The rows of {name_of(path)} begin with an unnamed column, as R writes them."
        )
        places, named = {name: place + 1 for name, place in places.items()}, width
    elif any(row.fields[width:]) or any(field.strip() for fields in sample for field in fields[named:]):
        width, sample = named, []  # The difference is more than trailing separators, so rows will be refused.
    if has_title:
        if reading.header is None:
            usual = {
                place: {fields[place] for fields in sample if place < width} for place in places.values()
            }
            _refuse_rows_above(path, lines[: row.line], row.delimiter, width, usual)
        notes.setdefault(
            "title", f"The header of {name_of(path)} is line {row.line + 1}. What is above was skipped."
        )
    repeated = None if _could_be_data(row.fields, sample) else header
    return Layout(row.delimiter, has_quoting, row.fields, repeated, start, after + 1, width, named, places)


def _sample(body: bytes, delimiter: bytes, has_quoting: bool) -> list[list[bytes]]:
    """Return the fields of the first rows that are not blank."""
    records = (fields for _, fields in split(body[:_SAMPLE_BYTES], delimiter, has_quoting))
    return list(islice((fields for fields in records if any(map(bytes.strip, fields))), _SAMPLE_ROWS))


def _layout_by_position(path: Path, head: bytes, names: Sequence[str], has_quoting: bool) -> Layout:
    """Return the layout of a text that has no header. Its columns are named 1, 2 and so on."""
    shapes = []
    for delimiter in _DELIMITERS_WITHOUT_A_HEADER:
        widths = Counter(map(len, _sample(head, delimiter, has_quoting)))
        if not widths:
            continue
        width, rows = widths.most_common(1)[0]
        # The delimiter is the one that splits the rows most evenly, and the earliest one wins a tie.
        shapes.append(((width > 1, round(rows / widths.total(), 1)), delimiter, width))
    if not shapes:
        raise InputError(f"{name_of(path)} is empty.\nPass a table that has rows.")
    _, delimiter, width = max(shapes, key=lambda shape: shape[0])
    positions = [str(place + 1) for place in range(width)]
    places = find_columns(path, positions, names, if_absent=" Without a header, the first column is 1.")
    return Layout(delimiter, has_quoting, positions, None, 0, 1, width, width, places)


def _refuse_row_as_header(path: Path, row: _Row, names: Sequence[str], has_title: bool) -> None:
    """Refuse names such as 1 and 2 that were found in what may be a row of data, with no header above it."""
    if not all(name.isdecimal() and int(name) <= len(row.fields) for name in names):
        return
    numbers = [field.strip() for field in row.fields if field.strip().isdecimal()]
    is_counted_from_zero = numbers == [*map(str, range(len(numbers)))]  # As pandas names columns.
    if has_title or not is_counted_from_zero:
        problem = f"the names {show_all(names)} are here, but this may be a row of data.\n"
        raise fault_at(path, row.line + 1, problem + _IF_HEADER + _IF_NO_HEADER)


def _refuse_rows_above(
    path: Path, lines: list[bytes], delimiter: bytes, width: int, usual: dict[int, set[bytes]]
) -> None:
    """Refuse rows of data among the lines above the header, as `sort` leaves them."""
    for number, line in enumerate(lines, 1):
        fields = next(split(line, delimiter, has_quoting=True))[1]
        if len(fields) == width and looks_like_a_row(fields, usual):
            problem = (
                f"this looks like a row of data, but the header is below it, on line {len(lines) + 1}.\n"
            )
            remedy = Sentence(
                "Move the header to the top, or skip all above it with ", Setting("header", True), "."
            )
            raise fault_at(path, number, problem + remedy)


def _could_be_data(header: list[str], sample: list[list[bytes]]) -> bool:
    """Return whether a row that equals the header may be data, as `0,1` is under pandas' default names."""
    names = [name.encode() for name in header]
    if all(map(is_number, names)):
        return True
    values = {field for fields in sample if fields != names for field in fields}
    return all(len(name) == 1 and name in values for name in names)  # Letters can be classes.


def _header_row(path: Path, lines: list[bytes], names: Sequence[str], has_quoting: bool) -> _Row:
    wanted, seen = set(map(folded, names)), []
    for delimiters in _DELIMITERS:
        for line in range(min(len(lines), _MOST_TITLE_LINES)):
            rows = sorted(_readings(lines, line, delimiters, has_quoting), key=lambda row: -len(row.fields))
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


def _readings(
    lines: list[bytes], line: int, delimiters: Sequence[bytes], has_quoting: bool
) -> Iterator[_Row]:
    data = b"".join(lines[line : line + (_MOST_HEADER_LINES if b'"' in lines[line] else 1)])
    for delimiter in delimiters if lines[line].strip() else ():
        fields = next(split(data, delimiter, has_quoting))[1]
        spanned = len((b"".join(b"." + field for field in fields) + b".").splitlines())
        yield _Row(line, delimiter, [decoded(field) for field in fields], spanned)


def _has_row_names(sample: list[list[bytes]], body: bytes, delimiter: bytes) -> bool:
    """Unquoted decimal commas also add a field, so commas need more proof than distinct names."""
    is_distinct = len({fields[0] for fields in sample}) == len(sample)
    has_points = any(b"." in field for fields in sample for field in fields[1:])
    is_plausible = delimiter != b"," or body.lstrip().startswith(b'"') or (has_points and len(sample) > 1)
    return is_distinct and is_plausible and any(fields[-1].strip() for fields in sample)
