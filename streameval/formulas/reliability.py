"""A calibration curve of any number of bins, from the blocks of a ranking."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streameval._types import Floats
from streameval.formulas.arithmetic import ROUNDING, ratio, unit_scale
from streameval.formulas.blocks import Blocks, Page, Ranking
from streameval.formulas.calibration import CalibrationCurve
from streameval.formulas.losses import sigmoid
from streameval.formulas.ragged import ranges


class _Shares(NamedTuple):
    """Of some blocks, each in one bin. A mixed block that lies across an edge is in each of its bins."""

    bins: Any
    share: Floats  # That of the block's weight, at a guess.
    is_sure: Any
    negative: Floats
    positive: Floats
    lowest: Floats
    highest: Floats


def as_probabilities(logits: Ranking) -> Ranking:
    def blocks() -> Iterator[Blocks]:
        return (Blocks(*map(sigmoid, own[:2]), *own[2:]) for own in logits.blocks())  # type: ignore[call-arg]

    return replace(logits, blocks=blocks)


def reliability(
    ranking: Ranking, bins: int, by_quantile: bool, probability: Callable[[Floats], Floats]
) -> CalibrationCurve:
    total = float(ranking.positives + ranking.negatives)
    scale, sums = unit_scale(total), np.zeros((10, bins))
    least, most = np.ones(bins), np.zeros(bins)
    cuts = (
        _quantile_cuts(ranking, total, bins, probability)
        if by_quantile
        else np.linspace(0, 1, bins + 1)[1:-1]
    )
    for page in ranking.pages():
        for own in _shares(page, total, cuts, by_quantile, probability):
            positive, weight = own.positive * scale, (own.negative + own.positive) * scale
            guessed = [positive, weight, weight * (own.lowest + own.highest) / 2]
            sure = [positive, weight, weight * own.lowest, weight * own.highest]
            unsure = [positive, own.negative * scale, weight]
            columns = [
                *(column * own.share for column in guessed),
                *(column * own.is_sure for column in sure),
                *(column * ~own.is_sure for column in unsure),
            ]
            sums += [np.bincount(own.bins, column, bins) for column in columns]
            np.minimum.at(least, own.bins, own.lowest)
            np.maximum.at(most, own.bins, own.highest)
    occupied = sums[1] > 0
    return _curve(sums[:, occupied], least[occupied], most[occupied], scale)


def _curve(sums: Floats, least: Floats, most: Floats, scale: float) -> CalibrationCurve:
    """The bounds take each unsure row in, or leave it out, as suits them."""
    hits, weight, expected, sure_hits, sure, lowest, highest, more_hits, more_misses, more = sums
    curve = CalibrationCurve(hits / weight, (expected / weight).clip(least, most), weight / scale)
    fewest = np.nan_to_num(ratio(sure_hits, sure + more_misses), nan=1)
    curve.bounds = {
        "prob_true": (fewest, np.nan_to_num(ratio(sure_hits + more_hits, sure + more_hits))),
        "prob_pred": tuple(
            ((own + more * end) / (sure + more)).clip(least, most)
            for own, end in ((lowest, least), (highest, most))
        ),
        "weight": (sure / scale, (sure + more) / scale),
    }
    return curve


def _quantile_cuts(
    ranking: Ranking, total: float, bins: int, probability: Callable[[Floats], Floats]
) -> Floats:
    """The weight at or below each inner edge. Whole weights are rows, between which NumPy interpolates."""
    if not ranking.whole:
        return np.arange(1, bins) / bins * total * (1 - ROUNDING)
    # In scikit-learn's own arithmetic, whose rounding decides the bin of a row that lies on an edge.
    rows, way = np.divmod((total - 1) * (np.linspace(0, 1, bins + 1)[1:-1] * 100 / 100), 1)
    neighbours, places = np.zeros((2, bins - 1)), total - np.array([rows, rows + 1])
    for page in ranking.pages():
        passed = page.tp + page.fp
        is_here = (passed[0] < places) & (places <= passed[-1])
        neighbours[is_here] = probability(page.lowest[passed.searchsorted(places[is_here]) - 1].astype(float))
    lower, upper = neighbours
    is_on_edge = (way > 1 - 1e-6) & (upper - (upper - lower) * (1 - way) >= upper)
    return np.asarray(rows + 1 + is_on_edge)


def _shares(
    page: Page, total: float, cuts: Floats, by_quantile: bool, probability: Callable[[Floats], Floats]
) -> Iterator[_Shares]:
    """A score on an edge belongs to the lower bin, and so do all that tie with it."""
    ends = [probability(own.astype(float)) for own in (page.lowest, page.highest)]
    below = total - (page.tp + page.fp)
    start, stop = (below[1:], below[:-1]) if by_quantile else ends
    first = cuts.searchsorted(start, "right" if by_quantile else "left")
    last = np.where(page.mixed, np.maximum(cuts.searchsorted(stop), first), first)
    edges = np.concatenate([[-np.inf], cuts, [np.inf]])
    columns, is_sure = (page.negative, page.positive, *ends), first == last
    yield _Shares(first[is_sure], np.ones(1), np.ones(1, bool), *(own[is_sure] for own in columns))
    sizes = (last - first + 1)[across := np.flatnonzero(~is_sure)]
    at = across.repeat(sizes)
    bins = ranges(first[across], sizes)
    share = (np.minimum(edges[bins + 1], stop[at]) - np.maximum(edges[bins], start[at])) / (stop - start)[at]
    yield _Shares(bins, share, np.zeros(1, bool), *(own[at] for own in columns))
