"""Every report key: its title, its meaning, which way is good, and its scale."""

import re
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple


class Scale(Enum):
    SIZE = auto()  # The tally of what the report rests on.
    TOTAL = auto()  # A tally that only grows.
    TALLY = auto()  # Any other.
    WEIGHT = auto()
    SHARE = auto()  # From 0 to 1.
    AREA = auto()  # A share that is an area under a curve.
    SIGNED = auto()  # From -1 to 1.
    POSITIVE = auto()
    SCORE = auto()  # In the scores' own units.
    DIFFERENCE = auto()
    UNKNOWN = auto()


class Key(NamedTuple):
    title: str
    meaning: str
    higher_is_better: bool | None
    scale: Scale


DELTA = "delta_"  # Before a key, its difference from a baseline.
NEGATED = "neg_"  # Before a key, minus its value.
ESTIMATED = "estimated_"  # Before a key, its estimate from unlabelled scores.

# A key with {} stands for a family, with a number there.
_KEYS = {
    "count": Key("Rows", "The rows that were counted.", None, Scale.SIZE),
    "queries": Key("Queries", "The queries that were counted.", None, Scale.SIZE),
    "reference_rows": Key("Reference rows", "The rows that these are held to.", None, Scale.TALLY),
    "support": Key("Rows", "The rows of this class.", None, Scale.WEIGHT),
    "weight": Key(
        "Total weight", "The sum of the rows' weights, which are 1 by default.", None, Scale.WEIGHT
    ),
    "skipped": Key("Skipped rows", "Rows left out for a missing value.", None, Scale.TALLY),
    "prevalence": Key("Prevalence", "The share of rows that are positive.", None, Scale.SHARE),
    "tp": Key("True positives", "Positives that were flagged.", True, Scale.WEIGHT),
    "fp": Key("False positives", "Negatives that were flagged.", False, Scale.WEIGHT),
    "fn": Key("False negatives", "Positives that were missed.", False, Scale.WEIGHT),
    "tn": Key("True negatives", "Negatives that were left alone.", True, Scale.WEIGHT),
    "accuracy": Key("Accuracy", "The share of predictions that were right.", True, Scale.SHARE),
    "error_rate": Key("Error rate", "The share of predictions that were wrong.", False, Scale.SHARE),
    "precision": Key("Precision", "Of those flagged, the share that were right.", True, Scale.SHARE),
    "fdr": Key("False discovery rate", "Of those flagged, the share that were wrong.", False, Scale.SHARE),
    "recall": Key("Recall", "Of the positives, the share that were found.", True, Scale.SHARE),
    "fpr": Key("False positive rate", "Of the negatives, the share that were flagged.", False, Scale.SHARE),
    "specificity": Key("Specificity", "Of the negatives, the share that were left alone.", True, Scale.SHARE),
    "npv": Key(
        "Negative predictive value", "Of those left alone, the share that were negative.", True, Scale.SHARE
    ),
    "selection_rate": Key("Selection rate", "The share of rows that were flagged.", None, Scale.SHARE),
    "f1": Key("F1", "Precision and recall in one number. 1 is perfect.", True, Scale.SHARE),
    "f{}": Key("F{}", "Like F1, with recall {} times as important as precision.", True, Scale.SHARE),
    "iou": Key(
        "Overlap (IoU)",
        "Right predictions of a class, over all rows labelled or predicted so.",
        True,
        Scale.SHARE,
    ),
    "mcc": Key(
        "Matthews correlation",
        "Agreement of predictions and labels. 0 is chance, 1 is perfect.",
        True,
        Scale.SIGNED,
    ),
    "cohen_kappa": Key(
        "Cohen's kappa", "Accuracy beyond chance. 0 is chance, 1 is perfect.", True, Scale.SIGNED
    ),
    "cohen_kappa_linear": Key(
        "Linear weighted kappa", "Kappa where a mistake costs its distance. 1 is perfect.", True, Scale.SIGNED
    ),
    "cohen_kappa_quadratic": Key(
        "Quadratic weighted kappa", "Kappa where a mistake costs its distance squared.", True, Scale.SIGNED
    ),
    "cost": Key("Cost", "The total cost of the outcomes.", False, Scale.SCORE),
    "errors": Key("Errors", "The rows that were predicted wrong.", False, Scale.WEIGHT),
    "balanced_accuracy": Key(
        "Balanced accuracy", "Accuracy as if every class were equally common.", True, Scale.SHARE
    ),
    "subset_accuracy": Key("Subset accuracy", "The share of rows with every label right.", True, Scale.SHARE),
    "hamming_loss": Key("Hamming loss", "The share of single labels that were wrong.", False, Scale.SHARE),
    "log_loss": Key("Log loss", "A penalty for confident mistakes. Lower is better.", False, Scale.POSITIVE),
    "brier_score": Key(
        "Brier score", "The mean squared error of the probabilities. Lower is better.", False, Scale.POSITIVE
    ),
    "normalized_entropy": Key(
        "Normalized entropy",
        "Log loss over that of a constant guess. Under 1 beats it.",
        False,
        Scale.POSITIVE,
    ),
    "calibration_ratio": Key(
        "Calibration ratio", "Positives expected, over positives found. 1 is ideal.", None, Scale.POSITIVE
    ),
    "ece": Key(
        "Calibration error",
        "The mean gap between stated and observed probability. 0 is ideal.",
        False,
        Scale.SHARE,
    ),
    "roc_auc": Key(
        "ROC AUC", "How often a positive outscores a negative. 0.5 is chance, 1 is perfect.", True, Scale.AREA
    ),
    "average_precision": Key(
        "Average precision", "Precision, averaged over all levels of recall. 1 is perfect.", True, Scale.AREA
    ),
    "ks": Key(
        "KS statistic", "The widest gap between the scores of two classes, or two periods.", True, Scale.SHARE
    ),
    "map": Key("MAP", "Precision at each relevant item, averaged. 1 is perfect.", True, Scale.SHARE),
    "ndcg": Key("nDCG", "How near the order is to the ideal one. 1 is perfect.", True, Scale.SHARE),
    "mrr": Key("MRR", "1 over the rank of the first relevant item, averaged.", True, Scale.SHARE),
    "hit_rate": Key("Hit rate", "The share of queries with a relevant item.", True, Scale.SHARE),
    "r_precision": Key(
        "R-precision", "Precision in the top R, for a query with R relevant items.", True, Scale.SHARE
    ),
    "gauc": Key("Group AUC", "ROC AUC within each query, averaged.", True, Scale.SHARE),
    "joined": Key("Joined", "Predictions that met a label.", None, Scale.TOTAL),
    "defaulted": Key("Defaulted", "Joined predictions that got the default label.", None, Scale.TOTAL),
    "pending": Key("Pending", "Predictions that wait for a label.", None, Scale.TALLY),
    "early": Key("Early labels", "Labels that wait for a prediction.", None, Scale.TALLY),
    "expired": Key("Expired", "Predictions that got no label in time.", None, Scale.TOTAL),
    "unmatched": Key("Unmatched", "Labels that found no prediction in time.", None, Scale.TOTAL),
    "duplicates": Key("Duplicates", "Predictions and labels with an id already seen.", None, Scale.TOTAL),
    "open": Key("Open", "Predictions that have not settled yet.", None, Scale.TALLY),
    "whole": Key("Whole rows", "Rows that came with their labels.", None, Scale.TOTAL),
    "late": Key("Late", "Rows that came after their pane had settled, and do not count.", None, Scale.TOTAL),
    "overdue": Key("Overdue", "Labels that are dated too late to count.", None, Scale.TALLY),
    "mean": Key("Mean score", "The mean of the scores.", None, Scale.SCORE),
    "p01": Key("1st percentile", "1% of the scores are at or below it.", None, Scale.SCORE),
    "p50": Key("Median", "Half of the scores are at or below it.", None, Scale.SCORE),
    "p99": Key("99th percentile", "99% of the scores are at or below it.", None, Scale.SCORE),
    "dropped": Key("Dropped rows", "Rows of evicted panes, and those that came too late.", None, Scale.TOTAL),
    "threshold": Key("Threshold", "Scores from here up are flagged.", None, Scale.SCORE),
    "psi": Key(
        "Population stability index", "How far the scores have moved. 0 is not at all.", False, Scale.POSITIVE
    ),
    "js_distance": Key(
        "Jensen-Shannon distance", "How far the scores have moved, from 0 to 1.", False, Scale.SHARE
    ),
    "precision_at_{}": Key("Precision@{}", "The share of the top {} that is relevant.", True, Scale.SHARE),
    "recall_at_{}": Key(
        "Recall@{}", "The share of the relevant items that are in the top {}.", True, Scale.SHARE
    ),
    "hit_rate_at_{}": Key(
        "Hit rate@{}", "The share of queries with a relevant item in the top {}.", True, Scale.SHARE
    ),
    "top_{}_accuracy": Key(
        "Top-{} accuracy", "How often the true class is among the {} highest scores.", True, Scale.SHARE
    ),
    "recall_at_fpr_{}": Key(
        "Recall at FPR {}", "The most positives found within this false positive rate.", True, Scale.SHARE
    ),
    "partial_auc_at_fpr_{}": Key(
        "Partial AUC to FPR {}", "ROC AUC up to this false positive rate.", True, Scale.AREA
    ),
    "lift_at_top_{}": Key(
        "Lift in the top {}",
        "How many times more common positives are in this share of the rows.",
        True,
        Scale.POSITIVE,
    ),
}
OTHER_NAMES = {
    "auc": "roc_auc",
    "auroc": "roc_auc",
    "ap": "average_precision",
    "dice": "f1",
    "jaccard": "iou",
}
_AVERAGES = {
    "macro": "Every class counts alike.",
    "weighted": "Classes count by their size.",
    "micro": "All labels are pooled.",
    "samples": "It is the mean of each row's own.",
}

