"""`Reader`: from the arguments of `update` to checked rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from streameval._types import Label
from streameval.inputs.rows import Rows
from streameval.inputs.schema import Schema


class Reader(ABC):
    """It checks all that can be known of a batch by itself, and remembers nothing."""

    schema: Schema
    known: Sequence[Label] = ()  # The labels that the settings number, in order.
    event_size = 3
    plain_scores = 0.0, 0.0  # Strictly between them, a float with the label 0 or 1 is a valid event.

    def bind(self, batch: Sequence[Any], named: dict[str, Any]) -> Any:
        """Pack the arguments of `update` into one value, the *call*. This may change `named`.

        A built-in evaluator's call is a tuple of the labels, the predictions, the weights and any further
        arguments. A user's accumulator has a `Call`. A wrapper's is a pair: the inner call (or a list with
        one for each model), and the argument that the wrapper adds to the end of the schema.
        """
        return self.call(*batch, **named) if named else self.call(*batch)

    def call(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> Any:
        return y_true, y_score, sample_weight

    call.__qualname__ = "update"  # As Python's error on a wrong argument should name it.

    def __init_subclass__(cls) -> None:
        cls.call.__qualname__ = "update"

    @abstractmethod
    def read(self, call: Any) -> Rows: ...

    def event(self, constraints: Any, call: Any) -> tuple[Any, ...] | None:
        """`event_size` plain values, if the call is one row that is surely valid and adds no constraint.

        This takes no NumPy call. None leaves the call to `read`.
        """
        return None

    def read_events(self, events: list[Sequence[Any]]) -> Rows:
        """The rows of many events, from a list of each of their values."""
        raise NotImplementedError
