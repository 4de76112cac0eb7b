"""The metrics of plain numbers: a regression's errors, and a score for each example."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from streameval.registry.metrics import Metric, Scale, Variance, register_metrics

_error = partial(Metric, higher_is_better=False, scale=Scale.POSITIVE)
_error_quantile = partial(_error, variance=Variance.APPROXIMATE_JACKKNIFE)
_fit = partial(Metric, higher_is_better=True, scale=Scale.AT_MOST_ONE)
_of_scores = partial(Metric, higher_is_better=None, scale=Scale.REAL, has_direction_of_scores=True)
_score_quantile = partial(_of_scores, variance=Variance.APPROXIMATE_JACKKNIFE)


def _mean_target(report: Mapping[str, float], classes: Sequence[Mapping[str, float]]) -> tuple[str, float]:
    """Return the RMSE of a model that always predicts the mean target, which is the targets' deviation."""
    unexplained = 1 - report.get("r2", math.nan)
    # Nearer to a perfect fit, too few digits of the difference are left.
    return "Predicting the mean", report["rmse"] / math.sqrt(unexplained) if unexplained > 1e-9 else math.nan


register_metrics(
    _error(
        "mae", "Mean absolute error", "How far off a prediction is, on average.", variance=Variance.STUDENT
    ),
    _error("mse", "Mean squared error", "The mean of the squared errors. Lower is better."),
    _error(
        "rmse",
        "Root mean squared error",
        "A typical error, in which the large ones count most.",
        trivial_model=_mean_target,
    ),
    _fit(
        "r2",
        "R²",
        "The share of the targets' variance that is explained. 0 is guessing the mean, 1 is perfect.",
    ),
    _fit("explained_variance", "Explained variance", "Like R², but a constant bias costs nothing."),
    Metric(
        "bias",
        "Bias",
        "How far a prediction is too high, on average. 0 is ideal.",
        higher_is_better=None,
        scale=Scale.REAL,
        variance=Variance.STUDENT,
    ),
    _error("max_error", "Largest error", "How far off the worst prediction is.", variance=Variance.NONE),
    _error("mape", "MAPE", "The mean of each error as a share of its target. 0.1 is 10%."),
    _error("wape", "WAPE", "The total of the errors as a share of that of the targets. 0.1 is 10%."),
    _fit(
        "pearson",
        "Pearson correlation",
        "How closely the predictions follow the targets. 0 is chance, 1 is a straight line.",
        scale=Scale.SIGNED,
    ),
    _error_quantile(
        "median_absolute_error", "Median absolute error", "Half of the errors are at most this.", quantile=0.5
    ),
    _error_quantile(
        "absolute_error_p90", "90th percentile of error", "90% of the errors are at most this.", quantile=0.9
    ),
    _error_quantile(
        "absolute_error_p99", "99th percentile of error", "99% of the errors are at most this.", quantile=0.99
    ),
    _error("pinball_at_{}", "Pinball loss at {}", "The error of a prediction of the {} quantile."),
)

register_metrics(
    _of_scores("mean", "Mean score", "The mean of the scores.", variance=Variance.STUDENT),
    Metric(
        "std",
        "Standard deviation",
        "How far the scores typically lie from their mean.",
        higher_is_better=None,
        scale=Scale.POSITIVE,
    ),
    _of_scores("min", "Minimum", "The lowest score.", variance=Variance.NONE),
    _of_scores("max", "Maximum", "The highest score.", variance=Variance.NONE),
    _score_quantile("median", "Median", "Half of the scores are at or below it.", quantile=0.5),
    _score_quantile("p01", "1st percentile", "1% of the scores are at or below it.", quantile=0.01),
    _score_quantile("p50", "Median", "Half of the scores are at or below it.", quantile=0.5),
    _score_quantile("p90", "90th percentile", "90% of the scores are at or below it.", quantile=0.9),
    _score_quantile("p99", "99th percentile", "99% of the scores are at or below it.", quantile=0.99),
)
