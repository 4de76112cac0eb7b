"""`AlertOptions` says what a monitor is checked for."""

from dataclasses import dataclass
from typing import Any

from streameval.slicing.windowed import Duration


@dataclass(frozen=True)
class AlertOptions:
    """The arguments of `Monitor.check`, as the user gave them. `se.changes` explains the last four."""

    window: Duration = "1d"
    reference: Any = "7d"
    key: str | None = None
    alpha: float = 0.01
    min_effect: float | None = None
