"""Writes and reads a saved accumulator: an uncompressed zip of a JSON header and `.npy` arrays."""

import io
import json
import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, TypeVar

import numpy as np

from streameval._types import Array
from streameval.errors import FormatError, SpillError, damaged_state_error, expect
from streameval.saving import migrations
from streameval.saving.encoding import (
    CHUNK_BYTES,
    STORABLE_DTYPE_KINDS,
    ArrayReaders,
    Encoder,
    Json,
    PoolReader,
    StoredAccumulator,
    StreamedArray,
    decode,
)

T = TypeVar("T")

_HEADER, _POOL = "header.json", "pool.npy"
_MAX_NPY_HEADER_BYTES = 4096
_NPY_PREFIX_BYTES = 10  # An `.npy` file starts with its magic string, its version and its header's length.

# The errors that zipfile, json and NumPy raise on damaged bytes.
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
    """A `ZipFile` without a finaliser, for a stream that the caller closes."""

    # ZipFile's finaliser is Python code, and a Ctrl-C that lands in one is dropped. This one is a C no-op.
    __del__ = object.__init__


def write(
    stream: IO[bytes], stored: StoredAccumulator, store_nested: Callable[[object], StoredAccumulator | None]
) -> None:
    """Write an accumulator. `store_nested` gives the stored form of any accumulator nested in it."""
    encoder = Encoder(store_nested)
    fields = encoder.encode(stored._asdict())
    header = {"format": "streameval", "version": migrations.current_version(), **fields}
    members = {f"{number}.npy": array for number, array in enumerate(encoder.arrays)}
    if encoder.pool.nbytes:
        members[_POOL] = StreamedArray(np.dtype(np.uint8), encoder.pool.nbytes, encoder.pool.chunks)
    archive = Archive(stream, "w")
    # A bare ZipInfo has a fixed date, so that equal state gives equal bytes.
    archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
    for name, array in members.items():
        # zipfile must be told in advance that a member may pass its limit of 2 GB.
        is_large = array.size * array.dtype.itemsize > 2**30
        with archive.open(zipfile.ZipInfo(name), "w", force_zip64=is_large) as file:
            _write_array(file, array)
    # There is no `with`, since closing a half-written archive can raise, which would hide a Ctrl-C.
    archive.close()


def _write_array(file: IO[bytes], array: Array | StreamedArray) -> None:
    """Write an array in the .npy format, little-endian. A streamed one is written piece by piece."""
    little_endian = array.dtype.newbyteorder("<")
    if isinstance(array, StreamedArray):
        header = {"descr": little_endian.str, "fortran_order": False, "shape": (array.size,)}
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in array.pieces():
            file.write(chunk.astype(little_endian, copy=False).data)
    else:
        values = array.astype(little_endian, order="C", copy=False)
        np.lib.format.write_array(file, values, version=(1, 0), allow_pickle=False)


def read(stream: IO[bytes], rebuild: Callable[[StoredAccumulator], T]) -> T:
    """Read an accumulator of any format version, or raise `FormatError`.

    `rebuild` makes each accumulator, the nested ones first, from its stored form in the current version.
    Arrays never take more memory than the stream has bytes, whatever its headers claim.
    """
    size = stream.seek(0, io.SEEK_END)
    try:
        with Archive(stream) as archive:
            return _read_archive(archive, size, rebuild)
    except SpillError:  # It is an OSError, but the fault lies with the scratch disk and not with the file.
        raise
    except _PARSE_ERRORS as error:
        raise damaged_state_error(f"it is cut off, altered or another kind of file ({error!r})") from error


def _read_archive(archive: Archive, size: int, rebuild: Callable[[StoredAccumulator], T]) -> T:
    """Check and decode an archive of `size` bytes, upgrade it if it is old, and pass it to `rebuild`."""
    unread = {member.filename: member for member in archive.infolist()}
    expect(all(member.compress_type == zipfile.ZIP_STORED for member in unread.values()), "it is compressed")
    expect(sum(member.file_size for member in unread.values()) <= size, "it is shorter than its contents")
    expect(_HEADER in unread, "it has no header")
    header = json.loads(archive.read(unread.pop(_HEADER)))
    version, newest = header["version"], migrations.current_version()
    is_ours = header["format"] == "streameval" and type(version) is int and version >= 1
    expect(is_ours, "its header is foreign")
    if version > newest:
        raise FormatError(
            f"This state has format version {version}, and this release reads up to {newest}.\n"
            "Upgrade streameval."
        )
    pool = PoolReader(_read_array(archive, unread.pop(_POOL)) if _POOL in unread else np.zeros(0))

    def read_array(number: int) -> Array:
        return _read_array(archive, unread.pop(f"{number}.npy"))

    def stream_array(entry: Json) -> StreamedArray:
        number, dtype_name, length = entry
        return _stream_array(archive, unread.pop(f"{number}.npy"), np.dtype(dtype_name), length)

    def migrate_and_rebuild(stored: StoredAccumulator) -> T:
        return rebuild(migrations.migrate(stored, version))

    readers: ArrayReaders = {"$array": read_array, "$pooled": pool.take, "$stream": stream_array}
    fields = decode(header, readers, migrate_and_rebuild)
    expect(not unread and not len(pool.unread), "it holds arrays that its header does not mention")
    return migrate_and_rebuild(StoredAccumulator(fields["kind"], fields["settings"], fields["state"]))


def _read_array(archive: Archive, member: zipfile.ZipInfo) -> Array:
    """Read a .npy member, and refuse one that is damaged or holds anything but plain numbers."""
    # Read to the end first, so that NumPy parses only bytes that passed their checksum.
    data = np.empty(member.file_size, np.uint8)
    with archive.open(member) as file:
        for start in range(0, len(data), CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            # The reshape raises if the member ends early. Without it, one last byte would be broadcast.
            chunk[:] = np.frombuffer(file.read(CHUNK_BYTES), np.uint8).reshape(chunk.shape)
    header = io.BytesIO(data[:_MAX_NPY_HEADER_BYTES].tobytes())
    expect(np.lib.format.read_magic(header) == (1, 0), "an array has an unknown layout")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(header)
    body = data[header.tell() :]
    expect(dtype.kind in STORABLE_DTYPE_KINDS and not fortran_order, "an array is not plain numbers")
    expect(math.prod(shape) * dtype.itemsize == len(body), "an array's size disagrees with its shape")
    return body.view(dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _stream_array(
    archive: Archive, member: zipfile.ZipInfo, dtype: np.dtype[np.generic], size: int
) -> StreamedArray:
    """Return an array that reads a member in chunks, for as long as the archive is open.

    The checksum is verified only with the last chunk, so the `.npy` header is skipped and not parsed.
    """
    header_bytes = member.file_size - size * dtype.itemsize
    is_valid = dtype.kind in STORABLE_DTYPE_KINDS and type(size) is int and size > 0
    expect(is_valid and 0 < header_bytes <= _MAX_NPY_HEADER_BYTES, "an array's size disagrees with its shape")

    def pieces() -> Iterator[Array]:
        bytes_read = header_bytes
        with archive.open(member) as file:
            prefix = file.read(header_bytes)[:_NPY_PREFIX_BYTES]
            stated_length = int.from_bytes(prefix[8:], "little")
            expect(_NPY_PREFIX_BYTES + stated_length == header_bytes, "an array is misplaced")
            while data := file.read(CHUNK_BYTES):
                bytes_read += len(data)
                yield np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype, copy=False)
        expect(bytes_read == member.file_size, "an array is cut off")

    return StreamedArray(dtype, size, pieces)
