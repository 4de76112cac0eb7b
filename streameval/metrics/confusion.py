"""The metrics of predicted labels, which follow from a confusion matrix."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streameval.formulas.rates import ConfusionCounts, Counts, f1, iou
from streameval.registry.metrics import Binomial, Metric, Scale, register_metrics

_RIGHT_ROWS = Binomial(hits=("tp", "tn"), misses=("fp", "fn"))
_of_labels = partial(Metric, from_predicted_labels=True)
_two_class = partial(Metric, reads=ConfusionCounts, from_predicted_labels=True)


def _share(
    key: str, title: str, meaning: str, higher_is_better: bool | None, hits: str, misses: str
) -> Metric:
    """Return the entry of `hits / (hits + misses)`. Each is a cell or a sum of two, such as "tp+tn"."""
    cells = Binomial(tuple(hits.split("+")), tuple(misses.split("+")))
    weight_of_hits, weight_of_misses = map(_sum_of, cells)

    def formula(counts: ConfusionCounts) -> Counts:
        return np.divide(weight := weight_of_hits(counts), weight + weight_of_misses(counts))

    return _two_class(key, title, meaning, higher_is_better, Scale.SHARE, formula=formula, variance=cells)


def _sum_of(cells: Sequence[str]) -> Callable[[ConfusionCounts], Any]:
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
    if math.isfinite(prevalence := report.get("prevalence", math.nan)):
        return f"Flagging {'nothing' if prevalence < 0.5 else 'everything'}", max(prevalence, 1 - prevalence)
    sizes = [of_class["support"] for of_class in classes]
    return "Always guessing the commonest class", max(sizes) / sum(sizes) if sum(sizes) else math.nan


def random_guess(report: Mapping[str, float], classes: Sequence[Mapping[str, float]]) -> tuple[str, float]:
    """Return the precision of a model that flags rows at random, which is the prevalence."""
    return "Guessing at random", report.get("prevalence", math.nan)


register_metrics(
    replace(
        _share("accuracy", "Accuracy", "The share of predictions that were right.", True, "tp+tn", "fp+fn"),
        trivial_model=_majority_class,
    ),
    _share("error_rate", "Error rate", "The share of predictions that were wrong.", False, "fp+fn", "tp+tn"),
    replace(
        _share("precision", "Precision", "Of those flagged, the share that were right.", True, "tp", "fp"),
        trivial_model=random_guess,
    ),
    _share("fdr", "False discovery rate", "Of those flagged, the share that were wrong.", False, "fp", "tp"),
    _share("recall", "Recall", "Of the positives, the share that were found.", True, "tp", "fn"),
    _share("fpr", "False positive rate", "Of the negatives, the share that were flagged.", False, "fp", "tn"),
    _share(
        "specificity", "Specificity", "Of the negatives, the share that were left alone.", True, "tn", "fp"
    ),
    _share(
        "npv",
        "Negative predictive value",
        "Of those left alone, the share that were negative.",
        True,
        "tn",
        "fn",
    ),
    _share(
        "selection_rate", "Selection rate", "The share of rows that were flagged.", None, "tp+fp", "tn+fn"
    ),
    _two_class(
        "f1",
        "F1",
        "Precision and recall in one number. 1 is perfect.",
        True,
        Scale.SHARE,
        formula=lambda counts: f1(*counts[:3]),
    ),
    _two_class("f{}", "F{}", "Like F1, with recall {} times as important as precision.", True, Scale.SHARE),
    _two_class(
        "iou",
        "Overlap (IoU)",
        "Right predictions of a class, over all rows labelled or predicted so.",
        True,
        Scale.SHARE,
        formula=lambda counts: iou(*counts[:3]),
    ),
    _two_class(
        "mcc",
        "Matthews correlation",
        "Agreement of predictions and labels. 0 is chance, 1 is perfect.",
        True,
        Scale.SIGNED,
        formula=_mcc,
    ),
    _two_class(
        "balanced_accuracy",
        "Balanced accuracy",
        "Accuracy as if every class were equally common.",
        True,
        Scale.SHARE,
        formula=_balanced_accuracy,
        is_class_average=True,
    ),
)

# These need many classes or labels, so their evaluators compute them.
register_metrics(
    _of_labels(
        "cohen_kappa",
        "Cohen's kappa",
        "Accuracy beyond chance. 0 is chance, 1 is perfect.",
        True,
        Scale.SIGNED,
    ),
    _of_labels(
        "cohen_kappa_linear",
        "Linear weighted kappa",
        "Kappa where a mistake costs its distance. 1 is perfect.",
        True,
        Scale.SIGNED,
    ),
    _of_labels(
        "cohen_kappa_quadratic",
        "Quadratic weighted kappa",
        "Kappa where a mistake costs its distance squared.",
        True,
        Scale.SIGNED,
    ),
    _of_labels(
        "subset_accuracy",
        "Subset accuracy",
        "The share of rows with every label right.",
        True,
        Scale.SHARE,
        variance=_RIGHT_ROWS,
    ),
    _of_labels(
        "hamming_loss", "Hamming loss", "The share of single labels that were wrong.", False, Scale.SHARE
    ),
    Metric(
        "top_{}_accuracy",
        "Top-{} accuracy",
        "How often the true class is among the {} highest scores.",
        True,
        Scale.SHARE,
        variance=Binomial(),
    ),
    Metric(
        "prevalence",
        "Prevalence",
        "The share of rows that are positive.",
        None,
        Scale.SHARE,
        variance=Binomial(),
    ),
    Metric("threshold", "Threshold", "Scores from here up are flagged.", None, Scale.REAL),
    Metric("cost", "Cost", "The total cost of the outcomes.", False, Scale.REAL),
)