# Which keys lead, best first: in a table of slices, on the page's cards, and as the one key of a figure.
_COLUMNS = (
    *("count", "queries", "support", "prevalence", "mean", "p01", "p50", "p99"),
    *("psi", "estimated_roc_auc", "estimated_accuracy", "estimated_roc_auc_macro"),
    *("roc_auc", "average_precision", "roc_auc_macro", "average_precision_macro", "log_loss"),
    *("accuracy", "subset_accuracy", "precision", "recall", "f1", "f1_macro", "map", "ndcg", "mrr"),
)
_CARDS = (
    *("roc_auc", "average_precision", "accuracy", "subset_accuracy", "precision", "recall", "f1_macro"),
    *("balanced_accuracy", "roc_auc_macro", "log_loss", "map", "ndcg", "mrr"),
)
_MAIN = (
    "roc_auc",
    "accuracy",
    "f1_macro",
    "roc_auc_macro",
    "ndcg",
    "log_loss",
    "estimated_roc_auc",
    "estimated_accuracy",
    "estimated_f1_macro",
    "psi",
    "mean",
)


def describe(key: str) -> Key:
    """A key of the user's own is its own title.

    >>> describe("recall_at_10")[:3]
    ('Recall@10', 'The share of the relevant items that are in the top 10.', True)
    """
    if key in _KEYS:
        return _KEYS[key]
    if str(key).startswith(DELTA) and (change := describe(key.removeprefix(DELTA))).meaning:
        meaning = "The model's value less the baseline's."
        return Key(f"Difference in {change.title}", meaning, change.higher_is_better, Scale.DIFFERENCE)
    if str(key).startswith(ESTIMATED) and (known := describe(key.removeprefix(ESTIMATED))).meaning:
        return known._replace(title=f"{known.title} (estimated)")
    stem, _, ending = str(key).rpartition("_")
    if ending in _AVERAGES and (own := describe(stem)).meaning:
        return own._replace(title=f"{own.title} ({ending})", meaning=f"{own.meaning} {_AVERAGES[ending]}")
    if family := re.fullmatch(r"(\D+_|f)(\d+(?:_\d+)?)(\D*)", str(key)):
        number = family[2].replace("_", ".")
        if kin := _KEYS.get(f"{family[1]}{{}}{family[3]}"):
            return kin._replace(title=kin.title.format(number), meaning=kin.meaning.format(number))
        if not family[3] and (kin := _KEYS.get(family[1].removesuffix("_at_"))):
            meaning = f"{kin.meaning} Only the top {number} count."
            return kin._replace(title=f"{kin.title}@{number}", meaning=meaning)
    return Key(key, "", None, Scale.UNKNOWN)


