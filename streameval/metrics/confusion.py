"""The metrics of predicted labels, which follow from a confusion matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streameval.formulas.rates import ConfusionCounts, Counts, f1, iou
from streameval.registry.metrics import Binomial, Metric, Scale, register_metrics

_of_labels = partial(Metric, higher_is_better=True, scale=Scale.SHARE, from_predicted_labels=True)
_two_class = partial(_of_labels, reads=ConfusionCounts)
_kappa = partial(_of_labels, scale=Scale.SIGNED)
_share_of_rows = partial(Metric, higher_is_better=True, scale=Scale.SHARE, variance=Binomial())


def _rate(key: str, title: str, meaning: str, hits: str, misses: str, **fields: Any) -> Metric:
    """Return the entry of `hits / (hits + misses)`. Each is a cell or a sum of two, such as "tp+tn"."""
    cells = Binomial(tuple(hits.split("+")), tuple(misses.split("+")))
    weight_of_hits, weight_of_misses = map(_sum_of, cells)

    def formula(counts: ConfusionCounts) -> Counts:
        return np.divide(weight := weight_of_hits(counts), weight + weight_of_misses(counts))

    return _two_class(key, title, meaning, formula=formula, variance=cells, **fields)


_error_rate = partial(_rate, higher_is_better=False)


def _sum_of(cells: Sequence[str]) -> Callable[[ConfusionCounts], Counts]:
    """Return a function that adds up the one or two named cells of a confusion matrix."""
    first, *others = map(ConfusionCounts._fields.index, cells)
    return (lambda counts: counts[first] + counts[others[0]]) if others else (lambda counts: counts[first])


def _mcc(counts: ConfusionCounts) -> Counts:
    """Return the Matthews correlation from rates, because the usual product of four counts overflows."""
    tp, fp, fn, tn = counts
    flagged, positives, negatives, unflagged = tp + fp, tp + fn, tn + fp, tn + fn
    divide = np.divide
    right = divide(tp, flagged) * divide(tp, positives) * divide(tn, negatives) * divide(tn, unflagged)
    wrong = divide(fp, flagged) * divide(fn, positives) * divide(fp, negatives) * divide(fn, unflagged)
    return np.sqrt(right) - np.sqrt(wrong)


def _balanced_accuracy(counts: ConfusionCounts) -> Counts:
    tp, fp, fn, tn = counts
    return (np.divide(tp, tp + fn) + np.divide(tn, tn + fp)) / 2


def _majority_class(report: Mapping[str, float], classes: Sequence[Mapping[str, float]]) -> tuple[str, float]:
    """Return the accuracy of a model that always predicts the commonest class."""
    if math.isfinite(prevalence := report.get("prevalence", math.nan)):
        return f"Flagging {'nothing' if prevalence < 0.5 else 'everything'}", max(prevalence, 1 - prevalence)
    # A tagger's classes count entities, and its accuracy counts tokens.
    sizes = [] if "tokens" in report else [of_class["support"] for of_class in classes]
    return "Always guessing the commonest class", max(sizes) / sum(sizes) if sum(sizes) else math.nan


def random_guess(report: Mapping[str, float], classes: Sequence[Mapping[str, float]]) -> tuple[str, float]:
    """Return the precision of a model that flags rows at random, which is the prevalence."""
    return "Guessing at random", report.get("prevalence", math.nan)


register_metrics(
    _rate(
        "accuracy",
        "Accuracy",
        "The share of predictions that were right.",
        "tp+tn",
        "fp+fn",
        trivial_model=_majority_class,
    ),
    _error_rate("error_rate", "Error rate", "The share of predictions that were wrong.", "fp+fn", "tp+tn"),
    _rate(
        "precision",
        "Precision",
        "Of those flagged, the share that were right.",
        "tp",
        "fp",
        trivial_model=random_guess,
    ),
    _error_rate("fdr", "False discovery rate", "Of those flagged, the share that were wrong.", "fp", "tp"),
    _rate("recall", "Recall", "Of the positives, the share that were found.", "tp", "fn"),
    _error_rate("fpr", "False positive rate", "Of the negatives, the share that were flagged.", "fp", "tn"),
    _rate("specificity", "Specificity", "Of the negatives, the share that were left alone.", "tn", "fp"),
    _rate(
        "npv", "Negative predictive value", "Of those left alone, the share that were negative.", "tn", "fn"
    ),
    _rate(
        "selection_rate",
        "Selection rate",
        "The share of rows that were flagged.",
        "tp+fp",
        "tn+fn",
        higher_is_better=None,
    ),
    _two_class(
        "f1",
        "F1",
        "Precision and recall in one number. 1 is perfect.",
        formula=lambda counts: f1(*counts[:3]),
    ),
    _two_class("f{}", "F{}", "Like F1, with recall {} times as important as precision."),
    _two_class(
        "iou",
        "Overlap (IoU)",
        "Right predictions of a class, over all rows labelled or predicted so.",
        formula=lambda counts: iou(*counts[:3]),
    ),
    _two_class(
        "mcc",
        "Matthews correlation",
        "Agreement of predictions and labels. 0 is chance, 1 is perfect.",
        scale=Scale.SIGNED,
        formula=_mcc,
    ),
    _two_class(
        "balanced_accuracy",
        "Balanced accuracy",
        "Accuracy as if every class were equally common.",
        formula=_balanced_accuracy,
        is_class_average=True,
    ),
    # The rest have no formula here. Their evaluators compute them.
    _kappa("cohen_kappa", "Cohen's kappa", "Accuracy beyond chance. 0 is chance, 1 is perfect."),
    _kappa(
        "cohen_kappa_linear",
        "Linear weighted kappa",
        "Kappa where a mistake costs its distance. 1 is perfect.",
    ),
    _kappa(
        "cohen_kappa_quadratic",
        "Quadratic weighted kappa",
        "Kappa where a mistake costs its distance squared.",
    ),
    _of_labels(
        "subset_accuracy",
        "Subset accuracy",
        "The share of rows with every label right.",
        variance=Binomial(hits=("tp", "tn"), misses=("fp", "fn")),
    ),
    _of_labels(
        "hamming_loss", "Hamming loss", "The share of single labels that were wrong.", higher_is_better=False
    ),
    _share_of_rows(
        "top_{}_accuracy", "Top-{} accuracy", "How often the true class is among the {} highest scores."
    ),
    _share_of_rows("prevalence", "Prevalence", "The share of rows that are positive.", higher_is_better=None),
    Metric(
        "threshold", "Threshold", "Scores from here up are flagged.", higher_is_better=None, scale=Scale.REAL
    ),
    Metric("cost", "Cost", "The total cost of the outcomes.", higher_is_better=False, scale=Scale.REAL),
)
