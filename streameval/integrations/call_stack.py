"""Access to a framework's objects through the call stack, for facts that the framework passes to no hook.

A framework calls a metric with its rows alone. Its callbacks know more, but they run only if the user
registers them, and a forgotten one would give wrong numbers in silence. Each use says what it needs.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def locals_of_callers(*function_names: str) -> Iterator[dict[str, Any]]:
    """Yield the local variables of each running function with one of these names, from the nearest outward.

    A name may include the class, as in "Trainer.fit".
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in function_names or frame.f_code.co_qualname in function_names:
            yield frame.f_locals
        frame = frame.f_back


def locals_of_caller(*function_names: str) -> dict[str, Any]:
    """Return the local variables of the nearest running function with one of these names, or else {}."""
    return next(locals_of_callers(*function_names), {})
