"""The exceptions that streameval raises."""

import sys
import warnings
from typing import Any, NamedTuple

from streameval._text import show


class Fault(NamedTuple):
    """One bad value in a batch, in parts, so that a file reader can restate it by line and column."""

    argument: str
    position: tuple[Any, ...]  # Indexes, or ":" for a whole axis.
    problem: str  # What follows "is VALUE," or, without a value, the argument itself.
    remedy: str
    key: Any = None  # The entry, where the argument is a dict of columns.
    value: Any = ...

    def told(self, subject: str, spelling: str | None = None) -> str:
        """The message, with the value as `spelling` has it."""
        said = "" if self.value is ... else f"is {spelling or show(self.value)}, "
        return f"{subject} {said}" + self.problem + ".\n" + self.remedy


class Error(Exception):
    """The base of every streameval exception."""


class InputError(Error, ValueError):
    """A batch, a setting or a file was refused. Nothing already counted is lost."""

    _fault: Fault | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The faulty value is the caller's, and may be large or have no pickle.
        return type(self), self.args, {name: own for name, own in vars(self).items() if name != "_fault"}


class MergeError(Error):
    """Two accumulators differ in kind or settings. Both are unchanged."""


class FormatError(Error):
    """Stored state is damaged, or comes from a newer release."""


class SpillError(Error, OSError):
    """Scores could not be written to disk. Users catch it as an `OSError`."""


class StoreError(Error, OSError):
    """A monitor's file is locked, or cannot be written. Users catch it as an `OSError`."""


def warn(message: str) -> None:
    """At the line that called into this package."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("streameval."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def bad_value(fault: Fault) -> InputError:
    entry = "" if fault.key is None else f"[{fault.key!r}]"
    index = f"[{', '.join(map(str, fault.position))}]" if fault.position else ""
    error = InputError(fault.told(f"{fault.argument}{entry}{index}"))
    error._fault = fault
    return error


def fault_of(error: InputError) -> Fault | None:
    return error._fault


def message_of(error: BaseException) -> str:
    """Unlike `str(error)`, it keeps what a `Sentence` mentions."""
    return error.args[0] if isinstance(error, Error) and len(error.args) == 1 else str(error)


def in_order_only(kind: str) -> MergeError:
    return MergeError(
        f"A {kind} does not merge, because the order of its events matters.\n"
        "Send all the events to one, or merge evaluators instead."
    )


def damaged(reason: object) -> FormatError:
    return FormatError(
        f"This is not whole streameval state: {reason}.\n"
        "Use a file that save() wrote, or copy it again from its source."
    )


def expect(condition: object, otherwise: str) -> None:
    """Refuse stored state that breaks an invariant."""
    if not condition:
        raise damaged(otherwise)
