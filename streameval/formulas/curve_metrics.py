"""The metrics that summarise a curve: ROC AUC, average precision, KS, recall at an FPR, partial AUC and lift.

Each is a `CurveFormula`, whose bounds cover every order that the rows inside a mixed block could have.
docs/methods/error-bounds.md proves the bounds. `math.ulp(0)`, the smallest float, guards against 0 / 0.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streameval._types import Array, Floats, Mask, Numbers
from streameval.formulas import overlapping_blocks
from streameval.formulas.arithmetic import ROUNDING_TOLERANCE, unit_scale
from streameval.formulas.blocks import BlockPage, CurveFormula, Estimate

_TIE_FACTOR = 4  # A mixed block this many times heavier than its mixed neighbours is mostly one tie.
_TINY_PREVALENCE = 1e-7  # Below this, rounding in the running totals can move lift's cut past the positives.
_CUT_ERROR = 2.0**-46  # The relative error that is then allowed for in the position of the cut.


class _FractionPart(NamedTuple):
    """One page's part of a metric that is a fraction. The errors are those of the numerator."""

    numerator: Numbers
    error_below: Numbers
    error_above: Numbers
    denominator: Numbers


def _sum_pages(parts: Sequence[Numbers]) -> Numbers:
    """Add up one value from each page. With many groups the values are arrays, and there is one page."""
    return parts[0] if len(parts) == 1 else math.fsum(parts)


def _combine_fraction(parts: list[_FractionPart]) -> Estimate:
    """Add up the pages' parts of a fraction, and return its value and bounds."""
    numerator, below, above, denominator = map(_sum_pages, zip(*parts, strict=True))
    return Estimate(*(np.array([numerator, numerator - below, numerator + above]) / denominator).clip(0, 1))


def _combine_max(estimates: list[Estimate]) -> Estimate:
    """Return the largest value and bounds that any page has, up to 1."""
    return Estimate(*np.minimum(np.max(estimates, axis=0), 1))


def _ordered_pairs(page: BlockPage) -> _FractionPart:
    """Count the pairs in which the positive outscores the negative, out of all pairs (Mann and Whitney's U).

    A pair within one block counts a half.
    """
    positive_scale = page.per_block(unit_scale(page.ranking.positives))
    negative_scale = page.per_block(unit_scale(page.ranking.negatives))
    positive, negative = page.positive * positive_scale, page.negative * negative_scale
    right = page.sum(negative * (page.tp_above * positive_scale))
    wrong = page.sum(positive * (page.fp_above * negative_scale))
    within = positive * negative
    tied, uncertain = page.sum(within), page.sum(within[page.uncertain], page.uncertain)
    return _FractionPart(right + tied / 2, uncertain / 2, uncertain / 2, right + tied + wrong)


def _precision_sum(page: BlockPage) -> _FractionPart:
    """Sum the precision at each positive's score, out of the weight of the positives."""
    weights = page.positive * page.per_block(unit_scale(page.ranking.positives))
    precision = page.tp[1:] / np.maximum(page.tp[1:] + page.fp[1:], math.ulp(0))
    below = above = 0.0
    uncertain = page.uncertain
    if len(uncertain):
        low, high = _precision_bounds(page, uncertain)
        are_counts = page.per_block(page.ranking.weights_are_counts, uncertain)
        is_shuffled = are_counts & ~_is_mostly_tied(page)[uncertain]
        estimate = np.where(is_shuffled, _shuffled_precision(page, uncertain), precision[uncertain])
        precision[uncertain] = estimate = estimate.clip(low, high)
        below = page.sum(weights[uncertain] * (estimate - low), uncertain)
        above = page.sum(weights[uncertain] * (high - estimate), uncertain)
    return _FractionPart(page.sum(weights * precision), below, above, page.sum(weights))


