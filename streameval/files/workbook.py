"""The sheet of a workbook that has the named columns, as the CSV file that it would be saved as."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from streameval._extras import needs_extra
from streameval._sentences import Sentence, Setting
from streameval._text import show, show_all
from streameval.errors import InputError
from streameval.files.header import HEAD_BYTES, find_layout
from streameval.files.reading import Reading
from streameval.files.source import damage_to, name_of

with needs_extra("cli"):
    from python_calamine import CalamineError, CalamineWorkbook

_ROWS_PER_PIECE = 20_000


def text(path: Path, stream: IO[bytes], names: Sequence[str], reading: Reading) -> Iterator[bytes]:
    sheet = reading.sheet
    with damage_to(path, "or protected workbook", CalamineError):
        book = CalamineWorkbook.from_filelike(stream)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(
                f"{name_of(path)} has no sheet {show(sheet)}.\nName one of {show_all(book.sheet_names, 20)}."
            )
        sheets = {name: book.get_sheet_by_name(name) for name in ([sheet] if sheet else book.sheet_names)}
    fitting = [name for name, own in sheets.items() if _has_columns(path, own, names, reading)]
    if len(fitting) > 1:
        problem = f"{name_of(path)} has those columns in the sheets {show_all(fitting)}.\nName one with "
        raise InputError(Sentence(problem, Setting("sheet", ...), "."))
    # Where none fits, the error that follows lists the columns of the longest.
    chosen = sheets[fitting[0]] if fitting else max(sheets.values(), key=lambda own: own.height, default=None)
    rows = [] if chosen is None else chosen.to_python(skip_empty_area=False)
    return (_as_text(rows[at : at + _ROWS_PER_PIECE]) for at in range(0, len(rows), _ROWS_PER_PIECE))


def _has_columns(path: Path, sheet: Any, names: Sequence[str], reading: Reading) -> bool:
    head = _as_text(sheet.to_python(skip_empty_area=False, nrows=120))[:HEAD_BYTES]
    try:  # Doubts about the header must not rule a sheet out. Reading it will raise them.
        find_layout(path, head, names, {}, replace(reading, header=reading.header is not False))
    except InputError:
        return False
    return True


def _as_text(rows: list[list[Any]]) -> bytes:
    """With a line for each row, so that a line's number is the row's."""
    flat = ([" ".join(own.splitlines()) if type(own) is str else own for own in row] for row in rows)
    csv.writer(out := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(flat)
    return out.getvalue().encode(errors="backslashreplace")
