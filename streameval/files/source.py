"""The bytes of a file or of standard input, unpacked, a piece at a time."""

import codecs
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

from streameval._extras import needs_extra
from streameval._sentences import Sentence, Setting
from streameval._text import show
from streameval.errors import InputError

STDIN, FRAME = Path("-"), Path("<frame>")
LONGEST_LINE = 16 << 20
MOST_IN_MEMORY = 10**9  # For the formats that cannot be streamed.
_PIECE_BYTES = 4 << 20
_WIDE_ENCODINGS = [f"utf_{bits}{order}" for bits in (16, 32) for order in ("", "_le", "_be")]
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow or Feather file",
    b"FEA1": "a Feather file of version 1",
    b"\x93NUMPY": "one NumPy array, with no names",
    b"PAR1\x15": "a Parquet file",
}
_USE_A_TABLE = "Save it as CSV or JSON, which may be packed, or as plain Parquet, Arrow, xlsx or npz."


class Source(io.RawIOBase):
    """Shows its first bytes before they are read, which a pipe cannot do, and counts those read."""

    def __init__(self, path: Path, file: IO[bytes], encoding: str | None) -> None:
        self.path, self.file, self.position, self._encoding = path, file, 0, encoding
        self._size = 0  # At least so many bytes must come.
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                self._size = status.st_size - file.tell()
        self.head, self.is_packed = file.read(8), False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = self.head[self.position :][: size if size >= 0 else None]
        data += self.file.read(size - len(data) if size >= 0 else -1)
        self.position += len(data)
        if not 0 <= size <= len(data) and self.position < self._size:
            raise InputError(
                f"{name_of(self.path)} was cut short while it was read: it had {self._size:,} bytes, "
                f"and ended after {self.position:,}.\nRun again when nothing is rewriting it."
            )
        return data

    def text(self, remedy: str = _USE_A_TABLE) -> Iterator[bytes]:
        """Pieces in UTF-8. Unless an encoding was named, they may hold Windows-1252 too."""
        pieces = self._unpacked()
        first, encoding = next(pieces, b""), self._encoding
        found = next((name for mark, name in _OTHER_FORMATS.items() if first.startswith(mark)), None)
        if not found and not encoding and _may_be_wide(first):
            encoding = _wide_encoding(first)
            found = None if encoding else "not text, or is damaged UTF-16"
        if found:
            raise InputError(f"{name_of(self.path)} is {found}{', packed' * self.is_packed}.\n{remedy}")
        if not encoding:
            yield from chain([first.removeprefix(codecs.BOM_UTF8)], pieces)
            return
        try:
            pieces = (own.encode() for own in codecs.iterdecode(chain([first], pieces), encoding))
            yield from chain([next(pieces, b"").removeprefix(codecs.BOM_UTF8)], pieces)
        except UnicodeError as error:
            problem = f"{name_of(self.path)} is damaged {encoding.upper().replace('_', '-')} text.\n"
            remedy = Sentence(
                "Name its true encoding with ", Setting("encoding", ...), ", or save it as UTF-8."
            )
            raise InputError(problem + remedy) from error

    def _unpacked(self) -> Iterator[bytes]:
        stream: Any = self
        errors: tuple[type[Exception], ...] = ()
        if self.head.startswith(b"\x1f\x8b"):
            import gzip
            import zlib

            stream, packing, errors = gzip.GzipFile(fileobj=self), "gzip", (zlib.error,)
        elif self.head.startswith(b"\xfd7zXZ"):
            import lzma

            stream, packing, errors = lzma.LZMAFile(self), "xz", (lzma.LZMAError,)  # type: ignore[arg-type]  # noqa: SIM115
        elif self.head.startswith(b"BZh") and self.head[4:] in (b"1AY&", b"\x17rE8"):
            import bz2

            stream, packing = bz2.BZ2File(self), "bzip2"
        elif self.head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
            with needs_extra("cli"):
                import pyarrow as pa
            stream, packing = pa.CompressedInputStream(self, "zstd"), "zstd"
        self.is_packed = stream is not self
        with damage_to(self.path, f"{packing} file", *errors) if self.is_packed else nullcontext():
            while piece := stream.read(_PIECE_BYTES):
                yield piece


