"""The base class of the readers, which turn the arguments of `update` into checked rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

from streameval._types import Label
from streameval.errors import InputError
from streameval.inputs.calls import PackedCall
from streameval.inputs.rows import Rows
from streameval.inputs.schema import Schema

Event: TypeAlias = tuple[Any, ...]  # One checked row as Python scalars, such as (label, score, weight).


class Reader(ABC):
    """The part of a task that checks all that can be known from one batch alone. It remembers nothing.

    A batch goes through `bind` and then `read`. A subclass must set `schema` and implement `read`. It may
    also implement `as_event` and `read_events`, which give single rows a fast path without NumPy.

    Attributes:
        schema: The arguments that `update` takes.
        known_labels: The labels that the settings fix, in the order of their class numbers.
        event_size: The number of values in each tuple that `as_event` returns.
        event_score_range: An open interval. A float inside it, with the label 0 or 1, is a valid event, so
            a caller need not even ask `as_event`. The default interval is empty.
    """

    schema: Schema
    known_labels: Sequence[Label] = ()
    event_size = 3
    event_score_range = 0.0, 0.0

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> PackedCall:
        """Pack the positional and the keyword arguments of `update` into one *call*, as `calls.py` describes.

        A wrapper's reader overrides this method, and removes its own argument from `named`.
        """
        return self.call(*batch, **named) if named else self.call(*batch)

    def call(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> PackedCall:
        """Return the arguments as a tuple. This method has the signature of `update`, which Python checks."""
        return y_true, y_score, sample_weight

    call.__qualname__ = "update"  # Python's TypeError for a wrong argument then names the user's method.

    def __init_subclass__(cls) -> None:
        cls.call.__qualname__ = "update"

    @abstractmethod
    def read(self, call: PackedCall) -> Rows:
        """Return the batch as checked rows, or raise `InputError`."""

    def read_lists(self, relevant: Any, ranked: Any, sample_weight: Any, **named: Any) -> Rows:
        """Return the arguments of `update_lists` as checked rows, or raise `InputError`.

        A wrapper's reader takes its own argument, such as `by`, and passes the rest on to its template's.
        """
        raise InputError("update_lists is for a template that is a plain RankingEvaluator.\nUse update.")

    def as_event(self, constraints: Any, call: PackedCall) -> Event | None:
        """Return the call as an event, if it is one surely valid row that leaves `constraints` unchanged.

        None leaves the call to `read`. This method runs for every call, so it must not use NumPy.
        """
        return None

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        """Return many events as rows. `events` has a sequence for each of the `event_size` values."""
        raise NotImplementedError