def _precision_bounds(page: BlockPage, positions: Array) -> tuple[Floats, Floats]:
    """Return the lowest and highest mean precision that the positives of these blocks can have.

    It is highest if they come first in their block, and are tied. It is lowest if they come last, one by one,
    where an integral bounds the sum of their precisions.
    """
    high = page.tp[positions + 1] / (page.tp[positions + 1] + page.fp_above[positions])
    # A subnormal cannot be halved exactly, and any smaller step keeps the bound true.
    half_step = np.where(page.ranking.min_weight > 1e-300, page.ranking.min_weight / 2, 0.0)
    fp = page.fp[positions + 1]
    ahead = np.maximum(page.tp_above[positions] + fp + page.per_block(half_step, positions), math.ulp(0))
    growth = (page.positive[positions] / ahead).clip(1e-300, 1e300)
    low = 1 - fp / ahead * (np.log1p(growth) / growth)
    return low.clip(0, high), high


def _shuffled_precision(page: BlockPage, positions: Array) -> Floats:
    """Return the precision at each of these blocks' middle positive, if its rows are in random order."""
    one_row = page.per_block(page.ranking.min_weight, positions)
    tp = page.tp_above[positions] + (page.positive[positions] + one_row) / 2
    precision: Floats = tp / (tp + page.fp_above[positions] + page.negative[positions] / 2)
    return precision


def _is_mostly_tied(page: BlockPage) -> Mask:
    """Return a mask of the mixed blocks that far outweigh both of the nearest mixed blocks."""
    mixed = page.is_mixed.nonzero()[0]
    weights = page.positive[mixed] + page.negative[mixed]
    before, after = np.append(0, weights), np.append(weights, 0)
    if page.ranking.edges is not None:  # Another group's block is no neighbour.
        edges = page.ranking.edges_among(mixed)
        before[edges] = after[edges] = 0
    is_tied = np.zeros(len(page.is_mixed), bool)
    is_tied[mixed] = weights / _TIE_FACTOR > np.maximum(before[:-1], after[1:])
    return is_tied


def _ks_statistic(page: BlockPage) -> Estimate:
    """Return the largest |TPR - FPR| in the page, which is the Kolmogorov-Smirnov statistic."""
    positives, negatives, uncertain = page.ranking.positives, page.ranking.negatives, page.uncertain
    tpr, fpr = page.tp[1:] / page.per_block(positives), page.fp[1:] / page.per_block(negatives)
    reached = page.max(np.abs(tpr - fpr))
    # Within a mixed block, either class may come first.
    tpr_above = page.tp_above[uncertain] / page.per_block(positives, uncertain)
    fpr_above = page.fp_above[uncertain] / page.per_block(negatives, uncertain)
    possible = page.max(np.maximum(tpr[uncertain] - fpr_above, fpr[uncertain] - tpr_above), uncertain)
    return Estimate(reached, reached, np.maximum(possible, reached))


ROC_AUC = CurveFormula(_ordered_pairs, _combine_fraction)
AVERAGE_PRECISION = CurveFormula(
    _precision_sum,
    _combine_fraction,
    needs_negatives=False,
    depends_on_prevalence=True,
    overlapping_bounds=overlapping_blocks.average_precision_bounds,
)
KS = CurveFormula(
    _ks_statistic, _combine_max, value_is_low_bound=True, overlapping_bounds=overlapping_blocks.ks_bounds
)


def recall_at_fpr(max_fpr: float) -> CurveFormula:
    """Return the formula for the best recall of any threshold whose FPR is at most `max_fpr`."""
    return CurveFormula(partial(_best_recall, max_fpr), _combine_max, value_is_low_bound=True)


def _best_recall(max_fpr: float, page: BlockPage) -> Estimate:
    """Return the highest recall among the page's thresholds whose FPR is at most `max_fpr`."""
    negatives, max_fpr = page.per_block(page.ranking.negatives), max_fpr * (1 + ROUNDING_TOLERANCE)
    reached = page.max(page.tp[1:] * (page.fp[1:] / negatives <= max_fpr))
    # The block that crosses the limit may have its positives first.
    possible = page.max(page.tp[1:] * (page.is_mixed & (page.fp_above / negatives <= max_fpr)))
    return Estimate(*np.array([reached, reached, np.maximum(reached, possible)]) / page.ranking.positives)


