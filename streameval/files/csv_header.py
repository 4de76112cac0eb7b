"""Finds the delimiter and the header of a CSV file. The header is the first row with every wanted name."""

import codecs
import io
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from streameval._sentences import Sentence, Setting
from streameval._text import show_all
from streameval.core.columns import did_you_mean
from streameval.errors import InputError
from streameval.files.cells import decode_text, fold_text
from streameval.files.chunks import Notes, find_columns
from streameval.files.csv_blocks import Dialect, Fields
from streameval.files.numbers import parse_number
from streameval.files.options import ReadOptions
from streameval.files.source import display_name, error_at

HEAD_BYTES = 4 << 20  # The header must be within this many bytes of the start.
_MAX_TITLE_LINES, _MAX_HEADER_LINES = 100, 20
_SAMPLE_ROWS, _SAMPLE_BYTES = 1000, 1 << 18
# Spaces are tried only after the others have failed on every line, since they would find names in a title.
_DELIMITER_ROUNDS = ((b";", b",", b"\t", b"|"), (b" ",))
_DELIMITERS_WITHOUT_A_HEADER = b"\t", b";", b",", b"|", b" "
_IF_HEADER = Sentence("If it is the header, pass ", Setting("header", True), ".")
_MOVE_HEADER = Sentence(
    "Move the header to the top, or skip all above it with ", Setting("header", True), "."
)
_IF_NO_HEADER = Sentence(
    " If the file has no header, pass ", Setting("header", False), " and name the columns 1, 2 and so on."
)


class Layout(NamedTuple):
    """Where the rows of a CSV file begin, and which of their fields are wanted."""

    dialect: Dialect
    names: list[str]  # The names of all the columns.
    header: bytes | None  # The header as written, to find its repeats. None if a data row could equal it.
    start: int  # The offset of the first byte after the header.
    first_line: int  # The number of the first line after the header.
    width: int  # The number of fields in a row.
    named_width: int  # Fields past this many come from trailing separators, and must be empty.
    indexes: dict[str, int]  # The index of each wanted column's field.


class _Candidate(NamedTuple):
    """A row that may be the header, as one dialect splits it."""

    line: int  # Counted from 0.
    line_count: int  # A quoted name may span lines.
    dialect: Dialect
    fields: list[str]


def find_layout(path: Path, head: bytes, names: Sequence[str], notes: Notes, options: ReadOptions) -> Layout:
    """Return the layout of a text that begins with `head` and has the columns `names`."""
    has_quoting = options.quotes != "text"
    if options.header is False:
        return _layout_without_header(path, head, names, has_quoting)
    text = io.TextIOWrapper(io.BytesIO(head), "latin-1", newline="")
    lines = [line.encode("latin-1") for line in islice(text, _MAX_TITLE_LINES + _MAX_HEADER_LINES)]
    header = _find_header(path, lines, names, has_quoting)
    indexes = find_columns(path, header.fields, names, if_absent=_IF_NO_HEADER)
    dialect, lines_above = header.dialect, lines[: header.line]
    header_end = header.line + header.line_count
    start = sum(map(len, lines[:header_end]))
    has_title = any(line.strip(b" \r\n" + dialect.delimiter) for line in lines_above)
    if options.header is None:
        _refuse_row_as_header(path, header, names, has_title)

    sample = _sample_rows(head[start:], dialect)
    named_width = len(header.fields)
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else named_width
    sample = [fields for fields in sample if len(fields) == width]
    if width == named_width + 1 and _has_row_names(sample, head[start:], dialect.delimiter):
        notes.setdefault(
            "row names", f"The rows of {display_name(path)} begin with an unnamed column, as R writes them."
        )
        indexes, named_width = {name: index + 1 for name, index in indexes.items()}, width
    elif any(header.fields[width:]) or any(field.strip() for row in sample for field in row[named_width:]):
        # The widths differ by more than trailing separators, so the reader will refuse those rows.
        width, sample = named_width, []
    if has_title:
        if options.header is None:
            usual = {index: {row[index] for row in sample if index < width} for index in indexes.values()}
            _refuse_rows_above(path, lines_above, dialect.delimiter, width, usual)
        note = f"The header of {display_name(path)} is line {header.line + 1}. What is above was skipped."
        notes.setdefault("title", note)
    as_written = b"".join(lines[header.line : header_end]).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
    return Layout(
        dialect=dialect,
        names=header.fields,
        header=None if _could_be_data(header.fields, sample) else as_written,
        start=start,
        first_line=header_end + 1,
        width=width,
        named_width=named_width,
        indexes=indexes,
    )


