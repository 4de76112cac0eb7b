"""The metrics of probabilities: losses and calibration. The summaries that they read compute them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from streameval.registry.metrics import Metric, Scale, Variance, register_metrics

_loss = partial(Metric, higher_is_better=False, scale=Scale.POSITIVE)


def _constant_guess(report: Mapping[str, float], classes: Sequence[Mapping[str, float]]) -> tuple[str, float]:
    """Return the log loss of a model that always states the prevalence."""
    ratio = report.get("normalized_entropy", 0)
    return "A constant guess", report["log_loss"] / ratio if ratio > 0 else math.nan


register_metrics(
    _loss(
        "log_loss",
        "Log loss",
        "A penalty for confident mistakes. Lower is better.",
        trivial_model=_constant_guess,
    ),
    _loss("brier_score", "Brier score", "The mean squared error of the probabilities. Lower is better."),
    _loss(
        "normalized_entropy",
        "Normalized entropy",
        "Log loss over that of a constant guess. Under 1 beats it.",
    ),
    Metric(
        "calibration_ratio",
        "Calibration ratio",
        "Positives expected, over positives found. 1 is ideal.",
        higher_is_better=None,
        scale=Scale.POSITIVE,
    ),
    _loss(
        "ece",
        "Calibration error",
        "The mean gap between stated and observed probability. 0 is ideal.",
        scale=Scale.SHARE,
        variance=Variance.UPPER_LIMIT_ONLY,
    ),
)
