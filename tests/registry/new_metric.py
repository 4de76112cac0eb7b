"""All that it takes to add a metric: Youden's J, which is recall plus specificity less 1."""

import numpy as np

from streameval.formulas.rates import ConfusionCounts
from streameval.registry.metrics import Metric, Scale, register_metrics


def youden_j(counts):
    return np.divide(counts.tp, counts.tp + counts.fn) - np.divide(counts.fp, counts.fp + counts.tn)


register_metrics(
    Metric(
        "youden_j",
        "Youden's J",
        "Recall less the false positive rate. 0 is chance, 1 is perfect.",
        higher_is_better=True,
        scale=Scale.SIGNED,
        reads=ConfusionCounts,
        formula=youden_j,
        from_predicted_labels=True,
    )
)
