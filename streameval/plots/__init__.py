"""Figures of an accumulator, drawn with Matplotlib.

Each function takes `ax=` and returns the axes, so that models can be overlaid. A `Sliced` or a `Windowed`
stands for all the rows that it holds, and the models of a `Compared` share the axes.
"""

from streameval._extras import needs_extra

with needs_extra("plot"):
    import matplotlib  # noqa: F401

from streameval.plots.curves import pr, roc, thresholds
from streameval.plots.distributions import calibration, cumulative, scores
from streameval.plots.groups import by_slice, differences, over_time
from streameval.plots.matrix import confusion_matrix

__all__ = [
    "by_slice",
    "calibration",
    "confusion_matrix",
    "cumulative",
    "differences",
    "over_time",
    "pr",
    "roc",
    "scores",
    "thresholds",
]
