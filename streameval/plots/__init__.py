"""Figures of an accumulator, on matplotlib.

Each takes `ax=` and returns the axes, so that models overlay. A `Sliced` or a `Windowed` stands for all the
rows that it holds, and the models of a `Compared` share the axes.
"""

from streameval._extras import needs_extra

with needs_extra("plot"):
    import matplotlib  # noqa: F401

from streameval.plots.curves import pr, roc, thresholds
from streameval.plots.differences import differences
from streameval.plots.distributions import calibration, scores
from streameval.plots.matrix import confusion_matrix
from streameval.plots.parts import by_slice, over_time

__all__ = [
    "by_slice",
    "calibration",
    "confusion_matrix",
    "differences",
    "over_time",
    "pr",
    "roc",
    "scores",
    "thresholds",
]