def higher_is_better(key: str) -> bool | None:
    """Whether a higher value of a report key is better. None if neither way is, or the key is unknown.

    The key may be as it is logged: after a slice's path, and after `train_`, `val_`, `eval_` or `test_`.

    >>> [*map(higher_is_better, ["roc_auc", "val_log_loss", "neg_log_loss", "prevalence"])]
    [True, False, True, None]
    """
    name = re.sub(r"^(.*/)?((train|val|valid|validation|eval|test)_)?", "", str(key))
    direction = describe(name.removeprefix(NEGATED)).higher_is_better
    return None if direction is None else direction != name.startswith(NEGATED)


def is_per_class(key: str) -> bool:
    """Whether it is a mean in which the rarest class counts as much as any."""
    return str(key).endswith("_macro") or key == "balanced_accuracy"


def is_share_of_rows(key: str) -> bool:
    """Whether each row either counts toward it or does not."""
    plain = ("prevalence", "accuracy", "error_rate", "selection_rate", "subset_accuracy")
    return key in plain or re.fullmatch(r"top_\d+_accuracy", key) is not None


def is_thresholded(key: str) -> bool:
    """Whether it is a rate of a two-class confusion matrix that a thin cell makes unsteady."""
    return re.fullmatch(r"precision|fdr|recall|fpr|specificity|npv|f\d+(_\d+)?|iou|mcc", str(key)) is not None


