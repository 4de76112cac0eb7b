"""Makes a fork wait until no other thread is in a transaction, and closes the idle connections before it.

A child that inherited a connection could corrupt the database, or wait for ever on its copy of a lock.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

_ENGINES: "weakref.WeakSet[sa.Engine]" = weakref.WeakSet()
_BUSY_THREADS: set[int] = set()
_ENTRANCE = threading.RLock()  # A fork holds it, so that no new transaction begins.
_THREAD_LEFT = threading.Condition()


def close_before_forks(engine: sa.Engine) -> None:
    with holding_off_forks():  # A fork goes through the set, which must not grow meanwhile.
        _ENGINES.add(engine)


def close_idle_connections() -> None:
    """Close every connection to any monitor that this process is not using at this moment."""
    for engine in list(_ENGINES):
        engine.pool.dispose()


@contextmanager
def holding_off_forks() -> Iterator[None]:
    """Keep other threads from forking during this block."""
    if (thread := threading.get_ident()) in _BUSY_THREADS:
        yield
        return
    try:
        with _ENTRANCE:
            _BUSY_THREADS.add(thread)
        yield
    finally:
        with _THREAD_LEFT:
            _BUSY_THREADS.discard(thread)
            _THREAD_LEFT.notify_all()


def _before_fork() -> None:
    _ENTRANCE.acquire()
    with _THREAD_LEFT:
        _THREAD_LEFT.wait_for(lambda: not _BUSY_THREADS - {threading.get_ident()})
    close_idle_connections()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_ENTRANCE.release, after_in_child=_ENTRANCE.release
    )
