"""The sheet of a workbook that has the named columns, as the CSV file that it would be saved as."""

import csv
import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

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
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def text(
    path: Path, stream: IO[bytes], names: Sequence[str], reading: Reading, *, is_open_document: bool
) -> Iterator[bytes]:
    """Return the text in pieces. A cell that is merged over several rows has its value in each of them."""
    sheet = reading.sheet
    with damage_to(path, "or protected workbook", CalamineError):
        book = CalamineWorkbook.from_filelike(stream)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(
                f"{name_of(path)} has no sheet {show(sheet)}.\nName one of {show_all(book.sheet_names, 20)}."
            )
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=not is_open_document)
            for name in ([sheet] if sheet else book.sheet_names)
        }
    fitting = [name for name, own in sheets.items() if _has_columns(path, own, names, reading)]
    if len(fitting) > 1:
        problem = f"{name_of(path)} has those columns in the sheets {show_all(fitting)}.\nName one with "
        raise InputError(Sentence(problem, Setting("sheet", ...), "."))
    # Where none fits, the error that follows lists the columns of the longest.
    chosen = fitting[0] if fitting else max(sheets, key=lambda name: sheets[name].height, default=None)
    if chosen is None:
        return iter(())
    rows = sheets[chosen].to_python(skip_empty_area=False)
    merges = _open_document_merges(stream, chosen) if is_open_document else sheets[chosen].merged_cell_ranges
    for (top, column), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = rows[top][column]
    return (_as_text(rows[at : at + _ROWS_PER_PIECE]) for at in range(0, len(rows), _ROWS_PER_PIECE))


def _open_document_merges(stream: IO[bytes], sheet: str) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Return the top and bottom of each cell that spans rows. Calamine cannot tell them for this format."""
    merges, is_in_sheet, row = [], False, 0
    with zipfile.ZipFile(stream) as archive, archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                is_in_sheet, row = element.get(f"{_TABLE}name") == sheet, 0
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                column = 0
                for cell in element if is_in_sheet else ():
                    if (height := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                        merges.append(((row, column), (row + height - 1, column)))
                    column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                row += int(element.get(f"{_TABLE}number-rows-repeated", 1))
                element.clear()
    return merges


def _has_columns(path: Path, sheet: Any, names: Sequence[str], reading: Reading) -> bool:
    head = _as_text(sheet.to_python(skip_empty_area=False, nrows=120))[:HEAD_BYTES]
    try:  # Doubts about the header must not rule a sheet out. Reading it will raise them.
        find_layout(path, head, names, {}, replace(reading, header=reading.header is not False))
    except InputError:
        return False
    return True


def _as_shown(cell: Any) -> Any:
    """Return a cell on one line. A whole number has no `.0`, which would suggest that points are decimal."""
    if type(cell) is float and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    return " ".join(cell.splitlines()) if type(cell) is str else cell


def _as_text(rows: list[list[Any]]) -> bytes:
    """With a line for each row, so that a line's number is the row's."""
    flat = (map(_as_shown, row) for row in rows)
    csv.writer(out := io.StringIO(), delimiter="\t", lineterminator="\n").writerows(flat)
    return out.getvalue().encode(errors="backslashreplace")
