"""The log loss and the squared error (Brier score) of two-class rows.

In every function, `positive` says whether all the given rows are positives or all are negatives, and
probabilities count as no nearer to 0 or 1 than `eps` in the log loss.
"""

import math

import numpy as np

from streameval._types import Floats

_ROWS_PER_LOG = 16  # A logarithm is slow, so the fast sums take one of the product of this many rows.
_MIN_PROBABILITY = 1e-15  # A product of that many such probabilities cannot underflow.


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        return np.reciprocal(1 + np.exp(-logits))  # type: ignore[no-any-return]


def log_loss_range(eps: float) -> tuple[float, float]:
    """Return the log losses at `1 - eps` and at `eps`. Clipping the loss avoids rounding `1 - eps`."""
    return -math.log1p(-eps), -math.log(eps) if eps else math.inf


def probability_losses(scores: Floats, positive: bool, eps: float) -> tuple[Floats, Floats]:
    """Return each row's log loss and squared error, from its probability of being positive."""
    scores = scores.clip(0, 1)
    with np.errstate(divide="ignore"):
        log_loss = np.log(scores) if positive else np.log1p(-scores)
    np.negative(log_loss, out=log_loss).clip(*log_loss_range(eps), out=log_loss)
    return log_loss, np.square(1 - scores if positive else scores)


def logit_losses(logits: Floats, positive: bool) -> tuple[Floats, Floats]:
    """Return each row's log loss and squared error, from its logit. Logits are never clipped."""
    wrong_logits = -logits if positive else logits
    log_loss = np.maximum(wrong_logits, 0) + np.log1p(np.exp(-np.abs(wrong_logits)))  # A stable softplus.
    return log_loss, np.square(sigmoid(wrong_logits))


def sorted_loss_sums(ascending: Floats, positive: bool, eps: float) -> tuple[float, float] | None:
    """Return the sums of `probability_losses` quickly, or None if the shortcut would lose precision."""
    true_probabilities = ascending if positive else 1 - ascending
    lowest, highest = sorted((true_probabilities[0], true_probabilities[-1]))
    # Within these limits nothing is clipped, and the rounding of a product is under 1e-11 of its log.
    if lowest < max(eps, _MIN_PROBABILITY) or highest > 1 - max(eps, 1e-5):
        return None
    return _loss_sums(true_probabilities, 1 - ascending if positive else ascending)


def true_class_loss_sums(true_probabilities: Floats, eps: float) -> tuple[float, float] | None:
    """Return the sums of the two losses quickly, from each row's probability of its true class.

    The result is None if the shortcut would lose precision, or if a probability needs clipping.
    """
    if true_probabilities.min() < max(eps, _MIN_PROBABILITY):
        return None
    if eps > _MIN_PROBABILITY and true_probabilities.max() > 1 - eps:
        return None
    log_loss, squared_error = _loss_sums(true_probabilities, 1 - true_probabilities)
    # Rounding near 1 matters only if the mean loss is tiny too.
    return (log_loss, squared_error) if log_loss > 1e-3 * len(true_probabilities) else None


def _loss_sums(true_probabilities: Floats, errors: Floats) -> tuple[float, float]:
    """Return the sum of the log losses, and the sum of the squared errors."""
    remainder = len(true_probabilities) % _ROWS_PER_LOG
    products = true_probabilities[remainder:].reshape(_ROWS_PER_LOG, -1).prod(axis=0)
    log_loss = -float(np.log(products).sum()) - math.log(true_probabilities[:remainder].prod())
    return log_loss, float(np.einsum("i,i->", errors, errors))
