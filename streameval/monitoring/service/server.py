"""Runs the service on waitress, with room for many connections and an answer for a body of any size."""

import ctypes
import gc
import logging
import os
import platform
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from streameval._extras import needs_extra

with needs_extra("serve"):
    import waitress
    from flask import Flask
    from waitress.buffers import OverflowableBuffer
    from waitress.channel import HTTPChannel
    from waitress.parser import HTTPRequestParser
    from waitress.server import BaseWSGIServer
    from waitress.utilities import BadRequest

    from streameval.monitoring.service.intake import MAX_BODY_BYTES

THREADS = 16
_MAX_CONNECTIONS = 5000  # Each one slows every request a little, since waitress polls them all.
_FILES_PER_CONNECTION = 3  # These are its socket, and temporary files for a large body and a large response.
_OTHER_FILES = 64  # These are for the database and for Python.
_M_ARENA_MAX = -8  # The number of this setting in glibc's malloc.h.
_IDLE_SECONDS_WHEN_FULL = 1.0  # A client that has just connected gets this long to send its request.


def serve(app: Flask, host: str, port: int, announce: Callable[[int], None]) -> None:
    """Serve until interrupted. `announce` is called with the port, which the system picks if `port` is 0."""
    _share_one_heap()
    sockets: dict[int, object] = {}
    server = waitress.create_server(
        app,
        map=sockets,
        host=host,
        port=port,
        threads=THREADS,
        connection_limit=_make_room_for_connections(),
        asyncore_use_poll=True,  # The default, `select`, cannot watch more than 1,024 files.
        recv_bytes=2**16,  # Every read polls all the connections, so few large reads are best.
        # Past this limit, waitress hangs up on a client that is still sending, which then sees no answer.
        max_request_body_size=sys.maxsize,
    )
    listeners = [listener for listener in sockets.values() if isinstance(listener, BaseWSGIServer)]
    for listener in listeners:  # A host name may have several addresses.
        listener.channel_class = _Connection
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    # If the database goes away during a read, the pool logs a traceback beside the error that we report.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    gc.freeze()  # Otherwise each full collection walks all the imported modules.
    announce(int(listeners[0].effective_port))
    server.run()


def _share_one_heap() -> None:
    """Stop glibc from giving each thread a heap of its own, which would take a report time to fill."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _make_room_for_connections() -> int:
    """Raise the process's limit on open files if it is low, and return how many connections it allows."""
    if sys.platform == "win32":
        return 500  # Windows has no `poll`, and its `select` watches 512 sockets.
    import resource

    wanted = _OTHER_FILES + _FILES_PER_CONNECTION * _MAX_CONNECTIONS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed, attainable = (
        wanted if limit == resource.RLIM_INFINITY else min(limit, wanted) for limit in limits
    )
    if allowed < attainable:
        with suppress(OSError, ValueError):  # The system may have a lower limit than it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (attainable, limits[1]))
            allowed = attainable
    return max((allowed - _OTHER_FILES) // _FILES_PER_CONNECTION, 10)


class _TruncatedBody(OverflowableBuffer):  # type: ignore[misc]
    """Keeps just enough of a body for the app to see that it is too large, and discards the rest."""

    def append(self, data: bytes) -> None:
        if len(self) <= MAX_BODY_BYTES:
            super().append(data)


class _Request(HTTPRequestParser):  # type: ignore[misc]
    """Reads a request of any length to its end, in bounded memory and disk."""

    def parse_header(self, header: bytes) -> None:
        super().parse_header(header)
        if self.body_rcv is not None:
            self.body_rcv.buf = _TruncatedBody(self.adj.inbuf_overflow)

    def received(self, data: bytes) -> int:
        consumed: int = super().received(data)
        # Waitress keeps these lines in memory, and only its limit on the body would bound them.
        if (
            self.chunked
            and len(self.body_rcv.control_line + self.body_rcv.trailer) > self.adj.max_request_header_size
        ):
            self.error, self.completed = BadRequest("A line between the chunks is too long."), True
        return consumed


class _Connection(HTTPChannel):  # type: ignore[misc]
    """A connection that closes if it is idle while the server has no room for new ones."""

    parser_class = _Request

    def readable(self) -> bool:
        if self.server.in_connection_overflow:
            is_busy = self.request is not None or self.requests or self.total_outbufs_len
            if not is_busy and time.time() - self.last_activity > _IDLE_SECONDS_WHEN_FULL:
                self.will_close = True
        return bool(super().readable())
