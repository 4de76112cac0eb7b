"""Replaces a file so that a crash at any moment leaves the old one or the new."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from streameval.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    target = Path(path).resolve()  # Write through a symbolic link, not over it.
    if Path(path).exists() and not target.is_file():
        raise InputError(
            f"Cannot save to {os.fspath(path)!r}: it is not a regular file.\nPass a file's path."
        )
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            with suppress(OSError):
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        _move(draft, target)
    except BaseException as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno:
            error.filename = os.fspath(path)  # The draft's name means nothing to the caller.
        raise
    _sync_folder(target.parent)


def _move(draft: Path, target: Path) -> None:
    """Windows refuses while a reader or a virus scanner has the target open, which is seldom for long."""
    for pause in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0):
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    draft.replace(target)


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
