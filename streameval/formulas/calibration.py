"""Whether probabilities mean what they say. Arrays go by cell, by (negatives, positives) and by bin."""

from typing import Any, NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Floats
from streameval.formulas.arithmetic import pooled_mean, ratio, unit_scale


class _Points(NamedTuple):
    prob_true: Floats
    prob_pred: Floats
    weight: Floats


class CalibrationCurve(_Points):
    """For each occupied bin: the share of positives, the mean probability, and the weight."""

    @cached
    def bounds(self) -> dict[str, Any]:
        """By those three names, the arrays `(low, high)` that hold what exact scores would give."""
        return {name: (own, own) for name, own in self._asdict().items()}


def calibration_curve(weight: Floats, probability: Floats) -> CalibrationCurve:
    """Of one cell."""
    occupied = weight.any(axis=0)
    weight, probability = weight[:, occupied], probability[:, occupied]
    total = weight.sum(axis=0)
    return CalibrationCurve(
        weight[1] / total, pooled_mean(probability[0], weight[0], probability[1], weight[1]), total
    )


def expected_calibration_error(weight: Floats, probability: Floats) -> Floats:
    weight = _near_one(weight)
    gaps = weight[:, 0] * probability[:, 0] - weight[:, 1] * (1 - probability[:, 1])
    return np.asarray(ratio(np.abs(gaps).sum(axis=1), weight.sum(axis=(1, 2))))


def calibration_ratio(weight: Floats, probability: Floats) -> Floats:
    """The positives expected, over those found."""
    weight = _near_one(weight)
    found = weight[:, 1].sum(axis=1)
    return np.where(found > 0, ratio((weight * probability).sum(axis=(1, 2)), found), np.nan)


def _near_one(weight: Floats) -> Floats:
    return np.asarray(weight * unit_scale(weight.sum(axis=(1, 2), keepdims=True)))


def normalized_entropy(log_loss: Floats, class_weights: Floats) -> Floats:
    """The log loss, over that of always predicting the prevalence.

    >>> normalized_entropy(np.log([2]), np.array([[5.0, 5.0]])).tolist()
    [1.0]
    """
    rare = ratio(class_weights.min(axis=1), class_weights.sum(axis=1))
    rare = np.where(rare > 0, rare, np.nan)
    return np.asarray(ratio(log_loss, -rare * np.log(rare) - (1 - rare) * np.log1p(-rare)))
