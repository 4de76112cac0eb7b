"""The metrics of scores in order: areas under curves, and drift."""

from functools import partial

from streameval.formulas import curve_metrics
from streameval.formulas.blocks import RankedBlocks
from streameval.metrics.confusion import random_guess
from streameval.registry.metrics import Metric, Scale, Variance, register_metrics

_area = partial(Metric, higher_is_better=True, scale=Scale.AREA)
_point_on_curve = partial(
    Metric, higher_is_better=True, scale=Scale.SHARE, variance=Variance.APPROXIMATE_JACKKNIFE
)
_drift = partial(Metric, higher_is_better=False, scale=Scale.POSITIVE)

register_metrics(
    _area(
        "roc_auc",
        "ROC AUC",
        "How often a positive outscores a negative. 0.5 is chance, 1 is perfect.",
        reads=RankedBlocks,
        formula=curve_metrics.ROC_AUC,
        variance=Variance.DELONG,
        min_effect=0.01,
    ),
    _area(
        "average_precision",
        "Average precision",
        "Precision, averaged over all levels of recall. 1 is perfect.",
        reads=RankedBlocks,
        formula=curve_metrics.AVERAGE_PRECISION,
        trivial_model=random_guess,
    ),
    _point_on_curve(
        "ks",
        "KS statistic",
        "The widest gap between the scores of two classes, or two periods.",
        reads=RankedBlocks,
        formula=curve_metrics.KS,
    ),
    # An evaluator adds these for each of its `at_fpr` and `at_top`.
    _point_on_curve(
        "recall_at_fpr_{}", "Recall at FPR {}", "The most positives found within this false positive rate."
    ),
    _area("partial_auc_at_fpr_{}", "Partial AUC to FPR {}", "ROC AUC up to this false positive rate."),
    _point_on_curve(
        "lift_at_top_{}",
        "Lift in the top {}",
        "How many times more common positives are in this share of the rows.",
        scale=Scale.POSITIVE,
    ),
    # These need no labels.
    _drift("psi", "Population stability index", "How far the scores have moved. 0 is not at all."),
    _drift(
        "js_distance",
        "Jensen-Shannon distance",
        "How far the scores have moved, from 0 to 1.",
        scale=Scale.SHARE,
    ),
)
