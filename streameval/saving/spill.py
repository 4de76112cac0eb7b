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

# Each file stays open, and macOS allows a process 256. Past so many, the newest is shared until it is
# an eighth of them all, so their number grows only with the logarithm of the bytes.
_FILES_BEFORE_SHARING, _SHARE = 48, 8


class _File:
    """It has no name, so the system frees it with its last owner, even if the process is killed."""

    def __init__(self, folder: str | None, size: int) -> None:
        self.stream = tempfile.TemporaryFile(buffering=0, prefix="streameval-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self.home, self.size = (os.getpid(), folder), size
        self.growing = threading.Lock()  # Nobody waits for it, since a new file will do as well.


_OPEN: "weakref.WeakValueDictionary[int, _File]" = weakref.WeakValueDictionary()


def _room_for(size: int, folder: str | None) -> tuple[_File, int]:
    """A file, and where the room starts. No room is used twice, since a forked child may still read it."""
    files = [file for reference in _OPEN.valuerefs() if (file := reference())]
    if len(files) >= _FILES_BEFORE_SHARING and hasattr(os, "pwrite"):
        newest = next((file for file in reversed(files) if file.home == (os.getpid(), folder)), None)
        if newest and newest.size * _SHARE < sum(own.size for own in files) and newest.growing.acquire(False):
            start, newest.size = newest.size, newest.size + size
            newest.growing.release()
            return newest, start
    file = _File(folder, size)
    _OPEN[id(file)] = file
    return file, 0


class SpillFile:
    """Room for so many bytes. No way of reading or writing it has a position for threads to fight over."""

    def __init__(self, folder: str | None, size: int) -> None:
        self._folder, self._size = folder, size
        with self._explained():
            self._file, self._start = _room_for(size, folder)

    def write(self, offset: int, values: Array) -> None:
        rest, stream = np.ascontiguousarray(values).view(np.uint8).data, self._file.stream
        offset += self._start
        with self._explained():
            while rest:
                if hasattr(os, "pwrite"):
                    written = os.pwrite(stream.fileno(), rest, offset)
                else:  # Then no file is shared.
                    stream.seek(offset)
                    written = stream.write(rest)
                rest, offset = rest[written:], offset + written

    def read(self, offset: int, count: int, dtype: np.dtype[np.generic]) -> Array:
        values, number, offset = np.empty(count, dtype), self._file.stream.fileno(), self._start + offset
        if not count or (hasattr(os, "preadv") and os.preadv(number, [values.data], offset) == values.nbytes):
            return values
        skip = offset % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(number, skip + values.nbytes, offset=offset - skip, access=mmap.ACCESS_READ) as mapped:
            return np.frombuffer(mapped[skip:], dtype)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if hasattr(self, "_file"):
                self._give_back()
            remedy = (
                "Close some files or raise the limit on open files (ulimit -n), and repeat it."
                if error.errno in (errno.EMFILE, errno.ENFILE)
                else "Free some space and repeat it, "
                "or merge this evaluator into a new one with another spill_dir."
            )
            raise SpillError(
                error.errno,
                f"Cannot spill scores to {self._folder or tempfile.gettempdir()!r}: {error.strerror}. "
                f"This call changed nothing.\n{remedy}",
            ) from error

    def _give_back(self) -> None:
        """The traceback keeps this object alive, and the disk is needed now. The file takes no more."""
        file = self._file
        if file.growing.acquire(False) and file.size == self._start + self._size:
            with suppress(OSError):
                file.stream.truncate(self._start) if self._start else file.stream.close()
