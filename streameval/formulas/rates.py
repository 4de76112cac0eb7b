"""The rates of a two-class confusion matrix. `metrics/confusion.py` registers the formula of each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streameval._text import number_for_key
from streameval.errors import InputError
from streameval.formulas.arithmetic import ratio, unit_scale
from streameval.registry.metrics import formulas_reading

Counts: TypeAlias = Any  # A number, or an array with an entry for each class, slice or threshold.


class ConfusionCounts(NamedTuple):
    """The weights of the true positives, false positives, false negatives and true negatives.

    A formula that reads these must be monotone in each, since bounds are taken from their extremes. It
    may divide by 0, which gives nan.
    """

    tp: Counts
    fp: Counts
    fn: Counts
    tn: Counts


def rates(tp: Counts, fp: Counts, fn: Counts, tn: Counts, betas: Sequence[float] = ()) -> dict[str, Counts]:
    """Return every registered rate, with an F score for each of `betas`. An undefined rate is nan.

    >>> float(rates(tp=3, fp=1, fn=2, tn=4)["precision"])
    0.75
    """
    counts, values = ConfusionCounts(tp, fp, fn, tn), {}
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for key, formula in formulas_reading(ConfusionCounts).items():
            values[key] = formula(counts)
            if key == "f1":  # The other F scores stand beside it.
                values |= other_f_scores(tp, fp, fn, betas)
    return values


def f1(tp: Counts, fp: Counts, fn: Counts) -> Counts:
    """Return the harmonic mean of precision and recall."""
    return ratio(2 * tp, 2 * tp + fp + fn)


def iou(tp: Counts, fp: Counts, fn: Counts) -> Counts:
    """Return the intersection over union, which is also called the Jaccard index."""
    return ratio(tp, tp + fp + fn)


def other_f_scores(tp: Counts, fp: Counts, fn: Counts, betas: Sequence[float]) -> dict[str, Counts]:
    """Return the F score for each beta other than 1, by its key, such as "f2"."""
    scores = {}
    for beta in betas:
        if beta != 1:
            scale = unit_scale(tp + fp + fn)  # Huge weights would overflow.
            hits, alarms, misses = np.multiply(np.broadcast_arrays(tp, fp, fn), scale)
            errors = (alarms + beta**2 * misses) / (1 + beta**2)
            scores[f"f{number_for_key(beta)}"] = ratio(hits, hits + errors)
    return scores


def outcomes(
    tp: Counts,
    fp: Counts,
    fn: Counts,
    tn: Counts,
    prevalence: float | None = None,
    betas: Sequence[float] = (),
) -> dict[str, Counts]:
    """Return the counts and their rates. With `prevalence`, the classes are reweighted at the same total."""
    counts = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
    observed = rates(**counts, betas=betas)
    if prevalence is None:
        return counts | observed
    shares = {
        "tp": observed["recall"] * prevalence,
        "fp": observed["fpr"] * (1 - prevalence),
        "fn": ratio(fn, tp + fn) * prevalence,
        "tn": observed["specificity"] * (1 - prevalence),
    }
    total = (tp + tn) + (fp + fn)
    # Reweighting cannot move these, so they are kept exactly as observed.
    unchanged = {key: observed[key] for key in ("recall", "fpr", "specificity", "balanced_accuracy")}
    return {key: share * total for key, share in shares.items()} | rates(**shares, betas=betas) | unchanged


def precision_from_rates(tpr: Any, fpr: Any, alpha: Any) -> Any:
    """Return the precision of an operating point with `alpha` negatives for each positive. Arrays work too.

    >>> round(precision_from_rates(tpr=0.8, fpr=0.1, alpha=9), 4)
    0.4706
    """
    return _rate_at("precision", tpr, fpr, alpha)


def f1_from_rates(tpr: Any, fpr: Any, alpha: Any) -> Any:
    """Return an operating point's F1, 2 TPR / (1 + TPR + alpha FPR), with `alpha` negatives per positive.

    >>> round(f1_from_rates(tpr=0.8, fpr=0.1, alpha=9), 4)
    0.5926
    """
    return _rate_at("f1", tpr, fpr, alpha)


def _rate_at(key: str, tpr: Any, fpr: Any, alpha: Any) -> Any:
    """Return the rate `key` at an operating point, when there are `alpha` negatives for each positive."""
    tpr, fpr, alpha = (np.asarray(value, np.float64) for value in (tpr, fpr, alpha))
    for name, values in (("tpr", tpr), ("fpr", fpr)):
        if (bad := values[(values < 0) | (values > 1)]).size:
            raise InputError(f"{name} is {bad[0]}.\nPass a rate from 0 to 1.")
    if (bad := alpha[(alpha < 0) | np.isinf(alpha)]).size:
        raise InputError(f"alpha is {bad[0]}.\nPass the number of negatives for each positive.")
    rate = rates(tp=tpr, fp=alpha * fpr, fn=1 - tpr, tn=alpha * (1 - fpr))[key]
    return rate if np.ndim(rate) else float(rate)
