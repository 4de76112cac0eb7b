"""The text of a table's cells, whatever their encoding or type."""

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from streameval._types import Array

_SPREADSHEET_ERRORS = (
    *("#n/a", "#nv", "#n/b", "#n/d", "#н/д", "#saknas!", "#div/0!", "#¡div/0!", "#deel/0!", "#дел/0!"),
    *("#value!", "#wert!", "#valeur!", "#¡valor!", "#valor!", "#valore!", "#waarde!", "#знач!"),
    *("#num!", "#zahl!", "#nombre!", "#¡num!", "#ref!", "#bezug!", "#¡ref!", "#name?", "#nom?"),
)
MISSING = frozenset({"", "na", "n/a", "<na>", "nan", "nat", "null", "\\n", *_SPREADSHEET_ERRORS})
BOOLEANS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class CellError(Exception):
    """A cell that cannot be read. Whoever catches it knows the file and the column."""

    def __init__(self, row: int, problem: str, remedy: str) -> None:
        self.row, self.problem, self.remedy = row, problem, remedy


def decoded(data: bytes) -> str:
    """Decided value by value, since a file's first accent may come late."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "backslashreplace")


def bare(text: str) -> str:
    """A field without the spaces around it, or the quotes that a leading space hid from the parser."""
    inner = unicodedata.normalize("NFC", text.strip())
    if text[:1].isspace() and len(inner) > 1 and inner[0] == inner[-1] == '"':
        return inner[1:-1].replace('""', '"').strip()
    return inner


def folded(text: str) -> str:
    return " ".join(bare(text).casefold().split())


def as_strings(column: Any) -> Any:
    """An Arrow column of bytes, text or times, as text."""
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([value and decoded(value) for value in column.to_pylist()], pa.string())


def is_utf8(column: Any) -> bool:
    try:
        return not pa.types.is_binary(column.type) or column.cast(pa.string()) is not None
    except pa.ArrowInvalid:
        return False


def is_text(column: Any) -> bool:
    return str(column.type).removeprefix("large_").startswith(("string", "binary"))


def is_list_type(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0]


def holds(column: Any, letter: bytes) -> bool:
    """Whether any text of the column has this letter. It is far quicker than a search of each."""
    data = column.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) == ord(letter)).any())


def spelled(value: Any) -> str:
    """A typed value as a CSV file would hold it."""
    if isinstance(value, bytes):
        return decoded(value)
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def each_distinct(column: Any, read: Callable[[str], Any]) -> tuple[list[Any], Array]:
    """What each distinct cell means, and a code per row. `read` refuses by raising `CellError`."""
    if pa.types.is_nested(column.type):
        raise CellError(0, "which is not a single value", "Pass a column of text or numbers.")
    if pa.types.is_temporal(column.type) or pa.types.is_null(column.type):
        column = as_strings(column)
    encoded = column.dictionary_encode(null_encoding="encode")
    meanings, codes = [], plain_array(encoded.indices)
    for code, value in enumerate(encoded.dictionary.to_pylist()):
        try:
            meanings.append(read(bare(spelled(value))))
        except CellError as error:
            error.row = int(np.argmax(codes == code))
            raise
    return meanings, codes


def plain_array(column: Any) -> Array:
    """Numbers, with NaN for null. Arrow's own `to_numpy` would spend half a second on importing pandas."""
    if column.null_count or not len(column):
        return np.asarray(column)
    kind = (
        "f" if pa.types.is_floating(column.type) else "i" if pa.types.is_signed_integer(column.type) else "u"
    )
    values: Array = np.frombuffer(column.buffers()[1], f"{kind}{column.type.byte_width}")
    return values[column.offset : column.offset + len(column)]
