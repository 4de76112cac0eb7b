"""What one row of class scores says: its prediction, its losses, and each class's log-odds.

A row's results never depend on the rows beside it, so ranks and ties are the same under any batching.
"""

from typing import Any, NamedTuple

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, ScoreType
from streameval.formulas.losses import loss_range

# Scores per pass of NumPy calls, so that the temporaries stay in the processor's cache.
_ABSENT = np.zeros(0)


class RowSums(NamedTuple):
    """All that needs a pass over a row's scores, with an entry per row. A device can work them out too."""

    prediction: Floats  # The lowest class wins a tie.
    rank: Floats  # The classes ahead of the true one.
    top: Floats  # The highest score.
    own: Floats  # The true class's score.
    low: Floats  # The lowest score, where only it can tell whether the row lies within [0, 1].
    # Of probabilities: their sum, and the squared error. Of logits: exp(logit - top) summed over the classes
    # other than the top one, and its square summed over those that are neither top nor true.
    rest: Floats
    squares: Floats
    top_log_odds: Floats


class Verdicts(NamedTuple):
    """An entry per row. All are floats, so that together they make one array to stage."""

    prediction: Floats
    rank: Floats
    chance: Floats = _ABSENT  # The true class's probability, before any clipping.
    log_loss: Floats = _ABSENT
    brier: Floats = _ABSENT
    confidence: Floats = _ABSENT  # The predicted class's probability.
    outside: Floats = _ABSENT  # 1 if a score lies outside [0, 1].
    top: Floats = _ABSENT
    rest: Floats = _ABSENT
    top_log_odds: Floats = _ABSENT


class Judge(NamedTuple):
    """A row that the checks will refuse gets any numbers, and disturbs no other row."""

    score_type: ScoreType
    eps: float
    ranks: bool = False  # Whether `rank` is wanted.
    log_odds: bool = False  # Whether the last three verdicts are.

    @property
    def width(self) -> int:
        """How many of the verdicts it gives."""
        return 2 if self.score_type == "raw" else 10 if self.log_odds else 7

    def __call__(self, truth: Array, scores: Array) -> Verdicts:
        table = np.empty((self.width, len(truth)))
        with np.errstate(all="ignore"):
            for rows in _slices(len(truth), 1 << 13):
                table[:, rows] = self.verdicts(truth[rows], self.sums(truth[rows], scores[rows]))
        return Verdicts(*table)

    def sums(self, truth: Array, scores: Array) -> RowSums:
        found = RowSums(*np.zeros((len(RowSums._fields), len(truth))))
        every = np.arange(len(truth))
        found.own[:] = own = scores[every, truth]
        if self.ranks:
            found.rank[:] = np.concatenate([_ranks(scores[at], truth[at], own[at]) for at in _chunks(scores)])
        if self.score_type == "logit":
            _sum_logits(found, truth, scores, self.log_odds)
            return found
        found.prediction[:], found.top[:] = _highest(scores)
        if self.score_type == "probability":
            _sum_probabilities(found, truth, scores)
        return found

    def verdicts(self, truth: Array, sums: RowSums) -> tuple[Array, ...]:
        """The first `width` of them."""
        if self.score_type == "raw":
            return sums.prediction, sums.rank
        if self.score_type == "probability":
            chance, brier, confidence = sums.own, sums.squares, sums.top.clip(0, 1)
            log_loss = (-np.log(chance.clip(0, 1))).clip(*loss_range(self.eps))
        else:  # The sums leave the top class out, so that a confident row's loss does not cancel to 0.
            is_right, rest = sums.prediction == truth, sums.rest
            behind = np.where(is_right, 0, sums.top - sums.own)
            chance, log_loss, confidence = np.zeros(len(truth)), behind + np.log1p(rest), 1 / (1 + rest)
            shortfall = np.where(is_right, rest, 1 + rest - np.exp(-behind))
            brier = (sums.squares + ~is_right + shortfall**2) / (1 + rest) ** 2
        outside = (sums.top > 1) | (sums.low < 0)
        found = sums.prediction, sums.rank, chance, log_loss, brier, confidence, outside
        return (*found, sums.top, sums.rest, sums.top_log_odds) if self.log_odds else found


def _slices(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]


def _chunks(scores: Array) -> list[slice]:
    return _slices(len(scores), max(1, TUNING.class_score_chunk // scores.shape[1]))


def _ranks(scores: Array, truth: Array, own: Array) -> Any:
    is_earlier = np.arange(scores.shape[1]) < truth[:, None]
    return np.count_nonzero((scores > own[:, None]) | (is_earlier & (scores == own[:, None])), axis=1)


def _highest(scores: Array) -> tuple[Array, Array]:
    """Each row's argmax and maximum, which is NaN if any score is."""
    width = scores.shape[1]
    if abs(scores.strides[0]) >= abs(scores.strides[1]) or width > 255:
        prediction = scores.argmax(axis=1)
        return prediction, scores[np.arange(len(scores)), prediction]
    # Where each class's scores lie together, as in images, argmax would copy them and go row by row.
    top = scores.max(axis=1)
    from_the_end = (top == scores.T).view(np.uint8) * np.arange(width, dtype=np.uint8)[::-1, None]
    return width - 1 - from_the_end.max(axis=0), top


def _sum_probabilities(found: RowSums, truth: Array, scores: Array) -> None:
    if not scores.min() >= 0:
        found.low[:] = scores.min(axis=1)
    for at in _chunks(scores):
        errors = scores[at].astype(np.float64, order="C")
        found.rest[at] = np.einsum("ij->i", errors)
        if ((found.top[at] > 1) | (found.low[at] < 0)).any():
            errors.clip(0, 1, out=errors)
        errors[np.arange(len(errors)), truth[at]] -= 1
        found.squares[at] = np.einsum("ij,ij->i", errors, errors)


def _sum_logits(found: RowSums, truth: Array, logits: Array, log_odds: bool) -> None:
    base, others, wrong_squares = np.zeros((3, len(truth)))
    for at in _chunks(logits):
        prediction, top = _highest(chunk := logits[at])
        terms, every = chunk.astype(np.float64, order="C"), np.arange(len(chunk))
        found.prediction[at], found.top[at] = prediction, top
        terms[every, prediction] = -np.inf
        # Relative to the runner-up, the sum cannot underflow. Else exp needs a shift only against overflow.
        if log_odds or (np.abs(top) > 100).any():
            second = terms.max(axis=1)
            base[at] = np.where(second > -np.inf, second, np.minimum(top, 0))
            terms -= base[at, None]
        np.exp(terms, out=terms)
        others[at] = terms.sum(axis=1)
        terms[every, truth[at]] = 0
        wrong_squares[at] = np.einsum("ij,ij->i", terms, terms)

    scale = np.exp(base - found.top)
    found.rest[:], found.squares[:] = others * scale, wrong_squares * scale**2
    found.top_log_odds[:] = (found.top - base) - np.log(others)
    found.low[:] = found.own
    doubtful = (found.top <= 1) & (found.own >= 0)
    found.low[doubtful] = logits[doubtful].min(axis=1)


def log_odds(logits: Array, found: Verdicts) -> Floats:
    """One class's `logit - logsumexp(the others)`, which ranks as its softmax does but never saturates."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        behind = np.subtract(logits, found.top, dtype=np.float64)
        others = np.maximum(found.rest - np.exp(behind), 0)
        odds: Floats = np.where(logits == found.top, found.top_log_odds, behind - np.log1p(others))
    return odds
