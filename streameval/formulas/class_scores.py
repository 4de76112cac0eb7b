"""Reduce each row of class scores to a few numbers: its prediction, its losses and its log-odds.

A row's results never depend on the other rows, so ranks and ties are the same under any batching.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streameval._tuning import TUNING
from streameval._types import Array, Floats, ScoreType
from streameval.formulas.losses import log_loss_range

_NOT_COMPUTED = np.zeros(0)
_ROWS_PER_PASS = 1 << 13  # The temporary arrays of this many rows stay in the processor's cache.
_MAX_UNSHIFTED_LOGIT = 100  # Up to this size, the square of exp(logit) is far from overflow and underflow.


class RowSums(NamedTuple):
    """The numbers that take a pass over all of a row's scores. Each has an entry for each row.

    A GPU can compute them too, so that only they need to be copied to the host.
    """

    prediction: Floats  # The number of the class with the highest score. The lowest number wins a tie.
    rank: Floats  # The number of classes that are ahead of the true class.
    top: Floats  # The highest score.
    true_score: Floats  # The true class's score.
    low: Floats  # The lowest score, wherever it is needed to tell whether the row lies within [0, 1].
    # For probabilities, their sum. For logits, the sum of exp(logit - top) over all classes but the top one.
    rest: Floats
    # For probabilities, the squared error. For logits, the sum of the squares of `rest`'s terms, without the
    # true class's.
    squares: Floats
    top_log_odds: Floats  # For logits, the predicted class's log-odds against all the others.


class RowResults(NamedTuple):
    """What the summaries need of each row. All are floats, so that they can be buffered as one array."""

    prediction: Floats  # The fields that share a name with one of `RowSums` are copied from there.
    rank: Floats
    true_probability: Floats = _NOT_COMPUTED  # The true class's, before any clipping. It is 0 for logits.
    log_loss: Floats = _NOT_COMPUTED
    brier: Floats = _NOT_COMPUTED
    confidence: Floats = _NOT_COMPUTED  # The predicted class's probability.
    outside: Floats = _NOT_COMPUTED  # 1 if any score lies outside [0, 1].
    top: Floats = _NOT_COMPUTED
    rest: Floats = _NOT_COMPUTED
    top_log_odds: Floats = _NOT_COMPUTED


@dataclass(frozen=True)
class RowScorer:
    """A function from true classes and a (row, class) matrix of scores to their `RowResults`.

    It runs before the rows are validated. An invalid row gets arbitrary results, and affects no other row.
    """

    score_type: ScoreType
    eps: float  # The log loss counts a probability as no nearer to 0 or 1 than this.
    ranks: bool = False  # Whether to compute `rank`.
    log_odds: bool = False  # Whether to keep the last three results, which `one_vs_rest_log_odds` needs.

    @property
    def width(self) -> int:
        """The number of leading fields of `RowResults` that are computed."""
        if self.score_type == "raw":
            return 2
        return 10 if self.log_odds else 7

    def __call__(self, truth: Array, scores: Array) -> RowResults:
        table = np.empty((self.width, len(truth)))
        with np.errstate(all="ignore"):
            for rows in _slices(len(truth), _ROWS_PER_PASS):
                table[:, rows] = self.results_from_sums(truth[rows], self.sums(truth[rows], scores[rows]))
        return RowResults(*table)

    def sums(self, truth: Array, scores: Array) -> RowSums:
        """Make the pass over the scores. The sums that these settings do not need are left at 0."""
        sums = RowSums(*np.zeros((len(RowSums._fields), len(truth))))
        sums.true_score[:] = true_scores = scores[np.arange(len(truth)), truth]
        if self.ranks:
            ranks = [_classes_ahead(scores[rows], truth[rows], true_scores[rows]) for rows in _chunks(scores)]
            sums.rank[:] = np.concatenate(ranks)
        if self.score_type == "logit":
            _fill_logit_sums(sums, truth, scores, self.log_odds)
            return sums
        sums.prediction[:], sums.top[:] = _argmax_and_max(scores)
        if self.score_type == "probability":
            _fill_probability_sums(sums, truth, scores)
        return sums

    def results_from_sums(self, truth: Array, sums: RowSums) -> tuple[Array, ...]:
        """Return the first `width` fields of `RowResults`."""
        if self.score_type == "raw":
            return sums.prediction, sums.rank
        if self.score_type == "probability":
            true_probability, brier, confidence = sums.true_score, sums.squares, sums.top.clip(0, 1)
            log_loss = (-np.log(true_probability.clip(0, 1))).clip(*log_loss_range(self.eps))
        else:
            # The softmax's denominator is 1 + rest. With the 1 kept apart, a confident row's loss is not 0.
            is_right, rest = sums.prediction == truth, sums.rest
            behind_top = np.where(is_right, 0, sums.top - sums.true_score)
            true_probability, confidence = np.zeros(len(truth)), 1 / (1 + rest)
            log_loss = behind_top + np.log1p(rest)
            wrong_terms = np.where(is_right, rest, 1 + rest - np.exp(-behind_top))
            # In a wrong row, the top class's term of 1 is an error too, which `squares` leaves out.
            brier = (sums.squares + ~is_right + wrong_terms**2) / (1 + rest) ** 2
        outside = (sums.top > 1) | (sums.low < 0)
        results = sums.prediction, sums.rank, true_probability, log_loss, brier, confidence, outside
        return (*results, sums.top, sums.rest, sums.top_log_odds) if self.log_odds else results


def one_vs_rest_log_odds(logits: Array, results: RowResults) -> Floats:
    """Return one class's `logit - logsumexp(the other logits)`, given its logit in each row.

    This ranks the rows as the class's softmax does, but never saturates at 0 or 1.
    """
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        from_top = np.subtract(logits, results.top, dtype=np.float64)
        others = np.maximum(results.rest - np.exp(from_top), 0)
        log_odds: Floats = np.where(logits == results.top, results.top_log_odds, from_top - np.log1p(others))
    return log_odds


def _slices(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]


def _chunks(scores: Array) -> list[slice]:
    """Cut the rows into chunks whose scores fit in the processor's cache."""
    return _slices(len(scores), max(1, TUNING.class_score_chunk // scores.shape[1]))


def _classes_ahead(scores: Array, truth: Array, true_scores: Array) -> Array:
    """Count the classes that outscore each row's true class, or tie with it and have a lower number."""
    is_earlier = np.arange(scores.shape[1]) < truth[:, None]
    is_ahead = (scores > true_scores[:, None]) | (is_earlier & (scores == true_scores[:, None]))
    return np.asarray(np.count_nonzero(is_ahead, axis=1))


def _argmax_and_max(scores: Array) -> tuple[Array, Array]:
    """Return each row's argmax and maximum. The maximum is NaN if any score is."""
    width = scores.shape[1]
    if abs(scores.strides[0]) >= abs(scores.strides[1]) or width > 255:  # The way below counts in uint8.
        prediction = scores.argmax(axis=1)
        return prediction, scores[np.arange(len(scores)), prediction]
    # Where each class's scores lie together, as in images, argmax would copy them and go row by row.
    top = scores.max(axis=1)
    from_the_end = (top == scores.T).view(np.uint8) * np.arange(width, dtype=np.uint8)[::-1, None]
    return width - 1 - from_the_end.max(axis=0), top


def _fill_probability_sums(sums: RowSums, truth: Array, scores: Array) -> None:
    """Fill in `low`, `rest` and `squares`."""
    if not scores.min() >= 0:  # A NaN makes this true too.
        sums.low[:] = scores.min(axis=1)
    for rows in _chunks(scores):
        errors = scores[rows].astype(np.float64, order="C")
        sums.rest[rows] = np.einsum("ij->i", errors)
        if ((sums.top[rows] > 1) | (sums.low[rows] < 0)).any():
            errors.clip(0, 1, out=errors)
        errors[np.arange(len(errors)), truth[rows]] -= 1
        sums.squares[rows] = np.einsum("ij,ij->i", errors, errors)


def _fill_logit_sums(sums: RowSums, truth: Array, logits: Array, needs_log_odds: bool) -> None:
    """Fill in every field but `rank` and `true_score`."""
    shift, others, wrong_squares = np.zeros((3, len(truth)))
    for rows in _chunks(logits):
        chunk = logits[rows]
        prediction, top = _argmax_and_max(chunk)
        terms, each_row = chunk.astype(np.float64, order="C"), np.arange(len(chunk))
        sums.prediction[rows], sums.top[rows] = prediction, top
        terms[each_row, prediction] = -np.inf
        # Log-odds need a sum that cannot underflow, so the logits are shifted by the runner-up's. Otherwise
        # the shift is needed only to keep exp in range.
        if needs_log_odds or (np.abs(top) > _MAX_UNSHIFTED_LOGIT).any():
            runner_up = terms.max(axis=1)
            shift[rows] = np.where(runner_up > -np.inf, runner_up, np.minimum(top, 0))
            terms -= shift[rows, None]
        np.exp(terms, out=terms)
        others[rows] = terms.sum(axis=1)
        terms[each_row, truth[rows]] = 0
        wrong_squares[rows] = np.einsum("ij,ij->i", terms, terms)

    scale = np.exp(shift - sums.top)
    sums.rest[:], sums.squares[:] = others * scale, wrong_squares * scale**2
    sums.top_log_odds[:] = (sums.top - shift) - np.log(others)
    # Two known scores show that most rows leave [0, 1]. Only the other rows need a search for their minimum.
    sums.low[:] = sums.true_score
    may_be_inside = (sums.top <= 1) & (sums.true_score >= 0)
    sums.low[may_be_inside] = logits[may_be_inside].min(axis=1)