def partial_auc(max_fpr: float) -> CurveFormula:
    """Return the formula for the area under the ROC curve up to `max_fpr`.

    It has McClish's standardisation, as in scikit-learn: 0.5 is chance and 1 is perfect.
    """

    def standardise(parts: list[Estimate]) -> Estimate:
        heights = (np.minimum(_sum_pages(column), 1.0) for column in zip(*parts, strict=True))
        return Estimate(*((1 + (height - max_fpr / 2) / (1 - max_fpr / 2)) / 2 for height in heights))

    return CurveFormula(partial(_mean_roc_height, max_fpr), standardise)


def _mean_roc_height(max_fpr: float, page: BlockPage) -> Estimate:
    """Return a page's part of the mean recall over FPRs from 0 to `max_fpr`. A block is a straight line."""
    positives, negatives = page.per_block(page.ranking.positives), page.per_block(page.ranking.negatives)
    tpr, rise, run = page.tp_above / positives, page.positive / positives, page.negative / negatives
    run_inside = (max_fpr - page.fp_above / negatives).clip(0, run)
    climbed = run_inside / np.maximum(run, math.ulp(0)) / 2  # The mean share of the rise, over that run.
    width, uncertain = run_inside / max_fpr, page.uncertain
    height = page.sum(width * (tpr + rise * climbed))
    # The true curve can take any path through the rectangle of a mixed block.
    rectangle = width[uncertain] * rise[uncertain]
    below = page.sum(rectangle * climbed[uncertain], uncertain)
    above = page.sum(rectangle * (1 - climbed[uncertain]), uncertain)
    return Estimate(height, height - below, height + above)


def lift_at_top(share: float) -> CurveFormula:
    """Return the formula for lift: the precision in the top `share` of the weight, over the prevalence."""

    def lift(parts: list[_FractionPart]) -> Estimate:
        return Estimate(*(recall / share for recall in _combine_fraction(parts)))

    per_page = partial(_positives_in_top, share)
    return CurveFormula(per_page, lift, needs_negatives=False, depends_on_prevalence=True)


def _positives_in_top(share: float, page: BlockPage) -> _FractionPart:
    """Count the positives in the top `share` of the weight, out of all positives.

    A block that the cut divides contributes in proportion, as a tie does on average.
    """
    total = page.ranking.positives + page.ranking.negatives
    group_scale = unit_scale(total)
    scale = page.per_block(group_scale)
    cut = math.inf if share == 1 else share * (total * group_scale)
    to_cut = page.per_block(cut) - (page.tp_above + page.fp_above) * scale  # From the top of each block.
    size = np.maximum((page.positive + page.negative) * scale, math.ulp(0))
    inside = _share_within(to_cut, size)
    weights = page.positive * page.per_block(unit_scale(page.ranking.positives))

    # `low` and `high` bound the share of a block's positives that lie above the cut.
    is_tiny = (page.ranking.positives < _TINY_PREVALENCE * total) & (share < 1)
    if np.any(is_tiny):  # The cut itself is uncertain, so any block may be affected.
        cut_error = page.per_block(np.where(is_tiny, cut * _CUT_ERROR, 0))
        positive = np.maximum(page.positive * scale, math.ulp(0))
        least_reach = (to_cut - cut_error - page.negative * scale * page.is_mixed).clip(0, size)
        span = np.where(page.is_mixed, positive, size)
        low, high = _share_within(least_reach, span), _share_within(to_cut + cut_error, span)
        below, above = (page.sum(weights * gap.clip(0)) for gap in (inside - low, high - inside))
    else:
        divided = page.uncertain[(inside[page.uncertain] > 0) & (inside[page.uncertain] < 1)]
        scale = page.per_block(group_scale, divided)
        positive = np.maximum(page.positive[divided] * scale, math.ulp(0))
        low = _share_within(to_cut[divided] - page.negative[divided] * scale, positive)
        high = _share_within(to_cut[divided], positive)
        below = page.sum(weights[divided] * (inside[divided] - low).clip(0), divided)
        above = page.sum(weights[divided] * (high - inside[divided]).clip(0), divided)
    return _FractionPart(page.sum(weights * inside), below, above, page.sum(weights))


def _share_within(reach: Floats, size: Floats) -> Floats:
    """Return the share of each `size` that lies within the first `reach` of it."""
    share: Floats = reach.clip(0, size) / size
    return share
