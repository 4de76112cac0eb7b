"""The metric of a model that may give no prediction."""

from streameval.registry.metrics import Binomial, Metric, Scale, register_metrics

register_metrics(
    Metric(
        "coverage",
        "Coverage",
        "The share of rows that had a prediction. The others count as wrong.",
        higher_is_better=True,
        scale=Scale.SHARE,
        variance=Binomial(),
    )
)
