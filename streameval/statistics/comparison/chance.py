"""Tests whether a model does better than chance, which is a model whose output ignores the labels."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from streameval._types import Floats
from streameval.report import Report
from streameval.statistics.comparison.jackknife import MIN_ROWS, Interval

# "same" means that the rows rule out a useful model, and "unclear" that they do not.
Outcome: TypeAlias = Literal["better", "worse", "same", "unclear", "untested"]

# The value that chance gives to each key that has one. Of a report's keys, the first here is tested.
CHANCE = {"roc_auc": 0.5, "roc_auc_macro": 0.5, "mcc": 0.0, "pearson": 0.0, "gauc": 0.5}
_TAIL = 0.025  # How often chance alone may pass for better.
_INVERTED_TAIL = 0.001  # Calling a model inverted sends someone to look for a bug, so it takes more.
# These are on the scale of skill, where chance is 0 and a perfect model is 1. An AUC of 0.6 is 0.2.
_USEFUL_SKILL, _INVERTED_SKILL = 0.2, -0.05
_Z = -NormalDist().inv_cdf(_TAIL)


class ClassTests(NamedTuple):
    """The outcome of testing each class against the rest, with the numbers of classes behind it."""

    outcome: Outcome
    better: int
    worse: int
    tested: int


def outcome_of(interval: Interval, chance: float) -> Outcome:
    """Return what the 95% interval of a metric says, if 1 is perfect and chance gives `chance`.

    >>> [outcome_of(interval, 0.5) for interval in [(0.6, 0.7), (0.48, 0.53), (0.4, 0.8), (0.1, 0.3)]]
    ['better', 'same', 'unclear', 'worse']
    """
    if math.isnan(interval[0]) or not chance < 1:
        return "untested"
    low, high = ((end - chance) / (1 - chance) for end in interval)
    if low > 0:
        return "better"
    if high < _INVERTED_SKILL:
        return "worse"
    return "same" if rules_out_a_useful_model(interval, chance) else "unclear"


def rules_out_a_useful_model(interval: Interval, chance: float) -> bool:
    """Return whether all of an interval lies near chance, even if it may be clearly above it.

    >>> rules_out_a_useful_model((0.54, 0.58), 0.5), rules_out_a_useful_model((0.54, 0.62), 0.5)
    (True, False)
    """
    return interval[1] < chance + _USEFUL_SKILL * (1 - chance)


def correlation_interval(correlation: float, rows: float) -> Interval:
    """Return Fisher's 95% interval for the Pearson correlation of independent, unweighted rows."""
    if rows < MIN_ROWS or math.isnan(correlation):
        return math.nan, math.nan
    middle, margin = math.atanh(correlation * (1 - 1e-12)), _Z / math.sqrt(rows - 3)
    return math.tanh(middle - margin), math.tanh(middle + margin)


def class_tests(classes: Sequence[Report]) -> ClassTests:
    """Test each class against the rest, allowing for their number. The rows are independent and unweighted.

    Scores get the Mann-Whitney test, and predicted labels the G-test with Yates's correction.
    """
    cells = np.array([_cells_of(report) for report in classes], float).reshape(-1, 4)
    positives, negatives = cells[:, 0] + cells[:, 2], cells[:, 1] + cells[:, 3]
    if not (has_both := (positives > 0) & (negatives > 0)).any():
        return ClassTests("untested", 0, 0, 0)
    cells, positives, negatives = cells[has_both], positives[has_both], negatives[has_both]
    # The standard deviation that chance gives to 2 AUC - 1. Ties, as in predicted labels, only lower it.
    deviations = np.sqrt((positives + negatives + 1) / (3 * positives * negatives))
    if "roc_auc" in classes[0]:
        aucs = np.array([report.bounds.get("roc_auc", [report["roc_auc"]] * 2) for report in classes])
        skills = 2 * np.clip(0.5, *aucs[has_both].T) - 1  # Binning alone must not make a difference.
        z_scores = skills / deviations
    else:
        skills, z_scores = cells[:, 0] / positives - cells[:, 1] / negatives, _g_test(cells)
    better = int((z_scores > -NormalDist().inv_cdf(_TAIL / len(cells))).sum())
    worse = int((z_scores < NormalDist().inv_cdf(_INVERTED_TAIL / len(cells))).sum())
    outcome: Outcome = "same" if (skills + _Z * deviations).mean() < _USEFUL_SKILL else "unclear"
    if worse > better and skills.mean() < _INVERTED_SKILL:
        outcome = "worse"
    elif better:
        outcome = "better"
    return ClassTests(outcome, better, worse, len(cells))


def _cells_of(report: Report) -> list[float]:
    """Return a class's tp, fp, fn and tn. Without a threshold, no row counts as flagged."""
    if "tp" in report:
        return [report[cell] for cell in ("tp", "fp", "fn", "tn")]
    positives, share = report.get("support", 0), report.get("prevalence", 0)
    return [0, 0, positives, round(positives / share) - positives if share > 0 else 0]


def _g_test(cells: Floats) -> Floats:
    """Return the z-score of each two-class confusion matrix, which is positive if it beats chance."""
    tp, fp, fn, _ = cells.T
    excess = tp - (tp + fp) * (tp + fn) / cells.sum(axis=1)
    expected = cells - np.outer(excess, [1, -1, -1, 1])
    corrected = expected + np.outer(np.sign(excess) * (np.abs(excess) - 0.5).clip(0), [1, -1, -1, 1])
    with np.errstate(all="ignore"):  # A cell is 0 if the model never or always predicts the class.
        statistic = 2 * np.nansum(corrected * np.log(corrected / expected), axis=1)
    return np.asarray(np.sign(excess) * np.sqrt(statistic.clip(0)))
