"""Curve metrics at a budget: of false positives, or of rows flagged."""

import math
from functools import partial

import numpy as np

from streameval.formulas.areas import Share, fraction, largest, total
from streameval.formulas.arithmetic import ROUNDING, unit_scale
from streameval.formulas.blocks import Estimate, Metric, Page

_SPECK, _SLACK = 1e-7, 2.0**-46


def recall_at_fpr(limit: float) -> Metric:
    """The best recall of any threshold whose FPR is within `limit`."""
    return Metric(partial(_best_recall, limit), largest, is_reached=True)


def partial_auc(limit: float) -> Metric:
    """The area under the ROC curve up to FPR `limit`, on McClish's scale: 0.5 for chance, 1 for perfect."""

    def standardised(shares: list[Estimate]) -> Estimate:
        heights = (np.minimum(total(parts), 1.0) for parts in zip(*shares, strict=True))
        return Estimate(*((1 + (height - limit / 2) / (1 - limit / 2)) / 2 for height in heights))

    return Metric(partial(_mean_height, limit), standardised)


def lift_at_top(share: float) -> Metric:
    """Precision in the top `share` of the weight over prevalence, which is recall there over `share`."""

    def lift(shares: list[Share]) -> Estimate:
        return Estimate(*(recall / share for recall in fraction(shares)))

    return Metric(partial(_positives_in_top, share), lift, needs_negatives=False, feels_prevalence=True)


def _best_recall(limit: float, page: Page) -> Estimate:
    negatives, limit = page.each(page.ranking.negatives), limit * (1 + ROUNDING)
    reached = page.largest(page.tp[1:] * (page.fp[1:] / negatives <= limit))
    # The block that crosses the limit may have its positives first.
    possible = page.largest(page.tp[1:] * (page.mixed & (page.fp_above / negatives <= limit)))
    return Estimate(*np.array([reached, reached, np.maximum(reached, possible)]) / page.ranking.positives)


def _mean_height(limit: float, page: Page) -> Estimate:
    """A page's part of the mean recall over FPRs from 0 to `limit`. A tie is a straight line."""
    positives, negatives = page.each(page.ranking.positives), page.each(page.ranking.negatives)
    tpr, rise, run = page.tp_above / positives, page.positive / positives, page.negative / negatives
    inside = (limit - page.fp_above / negatives).clip(0, run)
    climbed = inside / np.maximum(run, math.ulp(0)) / 2
    width, at = inside / limit, page.unsure
    height = page.sum(width * (tpr + rise * climbed))
    room = width[at] * rise[at]
    below, above = page.sum(room * climbed[at], at), page.sum(room * (1 - climbed[at]), at)
    return Estimate(height, height - below, height + above)


def _positives_in_top(share: float, page: Page) -> Share:
    """A block that the cut divides contributes in proportion, as a tie does on average."""
    everything = page.ranking.positives + page.ranking.negatives
    scale = unit_scale(everything)
    cut = math.inf if share == 1 else share * (everything * scale)
    room = page.each(cut) - (page.tp_above + page.fp_above) * page.each(scale)
    size = np.maximum((page.positive + page.negative) * page.each(scale), math.ulp(0))
    inside = room.clip(0, size) / size
    weights = page.positive * page.each(unit_scale(page.ranking.positives))
    at = page.unsure[(inside[page.unsure] > 0) & (inside[page.unsure] < 1)]
    scale = page.each(scale, at)
    positive, negative = np.maximum(page.positive[at] * scale, math.ulp(0)), page.negative[at] * scale
    fewest, most = ((room[at] - ahead).clip(0, positive) / positive for ahead in (negative, 0))
    below, above = (
        page.sum(weights[at] * gap.clip(0), at) for gap in (inside[at] - fewest, most - inside[at])
    )
    # Where the positives are a speck of the weight, rounding in the sums can move the cut past them.
    if np.any(is_speck := (page.ranking.positives < _SPECK * everything) & (share < 1)):
        scale, slack = page.each(unit_scale(everything)), page.each(np.where(is_speck, cut * _SLACK, 0))
        positive = np.maximum(page.positive * scale, math.ulp(0))
        fewest = (room - slack - page.negative * scale * page.mixed).clip(0, size)
        fewest = np.where(page.mixed, fewest.clip(0, positive) / positive, fewest / size)
        most = np.where(
            page.mixed, (room + slack).clip(0, positive) / positive, (room + slack).clip(0, size) / size
        )
        below, above = (page.sum(weights * gap.clip(0)) for gap in (inside - fewest, most - inside))
    return Share(page.sum(weights * inside), below, above, page.sum(weights))
