"""Fits the share of positives at each score in a labelled reference, which is its calibration curve.

The share usually rises with the score, so an isotonic fit smooths it well. But a fallback score, such as 0
for "the model gave no answer", breaks that order. So the fit starts afresh wherever the share clearly falls.
"""

import numpy as np

from streameval._types import Floats
from streameval.formulas.isotonic import fit_isotonic
from streameval.formulas.ragged import is_run_start

# Likelihood-ratio statistics that chance alone seldom reaches. Few falls are tried beside a score that many
# rows share (a tie), so a lower limit will do there.
_CLEAR_FALL, _CLEAR_FALL_BESIDE_TIE = 30, 10
_MAX_FALLS = 10  # Each fall takes another isotonic fit.


def positive_shares(scores: Floats, positive: Floats, negative: Floats, falls: Floats, at: Floats) -> Floats:
    """Return the fitted share of positives at each score in `at`, given the rows of each class at `scores`.

    `falls` comes from `find_falls`. It must ascend, as must `scores` and `at`.

    >>> scores, positive = np.array([0.0, 0.1, 0.9]), np.array([50.0, 10, 90])
    >>> falls = find_falls(scores, positive, 100 - positive)
    >>> positive_shares(scores, positive, 100 - positive, falls, at=np.array([0, 0.1, 0.5])).tolist()
    [0.5, 0.1, 0.5]
    """
    # A resampled reference may have no rows on one side of a fall.
    starts = scores.searchsorted(falls)
    falls = falls[(np.diff(starts, prepend=0) > 0) & (starts < len(scores))]
    segments = np.split(np.array([scores, positive, negative]), scores.searchsorted(falls), axis=1)
    parts = np.split(at, at.searchsorted(falls))
    return np.concatenate(
        [fit_isotonic(*segment)(part) for segment, part in zip(segments, parts, strict=True)]
    )


def find_falls(scores: Floats, positive: Floats, negative: Floats) -> Floats:
    """Return, in order, the scores at which the share clearly falls. Each lies midway between two bins."""
    counts = np.array([positive, negative])
    # Rows with one score and one label may be copies of each other, so they count as one.
    counts = np.where(counts.all(axis=0), counts, counts.clip(max=1))
    is_tie = counts.sum(axis=0) >= max(0.01 * counts.sum(), 20)
    limits = np.where(is_tie | np.roll(is_tie, 1), _CLEAR_FALL_BESIDE_TIE, _CLEAR_FALL)
    falls: list[int] = []
    while len(falls) < _MAX_FALLS:
        segments = np.split(np.array([scores, *counts]), falls, axis=1)
        excess = np.concatenate([_fall_statistics(*segment) for segment in segments]) - limits
        if excess.max() <= 0:
            break
        falls = sorted([*falls, int(excess.argmax())])
    return np.array([(scores[fall - 1] + scores[fall]) / 2 for fall in falls])


def _fall_statistics(scores: Floats, positive: Floats, negative: Floats) -> Floats:
    """Return for each bin the likelihood-ratio statistic of a fall in the share just before it.

    An isotonic fit is flat across a fall, so this tries each way to cut a flat run of it in two.
    """
    is_start = is_run_start(fit_isotonic(scores, positive, negative)(scores))
    starts, run = is_start.nonzero()[0], is_start.cumsum() - 1
    totals = np.pad(np.cumsum([positive, negative], axis=1), ((0, 0), (1, 0)))
    stops = np.append(starts[1:], len(scores))
    at_start, at_stop = totals[:, starts[run]], totals[:, stops[run]]
    before, after = totals[:, :-1] - at_start, at_stop - totals[:, :-1]
    return 2 * (_log_likelihood(before) + _log_likelihood(after) - _log_likelihood(at_stop - at_start))


def _log_likelihood(counts: Floats) -> Floats:
    """Return the log-likelihood of each column's two class counts, if its rows have one share."""
    shares = np.divide(counts, counts.sum(axis=0), out=np.ones_like(counts), where=counts > 0)
    return np.asarray((counts * np.log(shares)).sum(axis=0))
