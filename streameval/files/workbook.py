"""Turns the sheet of an Excel or OpenDocument workbook that has the wanted columns into CSV text."""

import csv
import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from streameval._extras import needs_extra
from streameval._sentences import Sentence, Setting
from streameval._text import show, show_all
from streameval.errors import InputError
from streameval.files.csv_header import HEAD_BYTES, find_layout
from streameval.files.options import ReadOptions
from streameval.files.source import display_name, reporting_damage

with needs_extra("cli"):
    from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

_ROWS_PER_PIECE = 20_000
_HEAD_ROWS = 120  # Enough for the longest title and header that `find_layout` accepts.
_ODF_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_CellRange = tuple[tuple[int, int], tuple[int, int]]  # The row and column of its first cell and of its last.


def sheet_as_csv(
    path: Path, stream: IO[bytes], names: Sequence[str], options: ReadOptions, *, is_open_document: bool
) -> Iterator[bytes]:
    """Return a sheet's text in pieces. A cell that is merged over several rows has its value in each."""
    with reporting_damage(path, "or protected workbook", CalamineError):
        book = CalamineWorkbook.from_filelike(stream)
        if options.sheet is not None and options.sheet not in book.sheet_names:
            problem = f"{display_name(path)} has no sheet {show(options.sheet)}"
            raise InputError(f"{problem}.\nName one of {show_all(book.sheet_names, 20)}.")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=not is_open_document)
            for name in ([options.sheet] if options.sheet else book.sheet_names)
        }
    if not sheets:
        return iter(())
    matches = [name for name, sheet in sheets.items() if _has_columns(path, sheet, names, options)]
    if len(matches) > 1:
        problem = f"{display_name(path)} has those columns in the sheets {show_all(matches)}.\n"
        raise InputError(Sentence(problem, "Name one with ", Setting("sheet", ...), "."))
    # If no sheet matches, the error that follows lists the columns of the longest.
    chosen = matches[0] if matches else max(sheets, key=lambda name: sheets[name].height)
    rows = sheets[chosen].to_python(skip_empty_area=False)
    merges = _open_document_merges(stream, chosen) if is_open_document else sheets[chosen].merged_cell_ranges
    for (top, column), (bottom, _) in merges or ():
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = rows[top][column]
    return (_as_csv(rows[start : start + _ROWS_PER_PIECE]) for start in range(0, len(rows), _ROWS_PER_PIECE))


def _open_document_merges(stream: IO[bytes], sheet: str) -> list[_CellRange]:
    """Return the range of each cell that spans rows. Calamine does not report them for this format."""
    merges, is_in_sheet, row = [], False, 0
    with zipfile.ZipFile(stream) as archive, archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_ODF_TABLE}table":
                is_in_sheet, row = element.get(f"{_ODF_TABLE}name") == sheet, 0
            elif event == "end" and element.tag == f"{_ODF_TABLE}table-row":
                if is_in_sheet:
                    column = 0
                    for cell in element:
                        if (height := int(cell.get(f"{_ODF_TABLE}number-rows-spanned", 1))) > 1:
                            merges.append(((row, column), (row + height - 1, column)))
                        column += int(cell.get(f"{_ODF_TABLE}number-columns-repeated", 1))
                    row += int(element.get(f"{_ODF_TABLE}number-rows-repeated", 1))
                element.clear()
    return merges


def _has_columns(path: Path, sheet: CalamineSheet, names: Sequence[str], options: ReadOptions) -> bool:
    head = _as_csv(sheet.to_python(skip_empty_area=False, nrows=_HEAD_ROWS))[:HEAD_BYTES]
    try:  # Doubts about the header must not rule a sheet out. Reading it will raise them.
        find_layout(path, head, names, {}, replace(options, header=options.header is not False))
    except InputError:
        return False
    return True


def _as_csv(rows: Sequence[Sequence[object]]) -> bytes:
    """Return rows as tab-separated text with one line for each, so that a line's number is the row's."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_as_shown, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _as_shown(cell: object) -> object:
    """Return a cell on one line. A whole number has no `.0`, which would suggest that points are decimal."""
    if type(cell) is float and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    return " ".join(cell.splitlines()) if type(cell) is str else cell
