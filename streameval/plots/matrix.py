"""Draws the confusion matrix."""

import numpy as np

from streameval._types import Array, Floats
from streameval.core.accumulator import Accumulator
from streameval.core.evaluator import engine_of, read_state
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.formulas.arithmetic import ratio
from streameval.plots.canvas import Axes, evaluator_for_plot, prepare_axes, safe_text, show_message
from streameval.summaries.confusion import SparseConfusion

_MAX_CLASSES = 16


def confusion_matrix(accumulator: Accumulator, ax: Axes = None) -> Axes:
    """Draw the counts, shaded by their share of the true class. Of many classes, show the most confused."""
    kinds = (BinaryEvaluator, MulticlassEvaluator, ConfusionMatrix)
    evaluator = evaluator_for_plot(
        accumulator, kinds, "a BinaryEvaluator, a MulticlassEvaluator or a ConfusionMatrix"
    )
    title, task = "Confusion matrix", engine_of(evaluator).task
    if isinstance(evaluator, BinaryEvaluator):
        names, counts = ["Negative", "Positive"], task.matrix(read_state(evaluator))
        totals, title = counts.sum(axis=1), f"{title}, at threshold {task.threshold:g}"
    else:
        labels, cells = task.labelled_matrix(read_state(evaluator))
        chosen = _most_confused(cells, len(labels))
        names, counts = [safe_text(labels[index]) for index in chosen], _counts_among(cells, chosen)
        totals = np.bincount(cells.truth, cells.weights, len(labels))[chosen]
        if len(chosen) < len(labels):
            title = f"The {len(chosen)} most confused of {len(labels):,} classes"
    ax = prepare_axes(ax, grid=False, title=title, xlabel="Predicted", ylabel="True")
    if not names:
        return show_message(ax, "No rows have been counted.")
    shares = np.nan_to_num(ratio(counts, totals[:, None]))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    size = "medium" if len(names) <= 5 else "small" if len(names) <= 8 else "x-small"
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 32 else {}
    ax.set_xticks(range(len(names)), names, size=size, **slant)
    ax.set_yticks(range(len(names)), names, size=size)
    for (row, column), count in np.ndenumerate(counts):
        if count or len(names) <= 5:
            shade = "white" if shares[row, column] > 0.6 else "black"
            text = _short_count(count, len(names))
            ax.text(column, row, text, ha="center", va="center", size=size, color=shade)
    return ax


def _most_confused(cells: SparseConfusion, classes: int) -> Array:
    """Return the numbers of the classes to show: all of a few, or else those of the commonest mistakes."""
    if classes <= _MAX_CLASSES:
        return np.arange(classes)
    heaviest = np.lexsort((-cells.weights, cells.truth == cells.prediction))
    pairs = np.column_stack([cells.truth[heaviest], cells.prediction[heaviest]]).ravel()
    return np.array(list(dict.fromkeys(pairs.tolist()))[:_MAX_CLASSES], np.intp)


def _counts_among(cells: SparseConfusion, chosen: Array) -> Floats:
    """Return the part of the matrix that has only the chosen classes."""
    counts = np.zeros((len(chosen), len(chosen)))
    for row, number in enumerate(chosen):
        in_row = cells.truth == number
        counts[row] = [cells.weights[in_row][cells.prediction[in_row] == other].sum() for other in chosen]
    return counts


def _short_count(count: float, classes: int) -> str:
    """Return a count in few enough characters to fit a cell of a matrix of this many classes."""
    longest_in_full = 1e9 if classes <= 3 else 1e4 if classes <= 10 else 1e3
    if count < longest_in_full:
        return f"{count:,.0f}" if count.is_integer() or count >= 100 else f"{count:.2g}"
    for unit, size in (("k", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12)):
        if count < 999.5 * size:
            places = 1 if count < 9.95 * size else 0
            return f"{count / size:.{places}f}{unit}"
    return f"{count:.0e}"
