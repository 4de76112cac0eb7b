"""Helpers for the cells of an Arrow column: their text, their type, and the error that points at one."""

import unicodedata
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streameval._types import Array, Mask

T = TypeVar("T")
_SPREADSHEET_ERRORS = (
    *("#n/a", "#nv", "#n/b", "#n/d", "#н/д", "#saknas!", "#div/0!", "#¡div/0!", "#deel/0!", "#дел/0!"),
    *("#value!", "#wert!", "#valeur!", "#¡valor!", "#valor!", "#valore!", "#waarde!", "#знач!"),
    *("#num!", "#zahl!", "#nombre!", "#¡num!", "#ref!", "#bezug!", "#¡ref!", "#name?", "#nom?"),
)
# Text is put in lower case before it is looked up in either of these.
MISSING_TEXTS = frozenset({"", "na", "n/a", "<na>", "nan", "nat", "null", "\\n", *_SPREADSHEET_ERRORS})
BOOLEAN_TEXTS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class CellError(Exception):
    """The error for a cell that cannot be read. The code that catches it adds the file, line and column.

    `row` counts from the start of the chunk, and `problem` continues the sentence "column X is VALUE, ...".
    """

    def __init__(self, row: int, problem: str, remedy: str) -> None:
        self.row, self.problem, self.remedy = row, problem, remedy


def refuse_rows(is_bad: Mask, problem: str, remedy: str) -> None:
    """Raise a `CellError` for the first bad row, if there is one."""
    if is_bad.any():
        raise CellError(int(is_bad.argmax()), problem, remedy)


def decode_text(data: bytes) -> str:
    """Decode a value as UTF-8, or as Windows-1252 if it is not that.

    The choice is made for each value, since a file's first accent may come late, and joined files may differ.
    """
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "backslashreplace")


def strip_field(text: str) -> str:
    """Return a field in NFC, without the spaces around it or any quotes that a leading space hid from CSV."""
    inner = unicodedata.normalize("NFC", text.strip())
    if text[:1].isspace() and len(inner) > 1 and inner[0] == inner[-1] == '"':
        return inner[1:-1].replace('""', '"').strip()
    return inner


def fold_text(text: str) -> str:
    """Return a form of a text that is the same whatever its letter case and spacing."""
    return " ".join(strip_field(text).casefold().split())


def cell_text(value: object) -> str:
    """Return a value of any type as a CSV file would spell it."""
    if isinstance(value, bytes):
        return decode_text(value)
    if isinstance(value, np.ndarray):  # Its own text would round the numbers, and leave some out.
        return str(value.tolist())
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_strings(column: pa.Array) -> pa.Array:
    """Convert a column of bytes, text or times to Arrow strings."""
    if pa.types.is_binary(column.type) and _text_bytes(column).max(initial=0) < 128:
        return column.view(pa.string())  # ASCII is valid UTF-8, and Arrow is slow to check cell by cell.
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([value and decode_text(value) for value in column.to_pylist()], pa.string())


def is_utf8(column: pa.Array) -> bool:
    """Return False only for a column of bytes in which some value is not valid UTF-8."""
    try:
        return not pa.types.is_binary(column.type) or column.cast(pa.string()) is not None
    except pa.ArrowInvalid:
        return False


def is_text(column: pa.Array | pa.Field) -> bool:
    """Return whether a column holds strings or bytes."""
    return str(column.type).removeprefix("large_").startswith(("string", "binary"))


def is_list_type(data_type: pa.DataType) -> bool:
    """Return whether a type is any of Arrow's several kinds of list."""
    return "list" in str(data_type).partition("<")[0]


def contains_byte(column: pa.Array, byte: bytes) -> bool:
    """Return whether a byte occurs in a text column's buffer, which is far quicker than searching each cell.

    A slice of a column shares its buffer, so the answer may be wrongly True, but never wrongly False.
    """
    return bool((_text_bytes(column) == ord(byte)).any())


def _text_bytes(column: pa.Array) -> Array:
    """Return the bytes of a text column's cells, end to end. A slice has those of the whole column."""
    return np.frombuffer(column.buffers()[2] or b"", np.uint8)


def read_distinct(column: pa.Array, read: Callable[[str], T]) -> tuple[list[T], Array]:
    """Call `read` on the text of each distinct cell. Return the results, and each row's index into them.

    If `read` raises `CellError`, the error is pointed at the first row that has that text.
    """
    if pa.types.is_nested(column.type):
        raise CellError(0, "which is not a single value", "Pass a column of text or numbers.")
    if pa.types.is_temporal(column.type) or pa.types.is_null(column.type):
        column = as_strings(column)
    values, codes = _factorize(column)
    results = []
    for code, value in enumerate(values):
        try:
            results.append(read(strip_field(cell_text(value))))
        except CellError as error:
            error.row = int(np.argmax(codes == code))
            raise
    return results, codes


def _factorize(column: pa.Array) -> tuple[list[object], Array]:
    """Return the distinct cells in the order of their first rows, and each row's index into them."""
    if pa.types.is_binary(column.type) and len(column) and not column.null_count:
        _, offsets, data = column.buffers()
        edges = np.frombuffer(offsets, np.int32, len(column) + 1, 4 * column.offset)
        if (np.diff(edges) == 1).all():  # Cells of one byte, such as 0 and 1, are far quicker as integers.
            integers = pa.Array.from_buffers(pa.uint8(), len(column), [None, data], offset=edges[0])
            encoded = integers.dictionary_encode()
            return [bytes([byte]) for byte in encoded.dictionary.to_pylist()], to_numpy(encoded.indices)
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def to_numpy(column: pa.Array) -> Array:
    """Return a numeric column as an array, with NaN for null.

    Arrow's `to_numpy` would spend half a second on importing pandas.
    """
    if column.null_count or not len(column):
        return np.asarray(column)
    if pa.types.is_floating(column.type):
        kind = "f"
    else:
        kind = "i" if pa.types.is_signed_integer(column.type) else "u"
    values: Array = np.frombuffer(column.buffers()[1], f"{kind}{column.type.byte_width}")
    return values[column.offset : column.offset + len(column)]


def are_missing(values: Array) -> Mask:
    """Return where an array of parsed values is NaN or None."""
    return np.asarray((values != values) | np.equal(values, np.array(None)))
