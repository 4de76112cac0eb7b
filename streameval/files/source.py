"""Opens a file or standard input, and gives its bytes or its decompressed text in pieces."""

import codecs
import gzip
import io
import json
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple, cast
from urllib.parse import quote, unquote

from streameval._extras import needs_extra
from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval.errors import InputError
from streameval.files.remote import Url

STDIN, FRAME = Path("-"), Path("<frame>")  # The paths of inputs that are not files.
MAX_LINE_BYTES = 16 << 20
MAX_IN_MEMORY_BYTES = 10**9  # For the formats that cannot be streamed.
_PIECE_BYTES = 4 << 20
# A pipe has no file name to go by, so each compression is known by its first bytes.
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "xz": rb"\xfd7zXZ",
    "bzip2": rb"BZh.(1AY&|\x17rE8)",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
}
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow or Feather file",
    b"FEA1": "a Feather file of version 1",
    b"\x93NUMPY": "one NumPy array, with no names",
    b"PAR1\x15": "a Parquet file",
}
_USE_A_TABLE = "Save it as CSV or JSON, which may be packed, or as plain Parquet, Arrow, xlsx or npz."
_IF_TEXT = Sentence(" If it is text, name its encoding with ", Setting("encoding", ...), ".")
_NAME_THE_ENCODING = Sentence(
    "Name its true encoding with ", Setting("encoding", ...), ", or save it as UTF-8."
)