def _sample_rows(body: bytes, dialect: Dialect) -> list[Fields]:
    return [fields for _, fields in islice(dialect.nonblank_rows(body[:_SAMPLE_BYTES]), _SAMPLE_ROWS)]


def _layout_without_header(path: Path, head: bytes, names: Sequence[str], has_quoting: bool) -> Layout:
    """Return the layout of a text whose columns are named by position: 1, 2 and so on."""
    widths, evenness = {}, {}
    for dialect in (Dialect(delimiter, has_quoting) for delimiter in _DELIMITERS_WITHOUT_A_HEADER):
        if counts := Counter(map(len, _sample_rows(head, dialect))):
            widths[dialect], rows = counts.most_common(1)[0]
            evenness[dialect] = widths[dialect] > 1, round(rows / counts.total(), 1)
    if not evenness:
        raise InputError(f"{display_name(path)} is empty.\nPass a table that has rows.")
    # The delimiter is the one that splits the rows most evenly, and the earliest one wins a tie.
    dialect = max(evenness, key=evenness.__getitem__)
    width = widths[dialect]
    columns = [str(index + 1) for index in range(width)]
    indexes = find_columns(path, columns, names, if_absent=" Without a header, the first column is 1.")
    return Layout(
        dialect, columns, header=None, start=0, first_line=1, width=width, named_width=width, indexes=indexes
    )


def _find_header(path: Path, lines: list[bytes], names: Sequence[str], has_quoting: bool) -> _Candidate:
    """Return the first row that has all the names, or else the likeliest header, for an error to list."""
    wanted = set(map(fold_text, names))
    rejected: list[_Candidate] = []
    for delimiters in _DELIMITER_ROUNDS:
        dialects = [Dialect(delimiter, has_quoting) for delimiter in delimiters]
        for line in range(min(len(lines), _MAX_TITLE_LINES)):
            widest_first = sorted(_candidates(lines, line, dialects), key=lambda row: -len(row.fields))
            for row in widest_first:
                if wanted <= set(map(fold_text, row.fields)):
                    return row
            rejected += widest_first[:1]
    for row in rejected:  # numpy.savetxt writes the header as a comment.
        first, *others = row.fields
        if first.startswith("#") and first.strip("# "):
            fields = [first.lstrip("# "), *others]
            if wanted <= set(map(fold_text, fields)):
                return row._replace(fields=fields)
    if not rejected:
        raise InputError(f"{display_name(path)} is empty.\nPass a table with a row of column names.")
    # No row has all the names. Choose the one with the most names like them, and then with the usual width.
    rejected = [row for row in rejected if row.dialect.delimiter != b" " or row.line == rejected[0].line]
    usual_width = Counter(len(row.fields) for row in rejected).most_common(1)[0][0]

    def likeness(row: _Candidate) -> tuple[int, bool]:
        """Rank a row as a header: by its likeness to the wanted names, and then by being wide enough."""
        points = 0
        for name in names[:3]:
            if fold_text(name) in map(fold_text, row.fields):
                points += 2
            elif did_you_mean(name, row.fields):
                points += 1
        return points, len(row.fields) >= max(usual_width - 1, 2)

    return max(rejected[:20], key=likeness)


