"""Draws the confusion matrix."""

import numpy as np

from streameval.chart_data.confusion import confusion_counts, short_count
from streameval.chart_data.sources import NO_ROWS
from streameval.core.accumulator import Accumulator
from streameval.plots.canvas import Axes, prepare_axes, safe_text, show_message

_MAX_CLASSES = 16


def confusion_matrix(accumulator: Accumulator, ax: Axes = None) -> Axes:
    """Draw the counts, shaded by their share of the true class. Of many classes, show the most confused."""
    labels, counts, shares, class_count, threshold, _ = confusion_counts(accumulator, _MAX_CLASSES)
    names = [safe_text(label, max_lines=2 if class_count <= 8 else 1) for label in labels]
    title = "Confusion matrix"
    if threshold is not None:
        title += f", at threshold {threshold:g}"
    if len(labels) < class_count:
        title = f"The {len(labels)} most confused of {class_count:,} classes"
    ax = prepare_axes(ax, grid=False, title=title, xlabel="Predicted", ylabel="True")
    if not names:
        return show_message(ax, NO_ROWS)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    size = "medium" if len(names) <= 5 else "small" if len(names) <= 8 else "x-small"
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 32 else {}
    ax.set_xticks(range(len(names)), names, size=size, **slant)
    ax.set_yticks(range(len(names)), names, size=size)
    for (row, column), count in np.ndenumerate(counts):
        if count or len(names) <= 5:
            shade = "white" if shares[row, column] > 0.6 else "black"
            text = short_count(count, len(names))
            ax.text(column, row, text, ha="center", va="center", size=size, color=shade)
    return ax
