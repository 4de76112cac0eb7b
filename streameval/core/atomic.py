"""Tools for changes that no exception, other thread or fork can see half made."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import starmap
from operator import call, setitem
from typing import TypeAlias

from streameval.errors import Error

# Either (object, attribute name, new value) or (list, slice, new items).
Assignment: TypeAlias = tuple[object, str | slice, object]


def assign_atomically(assignments: Iterable[Assignment]) -> None:
    """Make all the assignments or none. No Python code runs between them, so no signal handler can."""
    steps = [
        (setattr if isinstance(target, str) else setitem, owner, target, value)
        for owner, target, value in assignments
    ]
    # Freeing a value can run Python code, so keep the old values alive until the end.
    old_values = [getattr(owner, target) for _, owner, target, _ in steps if isinstance(target, str)]
    deque(starmap(call, steps), maxlen=0)  # Unlike a `for` loop, this runs wholly in C.
    del old_values


class LockOwner:
    """A base class that provides `lock`.

    A forked child gets a new lock, since the thread that held the old one is not there to release it.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Re-entrant, so that a signal handler may read or save.
        _LOCK_OWNERS.add(self)

    def is_held(self) -> bool:
        """Return whether the current thread holds the lock."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def writing(self) -> AbstractContextManager[object]:
        """Return the lock to hold during a change, or raise if the current thread already holds it.

        In that case a signal handler has interrupted another call, which would overwrite the change.
        """
        if self.lock._is_owned():  # type: ignore[attr-defined]
            raise Error(
                "A signal handler tried to change an accumulator in the middle of another call to it.\n"
                "Read or save in the handler. To change it, set a flag there and act on that in your loop."
            )
        return self.lock


def _renew_locks() -> None:
    """Give every owner a new lock, since a thread that held the old one does not survive a fork."""
    for owner in list(_LOCK_OWNERS):
        owner.lock = threading.RLock()


_LOCK_OWNERS: "weakref.WeakSet[LockOwner]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
