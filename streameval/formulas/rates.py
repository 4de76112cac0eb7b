"""The metrics of a two-class confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval._text import in_key
from streameval.errors import InputError
from streameval.formulas.arithmetic import ratio, unit_scale


def rates(tp: Any, fp: Any, fn: Any, tn: Any, betas: Sequence[float] = ()) -> dict[str, Any]:
    """Every rate, from counts that are numbers or equal-length arrays. An undefined one is nan.

    >>> float(rates(tp=3, fp=1, fn=2, tn=4)["precision"])
    0.75
    """
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        precision, fdr = _shares(tp, fp)
        recall, miss_rate = _shares(tp, fn)
        specificity, fpr = _shares(tn, fp)
        npv, omission_rate = _shares(tn, fn)
        accuracy, error_rate = _shares(tp + tn, fp + fn)
        selection_rate = _shares(tp + fp, tn + fn)[0]
    return {
        "accuracy": accuracy,
        "error_rate": error_rate,
        "precision": precision,
        "fdr": fdr,
        "recall": recall,
        "fpr": fpr,
        "specificity": specificity,
        "npv": npv,
        "selection_rate": selection_rate,
        **overlaps(tp, fp, fn, betas),
        # From rates, because the usual product of four counts overflows.
        "mcc": np.sqrt(precision * recall * specificity * npv)
        - np.sqrt(fdr * miss_rate * fpr * omission_rate),
        "balanced_accuracy": (recall + specificity) / 2,
    }


def overlaps(tp: Any, fp: Any, fn: Any, betas: Sequence[float]) -> dict[str, Any]:
    """F1, F at each other beta, and IoU."""
    found = {"f1": ratio(2 * tp, 2 * tp + fp + fn)}
    for beta in (own for own in betas if own != 1):
        hits, alarms, misses = np.multiply(np.broadcast_arrays(tp, fp, fn), unit_scale(tp + fp + fn))
        found[f"f{in_key(beta)}"] = ratio(hits, hits + (alarms + beta**2 * misses) / (1 + beta**2))
    return found | {"iou": ratio(tp, tp + fp + fn)}


def _shares(one: Any, other: Any) -> tuple[Any, Any]:
    return np.divide(one, both := one + other), np.divide(other, both)


def outcomes(
    tp: Any, fp: Any, fn: Any, tn: Any, prevalence: float | None = None, betas: Sequence[float] = ()
) -> dict[str, Any]:
    """The counts and their rates. With `prevalence`, the classes are reweighted to it at the same total."""
    counts = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
    own = rates(**counts, betas=betas)
    if prevalence is None:
        return counts | own
    shares = {
        "tp": own["recall"] * prevalence,
        "fp": own["fpr"] * (1 - prevalence),
        "fn": ratio(fn, tp + fn) * prevalence,
        "tn": own["specificity"] * (1 - prevalence),
    }
    total = (tp + tn) + (fp + fn)
    unchanged = {key: own[key] for key in ("recall", "fpr", "specificity", "balanced_accuracy")}
    return {key: share * total for key, share in shares.items()} | rates(**shares, betas=betas) | unchanged


def precision_from_rates(tpr: Any, fpr: Any, alpha: Any) -> Any:
    """Precision of an operating point when there are `alpha` negatives for each positive. Arrays work too.

    >>> round(precision_from_rates(tpr=0.8, fpr=0.1, alpha=9), 4)
    0.4706
    """
    return _rate_at("precision", tpr, fpr, alpha)


def f1_from_rates(tpr: Any, fpr: Any, alpha: Any) -> Any:
    """F1 of an operating point, 2 TPR / (1 + TPR + alpha FPR), with `alpha` negatives for each positive.

    >>> round(f1_from_rates(tpr=0.8, fpr=0.1, alpha=9), 4)
    0.5926
    """
    return _rate_at("f1", tpr, fpr, alpha)


def _rate_at(key: str, tpr: Any, fpr: Any, alpha: Any) -> Any:
    tpr, fpr, alpha = (np.asarray(value, np.float64) for value in (tpr, fpr, alpha))
    for name, values in (("tpr", tpr), ("fpr", fpr)):
        if (bad := values[(values < 0) | (values > 1)]).size:
            raise InputError(f"{name} is {bad[0]}.\nPass a rate from 0 to 1.")
    if (bad := alpha[(alpha < 0) | np.isinf(alpha)]).size:
        raise InputError(f"alpha is {bad[0]}.\nPass the number of negatives for each positive.")
    rate = rates(tp=tpr, fp=alpha * fpr, fn=1 - tpr, tn=alpha * (1 - fpr))[key]
    return rate if np.ndim(rate) else float(rate)