@contextmanager
def opened(path: Path, copy: Path | None = None, encoding: str | None = None) -> Iterator[Source]:
    with nullcontext(sys.stdin.buffer) if (copy or path) == STDIN else (copy or path).open("rb") as file:
        yield Source(path, file, encoding)


@contextmanager
def seekable(source: Source) -> Iterator[IO[bytes]]:
    """For a format whose index is at its end."""
    with nullcontext(source.file) if source.file.seekable() else tempfile.TemporaryFile() as stream:
        if stream is not source.file:
            shutil.copyfileobj(source, stream)
        stream.seek(0)
        yield stream


@contextmanager
def damage_to(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    errors += (EOFError, OSError, UnicodeError)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except errors as error:
        raise InputError(
            f"{name_of(path)} is a damaged {kind}: {show(str(error))}.\nCopy it again."
        ) from error


def joined_files(path: Path, kind: str) -> InputError:
    """Return the error for joined files of a format that has no way to join them."""
    return InputError(
        f"{name_of(path)} is several {kind}, one after another, and only one could be read.\n"
        "Pass the files by name, and do not join them as cat does."
    )


def has_bytes(stream: IO[bytes], wanted: bytes, within: int) -> bool:
    """Return whether some bytes are among the first `within` bytes of a stream."""
    for start in range(0, within, _PIECE_BYTES):
        stream.seek(start)
        if wanted in stream.read(min(_PIECE_BYTES + len(wanted), within - start)):
            return True
    return False


def too_large(path: Path, kind: str, times: int = 1) -> InputError:
    return InputError(
        f"{name_of(path)} is {kind} of over {times * MOST_IN_MEMORY / 1e9:g} GB, which cannot be streamed.\n"
        "Save it as CSV, JSON Lines or Parquet."
    )


def _may_be_wide(start: bytes) -> bool:
    """Then each line end has a zero byte, so a stray one is no sign."""
    has_zeros = b"\0" in start[:256] and 2 * start.count(b"\0") > start.count(b"\n")
    return has_zeros or start.startswith((b"\xff\xfe", b"\xfe\xff"))


def _wide_encoding(start: bytes) -> str | None:
    with needs_extra("cli"):
        from charset_normalizer import from_bytes

    # A piece may end in the middle of a character that takes four bytes.
    samples = (
        from_bytes(own, cp_isolation=_WIDE_ENCODINGS, threshold=2).best() for own in (start, start[:-2])
    )
    return next((best.encoding for best in samples if best is not None and str(best)), None)


def whole_lines(path: Path, pieces: Iterator[bytes]) -> Iterator[tuple[int, list[bytes]]]:
    """Runs of lines, each with the number of its first. Line ends are of any kind, and stay on."""
    rest, number = b"", 1
    for piece in pieces:
        *whole, rest = (rest + piece).splitlines(keepends=True) or [b""]
        yield number, whole
        number += len(whole)
        if len(rest) > LONGEST_LINE:
            raise fault_at(path, number, "the line is longer than 16 MB.\nPass a file of text lines.")
    yield number, [rest]


def lines(path: Path, remedy: str) -> Iterator[bytes]:
    with opened(path) as source:
        for _, run in whole_lines(path, source.text(remedy)):
            yield from run


def name_of(path: Path) -> str:
    return {STDIN: "Standard input", FRAME: "The frame"}.get(path) or repr(str(path))


def fault_at(path: Path, number: int, message: str, unit: str = "line") -> InputError:
    return InputError(f"{name_of(path)}, {unit} {number:,}: " + message)
