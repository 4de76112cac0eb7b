"""Each row's losses, from its score."""

import math

import numpy as np

from streameval._types import Floats

_FACTORS = 16


def sigmoid(logits: Floats) -> Floats:
    with np.errstate(over="ignore", under="ignore"):
        return np.reciprocal(1 + np.exp(-logits))  # type: ignore[no-any-return]


def loss_range(eps: float) -> tuple[float, float]:
    """The log losses at `1 - eps` and at `eps`. Clipping the loss avoids rounding `1 - eps`."""
    return -math.log1p(-eps), -math.log(eps) if eps else math.inf


def probability_losses(scores: Floats, positive: bool, eps: float) -> tuple[Floats, Floats]:
    """The log loss and the squared error of one class's probabilities."""
    scores = scores.clip(0, 1)
    with np.errstate(divide="ignore"):
        log_loss = np.log(scores) if positive else np.log1p(-scores)
    np.negative(log_loss, out=log_loss).clip(*loss_range(eps), out=log_loss)
    return log_loss, np.square(1 - scores if positive else scores)


def summed_losses(ascending: Floats, positive: bool, eps: float) -> tuple[float, float] | None:
    """The sums of `probability_losses`, with one log per 16 rows. None where that would lose precision."""
    chances = ascending if positive else 1 - ascending
    least, most = sorted((chances[0], chances[-1]))
    # A product of 16 such chances cannot underflow, and its rounding is under 1e-11 of its log.
    if least < max(eps, 1e-15) or most > 1 - max(eps, 1e-5):
        return None
    return _summed(chances, 1 - ascending if positive else ascending)


def summed_chances(chances: Floats, eps: float) -> tuple[float, float] | None:
    """The same, of the true classes' chances in any order. Near 1, only their mean needs to stay away."""
    if chances.min() < max(eps, 1e-15) or (eps > 1e-15 and chances.max() > 1 - eps):
        return None
    sums = _summed(chances, 1 - chances)
    return sums if sums[0] > 1e-3 * len(chances) else None


def _summed(chances: Floats, errors: Floats) -> tuple[float, float]:
    rest = len(chances) % _FACTORS
    products = chances[rest:].reshape(_FACTORS, -1).prod(axis=0)
    log_loss = -float(np.log(products).sum()) - math.log(chances[:rest].prod())
    return log_loss, float(np.einsum("i,i->", errors, errors))


def logit_losses(logits: Floats, positive: bool) -> tuple[Floats, Floats]:
    """The same for logits, which are never clipped."""
    against = -logits if positive else logits
    log_loss = np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))
    return log_loss, np.square(sigmoid(against))
