"""Writes a file so that a crash at any moment leaves either the old contents or the new."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streameval.errors import InputError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a stream to a temporary file, which replaces `path` if the block ends without an error."""
    target = Path(path).resolve()  # Write through a symbolic link, not over it.
    if Path(path).exists() and not target.is_file():
        raise InputError(
            f"Cannot save to {os.fspath(path)!r}: it is not a regular file.\nPass a file's path."
        )
    # The name is cut short to stay within the file system's limit.
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as stream:
            with suppress(OSError):
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _rename_with_retries(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno:
            error.filename = os.fspath(path)  # The temporary name means nothing to the caller.
        raise
    _sync_folder(target.parent)


def _rename_with_retries(temporary: Path, target: Path) -> None:
    """Rename a file. Windows refuses while a reader or a virus scanner has the target open, so retry."""
    for pause in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0):
        with suppress(PermissionError):
            temporary.replace(target)
            return
        time.sleep(pause)
    temporary.replace(target)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows and some network file systems cannot sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
