"""The metrics of probabilities: losses and calibration. The summaries that they read compute them."""

import math
from collections.abc import Mapping, Sequence

from streameval.registry.metrics import Metric, Scale, Variance, register_metrics


def _constant_guess(report: Mapping[str, float], classes: Sequence[Mapping[str, float]]) -> tuple[str, float]:
    ratio = report.get("normalized_entropy", 0)
    return "A constant guess", report["log_loss"] / ratio if ratio > 0 else math.nan


register_metrics(
    Metric(
        "log_loss",
        "Log loss",
        "A penalty for confident mistakes. Lower is better.",
        False,
        Scale.POSITIVE,
        trivial_model=_constant_guess,
    ),
    Metric(
        "brier_score",
        "Brier score",
        "The mean squared error of the probabilities. Lower is better.",
        False,
        Scale.POSITIVE,
    ),
    Metric(
        "normalized_entropy",
        "Normalized entropy",
        "Log loss over that of a constant guess. Under 1 beats it.",
        False,
        Scale.POSITIVE,
    ),
    Metric(
        "calibration_ratio",
        "Calibration ratio",
        "Positives expected, over positives found. 1 is ideal.",
        None,
        Scale.POSITIVE,
    ),
    Metric(
        "ece",
        "Calibration error",
        "The mean gap between stated and observed probability. 0 is ideal.",
        False,
        Scale.SHARE,
        variance=Variance.UPPER_LIMIT_ONLY,
    ),
)
