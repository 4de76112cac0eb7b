"""ROC AUC, average precision and KS, with their bounds. docs/methods/error-bounds.md proves the bounds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask
from streameval.formulas import overlaps
from streameval.formulas.arithmetic import unit_scale
from streameval.formulas.blocks import Estimate, Metric, Page

# A mixed block this many times heavier than its mixed neighbours is mostly one tie.
_TIE_FACTOR = 4


class Share(NamedTuple):
    """A page's part of a fraction: of its numerator, with the room either way, and of its denominator."""

    value: Any
    room_below: Any
    room_above: Any
    out_of: Any


def total(parts: Sequence[Any]) -> Any:
    """Over the pages."""
    return parts[0] if len(parts) == 1 else math.fsum(parts)


def fraction(shares: list[Share]) -> Estimate:
    value, below, above, out_of = map(total, zip(*shares, strict=True))
    return Estimate(*(np.array([value, value - below, value + above]) / out_of).clip(0, 1))


def largest(estimates: list[Estimate]) -> Estimate:
    return Estimate(*np.minimum(np.max(estimates, axis=0), 1))


def _ordered_pairs(page: Page) -> Share:
    """Pairs of a positive and a negative in the right order. Those within one block count a half."""
    positive_scale = page.each(unit_scale(page.ranking.positives))
    negative_scale = page.each(unit_scale(page.ranking.negatives))
    p, q = page.positive * positive_scale, page.negative * negative_scale
    right = page.sum(q * (page.tp_above * positive_scale))
    wrong = page.sum(p * (page.fp_above * negative_scale))
    within = p * q
    tied, unsure = page.sum(within), page.sum(within[page.unsure], page.unsure)
    return Share(right + tied / 2, unsure / 2, unsure / 2, right + tied + wrong)


def _precision_sum(page: Page) -> Share:
    """The precision at each positive's score, summed over the positives."""
    weights = page.positive * page.each(unit_scale(page.ranking.positives))
    precision = page.tp[1:] / np.maximum(page.tp[1:] + page.fp[1:], math.ulp(0))
    below = above = 0.0
    if len(at := page.unsure):
        low, high = _precision_bounds(page, at)
        is_shuffled = page.each(page.ranking.whole, at) & ~_mostly_tied(page)[at]
        estimate = np.where(is_shuffled, _shuffled_precision(page, at), precision[at])
        precision[at] = estimate = estimate.clip(low, high)
        below, above = (page.sum(weights[at] * room, at) for room in (estimate - low, high - estimate))
    return Share(page.sum(weights * precision), below, above, page.sum(weights))


def _precision_bounds(page: Page, at: Array) -> tuple[Floats, Floats]:
    """A block's mean precision with its positives last and one by one, and with them first and tied."""
    high = page.tp[at + 1] / (page.tp[at + 1] + page.fp_above[at])
    # A subnormal cannot be halved exactly, and any smaller step keeps the bound true.
    half_step = np.where(page.ranking.lightest > 1e-300, page.ranking.lightest / 2, 0.0)
    wrong = page.fp[at + 1]
    ahead = np.maximum(page.tp_above[at] + wrong + page.each(half_step, at), math.ulp(0))
    growth = (page.positive[at] / ahead).clip(1e-300, 1e300)
    low = 1 - wrong / ahead * (np.log1p(growth) / growth)
    return low.clip(0, high), high


def _shuffled_precision(page: Page, at: Array) -> Floats:
    """The precision at a block's middle positive, if its rows are in random order."""
    middle = page.tp_above[at] + (page.positive[at] + page.each(page.ranking.lightest, at)) / 2
    precision: Floats = middle / (middle + page.fp_above[at] + page.negative[at] / 2)
    return precision


def _mostly_tied(page: Page) -> Mask:
    at = page.mixed.nonzero()[0]
    weights = page.positive[at] + page.negative[at]
    before, after = np.append(0, weights), np.append(weights, 0)
    if page.ranking.edges is not None:  # Another cell's block is no neighbour.
        before[edges := page.ranking.edges_in(at)] = 0
        after[edges] = 0
    tied = np.zeros(len(page.mixed), bool)
    tied[at] = weights / _TIE_FACTOR > np.maximum(before[:-1], after[1:])
    return tied


def _widest_gap(page: Page) -> Estimate:
    """The largest |TPR - FPR| between blocks. Within one, either class may come first."""
    positives, negatives, at = page.ranking.positives, page.ranking.negatives, page.unsure
    tpr, fpr = page.tp[1:] / page.each(positives), page.fp[1:] / page.each(negatives)
    reached = page.largest(np.abs(tpr - fpr))
    tpr_above, fpr_above = (
        page.tp_above[at] / page.each(positives, at),
        page.fp_above[at] / page.each(negatives, at),
    )
    possible = page.largest(np.maximum(tpr[at] - fpr_above, fpr[at] - tpr_above), at)
    return Estimate(reached, reached, np.maximum(possible, reached))


ROC_AUC = Metric(_ordered_pairs, fraction)
AVERAGE_PRECISION = Metric(
    _precision_sum, fraction, needs_negatives=False, feels_prevalence=True, of_overlapping=overlaps.precision
)
KS = Metric(_widest_gap, largest, is_reached=True, of_overlapping=overlaps.widest_gap)
