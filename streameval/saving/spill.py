"""Scratch space on disk for state that outgrows memory."""

import errno
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from streameval._types import Array
from streameval.errors import SpillError

# Each file stays open, and macOS allows a process only 256. Once there are many, the newest is shared until
# it holds an eighth of all the bytes, so the number of files grows only with the logarithm of the bytes.
_FILES_BEFORE_SHARING = 48
_SHARED_FILE_DIVISOR = 8


class _TemporaryFile:
    """A file without a name, which the system frees once nothing uses it, even if the process is killed."""

    def __init__(self, folder: str | None, size: int) -> None:
        self.stream = tempfile.TemporaryFile(buffering=0, prefix="streameval-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self.process_and_folder = os.getpid(), folder
        self.size = size  # The bytes that are reserved, whether or not they have been written.
        self.resize_lock = threading.Lock()  # Nobody waits for it, since a new file will do as well.


_OPEN_FILES: "weakref.WeakValueDictionary[int, _TemporaryFile]" = weakref.WeakValueDictionary()


def _reserve(size: int, folder: str | None) -> tuple[_TemporaryFile, int]:
    """Reserve `size` bytes, and return their file and their offset in it.

    No region of a file is used twice, since a forked child may still read it.
    """
    file = _file_to_share(folder)
    if file is not None and file.resize_lock.acquire(blocking=False):
        start, file.size = file.size, file.size + size
        file.resize_lock.release()
        return file, start
    file = _TemporaryFile(folder, size)
    _OPEN_FILES[id(file)] = file
    return file, 0


def _file_to_share(folder: str | None) -> _TemporaryFile | None:
    """Return this process's newest file in the folder, or None if a new file should be opened."""
    files = [file for reference in _OPEN_FILES.valuerefs() if (file := reference())]
    if len(files) < _FILES_BEFORE_SHARING or not hasattr(os, "pwrite"):
        return None
    in_folder = [file for file in files if file.process_and_folder == (os.getpid(), folder)]
    if in_folder and in_folder[-1].size * _SHARED_FILE_DIVISOR < sum(file.size for file in files):
        return in_folder[-1]
    return None


class SpillFile:
    """A region of `size` bytes in a temporary file, with offsets in bytes from the region's start.

    Every read and write names its offset, so threads and forked children share no file position.
    """

    def __init__(self, folder: str | None, size: int) -> None:
        self._folder, self._size = folder, size
        with self._raising_spill_errors():
            self._file, self._start = _reserve(size, folder)

    def write(self, offset: int, values: Array) -> None:
        """Write an array's bytes at this offset, or raise `SpillError`."""
        unwritten, stream = np.ascontiguousarray(values).view(np.uint8).data, self._file.stream
        offset += self._start
        with self._raising_spill_errors():
            while unwritten:
                if hasattr(os, "pwrite"):
                    written = os.pwrite(stream.fileno(), unwritten, offset)
                else:  # Windows has no pwrite. No file is shared there, so it is safe to seek.
                    stream.seek(offset)
                    written = stream.write(unwritten)
                unwritten, offset = unwritten[written:], offset + written

    def read(self, offset: int, count: int, dtype: np.dtype[np.generic]) -> Array:
        """Return the `count` values that start at this offset."""
        values, descriptor = np.empty(count, dtype), self._file.stream.fileno()
        offset += self._start
        if not count:
            return values
        if hasattr(os, "preadv") and os.preadv(descriptor, [values.data], offset) == values.nbytes:
            return values
        # The system has no preadv, or the read fell short. A memory map must start at an aligned offset.
        padding = offset % mmap.ALLOCATIONGRANULARITY
        length = padding + values.nbytes
        with mmap.mmap(descriptor, length, offset=offset - padding, access=mmap.ACCESS_READ) as mapped:
            return np.frombuffer(mapped[padding:], dtype)

    @contextmanager
    def _raising_spill_errors(self) -> Iterator[None]:
        """Turn an `OSError` into a `SpillError` that names the folder and a remedy."""
        try:
            yield
        except OSError as error:
            if hasattr(self, "_file"):  # It is unset if the file could not be opened.
                self._free_disk_space()
            if error.errno in (errno.EMFILE, errno.ENFILE):
                remedy = "Close some files or raise the limit on open files (ulimit -n), and repeat it."
            else:
                remedy = (
                    "Free some space and repeat it, "
                    "or merge this evaluator into a new one with another spill_dir."
                )
            raise SpillError(
                error.errno,
                f"Cannot spill scores to {self._folder or tempfile.gettempdir()!r}: {error.strerror}. "
                f"This call changed nothing.\n{remedy}",
            ) from error

    def _free_disk_space(self) -> None:
        """Free this region after a failed write, since the traceback would keep it alive on a full disk."""
        file = self._file
        # The lock is never released, so that no more regions are reserved in this file.
        if file.resize_lock.acquire(blocking=False) and file.size == self._start + self._size:
            with suppress(OSError):
                if self._start:
                    file.stream.truncate(self._start)
                else:
                    file.stream.close()
