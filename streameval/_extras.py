"""The error for a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an optional dependency, so that its ImportError says which extra to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"This part of streameval needs its {extra} extra ({error}).\n"
            f'Install streameval[{extra}]: pip install ".[{extra}]" in a clone of streameval.',
            name=error.name,
        ) from error
