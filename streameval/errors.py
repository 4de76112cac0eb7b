"""The exceptions that streameval raises, and helpers that build the common ones."""

import sys
import warnings
from typing import Any, NamedTuple

from streameval._text import show


class Fault(NamedTuple):
    """One bad value in a batch, kept as data so that a file reader can report it by line and column."""

    argument: str
    position: tuple[Any, ...]  # The indexes within the argument. ":" stands for a whole axis.
    problem: str  # The words that follow "y_score[3] is 2.5," or, if there is no value, "y_score[3]".
    remedy: str
    key: Any = None  # The column, if the argument is a dict of columns.
    value: Any = ...  # `...` means that no value is shown, since None can be the bad value.
    member: str | None = None  # The member of a `Collection` whose argument it is.

    def to_message(self, subject: str, spelling: str | None = None) -> str:
        """Return the error message about `subject`. `spelling` is the value as a file wrote it, if known."""
        is_value = "" if self.value is ... else f"is {spelling or show(self.value)}, "
        # The problem and the remedy may be `Sentence`s, whose mentions an f-string would lose.
        return f"{subject} {is_value}" + self.problem + ".\n" + self.remedy


class Error(Exception):
    """The base of every streameval exception."""


class InputError(Error, ValueError):
    """A batch, a setting or a file was refused. Nothing already counted is lost."""

    _fault: Fault | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The fault holds the caller's value, which may be large or impossible to pickle.
        return type(self), self.args, {name: value for name, value in vars(self).items() if name != "_fault"}


class ConflictError(InputError):
    """A monitor holds other values for the same rows, and the caller has not said which should count."""


class MergeError(Error):
    """Two accumulators differ in kind or settings. Both are unchanged."""


class FormatError(Error):
    """Stored state is damaged, or comes from a newer release."""


class SpillError(Error, OSError):
    """Scores could not be written to disk. Users catch it as an `OSError`."""


class StoreError(Error, OSError):
    """A monitor's database is locked, or cannot be reached or written. Users catch it as an `OSError`."""


def warn(message: str) -> None:
    """Issue a RuntimeWarning that points at the user's line, the one that called into this package."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("streameval."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def bad_value(fault: Fault, kind: type[InputError] = InputError) -> InputError:
    """Return an `InputError` that names the bad value by argument and index, and carries the fault."""
    column = "" if fault.key is None else f"[{fault.key!r}]"
    index = f"[{', '.join(map(str, fault.position))}]" if fault.position else ""
    member = "" if fault.member is None else f"For {show(fault.member)}: "
    error = kind(fault.to_message(f"{member}{fault.argument}{column}{index}"))
    error._fault = fault
    return error


def fault_of(error: InputError) -> Fault | None:
    """Return the fault that an error carries, or None if the error is not about one value."""
    return error._fault


def message_of(error: BaseException) -> str:
    """Return an error's message. Unlike `str(error)`, this keeps the mentions of a `Sentence`."""
    return error.args[0] if isinstance(error, Error) and len(error.args) == 1 else str(error)


def unmergeable_error(kind: str) -> MergeError:
    """Return the error for merging a kind of accumulator whose result depends on the order of events."""
    return MergeError(
        f"A {kind} does not merge, because the order of its events matters.\n"
        "Send all the events to one, or merge evaluators instead."
    )


def damaged_state_error(reason: object) -> FormatError:
    """Return the error for stored state that cannot be loaded."""
    return FormatError(
        f"This is not whole streameval state: {reason}.\n"
        "Use a file that save() wrote, or copy it again from its source."
    )


def expect(condition: object, otherwise: str) -> None:
    """Check an invariant of stored state, and raise a `FormatError` that says `otherwise` if it fails."""
    if not condition:
        raise damaged_state_error(otherwise)
