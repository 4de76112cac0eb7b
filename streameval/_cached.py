"""A decorator for a property that is computed once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):  # noqa: N801
    """A property that is computed on first use and then kept, like `functools.cached_property`.

    Before Python 3.12 the standard one takes a lock, which a fork can leave held forever.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # If two threads race, `setdefault` gives both the same value.
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
