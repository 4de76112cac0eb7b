"""The cells of a confusion matrix, and its most confused pairs of classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Label
from streameval.chart_data.sources import evaluator_for_chart
from streameval.core.accumulator import Accumulator, settings_of
from streameval.core.evaluator import engine_of, read_state
from streameval.evaluators.binary import BinaryEvaluator
from streameval.evaluators.confusion_matrix import ConfusionMatrix
from streameval.evaluators.multiclass import MulticlassEvaluator
from streameval.formulas.arithmetic import ratio


class _Cells(NamedTuple):
    """The cells of a matrix that hold rows. `truth` and `prediction` are positions in `labels`."""

    labels: Sequence[Label]
    truth: Array
    prediction: Array
    weights: Floats
    totals: Array  # The weight of each true class, with its rows that have no prediction.
    threshold: float | None = None

    @property
    def heaviest_mistakes_first(self) -> Array:
        """The positions of the cells, with the diagonal last."""
        return np.lexsort((-self.weights, self.truth == self.prediction))


class Matrix(NamedTuple):
    """A confusion matrix with the true classes in rows, or of many classes a part of one."""

    labels: list[Label]
    counts: Floats
    shares: Floats  # Of all the rows of each true class, also those whose predicted class is not shown.
    class_count: int
    threshold: float | None
    unpredicted: float  # The weight of the rows that have no prediction, and so are in no column.


class ConfusedPair(NamedTuple):
    """The rows of one class that were taken for another."""

    true: Label
    predicted: Label
    weight: float
    share: float  # Of the true class.


def confusion_counts(accumulator: Accumulator, max_classes: int) -> Matrix:
    """Return the whole matrix of a few classes, or else that of the classes of the heaviest mistakes."""
    cells = _cells_of(accumulator)
    chosen = list(range(len(cells.labels)))
    if len(chosen) > max_classes:
        pairs = np.column_stack([cells.truth, cells.prediction])[cells.heaviest_mistakes_first]
        chosen = list(dict.fromkeys(pairs.ravel().tolist()))[:max_classes]
    place = np.full(len(cells.labels), len(chosen))  # The other classes share one more row and column.
    place[chosen] = range(len(chosen))
    counts = np.zeros((len(chosen) + 1, len(chosen) + 1))
    np.add.at(counts, (place[cells.truth], place[cells.prediction]), cells.weights)
    shares = np.nan_to_num(ratio(counts[:-1, :-1], cells.totals[chosen][:, None]))
    labels = [cells.labels[index] for index in chosen]
    unpredicted = float(cells.totals.sum() - cells.weights.sum())
    if unpredicted <= 1e-9 * cells.totals.sum():  # The two sums may differ by rounding alone.
        unpredicted = 0
    return Matrix(labels, counts[:-1, :-1], shares, len(cells.labels), cells.threshold, unpredicted)


def confused_pairs(accumulator: Accumulator, most: int) -> list[ConfusedPair]:
    """Return the `most` commonest mistakes, with the heaviest first."""
    cells = _cells_of(accumulator)
    first, totals = cells.heaviest_mistakes_first[:most], cells.totals
    return [
        ConfusedPair(cells.labels[true], cells.labels[predicted], float(weight), float(weight / totals[true]))
        for true, predicted, weight in zip(
            cells.truth[first], cells.prediction[first], cells.weights[first], strict=True
        )
        if true != predicted and weight
    ]


def _cells_of(accumulator: Accumulator) -> _Cells:
    kinds = BinaryEvaluator, MulticlassEvaluator, ConfusionMatrix
    wanted = "a BinaryEvaluator, a MulticlassEvaluator or a ConfusionMatrix"
    evaluator = evaluator_for_chart(accumulator, kinds, wanted)
    task, state = engine_of(evaluator).task, read_state(evaluator)
    if isinstance(evaluator, BinaryEvaluator):
        (truth, prediction), counts = np.divmod(np.arange(4), 2), task.matrix(state)
        return _Cells(
            ["Negative", "Positive"], truth, prediction, counts.ravel(), counts.sum(axis=1), task.threshold
        )
    labels, cells = task.labelled_matrix(state)
    totals = np.bincount(cells.truth, cells.weights, len(labels))
    if _may_abstain(evaluator):
        totals = np.array([report["tp"] + report["fn"] for report in evaluator.per_class().values()], float)
    return _Cells(labels, cells.truth, cells.prediction, cells.weights, totals)


def _may_abstain(evaluator: Accumulator) -> bool:
    return isinstance(evaluator, ConfusionMatrix) and settings_of(evaluator)["missing"] == "wrong"


def short_count(count: float, classes: int) -> str:
    """Return a count in few enough characters to fit a cell of a matrix of this many classes."""
    longest_in_full = 1e9 if classes <= 3 else 1e4 if classes <= 10 else 1e3
    if count < longest_in_full:
        return f"{count:,.0f}" if count.is_integer() or count >= 100 else f"{count:.2g}"
    for unit, size in (("k", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12)):
        if count < 999.5 * size:
            places = 1 if count < 9.95 * size else 0
            return f"{count / size:.{places}f}{unit}"
    return f"{count:.0e}"