def _candidates(lines: list[bytes], line: int, dialects: Sequence[Dialect]) -> Iterator[_Candidate]:
    """Yield the row that begins on a line as each dialect splits it, or nothing if the line is blank."""
    if not lines[line].strip():
        return
    data = b"".join(lines[line : line + _MAX_HEADER_LINES]) if b'"' in lines[line] else lines[line]
    for dialect in dialects:
        fields = dialect.first_row(data)
        # The dots keep line ends at the edges of fields apart, so that each one is counted.
        line_count = len((b"." + b".".join(fields) + b".").splitlines())
        yield _Candidate(line, line_count, dialect, [decode_text(field) for field in fields])


def _has_row_names(sample: list[Fields], body: bytes, delimiter: bytes) -> bool:
    """Return whether rows that have one field more than the header begin with R's row names."""
    are_distinct = len({fields[0] for fields in sample}) == len(sample)
    has_points = any(b"." in field for fields in sample for field in fields[1:])
    # Unquoted decimal commas also add a field, so commas need more proof than distinct names.
    is_plausible = delimiter != b"," or body.lstrip().startswith(b'"') or (has_points and len(sample) > 1)
    return are_distinct and is_plausible and any(fields[-1].strip() for fields in sample)


def _could_be_data(header: list[str], sample: list[Fields]) -> bool:
    """Return whether a row that equals the header may be data, as `0,1` is under pandas' default names."""
    names = [name.encode() for name in header]
    if all(map(_is_number, names)):
        return True
    values = {field for fields in sample if fields != names for field in fields}
    return all(len(name) == 1 and name in values for name in names)  # Letters can be classes.


def _refuse_row_as_header(path: Path, header: _Candidate, names: Sequence[str], has_title: bool) -> None:
    """Refuse names such as 1 and 2 that were found in what may be a row of data, with no header above it."""
    if not all(name.isdecimal() and int(name) <= len(header.fields) for name in names):
        return
    numbers = [field.strip() for field in header.fields if field.strip().isdecimal()]
    is_counted_from_zero = numbers == [*map(str, range(len(numbers)))]  # As pandas names columns.
    if has_title or not is_counted_from_zero:
        problem = f"the names {show_all(names)} are here, but this may be a row of data.\n"
        raise error_at(path, header.line + 1, problem + _IF_HEADER + _IF_NO_HEADER)


def _refuse_rows_above(
    path: Path, lines: list[bytes], delimiter: bytes, width: int, usual: dict[int, set[bytes]]
) -> None:
    """Refuse rows of data among the lines above the header, as `sort` leaves them."""
    for number, line in enumerate(lines, 1):
        fields = Dialect(delimiter, has_quoting=True).first_row(line)
        if len(fields) == width and looks_like_a_row(fields, usual):
            problem = f"this looks like a row of data, but the header is below it, on line {len(lines) + 1}"
            raise error_at(path, number, f"{problem}.\n" + _MOVE_HEADER)


def looks_like_a_row(fields: Fields, usual: Mapping[int, Collection[bytes]]) -> bool:
    """Return whether a line's fields hold what the table's other rows hold in the wanted columns.

    `usual` maps the index of each such column to the other rows' values. A field fits if it is one of
    those values and not empty, or if it is a number and the column has a number or no values yet. Ids and
    times differ in every row, so two fitting fields are enough, or one if only one column is read.

    >>> usual = {0: {b"cat", b"dog"}, 1: {b"0.5"}}
    >>> looks_like_a_row([b"cat", b"0.9"], usual), looks_like_a_row([b"Run", b"3"], usual)
    (True, False)
    """
    fitting = 0
    for index, values in usual.items():
        field = fields[index]
        is_usual = field and field in values
        if is_usual or (_is_number(field) and (not values or any(map(_is_number, values)))):
            fitting += 1
    return fitting >= min(2, len(usual))


def _is_number(field: bytes) -> bool:
    return isinstance(parse_number(decode_text(field)), int | float)
