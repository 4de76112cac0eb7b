"""The metrics of a confusion matrix with any number of classes, from three counts per class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.formulas.arithmetic import ROUNDING, ratio, unit_scale
from streameval.formulas.ragged import sums
from streameval.formulas.rates import overlaps


class ClassCounts(NamedTuple):
    """Each class against the rest."""

    tp: Floats
    fp: Floats
    fn: Floats

    @classmethod
    def of(cls, truth: Array, prediction: Array, weights: Floats | None, classes: int) -> "ClassCounts":
        wrong = np.ones(len(truth)) if weights is None else weights.copy()
        tp = sums(truth[right := (truth == prediction).nonzero()[0]], wrong[right], classes)
        wrong[right] = 0
        return cls(tp, sums(prediction, wrong, classes), sums(truth, wrong, classes))

    def matrices(self) -> Floats:
        """Each class's `[[tn, fp], [fn, tp]]`, where every row has one true class and one predicted."""
        others = sum_of_others(self.support)
        tn = others - self.fp
        # Where the difference is only rounding, there are none.
        tn[(tn < others * ROUNDING) & (tn != np.round(tn))] = 0
        return np.stack([np.maximum(tn, 0), self.fp, self.fn, self.tp], axis=1).reshape(-1, 2, 2)

    @property
    def support(self) -> Floats:
        return self.tp + self.fn

    @property
    def predicted(self) -> Floats:
        return self.tp + self.fp


def class_rates(counts: ClassCounts, betas: Sequence[float] = ()) -> dict[str, Floats]:
    """The rates that need no true negatives, and so can be averaged over classes."""
    shares = {"precision": ratio(counts.tp, counts.predicted), "recall": ratio(counts.tp, counts.support)}
    return shares | overlaps(*counts, betas)


def averages(values: Floats, support: Floats, included: Mask) -> dict[str, float]:
    """The plain mean and the mean weighted by support, over the included classes. A nan counts as 0."""
    values, support = np.nan_to_num(values[included]), support[included]
    support = support * unit_scale(support.sum())
    return {
        "macro": ratio(values.sum(), len(values)),
        "weighted": ratio((values * support).sum(), support.sum()),
    }


def agreement(counts: ClassCounts) -> dict[str, float]:
    """Matthews' correlation and Cohen's kappa, which share a numerator."""
    scale = unit_scale(counts.support.sum())
    tp, fp, true, predicted = (
        part * scale for part in (counts.tp, counts.fp, counts.support, counts.predicted)
    )
    other_true, other_predicted = sum_of_others(true), sum_of_others(predicted)
    covariance = (tp * other_true - fp * true).sum()
    spread = np.sqrt((true * other_true).sum()) * np.sqrt((predicted * other_predicted).sum())
    return {
        "mcc": np.clip(covariance / spread, -1, 1) if spread else np.nan,
        "cohen_kappa": ratio(covariance, (true * other_predicted).sum()),
    }


def ordinal_kappas(truth: Array, prediction: Array, weights: Floats, gaps: Floats) -> dict[str, float]:
    """Cohen's kappa where a mistake costs its distance, or the square of that.

    The weights are those of the matrix's cells, and `gaps` are the distances between neighbouring classes.
    """
    shares, scale = np.nan_to_num(ratio(weights, weights.sum())), np.append(0, gaps.cumsum())
    distance = np.abs(scale[truth] - scale[prediction])
    margins = np.array([sums(labels, shares, len(scale)) for labels in (truth, prediction)])
    below, above = margins.cumsum(axis=1)[:, :-1], margins[:, ::-1].cumsum(axis=1)[:, -2::-1]
    # A distance is the sum of the gaps that it crosses, and its square is the sum of their pairs' products.
    crossed = gaps * below * above[::-1]
    linear = crossed.sum()
    quadratic = 2 * ((gaps * below).cumsum(axis=1) * gaps * above[::-1]).sum() - (gaps * crossed).sum()
    return {
        "cohen_kappa_linear": 1 - ratio((shares * distance).sum(), linear),
        "cohen_kappa_quadratic": 1 - ratio((shares * distance**2).sum(), quadratic),
    }


def sum_of_others(values: Floats) -> Floats:
    """For each entry, the sum of all the others. The total minus the entry would cancel if it dominates."""
    others = np.zeros(values.shape)
    others[1:] += values[:-1].cumsum(0)
    others[:-1] += values[:0:-1].cumsum(0)[::-1]
    return others
