"""The metrics of a confusion matrix with any number of classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.formulas.arithmetic import ROUNDING_TOLERANCE, ratio, sum_of_others, unit_scale
from streameval.formulas.ragged import sum_by_group
from streameval.formulas.rates import f1, iou, other_f_scores


class ClassCounts(NamedTuple):
    """The true positives, false positives and false negatives of each class against the rest."""

    tp: Floats
    fp: Floats
    fn: Floats

    @classmethod
    def of(cls, truth: Array, prediction: Array, weights: Floats | None, classes: int) -> "ClassCounts":
        """Count rows, given the number of each row's true class and of its predicted class."""
        weights = np.ones(len(truth)) if weights is None else weights.copy()
        correct = (truth == prediction).nonzero()[0]
        tp = sum_by_group(truth[correct], weights[correct], classes)
        weights[correct] = 0
        return cls(tp, sum_by_group(prediction, weights, classes), sum_by_group(truth, weights, classes))

    def matrices(self) -> Floats:
        """Return each class's `[[tn, fp], [fn, tp]]`. Every row must have exactly one true class."""
        others = sum_of_others(self.support)
        tn = others - self.fp
        # A tiny remainder that is not a whole count is only rounding.
        tn[(tn < others * ROUNDING_TOLERANCE) & (tn != np.round(tn))] = 0
        return np.stack([np.maximum(tn, 0), self.fp, self.fn, self.tp], axis=1).reshape(-1, 2, 2)

    @property
    def support(self) -> Floats:
        """The weight of the rows that truly belong to each class."""
        return self.tp + self.fn

    @property
    def predicted(self) -> Floats:
        """The weight of the rows that were predicted as each class."""
        return self.tp + self.fp


def class_rates(counts: ClassCounts, betas: Sequence[float] = ()) -> dict[str, Floats]:
    """Return each class's precision, recall, F scores and IoU: the rates that need no true negatives."""
    rates = {"precision": ratio(counts.tp, counts.predicted), "recall": ratio(counts.tp, counts.support)}
    return rates | {"f1": f1(*counts), **other_f_scores(*counts, betas), "iou": iou(*counts)}


def class_averages(values: Floats, support: Floats, included: Mask) -> dict[str, float]:
    """Return the macro mean and the support-weighted mean of the included classes. A nan counts as 0."""
    values, support = np.nan_to_num(values[included]), support[included]
    support = support * unit_scale(support.sum())
    return {
        "macro": ratio(values.sum(), len(values)),
        "weighted": ratio((values * support).sum(), support.sum()),
    }


def mcc_and_kappa(counts: ClassCounts) -> dict[str, float]:
    """Return Matthews' correlation (in Gorodkin's form) and Cohen's kappa, which share a numerator."""
    scale = unit_scale(counts.support.sum())
    tp, fp = counts.tp * scale, counts.fp * scale
    true, predicted = counts.support * scale, counts.predicted * scale
    other_true, other_predicted = sum_of_others(true), sum_of_others(predicted)
    covariance = (tp * other_true - fp * true).sum()
    deviations = np.sqrt((true * other_true).sum()) * np.sqrt((predicted * other_predicted).sum())
    return {
        "mcc": np.clip(covariance / deviations, -1, 1) if deviations else np.nan,
        "cohen_kappa": ratio(covariance, (true * other_predicted).sum()),
    }


def ordinal_kappas(truth: Array, prediction: Array, weights: Floats, gaps: Floats) -> dict[str, float]:
    """Return Cohen's linear and quadratic weighted kappas: 1 - the observed cost / the cost by chance.

    `truth`, `prediction` and `weights` list the occupied cells of the confusion matrix. `gaps` are the
    distances between neighbouring classes. A mistake costs its distance, or the square of that.
    """
    shares, positions = np.nan_to_num(ratio(weights, weights.sum())), np.append(0, gaps.cumsum())
    distance = np.abs(positions[truth] - positions[prediction])
    # The first row of these three arrays is for the true classes, and the second for the predicted ones.
    marginals = np.array([sum_by_group(labels, shares, len(positions)) for labels in (truth, prediction)])
    below_gap, above_gap = marginals.cumsum(axis=1)[:, :-1], marginals[:, ::-1].cumsum(axis=1)[:, -2::-1]
    # A distance is the sum of the gaps that it crosses, and its square is the sum of their pairs' products.
    # So the costs by chance need no array of all the pairs of classes.
    crossed = gaps * below_gap * above_gap[::-1]
    crossed_pairs = (gaps * below_gap).cumsum(axis=1) * gaps * above_gap[::-1]
    chance_linear, chance_quadratic = crossed.sum(), 2 * crossed_pairs.sum() - (gaps * crossed).sum()
    return {
        "cohen_kappa_linear": 1 - ratio((shares * distance).sum(), chance_linear),
        "cohen_kappa_quadratic": 1 - ratio((shares * distance**2).sum(), chance_quadratic),
    }