def is_of_predicted_labels(key: str) -> bool:
    """Whether it is a function of the confusion matrix, so that only a change of predicted label moves it."""
    name = re.sub("_(macro|micro|weighted)$", "", str(key))
    return is_thresholded(name) or name.startswith(("cohen_kappa", "balanced_accuracy"))


def is_approximate(key: str) -> bool:
    """Whether it is read at a place that the data choose, so that it does not vary smoothly with them."""
    return key in ("ks", "p01", "p50", "p99") or str(key).startswith(("recall_at_fpr_", "lift_at_top_"))


def size_key(keys: Collection[str]) -> str | None:
    """The key that counts a report's rows or queries."""
    return next((key for key in keys if describe(key).scale is Scale.SIZE), None)


def headline_keys(keys: Collection[str]) -> list[str]:
    """The few keys by which to compare slices, classes or windows."""
    cut = next((key.removeprefix("map") for key in reversed(list(keys)) if key.startswith("map_at")), "")
    wanted = [*_COLUMNS, *(f"{name}{cut}" for name in ("map", "ndcg", "recall") if cut)]
    known = [key for key in wanted if key in keys]
    return known[:8] if len(known) > 1 else list(keys)[:8]


def card_keys(keys: Collection[str]) -> list[str]:
    ordered = dict.fromkeys([*(key for key in _CARDS if key in keys), *headline_keys(keys)])
    return [key for key in ordered if describe(key).scale is not Scale.SIZE]


def main_key(keys: Collection[str]) -> str:
    return next((key for key in _MAIN if key in keys), headline_keys(keys)[-1])


def class_key(keys: Collection[str]) -> str:
    """The key by which to rank classes. Accuracy against the rest would flatter the rare ones."""
    return "f1" if "f1" in keys else main_key(keys)
