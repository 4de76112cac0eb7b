"""A custom evaluation metric for LightGBM."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from streameval._types import Array
from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.integrations.boosting import BoosterMetric, EvaluationSet
from streameval.integrations.call_stack import locals_of_caller

if TYPE_CHECKING:
    from lightgbm import Dataset

__all__ = ["metric"]


def metric(
    template: Accumulator, key: str, higher_is_better: bool | None = None
) -> Callable[..., tuple[str, float, bool]]:
    """Return a metric for `lightgbm.train(feval=...)` or an estimator's `fit(eval_metric=...)`.

    The metric uses the evaluation set's weights and query groups. Early stopping knows which way is better,
    but a key of your own needs `higher_is_better`.
    """
    return _LightGBMMetric(template, key, higher_is_better)


class _LightGBMMetric(BoosterMetric):
    """A metric that LightGBM can call, from `train` or from an estimator's `fit`."""

    def __call__(
        self, first: Array, second: Array | Dataset, weight: Array | None = None, group: Array | None = None
    ) -> tuple[str, float, bool]:
        """Return the key, its value, and whether higher is better.

        `train` passes predictions and a Dataset. `fit` passes labels, predictions, weights and query sizes.
        """
        if hasattr(second, "get_uint_info"):  # Only XGBoost's DMatrix has this method.
            raise InputError("This metric is LightGBM's.\nImport it from streameval.integrations.xgboost.")
        if hasattr(second, "get_label"):
            dataset: Dataset = second
            rows = EvaluationSet(dataset.get_label(), first, dataset.get_weight(), dataset.get_group())
        else:
            rows = EvaluationSet(first, second, weight, group)
        return self.__name__, self._value(self._accumulate(_with_classes(rows))), self._higher_is_better


def _with_classes(rows: EvaluationSet) -> EvaluationSet:
    """Add the user's labels to the rows, if an `LGBMClassifier` has replaced them with class numbers."""
    # Only the estimator knows those labels, and LightGBM passes it neither to metrics nor to callbacks.
    fit = locals_of_caller("LGBMClassifier.fit")
    if not fit:
        return rows
    labels, classes = rows.labels, fit["self"]._classes.tolist()
    # The classifier numbers the labels of eval_set, but not those of eval_y.
    if fit.get("eval_y") is not None:
        numeric_classes = np.array(classes, np.float32)
        if np.isin(labels, numeric_classes).all():
            labels = np.searchsorted(numeric_classes, labels)
    return rows._replace(labels=labels, classes=classes)
