"""Calibration: whether predicted probabilities match the observed share of positives.

The calibration metrics read fixed bins, as two arrays of shape (group, 2, bin) whose middle axis is
(negatives, positives). `weight` holds the rows' total weight, and `probability` their mean probability.
`calibration_curve_from_blocks` makes any other bins from the blocks of scores.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streameval._cached import cached
from streameval._types import Array, Floats, Numbers
from streameval.formulas.arithmetic import ROUNDING_TOLERANCE, pooled_mean, ratio, unit_scale
from streameval.formulas.blocks import BlockPage, Blocks, RankedBlocks
from streameval.formulas.losses import sigmoid
from streameval.formulas.ragged import sum_by_group
from streameval.inputs.arrays import concatenated_ranges


class _Points(NamedTuple):
    """The fields of `CalibrationCurve`, which subclasses this so that it can also keep `bounds`."""

    prob_true: Floats
    prob_pred: Floats
    weight: Floats


class CalibrationCurve(_Points):
    """A reliability diagram: each occupied bin's share of positives, mean probability and weight."""

    @cached
    def bounds(self) -> dict[str, tuple[Floats, Floats]]:
        """For each field's name, the arrays `(low, high)` that hold what exact scores would give."""
        return {name: (values, values) for name, values in self._asdict().items()}


def calibration_curve(weight: Floats, probability: Floats) -> CalibrationCurve:
    """Return the curve of one group's fixed bins, from arrays of shape (2, bin)."""
    occupied = weight.any(axis=0)
    weight, probability = weight[:, occupied], probability[:, occupied]
    total = weight.sum(axis=0)
    mean_probability = pooled_mean(probability[0], weight[0], probability[1], weight[1])
    return CalibrationCurve(weight[1] / total, mean_probability, total)


def expected_calibration_error(weight: Floats, probability: Floats) -> Floats:
    """Return each group's ECE: the weighted mean over bins of |mean probability - share of positives|."""
    weight = _scale_near_one(weight)
    gaps = weight[:, 0] * probability[:, 0] - weight[:, 1] * (1 - probability[:, 1])
    return np.asarray(ratio(np.abs(gaps).sum(axis=1), weight.sum(axis=(1, 2))))


def calibration_ratio(weight: Floats, probability: Floats) -> Floats:
    """Return each group's expected positives (the sum of the probabilities) over its observed positives."""
    weight = _scale_near_one(weight)
    observed = weight[:, 1].sum(axis=1)
    return np.where(observed > 0, ratio((weight * probability).sum(axis=(1, 2)), observed), np.nan)


def _scale_near_one(weight: Floats) -> Floats:
    return np.asarray(weight * unit_scale(weight.sum(axis=(1, 2), keepdims=True)))


def normalized_entropy(log_loss: Floats, class_weights: Floats) -> Floats:
    """Return each group's log loss, divided by the log loss of always predicting its prevalence.

    >>> normalized_entropy(np.log([2]), np.array([[5.0, 5.0]])).tolist()
    [1.0]
    """
    rare = ratio(class_weights.min(axis=1), class_weights.sum(axis=1))  # The rarer share keeps its precision.
    rare = np.where(rare > 0, rare, np.nan)
    return np.asarray(ratio(log_loss, -rare * np.log(rare) - (1 - rare) * np.log1p(-rare)))


def logits_to_probabilities(logits: RankedBlocks) -> RankedBlocks:
    """Return the same blocks with the sigmoid applied to their scores."""

    def blocks() -> Iterator[Blocks]:
        for lowest, highest, positive, negative in logits.blocks():
            yield Blocks(sigmoid(lowest), sigmoid(highest), positive, negative)

    return replace(logits, blocks=blocks)


class _BinSums(NamedTuple):
    """Sums over the rows of some blocks, for each calibration bin."""

    positive: Floats
    negative: Floats
    weight: Floats
    # The sum of the probabilities, if every row is at its block's lowest, middle or highest one.
    lowest: Floats
    middle: Floats
    highest: Floats


def calibration_curve_from_blocks(
    ranking: RankedBlocks, bins: int, by_quantile: bool, to_probability: Callable[[Floats], Floats]
) -> CalibrationCurve:
    """Return the curve of one group, with bounds, for `bins` bins of equal width or of equal weight."""
    total = float(ranking.positives + ranking.negatives)
    if by_quantile:
        cuts = _quantile_cuts(ranking, total, bins, to_probability)
    else:
        cuts = np.linspace(0, 1, bins + 1)[1:-1]
    scale = unit_scale(total)
    # `certain` sums the blocks that lie wholly in a bin. A block that straddles an edge goes whole into
    # `possible` for each bin that it touches. `estimated` has all blocks, and divides those among their bins.
    estimated, certain, possible = sums = np.zeros((3, len(_BinSums._fields), bins))
    lowest, highest = np.ones(bins), np.zeros(bins)
    for page in ranking.pages():
        for bin_of, blocks, shares in _assign_bins(page, total, cuts, by_quantile, to_probability):
            whole = _sum_by_bin(bin_of, blocks, scale, bins)
            if shares is None:
                certain += whole
                estimated += whole
            else:
                possible += whole
                estimated += _sum_by_bin(bin_of, blocks, scale, bins, shares)
            np.minimum.at(lowest, bin_of, blocks.lowest)
            np.maximum.at(highest, bin_of, blocks.highest)
    occupied = _BinSums(*estimated).weight > 0
    return _curve_with_bounds(sums[..., occupied], lowest[occupied], highest[occupied], scale)


