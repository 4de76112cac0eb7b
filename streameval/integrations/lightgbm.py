"""An evaluation metric for LightGBM."""

from typing import Any

from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.integrations.boosting import BoosterMetric

__all__ = ["metric"]


def metric(template: Accumulator, key: str) -> Any:
    """What `lightgbm.train(feval=...)` and `fit(eval_metric=...)` take, with weights and query groups.

    Early stopping knows which way is better. A key that is undefined gets the value of a model with no skill.
    """
    return _Metric(template, key)


class _Metric(BoosterMetric):
    def __call__(
        self, first: Any, second: Any, weight: Any = None, group: Any = None
    ) -> tuple[str, float, bool]:
        """`train` passes predictions and a Dataset. `fit` passes labels, predictions, weights and groups."""
        if hasattr(second, "get_uint_info"):
            raise InputError("This metric is LightGBM's.\nImport it from streameval.integrations.xgboost.")
        if hasattr(second, "get_label"):
            first, second, weight, group = second.get_label(), first, second.get_weight(), second.get_group()
        return self.__name__, self._value(first, second, weight, group), self._higher_is_better
