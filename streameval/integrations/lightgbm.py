"""An evaluation metric for LightGBM."""

from typing import Any

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.integrations.adapting import caller
from streameval.integrations.boosting import BoosterMetric

__all__ = ["metric"]


def metric(template: Accumulator, key: str, higher_is_better: bool | None = None) -> Any:
    """What `lightgbm.train(feval=...)` and `fit(eval_metric=...)` take, with weights and query groups.

    Early stopping knows which way is better, but a key of your own needs `higher_is_better`.
    """
    return _Metric(template, key, higher_is_better)


class _Metric(BoosterMetric):
    def __call__(
        self, first: Any, second: Any, weight: Any = None, group: Any = None
    ) -> tuple[str, float, bool]:
        """`train` passes predictions and a Dataset. `fit` passes labels, predictions, weights and groups."""
        if hasattr(second, "get_uint_info"):
            raise InputError("This metric is LightGBM's.\nImport it from streameval.integrations.xgboost.")
        if hasattr(second, "get_label"):
            first, second, weight, group = second.get_label(), first, second.get_weight(), second.get_group()
        classes, fit = [], caller("LGBMClassifier.fit")
        if fit:
            # The classifier replaces the user's labels with their positions, but forgets to for eval_y.
            classes = fit["self"]._classes.tolist()
            if (
                fit.get("eval_y") is not None
                and np.isin(first, numbers := np.array(classes, np.float32)).all()
            ):
                first = np.searchsorted(numbers, first)
        accumulator = self._filled(first, second, weight, group, classes=classes)
        return self.__name__, self._value(accumulator), self._higher_is_better
