"""The metrics of a confusion matrix with any number of classes.

The classes are on the last axis of each array. An axis for groups, such as slices, may come before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask, Numbers
from streameval.formulas.arithmetic import ROUNDING_TOLERANCE, ratio, sum_of_others, unit_scale
from streameval.formulas.ragged import repeat_over_segments, segment_sums, sum_by_group
from streameval.formulas.rates import f1, iou, other_f_scores


class ClassPairs(NamedTuple):
    """The true and the predicted class numbers of some rows or cells, which `edges` cuts into groups."""

    truth: Array
    prediction: Array
    weights: Floats | None
    edges: Array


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

    @classmethod
    def of_groups(cls, rows: ClassPairs, classes: int) -> "ClassCounts":
        """Count the rows of each group, into arrays of shape (groups, classes)."""
        truth, prediction, group_count = rows.truth, rows.prediction, len(rows.edges) - 1
        if group_count > 1:  # Number the classes of each group apart.
            offsets = repeat_over_segments(classes * np.arange(group_count), rows.edges)
            truth, prediction = truth + offsets, prediction + offsets
        counts = cls.of(truth, prediction, rows.weights, group_count * classes)
        return cls(*(column.reshape(group_count, classes) for column in counts))

    def of_group(self, group: int) -> "ClassCounts":
        """Return one group's counts, without the axis of groups."""
        return ClassCounts(*(column[group] for column in self))

    def matrices(self) -> Floats:
        """Return each class's `[[tn, fp], [fn, tp]]`. It needs one group, and one true class for each row."""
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


def class_averages(values: Floats, support: Floats, included: Mask) -> dict[str, Numbers]:
    """Return the macro mean and the support-weighted mean of the included classes. A nan counts as 0."""
    values, support = np.where(included & ~np.isnan(values), values, 0), np.where(included, support, 0)
    support = support * unit_scale(support.sum(-1, keepdims=True))
    return {
        "macro": ratio(values.sum(-1), included.sum(-1)),
        "weighted": ratio((values * support).sum(-1), support.sum(-1)),
    }


def mcc_and_kappa(counts: ClassCounts) -> dict[str, Numbers]:
    """Return Matthews' correlation (in Gorodkin's form) and Cohen's kappa, which share a numerator."""
    scale = unit_scale(counts.support.sum(-1, keepdims=True))
    tp, fp = counts.tp * scale, counts.fp * scale
    true, predicted = counts.support * scale, counts.predicted * scale
    other_true, other_predicted = (sum_of_others(side.T).T.copy() for side in (true, predicted))
    covariance = (tp * other_true - fp * true).sum(-1)
    deviations = np.sqrt((true * other_true).sum(-1)) * np.sqrt((predicted * other_predicted).sum(-1))
    return {
        "mcc": np.where(deviations > 0, np.clip(ratio(covariance, deviations), -1, 1), np.nan),
        "cohen_kappa": ratio(covariance, (true * other_predicted).sum(-1)),
    }


def ordinal_kappas(cells: ClassPairs, gaps: Floats) -> dict[str, Floats]:
    """Return each group's linear and quadratic weighted kappas: 1 - the observed cost / the cost by chance.

    `cells` are the occupied cells of the confusion matrices, with their weights. `gaps` are the distances
    between neighbouring classes. A mistake costs its distance, or the square of that.
    """
    truth, prediction, weights, edges = cells
    assert weights is not None
    shares = ratio(weights, repeat_over_segments(segment_sums(weights, edges), edges))
    positions = np.append(0, gaps.cumsum())
    distance = np.abs(positions[truth] - positions[prediction])
    counts = ClassCounts.of_groups(cells._replace(weights=shares), len(positions))
    # The first axis of these three arrays has the true classes, and then the predicted ones.
    marginals = np.array([counts.support, counts.predicted])
    below_gap, above_gap = marginals.cumsum(-1)[..., :-1], marginals[..., ::-1].cumsum(-1)[..., -2::-1]
    # A distance is the sum of the gaps that it crosses, and its square is the sum of their pairs' products.
    # So the costs by chance need no array of all the pairs of classes.
    crossed = (gaps * below_gap * above_gap[::-1]).sum(0)
    crossed_pairs = ((gaps * below_gap).cumsum(-1) * gaps * above_gap[::-1]).sum(0)
    chance_linear, chance_quadratic = crossed.sum(-1), 2 * crossed_pairs.sum(-1) - (gaps * crossed).sum(-1)
    return {
        "cohen_kappa_linear": 1 - ratio(segment_sums(shares * distance, edges), chance_linear),
        "cohen_kappa_quadratic": 1 - ratio(segment_sums(shares * distance**2, edges), chance_quadratic),
    }