def _quantile_cuts(
    ranking: RankedBlocks, total: float, bins: int, to_probability: Callable[[Floats], Floats]
) -> Floats:
    """Return the weight at or below each inner edge of the quantile bins."""
    if not ranking.weights_are_counts:
        return np.arange(1, bins) / bins * total * (1 - ROUNDING_TOLERANCE)
    # As in `numpy.percentile`, each edge lies a fraction of the way from one row to the next.
    # `* 100 / 100` repeats scikit-learn's rounding, which decides the bin of a row that lies on an edge.
    row, fraction = np.divmod((total - 1) * (np.linspace(0, 1, bins + 1)[1:-1] * 100 / 100), 1)
    neighbours, ranks_from_top = np.zeros((2, bins - 1)), total - np.array([row, row + 1])
    for page in ranking.pages():
        passed = page.tp + page.fp
        in_page = (passed[0] < ranks_from_top) & (ranks_from_top <= passed[-1])
        scores = page.lowest[passed.searchsorted(ranks_from_top[in_page]) - 1]
        neighbours[in_page] = to_probability(scores.astype(float))
    lower, upper = neighbours
    rounds_to_upper = (fraction > 1 - 1e-6) & (upper - (upper - lower) * (1 - fraction) >= upper)
    return np.asarray(row + 1 + rounds_to_upper)


def _assign_bins(
    page: BlockPage, total: float, cuts: Floats, by_quantile: bool, to_probability: Callable[[Floats], Floats]
) -> Iterator[tuple[Array, Blocks, Floats | None]]:
    """Yield (bins, blocks, None) for a page's blocks that lie in one bin, and then (bins, blocks, shares).

    The second has each block that straddles an edge once per bin, with its estimated share in that bin.
    `cuts` are the inner edges: weights if `by_quantile`, and otherwise probabilities. A score on an edge
    belongs to the lower bin, and so do all the rows that tie with it.
    """
    lowest, highest = to_probability(page.lowest.astype(float)), to_probability(page.highest.astype(float))
    blocks = Blocks(lowest, highest, page.positive, page.negative)
    weight_below = total - (page.tp + page.fp)
    start, stop = (weight_below[1:], weight_below[:-1]) if by_quantile else (lowest, highest)
    first_bin = cuts.searchsorted(start, "right" if by_quantile else "left")
    last_bin = np.where(page.is_mixed, np.maximum(cuts.searchsorted(stop), first_bin), first_bin)
    in_one_bin = first_bin == last_bin
    yield first_bin[in_one_bin], blocks.take(in_one_bin), None

    straddling = np.flatnonzero(~in_one_bin)
    bin_counts = (last_bin - first_bin + 1)[straddling]
    block, bins = straddling.repeat(bin_counts), concatenated_ranges(first_bin[straddling], bin_counts)
    edges = np.concatenate([[-np.inf], cuts, [np.inf]])
    overlap = np.minimum(edges[bins + 1], stop[block]) - np.maximum(edges[bins], start[block])
    yield bins, blocks.take(block), overlap / (stop - start)[block]


def _sum_by_bin(bin_of: Array, blocks: Blocks, scale: float, bins: int, shares: Numbers = 1.0) -> _BinSums:
    """Sum `shares` of each block into its bin, with every weight multiplied by `scale`."""
    lowest, highest, positive, negative = blocks
    weight = (negative + positive) * scale
    probabilities = weight * lowest, weight * (lowest + highest) / 2, weight * highest
    columns = positive * scale, negative * scale, weight, *probabilities
    return _BinSums(*(sum_by_group(bin_of, column * shares, bins) for column in columns))


def _curve_with_bounds(sums: Floats, lowest: Floats, highest: Floats, scale: float) -> CalibrationCurve:
    """Build the curve. Each bound takes in or leaves out the possible rows, whichever moves it furthest."""
    estimated, certain, possible = (_BinSums(*part) for part in sums)
    mean_probability = (estimated.middle / estimated.weight).clip(lowest, highest)
    share = estimated.positive / estimated.weight
    curve = CalibrationCurve(share, mean_probability, estimated.weight / scale)
    min_share = ratio(certain.positive, certain.weight + possible.negative)
    max_share = ratio(certain.positive + possible.positive, certain.weight + possible.positive)
    max_weight = certain.weight + possible.weight
    min_probability = (certain.lowest + possible.weight * lowest) / max_weight
    max_probability = (certain.highest + possible.weight * highest) / max_weight
    curve.bounds = {
        "prob_true": (np.nan_to_num(min_share, nan=1), np.nan_to_num(max_share)),
        "prob_pred": (min_probability.clip(lowest, highest), max_probability.clip(lowest, highest)),
        "weight": (certain.weight / scale, max_weight / scale),
    }
    return curve
