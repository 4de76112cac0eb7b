"""`AlertOptions` says what a monitor is checked for."""

import math
from dataclasses import dataclass
from typing import Any

from streameval.inputs import times
from streameval.monitoring.store.layout import Layout
from streameval.slicing.windowed import Duration
from streameval.statistics.findings.changes import CHANGE_ALPHA

_DAY_SECONDS, _WEEK_SECONDS = 86_400, 7 * 86_400


def default_window(layout: Layout) -> Duration:
    """Return the default length of a window: a day, or one pane if panes do not divide a day."""
    return layout.step if _DAY_SECONDS % times.max_seconds(layout.step) else "1d"


def _default_reference(window: Duration) -> str:
    """Return the length of the fewest windows that cover a week."""
    if isinstance(length := times.parse_length("window", window), str):  # It is in months.
        return length
    return times.length_text(math.ceil(round(_WEEK_SECONDS / length, 6)) * length)


@dataclass(frozen=True)
class AlertOptions:
    """The length of a window, and the arguments of `se.changes`."""

    window: Duration = "1d"
    reference: Any = "7d"
    key: str | None = None
    alpha: float = CHANGE_ALPHA
    min_effect: float | None = None

    @classmethod
    def of(
        cls,
        layout: Layout,
        window: Duration | None = None,
        reference: Any = None,
        key: str | None = None,
        alpha: float | None = None,
        min_effect: float | None = None,
    ) -> "AlertOptions":
        """Return a user's options, with the default in the place of each None."""
        window = default_window(layout) if window is None else window
        reference = _default_reference(window) if reference is None else reference
        return cls(window, reference, key, CHANGE_ALPHA if alpha is None else alpha, min_effect)
