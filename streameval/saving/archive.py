"""The container: an uncompressed zip of a JSON header and `.npy` arrays, each under its CRC-32."""

import io
import json
import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from streameval._types import Array
from streameval.errors import FormatError, SpillError, damaged, expect
from streameval.saving import encoding as tree
from streameval.saving import migrations
from streameval.saving.encoding import Stored, Streamed
from streameval.saving.pools import STORABLE_KINDS, PoolReader, PoolWriter

_HEADER, _POOL = "header.json", "pool.npy"
_READ_BYTES = 1 << 20

# What zipfile, json and NumPy raise on bytes that make no sense.
_PARSE_ERRORS = (
    zipfile.BadZipFile,
    struct.error,
    ArithmeticError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


class Archive(zipfile.ZipFile):
    """On a stream that its caller closes."""

    # ZipFile's finaliser is Python code, and a Ctrl-C that lands in one is dropped. This does nothing, in C.
    __del__ = object.__init__


def write(stream: IO[bytes], stored: Stored, take_apart: Callable[[Any], Stored | None]) -> None:
    arrays: list[Array | Streamed] = []
    pool = PoolWriter()
    header = {
        "format": "streameval",
        "version": migrations.current_version(),
        **tree.encode(stored._asdict(), arrays, pool, take_apart),
    }
    members = {f"{number}.npy": array for number, array in enumerate(arrays)}
    if pool.size:
        members[_POOL] = Streamed(np.dtype(np.uint8), pool.size, pool.pieces)
    archive = Archive(stream, "w")
    # A bare ZipInfo has a fixed date, so that equal state gives equal bytes.
    archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
    for name, array in members.items():
        is_large = array.size * array.dtype.itemsize > 2**30
        with archive.open(zipfile.ZipInfo(name), "w", force_zip64=is_large) as file:
            _write_array(file, array)
    archive.close()  # Only when whole: closing one that is half written can raise, which would hide a Ctrl-C.


def _write_array(file: IO[bytes], array: Array | Streamed) -> None:
    portable = array.dtype.newbyteorder("<")
    if not isinstance(array, Streamed):
        values = array.astype(portable, order="C", copy=False)
        np.lib.format.write_array(file, values, version=(1, 0), allow_pickle=False)
        return
    header = {"descr": portable.str, "fortran_order": False, "shape": (array.size,)}
    np.lib.format.write_array_header_1_0(file, header)
    for piece in array.pieces():
        file.write(piece.astype(portable, copy=False).data)


def read(stream: IO[bytes], assemble: Callable[[Stored], Any]) -> Any:
    """Allocates no more for arrays than the stream holds, whatever its headers claim."""
    size = stream.seek(0, io.SEEK_END)
    try:
        with Archive(stream) as archive:
            members = {member.filename: member for member in archive.infolist()}
            expect(all(m.compress_type == zipfile.ZIP_STORED for m in members.values()), "it is compressed")
            expect(sum(m.file_size for m in members.values()) <= size, "it is shorter than its contents")
            expect(_HEADER in members, "it has no header")
            header = json.loads(archive.read(members.pop(_HEADER)))
            version = _version_of(header)

            def current(stored: Stored) -> Any:
                return assemble(migrations.migrate(stored, version))

            pool = PoolReader(_read_array(archive, members.pop(_POOL)) if _POOL in members else np.zeros(0))
            readers: dict[str, Callable[[Any], Any]] = {
                "$array": lambda number: _read_array(archive, members.pop(f"{number}.npy")),
                "$pooled": pool.take,
                "$stream": lambda entry: _stream_array(archive, members.pop(f"{entry[0]}.npy"), *entry[1:]),
            }
            parts = tree.decode(header, readers, current)
            expect(not members and not len(pool.rest), "it holds arrays that its header does not mention")
            return current(Stored(*(parts[field] for field in Stored._fields)))
    except SpillError:
        raise
    except _PARSE_ERRORS as error:
        raise damaged(f"it is cut off, altered or another kind of file ({error!r})") from error


def _version_of(header: Any) -> int:
    version, newest = header["version"], migrations.current_version()
    expect(
        header["format"] == "streameval" and type(version) is int and version >= 1, "its header is foreign"
    )
    if version > newest:
        raise FormatError(
            f"This state has format version {version}, and this release reads up to {newest}.\n"
            "Upgrade streameval."
        )
    return int(version)


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    # Read to the end first, so that NumPy parses only bytes that passed their checksum.
    data = np.empty(member.file_size, np.uint8)
    with archive.open(member) as file:
        for start in range(0, len(data), _READ_BYTES):
            piece = data[start : start + _READ_BYTES]
            piece[:] = np.frombuffer(file.read(_READ_BYTES), np.uint8).reshape(piece.shape)
    head = io.BytesIO(data[:4096].tobytes())
    expect(np.lib.format.read_magic(head) == (1, 0), "an array has an unknown layout")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(head)
    body = data[head.tell() :]
    expect(dtype.kind in STORABLE_KINDS and not fortran_order, "an array is not plain numbers")
    expect(math.prod(shape) * dtype.itemsize == len(body), "an array's size disagrees with its shape")
    return body.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _stream_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str, size: int) -> Streamed:
    """The checksum is checked with the last piece, so the array's own header is skipped and not parsed."""
    dtype = np.dtype(name)
    head = member.file_size - size * dtype.itemsize
    fits = dtype.kind in STORABLE_KINDS and type(size) is int and size > 0 and 0 < head <= 4096
    expect(fits, "an array's size disagrees with its shape")

    def pieces() -> Iterator[Array]:
        found = 0
        with archive.open(member) as file:
            expect(int.from_bytes(file.read(head)[8:10], "little") == head - 10, "an array is misplaced")
            while data := file.read(_READ_BYTES):
                found += len(data)
                yield np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype, copy=False)
        expect(head + found == member.file_size, "an array is cut off")

    return Streamed(dtype, size, pieces)
