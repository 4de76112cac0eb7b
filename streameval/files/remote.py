"""Files and folders at a URL, which fsspec opens. No message about one shows a password or a token."""

import io
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeGuard, cast
from urllib.parse import unquote

from streameval._extras import needs_extra
from streameval._text import printable
from streameval.errors import InputError

_URL_START = re.compile(r"[a-z][\w+.-]+(::[\w+.-]+)*://", re.IGNORECASE)
# A password may hold any character, so this hides too much rather than too little. Over HTTP, a user's name
# is often a token too, and so is the query of a signed URL.
_SECRETS = r"https?://([^/]*)@", r"://[^:/]*:(.*)@", r"\?(.+)"
_BUFFER_BYTES = 1 << 20


def is_url(value: object) -> TypeGuard[str]:
    """Return whether a value is text such as `s3://bucket/key`, and so is not a local path."""
    return isinstance(value, str) and bool(_URL_START.match(value))


def without_secrets(url: str, text: str | None = None) -> str:
    """Return a URL, or a `text` that may quote it, with stars in place of the URL's password and query.

    >>> without_secrets("ftp://ann:p@ss/word@host/a.csv"), without_secrets("https://host/a.csv?token=1")
    ('ftp://ann:***@host/a.csv', 'https://host/a.csv?***')
    """
    spans = [match.span(1) for pattern in _SECRETS if (match := re.search(pattern, url, re.I | re.S))]
    if text is None:
        hidden = {index for span in spans for index in range(*span)}
        return re.sub("\0+", "***", "".join("\0" if at in hidden else char for at, char in enumerate(url)))
    # A library may quote only a piece of a secret, as it does when it takes a password for a port.
    pieces = {piece for start, stop in spans for piece in re.split(r"[@/?#&:]", url[start:stop]) if piece}
    for piece in sorted(pieces | {*map(unquote, pieces)}, key=len, reverse=True):
        text = text.replace(piece, "***")
    return re.sub(r"(://[^\s?]*\?)[^\s'\"]+", r"\1***", text)


@contextmanager
def reporting_errors(url: str, name: str | None = None) -> Iterator[None]:
    """Turn a client's error into an `InputError` about `url`, or about the file `name` that is under it."""
    subject = repr(name or without_secrets(url))
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each protocol's client has errors of its own.
        # fsspec says that a file is not found whatever went wrong with an HTTP request, and gives the cause.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        reason = printable(without_secrets(url, str(cause) or type(cause).__name__).rstrip("."))
        if isinstance(cause, FileNotFoundError):
            reason = "it does not exist"
        remedy = "Check its spelling, the network and your credentials."
        if isinstance(error, ImportError):
            remedy = "Install the package that fsspec needs for this kind of URL."
        # No traceback may show the client's error, which can quote a password.
        raise InputError(f"{subject} cannot be read: {reason}.\n{remedy}") from None


@dataclass(frozen=True, order=True)
class Url:
    """A remote file or folder, with the methods of `Path` that are needed to list a folder's files."""

    shown: str = field(compare=False)  # Its URL without any secret.
    key: str  # Its path within the file system.
    given: str = field(repr=False, compare=False)  # The URL that the user gave, which may be of a folder.
    system: Any = field(repr=False, compare=False)  # The file system, from fsspec.
    server: str = field(repr=False)  # This tells apart equal keys on different servers.
    details: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Url":
        shown = f"{self.shown.rstrip('/')}/{name}"
        return replace(self, shown=shown, key=posixpath.join(self.key, name), details=None)

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "Url":
        """The folder above it. A bucket is its own parent, as the root of a disk is."""
        if not (key := posixpath.dirname(self.key)):
            return self
        return replace(self, shown=self.shown.rstrip("/").rpartition("/")[0], key=key, details=None)

    @property
    def parents(self) -> list["Url"]:
        return [] if self.parent == self else [self.parent, *self.parent.parents]

    @property
    def size(self) -> int | None:
        """A file's size in bytes, or None if the server does not give it."""
        return (self.details or {}).get("size")

    @property
    def is_stream(self) -> bool:
        """Whether a file is read as a pipe is, since many web servers cannot send a range of bytes."""
        return _is_http(self.given)

    def resolve(self) -> "Url":
        return self

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def iterdir(self) -> Iterator["Url"]:
        with reporting_errors(self.given, self.shown):
            entries = self.system.ls(self.key, detail=True)
        for details in entries:
            key = details["name"].rstrip("/")
            if key.strip("/") != self.key.strip("/"):  # An empty object may stand for the folder itself.
                yield replace(self / posixpath.basename(key), details=details)

    def matches(self, pattern: str) -> list["Url"]:
        """Return what a pattern such as `day=*/*.csv` matches in this folder."""
        step, _, rest = pattern.partition("/")
        if "*" in step:
            found = [entry for entry in sorted(self.iterdir()) if fnmatchcase(entry.name, step)]
        else:
            found = [entry] if (entry := (self / step)._found()) else []
        if not rest:
            return found
        return [match for entry in found if entry.is_dir() for match in entry.matches(rest)]

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open the file. Only the ranges of bytes that are read get fetched, where the protocol allows."""
        return cast(IO[bytes], io.BufferedReader(_RemoteFile(self), _BUFFER_BYTES))

    def _found(self) -> "Url | None":
        """Return it with its details, or None if it does not exist or may not be looked at."""
        with reporting_errors(self.given, self.shown):
            try:
                return self if self.details else replace(self, details=self.system.info(self.key))
            except (FileNotFoundError, PermissionError):  # Access is often granted to one folder alone.
                return None

    def _type(self) -> str | None:
        return found.details["type"] if (found := self._found()) and found.details else None


def find_urls(url: str) -> list[Url | Path]:
    """Return the file or folder at a URL. As no shell can expand a `*` in one, return all that it matches."""
    with needs_extra("remote"):
        import fsspec

    base, pattern = url, ""
    if "*" in url.rpartition("@")[2] and not _is_http(url):
        base = url[: url.rindex("/", 0, url.index("*", url.rfind("@") + 1))]
        pattern = url[len(base) + 1 :]
    with reporting_errors(url):
        if "**" in pattern:
            raise InputError(f"{without_secrets(url)!r} has **.\nPass the folder, and all under it is read.")
        # An instance that fsspec had kept would remember a folder's files as they were before.
        system, key = fsspec.core.url_to_fs(base, skip_instance_cache=True)
        server = "/".join(url.split("/")[:3])
        root = Url(without_secrets(base), key.rstrip("/") or key, url, system, server, system.info(key))
        found = root.matches(pattern) if pattern else [root]
        if not found:
            raise FileNotFoundError
    return [Path(entry.key) if url.startswith("file://") else entry for entry in found]


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


class _RemoteFile(io.RawIOBase):
    """An open remote file, whose errors are `InputError`s that hold no secret."""

    def __init__(self, url: Url) -> None:
        self._url, self._file = url, None
        settings = {"block_size": 0} if url.is_stream else {"cache_type": "none"}
        with reporting_errors(url.given, url.shown):
            self._file = url.system.open(url.key, "rb", **settings)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return not self._url.is_stream

    def readinto(self, buffer: Any, /) -> int:
        data = self._call("read", len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if self._url.is_stream:
            raise io.UnsupportedOperation("seek")
        self._call("seek", offset, whence)
        return int(self._call("tell"))

    def close(self) -> None:
        if self._file is not None and not self.closed:
            self._call("close")
        super().close()

    def _call(self, method: str, *arguments: int) -> Any:
        with reporting_errors(self._url.given, self._url.shown):
            return getattr(self._file, method)(*arguments)