class Source(io.RawIOBase):
    """An open file or pipe whose first bytes can be looked at before they are read.

    Attributes:
        head: The first 8 bytes, which show the format.
        position: The number of bytes read so far, for showing progress.
        compression: The name of the file's compression, or None.
    """

    def __init__(self, path: Path, file: IO[bytes], encoding: str | None, *, is_remote: bool = False) -> None:
        self.path, self.file, self._encoding, self.is_remote = path, file, encoding, is_remote
        self.position = 0
        self._initial_size = 0  # It stays 0 for a pipe.
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                self._initial_size = status.st_size - file.tell()
        self.head = file.read(8)
        matches = (name for name, signature in _COMPRESSIONS.items() if re.match(signature, self.head))
        self.compression = next(matches, None)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        """Read bytes as any file does, but refuse a file that has shrunk since it was opened."""
        data = self.head[self.position :][: size if size >= 0 else None]
        data += self.file.read(size - len(data) if size >= 0 else -1)
        self.position += len(data)
        has_ended = size < 0 or len(data) < size
        if has_ended and self.position < self._initial_size:
            raise InputError(
                f"{display_name(self.path)} was cut short while it was read: it had {self._initial_size:,} "
                f"bytes, and ended after {self.position:,}.\nRun again when nothing is rewriting it."
            )
        return data

    def text(self, remedy: str = _USE_A_TABLE) -> Iterator[bytes]:
        """Yield the decompressed text in pieces, as UTF-8 without a byte-order mark.

        Text that seems to be UTF-8 already is passed on unchecked, so it may really be Windows-1252. Only the
        values that are used get decoded, by `cells.decode_text`. `remedy` is the advice if it is not text.
        """
        pieces = self._decompressed()
        first = next(pieces, b"")
        packed = ", packed" if self.compression else ""
        for signature, kind in _BINARY_FORMATS.items():
            if first.startswith(signature):
                raise InputError(f"{display_name(self.path)} is {kind}{packed}.\n{remedy}")
        # `detect_encoding` tells UTF-8, -16 and -32 apart in any text that starts with a BOM or ASCII.
        encoding = self._encoding or json.detect_encoding(first)
        if self._encoding or not encoding.startswith("utf-8"):
            pieces = self._transcoded(chain([first], pieces), encoding)
            first = next(pieces, b"")
        # Text may have a stray zero byte, but not one for every other line.
        if not self._encoding and b"\0" in first[:256] and 2 * first.count(b"\0") > first.count(b"\n"):
            problem = f"{display_name(self.path)} is not text, or is UTF-16 with no byte-order mark{packed}"
            raise InputError(f"{problem}.\n{remedy}" + _IF_TEXT)
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from pieces

    def _transcoded(self, pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
        try:
            yield from map(str.encode, codecs.iterdecode(pieces, encoding))
        except UnicodeError as error:
            problem = f"{display_name(self.path)} is damaged {encoding.upper().replace('_', '-')} text.\n"
            raise InputError(problem + _NAME_THE_ENCODING) from error

    def _decompressed(self) -> Iterator[bytes]:
        if self.compression is None:
            yield from iter(lambda: self.read(_PIECE_BYTES), b"")
            return
        stream = _open_compressed(cast(IO[bytes], self), self.compression)
        with reporting_damage(self.path, f"{self.compression} file", Exception):
            yield from iter(lambda: stream.read(_PIECE_BYTES), b"")


def _open_compressed(file: IO[bytes], compression: str) -> io.BufferedIOBase:
    if compression == "gzip":  # Gzipped TREC files must be readable without Arrow.
        return gzip.GzipFile(fileobj=file, mode="rb")
    if compression == "xz":  # Arrow has no xz, and some builds of Python have no lzma.
        import lzma

        return lzma.LZMAFile(file)
    with needs_extra("cli"):
        import pyarrow as pa
    return cast(io.BufferedIOBase, pa.CompressedInputStream(file, compression.replace("bzip2", "bz2")))


@contextmanager
def open_source(path: Path, location: Path | Url | None, encoding: str | None) -> Iterator[Source]:
    """Open a file or standard input. If there is a `location`, it is read and `path` only names the input."""
    location = location or path
    with nullcontext(sys.stdin.buffer) if location == STDIN else location.open("rb") as file:
        yield Source(path, file, encoding, is_remote=isinstance(location, Url))


@contextmanager
def as_seekable(source: Source) -> Iterator[IO[bytes]]:
    """Give the file itself, or a temporary copy of a pipe, for a format whose index is at its end."""
    with nullcontext(source.file) if source.file.seekable() else tempfile.TemporaryFile() as stream:
        if stream is not source.file:
            shutil.copyfileobj(source, stream)
        stream.seek(0)
        yield stream


def stream_contains(stream: IO[bytes], wanted: bytes, within: int) -> bool:
    """Return whether `wanted` occurs in the first `within` bytes of a stream."""
    for start in range(0, within, _PIECE_BYTES):
        stream.seek(start)
        if wanted in stream.read(min(_PIECE_BYTES + len(wanted), within - start)):
            return True
    return False


class LineBlock(NamedTuple):
    """Consecutive whole lines of a text, with their line ends."""

    first_line: int  # Counted from 1.
    lines: list[bytes]


def line_blocks(path: Path, pieces: Iterator[bytes]) -> Iterator[LineBlock]:
    """Cut pieces of text into blocks of whole lines. Line ends may be of any kind."""
    rest, first_line = b"", 1
    for piece in pieces:
        *lines, rest = (rest + piece).splitlines(keepends=True) or [b""]
        yield LineBlock(first_line, lines)
        first_line += len(lines)
        if len(rest) > MAX_LINE_BYTES:
            raise error_at(path, first_line, "the line is longer than 16 MB.\nPass a file of text lines.")
    yield LineBlock(first_line, [rest])


def frame_path(name: str) -> Path:
    """Return the path that stands for one of several frames in messages."""
    return Path(f"<frame {quote(name, safe='')}>")


def display_name(path: Path, *, starts_sentence: bool = True) -> str:
    """Return the name of an input for a message.

    >>> [*map(display_name, [Path("-"), frame_path("old"), Path("s3://bucket/a.csv")])]
    ['Standard input', "The frame 'old'", "'s3://bucket/a.csv'"]
    """
    name = {STDIN: "Standard input", FRAME: "The frame"}.get(path)
    if frame := re.fullmatch("<frame (.*)>", str(path)):
        name = f"The frame {unquote(frame[1])!r}"
    if name is None:  # A `Path` keeps only one of the two slashes in a URL.
        return repr(re.sub(r"(^|::)([\w+.-]{2,}):/", r"\1\2://", str(path)))
    return name if starts_sentence else name[0].lower() + name[1:]


def error_at(path: Path, number: int, message: str, unit: str = "line") -> InputError:
    """Return an error that begins with the file and the number of a line, a row or a record."""
    return InputError(f"{display_name(path)}, {unit} {number:,}: " + message)


@contextmanager
def reporting_damage(path: Path, kind: str, *library_errors: type[Exception]) -> Iterator[None]:
    """Turn errors of reading, and a library's errors, into an `InputError` that calls the file damaged."""
    errors: tuple[type[Exception], ...] = (EOFError, OSError, UnicodeError, *library_errors)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except errors as error:
        problem = f"{display_name(path)} is a damaged {kind}: {show(str(error))}"
        raise InputError(f"{problem}.\nCopy it again.") from error


def joined_files_error(path: Path, kind: str) -> InputError:
    """Return the error for files that were concatenated, though their format does not allow it."""
    return InputError(
        f"{display_name(path)} is several {kind}, one after another, and only one could be read.\n"
        "Pass the files by name, and do not join them as cat does."
    )


def too_large_error(path: Path, kind: str, max_bytes: int) -> InputError:
    """Return the error for a file that would have to be held in memory, and is too large for that."""
    return InputError(
        f"{display_name(path)} is {kind} of over {max_bytes / 1e9:g} GB, which cannot be streamed.\n"
        "Save it as CSV, JSON Lines or Parquet."
    )
