"""An evaluation metric for XGBoost."""

import sys
from typing import Any

import numpy as np

from streameval.core.accumulator import Accumulator
from streameval.errors import InputError
from streameval.integrations.adapting import callers
from streameval.integrations.boosting import BoosterMetric

__all__ = ["metric"]


def metric(template: Accumulator, key: str) -> Any:
    """What `xgboost.train(custom_metric=...)` and `XGBClassifier(eval_metric=...)` take.

    It uses weights and query groups. Early stopping goes the key's own way, unless you set `maximize`. A key
    that is undefined gets the value of a model with no skill.
    """
    return _Metric(template, key)


class _Metric(BoosterMetric):
    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """`train` passes predictions and a DMatrix, and the estimators pass labels and predictions."""
        if not hasattr(second, "get_label"):
            if self._ranks:
                raise InputError(
                    "XGBRanker weighs each query of a custom metric by its size, which changes the mean.\n"
                    "Use xgboost.train(custom_metric=...), on a DMatrix that has qid."
                )
            self._direct_early_stopping()
            return self._value(first, second, sample_weight, None)
        if not hasattr(second, "get_uint_info"):
            raise InputError("This metric is XGBoost's.\nImport it from streameval.integrations.lightgbm.")
        self._direct_early_stopping()
        sizes = np.diff(second.get_uint_info("group_ptr")).astype(np.intp)
        return self.__name__, self._value(second.get_label(), first, second.get_weight(), sizes)

    def _direct_early_stopping(self) -> None:
        """XGBoost guesses the way from the name, so it would keep the model with the lowest roc_auc."""
        if (callback := sys.modules.get("xgboost.callback")) is None:
            return
        running = next((own for _, own in callers() if isinstance(own, callback.CallbackContainer)), None)
        for own in running.callbacks if running else ():
            is_unset = isinstance(own, callback.EarlyStopping) and own.maximize is None
            if is_unset and own.metric_name in (None, self.__name__):  # None is the last, which is this one.
                own.maximize = self._higher_is_better
