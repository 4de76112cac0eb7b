"""The metrics of scores in order: areas under curves, quantiles and drift."""

from streameval.formulas import curve_metrics
from streameval.formulas.blocks import RankedBlocks
from streameval.metrics.confusion import random_guess
from streameval.registry.metrics import Metric, Scale, Variance, register_metrics

register_metrics(
    Metric(
        "roc_auc",
        "ROC AUC",
        "How often a positive outscores a negative. 0.5 is chance, 1 is perfect.",
        True,
        Scale.AREA,
        reads=RankedBlocks,
        formula=curve_metrics.ROC_AUC,
        variance=Variance.DELONG,
        min_effect=0.01,
    ),
    Metric(
        "average_precision",
        "Average precision",
        "Precision, averaged over all levels of recall. 1 is perfect.",
        True,
        Scale.AREA,
        reads=RankedBlocks,
        formula=curve_metrics.AVERAGE_PRECISION,
        trivial_model=random_guess,
    ),
    Metric(
        "ks",
        "KS statistic",
        "The widest gap between the scores of two classes, or two periods.",
        True,
        Scale.SHARE,
        reads=RankedBlocks,
        formula=curve_metrics.KS,
        variance=Variance.APPROXIMATE_JACKKNIFE,
    ),
)

# An evaluator adds these for each of its `at_fpr` and `at_top`.
register_metrics(
    Metric(
        "recall_at_fpr_{}",
        "Recall at FPR {}",
        "The most positives found within this false positive rate.",
        True,
        Scale.SHARE,
        variance=Variance.APPROXIMATE_JACKKNIFE,
    ),
    Metric(
        "partial_auc_at_fpr_{}",
        "Partial AUC to FPR {}",
        "ROC AUC up to this false positive rate.",
        True,
        Scale.AREA,
    ),
    Metric(
        "lift_at_top_{}",
        "Lift in the top {}",
        "How many times more common positives are in this share of the rows.",
        True,
        Scale.POSITIVE,
        variance=Variance.APPROXIMATE_JACKKNIFE,
    ),
)

# These need no labels.
register_metrics(
    Metric("mean", "Mean score", "The mean of the scores.", None, Scale.REAL),
    Metric(
        "p01",
        "1st percentile",
        "1% of the scores are at or below it.",
        None,
        Scale.REAL,
        variance=Variance.APPROXIMATE_JACKKNIFE,
    ),
    Metric(
        "p50",
        "Median",
        "Half of the scores are at or below it.",
        None,
        Scale.REAL,
        variance=Variance.APPROXIMATE_JACKKNIFE,
    ),
    Metric(
        "p99",
        "99th percentile",
        "99% of the scores are at or below it.",
        None,
        Scale.REAL,
        variance=Variance.APPROXIMATE_JACKKNIFE,
    ),
    Metric(
        "psi",
        "Population stability index",
        "How far the scores have moved. 0 is not at all.",
        False,
        Scale.POSITIVE,
    ),
    Metric(
        "js_distance",
        "Jensen-Shannon distance",
        "How far the scores have moved, from 0 to 1.",
        False,
        Scale.SHARE,
    ),
)
