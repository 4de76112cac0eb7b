"""An evaluation metric for XGBoost."""

import sys
from typing import Any

import numpy as np

from streameval.core.accumulator import Accumulator, from_bytes, merge
from streameval.errors import InputError
from streameval.integrations.adapting import caller
from streameval.integrations.boosting import BoosterMetric

__all__ = ["metric"]

_MOST_QUERIES = 1 << 32  # On one worker, since XGBoost counts them in 32 bits.


def metric(template: Accumulator, key: str, higher_is_better: bool | None = None) -> Any:
    """What `xgboost.train(custom_metric=...)` and `XGBClassifier(eval_metric=...)` take.

    It uses weights and query groups, and the rows of all workers. Early stopping goes the key's own way,
    unless you set `maximize`. A key of your own needs `higher_is_better`.
    """
    return _Metric(template, key, higher_is_better)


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
            return self._value(self._of_all_workers(first, second, sample_weight, None))
        if not hasattr(second, "get_uint_info"):
            raise InputError("This metric is XGBoost's.\nImport it from streameval.integrations.lightgbm.")
        self._direct_early_stopping()
        sizes = np.diff(second.get_uint_info("group_ptr")).astype(np.intp)
        accumulator = self._of_all_workers(second.get_label(), first, second.get_weight(), sizes)
        return self.__name__, self._value(accumulator)

    def _of_all_workers(self, *batch: Any) -> Accumulator:
        """Merge every worker's rows. XGBoost averages the workers' values, which are then all the same."""
        collective = sys.modules.get("xgboost.collective")
        if collective is None or collective.get_world_size() == 1:
            return self._filled(*batch)
        message: bytes | str
        try:
            message = self._filled(*batch, first_query=collective.get_rank() * _MOST_QUERIES).to_bytes()
        except Exception as error:  # It goes to every worker, so that none waits for this one.
            message = f"On worker {collective.get_rank()}: {error}"
        messages = [collective.broadcast(message, root) for root in range(collective.get_world_size())]
        if failure := next((text for text in messages if isinstance(text, str)), None):
            raise InputError(failure)
        total: Accumulator = merge(map(from_bytes, messages))
        return total

    def _direct_early_stopping(self) -> None:
        """XGBoost guesses the way from the name, so it would keep the model with the lowest roc_auc."""
        if (running := caller("CallbackContainer.after_iteration").get("self")) is None:
            return
        for callback in running.callbacks:
            stops_early = isinstance(callback, sys.modules["xgboost.callback"].EarlyStopping)
            # With no name it watches the last metric, which is this one.
            if stops_early and callback.maximize is None and callback.metric_name in (None, self.__name__):
                callback.maximize = self._higher_is_better
