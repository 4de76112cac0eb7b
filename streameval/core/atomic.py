"""Changes that neither an exception, another thread nor a fork can see half made."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import starmap
from operator import call, setitem
from typing import Any, TypeAlias

from streameval.errors import Error

# An object, an attribute's name and its new value; or a list, a slice of it and its new items.
Assignment: TypeAlias = tuple[Any, str | slice, Any]


def assign(assignments: Iterable[Assignment]) -> None:
    """All of them or none: no Python code runs between the first and the last, so no signal is handled."""
    steps = [(setattr if isinstance(own[1], str) else setitem, *own) for own in assignments]
    # Freeing a value can run code.
    replaced = [getattr(owner, name) for _, owner, name, _ in steps if isinstance(name, str)]
    deque(starmap(call, steps), maxlen=0)
    del replaced


class Locked:
    """A forked child gets a new lock, since the thread that held the old one is not there to release it."""

    def __init__(self) -> None:
        # Re-entrant, so that a signal handler may save.
        self.lock = threading.RLock()
        _LOCKED.add(self)

    def is_held(self) -> bool:
        """By this thread."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def writing(self) -> AbstractContextManager[Any]:
        """The lock, unless a call that a signal handler has stopped holds it: that would undo this change."""
        if self.lock._is_owned():  # type: ignore[attr-defined]
            raise Error(
                "A signal handler tried to change an accumulator in the middle of another call to it.\n"
                "Read or save in the handler. To change it, set a flag there and act on that in your loop."
            )
        return self.lock


def _renew_locks() -> None:
    for owner in list(_LOCKED):
        owner.lock = threading.RLock()


_LOCKED: "weakref.WeakSet[Locked]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
