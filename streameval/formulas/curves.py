"""The ROC and precision-recall curves, with their points ordered as in scikit-learn."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.formulas.arithmetic import ratio
from streameval.formulas.blocks import RankedBlocks


class RocCurve(NamedTuple):
    """A ROC curve. Its thresholds descend from inf, at which no row is predicted positive."""

    fpr: Floats
    tpr: Floats
    thresholds: Floats


class PrCurve(NamedTuple):
    """A precision-recall curve. Its thresholds ascend. The last point, precision 1 at recall 0, has none."""

    precision: Floats
    recall: Floats
    thresholds: Floats


def roc_curve(ranking: RankedBlocks, max_points: int | None) -> RocCurve:
    """Return the ROC curve, with a point for each block unless `max_points` thins them."""
    tp, fp, thresholds = _operating_points(ranking, max_points)
    return RocCurve(ratio(fp, fp[-1]), ratio(tp, tp[-1]), thresholds)


def pr_curve(ranking: RankedBlocks, max_points: int | None, prevalence: float | None = None) -> PrCurve:
    """Return the precision-recall curve, with the classes reweighted to `prevalence` if it is given."""
    tp, fp, thresholds = (column[::-1] for column in _operating_points(ranking, max_points))
    recall = ratio(tp, tp[0])
    if prevalence is not None:
        tp, fp = recall * prevalence, ratio(fp, fp[0]) * (1 - prevalence)
    precision = ratio(tp, tp + fp)
    precision[-1], recall[-1] = 1.0, 0.0
    return PrCurve(precision, recall, thresholds[:-1].copy())


def _operating_points(ranking: RankedBlocks, max_points: int | None) -> tuple[Floats, Floats, Floats]:
    """Return (tp, fp, threshold) with no row predicted positive, and then at each block's lowest score."""
    pages = [np.array([[0.0], [0.0], [np.inf]])]  # Each has the rows tp, fp and threshold.
    unread = (np.stack([page.tp[1:], page.fp[1:], page.lowest]) for page in ranking.pages())
    point_count = 1
    for points in unread:
        pages.append(points)
        point_count += points.shape[1]
        if max_points is not None and point_count > max_points:
            pages[1:] = _thin_points(chain(pages[1:], unread), ranking, max_points)
            break
    tp, fp, thresholds = np.concatenate(pages, axis=1)
    return tp, fp, thresholds


def _thin_points(pages: Iterable[Floats], ranking: RankedBlocks, max_points: int) -> list[Floats]:
    """Keep the points at even steps of TPR + FPR, and the last. That gives a rare class its share."""
    end = np.count_nonzero([ranking.positives, ranking.negatives])  # An absent class's rate stays at 0.
    steps = np.linspace(0, end, max_points)[1:-1]
    kept = []
    for points in pages:
        tp, fp, _ = points
        positions = np.searchsorted(tp / (ranking.positives or 1) + fp / (ranking.negatives or 1), steps)
        is_later = positions == len(tp)
        if not is_later.all():
            kept.append(points[:, np.unique(positions[~is_later])])
        steps, last = steps[is_later], points[:, -1:]
    has_last_threshold = kept and kept[-1][2, -1] == last[2, 0]
    return kept if has_last_threshold else [*kept, last]
